"""Scaled dot-product attention, one head and one block of queries at a time.

A head's keys and values are packed once. Then each block of queries takes three steps while it is in the cache: a
product gives its scores, a softmax turns those into weights, and a second product applies them to the values. With 512
queries and keys, a thread holds 66 x 512 weights instead of 512 x 512. The backward pass computes the weights again, so
memory is linear in the length of the sequences; for short ones, the caller may offer room to store them instead.

attention_weights.pxi has the first two steps, and attention_backward.pxi the gradients.
"""

cimport numpy as cnp
from cython.parallel cimport prange, threadid
from libc.stdint cimport uint64_t
from libc.string cimport memset

from ..memory cimport release
from ..threads cimport threads_for
from .common cimport ceil_div, require, round_up, scratch
from .elementary cimport exp_negative
from .matrix cimport (
    PANEL,
    TILE_ROWS,
    Epilogue,
    Matrix,
    multiply_packed,
    no_epilogue,
    pack,
    packed,
    packed_size,
    strided,
)
from .noise cimport draw_bernoulli
from .simd cimport (
    INF,
    LANES,
    ONE,
    SINGLE,
    TWO,
    ZERO,
    flush_denormals,
    lane_max,
    lane_sum,
    larger,
    load,
    prefetch,
    real,
    restore_denormals,
    splat,
    store,
    vec,
)

cnp.import_array()

cdef enum:
    # In a block: twelve register tiles, whose weights for several hundred keys still fit the second-level cache.
    MOST_QUERIES = 12 * TILE_ROWS
    # Each task of the forward pass packs the keys and values for itself, which this many blocks repay.
    BLOCKS_PER_TASK = 8
    KEYS_KEPT_TOGETHER = LANES  # part of a vector of keys costs as much as the whole
    CACHE_LINE = 64

cdef struct Job:
    Attention a  # in the backward pass, its y is the output's gradient
    Py_ssize_t block, row_step  # a block's queries, and the distance between the rows of its weights
    double keep_chance  # of a weight, under dropout
    uint64_t random_key
    real* stored  # every query's weights, or NULL

cdef struct Head:  # one head of one sample
    Matrix q, k, v, y
    Bias bias  # its data is this head's, or NULL
    const real* shared_bias  # for each key, or NULL
    Py_ssize_t keys  # without padding at the end
    Py_ssize_t first_row  # the number of its first query, among those of all heads

cdef struct Workspace:  # one thread's scratch memory
    real* keys_transposed
    real* values  # transposed in the backward pass
    real* keys
    real* block  # a block of queries or of the output's gradient, packed
    real* weights
    real* dweights
    real* kept  # dropout's draws for one query
    real* shared_bias
    Py_ssize_t size


cdef inline real* reserve(Workspace* space, real* memory, Py_ssize_t count) noexcept nogil:
    space.size += round_up(count, PANEL)
    return memory + space.size - round_up(count, PANEL) if memory else NULL


cdef Workspace workspace_at(const Job* job, real* memory) noexcept nogil:
    """With NULL for `memory`, only its size."""
    cdef Workspace space
    cdef Py_ssize_t depth = max(job.a.depth, job.a.value_depth)
    cdef Py_ssize_t panels = max(packed_size(depth, job.a.keys), packed_size(job.a.keys, depth))
    space.size = 0
    space.keys_transposed = reserve(&space, memory, panels)
    space.values = reserve(&space, memory, panels)
    space.keys = reserve(&space, memory, panels)
    space.block = reserve(&space, memory, packed_size(job.block, depth))
    space.weights = reserve(&space, memory, job.block * job.row_step)
    space.dweights = reserve(&space, memory, job.block * job.row_step)
    space.kept = reserve(&space, memory, job.row_step)
    space.shared_bias = reserve(&space, memory, job.row_step)
    return space


cdef Matrix as_panels(Matrix b, Py_ssize_t rows, Py_ssize_t columns, real* panels) noexcept nogil:
    pack(b, rows, columns, panels)
    return packed(panels, rows)


cdef inline void product(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, real scale, bint accumulate
) noexcept nogil:
    cdef Epilogue epilogue = no_epilogue(accumulate)
    epilogue.scale = scale
    multiply_packed(a, b, c, m, n, k, epilogue)


cdef inline Matrix matrix_at(Heads view, Py_ssize_t n, Py_ssize_t head) noexcept nogil:
    return strided(view.data + n * view.batch_step + head * view.head_step, view.row_step, 1)


cdef inline Matrix below(Matrix matrix, Py_ssize_t top) noexcept nogil:
    return strided(matrix.data + top * matrix.row_step, matrix.row_step, 1)


cdef inline Matrix transposed(Matrix matrix) noexcept nogil:
    return strided(matrix.data, matrix.column_step, matrix.row_step)


cdef inline real* stored_block(const Job* job, const Head* head, Py_ssize_t top) noexcept nogil:
    return job.stored + (head.first_row + top) * job.row_step


cdef inline Py_ssize_t keys_seen(const Attention* a, const Head* head, Py_ssize_t query) noexcept nogil:
    return min(max(0, query + 1 + a.diagonal), head.keys) if a.causal else head.keys


include "attention_weights.pxi"


cdef Head head_at(const Attention* a, const Workspace* space, Py_ssize_t n, Py_ssize_t number) noexcept nogil:
    cdef Py_ssize_t key_head = number // (a.heads // a.key_heads)
    cdef Head head
    head.q, head.y = matrix_at(a.q, n, number), matrix_at(a.y, n, number)
    head.k, head.v = matrix_at(a.k, n, key_head), matrix_at(a.v, n, key_head)
    head.bias, head.shared_bias, head.keys = a.bias, NULL, a.keys
    head.first_row = (n * a.heads + number) * a.queries
    if a.bias.data:
        head.bias.data += n * a.bias.batch_step + number * a.bias.head_step
    read_shared_bias(&head, space.shared_bias)
    return head


cdef void forward_block(
    const Job* job, const Head* head, const Workspace* space, Matrix keys, Matrix values, Py_ssize_t top,
    Py_ssize_t rows
) noexcept nogil:
    cdef real factors[MOST_QUERIES]
    cdef Py_ssize_t seen = keys_seen(&job.a, head, top + rows - 1), width = job.a.value_depth, i, j
    cdef real* weights = stored_block(job, head, top) if job.stored else space.weights
    cdef Matrix y = below(head.y, top)
    cdef bint is_training = job.stored or job.keep_chance < 1
    if is_training:
        find_weights(job, head, space, keys, weights, top, rows)
    else:
        find_exponentials(job, head, keys, weights, top, rows, factors)
    if job.keep_chance < 1:
        for i from 0 <= i < rows * job.row_step by job.row_step:
            for j from i <= j < i + seen by LANES:
                store(space.weights + j, after_dropout(job, load(weights + j)))
        weights = space.weights
    product(strided(weights, job.row_step, 1), values, y, rows, width, seen, ONE, False)
    if not is_training:  # a result's row is mostly shorter than its row of weights
        for i in range(rows):
            scale_row(y.data + i * y.row_step, width, factors[i])


cdef void forward_task(const Job* job, real* memory, Py_ssize_t n, Py_ssize_t number, Py_ssize_t first) noexcept nogil:
    cdef const Attention* a = &job.a
    cdef Workspace space = workspace_at(job, memory)
    cdef Head head = head_at(a, &space, n, number)
    cdef Py_ssize_t end = min(a.queries, first + BLOCKS_PER_TASK * job.block), top
    cdef unsigned state = flush_denormals()
    cdef Matrix keys = as_panels(transposed(head.k), a.depth, head.keys, space.keys_transposed)
    cdef Matrix values = as_panels(head.v, head.keys, a.value_depth, space.values)
    for top from first <= top < end by job.block:
        forward_block(job, &head, &space, keys, values, top, min(job.block, end - top))
    restore_denormals(state)


cdef inline Py_ssize_t weights_step(Py_ssize_t keys) noexcept nogil:
    """An odd number of panels, so that the rows spread over all the cache's sets."""
    return (ceil_div(keys, PANEL) | 1) * PANEL


cdef Job job_of(const Attention* a) noexcept nogil:
    """Blocks of equal size, each of whole register tiles; no dropout."""
    cdef Py_ssize_t blocks = ceil_div(a.queries, MOST_QUERIES)
    return Job(a[0], round_up(ceil_div(a.queries, blocks), TILE_ROWS), weights_step(a.keys), 1, 0, NULL)


cdef inline int threads_of(const Attention* a) noexcept nogil:
    """A score costs about four pointwise passes for its softmax, and one for every eight multiply-adds."""
    return threads_for(<double>a.batch * a.heads * a.queries * a.keys * (4 + (a.depth + a.value_depth) / 8.0))


cdef int run_forward(const Job* job) except -1 nogil:
    cdef Py_ssize_t heads = job.a.heads, task_rows = BLOCKS_PER_TASK * job.block
    cdef Py_ssize_t parts = ceil_div(job.a.queries, task_rows), room = workspace_at(job, NULL).size, task
    cdef int threads = threads_of(&job.a)
    cdef real* memory = scratch(threads * room)
    for task in prange(job.a.batch * heads * parts, schedule="guided", num_threads=threads):
        forward_task(
            job, memory + threadid() * room, task // parts // heads, task // parts % heads, task % parts * task_rows
        )
    release(memory)
    return 0


cdef int attend(const Attention* attention) except -1 nogil:
    if attention.batch == 0 or attention.heads == 0 or attention.queries == 0 or attention.value_depth == 0:
        return 0
    cdef Job job = job_of(attention)
    return run_forward(&job)


def row_length(Py_ssize_t keys):
    """The width of `stored`, which has a row for each query of each head."""
    return weights_step(keys)


cdef Heads heads_of(
    const real[:, :, :, :] view, Py_ssize_t batch, Py_ssize_t heads, Py_ssize_t rows, Py_ssize_t features
) except *:
    cdef Py_ssize_t item = sizeof(real)
    require(view is not None and min(batch, heads, rows, features) > 0)
    require(view.shape[0] == batch and view.shape[1] == heads and view.shape[2] == rows and view.shape[3] == features)
    require(view.strides[3] == item or features == 1)
    return Heads(<real*>&view[0, 0, 0, 0], view.strides[0] // item, view.strides[1] // item, view.strides[2] // item)


cdef Bias bias_of(cnp.ndarray array, const Attention* a) except *:
    """`array` is None, or holds booleans or floats and broadcasts to the scores."""
    if array is None:
        return Bias(NULL, False, 0, 0, 0, 0)
    cdef Py_ssize_t[4] sizes = [a.batch, a.heads, a.queries, a.keys]
    cdef Py_ssize_t[4] steps = [0, 0, 0, 0]
    cdef bint is_mask = cnp.PyArray_ISBOOL(array)
    cdef int missing = 4 - cnp.PyArray_NDIM(array), axis
    require(is_mask or (cnp.PyArray_ISFLOAT(array) and <size_t>cnp.PyArray_ITEMSIZE(array) == sizeof(real)))
    require(missing >= 0 and cnp.PyArray_ISBEHAVED_RO(array))
    for axis in range(missing, 4):
        if cnp.PyArray_DIM(array, axis - missing) != 1:
            require(cnp.PyArray_DIM(array, axis - missing) == sizes[axis])
            steps[axis] = cnp.PyArray_STRIDE(array, axis - missing)
    return Bias(cnp.PyArray_BYTES(array), is_mask, steps[0], steps[1], steps[2], steps[3])


cdef Job checked_job(
    const real[:, :, :, :] q, const real[:, :, :, :] k, const real[:, :, :, :] v, const real[:, :, :, :] y,
    cnp.ndarray bias, real scale, diagonal, double keep_chance, uint64_t random_key, real[:, ::1] stored
) except *:
    cdef Attention a
    a.batch, a.heads, a.queries, a.depth = q.shape[0], q.shape[1], q.shape[2], q.shape[3]
    a.key_heads, a.keys, a.value_depth = k.shape[1], k.shape[2], v.shape[3]
    a.q = heads_of(q, a.batch, a.heads, a.queries, a.depth)
    a.k = heads_of(k, a.batch, a.key_heads, a.keys, a.depth)
    a.v = heads_of(v, a.batch, a.key_heads, a.keys, a.value_depth)
    a.y = heads_of(y, a.batch, a.heads, a.queries, a.value_depth)
    require(a.heads % a.key_heads == 0 and keep_chance > 0)
    a.scale, a.causal = scale, diagonal is not None
    a.diagonal = 0 if diagonal is None else min(max(diagonal, -a.queries), a.keys)
    a.bias = bias_of(bias, &a)
    cdef Job job = job_of(&a)
    job.keep_chance, job.random_key = keep_chance, random_key
    if stored is not None:
        require(stored.shape[0] == a.batch * a.heads * a.queries and stored.shape[1] == job.row_step)
        job.stored = &stored[0, 0]
    return job


def forward(
    const real[:, :, :, :] q not None, const real[:, :, :, :] k not None, const real[:, :, :, :] v not None,
    real[:, :, :, :] y not None, cnp.ndarray bias, real scale, diagonal, double keep_chance,
    uint64_t random_key, real[:, ::1] stored
):
    """The arrays are as in attention.pxd, and none is empty. `diagonal` is None unless the attention is causal."""
    cdef Job job = checked_job(q, k, v, y, bias, scale, diagonal, keep_chance, random_key, stored)
    with nogil:
        run_forward(&job)


include "attention_backward.pxi"
