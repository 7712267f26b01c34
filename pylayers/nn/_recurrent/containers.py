"""The containers that run a cell through time."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from ..._graph import Value, concat
from ..._kernels.arrays import as_real, conform, empty
from ..._types import Activity, Array, Shape
from ...ops._compute import accumulate, copy, elementwise, zeros
from ...ops._recurrence import padding_mask
from .._containers.container import Container, Parent
from .._core.arguments import flag, whole
from .._core.description import as_value, current_describer, describe
from .._core.errors import REFUSALS, name_position
from .._core.module import Module
from .._core.ownership import GRAD_INPUT
from .._shape.indexing import is_unlike
from .._tables.arithmetic import CAddTable
from .batch_norm import BatchNormParams, RealSteps, folded_into, normalization_for
from .cells import CompiledCell
from .protocol import Cell, State, check_cell, describe_steps

__all__ = ["BiRecurrent", "Recurrent", "RecurrentDecoder"]


class CellRunner(Container):
    """A container of one cell, whose first state can be set and whose last can be read."""

    #: What :meth:`setHiddenState` was given. It is saved with the model.
    initHiddenState: Activity = None
    _module_count = 1  # once the cell is added
    _last: tuple[State, Shape] | None = None  # with the shape of a step's input
    _first_gradient: State | None = None

    def _check_child(self, module: Any) -> Module:
        return super()._check_child(check_cell(module))

    def insert(self, module: Module, index: int | None = None) -> Self:
        if self.modules:
            raise ValueError(f"{type(self).__name__}: it holds one cell; stack several with MultiRNNCell")
        return super().insert(module, index)

    def getCell(self) -> Cell:
        """The cell that was added."""
        if len(self.modules) != self._module_count:
            wanted = "one cell" if self._module_count == 1 else "one cell and its normalisation"
            raise ValueError(f"expected {wanted} to have been added, got {[x._label() for x in self.modules]}")
        return check_cell(self.modules[0])

    def getHiddenState(self) -> Activity:
        """A copy of the state after the last step of the latest forward."""
        if self._last is None:
            raise ValueError(f"{type(self).__name__}: getHiddenState needs a forward before it")
        return self.getCell()._nested([copy(array) for array in self._last[0]], self._last[1])

    def setHiddenState(self, hiddenState: Activity) -> Self:
        """Start every later forward from a copy of this state; after None, from zeros again."""
        self.initHiddenState = None if hiddenState is None else _copied(hiddenState)
        return self

    def getGradHiddenState(self) -> Activity:
        """The gradient of the first state, from the latest backward."""
        if self._last is None or self._first_gradient is None:
            raise ValueError(f"{type(self).__name__}: getGradHiddenState needs a backward before it")
        return self.getCell()._nested([copy(array) for array in self._first_gradient], self._last[1])

    def clearState(self) -> Self:
        """Drop the results of the latest passes, and the state that was set."""
        self.initHiddenState = None
        return super().clearState()

    def _forget(self) -> None:
        super()._forget()
        self._last = self._first_gradient = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_last": None, "_first_gradient": None}

    def _accept(self, input: Activity) -> Array:
        return self.getCell()._convert(input)

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        return super()._accept_gradient(conform(gradOutput, self._result), x)

    @contextmanager
    def _cell(self) -> Iterator[Cell]:
        cell = self.getCell()
        try:
            yield cell
        except REFUSALS as error:
            name_position(error, self, 0, cell)
            raise

    def _no_gradient(self) -> State:
        """That of the last state, which nothing but the output depends on."""
        return [zeros(array.shape, array.dtype) for array in (self._last[0] if self._last else [])]


def _copied(state: Activity) -> Activity:
    if isinstance(state, (list, tuple)) and not all(map(np.isscalar, state)):
        parts = [_copied(item) for item in state]
        # Vectors are the rows of one array, since a state has a batch dimension.
        return np.stack(parts) if all(getattr(part, "ndim", 0) == 1 for part in parts) else parts
    return copy(as_real(state))


def _check_sequences(x: Any) -> None:
    if x.ndim < 3:
        raise ValueError(f"expected an input of shape (N, T, features, ...), got {x.shape}")


class Recurrent(CellRunner):
    """Runs the cell given to :meth:`add` over ``(N, T, ...)``, and returns its output at every step.

    The state starts at zero, or as :meth:`setHiddenState` says. With `maskZero`, a step whose input is all zeros is
    padding, wherever it lies: it outputs zeros, keeps the state and has no part in any gradient.

    With :class:`BatchNormParams`, the cell's ``W x + b`` goes through a :class:`BatchNormalization`, whose batch is all
    the steps that are not padding. That layer follows the cell in `modules`. The cell must then be an :class:`RnnCell`,
    :class:`LSTM`, :class:`LSTMPeephole` or :class:`GRU`.

    >>> lstm = nn.Recurrent().add(nn.LSTM(3, 8))
    >>> lstm.forward(np.ones((2, 5, 3))).shape
    (2, 5, 8)
    >>> h, c = lstm.getHiddenState()
    """

    _donates = GRAD_INPUT

    def __init__(self, batchNormParams: BatchNormParams | None = None, maskZero: bool = False) -> None:
        if batchNormParams is not None and not isinstance(batchNormParams, BatchNormParams):
            raise TypeError(f"expected batchNormParams to be a BatchNormParams or None, got {batchNormParams!r:.60}")
        super().__init__()
        self._normalization, self._module_count = batchNormParams, 1 if batchNormParams is None else 2
        self.maskZero = flag("maskZero", maskZero)

    def insert(self, module: Module, index: int | None = None) -> Self:
        if self._normalization is None:
            return super().insert(module, index)
        normalization = normalization_for(_with_input_sums(module).weight, self._normalization)
        super().insert(module, index).modules.append(normalization)
        return self

    def _forward(self, x: Array) -> Array:
        _check_sequences(x)
        steps = x.swapaxes(0, 1)
        mask = padding_mask(steps) if self.maskZero else None
        with self._cell() as cell:
            state = cell._first_state(steps.shape[1:], x.dtype, self.initHiddenState)
            unroll = cell._unroll if self._normalization is None else self._unroll_normalized
            y, state, self._saved = unroll(steps, state, mask)
        self._last, self._first_gradient = (state, x.shape[2:]), None
        return y.swapaxes(0, 1)

    def _describe(self, x: Activity) -> Activity:
        return self._describe_in_direction(x)

    def _describe_in_direction(self, x: Activity, reverse: bool = False, resets: bool = False) -> Value:
        _check_sequences(x := self.getCell()._convert_value(x))
        cell = self._described_cell()
        state = cell._first_values((x.shape[0], *x.shape[2:]), x.dtype, self.initHiddenState)
        mask = is_unlike(x, 2) if self.maskZero else None
        return describe_steps(cell, x, state, mask, reverse=reverse, resets=resets)[0]

    def _described_cell(self) -> Cell:
        cell = self.getCell()
        return cell if self._normalization is None else folded_into(_with_input_sums(cell), self[1])

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        with self._cell() as cell:
            rewind = cell._unroll_backward if self._normalization is None else self._unroll_normalized_backward
            dx, self._first_gradient = rewind(self._saved, dy.swapaxes(0, 1), self._no_gradient(), scale, propagate)
        return None if dx is None else dx.swapaxes(0, 1)

    def _unroll_normalized(self, x: Array, state: State, mask: Array | None) -> tuple[Array, State, Any]:
        cell, real = _with_input_sums(self[0]), RealSteps(mask)
        sums, projected = cell._project(x, cell.bias)
        batch = real.take(sums)
        sums = real.put(as_real(self[1].forward(batch), x.dtype), sums)
        if (bias := cell._state_bias()) is not None:
            accumulate(sums, bias)
        y, state, tape = cell._recur(sums, state, mask)
        return y, state, (projected, real, batch, tape)

    def _unroll_normalized_backward(
        self, tape: Any, dy: Array, dstate: State, scale: builtins.float | None, propagate: bool
    ) -> tuple[Array | None, State]:
        cell, (projected, real, batch, tape) = _with_input_sums(self[0]), tape
        dsums, dstate = cell._recur_backward(tape, dy, dstate, cell._own_scale(scale))
        dsums = real.put(as_real(self._run_backward(1, batch, real.take(dsums), scale, True), dy.dtype), dsums)
        return cell._project_backward(projected, dsums, cell._own_scale(scale), propagate), dstate


def _with_input_sums(cell: Module) -> CompiledCell:
    if not isinstance(cell, CompiledCell) or cell._has_own_steps():
        raise TypeError(f"with batchNormParams, expected an RnnCell, LSTM, LSTMPeephole or GRU, got {cell!r:.60}")
    return cell


class RecurrentDecoder(CellRunner):
    """Runs its cell for `seqLength` steps, from ``(N, ...)`` to ``(N, seqLength, ...)``.

    The input feeds the first step, and each output feeds the next, so they have the same shape.
    """

    def __init__(self, seqLength: int) -> None:
        super().__init__()
        self.seqLength = whole("seqLength", seqLength, 1)

    def _forward(self, x: Array) -> Array:
        if x.ndim < 2:
            raise ValueError(f"expected an input of shape (N, features, ...), got {x.shape}")
        y, step, tapes = empty((len(x), whole("seqLength", self.seqLength, 1), *x.shape[1:]), x.dtype), x[None], []
        with self._cell() as cell:
            state = cell._first_state(x.shape, x.dtype, self.initHiddenState)
            if (shape := cell._output_shape(x.shape[1:])) != x.shape[1:]:
                raise ValueError(f"expected an output of its input's shape {x.shape[1:]}, got {shape}")
            for t in range(y.shape[1]):
                step, state, tape = cell._unroll(step, state, None)
                copy(step[0], y[:, t])
                tapes.append(tape)
        self._saved, self._last, self._first_gradient = tapes, (state, x.shape[1:]), None
        return y

    def _describe(self, x: Activity) -> Value:
        cell = self.getCell()
        x = cell._convert_value(x)
        state, steps = cell._first_values(x.shape, x.dtype, self.initHiddenState), [x.unsqueeze(1)]
        if cell._output_shape(x.shape[1:]) != x.shape[1:]:
            raise ValueError(f"expected an output of its input's shape {x.shape[1:]}")
        for _ in range(whole("seqLength", self.seqLength, 1)):
            y, state = describe_steps(cell, steps[-1], state)
            steps.append(y)
        return concat(steps[1:], 1)

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        dstate = self._no_gradient()
        dx: Any = zeros((1, *x.shape), x.dtype)
        with self._cell() as cell:
            for t, tape in reversed(list(enumerate(self._saved))):
                dx, dstate = cell._unroll_backward(tape, elementwise("add", dx, dy[:, t]), dstate, scale, True)
        self._first_gradient = dstate
        return dx[0] if propagate else None


class BiRecurrent(Parent):
    """Runs the cell given to :meth:`add` forwards in time, and an independent copy of it backwards.

    `merge`, by default :class:`CAddTable`, gets the table of the two outputs, both in the input's order of time. With
    `isSplitInput`, the first half of the features goes forwards and the second half backwards. `batchNormParams` and
    `maskZero` are as in :class:`Recurrent`. Its `modules` are the two directions and then `merge`.

    >>> both = nn.BiRecurrent(nn.JoinTable(3)).add(nn.GRU(3, 8))
    >>> both.forward(np.ones((2, 5, 3))).shape
    (2, 5, 16)
    """

    def __init__(
        self,
        merge: Module | None = None,
        batchNormParams: BatchNormParams | None = None,
        isSplitInput: bool = False,
        *,
        maskZero: bool = False,
    ) -> None:
        if merge is not None and not isinstance(merge, Module):
            raise TypeError(f"expected merge to be a module, got {merge!r:.60}")
        directions = [Recurrent(batchNormParams, maskZero), Recurrent(batchNormParams, maskZero)]
        self.modules = [*directions, CAddTable() if merge is None else merge]
        self.isSplitInput = flag("isSplitInput", isSplitInput)

    def add(self, cell: Cell) -> Self:
        """Set the cell."""
        directions: list[Any] = self.modules[:2]
        directions[0].add(cell)
        directions[1].add(cell.clone())
        return self

    def _accept(self, input: Activity) -> Array:
        return as_real(input)

    def _directed(self, x: Any) -> tuple[Any, Any]:
        """The two directions' inputs."""
        if not self.isSplitInput:
            return x, x[:, ::-1]
        if x.shape[2] % 2:
            raise ValueError(f"expected an even number of features to split, got shape {x.shape}")
        return x[:, :, : x.shape[2] // 2], x[:, ::-1, x.shape[2] // 2 :]

    def _forward(self, x: Array) -> Activity:
        _check_sequences(x)
        forwards, backwards = self._directed(x)
        self._saved = [self._run(0, forwards), self._run(1, backwards)[:, ::-1]]
        return self._run(2, self._saved)

    def _describe(self, x: Activity) -> Activity:
        _check_sequences(x := as_value(x).real())
        forwards, backwards = self._directed(x)
        first, second = describe(self.modules[0], forwards, 0), self.modules[1]
        if type(second) is Recurrent and current_describer().sees_through(second):
            # Not on reversed input, so that both directions can share one product with it.
            y = second._describe_in_direction(x[:, :, x.shape[2] // 2 :] if self.isSplitInput else x, reverse=True)
        else:
            y = describe(second, backwards, 1)[:, ::-1]
        return describe(self.modules[2], [first, y], 2)

    def _gradients(self, x: Array, dy: Activity, scale: builtins.float | None, propagate: bool) -> Array | None:
        forwards, backwards = self._directed(x)
        dpair = self._run_backward(2, self._saved, dy, scale, True)
        first = self._run_backward(0, forwards, dpair[0], scale, propagate)
        second = self._run_backward(1, backwards, dpair[1][:, ::-1], scale, propagate)
        if not propagate:
            return None
        if self.isSplitInput:
            return np.concatenate([first, second[:, ::-1]], axis=2)
        return elementwise("add", first, second[:, ::-1])
