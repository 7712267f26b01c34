# The gradients of attention. For one head, with weights W = softmax(S) and scores S = scale * q k' + bias:
#
#     dW = dy v'    dS = W * dW - W * sum(W * dW)    dq = scale * dS k    dk = scale * dS' q    dv = W' dy
#
# With dropout, dv and the two products W * dW have the weights after it in the place of W.
#
# One thread takes a whole head, since every block of queries adds to the same dk and dv.

cdef struct Gradients:
    Heads dq, dk, dv  # all three have a head for each query head
    Py_ssize_t dbias_row_step  # 0 if the queries share one row


cdef void find_score_gradients(
    const Job* job, const Head* head, const Workspace* space, const real* weights, Py_ssize_t top, Py_ssize_t rows
) noexcept nogil:
    """Turn a block's `dweights` into the gradients of its scores. `space.weights` gets its weights after dropout."""
    cdef Py_ssize_t padded = round_up(keys_seen(&job.a, head, top + rows - 1), LANES), i, j
    cdef real totals[MOST_QUERIES]
    cdef real* d = space.dweights
    cdef vec total, signed_weights, dropped
    for i in range(rows):
        for j in range(keys_seen(&job.a, head, top + i), padded):
            d[i * job.row_step + j] = ZERO
    for i in range(rows):
        prefetch_next_head(&job.a, head, top + i)
        total = splat(ZERO)
        for j from i * job.row_step <= j < i * job.row_step + padded by LANES:
            dropped = after_dropout(job, load(weights + j)) * load(d + j)
            store(d + j, dropped)
            total += dropped
        totals[i] = lane_sum(total)
    for i in range(rows):
        total = splat(totals[i])
        for j from i * job.row_step <= j < i * job.row_step + padded by LANES:
            signed_weights = load(weights + j)
            store(d + j, load(d + j) - larger(-signed_weights, signed_weights) * total)
            store(space.weights + j, after_dropout(job, signed_weights))


cdef void add_rows(Matrix target, Matrix source, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(rows):
        for j in range(columns):
            target.data[i * target.row_step + j] += source.data[i * source.row_step + j]


cdef void clear_rows(Matrix target, Py_ssize_t first, Py_ssize_t end, Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(first, end):
        memset(target.data + i * target.row_step, 0, columns * sizeof(real))


cdef void backward_task(
    const Job* job, const Gradients* out, real* memory, Py_ssize_t n, Py_ssize_t number, real* dbias
) noexcept nogil:
    cdef const Attention* a = &job.a
    cdef Workspace space = workspace_at(job, memory)
    cdef Head head = head_at(a, &space, n, number)
    cdef Matrix dq = matrix_at(out.dq, n, number), dk = matrix_at(out.dk, n, number), dv = matrix_at(out.dv, n, number)
    cdef Matrix dscores = strided(space.dweights, job.row_step, 1), dy, block
    cdef Matrix keys_transposed = packed(space.keys_transposed, a.depth)
    cdef Py_ssize_t top, rows, seen = keys_seen(a, &head, min(job.block, a.queries) - 1)
    cdef real* weights
    cdef unsigned state = flush_denormals()
    if not job.stored:
        pack(transposed(head.k), a.depth, head.keys, space.keys_transposed)
    cdef Matrix values = as_panels(transposed(head.v), a.value_depth, head.keys, space.values)
    cdef Matrix keys = as_panels(head.k, head.keys, a.depth, space.keys)
    clear_rows(dk, seen, a.keys, a.depth)  # the first block sets the rows before these, and the others add
    clear_rows(dv, seen, a.keys, a.value_depth)
    for top from 0 <= top < a.queries by job.block:
        rows = min(job.block, a.queries - top)
        seen, dy = keys_seen(a, &head, top + rows - 1), below(head.y, top)
        weights = stored_block(job, &head, top) if job.stored else space.weights
        if not job.stored:
            find_weights(job, &head, &space, keys_transposed, weights, top, rows)
        product(dy, values, dscores, rows, seen, a.value_depth, ONE, False)
        find_score_gradients(job, &head, &space, weights, top, rows)
        if dbias:
            add_rows(strided(dbias + top * out.dbias_row_step, out.dbias_row_step, 1), dscores, rows, seen)
        product(dscores, keys, below(dq, top), rows, a.depth, seen, a.scale, False)
        block = as_panels(below(head.q, top), rows, a.depth, space.block)
        product(transposed(dscores), block, dk, seen, a.depth, rows, a.scale, top > 0)
        block = as_panels(dy, rows, a.value_depth, space.block)
        product(strided(space.weights, 1, job.row_step), block, dv, seen, a.value_depth, rows, ONE, top > 0)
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
