"""The backward pass of adding one number to each plane."""

from cython.parallel cimport prange

from ..threads cimport threads_for
from .common cimport require
from .reduction cimport row_sum
from .simd cimport real


def copy_and_sum(const real[:, :, ::1] dy, real[:, :, ::1] dx, real[:, ::1] sums):
    """dx = dy and sums = dy.sum(axis=2), reading memory once."""
    cdef Py_ssize_t outer = dy.shape[0], channels = dy.shape[1], inner = dy.shape[2], plane, n, c, i
    require(dx.shape[0] == outer == sums.shape[0] and dx.shape[1] == channels == sums.shape[1])
    require(dx.shape[2] == inner > 0)
    cdef int threads = threads_for(outer * channels * inner)
    for plane in prange(outer * channels, nogil=True, schedule="static", num_threads=threads):
        n, c = plane // channels, plane % channels
        for i in range(inner):
            dx[n, c, i] = dy[n, c, i]
        sums[n, c] = <real>row_sum(&dy[n, c, 0], inner)
