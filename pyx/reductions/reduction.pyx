"""Sums over the middle axis of (outer, length, inner), cut up by shape and not by thread count, and their gradient."""

cimport numpy as cnp
from cython.parallel cimport prange

from ..arrays cimport MAX_RANK, empty_like, fold_sizes, is_dense, order_axes
from ..memory cimport acquire, new_array, release
from ..threads cimport threads_for
from .common cimport STREAMING_BYTES, STREAMING_PIECE, ceil_div, require
from .simd cimport LANES, ZERO, load, load_some, real, store, store_some, stream, stream_fence, vec
from .views cimport first_element, span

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


cdef inline void add_rows(
    const real* x, Py_ssize_t rows, Py_ssize_t step, Py_ssize_t width, real* recent
) noexcept nogil:
    cdef Py_ssize_t wide = width - width % (4 * LANES), whole = width - width % LANES, row, j
    cdef vec rest = load_some(recent + whole, width - whole)
    for j from 0 <= j < wide by 4 * LANES:
        add_columns(4, x + j, rows, step, recent + j)
    for j from wide <= j < whole by LANES:
        add_columns(1, x + j, rows, step, recent + j)
    if whole < width:
        for row in range(rows):
            rest += load_some(x + row * step + whole, width - whole)
        store_some(recent + whole, rest, width - whole)


cdef void column_sums(const real* x, Py_ssize_t rows, Py_ssize_t step, Py_ssize_t width, double* totals) noexcept nogil:
    cdef real recent[STRIP]
    cdef Py_ssize_t start, count, apart, top, j
    for j in range(width):
        totals[j] = 0
    for start from 0 <= start < rows by ROWS_BEFORE_WIDENING:
        count = min(<Py_ssize_t>ROWS_BEFORE_WIDENING, rows - start)
        for j in range(width):
            recent[j] = ZERO
        # Long rows are read as four streams that lie far apart, which the prefetcher can follow.
        apart = count // 4 if width * sizeof(real) > 512 else 0
        for top in range(start, start + apart):
            add_rows(x + top * step, 4, apart * step, width, recent)
        if count > 4 * apart:
            add_rows(x + (start + 4 * apart) * step, count - 4 * apart, step, width, recent)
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
    cdef int threads = threads_for(1.5 * size), thread  # what was written in parallel lies in several cores' caches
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


cdef cnp.ndarray empty_sum(cnp.ndarray x, int axis, bint keep):
    """An array for the sums, in the memory order of x, with or without a size of 1 for `axis`."""
    cdef cnp.npy_intp shape[MAX_RANK]
    cdef int order[MAX_RANK]
    cdef int rank = 0, i
    order_axes(x, order)
    for i in range(cnp.PyArray_NDIM(x)):
        if keep or order[i] != axis:
            order[rank] = order[i] - (not keep and order[i] > axis)
            rank += 1
        if keep or i != axis:
            shape[i - (not keep and i > axis)] = 1 if i == axis else cnp.PyArray_DIM(x, i)
    return new_array(rank, shape, order, cnp.PyArray_TYPE(x))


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
    if cnp.PyArray_SIZE(x) >= SMALLEST_PIECE:
        with nogil:
            sum_folded(values, sizes[0], sizes[1], sizes[2], out, factor, accumulate)
    elif sizes[0] * sizes[2]:
        sum_folded(values, sizes[0], sizes[1], sizes[2], out, factor, accumulate)
    return total


cdef void spread_range(
    const real[::1] dy, real factor, const cnp.npy_intp* sizes, real[::1] dx, Py_ssize_t at, Py_ssize_t end
) noexcept nogil:
    cdef real buffer[STREAMING_PIECE]
    cdef bint streaming = dx.shape[0] * sizeof(real) >= STREAMING_BYTES, repeats = sizes[2] == 1
    # A run is a row of dy or, if those have one element, its repeats.
    cdef Py_ssize_t run = sizes[1] if repeats else sizes[2], runs = 1 if repeats else sizes[1]
    cdef Py_ssize_t outer = at // run // runs, left = runs - at // run % runs, j = at % run, count, i
    cdef const real* source
    cdef real* target
    cdef real value
    while at < end:
        count = min(run - j, end - at, <Py_ssize_t>STREAMING_PIECE if streaming else run)
        target = &buffer[0] if streaming else &dx[at]
        if repeats:
            value = dy[outer] * factor
            for i in range(count):
                target[i] = value
        else:
            source = &dy[outer * run + j]
            for i in range(count):
                target[i] = source[i] * factor
        if streaming:
            stream(&dx[at], buffer, count)
        at, j = at + count, j + count
        if j == run:
            j, left = 0, left - 1
            if not left:
                outer, left = outer + 1, runs
    if streaming:
        stream_fence()


def spread(cnp.ndarray dy not None, int axis, real factor, cnp.ndarray x not None):
    """The gradient of `sum_axis`: factor * dy, repeated along `axis` to the shape of x. Both are in C order."""
    cdef cnp.npy_intp sizes[3]
    fold_sizes(x, axis, sizes)
    require(cnp.PyArray_IS_C_CONTIGUOUS(x) and cnp.PyArray_IS_C_CONTIGUOUS(dy))
    require(cnp.PyArray_SIZE(dy) == sizes[0] * sizes[2])
    result = empty_like(x)
    cdef const real[::1] source = span(dy, False)
    cdef real[::1] dx = span(result, True)
    cdef Py_ssize_t size = dx.shape[0]
    cdef int threads = threads_for(size // 2), thread
    if size >= SMALLEST_PIECE:
        for thread in prange(threads, nogil=True, num_threads=threads):
            spread_range(source, factor, sizes, dx, size * thread // threads, size * (thread + 1) // threads)
    elif size:
        spread_range(source, factor, sizes, dx, 0, size)
    return result
