# The functions that only the operator graph uses. ops/_operators/pointwise.py says what each gradient reads.

# These come from the C library and so do not vectorise. Models apply them to small tensors, such as tables of angles.
from libc cimport math as libm


cdef inline real subtract(real a, real b) noexcept nogil:
    return a - b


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
    """Taken as 0 where the base has no logarithm."""
    return ZERO if a <= ZERO else dy * y * elementary.log(a)


cdef inline real sine(real x) noexcept nogil:
    return <real>libm.sin(x)


cdef inline real sine_gradient(real x, real dy) noexcept nogil:
    return dy * <real>libm.cos(x)


cdef inline real cosine(real x) noexcept nogil:
    return <real>libm.cos(x)


cdef inline real cosine_gradient(real x, real dy) noexcept nogil:
    return -dy * <real>libm.sin(x)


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
    """With one exponential. Beyond 40 the result is 1 in both float types."""
    cdef real e = elementary.exp(<real>40 if x > <real>40 else x)
    cdef real n = e * (e + TWO)
    return n / (n + TWO)


cdef inline real mish(real x) noexcept nogil:
    return (<real>-1000 if x < <real>-1000 else x) * _tanh_of_softplus(x)


cdef inline real mish_gradient(real x, real dy) noexcept nogil:
    cdef real gate = _tanh_of_softplus(x)
    return dy * (gate + _bounded(x) * (ONE - gate * gate) * _gate(x))
