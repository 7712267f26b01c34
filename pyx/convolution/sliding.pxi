# The commonest depthwise kernel, 3x3 with a stride of 1 or 2, is small enough to stay in registers while it slides
# along a row. Each input is then loaded once, and adds to the sums of the outputs that it is under:
#
#     sums[0] += x a    sums[1] += x b    sums[2] += x c, which completes that output; then all move up by one
#
# For the weight's gradient, dy moves through `sums` and the taps are added to.

cdef struct Row:
    const real* x
    real* y  # or dy
    real* weight  # or its gradient
    const real* bias
    real floor
    const Link* links


cdef inline bint suits_sliding(const Geometry* g, Py_ssize_t height) noexcept nogil:
    cdef bint is_three_wide = g.kernel[2] == 3 and g.dilation[2] == 1 and g.stride[2] <= (1 if g.transposed else 2)
    return is_three_wide and 2 <= height <= 3 and g.channels >= LANES


cdef inline Py_ssize_t tap_offset(const Segment* wide, int width, int tap) noexcept nogil:
    """The first segment has this `width`. With a stride of 2, a second one has the remaining tap."""
    return wide.weight + tap * wide.weight_step if tap < width else wide[1].weight


cdef inline void add_lanes(real* target, vec v, Py_ssize_t first) noexcept nogil:
    """Those from `first` on."""
    cdef vec old = load(target)
    store(target, old + v)
    if first:
        store_first(target, old, first)


cdef inline void slide(bint to_taps, int width, int height, const Depthwise* plan, const Row* row) noexcept nogil:
    cdef const Segment* wide = plan.phases.segments
    cdef const Segment* narrow = wide + (width < 3)
    cdef Py_ssize_t channels = plan.g.channels, count = plan.phases.count, step = plan.phases.source_step
    cdef Py_ssize_t first = wide.first, end = wide.end, narrow_first = narrow.first + 1, narrow_end = narrow.end + 1
    cdef Py_ssize_t apart = narrow.source - wide.source - step, start, channel, position, at
    # Each position stands for one vector of the next row of outputs, and for one or four of the next rows of inputs.
    cdef int fetched = 1 if width == 3 else 4
    cdef const real* inputs_ahead = <const real*>after_links(plan, row.x, row.links, height).at
    cdef const real* outputs_ahead = row.y + count * channels
    cdef bint is_fetching = plan.lines_read
    cdef const real* lines[3]
    cdef vec taps[3][3]
    cdef vec sums[3]
    cdef vec shift = splat(ZERO), floor = splat(row.floor), value
    cdef real* y
    cdef int i, j
    for start from 0 <= start < channels by LANES:
        channel = min(start, channels - LANES)  # a last, short vector overlaps the one before
        if not to_taps and row.bias:
            shift = load(row.bias + channel)
        for i in range(height):
            lines[i] = row.x + row.links[i].source + wide.source + channel
            for j in range(3):
                at = row.links[i].weight + tap_offset(wide, width, j) + channel
                taps[i][j] = splat(ZERO) if to_taps else load(row.weight + at)
        sums[0] = sums[1] = shift
        y, at = row.y + channel, 0
        for position in range(count + width - 1):
            sums[2], sums[1], sums[0] = sums[1], sums[0], shift
            if to_taps and position < count:
                sums[0], y = load(y), y + channels
            if first <= position < end:
                for i in range(height):
                    value = load(lines[i] + at)
                    for j in range(width):
                        if to_taps:
                            taps[i][j] += value * sums[j]
                        else:
                            sums[j] += value * taps[i][j]
            if width == 2 and narrow_first <= position < narrow_end:
                for i in range(height):
                    if to_taps:
                        taps[i][2] += load(lines[i] + at + apart) * sums[1]
                    else:
                        sums[1] += load(lines[i] + at + apart) * taps[i][2]
            if position >= width - 1:
                if not to_taps:
                    store(y, larger(floor, sums[width - 1]))
                    y += channels
                if is_fetching:
                    for i from 0 <= i < fetched * LANES by CACHE_LINE // sizeof(real):
                        prefetch_far(inputs_ahead + i)
                    prefetch_far(outputs_ahead)
                    inputs_ahead, outputs_ahead = inputs_ahead + fetched * LANES, outputs_ahead + LANES
            at += step
        if to_taps:
            for i in range(height):
                for j in range(3):
                    at = row.links[i].weight + tap_offset(wide, width, j) + channel
                    add_lanes(row.weight + at, taps[i][j], start - channel)


cdef inline void slide_row(bint to_taps, const Depthwise* plan, Row row, Py_ssize_t height) noexcept nogil:
    if plan.phases.segments.width == 3 and height == 3:
        slide(to_taps, 3, 3, plan, &row)
    elif plan.phases.segments.width == 3:
        slide(to_taps, 3, 2, plan, &row)
    elif height == 3:
        slide(to_taps, 2, 3, plan, &row)
    else:
        slide(to_taps, 2, 2, plan, &row)
