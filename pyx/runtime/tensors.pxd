cimport cython
cimport numpy as cnp

from .arrays cimport MAX_RANK

cdef enum:
    MAX_WALK_RANK = 32  # more axes than this that do not merge would hold over 2**32 elements

# A place in one of a program's buffers, which may be elsewhere at each run. Buffer 0 is the whole address space.
cdef struct Address:
    Py_ssize_t buffer, offset

# The way through a tensor, with the innermost axis first and adjoining axes merged. Steps are in elements.
cdef struct Walk:
    Address start
    int rank
    Py_ssize_t sizes[MAX_WALK_RANK]
    Py_ssize_t steps[MAX_WALK_RANK]

cdef struct Cursor:  # a place on a walk
    Py_ssize_t at
    Py_ssize_t index[MAX_WALK_RANK]


@cython.final
cdef class Tensor:
    cdef Address start
    cdef Py_ssize_t sizes[MAX_RANK]
    cdef Py_ssize_t steps[MAX_RANK]
    cdef readonly int ndim
    cdef readonly Py_ssize_t size
    cdef readonly cnp.dtype dtype
    cdef readonly object owner

    cdef Tensor twin(self)
    cdef void count(self) noexcept
    cdef int walk(self, Walk* walk, Tensor like) except -1
    cdef Address contiguous(self, Py_ssize_t size, Py_ssize_t itemsize) except *
    cpdef tuple order(self)
    cpdef bint is_dense(self, tuple order=*)
    cpdef Tensor expand(self, tuple shape)


cdef inline char* locate(Address address, char** buffers) noexcept nogil:
    return <char*>(<size_t>buffers[address.buffer] + <size_t>address.offset)


cdef inline void seek(const Walk* walk, Cursor* cursor, Py_ssize_t element) noexcept nogil:
    cdef int i
    cursor.at = 0
    for i in range(walk.rank - 1):
        cursor.index[i] = element % walk.sizes[i]
        element //= walk.sizes[i]
        cursor.at += cursor.index[i] * walk.steps[i]
    cursor.index[walk.rank - 1] = element
    cursor.at += element * walk.steps[walk.rank - 1]


cdef inline Py_ssize_t run_length(const Walk* walk, const Cursor* cursor, Py_ssize_t most) noexcept nogil:
    """How many elements, up to `most`, lie ahead along the innermost axis."""
    return min(walk.sizes[0] - cursor.index[0], most)


cdef inline void next_run(const Walk* walk, Cursor* cursor) noexcept nogil:
    cdef int i
    cursor.at -= cursor.index[0] * walk.steps[0]
    cursor.index[0] = 0
    for i in range(1, walk.rank):
        cursor.index[i] += 1
        cursor.at += walk.steps[i]
        if cursor.index[i] < walk.sizes[i]:
            break
        cursor.at -= cursor.index[i] * walk.steps[i]
        cursor.index[i] = 0
