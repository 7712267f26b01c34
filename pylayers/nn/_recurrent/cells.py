"""The cells whose time loop is compiled. In the formulas, ``*`` is element-wise and ``s`` is the logistic function."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ..._graph import Value
from ..._types import Array, Shape
from ...ops import _operators as op
from ...ops._compute import (
    accumulate,
    accumulate_rows,
    bernoulli,
    contiguous,
    elementwise,
    matmul,
    rows,
    sum_axis,
    zeros,
)
from ...ops._recurrence import Activation, CellForm, Tape
from .._activations.pointwise import Pointwise
from .._activations.squashing import Sigmoid, Tanh
from .._core.arguments import flag, number, whole
from .._core.description import describe
from .._core.module import Module
from .protocol import Cell, Described, State, describe_unrolled
from .python_loop import NOT_COMPILED, SteppedTape

__all__ = ["GRU", "LSTM", "LSTMPeephole", "RnnCell"]

# The activations that every ONNX runtime's recurrent operators have. A gated cell's may also be the hard sigmoid.
_PORTABLE = frozenset({"relu", "sigmoid", "tanh"})


def _is_compiled(activation: Module) -> bool:
    return isinstance(activation, Pointwise) and activation._is_built_in


def _compiled_form(activation: Any) -> Activation:
    schema, settings = activation._schema, activation._settings()
    return Activation(schema.name, str(schema.gradient), settings, not schema.keeps_input(*settings))


class GatedCell(Cell):
    """A cell with an `activation` for its candidate state and an `innerActivation` for its gates.

    Activations that are not compiled are also its `modules`, since they may have parameters or a mode.
    """

    _gate_order: str  # as in `CellForm`

    def _set_activations(self, activation: Module | None, innerActivation: Module | None) -> None:
        self.activation = Tanh() if activation is None else activation
        self.innerActivation = Sigmoid() if innerActivation is None else innerActivation
        if others := {id(module): module for module in self._activations() if not _is_compiled(module)}:
            self.modules = list(others.values())

    def _set_modules(self, modules: list[Module]) -> None:
        twins = {id(old): new for old, new in zip(self.modules, modules, strict=False)}
        super()._set_modules(modules)
        self.activation, self.innerActivation = (twins.get(id(module), module) for module in self._activations())

    def _activations(self) -> tuple[Module, Module]:
        for module in self.activation, self.innerActivation:
            if not isinstance(module, Module):
                raise TypeError(f"expected an activation such as Tanh() or ReLU(), got {module!r:.60}")
        return self.activation, self.innerActivation

    def _form(self) -> CellForm:
        modules = self._activations()
        outer, inner = map(_compiled_form, modules) if all(map(_is_compiled, modules)) else (NOT_COMPILED,) * 2
        return CellForm(self._gate_order, inner, outer, outer)

    def _tape(self, sums: Array, state: State, weight: Array | None, **rest: Any) -> Tape:
        if (form := self._form()).of_gates is not NOT_COMPILED:
            return Tape(form, sums, state, weight, **rest)
        for module in self._activations():
            if module not in self.modules and module.parameters()[0]:
                raise ValueError(f"expected {module._label()}, which has parameters, to be given to the constructor")
        return SteppedTape(self._activations(), form, sums, state, weight, **rest)

    @staticmethod
    def _activated(activation: Any, x: Value) -> Value:
        if _is_compiled(activation):
            return activation._describe(x)
        if (y := describe(activation, x)).shape != x.shape:
            raise ValueError(f"expected {activation._label()} to keep the shape {x.shape}, got {y.shape}")
        return y

    def _describe_lstm(self, sums: Value, memory: Value, peepholes: Array | None) -> Described:
        """The new state, from the complete sums of (samples, 4 * units)."""
        (outer, inner), total = self._activations(), dict(zip(self._gate_order, sums.split(1, 4), strict=True))

        def gate(name: str, seen: Value) -> Value:
            return self._activated(inner, total[name] if peepholes is None else total[name] + seen * peep[name])

        peep = {} if peepholes is None else dict(zip("ifo", peepholes, strict=True))
        memory = gate("f", memory) * memory + gate("i", memory) * self._activated(outer, total["g"])
        return [gate("o", memory) * self._activated(outer, memory), memory]

    @staticmethod
    def _rewind(tape: Tape, dy: Array, dstate: State, scale: builtins.float | None) -> tuple[Array, State]:
        if isinstance(tape, SteppedTape):
            tape.scale = scale
        return tape.backward(dy, dstate)


class CompiledCell(GatedCell):
    """Takes the input of all steps through `weight` and `bias` at once, and leaves the rest to a `Tape`."""

    recurrentBias: Any = None
    recurrentWeight: Any
    gradRecurrentWeight: Any
    gradRecurrentBias: Any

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
        return super().reset(stdv)

    def stateShapes(self, inputShape: Shape) -> Sequence[Shape]:
        if tuple(inputShape) != (self.inputSize,):
            raise ValueError(f"expected steps of {self.inputSize} features, got steps of shape {inputShape}")
        return [(self.hiddenSize,)] * (2 if "i" in self._gate_order else 1)

    def _weights_to_quantize(self) -> dict[str, int]:
        return {name: 1 for name in self.parameterNames if np.ndim(getattr(self, name)) == 2}

    def _state_bias(self) -> Array | None:
        """What is added to the sums besides `bias`."""
        return self.recurrentBias

    def _input_bias(self) -> Array | None:
        bias, other = self.bias, self._state_bias()
        if bias is None or other is None:
            return other if bias is None else bias
        return elementwise("add", bias, other)

    def _recurrence(self) -> dict[str, Any]:
        """The tape's arguments that hold parameters."""
        return {"weight": self.recurrentWeight}

    def _accumulate_recurrence(self, tape: Tape, dsums: Array, scale: builtins.float) -> None:
        tape.accumulate_weight(self.gradRecurrentWeight, dsums, scale)

    def _project(self, x: Array, bias: Array | None) -> tuple[Array, Any]:
        """The input's share of the gates' sums, for all steps."""
        x, chance, keep = contiguous(x), self._chance_to_keep(), None
        if chance < 1:
            keep = bernoulli(x.shape, x.dtype, chance, 1 / chance)
            x = elementwise("multiply", x, keep)
        return matmul(rows(x), self.weight.T, bias=bias).reshape(*x.shape[:2], len(self.weight)), (x, keep)

    def _project_backward(self, saved: Any, dsums: Array, scale: builtins.float | None, propagate: bool) -> Any:
        x, keep = saved
        if scale:
            matmul(rows(dsums).T, rows(x), self.gradWeight, scale=scale, add=True)
            if self.bias is not None:
                accumulate_rows(self.gradBias, rows(dsums), scale)
        if not propagate:
            return None
        dx = matmul(rows(dsums), self.weight).reshape(x.shape)
        return dx if keep is None else elementwise("multiply", dx, keep, out=dx)

    def _recur(self, sums: Array, state: State, mask: Array | None) -> tuple[Array, State, Tape]:
        chance = self._chance_to_keep()
        keep = bernoulli((len(sums), *state[0].shape), sums.dtype, chance, 1 / chance) if chance < 1 else None
        tape = self._tape(sums, state, mask=mask, keep=keep, **self._recurrence())
        return *tape.forward(), tape

    def _recur_backward(
        self, tape: Tape, dy: Array, dstate: State, scale: builtins.float | None
    ) -> tuple[Array, State]:
        dsums, dstate = self._rewind(tape, dy, dstate, scale)
        if scale:
            self._accumulate_recurrence(tape, dsums, scale)
        return dsums, dstate

    def _loop(self, x: Array, state: State, mask: Array | None) -> tuple[Array, State, Any]:
        sums, projected = self._project(x, self._input_bias())
        y, state, tape = self._recur(sums, state, mask)
        return y, state, (projected, tape)

    def _loop_backward(
        self, saved: Any, dy: Array, dstate: State, scale: builtins.float | None, propagate: bool
    ) -> tuple[Any, State]:
        dsums, dstate = self._recur_backward(saved[1], dy, dstate, scale)
        return self._project_backward(saved[0], dsums, scale, propagate), dstate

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

    def _describe_steps(
        self, x: Value, state: Described, mask: Value | None, reverse: bool, resets: bool
    ) -> tuple[Value, Described]:
        self._chance_to_keep()
        form, recurrence = self._form(), self._recurrence()
        portable = _PORTABLE if form.gates == "g" else _PORTABLE | {"hard_sigmoid"}
        if resets or not {form.of_gates.name, form.of_candidate.name} <= portable:
            return describe_unrolled(self, x, state, mask, reverse, resets)
        inputs = op.RecurrentInputs(x, self.weight, recurrence.pop("weight"), self._input_bias(), **recurrence)
        first = dict(zip(("hidden", "memory"), state, strict=False))
        y, *last = op.Recurrent(form, reverse)(*inputs._replace(real_steps=mask, **first))
        return y, last

    def _describe_step(self, x: Value, state: Described) -> Described:
        recurrence = self._recurrence()
        sums = op.Gemm()(x, self.weight, self._input_bias()) + op.Gemm()(state[0], recurrence["weight"], None)
        if len(state) == 1:
            return [self._activated(self.activation, sums)]
        return self._describe_lstm(sums, state[1], recurrence.get("peepholes"))


class RnnCell(CompiledCell):
    """``h' = activation(W x + b + U h + d)``, by default with :class:`Tanh`.

    The parameters are `weight` ``(H, inputSize)``, `bias`, `recurrentWeight` ``(H, H)`` and `recurrentBias`.
    """

    parameterNames = ("weight", "bias", "recurrentWeight", "recurrentBias")
    _gate_order = "g"

    def __init__(
        self,
        inputSize: int = 4,
        hiddenSize: int = 3,
        activation: Module | None = None,
        isInputWithBias: bool = True,
        isHiddenWithBias: bool = True,
    ) -> None:
        self._configure(inputSize, hiddenSize, 1, 0, flag("isInputWithBias", isInputWithBias))
        self._add_parameter("recurrentWeight", (self.hiddenSize, self.hiddenSize))
        if flag("isHiddenWithBias", isHiddenWithBias):
            self._add_parameter("recurrentBias", (self.hiddenSize,))
        self.reset()
        self._set_activations(activation, None)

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
    _gate_order = "igfo"

    def __init__(
        self,
        inputSize: int,
        hiddenSize: int,
        p: builtins.float = 0,
        activation: Module | None = None,
        innerActivation: Module | None = None,
    ) -> None:
        self._configure(inputSize, hiddenSize, 4, p)
        self._add_parameter("recurrentWeight", (4 * self.hiddenSize, self.hiddenSize))
        self.reset()
        self._set_activations(activation, innerActivation)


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
    _gate_order = "ifgo"
    _GATES, _PEEPING = ("input", "forget", "candidate", "output"), ("input", "forget", "output")

    def __init__(self, inputSize: int, hiddenSize: int, p: builtins.float = 0) -> None:
        self._configure(inputSize, hiddenSize, 4, p)
        for name in self.parameterNames[2:]:
            self._add_parameter(name, (self.hiddenSize,) * (1 if name.endswith("Peephole") else 2))
        self.reset()
        self._set_activations(None, None)

    def _recurrence(self) -> dict[str, Any]:
        weight = np.concatenate([getattr(self, f"{gate}Weight") for gate in self._GATES])
        peepholes = np.stack([getattr(self, f"{gate}Peephole") for gate in self._PEEPING])
        return {"weight": weight, "peepholes": peepholes}

    def _accumulate_recurrence(self, tape: Tape, dsums: Array, scale: builtins.float) -> None:
        for gate, dgate in zip(self._GATES, np.split(rows(dsums), 4, axis=1), strict=True):
            matmul(dgate.T, rows(tape.fed), getattr(self, f"grad{gate.title()}Weight"), scale=scale, add=True)
        tape.accumulate_peepholes([getattr(self, f"grad{g.title()}Peephole") for g in self._PEEPING], dsums, scale)


class GRU(CompiledCell):
    """The gated recurrent unit, by default with the reset gate before the product, as first published::

        r, z, n = split(W x + b)
        r, z = innerActivation([r, z] + U h)
        h' = (1 - z) * activation(n + Un (r * h)) + z * h

    The parameters are `weight` ``(3H, inputSize)``, `bias` ``(3H,)``, `recurrentWeight` ``(2H, H)`` and
    `candidateWeight` ``(H, H)``. The other arguments are as in :class:`LSTM`.

    With `resetAfter`, it is the cell of PyTorch and cuDNN::

        ur, uz, un = split(U h + d)
        r, z = innerActivation([r + ur, z + uz])
        h' = (1 - z) * activation(n + r * un) + z * h

    Then `weight`, `bias`, `recurrentWeight` ``(3H, H)`` and `recurrentBias` ``(3H,)`` take PyTorch's ``weight_ih``,
    ``bias_ih``, ``weight_hh`` and ``bias_hh`` as they are, and there is no `candidateWeight`.
    """

    parameterNames = ("weight", "bias", "recurrentWeight", "candidateWeight", "recurrentBias")
    _gate_order = "rzg"
    candidateWeight: Any
    gradCandidateWeight: Any

    def __init__(
        self,
        inputSize: int,
        outputSize: int,
        p: builtins.float = 0,
        activation: Module | None = None,
        innerActivation: Module | None = None,
        *,
        resetAfter: bool = False,
    ) -> None:
        resetAfter = flag("resetAfter", resetAfter)
        self._configure(inputSize, whole("outputSize", outputSize, 1), 3, p)
        size = self.hiddenSize
        self._add_parameter("recurrentWeight", ((3 if resetAfter else 2) * size, size))
        if resetAfter:
            self._add_parameter("recurrentBias", (3 * size,))
        else:
            self._add_parameter("candidateWeight", (size, size))
        self.reset()
        self._set_activations(activation, innerActivation)

    @property
    def resetAfter(self) -> bool:
        """Whether the reset gate comes after the product. It decides the parameters, and so cannot be changed."""
        return self.candidateWeight is None

    def _form(self) -> CellForm:
        return super()._form()._replace(resets_after=self.resetAfter)

    def _gates_and_candidate(self, array: Array) -> tuple[Array, Array]:
        return array[: 2 * self.hiddenSize], array[2 * self.hiddenSize :]

    def _state_bias(self) -> Array | None:
        if not self.resetAfter:
            return None
        of_gates, of_candidate = self._gates_and_candidate(self.recurrentBias)
        return np.concatenate([of_gates, np.zeros_like(of_candidate)])

    def _recurrence(self) -> dict[str, Any]:
        if not self.resetAfter:
            return {"weight": self.recurrentWeight, "candidate_weight": self.candidateWeight}
        weight, candidate_weight = self._gates_and_candidate(self.recurrentWeight)
        candidate_bias = self._gates_and_candidate(self.recurrentBias)[1]
        return {"weight": weight, "candidate_weight": candidate_weight, "candidate_bias": candidate_bias}

    def _accumulate_recurrence(self, tape: Tape, dsums: Array, scale: builtins.float) -> None:
        dweight, dcandidate_weight, dcandidate_bias = self.gradRecurrentWeight, self.gradCandidateWeight, None
        if self.resetAfter:
            dweight, dcandidate_weight = self._gates_and_candidate(dweight)
            dbias, dcandidate_bias = self._gates_and_candidate(self.gradRecurrentBias)
            accumulate(dbias, sum_axis(rows(dsums), 0, keep=False)[: len(dbias)], scale)
        tape.accumulate_weight(dweight, dsums, scale)
        tape.accumulate_candidate(dcandidate_weight, dcandidate_bias, dsums, scale)

    def _describe_step(self, x: Value, state: Described) -> Described:
        (outer, inner), recurrence, h = self._activations(), self._recurrence(), state[0]
        r, z, n = op.Gemm()(x, self.weight, self._input_bias()).split(1, 3)
        ur, uz = op.Gemm()(h, recurrence["weight"], None).split(1, 2)
        r, z = self._activated(inner, r + ur), self._activated(inner, z + uz)
        if self.resetAfter:
            un = r * op.Gemm()(h, recurrence["candidate_weight"], recurrence["candidate_bias"])
        else:
            un = op.Gemm()(r * h, self.candidateWeight, None)
        return [(1 - z) * self._activated(outer, n + un) + z * h]
