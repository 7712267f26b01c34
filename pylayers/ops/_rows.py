"""Arithmetic on the rows of matrices. Arguments are trusted to be real arrays of one type; indices count from 0."""

import numpy as np

from .._kernels.arrays import empty
from .._runtime.dispatch import kernels
from .._types import Array
from ._compute import contiguous, elementwise
from ._quantized import QuantizedArray, dequantize


def gather(table: Array, indices: Array) -> Array:
    """table[indices], where `table` may be a quantised weight."""
    if isinstance(table, QuantizedArray):
        scale = np.broadcast_to(table.scale, (len(table), table.scale.shape[1]))
        return dequantize(table.codes[indices], scale[indices])
    out = empty((len(indices), table.shape[1]), table.dtype)
    kernels[table.itemsize].lookup.gather(table, indices, out)
    return out


def scatter_add(
    target: Array,
    places: Array,
    source: Array,
    scale: float = 1,
    *,
    picks: Array | None = None,
    factors: Array | None = None,
    average: bool = False,
) -> None:
    """target[places[i]] += scale * factors[i] * source[picks[i]], or the mean for each place. Place -1 is skipped."""
    kernels[target.itemsize].lookup.scatter_add(target, places, source, picks, factors, scale, average)


def matrix_vector(matrices: Array, vectors: Array) -> Array:
    """(N, I, J) with (N, J) gives (N, I)."""
    out = empty(matrices.shape[:2], matrices.dtype)
    if matrices.strides[1] == matrices.itemsize != matrices.strides[2]:
        kernels[out.itemsize].distance.combine_rows(contiguous(matrices.swapaxes(1, 2)), contiguous(vectors), out)
    else:
        kernels[out.itemsize].distance.dots(contiguous(matrices), contiguous(vectors), out)
    return out


def outer_products(a: Array, b: Array) -> Array:
    """(N, I) with (N, J) gives (N, I, J)."""
    out = empty((*a.shape, b.shape[1]), a.dtype)
    kernels[out.itemsize].distance.outer_products(a, contiguous(b), out)
    return out


def row_dots(a: Array, b: Array) -> Array:
    """The dot products of the rows, as a column."""
    return matrix_vector(contiguous(a)[:, None], b)


def squared_distances(x: Array, centres: Array, stretches: Array | None = None) -> Array:
    """From each row of `x` to each column of `centres`, with the differences multiplied by `stretches`."""
    out = empty((len(x), centres.shape[1]), x.dtype)
    kernels[x.itemsize].distance.squared_distances(contiguous(x), centres, stretches, out)
    return out


class Directions:
    """The rows of `x` divided by their lengths, which are max(sqrt(sum of squares + added), least)."""

    def __init__(self, x: Array, added: float = 0, least: float = 0) -> None:
        self.inverse_lengths = elementwise("inverse_length", row_dots(x, x), settings=(added, least))
        self.rows = elementwise("multiply", x, self.inverse_lengths)

    def gradient(self, d_rows: Array) -> Array:
        across = elementwise("less_product", d_rows, self.rows, row_dots(d_rows, self.rows))
        return elementwise("multiply", across, self.inverse_lengths, out=across)


class Cosines:
    """The cosines between the rows of two matrices, with 1e-12 added to each squared length."""

    def __init__(self, a: Array, b: Array) -> None:
        self._a, self._b, self._measured = contiguous(a), contiguous(b), empty((3, len(a)), a.dtype)
        kernels[a.itemsize].distance.cosines(self._a, self._b, self._measured)
        self.values = self._measured[0]

    def gradients(self, dy: Array, both: bool = True) -> list[Array]:
        """With respect to the first matrix and, if `both`, to the second."""
        a = self._a
        found = [empty(a.shape, a.dtype) for _ in range(2 if both else 1)]
        kernels[a.itemsize].distance.cosine_gradient(
            a, self._b, self._measured, dy, found[0], found[1] if both else None
        )
        return found
