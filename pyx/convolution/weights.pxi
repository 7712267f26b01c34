# The layouts of a weight, and the transpositions between them.
#
# Vectors run along the filters, which in a plain weight lie far apart. As *panels*, each group's weight is a matrix of
# (taps x channels, filters), packed for the product. The taps of one phase are neighbours, so a phase is a range of
# rows. This form loses nothing, and serves patches and Winograd's tiles of every size.

cdef struct PlainWeight:  # the distances between neighbours in one group of a plain weight
    Py_ssize_t filter_step, channel_step


cdef inline PlainWeight steps_of(const Geometry* g) noexcept nogil:
    cdef Py_ssize_t taps = volume(g.kernel)
    return PlainWeight(taps, g.filters // g.groups * taps) if g.transposed else PlainWeight(patch_length(g), taps)


cdef inline Py_ssize_t panels_size(const Geometry* g) noexcept nogil:
    return g.groups * packed_size(patch_length(g), g.filters // g.groups)


cdef inline void transpose_square(
    const real* source, Py_ssize_t step, Py_ssize_t rows, Py_ssize_t columns, vec* target
) noexcept nogil:
    """Up to LANES rows and columns become a vector for each column. Missing rows are zeros."""
    cdef vec square[LANES]
    cdef int i
    for i in range(LANES):
        square[i] = load_first(source + i * step, columns) if i < rows else splat(ZERO)
    transpose_vectors(square)
    for i in range(LANES):
        if i < columns:
            target[i] = square[i]


cdef void read_columns(
    const real* source, Py_ssize_t step, Py_ssize_t rows, Py_ssize_t columns, vec* target
) noexcept nogil:
    """`transpose_square` for any number of columns."""
    cdef Py_ssize_t first
    if LANES > 9 and columns == 9 and rows >= LANES:  # a 3x3 kernel: the shuffles for the other columns fall away
        transpose_square(source, step, LANES, 9, target)
        return
    for first from 0 <= first < columns by LANES:
        transpose_square(source + first, step, rows, columns - first, target + first)


cdef Py_ssize_t* order_taps(const Geometry* g) except NULL nogil:
    """Each tap's first row in the panels, in memory from the pool."""
    cdef Py_ssize_t* rows = <Py_ssize_t*>acquire(volume(g.kernel), sizeof(Py_ssize_t))
    cdef Py_ssize_t deep = tap_spacing(g, 0), high = tap_spacing(g, 1), wide = tap_spacing(g, 2), row = 0
    cdef Py_ssize_t first_d, first_h, first_w, d, h, w
    for first_d in range(min(deep, g.kernel[0])):
        for first_h in range(min(high, g.kernel[1])):
            for first_w in range(min(wide, g.kernel[2])):
                for d from first_d <= d < g.kernel[0] by deep:
                    for h from first_h <= h < g.kernel[1] by high:
                        for w from first_w <= w < g.kernel[2] by wide:
                            rows[(d * g.kernel[1] + h) * g.kernel[2] + w] = row
                            row += g.channels // g.groups
    return rows


cdef void pack_panel(
    const Geometry* g, const Py_ssize_t* rows, const real* weight, Py_ssize_t width, real* panel
) noexcept nogil:
    cdef Py_ssize_t taps = volume(g.kernel), channels = g.channels // g.groups, channel, lane, first, i
    cdef PlainWeight steps = steps_of(g)
    cdef vec columns[LANES]
    if taps == 1:
        pack(strided(weight, steps.channel_step, steps.filter_step), channels, width, panel)
        return
    for channel in range(channels):
        for lane from 0 <= lane < PANEL by LANES:
            for first from 0 <= first < taps by LANES:
                read_columns(
                    weight + lane * steps.filter_step + channel * steps.channel_step + first, steps.filter_step,
                    width - lane, min(<Py_ssize_t>LANES, taps - first), columns,
                )
                for i in range(min(<Py_ssize_t>LANES, taps - first)):
                    store(panel + (rows[first + i] + channel) * PANEL + lane, columns[i])


cdef int pack_panels(const Geometry* g, const real* weight, real* panels) except -1 nogil:
    cdef Py_ssize_t length = patch_length(g), filters = g.filters // g.groups, count = ceil_div(filters, PANEL)
    cdef Py_ssize_t panel, first
    cdef Py_ssize_t* rows = order_taps(g)
    for panel in prange(g.groups * count, schedule="static", num_threads=threads_for(length * g.filters)):
        first = panel % count * PANEL
        pack_panel(
            g, rows, weight + panel // count * filters * length + first * steps_of(g).filter_step,
            min(<Py_ssize_t>PANEL, filters - first), panels + panel * length * PANEL,
        )
    release(rows)
    return 0


cdef int unpack_panels(const Geometry* g, const real* panels, real* weight) except -1 nogil:
    cdef Py_ssize_t length = patch_length(g), filters = g.filters // g.groups, group, index, channel, tap
    cdef PlainWeight steps = steps_of(g)
    cdef Py_ssize_t* rows = order_taps(g)
    cdef const real* column
    cdef real* target
    for group in range(g.groups):
        for index in range(filters):
            column = panels + group * packed_size(length, filters) + index // PANEL * PANEL * length + index % PANEL
            target = weight + group * filters * length + index * steps.filter_step
            for channel in range(g.channels // g.groups):
                for tap in range(volume(g.kernel)):
                    target[channel * steps.channel_step + tap] = column[(rows[tap] + channel) * PANEL]
    release(rows)
    return 0


cdef struct Sums:  # partial sums of a matrix, one after another
    const real* data
    Py_ssize_t count, step, row_step


cdef void add_transposed(
    Sums sums, Py_ssize_t rows, Py_ssize_t columns, real scale, real* target, Py_ssize_t target_step
) noexcept nogil:
    """Add `scale` times the total of `sums`, for up to LANES of its columns, to as many rows of `target`."""
    cdef vec square[LANES]
    cdef vec total
    cdef const real* source
    cdef real* place
    cdef Py_ssize_t top, part, i
    cdef unsigned state = flush_denormals()
    for top from 0 <= top < rows by LANES:
        for i in range(LANES):
            total, source = splat(ZERO), sums.data + (top + i) * sums.row_step
            prefetch(source + LANES * sums.row_step)
            if top + i < rows:
                for part in range(sums.count):
                    total += load_first(source + part * sums.step, columns)
            square[i] = total
        transpose_vectors(square)
        for i in range(LANES):
            if i < columns:
                place = target + i * target_step + top
                store_first(place, load_first(place, rows - top) + square[i] * scale, rows - top)
    restore_denormals(state)


cdef void add_weight_gradient(
    const Geometry* g, const Gradients* job, const real* partial_sums, Py_ssize_t count, Py_ssize_t row_step
) noexcept nogil:
    """From `count` partial sums of (channels / groups x taps, filters)."""
    cdef Py_ssize_t length = patch_length(g), vector
    cdef int threads = threads_for((count + 2) * length * g.filters)
    for vector in prange(ceil_div(g.filters, LANES), schedule="static", num_threads=threads):
        add_transposed(
            Sums(partial_sums + vector * LANES, count, length * row_step, row_step), length, g.filters - vector * LANES,
            job.scale, job.weight_gradient + vector * LANES * length, length,
        )
