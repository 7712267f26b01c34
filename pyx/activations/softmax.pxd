from .simd cimport real

cdef void softmax_rows(const real* x, real* y, Py_ssize_t rows, Py_ssize_t length, bint logarithm) noexcept nogil
cdef void softmax_folded(
    const real* x, real* y, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, bint logarithm
) noexcept nogil
