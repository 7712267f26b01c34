"""Losses whose input is a table of two arrays."""

from __future__ import annotations

import builtins

import numpy as np

from ..._types import Activity, Array
from ...ops._compute import elementwise, elementwise_sum, rows, scaled
from ...ops._rows import Cosines
from .._core.arguments import flag, number
from .._core.criterion import Criterion, paired, per_sample, signs
from .._core.vectors import as_pair, as_vector_pair

__all__ = [
    "CosineEmbeddingCriterion",
    "DistanceRatioCriterion",
    "GaussianCriterion",
    "KLDCriterion",
    "L1HingeEmbeddingCriterion",
    "MarginRankingCriterion",
]


def _alike(input: Activity) -> tuple[Array, Array]:
    a, b = as_pair(input)
    return a, paired(a, b, "a second input")


def _shaped(input: Activity, first: Array, second: Array) -> list[Array]:
    """The two gradients, in the shapes of the inputs."""
    a, b = as_pair(input)
    return [first.reshape(a.shape), second.reshape(b.shape)]


class MarginRankingCriterion(Criterion):
    r"""The sum of :math:`\max(0, \text{margin} - t (x_1 - x_2))`: the target is 1 where the first should lead.

    `sizeAverage` divides it by the size of the first dimension.
    """

    def __init__(self, margin: builtins.float = 1, sizeAverage: bool = True) -> None:
        self.margin, self.sizeAverage = number("margin", margin), flag("sizeAverage", sizeAverage)

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        a, b = _alike(input)
        return elementwise_sum("ranking_hinge", a, b, paired(a, target), settings=(self.margin,)) * per_sample(
            a, self.sizeAverage
        )

    def updateGradInput(self, input: Activity, target: Activity) -> list[Array]:
        a, b = _alike(input)
        settings = per_sample(a, self.sizeAverage), self.margin
        da = elementwise("ranking_hinge_gradient", a, b, paired(a, target), settings=settings)
        return _shaped(input, da, scaled(da, -1))


class DistanceRatioCriterion(Criterion):
    r"""The sum of :math:`\log(1 + e^{x_1 - x_2})`, for distances to a similar and to a dissimilar sample.

    It needs no target. `sizeAverage` divides it by the size of the first dimension.
    """

    def __init__(self, sizeAverage: bool = True) -> None:
        self.sizeAverage = flag("sizeAverage", sizeAverage)

    def updateOutput(self, input: Activity, target: Activity = None) -> builtins.float:
        near, far = _alike(input)
        return elementwise_sum("distance_ratio", near, far) * per_sample(near, self.sizeAverage)

    def updateGradInput(self, input: Activity, target: Activity = None) -> list[Array]:
        near, far = _alike(input)
        d_near = elementwise("distance_ratio_gradient", near, far, settings=(per_sample(near, self.sizeAverage),))
        return _shaped(input, d_near, scaled(d_near, -1))


class L1HingeEmbeddingCriterion(Criterion):
    r"""For one pair at the L1 distance d: d if the target is 1, and :math:`\max(0, \text{margin} - d)` if it is -1.

    For a batch, use ``PairwiseDistance(1)`` and :class:`HingeEmbeddingCriterion`.
    """

    def __init__(self, margin: builtins.float = 1) -> None:
        self.margin = number("margin", margin)

    def getDivisor(self, input: Activity, target: Activity, samples: int) -> builtins.float | None:
        return None

    def _operands(self, a: Array, b: Array, target: Activity) -> tuple[Array, Array]:
        distance = np.array(elementwise_sum("absolute_error", a, b), a.dtype)
        return distance, signs(distance, target)

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        return elementwise_sum("distance_hinge", *self._operands(*_alike(input), target), settings=(self.margin,))

    def updateGradInput(self, input: Activity, target: Activity) -> list[Array]:
        a, b = _alike(input)
        slope = elementwise("distance_hinge_gradient", *self._operands(a, b, target), settings=(1, self.margin))
        da = elementwise("gap_sign_times", a, b, slope)
        return _shaped(input, da, scaled(da, -1))


class CosineEmbeddingCriterion(Criterion):
    r"""For a cosine c: :math:`1 - c` if the target is 1, and :math:`\max(0, c - \text{margin})` if it is -1.

    The inputs are ``([N,] D)`` and the target is ``([N])``. `sizeAverage` divides the total by N.
    """

    def __init__(self, margin: builtins.float = 0, sizeAverage: bool = True) -> None:
        self.margin, self.sizeAverage = number("margin", margin), flag("sizeAverage", sizeAverage)

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        cosines = Cosines(*map(rows, as_vector_pair(input))).values
        loss = elementwise_sum("cosine_hinge", cosines, signs(cosines, target), settings=(self.margin,))
        return loss * per_sample(cosines, self.sizeAverage)

    def updateGradInput(self, input: Activity, target: Activity) -> list[Array]:
        cosines = Cosines(*map(rows, as_vector_pair(input)))
        settings = per_sample(cosines.values, self.sizeAverage), self.margin
        slopes = elementwise("cosine_hinge_gradient", cosines.values, signs(cosines.values, target), settings=settings)
        return _shaped(input, *cosines.gradients(slopes))


class KLDCriterion(Criterion):
    r"""The divergence of a normal distribution ``[mean, logVariance]`` from the standard one, as in an autoencoder.

    It is the sum of :math:`(\mu^2 + e^v - 1 - v) / 2`, and needs no target. `sizeAverage` divides it by the size of the
    first dimension.
    """

    def __init__(self, sizeAverage: bool = True) -> None:
        self.sizeAverage = flag("sizeAverage", sizeAverage)

    def updateOutput(self, input: Activity, target: Activity = None) -> builtins.float:
        mean, log_variance = _alike(input)
        return elementwise_sum("normal_divergence", mean, log_variance) * per_sample(mean, self.sizeAverage)

    def updateGradInput(self, input: Activity, target: Activity = None) -> list[Array]:
        mean, log_variance = _alike(input)
        factor = per_sample(mean, self.sizeAverage)
        return _shaped(
            input, scaled(mean, factor), elementwise("normal_divergence_gradient", log_variance, settings=(factor,))
        )


class GaussianCriterion(Criterion):
    r"""The negative log likelihood of the target under a normal distribution ``[mean, logVariance]``.

    It is the sum of :math:`(\log 2 \pi + v + (t - \mu)^2 e^{-v}) / 2`.
    """

    def getDivisor(self, input: Activity, target: Activity, samples: int) -> builtins.float | None:
        return None

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        mean, log_variance = _alike(input)
        return elementwise_sum("normal_loss", mean, log_variance, paired(mean, target))

    def updateGradInput(self, input: Activity, target: Activity) -> list[Array]:
        mean, log_variance = _alike(input)
        target = paired(mean, target)
        d_mean = elementwise("normal_loss_mean_gradient", mean, log_variance, target)
        return _shaped(input, d_mean, elementwise("normal_loss_variance_gradient", mean, d_mean, target))
