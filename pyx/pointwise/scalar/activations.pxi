# An activation is two functions: `name(x, settings)` and `name_gradient(x or y, dy, settings)`.
# Comparisons are written so that NaN takes the branch that passes it on.


cdef inline real hard_sigmoid(real x) noexcept nogil:
    # Not 0.2 x + 0.5: fused, that misses 0 at the lower corner.
    return elementary.clamp((x + <real>2.5) * <real>0.2, ZERO, ONE)


cdef inline real hard_sigmoid_gradient(real x, real dy) noexcept nogil:
    return ZERO if fabs(x) > <real>2.5 else <real>0.2 * dy


cdef inline real abs(real x) noexcept nogil:
    return fabs(x)


cdef inline real abs_gradient(real x, real dy) noexcept nogil:
    return dy if x > ZERO else -dy


cdef inline real elu(real x, setting alpha) noexcept nogil:
    cdef real below = alpha * elementary.expm1_negative(x)
    return x if x > ZERO else below


cdef inline real elu_gradient(real y, real dy, setting alpha) noexcept nogil:
    return dy if y > ZERO else dy * (y + alpha)


cdef inline real relu(real x) noexcept nogil:
    return ZERO if x < ZERO else x


cdef inline real relu_gradient(real y, real dy) noexcept nogil:
    return ZERO if y <= ZERO else dy


cdef inline real leaky_relu(real x, setting slope) noexcept nogil:
    return x if x > ZERO else slope * x


cdef inline real leaky_relu_gradient(real x, real dy, setting slope) noexcept nogil:
    return dy if x > ZERO else slope * dy


cdef inline real threshold(real x, setting limit, setting value) noexcept nogil:
    return value if x <= limit else x


cdef inline real threshold_gradient(real x, real dy, setting limit, setting _value) noexcept nogil:
    return ZERO if x <= limit else dy


cdef inline real hard_tanh(real x, setting low, setting high) noexcept nogil:
    return elementary.clamp(x, low, high)


cdef inline real hard_tanh_gradient(real y, real dy, setting low, setting high) noexcept nogil:
    dy = ZERO if y <= low else dy
    return ZERO if y >= high else dy


cdef inline real tanh(real x) noexcept nogil:
    return elementary.tanh(x)


cdef inline real tanh_gradient(real y, real dy) noexcept nogil:
    return dy * (ONE - y * y)


cdef inline real sigmoid(real x) noexcept nogil:
    return elementary.sigmoid(x)


cdef inline real sigmoid_gradient(real y, real dy) noexcept nogil:
    return dy * y * (ONE - y)


cdef inline real _softplus_excess(real x) noexcept nogil:
    """log(1 + exp(-|x|)), as the series of 2 atanh(s) for an s of at most 1/3."""
    cdef real s = ONE / (ONE + TWO * _rough_exp(fabs(x)))
    cdef real z = s * s, p = ZERO
    cdef int k
    for k in range(7 if SINGLE else 15, 0, -1):
        p = z * (p + TWO / <real>(2 * k + 1))
    return TWO * s + s * p


cdef inline real softplus(real x, setting beta) noexcept nogil:
    return (ZERO if x * beta < ZERO else x) + _softplus_excess(x * beta) * (ONE / beta)


cdef inline real softplus_gradient(real x, real dy, setting beta) noexcept nogil:
    return dy * _gate(x * beta)


cdef inline real exp(real x) noexcept nogil:
    return elementary.exp(x)


cdef inline real exp_gradient(real y, real dy) noexcept nogil:
    return dy * y


cdef inline real log(real x) noexcept nogil:
    return elementary.log(x)


cdef inline real log_gradient(real x, real dy) noexcept nogil:
    return dy / x


cdef inline real hard_shrink(real x, setting limit) noexcept nogil:
    return ZERO if fabs(x) <= limit else x


cdef inline real hard_shrink_gradient(real x, real dy, setting limit) noexcept nogil:
    return ZERO if fabs(x) <= limit else dy


cdef inline real soft_shrink(real x, setting limit) noexcept nogil:
    return ZERO if fabs(x) <= limit else x - copysign(limit, x)


cdef inline real soft_shrink_gradient(real x, real dy, setting limit) noexcept nogil:
    return hard_shrink_gradient(x, dy, limit)


cdef inline real soft_sign(real x) noexcept nogil:
    x = elementary.clamp(x, <real>-1e30, <real>1e30)
    return x / (ONE + fabs(x))


cdef inline real soft_sign_gradient(real x, real dy) noexcept nogil:
    return dy / ((ONE + fabs(x)) * (ONE + fabs(x)))


cdef inline real tanh_shrink(real x) noexcept nogil:
    # Near zero the difference cancels, and Lambert's continued fraction gives it directly.
    cdef real z = x * x
    cdef real top = x * z * (<real>675675 + z * (<real>45045 + z * (<real>594 + z)))
    cdef real bottom = <real>2027025 + z * (<real>945945 + z * (<real>51975 + z * (<real>630 + z)))
    cdef real far = ONE + _rough_exp(TWO * fabs(x))
    cdef bint near = z < <real>0.39
    return (ZERO if near else x - copysign(ONE, x)) + (top if near else copysign(TWO, x)) / (bottom if near else far)


cdef inline real tanh_shrink_gradient(real x, real dy) noexcept nogil:
    cdef real below = elementary.expm1_negative(-TWO * fabs(x))
    cdef real size = below / (TWO + below)
    return dy * size * size


cdef inline real log_sigmoid(real x) noexcept nogil:
    return (ZERO if x > ZERO else x) - _softplus_excess(x)


cdef inline real log_sigmoid_gradient(real x, real dy) noexcept nogil:
    return dy * _gate(-x)


cdef inline real square(real x) noexcept nogil:
    return x * x


cdef inline real square_gradient(real x, real dy) noexcept nogil:
    return TWO * x * dy


cdef inline real sqrt(real x) noexcept nogil:
    return simd.sqrt(x)


cdef inline real sqrt_gradient(real y, real dy) noexcept nogil:
    return ZERO if y == ZERO else HALF * dy / y


cdef inline real binary_threshold(real x, setting limit) noexcept nogil:
    return ZERO if x <= limit else (ONE if x > limit else x)


cdef inline real binary_threshold_gradient(real _y, real _dy, setting _limit) noexcept nogil:
    return ZERO


# Rectifiers that take further arrays, such as learned slopes.


cdef inline real prelu(real x, real slope) noexcept nogil:
    return leaky_relu(x, slope)


cdef inline real prelu_gradient(real x, real dy, real slope) noexcept nogil:
    return leaky_relu_gradient(x, dy, slope)


cdef inline real prelu_slope_gradient(real x, real dy) noexcept nogil:
    return ZERO if x > ZERO else x * dy


cdef inline real negative_part(real x) noexcept nogil:
    return ZERO if x >= ZERO else -x


cdef inline real crelu_gradient(real x, real of_positive, real of_negative) noexcept nogil:
    return (ZERO if x <= ZERO else of_positive) - (ZERO if x >= ZERO else of_negative)
