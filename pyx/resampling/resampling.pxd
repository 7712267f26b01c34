from .simd cimport real, real_bits

cdef struct Tap:  # one term of a target's weighted sum
    Py_ssize_t source
    real weight

cdef struct Target:
    Tap* taps
    Py_ssize_t count
    Py_ssize_t run  # this many targets, from here on, have the same taps, each moved on by one

# A sparse matrix from `sources` elements to `length`, stored by rows.
cdef struct Table:
    Py_ssize_t sources, length, most_taps
    Target* targets
    # The same taps as (most_taps, length + LANES), filled up with weights of zero; NULL where that would be wasteful.
    real_bits* positions
    real* weights


cdef class Map:
    cdef Table table  # valid, and never changed, for as long as the Map lives
    cdef Tap* taps
    cdef int lay_side_by_side(self) except -1


# From x of (batch, frames.sources, lines.sources, columns.sources, inner) to y of the tables' lengths, both in C order.
# NULL stands for an axis of one element. It is re-entrant, and fails only for lack of memory.
cdef int apply_maps(
    const Table* frames, const Table* lines, const Table* columns, const real* x, real* y, Py_ssize_t batch,
    Py_ssize_t inner
) except -1 nogil
