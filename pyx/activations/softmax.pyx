"""The softmax and its logarithm over the middle axis of (outer, length, inner).

The largest entry is subtracted first, so that no exponential overflows. The loops always run along memory: along each
row where `inner` is 1, and otherwise across a strip of columns. Rows are taken several at a time, so that the
exponential runs over whole vectors, and very short ones are transposed into columns.
"""

cimport numpy as cnp
from cython.parallel cimport prange

from ..arrays cimport empty_like, fold_sizes, same_layout
from ..threads cimport task_size, threads_for
from .common cimport ceil_div, require, round_up
from .elementary cimport exp, log
from .reduction cimport row_sum
from .simd cimport INF, LANES, ONE, flush_denormals, lane_max, larger, load, real, restore_denormals, splat, vec
from .views cimport first_element, readable, repays_views, span, writable

cnp.import_array()

cdef enum:
    BLOCK = 2048  # elements of the rows that are taken together; they stay in the first cache through all the steps
    COLUMNS = 256  # in a strip: several cache lines of each row
    SHORT_ROW = 15  # the longest that is transposed: it would not fill the two vectors that `row_max` works on
    TRANSPOSED = 64  # short rows at a time, a multiple of every vector's length
    MOST_ROWS = BLOCK // (SHORT_ROW + 1)

cdef struct Fold:
    Py_ssize_t outer, length, inner
    Py_ssize_t chunk  # the rows, or else the columns, in one task
    Py_ssize_t tasks
    bint logarithm


cdef inline Py_ssize_t rows_per_block(Py_ssize_t length) noexcept nogil:
    return max(1, BLOCK // length)


cdef Fold plan(Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, bint logarithm) noexcept nogil:
    cdef Py_ssize_t chunk = task_size(rows_per_block(length), outer) if inner == 1 else task_size(COLUMNS, inner)
    cdef Py_ssize_t tasks = ceil_div(outer, chunk) if inner == 1 else outer * ceil_div(inner, chunk)
    return Fold(outer, length, inner, chunk, tasks, logarithm)


cdef inline Py_ssize_t locate(const Fold* fold, Py_ssize_t task, Py_ssize_t* count) noexcept nogil:
    """Return the offset of a task's first element, and set `count` to the number of its rows or columns."""
    if fold.inner == 1:
        count[0] = min(fold.chunk, fold.outer - task * fold.chunk)
        return task * fold.chunk * fold.length
    cdef Py_ssize_t strips = ceil_div(fold.inner, fold.chunk), column = task % strips * fold.chunk
    count[0] = min(fold.chunk, fold.inner - column)
    return task // strips * fold.length * fold.inner + column


cdef inline real row_max(readable x, Py_ssize_t start, Py_ssize_t length) noexcept nogil:
    """The largest entry. It may miss a NaN, which still reaches the softmax through the exponential."""
    cdef real best = -INF
    cdef vec a = splat(-INF), b = splat(-INF)
    cdef Py_ssize_t i, whole = length - length % (2 * LANES)
    if whole:
        for i from start <= i < start + whole by 2 * LANES:
            a = larger(load(&x[i]), a)
            b = larger(load(&x[i + LANES]), b)
        best = lane_max(larger(a, b))
    for i in range(start + whole, start + length):
        best = max(best, x[i])
    return best


cdef inline void long_rows(
    readable x, writable y, Py_ssize_t at, Py_ssize_t rows, Py_ssize_t length, bint logarithm
) noexcept nogil:
    """The softmax of at most one block of rows, each taken along memory."""
    cdef real highest[MOST_ROWS]
    cdef real terms[MOST_ROWS]
    cdef Py_ssize_t i, j
    cdef real top, term
    for i in range(rows):
        top = highest[i] = row_max(x, at + i * length, length)
        for j in range(at + i * length, at + (i + 1) * length):
            y[j] = x[j] - top
    for j in range(at, at + rows * length):
        y[j] = exp(y[j])
    for i in range(rows):
        terms[i] = <real>row_sum(&y[at + i * length], length)
    for i in range(rows):
        terms[i] = log(terms[i]) if logarithm else ONE / terms[i]
    for i in range(rows):
        top, term = highest[i], terms[i]
        for j in range(at + i * length, at + (i + 1) * length):
            y[j] = (x[j] - top) - term if logarithm else y[j] * term


cdef void columns(
    readable x, writable y, Py_ssize_t at, Py_ssize_t length, Py_ssize_t step, Py_ssize_t width, bint logarithm
) noexcept nogil:
    cdef real highest[COLUMNS]
    cdef real terms[COLUMNS]
    cdef double sums[COLUMNS]
    cdef Py_ssize_t i, j, row
    for j in range(width):
        highest[j], sums[j] = -INF, 0
    for i in range(length):
        row = at + i * step
        for j in range(width):
            highest[j] = max(highest[j], x[row + j])
    for i in range(length):
        row = at + i * step
        for j in range(width):
            y[row + j] = exp(x[row + j] - highest[j])
        for j in range(width):
            sums[j] += y[row + j]
    for j in range(width):
        terms[j] = log(<real>sums[j]) if logarithm else ONE / <real>sums[j]
    for i in range(length):
        row = at + i * step
        for j in range(width):
            y[row + j] = (x[row + j] - highest[j]) - terms[j] if logarithm else y[row + j] * terms[j]


cdef inline void short_rows(
    readable x, writable y, Py_ssize_t at, Py_ssize_t rows, Py_ssize_t length, bint logarithm
) noexcept nogil:
    """The softmax of at most TRANSPOSED rows, with one row in each lane. The last is repeated to fill a vector."""
    cdef real given[SHORT_ROW * TRANSPOSED]
    cdef real result[SHORT_ROW * TRANSPOSED]
    cdef Py_ssize_t width = round_up(rows, LANES), i, j
    for i in range(width):
        for j in range(length):
            given[j * TRANSPOSED + i] = x[at + min(i, rows - 1) * length + j]
    columns(<const real*>given, &result[0], 0, length, TRANSPOSED, width, logarithm)
    for i in range(rows):
        for j in range(length):
            y[at + i * length + j] = result[j * TRANSPOSED + i]


cdef void any_rows(
    readable x, writable y, Py_ssize_t at, Py_ssize_t rows, Py_ssize_t length, bint logarithm
) noexcept nogil:
    cdef Py_ssize_t most = TRANSPOSED if length <= SHORT_ROW else rows_per_block(length), top
    for top from 0 <= top < rows by most:
        if length <= SHORT_ROW:
            short_rows(x, y, at + top * length, min(most, rows - top), length, logarithm)
        else:
            long_rows(x, y, at + top * length, min(most, rows - top), length, logarithm)


cdef inline void forward_task(const Fold* fold, readable x, writable y, Py_ssize_t task) noexcept nogil:
    cdef Py_ssize_t count
    cdef Py_ssize_t at = locate(fold, task, &count)
    if fold.inner == 1:
        any_rows(x, y, at, count, fold.length, fold.logarithm)
    else:
        columns(x, y, at, fold.length, fold.inner, count, fold.logarithm)


cdef void run_forward(Fold fold, readable x, writable y) noexcept nogil:
    cdef int threads = threads_for(4.0 * fold.outer * fold.length * fold.inner)
    cdef Py_ssize_t task
    if threads == 1:
        for task in range(fold.tasks):
            forward_task(&fold, x, y, task)
    else:
        for task in prange(fold.tasks, schedule="static", num_threads=threads):
            forward_task(&fold, x, y, task)


cdef void softmax_rows(const real* x, real* y, Py_ssize_t rows, Py_ssize_t length, bint logarithm) noexcept nogil:
    """The softmax of each row of a matrix, on the calling thread. `y` may be `x`, unless `logarithm`."""
    any_rows(x, y, 0, rows, length, logarithm)


cdef void softmax_folded(
    const real* x, real* y, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, bint logarithm
) noexcept nogil:
    """The softmax over the middle axis, in parallel if the array is large. `y` may be `x`, unless `logarithm`."""
    run_forward(plan(outer, length, inner, logarithm), x, y)


cdef inline void gradient_rows(
    readable y, readable dy, writable dx, Py_ssize_t at, Py_ssize_t rows, Py_ssize_t length, bint logarithm
) noexcept nogil:
    cdef Py_ssize_t start, end = at + rows * length, j
    cdef real total
    if logarithm:
        for j in range(at, end):
            dx[j] = exp(y[j])
    else:
        for j in range(at, end):
            dx[j] = y[j] * dy[j]
    for start from at <= start < end by length:
        total = <real>row_sum(&dy[start] if logarithm else <const real*>&dx[start], length)
        for j in range(start, start + length):
            dx[j] = dy[j] - dx[j] * total if logarithm else y[j] * (dy[j] - total)


cdef inline void gradient_columns(
    readable y, readable dy, writable dx, Py_ssize_t at, Py_ssize_t length, Py_ssize_t step, Py_ssize_t width,
    bint logarithm
) noexcept nogil:
    cdef double sums[COLUMNS]
    cdef Py_ssize_t i, j, row
    for j in range(width):
        sums[j] = 0
    for i in range(length):
        row = at + i * step
        for j in range(width):
            sums[j] += dy[row + j] * (ONE if logarithm else y[row + j])
    for i in range(length):
        row = at + i * step
        if logarithm:
            for j in range(width):
                dx[row + j] = dy[row + j] - exp(y[row + j]) * <real>sums[j]
        else:
            for j in range(width):
                dx[row + j] = y[row + j] * (dy[row + j] - <real>sums[j])


cdef void backward_tasks(
    const Fold* fold, readable y, readable dy, writable dx, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    cdef Py_ssize_t task, at, count
    cdef unsigned state = flush_denormals()  # a confident model's other probabilities are that small
    for task in range(first, end):
        at = locate(fold, task, &count)
        if fold.inner == 1:
            gradient_rows(y, dy, dx, at, count, fold.length, fold.logarithm)
        else:
            gradient_columns(y, dy, dx, at, fold.length, fold.inner, count, fold.logarithm)
    restore_denormals(state)


cdef void run_backward(Fold fold, readable y, readable dy, writable dx) noexcept:
    cdef int threads = threads_for(2.0 * fold.outer * fold.length * fold.inner), thread
    with nogil:
        if threads == 1:
            backward_tasks(&fold, y, dy, dx, 0, fold.tasks)
        else:
            for thread in prange(threads, num_threads=threads):
                backward_tasks(&fold, y, dy, dx, fold.tasks * thread // threads, fold.tasks * (thread + 1) // threads)


cdef void forward_views(Fold fold, const real[::1] x, real[::1] y) noexcept:
    with nogil:
        run_forward(fold, x, y)


cdef void backward_views(Fold fold, const real[::1] y, const real[::1] dy, real[::1] dx) noexcept:
    run_backward(fold, y, dy, dx)


def forward(cnp.ndarray scores not None, int axis, bint logarithm):
    """The softmax, or its logarithm, along one axis of a dense array."""
    cdef cnp.npy_intp sizes[3]
    fold_sizes(scores, axis, sizes)
    result = empty_like(scores)
    cdef const real* x = first_element(scores, False)
    cdef real* y = first_element(result, True)
    if cnp.PyArray_SIZE(scores) == 0:
        return result
    cdef Fold fold = plan(sizes[0], sizes[1], sizes[2], logarithm)
    if repays_views(cnp.PyArray_SIZE(scores)):
        forward_views(fold, span(scores, False), span(result, True))
    else:
        with nogil:
            run_forward(fold, x, y)
    return result


def backward(cnp.ndarray output not None, cnp.ndarray gradient not None, int axis, bint logarithm):
    """The gradient of `forward`. `output` and `gradient` are dense, with the same layout."""
    cdef cnp.npy_intp sizes[3]
    require(same_layout(output, gradient))
    fold_sizes(output, axis, sizes)
    result = empty_like(output)
    cdef const real* y = first_element(output, False)
    cdef const real* dy = first_element(gradient, False)
    if cnp.PyArray_SIZE(output) == 0:
        return result
    cdef Fold fold = plan(sizes[0], sizes[1], sizes[2], logarithm)
    if repays_views(cnp.PyArray_SIZE(output)):
        backward_views(fold, span(output, False), span(gradient, False), span(result, True))
    else:
        run_backward(fold, y, dy, first_element(result, True))
    return result
