"""Losses over class labels. Labels count from 1, or from 0 with ``zeroBased=True``."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from .._kernels.arrays import as_real, empty
from .._runtime.dispatch import kernels
from .._types import Activity, Array
from ..ops._compute import contiguous, softmax
from ._arguments import as_indices, whole
from ._criterion import Criterion
from ._layer import expect_rank

__all__ = ["ClassNLLCriterion", "CrossEntropyCriterion"]


class ClassNLLCriterion(Criterion):
    r"""The negative log likelihood :math:`-w_t x_t` of log-probabilities ``([N,] C)`` and labels ``([N])``.

    `weights` has one value for each class. `sizeAverage` divides the total by the sum of the labels' weights. Samples
    labelled `ignoreIndex` do not count; if all are, the loss and the gradient are 0.
    """

    _takes_scores = False

    def __init__(
        self, weights: Any = None, sizeAverage: bool = True, ignoreIndex: int = -100, *, zeroBased: bool = False
    ) -> None:
        self.weights = None if weights is None else as_real(weights).copy()
        if self.weights is not None and self.weights.ndim != 1:
            raise ValueError(f"expected one weight for each class, got shape {self.weights.shape}")
        self.sizeAverage, self.zeroBased = bool(sizeAverage), bool(zeroBased)
        self.ignoreIndex = whole("ignoreIndex", ignoreIndex)

    def _accept(self, x: Array, target: Activity) -> tuple[Array, Array, Array | None]:
        """The samples as rows, their labels from 0, and the weights."""
        expect_rank(x, 1, 2, form="([N,] C)")
        x = contiguous(x if x.ndim == 2 else x[None])
        samples, classes = x.shape
        labels = np.asarray(target)
        if labels.shape != (samples,) and (labels.size != samples or labels.squeeze().ndim > 1):
            raise ValueError(f"expected labels of shape ({samples},) for an input of {x.shape}, got {labels.shape}")
        weights = None if self.weights is None else contiguous(as_real(self.weights, x.dtype))
        if weights is not None and weights.shape != (classes,):
            raise ValueError(f"expected one weight for each of {classes} classes, got shape {weights.shape}")
        return x, as_indices(labels.reshape(-1), classes, self.zeroBased, ignored=self.ignoreIndex), weights

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        x, labels, weights = self._accept(as_real(input), target)
        if self._takes_scores:
            x = softmax(x, 1, True)
        return kernels[x.itemsize].classes.negative_log_likelihood(x, labels, weights, self.sizeAverage)

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        input = as_real(input)
        x, labels, weights = self._accept(input, target)
        dx = empty(x.shape, x.dtype)
        kernels[x.itemsize].classes.likelihood_gradient(x, labels, weights, self.sizeAverage, self._takes_scores, dx)
        return dx.reshape(input.shape)


class CrossEntropyCriterion(ClassNLLCriterion):
    """:class:`LogSoftMax` and :class:`ClassNLLCriterion` in one, for raw scores ``([N,] C)``.

    >>> round(nn.CrossEntropyCriterion(zeroBased=True).forward(np.zeros((3, 10)), [0, 4, 9]), 4)
    2.3026
    """

    _takes_scores = True
