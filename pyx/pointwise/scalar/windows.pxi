# What comes before and after sums over windows: in Lp pooling and local normalisation.


cdef inline real lp_power(real x, setting power) noexcept nogil:
    return _magnitude_power(x, power)


cdef inline real lp_slope(real x, real dy, setting power) noexcept nogil:
    """dy sign(x) |x|**power, taken as 0 at x = 0 whatever the power."""
    return dy * copysign(_magnitude_power(x, power), x)


cdef inline real lrn_factor(real total, setting k, setting alpha, setting beta) noexcept nogil:
    return elementary.exp(-beta * elementary.log(k + alpha * total))


cdef inline real lrn_total_gradient(real total, real y, real dy, setting k, setting alpha, setting beta) noexcept nogil:
    """Twice the gradient of the total, since it is a total of squares."""
    return -TWO * alpha * beta * y * dy / (k + alpha * total)


cdef inline real contrast_gain(real variance, real coverage, setting threshold, setting fallback) noexcept nogil:
    cdef real deviation = sqrt(variance) / coverage
    return ONE / (fallback if deviation <= threshold else deviation)


cdef inline real contrast_variance_gradient(real variance, real coverage, real dot, setting threshold) noexcept nogil:
    """Twice the gradient of the variance, from the sum of y * dy over the planes."""
    return ZERO if sqrt(variance) / coverage <= threshold else -dot / variance
