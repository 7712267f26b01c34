"""Picks from the middle axis of (outer, length, inner): the largest or smallest entry, or those at given indices."""

from cython.parallel cimport prange

from ..threads cimport threads_for
from .common cimport ceil_div, require
from .simd cimport INF, LANES, ZERO, real

cdef enum:
    STRIP = 512  # columns in one task
    GROUP = 4 * LANES  # a long row is taken as a matrix of this width


cdef inline real better(real best, real x) noexcept nogil:
    """NaN beats everything."""
    return x if (x > best) | (x != x) else best


cdef inline bint is_chosen(real x, real extreme) noexcept nogil:
    return (x == extreme) | (x != x)


cdef inline void column_extremes(
    const real* x, Py_ssize_t rows, Py_ssize_t step, Py_ssize_t width, real sign, real* y
) noexcept nogil:
    cdef real best[STRIP]
    cdef Py_ssize_t i, j
    for j in range(width):
        best[j] = -INF
    for i in range(rows):
        for j in range(width):
            best[j] = better(best[j], sign * x[i * step + j])
    for j in range(width):
        y[j] = sign * best[j]


cdef real row_extreme(const real* x, Py_ssize_t length, real sign) noexcept nogil:
    cdef real partial[GROUP]
    cdef real best = -INF
    cdef Py_ssize_t i
    if length >= GROUP:
        column_extremes(x, length // GROUP, GROUP, GROUP, sign, partial)
        column_extremes(partial, 4, LANES, LANES, sign, partial)
        for i in range(LANES):
            best = better(best, sign * partial[i])
    for i in range(length - length % GROUP, length):
        best = better(best, sign * x[i])
    return sign * best


cdef void extreme_folded(
    const real* x, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, real* y, real sign
) noexcept nogil:
    cdef Py_ssize_t strips = ceil_div(inner, STRIP), task, i, j
    for task in prange(outer * strips, schedule="static", num_threads=threads_for(outer * length * inner)):
        i, j = task // strips, task % strips * STRIP
        if inner == 1:
            y[i] = row_extreme(&x[i * length], length, sign)
        else:
            column_extremes(
                &x[i * length * inner + j], length, inner, min(<Py_ssize_t>STRIP, inner - j), sign, &y[i * inner + j]
            )


def extreme(const real[:, :, ::1] x, real[:, ::1] y, real sign):
    """The maximum for a `sign` of 1, and the minimum for -1."""
    require(x.shape[1] > 0 and y.shape[0] == x.shape[0] and y.shape[1] == x.shape[2])
    if y.shape[0] and y.shape[1]:
        with nogil:
            extreme_folded(&x[0, 0, 0], x.shape[0], x.shape[1], x.shape[2], &y[0, 0], sign)


cdef void column_gradients(
    const real* x, const real* y, const real* dy, real* dx, Py_ssize_t rows, Py_ssize_t step, Py_ssize_t width
) noexcept nogil:
    cdef real waiting[STRIP]
    cdef Py_ssize_t i, j
    cdef real gradient
    cdef bint chosen
    for j in range(width):
        waiting[j] = dy[j]
    for i in range(rows):
        for j in range(width):
            gradient, chosen = waiting[j], is_chosen(x[i * step + j], y[j])
            dx[i * step + j] = gradient if chosen else ZERO
            waiting[j] = ZERO if chosen else gradient


cdef void row_gradient(const real* x, real y, real dy, real* dx, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t start = 0, i
    cdef int found = 0
    for i in range(length):
        dx[i] = ZERO
    while start + GROUP <= length:
        for i in range(GROUP):
            found |= is_chosen(x[start + i], y)
        if found:
            break
        start += GROUP
    for i in range(start, length):
        if is_chosen(x[i], y):
            dx[i] = dy
            return


def extreme_gradient(const real[:, :, ::1] x, const real[:, ::1] y, const real[:, ::1] dy, real[:, :, ::1] dx):
    """dy goes to the first entry that equals y."""
    cdef Py_ssize_t outer = x.shape[0], length = x.shape[1], inner = x.shape[2], task, i, j
    cdef Py_ssize_t strips = ceil_div(inner, STRIP)
    require(dx.shape[0] == y.shape[0] == dy.shape[0] == outer and dx.shape[1] == length > 0)
    require(dx.shape[2] == y.shape[1] == dy.shape[1] == inner)
    for task in prange(outer * strips, nogil=True, schedule="static", num_threads=threads_for(outer * length * inner)):
        i, j = task // strips, task % strips * STRIP
        if inner == 1:
            row_gradient(&x[i, 0, 0], y[i, 0], dy[i, 0], &dx[i, 0, 0], length)
        else:
            column_gradients(
                &x[i, 0, j], &y[i, j], &dy[i, j], &dx[i, 0, j], length, inner, min(<Py_ssize_t>STRIP, inner - j)
            )


cdef bint has_work(const real[:, :, ::1] whole, const Py_ssize_t[::1] indices, const real[:, :, ::1] part) except -1:
    cdef Py_ssize_t k
    cdef bint in_range = True
    for k in range(indices.shape[0]):
        in_range &= <size_t>indices[k] < <size_t>whole.shape[1]
    require(in_range and part.shape[1] == indices.shape[0])
    require(part.shape[0] == whole.shape[0] and part.shape[2] == whole.shape[2])
    return part.shape[0] and part.shape[1] and part.shape[2]


cdef void take_rows(
    const real* x, const Py_ssize_t* indices, Py_ssize_t count, Py_ssize_t inner, real* y
) noexcept nogil:
    cdef Py_ssize_t k, j
    if inner == 1:
        for k in range(count):
            y[k] = x[indices[k]]
        return
    for k in range(count):
        for j in range(inner):
            y[k * inner + j] = x[indices[k] * inner + j]


def take(const real[:, :, ::1] x, const Py_ssize_t[::1] indices, real[:, :, ::1] y):
    """y = x[:, indices]"""
    if not has_work(x, indices, y):
        return
    cdef Py_ssize_t count = indices.shape[0], inner = x.shape[2], rows = ceil_div(8 * STRIP, inner), task, i, k
    cdef Py_ssize_t pieces = ceil_div(count, rows)
    cdef int threads = threads_for(x.shape[0] * count * inner)
    for task in prange(x.shape[0] * pieces, nogil=True, schedule="static", num_threads=threads):
        i, k = task // pieces, task % pieces * rows
        take_rows(&x[i, 0, 0], &indices[k], min(rows, count - k), inner, &y[i, k, 0])


cdef void add_rows(
    real* dx, const Py_ssize_t* indices, Py_ssize_t count, Py_ssize_t inner, const real* dy,
    Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    """Only into the rows from `first` to `end`."""
    cdef Py_ssize_t k, j
    for k in range(count):
        if not first <= indices[k] < end:
            continue
        if inner == 1:
            dx[indices[k]] += dy[k]
        else:
            for j in range(inner):
                dx[indices[k] * inner + j] += dy[k * inner + j]


def add_taken(real[:, :, ::1] dx, const Py_ssize_t[::1] indices, const real[:, :, ::1] dy):
    """dx[:, indices] += dy, with repeats added in their order. Each row of dx belongs to one thread."""
    if not has_work(dx, indices, dy):
        return
    cdef Py_ssize_t outer = dx.shape[0], length = dx.shape[1], inner = dx.shape[2], count = indices.shape[0], task, i, k
    cdef int threads = threads_for(outer * count * inner)
    cdef Py_ssize_t pieces = ceil_div(threads, outer)
    for task in prange(outer * pieces, nogil=True, schedule="static", num_threads=threads):
        i, k = task // pieces, task % pieces
        add_rows(
            &dx[i, 0, 0], &indices[0], count, inner, &dy[i, 0, 0], length * k // pieces, length * (k + 1) // pieces
        )
