from .matrix cimport Epilogue
from .simd cimport real

cdef enum Method:
    PATCHES
    DEPTHWISE
    WINOGRAD

# Images are (batch, depth, height, width, channels) in C order. Each array below is (depth, height, width).
cdef struct Geometry:
    Method method
    int tile  # the side of Winograd's output tile
    Py_ssize_t batch, channels, filters, groups
    Py_ssize_t size[3]
    Py_ssize_t out[3]
    Py_ssize_t kernel[3]
    Py_ssize_t stride[3]
    Py_ssize_t pad[3]  # before the first element; after the last, there is as much as `out` needs
    Py_ssize_t dilation[3]

# activation(convolution + bias + addend), with the weight as `Convolution.prepare` left it.
cdef struct PreparedConv:
    const Geometry* geometry
    const real* weight
    Epilogue epilogue


cdef class Convolution:
    cdef Geometry geometry
    cdef readonly str method
    cdef readonly Py_ssize_t input_size, output_size, weight_size, prepared_size, partial_sums


cdef int convolve(PreparedConv conv, const real* x, real* y) except -1 nogil
# A depthwise conv without an addend and then a 1x1 one.
cdef int convolve_separably(PreparedConv depthwise, PreparedConv pointwise, const real* x, real* y) except -1 nogil
