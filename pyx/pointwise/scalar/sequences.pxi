# Padding in sequences. A mask is 0 at a padded step, and anything else at a real one.


cdef inline real is_present(real x) noexcept nogil:
    return ZERO if x == ZERO else ONE


cdef inline real if_present(real mask, real x) noexcept nogil:
    return ZERO if mask == ZERO else x


cdef inline real if_present_else(real mask, real x, real otherwise) noexcept nogil:
    return otherwise if mask == ZERO else x


cdef inline real mask_as_bias(real mask) noexcept nogil:
    return -INF if mask == ZERO else ZERO
