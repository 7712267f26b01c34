from .simd cimport real

cdef enum:
    MAX_OPERANDS = 3
    MAX_SETTINGS = 4

# Applies one scalar function to `count` elements. `out` may be one of the operands.
ctypedef void (*Loop)(
    const real* a, const real* b, const real* c, real* out, Py_ssize_t count, const real* settings
) noexcept nogil


cdef class Function:
    cdef Loop loop
    cdef int operands, settings


cdef Loop rectifier  # that of relu, for kernels that have it built in


cdef Function find(str name)
