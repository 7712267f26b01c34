"""Losses over class labels. Labels count from 0 here, and -1 marks a sample that is ignored."""

from cython.parallel cimport prange

from ..threads cimport threads_for
from .common cimport require
from .simd cimport ONE, ZERO, real
from .softmax cimport softmax_folded

ctypedef fused label:
    long long
    double


def check_labels(const label[:] labels, Py_ssize_t first, Py_ssize_t classes, double ignored, Py_ssize_t[::1] out):
    """Fill `out` with the labels counted from 0. Return the position of the first bad label, or -1."""
    cdef Py_ssize_t i
    require(out.shape[0] == labels.shape[0])
    for i in range(labels.shape[0]):
        if labels[i] == ignored:
            out[i] = -1
        elif first <= labels[i] < first + classes and <Py_ssize_t>labels[i] == labels[i]:
            out[i] = <Py_ssize_t>labels[i] - first
        else:
            return i
    return -1


cdef double total_weight(const real[:, ::1] x, const Py_ssize_t[::1] labels, const real[::1] weights) except -1e308:
    cdef Py_ssize_t i
    cdef double total = 0
    require(labels.shape[0] == x.shape[0] and (weights is None or weights.shape[0] == x.shape[1]))
    for i in range(labels.shape[0]):
        require(labels[i] < x.shape[1])
        if labels[i] >= 0:
            total += ONE if weights is None else weights[labels[i]]
    return total


def negative_log_likelihood(const real[:, ::1] x, const Py_ssize_t[::1] labels, const real[::1] weights, bint average):
    cdef double weight = total_weight(x, labels, weights), loss = 0
    cdef Py_ssize_t i
    for i in range(labels.shape[0]):
        if labels[i] >= 0:
            loss -= x[i, labels[i]] * (ONE if weights is None else weights[labels[i]])
    return loss / weight if average and weight else loss


def likelihood_gradient(
    const real[:, ::1] x, const Py_ssize_t[::1] labels, const real[::1] weights, bint average, bint through_softmax,
    real[:, ::1] dx
):
    """The gradient of the negative log likelihood of x or, if `through_softmax`, of its log-softmax."""
    cdef double weight = total_weight(x, labels, weights)
    cdef Py_ssize_t rows = x.shape[0], classes = x.shape[1], i, j
    cdef real factor = 1 / weight if average and weight else 1, share
    cdef bint weighted = weights is not None
    require(dx.shape[0] == rows and dx.shape[1] == classes)
    if rows == 0 or classes == 0:
        return
    with nogil:
        if through_softmax:
            softmax_folded(&x[0, 0], &dx[0, 0], rows, classes, 1, False)
        for i in prange(rows, schedule="static", num_threads=threads_for(rows * classes)):
            share = ZERO if labels[i] < 0 else factor * weights[labels[i]] if weighted else factor
            for j in range(classes):
                dx[i, j] = dx[i, j] * share if through_softmax and labels[i] >= 0 else ZERO
            if labels[i] >= 0:
                dx[i, labels[i]] -= share
