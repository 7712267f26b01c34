"""Sums over the middle axis of (outer, length, inner), and their gradient.

Terms are added in `real` for a short stretch, and the stretches' totals in float64, so that long sums stay accurate.
A task is one strip of columns at one outer position. Where that gives too few tasks, the summed axis is cut into pieces
too, whose sums are added in order at the end. The cuts depend on the shape alone, so any thread count gives the same
bits.
"""

cimport numpy as cnp
from cython.parallel cimport prange

from ..arrays cimport MAX_RANK, empty_like, fold_sizes, is_dense, order_axes
from ..memory cimport acquire, new_array, release
from ..threads cimport task_size, threads_for
from .common cimport STREAMING_BYTES, STREAMING_PIECE, ceil_div, require
from .simd cimport LANES, ZERO, load, load_some, real, store, store_some, stream, stream_fence, vec
from .views cimport first_element, readable, repays_views, span, writable

cnp.import_array()

cdef enum:
    STRIP = 4096  # columns summed together: whole pages of each row, yet their sums take at most half a small stack
    ROWS_BEFORE_WIDENING = 64  # the rounding error of a sum in `real` grows with its length
    STREAMS = 4  # long rows are read as this many streams that lie far apart, which the prefetcher can follow
    LONG_ROW_BYTES = 512
    ENOUGH_TASKS = 16  # to keep the threads of a usual machine evenly busy
    SMALLEST_PIECE = 16384  # elements; less is not worth a task of its own, nor giving up the GIL for

cdef struct Sum:
    Py_ssize_t length, inner, strip_width, strips, pieces
    double* partial  # (outer, pieces, inner), where there are several pieces
    double factor
    bint accumulate


cdef inline void add_columns(
    int vectors, readable x, Py_ssize_t at, Py_ssize_t rows, Py_ssize_t step, real* recent
) noexcept nogil:
    cdef vec sums[4]
    cdef Py_ssize_t row
    cdef int v
    for v in range(vectors):
        sums[v] = load(recent + v * LANES)
    for row in range(rows):
        for v in range(vectors):
            sums[v] += load(&x[at + row * step + v * LANES])
    for v in range(vectors):
        store(recent + v * LANES, sums[v])


cdef inline void add_rows(
    readable x, Py_ssize_t at, Py_ssize_t rows, Py_ssize_t step, Py_ssize_t width, real* recent
) noexcept nogil:
    cdef Py_ssize_t wide = width - width % (4 * LANES), whole = width - width % LANES, row, j
    cdef vec rest = load_some(recent + whole, width - whole)
    for j from 0 <= j < wide by 4 * LANES:
        add_columns(4, x, at + j, rows, step, recent + j)
    for j from wide <= j < whole by LANES:
        add_columns(1, x, at + j, rows, step, recent + j)
    if whole < width:
        for row in range(rows):
            rest += load_some(&x[at + row * step + whole], width - whole)
        store_some(recent + whole, rest, width - whole)


cdef inline void column_sums(
    readable x, Py_ssize_t at, Py_ssize_t rows, Py_ssize_t step, Py_ssize_t width, real* recent, double* totals
) noexcept nogil:
    cdef Py_ssize_t start, count, apart, top, j
    for j in range(width):
        totals[j] = 0
    for start from 0 <= start < rows by ROWS_BEFORE_WIDENING:
        count = min(<Py_ssize_t>ROWS_BEFORE_WIDENING, rows - start)
        for j in range(width):
            recent[j] = ZERO
        apart = count // STREAMS if width * sizeof(real) > LONG_ROW_BYTES else 0
        for top in range(start, start + apart):
            add_rows(x, at + top * step, STREAMS, apart * step, width, recent)
        if count > STREAMS * apart:
            add_rows(x, at + (start + STREAMS * apart) * step, count - STREAMS * apart, step, width, recent)
        for j in range(width):
            totals[j] += recent[j]


cdef inline void write_sums(
    const Sum* job, const double* totals, writable out, Py_ssize_t at, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        out[at + j] = <real>(job.factor * totals[j]) + (out[at + j] if job.accumulate else ZERO)


cdef void run_tasks(const Sum* job, readable x, writable out, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef real recent[STRIP]
    cdef double own_totals[STRIP]
    cdef double* totals = own_totals
    cdef Py_ssize_t task, outer, piece, column, width, top, rows, at
    if job.inner == 1 and job.pieces == 1:
        for task in range(first, end):
            totals[0] = row_sum(&x[task * job.length], job.length) if job.length else 0
            write_sums(job, totals, out, task, 1)
        return
    for task in range(first, end):
        outer, piece = task // job.strips // job.pieces, task // job.strips % job.pieces
        column, top = task % job.strips * job.strip_width, job.length * piece // job.pieces
        width, rows = min(job.strip_width, job.inner - column), job.length * (piece + 1) // job.pieces - top
        at = (outer * job.length + top) * job.inner + column
        if job.pieces > 1:
            totals = job.partial + (outer * job.pieces + piece) * job.inner + column
        if job.inner == 1:
            totals[0] = row_sum(&x[at], rows)
        else:
            column_sums(x, at, rows, job.inner, width, recent, totals)
        if job.pieces == 1:
            write_sums(job, totals, out, outer * job.inner + column, width)


cdef int sum_middle_axis(
    readable x, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, writable out, double factor, bint accumulate
) except -1 nogil:
    cdef Py_ssize_t width = task_size(STRIP, inner), i, piece, j
    cdef Sum job = Sum(length, inner, width, ceil_div(inner, width), 1, NULL, factor, accumulate)
    # Threads pay off early here: an input that was written in parallel lies in several cores' caches.
    cdef int threads = threads_for(1.5 * outer * length * inner), thread
    cdef double* totals
    if 0 < outer * ceil_div(inner, STRIP) < ENOUGH_TASKS:
        job.pieces = min(<Py_ssize_t>ENOUGH_TASKS, length // ROWS_BEFORE_WIDENING, length * inner // SMALLEST_PIECE)
        job.pieces = max(job.pieces, 1)
    if job.pieces > 1:
        job.partial = <double*>acquire(outer * job.pieces * inner, sizeof(double))
    cdef Py_ssize_t tasks = outer * job.pieces * job.strips
    if threads == 1:
        run_tasks(&job, x, out, 0, tasks)
    else:
        for thread in prange(threads, num_threads=threads):
            run_tasks(&job, x, out, tasks * thread // threads, tasks * (thread + 1) // threads)
    if job.pieces > 1:
        for i in range(outer):
            totals = job.partial + i * job.pieces * inner
            for piece in range(1, job.pieces):
                for j in range(inner):
                    totals[j] += totals[piece * inner + j]
            write_sums(&job, totals, out, i * inner, inner)
        release(job.partial)
    return 0


cdef int sum_folded(
    const real* x, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, real* out, double factor, bint accumulate
) except -1 nogil:
    return sum_middle_axis(x, outer, length, inner, out, factor, accumulate)


cdef cnp.ndarray empty_sum(cnp.ndarray x, int axis, bint keep):
    """An array for the sums, in the memory order of x, with or without a size of 1 for `axis`."""
    cdef cnp.npy_intp shape[MAX_RANK]
    cdef int order[MAX_RANK]
    cdef int rank = 0, i
    cdef int moved = 0 if keep else 1  # how far the later axes move up
    order_axes(x, order)
    for i in range(cnp.PyArray_NDIM(x)):
        if keep or order[i] != axis:
            order[rank] = order[i] - moved if order[i] > axis else order[i]
            rank += 1
        if keep or i != axis:
            shape[i - moved if i > axis else i] = 1 if i == axis else cnp.PyArray_DIM(x, i)
    return new_array(rank, shape, order, cnp.PyArray_TYPE(x))


cdef int sum_views(
    const real[::1] x, const cnp.npy_intp* sizes, real[::1] out, double factor, bint accumulate
) except -1:
    with nogil:
        return sum_middle_axis(x, sizes[0], sizes[1], sizes[2], out, factor, accumulate)


def sum_axis(cnp.ndarray x not None, int axis, double factor, bint keep, cnp.ndarray total=None):
    """factor * x.sum(axis, keepdims=keep) of a dense x; or add that to `total`, which is dense in the same order."""
    cdef cnp.npy_intp sizes[3]
    cdef bint accumulate = total is not None
    fold_sizes(x, axis, sizes)
    if not accumulate:
        total = empty_sum(x, axis, keep)
    cdef const real* values = first_element(x, False)
    cdef real* out = first_element(total, True)
    require(cnp.PyArray_SIZE(total) == sizes[0] * sizes[2] and is_dense(total))
    if repays_views(cnp.PyArray_SIZE(x)):
        sum_views(span(x, False), sizes, span(total, True), factor, accumulate)
    elif cnp.PyArray_SIZE(x) >= SMALLEST_PIECE:
        with nogil:
            sum_folded(values, sizes[0], sizes[1], sizes[2], out, factor, accumulate)
    else:
        sum_folded(values, sizes[0], sizes[1], sizes[2], out, factor, accumulate)
    return total


cdef inline void write_run(
    readable dy, Py_ssize_t source, bint repeats, real factor, writable dx, Py_ssize_t at, Py_ssize_t count
) noexcept nogil:
    """factor * the elements of dy from `source` on or, if `repeats`, that one element again and again."""
    cdef real value = dy[source] * factor
    cdef Py_ssize_t i
    if repeats:
        for i in range(count):
            dx[at + i] = value
    else:
        for i in range(count):
            dx[at + i] = dy[source + i] * factor


cdef void spread_range(
    readable dy, real factor, const cnp.npy_intp* sizes, writable dx, Py_ssize_t at, Py_ssize_t end
) noexcept nogil:
    cdef real buffer[STREAMING_PIECE]
    cdef bint streaming = sizes[0] * sizes[1] * sizes[2] * sizeof(real) >= STREAMING_BYTES, repeats = sizes[2] == 1
    # dx is made of runs: each is a row of dy or, if those have one element, all the repeats of that element.
    cdef Py_ssize_t run = sizes[1] if repeats else sizes[2], runs_per_row = 1 if repeats else sizes[1]
    cdef Py_ssize_t row = at // run // runs_per_row, runs_left = runs_per_row - at // run % runs_per_row
    cdef Py_ssize_t done = at % run, count, source
    while at < end:
        count, source = min(run - done, end - at), row if repeats else row * run + done
        if streaming:
            count = min(count, <Py_ssize_t>STREAMING_PIECE)
            write_run(dy, source, repeats, factor, &buffer[0], 0, count)
            stream(&dx[at], buffer, count)
        else:
            write_run(dy, source, repeats, factor, dx, at, count)
        at, done = at + count, done + count
        if done == run:
            done, runs_left = 0, runs_left - 1
            if not runs_left:
                row, runs_left = row + 1, runs_per_row
    if streaming:
        stream_fence()


cdef void spread_all(readable dy, real factor, const cnp.npy_intp* sizes, writable dx) noexcept:
    cdef Py_ssize_t size = sizes[0] * sizes[1] * sizes[2]
    cdef int threads = threads_for(size // 2), thread
    if threads > 1 or size >= SMALLEST_PIECE:
        for thread in prange(threads, nogil=True, num_threads=threads):
            spread_range(dy, factor, sizes, dx, size * thread // threads, size * (thread + 1) // threads)
    else:
        spread_range(dy, factor, sizes, dx, 0, size)


def spread(cnp.ndarray dy not None, int axis, real factor, cnp.ndarray x not None):
    """The gradient of `sum_axis`: factor * dy, repeated along `axis` to the shape of x. Both are in C order."""
    cdef cnp.npy_intp sizes[3]
    cdef const real[::1] source
    fold_sizes(x, axis, sizes)
    require(cnp.PyArray_IS_C_CONTIGUOUS(x) and cnp.PyArray_IS_C_CONTIGUOUS(dy))
    require(cnp.PyArray_SIZE(dy) == sizes[0] * sizes[2])
    dx = empty_like(x)
    if cnp.PyArray_SIZE(x) == 0:
        return dx
    if repays_views(cnp.PyArray_SIZE(x)):
        source = span(dy, False)
        spread_all(source, factor, sizes, span(dx, True))
    else:
        spread_all(<const real*>first_element(dy, False), factor, sizes, first_element(dx, True))
    return dx
