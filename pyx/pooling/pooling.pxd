from .simd cimport real, real_bits

cdef enum Method:
    MAXIMUM
    MEAN  # padding counts as zeros; what overhangs the padding does not count
    MEAN_INSIDE  # of the elements within the input
    SUM

# Window `i` starts at `i * stride - before`. With a kernel of 0 the windows adapt, to cover `size` evenly.
cdef struct Axis:
    Py_ssize_t size, outputs, kernel, stride, before, after, dilation

# From (batch, axes[0].size, axes[1].size, axes[2].size, channels) in C order. An unused axis is (1, 1, 1, 1, 0, 0, 1).
cdef struct Pooling:
    Method method
    Py_ssize_t batch, channels
    Axis axes[3]


cdef int read_pooling(Pooling* pooling, int method, Py_ssize_t batch, Py_ssize_t channels, axes) except -1
# `indices`, if not NULL, is shaped like `y` and gets the position of each maximum within its plane.
cdef int pool(const Pooling* pooling, const real* x, real* y, real_bits* indices) except -1 nogil
