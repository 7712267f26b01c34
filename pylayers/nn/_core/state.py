"""A model's parameters and buffers as plain named arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._types import Array

if TYPE_CHECKING:
    from .module import Module


def named_arrays(module: Module, prefix: str = "") -> Iterator[tuple[str, Array]]:
    module._named_parameters()  # converts whatever was assigned
    for name in (*module.parameterNames, *module.bufferNames):
        if isinstance(array := getattr(module, name), np.ndarray):
            yield prefix + name, array
    for position, child in enumerate(module.modules):
        yield from named_arrays(child, f"{prefix}{position}.")


def assign_state(module: Module, state: Mapping[str, Any], strict: bool) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"{module._label()}: expected a dict of named arrays, got {type(state).__name__}")
    own = dict(named_arrays(module))
    if strict and own.keys() != state.keys():
        missing, extra = [name for name in own if name not in state], [name for name in state if name not in own]
        advice = "pass strict=False to load the rest"
        raise ValueError(f"{module._label()}: missing names {missing}, unexpected names {extra}; {advice}")
    given = {name: np.asarray(state[name]) for name in own if name in state}
    for name, array in given.items():
        if array.dtype.kind not in "fiub":
            raise TypeError(f"{module._label()}: expected {name} to hold real numbers, got {array.dtype}")
        if array.shape != own[name].shape:
            raise ValueError(f"{module._label()}: expected {name} of shape {own[name].shape}, got {array.shape}")
    for name, array in given.items():
        own[name][...] = array
