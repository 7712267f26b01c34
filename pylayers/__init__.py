"""Fast neural-network layers for NumPy arrays, with Torch7's API."""

from typing import TYPE_CHECKING, Any

from . import _hints
from ._runtime.config import get_default_dtype, memory_usage, release_memory, set_default_dtype, show_config
from ._runtime.locks import import_before_fork as _import
from ._runtime.random import manual_seed
from ._runtime.threads import get_num_threads, set_num_threads

if TYPE_CHECKING:
    from . import bigdl, data, nn, onnx, ops, optim, sklearn, testing, torch7  # noqa: F401
    from ._files.loading import load
    from ._files.onnx.export import export_onnx
    from ._files.placeholder import Placeholder
    from ._files.writer import save
    from ._inspection import profile
    from ._predictor.predictor import Predictor
    from ._training.fitting import fit
    from ._training.history import History, Progress
    from ._training.inference import predict, score
    from .ops._convolution import set_winograd

__version__ = "0.1.0"

# Loaded when first used, to keep the import short: name -> the module that holds it.
_LAZY_NAMES = {
    "History": "._training.history",
    "Placeholder": "._files.placeholder",
    "Predictor": "._predictor.predictor",
    "Progress": "._training.history",
    "export_onnx": "._files.onnx.export",
    "fit": "._training.fitting",
    "load": "._files.loading",
    "predict": "._training.inference",
    "profile": "._inspection",
    "save": "._files.writer",
    "score": "._training.inference",
    "set_winograd": ".ops._convolution",
}
_SUBMODULES = ("bigdl", "data", "nn", "onnx", "ops", "optim", "testing", "torch7")

__all__ = [
    "History",
    "Placeholder",
    "Predictor",
    "Progress",
    "export_onnx",
    "fit",
    "get_default_dtype",
    "get_num_threads",
    "load",
    "manual_seed",
    "memory_usage",
    "predict",
    "profile",
    "release_memory",
    "save",
    "score",
    "set_default_dtype",
    "set_num_threads",
    "set_winograd",
    "show_config",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES or name == "sklearn":  # which `dir` leaves out, since it needs an extra
        return _import(f".{name}", __name__)
    if name in _LAZY_NAMES:
        return getattr(_import(_LAZY_NAMES[name], __name__), name)
    _hints.refuse_name(__name__, name, __dir__())


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
