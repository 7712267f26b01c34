# The arithmetic that layers are composed of.


cdef inline real copy(real x) noexcept nogil:
    return x


cdef inline real constant(setting value) noexcept nogil:
    return value


cdef inline real scale(real x, setting factor) noexcept nogil:
    return x * factor


cdef inline real add(real a, real b) noexcept nogil:
    return a + b


cdef inline real add_scaled(real a, real b, setting factor) noexcept nogil:
    return a + b * factor


cdef inline real multiply(real a, real b) noexcept nogil:
    return a * b


cdef inline real outside(real x, setting low, setting high) noexcept nogil:
    """1 for a value out of range and otherwise 0, so that a sum counts them."""
    return (ONE if x < low else ZERO) + (ONE if x > high else ZERO)


cdef inline real shift(real x, setting amount) noexcept nogil:
    return x + amount


cdef inline real quotient(real a, real b) noexcept nogil:
    return a / b


cdef inline real divide_by(real x, setting divisor) noexcept nogil:
    return x / divisor


cdef inline real scaled_product(real a, real b, setting factor) noexcept nogil:
    return a * b * factor


cdef inline real less_product(real a, real b, real c) noexcept nogil:
    return a - b * c


cdef inline real add_sign(real a, real b, setting factor) noexcept nogil:
    return a + (factor if b > ZERO else ZERO) - (factor if b < ZERO else ZERO)


cdef inline real is_nan(real x) noexcept nogil:
    return ZERO if x == x else ONE


cdef inline real differs(real x, setting value) noexcept nogil:
    return ZERO if x == value else ONE


cdef inline real greater_of(real a, real b) noexcept nogil:
    return a if (a >= b) | (a != a) else b


cdef inline real lesser_of(real a, real b) noexcept nogil:
    return a if (a <= b) | (a != a) else b


cdef inline real if_chosen(real x, real extreme, real dy) noexcept nogil:
    """dy where x is the maximum or minimum that was found; NaN beats everything."""
    return dy if (x == extreme) | (x != x) else ZERO


cdef inline real unless_chosen(real x, real extreme, real dy) noexcept nogil:
    return ZERO if (x == extreme) | (x != x) else dy


cdef inline real deviation(real log_variance, real noise) noexcept nogil:
    return noise * elementary.exp(HALF * log_variance)
