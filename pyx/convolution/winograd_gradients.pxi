# The gradients of Winograd's convolution. At each point, that of the weight is (inputs transposed) (gradient of
# outputs).
#
# For a small weight, threads take ranges of tiles, each with a partial sum at the points. If the ranges can be whole
# images, the input's gradient is found on the way, from the same transform of dy; otherwise it is the transposed
# convolution. For a large weight, threads share a block of tiles and take pieces of the gradient, each of which goes
# from the points to the weight's own layout while it is in the cache.

cdef enum:
    FEWEST_IMAGE_RANGES = 4  # that leave threads enough to share
    MOST_RANGES = 8  # each partial sum is as large as the weight at the points
    SHARED_TILES = 128  # in a block: each block reads and writes the whole gradient, and more would leave the cache


cdef struct Backward:
    const Geometry* g
    const Gradients* job
    const real* filters  # transposed and at the points, if the input's gradient is found on the way
    Py_ssize_t tiles  # in the largest block
    Py_ssize_t channels, filters_in_piece
    Points inputs, slopes, sums  # the layouts; slopes are the gradient of the outputs


cdef inline Points placed(Points layout, real* memory) noexcept nogil:
    return Points(memory, layout.row_step, layout.point_step)


cdef inline void correlate_points(
    Points inputs, Points slopes, Points sums, Py_ssize_t tiles, Py_ssize_t channels, Py_ssize_t filters, int first,
    int count, bint accumulate
) noexcept nogil:
    """The weight's gradient at `count` points from `first` on."""
    multiply_many(
        strided(inputs.data + first * inputs.point_step, 1, inputs.row_step),
        padded_rows(slopes.data + first * slopes.point_step, slopes.row_step),
        strided(sums.data + first * sums.point_step, sums.row_step, 1), channels, round_up(filters, LANES), tiles,
        accumulate, count, inputs.point_step, slopes.point_step, sums.point_step,
    )


cdef void backward_range(const Backward* plan, Tiles whole, real* sums, real* memory) noexcept nogil:
    """The inputs' gradient takes the inputs' place, a row of points at a time, once the weight's has used them."""
    cdef const Geometry* g = plan.g
    cdef Geometry back = transpose_of(g)
    cdef int n = points_of(g), points = count_points(g), point
    cdef Points inputs = placed(plan.inputs, memory)
    cdef Points slopes = placed(plan.slopes, memory + points * plan.inputs.point_step)
    cdef Py_ssize_t end = whole.first + whole.count, step = filter_step(&back), first, depth_tap
    cdef Tiles tiles
    for first from whole.first <= first < end by plan.tiles:
        tiles = Tiles(first, min(plan.tiles, end - first))
        evaluate_gradients(g, plan.job.dy, tiles, Planes(0, g.filters), slopes)
        for depth_tap in range(g.kernel[0]):
            if sums:
                spread_inputs(g, plan.job.x, tiles, depth_tap, Planes(0, g.channels), inputs)
            for point from 0 <= point < points by n:
                if sums:
                    correlate_points(
                        inputs, slopes, placed(plan.sums, sums + depth_tap * points * plan.sums.point_step),
                        tiles.count, g.channels, g.filters, point, n, first > whole.first,
                    )
                if plan.filters:
                    multiply_many(
                        strided(slopes.data + point * slopes.point_step, slopes.row_step, 1),
                        packed(plan.filters + point * step, g.filters),
                        strided(inputs.data + point * inputs.point_step, inputs.row_step, 1), tiles.count,
                        round_up(g.channels, LANES), g.filters, False, n, slopes.point_step, step, inputs.point_step,
                    )
        if plan.filters:
            collect_gradients(g, plan.job.dx, tiles, inputs)


cdef void finish_range(const Backward* plan, real* sums, real* taps) noexcept nogil:
    """A partial sum goes from the points to (channels x taps, filters)."""
    cdef const Geometry* g = plan.g
    cdef Py_ssize_t step = plan.sums.row_step, depth_tap
    for depth_tap in range(g.kernel[0]):
        restore_taps(
            g, placed(plan.sums, sums + depth_tap * count_points(g) * plan.sums.point_step), g.channels, g.filters,
            taps + depth_tap * g.kernel[1] * g.kernel[2] * step, step,
        )


cdef int backward_by_ranges(
    const Geometry* g, const Gradients* job, Py_ssize_t ranges, Py_ssize_t grain
) except -1 nogil:
    """Each range is a multiple of `grain` tiles."""
    cdef Geometry back = transpose_of(g)
    cdef int threads = min(<Py_ssize_t>threads_for(work_of(g) / 2), ranges), thread
    cdef Py_ssize_t grains = g.batch * tiles_per_image(g) // grain, index, first, end
    cdef Backward plan
    plan.g, plan.job, plan.filters = g, job, NULL
    plan.tiles = equal_blocks(ceil_div(grains, ranges) * grain, tiles_in_cache(g))
    plan.inputs = points_in(NULL, plan.tiles, row_length(g.channels))
    plan.slopes = points_in(NULL, plan.tiles, row_length(g.filters))
    plan.sums = points_in(NULL, g.channels, round_up(g.filters, LANES))
    cdef Py_ssize_t block_size = count_points(g) * (plan.inputs.point_step + plan.slopes.point_step)
    cdef Py_ssize_t room = block_size + g.kernel[0] * count_points(g) * plan.sums.point_step
    cdef Py_ssize_t taps_size = patch_length(g) * plan.sums.row_step
    cdef real* memory = scratch(threads * room + ranges * taps_size + (points_size(&back) if job.dx else 0))
    cdef real* taps = memory + threads * room
    cdef real* sums
    if job.dx:
        plan.filters = taps + ranges * taps_size
        transform_filters(&back, job.weight, UNMIRRORED, taps + ranges * taps_size)
    for thread in prange(threads, num_threads=threads):
        sums = memory + thread * room + block_size if job.weight_gradient else <real*>NULL
        for index in range(ranges * thread // threads, ranges * (thread + 1) // threads):
            first = grains * index // ranges
            end = grains * (index + 1) // ranges
            backward_range(&plan, Tiles(first * grain, (end - first) * grain), sums, memory + thread * room)
            if sums:
                finish_range(&plan, sums, taps + index * taps_size)
    if job.weight_gradient:
        add_weight_gradient(g, job, taps, ranges, plan.sums.row_step)
    release(memory)
    return 0


cdef void transform_slab(const Backward* plan, Tiles block, Tiles tiles, Py_ssize_t slab, real* memory) noexcept nogil:
    """A block has a slab of slopes for each piece of the filters, and then slabs of inputs as in the forward pass."""
    cdef const Geometry* g = plan.g
    cdef Py_ssize_t across = ceil_div(g.filters, plan.filters_in_piece), down = ceil_div(g.channels, plan.channels)
    cdef Points points = slab_in(plan, slab, memory)
    points.data += (tiles.first - block.first) * points.row_step
    if slab < across:
        evaluate_gradients(g, plan.job.dy, tiles, piece_of(g.filters, plan.filters_in_piece, slab), points)
    else:
        slab -= across
        spread_inputs(g, plan.job.x, tiles, slab // down, piece_of(g.channels, plan.channels, slab % down), points)


cdef inline Points slab_in(const Backward* plan, Py_ssize_t slab, real* memory) noexcept nogil:
    cdef Py_ssize_t slopes = min(slab, ceil_div(plan.g.filters, plan.filters_in_piece))
    memory += count_points(plan.g) * (slopes * plan.slopes.point_step + (slab - slopes) * plan.inputs.point_step)
    return placed(plan.slopes if slab < ceil_div(plan.g.filters, plan.filters_in_piece) else plan.inputs, memory)


cdef void add_piece(
    const Backward* plan, Py_ssize_t tiles, Py_ssize_t piece, real* memory, real* workspace
) noexcept nogil:
    cdef const Geometry* g = plan.g
    cdef Py_ssize_t across = ceil_div(g.filters, plan.filters_in_piece), down = ceil_div(g.channels, plan.channels)
    cdef Planes channels = piece_of(g.channels, plan.channels, piece % down)
    cdef Planes filters = piece_of(g.filters, plan.filters_in_piece, piece // down)
    cdef Points sums = placed(plan.sums, workspace)
    cdef real* taps = workspace + count_points(g) * sums.point_step
    cdef Py_ssize_t length = patch_length(g), step = sums.row_step, depth_tap, lane
    cdef Runs target = runs_of(g, plan.job.weight_gradient, PLAIN, 0, channels, filters)
    cdef Py_ssize_t portion = ceil_div(target.count * target.length, g.kernel[0] * count_points(g))
    cdef Points slopes = slab_in(plan, piece // down, memory), inputs
    cdef int point
    for depth_tap in range(g.kernel[0]):
        inputs = slab_in(plan, across + depth_tap * down + piece % down, memory)
        for point in range(count_points(g)):
            fetch_runs(&target, portion)
            correlate_points(inputs, slopes, sums, tiles, channels.count, filters.count, point, 1, False)
        restore_taps(g, sums, channels.count, filters.count, taps + depth_tap * g.kernel[1] * g.kernel[2] * step, step)
    for lane from 0 <= lane < filters.count by LANES:
        add_transposed(
            Sums(taps + lane, 1, 0, step), channels.count * volume(g.kernel), filters.count - lane, plan.job.scale,
            plan.job.weight_gradient + (filters.first + lane) * length + channels.first * volume(g.kernel), length,
        )


cdef int weight_gradient_by_pieces(const Geometry* g, const Gradients* job) except -1 nogil:
    cdef int threads = threads_for(work_of(g) / 2), thread
    cdef Py_ssize_t tiles = g.batch * tiles_per_image(g), first, task
    cdef Backward plan
    plan.g, plan.job, plan.tiles = g, job, equal_blocks(tiles, SHARED_TILES)
    plan.channels, plan.filters_in_piece = piece_channels(g), piece_filters(g)
    plan.inputs = points_in(NULL, plan.tiles, plan.channels)
    plan.slopes = points_in(NULL, plan.tiles, plan.filters_in_piece)
    plan.sums = points_in(NULL, plan.channels, plan.filters_in_piece)
    cdef Py_ssize_t across = ceil_div(g.filters, plan.filters_in_piece), down = ceil_div(g.channels, plan.channels)
    cdef Py_ssize_t slopes_size = across * count_points(g) * plan.slopes.point_step
    cdef Py_ssize_t shared = slopes_size + g.kernel[0] * down * count_points(g) * plan.inputs.point_step
    cdef Py_ssize_t room = (count_points(g) + volume(g.kernel)) * plan.sums.point_step
    cdef real* memory = scratch(shared + threads * room)
    cdef Tiles block
    for first from 0 <= first < tiles by plan.tiles:
        block = Tiles(first, min(plan.tiles, tiles - first))
        for thread in prange(threads, num_threads=threads):
            for task in range(across + g.kernel[0] * down):
                transform_slab(&plan, block, part_of(block, thread, threads), task, memory)
        for thread in prange(threads, num_threads=threads):
            for task in range(across * down * thread // threads, across * down * (thread + 1) // threads):
                add_piece(&plan, block.count, task, memory, memory + shared + thread * room)
    release(memory)
    return 0


cdef int winograd_backward(const Geometry* g, Gradients job) except -1 nogil:
    cdef Py_ssize_t each = tiles_per_image(g), size = patch_length(g) * g.filters
    cdef Py_ssize_t ranges = count_partial_sums(min(g.batch, <Py_ssize_t>MOST_RANGES), count_weights_at_points(g))
    cdef bint is_one_square = g.kernel[0] == 1 and g.out[0] == g.size[0] and not has_line_tiles(g)
    cdef bint has_many_tiles = min(g.batch, g.batch * each // FEWEST_BLOCK_TILES) >= FEWEST_IMAGE_RANGES
    if is_one_square and ranges >= FEWEST_IMAGE_RANGES:
        return backward_by_ranges(g, &job, ranges, each)
    if is_one_square and has_many_tiles and count_weights_at_points(g) <= WHOLE_POINTS:
        return backward_by_ranges(g, &job, FEWEST_IMAGE_RANGES, each)
    if job.dx:
        input_gradient(g, &job)
        job.dx = NULL
    if not job.weight_gradient:
        return 0
    if not keeps_points(g):
        return weight_gradient_by_pieces(g, &job)
    ranges = count_partial_sums(min(g.batch * each // (2 * FEWEST_BLOCK_TILES), <Py_ssize_t>MOST_RANGES), size)
    return backward_by_ranges(g, &job, ranges, 1)
