# Where Winograd's tiles lie, and the transforms of whole ranges of tiles and of filters.
#
# Tiles are square, or one row high if the kernel is. Each frame of a volume is tiled like an image, and its taps in
# depth are further channels. With a dilation of d, the pixels that lie d apart form an image of their own, so a tile's
# pixels are d apart, and d neighbouring tiles interleave. A transposed convolution is an ordinary one with its kernel
# mirrored.

cdef enum:
    TRANSFORMED_TOGETHER = 8  # channels, whose rows at the points stay in the first-level cache until they are full
    BUFFERED_TAPS = 5 * 5 * TRANSFORMED_TOGETHER
    # Of the next piece of a weight, fetched during the transform. The rest comes between the products, in bursts that
    # must be short, or the processor waits for them.
    EARLY_THIRDS = 2

cdef enum Source:  # of the filters that are transformed
    PLAIN
    PANELS
    UNMIRRORED  # plain, for the gradient that runs a convolution's own steps backwards

cdef struct Tiles:  # consecutive ones
    Py_ssize_t first, count

cdef struct Planes:  # a range of the channels or of the filters
    Py_ssize_t first, count

cdef struct Points:  # a matrix for each point, whose rows can be read up to a whole number of vectors
    real* data
    Py_ssize_t row_step, point_step

cdef struct Place:  # of a tile
    Py_ssize_t image, frame, row, column


cdef inline bint has_line_tiles(const Geometry* g) noexcept nogil:
    return g.kernel[1] == 1


cdef inline int tile_side(const Geometry* g, int axis) noexcept nogil:
    return 1 if g.kernel[axis] == 1 else g.tile


cdef inline int points_of(const Geometry* g) noexcept nogil:
    """Along the width."""
    return g.tile + g.kernel[2] - 1


cdef inline int count_points(const Geometry* g) noexcept nogil:
    return points_of(g) * (1 if has_line_tiles(g) else points_of(g))


cdef inline Py_ssize_t tiles_along(const Geometry* g, int axis) noexcept nogil:
    return ceil_div(g.out[axis], tile_side(g, axis) * g.dilation[axis]) * g.dilation[axis]


cdef inline Py_ssize_t tiles_per_image(const Geometry* g) noexcept nogil:
    return g.out[0] * tiles_along(g, 1) * tiles_along(g, 2)


cdef inline Points points_in(real* memory, Py_ssize_t rows, Py_ssize_t row_step) noexcept nogil:
    return Points(memory, row_step, staggered(rows * row_step))


cdef inline Place first_place(const Geometry* g, Py_ssize_t tile, Place* limits) noexcept nogil:
    limits[0] = Place(g.batch, g.out[0], tiles_along(g, 1), tiles_along(g, 2))
    cdef Py_ssize_t row = tile // limits.column, frame = row // limits.row
    return Place(frame // limits.frame, frame % limits.frame, row % limits.row, tile % limits.column)


cdef inline void advance(Place* place, const Place* limits) noexcept nogil:
    place.column += 1
    if place.column == limits.column:
        place.column, place.row = 0, place.row + 1
        if place.row == limits.row:
            place.row, place.frame = 0, place.frame + 1
            if place.frame == limits.frame:
                place.frame, place.image = 0, place.image + 1


cdef inline Py_ssize_t padding_of(const Geometry* g, int axis) noexcept nogil:
    return reach(g, axis) - g.pad[axis] if g.transposed else g.pad[axis]


cdef inline Py_ssize_t locate_side(
    const Geometry* g, int axis, Py_ssize_t index, bint of_input, int* first, int* end
) noexcept nogil:
    """Where a tile starts along an axis, and which of its rows or columns are inside."""
    cdef Py_ssize_t apart = g.dilation[axis], size = g.size[axis] if of_input else g.out[axis]
    cdef Py_ssize_t tile = tile_side(g, axis), side = tile + g.kernel[axis] - 1 if of_input else tile
    cdef Py_ssize_t start = -padding_of(g, axis) if of_input else 0
    if apart == 1:  # spare the divisions
        start += index * tile
        first[0], end[0] = min(max(-start, 0), side), min(max(size - start, 0), side)
    else:
        start += index // apart * apart * tile + index % apart
        first[0], end[0] = min(ceil_div(max(-start, 0), apart), side), min(ceil_div(max(size - start, 0), apart), side)
    return start


cdef inline Window window_of(const Geometry* g, const Place* place, bint of_input, Py_ssize_t depth_tap) noexcept nogil:
    cdef const Py_ssize_t* sides = <Py_ssize_t*>g.size if of_input else <Py_ssize_t*>g.out
    cdef Py_ssize_t planes = g.channels if of_input else g.filters
    cdef Py_ssize_t frame = place.frame + (depth_tap * g.dilation[0] - padding_of(g, 0) if of_input else 0)
    cdef Window window
    cdef Py_ssize_t top = locate_side(g, 1, place.row, of_input, &window.top, &window.bottom)
    cdef Py_ssize_t left = locate_side(g, 2, place.column, of_input, &window.left, &window.right)
    if not 0 <= frame < sides[0] or window.top >= window.bottom:
        window.right = 0
    window.corner = (((place.image * sides[0] + frame) * sides[1] + top) * sides[2] + left) * planes
    window.row_step, window.column_step = g.dilation[1] * sides[2] * planes, g.dilation[2] * planes
    return window


cdef void spread_inputs(
    const Geometry* g, const real* x, Tiles tiles, Py_ssize_t depth_tap, Planes channels, Points points
) noexcept nogil:
    cdef Place limits
    cdef Place place = first_place(g, tiles.first, &limits)
    cdef Window window
    cdef Py_ssize_t i
    cdef real* row
    cdef unsigned state = flush_denormals()
    x += channels.first
    for i in range(tiles.count):
        window, row = window_of(g, &place, True, depth_tap), points.data + i * points.row_step
        if has_line_tiles(g):
            line_to_points(LINE_POINTS, x, window, channels.count, row, points.point_step)
        elif points_of(g) == 6:
            to_points(6, 6, x, window, channels.count, row, points.point_step)
        else:
            to_points(4, 4, x, window, channels.count, row, points.point_step)
        advance(&place, &limits)
    restore_denormals(state)


cdef void evaluate_gradients(
    const Geometry* g, const real* dy, Tiles tiles, Planes filters, Points points
) noexcept nogil:
    cdef Place limits
    cdef Place place = first_place(g, tiles.first, &limits)
    cdef Window window
    cdef Py_ssize_t i
    cdef real* row
    cdef unsigned state = flush_denormals()
    dy += filters.first
    for i in range(tiles.count):
        window, row = window_of(g, &place, False, 0), points.data + i * points.row_step
        if has_line_tiles(g):
            line_to_points(g.tile, dy, window, filters.count, row, points.point_step)
        elif g.tile == 4:
            to_points(6, 4, dy, window, filters.count, row, points.point_step)
        elif points_of(g) == 6:
            to_points(6, 2, dy, window, filters.count, row, points.point_step)
        else:
            to_points(4, 2, dy, window, filters.count, row, points.point_step)
        advance(&place, &limits)
    restore_denormals(state)


cdef void activate_window(const Epilogue* epilogue, real* y, Window window, Py_ssize_t filters) noexcept nogil:
    cdef int run = window.right if filters == window.column_step else 1, i, j  # pixels that adjoin
    for i in range(window.bottom):
        for j from 0 <= j < window.right by run:
            activate(epilogue, y + window.corner + i * window.row_step + j * window.column_step, run * filters)


cdef void combine_outputs(
    const Geometry* g, real* y, const Epilogue* epilogue, Tiles tiles, Planes filters, Points points
) noexcept nogil:
    cdef Place limits
    cdef Place place = first_place(g, tiles.first, &limits)
    cdef const real* bias = epilogue.bias + filters.first if epilogue.bias else epilogue.bias
    cdef const real* addend = epilogue.addend + filters.first if epilogue.addend else epilogue.addend
    cdef real floor = floor_of(epilogue)
    cdef Window window
    cdef Py_ssize_t i
    cdef const real* row
    cdef unsigned state = flush_denormals()
    y += filters.first
    for i in range(tiles.count):
        window, row = window_of(g, &place, False, 0), points.data + i * points.row_step
        if has_line_tiles(g):
            line_to_output(g.tile, y, window, filters.count, row, points.point_step, bias, addend, floor)
        elif g.tile == 4:
            to_output(6, 4, y, window, filters.count, row, points.point_step, bias, addend, floor)
        elif points_of(g) == 6:
            to_output(6, 2, y, window, filters.count, row, points.point_step, bias, addend, floor)
        else:
            to_output(4, 2, y, window, filters.count, row, points.point_step, bias, addend, floor)
        if epilogue.activation and epilogue.activation != rectifier:
            activate_window(epilogue, y, window, filters.count)
        advance(&place, &limits)
    restore_denormals(state)


cdef void collect_gradients(const Geometry* g, real* dx, Tiles tiles, Points points) noexcept nogil:
    """For a square kernel of one frame. The tiles of an image must come in order."""
    cdef Place limits
    cdef Place place = first_place(g, tiles.first, &limits)
    cdef int overlap = g.kernel[2] - 1, rows, columns
    cdef Window window
    cdef Py_ssize_t i
    cdef const real* row
    cdef unsigned state = flush_denormals()
    for i in range(tiles.count):
        window, row = window_of(g, &place, True, 0), points.data + i * points.row_step
        rows, columns = overlap if place.row >= g.dilation[1] else 0, overlap if place.column >= g.dilation[2] else 0
        if points_of(g) == 6:
            to_input_gradient(6, dx, window, g.channels, row, points.point_step, rows, columns)
        else:
            to_input_gradient(4, dx, window, g.channels, row, points.point_step, rows, columns)
        advance(&place, &limits)
    restore_denormals(state)


cdef struct Runs:  # evenly spaced stretches of memory, to be prefetched a few cache lines at a time
    const real* start
    Py_ssize_t count, length, step
    Py_ssize_t done  # of the first


cdef inline void fetch_runs(Runs* runs, Py_ssize_t elements) noexcept nogil:
    while elements > 0 and runs.count > 0:
        prefetch_far(runs.start + runs.done)
        runs.done, elements = runs.done + CACHE_LINE // sizeof(real), elements - CACHE_LINE // sizeof(real)
        if runs.done >= runs.length:
            runs.start, runs.count, runs.done = runs.start + runs.step, runs.count - 1, 0


cdef struct Taps:  # of some filters: tap t of channel c and filter f is data[c * channel_step + t * step + f]
    const real* data
    Py_ssize_t step, channel_step


cdef inline void transform_taps(
    int n, int side, Taps taps, Py_ssize_t channels, Py_ssize_t filters, real* points, Py_ssize_t point_step,
    Runs* following
) noexcept nogil:
    cdef Py_ssize_t portion = (side if n == LINE_POINTS else side * side) * filters * EARLY_THIRDS // 3, _channel, lane
    for _channel in range(channels):
        for lane from 0 <= lane < filters by LANES:
            if n == LINE_POINTS:
                line_filter_to_points(side, taps.data + lane, taps.step, points + lane, point_step)
            else:
                filter_to_points(n, side, taps.data + lane, taps.step, points + lane, point_step)
        taps.data, points = taps.data + taps.channel_step, points + PANEL
        if following:
            fetch_runs(following, portion)


cdef void transform_panel(
    const Geometry* g, const real* weight, Source source, Py_ssize_t depth_tap, Planes channels,
    Py_ssize_t first_filter, real* points, Py_ssize_t point_step, Runs* following
) noexcept nogil:
    """Some rows of one panel of the filters at each point. Part of any `following` weights is fetched meanwhile."""
    cdef vec columns[BUFFERED_TAPS]
    cdef PlainWeight steps = steps_of(g)
    cdef Py_ssize_t area = g.kernel[1] * g.kernel[2], width = min(<Py_ssize_t>PANEL, g.filters - first_filter)
    cdef Py_ssize_t first_tap = (g.kernel[0] - 1 - depth_tap if g.transposed else depth_tap) * area
    cdef Py_ssize_t end = channels.first + channels.count, channel, count, lane, i
    cdef Py_ssize_t filters = width if source == PANELS else LANES  # at a time
    cdef const real* plain
    cdef real* target
    cdef Taps taps
    cdef unsigned state = flush_denormals()
    for channel from channels.first <= channel < end by TRANSFORMED_TOGETHER:
        count = min(<Py_ssize_t>TRANSFORMED_TOGETHER, end - channel)
        for lane from 0 <= lane < width by filters:
            if source == PANELS:
                taps = Taps(
                    weight + first_filter * patch_length(g) + (first_tap * g.channels + channel) * PANEL,
                    g.channels * PANEL, PANEL,
                )
            else:
                plain = weight + (first_filter + lane) * steps.filter_step + channel * steps.channel_step + first_tap
                if steps.channel_step == area:  # the channels adjoin, so their taps fill whole vectors
                    read_columns(plain, steps.filter_step, width - lane, count * area, columns)
                else:
                    for i in range(count):
                        read_columns(
                            plain + i * steps.channel_step, steps.filter_step, width - lane, area, columns + i * area
                        )
                taps = Taps(<const real*>columns, LANES, area * LANES)
            if g.transposed and source != UNMIRRORED:
                taps.data, taps.step = taps.data + (area - 1) * taps.step, -taps.step
            target = points + (channel - channels.first) * PANEL + lane
            if area == 3:
                transform_taps(LINE_POINTS, 3, taps, count, filters, target, point_step, following)
            elif has_line_tiles(g):
                transform_taps(LINE_POINTS, area, taps, count, filters, target, point_step, following)
            elif g.tile == 4:
                transform_taps(6, 3, taps, count, filters, target, point_step, following)
            elif area == 25:
                transform_taps(6, 5, taps, count, filters, target, point_step, following)
            else:
                transform_taps(4, 3, taps, count, filters, target, point_step, following)
    restore_denormals(state)


cdef void restore_taps(
    const Geometry* g, Points points, Py_ssize_t channels, Py_ssize_t filters, real* taps, Py_ssize_t tap_step
) noexcept nogil:
    """From the gradient at the points to rows of (channels x taps, filters), of which this fills one frame's taps."""
    cdef Py_ssize_t channel, lane
    cdef const real* source
    cdef real* target
    cdef unsigned state = flush_denormals()
    for channel in range(channels):
        for lane from 0 <= lane < filters by LANES:
            source = points.data + channel * points.row_step + lane
            target = taps + channel * volume(g.kernel) * tap_step + lane
            if has_line_tiles(g):
                points_to_line_filter(g.kernel[2], source, points.point_step, target, tap_step)
            elif g.tile == 4:
                points_to_filter(6, 3, source, points.point_step, target, tap_step)
            elif points_of(g) == 6:
                points_to_filter(6, 5, source, points.point_step, target, tap_step)
            else:
                points_to_filter(4, 3, source, points.point_step, target, tap_step)
    restore_denormals(state)
