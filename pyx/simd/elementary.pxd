# exp, log and their relatives without branches or calls, so that loops over them vectorise.
# exp, log, tanh and sigmoid are within 2 ulp. Polynomials are Taylor series, cut off below half an ulp.

from libc.string cimport memcpy

from .simd cimport HALF, INF, NAN, ONE, SINGLE, TWO, ZERO, copysign, disguised, fabs, real, real_bits


cdef inline real_bits _bits(real x) noexcept nogil:
    cdef real_bits bits
    memcpy(&bits, &x, sizeof(real))
    return bits


cdef inline real _from_bits(real_bits bits) noexcept nogil:
    cdef real x
    memcpy(&x, &bits, sizeof(real))
    return x


cdef inline int _mantissa_bits() noexcept nogil:
    return 23 if SINGLE else 52


cdef inline real _rounder() noexcept nogil:
    """Adding this rounds to a whole number, which is then the low bits of the sum."""
    return <real>(12582912.0 if SINGLE else 6755399441055744.0)


cdef inline real _ln2_high() noexcept nogil:
    """The leading bits of ln 2: few enough that multiples of it are exact."""
    return <real>(0.693145751953125 if SINGLE else 0.6931471803691238)


cdef inline real _ln2_low() noexcept nogil:
    return <real>(1.4286068203094173e-06 if SINGLE else 1.9082149292705877e-10)


cdef inline real _power_of_two(real n) noexcept nogil:
    """2**n for a whole n in the range of normal numbers."""
    cdef real_bits biased = _bits(n + (_rounder() + <real>(127 if SINGLE else 1023)))
    return _from_bits((biased & (0xff if SINGLE else 0x7ff)) << _mantissa_bits())


cdef inline real _scale(real x, real n) noexcept nogil:
    """x * 2**n in two steps, so that the result may overflow or be denormal."""
    cdef real first = (n * HALF + _rounder()) - _rounder()
    return x * _power_of_two(first) * _power_of_two(n - first)


cdef inline real _doublings(real x) noexcept nogil:
    return (x * <real>1.4426950408889634 + _rounder()) - _rounder()


cdef inline real _excess(real x, real n) noexcept nogil:
    """exp(x) / 2**n - 1, where n is _doublings(x)."""
    cdef real r = (x - n * _ln2_high()) - n * _ln2_low()
    cdef real p = <real>(1.0 / 5040)
    if not SINGLE:
        p = <real>(1.0 / 479001600) + r * <real>(1.0 / 6227020800.0)
        p = <real>(1.0 / 362880) + r * (<real>(1.0 / 3628800) + r * (<real>(1.0 / 39916800) + r * p))
        p = <real>(1.0 / 5040) + r * (<real>(1.0 / 40320) + r * p)
    p = <real>(1.0 / 24) + r * (<real>(1.0 / 120) + r * (<real>(1.0 / 720) + r * p))
    return r + r * r * (HALF + r * (<real>(1.0 / 6) + r * p))


cdef inline real clamp(real x, real low, real high) noexcept nogil:
    """NaN stays NaN."""
    low, high = disguised(low), disguised(high)
    x = low if x < low else x
    return high if x > high else x


cdef inline real _within_exp_range(real x) noexcept nogil:
    return clamp(x, <real>(-110 if SINGLE else -760), <real>(110 if SINGLE else 760))


cdef inline real exp(real x) noexcept nogil:
    x = _within_exp_range(x)
    cdef real n = _doublings(x)
    return _scale(ONE + _excess(x, n), n)


cdef inline real exp_negative(real x) noexcept nogil:
    """exp(x) for x <= 0, in fewer steps: a result that would be far into the denormals is 0."""
    cdef real lowest = disguised(<real>(-88 if SINGLE else -709))
    x = lowest if x < lowest else x
    cdef real n = _doublings(x)
    cdef real power = _power_of_two(n)  # 0 at the lowest n
    return power * _excess(x, n) + power


cdef inline real expm1_negative(real x) noexcept nogil:
    """exp(x) - 1 for x <= 0, and 0 above."""
    x = clamp(x, <real>-40, ZERO)
    cdef real n = _doublings(x)
    cdef real power = _power_of_two(n)
    return power * _excess(x, n) + (power - ONE)


cdef inline real log(real x) noexcept nogil:
    cdef bint denormal = x < <real>(1.1754943508222875e-38 if SINGLE else 2.2250738585072014e-308)
    cdef real normal = fabs(x * <real>18014398509481984.0 if denormal else x)
    # Split into 2**exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    cdef real_bits low_end = _bits(<real>0.7071067811865476)
    cdef real_bits shifted = <real_bits>(<size_t>_bits(normal) + <size_t>(_bits(ONE) - low_end))
    cdef real_bits biased = (shifted >> _mantissa_bits()) & (0xff if SINGLE else 0x7ff)
    cdef real exponent = _from_bits(_bits(_rounder()) + biased) - (_rounder() + <real>(127 if SINGLE else 1023))
    exponent -= <real>54 if denormal else ZERO
    cdef real f = _from_bits((shifted & ((<real_bits>1 << _mantissa_bits()) - 1)) + low_end) - ONE
    # log(1 + f) = 2 atanh(s), arranged so that the rounding of s touches only small terms.
    cdef real s = f / (TWO + f)
    cdef real z = s * s, half_square = HALF * f * f
    cdef real p = <real>(2.0 / 9)
    if not SINGLE:
        p = <real>(2.0 / 15) + z * (<real>(2.0 / 17) + z * (<real>(2.0 / 19) + z * <real>(2.0 / 21)))
        p = <real>(2.0 / 9) + z * (<real>(2.0 / 11) + z * (<real>(2.0 / 13) + z * p))
    p = z * (<real>(2.0 / 3) + z * (<real>(2.0 / 5) + z * (<real>(2.0 / 7) + z * p)))
    cdef real y = exponent * _ln2_high() + (f - (half_square - (s * (half_square + p) + exponent * _ln2_low())))
    y = y if x < INF else x
    y = -INF if x == ZERO else y
    return NAN if x < ZERO else y


cdef inline real log1p(real x) noexcept nogil:
    """log(1 + x) for a finite x > -1."""
    cdef real rounded = ONE + x
    return log(rounded) + (x - (rounded - ONE)) / rounded


cdef inline real tanh(real x) noexcept nogil:
    cdef real size = clamp(fabs(x), ZERO, <real>20)
    cdef real z = size * size, top, bottom
    # Near zero, 1 - 2 / (exp(2x) + 1) cancels; Lambert's continued fraction takes over, sharing the division.
    if SINGLE:
        top = <real>315 + z * <real>14
        bottom = <real>945 + z * (<real>420 + z * <real>15)
    else:
        top = <real>675675 + z * (<real>45045 + z * (<real>594 + z))
        bottom = <real>2027025 + z * (<real>945945 + z * (<real>51975 + z * (<real>630 + z)))
    cdef real n = _doublings(TWO * size)
    cdef real power = _power_of_two(n)
    cdef real exp_plus_one = power * _excess(TWO * size, n) + (power + ONE)
    cdef bint small = size < <real>0.625
    top = size * z * top if small else TWO
    bottom = bottom if small else exp_plus_one
    return copysign((size if small else ONE) - top / bottom, x)


cdef inline real sigmoid(real x) noexcept nogil:
    x = clamp(-x, <real>-40, <real>(110 if SINGLE else 760))
    cdef real n = _doublings(x), shift = <real>(32 if SINGLE else 128)
    # With exp(-x) = 2**n (1 + excess), scale both terms down so that neither overflows, and round the divisor once.
    cdef real one = _power_of_two(-shift), power = _power_of_two(n - shift)
    cdef real whole = one + power
    return one / (whole + (power * _excess(x, n) + ((one - whole) + power)))


cdef inline real softplus(real x) noexcept nogil:
    """log(1 + exp(x)), finite wherever x is."""
    return (ZERO if x < ZERO else x) + log1p(exp(-fabs(x)))
