"""The cells whose time loop is compiled. In the formulas, ``*`` is element-wise and ``s`` is the logistic function."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .._types import Array, Shape
from ..ops._compute import accumulate_rows, bernoulli, contiguous, each, matmul, rows, zeros
from ..ops._recurrence import Activation, Tape
from ._activations import Pointwise, Sigmoid, Tanh
from ._arguments import number, whole
from ._cell import Cell, State
from ._module import Module

__all__ = ["GRU", "LSTM", "LSTMPeephole", "RnnCell"]


def as_activation(module: Any) -> Activation:
    """The compiled form of an element-wise layer."""
    if not isinstance(module, Pointwise) or not module._is_built_in():
        advice = "for anything else, write a subclass of Cell"
        raise TypeError(f"expected an element-wise activation such as Tanh() or ReLU(), got {module!r:.60}; {advice}")
    schema, settings = module._schema, module._settings()
    return Activation(schema.name, str(schema.gradient), settings, not schema.keeps_input(*settings))


class GatedCell(Cell):
    """A cell with an `activation` for its candidate state and an `innerActivation` for its gates."""

    def _set_activations(self, activation: Module | None, innerActivation: Module | None) -> None:
        self.activation = Tanh() if activation is None else activation
        self.innerActivation = Sigmoid() if innerActivation is None else innerActivation
        self._activations()

    def _activations(self) -> tuple[Activation, Activation]:
        return as_activation(self.activation), as_activation(self.innerActivation)


class CompiledCell(GatedCell):
    """Takes the input of all steps through `weight` and `bias` at once, and leaves the rest to a `Tape`."""

    _state_arrays = 1
    recurrentWeight: Any
    gradRecurrentWeight: Any

    def _configure(self, inputSize: int, hiddenSize: int, gates: int, p: builtins.float, bias: bool = True) -> None:
        self.inputSize, self.hiddenSize = whole("inputSize", inputSize, 1), whole("hiddenSize", hiddenSize, 1)
        self.p = number("p", p)
        self._chance_to_keep()
        self._add_parameter("weight", (gates * self.hiddenSize, self.inputSize))
        if bias:
            self._add_parameter("bias", (gates * self.hiddenSize,))

    def _chance_to_keep(self) -> builtins.float:
        if not 0 <= self.p < 1:
            raise ValueError(f"expected p of at least 0 and below 1, got {self.p}")
        return 1 - self.p if self.train else 1

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(self.hiddenSize, stdv)
        return self

    def stateShapes(self, inputShape: Shape) -> Sequence[Shape]:
        if tuple(inputShape) != (self.inputSize,):
            raise ValueError(f"expected steps of {self.inputSize} features, got steps of shape {inputShape}")
        return [(self.hiddenSize,)] * self._state_arrays

    def _input_bias(self) -> Array | None:
        return self.bias

    def _recurrence(self) -> dict[str, Any]:
        """The tape's arguments that hold parameters."""
        return {"weight": self.recurrentWeight}

    def _accumulate_recurrence(self, tape: Tape, dsums: Array, scale: builtins.float) -> None:
        matmul(rows(dsums).T, rows(tape.fed), self.gradRecurrentWeight, scale=scale, add=True)

    def _loop(self, x: Array, state: State, mask: Array | None) -> tuple[Array, State, Any]:
        x, chance, keep_input, keep = contiguous(x), self._chance_to_keep(), None, None
        if chance < 1:
            keep_input = bernoulli(x.shape, x.dtype, chance, 1 / chance)
            keep = bernoulli((len(x), *state[0].shape), x.dtype, chance, 1 / chance)
            x = each("multiply", x, keep_input)
        sums = matmul(rows(x), self.weight.T, bias=self._input_bias()).reshape(*x.shape[:2], len(self.weight))
        tape = Tape(sums, state, self._activations(), mask=mask, keep=keep, **self._recurrence())
        return *tape.forward(), (x, keep_input, tape)

    def _loop_backward(
        self, saved: Any, dy: Array, dstate: State, scale: builtins.float | None, propagate: bool
    ) -> tuple[Any, State]:
        x, keep_input, tape = saved
        dsums, dstate = tape.backward(dy, dstate)
        if scale:
            matmul(rows(dsums).T, rows(x), self.gradWeight, scale=scale, add=True)
            if self.bias is not None:
                accumulate_rows(self.gradBias, rows(dsums), scale)
            self._accumulate_recurrence(tape, dsums, scale)
        if not propagate:
            return None, dstate
        dx = matmul(rows(dsums), self.weight).reshape(x.shape)
        return dx if keep_input is None else each("multiply", dx, keep_input, out=dx), dstate

    def step(self, input: Array, state: State) -> tuple[State, Any]:
        return self._loop(input[None], state, None)[1:]

    def stepBackward(
        self, input: Array, state: State, memo: Any, gradState: State, scale: builtins.float
    ) -> tuple[Array, State]:
        dx, dstate = self._loop_backward(memo, zeros((1, *state[0].shape), input.dtype), gradState, scale, True)
        return dx[0], dstate

    def _has_own_steps(self) -> bool:
        return type(self).step is not CompiledCell.step or type(self).stepBackward is not CompiledCell.stepBackward

    def _unroll(self, x: Array, state: State, mask: Array | None) -> tuple[Array, State, Any]:
        return super()._unroll(x, state, mask) if self._has_own_steps() else self._loop(x, state, mask)

    def _unroll_backward(
        self, tape: Any, dy: Array, dstate: State, scale: builtins.float | None, propagate: bool
    ) -> tuple[Array | None, State]:
        if self._has_own_steps():
            return super()._unroll_backward(tape, dy, dstate, scale, propagate)
        return self._loop_backward(tape, dy, dstate, self._own_scale(scale), propagate)


class RnnCell(CompiledCell):
    """``h' = activation(W x + b + U h + d)``, by default with :class:`Tanh`.

    The parameters are `weight` ``(H, inputSize)``, `bias`, `recurrentWeight` ``(H, H)`` and `recurrentBias`.
    """

    parameterNames = ("weight", "bias", "recurrentWeight", "recurrentBias")
    recurrentBias: Any
    gradRecurrentBias: Any

    def __init__(
        self,
        inputSize: int = 4,
        hiddenSize: int = 3,
        activation: Module | None = None,
        isInputWithBias: bool = True,
        isHiddenWithBias: bool = True,
    ) -> None:
        self._set_activations(activation, None)
        self._configure(inputSize, hiddenSize, 1, 0, isInputWithBias)
        self._add_parameter("recurrentWeight", (self.hiddenSize, self.hiddenSize))
        if isHiddenWithBias:
            self._add_parameter("recurrentBias", (self.hiddenSize,))
        self.reset()

    def _input_bias(self) -> Array | None:
        if self.bias is None or self.recurrentBias is None:
            return self.recurrentBias if self.bias is None else self.bias
        return each("add", self.bias, self.recurrentBias)

    def _accumulate_recurrence(self, tape: Tape, dsums: Array, scale: builtins.float) -> None:
        super()._accumulate_recurrence(tape, dsums, scale)
        if self.recurrentBias is not None:
            accumulate_rows(self.gradRecurrentBias, rows(dsums), scale)


class LSTM(CompiledCell):
    """Long short-term memory, with the state ``[h, c]``::

        i, g, f, o = split(W x + b + U h)
        c' = innerActivation(f) * c + innerActivation(i) * activation(g)
        h' = innerActivation(o) * activation(c')

    The parameters are `weight` ``(4H, inputSize)``, `bias` ``(4H,)`` and `recurrentWeight` ``(4H, H)``. The activations
    are by default :class:`Tanh` and :class:`Sigmoid`. In training, `p` is the chance that an element of ``x`` or ``h``
    is dropped on its way into the products.
    """

    parameterNames = ("weight", "bias", "recurrentWeight")
    _state_arrays = 2

    def __init__(
        self,
        inputSize: int,
        hiddenSize: int,
        p: builtins.float = 0,
        activation: Module | None = None,
        innerActivation: Module | None = None,
    ) -> None:
        self._set_activations(activation, innerActivation)
        self._configure(inputSize, hiddenSize, 4, p)
        self._add_parameter("recurrentWeight", (4 * self.hiddenSize, self.hiddenSize))
        self.reset()


class LSTMPeephole(CompiledCell):
    """An LSTM whose gates also see the cell state. The order of the gates differs from :class:`LSTM`'s::

        i, f, g, o = split(W x + b)
        c' = s(f + Uf h + pf * c) * c + s(i + Ui h + pi * c) * tanh(g + Ug h)
        h' = s(o + Uo h + po * c') * tanh(c')

    After `weight` ``(4H, inputSize)`` and `bias` come `forgetPeephole` ``(H,)``, `forgetWeight` ``(H, H)``,
    `inputPeephole`, `inputWeight`, `candidateWeight`, `outputPeephole` and `outputWeight`. `p` is as in :class:`LSTM`.
    """

    parameterNames = (
        *("weight", "bias", "forgetPeephole", "forgetWeight", "inputPeephole", "inputWeight"),
        *("candidateWeight", "outputPeephole", "outputWeight"),
    )
    _state_arrays = 2
    _GATES, _PEEPING = ("input", "forget", "candidate", "output"), ("input", "forget", "output")

    def __init__(self, inputSize: int, hiddenSize: int, p: builtins.float = 0) -> None:
        self._set_activations(None, None)
        self._configure(inputSize, hiddenSize, 4, p)
        for name in self.parameterNames[2:]:
            self._add_parameter(name, (self.hiddenSize,) * (1 if name.endswith("Peephole") else 2))
        self.reset()

    def _recurrence(self) -> dict[str, Any]:
        weight = np.concatenate([getattr(self, f"{gate}Weight") for gate in self._GATES])
        peepholes = np.stack([getattr(self, f"{gate}Peephole") for gate in self._PEEPING])
        return {"weight": weight, "peepholes": peepholes, "forget_first": True}

    def _accumulate_recurrence(self, tape: Tape, dsums: Array, scale: builtins.float) -> None:
        for gate, dgate in zip(self._GATES, np.split(rows(dsums), 4, axis=1), strict=True):
            matmul(dgate.T, rows(tape.fed), getattr(self, f"grad{gate.title()}Weight"), scale=scale, add=True)
        tape.accumulate_peepholes([getattr(self, f"grad{g.title()}Peephole") for g in self._PEEPING], dsums, scale)


class GRU(CompiledCell):
    """The gated recurrent unit, with the reset gate before the product, as first published::

        r, z, n = split(W x + b)
        r, z = innerActivation([r, z] + U h)
        h' = (1 - z) * activation(n + Un (r * h)) + z * h

    The parameters are `weight` ``(3H, inputSize)``, `bias` ``(3H,)``, `recurrentWeight` ``(2H, H)`` and
    `candidateWeight` ``(H, H)``. The other arguments are as in :class:`LSTM`.
    """

    parameterNames = ("weight", "bias", "recurrentWeight", "candidateWeight")
    candidateWeight: Any
    gradCandidateWeight: Any

    def __init__(
        self,
        inputSize: int,
        outputSize: int,
        p: builtins.float = 0,
        activation: Module | None = None,
        innerActivation: Module | None = None,
    ) -> None:
        self._set_activations(activation, innerActivation)
        self._configure(inputSize, whole("outputSize", outputSize, 1), 3, p)
        self._add_parameter("recurrentWeight", (2 * self.hiddenSize, self.hiddenSize))
        self._add_parameter("candidateWeight", (self.hiddenSize, self.hiddenSize))
        self.reset()

    def _recurrence(self) -> dict[str, Any]:
        return {"weight": self.recurrentWeight, "candidate_weight": self.candidateWeight}

    def _accumulate_recurrence(self, tape: Any, dsums: Array, scale: builtins.float) -> None:
        dgates, dcandidate = np.split(rows(dsums), [2 * self.hiddenSize], axis=1)
        matmul(dgates.T, rows(tape.fed), self.gradRecurrentWeight, scale=scale, add=True)
        matmul(dcandidate.T, rows(tape.extra), self.gradCandidateWeight, scale=scale, add=True)
