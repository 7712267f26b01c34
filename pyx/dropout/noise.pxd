from libc.stdint cimport uint64_t

from .simd cimport real


cdef void draw_bernoulli(
    real* out, Py_ssize_t count, uint64_t key, uint64_t block, double chance, real value
) noexcept nogil
