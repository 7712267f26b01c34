"""`Module.quantize`. No layer has a quantised twin: it holds a `QuantizedArray` in place of each weight that it names.

The kernels' wrappers in `ops`, the graph and the files all take that type, so the layer's passes and its description
stay as they are.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...ops._quantized import QuantizedArray
from .hierarchy import places
from .parameters import gradient_name, identity


def quantized_copy(model: Any, exclude: str | Iterable[str]) -> Any:
    twin = model.clone().evaluate().freeze()
    left_out = _left_out(twin, exclude)
    quantize_layers(twin, [module for module in twin.listModules() if id(module) not in left_out])
    return twin


def quantize_layers(model: Any, layers: list[Any]) -> None:
    """In place, for some of the model's layers. Those that shared a weight go on doing so."""
    rounded: dict[Any, tuple[Any, QuantizedArray]] = {}  # each beside its original, so that no address is reused
    for layer in layers:
        for name, axes in quantizable_weights(layer).items():
            weight = getattr(layer, name)
            key = identity(weight), weight.shape, weight.strides, axes
            if key not in rounded:
                rounded[key] = weight, QuantizedArray.rounded(weight, axes)
            setattr(layer, name, rounded[key][1])
            setattr(layer, gradient_name(name), None)
    for module in reversed(model.listModules()):  # children first
        children = module.modules if module._is_built_in else module.listModules()[1:]
        if module is model or module._quantized_parameters() or any(child._is_quantized for child in children):
            module._is_quantized = True


def quantizable_weights(layer: Any) -> dict[str, int]:
    """Nothing is known of what a user's subclass does with its weights."""
    layer._named_parameters()  # converts whatever was assigned
    named = layer._weights_to_quantize() if layer._is_built_in else {}
    return {name: axes for name, axes in named.items() if isinstance(getattr(layer, name), np.ndarray)}


def _left_out(model: Any, exclude: str | Iterable[str]) -> set[int]:
    """The ids of the modules that have one of these names, and of those inside them."""
    names = list(exclude) if isinstance(exclude, Iterable) and not isinstance(exclude, str) else [exclude]
    if strangers := [name for name in names if not isinstance(name, str)]:
        raise TypeError(f"{model._label()}: expected exclude to hold names of layers, got {strangers[0]!r:.60}")
    by_name = _modules_by_name(model)
    if unknown := [name for name in names if name not in by_name]:
        import difflib

        similar = ", ".join(map(repr, difflib.get_close_matches(unknown[0], by_name, 5, cutoff=0)))
        raise ValueError(f"{model._label()}: no layer is named {unknown[0]!r}; the nearest names are {similar}")
    return {id(inner) for name in names for module in by_name[name] for inner in module.listModules()}


def _modules_by_name(model: Any) -> dict[str, list[Any]]:
    """By their given names, those of their nodes in a graph, their classes, and their paths as in `state_dict`."""
    found: dict[str, list[Any]] = {}
    for place in places(model):
        module = place.module
        for name in {module.getName(), type(module).__name__, place.path.removesuffix(".")} - {""}:
            found.setdefault(name, []).append(module)
        for position, name in module._node_names().items():
            found.setdefault(name, []).append(module.modules[position])
    return found
