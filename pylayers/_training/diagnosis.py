"""Finds where a NaN or an infinity came from, by looking at what the latest passes left in the layers."""

from collections.abc import Callable, Iterator

import numpy as np

from .._trees import arrays_in
from .._types import Activity, Array
from ..nn._core.criterion import Criterion
from ..nn._core.module import Module


def locate_non_finite(model: Module, criterion: Criterion, x: Activity, y: Activity) -> str | None:
    """Where the latest step went wrong, or None if nothing in this process's part of it did."""
    layers = list(_in_running_order(model))
    if not np.isfinite(criterion.output):
        return _locate_in_forward(layers, criterion, x, y)
    if _holds(_is_not_finite, criterion.gradInput):
        return f"it first appears in the gradient of {criterion}"
    kept = [(module, module.keepGradInput) for _, module in layers]
    for module, _ in kept:
        module.keepGradInput = module is not model
    model.zeroGradParameters().backward(x, criterion.backward(model.output, y), propagateBack=False)
    for module, keeps in kept:
        module.keepGradInput = keeps
    for name, module in _in_running_order(model, backwards=True):
        if _holds(_is_not_finite, [module.gradInput, [gradient for _, gradient in module._own_parameters()]]):
            return f"it first appears in the backward pass of {name}"
    return None


def _locate_in_forward(layers: list[tuple[str, Module]], criterion: Criterion, x: Activity, y: Activity) -> str:
    # Infinities are looked for last, since masks and logarithms make them on purpose.
    for word, test in ("NaN", np.isnan), ("an infinity", np.isinf):
        for name, module in layers:
            if _holds(test, module.output):
                weights = [weight for weight, _ in module._own_parameters()]
                cause = f", whose parameters hold {word}" if _holds(test, weights) else ""
                cause += f"; the batch's input holds {word}" if _holds(test, x) else ""
                return f"the first layer to produce {word} is {name}{cause}"
    return f"the model's output is finite, so it comes from {'the target' if _holds(_is_not_finite, y) else criterion}"


def _in_running_order(module: Module, path: str = "", backwards: bool = False) -> Iterator[tuple[str, Module]]:
    children = list(enumerate(module.modules))
    for position, child in reversed(children) if backwards else children:
        yield from _in_running_order(child, f"{path}{type(module).__name__}[{position}] > ", backwards)
    yield path + module._label(), module


def _is_not_finite(array: Array) -> Array:
    return ~np.isfinite(array)


def _holds(test: Callable[[Array], Array], value: Activity) -> bool:
    return any(test(array).any() for array in arrays_in(value))
