# The gradients of attention. For one head, with weights W = softmax(S) and scores S = scale * q k' + bias:
#
#     dW = dy v'    dS = W * (dW - sum(W * dW))    dq = scale * dS k    dk = scale * dS' q    dv = W' dy
#
# One thread takes a whole head, since every block of queries adds to the same dk and dv.

cdef struct Gradients:
    Heads dq, dk, dv  # all three have a head for each query head
    Py_ssize_t dbias_row_step  # 0 if the queries share one row


cdef void softmax_gradient(const real* weights, real* d, Py_ssize_t count) noexcept nogil:
    cdef vec total = splat(ZERO)
    cdef Py_ssize_t j
    for j from 0 <= j < count by LANES:
        total += load(weights + j) * load(d + j)
    total = splat(lane_sum(total))
    for j from 0 <= j < count by LANES:
        store(d + j, load(weights + j) * (load(d + j) - total))


cdef void find_score_gradients(
    const Job* job, const Workspace* space, Py_ssize_t n, Py_ssize_t head, Py_ssize_t top, Py_ssize_t rows
) noexcept nogil:
    """Turn a block's `dweights` into the gradients of its scores, and apply dropout to its `weights`."""
    cdef Py_ssize_t padded = round_up(keys_seen(&job.a, top + rows - 1), LANES), seen, i, j
    cdef real* weights
    cdef real* d
    for i in range(rows):
        weights, d = space.weights + i * job.row_step, space.dweights + i * job.row_step
        seen = keys_seen(&job.a, top + i)
        for j in range(seen, padded):
            d[j] = ZERO
        if job.keep_chance < 1:
            apply_dropout(job, space, d, n, head, top + i)
        softmax_gradient(weights, d, padded)
        if job.keep_chance < 1:
            for j in range(seen):
                weights[j] *= space.kept[j]


cdef void add_rows(Matrix target, Matrix source, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(rows):
        for j in range(columns):
            target.data[i * target.row_step + j] += source.data[i * source.row_step + j]


cdef void backward_task(
    const Job* job, const Gradients* out, real* memory, Py_ssize_t n, Py_ssize_t head, real* dbias
) noexcept nogil:
    cdef const Attention* a = &job.a
    cdef Workspace space = workspace_at(job, memory)
    cdef Matrix k = rows_from(a.k, n, key_head_of(a, head), 0), v = rows_from(a.v, n, key_head_of(a, head), 0)
    cdef Matrix dk = rows_from(out.dk, n, head, 0), dv = rows_from(out.dv, n, head, 0)
    cdef Matrix dscores = strided(space.dweights, job.row_step, 1), dy, block
    cdef Py_ssize_t top = 0, rows, seen, j
    cdef unsigned state = flush_denormals()
    if not job.stored:
        pack_scaled(transposed(k), a.depth, a.keys, a.scale, space.keys_transposed)
    cdef Matrix values = pack_scaled(transposed(v), a.value_depth, a.keys, ONE, space.values)
    cdef Matrix keys = pack_scaled(k, a.keys, a.depth, a.scale, space.keys)
    for j in range(a.keys):
        memset(dk.data + j * dk.row_step, 0, a.depth * sizeof(real))
        memset(dv.data + j * dv.row_step, 0, a.value_depth * sizeof(real))
    while top < a.queries:
        rows = min(job.block, a.queries - top)
        seen, dy = keys_seen(a, top + rows - 1), rows_from(a.y, n, head, top)
        if job.stored:
            space.weights = stored_block(job, n, head, top)
        else:
            find_weights(job, &space, n, head, top, rows)
        product(dy, values, dscores, rows, seen, a.value_depth, False)
        find_score_gradients(job, &space, n, head, top, rows)
        if dbias:
            add_rows(strided(dbias + top * out.dbias_row_step, out.dbias_row_step, 1), dscores, rows, seen)
        product(dscores, keys, rows_from(out.dq, n, head, top), rows, a.depth, seen, False)
        block = pack_scaled(rows_from(a.q, n, head, top), rows, a.depth, a.scale, space.block)
        product(transposed(dscores), block, dk, seen, a.depth, rows, True)
        block = pack_scaled(dy, rows, a.value_depth, ONE, space.block)
        product(strided(space.weights, 1, job.row_step), block, dv, seen, a.value_depth, rows, True)
        top += rows
    restore_denormals(state)


def backward(
    const real[:, :, :, :] q not None, const real[:, :, :, :] k not None, const real[:, :, :, :] v not None,
    const real[:, :, :, :] dy not None, real[:, :, :, :] dq, real[:, :, :, :] dk, real[:, :, :, :] dv,
    real[:, :, :, ::1] dbias, cnp.ndarray bias, real scale, diagonal, double keep_chance,
    uint64_t random_key, real[:, ::1] stored
):
    """`dk` and `dv` have a head for each query head; with grouped keys, the caller adds those of a group.

    `dbias` is None, or (a, b, queries or 1, keys): head h of sample n adds to [n % a, h % b]. Those that add to the
    same place are one task, so that they do it in order.
    """
    cdef Job job = checked_job(q, k, v, dy, bias, scale, diagonal, keep_chance, random_key, stored)
    cdef Py_ssize_t batch = job.a.batch, heads = job.a.heads, sample_groups = batch, head_groups = heads, task, n, head
    cdef bint biased = dbias is not None
    cdef Gradients out = Gradients(
        heads_of(dq, batch, heads, job.a.queries, job.a.depth), heads_of(dk, batch, heads, job.a.keys, job.a.depth),
        heads_of(dv, batch, heads, job.a.keys, job.a.value_depth), 0,
    )
    if biased:
        sample_groups, head_groups = dbias.shape[0], dbias.shape[1]
        require(sample_groups > 0 and head_groups > 0)
        require(dbias.shape[2] in (1, job.a.queries) and dbias.shape[3] == job.a.keys)
        out.dbias_row_step = job.a.keys if dbias.shape[2] > 1 else 0
    cdef Py_ssize_t room = workspace_at(&job, NULL).size
    cdef int threads = threads_of(&job.a)
    cdef real* memory = scratch(threads * room)
    for task in prange(sample_groups * head_groups, nogil=True, schedule="guided", num_threads=threads):
        for n from task // head_groups <= n < batch by sample_groups:
            for head from task % head_groups <= head < heads by head_groups:
                backward_task(
                    &job, &out, memory + threadid() * room, n, head,
                    &dbias[task // head_groups, task % head_groups, 0, 0] if biased else NULL,
                )
    release(memory)
