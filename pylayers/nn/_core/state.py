"""A model's parameters and buffers as plain named arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..._checks import warn
from ..._types import Array
from ...ops._quantized import QuantizedArray
from .hierarchy import listed_modules, places
from .parameters import ParameterHolder, identity

_SCALE = "Scale"  # follows the name of a quantised weight's codes


def own_arrays(module: ParameterHolder) -> Iterator[tuple[str, Array]]:
    module._named_parameters()  # which checks and converts newly assigned parameters
    for name in (*module.parameterNames, *module.bufferNames):
        if isinstance(array := getattr(module, name), np.ndarray):
            yield name, array
        elif isinstance(array, QuantizedArray):
            yield name, array.codes
            yield name + _SCALE, array.scale


def _entries(model: ParameterHolder) -> Iterator[tuple[str, Array, ParameterHolder]]:
    """Each array with its key and its module.

    Names may hold dots, so two paths can read the same. The later one then gets a number.
    """
    taken: set[str] = set()
    for place in places(model):
        for name, array in own_arrays(place.module):
            key = place.path + name
            while key in taken:
                key += f"#{len(taken)}"
            taken.add(key)
            yield key, array, place.module


def named_arrays(model: ParameterHolder) -> Iterator[tuple[str, Array]]:
    return ((key, array) for key, array, _ in _entries(model))


def _listed_names(model: ParameterHolder) -> set[str]:
    """The names in a state dict of the first release, which did not look for layers in attributes."""
    listed = set(map(id, listed_modules(model)))
    return {key for key, _, module in _entries(model) if id(module) in listed}


def _holds_codes(state: Mapping[str, Any], name: str) -> bool:
    return name + _SCALE in state and np.asarray(state[name]).dtype == np.int8


def _refuse_other_precision(module: ParameterHolder, own: dict[str, Array], state: Mapping[str, Any]) -> None:
    """Codes and floats have the same name and shape, so either would load in place of the other."""
    for name in filter(state.__contains__, own):
        if _holds_codes(own, name) and (dtype := np.asarray(state[name]).dtype) != np.int8:
            raise TypeError(f"{module._label()}: expected the int8 codes of the quantised {name}, got {dtype}")
        if _holds_codes(state, name) and not _holds_codes(own, name):
            advice = "load this state into a model that was quantised in the same way"
            raise TypeError(f"{module._label()}: expected floats for {name}, got int8 codes; {advice}")


def assign_state(module: ParameterHolder, state: Mapping[str, Any], strict: bool) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"{module._label()}: expected a dict of named arrays, got {type(state).__name__}")
    own = dict(named_arrays(module))
    _refuse_other_precision(module, own, state)
    missing, extra = [name for name in own if name not in state], [name for name in state if name not in own]
    if strict and (missing or extra) and state.keys() != _listed_names(module):
        advice = "pass strict=False to load the rest"
        raise ValueError(f"{module._label()}: missing names {missing}, unexpected names {extra}; {advice}")
    given = {name: np.asarray(state[name]) for name in own if name in state}
    for name, array in given.items():
        if array.dtype.kind not in "fiub":
            raise TypeError(f"{module._label()}: expected {name} to hold real numbers, got {array.dtype}")
        if array.shape != own[name].shape:
            raise ValueError(f"{module._label()}: expected {name} of shape {own[name].shape}, got {array.shape}")
    if extra and not given:
        warn(f"{module._label()}: nothing was loaded, since no name matches; it has {missing}, and was given {extra}")
    elif strict and missing:
        loaded = {identity(own[name]) for name in given}
        if kept := [name for name in missing if identity(own[name]) not in loaded]:
            warn(f"{module._label()}: the state has nothing for the layers in attributes, so {kept} keep their values")
    for name, array in given.items():
        own[name][...] = array
