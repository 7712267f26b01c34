"""Plain descriptions of a model and of a run's options, by which a checkpoint tells its own run from another."""

import functools
import inspect
import zlib
from typing import Any

import numpy as np

from .._names import is_built_in
from ..nn._core.criterion import Criterion
from ..nn._core.module import Module

# `inplace` changes no result, and a schedule's `steps` grows when a run is lengthened.
_FREE_TO_CHANGE = {"inplace", "steps"}


def structure_of(model: Module) -> list[str]:
    """Each module's class and number of children, in the order of `listModules`."""
    return [
        type(module).__name__
        + (f" of {len(module.modules)}" if module.modules else "")
        + (" (frozen)" if module._frozen and module._own_parameters() else "")
        for module in model.listModules()
    ]


def options_of(name: str, value: Any) -> dict[str, str]:
    """A text for `value`, and one for each option that it has if it is a built-in criterion, layer or the like."""
    if value is None or isinstance(value, (bool, str, np.bool_)):
        return {name: str(value)}
    if isinstance(value, (int, float, np.integer, np.floating)):
        return {name: f"{float(value):.12g}"}
    if isinstance(value, np.ndarray):
        return {name: f"an array with checksum {zlib.crc32(value.tobytes()):08x}"}
    if isinstance(value, (list, tuple)):
        return {key: text for i, item in enumerate(value) for key, text in options_of(f"{name}[{i}]", item).items()}
    found = {name: type(value).__name__}
    if is_built_in(type(value)):
        names = _option_names(value.__class__) + (["criterions", "weights"] if isinstance(value, Criterion) else [])
        for option in names:
            is_learned = isinstance(value, Module) and option in (*value._tracked_names, "modules")
            if option in vars(value) and not is_learned:
                found |= options_of(f"{name}.{option}", getattr(value, option))
    return found


def layer_options(model: Module) -> dict[str, str]:
    found: dict[str, str] = {}
    for position, module in enumerate(model.listModules()):
        found |= options_of(f"module {position}: {type(module).__name__}", module)
    return found


@functools.cache
def _option_names(cls: Any) -> list[str]:
    """The constructor's arguments, as opposed to attributes that change as the object is used."""
    return [name for name in inspect.signature(cls.__init__).parameters if name not in _FREE_TO_CHANGE]
