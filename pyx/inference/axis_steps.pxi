# Steps that work along one axis of a dense tensor, which they see as (outer, length, inner).

from .feature_norm cimport normalize_groups, normalize_rows
from .reduction cimport sum_folded
from .selection cimport extreme_folded
from .simd cimport transpose_4x4
from .softmax cimport softmax_folded

cdef enum:
    TRANSPOSE_SIDE = 256  # of the square that one task transposes: it and its image fit the second-level cache


cdef class AlongAxis(Step):
    cdef Address source, target
    cdef Py_ssize_t outer, length, inner

    cdef int connect(self, Tensor x, Tensor y, tuple sides, bint reduces) except -1:
        self.outer, self.length, self.inner = sides
        require(x is not None and y is not None and min(sides) > 0)
        self.source = block_of(x, self.outer * self.length * self.inner)
        self.target = block_of(y, self.outer * self.inner * (1 if reduces else self.length))
        return 0


@cython.final
cdef class Softmax(AlongAxis):
    cdef bint logarithm

    def __init__(self, x, y, sides, logarithm):
        self.connect(x, y, sides, False)
        self.logarithm = logarithm

    cdef int run(self, char** buffers) except -1 nogil:
        cdef real* y = floats(self.target, buffers)
        softmax_folded(floats(self.source, buffers), y, self.outer, self.length, self.inner, self.logarithm)
        return 0


@cython.final
cdef class Sum(AlongAxis):
    cdef double factor

    def __init__(self, x, y, sides, factor):
        self.connect(x, y, sides, True)
        self.factor = factor

    cdef int run(self, char** buffers) except -1 nogil:
        cdef real* y = floats(self.target, buffers)
        return sum_folded(floats(self.source, buffers), self.outer, self.length, self.inner, y, self.factor, False)


@cython.final
cdef class Extreme(AlongAxis):
    """The maximum for a `sign` of 1, and the minimum for -1."""

    cdef real sign

    def __init__(self, x, y, sides, sign):
        self.connect(x, y, sides, True)
        self.sign = sign

    cdef int run(self, char** buffers) except -1 nogil:
        cdef real* y = floats(self.target, buffers)
        extreme_folded(floats(self.source, buffers), self.outer, self.length, self.inner, y, self.sign)
        return 0


cdef class Normalization(AlongAxis):
    cdef Address weight, bias
    cdef real eps


@cython.final
cdef class NormalizeRows(Normalization):
    """Layer normalisation of each row or, unless `centred`, RMS normalisation. `bias` may be None."""

    cdef bint centred

    def __init__(self, Tensor x not None, y, Tensor weight not None, bias, eps, centred):
        self.connect(x, y, (x.size // weight.size, weight.size, 1), False)
        self.weight, self.bias = block_of(weight, self.length), block_of(bias, self.length)
        self.eps, self.centred = eps, centred

    cdef int run(self, char** buffers) except -1 nogil:
        normalize_rows(
            floats(self.source, buffers), floats(self.target, buffers), self.outer, self.length,
            floats(self.weight, buffers), floats(self.bias, buffers), self.eps, self.centred,
        )
        return 0


@cython.final
cdef class NormalizeGroups(Normalization):
    """Group normalisation. `sides` are (samples, channels, positions), channels-last unless `planar`."""

    cdef Py_ssize_t groups
    cdef bint planar

    def __init__(self, x, y, sides, Tensor weight not None, Tensor bias not None, eps, groups, planar):
        self.connect(x, y, sides, False)
        self.weight, self.bias = block_of(weight, self.length), block_of(bias, self.length)
        self.eps, self.groups, self.planar = eps, groups, planar
        require(groups > 0 and self.length % groups == 0)

    cdef int run(self, char** buffers) except -1 nogil:
        return normalize_groups(
            floats(self.source, buffers), floats(self.target, buffers), self.outer, self.length, self.inner,
            self.groups, floats(self.weight, buffers), floats(self.bias, buffers), self.eps, self.planar,
        )


cdef void transpose_block(
    const real* x, Py_ssize_t x_step, real* y, Py_ssize_t y_step, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    cdef Py_ssize_t whole_rows = rows - rows % 4, whole_columns = columns - columns % 4, i, j
    if rows == y_step == 3:  # a picture's colours: with the count known, the compiler interleaves whole vectors
        for j in range(columns):
            for i in range(3):
                y[3 * j + i] = x[i * x_step + j]
        return
    for i in range(0, whole_rows, 4):
        for j in range(0, whole_columns, 4):
            transpose_4x4(x + i * x_step + j, x_step, y + j * y_step + i, y_step)
    for i in range(rows):
        for j in range(whole_columns if i < whole_rows else 0, columns):
            y[j * y_step + i] = x[i * x_step + j]


@cython.final
cdef class Transpose(AlongAxis):
    """Swaps the last two axes, which gives (outer, inner, length)."""

    def __init__(self, x, y, sides):
        self.connect(x, y, sides, False)

    cdef int run(self, char** buffers) except -1 nogil:
        cdef Py_ssize_t rows = self.length, columns = self.inner, size = rows * columns, side = TRANSPOSE_SIDE
        cdef Py_ssize_t down = ceil_div(rows, side), across = ceil_div(columns, side), task, image, top, left
        cdef const real* x = floats(self.source, buffers)
        cdef real* y = floats(self.target, buffers)
        cdef int threads = threads_for(2 * self.outer * size)
        for task in prange(self.outer * down * across, schedule="static", num_threads=threads):
            image, top, left = task // across // down * size, task // across % down * side, task % across * side
            transpose_block(
                x + image + top * columns + left, columns, y + image + left * rows + top, rows,
                min(side, rows - top), min(side, columns - left),
            )
        return 0
