"""Fast neural-network layers for NumPy arrays, with Torch7's API."""

import importlib
from typing import Any

from ._runtime.config import get_default_dtype, memory_usage, release_memory, set_default_dtype, show_config
from ._runtime.random import manual_seed
from ._runtime.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

# Loaded when first used, to keep the import short: name -> the module that holds it.
_LAZY_FUNCTIONS: dict[str, str] = {
    "History": "._training.history",
    "Progress": "._training.history",
    "fit": "._training.fitting",
    "Predictor": "._predictor.predictor",
    "Placeholder": "._files.placeholder",
    "export_onnx": "._files.onnx.export",
    "load": "._files.loading",
    "predict": "._training.inference",
    "profile": "._inspection",
    "save": "._files.writer",
    "score": "._training.inference",
    "set_winograd": ".ops._convolution",
}
_SUBMODULES = ("nn", "ops", "optim", "testing")

__all__ = [
    "get_default_dtype",
    "get_num_threads",
    "manual_seed",
    "memory_usage",
    "release_memory",
    "set_default_dtype",
    "set_num_threads",
    "show_config",
]
__all__ += _LAZY_FUNCTIONS


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f".{name}", __name__)
    if name in _LAZY_FUNCTIONS:
        return getattr(importlib.import_module(_LAZY_FUNCTIONS[name], __name__), name)
    raise AttributeError(f"module 'pylayers' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
