"""Sums over the middle axis of (outer, length, inner). The work is cut up by shape alone, never by thread count."""

from cython.parallel cimport prange

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport ceil_div, require
from .simd cimport ZERO, real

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


cdef void column_sums(const real* x, Py_ssize_t rows, Py_ssize_t step, Py_ssize_t width, double* totals) noexcept nogil:
    cdef real recent[STRIP]
    cdef Py_ssize_t row = 0, end, j
    cdef const real* top
    for j in range(width):
        totals[j] = 0
    while row < rows:
        end = min(rows, row + ROWS_BEFORE_WIDENING)
        for j in range(width):
            recent[j] = ZERO
        while row + 4 <= end:
            top = x + row * step
            for j in range(width):
                recent[j] += (top[j] + top[step + j]) + (top[2 * step + j] + top[3 * step + j])
            row += 4
        while row < end:
            for j in range(width):
                recent[j] += x[row * step + j]
            row += 1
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
        job.pieces = max(1, min(<Py_ssize_t>TASKS, length // 32, length * inner // SMALLEST_PIECE))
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


def sum_axis(const real[:, :, ::1] x, real[:, :, ::1] out, double factor, bint accumulate):
    """out = factor * x.sum(axis=1), or += that. `out` has the same number of elements, in the same order."""
    cdef Py_ssize_t results = x.shape[0] * x.shape[2]
    require(out.shape[0] * out.shape[1] * out.shape[2] == results)
    if results:
        with nogil:
            sum_folded(<real*>x._data, x.shape[0], x.shape[1], x.shape[2], &out[0, 0, 0], factor, accumulate)
