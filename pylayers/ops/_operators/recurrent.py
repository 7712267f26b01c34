"""One direction of a recurrent layer: ONNX's RNN, GRU or LSTM, with the batch first."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..._types import Array
from .._compute import accumulate_rows, contiguous, matmul, rows, zeros
from .._recurrence import CellForm, Tape
from .._sizes import Dimension
from .operator import BOOL, INT64, Gradients, Operator, Type, check_shape, float_type


class RecurrentInputs(NamedTuple):
    """For N samples, T steps, I features, G gates and H units. Those with a default may be None."""

    x: Any  # (N, T, I)
    weight: Any  # (G * H, I)
    recurrent_weight: Any  # (G * H, H); for a GRU, (2 * H, H)
    bias: Any = None  # (G * H,)
    candidate_weight: Any = None  # (H, H), which a GRU must have
    candidate_bias: Any = None  # (H,), which is added to that product where the reset gate comes after it
    peepholes: Any = None  # (3, H)
    real_steps: Any = None  # booleans of (N, T) that are false at padding, or the lengths (N,) as int64
    hidden: Any = None  # (N, H), the first state; by default zeros
    memory: Any = None  # (N, H), an LSTM's


class Recurrent(Operator):
    """From `RecurrentInputs` to the output (N, T, H), the last hidden state (N, H) and an LSTM's last memory.

    A step of padding outputs zeros and keeps the state. With `reverse`, the steps are taken from the last to the first,
    and each output stays at the place of its input.
    """

    form: CellForm
    reverse: bool = False

    def infer(self, *inputs: Any) -> list[Type]:
        given, gates = RecurrentInputs(*inputs), self.form.gates
        dtype = float_type(*given._replace(real_steps=None))
        if len(given.x.shape) != 3 or len(given.recurrent_weight.shape) != 2 or given.recurrent_weight.shape[1] < 1:
            shapes = f"{given.x.shape} and {given.recurrent_weight.shape}"
            raise ValueError(f"expected sequences of (N, T, features) and a matrix of recurrent weights, got {shapes}")
        (batch, steps, features), size = given.x.shape, given.recurrent_weight.shape[1]
        check_shape("a weight", given.weight, (len(gates) * size, features))
        check_shape("a recurrent weight", given.recurrent_weight, (self.form.direct_gates * size, size))
        check_shape("a bias", given.bias, (len(gates) * size,))
        check_shape("the candidate's weight", given.candidate_weight, (size, size))
        check_shape("the candidate's bias", given.candidate_bias, (size,))
        check_shape("peepholes", given.peepholes, (3, size))
        check_shape("a hidden state", given.hidden, (batch, size))
        check_shape("a cell state", given.memory, (batch, size))
        if (given.candidate_weight is None) == ("r" in gates):
            raise ValueError("expected a candidate's weight for a GRU, and for no other cell")
        if (real := given.real_steps) is not None:
            if real.dtype not in (BOOL, INT64):
                raise TypeError(f"expected a mask of booleans or lengths of int64, got {real.dtype}")
            check_shape("a mask or lengths", real, (batch, steps) if real.dtype == BOOL else (batch,))
        return [Type((batch, steps, size), dtype), *[Type((batch, size), dtype)] * self.form.state_count]

    def _in_loop_order(self, x: Array) -> Array:
        return (x[:, ::-1] if self.reverse else x).swapaxes(0, 1)

    def _in_given_order(self, x: Array) -> Array:
        return (x[::-1] if self.reverse else x).swapaxes(0, 1)

    def _tape(self, given: RecurrentInputs) -> tuple[Array, Tape]:
        x, real = contiguous(self._in_loop_order(given.x)), given.real_steps
        if real is not None:
            real = self._in_loop_order(real if real.dtype == BOOL else np.arange(len(x)) < real[:, None])
        bias = None if given.bias is None else contiguous(given.bias)
        sums = matmul(rows(x), given.weight.T, bias=bias).reshape(*x.shape[:2], len(given.weight))
        state_shape = x.shape[1], given.recurrent_weight.shape[1]
        state = [zeros(state_shape, x.dtype) if first is None else first for first in (given.hidden, given.memory)]
        return x, Tape(
            self.form,
            sums,
            state[: self.form.state_count],
            given.recurrent_weight,
            candidate_weight=given.candidate_weight,
            candidate_bias=given.candidate_bias,
            peepholes=given.peepholes,
            mask=None if real is None else real.astype(x.dtype),
        )

    def compute(self, *inputs: Any) -> list[Array]:
        y, state = self._tape(RecurrentInputs(*inputs))[1].forward()
        return [self._in_given_order(y), *(array.copy() for array in state)]

    def gradient(self, dy: list[Any], y: list[Array], *inputs: Any) -> Gradients:
        """It runs forwards again, since an operator keeps nothing. The layers of `nn` keep their tapes."""
        given = RecurrentInputs(*inputs)
        x, tape = self._tape(given)
        tape.forward()
        dy = [zeros(result.shape, x.dtype) if d is None else d for d, result in zip(dy, y, strict=True)]
        dsums, dstate = tape.backward(self._in_loop_order(dy[0]), dy[1:])
        parameters = [None if array is None else zeros(array.shape, x.dtype) for array in given[1:7]]
        dx = self._in_given_order(matmul(rows(dsums), given.weight).reshape(x.shape))
        d = RecurrentInputs(*[dx, *parameters, None, *dstate])
        matmul(rows(dsums).T, rows(x), d.weight)
        tape.accumulate_weight(d.recurrent_weight, dsums, 1)
        if d.bias is not None:
            accumulate_rows(d.bias, rows(dsums))
        if d.candidate_weight is not None:
            tape.accumulate_candidate(d.candidate_weight, d.candidate_bias, dsums, 1)
        if d.peepholes is not None:
            tape.accumulate_peepholes(d.peepholes, dsums, 1)
        return d[: len(inputs)]

    def flops(self, y: Any, *inputs: Any) -> Dimension:
        """For each gate of each unit: the two products, and one for its activation."""
        return math.prod(y[0].shape) * len(self.form.gates) * (2 * (inputs[0].shape[2] + y[0].shape[2]) + 1)
