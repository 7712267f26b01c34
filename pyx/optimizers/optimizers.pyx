"""The optimisers' steps, each one pass over the parameters, their gradient and the optimiser's own vectors.

A rule updates the parameters from `start` to `end`. Its `gradient` is that block's alone, counted from `start`, because
with weight decay it is a buffer on the stack. The meaning of its settings is the rule's own.
"""

cimport numpy as cnp
from cython.parallel cimport prange

from ..threads cimport is_small, task_size, threads_for
from .common cimport ceil_div, require
from .simd cimport INF, ONE, ZERO, fabs, flush_denormals, real, restore_denormals, sqrt
from .views cimport first_element, flat, readable, repays_views, writable

cnp.import_array()

cdef enum:
    BLOCK = 1024  # elements; the decayed gradient is still in the first cache when the rule reads it
    MAX_VECTORS = 2
    MAX_SETTINGS = 8

cdef enum Rule:
    DESCEND, MOMENTUM, ADAM, ADAMAX, RMSPROP, ADADELTA, RPROP, ASGD, NAG

# Each rule, and the number of vectors that it needs. One more holds a learning rate for each parameter.
cdef dict RULES = {
    "descend": (DESCEND, 0),
    "momentum": (MOMENTUM, 1),
    "adam": (ADAM, 2),
    "adamax": (ADAMAX, 2),
    "rmsprop": (RMSPROP, 1),
    "adadelta": (ADADELTA, 2),
    "rprop": (RPROP, 2),
    "asgd": (ASGD, 1),
    "nag": (NAG, 1),
}

cdef struct Step:
    Rule rule
    Py_ssize_t size
    real settings[MAX_SETTINGS]
    bint has_rates
    real decay
    const real* decays  # or NULL


cdef inline void descend(
    const Step* step, writable x, const real* gradient, writable rates, Py_ssize_t start,
    Py_ssize_t end
) noexcept nogil:
    cdef real rate = step.settings[0], g
    cdef bint has_rates = step.has_rates
    cdef Py_ssize_t i
    for i in range(start, end):
        g = gradient[i - start]
        x[i] -= rate * (g * rates[i] if has_rates else g)


cdef inline void momentum(
    const Step* step, writable x, const real* gradient, writable velocity, writable rates, Py_ssize_t start,
    Py_ssize_t end
) noexcept nogil:
    cdef real rate = step.settings[0], kept = step.settings[1], taken = step.settings[2], g, moved
    cdef bint nesterov = step.settings[3] != 0, has_rates = step.has_rates
    cdef Py_ssize_t i
    for i in range(start, end):
        g = gradient[i - start]
        moved = velocity[i] = kept * velocity[i] + taken * g
        moved = g + kept * moved if nesterov else moved
        x[i] -= rate * (moved * rates[i] if has_rates else moved)


cdef inline void adam(
    const Step* step, writable x, const real* gradient, writable mean, writable square, Py_ssize_t start,
    Py_ssize_t end
) noexcept nogil:
    cdef real rate = step.settings[0], mean_share = step.settings[1], square_share = step.settings[2]
    cdef real epsilon = step.settings[3], shrinkage = step.settings[4], g, m, v
    cdef Py_ssize_t i
    for i in range(start, end):
        g = gradient[i - start]
        m = mean[i] = (ONE - mean_share) * mean[i] + mean_share * g
        v = square[i] = (ONE - square_share) * square[i] + square_share * g * g
        x[i] -= rate * m / (sqrt(v) + epsilon) + shrinkage * x[i]


cdef inline void adamax(
    const Step* step, writable x, const real* gradient, writable mean, writable peak, Py_ssize_t start,
    Py_ssize_t end
) noexcept nogil:
    cdef real rate = step.settings[0], mean_share = step.settings[1], kept = step.settings[2]
    cdef real epsilon = step.settings[3], g, m, u
    cdef Py_ssize_t i
    for i in range(start, end):
        g = gradient[i - start]
        m = mean[i] = (ONE - mean_share) * mean[i] + mean_share * g
        u = peak[i] = max(kept * peak[i], fabs(g) + epsilon)
        x[i] -= rate * (m / u)


cdef inline void rmsprop(
    const Step* step, writable x, const real* gradient, writable square, Py_ssize_t start,
    Py_ssize_t end
) noexcept nogil:
    """Adagrad too, which keeps all of the sum and takes all of the new square."""
    cdef real rate = step.settings[0], kept = step.settings[1], taken = step.settings[2]
    cdef real epsilon = step.settings[3], g, v
    cdef Py_ssize_t i
    for i in range(start, end):
        g = gradient[i - start]
        v = square[i] = kept * square[i] + taken * g * g
        x[i] -= rate * g / (sqrt(v) + epsilon)


cdef inline void adadelta(
    const Step* step, writable x, const real* gradient, writable square, writable square_delta, Py_ssize_t start,
    Py_ssize_t end
) noexcept nogil:
    cdef real rate = step.settings[0], share = step.settings[1], epsilon = step.settings[2], g, v, delta
    cdef Py_ssize_t i
    for i in range(start, end):
        g = gradient[i - start]
        v = square[i] = (ONE - share) * square[i] + share * g * g
        delta = sqrt((square_delta[i] + epsilon) / (v + epsilon)) * g
        square_delta[i] = (ONE - share) * square_delta[i] + share * delta * delta
        x[i] -= rate * delta


cdef inline void rprop(
    const Step* step, writable x, const real* gradient, writable signs, writable sizes, Py_ssize_t start,
    Py_ssize_t end
) noexcept nogil:
    cdef real rate = step.settings[0], growth = step.settings[1], shrinkage = step.settings[2]
    cdef real smallest = step.settings[3], largest = step.settings[4], g, sign, agreement, size
    cdef Py_ssize_t i
    for i in range(start, end):
        g = gradient[i - start]
        sign = ONE if g > ZERO else -ONE if g < ZERO else g
        agreement = sign * signs[i]
        size = sizes[i] * (growth if agreement > ZERO else shrinkage if agreement < ZERO else ONE)
        size = sizes[i] = max(min(size, largest), smallest)
        sign = signs[i] = ZERO if agreement < ZERO else sign
        x[i] -= rate * sign * size


cdef inline void asgd(
    const Step* step, writable x, const real* gradient, writable average, Py_ssize_t start,
    Py_ssize_t end
) noexcept nogil:
    cdef real rate = step.settings[0], share = step.settings[1], g
    cdef Py_ssize_t i
    for i in range(start, end):
        g = gradient[i - start]
        x[i] -= rate * g
        average[i] = x[i] if share == ONE else average[i] + share * (x[i] - average[i])


cdef inline void nag(
    const Step* step, writable x, const real* gradient, writable velocity, writable rates, Py_ssize_t start,
    Py_ssize_t end
) noexcept nogil:
    cdef real rate = step.settings[0], kept = step.settings[1], ahead = step.settings[2], g, change, moved
    cdef bint has_rates = step.has_rates
    cdef Py_ssize_t i
    for i in range(start, end):
        g = gradient[i - start]
        change = rate * (g * rates[i] if has_rates else g)
        moved = velocity[i] = kept * velocity[i] - change
        x[i] += ahead * moved - change


cdef inline void apply_rule(
    const Step* step, writable x, const real* gradient, writable first, writable second, Py_ssize_t start,
    Py_ssize_t end
) noexcept nogil:
    if step.rule == DESCEND:
        descend(step, x, gradient, first, start, end)
    elif step.rule == MOMENTUM:
        momentum(step, x, gradient, first, second, start, end)
    elif step.rule == ADAM:
        adam(step, x, gradient, first, second, start, end)
    elif step.rule == ADAMAX:
        adamax(step, x, gradient, first, second, start, end)
    elif step.rule == RMSPROP:
        rmsprop(step, x, gradient, first, start, end)
    elif step.rule == ADADELTA:
        adadelta(step, x, gradient, first, second, start, end)
    elif step.rule == RPROP:
        rprop(step, x, gradient, first, second, start, end)
    elif step.rule == ASGD:
        asgd(step, x, gradient, first, start, end)
    else:
        nag(step, x, gradient, first, second, start, end)


cdef void update_blocks(
    const Step* step, writable x, readable gradient, writable first, writable second, int thread, int threads
) noexcept nogil:
    cdef real decayed[BLOCK]
    cdef const real* slope
    cdef Py_ssize_t block_size = task_size(BLOCK, step.size), blocks = ceil_div(step.size, block_size)
    cdef Py_ssize_t block, start, end, i
    # The averages of a gradient that has become 0 decay into denormals and stay there, which is slow.
    cdef unsigned state = flush_denormals()
    for block in range(blocks * thread // threads, blocks * (thread + 1) // threads):
        start, end = block * block_size, min((block + 1) * block_size, step.size)
        slope = &gradient[start]
        if step.decay or step.decays:
            for i in range(start, end):
                decayed[i - start] = gradient[i] + x[i] * (step.decays[i] if step.decays else step.decay)
            slope = decayed
        apply_rule(step, x, slope, first, second, start, end)
    restore_denormals(state)


cdef void update_all(const Step* step, writable x, readable gradient, writable first, writable second) noexcept:
    if is_small(2 * step.size):  # even a team of one takes a microsecond to gather
        update_blocks(step, x, gradient, first, second, 0, 1)
        return
    cdef int threads = threads_for(2 * step.size), thread
    for thread in prange(threads, nogil=True, num_threads=threads):
        update_blocks(step, x, gradient, first, second, thread, threads)


cdef real* checked_start(array, Py_ssize_t size, bint writing) except NULL:
    require(cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray?>array) and cnp.PyArray_SIZE(array) == size)
    return first_element(array, writing)


def update(str rule, cnp.ndarray weights not None, slope, list vectors, tuple settings, real decay, decays):
    """One step of `rule`, with `decay`, or else `decays`, times the weights added to the slope."""
    cdef Step step
    cdef Py_ssize_t size = cnp.PyArray_SIZE(weights), needed, i
    cdef const real[::1] gradient_view
    step.rule, needed = <tuple>RULES[rule]
    require(needed <= len(vectors) <= MAX_VECTORS and len(settings) <= MAX_SETTINGS)
    step.size, step.has_rates, step.decay, step.decays = size, len(vectors) > needed, decay, NULL
    if decays is not None:
        step.decays = checked_start(decays, size, False)
    for i in range(MAX_SETTINGS):
        step.settings[i] = settings[i] if i < len(settings) else 0
    # The weights stand in for vectors that the rule does not have.
    first_array = vectors[0] if len(vectors) > 0 else weights
    second_array = vectors[1] if len(vectors) > 1 else weights
    cdef real* x = checked_start(weights, size, True)
    cdef const real* gradient = checked_start(slope, size, False)
    cdef real* first = checked_start(first_array, size, True)
    cdef real* second = checked_start(second_array, size, True)
    if repays_views(size):
        gradient_view = flat(slope, False)
        update_all(&step, flat(weights, True), gradient_view, flat(first_array, True), flat(second_array, True))
    else:
        update_all(&step, x, gradient, first, second)


cdef inline int count_not_finite(const real[::1] x, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef int found = 0
    cdef Py_ssize_t i
    for i in range(start, end):
        found += not fabs(x[i]) < INF
    return found


def all_finite(values):
    cdef const real[::1] x = flat(values, False)
    cdef Py_ssize_t size = x.shape[0], step = task_size(BLOCK, size), found = 0, start
    if is_small(size):
        return count_not_finite(x, 0, size) == 0
    for start in prange(0, size, step, nogil=True, schedule="static", num_threads=threads_for(size // 2)):
        found += count_not_finite(x, start, min(start + step, size))
    return found == 0
