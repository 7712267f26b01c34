# Winograd's convolution: tiles go to n x n points, where each point is one matrix product over the channels.
# The gradients run the same steps transposed, and share the transform of the output's gradient.
#
# Where the filters are small, each thread takes blocks of tiles through all steps in its own cache. Where they are
# large, or tiles are few, the threads share a block and divide its points, so that each reads a part of the filters.

cdef enum:
    PRIVATE_BLOCK_BYTES = 192 << 10
    SHARED_BLOCK_BYTES = 4 << 20

cdef struct Block:  # consecutive tiles, and room for them at the points: (points, tiles, channels or filters)
    const Geometry* g
    Py_ssize_t first, count
    real* inputs
    real* outputs
    Py_ssize_t input_step, output_step  # from one point to the next

cdef struct Gradients:
    const real* x
    const real* dy
    const real* filters  # at the points, transposed
    real* dx  # or NULL
    real* sums  # or NULL: (points, channels, filters)


cdef inline int points_of(const Geometry* g) noexcept nogil:
    return g.tile + g.kernel[2] - 1


cdef bint suits_winograd(const Geometry* g) noexcept nogil:
    cdef Py_ssize_t side = g.kernel[2]
    return (
        g.groups == 1 == volume(g.stride) == volume(g.dilation) == g.kernel[0] == g.size[0] == g.out[0] and not g.pad[0]
        and g.kernel[1] == side and (side == 3 and g.tile == 4 or side in (3, 5) and g.tile == 2)
        and min(g.channels, g.filters) >= LANES and max(g.pad[1], g.pad[2]) < side
        and g.size[1] + g.pad[1] < g.out[1] + side and g.size[2] + g.pad[2] < g.out[2] + side
    )


cdef inline Py_ssize_t off_beat(Py_ssize_t count) noexcept nogil:
    """At least `count` elements, in an odd number of cache lines, so that such steps use all the cache's sets."""
    cdef Py_ssize_t line = 64 // sizeof(real)
    return (ceil_div(count, line) | 1) * line


cdef inline Py_ssize_t row_length(Py_ssize_t channels) noexcept nogil:
    return round_up(channels, LANES) if channels * sizeof(real) < 256 else off_beat(channels)


cdef inline Py_ssize_t filter_step(Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    return off_beat(packed_size(rows, columns))


cdef inline Py_ssize_t tiles_per_image(const Geometry* g) noexcept nogil:
    return ceil_div(g.out[1], g.tile) * ceil_div(g.out[2], g.tile)


cdef Block plan_block(const Geometry* g, Py_ssize_t tiles, bint shared) noexcept nogil:
    """Equal blocks for so many tiles; `count` is the largest's size."""
    cdef Py_ssize_t tile_bytes = points_of(g) ** 2 * (g.channels + g.filters) * sizeof(real)
    cdef Py_ssize_t most = max(SHARED_BLOCK_BYTES // tile_bytes, 96) if shared else PRIVATE_BLOCK_BYTES // tile_bytes
    cdef Py_ssize_t count = ceil_div(tiles, ceil_div(tiles, max(most, (g.channels + g.filters) // 3, 4 * TILE_ROWS)))
    count = min(tiles, round_up(count, TILE_ROWS))
    return Block(
        g, 0, count, NULL, NULL, off_beat(count * row_length(g.channels)), off_beat(count * row_length(g.filters))
    )


cdef inline Py_ssize_t block_size(const Block* block) noexcept nogil:
    return points_of(block.g) ** 2 * (block.input_step + block.output_step)


cdef inline Block placed(Block block, real* memory, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    block.first, block.count = first, min(block.count, end - first)
    block.inputs, block.outputs = memory, memory + points_of(block.g) ** 2 * block.input_step
    return block


cdef inline Window window_of(const Geometry* g, const real* images, Py_ssize_t tile, bint of_input) noexcept nogil:
    cdef Py_ssize_t across = ceil_div(g.out[2], g.tile), down = ceil_div(g.out[1], g.tile)
    cdef Py_ssize_t top = tile // across % down * g.tile, left = tile % across * g.tile
    cdef Py_ssize_t height = g.out[1], width = g.out[2], channels = g.filters, side = g.tile
    if of_input:
        top, left = top - g.pad[1], left - g.pad[2]
        height, width, channels, side = g.size[1], g.size[2], g.channels, points_of(g)
    cdef Py_ssize_t ahead = 2 if tile % across + 2 < across else width + 2 - across
    return Window(
        <real*>images + ((tile // across // down * height + top) * width + left) * channels, width * channels, channels,
        max(-top, 0), min(side, height - top), max(-left, 0), min(side, width - left), ahead * g.tile * channels,
    )


cdef void spread_inputs(const Block* block, const real* x, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef const Geometry* g = block.g
    cdef Py_ssize_t i
    cdef real* points
    for i in range(first, end):
        points = block.inputs + i * row_length(g.channels)
        if points_of(g) == 6:
            to_points(6, 6, window_of(g, x, block.first + i, True), g.channels, points, block.input_step)
        else:
            to_points(4, 4, window_of(g, x, block.first + i, True), g.channels, points, block.input_step)


cdef void evaluate_gradients(const Block* block, const real* dy, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef const Geometry* g = block.g
    cdef Py_ssize_t i
    cdef Window window
    cdef real* points
    for i in range(first, end):
        window, points = window_of(g, dy, block.first + i, False), block.outputs + i * row_length(g.filters)
        if g.tile == 4:
            to_points(6, 4, window, g.filters, points, block.output_step)
        elif points_of(g) == 6:
            to_points(6, 2, window, g.filters, points, block.output_step)
        else:
            to_points(4, 2, window, g.filters, points, block.output_step)


cdef void combine_outputs(
    const Block* block, real* y, const Epilogue* epilogue, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    cdef const Geometry* g = block.g
    cdef Py_ssize_t i, row
    cdef Window window
    cdef const real* points
    for i in range(first, end):
        window, points = window_of(g, y, block.first + i, False), block.outputs + i * row_length(g.filters)
        if g.tile == 4:
            to_output(6, 4, window, g.filters, points, block.output_step, epilogue.bias)
        elif points_of(g) == 6:
            to_output(6, 2, window, g.filters, points, block.output_step, epilogue.bias)
        else:
            to_output(4, 2, window, g.filters, points, block.output_step, epilogue.bias)
        for row in range(window.bottom):
            apply_epilogue(y, window.corner - y + row * window.row_step, window.right * g.filters, epilogue)


cdef void collect_gradients(const Block* block, real* dx, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """The tiles of an image must come in order."""
    cdef const Geometry* g = block.g
    cdef Py_ssize_t across = ceil_div(g.out[2], g.tile), i, tile
    cdef int overlap = g.kernel[2] - 1, rows, columns
    cdef const real* points
    for i in range(first, end):
        tile, points = block.first + i, block.inputs + i * row_length(g.channels)
        rows, columns = overlap if tile % tiles_per_image(g) >= across else 0, overlap if tile % across else 0
        if points_of(g) == 6:
            to_input_gradient(6, window_of(g, dx, tile, True), g.channels, points, block.input_step, rows, columns)
        else:
            to_input_gradient(4, window_of(g, dx, tile, True), g.channels, points, block.input_step, rows, columns)


cdef void transform_panel_row(
    const Geometry* g, const real* weight, real* points, bint transposed, Py_ssize_t index
) noexcept nogil:
    cdef real buffer[25 * PANEL]
    cdef Py_ssize_t taps = volume(g.kernel), rows = g.channels, columns = g.filters
    cdef Py_ssize_t row_step = taps, column_step = g.channels * taps
    if transposed:
        rows, columns, row_step, column_step = columns, rows, column_step, row_step
    cdef Py_ssize_t first = index // rows * PANEL, step = filter_step(rows, columns)
    weight += index % rows * row_step + first * column_step
    pack(strided(weight, 1, column_step), taps, min(<Py_ssize_t>PANEL, columns - first), buffer)
    if g.tile == 4:
        filter_to_points(6, 3, buffer, points + index * PANEL, step)
    elif points_of(g) == 6:
        filter_to_points(6, 5, buffer, points + index * PANEL, step)
    else:
        filter_to_points(4, 3, buffer, points + index * PANEL, step)


cdef void transform_filters(const Geometry* g, const real* weight, real* points, bint transposed) noexcept nogil:
    """For each point a packed (channels, filters) matrix, or its transpose."""
    cdef Py_ssize_t size = packed_size(g.filters, g.channels) if transposed else packed_size(g.channels, g.filters), i
    for i in prange(size // PANEL, schedule="static", num_threads=threads_for(100 * size)):
        transform_panel_row(g, weight, points, transposed, i)


cdef void multiply_points(const Block* block, const real* filters, int first, int end) noexcept nogil:
    cdef const Geometry* g = block.g
    cdef Py_ssize_t step = filter_step(g.channels, g.filters)
    multiply_many(
        strided(block.inputs + first * block.input_step, row_length(g.channels), 1),
        packed(filters + first * step, g.channels),
        strided(block.outputs + first * block.output_step, row_length(g.filters), 1), block.count,
        round_up(g.filters, LANES), g.channels, False, end - first, block.input_step, step, block.output_step,
    )


cdef void forward_tiles(
    Block plan, real* memory, const real* x, const real* filters, real* y, const Epilogue* epilogue, WorkQueues* work, int thread
) noexcept nogil:
    cdef Py_ssize_t first = 0, end = 0
    cdef Block block
    while first < end or pop_or_steal(work, thread, &first, &end):
        block = placed(plan, memory, first, end)
        spread_inputs(&block, x, 0, block.count)
        multiply_points(&block, filters, 0, points_of(plan.g) ** 2)
        combine_outputs(&block, y, epilogue, 0, block.count)
        first += block.count


cdef int winograd_forward(
    const Geometry* g, const real* x, const real* filters, real* y, Epilogue epilogue
) except -1 nogil:
    cdef Py_ssize_t tiles = g.batch * tiles_per_image(g), first = 0
    cdef int threads = threads_for(work_of(g) / 2), thread, points = points_of(g) ** 2
    cdef Py_ssize_t filter_bytes = points * g.channels * g.filters * sizeof(real)
    cdef bint shared = filter_bytes > 1 << 20 or (threads > 1 and tiles < 3 * TILE_ROWS * threads)
    cdef Block plan = plan_block(g, tiles if shared else ceil_div(tiles, threads), shared), block
    cdef real* memory = scratch(block_size(&plan) * (1 if shared else threads))
    cdef WorkQueues work
    if not shared:
        partition(&work, tiles, plan.count, threads)
        for thread in prange(threads, num_threads=threads):
            forward_tiles(plan, memory + thread * block_size(&plan), x, filters, y, &epilogue, &work, thread)
    while shared and first < tiles:
        block = placed(plan, memory, first, tiles)
        for thread in prange(threads, num_threads=threads):
            spread_inputs(&block, x, block.count * thread // threads, block.count * (thread + 1) // threads)
        for thread in prange(threads, num_threads=threads):
            multiply_points(&block, filters, points * thread // threads, points * (thread + 1) // threads)
        for thread in prange(threads, num_threads=threads):
            combine_outputs(&block, y, &epilogue, block.count * thread // threads, block.count * (thread + 1) // threads)
        first += block.count
    release(memory)
    return 0


cdef inline Py_ssize_t sum_step(const Geometry* g) noexcept nogil:
    return off_beat(g.channels * round_up(g.filters, LANES))


cdef void transform_for_gradients(
    const Block* block, const Gradients* job, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    evaluate_gradients(block, job.dy, first, end)
    if job.sums:
        spread_inputs(block, job.x, first, end)


cdef void gradients_at_points(
    const Block* block, const Gradients* job, int first, int count, bint accumulate
) noexcept nogil:
    """The inputs' gradient takes the inputs' place once the filters' gradient has used them."""
    cdef const Geometry* g = block.g
    cdef real* inputs = block.inputs + first * block.input_step
    cdef real* outputs = block.outputs + first * block.output_step
    cdef Py_ssize_t filters = round_up(g.filters, LANES), step = filter_step(g.filters, g.channels)
    if job.sums:
        multiply_many(
            strided(inputs, 1, row_length(g.channels)), padded_rows(outputs, row_length(g.filters)),
            strided(job.sums + first * sum_step(g), filters, 1), g.channels, filters, block.count, accumulate, count,
            block.input_step, block.output_step, sum_step(g),
        )
    if job.dx:
        multiply_many(
            strided(outputs, row_length(g.filters), 1), packed(job.filters + first * step, g.filters),
            strided(inputs, row_length(g.channels), 1), block.count, round_up(g.channels, LANES), g.filters, False,
            count, block.output_step, step, block.input_step,
        )


cdef void backward_lane(Block plan, real* memory, Gradients job, Py_ssize_t lane, Py_ssize_t lanes) noexcept nogil:
    """A range of whole images, with partial sums of its own."""
    cdef const Geometry* g = plan.g
    cdef Py_ssize_t start = g.batch * lane // lanes * tiles_per_image(g), first = start
    cdef Py_ssize_t end = g.batch * (lane + 1) // lanes * tiles_per_image(g)
    cdef Block block
    cdef int point
    if job.sums:
        job.sums += lane * points_of(g) ** 2 * sum_step(g)
    while first < end:
        block = placed(plan, memory, first, end)
        transform_for_gradients(&block, &job, 0, block.count)
        for point in range(0, points_of(g) ** 2, 4):
            gradients_at_points(&block, &job, point, 4, first > start)
        if job.dx:
            collect_gradients(&block, job.dx, 0, block.count)
        first += block.count


cdef void backward_shared(Block plan, real* memory, const Gradients* job, int threads) noexcept nogil:
    cdef Py_ssize_t each = tiles_per_image(plan.g), tiles = plan.g.batch * each, first = 0, image
    cdef Block block
    cdef int thread, point
    while first < tiles:
        block = placed(plan, memory, first, tiles)
        for thread in prange(threads, num_threads=threads):
            transform_for_gradients(&block, job, block.count * thread // threads, block.count * (thread + 1) // threads)
        for point in prange(points_of(plan.g) ** 2, schedule="static", num_threads=threads):
            gradients_at_points(&block, job, point, 1, first > 0)
        if job.dx:
            for image in prange(
                first // each, ceil_div(first + block.count, each), schedule="static", num_threads=threads
            ):
                collect_gradients(
                    &block, job.dx, max(image * each - first, 0), min((image + 1) * each - first, block.count)
                )
        first += block.count


cdef void filter_gradient(
    const Geometry* g, const real* sums, Py_ssize_t lanes, real* gradient, Py_ssize_t channel
) noexcept nogil:
    cdef Py_ssize_t step = sum_step(g), lane_step = points_of(g) ** 2 * step, start, first
    sums += channel * round_up(g.filters, LANES)
    gradient += channel * volume(g.kernel) * g.filters
    for start from 0 <= start < g.filters by LANES:
        first = min(start, g.filters - LANES)
        if g.tile == 4:
            points_to_filter(6, 3, sums + first, step, lanes, lane_step, gradient + first, g.filters)
        elif points_of(g) == 6:
            points_to_filter(6, 5, sums + first, step, lanes, lane_step, gradient + first, g.filters)
        else:
            points_to_filter(4, 3, sums + first, step, lanes, lane_step, gradient + first, g.filters)


cdef int winograd_backward(
    const Geometry* g, const real* x, const real* weight, const real* dy, real* dx, real* gradient
) except -1 nogil:
    cdef int threads = threads_for(work_of(g) / 2), thread, points = points_of(g) ** 2
    cdef Py_ssize_t lanes = count_partial_sums(min(g.batch, 8), points * g.channels * g.filters), lane, channel
    cdef bint shared = lanes < 4
    lanes = 1 if shared else lanes
    cdef Block plan = plan_block(g, ceil_div(g.batch, lanes) * tiles_per_image(g), shared)
    cdef Py_ssize_t filters_size = points * filter_step(g.filters, g.channels) if dx else 0
    cdef Py_ssize_t sums_size = lanes * points * sum_step(g) if gradient else 0
    cdef real* filters = scratch(filters_size + sums_size + block_size(&plan) * (1 if shared else threads))
    cdef real* memory = filters + filters_size + sums_size
    cdef Gradients job = Gradients(x, dy, filters, dx, NULL)
    if gradient:
        job.sums = filters + filters_size
    if dx:
        transform_filters(g, weight, filters, True)
    if shared:
        backward_shared(plan, memory, &job, threads)
    else:
        for thread in prange(threads, num_threads=threads):
            for lane in range(lanes * thread // threads, lanes * (thread + 1) // threads):
                backward_lane(plan, memory + thread * block_size(&plan), job, lane, lanes)
    if gradient:
        for channel in prange(g.channels, schedule="static", num_threads=threads):
            filter_gradient(g, job.sums, lanes, gradient, channel)
    release(filters)
    return 0
