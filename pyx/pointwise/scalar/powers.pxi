# Powers with a fixed exponent. Small whole ones are products, so they are exact where they can be.


cdef inline real whole_power(real x, setting p) noexcept nogil:
    """x**p by repeated squaring, for a whole p with |p| below 16."""
    cdef int bits = <int>fabs(p)
    cdef real y = x if bits & 8 else ONE
    y *= y * (x if bits & 4 else ONE)
    y *= y * (x if bits & 2 else ONE)
    y *= y * (x if bits & 1 else ONE)
    y = ONE / y if p < ZERO else y
    return y if x == x else x


cdef inline real real_power(real x, setting p, setting of_minus_one) noexcept nogil:
    """x**p for any p but 0. `of_minus_one` is (-1)**p, which is NaN unless p is whole."""
    return elementary.exp(p * elementary.log(fabs(x))) * (of_minus_one if x < ZERO else ONE)


cdef inline real whole_power_gradient(real x, real dy, setting p, setting lowered) noexcept nogil:
    """dy p x**(p - 1). `lowered` is that exponent, but 0 for a p of 0, whose slope is 0 even at x = 0."""
    return dy * p * whole_power(x, lowered)


cdef inline real real_power_gradient(real x, real dy, setting p, setting of_minus_one) noexcept nogil:
    return dy * p * real_power(x, p - ONE, -of_minus_one)


cdef inline real normalize_gradient(real y, real dy, real overlap, setting p) noexcept nogil:
    """dy less its part along the norm's gradient, where y has a p-norm of 1 and `overlap` is the sum of y dy."""
    return dy - (ZERO if y == ZERO else overlap * copysign(real_power(y, p - ONE, ONE), y))
