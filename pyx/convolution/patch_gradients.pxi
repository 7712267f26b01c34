# The gradients of a convolution by patches.
#
# The weight's is (patches transposed) dy. The input's is usually the transposed convolution, which *gathers*. But that
# wastes work where the channels fill no vector, and at the edges of small unpadded images. There it is *scattered*
# instead: dy times the weights of a few taps is added to the pixels under those taps.

cdef enum:
    PIXELS_PER_SUM = 1024  # the fewest that repay a partial sum of the weight's gradient
    FEWEST_IMAGE_BLOCKS = 8  # that small images are scattered in, so that threads can share them

# Over the cost of gathering, for as many multiply-adds: it reads and writes each sum often.
cdef double SCATTERING_COST = 1.2


cdef struct Share:  # of the weight's gradient: some rows of a partial sum, over a range of pixels
    real* sums
    Py_ssize_t first_pixel, end_pixel, top, bottom


cdef inline Share share_of(
    const Geometry* g, real* sums, Py_ssize_t count, Py_ssize_t rows, Py_ssize_t parts, Py_ssize_t task
) noexcept nogil:
    """There are `count` partial sums, and the `rows` of each are cut into `parts`."""
    cdef Py_ssize_t pixels = g.batch * volume(g.out), index = task // parts, part = task % parts
    return Share(
        sums + index * patch_length(g) * g.filters, pixels * index // count, pixels * (index + 1) // count,
        rows * part // parts, rows * (part + 1) // parts,
    )


cdef void sum_patches(
    const Geometry* g, const Patches* patches, const Py_ssize_t* sum_rows, const real* x, const real* dy, Share share,
    real* workspace
) noexcept nogil:
    cdef Py_ssize_t channels = g.channels // g.groups, filters = g.filters // g.groups, pixel, group
    cdef Matrix a, c
    for pixel from share.first_pixel <= pixel < share.end_pixel by PIXELS_AT_ONCE:
        for group in range(g.groups):
            a, c = strided(x + group * channels, 1, 1), strided(share.sums + group * filters, 0, 1)
            a.rows, a.columns, c.rows = patches.columns + share.top, patches.pixels + pixel, sum_rows + share.top
            multiply_serial(
                a, strided(dy + pixel * g.filters + group * filters, g.filters, 1), c, share.bottom - share.top,
                filters, min(<Py_ssize_t>PIXELS_AT_ONCE, share.end_pixel - pixel),
                no_epilogue(pixel > share.first_pixel), workspace,
            )


cdef int patches_weight_gradient(const Geometry* g, const Gradients* job) except -1 nogil:
    cdef Py_ssize_t channels = g.channels // g.groups, taps = volume(g.kernel), length = patch_length(g)
    cdef Py_ssize_t count = count_partial_sums(g.batch * volume(g.out) // PIXELS_PER_SUM, length * g.filters)
    cdef int threads = threads_for(work_of(g)), thread
    cdef Py_ssize_t parts = ceil_div(threads, count), channel, tap, task
    cdef real* workspace = NULL
    cdef real* sums
    cdef Py_ssize_t* sum_rows = NULL
    cdef const real* x
    cdef Patches patches
    start_patches(g, &patches, True)
    try:
        x = padded_images(g, &patches, job.x)
        find_patches(g, &patches, 0)
        sum_rows = <Py_ssize_t*>acquire(length, sizeof(Py_ssize_t))
        workspace = scratch(threads * MATRIX_WORKSPACE + count * length * g.filters)
        sums = workspace + threads * MATRIX_WORKSPACE
        for tap in range(taps):
            for channel in range(channels):
                sum_rows[tap * channels + channel] = (channel * taps + tap) * g.filters
        for thread in prange(threads, num_threads=threads):
            for task in range(count * parts * thread // threads, count * parts * (thread + 1) // threads):
                sum_patches(
                    g, &patches, sum_rows, x, job.dy, share_of(g, sums, count, length, parts, task),
                    workspace + thread * MATRIX_WORKSPACE,
                )
        add_weight_gradient(g, job, sums, count, g.filters)
    finally:
        release_patches(&patches)
        release(sum_rows)
        release(workspace)
    return 0


cdef inline bint sums_along_filters(const Geometry* g) noexcept nogil:
    """Whether a 1x1 convolution's partial sums are (channels, filters): vectors run along whichever is longer."""
    return g.filters >= g.channels


cdef void sum_pixels(
    const Geometry* g, const Gradients* job, const real* panels, Share share, Py_ssize_t part, Py_ssize_t parts,
    real* workspace
) noexcept nogil:
    """Both gradients of a 1x1 convolution, so that dy comes from memory only once. The parts take turns at `dx`."""
    cdef Py_ssize_t rows = min(g.channels, g.filters), columns = max(g.channels, g.filters), pixel, pixels
    cdef const real* left = job.x if sums_along_filters(g) else job.dy
    cdef const real* right = job.dy if sums_along_filters(g) else job.x
    for pixel from share.first_pixel <= pixel < share.end_pixel by PIXELS_AT_ONCE:
        pixels = min(<Py_ssize_t>PIXELS_AT_ONCE, share.end_pixel - pixel)
        if job.dx and pixel // PIXELS_AT_ONCE % parts == part:
            multiply_packed(
                strided(job.dy + pixel * g.filters, g.filters, 1), packed(panels, g.filters),
                strided(job.dx + pixel * g.channels, g.channels, 1), pixels, g.channels, g.filters, no_epilogue(False),
            )
        multiply_serial(
            strided(left + pixel * rows + share.top, 1, rows), strided(right + pixel * columns, columns, 1),
            strided(share.sums + share.top * columns, columns, 1), share.bottom - share.top, columns, pixels,
            no_epilogue(pixel > share.first_pixel), workspace,
        )


cdef void add_partial_sums(
    const real* sums, Py_ssize_t count, Py_ssize_t size, real scale, real* target
) noexcept nogil:
    cdef Py_ssize_t at, part
    cdef vec total
    cdef unsigned state = flush_denormals()
    for at from 0 <= at < size by LANES:
        total = splat(ZERO)
        for part in range(count):
            total += load_first(sums + part * size + at, size - at)
        store_first(target + at, load_first(target + at, size - at) + total * scale, size - at)
    restore_denormals(state)


cdef int pointwise_backward(const Geometry* g, const Gradients* job) except -1 nogil:
    """With one group, and a weight's gradient to find."""
    cdef Py_ssize_t pixels = g.batch * volume(g.out), size = g.channels * g.filters, task
    cdef Py_ssize_t count = count_partial_sums(pixels // PIXELS_PER_SUM, size)
    cdef Epilogue adding = no_epilogue(True)
    if count == 1:
        if job.dx:
            input_gradient(g, job)
        adding.scale = job.scale
        return multiply(
            strided(job.dy, 1, g.filters), strided(job.x, g.channels, 1), strided(job.weight_gradient, g.channels, 1),
            g.filters, g.channels, pixels, adding,
        )
    cdef int threads = threads_for(2 * work_of(g)), thread
    cdef Py_ssize_t parts = ceil_div(threads, count), panels_size = packed_size(g.filters, g.channels)
    cdef real* workspace = scratch(threads * MATRIX_WORKSPACE + panels_size + count * size)
    cdef real* panels = workspace + threads * MATRIX_WORKSPACE
    cdef real* sums = panels + panels_size
    if job.dx:
        pack(strided(job.weight, g.channels, 1), g.filters, g.channels, panels)
    for thread in prange(threads, num_threads=threads):
        for task in range(count * parts * thread // threads, count * parts * (thread + 1) // threads):
            sum_pixels(
                g, job, panels, share_of(g, sums, count, min(g.channels, g.filters), parts, task), task % parts, parts,
                workspace + thread * MATRIX_WORKSPACE,
            )
    if sums_along_filters(g):
        add_weight_gradient(g, job, sums, count, g.filters)
    else:
        add_partial_sums(sums, count, size, job.scale, job.weight_gradient)
    release(workspace)
    return 0


cdef inline Py_ssize_t taps_per_run(const Geometry* g) noexcept nogil:
    """The taps of one kernel row adjoin in memory, so few channels can still fill the register tile."""
    cdef bint adjoin = g.groups == 1 and g.dilation[2] == 1
    return g.kernel[2] if adjoin and (g.channels < 2 * PANEL or g.channels % LANES) else 1


cdef void pack_run(const Geometry* g, const real* weight, real* panels, Py_ssize_t index) noexcept nogil:
    """The weights from all filters of a group to one run of taps, packed as (filters, taps x channels)."""
    cdef Py_ssize_t channels = g.channels // g.groups, filters = g.filters // g.groups, taps = volume(g.kernel)
    cdef Py_ssize_t run = taps_per_run(g), runs = taps // run, column, i
    cdef const real* source
    cdef real* target
    weight += index // runs * filters * channels * taps + index % runs * run
    panels += index * packed_size(filters, run * channels)
    for column in range(round_up(run * channels, PANEL)):
        source = weight + column % channels * taps + column // channels % run
        target = panels + column // PANEL * PANEL * filters + column % PANEL
        for i in range(filters):
            target[i * PANEL] = source[i * channels * taps]


cdef void scatter_images(
    const Geometry* g, const Patches* patches, const real* panels, const real* dy, real* dx, real* padded,
    Py_ssize_t image, Py_ssize_t images, Py_ssize_t left, Py_ssize_t right
) noexcept nogil:
    """Channels `left` to `right` of each group's gradient for a few images, added up tap by tap in `padded`."""
    cdef Py_ssize_t channels = g.channels // g.groups, filters = g.filters // g.groups, run = taps_per_run(g)
    cdef Py_ssize_t runs = volume(g.kernel) // run, pixels = images * volume(g.out), width = right - left
    cdef Py_ssize_t index, row, pixel, top
    cdef const Py_ssize_t* sides = &patches.sides[0]
    cdef const real* source
    cdef Matrix c
    memset(padded, 0, images * volume(sides) * g.channels * sizeof(real))
    dy += image * volume(g.out) * g.filters
    for top from 0 <= top < pixels by 2 * PIXELS_AT_ONCE:
        for index in range(g.groups * runs):
            c = strided(padded + patches.columns[index % runs * run * channels] + index // runs * channels + left, 0, 1)
            c.rows = patches.pixels + top
            multiply_packed(
                strided(dy + top * g.filters + index // runs * filters, g.filters, 1),
                packed(panels + index * packed_size(filters, run * channels) + left * filters, filters), c,
                min(<Py_ssize_t>2 * PIXELS_AT_ONCE, pixels - top), run * width, filters, no_epilogue(True),
            )
    dx += image * volume(g.size) * g.channels
    for row in range(images * g.size[0] * g.size[1]):
        index = (row // g.size[1] // g.size[0] * sides[0] + row // g.size[1] % g.size[0] + g.pad[0]) * sides[1]
        source = padded + ((index + row % g.size[1] + g.pad[1]) * sides[2] + g.pad[2]) * g.channels
        if width == channels:
            memcpy(dx, source, g.size[2] * g.channels * sizeof(real))
        else:
            for pixel in range(g.size[2] * g.groups):
                memcpy(dx + pixel * channels + left, source + pixel * channels + left, width * sizeof(real))
        dx += g.size[2] * g.channels


cdef int scatter_input_gradient(const Geometry* g, const real* weight, const real* dy, real* dx) except -1 nogil:
    cdef Py_ssize_t channels = g.channels // g.groups, filters = g.filters // g.groups, run = taps_per_run(g)
    cdef Py_ssize_t runs = g.groups * volume(g.kernel) // run, index, image, part
    cdef int threads = threads_for(work_of(g)), thread
    cdef Py_ssize_t together = max(1, min(g.batch // FEWEST_IMAGE_BLOCKS, PIXELS_AT_ONCE // volume(g.out)))
    cdef Py_ssize_t blocks = ceil_div(g.batch, together), panel_count = ceil_div(channels, PANEL)
    # With too few images to go round, threads take ranges of channels.
    cdef Py_ssize_t parts = min(panel_count, threads // blocks) if run == 1 and blocks < threads else 1
    cdef Py_ssize_t padded_size
    cdef real* panels = NULL
    cdef Patches patches
    start_patches(g, &patches, False)
    find_patches(g, &patches, 0)
    threads = min(<Py_ssize_t>threads, blocks * parts)
    try:
        padded_size = together * volume(patches.sides) * g.channels
        panels = scratch(runs * packed_size(filters, run * channels))
        patches.padded = scratch(threads * padded_size)
        for index in prange(runs, schedule="static", num_threads=threads_for(patch_length(g) * g.filters)):
            pack_run(g, weight, panels, index)
        for thread in prange(threads, num_threads=threads):
            for index in range(blocks * parts * thread // threads, blocks * parts * (thread + 1) // threads):
                image, part = index // parts * together, index % parts
                scatter_images(
                    g, &patches, panels, dy, dx, patches.padded + thread * padded_size, image,
                    min(together, g.batch - image), panel_count * part // parts * PANEL,
                    min(channels, panel_count * (part + 1) // parts * PANEL),
                )
    finally:
        release_patches(&patches)
        release(panels)
    return 0


cdef bint suits_scattering(const Geometry* g) noexcept nogil:
    """Each way's cost is the lanes that it multiplies for one filter and one tap."""
    cdef Py_ssize_t channels = g.channels // g.groups, run = taps_per_run(g)
    cdef double gathering = <double>volume(g.size) / volume(g.stride) * round_up(channels, LANES)
    return SCATTERING_COST * volume(g.out) * round_up(run * channels, LANES) / run < gathering


cdef int patches_backward(const Geometry* g, Gradients job) except -1 nogil:
    if job.weight_gradient and is_pointwise(g) and g.groups == 1:
        return pointwise_backward(g, &job)
    if job.dx and suits_scattering(g):
        scatter_input_gradient(g, job.weight, job.dy, job.dx)
    elif job.dx:
        input_gradient(g, &job)
    return patches_weight_gradient(g, &job) if job.weight_gradient else 0
