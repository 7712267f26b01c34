"""A list of steps over the training kernels, run without the GIL. pylayers/_predictor/ plans it.

A step names its arrays by their numbers in the program's table of buffers. It keeps no state, so any number of threads
may run one program at once. Sizes are the planner's to get right; only the caller's own arrays are checked here.
"""

cimport cython
from cpython.ref cimport PyObject
from cython.parallel cimport prange
from libc.string cimport memcpy

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport ceil_div, require, scratch
from .convolution cimport Convolution, PreparedConv, convolve, convolve_separably
from .loops cimport MAX_SETTINGS, Function, Loop, find
from .matrix cimport Epilogue, Matrix, multiply, pack, packed, packed_size, no_epilogue, strided
from .pooling cimport Pooling, pool, read_pooling
from .simd cimport real, transpose_4x4
from .softmax cimport softmax_folded
from .views cimport first_element, span

cdef enum:
    NONE = -1  # in place of a buffer's number
    PIXELS = 256  # transposed at a time

cdef struct Link:  # a scalar function of the running value and, if it takes two, of a buffer or a constant
    Loop loop
    real settings[MAX_SETTINGS]
    Py_ssize_t operand
    const real* constant


cdef int read_link(Link* link, str name, tuple settings) except -1:
    cdef Function function = find(name)
    require(len(settings) == function.settings)
    link.loop, link.operand, link.constant = function.loop, NONE, NULL
    for i in range(function.settings):
        link.settings[i] = settings[i]
    return 0


cdef class Step:
    cdef Py_ssize_t source, target

    cdef int run(self, real** buffers) except -1 nogil:
        return 0


cdef class Weighted(Step):
    """A step that ends with a bias, an addend and an activation, each optional."""

    cdef const real[::1] weight, bias
    cdef Py_ssize_t addend
    cdef Link activation

    def __init__(self, source, target, weight, bias, addend, activation):
        self.source, self.target, self.weight, self.bias = source, target, weight, bias
        self.addend = NONE if addend is None else addend
        if activation is not None:
            read_link(&self.activation, activation[0], activation[1])

    cdef Epilogue epilogue(self, real** buffers) noexcept nogil:
        cdef Epilogue epilogue = no_epilogue(False)
        if self.bias is not None:
            epilogue.bias = &self.bias[0]
        if self.addend != NONE:
            epilogue.addend = buffers[self.addend]
        epilogue.activation, epilogue.settings = self.activation.loop, self.activation.settings
        return epilogue


@cython.final
cdef class Convolve(Weighted):
    cdef Convolution convolution

    def __init__(self, Convolution convolution not None, *weighted):
        Weighted.__init__(self, *weighted)
        self.convolution = convolution
        require(self.weight.shape[0] == convolution.prepared_size)

    cdef PreparedConv stage(self, real** buffers) noexcept nogil:
        return PreparedConv(&self.convolution.geometry, &self.weight[0], self.epilogue(buffers))

    cdef int run(self, real** buffers) except -1 nogil:
        return convolve(self.stage(buffers), buffers[self.source], buffers[self.target])


@cython.final
cdef class Separable(Step):
    """Two steps, with no buffer between them."""

    cdef Convolve depthwise, pointwise

    def __init__(self, Convolve depthwise not None, Convolve pointwise not None):
        self.depthwise, self.pointwise = depthwise, pointwise
        self.source, self.target = depthwise.source, pointwise.target
        require(depthwise.convolution.method == "depthwise" and pointwise.convolution.method == "patches")

    cdef int run(self, real** buffers) except -1 nogil:
        return convolve_separably(
            self.depthwise.stage(buffers), self.pointwise.stage(buffers), buffers[self.source], buffers[self.target]
        )


def packed_weight_size(Py_ssize_t outputs, Py_ssize_t inputs):
    return packed_size(inputs, outputs)


def pack_weight(const real[:, ::1] weight, real[::1] panels):
    require(panels.shape[0] == packed_size(weight.shape[1], weight.shape[0]) > 0)
    pack(strided(&weight[0, 0], 1, weight.shape[1]), weight.shape[1], weight.shape[0], &panels[0])


@cython.final
cdef class Multiply(Weighted):
    """Rows times a weight (outputs, inputs), transposed. The weight is packed, or its rows may be padded."""

    cdef Py_ssize_t rows, outputs, inputs
    cdef Matrix right

    def __init__(self, rows, outputs, inputs, bint is_packed, *weighted):
        Weighted.__init__(self, *weighted)
        self.rows, self.outputs, self.inputs = rows, outputs, inputs
        cdef Py_ssize_t step = self.weight.shape[0] // outputs
        require(self.weight.shape[0] == packed_size(inputs, outputs) if is_packed else step >= inputs)
        self.right = packed(&self.weight[0], inputs) if is_packed else strided(&self.weight[0], 1, step)

    cdef int run(self, real** buffers) except -1 nogil:
        return multiply(
            strided(buffers[self.source], self.inputs, 1), self.right, strided(buffers[self.target], self.outputs, 1),
            self.rows, self.outputs, self.inputs, self.epilogue(buffers),
        )


@cython.final
cdef class Pool(Step):
    cdef Pooling pooling

    def __init__(self, source, target, method, batch, channels, axes):
        self.source, self.target = source, target
        read_pooling(&self.pooling, method, batch, channels, axes)

    cdef int run(self, real** buffers) except -1 nogil:
        return pool(&self.pooling, buffers[self.source], buffers[self.target], NULL)


@cython.final
cdef class Chain(Step):
    """Scalar functions one after another, on blocks that stay in the cache. A constant is one block long."""

    cdef Link* links
    cdef Py_ssize_t count, size, block
    cdef list constants

    def __init__(self, source, target, size, block, list links not None):
        self.source, self.target, self.size, self.block, self.constants = source, target, size, block, []
        self.links, self.count = <Link*>acquire(len(links), sizeof(Link)), len(links)
        for i, (name, settings, operand) in enumerate(links):
            read_link(&self.links[i], name, settings)
            if isinstance(operand, int):
                self.links[i].operand = operand
            elif operand is not None:
                require(span(operand, False).shape[0] == block)
                self.constants.append(operand)
                self.links[i].constant = first_element(operand, False)

    def __dealloc__(self):
        release(self.links)

    cdef void run_block(self, real** buffers, Py_ssize_t start) noexcept nogil:
        cdef const real* x = buffers[self.source] + start
        cdef const real* other
        cdef real* y = buffers[self.target] + start
        cdef Py_ssize_t i
        for i in range(self.count):
            other = self.links[i].constant
            if self.links[i].operand != NONE:
                other = buffers[self.links[i].operand] + start
            self.links[i].loop(x, other, NULL, y, min(self.block, self.size - start), self.links[i].settings)
            x = y

    cdef int run(self, real** buffers) except -1 nogil:
        cdef Py_ssize_t block
        for block in prange(ceil_div(self.size, self.block), schedule="static", num_threads=threads_for(self.size)):
            self.run_block(buffers, block * self.block)
        return 0


cdef class Folded(Step):
    """A step on an array seen as (outer, length, inner)."""

    cdef Py_ssize_t outer, length, inner

    def __init__(self, source, target, outer, length, inner):
        self.source, self.target, self.outer, self.length, self.inner = source, target, outer, length, inner


@cython.final
cdef class SoftMax(Folded):
    cdef bint logarithm

    def __init__(self, logarithm, *folded):
        Folded.__init__(self, *folded)
        self.logarithm = logarithm

    cdef int run(self, real** buffers) except -1 nogil:
        softmax_folded(buffers[self.source], buffers[self.target], self.outer, self.length, self.inner, self.logarithm)
        return 0


@cython.final
cdef class Place(Folded):
    """Copy into part of a target that is (outer, total, inner), from `start` on."""

    cdef Py_ssize_t start, total

    def __init__(self, start, total, *folded):
        Folded.__init__(self, *folded)
        self.start, self.total = start, total

    cdef int run(self, real** buffers) except -1 nogil:
        cdef Py_ssize_t run = self.length * self.inner, step = self.total * self.inner, i
        cdef real* target = buffers[self.target] + self.start * self.inner
        cdef const real* source = buffers[self.source]
        for i in prange(self.outer, schedule="static", num_threads=threads_for(self.outer * run)):
            memcpy(target + i * step, source + i * run, run * sizeof(real))
        return 0


cdef void transpose_block(
    const real* x, Py_ssize_t x_step, real* y, Py_ssize_t y_step, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    cdef Py_ssize_t i, j
    if rows == y_step == 3:  # a picture's colours: with the count known, the compiler interleaves whole vectors
        for j in range(columns):
            for i in range(3):
                y[3 * j + i] = x[i * x_step + j]
        return
    for i in range(0, rows - 3, 4):
        for j in range(0, columns - 3, 4):
            transpose_4x4(x + i * x_step + j, x_step, y + j * y_step + i, y_step)
    for i in range(rows):
        for j in range(columns - columns % 4 if i < rows - rows % 4 else 0, columns):
            y[j * y_step + i] = x[i * x_step + j]


@cython.final
cdef class Transpose(Folded):
    """To (outer, inner, length)."""

    cdef int run(self, real** buffers) except -1 nogil:
        cdef Py_ssize_t rows = self.length, columns = self.inner, size = rows * columns, task, image, top, left
        cdef Py_ssize_t down = ceil_div(rows, PIXELS), across = ceil_div(columns, PIXELS)
        cdef const real* x = buffers[self.source]
        cdef real* y = buffers[self.target]
        for task in prange(
            self.outer * down * across, schedule="static", num_threads=threads_for(2 * self.outer * size)
        ):
            image, top, left = task // across // down * size, task // across % down * PIXELS, task % across * PIXELS
            transpose_block(
                x + image + top * columns + left, columns, y + image + left * rows + top, rows,
                min(<Py_ssize_t>PIXELS, rows - top), min(<Py_ssize_t>PIXELS, columns - left),
            )
        return 0


@cython.final
cdef class Program:
    """The first buffers are the caller's arrays, of the given `sizes`. The others lie at `offsets` in an arena."""

    cdef list steps
    cdef Py_ssize_t[::1] sizes, offsets
    cdef Py_ssize_t arena_size
    cdef PyObject** table

    def __init__(self, list steps not None, Py_ssize_t[::1] sizes, Py_ssize_t[::1] offsets, Py_ssize_t arena_size):
        self.steps, self.sizes, self.offsets, self.arena_size = list(steps), sizes, offsets, arena_size
        self.table = <PyObject**>acquire(len(steps), sizeof(PyObject*))
        for i, step in enumerate(self.steps):
            self.table[i] = <PyObject*><Step?>step

    def __dealloc__(self):
        release(self.table)

    def run(self, list arrays not None):
        cdef Py_ssize_t given = self.sizes.shape[0], count = len(self.steps), i
        cdef real[::1] view
        cdef real* arena = NULL
        require(len(arrays) == given)
        cdef real** buffers = <real**>acquire(given + self.offsets.shape[0], sizeof(real*))
        try:
            for i in range(given):
                view = span(arrays[i], False)
                require(view.shape[0] == self.sizes[i])
                buffers[i] = &view[0]
            with nogil:
                arena = scratch(self.arena_size)
                for i in range(self.offsets.shape[0]):
                    buffers[given + i] = arena + self.offsets[i]
                for i in range(count):
                    (<Step>self.table[i]).run(buffers)
        finally:
            release(buffers)
            release(arena)
