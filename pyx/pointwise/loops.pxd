from .simd cimport real

cdef enum:
    MAX_OPERANDS = 3
    MAX_SETTINGS = 4

# Applies one scalar function to the elements from `start` to `end`. `out` may be one of the operands.
ctypedef void (*ViewLoop)(
    const real[::1] a, const real[::1] b, const real[::1] c, real[::1] out, Py_ssize_t start, Py_ssize_t end,
    const real* settings
) noexcept nogil

# The same on memory that has no view: a small array, a gathered block, or a tile in a matrix product's epilogue.
ctypedef void (*Loop)(
    const real* a, const real* b, const real* c, real* out, Py_ssize_t count, const real* settings
) noexcept nogil


cdef class Function:
    cdef ViewLoop view_loop
    cdef Loop loop
    cdef int operands, settings


cdef Loop rectifier  # that of relu, for kernels that have it built in


cdef Function find(str name)
