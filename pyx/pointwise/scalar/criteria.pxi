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
    """1 for a target other than 1 and -1 and otherwise 0, so that a sum counts them."""
    return ZERO if fabs(target) == ONE else ONE


cdef inline real absolute_error(real x, real target) noexcept nogil:
    return fabs(x - target)


cdef inline real absolute_error_gradient(real x, real target, setting factor) noexcept nogil:
    return factor if x >= target else -factor if x < target else NAN


cdef inline real huber_loss(real x, real target, setting delta) noexcept nogil:
    cdef real gap = fabs(x - target)
    return HALF * gap * gap if gap < delta else delta * (gap - HALF * delta)


cdef inline real huber_loss_gradient(real x, real target, setting factor, setting delta) noexcept nogil:
    cdef real gap = x - target
    return factor * (-delta if gap < -delta else delta if gap > delta else gap)


cdef inline real pinball_loss(real x, real target, real quantile) noexcept nogil:
    return (x - target) * (ONE - quantile if x > target else -quantile)


cdef inline real pinball_loss_gradient(real x, real target, real quantile, setting factor) noexcept nogil:
    return factor * (_if_positive(x - target, ONE) - quantile)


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


cdef inline real weighted_logistic_loss(real x, real target, real positive) noexcept nogil:
    """`positive` weights the part of the loss that a target of 1 has."""
    cdef real yes = positive * target, no = ONE - target
    return (no * x if x > ZERO else -yes * x) + (yes + no) * elementary.log1p(elementary.exp(-fabs(x)))


cdef inline real weighted_logistic_loss_gradient(real x, real target, real positive, setting factor) noexcept nogil:
    return factor * _blend(x, ONE - target, -positive * target)


cdef inline real _blend(real x, real if_high, real if_low) noexcept nogil:
    """if_high * sigmoid(x) + if_low * sigmoid(-x). Unlike 1 - sigmoid(x), this keeps the digits of the smaller term."""
    cdef real small = elementary.exp(-fabs(x))
    return (if_high + if_low * small if x > ZERO else if_high * small + if_low) / (ONE + small)


cdef inline real _focus(real miss, real gamma) noexcept nogil:
    """The focal loss's factor miss ** gamma, where `miss` is the probability of a wrong answer."""
    return ONE if gamma == ZERO else elementary.exp(gamma * elementary.log(miss))


cdef inline real binary_focal_loss(real x, real target, setting gamma, setting yes, setting no) noexcept nogil:
    """`yes` and `no` are the weights of the targets 1 and 0."""
    cdef real miss = _blend(x, ONE - target, target)
    return (yes * target + no * (ONE - target)) * _focus(miss, gamma) * weighted_logistic_loss(x, target, ONE)


cdef inline real binary_focal_loss_gradient(
    real x, real target, setting factor, setting gamma, setting yes, setting no
) noexcept nogil:
    cdef real miss = _blend(x, ONE - target, target), small = elementary.exp(-fabs(x))
    cdef real miss_slope = (ONE - TWO * target) * small / ((ONE + small) * (ONE + small))
    cdef real of_focus = gamma * weighted_logistic_loss(x, target, ONE) * (miss_slope / miss)
    cdef real slope = _blend(x, ONE - target, -target) + (ZERO if miss == ZERO else of_focus)
    return factor * (yes * target + no * (ONE - target)) * _focus(miss, gamma) * slope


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


# Losses of log-probabilities. What has no weight does not count, even if it is infinite or NaN.


cdef inline real smoothed_target(real probability, real weight, setting kept, setting spread) noexcept nogil:
    return weight * (kept * probability + spread)


cdef inline real soft_target_loss(real log_probability, real target) noexcept nogil:
    return ZERO if target == ZERO else -target * log_probability


cdef inline real soft_target_gradient(real probability, real target, real total, setting factor) noexcept nogil:
    """With respect to the score behind the softmax. `total` is the sum of the targets over the classes."""
    return ZERO if total == ZERO else factor * (probability * total - target)


cdef inline real focal_loss(real log_probability, real weight, setting gamma) noexcept nogil:
    return _focal_term(log_probability, weight, -log_probability, gamma)


cdef inline real focal_slope(real log_probability, real weight, setting gamma) noexcept nogil:
    """The derivative of `focal_loss` with respect to the plain cross entropy, -log_probability."""
    cdef real miss = -elementary.expm1_negative(log_probability), chance = elementary.exp(log_probability)
    cdef real of_focus = ONE if miss == ZERO else ZERO if chance == ZERO else -log_probability * chance / miss
    return _focal_term(log_probability, weight, ONE + gamma * of_focus, gamma)


cdef inline real _focal_term(real log_probability, real weight, real value, real gamma) noexcept nogil:
    return ZERO if weight == ZERO else weight * value * _focus(-elementary.expm1_negative(log_probability), gamma)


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
