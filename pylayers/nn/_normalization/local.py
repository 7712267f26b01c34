"""Normalisation of each pixel by its neighbourhood."""

from __future__ import annotations

import builtins
import functools
import operator
from typing import Any

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import as_real
from ..._types import Array
from ...ops import _operators as op
from ...ops._compute import accumulate, elementwise, sum_axis
from ...ops._resampling import filtered, resample, resample_axis
from .._containers.sequential import Sequential
from .._core.arguments import number, whole
from .._core.ownership import GRAD_INPUT
from .._core.planar import PlanarLayer, by

__all__ = [
    "SpatialContrastiveNormalization",
    "SpatialCrossMapLRN",
    "SpatialDivisiveNormalization",
    "SpatialSubtractiveNormalization",
    "SpatialWithinChannelLRN",
]


def _add_product(target: Array, a: Array, b: Array) -> Array:
    return elementwise("affine_map", a, b, target, out=target)


class ResponseNormalization(PlanarLayer):
    """x * (k + alpha * sums) ** -beta, where the sums are of the squares in a window."""

    _donates = GRAD_INPUT

    def _coefficients(self) -> tuple[builtins.float, ...]:
        raise NotImplementedError

    def _window_sums(self, x: Array, transposed: bool = False) -> Array:
        raise NotImplementedError

    def _describe_window_sums(self, x: Value) -> Value:
        raise NotImplementedError

    def _describe_planes(self, x: Value) -> Value:
        k, alpha, beta = self._coefficients()
        return x * (self._describe_window_sums(x.apply("square")) * alpha + k) ** -beta

    def _forward_planes(self, x: Array) -> Array:
        squares = elementwise("square", x)
        sums = self._window_sums(squares)
        factors = elementwise("lrn_factor", sums, settings=self._coefficients(), out=squares)
        self._saved = sums, factors
        return elementwise("multiply", x, factors)

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        sums, factors = self._saved
        of_sums = elementwise(
            "lrn_total_gradient", sums, self._as_planes(self._result), dy, settings=self._coefficients()
        )
        of_squares = self._window_sums(of_sums, transposed=True)
        return _add_product(elementwise("multiply", dy, factors, out=of_sums), x, of_squares)


class SpatialCrossMapLRN(ResponseNormalization):
    r""":math:`y = x / (k + \frac{\alpha}{\text{size}} \sum x^2)^\beta` for ``([batch,] planes, height, width)``.

    The sum runs over the same pixel in the `size` planes around each. An even window reaches one plane further back.
    """

    def __init__(
        self,
        size: int,
        alpha: builtins.float | None = 1e-4,
        beta: builtins.float | None = 0.75,
        k: builtins.float | None = 1,
    ) -> None:
        self.size = whole("size", size, 1)
        self.alpha = 1e-4 if alpha is None else number("alpha", alpha)
        self.beta = 0.75 if beta is None else number("beta", beta)
        self.k = 1.0 if k is None else number("k", k)

    def _coefficients(self) -> tuple[builtins.float, ...]:
        return self.k, self.alpha / self.size, self.beta

    def _window_sums(self, x: Array, transposed: bool = False) -> Array:
        return resample_axis(x, 1, (filtered, (1,) * self.size), x.shape[1] if transposed else None)

    def _describe_window_sums(self, x: Value) -> Value:
        if x.shape[1] < 1:
            raise ValueError("expected at least one plane")
        # As a sum of shifted views, which are added in the same pass over memory as the rest of the formula.
        padded = x.pad((0, self.size // 2, 0, 0), (0, (self.size - 1) // 2, 0, 0))
        return functools.reduce(operator.add, (padded.narrow(1, start, x.shape[1]) for start in range(self.size)))


class SpatialWithinChannelLRN(ResponseNormalization):
    r""":math:`y = x / (1 + \frac{\alpha}{\text{size}^2} \sum x^2)^\beta` for ``([batch,] planes, height, width)``.

    The sum runs over a square of odd `size` around each pixel, in its own plane.
    """

    def __init__(self, size: int = 5, alpha: builtins.float = 1, beta: builtins.float = 0.75) -> None:
        self.size, self.alpha, self.beta = whole("size", size, 1), number("alpha", alpha), number("beta", beta)
        if self.size % 2 == 0:
            raise ValueError(f"expected an odd size, got {size}")

    def _coefficients(self) -> tuple[builtins.float, ...]:
        return 1, self.alpha / self.size**2, self.beta

    def _window_sums(self, x: Array, transposed: bool = False) -> Array:
        return resample(x, [(filtered, (1,) * self.size)] * 2, x.shape[2:] if transposed else None)

    def _describe_window_sums(self, x: Value) -> Value:
        margins = (self.size // 2,) * 2
        return op.SumPool((self.size,) * 2, (1, 1), margins, margins, (1, 1))(x)


class KernelNormalization(PlanarLayer):
    """Statistics over all planes of a neighbourhood that `kernel` weights."""

    def __init__(self, nInputPlane: int | None = 1, kernel: Any = None) -> None:
        self.nInputPlane = 1 if nInputPlane is None else whole("nInputPlane", nInputPlane, 1)
        self.kernel = np.ones((9, 9)) if kernel is None else as_real(kernel, np.dtype(np.float64)).copy()
        self._separable_terms()

    def _separable_terms(self) -> list[tuple[Array, Array]]:
        """Pairs of a column and a row whose outer products add up to the kernel, scaled to a sum of 1."""
        kernel = as_real(self.kernel, np.dtype(np.float64))
        if kernel.ndim not in (1, 2) or not all(size % 2 for size in kernel.shape):
            raise ValueError(f"expected a kernel of one or two odd sizes, got {by(kernel.shape) or 'a number'}")
        if not 0 < abs(kernel.sum()) < np.inf:
            raise ValueError(f"expected a kernel with a finite sum other than 0, got {kernel.sum()}")
        kernel = kernel / kernel.sum()
        if kernel.ndim == 1:
            return [(kernel, kernel)]
        column, row = kernel.sum(1), kernel.sum(0)
        if (abs(np.outer(column, row) - kernel) <= 1e-14 * abs(kernel)).all():
            return [(column, row)]
        return list(zip(np.eye(len(kernel)), kernel, strict=True))

    def _check_planes(self, x: Array | Value) -> None:
        if x.shape[1] != self.nInputPlane:
            raise ValueError(f"expected {self.nInputPlane} planes, got {x.shape[1]}")

    def _describe_local_sums(self, x: Value) -> tuple[Value, Value]:
        """The filtered mean over the planes, and how much of the filter lies inside the image at each pixel."""
        self._check_planes(x)
        kernel = sum(np.outer(column, row) for column, row in self._separable_terms())
        margins = tuple(size // 2 for size in np.shape(kernel))
        convolve, weight = op.Conv((1, 1), margins, margins, (1, 1)), as_real(kernel, x.dtype)[None, None]
        ones = x.graph.constant(np.ones((), x.dtype)).expand(1, 1, *x.shape[2:])
        return convolve(x.mean(1, keepdims=True), weight, None), convolve(ones, weight, None)

    def _filter_for(self, x: Array) -> tuple[Filter, Array]:
        """The filter, and how much of it lies inside the image at each pixel."""
        self._check_planes(x)
        terms = [[(filtered, tuple(weights.tolist())) for weights in pair] for pair in self._separable_terms()]
        return terms, _smooth(np.ones((1, 1, *x.shape[2:]), x.dtype), terms)


Filter = list[list[Any]]  # the rules of each separable term


def _smooth(x: Array, terms: Filter, transposed: bool = False) -> Array:
    sizes = x.shape[2:] if transposed else None
    total = resample(x, terms[0], sizes)
    for rules in terms[1:]:
        accumulate(total, resample(x, rules, sizes))
    return total


class SpatialSubtractiveNormalization(KernelNormalization):
    """Subtract from ``([batch,] nInputPlane, height, width)`` its local mean over all planes.

    `kernel` weights the neighbourhood. It has odd sizes and defaults to 9 by 9 ones; a vector applies along both
    directions. At the borders, only what lies inside counts. `ninputplane` is the spelling in Torch7's manual.
    """

    def __init__(self, nInputPlane: int | None = 1, kernel: Any = None, *, ninputplane: int | None = None) -> None:
        super().__init__(nInputPlane if ninputplane is None else ninputplane, kernel)

    def _forward_planes(self, x: Array) -> Array:
        terms, coverage = self._filter_for(x)
        means = elementwise("quotient", _smooth(sum_axis(x, 1, 1 / x.shape[1]), terms), coverage)
        self._saved = terms, coverage
        return elementwise("add_scaled", x, means, settings=(-1,))

    def _describe_planes(self, x: Value) -> Value:
        sums, coverage = self._describe_local_sums(x)
        return x - sums / coverage

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        terms, coverage = self._saved
        of_sums = elementwise("quotient", sum_axis(dy, 1, 1 / x.shape[1]), coverage)
        return elementwise("add_scaled", dy, _smooth(of_sums, terms, transposed=True), settings=(-1,))


class SpatialDivisiveNormalization(KernelNormalization):
    """Divide ``([batch,] nInputPlane, height, width)`` by its local root mean square over all planes.

    `kernel` is as in :class:`SpatialSubtractiveNormalization`. As in Torch7, at the borders it is the root that is
    divided by the part of the kernel inside. A divisor up to `threshold` becomes `thresval`, by default the same.
    """

    _donates = GRAD_INPUT

    def __init__(
        self,
        nInputPlane: int | None = 1,
        kernel: Any = None,
        threshold: builtins.float | None = 1e-4,
        thresval: builtins.float | None = None,
    ) -> None:
        super().__init__(nInputPlane, kernel)
        self.threshold = 1e-4 if threshold is None else number("threshold", threshold)
        self.thresval = self.threshold if thresval is None else number("thresval", thresval)

    def _forward_planes(self, x: Array) -> Array:
        terms, coverage = self._filter_for(x)
        variances = _smooth(sum_axis(elementwise("square", x), 1, 1 / x.shape[1]), terms)
        gains = elementwise("contrast_gain", variances, coverage, settings=(self.threshold, self.thresval))
        self._saved = terms, coverage, variances, gains
        return elementwise("multiply", x, gains)

    def _describe_planes(self, x: Value) -> Value:
        variances, coverage = self._describe_local_sums(x.apply("square"))
        deviations = variances.apply("sqrt") / coverage
        return x / (deviations <= self.threshold).where(self.thresval, deviations)

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        terms, coverage, variances, gains = self._saved
        dots = sum_axis(elementwise("multiply", self._as_planes(self._result), dy), 1, 1 / x.shape[1])
        of_variances = elementwise("contrast_variance_gradient", variances, coverage, dots, settings=(self.threshold,))
        return _add_product(elementwise("multiply", dy, gains), x, _smooth(of_variances, terms, transposed=True))


class SpatialContrastiveNormalization(Sequential):
    """:class:`SpatialSubtractiveNormalization`, and then :class:`SpatialDivisiveNormalization`."""

    def __init__(
        self,
        nInputPlane: int | None = 1,
        kernel: Any = None,
        threshold: builtins.float | None = 1e-4,
        thresval: builtins.float | None = None,
    ) -> None:
        super().__init__(
            SpatialSubtractiveNormalization(nInputPlane, kernel),
            SpatialDivisiveNormalization(nInputPlane, kernel, threshold, thresval),
        )
