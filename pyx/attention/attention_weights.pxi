# From a block of queries to its weights: scores, masks, the softmax and dropout.
#
# A row of weights has one element for each key, and is padded with zeros to whole vectors. Weights are never negative,
# so their signs are free to record dropout: a weight that was dropped is stored negated. The backward pass then needs
# no mask and no random numbers.

cdef extern from *:
    """
    /* 2**n, for a float whose lowest bits hold n plus the bias of the exponent. */
    SIMD vec moved_to_exponent(vec x) {
        typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
        return (vec)((words)x << 23);
    }
    """
    vec moved_to_exponent(vec x) nogil

# A bias of this or less hides a key as minus infinity would. Exported models use the lowest float.
cdef real HIDING = -1e30


cdef inline vec exp_of_scores(vec x) noexcept nogil:
    """exp(x) in float32 for x <= 0, as 2**n times a minimax polynomial for 2**r, with r within a half.

    It takes two thirds of the steps of `exp_negative`. Its relative error grows from 2e-7 at 0 to 2e-6 at -88, where a
    weight no longer counts.
    """
    cdef vec log2e = splat(<real>1.4426950408889634)
    cdef vec rounder = splat(<real>(12582912 + 127))  # adding it leaves a whole number, biased, in the lowest bits
    x = larger(splat(<real>-88), x)
    cdef vec shifted = x * log2e + rounder
    cdef vec r = x * log2e + (rounder - shifted)
    cdef vec p = <real>0.0555073375 + r * (<real>0.00967151297 + r * <real>0.00132647274)
    return moved_to_exponent(shifted) * (ONE + r * (<real>0.693146978 + r * (<real>0.240222421 + r * p)))


cdef inline real largest_score(const real* row, Py_ssize_t count) noexcept nogil:
    """0 in the place of minus infinity, so that a query that sees no key gets zeros and not NaN."""
    cdef vec largest = splat(-INF)
    cdef Py_ssize_t j
    for j from 0 <= j < count by LANES:
        largest = larger(load(row + j), largest)
    cdef real top = lane_max(largest)
    return ZERO if top == -INF else top


cdef inline real exponentiate(real* row, Py_ssize_t count, real largest) noexcept nogil:
    """Return the factor that makes the row add up to 1."""
    cdef vec totals = splat(ZERO), value
    cdef Py_ssize_t j
    if not SINGLE:
        for j in range(count):
            row[j] = exp_negative(row[j] - largest)
    for j from 0 <= j < count by LANES:
        value = load(row + j)
        if SINGLE:
            value = exp_of_scores(value - splat(largest))
            store(row + j, value)
        totals += value
    cdef real total = lane_sum(totals)
    return ZERO if total == ZERO else ONE / total


cdef inline void scale_row(real* row, Py_ssize_t count, real factor) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        row[j] *= factor


cdef void add_bias(const Bias* bias, const char* row, real* scores, Py_ssize_t count) noexcept nogil:
    """Contiguous keys have loops of their own, which the compiler vectorises."""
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


cdef void read_shared_bias(Head* head, real* shared) noexcept nogil:
    """A bias that all queries share, as padding's is, joins the product. Hidden keys at the end are left out."""
    cdef Py_ssize_t keys = head.keys
    if not head.bias.data or head.bias.query_step:
        return
    memset(shared, 0, keys * sizeof(real))
    add_bias(&head.bias, head.bias.data, shared, keys)
    head.bias.data, head.shared_bias = NULL, shared
    while keys and shared[keys - 1] <= HIDING:
        keys -= 1
    if keys and shared[keys - 1] > HIDING / 2:  # otherwise the hidden keys are about as likely as any
        head.keys = min(head.keys, round_up(keys, KEYS_KEPT_TOGETHER))


cdef inline void prefetch_row(Matrix rows, Py_ssize_t offset, Py_ssize_t row, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < width by CACHE_LINE // sizeof(real):
        prefetch(rows.data + offset + row * rows.row_step + j)


cdef inline void prefetch_next_head(const Attention* a, const Head* head, Py_ssize_t row) noexcept nogil:
    """A head's rows are short and far apart, which the processor does not foresee. Any address may be prefetched."""
    prefetch_row(head.q, a.q.head_step, row, a.depth)
    prefetch_row(head.k, a.k.head_step, row, a.depth)
    prefetch_row(head.v, a.v.head_step, row, a.value_depth)
    prefetch_row(head.y, a.y.head_step, row, a.value_depth)


cdef void find_exponentials(
    const Job* job, const Head* head, Matrix keys_transposed, real* weights, Py_ssize_t top, Py_ssize_t rows,
    real* factors
) noexcept nogil:
    """A block's weights are these rows times their `factors`.

    Each loop takes all the rows, so that one row's last, slow steps overlap the next row's first.
    """
    cdef const Attention* a = &job.a
    cdef Py_ssize_t keys = keys_seen(a, head, top + rows - 1), padded = round_up(keys, LANES), seen, i, j
    cdef Epilogue epilogue = no_epilogue(False)
    cdef real* row
    epilogue.scale, epilogue.bias = a.scale, head.shared_bias
    cdef Matrix scores = strided(weights, job.row_step, 1)
    multiply_packed(below(head.q, top), keys_transposed, scores, rows, keys, a.depth, epilogue)
    if head.bias.data or a.causal or keys < padded:
        for i in range(rows):
            row, seen = weights + i * job.row_step, keys_seen(a, head, top + i)
            if head.bias.data:
                add_bias(&head.bias, head.bias.data + (top + i) * head.bias.query_step, row, seen)
            for j in range(seen, padded):
                row[j] = -INF
    for i in range(rows):
        factors[i] = largest_score(weights + i * job.row_step, padded)
    for i in range(rows):
        prefetch_next_head(a, head, top + i)
        factors[i] = exponentiate(weights + i * job.row_step, padded, factors[i])


cdef void find_weights(
    const Job* job, const Head* head, const Workspace* space, Matrix keys_transposed, real* weights, Py_ssize_t top,
    Py_ssize_t rows
) noexcept nogil:
    """With dropout's signs. Each query has a random stream of its own, so both passes drop the same weights."""
    cdef real factors[MOST_QUERIES]
    cdef Py_ssize_t padded = round_up(keys_seen(&job.a, head, top + rows - 1), LANES), i, j
    cdef real* row
    find_exponentials(job, head, keys_transposed, weights, top, rows, factors)
    for i in range(rows):
        row = weights + i * job.row_step
        if job.keep_chance == 1:
            scale_row(row, padded, factors[i])
            continue
        draw_bernoulli(space.kept, padded, job.random_key, head.first_row + top + i, job.keep_chance, TWO)
        for j from 0 <= j < padded by LANES:
            store(row + j, load(row + j) * splat(factors[i]) * (load(space.kept + j) - splat(ONE)))


cdef inline vec after_dropout(const Job* job, vec weights) noexcept nogil:
    return larger(splat(ZERO), weights) * splat(<real>(1 / job.keep_chance))
