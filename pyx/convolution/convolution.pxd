from .matrix cimport Epilogue
from .simd cimport real

cdef enum Method:
    PATCHES
    DEPTHWISE
    WINOGRAD

# From images of `size` and `channels` to images of `out` and `filters`, both (batch, depth, height, width, planes) in C
# order. Each array below is (depth, height, width). Along an axis, tap j joins output i to input
# i * stride + j * dilation - pad or, if `transposed`, input i to that output.
cdef struct Geometry:
    Method method
    int tile  # the width of Winograd's output tile
    bint transposed
    Py_ssize_t batch, channels, filters, groups
    Py_ssize_t size[3]
    Py_ssize_t out[3]
    Py_ssize_t kernel[3]
    Py_ssize_t stride[3]
    Py_ssize_t pad[3]  # before the first element; after the last, there is as much as the sizes need
    Py_ssize_t dilation[3]

# activation(convolution + bias + addend)
cdef struct Pass:
    const Geometry* geometry
    const real* weight
    bint is_prepared  # by `Convolution.prepare`; otherwise the weight is plain
    Epilogue epilogue


cdef class Convolution:
    cdef Geometry geometry
    cdef readonly str method, form
    cdef readonly bint can_restore
    cdef readonly Py_ssize_t input_size, output_size, weight_size, prepared_size


cdef int convolve(Pass conv, const real* x, real* y) except -1 nogil
# A depthwise convolution between two prepared 1x1 ones, either of which may be NULL. With the first, its kernel must be
# of one frame; with the second, it must have no addend.
cdef int convolve_separably(
    const Pass* expanding, Pass depthwise, const Pass* mixing, const real* x, real* y
) except -1 nogil
