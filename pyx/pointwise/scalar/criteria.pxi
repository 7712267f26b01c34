# An element-wise loss is `name(x, target, settings)` and `name_gradient(x, target, factor, settings)`,
# where `factor` is one over the number of elements, or 1 for a summed loss.


cdef inline real squared_error(real x, real target) noexcept nogil:
    return (x - target) * (x - target)


cdef inline real squared_error_gradient(real x, real target, setting factor) noexcept nogil:
    return TWO * factor * (x - target)


cdef inline real binary_cross_entropy(real x, real target) noexcept nogil:
    cdef real tiny = <real>1e-12  # keeps a confident miss finite
    return -(target * elementary.log(x + tiny) + (ONE - target) * elementary.log(ONE - x + tiny))


cdef inline real binary_cross_entropy_gradient(real x, real target, setting factor) noexcept nogil:
    cdef real tiny = <real>1e-12
    return factor * (x - target) / ((x + tiny) * (ONE - x + tiny))


cdef inline real _positive_part(real x) noexcept nogil:
    return ZERO if x < ZERO else x


cdef inline real _if_positive(real x, real value) noexcept nogil:
    """The slope of a hinge: `value` above 0, otherwise 0, and NaN at NaN."""
    return value if x > ZERO else ZERO if x <= ZERO else x


cdef inline real _keras_epsilon() noexcept nogil:
    return <real>1e-7


cdef inline real _at_least_epsilon(real x) noexcept nogil:
    return _keras_epsilon() if x < _keras_epsilon() else x


cdef inline real not_a_sign(real target) noexcept nogil:
    """1 or 0, so that the total counts the targets other than 1 and -1."""
    return ZERO if fabs(target) == ONE else ONE


cdef inline real absolute_error(real x, real target) noexcept nogil:
    return fabs(x - target)


cdef inline real absolute_error_gradient(real x, real target, setting factor) noexcept nogil:
    return factor if x >= target else -factor if x < target else NAN


cdef inline real smooth_error(real x, real target) noexcept nogil:
    cdef real gap = fabs(x - target)
    return HALF * gap * gap if gap < ONE else gap - HALF


cdef inline real smooth_error_gradient(real x, real target, setting factor) noexcept nogil:
    return factor * elementary.clamp(x - target, -ONE, ONE)


cdef inline real relative_error(real x, real target) noexcept nogil:
    return <real>100 * fabs(x - target) / _at_least_epsilon(fabs(target))


cdef inline real relative_error_gradient(real x, real target, setting factor) noexcept nogil:
    return _signed_like(<real>100 * factor / _at_least_epsilon(fabs(target)), x - target)


cdef inline real _logarithmic_gap(real x, real target) noexcept nogil:
    return elementary.log1p(_at_least_epsilon(x)) - elementary.log1p(_at_least_epsilon(target))


cdef inline real logarithmic_error(real x, real target) noexcept nogil:
    cdef real gap = _logarithmic_gap(x, target)
    return gap * gap


cdef inline real logarithmic_error_gradient(real x, real target, setting factor) noexcept nogil:
    cdef real slope = TWO * factor * _logarithmic_gap(x, target) / (ONE + x)
    return ZERO if x < _keras_epsilon() else slope


cdef inline real logistic_loss(real x, real target) noexcept nogil:
    return _positive_part(x) - x * target + elementary.log1p(elementary.exp(-fabs(x)))


cdef inline real logistic_loss_gradient(real x, real target, setting factor) noexcept nogil:
    return factor * (elementary.sigmoid(x) - target)


cdef inline real divergence(real x, real target) noexcept nogil:
    cdef real loss = target * (elementary.log(target) - x)
    return ZERO if target <= ZERO else loss


cdef inline real divergence_gradient(real _x, real target, setting factor) noexcept nogil:
    return -factor * _positive_part(target)


cdef inline real clipped_divergence(real x, real target) noexcept nogil:
    target = elementary.clamp(target, _keras_epsilon(), ONE)
    return target * elementary.log(target / elementary.clamp(x, _keras_epsilon(), ONE))


cdef inline real clipped_divergence_gradient(real x, real target, setting factor) noexcept nogil:
    cdef real slope = -factor * elementary.clamp(target, _keras_epsilon(), ONE) / x
    slope = ZERO if x < _keras_epsilon() else slope
    return ZERO if x > ONE else slope


cdef inline real poisson_loss(real x, real target) noexcept nogil:
    return x - target * elementary.log(x + _keras_epsilon())


cdef inline real poisson_loss_gradient(real x, real target, setting factor) noexcept nogil:
    return factor * (ONE - target / (x + _keras_epsilon()))


cdef inline real dot_loss(real x, real target) noexcept nogil:
    return x * target


cdef inline real dot_loss_gradient(real _x, real target, setting factor) noexcept nogil:
    return factor * target


cdef inline real magnitude_loss(real x, real _target) noexcept nogil:
    return fabs(x)


cdef inline real magnitude_loss_gradient(real x, real _target, setting factor) noexcept nogil:
    return _signed_like(factor, x)


cdef inline real hinge(real x, real target, setting margin) noexcept nogil:
    return _positive_part(margin - x * target)


cdef inline real hinge_gradient(real x, real target, setting factor, setting margin) noexcept nogil:
    return _if_positive(margin - x * target, -factor * target)


cdef inline real soft_hinge(real x, real target) noexcept nogil:
    return elementary.softplus(-x * target)


cdef inline real soft_hinge_gradient(real x, real target, setting factor) noexcept nogil:
    return -factor * target * elementary.sigmoid(-x * target)


cdef inline real distance_hinge(real x, real target, setting margin) noexcept nogil:
    return x if target > ZERO else _positive_part(margin - x)


cdef inline real distance_hinge_gradient(real x, real target, setting factor, setting margin) noexcept nogil:
    return factor if target > ZERO else _if_positive(x - margin, factor) - factor


cdef inline real cosine_hinge(real x, real target, setting margin) noexcept nogil:
    return ONE - x if target > ZERO else _positive_part(x - margin)


cdef inline real cosine_hinge_gradient(real x, real target, setting factor, setting margin) noexcept nogil:
    return -factor if target > ZERO else _if_positive(x - margin, factor)


# Losses of two inputs.


cdef inline real ranking_hinge(real a, real b, real target, setting margin) noexcept nogil:
    return _positive_part(margin - target * (a - b))


cdef inline real ranking_hinge_gradient(real a, real b, real target, setting factor, setting margin) noexcept nogil:
    return factor * target * (_if_positive(target * (a - b) - margin, ONE) - ONE)


cdef inline real distance_ratio(real near, real far) noexcept nogil:
    return elementary.softplus(near - far)


cdef inline real distance_ratio_gradient(real near, real far, setting factor) noexcept nogil:
    return factor * elementary.sigmoid(near - far)


cdef inline real normal_divergence(real mean, real log_variance) noexcept nogil:
    return HALF * (mean * mean + (elementary.exp(log_variance) - ONE - log_variance))


cdef inline real normal_divergence_gradient(real log_variance, setting factor) noexcept nogil:
    return HALF * factor * (elementary.exp(log_variance) - ONE)


cdef inline real normal_loss(real mean, real log_variance, real target) noexcept nogil:
    cdef real log_two_pi = <real>1.8378770664093453
    return HALF * (log_two_pi + log_variance + squared_error(mean, target) * elementary.exp(-log_variance))


cdef inline real normal_loss_mean_gradient(real mean, real log_variance, real target) noexcept nogil:
    return (mean - target) * elementary.exp(-log_variance)


cdef inline real normal_loss_variance_gradient(real mean, real mean_gradient, real target) noexcept nogil:
    return HALF - HALF * (mean - target) * mean_gradient


# Losses of a few sums over each sample.


cdef inline real dice_loss(real overlap, real size, setting epsilon) noexcept nogil:
    return ONE - (TWO * overlap + epsilon) / (size + epsilon)


cdef inline real dice_loss_gradient(real target, real loss, real size, setting factor, setting epsilon) noexcept nogil:
    return factor * (ONE - loss - TWO * target) / (size + epsilon)


cdef inline real share_loss(real chosen, real whole) noexcept nogil:
    return -elementary.log(chosen / whole)


cdef inline real share_loss_gradient(real chosen, real whole, setting factor) noexcept nogil:
    return factor * (ONE / whole - ONE / chosen)
