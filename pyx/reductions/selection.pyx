"""Picks from the middle axis of (outer, length, inner): the largest or smallest entry, or those at given indices.

A minimum is found as the maximum of the negated entries, so a `sign` of 1 or -1 chooses between the two.
"""

from cython.parallel cimport prange

from ..threads cimport task_size, threads_for
from .common cimport ceil_div, require
from .simd cimport INF, LANES, ZERO, real
from .views cimport flat, readable, writable

cdef enum:
    STRIP = 512  # columns in one task; their running results stay in the first cache
    GROUP = 4 * LANES  # a long row is taken as a matrix of this width, so that four vectors are compared at a time
    TAKEN = 4096  # elements that one task copies, which hides the cost of finding its place


cdef inline real better(real best, real x) noexcept nogil:
    """The larger of the two, where NaN counts as larger than any number."""
    return x if (x > best) | (x != x) else best


cdef inline bint is_chosen(real x, real extreme) noexcept nogil:
    return (x == extreme) | (x != x)


cdef inline void column_extremes(
    readable x, Py_ssize_t at, Py_ssize_t rows, Py_ssize_t step, Py_ssize_t width, real sign, writable y,
    Py_ssize_t y_at
) noexcept nogil:
    cdef real best[STRIP]
    cdef Py_ssize_t i, j
    for j in range(width):
        best[j] = -INF
    for i in range(rows):
        for j in range(width):
            best[j] = better(best[j], sign * x[at + i * step + j])
    for j in range(width):
        y[y_at + j] = sign * best[j]


cdef inline real row_extreme(readable x, Py_ssize_t at, Py_ssize_t length, real sign) noexcept nogil:
    cdef real partial[GROUP]
    cdef real best = -INF
    cdef Py_ssize_t i
    if length >= GROUP:
        column_extremes(x, at, length // GROUP, GROUP, GROUP, sign, &partial[0], 0)
        column_extremes(<const real*>partial, 0, GROUP // LANES, LANES, LANES, sign, &partial[0], 0)
        for i in range(LANES):
            best = better(best, sign * partial[i])
    for i in range(length - length % GROUP, length):
        best = better(best, sign * x[at + i])
    return sign * best


cdef void find_extremes(
    readable x, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, writable y, real sign
) noexcept nogil:
    cdef Py_ssize_t width = task_size(STRIP, inner), strips = ceil_div(inner, width), task, n, j
    for task in prange(outer * strips, schedule="static", num_threads=threads_for(outer * length * inner)):
        n, j = task // strips, task % strips * width
        if inner == 1:
            y[n] = row_extreme(x, n * length, length, sign)
        else:
            column_extremes(x, n * length * inner + j, length, inner, min(width, inner - j), sign, y, n * inner + j)


cdef void extreme_folded(
    const real* x, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, real* y, real sign
) noexcept nogil:
    find_extremes(x, outer, length, inner, y, sign)


def extreme(values, result, real sign):
    """`result` (outer, inner) gets the extremes of `values` (outer, length, inner). Both are in C order."""
    cdef const real[::1] x = flat(values, False)
    cdef real[::1] y = flat(result, True)
    cdef Py_ssize_t outer, length, inner
    outer, length, inner = values.shape
    require(length > 0 and y.shape[0] == outer * inner)
    with nogil:
        find_extremes(x, outer, length, inner, y, sign)


cdef inline void column_gradients(
    const real[:, :, ::1] x, const real[:, ::1] y, const real[:, ::1] dy, real[:, :, ::1] dx, Py_ssize_t n,
    Py_ssize_t first, Py_ssize_t width
) noexcept nogil:
    cdef real unplaced[STRIP]  # each column's gradient, until its entry is found
    cdef Py_ssize_t i, j
    cdef real gradient
    cdef bint chosen
    for j in range(width):
        unplaced[j] = dy[n, first + j]
    for i in range(x.shape[1]):
        for j in range(width):
            gradient, chosen = unplaced[j], is_chosen(x[n, i, first + j], y[n, first + j])
            dx[n, i, first + j] = gradient if chosen else ZERO
            unplaced[j] = ZERO if chosen else gradient


cdef inline void row_gradient(
    const real[::1] x, real y, real dy, real[::1] dx, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    cdef Py_ssize_t i
    cdef int found = 0
    for i in range(start, end):
        dx[i] = ZERO
    while start + GROUP <= end:  # skip whole groups with vector comparisons
        for i in range(GROUP):
            found |= is_chosen(x[start + i], y)
        if found:
            break
        start += GROUP
    for i in range(start, end):
        if is_chosen(x[i], y):
            dx[i] = dy
            return


cdef int row_gradients(
    const real[::1] x, const real[:, ::1] y, const real[:, ::1] dy, real[::1] dx, Py_ssize_t length
) except -1:
    cdef Py_ssize_t n
    require(x.shape[0] == dx.shape[0] == y.shape[0] * length)
    for n in prange(y.shape[0], nogil=True, schedule="static", num_threads=threads_for(x.shape[0])):
        row_gradient(x, y[n, 0], dy[n, 0], dx, n * length, (n + 1) * length)
    return 0


def extreme_gradient(values, const real[:, ::1] y, const real[:, ::1] dy, result):
    """`result`, in the shape of `values`, gets dy at the first entry that equals y, and 0 elsewhere."""
    cdef Py_ssize_t outer, length, inner, task, n, j
    outer, length, inner = values.shape
    require(y.shape[0] == dy.shape[0] == outer and y.shape[1] == dy.shape[1] == inner)
    require(result.shape == values.shape and length > 0)
    if inner == 1:
        row_gradients(flat(values, False), y, dy, flat(result, True), length)
        return
    cdef const real[:, :, ::1] x = values
    cdef real[:, :, ::1] dx = result
    cdef Py_ssize_t width = task_size(STRIP, inner), strips = ceil_div(inner, width)
    for task in prange(outer * strips, nogil=True, schedule="static", num_threads=threads_for(outer * length * inner)):
        n, j = task // strips, task % strips * width
        column_gradients(x, y, dy, dx, n, j, min(width, inner - j))


cdef bint has_work(const real[:, :, ::1] whole, const Py_ssize_t[::1] indices, const real[:, :, ::1] part) except -1:
    """Check that `part` has the shape of whole[:, indices], and return whether it has any elements."""
    cdef Py_ssize_t k
    cdef bint in_range = True
    for k in range(indices.shape[0]):
        in_range &= <size_t>indices[k] < <size_t>whole.shape[1]
    require(in_range and part.shape[1] == indices.shape[0])
    require(part.shape[0] == whole.shape[0] and part.shape[2] == whole.shape[2])
    return part.shape[0] and part.shape[1] and part.shape[2]


cdef inline void take_rows(
    const real[:, :, ::1] x, const Py_ssize_t[::1] indices, real[:, :, ::1] y, Py_ssize_t n, Py_ssize_t first,
    Py_ssize_t end
) noexcept nogil:
    cdef Py_ssize_t k, j, row
    if x.shape[2] == 1:
        for k in range(first, end):
            y[n, k, 0] = x[n, indices[k], 0]
        return
    for k in range(first, end):
        row = indices[k]
        for j in range(x.shape[2]):
            y[n, k, j] = x[n, row, j]


def take(const real[:, :, ::1] x, const Py_ssize_t[::1] indices, real[:, :, ::1] y):
    """y = x[:, indices]"""
    if not has_work(x, indices, y):
        return
    cdef Py_ssize_t count = indices.shape[0], inner = x.shape[2], task, n, k
    cdef Py_ssize_t rows = task_size(ceil_div(TAKEN, inner), count), pieces = ceil_div(count, rows)
    cdef int threads = threads_for(x.shape[0] * count * inner)
    for task in prange(x.shape[0] * pieces, nogil=True, schedule="static", num_threads=threads):
        n, k = task // pieces, task % pieces * rows
        take_rows(x, indices, y, n, k, min(k + rows, count))


cdef inline void add_rows(
    real[:, :, ::1] dx, const Py_ssize_t[::1] indices, const real[:, :, ::1] dy, Py_ssize_t n, Py_ssize_t first,
    Py_ssize_t end
) noexcept nogil:
    """The part of `add_taken` that goes into the rows from `first` to `end`."""
    cdef Py_ssize_t k, j, row
    for k in range(indices.shape[0]):
        row = indices[k]
        if not first <= row < end:
            continue
        if dx.shape[2] == 1:
            dx[n, row, 0] += dy[n, k, 0]
        else:
            for j in range(dx.shape[2]):
                dx[n, row, j] += dy[n, k, j]


def add_taken(real[:, :, ::1] dx, const Py_ssize_t[::1] indices, const real[:, :, ::1] dy):
    """dx[:, indices] += dy, with repeats added in their order. Each row of dx belongs to one thread."""
    if not has_work(dx, indices, dy):
        return
    cdef Py_ssize_t outer = dx.shape[0], length = dx.shape[1], task, n, k
    cdef int threads = threads_for(outer * indices.shape[0] * dx.shape[2])
    cdef Py_ssize_t pieces = ceil_div(threads, outer)
    for task in prange(outer * pieces, nogil=True, schedule="static", num_threads=threads):
        n, k = task // pieces, task % pieces
        add_rows(dx, indices, dy, n, length * k // pieces, length * (k + 1) // pieces)


include "suppression.pxi"
