"""Losses that compare each sample with its target as a whole."""

from __future__ import annotations

import builtins
import math

import numpy as np

from ..._kernels.arrays import as_real, empty
from ..._types import Activity, Array
from ...ops._compute import elementwise, elementwise_sum, reshaped, rows, sum_axis
from ...ops._rows import Cosines, row_dots
from .._core.arguments import flag, number
from .._core.criterion import Criterion, paired, per_sample
from .._core.layer import expect_rank

__all__ = ["CategoricalCrossEntropy", "CosineDistanceCriterion", "CosineProximityCriterion", "DiceCoefficientCriterion"]


def _accept(input: Activity, target: Activity) -> tuple[Array, Array]:
    x = as_real(input)
    if not x.ndim:
        raise ValueError("expected an input of at least one dimension, got a scalar")
    return x, paired(x, target)


class CosineProximityCriterion(Criterion):
    """Minus the sum of the cosines of input and target along the last dimension, divided by the element count."""

    def _factor(self, x: Array) -> builtins.float:
        return 1 / max(x.size, 1)

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        x, target = _accept(input, target)
        return -elementwise_sum("copy", Cosines(rows(x), rows(target)).values) * self._factor(x)

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        x, target = _accept(input, target)
        cosines = Cosines(rows(x), rows(target))
        slopes = np.full_like(cosines.values, -self._factor(x))
        return cosines.gradients(slopes, both=False)[0].reshape(x.shape)


class CosineDistanceCriterion(CosineProximityCriterion):
    """The sum of one minus the cosine between input and target along the last dimension.

    `sizeAverage` divides it by the size of the first dimension, even of a vector.
    """

    def __init__(self, sizeAverage: bool = True) -> None:
        self.sizeAverage = flag("sizeAverage", sizeAverage)

    def _factor(self, x: Array) -> builtins.float:
        return per_sample(x, self.sizeAverage)

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        x, target = _accept(input, target)
        return math.prod(x.shape[:-1]) * self._factor(x) + super().updateOutput(x, target)


class DiceCoefficientCriterion(Criterion):
    r"""The sum over the samples of :math:`1 - (2 \sum x t + \epsilon) / (\sum x + \sum t + \epsilon)`.

    The input is ``(N, ...)``, or a vector for one sample. `sizeAverage` divides the total by N.
    """

    def __init__(self, sizeAverage: bool = True, epsilon: builtins.float = 1) -> None:
        self.sizeAverage, self.epsilon = flag("sizeAverage", sizeAverage), number("epsilon", epsilon)

    def _measure(self, x: Array, target: Array) -> tuple[Array, Array, Array]:
        """The targets as rows, and the loss and the denominator of each."""
        shape = (len(x), math.prod(x.shape[1:])) if x.ndim > 1 else (1, len(x))
        x, target = reshaped(x, shape), reshaped(target, shape)
        sizes = elementwise("add", sum_axis(x, 1), sum_axis(target, 1))
        return target, elementwise("dice_loss", row_dots(x, target), sizes, settings=(self.epsilon,)), sizes

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        _, losses, _ = self._measure(*_accept(input, target))
        return elementwise_sum("copy", losses) * per_sample(losses, self.sizeAverage)

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        x, target = _accept(input, target)
        target, losses, sizes = self._measure(x, target)
        settings = per_sample(losses, self.sizeAverage), self.epsilon
        return elementwise("dice_loss_gradient", target, losses, sizes, settings=settings).reshape(x.shape)


class CategoricalCrossEntropy(Criterion):
    r"""The mean of :math:`-\log(x_k / \sum x)` over probabilities ``([N,] C)``, where the one-hot target marks k.

    Of a target that is not one-hot, only the place of the largest value counts.
    """

    def _measure(self, x: Array, target: Array) -> tuple[tuple[Array, Array], Array, Array]:
        """The places of the marked probabilities, their values, and each sample's sum."""
        expect_rank(x, 1, 2, form="([N,] C)")
        x = rows(x)
        places = np.arange(len(x)), rows(target).argmax(1)
        return places, x[places], sum_axis(x, 1)[:, 0]

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        _, chosen, sums = self._measure(*_accept(input, target))
        return elementwise_sum("share_loss", chosen, sums) * per_sample(sums)

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        x, target = _accept(input, target)
        places, chosen, sums = self._measure(x, target)
        factor, dx = per_sample(sums), empty((len(sums), x.shape[-1]), x.dtype)
        elementwise("ratio_or_zero", np.array(factor, x.dtype), sums[:, None], out=dx)
        dx[places] = elementwise("share_loss_gradient", chosen, sums, settings=(factor,))
        return dx.reshape(x.shape)
