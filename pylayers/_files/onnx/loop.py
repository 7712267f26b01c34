"""ONNX's Loop, which TensorFlow's exporter writes for the recurrent layers that it does not recognise."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._checks import whole
from ..._graph.value import stack
from ..._names import public
from ..._types import Activity, Array
from ...nn import Module
from ...nn._containers.container import Parent
from ...nn._core.description import current_describer, describe
from ...ops._compute import elementwise
from .modules import as_table, one_or_table

_NOTHING_STACKED = np.empty(0, np.float32)


@public("pylayers.onnx")
class Loop(Parent):
    """Runs `body` again and again, with `nCarried` arrays passed from each round to the next.

    Its input is a table: the most rounds, whether to start, the carried arrays, and any that all rounds read. The body
    takes the same with the round's number in the first place. It gives whether to go on, the carried arrays, and
    `nStacked` more. The output is the last carried arrays, and then those others, stacked along a new first axis.

    `backward` runs each round again. A :class:`~pylayers.Predictor` compiles up to 32 rounds, and runs more in Python.
    """

    def __init__(self, body: Module, nCarried: int, nStacked: int = 0) -> None:
        self.modules = [body]
        self.nCarried, self.nStacked = whole("nCarried", nCarried, 0), whole("nStacked", nStacked, 0)

    def _rounds(
        self, x: Activity, run: Callable[[int, list[Any]], Activity], read: Callable[[Any], Any]
    ) -> tuple[list[Any], list[list[Any]]]:
        """The last carried arrays, and for each stacked output its parts."""
        if len(given := as_table(x)) < 2 + self.nCarried:
            raise ValueError(f"expected a count, a condition and {self.nCarried} more inputs, got {len(given)} in all")
        end, number = 1 + self.nCarried, 0
        most, state, shared = read(given[0]), given[1 : 1 + end], given[1 + end :]
        parts: list[list[Any]] = [[] for _ in range(self.nStacked)]
        while number < most and read(state[0]):
            if len(results := as_table(run(number, state + shared))) != end + self.nStacked:
                raise ValueError(f"expected the body to give {end + self.nStacked} arrays, got {len(results)}")
            state, number = results[:end], number + 1
            for earlier, part in zip(parts, results[end:], strict=True):
                earlier.append(part)
        return state[1:], parts

    def _forward(self, x: Activity) -> Activity:
        def run(number: int, operands: list[Array]) -> Activity:
            inputs.append([np.array(number, np.int64), *operands])
            return self._run(0, inputs[-1])

        inputs: list[list[Array]] = []
        carried, parts = self._rounds(x, run, lambda number: np.reshape(number, 1).item())
        self._saved = inputs
        return one_or_table(carried + [np.stack(each) if each else _NOTHING_STACKED.copy() for each in parts])

    def _describe(self, x: Activity) -> Activity:
        def run(number: int, operands: list[Any]) -> Activity:
            if number == describer.max_unrolled_steps:
                raise ValueError("it has too many rounds to write out")
            return describe(self.modules[0], [graph.sizes(number), *operands], 0)

        graph = (describer := current_describer()).graph
        carried, parts = self._rounds(x, run, lambda number: graph.read_integers(number.reshape(1))[0])
        return one_or_table(carried + [stack(each) if each else graph.constant(_NOTHING_STACKED) for each in parts])

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        carried, stacked, end = as_table(dy)[: self.nCarried], as_table(dy)[self.nCarried :], 2 + self.nCarried
        shared: list[Array | None] = [None] * (len(x) - end)
        for number, operands in reversed(list(enumerate(self._saved))):
            self._run(0, operands)
            seeds = [None, *carried, *(None if gradient is None else gradient[number, ...] for gradient in stacked)]
            dx = self._run_backward(0, operands, seeds, scale, True) or [None] * len(x)
            carried, shared = dx[2:end], list(map(_total, shared, dx[end:]))
        return [None, None, *carried, *shared] if propagate else None


def _total(a: Array | None, b: Array | None) -> Array | None:
    return b if a is None else a if b is None else elementwise("add", a, b)
