"""The protocol of recurrent cells."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Sequence
from typing import Any

from ..._kernels.arrays import as_real, empty, shape_of
from ..._trees import leaves
from ..._types import Activity, Array, Shape
from ...ops._compute import copy, elementwise, zeros
from ...ops._recurrence import masked
from .._core.layer import Layer

__all__ = ["Cell", "MultiRNNCell"]


State = list[Array]


class Cell(Layer):
    """One step of a recurrent network, to be added to a :class:`Recurrent`, or to one of its relatives.

    To write a cell, subclass this and define :meth:`stateShapes`, :meth:`step` and :meth:`stepBackward`. Parameters
    are declared as in any module. Layers that the cell uses go in `modules`; since a layer remembers only its latest
    forward, :meth:`stepBackward` runs them forwards again first.

    A cell is also a module from ``[input, state]`` to ``[output, newState]``. There, and in
    :meth:`Recurrent.setHiddenState`, a state of one array is that array, and a state of several is a table.
    """

    def stateShapes(self, inputShape: Shape) -> Sequence[Shape]:
        """The shape of each array of the state, for one step's input. Neither includes the batch dimension."""
        raise NotImplementedError(f"{type(self).__name__} does not define stateShapes")

    def step(self, input: Array, state: State) -> tuple[State, Any]:
        """Return the new state, whose first array is the output, and a memo of anything for :meth:`stepBackward`."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def stepBackward(
        self, input: Array, state: State, memo: Any, gradState: State, scale: builtins.float
    ) -> tuple[Array, State]:
        """Given the new state's gradient, return those of `input` and `state`.

        It also adds `scale` times the parameters' gradients to what is there. `scale` is 0 if they are not wanted.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define stepBackward")

    def _unroll(self, x: Array, state: State, mask: Array | None) -> tuple[Array, State, Any]:
        """The outputs, the last state and a tape, for `x` of (steps, batch, ...). Padded steps output zero."""
        y, tape = empty((len(x), *state[0].shape), x.dtype), []
        for t, step_input in enumerate(x):
            present = None if mask is None else mask[t]
            new_state, memo = self.step(step_input, list(state))
            new_state = _like(new_state, state, "step to return a state")
            tape.append((step_input, state, memo, present))
            copy(masked(new_state[0], present), y[t])
            state = [masked(new, present, old) for new, old in zip(new_state, state, strict=True)]
        return y, state, (x.shape, tape)

    def _unroll_backward(
        self, tape: Any, dy: Array, dstate: State, scale: builtins.float | None, propagate: bool
    ) -> tuple[Array | None, State]:
        """From the gradients of the outputs and the last state, those of the input and the first state."""
        shape, steps = tape
        dx = empty(shape, dy.dtype)
        for t, (step_input, state, memo, present) in reversed(list(enumerate(steps))):
            given = [masked(d, present) for d in (elementwise("add", dstate[0], dy[t]), *dstate[1:])]
            dinput, earlier = self.stepBackward(step_input, list(state), memo, given, self._own_scale(scale) or 0)
            dinput, *earlier = _like([dinput, *earlier], [step_input, *state], "stepBackward to return gradients")
            copy(masked(dinput, present), dx[t])
            dstate = [masked(new, present, old) for new, old in zip(earlier, dstate, strict=True)]
        return dx if propagate else None, dstate

    def _output_shape(self, inputShape: Shape) -> Shape:
        return tuple(self.stateShapes(inputShape)[0])

    def _own_scale(self, scale: builtins.float | None) -> builtins.float | None:
        return None if self._frozen else scale

    def _convert(self, input: Activity) -> Array:
        """`input` in the type of the parameters, which are checked on the way."""
        weights = self.parameters()[0]
        return as_real(input, weights[0].dtype if weights else None)

    def _first_state(self, step_shape: Shape, dtype: Any, given: Activity) -> State:
        """`given` as a flat list, or zeros for None, for steps of (batch, ...)."""
        blank = [zeros((step_shape[0], *shape), dtype) for shape in self.stateShapes(step_shape[1:])]
        return blank if given is None else _like(_flat_state(given), blank, "a hidden state")

    def _nested(self, state: State, inputShape: Shape) -> Activity:
        """A flat state as users see it."""
        return state[0] if len(state) == 1 else state

    def _needs_backward(self) -> bool:
        return not self._frozen or super()._needs_backward()

    def _accept(self, input: Activity) -> Activity:
        if not isinstance(input, (list, tuple)) or len(input) != 2:
            raise ValueError(f"expected a table of an input and a state, got shape {shape_of(input)}")
        x = self._convert(input[0])
        if x.ndim < 2:
            raise ValueError(f"expected an input of shape (N, features, ...), got {x.shape}")
        return [x, self._nested(self._first_state(x.shape, x.dtype, input[1]), x.shape[1:])]

    def _forward(self, x: Activity) -> Activity:
        y, state, self._saved = self._unroll(x[0][None], _flat_state(x[1]), None)
        return [y[0], self._nested([copy(array) for array in state], x[0].shape[1:])]

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        dx, dstate = self._unroll_backward(self._saved, dy[0][None], _flat_state(dy[1]), scale, propagate)
        return None if dx is None else [dx[0], self._nested(dstate, x[0].shape[1:])]


def _flat_state(state: Activity) -> list[Any]:
    return leaves(state, is_leaf=lambda part: type(shape_of(part)) is tuple)


def _like(arrays: Iterable[Any], models: State, what: str) -> State:
    found, wanted = [as_real(array, models[0].dtype) for array in arrays], [model.shape for model in models]
    if [array.shape for array in found] != wanted:
        raise ValueError(f"expected {what} of shapes {wanted}, got {[array.shape for array in found]}")
    return found


def check_cell(cell: Any) -> Cell:
    if not isinstance(cell, Cell):
        raise TypeError(f"expected a cell, such as an LSTM, got {cell!r:.60}")
    return cell


class MultiRNNCell(Cell):
    """A stack of `cells`, in which each one's output is the next one's input. Its state is the table of theirs."""

    modules: list[Any]

    def __init__(self, cells: Iterable[Cell]) -> None:
        self.modules = [check_cell(cell) for cell in cells]
        if not self.modules or len(set(map(id, self.modules))) < len(self.modules):
            raise ValueError("expected at least one cell, and no cell twice")
        self._arguments = (list(self.modules),), {}

    def _layout(self, inputShape: Shape) -> list[tuple[Cell, Shape, Sequence[Shape]]]:
        """Each cell with the shapes of its input and its state."""
        layout = []
        for cell in map(check_cell, self.modules):
            layout.append((cell, inputShape, cell.stateShapes(inputShape)))
            inputShape = cell._output_shape(inputShape)
        return layout

    def stateShapes(self, inputShape: Shape) -> Sequence[Shape]:
        return [shape for _, _, shapes in self._layout(inputShape) for shape in shapes]

    def _output_shape(self, inputShape: Shape) -> Shape:
        cell, shape, _ = self._layout(inputShape)[-1]
        return cell._output_shape(shape)

    def _shares(self, state: State, inputShape: Shape) -> list[tuple[Cell, Shape, State]]:
        arrays = iter(state)
        return [(cell, shape, [next(arrays) for _ in shapes]) for cell, shape, shapes in self._layout(inputShape)]

    def _nested(self, state: State, inputShape: Shape) -> Activity:
        return [cell._nested(share, shape) for cell, shape, share in self._shares(state, inputShape)]

    def _unroll(self, x: Array, state: State, mask: Array | None) -> tuple[Array, State, Any]:
        shape, last, tapes = x.shape[2:], [], []
        for cell, _, share in self._shares(state, shape):
            x, share, tape = cell._unroll(x, share, mask)
            last += share
            tapes.append(tape)
        return x, last, (shape, tapes)

    def _unroll_backward(
        self, tape: Any, dy: Any, dstate: State, scale: builtins.float | None, propagate: bool
    ) -> tuple[Array | None, State]:
        shape, tapes = tape
        first: State = []
        for position, (cell, _, share) in reversed(list(enumerate(self._shares(dstate, shape)))):
            dy, share = cell._unroll_backward(tapes[position], dy, share, scale, propagate or position > 0)
            first = share + first
        return dy, first
