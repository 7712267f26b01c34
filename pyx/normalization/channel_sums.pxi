# The sweep that reads: two sums for each channel. With d = x - centre, they are those of dy and of dy * d, or for
# `moments` those of d and of d * d. Given a `fused` epilogue, each stretch of dy is computed just before it is summed.


cdef inline void add_moments(
    double* first, double* second, double total, double squares, double shift, Py_ssize_t count
) noexcept nogil:
    """Add sums of `count` deviations and of their squares, moved to an origin that lies `shift` lower."""
    first[0] += total + count * shift
    second[0] += squares + shift * (2 * total + count * shift)


cdef enum Terms:
    MOMENTS
    GRADIENT
    CLAMPED_GRADIENT  # dy is that of a clamp's output, and the clamp's gradient is written on the way

# Some rows of a strip of columns. They are read as two streams that lie far apart, which share the loads and stores of
# the running sums. Neighbouring rows could share those too, but defeat the processor's prefetching.
cdef struct Block:
    Py_ssize_t start, rows  # of the first stream
    Py_ssize_t apart  # the second stream's offset from the first, or 0 if there is none
    Py_ssize_t step, ahead  # to the same column in the next row, and in the row to prefetch
    Py_ssize_t column, columns


cdef inline void sum_vector(
    const real[::1] x, const real[::1] dy, Py_ssize_t top, Py_ssize_t j, Py_ssize_t count, Block block, int streams,
    Terms terms, EpilogueGradient job, real* totals, real* products
) noexcept nogil:
    cdef vec total = load(totals + j), product = load(products + j), deviation, factor
    cdef Py_ssize_t ahead = j + block.ahead, at, k
    for k in range(streams):
        at = top + k * block.apart
        prefetch(&x[at] + ahead)
        factor = deviation = load_up_to(&x[at + j], count) - load_up_to(job.affine.centre + j, count)
        if terms == GRADIENT:
            prefetch(job.dy + at + ahead)
            factor = load_up_to(&dy[at + j], count)
        elif terms == CLAMPED_GRADIENT:
            prefetch(job.dy + at + ahead)
            if job.epilogue.addend:
                prefetch(job.epilogue.addend + at + ahead)
            factor = clamp_gradient(
                mapped(job.affine, &x[0], job.epilogue.addend, at, j, count, False),
                load_up_to(job.dy + at + j, count),
                splat(job.epilogue.low),
                splat(job.epilogue.high),
            )
            store_up_to(job.result + at + j, factor, count)
        total += factor
        product += factor * deviation
    store(totals + j, total)
    store(products + j, product)


cdef inline void sum_block(
    const real[::1] x, const real[::1] dy, const real* centre, Block block, int streams, Terms terms,
    const EpilogueGradient* fused, double* first, double* second
) noexcept nogil:
    """Moments are taken about the block's own first row, which keeps them from cancelling."""
    cdef real totals[STRIP]
    cdef real products[STRIP]
    cdef Py_ssize_t columns = block.columns, whole = columns - columns % LANES, row, top, k, j
    cdef EpilogueGradient job
    job.dy = &dy[0]
    if fused:
        job = fused[0]
        job.affine = from_column(job.affine, block.column)
    job.affine.centre = <real*>(&x[block.start] if terms == MOMENTS else centre)
    for j in range(round_up(columns, LANES)):
        totals[j] = products[j] = ZERO
    for row in range(block.rows):
        top = block.start + row * block.step
        if terms == GRADIENT and fused:
            for k in range(streams):
                epilogue_gradient_run(fused, x, top + k * block.apart, block.column, columns, False)
        for j from 0 <= j < whole by LANES:
            sum_vector(x, dy, top, j, LANES, block, streams, terms, job, totals, products)
        if whole < columns:
            sum_vector(x, dy, top, whole, columns - whole, block, streams, terms, job, totals, products)
    for j in range(columns):
        add_moments(
            first + j, second + j, totals[j], products[j],
            <double>job.affine.centre[j] - centre[j] if terms == MOMENTS else 0, streams * block.rows
        )


cdef void sum_strips(
    const real[::1] x, const real[::1] dy, bint moments, const real* centre, Block whole,
    const EpilogueGradient* fused, double* sums
) noexcept nogil:
    """Each call of `sum_block` has constant arguments, so that its loop is compiled without tests of them."""
    cdef Block block = whole
    cdef double* first
    cdef double* second
    cdef Py_ssize_t j
    for j from 0 <= j < whole.columns by STRIP:
        block.start, block.column, block.columns = whole.start + j, j, min(<Py_ssize_t>STRIP, whole.columns - j)
        first, second = sums + j, sums + whole.step + j
        if not block.apart:
            sum_block(x, dy, centre + j, block, 1, MOMENTS if moments else GRADIENT, fused, first, second)
        elif moments:
            sum_block(x, dy, centre + j, block, 2, MOMENTS, NULL, first, second)
        elif fused and not fused.gradient:
            sum_block(x, dy, centre + j, block, 2, CLAMPED_GRADIENT, fused, first, second)
        else:
            sum_block(x, dy, centre + j, block, 2, GRADIENT, fused, first, second)


cdef void sum_rows(
    const Layout* layout, const real[::1] x, const real[::1] dy, bint moments, const real* centre, Py_ssize_t piece,
    const EpilogueGradient* fused, double* sums
) noexcept nogil:
    cdef Py_ssize_t start = piece * layout.piece_size, end = min(start + layout.piece_size, layout.size)
    cdef Py_ssize_t width = layout.width, half = (end - start) // width // 2, row, j
    cdef Block block = Block(start, 0, half * width, width, round_up(PREFETCH_BYTES // sizeof(real), width), 0, width)
    cdef unsigned state = flush_denormals()
    for j in range(2 * width):
        sums[j] = 0
    for row from 0 <= row < half by ROWS_BEFORE_WIDENING // 2:
        block.start, block.rows = start + row * width, min(<Py_ssize_t>ROWS_BEFORE_WIDENING // 2, half - row)
        sum_strips(x, dy, moments, centre, block, fused, sums)
    block.start, block.rows, block.apart = start + 2 * half * width, 1, 0
    while block.start < end:  # an odd row, and a partial one
        block.columns = min(width, end - block.start)
        sum_strips(x, dy, moments, centre, block, fused, sums)
        block.start += width
    restore_denormals(state)


cdef inline void sum_stretch(
    const real[::1] x, const real[::1] dy, Py_ssize_t at, Py_ssize_t count, real centre, double* first,
    double* second, bint moments
) noexcept nogil:
    cdef real origin = <real>(row_sum(&x[at], count) / count) if moments else centre
    cdef vec totals[2]
    cdef vec products[2]
    cdef vec deviations, factors
    cdef Py_ssize_t i, k, whole = count - count % (2 * LANES)
    totals[0] = totals[1] = products[0] = products[1] = splat(ZERO)
    for i from at <= i < at + whole by 2 * LANES:
        for k in range(2):
            deviations = load(&x[i + k * LANES]) - splat(origin)
            factors = deviations if moments else load(&dy[i + k * LANES])
            totals[k] += factors
            products[k] += factors * deviations
    cdef real total = lane_sum(totals[0] + totals[1]), product = lane_sum(products[0] + products[1]), factor
    for i in range(at + whole, at + count):
        factor = x[i] - origin if moments else dy[i]
        total += factor
        product += factor * (x[i] - origin)
    add_moments(first, second, total, product, <double>origin - centre, count)


cdef void sum_planes(
    const Layout* layout, const real[::1] x, const real[::1] dy, bint moments, const real* centre, Py_ssize_t start,
    Py_ssize_t end, const EpilogueGradient* fused, double* sums
) noexcept nogil:
    """For the channels from `start` to `end`."""
    cdef double first, second
    cdef Py_ssize_t c, n, i, at, count
    cdef unsigned state = flush_denormals()
    for c in range(start, end):
        first = second = 0
        for n in range(layout.outer):
            for i from 0 <= i < layout.inner by STRETCH:
                at, count = (n * layout.channels + c) * layout.inner + i, min(<Py_ssize_t>STRETCH, layout.inner - i)
                if moments:
                    sum_stretch(x, dy, at, count, centre[c], &first, &second, True)
                else:
                    if fused:
                        epilogue_gradient_run(fused, x, at, c, count, True)
                    sum_stretch(x, dy, at, count, centre[c], &first, &second, False)
        sums[c], sums[layout.width + c] = first, second
    restore_denormals(state)


cdef int sum_channels(
    const Layout* layout, const real[::1] x, const real[::1] dy, bint moments, real* centre,
    const EpilogueGradient* fused, double[:, ::1] totals
) except -1 nogil:
    """The two sums go in the first two rows of `totals`."""
    cdef Py_ssize_t width = layout.width, pieces = layout.pieces, i, j, first, end
    cdef double* sums = <double*>acquire(2 * width * pieces, sizeof(double))
    cdef int threads = threads_for(layout.size), thread
    if layout.inner > 1:
        for thread in prange(threads, num_threads=threads):
            first, end = width * thread // threads, width * (thread + 1) // threads
            sum_planes(layout, x, dy, moments, centre, first, end, fused, sums)
    else:
        repeat_along_row(layout, centre)
        # Last piece first: the layer before has left it in the cache, and the next sweep will find the first one there.
        for thread in prange(threads, num_threads=threads):
            for i in range(pieces * (thread + 1) // threads - 1, pieces * thread // threads - 1, -1):
                sum_rows(layout, x, dy, moments, centre, i, fused, sums + 2 * width * i)
        for i in range(1, pieces):
            for j in range(2 * width):
                sums[j] += sums[2 * width * i + j]
        for j in range(width - 1, layout.channels - 1, -1):  # add the pixels of the row into its first
            sums[j - layout.channels] += sums[j]
            sums[width + j - layout.channels] += sums[width + j]
    for j in range(layout.channels):
        totals[0, j], totals[1, j] = sums[j], sums[width + j]
    release(sums)
    return 0
