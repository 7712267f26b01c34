"""Batch normalisation along one axis of a dense array, which is seen as (outer, channels, inner).

Each pass is two sweeps over memory. The first finds two sums for each channel, and the second applies an affine map
whose coefficients follow from them. A residual addition and an activation that come after the normalisation add no
sweep: forwards they are an epilogue of the second, and backwards a prologue of the first.

The data is *planar* if `inner` is above 1: a channel is then a set of contiguous planes. Otherwise the channels are
innermost, and several pixels make one row, so that any channel count fills whole vectors; the coefficients are repeated
along that row.
"""

import numpy as np

cimport numpy as cnp
from cython.parallel cimport prange
from libc.math cimport sqrt

from ..arrays cimport empty_like, fold_sizes, same_layout
from ..memory cimport acquire, release
from ..threads cimport task_size, threads_for
from .common cimport ceil_div, load_up_to, require, round_up, scratch, store_up_to
from .loops cimport MAX_SETTINGS, Function, Loop, find
from .reduction cimport row_sum
from .simd cimport (
    LANES,
    NAN,
    ZERO,
    flush_denormals,
    lane_sum,
    load,
    prefetch,
    real,
    restore_denormals,
    splat,
    store,
    vec,
)
from .views cimport span

cnp.import_array()

cdef enum:
    STRIP = 512  # columns summed together; their running sums stay in the L1 cache
    # The rounding error of a sum in `real` grows with its length, so after this many terms it goes on in float64.
    ROWS_BEFORE_WIDENING = 64
    STRETCH = 1024  # the same for a plane, whose terms are spread over the lanes of two vectors
    PIECES = 16  # into which the rows are cut: enough to keep the threads of a usual machine evenly busy
    PIECE_ROWS = 32  # a piece is a multiple of this many rows, so that adding up the pieces' sums costs little
    SHORTEST_ROW = 128  # elements; a shorter row would spend its time entering and leaving the loop
    MANY_CHANNELS = 256  # from here on, one partly filled vector in each pixel costs little
    PREFETCH_BYTES = 1536  # ahead of each stream. In a deep network the data is in DRAM, and this takes a third off.

# The rows of `statistics`. It holds all that a forward pass used, since the parameters may change afterwards.
cdef enum:
    MEAN, INVERSE_DEVIATION, SLOPE, OFFSET, STATISTICS

cdef struct Layout:
    Py_ssize_t outer, channels, inner, size
    Py_ssize_t width  # of a row; with planes, the number of channels
    Py_ssize_t pieces, piece_size  # the rows are cut up by shape alone, so that no sum depends on the thread count

include "channel_maps.pxi"
include "channel_sums.pxi"


cdef Layout layout_of(cnp.ndarray array, int axis) except *:
    cdef cnp.npy_intp sizes[3]
    fold_sizes(array, axis, sizes)
    cdef Py_ssize_t outer = sizes[0], channels = sizes[1], inner = sizes[2]
    cdef Py_ssize_t width = channels, size = outer * channels * inner
    require(size > 0)
    if inner == 1 and channels < MANY_CHANNELS:
        width *= round_up(ceil_div(SHORTEST_ROW, channels), LANES if channels % LANES else 1)
    cdef Py_ssize_t rows = ceil_div(size, width)
    cdef Py_ssize_t piece_size = width * task_size(round_up(ceil_div(rows, PIECES), PIECE_ROWS), rows)
    return Layout(outer, channels, inner, size, width, ceil_div(size, piece_size), piece_size)


cdef real[::1] span_like(array, cnp.ndarray input, bint writing):
    require(same_layout(<cnp.ndarray?>array, input))
    return span(array, writing)


cdef inline bint fits(const real[::1] vector, Py_ssize_t channels) noexcept:
    return vector is None or vector.shape[0] == channels


cdef Affine forward_affine(const Layout* layout, const double[:, ::1] statistics) except *:
    require(statistics.shape[0] == STATISTICS and statistics.shape[1] == layout.channels)
    cdef Affine affine = new_affine(layout)
    cdef Py_ssize_t c
    for c in range(layout.channels):
        affine.centre[c] = <real>statistics[MEAN, c]
        affine.slope[c], affine.offset[c] = <real>statistics[SLOPE, c], <real>statistics[OFFSET, c]
    return affine


def find_statistics(
    cnp.ndarray input not None,
    int axis,
    const real[::1] weight,
    const real[::1] bias,
    real[::1] running_mean not None,
    real[::1] running_var not None,
    double eps,
    double momentum,
    bint measure,
):
    """The `statistics` for the other functions: the input's if `measure`, which moves the running ones, else those."""
    cdef const real[::1] x = span(input, False)
    cdef Layout layout = layout_of(input, axis)
    cdef Py_ssize_t channels = layout.channels, count = layout.outer * layout.inner, c
    require(count > measure and fits(weight, channels) and fits(bias, channels))
    require(running_mean.shape[0] == running_var.shape[0] == channels)
    result = np.empty((STATISTICS, channels))
    cdef double[:, ::1] statistics = result
    cdef real* centre = scratch(layout.width)
    cdef double mean, variance, total, inverse, slope
    try:
        with nogil:
            if measure:
                for c in range(channels):
                    centre[c] = x[c * layout.inner]
                sum_channels(&layout, x, x, True, centre, NULL, statistics)
            for c in range(channels):
                mean, variance = running_mean[c], running_var[c]
                if measure:
                    total = statistics[0, c]
                    mean, variance = centre[c] + total / count, (statistics[1, c] - total * (total / count)) / count
                    variance = 0 if variance < 0 else variance
                    running_mean[c] = <real>((1 - momentum) * running_mean[c] + momentum * mean)
                    running_var[c] = <real>((1 - momentum) * running_var[c] + momentum * variance * count / (count - 1))
                inverse = 1 / sqrt(variance + eps) if variance + eps != 0 else 0
                slope = inverse * (1 if weight is None else weight[c])
                statistics[MEAN, c], statistics[INVERSE_DEVIATION, c], statistics[SLOPE, c] = mean, inverse, slope
                # The map subtracts the mean rounded to `real`, and the offset makes up for that.
                statistics[OFFSET, c] = (0 if bias is None else bias[c]) + (<real>mean - mean) * slope
    finally:
        release(centre)
    return result


def forward(
    cnp.ndarray input not None,
    int axis,
    const double[:, ::1] statistics not None,
    addend=None,
    str activation=None,
    tuple settings not None=(),
):
    """activation(normalised input + addend). All arrays, here and below, are laid out as the input is."""
    cdef Layout layout = layout_of(input, axis)
    output = empty_like(input)
    cdef const real[::1] x = span(input, False), added
    cdef real[::1] y = span(output, True)
    cdef Epilogue epilogue
    choose_activation(&epilogue, activation, settings)
    if addend is not None:
        added = span_like(addend, input, False)
        epilogue.addend = &added[0]
    cdef Affine affine = forward_affine(&layout, statistics)
    with nogil:
        map_channels(&layout, affine, x, x, False, &epilogue, y)
    release(affine.centre)
    return output


def activation_backward(
    cnp.ndarray input not None,
    int axis,
    const double[:, ::1] statistics not None,
    addend,
    str activation not None,
    tuple settings not None,
    str activation_gradient not None,
    bint needs_output,
    gradient,
    result,
):
    """Fill `result`, which may be `gradient`, with the gradient of the activation's input in `forward`.

    Return the `sums` with which `backward` of that result can skip its first sweep.
    """
    cdef Layout layout = layout_of(input, axis)
    cdef const real[::1] x = span(input, False), dy = span_like(gradient, input, False), added
    cdef real[::1] out = span_like(result, input, True)
    cdef EpilogueGradient job
    cdef Function function = find(activation_gradient)
    require(function.operands == 2 and function.settings == len(settings))
    choose_activation(&job.epilogue, activation, settings)
    job.gradient = function.loop if job.epilogue.activation else NULL
    job.needs_output, job.dy, job.result = needs_output, &dy[0], &out[0]
    if addend is not None:
        added = span_like(addend, input, False)
        job.epilogue.addend = &added[0]
    sums = np.empty((2, layout.channels))
    cdef double[:, ::1] totals = sums
    job.affine = forward_affine(&layout, statistics)
    try:
        with nogil:
            repeat_coefficients(&layout, job.affine)
            sum_channels(&layout, x, out, False, job.affine.centre, &job, totals)
    finally:
        release(job.affine.centre)
    return sums


def backward(
    cnp.ndarray input not None,
    int axis,
    const double[:, ::1] statistics not None,
    gradient,
    result,
    const real[::1] weight,
    real[::1] grad_weight,
    real[::1] grad_bias,
    double scale,
    bint measured,
    double[:, ::1] sums=None,
):
    """`result`, for the input's gradient, may be `gradient` itself. It and the parameters' gradients may be None."""
    cdef Layout layout = layout_of(input, axis)
    cdef const real[::1] x = span(input, False), dy = span_like(gradient, input, False)
    cdef real[::1] dx = None
    if result is not None:
        dx = span_like(result, input, True)
    cdef Py_ssize_t channels = layout.channels, count = layout.outer * layout.inner, c
    require(fits(weight, channels) and fits(grad_weight, channels) and fits(grad_bias, channels))
    cdef bint must_sum = sums is None and (measured or grad_weight is not None or grad_bias is not None)
    if must_sum:
        sums = np.empty((2, channels))
    require(sums is None or (sums.shape[0] == 2 and sums.shape[1] == channels))
    cdef Epilogue nothing
    choose_activation(&nothing, None, ())
    cdef Affine affine = forward_affine(&layout, statistics)
    cdef double total = 0, projection = 0, rounding, inverse, gain, slope
    try:
        with nogil:
            if must_sum:
                sum_channels(&layout, x, dy, False, affine.centre, NULL, sums)
            for c in range(channels):
                rounding, inverse = affine.centre[c] - statistics[MEAN, c], statistics[INVERSE_DEVIATION, c]
                if sums is not None:
                    total = sums[0, c]
                    projection = (sums[1, c] + rounding * total) * inverse
                if grad_weight is not None:
                    grad_weight[c] += <real>(scale * projection)
                if grad_bias is not None:
                    grad_bias[c] += <real>(scale * total)
                gain = inverse * (1 if weight is None else weight[c])
                if measured:
                    slope = -gain * inverse * projection / count
                    affine.gain[c], affine.slope[c] = <real>gain, <real>slope
                    affine.offset[c] = <real>(rounding * slope - gain * total / count)
                else:
                    affine.centre[c], affine.slope[c], affine.offset[c] = ZERO, <real>gain, ZERO
            if dx is not None and measured:
                map_channels(&layout, affine, x, dy, True, &nothing, dx)
            elif dx is not None:
                map_channels(&layout, affine, dy, dy, False, &nothing, dx)
    finally:
        release(affine.centre)
