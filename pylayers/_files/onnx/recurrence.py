"""The container that gives the cells of `pylayers.nn` the inputs and outputs of ONNX's RNN, GRU and LSTM."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._graph import Value
from ..._graph.onnx.recurrent import DIRECTIONS, joined_results
from ..._graph.onnx.table import one_of
from ..._kernels.arrays import as_real, conform, empty
from ..._names import public
from ..._types import Activity
from ...nn._containers.container import Parent
from ...nn._core.arguments import whole
from ...nn._core.description import as_value
from ...nn._core.ownership import GradientSum
from ...nn._recurrent.cells import CompiledCell
from ...nn._recurrent.protocol import describe_steps
from ...ops import _operators as op
from ...ops._compute import copy, zeros
from ...ops._operators.operator import check_shape
from ...ops._recurrence import masked
from .modules import as_table, one_or_table

_OPTIONAL_INPUTS = "lengths", "hidden", "memory"


@public("pylayers.onnx")
class Recurrence(Parent):
    """Runs `cells`, such as :class:`~pylayers.nn.LSTM`, as ONNX's RNN, GRU and LSTM operators do.

    `direction` is ``"forward"`` or ``"reverse"`` for one cell, and ``"bidirectional"`` for two. With ``D`` cells, the
    input is ``x`` of ``(T, N, features)``, or a table of it and `furtherInputs`: ``"lengths"`` of ``(N,)``, and the
    first ``"hidden"`` state and an LSTM's first ``"memory"``, of ``(D, N, H)``. It gives the first `nOutputs` of: every
    step's output ``(T, D, N, H)``, the last hidden state and the last memory. With a `layout` of 1, ``N`` comes first
    in all of them.

    >>> lstm = pylayers.onnx.Recurrence([nn.LSTM(3, 8)], nOutputs=2)
    >>> [y.shape for y in lstm.forward(np.ones((5, 2, 3)))]
    [(5, 1, 2, 8), (1, 2, 8)]
    """

    def __init__(
        self,
        cells: Sequence[CompiledCell],
        direction: str = "forward",
        furtherInputs: Sequence[str] = (),
        nOutputs: int = 1,
        layout: int = 0,
    ) -> None:
        self.modules, self.direction, self.furtherInputs = list(cells), direction, list(furtherInputs)
        self.nOutputs, self.layout = whole("nOutputs", nOutputs, 1), layout
        self._arguments = (list(cells), direction, list(furtherInputs), nOutputs, layout), {}
        self._directions()

    def _repr_arguments(self) -> str:
        return str(self.direction)

    def _directions(self) -> list[tuple[Any, bool]]:
        """Each cell, and whether it runs in reverse. The settings are public, so they are checked at each pass."""
        cells: list[Any] = self.modules
        reverses = one_of("direction", self.direction, DIRECTIONS)
        one_of("layout", self.layout, (0, 1))
        if len(cells) != len(reverses) or not all(isinstance(cell, CompiledCell) for cell in cells):
            raise ValueError(f"expected {len(reverses)} of RnnCell, LSTM, LSTMPeephole or GRU, got {cells!r:.100}")
        first, *others = (cell.stateShapes((cell.inputSize,)) for cell in cells)
        if others not in ([], [first]):
            raise ValueError(f"expected cells with states of the same shapes, got {first} and {others[0]}")
        if not set(self.furtherInputs) <= set(known := _OPTIONAL_INPUTS[: 1 + len(first)]):
            raise ValueError(f"expected furtherInputs among {known}, got {self.furtherInputs}")
        if self.nOutputs > 1 + len(first):
            raise ValueError(f"expected nOutputs of at most {1 + len(first)}, got {self.nOutputs}")
        return list(zip(cells, reverses, strict=True))

    def _accept(self, input: Activity) -> Activity:
        convert = self._directions()[0][0]._convert
        if not self.furtherInputs:
            return convert(input)
        return [np.asarray(x) if name == "lengths" else convert(x) for name, x in self._named(input).items()]

    def _named(self, input: Activity) -> dict[str, Any]:
        names, table = ["x", *self.furtherInputs], as_table(input)
        if len(table) != len(names):
            raise ValueError(f"expected a table of {names}, got one of {len(table)} items")
        return dict(zip(names, table, strict=True))

    def _batch_second(self, x: Any) -> Any:
        """Between the chosen layout and layout 0, either way, for anything but the output of every step."""
        return x.swapaxes(0, 1) if self.layout else x

    def _operands(self, input: Activity) -> tuple[Any, Any, list[Any]]:
        """In layout 0: the sequences, their lengths and the first state. What is not given is None."""
        given, cell = self._named(input), self._directions()[0][0]
        if given["x"].ndim != 3:
            raise ValueError(f"expected sequences of three dimensions, got shape {given['x'].shape}")
        x, lengths = self._batch_second(given["x"]), given.get("lengths")
        check_shape("lengths", lengths, x.shape[1:2])
        if lengths is not None and lengths.dtype.kind not in "iu":
            raise TypeError(f"expected lengths that are integers, got {lengths.dtype}")
        state = [given.get(name) for name in _OPTIONAL_INPUTS[1 : 1 + len(cell.stateShapes(x.shape[2:]))]]
        sides = (x.shape[1], len(self.modules)) if self.layout else (len(self.modules), x.shape[1])
        for first in state:
            check_shape("an initial state", first, (*sides, cell.hiddenSize))
        return x, lengths, [None if first is None else self._batch_second(first) for first in state]

    def _forward(self, input: Activity) -> Activity:
        (x, lengths, state), directions = self._operands(input), self._directions()
        mask = has_steps = None
        if lengths is not None:
            if (others := lengths[(lengths < 0) | (lengths > len(x))]).size:
                raise ValueError(f"expected lengths from 0 to {len(x)}, got {others[0]}")
            mask, has_steps = as_real(np.arange(len(x))[:, None] < lengths, x.dtype), as_real(lengths > 0, x.dtype)
        shape = x.shape[1], directions[0][0].hiddenSize
        y = empty((*x.shape[:2], len(directions), shape[1]), x.dtype).swapaxes(1, 2)  # the directions side by side
        last, tapes = [empty((len(directions), *shape), x.dtype) for _ in state], []
        for number, (cell, reverse) in enumerate(directions):
            order = slice(None, None, -1 if reverse else 1)
            first = [zeros(shape, x.dtype) if given is None else given[number] for given in state]
            outputs, ends, tape = cell._unroll(cell._convert(x)[order], first, None if mask is None else mask[order])
            copy(outputs, y[order, number])
            for end, target in zip(ends, last, strict=True):
                copy(masked(end, has_steps), target[number])  # an empty sequence ends in zeros
            tapes.append(tape)
        self._saved = tapes, has_steps
        results = [y.transpose(2, 0, 1, 3) if self.layout else y, *map(self._batch_second, last)]
        return one_or_table(results[: self.nOutputs])

    def _describe(self, input: Activity) -> Activity:
        directions = self._directions()
        convert = directions[0][0]._convert_value
        table = [as_value(x) if name == "lengths" else convert(x) for name, x in self._named(input).items()]
        x, lengths, state = self._operands(table)
        if lengths is not None:
            lengths = op.Indices(0, x.shape[0] + 1)(lengths)
        mask: Value | None = None if lengths is None else x.graph.arange(x.shape[0]) < lengths.unsqueeze(1)
        results = []
        for number, (cell, reverse) in enumerate(directions):
            first = [None if given is None else given[number] for given in state]
            y, last = describe_steps(cell, x.swapaxes(0, 1), first, mask, reverse=reverse)
            results.append([y, *last])
        has_state = any(given is not None for given in state)
        return one_or_table(joined_results(results, lengths if has_state else None, self.layout)[: self.nOutputs])

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        return super()._accept_gradient(conform(gradOutput, self._result), x)

    def _gradients(self, input: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        (tapes, has_steps), (x, _, state), (doutputs, *dlast) = self._saved, self._operands(input), as_table(dy)
        doutputs = doutputs.transpose(1, 2, 0, 3) if self.layout else doutputs
        dx, dstate = GradientSum(), [zeros(doutputs.shape[1:], x.dtype) for _ in state]
        for number, (cell, reverse) in enumerate(self._directions()):
            order = slice(None, None, -1 if reverse else 1)
            dends = [masked(self._batch_second(d)[number], has_steps) for d in dlast]
            dends += [d[number] for d in dstate[len(dends) :]]  # zeros, for the results that are left out
            dsteps, dfirst = cell._unroll_backward(tapes[number], doutputs[order, number], dends, scale, propagate)
            dx.add(dsteps[order] if propagate else None)
            for d, target in zip(dfirst, dstate, strict=True):
                copy(d, target[number])
        if not propagate:
            return None
        gradients = dict(zip(("x", "hidden", "memory"), map(self._batch_second, [dx.value, *dstate]), strict=False))
        return one_or_table([gradients.get(name) for name in ("x", *self.furtherInputs)])
