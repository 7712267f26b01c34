# The steps of the layers that scale, measure and gate.


cdef inline real affine_map(real x, real factor, real shift) noexcept nogil:
    return x * factor + shift


cdef inline real ratio_or_zero(real a, real b) noexcept nogil:
    cdef real ratio = a / b
    return ZERO if b == ZERO else ratio


cdef inline real inverse_length(real squares, setting added, setting least) noexcept nogil:
    cdef real length = sqrt(squares + added)
    return ONE / (least if length < least else length)


cdef inline real _signed_like(real magnitude, real x) noexcept nogil:
    """The magnitude times the sign of x, which is 0 at 0 and NaN at NaN."""
    return copysign(magnitude, x) if fabs(x) > ZERO else x


cdef inline real _magnitude_power(real x, real p) noexcept nogil:
    cdef real result = elementary.exp(p * elementary.log(fabs(x)))
    return ZERO if x == ZERO else result


cdef inline real gap_power(real a, real b, setting p) noexcept nogil:
    return _magnitude_power(a - b, p)


cdef inline real gap_root(real total, setting p) noexcept nogil:
    return _magnitude_power(total, ONE / p)


cdef inline real gap_sign_times(real a, real b, real factor) noexcept nogil:
    return _signed_like(ONE, a - b) * factor


cdef inline real gap_times(real a, real b, real factor) noexcept nogil:
    return (a - b) * factor


cdef inline real gap_slope(real a, real b, real distance, setting p) noexcept nogil:
    return _signed_like(_magnitude_power((a - b) / distance, p - ONE), a - b)


cdef inline real highway(real gate, real transformed, real x) noexcept nogil:
    return gate * transformed + (ONE - gate) * x


cdef inline real highway_carry_gradient(real others, real gate, real dy) noexcept nogil:
    return others + (ONE - gate) * dy


cdef inline real srelu_side(real x, real left, real right) noexcept nogil:
    return ONE if x >= right else -ONE if x <= left else ZERO


cdef inline real srelu_choose(real side, real left, real right, setting middle) noexcept nogil:
    return right if side > ZERO else left if side < ZERO else middle


cdef inline real srelu_bend(real x, real knee, real slope) noexcept nogil:
    return knee + slope * (x - knee)


cdef inline real srelu_only(real side, real value, setting wanted) noexcept nogil:
    return value if side == wanted else ZERO


cdef inline real activity_penalty(real x, setting l1, setting l2) noexcept nogil:
    return l1 * fabs(x) + l2 * x * x


cdef inline real activity_penalty_gradient(real x, real dy, setting l1, setting l2) noexcept nogil:
    return dy + l1 * _signed_like(ONE, x) + TWO * l2 * x
