# Convolution as a product with the matrix of patches, which is never built: its element (pixel, tap) lies in the padded
# image at an offset for the pixel plus an offset for the tap, and the register tile reads it there.

cdef enum:
    PIXELS_AT_ONCE = 128
    PIXELS_PER_SUM = 1024  # the fewest that repay a partial sum of the weight's gradient

cdef struct Patches:
    Py_ssize_t sides[3]  # of a padded image
    Py_ssize_t* pixels  # the offset of each output pixel's patch
    Py_ssize_t* taps  # the offset of each tap within a patch
    Py_ssize_t* spare  # room for two tables of a patch's length
    real* padded  # a padded copy of the images, where one is needed


cdef inline Py_ssize_t patch_length(const Geometry* g) noexcept nogil:
    return volume(g.kernel) * (g.channels // g.groups)


cdef inline bint is_pointwise(const Geometry* g) noexcept nogil:
    return volume(g.kernel) == 1 == volume(g.stride) and volume(g.out) == volume(g.size) and not (
        g.pad[0] or g.pad[1] or g.pad[2]
    )


cdef int find_patches(const Geometry* g, Patches* patches) except -1 nogil:
    cdef Py_ssize_t count = 0 if is_pointwise(g) else g.batch * volume(g.out), at = 0, n, d, h, w, row
    cdef Py_ssize_t* sides = patches.sides
    cdef int i
    for i in range(3):
        sides[i] = max((g.out[i] - 1) * g.stride[i] + (g.kernel[i] - 1) * g.dilation[i] + 1, g.size[i] + g.pad[i])
    patches.padded = NULL
    patches.pixels = <Py_ssize_t*>acquire(count + volume(g.kernel) + 2 * patch_length(g), sizeof(Py_ssize_t))
    patches.taps = patches.pixels + count
    patches.spare = patches.taps + volume(g.kernel)
    for n in range(g.batch if count else 0):
        for d in range(g.out[0]):
            for h in range(g.out[1]):
                row = ((n * sides[0] + d * g.stride[0]) * sides[1] + h * g.stride[1]) * sides[2]
                for w in range(g.out[2]):
                    patches.pixels[at + w] = (row + w * g.stride[2]) * g.channels
                at += g.out[2]
    for d in range(g.kernel[0]):
        for h in range(g.kernel[1]):
            for w in range(g.kernel[2]):
                row = (d * g.dilation[0] * sides[1] + h * g.dilation[1]) * sides[2]
                patches.pixels[at] = (row + w * g.dilation[2]) * g.channels
                at += 1
    return 0


cdef void release_patches(Patches* patches) noexcept nogil:
    release(patches.pixels)
    release(patches.padded)


cdef void pad_row(const Geometry* g, const Patches* patches, const real* x, Py_ssize_t row) noexcept nogil:
    cdef const Py_ssize_t* sides = &patches.sides[0]
    cdef Py_ssize_t h = row % sides[1] - g.pad[1], d = row // sides[1] % sides[0] - g.pad[0]
    cdef Py_ssize_t length = g.size[2] * g.channels, before = g.pad[2] * g.channels, whole = sides[2] * g.channels
    cdef real* target = patches.padded + row * whole
    if 0 <= d < g.size[0] and 0 <= h < g.size[1]:
        x += ((row // sides[1] // sides[0] * g.size[0] + d) * g.size[1] + h) * length
        memset(target, 0, before * sizeof(real))
        memcpy(target + before, x, length * sizeof(real))
        memset(target + before + length, 0, (whole - before - length) * sizeof(real))
    else:
        memset(target, 0, whole * sizeof(real))


cdef const real* padded_images(const Geometry* g, Patches* patches, const real* x) except NULL nogil:
    cdef Py_ssize_t size = g.batch * volume(patches.sides) * g.channels, row
    if volume(patches.sides) == volume(g.size):
        return x
    patches.padded = scratch(size)
    for row in prange(g.batch * patches.sides[0] * patches.sides[1], schedule="static", num_threads=threads_for(size)):
        pad_row(g, patches, x, row)
    return patches.padded


cdef void patches_prepare(const Geometry* g, const real* weight, real* prepared) noexcept nogil:
    cdef Py_ssize_t length = patch_length(g), filters = g.filters // g.groups, panels = ceil_div(filters, PANEL)
    cdef Py_ssize_t panel, first
    for panel in prange(g.groups * panels, schedule="static", num_threads=threads_for(length * g.filters)):
        first = panel % panels * PANEL
        pack(
            strided(weight + (panel // panels * filters + first) * length, 1, length), length,
            min(<Py_ssize_t>PANEL, filters - first), prepared + panel * length * PANEL,
        )


cdef int patches_forward(
    const Geometry* g, const real* x, const real* prepared, real* y, Epilogue epilogue
) except -1 nogil:
    cdef Py_ssize_t channels = g.channels // g.groups, filters = g.filters // g.groups, taps = volume(g.kernel)
    cdef Py_ssize_t length = patch_length(g), group, channel, tap
    cdef Patches patches
    cdef Matrix a
    find_patches(g, &patches)
    try:
        a = strided(padded_images(g, &patches, x), g.channels, 1)
        if not is_pointwise(g):
            a.rows, a.columns = patches.pixels, patches.spare
            for channel in range(channels):
                for tap in range(taps):
                    patches.spare[channel * taps + tap] = patches.taps[tap] + channel
        for group in range(g.groups):
            multiply(
                a, packed(prepared + group * packed_size(length, filters), length),
                strided(y + group * filters, g.filters, 1), g.batch * volume(g.out), filters, length, epilogue,
            )
            a.data += channels
            if epilogue.bias:
                epilogue.bias += filters
            if epilogue.addend:
                epilogue.addend += filters
    finally:
        release_patches(&patches)
    return 0


cdef void add_weight_sums(
    const Geometry* g, const Patches* patches, const real* x, const real* dy, real* sums, Py_ssize_t first_pixel,
    Py_ssize_t end_pixel, Py_ssize_t top, Py_ssize_t bottom, real* workspace
) noexcept nogil:
    """Rows `top` to `bottom` of (patches transposed) dy, over a range of pixels."""
    cdef Py_ssize_t channels = g.channels // g.groups, filters = g.filters // g.groups, pixel, group
    cdef Matrix a, c
    for pixel from first_pixel <= pixel < end_pixel by PIXELS_AT_ONCE:
        for group in range(g.groups):
            a, c = strided(x + group * channels, 1, g.channels), strided(sums + group * filters, 0, 1)
            c.rows = patches.spare + patch_length(g) + top
            a.rows = patches.spare + top
            if is_pointwise(g):
                a.data += pixel * g.channels
            else:
                a.columns = patches.pixels + pixel
            multiply_serial(
                a, strided(dy + pixel * g.filters + group * filters, g.filters, 1), c, bottom - top, filters,
                min(<Py_ssize_t>PIXELS_AT_ONCE, end_pixel - pixel), no_epilogue(pixel > first_pixel), workspace,
            )


cdef int patches_weight_gradient(
    const Geometry* g, const real* x, const real* dy, real* sums, Py_ssize_t lanes
) except -1 nogil:
    cdef Py_ssize_t channels = g.channels // g.groups, taps = volume(g.kernel), length = patch_length(g)
    cdef Py_ssize_t pixels = g.batch * volume(g.out), channel, tap, task, lane
    cdef int threads = threads_for(work_of(g)), thread
    cdef Py_ssize_t parts = ceil_div(threads, lanes)
    cdef real* workspace = NULL
    cdef Patches patches
    find_patches(g, &patches)
    try:
        x = padded_images(g, &patches, x)
        workspace = scratch(threads * MATRIX_WORKSPACE)
        # Neighbouring rows of a tile are neighbouring channels, which share a cache line.
        for tap in range(taps):
            for channel in range(channels):
                patches.spare[tap * channels + channel] = patches.taps[tap] + channel
                patches.spare[length + tap * channels + channel] = (channel * taps + tap) * g.filters
        for thread in prange(threads, num_threads=threads):
            for task in range(lanes * parts * thread // threads, lanes * parts * (thread + 1) // threads):
                lane = task // parts
                add_weight_sums(
                    g, &patches, x, dy, sums + lane * length * g.filters, pixels * lane // lanes,
                    pixels * (lane + 1) // lanes, length * (task % parts) // parts,
                    length * (task % parts + 1) // parts, workspace + thread * MATRIX_WORKSPACE,
                )
    finally:
        release_patches(&patches)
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
            c = strided(padded + patches.taps[index % runs * run] + index // runs * channels + left, 0, 1)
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


cdef bint suits_mirroring(const Geometry* g) noexcept nogil:
    """Whether gathering the input's gradient wastes little on the padding, and on vectors that are partly empty."""
    cdef Py_ssize_t channels = g.channels // g.groups
    cdef int i
    for i in range(3):
        if g.stride[i] > 1 or g.pad[i] > (g.kernel[i] - 1) * g.dilation[i]:
            return False
    return <double>volume(g.size) * round_up(channels, LANES) <= 1.2 * volume(g.out) * channels


cdef int mirrored_input_gradient(const Geometry* g, const real* weight, const real* dy, real* dx) except -1 nogil:
    """Without strides, it is a convolution of dy with the mirrored kernels, and each sum is stored only once."""
    cdef Py_ssize_t channels = g.channels // g.groups, filters = g.filters // g.groups, taps = volume(g.kernel)
    cdef Py_ssize_t panels = ceil_div(channels, PANEL), size = g.groups * packed_size(filters * taps, channels)
    cdef Py_ssize_t index, source, first
    cdef Geometry back = g[0]
    cdef int i
    back.channels, back.filters = g.filters, g.channels
    for i in range(3):
        back.size[i], back.out[i], back.pad[i] = g.out[i], g.size[i], (g.kernel[i] - 1) * g.dilation[i] - g.pad[i]
    cdef real* prepared = scratch(size)
    for index in prange(g.groups * panels * filters, schedule="static", num_threads=threads_for(4 * size)):
        source, first = index // filters // panels * filters + index % filters, index // filters % panels * PANEL
        pack(
            strided(weight + (source * channels + first + 1) * taps - 1, -1, taps), taps,
            min(<Py_ssize_t>PANEL, channels - first), prepared + index * taps * PANEL,
        )
    try:
        return patches_forward(&back, dy, prepared, dx, no_epilogue(False))
    finally:
        release(prepared)


cdef int patches_input_gradient(const Geometry* g, const real* weight, const real* dy, real* dx) except -1 nogil:
    cdef Py_ssize_t channels = g.channels // g.groups, filters = g.filters // g.groups, run = taps_per_run(g)
    cdef Py_ssize_t runs = g.groups * volume(g.kernel) // run, index, image, part
    if is_pointwise(g):
        for index in range(g.groups):
            multiply(
                strided(dy + index * filters, g.filters, 1), strided(weight + index * filters * channels, channels, 1),
                strided(dx + index * channels, g.channels, 1), g.batch * volume(g.out), channels, filters, no_epilogue(False),
            )
        return 0
    if suits_mirroring(g):
        return mirrored_input_gradient(g, weight, dy, dx)
    cdef int threads = threads_for(work_of(g)), thread
    cdef Py_ssize_t together = max(1, min(g.batch // 8, PIXELS_AT_ONCE // volume(g.out)))
    cdef Py_ssize_t blocks = ceil_div(g.batch, together), panel_count = ceil_div(channels, PANEL)
    # With too few images to go round, threads take ranges of channels.
    cdef Py_ssize_t parts = min(panel_count, threads // blocks) if run == 1 and blocks < threads else 1
    cdef Py_ssize_t padded_size
    cdef real* panels = NULL
    cdef Patches patches
    find_patches(g, &patches)
    threads = min(<Py_ssize_t>threads, blocks * parts)
    try:
        padded_size = together * volume(patches.sides) * g.channels
        panels = scratch(runs * packed_size(filters, run * channels))
        patches.padded = scratch(threads * padded_size)
        for index in prange(runs, schedule="static", num_threads=threads_for(4 * patch_length(g) * g.filters)):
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
