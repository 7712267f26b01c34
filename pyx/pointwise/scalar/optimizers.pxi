# What optimisers and clipping ask of a gradient.


cdef inline real gradient_size(real x) noexcept nogil:
    return -x if x < ZERO else x


cdef inline real gradient_within(real x, setting low, setting high) noexcept nogil:
    return low if x < low else high if x > high else x
