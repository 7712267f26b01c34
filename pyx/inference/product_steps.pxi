# Matrix products and convolutions, with the epilogue that the passes have attached.

from .convolution cimport Convolution, Pass, convolve, convolve_separably
from .matrix cimport (
    MAX_BATCH_AXES,
    Batches,
    Epilogue,
    multiply,
    multiply_batches,
    no_epilogue,
    pack,
    packed,
    packed_size,
    strided,
    unpack,
)

MAX_BATCH_RANK = MAX_BATCH_AXES


def packed_weight_size(Py_ssize_t outputs, Py_ssize_t inputs):
    return packed_size(inputs, outputs)


def pack_weight(const real[:, :] weight, real[::1] panels):
    """`weight` is in C order, or transposed as a MatMul's is."""
    cdef Py_ssize_t output_step = weight.strides[0] // <Py_ssize_t>sizeof(real)
    cdef Py_ssize_t input_step = weight.strides[1] // <Py_ssize_t>sizeof(real)
    require(panels.shape[0] == packed_size(weight.shape[1], weight.shape[0]) > 0)
    pack(strided(&weight[0, 0], input_step, output_step), weight.shape[1], weight.shape[0], &panels[0])


def unpack_weight(const real[::1] panels, real[:, ::1] weight):
    require(panels.shape[0] == packed_size(weight.shape[1], weight.shape[0]) > 0)
    unpack(&panels[0], weight.shape[1], weight.shape[0], strided(&weight[0, 0], 1, weight.shape[1]))


cdef class Weighted(Step):
    """A step that ends with a bias, an addend and the links of an activation, each of which may be None."""

    cdef Address source, target, weight, bias, addend
    cdef Activation activation

    cdef int attach(self, Tensor bias, Tensor addend, activation, Py_ssize_t outputs, Py_ssize_t size) except -1:
        self.bias, self.addend = block_of(bias, outputs), block_of(addend, size)
        if activation:
            require(len(activation) <= ACTIVATION_LINKS)
            self.activation.registers = read_links(self.activation.links, activation, 1)
            self.activation.link_count = len(activation)
        return 0

    cdef Epilogue epilogue(self, char** buffers) noexcept nogil:
        cdef Epilogue epilogue = no_epilogue(False)
        epilogue.bias, epilogue.addend = floats(self.bias, buffers), floats(self.addend, buffers)
        cdef Scalar* first = &self.activation.links[0].scalar
        if self.activation.link_count == 1:  # as it is, so that a kernel can recognise a ReLU
            epilogue.activation, epilogue.settings = first.loop, first.settings
        elif self.activation.link_count:
            epilogue.activation, epilogue.settings = activate, <const real*>&self.activation
        return epilogue


@cython.final
cdef class Multiply(Weighted):
    """A matrix with contiguous rows, times a weight from `pack_weight`."""

    cdef Py_ssize_t rows, outputs, inputs, row_step

    def __init__(self, Tensor x not None, Tensor y not None, Tensor weight not None, bias, addend, activation):
        require(x.ndim == 2 and x.size > 0 and x.dtype == y.dtype)
        self.rows, self.inputs, self.row_step, self.outputs = x.sizes[0], x.sizes[1], x.steps[0], y.size // x.sizes[0]
        self.source, self.target = x.start, block_of(y, self.rows * self.outputs)
        self.weight = block_of(weight, packed_size(self.inputs, self.outputs))
        self.attach(bias, addend, activation, self.outputs, y.size)

    cdef int run(self, char** buffers) except -1 nogil:
        return multiply(
            strided(floats(self.source, buffers), self.row_step, 1), packed(floats(self.weight, buffers), self.inputs),
            strided(floats(self.target, buffers), self.outputs, 1), self.rows, self.outputs, self.inputs,
            self.epilogue(buffers),
        )


@cython.final
cdef class MultiplyBatches(Weighted):
    """a @ b, for operands of any strides whose leading axes are those of `y`."""

    cdef Batches batches
    cdef Py_ssize_t m, n, k, a_row_step, a_column_step, b_row_step, b_column_step

    def __init__(self, Tensor a not None, Tensor b not None, Tensor y not None, bias=None):
        cdef int rank = y.ndim - 2, axis
        require(0 <= rank <= MAX_BATCH_AXES and a.dtype == b.dtype == y.dtype and y.is_dense())
        self.m, self.n, self.k = y.sizes[rank], y.sizes[rank + 1], a.sizes[rank + 1]
        require(a.shape == (*y.shape[:rank], self.m, self.k) and b.shape == (*y.shape[:rank], self.k, self.n))
        self.source, self.weight, self.target, self.batches.rank = a.start, b.start, block_of(y, y.size), rank
        self.a_row_step, self.a_column_step = a.steps[rank], a.steps[rank + 1] if self.k > 1 else 1
        self.b_row_step, self.b_column_step = b.steps[rank], b.steps[rank + 1] if self.n > 1 else 1
        for axis in range(rank):
            self.batches.sizes[axis], self.batches.c_steps[axis] = y.sizes[axis], y.steps[axis]
            self.batches.a_steps[axis], self.batches.b_steps[axis] = a.steps[axis], b.steps[axis]
        self.attach(bias, None, None, self.n, y.size)

    cdef int run(self, char** buffers) except -1 nogil:
        return multiply_batches(
            strided(floats(self.source, buffers), self.a_row_step, self.a_column_step),
            strided(floats(self.weight, buffers), self.b_row_step, self.b_column_step),
            strided(floats(self.target, buffers), self.n, 1), self.m, self.n, self.k, self.epilogue(buffers),
            &self.batches,
        )


@cython.final
cdef class Convolve(Weighted):
    """It is complete once `between` has given it its input and output."""

    cdef Convolution convolution
    cdef bint is_prepared

    def __init__(self, Convolution convolution not None, Tensor weight not None, is_prepared, bias, addend, activation):
        self.convolution, self.is_prepared = convolution, is_prepared
        self.weight = block_of(weight, convolution.prepared_size if is_prepared else convolution.weight_size)
        self.attach(bias, addend, activation, convolution.geometry.filters, convolution.output_size)

    @property
    def method(self):
        return self.convolution.method

    def between(self, Tensor x not None, Tensor y not None):
        self.source, self.target = block_of(x, self.convolution.input_size), block_of(y, self.convolution.output_size)
        return self

    cdef Pass placed(self, char** buffers) noexcept nogil:
        return Pass(&self.convolution.geometry, floats(self.weight, buffers), self.is_prepared, self.epilogue(buffers))

    cdef int run(self, char** buffers) except -1 nogil:
        return convolve(self.placed(buffers), floats(self.source, buffers), floats(self.target, buffers))


@cython.final
cdef class Separable(Step):
    """A depthwise convolution and a 1x1 one after it, and perhaps one before, with no tensors between them."""

    cdef Convolve expanding, depthwise, mixing
    cdef Address source, target

    def __init__(
        self, Convolve expanding, Convolve depthwise not None, Convolve mixing not None, Tensor x not None,
        Tensor y not None
    ):
        cdef Convolve first = expanding or depthwise
        require(depthwise.method == "depthwise" and mixing.method == "patches" and mixing.is_prepared)
        if expanding is not None:
            require(expanding.method == "patches" and expanding.is_prepared)
            require(depthwise.convolution.geometry.kernel[0] == 1)
        self.expanding, self.depthwise, self.mixing = expanding, depthwise, mixing
        self.source = block_of(x, first.convolution.input_size)
        self.target = block_of(y, mixing.convolution.output_size)

    cdef int run(self, char** buffers) except -1 nogil:
        cdef Pass expanding, mixing = self.mixing.placed(buffers)
        if self.expanding is not None:
            expanding = self.expanding.placed(buffers)
        return convolve_separably(
            &expanding if self.expanding is not None else <Pass*>NULL, self.depthwise.placed(buffers), &mixing,
            floats(self.source, buffers), floats(self.target, buffers),
        )
