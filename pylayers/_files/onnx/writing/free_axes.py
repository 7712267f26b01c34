"""Describes a model with some axes of its inputs left free, and finds out whether they really can be.

The free sizes are symbols, so the description holds for all sizes that pass its guards. Most guards only rule out sizes
that the model refuses anyway. A few stand for a choice: for other sizes the model computes something else, which the
file would not. To tell the two kinds apart, the model is described again at some sizes that fail a guard.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph import Graph, Value
from ...._kernels.arrays import as_real
from ...._trees import leaves, map_leaves
from ...._types import Activity, Array
from ....nn import Module
from ....nn._core.description import Describer, Scope
from ....nn._core.errors import REFUSALS
from ....ops import _operators as op
from ....ops._sizes import Bindings, Guard, example_of, is_static, key_of, simplified

Place = tuple[int, int]  # which input, and which of its axes
_TINY_SIZES = 2, 3  # at which a window may not fit, or a map shrinks to one element and is broadcast


class _SinglePrecisionGraph(Graph):
    """Some layers ask for float64 even after `float()`, but runtimes have few operators for it."""

    def constant(self, array: Array) -> Value:
        return super().constant(as_real(array, op.FLOAT32) if array.dtype == op.FLOAT64 else array)

    def add(self, operator: op.Operator, *inputs: Any) -> Any:
        if isinstance(operator, op.Cast) and operator.dtype == op.FLOAT64:
            return inputs[0].astype(op.FLOAT32)
        return super().add(operator, *inputs)


class _ExportDescriber(Describer):
    def opaque(self, scope: Scope, x: Activity, reason: Exception | None) -> Activity:
        super().opaque(scope, x, reason)  # if the input is at fault, the layer says how
        raise scope.locate(ValueError("this layer has no ONNX form" + (f": {reason}" if reason else "")))


class Description:
    """A model's graph for inputs like `example`, but with the `free` sizes, which become symbols."""

    def __init__(self, model: Module, example: Activity, free: dict[Place, int]) -> None:
        self._model, self._example, self.free = model, example, dict(sorted(free.items()))
        arrays = leaves(example)
        for (index, axis), size in free.items():
            if arrays[index].shape[axis] != size:
                arrays[index] = arrays[index].take(np.arange(size), axis, mode="wrap")
        resized, self.graph = iter(arrays), _SinglePrecisionGraph()
        axes = [[axis for axis in range(x.ndim) if (index, axis) in free] for index, x in enumerate(arrays)]
        self.input = self.graph.inputs(map_leaves(lambda _: next(resized), example), axes)
        self._inputs = leaves(self.input)
        self.output = _ExportDescriber(self.graph).describe_model(model, self.input)

    def size_at(self, place: Place) -> Any:
        return self._inputs[place[0]].shape[place[1]]

    def obstacles(self, tiny: Sequence[int] = _TINY_SIZES) -> dict[Place, Guard]:
        """The free axes that must be fixed after all, each with the guard that says so."""
        found = {}
        by_size: dict[Any, list[Place]] = {}
        for place in self.free:
            by_size.setdefault(key_of(self.size_at(place)), []).append(place)
        for place in self.free:
            size = self.size_at(place)
            together = by_size[key_of(size)]
            if is_static(size):
                found[place] = self._failing_guard({place: size + 1})
            elif place == together[0] and (guard := self._choice_among(together, tiny)):
                found.update(dict.fromkeys(together, guard))
        return found  # type: ignore[return-value]

    def _choice_among(self, places: Sequence[Place], tiny: Sequence[int]) -> Guard | None:
        size = self.free[places[0]]
        # Other remainders, and both directions. Not 1: the file keeps an axis that some layers would then drop.
        for other in sorted({*tiny, size // 2, size - 1, size + 1, size + 2, 2 * size, 4 * size + 3} - {0, 1, size}):
            sizes = dict.fromkeys(places, other)
            if other > 0 and (guard := self._failing_guard(sizes)):
                try:
                    twin = Description(self._model, self._example, self.free | sizes)
                except REFUSALS:
                    continue
                if twin._operators(sizes) != self._operators(sizes):
                    return guard
        return None

    def _bindings(self, sizes: dict[Place, int]) -> Bindings:
        symbols, cuts = self.graph.symbols, self.graph.cuts
        known = cuts[1].first_atom if len(cuts) > 1 else len(symbols.atoms)  # the later ones depend on the data
        bindings = Bindings(symbols, dict(enumerate((self.free | sizes).values())))
        bindings.derive(range(known))
        return bindings

    def _failing_guard(self, sizes: dict[Place, int]) -> Guard | None:
        bindings = self._bindings(sizes)
        for guard in self.graph.symbols.guards:
            if all(atom in bindings.atoms for monomial, _ in guard.terms for atom in monomial) and not bindings.satisfy(
                guard
            ):
                return guard
        return None

    def _operators(self, sizes: dict[Place, int]) -> list[Any]:
        """What the file would compute at these sizes, given that it takes a size which a guard has fixed as fixed."""
        operators = [node.operator.map(simplified) for node in self.graph.nodes]
        if len(self.graph.cuts) == 1:  # otherwise some sizes depend on the data, and all are compared as symbols
            bindings = self._bindings(sizes)
            operators = [operator.map(bindings) for operator in operators]
        return [operator.key() for operator in operators]


def describe(model: Module, example: Activity, places: Sequence[Place], *, insist: bool, lenient: bool) -> Description:
    """Those of the `places` that cannot be free are fixed or, with `insist`, refused.

    With `lenient`, an axis stays free if the model computes something else only at tiny sizes.
    """
    arrays = leaves(example)
    while True:
        description = _without_ones(model, example, {place: arrays[place[0]].shape[place[1]] for place in places})
        if not (obstacles := description.obstacles(() if lenient else _TINY_SIZES)):
            return description
        if insist:
            (index, axis), guard = next(iter(obstacles.items()))
            size = example_of(description.size_at((index, axis)))
            which = f"axis {axis} of " + (f"input {index}" if len(arrays) > 1 else "the input")
            raise guard.origin.locate(ValueError(f"{which} cannot be free: this layer depends on its size of {size}"))
        places = [place for place in places if place not in obstacles]


def _without_ones(model: Module, example: Activity, free: dict[Place, int]) -> Description:
    """Layers drop or broadcast an axis of one element, so where it can, a free one is described with two."""
    grown = {place: 2 for place, size in free.items() if size == 1}
    attempts = [grown, {place: 2 for place in grown if place[1] == 0}, {(0, 0): 2} if (0, 0) in grown else {}]
    for sizes in filter(None, attempts):
        try:
            return Description(model, example, free | sizes)
        except REFUSALS:
            continue
    return Description(model, example, free)
