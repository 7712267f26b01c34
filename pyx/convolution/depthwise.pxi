# One filter for each channel, with vectors along the channels.
#
# A block of neighbouring outputs stays in registers while the rows of the kernel are added to it. Along a row, taps are
# taken in *segments* whose inputs lie as far apart as those of neighbouring outputs, so that one load serves them all:
# 8 outputs and 3 taps are 24 multiply-adds on 10 inputs. With a stride of 2, the even taps are one segment and the odd
# ones another. The weight's gradient is the same loop, with dy in the place of the block and sums in that of the taps.

cdef extern from *:
    """
    /* A block, the inputs of the widest segment and one tap must about fit the registers: 32 or 16. */
    enum { BLOCK_PIXELS = VECTOR_BYTES == 64 ? 8 : 6, WIDEST_SEGMENT = VECTOR_BYTES == 64 ? 7 : 5 };
    """
    enum:
        BLOCK_PIXELS
        WIDEST_SEGMENT

cdef enum:
    CACHED_BYTES = 2 << 20  # of input and output, up to which prefetching them costs more than it gains

cdef struct Link:  # from a row of outputs to a row of the kernel and one of the input
    Py_ssize_t weight, source  # offsets

cdef struct Segment:  # output i of its phase and its tap j meet at input i + j, which exists from `first` to `end`
    int width
    Py_ssize_t weight, weight_step, source  # offsets
    Py_ssize_t first, end

cdef struct Columns:  # a phase along the width
    Py_ssize_t first, count, step, source_step  # its outputs; all but the count are offsets
    Segment* segments
    Segment* segments_end

cdef struct Depthwise:
    const Geometry* g
    Columns* phases  # in memory from the pool, which also holds the segments
    Py_ssize_t count, tap_step
    Py_ssize_t lines_read, lines_written  # of new memory, for each block and vector


cdef inline Py_ssize_t depthwise_size(const Geometry* g) noexcept nogil:
    """The prepared weight is (taps, channels), filled up to whole vectors."""
    return volume(g.kernel) * round_up(g.channels, LANES)


cdef void depthwise_prepare(const Geometry* g, const real* weight, real* prepared) noexcept nogil:
    cdef Py_ssize_t taps = volume(g.kernel), channel, first, count, i
    cdef vec columns[LANES]
    for channel from 0 <= channel < g.channels by LANES:
        for first from 0 <= first < taps by LANES:
            count = min(<Py_ssize_t>LANES, taps - first)
            read_columns(weight + channel * taps + first, taps, g.channels - channel, count, columns)
            for i in range(count):
                store(prepared + (first + i) * round_up(g.channels, LANES) + channel, columns[i])


cdef Segment* cut_segments(const Depthwise* plan, Phase phase, Segment* segment) noexcept nogil:
    """Write those of a phase from `segment` on, and return their end."""
    cdef const Geometry* g = plan.g
    cdef Py_ssize_t step = phase.source_step, spacing, start, tap, width, source
    if phase.tap_shift < 0:  # take the taps in the order of their inputs
        phase.first_tap += (phase.taps - 1) * phase.tap_step
        phase.source += (phase.taps - 1) * phase.tap_shift
        phase.tap_step, phase.tap_shift = -phase.tap_step, -phase.tap_shift
    spacing = phase.taps if step % phase.tap_shift else step // phase.tap_shift
    for start in range(min(spacing, phase.taps)):
        tap = start
        while tap < phase.taps:
            source = phase.source + tap * phase.tap_shift
            width = min(ceil_div(phase.taps - tap, spacing), <Py_ssize_t>WIDEST_SEGMENT)
            width -= width in (4, 6)  # these have no loop of their own
            segment[0] = Segment(
                width, (phase.first_tap + tap * phase.tap_step) * plan.tap_step,
                spacing * phase.tap_step * plan.tap_step, source * g.channels, ceil_div(max(-source, 0), step),
                min(ceil_div(max(g.size[2] - source, 0), step), phase.count + width - 1),
            )
            segment, tap = segment + 1, tap + width * spacing
    return segment


cdef int plan_depthwise(const Geometry* g, Depthwise* plan) except -1 nogil:
    plan.g, plan.count, plan.tap_step = g, count_phases(g, 2), round_up(g.channels, LANES)
    plan.phases = <Columns*>acquire(plan.count * sizeof(Columns) + g.kernel[2] * sizeof(Segment), 1)
    cdef Segment* segments = <Segment*>(plan.phases + plan.count)
    cdef Phase phase
    cdef Py_ssize_t blocks = plan.count * ceil_div(g.out[2], plan.count * BLOCK_PIXELS) * ceil_div(g.channels, LANES), i
    cdef Py_ssize_t pixel_bytes = g.channels * sizeof(real)
    plan.lines_read = plan.lines_written = 0
    if g.batch * (volume(g.size) + volume(g.out)) * pixel_bytes > CACHED_BYTES:
        plan.lines_read = ceil_div(g.size[2] * (1 if g.transposed else g.stride[1]) * pixel_bytes, blocks * CACHE_LINE)
        plan.lines_written = ceil_div(g.out[2] * pixel_bytes, blocks * CACHE_LINE)
    for i in range(plan.count):
        phase = phase_of(g, 2, i)
        plan.phases[i] = Columns(
            i * g.channels, phase.count, phase.step * g.channels, phase.source_step * g.channels, segments,
            cut_segments(plan, phase, segments),
        )
        segments = plan.phases[i].segments_end
    return 0


cdef inline Py_ssize_t links_size(const Geometry* g) noexcept nogil:
    """Room for one thread's, in elements, with a gap before the next thread's."""
    return round_up(g.kernel[0] * g.kernel[1] * sizeof(Link), 4 * CACHE_LINE) // sizeof(real)


cdef Py_ssize_t link_row(const Depthwise* plan, Py_ssize_t row, Link* links) noexcept nogil:
    """Returns their number."""
    cdef const Geometry* g = plan.g
    cdef Py_ssize_t frame = row // g.out[1], image = frame // g.out[0], count = 0, i, j, d, h
    cdef Phase deep = phase_of(g, 0, frame % g.out[0]), high = phase_of(g, 1, row % g.out[1])
    for i in range(deep.taps):
        for j in range(high.taps):
            d, h = deep.source + i * deep.tap_shift, high.source + j * high.tap_shift
            if 0 <= d < g.size[0] and 0 <= h < g.size[1]:
                links[count].source = ((image * g.size[0] + d) * g.size[1] + h) * g.size[2] * g.channels
                h = (deep.first_tap + i * deep.tap_step) * g.kernel[1] + high.first_tap + j * high.tap_step
                links[count].weight = h * g.kernel[2] * plan.tap_step
                count += 1
    return count


cdef struct Stencil:  # what one vector of channels of a block reads
    const real* x
    real* weight
    Py_ssize_t first, step, lanes  # the block's first output, and the distance between its inputs
    const Link* links
    Py_ssize_t height


cdef inline void add_rows(
    int width, bint to_taps, bint is_inside, vec* block, const Stencil* at, const Segment* segment
) noexcept nogil:
    """If the block `is_inside`, all its inputs exist and are whole vectors."""
    cdef vec values[BLOCK_PIXELS + WIDEST_SEGMENT]
    cdef vec tap
    cdef Py_ssize_t row
    cdef Py_ssize_t first = min(max(segment.first - at.first, 0), 16), end = min(max(segment.end - at.first, 0), 16)
    cdef unsigned existing = (1 << end) - 1 >> first << first  # a bit for each input
    cdef const real* source
    cdef real* weight
    cdef int i, j
    for row in range(at.height):
        source, weight = at.x + segment.source + at.links[row].source, at.weight + segment.weight + at.links[row].weight
        for i in range(BLOCK_PIXELS + width - 1):
            if is_inside:
                values[i] = load(source + i * at.step)
            else:
                values[i] = load_first(source + i * at.step, at.lanes) if existing & 1 << i else splat(ZERO)
        for j in range(width):
            if to_taps:
                tap = values[j] * block[0]
                for i in range(1, BLOCK_PIXELS):
                    tap += values[i + j] * block[i]
                store(weight, load(weight) + tap)
            else:
                tap = load(weight)
                for i in range(BLOCK_PIXELS):
                    block[i] += values[i + j] * tap
            weight += segment.weight_step


cdef inline void add_segment(
    int width, bint to_taps, vec* block, const Stencil* at, const Segment* segment
) noexcept nogil:
    if at.lanes >= LANES and segment.first <= at.first and at.first + BLOCK_PIXELS + width - 1 <= segment.end:
        add_rows(width, to_taps, True, block, at, segment)
    else:
        add_rows(width, to_taps, False, block, at, segment)


cdef inline void add_segments(bint to_taps, vec* block, const Stencil* at, const Columns* phase) noexcept nogil:
    cdef const Segment* segment = phase.segments
    while segment < phase.segments_end:
        if segment.width == 3:
            add_segment(3, to_taps, block, at, segment)
        elif segment.width == 2:
            add_segment(2, to_taps, block, at, segment)
        elif segment.width == 1:
            add_segment(1, to_taps, block, at, segment)
        elif segment.width == 5 or WIDEST_SEGMENT == 5:
            add_segment(5, to_taps, block, at, segment)
        else:
            add_segment(WIDEST_SEGMENT, to_taps, block, at, segment)
        segment += 1


cdef struct Lookahead:  # memory for the next row, fetched a few cache lines with each block of this one
    const char* at
    Py_ssize_t lines


cdef inline void fetch_ahead(Lookahead* ahead) noexcept nogil:
    cdef Py_ssize_t _line
    for _line in range(ahead.lines):
        prefetch(ahead.at)
        ahead.at += CACHE_LINE


cdef inline Lookahead after_links(
    const Depthwise* plan, const real* x, const Link* links, Py_ssize_t height
) noexcept nogil:
    """The rows of input that follow those in use. A block's reads are too far apart for the processor to foresee."""
    cdef const Geometry* g = plan.g
    cdef Py_ssize_t last = max(links[0].source, links[height - 1].source) if height else 0
    return Lookahead(<const char*>(x + last + g.size[2] * g.channels), plan.lines_read)


include "sliding.pxi"


cdef void gather_row(
    const Depthwise* plan, const Pass* conv, const real* x, Py_ssize_t row, real* y, const Link* links,
    Py_ssize_t height
) noexcept nogil:
    """`y` is where this row goes, and the `links` are its own."""
    cdef Py_ssize_t channels = plan.g.channels, length = plan.g.out[2] * channels
    cdef const real* bias = conv.epilogue.bias
    cdef const real* addend = conv.epilogue.addend
    cdef vec block[BLOCK_PIXELS]
    cdef vec shift = splat(ZERO), floor = splat(floor_of(&conv.epilogue))
    cdef Py_ssize_t last = max(channels - LANES, 0)  # a last, short vector overlaps the one before: masks are slower
    cdef Py_ssize_t index, first, start, channel, place
    cdef Columns phase
    cdef Stencil at
    cdef Lookahead inputs = after_links(plan, x, links, height)
    cdef Lookahead outputs = Lookahead(<const char*>(y + length), plan.lines_written)
    cdef int i
    if suits_sliding(plan.g, height) and not addend:
        slide_row(False, plan, Row(x, y, <real*>conv.weight, bias, floor_of(&conv.epilogue), links), height)
        activate(&conv.epilogue, y, length)
        return
    for index in range(plan.count):
        phase = plan.phases[index]
        for first from 0 <= first < phase.count by BLOCK_PIXELS:
            for start from 0 <= start < channels by LANES:
                channel = min(start, last)
                at = Stencil(
                    x + first * phase.source_step + channel, <real*>conv.weight + channel, first, phase.source_step,
                    channels - channel, links, height,
                )
                fetch_ahead(&inputs)
                fetch_ahead(&outputs)
                if bias:
                    shift = load_first(bias + channel, at.lanes)
                for i in range(BLOCK_PIXELS):
                    block[i] = shift
                add_segments(False, block, &at, &phase)
                place = phase.first + first * phase.step + channel
                for i in range(BLOCK_PIXELS):
                    if first + i < phase.count:
                        if addend:
                            block[i] += load_first(addend + row * length + place, at.lanes)
                        store_first(y + place, larger(floor, block[i]), at.lanes)
                        place += phase.step
    activate(&conv.epilogue, y, length)


cdef void correlate_row(
    const Depthwise* plan, const real* x, const real* dy, Py_ssize_t row, real* sums, Link* links
) noexcept nogil:
    cdef Py_ssize_t channels = plan.g.channels, height = link_row(plan, row, links), first, channel
    cdef Columns phase = plan.phases[0]
    cdef vec block[BLOCK_PIXELS]
    cdef const real* slopes
    cdef Stencil at
    cdef Lookahead inputs = after_links(plan, x, links, height)
    cdef Lookahead outputs = Lookahead(<const char*>(dy + (row + 1) * phase.count * channels), plan.lines_written)
    cdef int i
    if suits_sliding(plan.g, height):
        slide_row(True, plan, Row(x, <real*>dy + row * phase.count * channels, sums, NULL, ZERO, links), height)
        return
    for first from 0 <= first < phase.count by BLOCK_PIXELS:
        for channel from 0 <= channel < channels by LANES:
            at = Stencil(
                x + first * phase.source_step + channel, sums + channel, first, phase.source_step, channels - channel,
                links, height,
            )
            fetch_ahead(&inputs)
            fetch_ahead(&outputs)
            slopes = dy + (row * phase.count + first) * channels + channel
            for i in range(BLOCK_PIXELS):
                block[i] = load_first(slopes, at.lanes) if first + i < phase.count else splat(ZERO)
                slopes += channels
            add_segments(True, block, &at, &phase)


cdef void backward_rows(
    const Depthwise* plan, const Depthwise* back, const Pass* transposed, const Gradients* job, Py_ssize_t index,
    Py_ssize_t count, real* sums, Link* links
) noexcept nogil:
    """One of `count` equal parts of both gradients. The input's keeps pace, so that dy comes from memory only once."""
    cdef const Geometry* g = plan.g
    cdef Py_ssize_t rows = g.batch * g.out[0] * g.out[1], input_rows = g.batch * g.size[0] * g.size[1], row
    cdef Py_ssize_t first = rows * index // count, end = rows * (index + 1) // count
    cdef Py_ssize_t input_row = input_rows * index // count, input_end = input_rows * (index + 1) // count
    cdef real* dx
    cdef double pace = <double>input_rows / rows
    cdef unsigned state = flush_denormals()
    memset(sums, 0, depthwise_size(g) * sizeof(real))
    for row in range(first, end):
        correlate_row(plan, job.x, job.dy, row, sums, links)
        while job.dx and input_row < input_end and (input_row < row * pace or row == end - 1):
            dx = job.dx + input_row * g.size[2] * g.channels
            gather_row(back, transposed, job.dy, input_row, dx, links, link_row(back, input_row, links))
            input_row += 1
    restore_denormals(state)


cdef int depthwise_backward(const Geometry* g, Gradients job) except -1 nogil:
    if not job.weight_gradient:
        return input_gradient(g, &job) if job.dx else 0
    cdef Geometry transpose = transpose_of(g)
    cdef Py_ssize_t size = depthwise_size(g), count = count_partial_sums(g.batch * g.out[0] * g.out[1], size), index
    cdef real* memory = NULL
    cdef real* sums
    cdef Depthwise plan, back
    cdef Pass transposed
    plan.phases = back.phases = NULL
    try:
        plan_depthwise(g, &plan)
        plan_depthwise(&transpose, &back)
        memory = scratch(size + count * (size + links_size(g)))
        transposed, sums = Pass(&transpose, memory, True, no_epilogue(False)), memory + size
        depthwise_prepare(g, job.weight, memory)
        for index in prange(count, schedule="static", num_threads=threads_for(2 * work_of(g))):
            backward_rows(
                &plan, &back, &transposed, &job, index, count, sums + index * size,
                <Link*>(sums + count * size + index * links_size(g)),
            )
        add_weight_gradient(g, &job, sums, count, plan.tap_step)
    finally:
        release(plan.phases)
        release(back.phases)
        release(memory)
    return 0
