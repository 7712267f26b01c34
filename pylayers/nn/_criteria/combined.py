"""Criteria made of other criteria and of modules, and the layers that put a loss inside a model."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import as_real, shape_of
from ..._trees import map_leaves
from ..._types import Activity, Array
from ...ops._compute import elementwise, elementwise_sum, zeros
from .._core.arguments import flag, number
from .._core.criterion import Criterion
from .._core.errors import REFUSALS, name_position
from .._core.layer import Layer, as_activity
from .._core.module import Module
from .._core.ownership import GRAD_INPUT, GradientSum
from .._core.terms import CriterionWrapper, Place, Scales, Term, backward_terms, forward_terms, times, weighted

__all__ = ["ActivityRegularization", "CriterionTable", "ModuleCriterion", "MultiCriterion", "ParallelCriterion"]


def _checked(criterion: Any) -> Criterion:
    if not isinstance(criterion, Criterion):
        raise TypeError(f"expected a criterion, got {criterion!r:.60}")
    return criterion


def _for_arrays(function: Callable[[Array], Array], value: Activity) -> Activity:
    return map_leaves(lambda leaf: None if leaf is None else function(as_real(leaf)), value)


class CriterionList(CriterionWrapper):
    """A weighted sum of criteria."""

    def __init__(self) -> None:
        self.criterions: list[Criterion] = []
        self.weights: list[builtins.float] = []

    def add(self, criterion: Criterion, weight: builtins.float = 1) -> Self:
        """Add `weight` times the criterion to the loss."""
        criterion, weight = _checked(criterion), number("weight", weight)
        self.criterions.append(criterion)
        self.weights.append(weight)
        return self

    def float(self) -> Self:
        for criterion in self.criterions:
            criterion.float()
        return self

    def double(self) -> Self:
        for criterion in self.criterions:
            criterion.double()
        return self

    def _arguments_of_parts(self, input: Activity, target: Activity) -> list[tuple[Activity, Activity]]:
        """The input and the target of each criterion."""
        raise NotImplementedError

    def _criteria(self) -> list[Criterion]:
        return self.criterions

    def _run_parts(
        self,
        run: Callable[[Criterion, Activity, Activity, Place], Any],
        input: Activity,
        target: Activity,
        place: Place,
    ) -> list[tuple[Any, builtins.float]]:
        """The result of `run` for each criterion, with that criterion's weight."""
        results, count = [], len(self.criterions)
        for position, (x, its_target) in enumerate(self._arguments_of_parts(input, target)):
            try:
                results.append(run(self.criterions[position], x, its_target, (*place, count, position)))
            except REFUSALS as error:
                name_position(error, self, position, self.criterions[position])
                raise
        return list(zip(results, self.weights, strict=True))

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        losses = self._run_parts(lambda part, x, t, _: part.forward(x, t), input, target, ())
        return sum(loss * weight for loss, weight in losses)

    def _terms(self, input: Activity, target: Activity, samples: int, place: Place) -> list[Term]:
        parts = self._run_parts(lambda part, x, t, at: forward_terms(part, x, t, samples, at), input, target, place)
        return [term for terms, weight in parts for term in weighted(terms, weight)]

    def _gradients(self, input: Activity, target: Activity, scales: Scales, place: Place) -> list[Activity]:
        parts = self._run_parts(lambda part, x, t, at: backward_terms(part, x, t, scales, at), input, target, place)
        return [times(gradient, weight) for gradient, weight in parts]


class MultiCriterion(CriterionList):
    """The weighted sum of several criteria, all on the same input and target.

    >>> loss = nn.MultiCriterion().add(nn.MSECriterion(), 0.5).add(nn.AbsCriterion())
    >>> loss.forward([3.0], [1.0])
    4.0
    """

    def _arguments_of_parts(self, input: Activity, target: Activity) -> list[tuple[Activity, Activity]]:
        return [(input, target)] * len(self.criterions)

    def _gradient(self, input: Activity, target: Activity, scales: Scales, place: Place) -> Activity:
        if not self.criterions:
            return _for_arrays(np.zeros_like, as_activity(input))
        summed = GradientSum()
        for gradient in self._gradients(input, target, scales, place):
            summed.add(gradient)
        return summed.value


class ParallelCriterion(CriterionList):
    """The weighted sum of several criteria, each on its own item of the input table and of the target table.

    With `repeatTarget` all get the same target.
    """

    def __init__(self, repeatTarget: bool = False) -> None:
        super().__init__()
        self.repeatTarget = flag("repeatTarget", repeatTarget)

    def _arguments_of_parts(self, input: Activity, target: Activity) -> list[tuple[Activity, Activity]]:
        count = len(self.criterions)
        targets = [target] * count if self.repeatTarget else target
        for what, table in ("inputs", input), ("targets", targets):
            if not isinstance(table, (list, tuple)) or len(table) != count:
                raise ValueError(f"expected a table of {count} {what}, got shape {shape_of(table)}")
        return list(zip(input, targets, strict=True))

    def _gradient(self, input: Activity, target: Activity, scales: Scales, place: Place) -> list[Activity]:
        return self._gradients(input, target, scales, place)


class ModuleCriterion(CriterionWrapper):
    """`criterion`, after `inputModule` has been applied to the input and `targetModule` to the target.

    Backward belongs to the latest forward. The modules are not trained. Without `castTarget`, :meth:`float` and
    :meth:`double` leave `targetModule` alone.
    """

    _seen: tuple[Activity, Activity] | None = None  # the input and target that `criterion` got in the latest forward

    def __init__(
        self,
        criterion: Criterion,
        inputModule: Module | None = None,
        targetModule: Module | None = None,
        castTarget: bool = True,
    ) -> None:
        for module in inputModule, targetModule:
            if module is not None and not isinstance(module, Module):
                raise TypeError(f"expected a module or None, got {module!r:.60}")
        self.criterion, self.castTarget = _checked(criterion), flag("castTarget", castTarget)
        self.inputModule, self.targetModule = inputModule, targetModule

    def _parts(self) -> list[Criterion | Module]:
        parts = self.criterion, self.inputModule, self.targetModule if self.castTarget else None
        return [part for part in parts if part is not None]

    def float(self) -> Self:
        for part in self._parts():
            part.float()
        return self

    def double(self) -> Self:
        for part in self._parts():
            part.double()
        return self

    def _apply(self, name: str, value: Activity) -> Activity:
        module = getattr(self, name)
        try:
            return value if module is None else module.forward(value)
        except REFUSALS as error:
            name_position(error, self, name, module)
            raise

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        self._seen = None
        x, target = self._apply("inputModule", input), self._apply("targetModule", target)
        loss = self.criterion.updateOutput(x, target)
        self._seen = x, target
        return loss

    def _terms(self, input: Activity, target: Activity, samples: int, place: Place) -> list[Term]:
        self._seen = None
        x, target = self._apply("inputModule", input), self._apply("targetModule", target)
        terms = forward_terms(self.criterion, x, target, samples, place)
        self._seen = x, target
        return terms

    def _criteria(self) -> list[Criterion]:
        return [self.criterion]

    def _needs_forward(self) -> bool:
        return True

    def _gradient(self, input: Activity, target: Activity, scales: Scales, place: Place) -> Activity:
        if self._seen is None:
            raise ValueError("backward needs a forward before it")
        x = input if self.inputModule is None else self._seen[0]
        target = target if self.targetModule is None else self._seen[1]
        if scales is None:
            gradient = self.criterion.updateGradInput(x, target)
        else:
            gradient = backward_terms(self.criterion, x, target, scales, place)
        return gradient if self.inputModule is None else self.inputModule.updateGradInput(input, gradient)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_seen": None}


class CriterionTable(Layer):
    """A criterion as a layer, from the table ``[input, target]`` to the loss as a 0-d array.

    The gradOutput may be None, which stands for 1. The target's gradient is zero.
    """

    def __init__(self, criterion: Criterion) -> None:
        self.criterion = _checked(criterion)

    def _accept(self, input: Activity) -> list[Activity]:
        if not isinstance(input, (list, tuple)) or len(input) != 2:
            raise ValueError(f"expected a table of an input and a target, got shape {shape_of(input)}")
        return [as_activity(item) for item in input]

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Array:
        return super()._accept_gradient(1 if gradOutput is None else np.squeeze(gradOutput), x)

    def _forward(self, x: list[Activity]) -> Array:
        first = x[0]
        while isinstance(first, list) and first:
            first = first[0]
        return np.array(self.criterion.updateOutput(*x), as_real(first).dtype)

    def _backward(self, x: list[Activity], dy: Array) -> list[Activity]:
        d_target = _for_arrays(lambda target: zeros(target.shape, dy.dtype), x[1])
        return [times(self.criterion.updateGradInput(*x), float(dy)), d_target]


class ActivityRegularization(Layer):
    r"""Passes its input on, and adds to the gradient that of the penalty :math:`l_1 \sum |x| + l_2 \sum x^2`.

    Forward sets `loss` to the penalty.
    """

    _donates = GRAD_INPUT

    def __init__(self, l1: builtins.float, l2: builtins.float) -> None:
        self.l1, self.l2, self.loss = number("l1", l1), number("l2", l2), 0.0

    def _forward(self, x: Array) -> Array:
        self.loss = elementwise_sum("activity_penalty", x, settings=(self.l1, self.l2))
        return x

    def _describe(self, x: Value) -> Value:
        return x

    def _backward(self, x: Array, dy: Array) -> Array:
        return elementwise("activity_penalty_gradient", x, dy, settings=(self.l1, self.l2))
