"""A check of hand-written gradients against finite differences."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ._runtime.random import generator
from ._trees import arrays_in, leaves, map_leaves
from ._types import Activity, Array
from .nn import Criterion, Module

__all__ = ["check_gradients"]

_ELEMENTS = 64  # an array with more is probed in that many random directions, and not element by element


def check_gradients(
    module: Module | Criterion, input: Activity, target: Activity = None, *, step: float = 1e-6, tolerance: float = 1e-5
) -> None:
    """Raise AssertionError unless the gradients of the input and of each parameter match central differences.

    The check runs on a float64 clone, so `module` and `input` stay as they are. Integer arrays in `input` are taken
    for indices and left alone. Random layers draw the same numbers in every pass. Parameter gradients must also
    accumulate and honour `scale`. For a criterion, pass the `target`. Keep the input away from kinks.

    >>> from pylayers.testing import check_gradients
    >>> check_gradients(nn.Linear(3, 2), np.ones((4, 3)))
    """
    subject, x, rng = module.clone().double(), _copy(input), np.random.default_rng(0)
    bits = generator().bit_generator
    state, name = bits.state, f"{module._label()}: gradInput"

    def run() -> tuple[Activity, Activity]:
        bits.state = state
        given = _copy(x)  # in-place layers overwrite it
        return given, subject.forward(given, target) if isinstance(subject, Criterion) else subject.forward(given)

    try:
        given, output = run()
        dy = _map(lambda y: rng.uniform(0.5, 1.5, y.shape) * rng.choice([-1, 1], y.shape), output)
        if isinstance(subject, Criterion):
            dy, probes = np.ones(()), list(_pairs(name, x, subject.backward(given, target)))
        else:
            probes = list(_pairs(name, x, subject.zeroGradParameters().backward(given, _copy(dy))))
            subject.backward(run()[0], _copy(dy), 0.5)
            probes += _parameter_probes(subject, 1.5)

        def objective() -> float:
            return sum(float(np.vdot(y, weights)) for y, weights in zip(leaves(run()[1]), leaves(dy), strict=True))

        for probe in probes:
            _compare(*probe, objective, rng, step, tolerance)
    finally:
        bits.state = state


def _map(function: Callable[[Array], Any], value: Activity) -> Activity:
    """Apply `function` to each array. Plain numbers, and lists that hold nothing else, count as float64 arrays."""

    def apply(leaf: Any) -> Any:
        return function(np.asarray(leaf, None if isinstance(leaf, np.ndarray) else np.float64))

    return map_leaves(apply, value, is_leaf=lambda branch: not isinstance(branch, dict) and not arrays_in(branch))


def _copy(value: Activity) -> Activity:
    return _map(lambda array: array.astype(np.float64 if array.dtype.kind == "f" else array.dtype), value)


def _pairs(name: str, x: Activity, dx: Activity) -> Iterator[tuple[str, Array, Array]]:
    if isinstance(x, list):
        if dx is not None and (not isinstance(dx, (list, tuple)) or len(dx) != len(x)):
            raise AssertionError(f"{name} should be a table of {len(x)}, like the input")
        for i, item in enumerate(x):
            yield from _pairs(f"{name}[{i}]", item, None if dx is None else dx[i])
    elif isinstance(x, dict):
        if dx is not None and (not isinstance(dx, dict) or dx.keys() != x.keys()):
            raise AssertionError(f"{name} should be a dict with the keys {list(x)}, like the input")
        for key, item in x.items():
            yield from _pairs(f"{name}[{key!r}]", item, None if dx is None else dx[key])
    elif x.dtype.kind == "f":
        if dx is None or np.shape(dx) != x.shape:
            raise AssertionError(f"{name} should have shape {x.shape}, not {None if dx is None else np.shape(dx)}")
        yield name, x, np.array(dx)


def _parameter_probes(module: Module, passes: float) -> list[tuple[str, Array, Array]]:
    module.getParameters()  # gives shared parameters one gradient
    return [
        (
            f"{layer._label()}: the gradient of parameter {i}, accumulated with scales 1 and 0.5,",
            weight,
            gradient / passes,
        )
        for layer in module.listModules()
        if not layer._frozen
        for i, (weight, gradient) in enumerate(layer._own_parameters())
    ]


def _compare(
    name: str,
    array: Array,
    gradient: Array,
    objective: Callable[[], float],
    rng: np.random.Generator,
    step: float,
    tolerance: float,
) -> None:
    original, size = array.copy(), max(float(np.abs(gradient).max(initial=0)), 1e-2)
    for i in range(min(array.size, _ELEMENTS)):
        direction = np.eye(1, array.size, i)[0] if array.size <= _ELEMENTS else rng.standard_normal(array.size)
        direction = direction.reshape(array.shape) / np.linalg.norm(direction)
        array[...] = original + step * direction
        above = objective()
        array[...] = original - step * direction
        below = objective()
        array[...] = original
        measured, computed = (above - below) / (2 * step), float(np.vdot(gradient, direction))
        if not abs(measured - computed) <= tolerance * size:
            where = f"at element {i}" if array.size <= _ELEMENTS else "in a random direction"
            raise AssertionError(f"{name} is {computed:.8g} {where}, but finite differences give {measured:.8g}")
