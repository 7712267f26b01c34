"""Normalisation within each sample: of rows (layer and RMS normalisation), and of groups of channels.

Means are taken about a first element, so a large offset does not cancel and a constant gives exactly zero. The
parameters' gradients come out as partial sums, cut by shape, for the caller to add up.
"""

from cython.parallel cimport prange

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport load_up_to, require, round_up, scratch
from .reduction cimport row_sum
from .simd cimport LANES, ONE, ZERO, flush_denormals, lane_sum, load, real, restore_denormals, splat, sqrt, store, vec
from .views cimport flat, readable, writable

cdef enum:
    STRETCH = 64  # terms that are added in `real` before their total goes into a double: the error grows with it

include "row_norm.pxi"
include "group_norm.pxi"
