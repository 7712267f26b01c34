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
    """1 or 0, so that the total counts the values out of range."""
    return (ONE if x < low else ZERO) + (ONE if x > high else ZERO)


cdef inline real shift(real x, setting amount) noexcept nogil:
    return x + amount
