"""Batch normalisation over the middle axis of (outer, channels, inner).

Each pass is two sweeps over memory. The first finds two sums for each channel, and the second applies an affine map
whose coefficients follow from them. The data is *planar* if `inner` is above 1: a channel is then a set of contiguous
planes. Otherwise the channels are innermost, and several pixels make one row, so that any channel count fills whole
vectors; the coefficients are repeated along that row.
"""

from cython.parallel cimport prange
from libc.math cimport sqrt

from ..memory cimport acquire, release
from ..threads cimport task_size, threads_for
from .common cimport ceil_div, load_up_to, require, round_up, scratch, store_up_to
from .reduction cimport row_sum
from .simd cimport LANES, ZERO, flush_denormals, lane_sum, load, prefetch, real, restore_denormals, splat, vec
from .views cimport flat

cdef enum:
    STRIP = 512  # columns summed together; their running sums stay in the first cache
    # The rounding error of a sum in `real` grows with its length, so these many terms at most precede float64.
    ROWS_BEFORE_WIDENING = 64
    STRETCH = 1024  # the same for a plane, whose terms are spread over the lanes of two vectors
    PIECES = 16  # into which the rows are cut: enough to keep the threads of a usual machine evenly busy
    PIECE_ROWS = 32  # a piece is a multiple of this, so that its sums repay their bookkeeping
    SHORTEST_ROW = 128  # elements; a shorter row would spend its time entering and leaving the loop
    MANY_CHANNELS = 256  # from here on, one partly filled vector in each pixel costs little
    CACHE_LINE = 64

cdef struct Layout:
    Py_ssize_t outer, channels, inner, size
    Py_ssize_t width  # of a row; with planes, the number of channels
    Py_ssize_t pieces, piece_size  # the rows are cut up by shape alone

cdef struct Affine:  # out = (x - centre) * slope + offset + dy * gain, with coefficients for each channel
    real* centre
    real* slope
    real* offset
    real* gain


cdef Layout layout_of(array) except *:
    cdef Py_ssize_t outer, channels, inner
    outer, channels, inner = array.shape
    cdef Py_ssize_t width = channels, size = outer * channels * inner
    require(size > 0)
    if inner == 1 and channels < MANY_CHANNELS:
        width *= round_up(ceil_div(SHORTEST_ROW, channels), LANES if channels % LANES else 1)
    cdef Py_ssize_t rows = ceil_div(size, width)
    cdef Py_ssize_t piece_size = width * task_size(round_up(ceil_div(rows, PIECES), PIECE_ROWS), rows)
    return Layout(outer, channels, inner, size, width, ceil_div(size, piece_size), piece_size)


cdef void repeat_along_row(const Layout* layout, real* values) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(layout.channels, layout.width):
        values[j] = values[j - layout.channels]


cdef inline void add_moments(
    double* first, double* second, double total, double squares, double shift, Py_ssize_t count
) noexcept nogil:
    """Add sums of `count` deviations and of their squares, moved to an origin that lies `shift` lower."""
    first[0] += total + count * shift
    second[0] += squares + shift * (2 * total + count * shift)


cdef inline void sum_block(
    const real[::1] x, const real[::1] dy, Py_ssize_t at, const real* centre, Py_ssize_t rows, Py_ssize_t step,
    Py_ssize_t width, double* first, double* second, bint moments,
) noexcept nogil:
    """Moments are taken about the block's own first row, which keeps them from cancelling."""
    cdef real totals[STRIP]
    cdef real products[STRIP]
    cdef Py_ssize_t row, top, k, j, whole = rows - rows % 4
    cdef real origin, deviation, factor, total, product
    for j in range(width):
        totals[j] = products[j] = ZERO
    for row from 0 <= row < whole by 4:
        top = at + row * step
        for k in range(4, 8):  # rows side by side defeat the processor's own prefetching
            for j from 0 <= j < width by CACHE_LINE // sizeof(real):
                prefetch(&x[top] + k * step + j)
                if not moments:
                    prefetch(&dy[top] + k * step + j)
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
    double* sums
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
                sum_block(x, dy, at + j, centre + j, rows, width, strip, sums + j, sums + width + j, True)
            else:
                sum_block(x, dy, at + j, centre + j, rows, width, strip, sums + j, sums + width + j, False)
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
    Py_ssize_t end, double* sums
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
                    sum_stretch(x, dy, at, count, centre[c], &first, &second, False)
        sums[c], sums[layout.width + c] = first, second
    restore_denormals(state)


cdef double* channel_sums(
    const Layout* layout, const real[::1] x, const real[::1] dy, bint moments, real* centre
) except NULL nogil:
    """With d = x - centre, the sums of dy and, `width` further on, of dy * d. If `moments`, d takes the place of dy."""
    cdef Py_ssize_t width = layout.width, i, j
    cdef double* sums = <double*>acquire(2 * width * layout.pieces, sizeof(double))
    cdef int threads = threads_for(layout.size), thread
    if layout.inner > 1:
        for thread in prange(threads, num_threads=threads):
            sum_planes(layout, x, dy, moments, centre, width * thread // threads, width * (thread + 1) // threads, sums)
        return sums
    repeat_along_row(layout, centre)
    for i in prange(layout.pieces, schedule="static", num_threads=threads):
        sum_rows(layout, x, dy, moments, centre, i, sums + 2 * width * i)
    for i in range(1, layout.pieces):
        for j in range(2 * width):
            sums[j] += sums[2 * width * i + j]
    for j in range(width - 1, layout.channels - 1, -1):  # add the pixels of the row into its first
        sums[j - layout.channels] += sums[j]
        sums[width + j - layout.channels] += sums[width + j]
    return sums


cdef inline vec coefficient(const real* values, Py_ssize_t i, Py_ssize_t count, bint planar) noexcept nogil:
    return splat(values[0]) if planar else load_up_to(values + i, count)


cdef inline void transform_vector(
    Affine affine, const real[::1] x, const real[::1] dy, bint has_dy, real[::1] out, Py_ssize_t at, Py_ssize_t i,
    Py_ssize_t count, bint planar
) noexcept nogil:
    cdef vec deviation = load_up_to(&x[at + i], count) - coefficient(affine.centre, i, count, planar)
    cdef vec result = coefficient(affine.offset, i, count, planar)
    result += deviation * coefficient(affine.slope, i, count, planar)
    if has_dy:
        result += load_up_to(&dy[at + i], count) * coefficient(affine.gain, i, count, planar)
    store_up_to(&out[at + i], result, count)


cdef inline void transform_run(
    Affine affine, const real[::1] x, const real[::1] dy, bint has_dy, real[::1] out, Py_ssize_t at, Py_ssize_t count,
    bint planar
) noexcept nogil:
    cdef Py_ssize_t i, whole = count - count % LANES
    for i from 0 <= i < whole by LANES:
        transform_vector(affine, x, dy, has_dy, out, at, i, LANES, planar)
    if whole < count:
        transform_vector(affine, x, dy, has_dy, out, at, whole, count - whole, planar)


cdef void transform_rows(
    const Layout* layout, Affine affine, const real[::1] x, const real[::1] dy, bint has_dy, real[::1] out,
    Py_ssize_t piece
) noexcept nogil:
    cdef Py_ssize_t start = piece * layout.piece_size, end = min(start + layout.piece_size, layout.size)
    cdef Py_ssize_t width = layout.width, at
    cdef unsigned state = flush_denormals()
    for at from start <= at < end by width:
        transform_run(affine, x, dy, has_dy, out, at, min(width, end - at), False)
    restore_denormals(state)


cdef void transform_planes(
    const Layout* layout, Affine affine, const real[::1] x, const real[::1] dy, bint has_dy, real[::1] out,
    Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    cdef Py_ssize_t inner = layout.inner, plane, c
    cdef real centre, slope, offset, gain
    cdef unsigned state = flush_denormals()
    for plane in range(first, end):
        c = plane % layout.channels
        centre, slope, offset = affine.centre[c], affine.slope[c], affine.offset[c]
        gain = affine.gain[c] if has_dy else ZERO
        transform_run(Affine(&centre, &slope, &offset, &gain), x, dy, has_dy, out, plane * inner, inner, True)
    restore_denormals(state)


cdef void transform(
    const Layout* layout, Affine affine, const real[::1] x, const real[::1] dy, bint has_dy, real[::1] out
) noexcept nogil:
    """`dy` may be the same as `out`."""
    cdef Py_ssize_t planes = layout.outer * layout.channels, piece
    cdef int threads = threads_for(layout.size), thread
    if layout.inner > 1:
        for thread in prange(threads, num_threads=threads):
            transform_planes(
                layout, affine, x, dy, has_dy, out, planes * thread // threads, planes * (thread + 1) // threads
            )
        return
    repeat_along_row(layout, affine.centre)
    repeat_along_row(layout, affine.slope)
    repeat_along_row(layout, affine.offset)
    if has_dy:
        repeat_along_row(layout, affine.gain)
    for piece in prange(layout.pieces, schedule="static", num_threads=threads):
        transform_rows(layout, affine, x, dy, has_dy, out, piece)


cdef Affine new_affine(const Layout* layout) except *:
    """To be given back with release(affine.centre)."""
    cdef real* values = scratch(4 * layout.width)
    return Affine(values, values + layout.width, values + 2 * layout.width, values + 3 * layout.width)


cdef inline bint fits(const real[::1] vector, Py_ssize_t channels) noexcept:
    return vector is None or vector.shape[0] == channels


def forward(
    input,
    output,
    const real[::1] weight,
    const real[::1] bias,
    real[::1] running_mean not None,
    real[::1] running_var not None,
    double[:, ::1] statistics not None,
    double eps,
    double momentum,
    bint measure,
):
    """The rows of `statistics` get the mean and 1 / deviation: the input's if `measure`, else the running ones."""
    cdef const real[::1] x = flat(input, False)
    cdef real[::1] y = flat(output, True)
    cdef Layout layout = layout_of(input)
    cdef Py_ssize_t channels = layout.channels, count = layout.outer * layout.inner, c
    require(y.shape[0] == layout.size and count > measure and fits(weight, channels) and fits(bias, channels))
    require(running_mean.shape[0] == running_var.shape[0] == statistics.shape[1] == channels)
    require(statistics.shape[0] == 2)
    cdef Affine affine = new_affine(&layout)
    cdef double* sums = NULL
    cdef double mean, variance, slope
    try:
        with nogil:
            if measure:
                for c in range(channels):
                    affine.centre[c] = x[c * layout.inner]
                sums = channel_sums(&layout, x, x, True, affine.centre)
            for c in range(channels):
                mean, variance = running_mean[c], running_var[c]
                if measure:
                    mean = affine.centre[c] + sums[c] / count
                    variance = (sums[layout.width + c] - sums[c] * (sums[c] / count)) / count
                    variance = 0 if variance < 0 else variance
                    running_mean[c] = <real>((1 - momentum) * running_mean[c] + momentum * mean)
                    running_var[c] = <real>((1 - momentum) * running_var[c] + momentum * variance * count / (count - 1))
                statistics[0, c], statistics[1, c] = mean, 1 / sqrt(variance + eps) if variance + eps != 0 else 0
                slope = statistics[1, c] * (1 if weight is None else weight[c])
                affine.centre[c], affine.slope[c] = <real>mean, <real>slope
                affine.offset[c] = <real>((0 if bias is None else bias[c]) + (affine.centre[c] - mean) * slope)
            if measure:
                release(sums)
            transform(&layout, affine, x, x, False, y)
    finally:
        release(affine.centre)


def backward(
    input,
    gradient,
    result,
    const real[::1] weight,
    real[::1] grad_weight,
    real[::1] grad_bias,
    const double[:, ::1] statistics not None,
    double scale,
    bint measured,
):
    """`result`, for the input's gradient, may be `gradient` itself. It and the parameters' gradients may be None."""
    cdef const real[::1] x = flat(input, False), dy = flat(gradient, False)
    cdef real[::1] dx = None
    if result is not None:
        dx = flat(result, True)
    cdef Layout layout = layout_of(input)
    cdef Py_ssize_t channels = layout.channels, count = layout.outer * layout.inner, c
    require(dy.shape[0] == layout.size and (dx is None or dx.shape[0] == layout.size))
    require(fits(weight, channels) and fits(grad_weight, channels) and fits(grad_bias, channels))
    require(statistics.shape[0] == 2 and statistics.shape[1] == channels)
    cdef Affine affine = new_affine(&layout)
    cdef double* sums = NULL
    cdef double total = 0, projection = 0, rounding, gain, slope
    try:
        with nogil:
            for c in range(channels):
                affine.centre[c] = <real>statistics[0, c]
            if measured or grad_weight is not None or grad_bias is not None:
                sums = channel_sums(&layout, x, dy, False, affine.centre)
            for c in range(channels):
                rounding = affine.centre[c] - statistics[0, c]
                if sums:
                    total = sums[c]
                    projection = (sums[layout.width + c] + rounding * total) * statistics[1, c]
                if grad_weight is not None:
                    grad_weight[c] += <real>(scale * projection)
                if grad_bias is not None:
                    grad_bias[c] += <real>(scale * total)
                gain = statistics[1, c] * (1 if weight is None else weight[c])
                if measured:
                    slope = -gain * statistics[1, c] * projection / count
                    affine.gain[c], affine.slope[c] = <real>gain, <real>slope
                    affine.offset[c] = <real>(rounding * slope - gain * total / count)
                else:
                    affine.centre[c], affine.slope[c], affine.offset[c] = ZERO, <real>gain, ZERO
            if sums:
                release(sums)
            if dx is not None and measured:
                transform(&layout, affine, x, dy, True, dx)
            elif dx is not None:
                transform(&layout, affine, dy, dy, False, dx)
    finally:
        release(affine.centre)
