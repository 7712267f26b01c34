cimport numpy as cnp

from .simd cimport real

cdef enum:
    # Outputs of this many bytes will not be in the cache when they are next read, so they are written past it.
    STREAMING_BYTES = 12 << 20
    # Streaming goes in pieces of this many elements, small enough for reads and writes to overlap.
    STREAMING_PIECE = 256


cdef real* first_element(cnp.ndarray array, bint writing) except NULL
cdef real[::1] span(cnp.ndarray array, bint writing)
cdef real[:, :, ::1] folded(cnp.ndarray array, int axis, bint writing)
