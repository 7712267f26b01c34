"""The three passes of convolution, by any of three methods. pylayers/ops/_convolution.py chooses among them.

A weight is (filters, channels / groups, depth, height, width). Its gradient comes back transposed, as partial sums
(partial_sums, channels / groups, taps, filters), whose number depends on the shapes alone.
"""

cimport cython
from cython.parallel cimport prange
from libc.string cimport memcpy, memset

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport ceil_div, load_up_to, require, round_up, scratch, store_up_to
from .loops cimport rectifier
from .matrix cimport (
    MATRIX_WORKSPACE,
    PANEL,
    TILE_ROWS,
    Matrix,
    multiply,
    multiply_many,
    multiply_packed,
    multiply_serial,
    pack,
    packed,
    packed_size,
    padded_rows,
    no_epilogue,
    strided,
)
from .work_stealing cimport WorkQueues, partition, pop_or_steal
from .simd cimport INF, LANES, ONE, ZERO, larger, load, prefetch, real, splat, store, transpose_4x4, vec

cdef enum:
    BAND = 16  # the side of the squares in which a weight's gradient is transposed


cdef inline Py_ssize_t volume(const Py_ssize_t* sides) noexcept nogil:
    return sides[0] * sides[1] * sides[2]


cdef inline double work_of(const Geometry* g) noexcept nogil:
    return <double>g.batch * volume(g.out) * g.filters * (1 + volume(g.kernel) * (g.channels // g.groups) / 8.0)


cdef inline Py_ssize_t count_partial_sums(Py_ssize_t pieces, Py_ssize_t elements) noexcept nogil:
    """How many partial sums of so many elements to keep: enough to share among threads, few enough to add up."""
    cdef Py_ssize_t lanes = 1
    while 2 * lanes <= min(pieces, 16) and 2 * lanes * elements <= 5 << 17:
        lanes *= 2
    return lanes


cdef inline void apply_epilogue(real* y, Py_ssize_t at, Py_ssize_t count, const Epilogue* epilogue) noexcept nogil:
    """The addend and the activation, for a stretch of output that was just written."""
    cdef Py_ssize_t i
    if epilogue.addend:
        for i in range(at, at + count):
            y[i] += epilogue.addend[i]
    if epilogue.activation:
        epilogue.activation(y + at, y + at, y + at, y + at, count, epilogue.settings)


include "patches.pxi"
include "depthwise.pxi"
include "transforms.pxi"
include "winograd.pxi"


cdef int convolve(PreparedConv conv, const real* x, real* y) except -1 nogil:
    cdef const Geometry* g = conv.geometry
    if g.method == WINOGRAD:
        return winograd_forward(g, x, conv.weight, y, conv.epilogue)
    if g.method == DEPTHWISE:
        return depthwise_pass(conv, NULL, x, y, False)
    return patches_forward(g, x, conv.weight, y, conv.epilogue)


cdef int convolve_separably(PreparedConv depthwise, PreparedConv pointwise, const real* x, real* y) except -1 nogil:
    return depthwise_pass(depthwise, &pointwise, x, y, False)


cdef void add_band(
    const real* sums, Py_ssize_t lanes, Py_ssize_t length, Py_ssize_t filters, Py_ssize_t top, real scale,
    real* gradient
) noexcept nogil:
    cdef real square[BAND * BAND]
    cdef real turned[BAND * BAND]
    cdef Py_ssize_t rows = min(<Py_ssize_t>BAND, length - top), left, columns, lane, i, j
    cdef vec total
    memset(square, 0, sizeof(square))
    for left from 0 <= left < filters by BAND:
        columns = min(<Py_ssize_t>BAND, filters - left)
        for i in range(rows):
            for j from 0 <= j < columns by LANES:
                total = splat(ZERO)
                for lane in range(lanes):
                    total += load_up_to(sums + (lane * length + top + i) * filters + left + j, columns - j)
                store(&square[i * BAND + j], total * scale)
        for i in range(0, BAND, 4):
            for j in range(0, BAND, 4):
                transpose_4x4(&square[i * BAND + j], BAND, &turned[j * BAND + i], BAND)
        for j in range(columns):
            for i in range(rows):
                gradient[(left + j) * length + top + i] += turned[j * BAND + i]


def add_weight_gradient(const real[:, :, ::1] sums, real[:, ::1] gradient, real scale):
    """gradient += scale * sums.sum(0).T"""
    cdef Py_ssize_t lanes = sums.shape[0], length = sums.shape[1], filters = sums.shape[2], band
    require(gradient.shape[0] == filters and gradient.shape[1] == length and lanes * length * filters > 0)
    cdef int threads = threads_for((lanes + 2) * length * filters)
    for band in prange(ceil_div(length, BAND), nogil=True, schedule="static", num_threads=threads):
        add_band(&sums[0, 0, 0], lanes, length, filters, band * BAND, scale, &gradient[0, 0])


@cython.final
cdef class Convolution:
    """One convolution of fixed shapes, none of them empty. Its arrays are passed flat."""

    def __init__(
        self, str method, int tile, batch, channels, filters, groups, size, out, kernel, stride, pad, dilation
    ):
        cdef Geometry* g = &self.geometry
        cdef double padded = batch * channels
        cdef int i
        require(min(batch, channels, filters, groups, *size, *out, *kernel, *stride, *dilation) > 0 and min(pad) >= 0)
        require(channels % groups == 0 and filters % groups == 0)
        for i in range(3):
            padded *= max((out[i] - 1) * stride[i] + (kernel[i] - 1) * dilation[i] + 1, size[i] + pad[i], stride[i])
            if padded > 2.0**48:
                raise MemoryError("cannot allocate the padded input")
            g.size[i], g.out[i], g.kernel[i] = size[i], out[i], kernel[i]
            g.stride[i], g.pad[i], g.dilation[i] = stride[i], pad[i], dilation[i]
        g.method = {"patches": PATCHES, "depthwise": DEPTHWISE, "winograd": WINOGRAD}[method]
        g.tile, g.batch, g.channels, g.filters, g.groups = tile, batch, channels, filters, groups
        self.method = f"winograd {tile}x{tile}" if g.method == WINOGRAD else method
        self.input_size = batch * volume(g.size) * channels
        self.output_size = batch * out[0] * out[1] * out[2] * filters
        self.weight_size = filters * (channels // groups) * kernel[0] * kernel[1] * kernel[2]
        if g.method == WINOGRAD:
            require(suits_winograd(g))
            self.prepared_size, self.partial_sums = points_of(g) ** 2 * filter_step(g.channels, g.filters), 1
        elif g.method == DEPTHWISE:
            require(channels == filters == groups)
            self.prepared_size = self.weight_size
            self.partial_sums = count_partial_sums(g.batch * g.out[0] * g.out[1], self.weight_size)
        else:
            self.prepared_size = groups * packed_size(patch_length(g), filters // groups)
            self.partial_sums = count_partial_sums(g.batch * volume(g.out) // PIXELS_PER_SUM, self.weight_size)

    def prepare(self, const real[::1] weight, real[::1] prepared):
        """Arrange the weight for `forward`. The result does not depend on the batch or the image's size."""
        require(weight.shape[0] == self.weight_size > 0 and prepared.shape[0] == self.prepared_size)
        cdef const Geometry* g = &self.geometry
        with nogil:
            if g.method == WINOGRAD:
                transform_filters(g, &weight[0], &prepared[0], False)
            elif g.method == DEPTHWISE:
                depthwise_prepare(g, &weight[0], &prepared[0])
            else:
                patches_prepare(g, &weight[0], &prepared[0])

    def forward(self, const real[::1] x, const real[::1] prepared, const real[::1] bias, real[::1] y):
        """`bias` may be None."""
        cdef Epilogue epilogue = no_epilogue(False)
        require(x.shape[0] == self.input_size > 0 and y.shape[0] == self.output_size)
        require(prepared.shape[0] == self.prepared_size)
        if bias is not None:
            require(bias.shape[0] == self.geometry.filters)
            epilogue.bias = &bias[0]
        with nogil:
            convolve(PreparedConv(&self.geometry, &prepared[0], epilogue), &x[0], &y[0])

    def backward(
        self, const real[::1] x, const real[::1] weight, const real[::1] dy, real[::1] dx, real[::1] weight_sums
    ):
        """Fill `dx` and `weight_sums`. Either may be None, and without `weight_sums` so may `x`."""
        cdef const Geometry* g = &self.geometry
        cdef const real* source = NULL
        cdef real* input_gradient = NULL
        cdef real* sums = NULL
        require(weight.shape[0] == self.weight_size > 0 and dy.shape[0] == self.output_size)
        if dx is not None:
            require(dx.shape[0] == self.input_size)
            input_gradient = &dx[0]
        if weight_sums is not None:
            require(x.shape[0] == self.input_size and weight_sums.shape[0] == self.partial_sums * self.weight_size)
            source, sums = &x[0], &weight_sums[0]
        with nogil:
            if g.method == WINOGRAD:
                winograd_backward(g, source, &weight[0], &dy[0], input_gradient, sums)
            elif g.method == DEPTHWISE:
                if input_gradient:
                    depthwise_input_gradient(g, &weight[0], &dy[0], input_gradient)
                if sums:
                    depthwise_weight_gradient(g, source, &dy[0], sums, self.partial_sums)
            else:
                if input_gradient:
                    patches_input_gradient(g, &weight[0], &dy[0], input_gradient)
                if sums:
                    patches_weight_gradient(g, source, &dy[0], sums, self.partial_sums)
