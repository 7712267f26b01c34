cimport numpy as cnp

from ..threads cimport is_forced
from .simd cimport real

cdef enum:
    # A view takes about 0.1 microseconds to make. From this many elements on, a pass is too long to feel a few of them.
    SMALLEST_VIEWED = 1 << 18

ctypedef const real* const_pointer
ctypedef real* pointer

# A loop over these is compiled for memoryviews and for pointers. The pointer form serves small arrays, and callers that
# have neither an array nor the GIL.
ctypedef fused readable:
    const real[::1]
    const_pointer

ctypedef fused writable:
    real[::1]
    pointer

# Cython also compiles the mixed forms, most of which nothing calls.
cdef extern from *:
    """
    #pragma GCC diagnostic ignored "-Wunused-function"
    """


cdef inline bint repays_views(Py_ssize_t size) noexcept nogil:
    """When the tests force parallel paths they get views too, whose indices a checked build can check."""
    return size >= SMALLEST_VIEWED or is_forced()


cdef real* first_element(cnp.ndarray array, bint writing) except NULL
cdef real[::1] span(cnp.ndarray array, bint writing)
cdef real[::1] flat(array, bint writing)
cdef real[:, :, ::1] folded(cnp.ndarray array, int axis, bint writing)
