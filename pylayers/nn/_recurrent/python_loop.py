"""The time loops of the built-in cells in Python, for activations that are not compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._kernels.arrays import as_real, empty_like, shape_of
from ..._types import Array
from ...ops._compute import accumulate, copy, elementwise, matmul, zeros
from ...ops._recurrence import Activation, CellForm, Tape, masked
from .._core.module import Module
from .._core.replay import restored, snapshot

State = list[Array]
# From the gradient of a step's new state to those of its gates' sums, and of the old state apart from the products.
Rewind = Callable[[State], tuple[list[Array], State]]

NOT_COMPILED = Activation("", "", (), True)


def _times(a: Array, b: Array) -> Array:
    return elementwise("multiply", a, b)


def _plus_product(x: Array, a: Array, b: Array) -> Array:
    return elementwise("affine_map", a, b, x)


class SteppedTape(Tape):
    """A `Tape` whose activations are modules. Each gets one gate of one step at a time, as (batch, hidden size)."""

    scale: float | None = None  # for the activations' own parameters; set it before `backward`

    def __init__(self, modules: tuple[Module, Module], form: CellForm, *arguments: Any, **options: Any) -> None:
        super().__init__(form, *arguments, **options)
        self.outer, self.inner = modules
        self._rewinds: list[Rewind] = []

    def forward(self) -> tuple[Array, State]:
        gates, gru_step = len(self.form.gates), self._late_reset_step if self.form.resets_after else self._gru_step
        step = {1: self._plain_step, 3: gru_step, 4: self._lstm_step}[gates]
        for t, sums in enumerate(self.sums):
            state = [history[t] for history in self.states]
            if self.keep is not None:
                elementwise("multiply", state[0], self.keep[t], out=self.fed[t])
            if self.weight is not None:
                accumulate(sums[:, : len(self.weight)], matmul(self.fed[t], self.weight.T))
            new_state, rewind = step(t, np.split(sums, gates, axis=1), state)
            self._rewinds.append(rewind)
            for history, new in zip(self.states, new_state, strict=True):
                copy(masked(new, self._present(t), history[t]), history[t + 1])
        return masked(self.hidden[1:], self.mask), [history[-1] for history in self.states]

    def backward(self, dy: Array, dstate: State) -> tuple[Array, State]:
        dsums = empty_like(self.sums)
        self.dextra = empty_like(self.extra) if self.form.resets_after else None
        for t, rewind in reversed(list(enumerate(self._rewinds))):
            present = self._present(t)
            dgates, earlier = rewind([masked(d, present) for d in (elementwise("add", dstate[0], dy[t]), *dstate[1:])])
            copy(masked(np.concatenate(dgates, axis=1), present), dsums[t])
            if self.weight is not None:
                accumulate(earlier[0], self._kept(t, matmul(dsums[t, :, : len(self.weight)], self.weight)))
            dstate = [masked(new, present, old) for new, old in zip(earlier, dstate, strict=True)]
        return dsums, dstate

    def _present(self, t: int) -> Array | None:
        return None if self.mask is None else self.mask[t]

    def _kept(self, t: int, dfed: Array) -> Array:
        return dfed if self.keep is None else _times(dfed, self.keep[t])

    def _apply(self, module: Module, x: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The activation of `x`, and the function that takes a gradient back through this use of it."""
        given = copy(x)  # here and below, since the module may work in place
        y = module.forward(given)
        if shape_of(y) != x.shape:
            raise ValueError(f"expected {module._label()} to keep the shape {x.shape}, got {shape_of(y)}")
        attributes = snapshot(module)

        def backward(dy: Array) -> Array:
            with restored(attributes):
                if self.scale:
                    return as_real(module.backward(given, copy(dy), self.scale), x.dtype)
                return as_real(module.updateGradInput(given, copy(dy)), x.dtype)

        return as_real(y, x.dtype), backward

    def _plain_step(self, t: int, sums: list[Array], state: State) -> tuple[State, Rewind]:
        h, back = self._apply(self.outer, sums[0])
        return [h], lambda dstate: ([back(dstate[0])], [zeros(h.shape, h.dtype)])

    def _gru_step(self, t: int, sums: list[Array], state: State) -> tuple[State, Rewind]:
        weight: Any = self.candidate_weight
        extra = self.extra
        (r, back_r), (z, back_z) = self._apply(self.inner, sums[0]), self._apply(self.inner, sums[1])
        elementwise("multiply", r, self.fed[t], out=extra[t])
        n, back_n = self._apply(self.outer, accumulate(sums[2], matmul(extra[t], weight.T)))
        gap = elementwise("add_scaled", state[0], n, settings=(-1,))

        def rewind(dstate: State) -> tuple[list[Array], State]:
            carried = _times(dstate[0], z)
            dn = back_n(elementwise("add_scaled", dstate[0], carried, settings=(-1,)))
            dreset = matmul(dn, weight)
            dgates = [back_r(_times(dreset, self.fed[t])), back_z(_times(dstate[0], gap)), dn]
            return dgates, [accumulate(carried, self._kept(t, _times(dreset, r)))]

        return [_plus_product(n, z, gap)], rewind

    def _late_reset_step(self, t: int, sums: list[Array], state: State) -> tuple[State, Rewind]:
        """A GRU's step where the reset gate comes after the product."""
        weight: Any = self.candidate_weight
        (r, back_r), (z, back_z) = self._apply(self.inner, sums[0]), self._apply(self.inner, sums[1])
        product = matmul(self.fed[t], weight.T, bias=self.candidate_bias)
        n, back_n = self._apply(self.outer, _plus_product(sums[2], r, product))
        gap = elementwise("add_scaled", state[0], n, settings=(-1,))

        def rewind(dstate: State) -> tuple[list[Array], State]:
            carried = _times(dstate[0], z)
            dn = back_n(elementwise("add_scaled", dstate[0], carried, settings=(-1,)))
            dproduct = elementwise("multiply", dn, r, out=self.dextra[t])
            dgates = [back_r(_times(dn, product)), back_z(_times(dstate[0], gap)), dn]
            return dgates, [accumulate(carried, self._kept(t, matmul(dproduct, weight)))]

        return [_plus_product(n, z, gap)], rewind

    def _lstm_step(self, t: int, sums: list[Array], state: State) -> tuple[State, Rewind]:
        of_input, of_forget, of_candidate, of_output = (sums[self.form.gates.index(gate)] for gate in "ifgo")
        before = state[1]
        i, back_i = self._apply(self.inner, self._peep(of_input, 0, before))
        f, back_f = self._apply(self.inner, self._peep(of_forget, 1, before))
        g, back_g = self._apply(self.outer, of_candidate)
        c = _plus_product(_times(f, before), i, g)
        o, back_o = self._apply(self.inner, self._peep(of_output, 2, c))
        shown, back_shown = self._apply(self.outer, c)

        def rewind(dstate: State) -> tuple[list[Array], State]:
            do = back_o(_times(dstate[0], shown))
            dc = self._peep(elementwise("add", dstate[1], back_shown(_times(dstate[0], o))), 2, do)
            dgates = back_i(_times(dc, g)), back_f(_times(dc, before)), back_g(_times(dc, i)), do
            dbefore = self._peep(self._peep(_times(dc, f), 0, dgates[0]), 1, dgates[1])
            return [dgates["ifgo".index(gate)] for gate in self.form.gates], [zeros(c.shape, c.dtype), dbefore]

        return [_times(o, shown), c], rewind

    def _peep(self, total: Array, peephole: int, seen: Array) -> Array:
        return total if self.peepholes is None else _plus_product(total, seen, self.peepholes[peephole])
