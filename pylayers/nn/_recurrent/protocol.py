"""The protocol of recurrent cells."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Sequence
from typing import Any

from ..._graph import Value, stack
from ..._kernels.arrays import as_real, empty, shape_of
from ..._trees import leaves
from ..._types import Activity, Array, Shape
from ...ops._compute import copy, elementwise, zeros
from ...ops._recurrence import masked
from .._core.description import as_value, current_describer, has_description
from .._core.layer import Layer

__all__ = ["Cell", "MultiRNNCell"]


State = list[Array]
# In a description, None stands for a first state of zeros.
Described = list[Any]

_STEPS, _DESCRIBED_STEPS = frozenset({"step", "_unroll"}), frozenset({"_describe_step", "_describe_steps"})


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

    def _describe(self, input: Activity) -> Activity:
        if not isinstance(input, (list, tuple)) or len(input) != 2:
            raise ValueError("expected a table of an input and a state")
        x = self._convert_value(input[0])
        y, state = describe_steps(self, x.unsqueeze(1), self._first_values(x.shape, x.dtype, input[1]))
        return [y.squeeze(1), self._nested(state, x.shape[1:])]

    def _convert_value(self, x: Activity) -> Value:
        weights = self.parameters()[0]
        return as_value(x).real(weights[0].dtype if weights else None)

    def _first_values(self, step_shape: Shape, dtype: Any, given: Activity) -> Described:
        """`_first_state` in a description. `given` holds values or arrays."""
        shapes = [(step_shape[0], *shape) for shape in self.stateShapes(step_shape[1:])]
        if given is None:
            return [None] * len(shapes)
        state = [current_describer().graph.as_value(part, dtype).real(dtype) for part in leaves(given)]
        if [part.shape for part in state] != shapes:
            raise ValueError(f"expected a hidden state of shapes {shapes}")
        return state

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


def describe_steps(
    cell: Any, x: Value, state: Described, mask: Value | None = None, *, reverse: bool = False, resets: bool = False
) -> tuple[Value, Described]:
    """The outputs and the last state for `x` of (batch, steps, ...), from a cell's `_describe_steps`.

    `mask` is false at padding, which keeps the state or with `resets` clears it.
    """
    if not has_description(cell, _STEPS, _DESCRIBED_STEPS):
        raise ValueError(f"the cell {cell._label()} has no ONNX form")
    return cell._describe_steps(x, state, mask, reverse, resets)


def describe_unrolled(
    cell: Any, x: Value, state: Described, mask: Value | None, reverse: bool, resets: bool
) -> tuple[Value, Described]:
    """`_describe_steps` by the cell's `_describe_step`, which fixes the number of steps."""
    limit = current_describer().max_unrolled_steps
    if limit is not None and x.shape[1] > limit:
        raise ValueError(f"expected at most {limit} steps")
    zero, shapes = x.graph.as_value(0, x.dtype), cell.stateShapes(x.shape[2:])
    state = [
        zero.expand(x.shape[0], *shape) if part is None else part for part, shape in zip(state, shapes, strict=True)
    ]
    outputs = {}
    for t in range(x.shape[1])[:: -1 if reverse else 1]:
        new = cell._describe_step(x[:, t], state)
        if mask is None:
            outputs[t], state = new[0], new
            continue
        is_real = mask[:, t].unsqueeze(*range(1, new[0].ndim))
        outputs[t] = is_real.where(new[0], 0)
        state = [is_real.where(part, 0 if resets else old) for part, old in zip(new, state, strict=True)]
    return stack([outputs[t] for t in sorted(outputs)], 1), state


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

    def _describe_steps(
        self, x: Value, state: Described, mask: Value | None, reverse: bool, resets: bool
    ) -> tuple[Value, Described]:
        last = []
        for cell, _, share in self._shares(state, x.shape[2:]):
            x, share = describe_steps(cell, x, share, mask, reverse=reverse, resets=resets)
            last += share
        return x, last
