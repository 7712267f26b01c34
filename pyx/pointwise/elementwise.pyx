"""Applies a scalar function over arrays of any strides, broadcast together.

The elements are visited in the output's memory order, in blocks of fixed size. An operand that is contiguous in that
order is read where it lies; any other is gathered into a buffer, so that the function's own loop is always vectorised.
"""

import numpy as np

cimport numpy as cnp
from cython.parallel cimport prange

from ..arrays cimport MAX_RANK, empty_like, is_dense, may_overlap, order_axes, same_elements, same_layout
from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport STREAMING_BYTES, STREAMING_PIECE, ceil_div
from .loops cimport MAX_OPERANDS, MAX_SETTINGS, Function, Loop, find
from .reduction cimport row_sum
from .work_stealing cimport WorkQueues, partition, pop_or_steal
from .simd cimport real, stream, stream_fence, transpose_4x4
from .views cimport first_element, span

cnp.import_array()

cdef enum:
    BLOCK = 4096
    SHORT = 2 * BLOCK  # not worth giving up the GIL for
    LONG_RUN = 128
    NEAR_CACHE_BYTES = 2 << 20

cdef bint went_up = False
cdef real[::1] unused = np.empty(1, f"f{sizeof(real)}")  # in place of an operand or an output

cdef struct Walk:  # the way through one array, with the innermost axis first and adjoining axes merged
    int rank
    Py_ssize_t first
    Py_ssize_t sizes[MAX_RANK]
    Py_ssize_t steps[MAX_RANK]

cdef struct Job:
    Loop loop
    int operands, threads
    Py_ssize_t size
    bint streaming, descending
    real settings[MAX_SETTINGS]
    Walk walks[MAX_OPERANDS]
    Walk out


cdef int plan_walk(Walk* walk, cnp.ndarray array, cnp.ndarray whole, const int* order) except -1:
    """Walk `array`, broadcast to the shape of `whole`, with the axes in `order`."""
    cdef int missing = cnp.PyArray_NDIM(whole) - cnp.PyArray_NDIM(array), i, axis, rank = 0
    cdef Py_ssize_t size, own_size, step
    cdef bint fits = missing >= 0
    walk.first, walk.sizes[0], walk.steps[0] = 0, 1, 1
    for i in range(cnp.PyArray_NDIM(whole)):
        axis, size = order[i] - missing, cnp.PyArray_DIM(whole, order[i])
        own_size = cnp.PyArray_DIM(array, axis) if axis >= 0 else 1
        fits &= own_size == size or own_size == 1
        if size == 1:
            continue
        step = cnp.PyArray_STRIDE(array, axis) // <Py_ssize_t>sizeof(real) if own_size > 1 else 0
        walk.first -= min(step, 0) * (size - 1)
        if rank and step == walk.steps[rank - 1] * walk.sizes[rank - 1]:
            walk.sizes[rank - 1] *= size
        else:
            walk.sizes[rank], walk.steps[rank] = size, step
            rank += 1
    if not fits:
        raise ValueError(f"shape {(<object>array).shape} does not broadcast to {(<object>whole).shape}")
    walk.rank = max(rank, 1)
    return 0


cdef inline Py_ssize_t seek(const Walk* walk, Py_ssize_t element, Py_ssize_t* index) noexcept nogil:
    cdef Py_ssize_t at = walk.first
    cdef int i
    for i in range(walk.rank - 1):
        index[i] = element % walk.sizes[i]
        element //= walk.sizes[i]
        at += index[i] * walk.steps[i]
    index[walk.rank - 1] = element
    return at + element * walk.steps[walk.rank - 1]


cdef inline Py_ssize_t next_run(const Walk* walk, Py_ssize_t at, Py_ssize_t* index) noexcept nogil:
    cdef int i
    at -= index[0] * walk.steps[0]
    index[0] = 0
    for i in range(1, walk.rank):
        index[i] += 1
        at += walk.steps[i]
        if index[i] < walk.sizes[i]:
            break
        at -= index[i] * walk.steps[i]
        index[i] = 0
    return at


cdef inline bint is_one_run(const Walk* walk, const Py_ssize_t* index, Py_ssize_t count) noexcept nogil:
    return walk.steps[0] == 1 and index[0] + count <= walk.sizes[0]


cdef inline void fill(real* target, real value, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        target[i] = value


cdef const real* gather(
    const real[::1] source, const Walk* walk, Py_ssize_t start, Py_ssize_t count, real* buffer
) noexcept nogil:
    """The elements from `start` on: in place if they are contiguous, or else in `buffer`."""
    cdef Py_ssize_t index[MAX_RANK]
    cdef Py_ssize_t at = seek(walk, start, index), step = walk.steps[0], done = 0, run, i, j
    cdef const real* values
    if is_one_run(walk, index, count):
        return &source[at]
    cdef bint transposed = walk.rank > 1 and walk.steps[1] == 1 and step > 1
    while done < count:
        run, values = min(walk.sizes[0] - index[0], count - done), &source[at]
        if step == 0:
            fill(buffer + done, values[0], run)
        elif step == 1:
            for i in range(run):
                buffer[done + i] = values[i]
        elif transposed and index[0] == 0 and done + 4 * run <= count and index[1] + 4 <= walk.sizes[1]:
            for i in range(0, run - 3, 4):
                transpose_4x4(values + i * step, step, buffer + done + i, run)
            for i in range(run - run % 4, run):
                for j in range(4):
                    buffer[done + j * run + i] = values[i * step + j]
            done, at, index[1] = done + 3 * run, at + 3, index[1] + 3
        else:
            for i in range(run):
                buffer[done + i] = values[i * step]
        done += run
        at = next_run(walk, at, index)
    return buffer


cdef void scatter(
    const real* buffer, Py_ssize_t count, real[::1] target, const Walk* walk, Py_ssize_t at, Py_ssize_t* index
) noexcept nogil:
    cdef Py_ssize_t step = walk.steps[0], done = 0, run, i
    while done < count:
        run = min(walk.sizes[0] - index[0], count - done)
        for i in range(run):
            target[at + i * step] = buffer[done + i]
        done += run
        at = next_run(walk, at, index)


cdef inline Py_ssize_t within_run(const Walk* walk, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    """Stop at the end of a long run that is contiguous or repeats one value, so that it needs no gathering."""
    if walk.rank > 1 and 0 <= walk.steps[0] <= 1 and walk.sizes[0] >= LONG_RUN:
        return min(count, walk.sizes[0] - start % walk.sizes[0])
    return count


cdef void run_block(
    const Job* job, const real[::1] a, const real[::1] b, const real[::1] c, real[::1] out, double* sums,
    Py_ssize_t block
) noexcept nogil:
    cdef real buffers[MAX_OPERANDS + 1][BLOCK]
    cdef Py_ssize_t index[MAX_RANK]
    cdef Py_ssize_t start = block * BLOCK, end = min(start + BLOCK, job.size), count, at, done, piece
    cdef real* result = buffers[MAX_OPERANDS]
    cdef const real* x = result
    cdef const real* y = result
    cdef const real* z = result
    cdef double total = 0
    cdef int i
    # A lone operand that repeats along long runs needs the function once for each.
    cdef bint repeats = (
        job.operands == 1 and job.walks[0].steps[0] == 0 and job.walks[0].sizes[0] >= LONG_RUN and not sums
        and not job.streaming
    )
    while start < end:
        count = within_run(&job.out, start, end - start)
        for i in range(job.operands):
            count = within_run(&job.walks[i], start, count)
        at = seek(&job.out, start, index)
        if repeats and is_one_run(&job.out, index, count):
            job.loop(gather(a, &job.walks[0], start, 1, buffers[0]), y, z, result, 1, job.settings)
            fill(&out[at], result[0], count)
            start += count
            continue
        if job.operands > 0:
            x = gather(a, &job.walks[0], start, count, buffers[0])
        if job.operands > 1:
            y = gather(b, &job.walks[1], start, count, buffers[1])
        if job.operands > 2:
            z = gather(c, &job.walks[2], start, count, buffers[2])
        if sums:
            job.loop(x, y, z, result, count, job.settings)
            total += row_sum(result, count)
            sums[block] = total
        elif not is_one_run(&job.out, index, count):
            job.loop(x, y, z, result, count, job.settings)
            scatter(result, count, out, &job.out, at, index)
        elif job.streaming:
            for done from 0 <= done < count by STREAMING_PIECE:
                piece = min(<Py_ssize_t>STREAMING_PIECE, count - done)
                job.loop(x + done, y + done, z + done, result, piece, job.settings)
                stream(&out[at + done], result, piece)
        else:
            job.loop(x, y, z, &out[at], count, job.settings)
        start += count


cdef void run_blocks(
    const Job* job, const real[::1] a, const real[::1] b, const real[::1] c, real[::1] out, double* sums,
    WorkQueues* work, int thread
) noexcept nogil:
    cdef Py_ssize_t first, end, block, last = ceil_div(job.size, BLOCK) - 1
    while pop_or_steal(work, job.threads - 1 - thread if job.descending else thread, &first, &end):
        for block in range(first, end):
            run_block(job, a, b, c, out, sums, last - block if job.descending else block)
    if job.streaming:
        stream_fence()


cdef int run(Job* job, tuple operands, real[::1] out, double* sums) except -1:
    """Fill `out`, or else `sums` with one total for each block."""
    global went_up
    cdef real[::1] a = span(operands[0], False) if job.operands > 0 else unused
    cdef real[::1] b = span(operands[1], False) if job.operands > 1 else unused
    cdef real[::1] c = span(operands[2], False) if job.operands > 2 else unused
    cdef WorkQueues work
    cdef int thread
    # Passes take turns in direction: each starts with what the one before left in the cache.
    job.descending = went_up and job.size * sizeof(real) <= NEAR_CACHE_BYTES
    job.threads = threads_for(job.size)
    partition(&work, ceil_div(job.size, BLOCK), 2, job.threads)
    if job.size <= SHORT:
        run_blocks(job, a, b, c, out, sums, &work, 0)
        return 0
    went_up = not job.descending
    with nogil:
        if job.threads == 1:
            run_blocks(job, a, b, c, out, sums, &work, 0)
        else:
            for thread in prange(job.threads, num_threads=job.threads):
                run_blocks(job, a, b, c, out, sums, &work, thread)
    return 0


cdef int choose(Job* job, str name, tuple operands, tuple settings, cnp.ndarray whole) except -1:
    cdef Function function = find(name)
    cdef int i
    if len(operands) != function.operands or len(settings) != function.settings:
        raise TypeError(f"{name} takes {function.operands} arrays and {function.settings} settings")
    job.loop, job.operands, job.size = function.loop, function.operands, cnp.PyArray_SIZE(whole)
    job.streaming = False
    for i in range(function.settings):
        job.settings[i] = settings[i]
    return 0


cdef bint run_directly(const Job* job, tuple operands, cnp.ndarray out) except -1:
    """Short arrays that all lie alike need one call of the loop, and no plan. Return whether these do."""
    cdef real* starts[MAX_OPERANDS]
    cdef int i
    if job.size > SHORT or not is_dense(out):
        return False
    cdef real* target = first_element(out, True)
    for i in range(MAX_OPERANDS):
        if i < job.operands and not same_layout(<cnp.ndarray?>operands[i], out):
            return False
        starts[i] = first_element(operands[i], False) if i < job.operands else target
    job.loop(starts[0], starts[1], starts[2], target, job.size, job.settings)
    return True


cdef int plan(Job* job, tuple operands, cnp.ndarray whole) except -1:
    cdef int order[MAX_RANK]
    cdef int i
    order_axes(whole, order)
    for i in range(job.operands):
        plan_walk(&job.walks[i], <cnp.ndarray?>operands[i], whole, order)
    return plan_walk(&job.out, whole, whole, order)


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
    choose(&job, name, operands, settings, out)
    if not run_directly(&job, operands, out):
        plan(&job, operands, out)
        job.streaming = job.size * sizeof(real) >= STREAMING_BYTES and not in_place
        run(&job, operands, span(out, True), NULL)
    return out


def apply_and_sum(str name, tuple operands not None, tuple settings not None=()):
    """The sum of what `apply` would give."""
    cdef Job job
    whole = broadcast_template(operands)
    choose(&job, name, operands, settings, whole)
    plan(&job, operands, whole)
    cdef Py_ssize_t blocks = ceil_div(job.size, BLOCK), block
    cdef double* sums = <double*>acquire(blocks, sizeof(double))
    cdef double result = 0
    try:
        run(&job, operands, unused, sums)
        for block in range(blocks):
            result += sums[block]
    finally:
        release(sums)
    return result
