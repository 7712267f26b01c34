cimport numpy as cnp

from .simd cimport real


cdef real* first_element(cnp.ndarray array, bint writing) except NULL
cdef real[::1] span(cnp.ndarray array, bint writing)
cdef real[:, :, ::1] folded(cnp.ndarray array, int axis, bint writing)
