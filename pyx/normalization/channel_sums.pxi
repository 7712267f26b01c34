# The sweep that reads: two sums for each channel. With d = x - centre, they are those of dy and of dy * d, or for
# `moments` those of d and of d * d. Given a `fused` epilogue, each stretch of dy is computed just before it is summed.


cdef inline void add_moments(
    double* first, double* second, double total, double squares, double shift, Py_ssize_t count
) noexcept nogil:
    """Add sums of `count` deviations and of their squares, moved to an origin that lies `shift` lower."""
    first[0] += total + count * shift
    second[0] += squares + shift * (2 * total + count * shift)


cdef inline void sum_block(
    const real[::1] x, const real[::1] dy, Py_ssize_t at, const real* centre, Py_ssize_t rows, Py_ssize_t step,
    Py_ssize_t width, double* first, double* second, bint moments, const EpilogueGradient* fused, Py_ssize_t column
) noexcept nogil:
    """Moments are taken about the block's own first row, which keeps them from cancelling."""
    cdef real totals[STRIP]
    cdef real products[STRIP]
    cdef Py_ssize_t row, top, k, j, whole = rows - rows % 4
    cdef real origin, deviation, factor, total, product
    cdef const real* dy_source = fused.dy if fused else &dy[0]
    for j in range(width):
        totals[j] = products[j] = ZERO
    for row from 0 <= row < rows by 4:
        top = at + row * step
        if fused:
            for k in range(min(4, rows - row)):
                epilogue_gradient_run(fused, x, top + k * step, column, width, False)
        if row == whole:
            break
        for k in range(4, 8):  # rows side by side defeat the processor's own prefetching
            for j from 0 <= j < width by CACHE_LINE // sizeof(real):
                prefetch(&x[top] + k * step + j)
                if not moments:
                    prefetch(dy_source + top + k * step + j)
        for j in range(width):
            total, product, origin = totals[j], products[j], x[at + j] if moments else centre[j]
            for k in range(4):
                deviation = x[top + k * step + j] - origin
                factor = deviation if moments else dy[top + k * step + j]
                total += factor
                product += factor * deviation
            totals[j], products[j] = total, product
    for row in range(whole, rows):
        top = at + row * step
        for j in range(width):
            deviation = x[top + j] - (x[at + j] if moments else centre[j])
            factor = deviation if moments else dy[top + j]
            totals[j] += factor
            products[j] += factor * deviation
    for j in range(width):
        add_moments(
            first + j, second + j, totals[j], products[j], <double>x[at + j] - centre[j] if moments else 0, rows
        )


cdef void sum_rows(
    const Layout* layout, const real[::1] x, const real[::1] dy, bint moments, const real* centre, Py_ssize_t piece,
    const EpilogueGradient* fused, double* sums
) noexcept nogil:
    cdef Py_ssize_t at = piece * layout.piece_size, end = min(at + layout.piece_size, layout.size)
    cdef Py_ssize_t width = layout.width, j, rows, columns, strip
    cdef unsigned state = flush_denormals()
    for j in range(2 * width):
        sums[j] = 0
    while at < end:
        columns = min(width, end - at)
        rows = min(<Py_ssize_t>ROWS_BEFORE_WIDENING, (end - at) // columns)
        for j from 0 <= j < columns by STRIP:
            strip = min(<Py_ssize_t>STRIP, columns - j)
            if moments:  # a constant in each call, so that each loop is compiled without the test
                sum_block(x, dy, at + j, centre + j, rows, width, strip, sums + j, sums + width + j, True, NULL, j)
            else:
                sum_block(x, dy, at + j, centre + j, rows, width, strip, sums + j, sums + width + j, False, fused, j)
        at += rows * columns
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
