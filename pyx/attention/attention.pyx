"""Scaled dot-product attention, one head and one block of queries at a time.

A head's keys and values are packed once. Then each block of queries takes three steps while it is in the cache: a
product gives its scores, a softmax turns those into weights, and a second product applies them to the values. With 512
queries and keys, a thread holds 66 x 512 weights instead of 512 x 512. The backward pass computes the weights again, so
memory is linear in the length of the sequences; for short ones, the caller may offer room to store them instead.
"""

cimport numpy as cnp
from cython.parallel cimport prange, threadid
from libc.stdint cimport uint64_t
from libc.string cimport memset

from ..memory cimport release
from ..threads cimport threads_for
from .common cimport ceil_div, require, round_up, scratch
from .elementary cimport exp_negative
from .matrix cimport PANEL, TILE_ROWS, Matrix, multiply_many, pack, packed, packed_size, strided
from .noise cimport draw_bernoulli
from .simd cimport (
    INF,
    LANES,
    ONE,
    ZERO,
    flush_denormals,
    lane_sum,
    larger,
    load,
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

cdef struct Job:
    Attention a  # in the backward pass, its y is the output's gradient
    Py_ssize_t block, row_step  # a block's queries, and the distance between the rows of its weights
    double keep_chance  # of a weight, under dropout
    uint64_t random_key
    real* stored  # every query's weights, or NULL

cdef struct Workspace:  # one thread's scratch memory
    real* keys_transposed
    real* values  # transposed in the backward pass
    real* keys
    real* block  # a block of queries or of the output's gradient, packed
    real* weights
    real* dweights
    real* kept  # dropout's factors for one query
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
    return space


cdef Matrix pack_scaled(Matrix b, Py_ssize_t rows, Py_ssize_t columns, real scale, real* panels) noexcept nogil:
    """Scaling an operand once is cheaper than scaling each of these short products."""
    cdef Py_ssize_t i
    pack(b, rows, columns, panels)
    if scale != ONE:
        for i in range(packed_size(rows, columns)):
            panels[i] *= scale
    return packed(panels, rows)


cdef inline void product(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, bint accumulate
) noexcept nogil:
    multiply_many(a, b, c, m, n, k, accumulate, 1, 0, 0, 0)


cdef inline Matrix rows_from(Heads view, Py_ssize_t n, Py_ssize_t head, Py_ssize_t top) noexcept nogil:
    return strided(view.data + n * view.batch_step + head * view.head_step + top * view.row_step, view.row_step, 1)


cdef inline Matrix transposed(Matrix matrix) noexcept nogil:
    return strided(matrix.data, matrix.column_step, matrix.row_step)


cdef inline Py_ssize_t key_head_of(const Attention* a, Py_ssize_t head) noexcept nogil:
    return head // (a.heads // a.key_heads)


cdef inline real* stored_block(const Job* job, Py_ssize_t n, Py_ssize_t head, Py_ssize_t top) noexcept nogil:
    return job.stored + ((n * job.a.heads + head) * job.a.queries + top) * job.row_step


cdef inline Py_ssize_t keys_seen(const Attention* a, Py_ssize_t query) noexcept nogil:
    return min(max(0, query + 1 + a.diagonal), a.keys) if a.causal else a.keys


cdef void softmax(real* row, Py_ssize_t count) noexcept nogil:
    """In place, for whole vectors. A row of nothing but minus infinity becomes zeros."""
    cdef real lanes[LANES]
    cdef vec gathered = splat(-INF)
    cdef real top = -INF, total
    cdef Py_ssize_t j
    for j from 0 <= j < count by LANES:
        gathered = larger(load(row + j), gathered)
    store(lanes, gathered)
    for j in range(LANES):
        top = max(top, lanes[j])
    top = ZERO if top == -INF else top
    for j in range(count):
        row[j] = exp_negative(row[j] - top)
    gathered = splat(ZERO)
    for j from 0 <= j < count by LANES:
        gathered += load(row + j)
    total = lane_sum(gathered)
    gathered = splat(ZERO if total == ZERO else ONE / total)
    for j from 0 <= j < count by LANES:
        store(row + j, load(row + j) * gathered)


cdef void add_bias(
    const Bias* bias, Py_ssize_t n, Py_ssize_t head, Py_ssize_t query, real* scores, Py_ssize_t count
) noexcept nogil:
    """Contiguous keys have loops of their own, which the compiler vectorises."""
    cdef const char* row = bias.data + n * bias.batch_step + head * bias.head_step + query * bias.query_step
    cdef Py_ssize_t step = bias.key_step, j
    if bias.is_mask and step == 1:
        for j in range(count):
            scores[j] += ZERO if row[j] else -INF
    elif bias.is_mask:
        for j in range(count):
            scores[j] += ZERO if row[j * step] else -INF
    elif step == <Py_ssize_t>sizeof(real):
        for j in range(count):
            scores[j] += (<const real*>row)[j]
    else:
        for j in range(count):
            scores[j] += (<const real*>(row + j * step))[0]


cdef void find_weights(
    const Job* job, const Workspace* space, Py_ssize_t n, Py_ssize_t head, Py_ssize_t top, Py_ssize_t rows
) noexcept nogil:
    """The softmax of a block's scores, before dropout. Each row is padded with zeros to whole vectors."""
    cdef const Attention* a = &job.a
    cdef Py_ssize_t keys = keys_seen(a, top + rows - 1), padded = round_up(keys, LANES), seen, i, j
    cdef real* row
    product(
        rows_from(a.q, n, head, top), packed(space.keys_transposed, a.depth), strided(space.weights, job.row_step, 1),
        rows, keys, a.depth, False,
    )
    for i in range(rows):
        row, seen = space.weights + i * job.row_step, keys_seen(a, top + i)
        if a.bias.data:
            add_bias(&a.bias, n, head, top + i, row, seen)
        for j in range(seen, padded):
            row[j] = -INF
        softmax(row, padded)


cdef void apply_dropout(
    const Job* job, const Workspace* space, real* row, Py_ssize_t n, Py_ssize_t head, Py_ssize_t query
) noexcept nogil:
    """Each query has a random stream of its own, so that both passes drop the same weights."""
    cdef Py_ssize_t seen = keys_seen(&job.a, query), stream = (n * job.a.heads + head) * job.a.queries + query, j
    draw_bernoulli(space.kept, seen, job.random_key, stream, job.keep_chance, <real>(1 / job.keep_chance))
    for j in range(seen):
        row[j] *= space.kept[j]


cdef void forward_task(const Job* job, real* memory, Py_ssize_t n, Py_ssize_t head, Py_ssize_t top) noexcept nogil:
    cdef const Attention* a = &job.a
    cdef Workspace space = workspace_at(job, memory)
    cdef Py_ssize_t bottom = min(a.queries, top + BLOCKS_PER_TASK * job.block), key_head = key_head_of(a, head), rows, i
    cdef unsigned state = flush_denormals()
    pack_scaled(transposed(rows_from(a.k, n, key_head, 0)), a.depth, a.keys, a.scale, space.keys_transposed)
    cdef Matrix values = pack_scaled(rows_from(a.v, n, key_head, 0), a.keys, a.value_depth, ONE, space.values)
    while top < bottom:
        rows = min(job.block, bottom - top)
        if job.stored:
            space.weights = stored_block(job, n, head, top)
        find_weights(job, &space, n, head, top, rows)
        if job.keep_chance < 1:
            for i in range(rows):
                apply_dropout(job, &space, space.weights + i * job.row_step, n, head, top + i)
        product(
            strided(space.weights, job.row_step, 1), values, rows_from(a.y, n, head, top), rows, a.value_depth,
            keys_seen(a, top + rows - 1), False,
        )
        top += rows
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
        require(keep_chance == 1)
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
