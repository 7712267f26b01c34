"""Applies a scalar function over arrays of any strides, broadcast together.

The elements are visited in the output's memory order, in blocks that the threads share. Where all arrays are dense in
one layout, the function's loop runs over memoryviews of them. Otherwise an operand that is contiguous in that order is
read in place, and any other is gathered into a buffer, so that the function's loop is still vectorised. A result
that is written past the cache goes that way too: its pieces are too short to repay handing views to the loop.
"""

import numpy as np

cimport numpy as cnp
from cython.parallel cimport prange

from ..arrays cimport MAX_RANK, empty_like, is_dense, may_overlap, order_axes, same_elements, same_layout
from ..memory cimport acquire, release
from ..threads cimport task_size, threads_for
from .common cimport STREAMING_BYTES, STREAMING_PIECE, ceil_div, scratch
from .loops cimport MAX_OPERANDS, MAX_SETTINGS, Function, Loop, ViewLoop, find
from .reduction cimport row_sum
from .simd cimport real, stream, stream_fence, transpose_4x4
from .views cimport first_element, repays_views, span
from .work_stealing cimport WorkQueues, partition, pop_or_steal

cnp.import_array()

include "strided.pxi"

cdef enum:
    BLOCK = 4096  # elements; a gathered block is still in the first or second cache when the loop reads it
    BUFFERS = MAX_OPERANDS + 1  # of one block each, for the operands and the result
    FEWEST_BLOCKS = 2  # that a thread takes at a time
    SHORT = 2 * BLOCK  # not worth giving up the GIL for
    NEAR_CACHE_BYTES = 2 << 20  # up to this size, a useful part of an array stays in the cores' own caches

cdef bint last_ascended = False

cdef struct Job:
    ViewLoop view_loop
    Loop loop
    real settings[MAX_SETTINGS]
    int operands, threads
    Py_ssize_t size, block_size, blocks
    bint streaming  # whether the result is written past the cache
    bint descending  # whether the blocks are taken from the last to the first
    WorkQueues work
    # Only for the strided path:
    Walk walks[MAX_OPERANDS]
    Walk out


cdef int choose_function(Job* job, str name, tuple operands, tuple settings, cnp.ndarray whole) except -1:
    cdef Function function = find(name)
    cdef int i
    if len(operands) != function.operands or len(settings) != function.settings:
        raise TypeError(f"{name} takes {function.operands} arrays and {function.settings} settings")
    job.view_loop, job.loop, job.operands = function.view_loop, function.loop, function.operands
    job.size, job.streaming = cnp.PyArray_SIZE(whole), False
    for i in range(function.settings):
        job.settings[i] = settings[i]
    return 0


cdef void share_blocks(Job* job) noexcept:
    global last_ascended
    # Passes take turns in direction: each starts with what the one before left in the cache.
    job.descending = last_ascended and job.size * sizeof(real) <= NEAR_CACHE_BYTES
    if job.size > SHORT:
        last_ascended = not job.descending
    job.threads, job.block_size = threads_for(job.size), task_size(BLOCK, job.size)
    job.blocks = ceil_div(job.size, job.block_size)
    partition(&job.work, job.blocks, FEWEST_BLOCKS, job.threads)


cdef inline bint next_blocks(Job* job, int thread, Py_ssize_t* first, Py_ssize_t* end) noexcept nogil:
    """In either direction, a thread starts on the same part of the array."""
    return pop_or_steal(&job.work, job.threads - 1 - thread if job.descending else thread, first, end)


cdef inline Py_ssize_t block_start(const Job* job, Py_ssize_t turn) noexcept nogil:
    return (job.blocks - 1 - turn if job.descending else turn) * job.block_size


cdef void run_dense_blocks(
    Job* job, const real[::1] a, const real[::1] b, const real[::1] c, real[::1] out, int thread
) noexcept nogil:
    cdef Py_ssize_t first, end, turn, start, stop
    while next_blocks(job, thread, &first, &end):
        for turn in range(first, end):
            start = block_start(job, turn)
            stop = min(start + job.block_size, job.size)
            if job.view_loop:
                job.view_loop(a, b, c, out, start, stop, job.settings)
            else:
                job.loop(&a[start], &b[start], &c[start], &out[start], stop - start, job.settings)


cdef int run_dense(Job* job, tuple operands, cnp.ndarray result) except -1:
    cdef real[::1] out = span(result, True)
    # The output stands in for operands that the function does not have.
    cdef const real[::1] a = span(operands[0], False) if job.operands > 0 else out
    cdef const real[::1] b = span(operands[1], False) if job.operands > 1 else out
    cdef const real[::1] c = span(operands[2], False) if job.operands > 2 else out
    cdef int thread
    share_blocks(job)
    for thread in prange(job.threads, nogil=True, num_threads=job.threads):
        run_dense_blocks(job, a, b, c, out, thread)
    return 0


cdef int run_short(const Job* job, tuple operands, cnp.ndarray result) except -1:
    """One call of the loop, on pointers: making views would take as long as the arithmetic."""
    cdef real* out = first_element(result, True)
    cdef real* starts[MAX_OPERANDS]
    cdef int i
    for i in range(MAX_OPERANDS):
        starts[i] = first_element(operands[i], False) if i < job.operands else out
    job.loop(starts[0], starts[1], starts[2], out, job.size, job.settings)
    return 0


cdef double run_strided_block(const Job* job, Py_ssize_t start, real* buffers, bint summing) noexcept nogil:
    """Write one block of the output or, if `summing`, return its sum."""
    cdef Py_ssize_t index[MAX_RANK]
    cdef const real* values[MAX_OPERANDS]
    cdef Py_ssize_t end = min(start + job.block_size, job.size), count, at, done, piece
    cdef real* result = buffers + MAX_OPERANDS * BLOCK
    cdef double total = 0
    cdef int i
    # A lone operand that repeats along long runs needs the function once for each.
    cdef bint repeats = (
        job.operands == 1 and job.walks[0].steps[0] == 0 and job.walks[0].sizes[0] >= LONG_RUN and not summing
        and not job.streaming
    )
    for i in range(MAX_OPERANDS):
        values[i] = result
    while start < end:
        count = within_run(&job.out, start, end - start)
        for i in range(job.operands):
            count = within_run(&job.walks[i], start, count)
        at = seek(&job.out, start, index)
        if repeats and is_one_run(&job.out, index, count):
            job.loop(gather(&job.walks[0], start, 1, buffers), result, result, result, 1, job.settings)
            fill(job.out.data + at, result[0], count)
            start += count
            continue
        for i in range(job.operands):
            values[i] = gather(&job.walks[i], start, count, buffers + i * BLOCK)
        if summing:
            job.loop(values[0], values[1], values[2], result, count, job.settings)
            total += row_sum(result, count)
        elif not is_one_run(&job.out, index, count):
            job.loop(values[0], values[1], values[2], result, count, job.settings)
            scatter(result, count, &job.out, at, index)
        elif job.streaming:
            for done from 0 <= done < count by STREAMING_PIECE:
                piece = min(<Py_ssize_t>STREAMING_PIECE, count - done)
                job.loop(values[0] + done, values[1] + done, values[2] + done, result, piece, job.settings)
                stream(job.out.data + at + done, result, piece)
        else:
            job.loop(values[0], values[1], values[2], job.out.data + at, count, job.settings)
        start += count
    return total


cdef void run_strided_blocks(Job* job, real* buffers, double* sums, int thread) noexcept nogil:
    cdef Py_ssize_t first, end, turn, start
    cdef double total
    while next_blocks(job, thread, &first, &end):
        for turn in range(first, end):
            start = block_start(job, turn)
            total = run_strided_block(job, start, buffers + thread * BUFFERS * BLOCK, sums != NULL)
            if sums:
                sums[start // job.block_size] = total
    if job.streaming:
        stream_fence()


cdef int run_strided(Job* job, tuple operands, cnp.ndarray whole, double* total) except -1:
    """Fill `whole` or, given `total`, add up there what it would be filled with."""
    cdef int order[MAX_RANK]
    cdef int i, thread
    cdef Py_ssize_t block
    order_axes(whole, order)
    for i in range(job.operands):
        plan_walk(&job.walks[i], <cnp.ndarray?>operands[i], whole, order, False)
    plan_walk(&job.out, whole, whole, order, total == NULL)
    share_blocks(job)
    # The buffers would fill a small stack, so they come from the pool.
    cdef real* buffers = scratch(job.threads * BUFFERS * BLOCK)
    cdef double* sums = NULL
    try:
        if total:
            sums = <double*>acquire(job.blocks, sizeof(double))
        if job.threads > 1:
            for thread in prange(job.threads, nogil=True, num_threads=job.threads):
                run_strided_blocks(job, buffers, sums, thread)
        elif job.size > SHORT:
            with nogil:
                run_strided_blocks(job, buffers, sums, 0)
        else:
            run_strided_blocks(job, buffers, sums, 0)
        if total:
            for block in range(job.blocks):
                total[0] += sums[block]
    finally:
        release(buffers)
        release(sums)
    return 0


cdef bint are_dense_alike(tuple operands, cnp.ndarray out) except -1:
    for operand in operands:
        if not same_layout(<cnp.ndarray?>operand, out):
            return False
    return is_dense(out)


cdef cnp.ndarray broadcast_template(tuple operands):
    """An array with the shape of the result, and the memory order that it should get."""
    cdef cnp.ndarray first = <cnp.ndarray?>operands[0]
    for operand in operands:
        if not cnp.PyArray_SAMESHAPE(first, <cnp.ndarray?>operand):
            break
    else:
        return first
    shape = np.broadcast(*operands).shape
    for operand in operands:
        if operand.shape == shape:
            return operand
    return np.broadcast_to(first, shape)


def apply(str name, tuple operands not None, tuple settings not None=(), cnp.ndarray out=None):
    """The scalar function `name` of the operands' elements. `out` may overlap them in any way."""
    cdef Job job
    cdef bint in_place = False
    if out is None:
        out = empty_like(broadcast_template(operands))
    else:
        for operand in operands:
            if same_elements(<cnp.ndarray?>operand, out):
                in_place = True
            elif may_overlap(operand, out):
                return apply("copy", (apply(name, operands, settings),), (), out)
    choose_function(&job, name, operands, settings, out)
    job.streaming = job.size * sizeof(real) >= STREAMING_BYTES and not in_place
    cdef bint dense = are_dense_alike(operands, out)
    if dense and repays_views(job.size) and not job.streaming:
        run_dense(&job, operands, out)
    elif dense and job.size <= SHORT:
        run_short(&job, operands, out)
    else:
        run_strided(&job, operands, out, NULL)
    return out


def apply_and_sum(str name, tuple operands not None, tuple settings not None=()):
    """The sum of what `apply` would give."""
    cdef Job job
    cdef double total = 0
    whole = broadcast_template(operands)
    choose_function(&job, name, operands, settings, whole)
    run_strided(&job, operands, whole, &total)
    return total
