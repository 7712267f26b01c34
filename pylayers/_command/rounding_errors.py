"""What quantising does to a model's output, and which layers are to blame."""

import math
from collections.abc import Iterator

import numpy as np

from .. import nn
from .._predictor.predictor import Predictor
from .._trees import leaves
from .._types import Activity, Array
from ..nn._core.hierarchy import places
from ..nn._core.ownership import forward_lent
from .text import printable

_LISTED_LAYERS = 10


def print_rounding_errors(model: nn.Module, quantized: nn.Module, example: Activity) -> None:
    exact, rounded = (_joined(Predictor(version)(example)) for version in (model, quantized))
    if exact.shape != rounded.shape:
        print(f"the output changes its size, from {exact.size:,} numbers to {rounded.size:,}")
        return
    overall, largest = _relative_change(rounded, exact), np.abs(_difference(rounded, exact)).max(initial=0)
    print(f"the output changes by {overall:.2%} of its norm, and no element by over {largest:.3g}")
    if changes := sorted(_changes_by_layer(model, quantized, example), reverse=True):
        total = sum(change**2 for change, _, _ in changes) or 1  # independent errors add in their squares
        print(f"{'alone':>8} {'share':>6}  layer, by the name that --exclude takes")
        for change, name, label in changes[:_LISTED_LAYERS]:
            print(f"{change:8.2%} {change**2 / total:6.0%}  {printable(name)}  {printable(label)}")


def _changes_by_layer(model: nn.Module, quantized: nn.Module, example: Activity) -> Iterator[tuple[float, str, str]]:
    """The output's change when one layer alone has its quantised weights, with that layer's name and label."""
    trial = model.clone().evaluate()
    exact = _joined(forward_lent(trial, example))
    for place, twin in zip(list(places(trial)), places(quantized), strict=True):
        layer, rounded = place.module, twin.module._quantized_parameters()
        if not (floats := {name: getattr(layer, name) for name in rounded.keys() - layer._quantized_parameters()}):
            continue
        vars(layer).update(rounded)
        change = _relative_change(_joined(forward_lent(trial, example)), exact)
        vars(layer).update(floats)
        yield change, place.path.removesuffix(".") or type(layer).__name__, layer._label()


def _joined(output: Activity) -> Array:
    return np.concatenate([np.zeros(0), *map(np.ravel, leaves(output))])


def _difference(rounded: Array, exact: Array) -> Array:
    """Where both are -inf, as masked scores are, nothing has changed."""
    return np.subtract(rounded, exact, out=np.zeros_like(exact), where=rounded != exact)


def _relative_change(rounded: Array, exact: Array) -> float:
    if rounded.shape != exact.shape:
        return math.inf
    change, norm = (math.sqrt(np.square(x).sum()) for x in (_difference(rounded, exact), exact[np.isfinite(exact)]))
    return change / norm if norm else math.inf if change else 0
