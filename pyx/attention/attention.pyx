"""Scaled dot-product attention, one head and one block of queries at a time.

Only a block's weights exist at any moment, and the backward pass computes them again, so memory is linear in the
length of the sequences. For short ones, the caller may offer room to store them instead. Queries, keys, values and
their gradients are (batch, steps, heads * depth).
"""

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
    sqrt,
    store,
    vec,
)

cdef enum:
    MOST_QUERIES = 72  # in a block
    BLOCKS_PER_TASK = 8  # of the forward pass; each task packs the keys and values for itself

# A view of (batch, heads, queries, keys); its keys are contiguous.
cdef struct Bias:
    real* data
    Py_ssize_t batch_step, head_step, query_step

cdef struct Problem:
    Py_ssize_t heads, queries, keys, depth, width
    Py_ssize_t block, row_step  # a block's queries, and the distance between the rows of its weights
    bint causal
    double chance  # of keeping a weight
    uint64_t key
    real scale
    Bias bias, dbias
    real* q
    real* k
    real* v
    real* y  # or its gradient
    real* dq
    real* dk
    real* dv
    real* stored  # every query's weights, or NULL

cdef struct Workspace:
    real* keys_transposed
    real* values  # transposed in the backward pass
    real* keys
    real* block
    real* weights
    real* dweights
    real* kept
    Py_ssize_t size


cdef inline real* carve(Workspace* space, real* memory, Py_ssize_t count) noexcept nogil:
    space.size += round_up(count, PANEL)
    return memory + space.size - round_up(count, PANEL) if memory else NULL


cdef Workspace workspace_at(const Problem* p, real* memory) noexcept nogil:
    """With NULL for `memory`, only its size."""
    cdef Workspace space
    cdef Py_ssize_t panels = max(packed_size(p.depth, p.keys), packed_size(p.keys, p.depth))
    space.size = 0
    space.keys_transposed = carve(&space, memory, panels)
    space.values = carve(&space, memory, panels)
    space.keys = carve(&space, memory, panels)
    space.block = carve(&space, memory, packed_size(p.block, p.depth))
    space.weights = carve(&space, memory, p.block * p.row_step)
    space.dweights = carve(&space, memory, p.block * p.row_step)
    space.kept = carve(&space, memory, p.row_step)
    return space


cdef Matrix packing(Matrix b, Py_ssize_t rows, Py_ssize_t columns, real scale, real* panels) noexcept nogil:
    """Scaling an operand once is cheaper than scaling each of these short products."""
    cdef Py_ssize_t i
    pack(b, rows, columns, panels)
    for i in range(packed_size(rows, columns) if scale != ONE else 0):
        panels[i] *= scale
    return packed(panels, rows)


cdef inline void product(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, bint accumulate
) noexcept nogil:
    multiply_many(a, b, c, m, n, k, accumulate, 1, 0, 0, 0)


cdef inline real* stored_block(const Problem* p, Py_ssize_t n, Py_ssize_t head, Py_ssize_t top) noexcept nogil:
    return p.stored + ((n * p.heads + head) * p.queries + top) * p.row_step


cdef inline real* bias_row(Bias bias, Py_ssize_t n, Py_ssize_t head, Py_ssize_t query) noexcept nogil:
    return bias.data + n * bias.batch_step + head * bias.head_step + query * bias.query_step


cdef inline Py_ssize_t keys_seen(const Problem* p, Py_ssize_t query) noexcept nogil:
    """If causal, the last query lines up with the last key."""
    return max(0, query + 1 + p.keys - p.queries) if p.causal else p.keys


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


cdef void find_weights(
    const Problem* p, const Workspace* space, Py_ssize_t n, Py_ssize_t head, Py_ssize_t top, Py_ssize_t rows
) noexcept nogil:
    """Those of a block of queries, before dropout, padded with zeros to whole vectors."""
    cdef Py_ssize_t keys = keys_seen(p, top + rows - 1), padded = round_up(keys, LANES), seen, i, j
    cdef real* row
    cdef const real* bias
    product(
        strided(p.q + (n * p.queries + top) * p.width + head * p.depth, p.width, 1),
        packed(space.keys_transposed, p.depth), strided(space.weights, p.row_step, 1), rows, keys, p.depth,
        False,
    )
    for i in range(rows):
        row, seen = space.weights + i * p.row_step, keys_seen(p, top + i)
        if p.bias.data:
            bias = bias_row(p.bias, n, head, top + i)
            for j in range(seen):
                row[j] += bias[j]
        for j in range(seen, padded):
            row[j] = -INF
        softmax(row, padded)


cdef void drop(
    const Problem* p, const Workspace* space, real* row, Py_ssize_t n, Py_ssize_t head, Py_ssize_t query
) noexcept nogil:
    """Each query has a stream of its own, so that both passes drop the same weights."""
    cdef Py_ssize_t seen = keys_seen(p, query), j
    draw_bernoulli(space.kept, seen, p.key, (n * p.heads + head) * p.queries + query, p.chance, <real>(1 / p.chance))
    for j in range(seen):
        row[j] *= space.kept[j]


cdef void attend(const Problem* p, real* memory, Py_ssize_t n, Py_ssize_t head, Py_ssize_t top) noexcept nogil:
    cdef Workspace space = workspace_at(p, memory)
    cdef Py_ssize_t at = n * p.keys * p.width + head * p.depth, rows, i
    cdef Py_ssize_t bottom = min(p.queries, top + BLOCKS_PER_TASK * p.block)
    cdef unsigned state = flush_denormals()
    packing(strided(p.k + at, 1, p.width), p.depth, p.keys, p.scale, space.keys_transposed)
    cdef Matrix values = packing(strided(p.v + at, p.width, 1), p.keys, p.depth, ONE, space.values)
    while top < bottom:
        rows = min(p.block, bottom - top)
        if p.stored:
            space.weights = stored_block(p, n, head, top)
        find_weights(p, &space, n, head, top, rows)
        for i in range(rows if p.chance < 1 else 0):
            drop(p, &space, space.weights + i * p.row_step, n, head, top + i)
        product(
            strided(space.weights, p.row_step, 1), values,
            strided(p.y + (n * p.queries + top) * p.width + head * p.depth, p.width, 1),
            rows, p.depth, keys_seen(p, top + rows - 1), False,
        )
        top += rows
    restore_denormals(state)


cdef void softmax_gradient(const real* weights, real* d, Py_ssize_t count) noexcept nogil:
    cdef vec total = splat(ZERO)
    cdef Py_ssize_t j
    for j from 0 <= j < count by LANES:
        total += load(weights + j) * load(d + j)
    total = splat(lane_sum(total))
    for j from 0 <= j < count by LANES:
        store(d + j, load(weights + j) * (load(d + j) - total))


cdef void find_score_gradients(
    const Problem* p, const Workspace* space, Py_ssize_t n, Py_ssize_t head, Py_ssize_t top, Py_ssize_t rows
) noexcept nogil:
    """Turn a block's `dweights` into the gradients of its scores, and apply dropout to its `weights`."""
    cdef Py_ssize_t keys = keys_seen(p, top + rows - 1), i, j
    cdef real* weights
    cdef real* d
    cdef real* dbias
    for i in range(rows):
        weights, d = space.weights + i * p.row_step, space.dweights + i * p.row_step
        for j in range(keys_seen(p, top + i), round_up(keys, LANES)):
            d[j] = ZERO
        if p.chance < 1:
            drop(p, space, d, n, head, top + i)
        softmax_gradient(weights, d, round_up(keys, LANES))
        for j in range(keys_seen(p, top + i) if p.chance < 1 else 0):
            weights[j] *= space.kept[j]
        if p.dbias.data:
            dbias = bias_row(p.dbias, 0, 0, top + i)
            for j in range(keys):
                dbias[j] += d[j]


cdef void attend_backward(Problem problem, real* memory, Py_ssize_t n, Py_ssize_t head, real* dbias) noexcept nogil:
    cdef Problem* p = &problem
    cdef Workspace space = workspace_at(p, memory)
    cdef Py_ssize_t at = n * p.keys * p.width + head * p.depth, top = 0, rows, seen, here, j
    cdef unsigned state = flush_denormals()
    p.dbias.data = dbias
    if not p.stored:
        packing(strided(p.k + at, 1, p.width), p.depth, p.keys, p.scale, space.keys_transposed)
    cdef Matrix values = packing(strided(p.v + at, 1, p.width), p.depth, p.keys, ONE, space.values)
    cdef Matrix keys = packing(strided(p.k + at, p.width, 1), p.keys, p.depth, p.scale, space.keys), dy
    for j in range(p.keys):
        memset(p.dk + at + j * p.width, 0, p.depth * sizeof(real))
        memset(p.dv + at + j * p.width, 0, p.depth * sizeof(real))
    while top < p.queries:
        rows, here = min(p.block, p.queries - top), (n * p.queries + top) * p.width + head * p.depth
        seen, dy = keys_seen(p, top + rows - 1), strided(p.y + here, p.width, 1)
        if p.stored:
            space.weights = stored_block(p, n, head, top)
        else:
            find_weights(p, &space, n, head, top, rows)
        product(dy, values, strided(space.dweights, p.row_step, 1), rows, seen, p.depth, False)
        find_score_gradients(p, &space, n, head, top, rows)
        product(
            strided(space.dweights, p.row_step, 1), keys, strided(p.dq + here, p.width, 1), rows, p.depth, seen,
            False,
        )
        product(
            strided(space.dweights, 1, p.row_step),
            packing(strided(p.q + here, p.width, 1), rows, p.depth, p.scale, space.block),
            strided(p.dk + at, p.width, 1), seen, p.depth, rows, True,
        )
        product(
            strided(space.weights, 1, p.row_step), packing(dy, rows, p.depth, ONE, space.block),
            strided(p.dv + at, p.width, 1), seen, p.depth, rows, True,
        )
        top += rows
    restore_denormals(state)


cdef real* elements(const real[:, :, ::1] array, const real[:, :, ::1] model) except? NULL:
    require(array is not None)
    require(array.shape[0] == model.shape[0] and array.shape[1] == model.shape[1] and array.shape[2] == model.shape[2])
    return <real*>array._data


cpdef Py_ssize_t row_length(Py_ssize_t keys) noexcept:
    """Of one query's weights. An odd number of panels spreads the rows over the cache."""
    return (ceil_div(keys, PANEL) | 1) * PANEL


cdef Problem problem_of(
    const real[:, :, ::1] q, const real[:, :, ::1] k, const real[:, :, ::1] v, const real[:, :, ::1] y,
    const real[:, :, :, :] bias, Py_ssize_t heads, bint causal, double chance, uint64_t key, real[:, ::1] stored
) except *:
    cdef Problem p
    cdef Py_ssize_t size = sizeof(real)
    p.heads, p.queries, p.keys, p.width = heads, q.shape[1], k.shape[1], q.shape[2]
    require(k.shape[0] == q.shape[0] and k.shape[2] == p.width >= heads > 0 and p.width % heads == 0 and chance > 0)
    require(p.queries > 0 and p.keys > 0)
    p.depth, p.causal, p.chance, p.key = p.width // heads, causal, chance, key
    p.scale = ONE / sqrt(<real>p.depth)
    p.block = round_up(ceil_div(p.queries, ceil_div(p.queries, MOST_QUERIES)), TILE_ROWS)
    p.row_step = row_length(p.keys)
    p.q, p.k, p.v, p.y = elements(q, q), elements(k, k), elements(v, k), elements(y, q)
    p.bias = p.dbias = Bias(NULL, 0, 0, 0)
    p.stored = NULL
    if stored is not None:
        require(stored.shape[0] == q.shape[0] * heads * p.queries and stored.shape[1] == p.row_step and chance == 1)
        p.stored = <real*>stored._data
    if bias is not None:
        require(bias.shape[0] == q.shape[0] and bias.shape[1] == heads and bias.shape[2] == p.queries)
        require(bias.shape[3] == p.keys and (bias.strides[3] == size or p.keys == 1))
        p.bias = Bias(<real*>bias._data, bias.strides[0] // size, bias.strides[1] // size, bias.strides[2] // size)
    return p


cdef inline int threads_of(const Problem* p, Py_ssize_t batch) noexcept:
    return threads_for(<double>batch * p.heads * p.queries * p.keys * (4 + p.depth / 4.0))


def forward(
    const real[:, :, ::1] q, const real[:, :, ::1] k, const real[:, :, ::1] v, real[:, :, ::1] y,
    const real[:, :, :, :] bias, Py_ssize_t heads, bint causal, double chance, uint64_t key, real[:, ::1] stored
):
    cdef Problem p = problem_of(q, k, v, y, bias, heads, causal, chance, key, stored)
    cdef Py_ssize_t parts = ceil_div(p.queries, BLOCKS_PER_TASK * p.block), room = workspace_at(&p, NULL).size, task
    cdef int threads = threads_of(&p, q.shape[0])
    cdef real* memory = scratch(threads * room)
    for task in prange(q.shape[0] * heads * parts, nogil=True, schedule="guided", num_threads=threads):
        attend(
            &p, memory + threadid() * room, task // parts // heads, task // parts % heads,
            task % parts * BLOCKS_PER_TASK * p.block,
        )
    release(memory)


def backward(
    const real[:, :, ::1] q, const real[:, :, ::1] k, const real[:, :, ::1] v, const real[:, :, ::1] dy,
    real[:, :, ::1] dq, real[:, :, ::1] dk, real[:, :, ::1] dv, real[:, :, :, ::1] dbias,
    const real[:, :, :, :] bias, Py_ssize_t heads, bint causal, double chance, uint64_t key, real[:, ::1] stored
):
    """`dbias` is None, or (a, b, queries or 1, keys): sample n's head h adds to [n % a, h % b], in order."""
    cdef Problem p = problem_of(q, k, v, dy, bias, heads, causal, chance, key, stored)
    cdef Py_ssize_t batch = q.shape[0], down = batch, across = heads, room = workspace_at(&p, NULL).size, task, n, head
    cdef bint biased = dbias is not None
    p.dq, p.dk, p.dv = elements(dq, q), elements(dk, k), elements(dv, k)
    if biased:
        down, across = dbias.shape[0], dbias.shape[1]
        require(down > 0 and across > 0 and dbias.shape[2] in (1, p.queries) and dbias.shape[3] == p.keys)
        p.dbias.query_step = p.keys if dbias.shape[2] > 1 else 0
    cdef int threads = threads_of(&p, batch)
    cdef real* memory = scratch(threads * room)
    for task in prange(down * across, nogil=True, schedule="guided", num_threads=threads):
        for n from task // across <= n < batch by down:
            for head from task % across <= head < heads by across:
                attend_backward(
                    p, memory + threadid() * room, n, head,
                    &dbias[task // across, task % across, 0, 0] if biased else NULL,
                )
    release(memory)
