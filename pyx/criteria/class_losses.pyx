"""Losses over class labels. Labels count from 0 here, and -1 marks a sample that is ignored.

The likelihoods take a dense array whose second axis is the classes, with the labels in its memory order.
"""

cimport numpy as cnp
from cython.parallel cimport prange

from ..arrays cimport empty_like
from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport require, scratch
from .reduction cimport row_sum
from .simd cimport INF, ONE, TWO, ZERO, real
from .softmax cimport softmax_folded
from .views cimport folded

cnp.import_array()

ctypedef fused label:
    long long
    double


cdef Py_ssize_t convert_labels(
    const label* labels, Py_ssize_t count, Py_ssize_t first, Py_ssize_t classes, double ignored, Py_ssize_t* out
) noexcept:
    cdef Py_ssize_t i
    for i in range(count):
        if labels[i] == ignored:
            out[i] = -1
        elif first <= labels[i] < first + classes and <Py_ssize_t>labels[i] == labels[i]:
            out[i] = <Py_ssize_t>labels[i] - first
        else:
            return i
    return -1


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
) except -1e308:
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
    """The total over `divisor` or, if that is 0, over the sum of the labels' weights."""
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


cdef void spread_shares(
    const Py_ssize_t* labels, const real* shares, Py_ssize_t classes, Py_ssize_t inner, bint through_softmax, real* dx
) noexcept nogil:
    """One outer position. If `through_softmax`, dx holds the probabilities."""
    cdef Py_ssize_t c, j
    cdef real share = shares[0]
    if not through_softmax or (inner == 1 and labels[0] < 0):
        for j in range(classes * inner):
            dx[j] = ZERO
    elif inner == 1:
        for c in range(classes):
            dx[c] *= share
    else:
        for c in range(classes):
            for j in range(inner):
                dx[c * inner + j] = ZERO if shares[j] == ZERO else dx[c * inner + j] * shares[j]
    for j in range(inner):
        if labels[j] >= 0:
            dx[labels[j] * inner + j] -= shares[j]


def likelihood_gradient(
    input, const Py_ssize_t[::1] labels, const real[::1] weights, double divisor, bint through_softmax
):
    """The gradient of the negative log likelihood of the input or, if `through_softmax`, of its log-softmax."""
    result = empty_like(<cnp.ndarray?>input)
    cdef const real[:, :, ::1] x = folded(input, 1, False)
    cdef real[:, :, ::1] dx = folded(result, 1, True)
    cdef double weight = total_weight(x, labels, weights)
    cdef Py_ssize_t outer = x.shape[0], classes = x.shape[1], inner = x.shape[2], i, j
    cdef real factor = 1 / (divisor or weight or 1)
    cdef bint weighted = weights is not None
    if outer * classes * inner == 0:
        return result
    cdef int threads = threads_for(outer * classes * inner)
    cdef real* shares = scratch(outer * inner)
    with nogil:
        if through_softmax:
            softmax_folded(&x[0, 0, 0], &dx[0, 0, 0], outer, classes, inner, False)
        for j in range(outer * inner):
            shares[j] = ZERO if labels[j] < 0 else factor * weights[labels[j]] if weighted else factor
        if threads == 1:
            for i in range(outer):
                spread_shares(&labels[i * inner], shares + i * inner, classes, inner, through_softmax, &dx[i, 0, 0])
        else:
            for i in prange(outer, schedule="static", num_threads=threads):
                spread_shares(&labels[i * inner], shares + i * inner, classes, inner, through_softmax, &dx[i, 0, 0])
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
    Py_ssize_t classes, most_labels
    const real* weights
    real margin, factor
    bint squared


cdef double sample_hinges(
    const Hinge* hinge, const real* x, const Py_ssize_t* labels, real* dx, real* rivals
) noexcept nogil:
    """The loss of one sample or, given `dx`, its gradient. `rivals` is scratch memory for two rows."""
    cdef Py_ssize_t classes = hinge.classes, count = 0, k, j
    cdef real* terms = rivals + classes
    cdef real lead, excess, share
    cdef double loss = 0
    for j in range(classes):
        rivals[j] = x[j]
    for j in range(classes if dx else 0):
        dx[j] = ZERO
    while count < hinge.most_labels and labels[count] >= 0:
        rivals[labels[count]] = -INF
        count += 1
    for k in range(count):
        lead = hinge.margin - x[labels[k]]
        share = hinge.factor * hinge.weights[labels[k]] if hinge.weights else hinge.factor
        for j in range(classes):
            excess = lead + rivals[j]
            terms[j] = ZERO if excess < ZERO else excess
        if not dx:
            for j in range(classes if hinge.squared else 0):
                terms[j] *= terms[j]
            loss += share * row_sum(terms, classes)
            continue
        for j in range(classes):
            terms[j] = TWO * terms[j] if hinge.squared else ONE if terms[j] > ZERO else terms[j]
            dx[j] += share * terms[j]
        dx[labels[k]] -= <real>(share * row_sum(terms, classes))
    return loss


def hinges(
    const real[:, ::1] x, const Py_ssize_t[:, ::1] labels, const real[::1] weights, real margin, bint squared,
    real factor, real[:, ::1] dx
):
    """`factor` times the sum of max(0, margin - x[label] + x[other]) or, if `dx` is not None, its gradient.

    The labels of a sample end at the first -1.
    """
    cdef Py_ssize_t rows = x.shape[0], classes = x.shape[1], i, k
    cdef Hinge hinge = Hinge(classes, labels.shape[1], NULL, margin, factor, squared)
    cdef bint backward = dx is not None
    require(labels.shape[0] == rows and (weights is None or weights.shape[0] == classes))
    require(not backward or dx.shape[0] == rows and dx.shape[1] == classes)
    for i in range(rows):
        for k in range(labels.shape[1]):
            if labels[i, k] < 0:
                break
            require(labels[i, k] < classes)
    if rows == 0 or classes == 0:
        return 0.0
    if weights is not None:
        hinge.weights = &weights[0]
    cdef int threads = threads_for(4 * rows * classes), thread
    cdef double* losses = <double*>acquire(rows + 2 * threads * classes, sizeof(double))
    cdef double loss = 0
    for thread in prange(threads, nogil=True, num_threads=threads):
        for i in range(rows * thread // threads, rows * (thread + 1) // threads):
            losses[i] = sample_hinges(
                &hinge, &x[i, 0], <Py_ssize_t*>labels._data + i * hinge.most_labels, &dx[i, 0] if backward else NULL,
                <real*>(losses + rows + 2 * thread * classes),
            )
    for i in range(rows):
        loss += losses[i]
    release(losses)
    return loss
