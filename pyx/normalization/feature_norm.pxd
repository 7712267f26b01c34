# The forward passes on plain contiguous buffers, with as many threads as the size repays. No size may be 0.

from .simd cimport real

# Layer normalisation of each row or, unless `centred`, RMS normalisation. `y` may be `x`. `bias` may be NULL.
cdef void normalize_rows(
    const real* x, real* y, Py_ssize_t rows, Py_ssize_t size, const real* weight, const real* bias, real eps,
    bint centred
) noexcept nogil

# Of (samples, channels, positions) if `planar`, or else of (samples, positions, channels). `y` may be `x`.
cdef int normalize_groups(
    const real* x, real* y, Py_ssize_t samples, Py_ssize_t channels, Py_ssize_t positions, Py_ssize_t groups,
    const real* weight, const real* bias, real eps, bint planar
) except -1 nogil
