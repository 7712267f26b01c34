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
