"""Layers that measure distances and angles. Where a distance is 0, so is its gradient."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import as_real
from ..._runtime.random import generator
from ..._types import Activity, Array
from ...ops import _operators as op
from ...ops._compute import accumulate, copy, elementwise, elementwise_sum, matmul, rows, scaled, sum_axis, zeros
from ...ops._rows import Cosines, Directions, gather, scatter_add, squared_distances
from .._core.arguments import flag, number, positive, whole
from .._core.layer import Layer, expect_rank
from .._core.ownership import GRAD_INPUT, OUTPUT
from .._core.vectors import as_vector_pair, as_vector_values, expect_features
from .._reductions.reductions import describe_norm

__all__ = ["Cosine", "CosineDistance", "Euclidean", "Kmeans", "PairwiseDistance", "WeightedEuclidean"]

_SHORTEST = 1e-12  # the least length that Cosine divides by, so that a vector of zeros gives 0


class CosineDistance(Layer):
    """The cosines between the rows of a table of two arrays, from ``([N,] D)`` to ``(N,)``; N is 1 for vectors.

    1e-12 is added to each squared length.
    """

    def _accept(self, input: Activity) -> list[Array]:
        return as_vector_pair(input)

    def _forward(self, x: list[Array]) -> Array:
        self._saved = Cosines(rows(x[0]), rows(x[1]))
        return copy(self._saved.values)

    def _describe(self, x: Activity) -> Value:
        a, b = as_vector_values(x)
        return (a * b).sum(1) / (describe_norm(a, 2, 1, 1e-12) * describe_norm(b, 2, 1, 1e-12)).squeeze(1)

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        return [gradient.reshape(x[0].shape) for gradient in self._saved.gradients(dy)]


class PairwiseDistance(Layer):
    """The `p`-norms of the differences of a table of two arrays, from ``([N,] D)`` to ``(N,)``; N is 1 for vectors.

    The attribute `norm` holds `p`.

    >>> nn.PairwiseDistance(1).forward([np.array([1.0, 2.0]), np.array([4.0, 6.0])])
    array([7.])
    """

    def __init__(self, p: builtins.float = 2) -> None:
        self.norm = positive("p", p)

    def _accept(self, input: Activity) -> list[Array]:
        return as_vector_pair(input)

    def _forward(self, x: list[Array]) -> Array:
        a, b, p = rows(x[0]), rows(x[1]), self.norm
        if p == 1:
            return sum_axis(elementwise("absolute_error", a, b), 1)[:, 0]
        if p == 2:
            return elementwise("sqrt", sum_axis(elementwise("squared_error", a, b), 1)[:, 0])
        return elementwise("gap_root", sum_axis(elementwise("gap_power", a, b, settings=(p,)), 1)[:, 0], settings=(p,))

    def _describe(self, x: Activity) -> Value:
        a, b = as_vector_values(x)
        return describe_norm(a - b, self.norm, 1).squeeze(1)

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        a, b, p, distances, dy = rows(x[0]), rows(x[1]), self.norm, self._result[:, None], dy[:, None]
        if p == 1:
            da = elementwise("gap_sign_times", a, b, dy)
        elif p == 2:
            da = elementwise("gap_times", a, b, elementwise("ratio_or_zero", dy, distances))
        else:
            da = elementwise("multiply", elementwise("gap_slope", a, b, distances, settings=(p,)), dy)
        return [da.reshape(x[0].shape), scaled(da, -1).reshape(x[0].shape)]


class Cosine(Layer):
    r"""The cosines between the input and each row of `weight`, from ``(..., inputSize)`` to ``(..., outputSize)``.

    `weight` is ``(outputSize, inputSize)`` and starts uniform within :math:`\pm 1 / \sqrt{\text{outputSize}}`. A length
    counts as at least 1e-12.
    """

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, inputSize: int, outputSize: int) -> None:
        self._add_parameter("weight", (whole("outputSize", outputSize, 1), whole("inputSize", inputSize, 1)))
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(len(self.weight), stdv)
        return self

    def _forward(self, x: Array) -> Array:
        expect_features(x, self.weight.shape[1])
        samples, templates = Directions(rows(x), least=_SHORTEST), Directions(self.weight, least=_SHORTEST)
        self._saved = samples, templates
        return matmul(samples.rows, templates.rows.T).reshape(*x.shape[:-1], len(self.weight))

    def _describe(self, x: Value) -> Value:
        samples, templates = (
            v / describe_norm(v, 2, -1).maximum(_SHORTEST) for v in (x, x.graph.constant(self.weight))
        )
        return op.Gemm()(samples, templates, None)

    def _backward(self, x: Array, dy: Array) -> Array:
        samples, templates = self._saved
        return samples.gradient(matmul(rows(dy), templates.rows)).reshape(x.shape)

    def _accumulate(self, x: Array, dy: Array, scale: builtins.float) -> None:
        samples, templates = self._saved
        accumulate(self.gradWeight, templates.gradient(matmul(rows(dy).T, samples.rows)), scale)


class Euclidean(Layer):
    r""":math:`y_j = \lVert x - w_j \rVert` from ``(..., inputSize)`` to ``(..., outputSize)``.

    The centres are the columns of `weight`, which is ``(inputSize, outputSize)`` and starts uniform within
    :math:`\pm 1 / \sqrt{\text{inputSize}}`.
    """

    parameterNames: ClassVar[Sequence[str]] = ("weight",)
    _donates = GRAD_INPUT
    _stays_in_python = True  # the kernel never stores the differences from all the centres

    def __init__(self, inputSize: int, outputSize: int) -> None:
        for name in self.parameterNames:
            self._add_parameter(name, (whole("inputSize", inputSize, 1), whole("outputSize", outputSize, 1)))
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(len(self.weight), stdv, "weight")
        return self

    def _scales(self) -> Array | None:
        """What multiplies each difference."""
        return None

    def _forward(self, x: Array) -> Array:
        expect_features(x, len(self.weight))
        squares = squared_distances(rows(x), self.weight, self._scales())
        return elementwise("sqrt", squares, out=squares).reshape(*x.shape[:-1], squares.shape[1])

    def _describe(self, x: Value) -> Value:
        expect_features(x, len(self.weight))
        differences, scales = x.unsqueeze(-1) - self.weight, self._scales()
        return describe_norm(differences if scales is None else differences * scales, 2, -2).squeeze(-2)

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        samples, pulls = rows(x), rows(elementwise("ratio_or_zero", dy, self._result))
        if scale is not None:
            accumulate(self.gradWeight, _summed_gaps(samples, self.weight, pulls), -scale)
        return _summed_gaps(self.weight.T, samples.T, pulls.T, -1).T.reshape(x.shape) if propagate else None


def _summed_gaps(a: Array, b: Array, pulls: Array, factor: float = 1) -> Array:
    """out[d, k] is `factor` times the sum over n of pulls[n, k] * (a[n, d] - b[d, k]), in the memory order of `b`."""
    out = elementwise("multiply", b, sum_axis(pulls, 0, -factor))
    return matmul(a.T, pulls, out, scale=factor, add=True)


class WeightedEuclidean(Euclidean):
    r""":math:`y_j = \lVert c_j \odot (x - w_j) \rVert`: :class:`Euclidean` with a learned scale for each difference.

    The scales are `diagCov`, which has the shape of `weight` and starts at 1.
    """

    parameterNames = ("weight", "diagCov")

    diagCov: Array
    gradDiagCov: Array

    def reset(self, stdv: builtins.float | None = None) -> Self:
        super().reset(stdv)
        self.diagCov.fill(1)
        return self

    def _scales(self) -> Array:
        return self.diagCov

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        # Multiplied out, the squares cancel where a sample is near a centre, so this runs in float64.
        arrays = rows(x), self.weight, self.diagCov, rows(elementwise("ratio_or_zero", dy, self._result))
        samples, centres, stretches, pulls = (as_real(array, np.dtype(np.float64)) for array in arrays)
        metric = elementwise("multiply", stretches, stretches)
        if scale is not None:
            gaps = _summed_gaps(samples, centres, pulls)
            accumulate(self.gradWeight, as_real(elementwise("multiply", gaps, metric), x.dtype), -scale)
            squares = matmul(elementwise("multiply", samples, samples).T, pulls)
            squares = elementwise("less_product", squares, centres, matmul(samples.T, pulls, gaps, add=True))
            accumulate(self.gradDiagCov, as_real(elementwise("multiply", squares, stretches), x.dtype), scale)
        if not propagate:
            return None
        dx = elementwise("multiply", samples, matmul(pulls, metric.T))
        matmul(pulls, elementwise("multiply", metric, centres).T, dx, scale=-1, add=True)
        return as_real(dx, x.dtype).reshape(x.shape)


class Kmeans(Layer):
    """Online k-means: the index of the centroid that is nearest to each sample, from ``(N, dim)`` to ``(N,)``.

    The centroids are `weight`, ``(k, dim)``, which starts uniform in [-1, 1]. Forward sets `loss` to the sum of the
    squared distances. Backward ignores the values of gradOutput, which may be None, and returns zeros. It sets
    `clusterSampleCount`, and adds to each centroid's gradient its mean difference from its samples, so that gradient
    descent moves it towards them. `scale`, if given, takes the place of that of backward.
    """

    _stays_in_python = True  # for the same reason as Euclidean

    def __init__(self, k: int, dim: int, scale: builtins.float | None = None, *, zeroBased: bool = False) -> None:
        self.k, self.dim, self.zeroBased = whole("k", k, 1), whole("dim", dim, 1), flag("zeroBased", zeroBased)
        self.scale = None if scale is None else positive("scale", scale)
        self._add_parameter("weight", (self.k, self.dim))
        self.loss, self.clusterSampleCount = 0.0, np.zeros(self.k, np.int64)
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        """Draw the centroids uniformly within `stdv`, or 1."""
        self._draw_uniform(1, None if stdv is None else stdv / math.sqrt(3))
        return self

    def initRandom(self, samples: Any) -> Self:
        """Take k different samples as the centroids."""
        x = self._samples(samples, self.k)
        self.weight[...] = x[generator().choice(len(x), self.k, replace=False)]
        return self

    def initKmeansPlus(self, samples: Any, p: builtins.float = 0.95) -> Self:
        """Start with a random sample; draw each next centroid from the 1 - `p` of the samples that are farthest off."""
        if not 0 <= number("p", p) <= 1:
            raise ValueError(f"expected p between 0 and 1, got {p}")
        x = self._samples(samples, 1)
        candidates, nearest = np.arange(len(x)), np.full(len(x), np.inf)
        for centroid in self.weight:
            centroid[...] = x[generator().choice(candidates)]
            nearest = np.minimum(nearest, squared_distances(x, centroid[:, None])[:, 0])
            candidates = np.argsort(-nearest)[: max(1, math.ceil((1 - p) * len(x)))]
        return self

    def _samples(self, input: Any, least: int = 0) -> Array:
        self._named_parameters()
        x = as_real(input, self._dtype)
        if x.ndim != 2 or x.shape[1] != self.weight.shape[1] or len(x) < least:
            enough = f" with N of at least {least}" if least else ""
            raise ValueError(f"expected an input of shape (N, {self.weight.shape[1]}){enough}, got {x.shape}")
        return x

    def _forward(self, x: Array) -> Array:
        self._saved = nearest = squared_distances(self._samples(x), self.weight.T).argmin(1)
        self.loss = elementwise_sum("squared_error", x, gather(self.weight, nearest))
        return (nearest + (not self.zeroBased)).astype(x.dtype)

    def _describe(self, x: Value) -> Value:
        expect_rank(x, 2, form="(N, dim)")
        expect_features(x, self.weight.shape[1])
        squares = (x.unsqueeze(1) - self.weight).apply("square").sum(2)
        indices = np.arange(len(self.weight), dtype=x.dtype) + (not self.zeroBased)
        is_farther = squares > squares.reduce("min", 1, keepdims=True)
        return is_farther.where(math.inf, indices).reduce("min", 1)

    def _accept_gradient(self, gradOutput: Activity, x: Array) -> Activity:
        return None if gradOutput is None else super()._accept_gradient(gradOutput, x)

    def _backward(self, x: Array, dy: Array | None) -> Array:
        return zeros(x.shape, x.dtype)

    def _accumulate(self, x: Array, dy: Array | None, scale: builtins.float) -> None:
        nearest = self._saved
        self.clusterSampleCount = np.bincount(nearest, minlength=len(self.weight))
        gaps = accumulate(gather(self.weight, nearest), x, -1)
        scatter_add(self.gradWeight, nearest, gaps, scale if self.scale is None else self.scale, average=True)
