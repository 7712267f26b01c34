"""Sums over the middle axis of (outer, length, inner). The work is cut up by shape alone, never by thread count."""

cimport numpy as cnp
from cython.parallel cimport prange

from ..arrays cimport MAX_RANK, fold_sizes, is_dense, order_axes
from ..memory cimport acquire, new_array, release
from ..threads cimport threads_for
from .common cimport ceil_div, require
from .elementwise cimport span
from .simd cimport LANES, ZERO, load, real, store, vec

cnp.import_array()

cdef enum:
    STRIP = 4096  # columns summed together
    ROWS_BEFORE_WIDENING = 64
    TASKS = 16  # with fewer, the summed axis is cut into pieces too
    SMALLEST_PIECE = 16384

cdef struct Sum:
    const real* x
    Py_ssize_t length, inner, strips, pieces
    double* partial  # (outer, pieces, inner), where there are several pieces
    real* out
    double factor
    bint accumulate


cdef inline void add_columns(int vectors, const real* x, Py_ssize_t rows, Py_ssize_t step, real* recent) noexcept nogil:
    cdef vec sums[4]
    cdef Py_ssize_t row
    cdef int v
    for v in range(vectors):
        sums[v] = load(recent + v * LANES)
    for row in range(rows):
        for v in range(vectors):
            sums[v] += load(x + row * step + v * LANES)
    for v in range(vectors):
        store(recent + v * LANES, sums[v])


cdef void column_sums(const real* x, Py_ssize_t rows, Py_ssize_t step, Py_ssize_t width, double* totals) noexcept nogil:
    cdef real recent[STRIP]
    # Long rows are read a few at a time: the prefetcher follows only so many streams.
    cdef Py_ssize_t together = 4 if width * sizeof(real) > 512 else ROWS_BEFORE_WIDENING
    cdef Py_ssize_t wide = width - width % (4 * LANES), whole = width - width % LANES, start, top, end, count, row, j
    for j in range(width):
        totals[j] = 0
    for start from 0 <= start < rows by ROWS_BEFORE_WIDENING:
        end = min(rows, start + ROWS_BEFORE_WIDENING)
        for j in range(width):
            recent[j] = ZERO
        for top from start <= top < end by together:
            count = min(together, end - top)
            for j from 0 <= j < wide by 4 * LANES:
                if count == 4:
                    add_columns(4, x + top * step + j, 4, step, recent + j)
                else:
                    add_columns(4, x + top * step + j, count, step, recent + j)
            for j from wide <= j < whole by LANES:
                add_columns(1, x + top * step + j, count, step, recent + j)
            for j in range(whole, width):
                for row in range(top, top + count):
                    recent[j] += x[row * step + j]
        for j in range(width):
            totals[j] += recent[j]


cdef inline void finish(const Sum* job, const double* totals, Py_ssize_t at, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        job.out[at + j] = <real>(job.factor * totals[j]) + (job.out[at + j] if job.accumulate else ZERO)


cdef void run_tasks(const Sum* job, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef double buffer[STRIP]
    cdef double* totals = buffer
    cdef Py_ssize_t task, outer, piece, column, width, top, rows
    if job.inner == 1 and job.pieces == 1:
        for task in range(first, end):
            buffer[0] = row_sum(job.x + task * job.length, job.length)
            finish(job, buffer, task, 1)
        return
    for task in range(first, end):
        outer, piece = task // job.strips // job.pieces, task // job.strips % job.pieces
        column, top = task % job.strips * STRIP, job.length * piece // job.pieces
        width, rows = min(<Py_ssize_t>STRIP, job.inner - column), job.length * (piece + 1) // job.pieces - top
        if job.pieces > 1:
            totals = job.partial + (outer * job.pieces + piece) * job.inner + column
        if job.inner == 1:
            totals[0] = row_sum(job.x + outer * job.length + top, rows)
        else:
            column_sums(job.x + (outer * job.length + top) * job.inner + column, rows, job.inner, width, totals)
        if job.pieces == 1:
            finish(job, totals, outer * job.inner + column, width)


cdef int sum_folded(
    const real* x, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, real* out, double factor, bint accumulate
) except -1 nogil:
    cdef Sum job = Sum(x, length, inner, ceil_div(inner, STRIP), 1, NULL, out, factor, accumulate)
    cdef Py_ssize_t size = outer * length * inner, i, piece, j
    cdef int threads = threads_for(size // 2), thread
    cdef double* totals
    if 0 < outer * job.strips < TASKS:
        job.pieces = max(1, min(<Py_ssize_t>TASKS, length // ROWS_BEFORE_WIDENING, length * inner // SMALLEST_PIECE))
    if job.pieces > 1:
        job.partial = <double*>acquire(outer * job.pieces * inner, sizeof(double))
    cdef Py_ssize_t tasks = outer * job.pieces * job.strips
    if threads == 1:
        run_tasks(&job, 0, tasks)
    else:
        for thread in prange(threads, num_threads=threads):
            run_tasks(&job, tasks * thread // threads, tasks * (thread + 1) // threads)
    for i in range(outer if job.pieces > 1 else 0):
        totals = job.partial + i * job.pieces * inner
        for piece in range(1, job.pieces):
            for j in range(inner):
                totals[j] += totals[piece * inner + j]
        finish(&job, totals, i * inner, inner)
    release(job.partial)
    return 0


def sum_axis(cnp.ndarray x not None, int axis, double factor, cnp.ndarray total=None):
    """factor * x.sum(axis, keepdims=True) of a dense x; or add that to `total`, which is dense in the same order."""
    cdef cnp.npy_intp sizes[3]
    cdef cnp.npy_intp shape[MAX_RANK]
    cdef int order[MAX_RANK]
    cdef bint accumulate = total is not None
    cdef int i
    fold_sizes(x, axis, sizes)
    if not accumulate:
        order_axes(x, order)
        for i in range(cnp.PyArray_NDIM(x)):
            shape[i] = 1 if i == axis else cnp.PyArray_DIM(x, i)
        total = new_array(cnp.PyArray_NDIM(x), shape, order, cnp.PyArray_TYPE(x))
    cdef const real[::1] values = span(x, False)
    cdef real[::1] out = span(total, True)
    require(out.shape[0] == cnp.PyArray_SIZE(total) == sizes[0] * sizes[2] and is_dense(total))
    if out.shape[0]:
        with nogil:
            sum_folded(<real*>values._data, sizes[0], sizes[1], sizes[2], &out[0], factor, accumulate)
    return total
