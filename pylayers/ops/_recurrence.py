"""The arrays of the compiled time loops, and the masks of padded steps. Sequences are (steps, batch, features)."""

import math
from typing import NamedTuple

from .._kernels.arrays import empty, empty_like
from .._runtime.dispatch import kernels
from .._types import Array
from ._compute import accumulate_rows, contiguous, copy, elementwise, rows, sum_axis


class Activation(NamedTuple):
    """A function from pyx/pointwise/scalar/ and its gradient, which reads the function's output or else its input."""

    name: str
    gradient: str
    settings: tuple[float, ...]
    from_output: bool


class Tape:
    """What a time loop reads, and what it leaves for the backward pass; recurrent.pyx describes the arrays.

    `sums` is the input's share of each gate, and its width tells the cell: one gate, a GRU's three or an LSTM's four.
    `state` is the first hidden state and, for an LSTM, cell state. Without a `weight`, `sums` is complete already.
    """

    def __init__(
        self,
        sums: Array,
        state: list[Array],
        activations: tuple[Activation, Activation],
        weight: Array | None,
        *,
        candidate_weight: Array | None = None,
        peepholes: Array | None = None,
        forget_first: bool = False,
        mask: Array | None = None,
        keep: Array | None = None,
    ) -> None:
        steps, batch, width = sums.shape
        size = state[0].shape[1]
        self.sums, self.mask, self.keep, self.peepholes, self.forget_first = sums, mask, keep, peepholes, forget_first
        self.activation, self.inner_activation = activations
        self.weight = None if weight is None else contiguous(weight)
        self.candidate_weight = None if candidate_weight is None else contiguous(candidate_weight)
        self.states = [empty((steps + 1, batch, size), sums.dtype) for _ in state]
        for first, history in zip(state, self.states, strict=True):
            copy(first, history[0])
        self.hidden, self.cells = self.states[0], self.states[1] if len(state) > 1 else None
        self.gates = sums if width == size or all(f.from_output for f in activations) else empty_like(sums)
        self.fed = self.hidden[:-1] if keep is None else empty_like(keep)
        self.extra = None if width == size else empty((steps, batch, size), sums.dtype)

    def forward(self) -> tuple[Array, list[Array]]:
        """The output of every step, and the last state."""
        kernels[self.sums.itemsize].recurrent.forward(self)
        return masked(self.hidden[1:], self.mask), [history[-1] for history in self.states]

    def backward(self, dy: Array, dstate: list[Array]) -> tuple[Array, list[Array]]:
        """From the gradients of the outputs and the last state, those of the sums and the first state."""
        dsums, dstate = empty_like(self.sums), [copy(d, empty(d.shape, d.dtype)) for d in dstate]
        dcells = None if self.cells is None else dstate[1]
        dy = dy if dy.strides[2] == dy.itemsize else contiguous(dy)
        kernels[dy.itemsize].recurrent.backward(self, dy, dsums, dstate[0], dcells, empty_like(dstate[0]))
        return dsums, dstate

    def accumulate_peepholes(self, gradients: list[Array], dsums: Array, scale: float) -> None:
        """Add to the gradients of the input, forget and output gates' peepholes."""
        cells = self.states[1]
        size, gates = cells.shape[2], (0, 1 if self.forget_first else 2, 3)
        for gradient, gate, seen in zip(gradients, gates, (cells[:-1], cells[:-1], cells[1:]), strict=True):
            products = elementwise("multiply", seen, dsums[..., gate * size : (gate + 1) * size])
            accumulate_rows(gradient.reshape(-1), rows(products), scale)


def padding_mask(x: Array) -> Array:
    """For each index of the first two axes, 0 if all that lies there is zero."""
    present = elementwise("is_present", x, out=empty(x.shape, x.dtype))
    return sum_axis(present.reshape(*x.shape[:2], math.prod(x.shape[2:])), 2).reshape(x.shape[:2])


def masked(x: Array, mask: Array | None, otherwise: Array | None = None) -> Array:
    """`x`, with zeros or `otherwise` where the mask of its leading axes is 0."""
    if mask is None:
        return x
    mask = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
    if otherwise is None:
        return elementwise("if_present", mask, x, out=empty_like(x))
    return elementwise("if_present_else", mask, x, otherwise, out=empty_like(x))
