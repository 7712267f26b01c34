"""The layers of Element-Research's rnn package that no layer of `nn` can stand for.

There, a model is written for one step of time, and a `Sequencer` calls it once per step. Here the loop is turned inside
out: each layer takes all the steps before the next layer starts, so that a cell's loop over time stays compiled.

    Sequencer(Sequential(Linear, Step(recurrent)))   runs as   Sequential(MapTable(Linear), Unrolled(recurrent))
"""

from __future__ import annotations

import builtins
import copy
from itertools import pairwise
from typing import Any, Self

import numpy as np

from ... import _graph, nn
from ..._kernels.arrays import as_real, conform, shape_of
from ..._names import public
from ..._trees import leaves, map_leaves
from ..._types import Activity, Array
from ...nn._containers.container import Parent
from ...nn._core.arguments import whole
from ...nn._core.description import as_value, as_values, describe
from ...nn._core.layer import as_activity
from ...nn._core.rearranging import expect_table, stack, unstack, zeros_like
from ...nn._core.terms import Place, Scales, Term, backward_terms, forward_terms, needs_forward
from ...nn._criteria.sequences import SequenceCriterion
from ...nn._shape.indexing import zero_where_padded
from ...nn._tables.regrouping import Regrouping
from ...ops._recurrence import masked, padding_mask
from ..placeholder import Placeholder


@public("pylayers.torch7")
class Sequencer(nn.Decorator):
    """Runs `module` on each step of a sequence, which is a table of steps or an array of ``(T, ...)``.

    The output has the same form. Every :class:`Step` inside starts from a state of zeros, and carries it through time.
    """

    def _accept(self, input: Activity) -> Activity:
        x = as_activity(input)
        if isinstance(x, dict) or getattr(x, "ndim", 1) == 0 or len(x) == 0:
            raise ValueError(f"expected a table or an array of at least one step, got shape {shape_of(x)}")
        return x

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        return super()._accept_gradient(gradOutput if isinstance(x, list) else conform(gradOutput, self._result), x)

    def _equivalent(self, is_table: bool) -> nn.Module:
        """A model of whole sequences, made of the layers that `module` has now."""
        body = _over_time(self[0])
        return nn.Sequential(body) if is_table else nn.Sequential(nn.SplitTable(1), body, nn.Pack(1))

    def _forward(self, x: Activity) -> Activity:
        self._input_shape = None  # if a layer fails, those before it have forgotten the earlier forward
        self._saved = self._equivalent(isinstance(x, list))
        return self._saved.forward(x)

    def _describe(self, x: Activity) -> Activity:
        is_table = isinstance(x, list)
        if (len(x) if is_table else as_value(x).shape[0]) == 0:
            raise ValueError("expected at least one step")
        return describe(self._equivalent(is_table).evaluate(), x)

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        if scale is None:
            return self._saved.updateGradInput(x, dy)
        return self._saved.backward(x, dy, scale, propagateBack=propagate)


def _has_state(module: nn.Module) -> bool:
    """Whether one step's output depends on earlier steps. An inner Sequencer has a time of its own."""
    return isinstance(module, Step) or (not isinstance(module, Sequencer) and any(map(_has_state, module.modules)))


def _over_time(module: Any) -> nn.Module:
    """From a module of one step, a module of a table of steps. ZipTable swaps "steps of items" and "items of steps"."""
    kind = type(module)
    if isinstance(module, Step):
        return Unrolled(module[0])
    if isinstance(module, Placeholder) or not _has_state(module):
        return nn.MapTable(module)
    children = [_over_time(child) for child in module.modules]
    if kind is nn.Sequential:
        return nn.Sequential(*children)
    if kind is nn.ConcatTable:
        return nn.Sequential(nn.ConcatTable(*children), nn.ZipTable())
    if kind is nn.ParallelTable:
        return nn.Sequential(nn.ZipTable(), nn.ParallelTable(*children), nn.ZipTable())
    if kind is nn.Concat:
        join = nn.JoinTable(module.dimension) if module.axis is None else nn.JoinTable(axis=module.axis)
        return nn.Sequential(nn.ConcatTable(*children), nn.ZipTable(), nn.MapTable(join))
    if kind is MaskZero:
        mask_output = MaskZero(nn.SelectTable(2), module.nInputDim)  # of the pair [input, output]
        return nn.Sequential(nn.ConcatTable(nn.Identity(), *children), nn.ZipTable(), nn.MapTable(mask_output))
    if kind is nn.Graph:
        return _graph_over_time(module, children)
    raise ValueError(f"it cannot carry a recurrent layer's state through a {kind.__name__}")


def _graph_over_time(graph: nn.Graph, children: list[nn.Module]) -> nn.Module:
    def zip_if_several(count: int) -> nn.Module:
        return nn.ZipTable() if count > 1 else nn.Identity()

    result = nn.Graph()
    result.nInputs, result.sources, result.outputs = copy.deepcopy((graph.nInputs, graph.sources, graph.outputs))
    result.modules = [
        nn.Sequential(zip_if_several(len(sources)), child)
        for sources, child in zip(graph.sources, children, strict=True)
    ]
    return nn.Sequential(zip_if_several(graph.nInputs), result, zip_if_several(len(graph.outputs)))


class Unrolled(Parent):
    """Runs a `Recurrent` on a table of steps of ``([N,] features)``."""

    def __init__(self, recurrent: nn.Module) -> None:
        self.modules = [recurrent]

    @staticmethod
    def _stacked(steps: Activity) -> Array:
        return stack([np.atleast_2d(as_real(step)) for step in steps], 1)

    @staticmethod
    def _unstacked(sequences: Array, is_batch: bool) -> list[Array]:
        return unstack(sequences, 1) if is_batch else unstack(sequences[0], 0)

    def _forward(self, x: Activity) -> list[Array]:
        expect_table(x)
        self._saved = self._stacked(x)
        return self._unstacked(self._run(0, self._saved), np.ndim(x[0]) > 1)

    def _describe(self, x: Activity) -> Activity:
        steps = as_values(x)
        is_batch = steps[0].ndim > 1
        y = describe(self.modules[0], _graph.stack([step if is_batch else step.reshape(1, -1) for step in steps], 1), 0)
        return [y[:, time] if is_batch else y[0, time] for time in range(len(steps))]

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        dx = self._run_backward(0, self._saved, self._stacked(conform(dy, self._result)), scale, propagate)
        return None if dx is None else self._unstacked(dx, np.ndim(x[0]) > 1)


@public("pylayers.torch7")
class Step(nn.Decorator):
    """One step of a :class:`~pylayers.nn.Recurrent`, on ``([N,] features)``: a ``FastLSTM``, ``LSTM`` or ``GRU``.

    Outside a :class:`Sequencer`, each forward continues from the state that the last one left, until :meth:`forget`.
    Training through time needs a Sequencer around the model.
    """

    _state: Activity = None

    def forget(self) -> Self:
        """Start the next forward from zeros. :meth:`~pylayers.nn.Module.clearState` does so for a whole model."""
        self._state = None
        return self

    def _forget(self) -> None:
        super()._forget()
        self._state = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_state": None}

    def _check_child(self, module: Any) -> nn.Module:
        if not isinstance(module, nn.Recurrent):
            raise TypeError(f"Step: expected a Recurrent, got {module!r:.60}")
        return super()._check_child(module)

    def _accept(self, input: Activity) -> Array:
        return as_real(input)

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        if not self._saved:
            raise ValueError("backward cannot reach the steps before the latest; put the model in a torch7.Sequencer")
        return conform(gradOutput, self._result)

    def _forward(self, x: Array) -> Array:
        recurrent: Any = self[0]
        first_state, is_first = recurrent.initHiddenState, self._state is None
        try:
            recurrent.initHiddenState = first_state if is_first else self._state
            y = self._run(0, np.atleast_2d(x)[:, None])[:, 0]
        finally:
            recurrent.initHiddenState = first_state
        self._state, self._saved = recurrent.getHiddenState(), is_first
        return y if x.ndim > 1 else y[0]

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Activity:
        dx = self._run_backward(0, np.atleast_2d(x)[:, None], np.atleast_2d(dy)[:, None], scale, propagate)
        return None if dx is None else dx.reshape(x.shape)


@public("pylayers.torch7")
class ResettingRecurrent(nn.Recurrent):
    """A Recurrent in which a step of all zeros outputs zeros and sets the state to zero, rather than keeping it."""

    def __init__(self) -> None:
        super().__init__(maskZero=True)

    def _forward(self, x: Array) -> Array:
        if x.ndim < 3:
            raise ValueError(f"expected an input of shape (N, T, features, ...), got {x.shape}")
        steps = x.swapaxes(0, 1)
        mask = padding_mask(steps)
        # Padding keeps the state, which matters only once a real step follows. Stop the loop there, and clear it.
        resumes = ((mask[:-1] == 0) & (mask[1:] != 0)).any(axis=1)
        bounds = [0, *(np.flatnonzero(resumes) + 1).tolist(), len(steps)]
        outputs, pieces = [], []
        with self._cell() as cell:
            state = cell._first_state(steps.shape[1:], x.dtype, self.initHiddenState)
            for start, stop in pairwise(bounds):
                y, state, tape = cell._unroll(steps[start:stop], state, mask[start:stop])
                last_mask = mask[stop - 1] if stop else None
                state = [masked(array, last_mask) for array in state]
                outputs.append(y)
                pieces.append((slice(start, stop), tape, last_mask))
        self._saved, self._last, self._first_gradient = pieces, (state, x.shape[2:]), None
        return np.concatenate(outputs).swapaxes(0, 1)

    def _describe(self, x: Activity) -> Activity:
        return self._describe_in_direction(x, resets=True)

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        dstate, dsteps = self._no_gradient(), dy.swapaxes(0, 1)
        gradients: list[Any] = []
        with self._cell() as cell:
            for steps, tape, last_mask in reversed(self._saved):
                dstate = [masked(array, last_mask) for array in dstate]
                dx, dstate = cell._unroll_backward(tape, dsteps[steps], dstate, scale, propagate)
                gradients.append(dx)
        self._first_gradient = dstate
        return np.concatenate(gradients[::-1]).swapaxes(0, 1) if propagate else None


def _sample_mask(input: Activity, nInputDim: int) -> Array:
    """0 for each sample that is all zeros in the first array of `input`. It is 0-d if there is no batch."""
    first = as_real(leaves(input)[0])
    if first.ndim not in (nInputDim, nInputDim + 1):
        raise ValueError(f"expected an input of {nInputDim} dimensions, or a batch of those, got shape {first.shape}")
    return padding_mask(first[None])[0] if first.ndim > nInputDim else padding_mask(first[None, None]).reshape(())


@public("pylayers.torch7")
class MaskZero(nn.Decorator):
    """Sets the output of `module` to zero for each sample whose input, of `nInputDim` dimensions, is all zeros."""

    def __init__(self, module: nn.Module, nInputDim: int) -> None:
        super().__init__(module)
        self.nInputDim = whole("nInputDim", nInputDim, 0)

    def _accept(self, input: Activity) -> Activity:
        return as_activity(input)

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        return super()._accept_gradient(conform(gradOutput, self._result), x)

    def _masked(self, value: Activity) -> Activity:
        def mask_array(array: Array) -> Array:
            array, mask = as_real(array), self._saved
            if array.shape[: mask.ndim] != mask.shape:
                raise ValueError(f"expected its module to return a batch of {len(mask)}, got shape {array.shape}")
            return masked(array, as_real(mask, array.dtype))

        return map_leaves(mask_array, value)

    def _forward(self, x: Activity) -> Activity:
        self._saved = _sample_mask(x, self.nInputDim)
        return self._masked(self._run(0, x))

    def _describe(self, x: Activity) -> Activity:
        first = as_value(leaves(x)[0]).real()
        if first.ndim not in (self.nInputDim, self.nInputDim + 1):
            raise ValueError(f"expected {self.nInputDim} dimensions, or a batch of those, got shape {first.shape}")
        batch = first.ndim - self.nInputDim
        return map_leaves(lambda y: zero_where_padded(as_value(y).real(), first, batch), super()._describe(x))

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        return self._run_backward(0, x, self._masked(dy), scale, propagate)


@public("pylayers.torch7")
class ReverseTable(Regrouping):
    """From ``[a, b, c]`` to ``[c, b, a]``."""

    def _regroup(self, x: list[Activity]) -> list[Activity]:
        return x[::-1]

    def _backward(self, x: list[Activity], dy: list[Activity]) -> list[Activity]:
        return dy[::-1]


@public("pylayers.torch7")
class SequencerCriterion(nn.TimeDistributedCriterion):
    """The sum or mean of `criterion` over the steps of a :class:`Sequencer`'s output, which have one shape."""

    def __init__(self, criterion: nn.Criterion, sizeAverage: bool = False) -> None:
        super().__init__(criterion, sizeAverage, 1)

    def _gradient(self, input: Activity, target: Activity, scales: Scales, place: Place) -> Activity:
        dx = super()._gradient(input, target, scales, place)
        return unstack(dx, 0) if isinstance(as_activity(input), list) else dx


@public("pylayers.torch7")
class MaskZeroCriterion(SequenceCriterion):
    """`criterion` of those samples of a batch whose input, of `nInputDim` dimensions, is not all zeros."""

    def __init__(self, criterion: nn.Criterion, nInputDim: int) -> None:
        super().__init__(criterion)
        self.nInputDim = whole("nInputDim", nInputDim, 0)

    def _real_samples(self, x: Array, target: Activity) -> tuple[Array, Array]:
        """Which samples are not padding, and their targets."""
        present, target = _sample_mask(x, self.nInputDim) != 0, np.asarray(target)
        if present.ndim == 0 or target.shape[:1] != present.shape:
            raise ValueError(f"expected an input and a target of one batch, got shapes {x.shape} and {target.shape}")
        return present, target[present]

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        x = as_real(input)
        present, target = self._real_samples(x, target)
        return self.criterion.forward(x[present], target) if len(target) else 0.0

    def _terms(self, input: Activity, target: Activity, samples: int, place: Place) -> list[Term]:
        x = as_real(input)
        present, target = self._real_samples(x, target)
        if not len(target) and needs_forward(self.criterion):  # a user's criterion need not take an empty batch
            return []
        # Empty terms are kept, since a wrapper around this one may add a divisor to them that counts the padding too.
        return forward_terms(self.criterion, x[present], target, len(target), place)

    def _gradient(self, input: Activity, target: Activity, scales: Scales, place: Place) -> Array:
        x = as_real(input)
        present, target = self._real_samples(x, target)
        dx = zeros_like(x)
        if len(target):
            if needs_forward(self.criterion):
                self.criterion.forward(x[present], target)
            dx[present] = backward_terms(self.criterion, x[present], target, scales, place)
        return dx
