from .simd cimport real, real_bits, vec

cdef extern from "lanes.h" nogil:
    vec tag(real_bits position)
    vec load_tags(const real_bits* positions)
    vec add_tags(vec a, vec b)
    vec if_same_tag(vec a, vec b, vec v)
    vec if_nonzero(vec a, vec v)
    vec if_wins(vec rival, vec best, vec a, vec b)
    vec load_from(const real* source, const real_bits* positions)
