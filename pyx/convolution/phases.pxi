# Along each axis, the outputs fall into *phases*, each of which is an ordinary convolution with some of the taps.
#
# An ordinary convolution has one phase. A transposed one has as many as its stride: with a stride of 2 and taps a, b,
# c,
#
#     y[2 i]     = a x[i] + c x[i - 1]
#     y[2 i + 1] = b x[i]
#
# So it can gather each output once, without multiplying the zeros that a stride would put between its inputs.

cdef struct Phase:
    Py_ssize_t first, count, step  # its outputs
    Py_ssize_t first_tap, taps, tap_step
    # The first output's first tap reads input `source`. The next output reads `source_step` on, the next tap
    # `tap_shift`.
    Py_ssize_t source, source_step, tap_shift


cdef inline Py_ssize_t count_phases(const Geometry* g, int axis) noexcept nogil:
    return min(g.stride[axis], g.out[axis]) if g.transposed else 1


cdef Py_ssize_t tap_spacing(const Geometry* g, int axis) noexcept nogil:
    """How far apart the taps of one phase are."""
    cdef Py_ssize_t divisor = g.stride[axis], rest = g.dilation[axis]
    if not g.transposed:
        return 1
    while rest:
        divisor, rest = rest, divisor % rest
    return g.stride[axis] // divisor


cdef Phase phase_of(const Geometry* g, int axis, Py_ssize_t first) noexcept nogil:
    """The outputs from `first` on that have the same taps. It may have no taps."""
    cdef Py_ssize_t stride = g.stride[axis], dilation = g.dilation[axis], kernel = g.kernel[axis], tap = 0
    if not g.transposed:
        return Phase(first, g.out[axis] - first, 1, 0, kernel, 1, first * stride - g.pad[axis], stride, dilation)
    cdef Py_ssize_t spacing = tap_spacing(g, axis), position = first + g.pad[axis]
    while tap < kernel and (position - tap * dilation) % stride:
        tap += 1
    return Phase(
        first, ceil_div(g.out[axis] - first, stride), stride, tap, ceil_div(kernel - tap, spacing), spacing,
        (position - tap * dilation) // stride, 1, -(spacing * dilation // stride),
    )
