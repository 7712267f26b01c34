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


cdef inline real softplus(real x, setting beta) noexcept nogil:
    return (ZERO if x * beta < ZERO else x) + elementary.log1p(elementary.exp(-fabs(x * beta))) * (ONE / beta)


cdef inline real softplus_gradient(real x, real dy, setting beta) noexcept nogil:
    return dy * elementary.sigmoid(x * beta)


cdef inline real exp(real x) noexcept nogil:
    return elementary.exp(x)


cdef inline real exp_gradient(real y, real dy) noexcept nogil:
    return dy * y


cdef inline real log(real x) noexcept nogil:
    return elementary.log(x)


cdef inline real log_gradient(real x, real dy) noexcept nogil:
    return dy / x
