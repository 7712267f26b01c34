"""The arrays of the compiled time loops, and the masks of padded steps. Sequences are (steps, batch, features)."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._kernels.arrays import empty, empty_like
from .._runtime.dispatch import kernels
from .._types import Array
from ._compute import accumulate_rows, contiguous, copy, elementwise, matmul, rows, sum_axis
from ._schema import schemas


class Activation(NamedTuple):
    """A function from pyx/pointwise/scalar/ and its gradient, which reads the function's output or else its input."""

    name: str
    gradient: str
    settings: tuple[float, ...]
    from_output: bool


def activation_named(name: str, *settings: float) -> Activation:
    public = next((schema for schema in schemas() if schema.name == name), None)
    return Activation(name, f"{name}_gradient", settings, public is not None and not public.keeps_input(*settings))


class CellForm(NamedTuple):
    """What a cell computes, apart from its weights.

    `gates` has a letter for each block of rows in the weights. "g" is the candidate, and alone makes a plain cell. An
    LSTM has "i", "f" and "o" too, with "i" first; its peepholes come in the same order. A GRU has "rzg" or "zrg".
    """

    gates: str
    of_gates: Activation
    of_candidate: Activation
    of_memory: Activation  # an LSTM's, on the way to the output
    clip: float = math.inf  # each gate's sum is brought within this distance of 0
    coupled: bool = False  # an LSTM forgets as much as it lets in: f = 1 - i
    resets_after: bool = False  # a GRU's reset gate acts after the product with the state, not before it

    @property
    def state_count(self) -> int:
        return 2 if "i" in self.gates else 1

    @property
    def direct_gates(self) -> int:
        """How many gates, from the first on, see the hidden state itself and not through a reset gate."""
        return 2 if "r" in self.gates else len(self.gates)


class Tape:
    """What a time loop reads, and what it leaves for the backward pass; recurrent.pxd describes the arrays.

    `sums` is the input's share of each gate, and is overwritten. `state` is the first hidden state and, for an LSTM,
    its memory. Without a `weight`, `sums` is complete already. `mask` is 0 at padding, and `keep` is for dropout.
    """

    def __init__(
        self,
        form: CellForm,
        sums: Array,
        state: list[Array],
        weight: Array | None,
        *,
        candidate_weight: Array | None = None,
        candidate_bias: Array | None = None,
        peepholes: Array | None = None,
        mask: Array | None = None,
        keep: Array | None = None,
    ) -> None:
        steps, batch, width = sums.shape
        size = state[0].shape[1]
        self.form, self.sums, self.mask, self.keep = form, sums, mask, keep
        self.is_real = None if mask is None else mask.astype(bool).view(np.uint8)
        self.weight, self.candidate_weight, self.candidate_bias, self.peepholes = (
            None if array is None else contiguous(array)
            for array in (weight, candidate_weight, candidate_bias, peepholes)
        )
        self.states = [empty((steps + 1, batch, size), sums.dtype) for _ in state]
        for first, history in zip(state, self.states, strict=True):
            copy(first, history[0])
        self.hidden, self.memory = self.states[0], self.states[1] if len(state) > 1 else None
        needs_sums = form.clip < math.inf or not (form.of_gates.from_output and form.of_candidate.from_output)
        self.gates = empty_like(sums) if needs_sums and width > size else sums
        self.fed = self.hidden[:-1] if keep is None else empty_like(keep)
        self.extra: Any = None if width == size else empty((steps, batch, size), sums.dtype)
        self.dextra: Any = None

    def forward(self) -> tuple[Array, list[Array]]:
        """The output of every step, and the last state."""
        if self.sums.size:
            kernels[self.sums.itemsize].recurrent.forward(self)
        return masked(self.hidden[1:], self.mask), [history[-1] for history in self.states]

    def backward(self, dy: Array, dstate: list[Array]) -> tuple[Array, list[Array]]:
        """From the gradients of the outputs and the last state, those of the sums and the first state."""
        dsums, dstate = empty_like(self.sums), [copy(d, empty(d.shape, d.dtype)) for d in dstate]
        dmemory = None if self.memory is None else dstate[1]
        self.dextra = empty_like(self.extra) if self.form.resets_after else None
        dy = dy if dy.strides[2] == dy.itemsize else contiguous(dy)
        if dsums.size:
            kernels[dy.itemsize].recurrent.backward(self, dy, dsums, dstate[0], dmemory, empty_like(dstate[0]))
        return dsums, dstate

    def accumulate_weight(self, gradient: Array, dsums: Array, scale: float) -> None:
        """This and what follows add to a parameter's gradient, after `backward`."""
        matmul(rows(dsums)[:, : len(gradient)].T, rows(self.fed), gradient, scale=scale, add=True)

    def accumulate_candidate(self, weight_gradient: Array, bias_gradient: Any, dsums: Array, scale: float) -> None:
        if not self.form.resets_after:
            dcandidate = rows(dsums)[:, -len(weight_gradient) :]
            matmul(dcandidate.T, rows(self.extra), weight_gradient, scale=scale, add=True)
            return
        matmul(rows(self.dextra).T, rows(self.fed), weight_gradient, scale=scale, add=True)
        if bias_gradient is not None:
            accumulate_rows(bias_gradient, rows(self.dextra), scale)

    def accumulate_peepholes(self, gradients: Iterable[Array], dsums: Array, scale: float) -> None:
        memory, size = self.states[1], self.hidden.shape[2]
        for gradient, gate in zip(gradients, self.form.gates.replace("g", ""), strict=True):
            start = self.form.gates.index(gate) * size
            seen = memory[1:] if gate == "o" else memory[:-1]
            products = elementwise("multiply", seen, dsums[..., start : start + size])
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
