"""The optimisers' steps, each one pass over the parameters, their gradient and the optimiser's own vectors."""

cimport numpy as cnp
from cython.parallel cimport prange

from ..threads cimport is_small, threads_for
from .common cimport ceil_div, require
from .simd cimport INF, ONE, ZERO, fabs, flush_denormals, real, restore_denormals, sqrt
from .views cimport span

cnp.import_array()

cdef enum:
    BLOCK = 1024
    MAX_VECTORS = 3
    MAX_SETTINGS = 8

# Updates `count` parameters. The gradient already includes the weight decay.
ctypedef void (*Rule)(
    real* x, const real* gradient, real** vectors, Py_ssize_t count, const real* settings
) noexcept nogil


cdef void descend(real* x, const real* gradient, real** vectors, Py_ssize_t count, const real* settings) noexcept nogil:
    """Its one vector, if there is any, holds a learning rate for each parameter."""
    cdef real rate = settings[0]
    cdef const real* rates = vectors[0]
    cdef Py_ssize_t i
    for i in range(count):
        x[i] -= rate * (gradient[i] * rates[i] if rates else gradient[i])


cdef void momentum(
    real* x, const real* gradient, real** vectors, Py_ssize_t count, const real* settings
) noexcept nogil:
    cdef real rate = settings[0], kept = settings[1], taken = settings[2], moved
    cdef bint nesterov = settings[3] != 0
    cdef real* velocity = vectors[0]
    cdef const real* rates = vectors[1]
    cdef Py_ssize_t i
    for i in range(count):
        moved = velocity[i] = kept * velocity[i] + taken * gradient[i]
        moved = gradient[i] + kept * moved if nesterov else moved
        x[i] -= rate * (moved * rates[i] if rates else moved)


cdef void adam(real* x, const real* gradient, real** vectors, Py_ssize_t count, const real* settings) noexcept nogil:
    cdef real rate = settings[0], mean_share = settings[1], square_share = settings[2], epsilon = settings[3], m, v
    cdef real shrinkage = settings[4]
    cdef real* mean = vectors[0]
    cdef real* square = vectors[1]
    cdef Py_ssize_t i
    for i in range(count):
        m = mean[i] = (ONE - mean_share) * mean[i] + mean_share * gradient[i]
        v = square[i] = (ONE - square_share) * square[i] + square_share * gradient[i] * gradient[i]
        x[i] -= rate * m / (sqrt(v) + epsilon) + shrinkage * x[i]


cdef void adamax(real* x, const real* gradient, real** vectors, Py_ssize_t count, const real* settings) noexcept nogil:
    cdef real rate = settings[0], mean_share = settings[1], kept = settings[2], epsilon = settings[3], m, u
    cdef real* mean = vectors[0]
    cdef real* peak = vectors[1]
    cdef Py_ssize_t i
    for i in range(count):
        m = mean[i] = (ONE - mean_share) * mean[i] + mean_share * gradient[i]
        u = peak[i] = max(kept * peak[i], fabs(gradient[i]) + epsilon)
        x[i] -= rate * (m / u)


cdef void rmsprop(real* x, const real* gradient, real** vectors, Py_ssize_t count, const real* settings) noexcept nogil:
    """Adagrad too, which keeps all of the sum and takes all of the new square."""
    cdef real rate = settings[0], kept = settings[1], taken = settings[2], epsilon = settings[3], v
    cdef real* square = vectors[0]
    cdef Py_ssize_t i
    for i in range(count):
        v = square[i] = kept * square[i] + taken * gradient[i] * gradient[i]
        x[i] -= rate * gradient[i] / (sqrt(v) + epsilon)


cdef void adadelta(
    real* x, const real* gradient, real** vectors, Py_ssize_t count, const real* settings
) noexcept nogil:
    cdef real rate = settings[0], share = settings[1], epsilon = settings[2], v, delta
    cdef real* square = vectors[0]
    cdef real* square_delta = vectors[1]
    cdef Py_ssize_t i
    for i in range(count):
        v = square[i] = (ONE - share) * square[i] + share * gradient[i] * gradient[i]
        delta = sqrt((square_delta[i] + epsilon) / (v + epsilon)) * gradient[i]
        square_delta[i] = (ONE - share) * square_delta[i] + share * delta * delta
        x[i] -= rate * delta


cdef void rprop(real* x, const real* gradient, real** vectors, Py_ssize_t count, const real* settings) noexcept nogil:
    cdef real rate = settings[0], growth = settings[1], shrinkage = settings[2]
    cdef real smallest = settings[3], largest = settings[4], sign, agreement, size
    cdef real* signs = vectors[0]
    cdef real* sizes = vectors[1]
    cdef Py_ssize_t i
    for i in range(count):
        sign = ONE if gradient[i] > ZERO else -ONE if gradient[i] < ZERO else gradient[i]
        agreement = sign * signs[i]
        size = sizes[i] * (growth if agreement > ZERO else shrinkage if agreement < ZERO else ONE)
        size = sizes[i] = max(min(size, largest), smallest)
        sign = signs[i] = ZERO if agreement < ZERO else sign
        x[i] -= rate * sign * size


cdef void asgd(real* x, const real* gradient, real** vectors, Py_ssize_t count, const real* settings) noexcept nogil:
    cdef real rate = settings[0], share = settings[1]
    cdef real* average = vectors[0]
    cdef Py_ssize_t i
    for i in range(count):
        x[i] -= rate * gradient[i]
        average[i] = x[i] if share == ONE else average[i] + share * (x[i] - average[i])


cdef void nag(real* x, const real* gradient, real** vectors, Py_ssize_t count, const real* settings) noexcept nogil:
    cdef real rate = settings[0], kept = settings[1], ahead = settings[2], change, moved
    cdef real* velocity = vectors[0]
    cdef const real* rates = vectors[1]
    cdef Py_ssize_t i
    for i in range(count):
        change = rate * (gradient[i] * rates[i] if rates else gradient[i])
        moved = velocity[i] = kept * velocity[i] - change
        x[i] += ahead * moved - change


cdef struct Step:
    Rule rule
    real* vectors[MAX_VECTORS]
    real settings[MAX_SETTINGS]
    real decay
    const real* decays


cdef int choose_rule(Step* step, str name) except -1:
    """Return how many vectors the rule cannot do without."""
    cdef int needed
    if name == "descend":
        step.rule, needed = descend, 0
    elif name == "momentum":
        step.rule, needed = momentum, 1
    elif name == "adam":
        step.rule, needed = adam, 2
    elif name == "adamax":
        step.rule, needed = adamax, 2
    elif name == "rmsprop":
        step.rule, needed = rmsprop, 1
    elif name == "adadelta":
        step.rule, needed = adadelta, 2
    elif name == "rprop":
        step.rule, needed = rprop, 2
    elif name == "asgd":
        step.rule, needed = asgd, 1
    elif name == "nag":
        step.rule, needed = nag, 1
    else:
        raise KeyError(name)
    return needed


cdef void update_block(const Step* step, real[::1] x, const real[::1] gradient, Py_ssize_t start) noexcept nogil:
    cdef real decayed[BLOCK]
    cdef real* vectors[MAX_VECTORS]
    cdef Py_ssize_t count = min(<Py_ssize_t>BLOCK, x.shape[0] - start), i
    cdef const real* slope = &gradient[start]
    cdef real* values = &x[start]
    # The averages of a gradient that has become 0 decay into denormals and stay there, which is slow.
    cdef unsigned state = flush_denormals()
    if step.decay or step.decays:
        for i in range(count):
            decayed[i] = slope[i] + values[i] * (step.decays[start + i] if step.decays else step.decay)
        slope = decayed
    for i in range(MAX_VECTORS):
        vectors[i] = step.vectors[i] + start if step.vectors[i] else NULL
    step.rule(values, slope, vectors, count, step.settings)
    restore_denormals(state)


cdef real[::1] flat(array, bint writing):
    require(cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray?>array))
    return span(array, writing)


def update(str rule, weights, slope, list vectors, tuple settings, real decay, const real[::1] decays):
    """One step of `rule`, with `decay`, or else `decays`, times the weights added to the slope."""
    cdef Step step
    cdef real[::1] x = flat(weights, True), vector
    cdef const real[::1] gradient = flat(slope, False)
    cdef Py_ssize_t size = x.shape[0], block, i
    require(choose_rule(&step, rule) <= len(vectors) <= MAX_VECTORS and len(settings) <= MAX_SETTINGS)
    require(gradient.shape[0] == size and (decays is None or decays.shape[0] == size))
    if size == 0:
        return
    step.decay, step.decays = decay, NULL
    if decays is not None:
        step.decays = &decays[0]
    for i in range(MAX_SETTINGS):
        step.settings[i] = settings[i] if i < len(settings) else 0
    for i in range(MAX_VECTORS):
        step.vectors[i] = NULL
        if i < len(vectors):
            vector = flat(vectors[i], True)
            require(vector.shape[0] == size)
            step.vectors[i] = &vector[0]
    if is_small(2 * size):  # even a team of one takes a microsecond to gather
        for block in range(ceil_div(size, BLOCK)):
            update_block(&step, x, gradient, block * BLOCK)
        return
    for block in prange(ceil_div(size, BLOCK), nogil=True, schedule="static", num_threads=threads_for(2 * size)):
        update_block(&step, x, gradient, block * BLOCK)


cdef int count_not_finite(const real* x, Py_ssize_t count) noexcept nogil:
    cdef int found = 0
    cdef Py_ssize_t i
    for i in range(count):
        found += not fabs(x[i]) < INF
    return found


def all_finite(values):
    cdef const real[::1] x = flat(values, False)
    cdef Py_ssize_t size = x.shape[0], found = 0, block
    if is_small(size):
        return size == 0 or count_not_finite(&x[0], size) == 0
    for block in prange(ceil_div(size, BLOCK), nogil=True, schedule="static", num_threads=threads_for(size // 2)):
        found += count_not_finite(&x[block * BLOCK], min(<Py_ssize_t>BLOCK, size - block * BLOCK))
    return found == 0
