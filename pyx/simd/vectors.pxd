from .simd cimport real, vec

cdef extern from "vectors.h" nogil:
    vec load_first(const real* source, long count)
    void store_first(real* target, vec v, long count)
    void transpose_vectors(vec* rows)
    void prefetch_far(const void* address)
