"""The softmax and its logarithm over the middle axis of (outer, length, inner).

Short rows are taken several at a time, so that the exponential runs over whole vectors.
"""

cimport numpy as cnp
from cython.parallel cimport prange

from ..arrays cimport empty_like, same_layout
from ..threads cimport threads_for
from .common cimport ceil_div, require, round_up
from .elementary cimport exp, log
from .reduction cimport row_sum
from .simd cimport INF, LANES, ONE, larger, load, real, splat, store, vec
from .views cimport folded

cnp.import_array()

cdef enum:
    BLOCK = 2048
    COLUMNS = 256
    SHORT_ROW = 15
    TURNED = 64  # short rows at a time


cdef inline real row_max(const real* x, Py_ssize_t length) noexcept nogil:
    """It may miss a NaN, which reaches the result through the exponential."""
    cdef real lanes[LANES]
    cdef real best = -INF
    cdef vec a = splat(-INF), b = splat(-INF)
    cdef Py_ssize_t i, whole = length - length % (2 * LANES)
    if whole:
        for i from 0 <= i < whole by 2 * LANES:
            a = larger(load(x + i), a)
            b = larger(load(x + i + LANES), b)
        store(lanes, larger(a, b))
        for i in range(LANES):
            best = max(best, lanes[i])
    for i in range(whole, length):
        best = max(best, x[i])
    return best


cdef void exponentials(const real* x, real* y, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        y[i] = exp(x[i])


cdef inline Py_ssize_t rows_per_block(Py_ssize_t length) noexcept nogil:
    return max(1, BLOCK // length)


cdef void softmax_rows(const real* x, real* y, Py_ssize_t rows, Py_ssize_t length, bint logarithm) noexcept nogil:
    """On the calling thread. `y` may be `x`, unless `logarithm`."""
    if length <= SHORT_ROW:
        softmax_short_rows(x, y, rows, length, logarithm)
        return
    cdef real highest[BLOCK]
    cdef real sums[BLOCK]
    cdef Py_ssize_t count, i, j
    cdef real top, term
    while rows > 0:
        count = min(rows, rows_per_block(length))
        for i in range(count):
            top = highest[i] = row_max(x + i * length, length)
            for j in range(i * length, (i + 1) * length):
                y[j] = x[j] - top
        exponentials(y, y, count * length)
        for i in range(count):
            sums[i] = <real>row_sum(y + i * length, length)
        for i in range(count):
            sums[i] = log(sums[i]) if logarithm else ONE / sums[i]
        for i in range(count):
            top, term = highest[i], sums[i]
            for j in range(i * length, (i + 1) * length):
                y[j] = (x[j] - top) - term if logarithm else y[j] * term
        x, y, rows = x + count * length, y + count * length, rows - count


cdef void softmax_columns(
    const real* x, real* y, Py_ssize_t length, Py_ssize_t step, Py_ssize_t width, bint logarithm
) noexcept nogil:
    cdef real highest[COLUMNS]
    cdef real terms[COLUMNS]
    cdef double sums[COLUMNS]
    cdef Py_ssize_t i, j
    for j in range(width):
        highest[j], sums[j] = -INF, 0
    for i in range(length):
        for j in range(width):
            highest[j] = max(highest[j], x[i * step + j])
    for i in range(length):
        for j in range(width):
            y[i * step + j] = exp(x[i * step + j] - highest[j])
        for j in range(width):
            sums[j] += y[i * step + j]
    for j in range(width):
        terms[j] = log(<real>sums[j]) if logarithm else ONE / <real>sums[j]
    for i in range(length):
        for j in range(width):
            y[i * step + j] = (x[i * step + j] - highest[j]) - terms[j] if logarithm else y[i * step + j] * terms[j]


cdef void softmax_short_rows(
    const real* x, real* y, Py_ssize_t rows, Py_ssize_t length, bint logarithm
) noexcept nogil:
    """Turned into columns, so that the maxima and sums run over whole vectors too."""
    cdef real given[SHORT_ROW * TURNED]
    cdef real result[SHORT_ROW * TURNED]
    cdef Py_ssize_t count, i, j
    while rows > 0:
        count = min(rows, <Py_ssize_t>TURNED)
        for i in range(round_up(count, LANES)):
            for j in range(length):
                given[j * TURNED + i] = x[min(i, count - 1) * length + j]
        softmax_columns(given, result, length, TURNED, round_up(count, LANES), logarithm)
        for i in range(count):
            for j in range(length):
                y[i * length + j] = result[j * TURNED + i]
        x, y, rows = x + count * length, y + count * length, rows - count


cdef void softmax_folded(
    const real* x, real* y, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, bint logarithm
) noexcept nogil:
    cdef Py_ssize_t rows = rows_per_block(length), strips = ceil_div(inner, COLUMNS), task, at
    cdef int threads = threads_for(4.0 * outer * length * inner)
    if inner > 1:
        for task in prange(outer * strips, schedule="static", num_threads=threads):
            at = task // strips * length * inner + task % strips * COLUMNS
            softmax_columns(x + at, y + at, length, inner, min(<Py_ssize_t>COLUMNS, inner - at % inner), logarithm)
    elif threads == 1:
        softmax_rows(x, y, outer, length, logarithm)
    else:
        for task in prange(ceil_div(outer, rows), schedule="static", num_threads=threads):
            at = task * rows * length
            softmax_rows(x + at, y + at, min(rows, outer - task * rows), length, logarithm)


cdef void gradient_rows(
    const real* y, const real* dy, real* dx, Py_ssize_t rows, Py_ssize_t length, bint logarithm
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef real total
    if logarithm:
        exponentials(y, dx, rows * length)
    else:
        for j in range(rows * length):
            dx[j] = y[j] * dy[j]
    for i in range(rows):
        total = <real>row_sum((dy if logarithm else dx) + i * length, length)
        for j in range(i * length, (i + 1) * length):
            dx[j] = dy[j] - dx[j] * total if logarithm else y[j] * (dy[j] - total)


cdef void gradient_columns(
    const real* y, const real* dy, real* dx, Py_ssize_t length, Py_ssize_t step, Py_ssize_t width, bint logarithm
) noexcept nogil:
    cdef double sums[COLUMNS]
    cdef Py_ssize_t i, j, at
    for j in range(width):
        sums[j] = 0
    for i in range(length):
        for j in range(width):
            sums[j] += dy[i * step + j] * (ONE if logarithm else y[i * step + j])
    for i in range(length):
        at = i * step
        if logarithm:
            for j in range(width):
                dx[at + j] = dy[at + j] - exp(y[at + j]) * <real>sums[j]
        else:
            for j in range(width):
                dx[at + j] = y[at + j] * (dy[at + j] - <real>sums[j])


def forward(scores, int axis, bint logarithm):
    """Along an axis of a dense array."""
    result = empty_like(<cnp.ndarray?>scores)
    cdef const real[:, :, ::1] x = folded(scores, axis, False)
    cdef real[:, :, ::1] y = folded(result, axis, True)
    if x.shape[0] and x.shape[1] and x.shape[2]:
        with nogil:
            softmax_folded(&x[0, 0, 0], &y[0, 0, 0], x.shape[0], x.shape[1], x.shape[2], logarithm)
    return result


def backward(output, gradient, int axis, bint logarithm):
    """Both arrays are dense in one layout."""
    require(same_layout(<cnp.ndarray?>output, <cnp.ndarray?>gradient))
    result = empty_like(output)
    cdef const real[:, :, ::1] y = folded(output, axis, False), dy = folded(gradient, axis, False)
    cdef real[:, :, ::1] dx = folded(result, axis, True)
    cdef Py_ssize_t outer = y.shape[0], length = y.shape[1], inner = y.shape[2], task, i, j
    if outer * length * inner == 0:
        return result
    cdef Py_ssize_t rows = rows_per_block(length), strips = ceil_div(inner, COLUMNS)
    cdef int threads = threads_for(2.0 * outer * length * inner)
    if inner > 1:
        for task in prange(outer * strips, nogil=True, schedule="static", num_threads=threads):
            i, j = task // strips, task % strips * COLUMNS
            gradient_columns(
                &y[i, 0, j], &dy[i, 0, j], &dx[i, 0, j], length, inner, min(<Py_ssize_t>COLUMNS, inner - j), logarithm
            )
    else:
        for task in prange(ceil_div(outer, rows), nogil=True, schedule="static", num_threads=threads):
            i = task * rows
            gradient_rows(&y[i, 0, 0], &dy[i, 0, 0], &dx[i, 0, 0], min(rows, outer - i), length, logarithm)
    return result
