# One filter for each channel, vectorised over the channels. The output and the input's gradient are the same loop:
# each pixel adds up its links, which lead along each axis to a tap and to a pixel of the other image.

cdef struct Link:
    Py_ssize_t weight, source  # offsets

cdef struct Links:
    Py_ssize_t sides[3]  # of the image that is written
    Py_ssize_t source_size  # of one image that is read
    Py_ssize_t* counts[3]  # for each position along an axis
    Link* links[3]  # room for kernel[axis] at each position
    Py_ssize_t inner_start, inner_count, inner_step  # the columns with all of three links, if they are evenly spaced


cdef int find_links(const Geometry* g, Links* table, bint backwards) except -1 nogil:
    """Give table.counts[0] back with `release`."""
    cdef Py_ssize_t weight_step = g.channels, source_step = g.channels, room = 0, position, tap, other
    cdef Py_ssize_t sources[3]
    cdef int axis
    for axis in range(3):
        table.sides[axis] = g.size[axis] if backwards else g.out[axis]
        sources[axis] = g.out[axis] if backwards else g.size[axis]
        room += table.sides[axis] * (1 + 2 * g.kernel[axis])
    cdef Py_ssize_t* memory = <Py_ssize_t*>acquire(room, sizeof(Py_ssize_t))
    for axis in range(3):
        table.counts[axis], table.links[axis] = memory, <Link*>(memory + table.sides[axis])
        memory += table.sides[axis] * (1 + 2 * g.kernel[axis])
    for axis in range(2, -1, -1):
        for position in range(table.sides[axis]):
            room = 0
            for tap in range(g.kernel[axis]):
                if backwards:
                    other = position + g.pad[axis] - tap * g.dilation[axis]
                    other = -1 if other % g.stride[axis] else other // g.stride[axis]
                else:
                    other = position * g.stride[axis] + tap * g.dilation[axis] - g.pad[axis]
                if 0 <= other < sources[axis]:
                    table.links[axis][position * g.kernel[axis] + room] = Link(tap * weight_step, other * source_step)
                    room += 1
            table.counts[axis][position] = room
        weight_step *= g.kernel[axis]
        source_step *= sources[axis]
    table.source_size, table.inner_count, table.inner_step = source_step, 0, g.stride[2] * g.channels
    if g.kernel[2] == 3 and g.channels >= LANES and (g.stride[2] == 1 or not backwards):
        for position in range(table.sides[2] - 1, -1, -1):
            if table.counts[2][position] == 3:
                table.inner_start, table.inner_count = position, table.inner_count + 1
    return 0


cdef inline Py_ssize_t links_of_row(const Geometry* g, const Links* table, Py_ssize_t row, Link* found) noexcept nogil:
    """The links along depth and height, combined."""
    cdef Py_ssize_t h = row % table.sides[1], d = row // table.sides[1] % table.sides[0], count = 0, i, j
    cdef Py_ssize_t image = row // table.sides[1] // table.sides[0] * table.source_size
    cdef const Link* deep = table.links[0] + d * g.kernel[0]
    cdef const Link* high = table.links[1] + h * g.kernel[1]
    for i in range(table.counts[0][d]):
        for j in range(table.counts[1][h]):
            found[count] = Link(deep[i].weight + high[j].weight, image + deep[i].source + high[j].source)
            count += 1
    return count


cdef inline void gather_vectors(
    int vectors, Py_ssize_t width, const real* x, const real* weight, const real* bias, real floor, real* y,
    Py_ssize_t c, const Link* rows, Py_ssize_t row_count, const Link* columns, Py_ssize_t column_count
) noexcept nogil:
    """The channels of one pixel from `c` on. `width` is less than LANES only with one vector."""
    cdef vec sums[4]
    cdef const real* values
    cdef const real* taps
    cdef Py_ssize_t i, j
    cdef int v
    x, weight = x + c, weight + c
    for v in range(vectors):
        sums[v] = splat(ZERO)
        if bias:
            sums[v] = load_up_to(bias + c + v * LANES, width)
    for j in range(column_count):
        for i in range(row_count):
            values, taps = x + columns[j].source + rows[i].source, weight + columns[j].weight + rows[i].weight
            for v in range(vectors):
                sums[v] += load_up_to(values + v * LANES, width) * load_up_to(taps + v * LANES, width)
    for v in range(vectors):
        store_up_to(y + c + v * LANES, larger(splat(floor), sums[v]), width)


cdef inline void slide_three(
    int height, bint overlapping, const real* x, Py_ssize_t x_step, const real* weight, const real* bias, real floor,
    real* y, Py_ssize_t channels, Py_ssize_t pixels, const Link* rows, const Link* columns
) noexcept nogil:
    """A stretch of pixels that all have `height` x 3 links, so that the taps can stay in registers.

    If `overlapping`, each pixel's columns are its neighbour's, moved on by one: then each is loaded only once.
    """
    cdef vec taps[3][3]
    cdef vec sums[3]
    cdef vec shift = splat(ZERO), lowest = splat(floor), value
    cdef const real* lines[3]
    cdef Py_ssize_t start, c, w, second = columns[1].source - columns[0].source
    cdef int i, j
    for start from 0 <= start < channels by LANES:
        c = min(start, channels - LANES)  # a last, short vector overlaps the one before
        if bias:
            shift = load(bias + c)
        for i in range(height):
            lines[i] = x + rows[i].source + columns[0].source + c
            for j in range(3):
                taps[i][j] = load(weight + rows[i].weight + columns[j].weight + c)
        sums[0] = sums[1] = shift
        for w in range(-2 if overlapping else 0, pixels):
            if overlapping:
                sums[2], sums[1], sums[0] = sums[1], sums[0], shift
                for i in range(height):
                    value = load(lines[i] + (w + 2) * x_step)
                    for j in range(3):
                        sums[j] += value * taps[i][j]
            else:
                for j in range(3):
                    sums[j] = load(lines[0] + w * x_step + j * second) * taps[0][j] + (shift if j == 0 else splat(ZERO))
                    for i in range(1, height):
                        sums[j] += load(lines[i] + w * x_step + j * second) * taps[i][j]
                sums[2] += sums[0] + sums[1]
            if w >= 0:
                store(y + w * channels + c, larger(lowest, sums[2]))


cdef void gather_stretch(
    const Links* table, const real* x, const real* weight, const real* bias, real floor, real* y, Py_ssize_t channels,
    const Link* rows, Py_ssize_t height, const Link* columns
) noexcept nogil:
    cdef Py_ssize_t step = table.inner_step, pixels = table.inner_count, first, count
    # Few enough pixels at a time that a cache line is still there for its next vector of channels.
    cdef Py_ssize_t together = ceil_div(pixels, ceil_div(pixels, max(8, 4096 // (step * <Py_ssize_t>sizeof(real)))))
    cdef Link forwards[3]
    cdef int j
    for j in range(3):
        forwards[j] = columns[j if columns[0].source < columns[1].source else 2 - j]
    for first from 0 <= first < pixels by together:
        count = min(together, pixels - first)
        if height == 2:
            slide_three(2, False, x, step, weight, bias, floor, y, channels, count, rows, forwards)
        elif forwards[1].source - forwards[0].source == step:
            slide_three(3, True, x, step, weight, bias, floor, y, channels, count, rows, forwards)
        else:
            slide_three(3, False, x, step, weight, bias, floor, y, channels, count, rows, forwards)
        x, y = x + count * step, y + count * channels


cdef void gather_pixel(
    const real* x, const real* weight, const real* bias, real floor, real* y, Py_ssize_t channels, const Link* rows,
    Py_ssize_t height, const Link* columns, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t c = 0
    while c + 4 * LANES <= channels:
        gather_vectors(4, LANES, x, weight, bias, floor, y, c, rows, height, columns, width)
        c += 4 * LANES
    if c + 2 * LANES <= channels:
        gather_vectors(2, LANES, x, weight, bias, floor, y, c, rows, height, columns, width)
        c += 2 * LANES
    while c < channels:
        gather_vectors(1, channels - c, x, weight, bias, floor, y, c, rows, height, columns, width)
        c += LANES


cdef void gather_row(
    const Geometry* g, const Links* table, const PreparedConv* conv, const real* x, Py_ssize_t row, real* y, Link* rows
) noexcept nogil:
    """`y` is where this row goes."""
    cdef Py_ssize_t channels = g.channels, w = 0, height = links_of_row(g, table, row, rows), width
    cdef Epilogue epilogue = conv.epilogue
    cdef bint rectifies = epilogue.activation == rectifier and not epilogue.addend
    cdef real floor = ZERO if rectifies else -INF
    cdef const Link* columns
    cdef real* pixel
    while w < table.sides[2]:
        pixel, columns = y + w * channels, table.links[2] + w * g.kernel[2]
        if 2 <= height <= 3 and w == table.inner_start and table.inner_count:
            gather_stretch(table, x, conv.weight, epilogue.bias, floor, pixel, channels, rows, height, columns)
            w += table.inner_count
        else:
            width = table.counts[2][w]
            gather_pixel(x, conv.weight, epilogue.bias, floor, pixel, channels, rows, height, columns, width)
            w += 1
    if epilogue.addend:
        epilogue.addend += row * w * channels
    if not rectifies:
        apply_epilogue(y, 0, w * channels, &epilogue)


cdef void gather_ranges(
    const Links* table, const PreparedConv* conv, const PreparedConv* mixing, const real* x, real* y, real* memory, WorkQueues* work,
    int thread
) noexcept nogil:
    cdef const Geometry* g = conv.geometry
    cdef Py_ssize_t width = table.sides[2], together = rows_together(g, width), first = 0, end = 0, count, filters, i
    cdef Link* rows = <Link*>(memory + (round_up(together * width * g.channels, PANEL) if mixing else 0))
    cdef real* gathered
    cdef Epilogue epilogue
    while first < end or pop_or_steal(work, thread, &first, &end):
        count, gathered = min(together, end - first), memory if mixing else y + first * width * g.channels
        for i in range(count):
            gather_row(g, table, conv, x, first + i, gathered + i * width * g.channels, rows)
        if mixing:
            filters, epilogue = mixing.geometry.filters, mixing.epilogue
            if epilogue.addend:
                epilogue.addend += first * width * filters
            multiply_packed(
                strided(gathered, g.channels, 1), packed(mixing.weight, g.channels),
                strided(y + first * width * filters, filters, 1), count * width, filters, g.channels, epilogue,
            )
        first += count


cdef inline Py_ssize_t rows_together(const Geometry* g, Py_ssize_t width) noexcept nogil:
    """Enough for several register tiles, and few enough to stay in the first-level cache if they can."""
    return ceil_div(max(4 * TILE_ROWS, 4096 // g.channels), width)


cdef int depthwise_pass(PreparedConv conv, const PreparedConv* mixing, const real* x, real* y, bint backwards) except -1 nogil:
    """With `mixing`, a 1x1 convolution follows, on a few rows at a time while they are in the cache."""
    cdef const Geometry* g = conv.geometry
    cdef int threads = threads_for(2 * work_of(g) + (work_of(mixing.geometry) if mixing else 0)), thread
    cdef real* memory = NULL
    cdef Links table
    cdef WorkQueues work
    find_links(g, &table, backwards)
    cdef Py_ssize_t together = rows_together(g, table.sides[2])
    cdef Py_ssize_t room = round_up(g.kernel[0] * g.kernel[1] * sizeof(Link) // sizeof(real), 4 * PANEL)
    room += round_up(together * table.sides[2] * g.channels, PANEL) if mixing else 0
    try:
        memory = scratch(threads * room)
        partition(&work, g.batch * table.sides[0] * table.sides[1], together, threads)
        for thread in prange(threads, num_threads=threads):
            gather_ranges(&table, &conv, mixing, x, y, memory + thread * room, &work, thread)
    finally:
        release(table.counts[0])
        release(memory)
    return 0


cdef void depthwise_prepare(const Geometry* g, const real* weight, real* prepared) noexcept nogil:
    cdef Py_ssize_t taps = volume(g.kernel), tap, channel
    for tap in range(taps):
        for channel in range(g.channels):
            prepared[tap * g.channels + channel] = weight[channel * taps + tap]


cdef int depthwise_input_gradient(const Geometry* g, const real* weight, const real* dy, real* dx) except -1 nogil:
    cdef real* prepared = scratch(volume(g.kernel) * g.channels)
    try:
        depthwise_prepare(g, weight, prepared)
        return depthwise_pass(PreparedConv(g, prepared, no_epilogue(False)), NULL, dy, dx, True)
    finally:
        release(prepared)


cdef inline void correlate_vectors(
    int vectors, Py_ssize_t width, const real* x, Py_ssize_t x_step, const real* dy, Py_ssize_t dy_step,
    Py_ssize_t count, real* totals
) noexcept nogil:
    cdef vec sums[4]
    cdef Py_ssize_t i
    cdef int v
    for v in range(vectors):
        sums[v] = splat(ZERO)
    for i in range(count):
        for v in range(vectors):
            sums[v] += load_up_to(x + i * x_step + v * LANES, width) * load_up_to(dy + i * dy_step + v * LANES, width)
    for v in range(vectors):
        store_up_to(totals + v * LANES, load_up_to(totals + v * LANES, width) + sums[v], width)


cdef void correlate_rows(
    const Geometry* g, const Links* table, const real* x, const real* dy, real* sums, Py_ssize_t first, Py_ssize_t end,
    Link* rows
) noexcept nogil:
    cdef Py_ssize_t channels = g.channels, step = g.stride[2] * channels, row, i, tap, shift, start, count, c, linked
    cdef const real* values
    cdef const real* slopes
    cdef real* totals
    memset(sums, 0, volume(g.kernel) * channels * sizeof(real))
    for row in range(first, end):
        linked = links_of_row(g, table, row, rows)
        for tap in range(g.kernel[2]):
            shift = tap * g.dilation[2] - g.pad[2]
            start = ceil_div(max(-shift, 0), g.stride[2])
            count = min(g.out[2], ceil_div(max(g.size[2] - shift, 0), g.stride[2])) - start
            for i in range(linked if count > 0 else 0):
                values = x + rows[i].source + shift * channels + start * step
                slopes, totals = dy + (row * g.out[2] + start) * channels, sums + rows[i].weight + tap * channels
                c = 0
                while c + 4 * LANES <= channels:
                    correlate_vectors(4, LANES, values + c, step, slopes + c, channels, count, totals + c)
                    c += 4 * LANES
                while c < channels:
                    correlate_vectors(1, channels - c, values + c, step, slopes + c, channels, count, totals + c)
                    c += LANES


cdef int depthwise_weight_gradient(
    const Geometry* g, const real* x, const real* dy, real* sums, Py_ssize_t lanes
) except -1 nogil:
    cdef Py_ssize_t room = round_up(g.kernel[0] * g.kernel[1], 8), count = g.batch * g.out[0] * g.out[1], lane
    cdef Link* rows = NULL
    cdef Links table
    find_links(g, &table, False)
    try:
        rows = <Link*>acquire(lanes * room, sizeof(Link))
        for lane in prange(lanes, schedule="static", num_threads=threads_for(2 * work_of(g))):
            correlate_rows(
                g, &table, x, dy, sums + lane * volume(g.kernel) * g.channels, count * lane // lanes,
                count * (lane + 1) // lanes, rows + lane * room,
            )
    finally:
        release(table.counts[0])
        release(rows)
    return 0
