"""Losses over class labels. Labels count from 0 here, and -1 marks a sample that is ignored.

The likelihoods take a dense array whose second axis is the classes, with the labels in its memory order.
"""

cimport numpy as cnp
from cython.parallel cimport prange
from libc.string cimport memset

from ..arrays cimport empty_like, is_dense
from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport require, scratch
from .elementary cimport exp_negative, log
from .reduction cimport row_sum
from .simd cimport INF, ONE, TWO, ZERO, flush_denormals, real, restore_denormals
from .softmax cimport softmax_folded
from .views cimport first_element, folded

cnp.import_array()

include "ctc.pxi"

ctypedef fused label:
    long long
    double


cdef Py_ssize_t convert_labels(
    const label* labels, Py_ssize_t count, Py_ssize_t first, Py_ssize_t classes, double ignored, Py_ssize_t* out
) noexcept:
    """The loop has no branch, so that it vectorises: a batch of maps has a label for every pixel."""
    cdef Py_ssize_t bad = count, index, i
    cdef label value
    for i in range(count):
        value = labels[i]
        # NaN and huge values cannot be cast, so whatever is out of range becomes one less than the first label.
        index = <Py_ssize_t>(value if (first <= value) & (value < first + classes) else first - 1)
        out[i] = -1 if value == ignored else index - first
        bad = min(bad, count if (value == ignored) | ((index == value) & (index >= first)) else i)
    return bad if bad < count else -1


def check_labels(cnp.ndarray labels not None, Py_ssize_t first, Py_ssize_t classes, double ignored):
    """The labels, of int64 or float64 in C order, counted from 0; and the position of the first bad one, or -1."""
    cdef bint is_whole = cnp.PyArray_ISSIGNED(labels)
    require(cnp.PyArray_ISCARRAY_RO(labels) and cnp.PyArray_ITEMSIZE(labels) == 8)
    cdef cnp.ndarray indices = cnp.PyArray_EMPTY(labels.ndim, labels.shape, cnp.NPY_INTP, False)
    cdef Py_ssize_t* out = <Py_ssize_t*>indices.data
    cdef Py_ssize_t count = cnp.PyArray_SIZE(labels)
    if is_whole:
        return indices, convert_labels(<const long long*>labels.data, count, first, classes, ignored, out)
    return indices, convert_labels(<const double*>labels.data, count, first, classes, ignored, out)


cdef double total_weight(
    const real[:, :, ::1] x, const Py_ssize_t[::1] labels, const real[::1] weights
) except? -1:
    """Check the labels against x, and add up the weights of those that are not ignored."""
    cdef Py_ssize_t highest = -1, counted = 0, i
    cdef double total = 0
    require(labels.shape[0] == x.shape[0] * x.shape[2] and (weights is None or weights.shape[0] == x.shape[1]))
    for i in range(labels.shape[0]):
        highest = max(highest, labels[i])
        counted += labels[i] >= 0
    require(highest < x.shape[1])
    if weights is None:
        return counted
    for i in range(labels.shape[0]):
        if labels[i] >= 0:
            total += weights[labels[i]]
    return total


def negative_log_likelihood(input, const Py_ssize_t[::1] labels, const real[::1] weights, double divisor):
    """The sum of the losses, divided by `divisor` or, if that is 0, by the sum of the labels' weights."""
    cdef const real[:, :, ::1] x = folded(<cnp.ndarray?>input, 1, False)
    cdef double weight = total_weight(x, labels, weights), loss = 0
    cdef Py_ssize_t inner = x.shape[2], chosen, i, j
    cdef bint weighted = weights is not None
    for i in range(x.shape[0]):
        for j in range(inner):
            chosen = labels[i * inner + j]
            if chosen >= 0:
                loss -= x[i, chosen, j] * weights[chosen] if weighted else x[i, chosen, j]
    return loss / (divisor or weight or 1)


cdef inline void scale_row(real* row, Py_ssize_t count, real factor) noexcept nogil:
    """row *= factor, on a pointer: the compiler cannot know that a view's middle axis is contiguous here."""
    cdef Py_ssize_t i
    for i in range(count):
        row[i] *= factor


cdef void spread_shares(
    const Py_ssize_t[::1] labels, const real* shares, bint through_softmax, real[:, :, ::1] dx, Py_ssize_t first,
    Py_ssize_t end
) noexcept nogil:
    """Write the gradient of the samples from `first` to `end`.

    `shares` has the weight of each label in the loss. If `through_softmax`, dx holds the probabilities to begin with.
    """
    cdef Py_ssize_t classes = dx.shape[1], inner = dx.shape[2], i, at, c, j
    cdef real share
    cdef unsigned state = flush_denormals()  # a confident model's other probabilities are that small
    for i in range(first, end):
        at = i * inner
        if not through_softmax or (inner == 1 and labels[i] < 0):
            memset(&dx[i, 0, 0], 0, classes * inner * sizeof(real))
        elif inner == 1:
            scale_row(&dx[i, 0, 0], classes, shares[i])
        else:
            for c in range(classes):
                for j in range(inner):
                    share = shares[at + j]
                    dx[i, c, j] = ZERO if share == ZERO else dx[i, c, j] * share
        for j in range(inner):
            if labels[at + j] >= 0:
                dx[i, labels[at + j], j] -= shares[at + j]
    restore_denormals(state)


def likelihood_gradient(
    input, const Py_ssize_t[::1] labels, const real[::1] weights, double divisor, bint through_softmax
):
    """The gradient of the negative log likelihood of the input or, if `through_softmax`, of its log-softmax."""
    require(is_dense(<cnp.ndarray?>input))
    result = empty_like(input)
    cdef const real* x = first_element(input, False)
    cdef real[:, :, ::1] dx = folded(result, 1, True)
    cdef double weight = total_weight(dx, labels, weights)
    cdef Py_ssize_t outer = dx.shape[0], classes = dx.shape[1], inner = dx.shape[2], j
    cdef real factor = 1 / (divisor or weight or 1)
    cdef bint weighted = weights is not None
    if outer * classes * inner == 0:
        return result
    cdef int threads = threads_for(outer * classes * inner), thread
    cdef real* shares = scratch(outer * inner)
    with nogil:
        if through_softmax:
            softmax_folded(x, &dx[0, 0, 0], outer, classes, inner, False)
        for j in range(outer * inner):
            shares[j] = ZERO if labels[j] < 0 else factor * weights[labels[j]] if weighted else factor
        if threads == 1:
            spread_shares(labels, shares, through_softmax, dx, 0, outer)
        else:
            for thread in prange(threads, num_threads=threads):
                spread_shares(
                    labels, shares, through_softmax, dx, outer * thread // threads, outer * (thread + 1) // threads
                )
    release(shares)
    return result


def count_hits(scores, const Py_ssize_t[::1] labels, Py_ssize_t k):
    """How many labels are among the `k` highest of their scores, and how many count at all.

    The first of equal scores ranks highest, and NaN above any number, but it is never a hit.
    """
    cdef const real[:, :, ::1] x = folded(<cnp.ndarray?>scores, 1, False)
    cdef Py_ssize_t counted = <Py_ssize_t>total_weight(x, labels, None), hits = 0, i, c
    cdef int ahead
    cdef real own
    require(x.shape[2] == 1)
    for i in range(x.shape[0]):
        if labels[i] >= 0:
            own, ahead = x[i, labels[i], 0], 0
            for c in range(x.shape[1]):
                ahead += (not x[i, c, 0] <= own) | ((x[i, c, 0] == own) & (c < labels[i]))
            hits += ahead < k and own == own
    return hits, counted


cdef struct Hinge:
    real margin, factor
    bint squared, backward


cdef inline double sample_hinges(
    Hinge hinge, const real[:, ::1] x, const Py_ssize_t[:, ::1] labels, const real[::1] weights, real[:, ::1] dx,
    Py_ssize_t i, real* rivals
) noexcept nogil:
    """Return the loss of sample i, or write its gradient. `rivals` is scratch memory for two rows."""
    cdef Py_ssize_t classes = x.shape[1], count = 0, chosen, k, j
    cdef real* terms = rivals + classes
    cdef real lead, excess, share
    cdef double loss = 0
    for j in range(classes):
        rivals[j] = x[i, j]
    if hinge.backward:
        for j in range(classes):
            dx[i, j] = ZERO
    while count < labels.shape[1] and labels[i, count] >= 0:
        rivals[labels[i, count]] = -INF  # a right class is no rival
        count += 1
    for k in range(count):
        chosen = labels[i, k]
        lead = hinge.margin - x[i, chosen]
        share = hinge.factor if weights is None else hinge.factor * weights[chosen]
        for j in range(classes):
            excess = lead + rivals[j]
            terms[j] = ZERO if excess < ZERO else excess
        if hinge.backward:
            for j in range(classes):
                terms[j] = TWO * terms[j] if hinge.squared else ONE if terms[j] > ZERO else terms[j]
                dx[i, j] += share * terms[j]
            dx[i, chosen] -= <real>(share * row_sum(terms, classes))
        else:
            if hinge.squared:
                for j in range(classes):
                    terms[j] *= terms[j]
            loss += share * row_sum(terms, classes)
    return loss


def hinges(
    const real[:, ::1] x, const Py_ssize_t[:, ::1] labels, const real[::1] weights, real margin, bint squared,
    real factor, real[:, ::1] dx
):
    """`factor` times the sum of max(0, margin - x[label] + x[other]) or, if `dx` is not None, its gradient.

    The labels of a sample end at the first -1.
    """
    cdef Py_ssize_t rows = x.shape[0], classes = x.shape[1], i, k
    cdef Hinge hinge = Hinge(margin, factor, squared, dx is not None)
    require(labels.shape[0] == rows and (weights is None or weights.shape[0] == classes))
    require(dx is None or dx.shape[0] == rows and dx.shape[1] == classes)
    for i in range(rows):
        for k in range(labels.shape[1]):
            if labels[i, k] < 0:
                break
            require(labels[i, k] < classes)
    if rows == 0 or classes == 0:
        return 0.0
    cdef int threads = threads_for(4 * rows * classes), thread
    cdef double* losses = <double*>acquire(rows + 2 * threads * classes, sizeof(double))
    cdef double loss = 0
    for thread in prange(threads, nogil=True, num_threads=threads):
        for i in range(rows * thread // threads, rows * (thread + 1) // threads):
            losses[i] = sample_hinges(hinge, x, labels, weights, dx, i, <real*>(losses + rows + 2 * thread * classes))
    for i in range(rows):
        loss += losses[i]
    release(losses)
    return loss
