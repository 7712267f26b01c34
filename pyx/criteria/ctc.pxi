# Connectionist temporal classification (Graves et al., 2006), by the forward-backward algorithm.
#
# A sample's labels, with a blank before, between and after them, are its *states*: "ab" has the five of "-a-b-". An
# alignment is in one state at each step. It stays, moves to the next, or skips a blank between two different labels.
# alpha[t, s] is the log-probability of all alignments of the steps up to t that end in state s, and beta[s] that of all
# ways to finish from there. Each row is shifted so that its largest entry is 0, which keeps float32 accurate however
# long the sequence is. Rows have a margin of -inf at both ends, so the loops over the states have no special cases.

cdef enum:
    MARGIN = 2  # the furthest move, in states
    WORK_ROWS = 3  # beside alpha's: the skips, and two rows for beta

cdef struct Sample:
    real* steps  # the log-probabilities, with `classes` for each step
    const Py_ssize_t* labels
    Py_ssize_t length, classes, states, blank


cdef inline Py_ssize_t class_of(const Sample* sample, Py_ssize_t state) noexcept nogil:
    return sample.labels[state // 2] if state % 2 else sample.blank


cdef void add_moves(
    const real* row, Py_ssize_t direction, const real* skips, real* out, Py_ssize_t states
) noexcept nogil:
    """For each state, the log of the summed probabilities of itself and of the next two in `direction`."""
    cdef Py_ssize_t s
    cdef real stay, move, skip, top
    for s in range(states):
        stay, move, skip = row[s], row[s + direction], row[s + 2 * direction] + skips[s]
        top = max(max(stay, move), skip)
        top = ZERO if top == -INF else top
        out[s] = top + log(exp_negative(stay - top) + exp_negative(move - top) + exp_negative(skip - top))


cdef real shift_to_zero(real* row, Py_ssize_t states) noexcept nogil:
    """Subtract the largest entry, and return it."""
    cdef Py_ssize_t s
    cdef real top = -INF
    for s in range(states):
        top = max(top, row[s])
    if top > -INF:
        for s in range(states):
            row[s] -= top
    return top if top > -INF else ZERO


cdef inline real add_step(const Sample* sample, Py_ssize_t t, real* row) noexcept nogil:
    """Add each state's log-probability at step t, and shift the row."""
    cdef const real* step = sample.steps + t * sample.classes
    cdef Py_ssize_t k
    for k in range(sample.states // 2):
        row[2 * k] += step[sample.blank]
        row[2 * k + 1] += step[sample.labels[k]]
    row[sample.states - 1] += step[sample.blank]
    return shift_to_zero(row, sample.states)


cdef double sweep_forward(const Sample* sample, const real* skips, real* alpha, Py_ssize_t width) noexcept nogil:
    """Return the loss. `alpha` has a row before its first, in which every alignment is in state 0."""
    cdef double total = 0
    cdef real* row = alpha - width
    cdef real last
    cdef Py_ssize_t t
    row[0] = ZERO
    for t in range(sample.length):
        add_moves(row, -1, skips, row + width, sample.states)
        row += width
        total += add_step(sample, t, row)
    add_moves(row + sample.states - 1, -1, skips, &last, 1)  # the last label or the last blank; skips[0] is -inf
    return -(total + last)


cdef void sweep_backward(
    const Sample* sample, const real* skips, real* alpha, real* beta, Py_ssize_t width, real factor
) noexcept nogil:
    """Replace each step's log-probabilities by the gradient: the softmax, less the chance of being in each class."""
    cdef Py_ssize_t states = sample.states, t, s
    cdef real* ahead = beta + width
    cdef real* chances
    cdef real* step
    cdef real share
    for s in range(max(states - 2, 0), states):
        beta[s] = ZERO
    for t in range(sample.length - 1, -1, -1):
        chances, step = alpha + t * width, sample.steps + t * sample.classes
        for s in range(states):
            chances[s] += beta[s]
            ahead[s] = beta[s]
        add_step(sample, t, ahead)
        add_moves(ahead, 1, skips + MARGIN, beta, states)
        shift_to_zero(chances, states)
        for s in range(states):
            chances[s] = exp_negative(chances[s])
        share = <real>(factor / row_sum(chances, states))
        for s in range(sample.classes):
            step[s] = factor * exp_negative(step[s])
        for s in range(states):
            step[class_of(sample, s)] -= share * chances[s]


cdef double align(Sample sample, Py_ssize_t all_steps, real factor, bint backward, real* work) noexcept nogil:
    """The loss of one sample. With `backward`, its log-probabilities become `factor` times the gradient."""
    cdef Py_ssize_t width = sample.states + 2 * MARGIN, done = 0, s
    cdef real* skips = work + MARGIN  # 0 for a state that can be reached by skipping, and otherwise -inf
    cdef real* alpha = skips + (WORK_ROWS + 1) * width
    cdef unsigned state = flush_denormals()
    for s in range((WORK_ROWS + 1 + sample.length) * width):
        work[s] = -INF
    for s in range(1, sample.states // 2):
        if sample.labels[s] != sample.labels[s - 1]:
            skips[2 * s + 1] = ZERO
    cdef double loss = sweep_forward(&sample, skips, alpha, width)
    if backward:
        if loss != INF:
            sweep_backward(&sample, skips, alpha, skips + width, width, factor)
            done = sample.length
        memset(sample.steps + done * sample.classes, 0, (all_steps - done) * sample.classes * sizeof(real))
    restore_denormals(state)
    return loss


def ctc(
    real[:, :, ::1] x, const Py_ssize_t[::1] lengths, const Py_ssize_t[:, ::1] labels, const Py_ssize_t[::1] counts,
    Py_ssize_t blank, const double[::1] factors, bint zero_infinity, bint backward
):
    """The sum of `factors` times the losses of log-probabilities (N, T, C).

    Sample i has `lengths[i]` steps and `counts[i]` labels. With `backward`, x becomes the gradient of its scores.
    """
    cdef Py_ssize_t samples = x.shape[0], steps = x.shape[1], classes = x.shape[2], most = 0, i, k
    require(samples == lengths.shape[0] == labels.shape[0] == counts.shape[0] == factors.shape[0])
    require(0 <= blank < classes and steps > 0 and labels.shape[1] > 0)
    for i in range(samples):
        require(0 <= lengths[i] <= steps and 0 <= counts[i] <= labels.shape[1])
        most = max(most, counts[i])
        for k in range(counts[i]):
            require(0 <= labels[i, k] < classes)
    cdef Py_ssize_t work_size = (WORK_ROWS + 1 + steps) * (2 * most + 1 + 2 * MARGIN)
    # A state costs three exponentials and a logarithm, or as much as a few dozen additions.
    cdef int threads = min(threads_for(samples * (32.0 * work_size + steps * classes)), max(samples, 1)), thread
    cdef double* losses = <double*>acquire(samples + threads * work_size, sizeof(double))
    cdef double total = 0
    for thread in prange(threads, nogil=True, num_threads=threads):
        for i in range(samples * thread // threads, samples * (thread + 1) // threads):
            losses[i] = align(
                Sample(&x[i, 0, 0], &labels[i, 0], lengths[i], classes, 2 * counts[i] + 1, blank), steps,
                <real>factors[i], backward, <real*>(losses + samples + thread * work_size)
            )
    for i in range(samples):
        if losses[i] != INF or not zero_infinity:
            total += factors[i] * losses[i]
    release(losses)
    return total
