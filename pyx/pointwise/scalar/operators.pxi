# The functions that only the operator graph uses. ops/_operators/pointwise.py says what each gradient reads.

# Apart from rounding, what comes from the C library does not vectorise. Models apply those functions to small tensors.
from libc cimport math as libm


cdef inline real subtract(real a, real b) noexcept nogil:
    return a - b


cdef inline real is_equal(real a, real b) noexcept nogil:
    """1 or 0, like the other comparisons."""
    return ONE if a == b else ZERO


cdef inline real is_unequal(real a, real b) noexcept nogil:
    return ZERO if a == b else ONE


cdef inline real is_less(real a, real b) noexcept nogil:
    return ONE if a < b else ZERO


cdef inline real is_at_most(real a, real b) noexcept nogil:
    return ONE if a <= b else ZERO


cdef inline real reciprocal(real x) noexcept nogil:
    return ONE / x


cdef inline real reciprocal_gradient(real y, real dy) noexcept nogil:
    return -dy * y * y


cdef inline real sign_of(real x) noexcept nogil:
    return ONE if x > ZERO else -ONE if x < ZERO else x


cdef inline real floor_of(real x) noexcept nogil:
    return <real>libm.floor(x)


cdef inline real ceiling_of(real x) noexcept nogil:
    return <real>libm.ceil(x)


cdef inline real nearest_whole(real x) noexcept nogil:
    """Halves go to the even side."""
    return <real>libm.nearbyint(x)


cdef inline real remainder_of(real a, real b) noexcept nogil:
    return <real>libm.fmod(a, b)


cdef inline real modulo(real a, real b) noexcept nogil:
    cdef real remainder = remainder_of(a, b)
    return remainder + b if (remainder != ZERO) & ((remainder < ZERO) != (b < ZERO)) else remainder


cdef inline real power_of(real a, real b) noexcept nogil:
    return <real>libm.pow(a, b)


cdef inline real power_base_gradient(real a, real b, real dy) noexcept nogil:
    return ZERO if b == ZERO else dy * b * power_of(a, b - ONE)


cdef inline real power_exponent_gradient(real a, real y, real dy) noexcept nogil:
    """The gradient of y = a**b with respect to b, taken as 0 where `a` has no logarithm."""
    return ZERO if a <= ZERO else dy * y * elementary.log(a)


cdef inline double _rounded(double x) noexcept nogil:
    """To a whole number, up to 2**51: the sum has no bits left for a fraction."""
    return (x + 6755399441055744.0) - 6755399441055744.0


cdef inline real _wave(real x, double phase) noexcept nogil:
    """sin(x + pi * phase) for float32, within 2 ulp. Beyond 1e15, where floats are 1e7 periods apart, it is not exact.

    x / pi is split into a whole number and a rest. 1 / pi is in two parts; the first has so few bits that its product
    with a float32 is exact, so the rest keeps its digits however large x is.
    """
    cdef double high = <double>x * 0.3183098863810301, low = <double>x * -1.972394111648692e-10
    cdef double whole = _rounded(high + low + phase)
    cdef double sign = 1 - 4 * libm.fabs(0.5 * whole - _rounded(0.5 * whole))  # -1 where it is odd
    cdef real r = <real>((((high - whole) + phase) + low) * sign * 3.141592653589793)
    r = elementary.clamp(r, -TWO, TWO)
    cdef real z = r * r
    cdef real p = <real>(1.0 / 362880) + z * (<real>(-1.0 / 39916800) + z * <real>(1.0 / 6227020800.0))
    p = <real>(-1.0 / 6) + z * (<real>(1.0 / 120) + z * (<real>(-1.0 / 5040) + z * p))
    return elementary.clamp(r + r * z * p, -ONE, ONE)


cdef inline real sine(real x) noexcept nogil:
    return _wave(x, 0) if SINGLE else <real>libm.sin(x)


cdef inline real cosine(real x) noexcept nogil:
    return _wave(x, 0.5) if SINGLE else <real>libm.cos(x)


cdef inline real sine_gradient(real x, real dy) noexcept nogil:
    return dy * cosine(x)


cdef inline real cosine_gradient(real x, real dy) noexcept nogil:
    return -dy * sine(x)


cdef inline real arctangent(real x) noexcept nogil:
    return <real>libm.atan(x)


cdef inline real arctangent_gradient(real x, real dy) noexcept nogil:
    return dy / (ONE + x * x)


cdef inline real erf(real x) noexcept nogil:
    """From the normal distribution's tail. Near 0 that would cancel, so there it is the start of the Taylor series."""
    cdef real a = fabs(_bounded(x)), square = a * a
    cdef real far = ONE - TWO * _mills(a * <real>1.4142135623730951) * _rough_exp(-square)
    cdef real series = ONE + square * (<real>(-1.0 / 3) + square * (<real>0.1 + square * <real>(-1.0 / 42)))
    return copysign(<real>1.1283791670955126 * a * series if a < <real>(0.2 if SINGLE else 0.02) else far, x)


cdef inline real erf_gradient(real x, real dy) noexcept nogil:
    return dy * <real>1.1283791670955126 * elementary.exp(-x * x)


cdef inline real clipped_line(real x, setting slope, setting intercept) noexcept nogil:
    """ONNX's HardSigmoid."""
    return elementary.clamp(x * slope + intercept, ZERO, ONE)


cdef inline real clipped_line_gradient(real x, real dy, setting slope, setting intercept) noexcept nogil:
    cdef real line = x * slope + intercept
    return dy * slope if (line > ZERO) & (line < ONE) else ZERO


cdef inline real hard_swish(real x) noexcept nogil:
    return (<real>-3 if x < <real>-3 else x) * elementary.clamp(x + <real>3, ZERO, <real>6) * <real>(1.0 / 6)


cdef inline real hard_swish_gradient(real x, real dy) noexcept nogil:
    return ZERO if x <= <real>-3 else dy if x >= <real>3 else dy * (x * <real>(1.0 / 3) + HALF)


cdef inline real _tanh_of_softplus(real x) noexcept nogil:
    """tanh(log(1 + exp(x))) with one exponential. Beyond 40 it is 1 in both float types."""
    cdef real e = elementary.exp(<real>40 if x > <real>40 else x)
    cdef real n = e * (e + TWO)
    return n / (n + TWO)


cdef inline real mish(real x) noexcept nogil:
    return (<real>-1000 if x < <real>-1000 else x) * _tanh_of_softplus(x)


cdef inline real mish_gradient(real x, real dy) noexcept nogil:
    cdef real gate = _tanh_of_softplus(x)
    return dy * (gate + _bounded(x) * (ONE - gate * gate) * _gate(x))
