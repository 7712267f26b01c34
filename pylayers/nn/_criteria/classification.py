"""Losses over class labels. Labels count from 1, or from 0 with ``zeroBased=True``."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from ..._kernels.arrays import as_real, empty
from ..._runtime.dispatch import kernels
from ..._types import Activity, Array, Shape
from ...ops._compute import contiguous, matmul, rows, softmax
from ...ops._rows import gather
from .._core.arguments import as_indices, flag, number, whole
from .._core.criterion import Criterion, per_sample
from .._core.layer import declare, expect_rank
from .pointwise import MSECriterion

__all__ = [
    "ClassNLLCriterion",
    "ClassSimplexCriterion",
    "MultiLabelMarginCriterion",
    "MultiMarginCriterion",
    "SoftmaxWithCriterion",
    "SpatialClassNLLCriterion",
]


def class_weights(weights: Any) -> Array | None:
    array = None if weights is None else as_real(weights).copy()
    if array is not None and array.ndim != 1:
        raise ValueError(f"expected one weight for each class, got shape {array.shape}")
    return array


def weights_for(x: Array, weights: Any) -> Array:
    """The weights of the classes, which are the second dimension of `x`."""
    array = contiguous(as_real(weights, x.dtype))
    if array.shape != x.shape[1:2]:
        raise ValueError(f"expected one weight for each of {x.shape[1]} classes, got shape {array.shape}")
    return array


def pairs_with(array: Array, shape: Shape) -> bool:
    return array.shape == shape or array.squeeze().shape == tuple(size for size in shape if size != 1)


def label_vector(target: Activity, shape: Shape, x: Array) -> Array:
    """The target, which has `shape` apart from dimensions of size 1, as a vector."""
    labels = np.asarray(target)
    if not pairs_with(labels, shape):
        raise ValueError(f"expected labels of shape {shape} for an input of {x.shape}, got {labels.shape}")
    return labels if labels.ndim == 1 else labels.reshape(-1)


def _as_batch(x: Array) -> Array:
    if x.ndim != 2:
        expect_rank(x, 1, form="([N,] C)")
        x = x[None]
    return contiguous(x)


class ClassNLLCriterion(Criterion):
    r"""The negative log likelihood :math:`-w_t x_t` of log-probabilities ``([N,] C)`` and labels ``([N])``.

    `weights` has one value for each class. `sizeAverage` divides the total by the sum of the labels' weights. Samples
    labelled `ignoreIndex` do not count; if all are, the loss and the gradient are 0.
    """

    _takes_scores = False

    def __init__(
        self, weights: Any = None, sizeAverage: bool = True, ignoreIndex: int | None = -100, *, zeroBased: bool = False
    ) -> None:
        self.weights = class_weights(weights)
        self.sizeAverage, self.zeroBased = flag("sizeAverage", sizeAverage), flag("zeroBased", zeroBased)
        self.ignoreIndex = None if ignoreIndex is None else whole("ignoreIndex", ignoreIndex)

    def _arrange(self, x: Array) -> Array:
        """(N, C, ...) in C order or with the classes innermost, so that the labels are in C order either way."""
        return _as_batch(x)

    def _divisor(self, x: Array) -> builtins.float:
        """What the kernel divides by, where 0 asks it for the sum of the labels' weights."""
        return 0 if self.sizeAverage else 1

    def _operands(self, x: Array, target: Activity) -> tuple[Array, Array | None, builtins.float]:
        shape = x.shape
        labels = label_vector(target, shape[:1] + shape[2:], x)
        weights = None if self.weights is None else weights_for(x, self.weights)
        return as_indices(labels, shape[1], self.zeroBased, ignored=self.ignoreIndex), weights, self._divisor(x)

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        x = self._arrange(as_real(input))
        labels, weights, divisor = self._operands(x, target)
        if self._takes_scores:
            x = softmax(x, 1, True)
        return kernels[x.itemsize].class_losses.negative_log_likelihood(x, labels, weights, divisor)

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        input = as_real(input)
        x = self._arrange(input)
        labels, weights, divisor = self._operands(x, target)
        dx = kernels[x.itemsize].class_losses.likelihood_gradient(x, labels, weights, divisor, self._takes_scores)
        return dx if input.ndim > 1 else dx[0]


class SpatialClassNLLCriterion(ClassNLLCriterion):
    """:class:`ClassNLLCriterion` at each position of log-probabilities ``(N, C, ...)``, with labels ``(N, ...)``."""

    def _arrange(self, x: Array) -> Array:
        if x.ndim < 2:
            raise ValueError(f"expected an input of shape (N, C, ...), got {x.shape}")
        return x if x.transpose(0, *range(2, x.ndim), 1).flags.c_contiguous else contiguous(x)


class SoftmaxWithCriterion(SpatialClassNLLCriterion):
    """:class:`CrossEntropyCriterion` at each position of raw scores ``(N, C, ...)``, with labels ``(N, ...)``.

    Positions labelled `ignoreLabel` do not count. `normalizeMode` divides the total by the number of positions that
    count (``"VALID"``), of all positions (``"FULL"``) or of samples (``"BATCH_SIZE"``), or by nothing (``"NONE"``).
    """

    _takes_scores = True

    def __init__(
        self, ignoreLabel: int | None = None, normalizeMode: str = "VALID", *, zeroBased: bool = False
    ) -> None:
        super().__init__(ignoreIndex=ignoreLabel, zeroBased=zeroBased)
        self.normalizeMode = normalizeMode
        self._divisor(np.empty((0, 0)))

    def _divisor(self, x: Array) -> builtins.float:
        divisors = {"VALID": 0, "FULL": x[:, :1].size, "BATCH_SIZE": len(x), "NONE": 1}
        if self.normalizeMode not in divisors:
            raise ValueError(f"expected normalizeMode to be one of {', '.join(divisors)}, got {self.normalizeMode!r}")
        return divisors[self.normalizeMode]

    def getDivisor(self, input: Activity, target: Activity, samples: int) -> builtins.float | None:
        if self.normalizeMode == "VALID":
            return super().getDivisor(input, target, samples)
        return None if self.normalizeMode == "NONE" else self._divisor(np.asarray(input))


class ClassHinges(Criterion):
    """Each label's score should lead every other class's by a margin."""

    sizeAverage: bool

    def _operands(self, x: Array, target: Activity) -> tuple[Array, Array | None, builtins.float, bool]:
        """The labels of each sample, the weights, the margin, and whether the hinges are squared."""
        raise NotImplementedError

    def _run(self, x: Array, target: Activity, dx: Array | None) -> builtins.float:
        factor = per_sample(x, self.sizeAverage) / max(x.shape[1], 1)
        return kernels[x.itemsize].class_losses.hinges(x, *self._operands(x, target), factor, dx)

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        return self._run(_as_batch(as_real(input)), target, None)

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        input = as_real(input)
        x = _as_batch(input)
        dx = empty(x.shape, x.dtype)
        self._run(x, target, dx)
        return dx.reshape(input.shape)


class MultiMarginCriterion(ClassHinges):
    r"""The hinge loss :math:`w_t \sum_{i \ne t} \max(0, \text{margin} - x_t + x_i)^p / C` of scores ``([N,] C)``.

    The labels are ``([N])``, `p` is 1 or 2, and `weights` has one value for each class. `sizeAverage` divides the total
    by N.
    """

    def __init__(
        self,
        p: int = 1,
        weights: Any = None,
        margin: builtins.float = 1,
        sizeAverage: bool = True,
        *,
        zeroBased: bool = False,
    ) -> None:
        self.p, self.weights, self.margin = whole("p", p), class_weights(weights), number("margin", margin)
        if self.p not in (1, 2):
            raise ValueError(f"expected p to be 1 or 2, got {p}")
        self.sizeAverage, self.zeroBased = flag("sizeAverage", sizeAverage), flag("zeroBased", zeroBased)

    def _operands(self, x: Array, target: Activity) -> tuple[Array, Array | None, builtins.float, bool]:
        labels = as_indices(label_vector(target, x.shape[:1], x), x.shape[1], self.zeroBased)
        weights = None if self.weights is None else weights_for(x, self.weights)
        return labels[:, None], weights, self.margin, self.p == 2


class MultiLabelMarginCriterion(ClassHinges):
    r"""The sum of :math:`\max(0, 1 - x_t + x_i) / C` over a sample's labels t and all other classes i.

    Scores and labels are both ``([N,] C)``. A sample's labels end at the first 0, or with `zeroBased` at the first -1.
    `sizeAverage` divides the total by N.
    """

    def __init__(self, sizeAverage: bool = True, *, zeroBased: bool = False) -> None:
        self.sizeAverage, self.zeroBased = flag("sizeAverage", sizeAverage), flag("zeroBased", zeroBased)

    def _operands(self, x: Array, target: Activity) -> tuple[Array, Array | None, builtins.float, bool]:
        labels = as_indices(label_vector(target, x.shape, x), x.shape[1], self.zeroBased, ignored=-self.zeroBased)
        return labels.reshape(x.shape), None, 1, False


class ClassSimplexCriterion(MSECriterion):
    """:class:`MSECriterion` between ``([N,] nClasses)`` and the corners of a regular simplex that the labels choose.

    The rows of `simplex` are the corners: unit vectors that are all equally far apart.
    """

    def __init__(self, nClasses: int, sizeAverage: bool = True, *, zeroBased: bool = False) -> None:
        super().__init__(sizeAverage)
        self.nClasses, self.zeroBased = whole("nClasses", nClasses, 2), flag("zeroBased", zeroBased)
        declare((self.nClasses, self.nClasses))
        # Corner k is the first to use axis k; the later ones balance it there in equal parts.
        later = np.arange(self.nClasses - 1, -1, -1)
        diagonal = np.sqrt(self.nClasses * later / ((self.nClasses - 1) * (later + 1)))
        self.simplex = np.diag(diagonal) - np.tri(self.nClasses, k=-1) * diagonal / np.maximum(later, 1)

    def _scores(self, input: Activity) -> Array:
        x = as_real(input)
        if x.ndim not in (1, 2) or x.shape[-1] != self.nClasses:
            raise ValueError(f"expected an input of shape ([N,] {self.nClasses}), got {x.shape}")
        return x

    def _accept(self, input: Activity, target: Activity) -> tuple[Array, Array]:
        x = self._scores(input)
        labels = as_indices(label_vector(target, x.shape[:-1], x), self.nClasses, self.zeroBased)
        return x, as_real(gather(as_real(self.simplex), labels), x.dtype).reshape(x.shape)

    def getPredictions(self, input: Activity) -> Array:
        """The dot products ``(N, nClasses)`` of the samples with the corners."""
        x = self._scores(input)
        return matmul(rows(x), as_real(self.simplex, x.dtype).T)

    def getTopPrediction(self, input: Activity) -> Array:
        """The label of the corner that is nearest to each sample."""
        return self.getPredictions(input).argmax(1) + (not self.zeroBased)
