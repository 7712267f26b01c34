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


cdef struct Slider:  # one vector of channels on its way along a row; all of it is in registers
    const real* lines[3]
    real* y
    Py_ssize_t at, step, y_step, apart  # offsets; the second segment's input is `apart` from the first's
    vec taps[3][3]
    vec sums[3]
    vec bias, floor


cdef inline void slide_once(
    bint to_taps, int width, int height, Slider* s, bint has_wide, bint has_narrow, bint has_output
) noexcept nogil:
    """Near the ends of a row, a segment may have no input, and there may be no output to write or no dy to read."""
    cdef vec value
    cdef int i, j
    s.sums[2], s.sums[1], s.sums[0] = s.sums[1], s.sums[0], s.bias
    if to_taps and has_output:
        s.sums[0], s.y = load(s.y), s.y + s.y_step
    if has_wide:
        for i in range(height):
            value = load(s.lines[i] + s.at)
            for j in range(width):
                if to_taps:
                    s.taps[i][j] += value * s.sums[j]
                else:
                    s.sums[j] += value * s.taps[i][j]
    if width == 2 and has_narrow:
        for i in range(height):
            if to_taps:
                s.taps[i][2] += load(s.lines[i] + s.at + s.apart) * s.sums[1]
            else:
                s.sums[1] += load(s.lines[i] + s.at + s.apart) * s.taps[i][2]
    if not to_taps and has_output:
        store(s.y, larger(s.floor, s.sums[width - 1]))
        s.y += s.y_step
    s.at += s.step


cdef inline void fetch_vectors(const real* start, int count) noexcept nogil:
    cdef int i
    for i from 0 <= i < count * LANES by CACHE_LINE // sizeof(real):
        prefetch_far(start + i)


cdef inline void slide(bint to_taps, int width, int height, const Depthwise* plan, const Row* row) noexcept nogil:
    """The middle of the row goes in rounds of three positions, which need no tests and no moves between registers."""
    cdef const Segment* wide = plan.phases.segments
    cdef const Segment* narrow = wide + (width < 3)
    cdef Py_ssize_t channels = plan.g.channels, count = plan.phases.count, start, channel, position, at, _round
    cdef Py_ssize_t middle = max(wide.first, narrow.first + 1, width - 1)
    cdef Py_ssize_t middle_end = min(wide.end, narrow.end + 1, count if to_taps else count + width - 1)
    cdef Py_ssize_t rounds = max(middle_end - middle, 0) // 3
    # Each position stands for one vector of the next row of outputs, and for one or four of the next rows of inputs.
    cdef int fetched = 1 if width == 3 else 4
    cdef const real* inputs_ahead = <const real*>after_links(plan, row.x, row.links, height).at
    cdef const real* outputs_ahead = row.y + count * channels
    cdef bint is_fetching = plan.lines_read
    cdef Slider s
    cdef int i, j
    s.step, s.y_step, s.bias, s.floor = plan.phases.source_step, channels, splat(ZERO), splat(row.floor)
    s.apart = narrow.source - wide.source - s.step
    for start from 0 <= start < channels by LANES:
        channel = min(start, channels - LANES)  # a last, short vector overlaps the one before
        if not to_taps and row.bias:
            s.bias = load(row.bias + channel)
        for i in range(height):
            s.lines[i] = row.x + row.links[i].source + wide.source + channel
            for j in range(3):
                at = row.links[i].weight + tap_offset(wide, width, j) + channel
                s.taps[i][j] = splat(ZERO) if to_taps else load(row.weight + at)
        s.sums[0], s.sums[1], s.y, s.at, position = s.bias, s.bias, row.y + channel, 0, 0
        while position < count + width - 1:
            slide_once(
                to_taps, width, height, &s, wide.first <= position < wide.end, narrow.first < position <= narrow.end,
                position < count if to_taps else position >= width - 1,
            )
            position += 1
            if position != middle:
                continue
            for _round in range(rounds):
                slide_once(to_taps, width, height, &s, True, True, True)
                slide_once(to_taps, width, height, &s, True, True, True)
                slide_once(to_taps, width, height, &s, True, True, True)
                if is_fetching:
                    fetch_vectors(inputs_ahead, 3 * fetched)
                    fetch_vectors(outputs_ahead, 3)
                    inputs_ahead, outputs_ahead = inputs_ahead + 3 * fetched * LANES, outputs_ahead + 3 * LANES
            position += 3 * rounds
        if to_taps:
            for i in range(height):
                for j in range(3):
                    at = row.links[i].weight + tap_offset(wide, width, j) + channel
                    add_lanes(row.weight + at, s.taps[i][j], start - channel)


cdef inline void slide_row(bint to_taps, const Depthwise* plan, Row row, Py_ssize_t height) noexcept nogil:
    if plan.phases.segments.width == 3 and height == 3:
        slide(to_taps, 3, 3, plan, &row)
    elif plan.phases.segments.width == 3:
        slide(to_taps, 3, 2, plan, &row)
    elif height == 3:
        slide(to_taps, 2, 3, plan, &row)
    else:
        slide(to_taps, 2, 2, plan, &row)
