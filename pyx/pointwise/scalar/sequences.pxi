# Padding in sequences. A mask is 0 at a padded step, and anything else at a real one.


cdef inline real is_present(real x) noexcept nogil:
    return ZERO if x == ZERO else ONE


cdef inline real if_present(real mask, real x) noexcept nogil:
    return ZERO if mask == ZERO else x


cdef inline real if_present_else(real mask, real x, real otherwise) noexcept nogil:
    return otherwise if mask == ZERO else x


# Two activations that only ONNX's recurrent operators have.

cdef inline real straight_line(real x, setting slope, setting intercept) noexcept nogil:
    return slope * x + intercept


cdef inline real straight_line_gradient(real _x, real dy, setting slope, setting _intercept) noexcept nogil:
    return slope * dy


cdef inline real scaled_tanh(real x, setting outer, setting inner) noexcept nogil:
    return outer * elementary.tanh(inner * x)


cdef inline real scaled_tanh_gradient(real x, real dy, setting outer, setting inner) noexcept nogil:
    cdef real y = elementary.tanh(inner * x)
    return dy * outer * inner * (ONE - y * y)
