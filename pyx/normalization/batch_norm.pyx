"""Batch normalisation over the middle axis of (outer, channels, inner).

With the channels innermost, several pixels make one row, so that any channel count fills whole vectors.
"""

from cython.parallel cimport prange
from libc.math cimport sqrt

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport ceil_div, load_up_to, require, round_up, scratch, store_up_to
from .reduction cimport row_sum
from .simd cimport LANES, ZERO, lane_sum, load, prefetch, real, splat, vec

cdef enum:
    STRIP = 512  # columns summed together
    ROWS_BEFORE_WIDENING = 64
    STRETCH = 1024  # elements of a plane that are summed before widening
    PIECES = 16

cdef struct Layout:
    Py_ssize_t outer, channels, inner, size
    Py_ssize_t width  # of a row; with planes, the number of channels
    Py_ssize_t pieces, piece_size  # the rows are cut up by shape alone


cdef Layout layout_of(const real[:, :, ::1] x) noexcept:
    cdef Py_ssize_t channels = x.shape[1], width = channels, size = x.shape[0] * channels * x.shape[2]
    if x.shape[2] == 1 and channels < 256:
        width *= round_up(ceil_div(128, channels), LANES if channels % LANES else 1)
    cdef Py_ssize_t piece_size = width * round_up(ceil_div(ceil_div(size, width), PIECES), 32)
    return Layout(x.shape[0], channels, x.shape[2], size, width, ceil_div(size, piece_size), piece_size)


cdef void repeat_along_row(const Layout* layout, real* values) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(layout.channels, layout.width):
        values[j] = values[j - layout.channels]


cdef inline void add_moments(
    double* first, double* second, double total, double squares, double shift, Py_ssize_t count
) noexcept nogil:
    """Sums of `count` deviations and of their squares, moved to an origin that lies `shift` lower."""
    first[0] += total + count * shift
    second[0] += squares + shift * (2 * total + count * shift)


cdef inline void sum_block(
    const real* x, const real* dy, const real* centre, Py_ssize_t rows, Py_ssize_t step, Py_ssize_t width,
    double* first, double* second, bint moments,
) noexcept nogil:
    """Moments are taken about the block's own first row, which keeps them from cancelling."""
    cdef real totals[STRIP]
    cdef real products[STRIP]
    cdef const real* origin = x if moments else centre
    cdef Py_ssize_t row, k, j, whole = rows - rows % 4
    cdef real deviation, factor, total, product
    for j in range(width):
        totals[j] = products[j] = ZERO
    for row from 0 <= row < whole by 4:
        for k in range(4, 8):  # rows side by side defeat the processor's own prefetching
            for j from 0 <= j < width by 64 // sizeof(real):
                prefetch(x + (row + k) * step + j)
                if not moments:
                    prefetch(dy + (row + k) * step + j)
        for j in range(width):
            total, product = totals[j], products[j]
            for k in range(4):
                deviation = x[(row + k) * step + j] - origin[j]
                factor = deviation if moments else dy[(row + k) * step + j]
                total += factor
                product += factor * deviation
            totals[j], products[j] = total, product
    for row in range(whole, rows):
        for j in range(width):
            deviation = x[row * step + j] - origin[j]
            factor = deviation if moments else dy[row * step + j]
            totals[j] += factor
            products[j] += factor * deviation
    for j in range(width):
        add_moments(first + j, second + j, totals[j], products[j], <double>x[j] - centre[j] if moments else 0, rows)


cdef void sum_rows(
    const real* x, const real* dy, const real* centre, Py_ssize_t count, Py_ssize_t width, double* sums
) noexcept nogil:
    cdef Py_ssize_t at = 0, j, rows, columns, strip
    for j in range(2 * width):
        sums[j] = 0
    while at < count:
        columns = min(width, count - at)
        rows = min(<Py_ssize_t>ROWS_BEFORE_WIDENING, (count - at) // columns)
        for j from 0 <= j < columns by STRIP:
            strip = min(<Py_ssize_t>STRIP, columns - j)
            if dy == NULL:
                sum_block(x + at + j, NULL, centre + j, rows, width, strip, sums + j, sums + width + j, True)
            else:
                sum_block(x + at + j, dy + at + j, centre + j, rows, width, strip, sums + j, sums + width + j, False)
        at += rows * columns


cdef inline void sum_stretch(
    const real* x, const real* dy, real centre, Py_ssize_t count, double* first, double* second, bint moments
) noexcept nogil:
    cdef real origin = <real>(row_sum(x, count) / count) if moments else centre
    cdef vec totals[2]
    cdef vec products[2]
    cdef vec deviations, factors
    cdef Py_ssize_t i, k, whole = count - count % (2 * LANES)
    totals[0] = totals[1] = products[0] = products[1] = splat(ZERO)
    for i from 0 <= i < whole by 2 * LANES:
        for k in range(2):
            deviations = load(x + i + k * LANES) - splat(origin)
            factors = deviations if moments else load(dy + i + k * LANES)
            totals[k] += factors
            products[k] += factors * deviations
    cdef real total = lane_sum(totals[0] + totals[1]), product = lane_sum(products[0] + products[1]), factor
    for i in range(whole, count):
        factor = x[i] - origin if moments else dy[i]
        total += factor
        product += factor * (x[i] - origin)
    add_moments(first, second, total, product, <double>origin - centre, count)


cdef void sum_planes(
    const Layout* layout, const real* x, const real* dy, real centre, Py_ssize_t channel, double* sums
) noexcept nogil:
    cdef double first = 0, second = 0
    cdef Py_ssize_t n, i, at, count
    for n in range(layout.outer):
        for i from 0 <= i < layout.inner by STRETCH:
            at, count = (n * layout.channels + channel) * layout.inner + i, min(<Py_ssize_t>STRETCH, layout.inner - i)
            if dy == NULL:
                sum_stretch(x + at, NULL, centre, count, &first, &second, True)
            else:
                sum_stretch(x + at, dy + at, centre, count, &first, &second, False)
    sums[channel], sums[layout.width + channel] = first, second


cdef double* channel_sums(const Layout* layout, const real* x, const real* dy, real* centre) except NULL nogil:
    """With d = x - centre, the sums of dy and, `width` further on, of dy * d. Without `dy`, d takes its place."""
    cdef Py_ssize_t width = layout.width, i, j, at
    cdef double* sums = <double*>acquire(2 * width * layout.pieces, sizeof(double))
    cdef int threads = threads_for(layout.size)
    if layout.inner > 1:
        for j in prange(layout.channels, schedule="static", num_threads=threads):
            sum_planes(layout, x, dy, centre[j], j, sums)
        return sums
    repeat_along_row(layout, centre)
    for i in prange(layout.pieces, schedule="static", num_threads=threads):
        at = i * layout.piece_size
        sum_rows(
            x + at, dy + at if dy else dy, centre, min(layout.piece_size, layout.size - at), width, sums + 2 * width * i
        )
    for i in range(1, layout.pieces):
        for j in range(2 * width):
            sums[j] += sums[2 * width * i + j]
    for j in range(width - 1, layout.channels - 1, -1):
        sums[j - layout.channels] += sums[j]
        sums[width + j - layout.channels] += sums[width + j]
    return sums


cdef struct Affine:  # out = (x - centre) * slope + offset + dy * gain, with coefficients for each channel
    real* centre
    real* slope
    real* offset
    real* gain


cdef inline vec coefficient(const real* values, Py_ssize_t i, Py_ssize_t count, bint planar) noexcept nogil:
    return splat(values[0]) if planar else load_up_to(values + i, count)


cdef inline void transform_vector(
    Affine affine, const real* x, const real* dy, real* out, Py_ssize_t i, Py_ssize_t count, bint planar
) noexcept nogil:
    cdef vec deviation = load_up_to(x + i, count) - coefficient(affine.centre, i, count, planar)
    cdef vec result = coefficient(affine.offset, i, count, planar)
    result += deviation * coefficient(affine.slope, i, count, planar)
    if dy:
        result += load_up_to(dy + i, count) * coefficient(affine.gain, i, count, planar)
    store_up_to(out + i, result, count)


cdef inline void transform_run(
    Affine affine, const real* x, const real* dy, real* out, Py_ssize_t at, Py_ssize_t count, bint planar
) noexcept nogil:
    cdef Py_ssize_t i, whole = count - count % LANES
    x, dy, out = x + at, dy + at if dy else dy, out + at
    for i from 0 <= i < whole by LANES:
        transform_vector(affine, x, dy, out, i, LANES, planar)
    if whole < count:
        transform_vector(affine, x, dy, out, whole, count - whole, planar)


cdef void transform_rows(
    Affine affine, const real* x, const real* dy, real* out, Py_ssize_t at, Py_ssize_t end, Py_ssize_t width
) noexcept nogil:
    while at < end:
        transform_run(affine, x, dy, out, at, min(width, end - at), False)
        at += width


cdef void transform_plane(
    Affine affine, const real* x, const real* dy, real* out, Py_ssize_t at, Py_ssize_t count, Py_ssize_t c
) noexcept nogil:
    cdef real centre = affine.centre[c], slope = affine.slope[c], offset = affine.offset[c]
    cdef real gain = affine.gain[c] if dy else ZERO
    transform_run(Affine(&centre, &slope, &offset, &gain), x, dy, out, at, count, True)


cdef void transform(const Layout* layout, Affine affine, const real* x, const real* dy, real* out) noexcept nogil:
    """`dy` may be NULL, or the same as `out`."""
    cdef Py_ssize_t i, at
    cdef int threads = threads_for(layout.size)
    if layout.inner > 1:
        for i in prange(layout.outer * layout.channels, schedule="static", num_threads=threads):
            transform_plane(affine, x, dy, out, i * layout.inner, layout.inner, i % layout.channels)
        return
    repeat_along_row(layout, affine.centre)
    repeat_along_row(layout, affine.slope)
    repeat_along_row(layout, affine.offset)
    if dy:
        repeat_along_row(layout, affine.gain)
    for i in prange(layout.pieces, schedule="static", num_threads=threads):
        at = i * layout.piece_size
        transform_rows(affine, x, dy, out, at, min(layout.size, at + layout.piece_size), layout.width)


cdef Affine new_affine(const Layout* layout) except *:
    """To be given back with release(affine.centre)."""
    cdef real* values = scratch(4 * layout.width)
    return Affine(values, values + layout.width, values + 2 * layout.width, values + 3 * layout.width)


cdef inline bint same_shape(const real[:, :, ::1] a, const real[:, :, ::1] b) noexcept:
    return a.shape[0] == b.shape[0] and a.shape[1] == b.shape[1] and a.shape[2] == b.shape[2]


cdef inline bint fits(const real[::1] vector, Py_ssize_t channels) noexcept:
    return vector is None or vector.shape[0] == channels


def forward(
    const real[:, :, ::1] x not None,
    real[:, :, ::1] y not None,
    const real[::1] weight,
    const real[::1] bias,
    real[::1] running_mean not None,
    real[::1] running_var not None,
    double[:, ::1] statistics not None,
    double eps,
    double momentum,
    bint measure,
):
    """The rows of `statistics` get the mean and 1 / deviation: of `x` if `measure`, or else the running ones."""
    cdef Py_ssize_t channels = x.shape[1], count = x.shape[0] * x.shape[2], c
    require(same_shape(x, y) and channels > 0 and count > measure and fits(weight, channels) and fits(bias, channels))
    require(running_mean.shape[0] == running_var.shape[0] == statistics.shape[1] == channels)
    require(statistics.shape[0] == 2)
    cdef Layout layout = layout_of(x)
    cdef Affine affine = new_affine(&layout)
    cdef double* sums = NULL
    cdef double mean, variance, slope
    try:
        with nogil:
            if measure:
                for c in range(channels):
                    affine.centre[c] = x[0, c, 0]
                sums = channel_sums(&layout, &x[0, 0, 0], NULL, affine.centre)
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
            transform(&layout, affine, &x[0, 0, 0], NULL, &y[0, 0, 0])
    finally:
        release(affine.centre)


def backward(
    const real[:, :, ::1] x not None,
    const real[:, :, ::1] dy not None,
    real[:, :, ::1] dx,
    const real[::1] weight,
    real[::1] grad_weight,
    real[::1] grad_bias,
    const double[:, ::1] statistics not None,
    double scale,
    bint measured,
):
    """Each of the three gradients may be None, and `dx` may be `dy`."""
    cdef Py_ssize_t channels = x.shape[1], count = x.shape[0] * x.shape[2], c
    require(same_shape(x, dy) and (dx is None or same_shape(x, dx)) and channels > 0 and count > 0)
    require(fits(weight, channels) and fits(grad_weight, channels) and fits(grad_bias, channels))
    require(statistics.shape[0] == 2 and statistics.shape[1] == channels)
    cdef Layout layout = layout_of(x)
    cdef Affine affine = new_affine(&layout)
    cdef double* sums = NULL
    cdef double total = 0, projection = 0, rounding, gain, slope
    try:
        with nogil:
            for c in range(channels):
                affine.centre[c] = <real>statistics[0, c]
            if measured or grad_weight is not None or grad_bias is not None:
                sums = channel_sums(&layout, &x[0, 0, 0], &dy[0, 0, 0], affine.centre)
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
                transform(&layout, affine, &x[0, 0, 0], &dy[0, 0, 0], &dx[0, 0, 0])
            elif dx is not None:
                transform(&layout, affine, &dy[0, 0, 0], NULL, &dx[0, 0, 0])
    finally:
        release(affine.centre)
