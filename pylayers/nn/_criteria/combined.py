"""Criteria made of other criteria and of modules, and the layers that put a loss inside a model."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..._kernels.arrays import as_real, shape_of
from ..._trees import map_leaves
from ..._types import Activity, Array
from ...ops._compute import elementwise, elementwise_sum, scaled, zeros
from .._core.arguments import number
from .._core.criterion import Criterion
from .._core.errors import REFUSALS, name_position
from .._core.layer import Layer, as_activity
from .._core.module import Module
from .._core.ownership import GRAD_INPUT, GradientSum

__all__ = ["ActivityRegularization", "CriterionTable", "ModuleCriterion", "MultiCriterion", "ParallelCriterion"]


def _checked(criterion: Any) -> Criterion:
    if not isinstance(criterion, Criterion):
        raise TypeError(f"expected a criterion, got {criterion!r:.60}")
    return criterion


def _for_arrays(function: Callable[[Array], Array], value: Activity) -> Activity:
    return map_leaves(lambda leaf: None if leaf is None else function(as_real(leaf)), value)


def _times(gradient: Activity, factor: float) -> Activity:
    return gradient if factor == 1 else _for_arrays(lambda array: scaled(array, factor), gradient)


class CriterionList(Criterion):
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

    def _deal(self, input: Activity, target: Activity) -> list[tuple[Activity, Activity]]:
        """The input and the target of each criterion."""
        raise NotImplementedError

    def _weighted(self, method: str, input: Activity, target: Activity) -> list[tuple[Any, builtins.float]]:
        results = []
        for position, (criterion, arguments) in enumerate(zip(self.criterions, self._deal(input, target), strict=True)):
            try:
                results.append(getattr(criterion, method)(*arguments))
            except REFUSALS as error:
                name_position(error, self, position, criterion)
                raise
        return list(zip(results, self.weights, strict=True))

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        return sum(loss * weight for loss, weight in self._weighted("forward", input, target))

    def _gradients(self, input: Activity, target: Activity) -> list[Activity]:
        return [_times(gradient, weight) for gradient, weight in self._weighted("backward", input, target)]


class MultiCriterion(CriterionList):
    """The weighted sum of several criteria, all on the same input and target.

    >>> loss = nn.MultiCriterion().add(nn.MSECriterion(), 0.5).add(nn.AbsCriterion())
    >>> loss.forward([3.0], [1.0])
    4.0
    """

    def _deal(self, input: Activity, target: Activity) -> list[tuple[Activity, Activity]]:
        return [(input, target)] * len(self.criterions)

    def updateGradInput(self, input: Activity, target: Activity) -> Activity:
        if not self.criterions:
            return _for_arrays(np.zeros_like, as_activity(input))
        summed = GradientSum()
        for gradient in self._gradients(input, target):
            summed.add(gradient)
        return summed.value


class ParallelCriterion(CriterionList):
    """The weighted sum of several criteria, each on its own item of the input table and of the target table.

    With `repeatTarget` all get the same target.
    """

    def __init__(self, repeatTarget: bool = False) -> None:
        super().__init__()
        self.repeatTarget = bool(repeatTarget)

    def _deal(self, input: Activity, target: Activity) -> list[tuple[Activity, Activity]]:
        count = len(self.criterions)
        targets = [target] * count if self.repeatTarget else target
        for what, table in ("inputs", input), ("targets", targets):
            if not isinstance(table, (list, tuple)) or len(table) != count:
                raise ValueError(f"expected a table of {count} {what}, got shape {shape_of(table)}")
        return list(zip(input, targets, strict=True))

    def updateGradInput(self, input: Activity, target: Activity) -> list[Activity]:
        return self._gradients(input, target)


class ModuleCriterion(Criterion):
    """`criterion`, after `inputModule` has been applied to the input and `targetModule` to the target.

    Backward belongs to the latest forward. The modules are not trained. Without `castTarget`, :meth:`float` and
    :meth:`double` leave `targetModule` alone.
    """

    _seen: tuple[Activity, Activity] | None = None  # by the criterion, in the latest forward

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
        self.criterion, self.castTarget = _checked(criterion), bool(castTarget)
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

    def updateGradInput(self, input: Activity, target: Activity) -> Activity:
        if self._seen is None:
            raise ValueError("backward needs a forward before it")
        x = input if self.inputModule is None else self._seen[0]
        gradient = self.criterion.updateGradInput(x, target if self.targetModule is None else self._seen[1])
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
        return [_times(self.criterion.updateGradInput(*x), float(dy)), d_target]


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

    def _backward(self, x: Array, dy: Array) -> Array:
        return elementwise("activity_penalty_gradient", x, dy, settings=(self.l1, self.l2))
