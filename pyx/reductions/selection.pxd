from .simd cimport real

# Over the middle axis of a contiguous (outer, length, inner): the maximum for a `sign` of 1, and the minimum for -1.
cdef void extreme_folded(
    const real* x, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, real* y, real sign
) noexcept nogil
