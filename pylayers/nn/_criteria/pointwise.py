"""Losses that add up a function of each element and its target."""

from __future__ import annotations

import builtins
from typing import Any, ClassVar

import numpy as np

from ..._kernels.arrays import as_real
from ..._types import Activity, Array
from ...ops._compute import elementwise, elementwise_sum
from .._core.arguments import between, flag, number, positive
from .._core.criterion import Criterion, paired, per_sample, probabilities, signs

__all__ = [
    "AbsCriterion",
    "BCECriterion",
    "BCEWithLogitsCriterion",
    "BinaryFocalCriterion",
    "DistKLDivCriterion",
    "DotProductCriterion",
    "HingeEmbeddingCriterion",
    "HuberCriterion",
    "KullbackLeiblerDivergenceCriterion",
    "L1Cost",
    "MSECriterion",
    "MarginCriterion",
    "MeanAbsolutePercentageCriterion",
    "MeanSquaredLogarithmicCriterion",
    "MultiLabelSoftMarginCriterion",
    "PoissonCriterion",
    "QuantileCriterion",
    "SmoothL1Criterion",
    "SoftMarginCriterion",
    "SpatialAutoCropMSECriterion",
    "WeightedMSECriterion",
]


class PointwiseCriterion(Criterion):
    """The criterion for a pair of functions in pyx/pointwise/scalar/criteria.pxi."""

    _loss: ClassVar[str]

    def __init__(self, sizeAverage: bool = True) -> None:
        self.sizeAverage = flag("sizeAverage", sizeAverage)

    def _settings(self) -> tuple[builtins.float, ...]:
        return ()

    def _accept(self, input: Activity, target: Activity) -> tuple[Array, Array]:
        x = as_real(input)
        return x, paired(x, target)

    def _operands(self, input: Activity, target: Activity) -> tuple[Array, ...]:
        """The arrays that the two functions take."""
        return self._accept(input, target)

    def _weights_for(self, x: Array) -> Array | None:
        return None

    def _factor(self, x: Array) -> builtins.float:
        return 1 / x.size if self.sizeAverage and x.size else 1

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        x, *others = self._operands(input, target)
        weights = self._weights_for(x)
        if weights is None:
            return elementwise_sum(self._loss, x, *others, settings=self._settings()) * self._factor(x)
        losses = elementwise(self._loss, x, *others, settings=self._settings())
        return elementwise_sum("multiply", losses, weights) * self._factor(x)

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        x, *others = self._operands(input, target)
        weights = self._weights_for(x)
        dx = elementwise(f"{self._loss}_gradient", x, *others, settings=(self._factor(x), *self._settings()))
        return dx if weights is None else elementwise("multiply", dx, weights, out=dx)


def _for_each_sample(weights: Any, x: Array) -> Array:
    """Weights for the elements of a sample, or for those of the whole input."""
    weights = as_real(weights, x.dtype)
    return weights if weights.shape == x.shape[1:] else paired(x, weights, "weights for a sample or")


class WeightedCriterion(PointwiseCriterion):
    """Each element's loss may have a weight."""

    def __init__(self, weights: Any = None, sizeAverage: bool = True) -> None:
        super().__init__(sizeAverage)
        self.weights = None if weights is None else as_real(weights).copy()

    def _weights_for(self, x: Array) -> Array | None:
        return None if self.weights is None else _for_each_sample(self.weights, x)


class SampleSumCriterion(PointwiseCriterion):
    """The average is over the samples of a batch, not over the elements. A vector is one sample."""

    def _factor(self, x: Array) -> builtins.float:
        return per_sample(x, self.sizeAverage and x.ndim > 1)

    def getDivisor(self, input: Activity, target: Activity, samples: int) -> builtins.float | None:
        # A batch with one number for each sample is a vector too, and so it is summed.
        return None if as_real(input).shape == (samples,) else super().getDivisor(input, target, samples)


class HingeCriterion(PointwiseCriterion):
    """The loss has a margin."""

    def __init__(self, margin: builtins.float = 1, sizeAverage: bool = True) -> None:
        super().__init__(sizeAverage)
        self.margin = number("margin", margin)

    def _settings(self) -> tuple[builtins.float, ...]:
        return (self.margin,)


class MSECriterion(PointwiseCriterion):
    """The mean of :math:`(x - t)^2`, or without `sizeAverage` the sum."""

    _loss = "squared_error"


class WeightedMSECriterion(MSECriterion):
    """The mean of :math:`(x - w t)^2`: the weights multiply the target, not the error.

    `w`, kept as the attribute `weight`, has the shape of a sample or of the input.
    """

    def __init__(self, w: Any, sizeAverage: bool = True) -> None:
        super().__init__(sizeAverage)
        self.weight = as_real(w).copy()

    def _accept(self, input: Activity, target: Activity) -> tuple[Array, Array]:
        x, target = super()._accept(input, target)
        return x, elementwise("multiply", target, _for_each_sample(self.weight, x))


class SpatialAutoCropMSECriterion(MSECriterion):
    """:class:`MSECriterion` for images ``([N,] C, H, W)``, against the centre of a target that may be larger."""

    def _accept(self, input: Activity, target: Activity) -> tuple[Array, Array]:
        x = as_real(input)
        target = as_real(target, x.dtype)
        if x.ndim not in (3, 4) or target.ndim != x.ndim or target.shape[:-2] != x.shape[:-2]:
            raise ValueError(f"expected images ([N,] C, H, W) that agree in N and C, got {x.shape} and {target.shape}")
        height, width = x.shape[-2:]
        top, left = (target.shape[-2] - height) // 2, (target.shape[-1] - width) // 2
        if top < 0 or left < 0:
            raise ValueError(f"expected a target at least as large as the input {x.shape}, got {target.shape}")
        return x, target[..., top : top + height, left : left + width]


class AbsCriterion(PointwiseCriterion):
    """The mean of :math:`|x - t|`, or without `sizeAverage` the sum. The slope at :math:`x = t` is 1."""

    _loss = "absolute_error"


class SmoothL1Criterion(PointwiseCriterion):
    """The mean of :math:`(x - t)^2 / 2` where :math:`|x - t| < 1`, and of :math:`|x - t| - 1/2` elsewhere.

    Without `sizeAverage` it is the sum.
    """

    _loss = "huber_loss"

    def _settings(self) -> tuple[builtins.float, ...]:
        return (1,)


class HuberCriterion(PointwiseCriterion):
    r"""The mean of :math:`(x - t)^2 / 2` where :math:`|x - t| < \delta`, and of :math:`\delta (|x - t| - \delta / 2)`
    elsewhere, so that outliers pull no harder than an error of `delta`. Without `sizeAverage` it is the sum.

    >>> nn.HuberCriterion(delta=2).forward([1.0, 10.0], [0, 0])
    9.25
    """

    _loss = "huber_loss"

    def __init__(self, delta: builtins.float = 1, sizeAverage: bool = True) -> None:
        super().__init__(sizeAverage)
        self.delta = positive("delta", delta)

    def _settings(self) -> tuple[builtins.float, ...]:
        return (self.delta,)


class QuantileCriterion(PointwiseCriterion):
    r"""The pinball loss: the mean of :math:`q (t - x)` where :math:`x \le t`, and of :math:`(1 - q) (x - t)` elsewhere.

    It is least where the input is the target's `quantile` q. For several quantiles at once, give a list: the input's
    last dimension then has a prediction for each, and the target may leave that dimension out. Without `sizeAverage`
    it is the sum.

    >>> nn.QuantileCriterion([0.25, 0.75]).forward([[1.0, 5.0]], [2.0])
    0.5
    """

    _loss = "pinball_loss"

    def __init__(self, quantile: Any = 0.5, sizeAverage: bool = True) -> None:
        super().__init__(sizeAverage)
        self.quantile = quantile
        self.quantile = self._quantiles(np.dtype(np.float64)).tolist()

    def _quantiles(self, dtype: np.dtype[Any]) -> Array:
        quantiles = as_real(self.quantile, dtype)
        if quantiles.ndim > 1 or not quantiles.size or not ((quantiles >= 0) & (quantiles <= 1)).all():
            raise ValueError(f"expected a quantile from 0 to 1, or a list of them, got {self.quantile!r:.60}")
        return quantiles

    def _operands(self, input: Activity, target: Activity) -> tuple[Array, ...]:
        x = as_real(input)
        quantiles, target = self._quantiles(x.dtype), as_real(target, x.dtype)
        if quantiles.ndim and x.shape[-1:] != quantiles.shape:
            raise ValueError(f"expected an input of shape (..., {len(quantiles)}), for the quantiles, got {x.shape}")
        is_shared = quantiles.ndim and target.squeeze().shape != x.squeeze().shape
        return x, paired(x[..., :1] if is_shared else x, target), quantiles


class L1Cost(PointwiseCriterion):
    """The sum of :math:`|x|`. It needs no target. The slope at 0 is 0."""

    _loss = "magnitude_loss"

    def __init__(self) -> None:
        super().__init__(sizeAverage=False)

    def _accept(self, input: Activity, target: Activity) -> tuple[Array, Array]:
        x = as_real(input)
        return x, x


class MeanAbsolutePercentageCriterion(PointwiseCriterion):
    r"""The mean of :math:`100 |x - t| / \max(|t|, 10^{-7})`."""

    _loss = "relative_error"


class MeanSquaredLogarithmicCriterion(PointwiseCriterion):
    r"""The mean of :math:`(\log(1 + x) - \log(1 + t))^2`, where x and t count as at least :math:`10^{-7}`."""

    _loss = "logarithmic_error"


class PoissonCriterion(PointwiseCriterion):
    r"""The mean of :math:`x - t \log(x + 10^{-7})`, for predicted rates x and observed counts t."""

    _loss = "poisson_loss"


class DotProductCriterion(SampleSumCriterion):
    """The sum of :math:`x t`. `sizeAverage` divides it by the batch size."""

    _loss = "dot_loss"

    def __init__(self, sizeAverage: bool = False) -> None:
        super().__init__(sizeAverage)


class BCECriterion(WeightedCriterion):
    r"""The mean of :math:`-w (t \log x + (1 - t) \log(1 - x))`, or without `sizeAverage` the sum.

    The input holds probabilities; :math:`10^{-12}` is added under each logarithm. `weights` has one value for each
    element of a sample, or for each element of the input.
    """

    _loss = "binary_cross_entropy"

    def _accept(self, input: Activity, target: Activity) -> tuple[Array, Array]:
        x, target = super()._accept(input, target)
        if elementwise_sum("outside", x, settings=(0, 1)):
            raise ValueError(f"expected probabilities between 0 and 1, got values from {x.min():g} to {x.max():g}")
        return x, target


class MultiLabelSoftMarginCriterion(WeightedCriterion):
    """:class:`Sigmoid` and :class:`BCECriterion` in one, for raw scores. It stays exact for scores of any size."""

    _loss = "logistic_loss"


class BCEWithLogitsCriterion(MultiLabelSoftMarginCriterion):
    r"""The mean of :math:`-w (p\, t \log \sigma(x) + (1 - t) \log(1 - \sigma(x)))`, for raw scores x.

    `posWeight` p makes up for a rare class: it is usually the number of negative samples over that of positive ones.
    It is a number, or an array that broadcasts to the input, such as one value for each label of ``(N, labels)``.
    `weights` and `sizeAverage` are as in :class:`BCECriterion`.

    >>> round(nn.BCEWithLogitsCriterion(posWeight=3).forward([0.0, 0.0], [1, 0]), 4)
    1.3863
    """

    _loss = "weighted_logistic_loss"

    def __init__(self, weights: Any = None, sizeAverage: bool = True, *, posWeight: Any = None) -> None:
        super().__init__(weights, sizeAverage)
        self.posWeight = None if posWeight is None else as_real(posWeight, np.dtype(np.float64)).copy()
        if self.posWeight is not None and not (np.isfinite(self.posWeight) & (self.posWeight >= 0)).all():
            raise ValueError(f"expected posWeight to be finite and at least 0, got {posWeight!r:.60}")

    def _operands(self, input: Activity, target: Activity) -> tuple[Array, ...]:
        x, target = self._accept(input, target)
        factors = as_real(1 if self.posWeight is None else self.posWeight, x.dtype)
        if factors.size == 1:
            factors = factors.reshape(())
        sizes = zip(factors.shape[::-1], x.shape[::-1], strict=False)
        if factors.ndim > x.ndim or any(own not in (1, size) for own, size in sizes):
            raise ValueError(f"expected a posWeight that broadcasts to the input {x.shape}, got {factors.shape}")
        return x, target, factors


class BinaryFocalCriterion(PointwiseCriterion):
    r"""The focal loss of raw scores, for targets from 0 to 1: :class:`BCEWithLogitsCriterion` times :math:`m^\gamma`.

    Here m is the probability that :math:`\sigma(x)` gives to the wrong answer, so easy samples count less. `alpha`, if
    given, weights positive targets by `alpha` and negative ones by ``1 - alpha``; RetinaNet uses 0.25. The loss is the
    mean over the elements, or without `sizeAverage` the sum.

    >>> round(nn.BinaryFocalCriterion(gamma=2).forward([0.0], [1]), 4)
    0.1733
    """

    _loss = "binary_focal_loss"

    def __init__(
        self, gamma: builtins.float = 2, alpha: builtins.float | None = None, sizeAverage: bool = True
    ) -> None:
        super().__init__(sizeAverage)
        self.gamma = between("gamma", gamma, 0)
        self.alpha = None if alpha is None else between("alpha", alpha, 0, 1)

    def _accept(self, input: Activity, target: Activity) -> tuple[Array, Array]:
        x = as_real(input)
        return x, probabilities(x, target)

    def _settings(self) -> tuple[builtins.float, ...]:
        return (self.gamma, 1, 1) if self.alpha is None else (self.gamma, self.alpha, 1 - self.alpha)


class DistKLDivCriterion(PointwiseCriterion):
    r"""The mean, or without `sizeAverage` the sum, of :math:`t (\log t - x)`, and of 0 where :math:`t \le 0`.

    The input holds log-probabilities and the target probabilities.
    """

    _loss = "divergence"


class KullbackLeiblerDivergenceCriterion(SampleSumCriterion):
    r"""The sum of :math:`t \log(t / x)` divided by the batch size, for probabilities clipped to [1e-7, 1]."""

    _loss = "clipped_divergence"


class MarginCriterion(HingeCriterion):
    r"""The mean, or without `sizeAverage` the sum, of :math:`\max(0, \text{margin} - t x)`, for targets 1 and -1."""

    _loss = "hinge"


class SoftMarginCriterion(PointwiseCriterion):
    r"""The mean, or without `sizeAverage` the sum, of :math:`\log(1 + e^{-t x})`, for targets 1 and -1."""

    _loss = "soft_hinge"


class HingeEmbeddingCriterion(HingeCriterion):
    r"""The mean of :math:`x` where the target is 1, and of :math:`\max(0, \text{margin} - x)` where it is -1.

    The input holds distances. Without `sizeAverage` it is the sum.
    """

    _loss = "distance_hinge"

    def _accept(self, input: Activity, target: Activity) -> tuple[Array, Array]:
        x = as_real(input)
        return x, signs(x, target)
