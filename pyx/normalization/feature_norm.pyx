"""Normalisation within each sample: of rows (layer and RMS normalisation), and of groups of channels.

Means are taken about a first element, so a large offset does not cancel and a constant gives exactly zero. The
parameters' gradients come out as partial sums, cut by shape, for the caller to add up.
"""

from cython.parallel cimport prange, threadid

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport ceil_div, load_up_to, require
from .reduction cimport row_sum
from .simd cimport LANES, ONE, ZERO, lane_sum, load, real, splat, sqrt, store, vec

cdef enum:
    STRETCH = 64  # terms that are added in `real` before their total goes into a double


cdef inline vec product_at(
    const real* a, const real* b, const real* c, Py_ssize_t at, Py_ssize_t count
) noexcept nogil:
    if c:
        return load_up_to(a + at, count) * load_up_to(b + at, count) * load_up_to(c + at, count)
    return load_up_to(a + at, count) * load_up_to(b + at, count)


cdef inline double row_dot(const real* a, const real* b, const real* c, Py_ssize_t count) noexcept nogil:
    """The sum of a b c; `c` may be NULL."""
    cdef double total = 0
    cdef Py_ssize_t i = 0, end
    cdef vec sums[4]
    cdef int k
    while i < count:
        end = min(count, i + STRETCH * LANES)
        for k in range(4):
            sums[k] = splat(ZERO)
        while i + 4 * LANES <= end:
            for k in range(4):
                sums[k] += product_at(a, b, c, i + k * LANES, LANES)
            i += 4 * LANES
        while i < end:
            sums[0] += product_at(a, b, c, i, end - i)
            i += LANES
        total += lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]))
    return total


cdef void normalize_row(
    const real* x, real* y, real* statistics, const real* weight, const real* bias, Py_ssize_t size, real eps,
    bint centred
) noexcept nogil:
    cdef real origin = x[0] if centred else ZERO, mean = ZERO
    cdef Py_ssize_t j
    if centred:
        for j in range(size):
            y[j] = x[j] - origin
        mean = <real>(row_sum(y, size) / size)
        for j in range(size):
            y[j] -= mean
        x = y
    cdef real factor = ONE / sqrt(<real>(row_dot(x, x, NULL, size) / size) + eps)
    for j in range(size):
        y[j] = x[j] * factor * weight[j] + (bias[j] if bias else ZERO)
    if statistics:
        statistics[0], statistics[1] = mean, factor


cdef void normalize_rows(
    const real* x, real* y, Py_ssize_t rows, Py_ssize_t size, const real* weight, const real* bias, real eps,
    bint centred
) noexcept nogil:
    cdef Py_ssize_t i
    cdef int threads = threads_for(3.0 * rows * size)
    if threads == 1:
        for i in range(rows):
            normalize_row(x + i * size, y + i * size, NULL, weight, bias, size, eps, centred)
    else:
        for i in prange(rows, schedule="static", num_threads=threads):
            normalize_row(x + i * size, y + i * size, NULL, weight, bias, size, eps, centred)


cdef void row_gradient(
    const real* x, const real* dy, real* dx, const real* statistics, const real* weight, real* dweight, real* dbias,
    Py_ssize_t size, bint centred
) noexcept nogil:
    cdef real origin = x[0] if centred else ZERO, mean = statistics[0], factor = statistics[1]
    cdef Py_ssize_t j
    for j in range(size):
        dx[j] = ((x[j] - origin) - mean) * factor
    cdef real shift = <real>(row_dot(dy, weight, NULL, size) / size) if centred else ZERO
    cdef real slope = <real>(row_dot(dy, weight, dx, size) / size)
    for j in range(size):
        dweight[j] += dy[j] * dx[j]
        dbias[j] += dy[j]
    for j in range(size):
        dx[j] = (dy[j] * weight[j] - shift - dx[j] * slope) * factor


def rows_forward(
    const real[:, ::1] x, real[:, ::1] y, real[:, ::1] statistics, const real[::1] weight, const real[::1] bias,
    real eps, bint centred
):
    cdef Py_ssize_t rows = x.shape[0], size = x.shape[1], i
    require(y.shape[0] == statistics.shape[0] == rows and statistics.shape[1] == 2)
    require(y.shape[1] == weight.shape[0] == bias.shape[0] == size > 0)
    for i in prange(rows, nogil=True, schedule="static", num_threads=threads_for(3.0 * rows * size)):
        normalize_row(&x[i, 0], &y[i, 0], &statistics[i, 0], &weight[0], &bias[0], size, eps, centred)


def rows_backward(
    const real[:, ::1] x, const real[:, ::1] dy, real[:, ::1] dx, const real[:, ::1] statistics,
    const real[::1] weight, real[:, :, ::1] partial, bint centred
):
    """`partial` is (2, blocks, size): for each block of rows, the gradients of the weight and of the bias."""
    cdef Py_ssize_t rows = x.shape[0], size = x.shape[1], blocks = partial.shape[1], block, i
    require(dy.shape[0] == dx.shape[0] == statistics.shape[0] == rows and statistics.shape[1] == partial.shape[0] == 2)
    require(dy.shape[1] == dx.shape[1] == weight.shape[0] == partial.shape[2] == size > 0 and (blocks or not rows))
    for block in prange(blocks, nogil=True, schedule="static", num_threads=threads_for(4.0 * rows * size)):
        for i in range(size):
            partial[0, block, i] = partial[1, block, i] = ZERO
        for i in range(rows * block // blocks, rows * (block + 1) // blocks):
            row_gradient(
                &x[i, 0], &dy[i, 0], &dx[i, 0], &statistics[i, 0], &weight[0], &partial[0, block, 0],
                &partial[1, block, 0], size, centred,
            )


# Whole groups of one sample: (channels, positions) if planar, or else (positions, channels).
cdef struct Slab:
    Py_ssize_t channels, positions, group_size
    bint planar
    # Scratch, with one element for each channel.
    double* sums
    double* moments
    real* centre
    real* slope
    real* shift
    real* gain


cdef inline void add_terms(vec deviation, const real* dy, Py_ssize_t at, vec* sums) noexcept nogil:
    cdef vec term = deviation
    if dy:
        term = load(dy + at)
    sums[0] += term
    sums[1] += term * deviation


cdef inline void add_one_term(
    const Slab* slab, const real* x, const real* dy, Py_ssize_t at, Py_ssize_t c
) noexcept nogil:
    cdef double deviation = x[at] - slab.centre[c]
    cdef double term = dy[at] if dy else deviation
    slab.sums[c] += term
    slab.moments[c] += term * deviation


cdef void channel_sums(const Slab* slab, const real* x, const real* dy) noexcept nogil:
    """For each channel, the sums of w and of w (x - centre), where w is `dy`, or x - centre if that is NULL."""
    cdef Py_ssize_t channels = slab.channels, positions = slab.positions, start, c, i
    cdef Py_ssize_t whole = positions - positions % LANES if slab.planar else channels - channels % LANES
    cdef vec sums[2]
    cdef real lanes[2 * LANES]
    for c in range(channels):
        slab.sums[c] = slab.moments[c] = 0
    if slab.planar:
        for c in range(channels):
            for start from 0 <= start < whole by STRETCH * LANES:
                sums[0], sums[1] = splat(ZERO), splat(ZERO)
                for i from c * positions + start <= i < c * positions + min(whole, start + STRETCH * LANES) by LANES:
                    add_terms(load(x + i) - splat(slab.centre[c]), dy, i, sums)
                slab.sums[c] += lane_sum(sums[0])
                slab.moments[c] += lane_sum(sums[1])
            for i in range(whole, positions):
                add_one_term(slab, x, dy, c * positions + i, c)
        return
    for start from 0 <= start < positions by STRETCH // 2:
        for c from 0 <= c < whole by LANES:
            sums[0], sums[1] = splat(ZERO), splat(ZERO)
            for i in range(start, min(positions, start + STRETCH // 2)):
                add_terms(load(x + i * channels + c) - load(slab.centre + c), dy, i * channels + c, sums)
            store(lanes, sums[0])
            store(lanes + LANES, sums[1])
            for i in range(LANES):
                slab.sums[c + i] += lanes[i]
                slab.moments[c + i] += lanes[LANES + i]
        for i in range(start, min(positions, start + STRETCH // 2)):
            for c in range(whole, channels):
                add_one_term(slab, x, dy, i * channels + c, c)


cdef void transform(Slab slab, const real* x, const real* dy, real* out) noexcept nogil:
    """out = (x - centre) slope + shift, plus dy gain unless `dy` is NULL."""
    cdef Py_ssize_t c, i, at
    cdef real centre, slope, shift, gain
    if slab.planar:
        for c in range(slab.channels):
            centre, slope, shift, gain = slab.centre[c], slab.slope[c], slab.shift[c], slab.gain[c]
            for i in range(c * slab.positions, (c + 1) * slab.positions):
                out[i] = (x[i] - centre) * slope + shift + (dy[i] * gain if dy else ZERO)
        return
    for i in range(slab.positions):
        at = i * slab.channels
        for c in range(slab.channels):
            out[at + c] = (x[at + c] - slab.centre[c]) * slab.slope[c] + slab.shift[c]
        for c in range(slab.channels if dy else 0):
            out[at + c] += dy[at + c] * slab.gain[c]


cdef inline double group_mean(const Slab* slab, const double* sums, Py_ssize_t first) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t c
    for c in range(first, first + slab.group_size):
        total += sums[c]
    return total / (slab.group_size * slab.positions)


cdef void normalize_slab(
    Slab slab, const real* x, real* y, real* statistics, const real* weight, const real* bias, real eps
) noexcept nogil:
    """A group's statistics are its rounded mean, the rest of that mean, and one over its deviation."""
    cdef Py_ssize_t first, c
    cdef double rest
    for c in range(slab.channels):
        slab.centre[c] = x[(c - c % slab.group_size) * (slab.positions if slab.planar else 1)]
    channel_sums(&slab, x, NULL)
    for first from 0 <= first < slab.channels by slab.group_size:
        rest = group_mean(&slab, slab.sums, first)
        for c in range(first, first + slab.group_size):
            slab.centre[c] += <real>rest
    channel_sums(&slab, x, NULL)
    for first from 0 <= first < slab.channels by slab.group_size:
        rest = group_mean(&slab, slab.sums, first)
        statistics[0], statistics[1] = slab.centre[first], <real>rest
        statistics[2] = ONE / sqrt(<real>(group_mean(&slab, slab.moments, first) - rest * rest) + eps)
        for c in range(first, first + slab.group_size):
            slab.slope[c], slab.gain[c] = statistics[2] * weight[c], ZERO
            slab.shift[c] = bias[c] - statistics[1] * slab.slope[c]
        statistics += 3
    transform(slab, x, NULL, y)


cdef void slab_gradient(
    Slab slab, const real* x, const real* dy, real* dx, const real* statistics, const real* weight, real* dweight,
    real* dbias
) noexcept nogil:
    cdef Py_ssize_t first, c
    cdef double rest, factor, slope, shift
    for c in range(slab.channels):
        slab.centre[c] = statistics[c // slab.group_size * 3]
    channel_sums(&slab, x, dy)
    for first from 0 <= first < slab.channels by slab.group_size:
        rest, factor = statistics[1], statistics[2]
        for c in range(first, first + slab.group_size):
            dweight[c], dbias[c] = <real>((slab.moments[c] - rest * slab.sums[c]) * factor), <real>slab.sums[c]
            slab.moments[c], slab.sums[c] = dweight[c] * weight[c], dbias[c] * weight[c]
        slope = -group_mean(&slab, slab.moments, first) * factor * factor
        shift = -group_mean(&slab, slab.sums, first) * factor - rest * slope
        for c in range(first, first + slab.group_size):
            slab.slope[c], slab.shift[c], slab.gain[c] = <real>slope, <real>shift, <real>factor * weight[c]
        statistics += 3
    transform(slab, x, dy, dx)


cdef inline Slab with_scratch(Slab slab, double* memory) noexcept nogil:
    slab.sums, slab.moments = memory, memory + slab.channels
    slab.centre = <real*>(memory + 2 * slab.channels)
    slab.slope = slab.centre + slab.channels
    slab.shift = slab.slope + slab.channels
    slab.gain = slab.shift + slab.channels
    return slab


cdef int normalize_groups(
    const real* x, real* y, Py_ssize_t samples, Py_ssize_t channels, Py_ssize_t positions, Py_ssize_t groups,
    const real* weight, const real* bias, real eps, bint planar
) except -1 nogil:
    cdef Slab slab
    cdef Py_ssize_t slabs = groups if planar else 1, task, c, at
    slab.channels, slab.positions, slab.group_size, slab.planar = channels // slabs, positions, channels // groups, planar
    cdef int threads = threads_for(3.0 * samples * channels * positions)
    cdef Py_ssize_t room = 8 * ceil_div(9 * slab.channels, 8)
    cdef double* memory = <double*>acquire(threads * room, sizeof(double))
    cdef double* own
    for task in prange(samples * slabs, schedule="static", num_threads=threads):
        c, at, own = task % slabs * slab.channels, task * slab.channels * positions, memory + threadid() * room
        normalize_slab(
            with_scratch(slab, own), x + at, y + at, <real*>(own + 6 * slab.channels), weight + c, bias + c, eps
        )
    release(memory)
    return 0


def groups(
    const real[:, ::1] x, const real[:, ::1] dy, real[:, ::1] out, real[:, :, ::1] statistics, const real[::1] weight,
    const real[::1] bias, real[:, :, ::1] partial, real eps, bint planar
):
    """Each row of x is a sample, and `statistics` is (samples, groups, 3).

    Without `dy`, write the output and the statistics. With it, write the input's gradient and `partial`, which is
    (2, samples, channels): each sample's gradients of the weight and of the bias.
    """
    cdef Py_ssize_t samples = x.shape[0], size = x.shape[1], channels = weight.shape[0], count = statistics.shape[1]
    cdef bint backwards = dy is not None
    require(out.shape[0] == statistics.shape[0] == samples and out.shape[1] == size and statistics.shape[2] == 3)
    require(bias.shape[0] == channels > 0 and count > 0 and channels % count == 0 and size > 0 and size % channels == 0)
    if backwards:
        require(dy.shape[0] == partial.shape[1] == samples and dy.shape[1] == size)
        require(partial.shape[0] == 2 and partial.shape[2] == channels)
    cdef Slab slab
    cdef Py_ssize_t slabs = count if planar else 1, task, n, c, at
    slab.channels, slab.positions = channels // slabs, size // channels
    slab.group_size, slab.planar = channels // count, planar
    cdef int threads = threads_for(3.0 * samples * size)
    cdef Py_ssize_t room = 8 * ceil_div(6 * slab.channels, 8)
    cdef double* memory = <double*>acquire(threads * room, sizeof(double))
    for task in prange(samples * slabs, nogil=True, schedule="static", num_threads=threads):
        n, c = task // slabs, task % slabs * slab.channels
        at = c * slab.positions
        if backwards:
            slab_gradient(
                with_scratch(slab, memory + threadid() * room), &x[n, at], &dy[n, at], &out[n, at],
                &statistics[n, task % slabs, 0], &weight[c], &partial[0, n, c], &partial[1, n, c],
            )
        else:
            normalize_slab(
                with_scratch(slab, memory + threadid() * room), &x[n, at], &out[n, at],
                &statistics[n, task % slabs, 0], &weight[c], &bias[c], eps,
            )
    release(memory)
