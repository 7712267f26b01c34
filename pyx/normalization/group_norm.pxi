# Group normalisation. A task is a slab, the smallest contiguous part of a sample that holds whole groups: one group as
# (channels, positions) if the data is planar, or else the whole sample as (positions, channels). Sums are found for
# each channel and added up by group; the result is then an affine map of each channel.

cdef enum:
    STATISTICS = 3  # of a group: its rounded mean, the rest of that mean, and one over its deviation
    SLAB_VECTORS = 6  # of scratch memory
    DOUBLES_PER_LINE = 8  # each thread's scratch starts a cache line

cdef struct Slab:
    Py_ssize_t channels, positions, group_size
    Py_ssize_t per_sample
    bint planar
    # Scratch, with one element for each channel.
    double* sums
    double* moments
    real* centre
    real* slope
    real* shift
    real* gain


cdef Slab slab_of(Py_ssize_t channels, Py_ssize_t positions, Py_ssize_t groups, bint planar) noexcept nogil:
    cdef Py_ssize_t slabs = groups if planar else 1
    return Slab(channels // slabs, positions, channels // groups, slabs, planar, NULL, NULL, NULL, NULL, NULL, NULL)


cdef inline Py_ssize_t scratch_size(Slab slab) noexcept nogil:
    return round_up(SLAB_VECTORS * slab.channels, DOUBLES_PER_LINE)


cdef inline Slab with_scratch(Slab slab, double* memory, int thread) noexcept nogil:
    slab.sums = memory + thread * scratch_size(slab)
    slab.moments = slab.sums + slab.channels
    slab.centre = <real*>(slab.moments + slab.channels)
    slab.slope = slab.centre + slab.channels
    slab.shift = slab.slope + slab.channels
    slab.gain = slab.shift + slab.channels
    return slab


cdef inline void add_terms(vec deviation, readable dy, bint has_dy, Py_ssize_t at, vec* sums) noexcept nogil:
    cdef vec term = deviation
    if has_dy:
        term = load(&dy[at])
    sums[0] += term
    sums[1] += term * deviation


cdef inline void add_one_term(
    const Slab* slab, readable x, readable dy, bint has_dy, Py_ssize_t at, Py_ssize_t c
) noexcept nogil:
    cdef double deviation = x[at] - slab.centre[c]
    cdef double term = dy[at] if has_dy else deviation
    slab.sums[c] += term
    slab.moments[c] += term * deviation


cdef void channel_sums(const Slab* slab, readable x, readable dy, bint has_dy, Py_ssize_t at) noexcept nogil:
    """For each channel, the sums of w and of w (x - centre), where w is `dy`, or without it x - centre."""
    cdef Py_ssize_t channels = slab.channels, positions = slab.positions, start, end, plane, c, i
    cdef Py_ssize_t whole = positions - positions % LANES if slab.planar else channels - channels % LANES
    cdef vec sums[2]
    cdef real lanes[2 * LANES]
    for c in range(channels):
        slab.sums[c] = slab.moments[c] = 0
    if slab.planar:
        for c in range(channels):
            plane = at + c * positions
            for start from 0 <= start < whole by STRETCH * LANES:
                sums[0], sums[1], end = splat(ZERO), splat(ZERO), min(whole, start + STRETCH * LANES)
                for i from plane + start <= i < plane + end by LANES:
                    add_terms(load(&x[i]) - splat(slab.centre[c]), dy, has_dy, i, sums)
                slab.sums[c] += lane_sum(sums[0])
                slab.moments[c] += lane_sum(sums[1])
            for i in range(whole, positions):
                add_one_term(slab, x, dy, has_dy, plane + i, c)
        return
    for start from 0 <= start < positions by STRETCH // 2:
        end = min(positions, start + STRETCH // 2)
        for c from 0 <= c < whole by LANES:
            sums[0], sums[1] = splat(ZERO), splat(ZERO)
            for i from at + start * channels + c <= i < at + end * channels by channels:
                add_terms(load(&x[i]) - load(slab.centre + c), dy, has_dy, i, sums)
            store(lanes, sums[0])
            store(lanes + LANES, sums[1])
            for i in range(LANES):
                slab.sums[c + i] += lanes[i]
                slab.moments[c + i] += lanes[LANES + i]
        for i in range(start, end):
            for c in range(whole, channels):
                add_one_term(slab, x, dy, has_dy, at + i * channels + c, c)


cdef inline void transform(Slab slab, readable x, readable dy, bint has_dy, writable out, Py_ssize_t at) noexcept nogil:
    """out = (x - centre) slope + shift, plus dy gain if there is a `dy`."""
    cdef Py_ssize_t c, i, row
    cdef real centre, slope, shift, gain
    if slab.planar:
        for c in range(slab.channels):
            centre, slope, shift, gain = slab.centre[c], slab.slope[c], slab.shift[c], slab.gain[c]
            for i in range(at + c * slab.positions, at + (c + 1) * slab.positions):
                out[i] = (x[i] - centre) * slope + shift + (dy[i] * gain if has_dy else ZERO)
        return
    for i in range(slab.positions):
        row = at + i * slab.channels
        for c in range(slab.channels):
            out[row + c] = (x[row + c] - slab.centre[c]) * slab.slope[c] + slab.shift[c]
        if has_dy:
            for c in range(slab.channels):
                out[row + c] += dy[row + c] * slab.gain[c]


cdef inline double group_mean(const Slab* slab, const double* sums, Py_ssize_t first) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t c
    for c in range(first, first + slab.group_size):
        total += sums[c]
    return total / (slab.group_size * slab.positions)


cdef void normalize_slabs(
    Slab slab, readable x, writable y, real* statistics, const real* weight, const real* bias, real eps,
    Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    cdef Py_ssize_t task, at, channel, first, c
    cdef real* found
    cdef double rest
    cdef unsigned state = flush_denormals()
    for task in range(start, end):
        at, channel = task * slab.channels * slab.positions, task % slab.per_sample * slab.channels
        for c in range(slab.channels):
            slab.centre[c] = x[at + (c - c % slab.group_size) * (slab.positions if slab.planar else 1)]
        channel_sums(&slab, x, x, False, at)
        for first from 0 <= first < slab.channels by slab.group_size:
            rest = group_mean(&slab, slab.sums, first)
            for c in range(first, first + slab.group_size):
                slab.centre[c] += <real>rest
        channel_sums(&slab, x, x, False, at)
        for first from 0 <= first < slab.channels by slab.group_size:
            found = statistics + (task * slab.channels + first) // slab.group_size * STATISTICS
            rest = group_mean(&slab, slab.sums, first)
            found[0], found[1] = slab.centre[first], <real>rest
            found[2] = ONE / sqrt(<real>(group_mean(&slab, slab.moments, first) - rest * rest) + eps)
            for c in range(first, first + slab.group_size):
                slab.slope[c], slab.gain[c] = found[2] * weight[channel + c], ZERO
                slab.shift[c] = bias[channel + c] - found[1] * slab.slope[c]
        transform(slab, x, x, False, y, at)
    restore_denormals(state)


cdef void slab_gradients(
    Slab slab, const real[::1] x, const real[::1] dy, real[::1] dx, const real[:, :, ::1] statistics,
    const real[::1] weight, real[:, :, ::1] partial, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    cdef Py_ssize_t task, at, n, channel, group, first, c
    cdef double rest, factor, slope, shift
    cdef real dweight, dbias
    cdef unsigned state = flush_denormals()
    for task in range(start, end):
        at, n = task * slab.channels * slab.positions, task // slab.per_sample
        channel = task % slab.per_sample * slab.channels
        for c in range(slab.channels):
            slab.centre[c] = statistics[n, (channel + c) // slab.group_size, 0]
        channel_sums(&slab, x, dy, True, at)
        for first from 0 <= first < slab.channels by slab.group_size:
            group = (channel + first) // slab.group_size
            rest, factor = statistics[n, group, 1], statistics[n, group, 2]
            for c in range(first, first + slab.group_size):
                dweight, dbias = <real>((slab.moments[c] - rest * slab.sums[c]) * factor), <real>slab.sums[c]
                partial[0, n, channel + c], partial[1, n, channel + c] = dweight, dbias
                slab.moments[c], slab.sums[c] = dweight * weight[channel + c], dbias * weight[channel + c]
            slope = -group_mean(&slab, slab.moments, first) * factor * factor
            shift = -group_mean(&slab, slab.sums, first) * factor - rest * slope
            for c in range(first, first + slab.group_size):
                slab.slope[c], slab.shift[c] = <real>slope, <real>shift
                slab.gain[c] = <real>factor * weight[channel + c]
        transform(slab, x, dy, True, dx, at)
    restore_denormals(state)


cdef int normalize_samples(
    Slab slab, Py_ssize_t samples, readable x, writable y, real* statistics, const real* weight, const real* bias,
    real eps
) except -1 nogil:
    cdef Py_ssize_t tasks = samples * slab.per_sample
    cdef int threads = threads_for(3.0 * tasks * slab.channels * slab.positions), thread
    cdef double* memory = <double*>acquire(threads * scratch_size(slab), sizeof(double))
    for thread in prange(threads, num_threads=threads):
        normalize_slabs(
            with_scratch(slab, memory, thread), x, y, statistics, weight, bias, eps, tasks * thread // threads,
            tasks * (thread + 1) // threads,
        )
    release(memory)
    return 0


cdef int normalize_groups(
    const real* x, real* y, Py_ssize_t samples, Py_ssize_t channels, Py_ssize_t positions, Py_ssize_t groups,
    const real* weight, const real* bias, real eps, bint planar
) except -1 nogil:
    cdef real* statistics = scratch(samples * groups * STATISTICS)
    try:
        normalize_samples(slab_of(channels, positions, groups, planar), samples, x, y, statistics, weight, bias, eps)
    finally:
        release(statistics)
    return 0


def groups(
    input, gradient, result, real[:, :, ::1] statistics, const real[::1] weight, const real[::1] bias,
    real[:, :, ::1] partial, real eps, bint planar
):
    """Each row of the matrix `input` is a sample, and `statistics` is (samples, groups, 3).

    Without `gradient`, write the output and the statistics. With it, write the input's gradient and `partial`, which
    is (2, samples, channels): each sample's gradients of the weight and of the bias.
    """
    cdef const real[::1] x = flat(input, False)
    cdef real[::1] out = flat(result, True)
    cdef Py_ssize_t channels = weight.shape[0], count = statistics.shape[1], samples, size
    samples, size = input.shape
    require(out.shape[0] == x.shape[0] and statistics.shape[0] == samples and statistics.shape[2] == STATISTICS)
    require(bias.shape[0] == channels > 0 and count > 0 and channels % count == 0 and size > 0 and size % channels == 0)
    if samples == 0:
        return
    cdef Slab slab = slab_of(channels, size // channels, count, planar)
    if gradient is None:
        with nogil:
            normalize_samples(slab, samples, x, out, &statistics[0, 0, 0], &weight[0], &bias[0], eps)
        return
    cdef const real[::1] dy = flat(gradient, False)
    require(dy.shape[0] == x.shape[0])
    require(partial.shape[0] == 2 and partial.shape[1] == samples and partial.shape[2] == channels)
    cdef Py_ssize_t tasks = samples * slab.per_sample
    cdef int threads = threads_for(3.0 * samples * size), thread
    cdef double* memory = <double*>acquire(threads * scratch_size(slab), sizeof(double))
    for thread in prange(threads, nogil=True, num_threads=threads):
        slab_gradients(
            with_scratch(slab, memory, thread), x, dy, out, statistics, weight, partial, tasks * thread // threads,
            tasks * (thread + 1) // threads,
        )
    release(memory)
