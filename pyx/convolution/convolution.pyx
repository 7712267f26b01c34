"""The three passes of convolution, by any of three methods. pylayers/ops/_convolution.py chooses among them.

The gradient of the input is itself a convolution, the transposed one, so each method has a forward pass for both kinds
and a pass for the weight's gradient. A *plain* weight is (filters, channels / groups, taps) or, for a transposed
convolution, (channels, filters / groups, taps): the same array serves a convolution and its transpose. A *prepared*
one is arranged for the forward pass (weights.pxi), which a Predictor does once.

Threads that share the pixels of a weight's gradient keep partial sums, whose number depends on the shapes alone.
"""

cimport cython
from cython.parallel cimport prange
from libc.string cimport memcpy, memset

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport ceil_div, require, round_up, scratch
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
    no_epilogue,
    pack,
    packed,
    packed_size,
    padded_rows,
    strided,
)
from .simd cimport (
    INF,
    LANES,
    ONE,
    ZERO,
    flush_denormals,
    lane_sum,
    larger,
    load,
    prefetch,
    real,
    restore_denormals,
    splat,
    store,
    vec,
)
from .vectors cimport load_first, prefetch_far, store_first, transpose_vectors
from .work_stealing cimport WorkQueues, partition, pop_or_steal

cdef enum:
    CACHE_LINE = 64
    MOST_PARTIAL_SUMS = 16  # of a weight's gradient: enough to share among threads, few enough to add up
    PARTIAL_SUMS_SIZE = 640 << 10  # elements in all of them; writing and adding more costs what sharing gains
    MULTIPLY_ADDS_PER_WORK = 8  # that take as long as one element of a pointwise pass, the unit of `threads_for`

cdef struct Gradients:
    const real* x  # needed only with a `weight_gradient`
    const real* weight  # plain
    const real* dy
    real* dx  # to be filled, or NULL
    real* weight_gradient  # to which `scale` times the gradient is added, or NULL
    real scale


cdef inline Py_ssize_t volume(const Py_ssize_t* sides) noexcept nogil:
    return sides[0] * sides[1] * sides[2]


cdef inline Py_ssize_t patch_length(const Geometry* g) noexcept nogil:
    """The weights of one filter."""
    return volume(g.kernel) * (g.channels // g.groups)


cdef inline Py_ssize_t reach(const Geometry* g, int axis) noexcept nogil:
    """From the first tap to the last."""
    return (g.kernel[axis] - 1) * g.dilation[axis]


cdef inline double work_of(const Geometry* g) noexcept nogil:
    cdef double multiply_adds = <double>min(volume(g.size), volume(g.out)) * patch_length(g)
    return <double>g.batch * g.filters * (volume(g.out) + multiply_adds / MULTIPLY_ADDS_PER_WORK)


cdef Geometry transpose_of(const Geometry* g) noexcept nogil:
    cdef Geometry back = g[0]
    cdef int i
    back.transposed, back.channels, back.filters = not g.transposed, g.filters, g.channels
    for i in range(3):
        back.size[i], back.out[i] = g.out[i], g.size[i]
    return back


cdef inline Py_ssize_t count_partial_sums(Py_ssize_t pieces, Py_ssize_t elements) noexcept nogil:
    """For work that can be cut into so many pieces, and a gradient of so many elements."""
    cdef Py_ssize_t count = 1
    while 2 * count <= min(pieces, <Py_ssize_t>MOST_PARTIAL_SUMS) and 2 * count * elements <= PARTIAL_SUMS_SIZE:
        count *= 2
    return count


cdef inline Py_ssize_t staggered(Py_ssize_t count) noexcept nogil:
    """At least `count` elements, in an odd number of cache lines, so that such steps use all the cache's sets."""
    cdef Py_ssize_t line = CACHE_LINE // sizeof(real)
    return (ceil_div(count, line) | 1) * line


cdef inline real floor_of(const Epilogue* epilogue) noexcept nogil:
    """A ReLU is applied in registers, as a lower bound."""
    return ZERO if epilogue.activation == rectifier else -INF


cdef inline void activate(const Epilogue* epilogue, real* y, Py_ssize_t count) noexcept nogil:
    """Any other activation, for a stretch of output that was just written."""
    if epilogue.activation and epilogue.activation != rectifier:
        epilogue.activation(y, y, y, y, count, epilogue.settings)


include "phases.pxi"
include "weights.pxi"
include "patches.pxi"
include "few_filters.pxi"
include "patch_gradients.pxi"
include "depthwise.pxi"
include "separable.pxi"
include "transforms.pxi"
include "line_tiles.pxi"
include "tiles.pxi"
include "winograd.pxi"
include "winograd_gradients.pxi"


cdef int convolve(Pass conv, const real* x, real* y) except -1 nogil:
    if conv.geometry.method == WINOGRAD:
        return winograd_forward(conv, x, y)
    if conv.geometry.method == DEPTHWISE:
        return convolve_separably(NULL, conv, NULL, x, y)
    return patches_forward(conv, x, y)


cdef int input_gradient(const Geometry* g, const Gradients* job) except -1 nogil:
    cdef Geometry back = transpose_of(g)
    return convolve(Pass(&back, job.weight, False, no_epilogue(False)), job.dy, job.dx)


@cython.final
cdef class Convolution:
    """One convolution of fixed shapes, none of them empty, or else its transpose. Its arrays are passed flat.

    Convolutions of one weight that have the same `form` can share what `prepare` makes of it, whatever their sizes.
    """

    def __init__(
        self, str method, int tile, batch, channels, filters, groups, size, out, kernel, stride, pad, dilation,
        bint transposed
    ):
        cdef Geometry* g = &self.geometry
        cdef double padded = batch * max(channels, filters)
        cdef int i
        require(min(batch, channels, filters, groups, *size, *out, *kernel, *stride, *dilation) > 0 and min(pad) >= 0)
        require(channels % groups == 0 and filters % groups == 0)
        for i in range(3):
            padded *= max(
                (out[i] - 1) * stride[i] + (kernel[i] - 1) * dilation[i] + 1, size[i] + pad[i], stride[i], dilation[i]
            )
            if padded > 2.0**48:
                raise MemoryError("cannot allocate the padded input")
            g.size[i], g.out[i], g.kernel[i] = size[i], out[i], kernel[i]
            g.stride[i], g.pad[i], g.dilation[i] = stride[i], pad[i], dilation[i]
        g.method = {"patches": PATCHES, "depthwise": DEPTHWISE, "winograd": WINOGRAD}[method]
        g.tile, g.transposed, g.batch, g.channels, g.filters, g.groups = tile, False, batch, channels, filters, groups
        require(g.method != WINOGRAD or suits_winograd(g))
        require(g.method != DEPTHWISE or channels == filters == groups)
        if transposed:
            g[0] = transpose_of(g)
        self.method = f"winograd {tile_side(g, 1)}x{tile}" if g.method == WINOGRAD else method
        self.input_size, self.output_size = batch * volume(g.size) * g.channels, batch * volume(g.out) * g.filters
        self.weight_size = filters * (channels // groups) * kernel[0] * kernel[1] * kernel[2]
        self.can_restore = g.method != DEPTHWISE and not prepares_points(g)
        if g.method == DEPTHWISE:
            self.form, self.prepared_size = "taps", depthwise_size(g)
        elif prepares_points(g):
            self.form, self.prepared_size = self.method, points_size(g)
        else:
            self.form, self.prepared_size = f"panels of {groups} groups", panels_size(g)
        if transposed:
            self.form += f", transposed with taps {[tap_spacing(g, i) for i in range(3)]} apart"

    def prepare(self, const real[::1] weight not None, real[::1] prepared not None):
        require(weight.shape[0] == self.weight_size > 0 and prepared.shape[0] == self.prepared_size)
        cdef const Geometry* g = &self.geometry
        with nogil:
            if g.method == DEPTHWISE:
                depthwise_prepare(g, &weight[0], &prepared[0])
            elif prepares_points(g):
                transform_filters(g, &weight[0], PLAIN, &prepared[0])
            else:
                pack_panels(g, &weight[0], &prepared[0])

    def restore(self, const real[::1] prepared not None, real[::1] weight not None):
        """The exact inverse of `prepare`, for a convolution that `can_restore`."""
        require(self.can_restore and weight.shape[0] == self.weight_size and prepared.shape[0] == self.prepared_size)
        with nogil:
            unpack_panels(&self.geometry, &prepared[0], &weight[0])

    def forward(
        self, const real[::1] x not None, const real[::1] weight not None, const real[::1] bias, real[::1] y not None
    ):
        """With a plain weight. `bias` may be None."""
        cdef Epilogue epilogue = no_epilogue(False)
        require(x.shape[0] == self.input_size > 0 and y.shape[0] == self.output_size)
        require(weight.shape[0] == self.weight_size)
        if bias is not None:
            require(bias.shape[0] == self.geometry.filters)
            epilogue.bias = &bias[0]
        with nogil:
            convolve(Pass(&self.geometry, &weight[0], False, epilogue), &x[0], &y[0])

    def backward(
        self, const real[::1] x, const real[::1] weight not None, const real[::1] dy not None, real[::1] dx,
        real[::1] weight_gradient, real scale
    ):
        """Fill `dx`, and add to `weight_gradient`. Either may be None, and without the second so may `x`."""
        cdef const Geometry* g = &self.geometry
        require(not g.transposed and weight.shape[0] == self.weight_size > 0 and dy.shape[0] == self.output_size)
        cdef Gradients job = Gradients(NULL, &weight[0], &dy[0], NULL, NULL, scale)
        if dx is not None:
            require(dx.shape[0] == self.input_size)
            job.dx = &dx[0]
        if weight_gradient is not None:
            require(x is not None and x.shape[0] == self.input_size and weight_gradient.shape[0] == self.weight_size)
            job.x, job.weight_gradient = &x[0], &weight_gradient[0]
        with nogil:
            if g.method == WINOGRAD:
                winograd_backward(g, job)
            elif g.method == DEPTHWISE:
                depthwise_backward(g, job)
            else:
                patches_backward(g, job)
