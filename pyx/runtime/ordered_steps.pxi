# Steps that take numbers one after another: running sums, the largest few, and updates at given rows.
#
# They exist for int64 and the two float types. The planner converts other types to int64 and back.

from libc.stdint cimport INT32_MAX

ctypedef fused number:
    int64_t
    float
    double

cdef enum:
    RUNNING_STRIP = 256  # columns in one task, whose running results stay in the first-level cache


cdef ElementType number_type(Tensor tensor) except *:
    cdef ElementType kind = TYPES.index(tensor.dtype.str[1:])
    if kind < INT64:
        raise ValueError(f"expected int64 or floats, got {tensor.dtype}")
    return kind


cdef inline double of_floats(TypedFunction function, double a, double b) noexcept nogil:
    """The sum, product, maximum or minimum of two numbers. The last two give NaN if either is NaN."""
    if function == ADD or function == MULTIPLY:
        return a + b if function == ADD else a * b
    return b if b != b or (b > a if function == MAXIMUM else b < a) else a


cdef class AlongMiddle(Step):
    """From a dense (outer, length, inner) to a dense (outer, kept, inner)."""

    cdef Address source, target
    cdef Py_ssize_t outer, length, inner, kept
    cdef ElementType kind

    cdef int connect(self, Tensor x, Tensor y, tuple sides, Py_ssize_t itemsize) except -1:
        self.outer, self.length, self.inner = sides
        self.kind, self.kept = number_type(x), y.size // max(self.outer * self.inner, 1)
        if min(sides) < 1 or not 0 < self.kept <= self.length:
            raise ValueError(f"cannot get {y.shape} from {sides}")
        self.source = x.contiguous(self.outer * self.length * self.inner, x.dtype.itemsize)
        self.target = y.contiguous(self.outer * self.kept * self.inner, itemsize)
        return 0


cdef void accumulate_strip(Accumulate step, const number* x, number* y, Py_ssize_t width) noexcept nogil:
    cdef Wide totals[RUNNING_STRIP]
    cdef Py_ssize_t inner = step.inner, y_step = inner if step.kept > 1 else 0, i, j
    cdef TypedFunction function = step.function
    for i in range(step.length):
        for j in range(width):
            if number is int64_t:
                totals[j].whole = of_integers(function, totals[j].whole, x[i * inner + j]) if i else x[j]
                y[i * y_step + j] = totals[j].whole
            else:
                totals[j].real = of_floats(function, totals[j].real, x[i * inner + j]) if i else x[j]
                y[i * y_step + j] = <number>totals[j].real


@cython.final
cdef class Accumulate(AlongMiddle):
    """Running results of "add", "multiply", "maximum" or "minimum", in 64 bits: all of them, or the last alone."""

    cdef TypedFunction function

    def __init__(self, str function, Tensor x not None, Tensor y not None, tuple sides not None):
        self.connect(x, y, sides, x.dtype.itemsize)
        self.function = _FUNCTIONS.index(function)
        if self.kept not in (1, self.length) or self.function not in (ADD, MULTIPLY, MAXIMUM, MINIMUM):
            raise ValueError(f"cannot {function} along {sides} into {y.shape}")

    cdef int run(self, char** buffers) except -1 nogil:
        cdef char* x = locate(self.source, buffers)
        cdef char* y = locate(self.target, buffers)
        cdef Py_ssize_t strips = (self.inner - 1) // RUNNING_STRIP + 1, task, column, width, at, to
        cdef int threads = threads_for(4.0 * self.outer * self.length * self.inner)
        for task in prange(self.outer * strips, schedule="static", num_threads=threads):
            column = task % strips * RUNNING_STRIP
            width = min(<Py_ssize_t>RUNNING_STRIP, self.inner - column)
            at = task // strips * self.length * self.inner + column
            to = task // strips * self.kept * self.inner + column
            if self.kind == INT64:
                accumulate_strip(self, <int64_t*>x + at, <int64_t*>y + to, width)
            elif self.kind == FLOAT32:
                accumulate_strip(self, <float*>x + at, <float*>y + to, width)
            else:
                accumulate_strip(self, <double*>x + at, <double*>y + to, width)
        return 0


cdef inline bint beats(number a, number b, bint largest) noexcept nogil:
    if number is int64_t:
        return a > b if largest else a < b
    else:
        return (not (a <= b if largest else a >= b)) & (b == b)  # so NaN beats any number


cdef inline bint precedes(const number* x, Py_ssize_t step, int64_t i, int64_t j, bint largest) noexcept nogil:
    return not beats(x[j * step], x[i * step], largest) if i < j else beats(x[i * step], x[j * step], largest)


cdef void sink(
    const number* x, int64_t* heap, Py_ssize_t step, Py_ssize_t size, Py_ssize_t place, int64_t index, bint largest
) noexcept nogil:
    """Put `index` at `place` or below it, in a heap whose root is the entry that ranks last."""
    cdef Py_ssize_t child = 2 * place + 1
    while child < size:
        if child + 1 < size and precedes(x, step, heap[child * step], heap[(child + 1) * step], largest):
            child += 1
        if not precedes(x, step, index, heap[child * step], largest):
            break
        heap[place * step] = heap[child * step]
        place, child = child, 2 * child + 1
    heap[place * step] = index


cdef void rank_line(
    const number* x, int64_t* heap, Py_ssize_t step, Py_ssize_t length, Py_ssize_t count, bint largest
) noexcept nogil:
    """The result holds the best so far as a heap, and is sorted in place at the end."""
    cdef Py_ssize_t i
    cdef int64_t index
    for i in reversed(range(count)):
        sink(x, heap, step, count, i, i, largest)
    cdef number last = x[heap[0] * step]
    for i in range(count, length):
        if beats(x[i * step], last, largest):
            sink(x, heap, step, count, 0, i, largest)
            last = x[heap[0] * step]
    for i in reversed(range(1, count)):
        index, heap[i * step] = heap[i * step], heap[0]
        sink(x, heap, step, i, 0, index, largest)


cdef void best_of_strip(Rank step, const number* x, int64_t* y, Py_ssize_t width) noexcept nogil:
    """The one best entry of each of `width` neighbouring columns, without branches."""
    cdef number best[RUNNING_STRIP]
    cdef int32_t places[RUNNING_STRIP]
    cdef Py_ssize_t inner = step.inner, j
    cdef int32_t i, is_better
    cdef bint largest = step.largest
    cdef number entry
    for j in range(width):
        best[j], places[j] = x[j], 0
    for i in range(1, <int32_t>step.length):
        for j in range(width):
            entry = x[i * inner + j]
            is_better = beats(entry, best[j], largest)
            best[j] = entry if is_better else best[j]
            places[j] += (i - places[j]) & -is_better
    for j in range(width):
        y[j] = places[j]


cdef inline void rank_lines(Rank step, const number* x, int64_t* y, Py_ssize_t width) noexcept nogil:
    if width > 1:
        best_of_strip(step, x, y, width)
    else:
        rank_line(x, y, step.inner, step.length, step.kept, step.largest)


@cython.final
cdef class Rank(AlongMiddle):
    """The positions of the `largest` or smallest entries, in order. Of equal ones the earlier comes first."""

    cdef bint largest

    def __init__(self, Tensor x not None, Tensor y not None, tuple sides not None, largest):
        self.connect(x, y, sides, sizeof(int64_t))
        self.largest = largest

    cdef int run(self, char** buffers) except -1 nogil:
        cdef char* x = locate(self.source, buffers)
        cdef int64_t* y = <int64_t*>locate(self.target, buffers)
        cdef Py_ssize_t length = self.length, inner = self.inner, count = self.kept, task, column, width, at, to
        cdef Py_ssize_t strip = RUNNING_STRIP if count == 1 and length <= INT32_MAX else 1
        cdef Py_ssize_t strips = (inner - 1) // strip + 1
        cdef int threads = threads_for(4.0 * self.outer * length * inner)
        for task in prange(self.outer * strips, schedule="static", num_threads=threads):
            column = task % strips * strip
            width = min(strip, inner - column)
            at, to = task // strips * length * inner + column, task // strips * count * inner + column
            if self.kind == INT64:
                rank_lines(self, <int64_t*>x + at, y + to, width)
            elif self.kind == FLOAT32:
                rank_lines(self, <float*>x + at, y + to, width)
            else:
                rank_lines(self, <double*>x + at, y + to, width)
        return 0


cdef void update_row(TypedFunction function, number* y, const number* updates, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(width):
        if number is int64_t:
            y[j] = of_integers(function, y[j], updates[j])
        else:
            y[j] = <number>of_floats(function, y[j], updates[j])


@cython.final
cdef class Scatter(Step):
    """Combine each row of `updates` with a row of `y`, in place. Without a `function` they replace it, in any type."""

    cdef Address indices, updates, target
    cdef Py_ssize_t count, length, width, row_bytes
    cdef TypedFunction function
    cdef ElementType kind

    def __init__(self, str function, Tensor indices not None, Tensor updates not None, Tensor y not None):
        self.count, self.length = indices.size, y.shape[0]
        self.width = y.size // max(self.length, 1)
        self.row_bytes = self.width * y.dtype.itemsize
        self.indices = indices.contiguous(self.count, sizeof(int64_t))
        self.updates = updates.contiguous(self.count * self.width, y.dtype.itemsize)
        self.target = y.contiguous(y.size, y.dtype.itemsize)
        if function is not None:
            self.function, self.kind = _FUNCTIONS.index(function), number_type(y)
        if self.function not in (CAST, ADD, MULTIPLY, MAXIMUM, MINIMUM):
            raise ValueError(f"cannot scatter with {function}")

    cdef int run(self, char** buffers) except -1 nogil:
        cdef const int64_t* indices = <int64_t*>locate(self.indices, buffers)
        cdef char* update
        cdef char* row
        cdef Py_ssize_t i
        check_indices(indices, self.count, self.length)
        for i in range(self.count):  # on one thread, since a row may come up twice
            row = locate(self.target, buffers) + from_start(indices[i], self.length) * self.row_bytes
            update = locate(self.updates, buffers) + i * self.row_bytes
            if self.function == CAST:
                copy_bytes(row, update, self.row_bytes)
            elif self.kind == INT64:
                update_row(self.function, <int64_t*>row, <int64_t*>update, self.width)
            elif self.kind == FLOAT32:
                update_row(self.function, <float*>row, <float*>update, self.width)
            else:
                update_row(self.function, <double*>row, <double*>update, self.width)
        return 0
