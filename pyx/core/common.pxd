# What nearly every kernel needs: integer helpers, the check of its arguments, and scratch memory.

from ..memory cimport acquire
from .simd cimport LANES, load, load_some, real, store, store_some, vec

cdef enum:
    # Outputs of this many bytes will not be in the cache when they are next read, so they are written past it.
    STREAMING_BYTES = 12 << 20
    # Streaming goes in pieces of this many elements, small enough for reads and writes to overlap.
    STREAMING_PIECE = 256


cdef inline Py_ssize_t ceil_div(Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    return (count + step - 1) // step


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    return ceil_div(count, step) * step


cdef inline int require(bint sizes_agree) except -1:
    """Loops run without bounds checks, so each `def` checks its arrays against one another first."""
    if not sizes_agree:
        raise ValueError("the sizes of the arrays do not agree with one another or with the layer's settings")
    return 0


cdef inline real* scratch(Py_ssize_t count) except NULL nogil:
    """Uninitialised memory from the pool, to be given back with memory.release."""
    return <real*>acquire(count, sizeof(real))


cdef inline vec load_up_to(const real* source, Py_ssize_t count) noexcept nogil:
    if count >= LANES:
        return load(source)
    return load_some(source, count)


cdef inline void store_up_to(real* target, vec v, Py_ssize_t count) noexcept nogil:
    if count >= LANES:
        store(target, v)
    else:
        store_some(target, v, count)
