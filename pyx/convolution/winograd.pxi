# Winograd's convolution: tiles and filters go to n x n points, where each point is one matrix product over the
# channels.
#
# At the points a 3x3 filter takes up to four times its own room. Small weights are put there all the same, and so are
# middling ones that a Predictor prepares. Others are *streamed*: a piece of a few channels and filters is transformed
# into the second-level cache, used for a block of tiles, and overwritten by the next piece.
#
# With enough tiles, each thread takes blocks of them through all the steps. With few, the threads share one block and
# divide the filters, so that each reads only its part of the weight.

cdef enum:
    KEPT_POINTS = 160 << 10  # elements of a weight at the points that fit the second-level cache: 64 x 64 planes
    # Up to 512 x 512 planes at 4 x 4 points. Transforming these once makes ResNet-18 a fifth faster on one image.
    PREPARED_POINTS = 4 << 20
    BLOCK_BYTES = 192 << 10  # of the tiles at the points, beside such a weight
    FEWEST_BLOCK_TILES = 4 * TILE_ROWS  # that repay reading the weight again
    FEWEST_OWN_TILES = 3 * TILE_ROWS  # for each thread, below which it is better to divide the filters
    # A streamed piece and its block's outputs share the second-level cache: in float32 each takes about 300 KiB.
    PIECE_CHANNELS = 64
    PIECE_FILTERS = 32
    LINE_PIECE_CHANNELS = 128  # eight points leave room for four times as many weights
    LINE_PIECE_FILTERS = 64
    STREAMED_TILES = 11 * TILE_ROWS
    FEWEST_OWN_STREAMED_TILES = 8 * TILE_ROWS  # for each thread, which then transforms the whole weight for itself
    # From so many tiles on, streaming would transform each piece several times. A weight of up to so many elements at
    # the points, which the third-level cache holds, is then transformed once, as a whole.
    MANY_TILES = 192
    WHOLE_POINTS = 1 << 20


cdef bint suits_winograd(const Geometry* g) noexcept nogil:
    cdef Py_ssize_t side = g.kernel[2]
    cdef int i
    for i in range(3):
        if g.stride[i] > 1 or g.size[i] + g.pad[i] > g.out[i] + reach(g, i):
            return False
    if has_line_tiles(g):
        return g.groups == 1 and points_of(g) == LINE_POINTS and min(side, g.tile) > 1
    return g.groups == 1 and g.kernel[1] == side and (side == 3 and g.tile == 4 or side in (3, 5) and g.tile == 2)


cdef inline Py_ssize_t count_weights_at_points(const Geometry* g) noexcept nogil:
    return count_points(g) * g.kernel[0] * g.channels * g.filters


cdef inline bint keeps_points(const Geometry* g) noexcept nogil:
    """Whether the weight is small enough at the points to stay in the cache for a whole pass."""
    return count_weights_at_points(g) <= KEPT_POINTS


cdef inline bint prepares_points(const Geometry* g) noexcept nogil:
    """Whether the prepared weight is at the points: for each tap in depth and each point, a packed matrix.

    A large weight gets this form for one size of tile only, the largest that fits, so that its memory stays bounded
    however many sizes of image there are. A line's transform is cheap enough to repeat.
    """
    if g.method != WINOGRAD or keeps_points(g) or has_line_tiles(g):
        return g.method == WINOGRAD and keeps_points(g)
    cdef Py_ssize_t planes = g.kernel[0] * g.channels * g.filters
    cdef int points = 6 if 6 * 6 * planes <= PREPARED_POINTS else 4
    return points_of(g) == points and points * points * planes <= PREPARED_POINTS


cdef inline Py_ssize_t filter_step(const Geometry* g) noexcept nogil:
    return staggered(packed_size(g.channels, g.filters))


cdef inline Py_ssize_t points_size(const Geometry* g) noexcept nogil:
    return g.kernel[0] * count_points(g) * filter_step(g)


cdef inline Py_ssize_t row_length(Py_ssize_t planes) noexcept nogil:
    """Of a tile at one point. Long rows are staggered, since the weight's gradient reads down their columns."""
    return round_up(planes, LANES) if planes * sizeof(real) < 4 * CACHE_LINE else staggered(planes)


cdef inline Planes piece_of(Py_ssize_t planes, Py_ssize_t width, Py_ssize_t index) noexcept nogil:
    return Planes(index * width, min(width, planes - index * width))


cdef inline Py_ssize_t piece_channels(const Geometry* g) noexcept nogil:
    return LINE_PIECE_CHANNELS if has_line_tiles(g) else PIECE_CHANNELS


cdef inline Py_ssize_t piece_filters(const Geometry* g) noexcept nogil:
    return LINE_PIECE_FILTERS if has_line_tiles(g) else PIECE_FILTERS


cdef void transform_filters(const Geometry* g, const real* weight, Source source, real* points) noexcept nogil:
    """Each task is a vector's count of channels of one panel."""
    cdef Py_ssize_t down = ceil_div(g.channels, LANES), panels = ceil_div(g.filters, PANEL), task, depth_tap, first
    cdef Planes channels
    for task in prange(g.kernel[0] * panels * down, schedule="static", num_threads=threads_for(2 * points_size(g))):
        depth_tap, first = task // down // panels, task // down % panels * PANEL
        channels = piece_of(g.channels, LANES, task % down)
        transform_panel(
            g, weight, source, depth_tap, channels, first,
            points + depth_tap * count_points(g) * filter_step(g) + first * g.channels + channels.first * PANEL,
            filter_step(g), NULL,
        )


cdef struct Forward:
    const Geometry* g
    const real* x
    const real* weight
    real* y
    Epilogue epilogue
    bint is_streamed  # from the `source`; otherwise the weight is at the points
    Source source
    Py_ssize_t tiles  # in the largest block
    Py_ssize_t channels, filters  # in a piece
    # The layouts. A block's inputs are a slab like `inputs` for each tap in depth and each piece of the channels.
    Points inputs, outputs, piece


cdef inline Py_ssize_t count_slabs(const Forward* job) noexcept nogil:
    return job.g.kernel[0] * ceil_div(job.g.channels, job.channels)


cdef inline Py_ssize_t inputs_size(const Forward* job) noexcept nogil:
    return count_slabs(job) * count_points(job.g) * job.inputs.point_step


cdef inline Points slab_of(const Forward* job, real* inputs, Py_ssize_t slab, Py_ssize_t row) noexcept nogil:
    inputs += slab * count_points(job.g) * job.inputs.point_step + row * job.inputs.row_step
    return Points(inputs, job.inputs.row_step, job.inputs.point_step)


cdef void spread_slab(const Forward* job, Tiles tiles, real* inputs, Py_ssize_t slab, Py_ssize_t row) noexcept nogil:
    """`row` is the place of the first of these tiles in their block."""
    cdef Py_ssize_t pieces = ceil_div(job.g.channels, job.channels)
    cdef Planes channels = piece_of(job.g.channels, job.channels, slab % pieces)
    spread_inputs(job.g, job.x, tiles, slab // pieces, channels, slab_of(job, inputs, slab, row))


cdef inline Runs runs_of(
    const Geometry* g, const real* weight, Source source, Py_ssize_t depth_tap, Planes channels, Planes filters
) noexcept nogil:
    """Where a piece of the weight lies or, among a volume's panels, the first of its own."""
    cdef PlainWeight steps = steps_of(g)
    cdef Py_ssize_t area = g.kernel[1] * g.kernel[2], panels = ceil_div(filters.count, PANEL) if g.kernel[0] == 1 else 1
    if source == PANELS:
        weight += filters.first * patch_length(g) + (depth_tap * area * g.channels + channels.first) * PANEL
        return Runs(weight, area * panels, channels.count * PANEL, g.channels * PANEL, 0)
    weight += filters.first * steps.filter_step + channels.first * steps.channel_step
    if g.transposed:
        return Runs(weight, channels.count, filters.count * steps.filter_step, steps.channel_step, 0)
    return Runs(weight, filters.count, channels.count * steps.channel_step, steps.filter_step, 0)


cdef inline Runs following_piece(const Forward* job, Py_ssize_t slab, Planes filters) noexcept nogil:
    cdef const Geometry* g = job.g
    cdef Py_ssize_t pieces = ceil_div(g.channels, job.channels)
    slab += 1
    if slab == count_slabs(job):
        slab = 0
        filters.first = filters.first + filters.count if filters.first + filters.count < g.filters else 0
        filters.count = min(job.filters, g.filters - filters.first)
    cdef Planes channels = piece_of(g.channels, job.channels, slab % pieces)
    return runs_of(g, job.weight, job.source, slab // pieces, channels, filters)


cdef void finish_filters(
    const Forward* job, Tiles tiles, real* inputs, Py_ssize_t row, Planes filters, real* workspace
) noexcept nogil:
    """The output of some tiles and filters, from the inputs at the points."""
    cdef const Geometry* g = job.g
    cdef Py_ssize_t pieces = ceil_div(g.channels, job.channels), step = job.piece.point_step, slab, first
    cdef Points outputs = Points(workspace, job.outputs.row_step, job.outputs.point_step), source
    cdef real* piece = workspace + count_points(g) * outputs.point_step
    cdef Py_ssize_t together = 1 if job.is_streamed else count_points(g), portion = 0, point
    cdef Runs following = Runs(NULL, 0, 0, 0, 0)
    cdef Planes channels
    for slab in range(count_slabs(job)):
        channels, source = piece_of(g.channels, job.channels, slab % pieces), slab_of(job, inputs, slab, row)
        if job.is_streamed:
            following = following_piece(job, slab, filters)
            for first from 0 <= first < filters.count by PANEL:
                transform_panel(
                    g, job.weight, job.source, slab // pieces, channels, filters.first + first,
                    piece + first * channels.count, step, &following,
                )
            portion = ceil_div(following.count * following.length, count_points(g))
        else:
            piece = <real*>job.weight + slab * count_points(g) * step + filters.first * g.channels
        for point from 0 <= point < count_points(g) by together:
            fetch_runs(&following, portion)
            multiply_many(
                strided(source.data + point * source.point_step, source.row_step, 1),
                packed(piece + point * step, channels.count),
                strided(outputs.data + point * outputs.point_step, outputs.row_step, 1), tiles.count,
                round_up(filters.count, LANES), channels.count, slab > 0, together, source.point_step, step,
                outputs.point_step,
            )
    combine_outputs(g, job.y, &job.epilogue, tiles, filters, outputs)


cdef void forward_own_blocks(const Forward* job, WorkQueues* work, int thread, real* memory) noexcept nogil:
    cdef Py_ssize_t first = 0, end = 0, i
    cdef Tiles tiles
    while first < end or pop_or_steal(work, thread, &first, &end):
        tiles = Tiles(first, min(job.tiles, end - first))
        for i in range(count_slabs(job)):
            spread_slab(job, tiles, memory, i, 0)
        for i in range(ceil_div(job.g.filters, job.filters)):
            finish_filters(job, tiles, memory, 0, piece_of(job.g.filters, job.filters, i), memory + inputs_size(job))
        first += tiles.count


cdef inline Tiles part_of(Tiles block, Py_ssize_t part, Py_ssize_t parts) noexcept nogil:
    cdef Py_ssize_t first = block.count * part // parts
    return Tiles(block.first + first, block.count * (part + 1) // parts - first)


cdef void forward_shared_block(
    const Forward* job, Tiles block, int threads, real* inputs, Py_ssize_t room
) noexcept nogil:
    """With more threads than pieces of the filters, those that have the same piece divide its tiles."""
    cdef Py_ssize_t pieces = ceil_div(job.g.filters, job.filters), parts = ceil_div(threads, pieces), task
    cdef Tiles tiles
    cdef int thread
    for task in prange(count_slabs(job) * threads, schedule="static", num_threads=threads):
        tiles = part_of(block, task % threads, threads)
        spread_slab(job, tiles, inputs, task // threads, tiles.first - block.first)
    for thread in prange(threads, num_threads=threads):
        for task in range(pieces * parts * thread // threads, pieces * parts * (thread + 1) // threads):
            tiles = part_of(block, task % parts, parts)
            finish_filters(
                job, tiles, inputs, tiles.first - block.first, piece_of(job.g.filters, job.filters, task // parts),
                inputs + inputs_size(job) + thread * room,
            )


cdef inline Py_ssize_t equal_blocks(Py_ssize_t tiles, Py_ssize_t most) noexcept nogil:
    """The size of the largest, in whole register tiles."""
    return min(tiles, round_up(ceil_div(tiles, ceil_div(tiles, most)), TILE_ROWS))


cdef inline Py_ssize_t tiles_in_cache(const Geometry* g) noexcept nogil:
    """Beside a weight that is at the points. A larger weight needs more of them to repay reading it."""
    cdef Py_ssize_t planes = g.kernel[0] * g.channels + g.filters
    return max(<Py_ssize_t>(BLOCK_BYTES // (count_points(g) * planes * sizeof(real))), planes // 3, FEWEST_BLOCK_TILES)


cdef int run_forward(Forward job) except -1 nogil:
    cdef const Geometry* g = job.g
    cdef Py_ssize_t tiles = g.batch * tiles_per_image(g), first
    cdef int threads = threads_for(work_of(g) / 2), thread
    cdef Py_ssize_t fewest = FEWEST_OWN_STREAMED_TILES if job.is_streamed else FEWEST_OWN_TILES
    cdef Py_ssize_t most = STREAMED_TILES if job.is_streamed else tiles_in_cache(g)
    cdef bint is_shared = threads > 1 and tiles < threads * fewest
    job.tiles = equal_blocks(tiles if is_shared else ceil_div(tiles, threads), most)
    if job.is_streamed:
        job.channels, job.filters = piece_channels(g), piece_filters(g)
        job.inputs, job.piece = points_in(NULL, job.tiles, job.channels), points_in(NULL, job.channels, job.filters)
    else:
        is_shared = is_shared and g.filters >= 2 * PANEL
        job.tiles = job.tiles if is_shared else min(job.tiles, ceil_div(tiles, threads))
        job.channels = g.channels
        job.filters = round_up(ceil_div(g.filters, threads), PANEL) if is_shared else g.filters
        job.inputs, job.piece = points_in(NULL, job.tiles, row_length(g.channels)), Points(NULL, PANEL, filter_step(g))
    job.outputs = points_in(NULL, job.tiles, round_up(job.filters, LANES))
    cdef Py_ssize_t room = count_points(g) * (job.outputs.point_step + (job.piece.point_step if job.is_streamed else 0))
    cdef real* memory = scratch(inputs_size(&job) * (1 if is_shared else threads) + threads * room)
    cdef WorkQueues work
    if is_shared:
        for first from 0 <= first < tiles by job.tiles:
            forward_shared_block(&job, Tiles(first, min(job.tiles, tiles - first)), threads, memory, room)
    else:
        partition(&work, tiles, job.tiles, threads)
        for thread in prange(threads, num_threads=threads):
            forward_own_blocks(&job, &work, thread, memory + thread * (inputs_size(&job) + room))
    release(memory)
    return 0


cdef int winograd_forward(Pass conv, const real* x, real* y) except -1 nogil:
    cdef const Geometry* g = conv.geometry
    cdef Forward job
    cdef real* points = NULL
    job.g, job.x, job.weight, job.y, job.epilogue = g, x, conv.weight, y, conv.epilogue
    job.source = PANELS if conv.is_prepared else PLAIN
    cdef bint is_at_points = conv.is_prepared and prepares_points(g)
    job.is_streamed = not (is_at_points or keeps_points(g)) and (
        g.batch * tiles_per_image(g) < MANY_TILES or count_weights_at_points(g) > WHOLE_POINTS
    )
    if not job.is_streamed and not is_at_points:
        job.weight = points = scratch(points_size(g))
        transform_filters(g, conv.weight, job.source, points)
    try:
        return run_forward(job)
    finally:
        release(points)
