# Convolution as a product with the matrix of patches, which is never built: its element (pixel, tap) lies in the padded
# image at an offset for the pixel plus an offset for the tap, and the register tile reads it there. Each phase of a
# transposed convolution is one such product, whose rows go to every stride-th pixel.

cdef enum:
    PIXELS_AT_ONCE = 128  # whose patches and results stay in the cache from one small product to the next
    # Pixels whose distance is a multiple of this many bytes fall into so few sets of the first-level cache that the
    # rows of a register tile evict one another.
    CONFLICTING_BYTES = 1024

cdef struct Patches:
    Py_ssize_t sides[3]  # of a padded image
    Py_ssize_t before[3]
    Py_ssize_t pixel_step
    Py_ssize_t* pixels  # the offset of each output pixel's patch
    Py_ssize_t* targets  # if transposed, that of the pixel in the output
    Py_ssize_t* columns  # the offset of each tap and channel within a patch
    real* padded  # a padded copy of the images, where one is needed


cdef inline bint is_pointwise(const Geometry* g) noexcept nogil:
    return volume(g.kernel) == 1 == volume(g.stride) and volume(g.out) == volume(g.size) and not (
        g.pad[0] or g.pad[1] or g.pad[2]
    )


cdef int start_patches(const Geometry* g, Patches* patches, bint may_stagger) except -1 nogil:
    """Find the padding, and make room for the tables, until `release_patches`."""
    cdef Py_ssize_t count = g.batch, last
    cdef int i
    for i in range(3):
        if g.transposed:
            patches.before[i] = max(reach(g, i) - g.pad[i], 0) // g.stride[i]
            last, count = (g.out[i] - 1 + g.pad[i]) // g.stride[i], count * ceil_div(g.out[i], g.stride[i])
        else:
            patches.before[i] = g.pad[i]
            last, count = (g.out[i] - 1) * g.stride[i] + reach(g, i) - g.pad[i], count * g.out[i]
        patches.sides[i] = patches.before[i] + max(last + 1, g.size[i])
    patches.padded, patches.pixel_step = NULL, g.channels
    if may_stagger and volume(patches.sides) > volume(g.size) and g.channels * sizeof(real) % CONFLICTING_BYTES == 0:
        patches.pixel_step = staggered(g.channels)
    patches.pixels = <Py_ssize_t*>acquire((1 + g.transposed) * count + patch_length(g), sizeof(Py_ssize_t))
    patches.targets = patches.pixels + count
    patches.columns = patches.pixels + (1 + g.transposed) * count
    return 0


cdef void release_patches(Patches* patches) noexcept nogil:
    release(patches.pixels)
    release(patches.padded)


cdef void list_offsets(
    Py_ssize_t* table, Py_ssize_t images, const Py_ssize_t* sides, Py_ssize_t pixel_step, const Py_ssize_t* firsts,
    const Py_ssize_t* counts, const Py_ssize_t* steps
) noexcept nogil:
    """Those of a grid of pixels in each image."""
    cdef Py_ssize_t n, d, h, w, row, width = counts[2], step = steps[2] * pixel_step
    for n in range(images):
        for d in range(counts[0]):
            for h in range(counts[1]):
                row = (n * sides[0] + firsts[0] + d * steps[0]) * sides[1] + firsts[1] + h * steps[1]
                row = (row * sides[2] + firsts[2]) * pixel_step
                for w in range(width):
                    table[w] = row + w * step
                table += width


cdef struct Product:  # that makes one phase of the output
    Py_ssize_t pixels, length
    Py_ssize_t first_tap


cdef Product find_patches(const Geometry* g, Patches* patches, Py_ssize_t index) noexcept nogil:
    """Fill the tables for a phase, whose `index` counts through those of all three axes."""
    cdef Py_ssize_t[3] firsts, counts, steps, sources, source_steps, taps, tap_shifts, origin
    cdef Py_ssize_t channels = g.channels // g.groups, first_tap = 0, later_taps = 1, tap, channel, offset
    cdef Phase phase
    cdef int i
    for i in range(2, -1, -1):
        phase, index = phase_of(g, i, index % count_phases(g, i)), index // count_phases(g, i)
        firsts[i], counts[i], steps[i], origin[i] = phase.first, phase.count, phase.step, 0
        sources[i], source_steps[i] = phase.source + patches.before[i], phase.source_step
        taps[i], tap_shifts[i] = phase.taps, phase.tap_shift
        first_tap, later_taps = first_tap + phase.first_tap * later_taps, later_taps * g.kernel[i]
    list_offsets(patches.pixels, g.batch, patches.sides, patches.pixel_step, sources, counts, source_steps)
    if g.transposed:
        list_offsets(patches.targets, g.batch, g.out, g.filters, firsts, counts, steps)
    list_offsets(patches.columns, 1, patches.sides, patches.pixel_step, origin, taps, tap_shifts)
    for tap in range(volume(taps) - 1, -1, -1):
        offset = patches.columns[tap]
        for channel in range(channels):
            patches.columns[tap * channels + channel] = offset + channel
    return Product(g.batch * volume(counts), volume(taps) * channels, first_tap)


cdef void pad_row(const Geometry* g, const Patches* patches, const real* x, Py_ssize_t row) noexcept nogil:
    cdef const Py_ssize_t* sides = &patches.sides[0]
    cdef Py_ssize_t h = row % sides[1] - patches.before[1], d = row // sides[1] % sides[0] - patches.before[0], w
    cdef Py_ssize_t step = patches.pixel_step, before = patches.before[2] * step, end = before + g.size[2] * step
    cdef real* target = patches.padded + row * sides[2] * step
    if not (0 <= d < g.size[0] and 0 <= h < g.size[1]):
        memset(target, 0, sides[2] * step * sizeof(real))
        return
    x += ((row // sides[1] // sides[0] * g.size[0] + d) * g.size[1] + h) * g.size[2] * g.channels
    memset(target, 0, before * sizeof(real))
    if step == g.channels:
        memcpy(target + before, x, g.size[2] * step * sizeof(real))
    else:
        for w in range(g.size[2]):
            memcpy(target + before + w * step, x + w * g.channels, g.channels * sizeof(real))
    memset(target + end, 0, (sides[2] * step - end) * sizeof(real))


cdef const real* padded_images(const Geometry* g, Patches* patches, const real* x) except NULL nogil:
    cdef Py_ssize_t size = g.batch * volume(patches.sides) * patches.pixel_step, row
    if volume(patches.sides) == volume(g.size):
        return x
    patches.padded = scratch(size)
    for row in prange(g.batch * patches.sides[0] * patches.sides[1], schedule="static", num_threads=threads_for(size)):
        pad_row(g, patches, x, row)
    return patches.padded


cdef inline Matrix from_row(Matrix matrix, Py_ssize_t row) noexcept nogil:
    if matrix.rows:
        matrix.rows += row
    else:
        matrix.data += row * matrix.row_step
    return matrix


cdef int multiply_groups(
    const Geometry* g, Matrix a, Matrix b, Matrix c, Py_ssize_t pixels, Py_ssize_t length, Epilogue epilogue,
    bint is_serial
) except -1 nogil:
    """The operands are those of the first group."""
    cdef Py_ssize_t filters = g.filters // g.groups, _group
    for _group in range(g.groups):
        if is_serial:
            multiply_packed(a, b, c, pixels, filters, length, epilogue)
        else:
            multiply(a, b, c, pixels, filters, length, epilogue)
        a.data, c.data = a.data + g.channels // g.groups, c.data + filters
        b.data += packed_size(patch_length(g), filters) if b.panel_step else patch_length(g) * filters
        if epilogue.bias:
            epilogue.bias += filters
        if epilogue.addend:
            epilogue.addend += filters
    return 0


cdef void multiply_some_pixels(
    const Geometry* g, Matrix a, Matrix b, Matrix c, Py_ssize_t top, Product product, Epilogue epilogue
) noexcept nogil:
    if epilogue.addend:
        epilogue.addend += from_row(c, top).data - c.data
    cdef Py_ssize_t pixels = min(<Py_ssize_t>PIXELS_AT_ONCE, product.pixels - top)
    multiply_groups(g, from_row(a, top), b, from_row(c, top), pixels, product.length, epilogue, True)


cdef int multiply_patches(
    const Geometry* g, Matrix a, Matrix b, Matrix c, Product product, Epilogue epilogue
) except -1 nogil:
    """Narrow groups share the cache lines of a pixel, so there each thread takes a few pixels through all groups."""
    cdef Py_ssize_t piece, pieces = ceil_div(product.pixels, PIXELS_AT_ONCE)
    if has_few_filters(g):
        return multiply_by_dots(g, a, b, c, product, epilogue)
    if g.groups == 1 or g.filters // g.groups > PANEL or not b.panel_step:
        return multiply_groups(g, a, b, c, product.pixels, product.length, epilogue, False)
    for piece in prange(pieces, schedule="static", num_threads=threads_for(work_of(g))):
        multiply_some_pixels(g, a, b, c, piece * PIXELS_AT_ONCE, product, epilogue)
    return 0


cdef int multiply_phases(Pass conv, const real* x, real* y) except -1 nogil:
    cdef const Geometry* g = conv.geometry
    cdef Py_ssize_t length = patch_length(g), phase
    cdef Matrix a = strided(x, g.channels, 1), b = packed(conv.weight, length), c = strided(y, g.filters, 1), rows
    cdef real* panels = NULL
    cdef Py_ssize_t* tap_rows = NULL
    cdef Product product
    cdef Patches patches
    patches.pixels, patches.padded = NULL, NULL
    try:
        if not conv.is_prepared and volume(g.kernel) == 1 == g.groups:  # the product packs it, while it is in the cache
            b = strided(conv.weight, steps_of(g).channel_step, steps_of(g).filter_step)
        elif not conv.is_prepared:
            b.data = panels = scratch(panels_size(g))
            pack_panels(g, conv.weight, panels)
        if is_pointwise(g):
            return multiply_patches(g, a, b, c, Product(g.batch * volume(g.out), length, 0), conv.epilogue)
        start_patches(g, &patches, True)
        a.data, a.rows, tap_rows = <real*>padded_images(g, &patches, x), patches.pixels, order_taps(g)
        if volume(g.kernel) > 1:
            a.columns = patches.columns
        if g.transposed:
            c.rows = patches.targets
        for phase in range(count_phases(g, 0) * count_phases(g, 1) * count_phases(g, 2)):
            product = find_patches(g, &patches, phase)
            rows = from_row(b, tap_rows[product.first_tap] if product.length else 0)
            multiply_patches(g, a, rows, c, product, conv.epilogue)
    finally:
        release_patches(&patches)
        release(panels)
        release(tap_rows)
    return 0


cdef int patches_forward(Pass conv, const real* x, real* y) except -1 nogil:
    cdef const Geometry* g = conv.geometry
    multiply_phases(conv, x, y)
    if has_few_filters(g) and conv.epilogue.activation:
        activate_all(&conv.epilogue, y, g.batch * volume(g.out) * g.filters)
    return 0
