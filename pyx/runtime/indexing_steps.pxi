# Steps that pick elements of any type by int64 indices, which may count from the end.

from libc.string cimport memcpy


cdef int check_indices(const int64_t* indices, Py_ssize_t count, Py_ssize_t length) except -1 nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if not -length <= indices[i] < length:
            with gil:
                raise ValueError(f"expected indices from {-length} to {length - 1}, got {indices[i]}")
    return 0


cdef inline void copy_bytes(char* target, const char* source, Py_ssize_t count) noexcept nogil:
    """With a size that the compiler knows, one element is a move and not a call."""
    if count == 4:
        memcpy(target, source, 4)
    elif count == 8:
        memcpy(target, source, 8)
    else:
        memcpy(target, source, count)


@cython.final
cdef class Gather(Step):
    """From (outer, length, inner) to (outer, the indices, inner)."""

    cdef Address source, indices, target
    cdef Py_ssize_t outer, length, count, row_bytes

    def __init__(self, Tensor x not None, Tensor indices not None, Tensor y not None, outer, length, inner):
        self.outer, self.length, self.count, self.row_bytes = outer, length, indices.size, inner * x.dtype.itemsize
        self.source = x.contiguous(outer * length * inner, x.dtype.itemsize)
        self.indices = indices.contiguous(self.count, sizeof(int64_t))
        self.target = y.contiguous(outer * self.count * inner, x.dtype.itemsize)

    cdef int run(self, char** buffers) except -1 nogil:
        cdef const int64_t* indices = <int64_t*>locate(self.indices, buffers)
        cdef const char* x = locate(self.source, buffers)
        cdef char* y = locate(self.target, buffers)
        cdef Py_ssize_t rows = self.outer * self.count, length = self.length, size = self.row_bytes, row, index
        check_indices(indices, self.count, length)
        for row in prange(rows, schedule="static", num_threads=threads_for(rows * (4 + size / 4.0))):
            index = indices[row % self.count]
            index = row // self.count * length + (index + length if index < 0 else index)
            copy_bytes(y + row * size, x + index * size, size)
        return 0


@cython.final
cdef class GatherElements(Step):
    """`starts` is the source at index 0 along the axis. The indices and the target are in C order."""

    cdef Walk starts
    cdef Address indices, target
    cdef Py_ssize_t size, length, step, itemsize

    def __init__(self, Tensor starts not None, Tensor indices not None, Tensor y not None, length, step):
        self.size, self.length, self.step, self.itemsize = y.size, length, step, starts.dtype.itemsize
        self.indices, self.target = indices.contiguous(y.size, sizeof(int64_t)), y.contiguous(y.size, self.itemsize)
        starts.walk(&self.starts, y)

    cdef int run(self, char** buffers) except -1 nogil:
        cdef const int64_t* indices = <int64_t*>locate(self.indices, buffers)
        cdef const char* x = locate(self.starts.start, buffers)
        cdef char* y = locate(self.target, buffers)
        cdef Py_ssize_t first, i, index, at
        cdef Cursor cursor
        check_indices(indices, self.size, self.length)
        seek(&self.starts, &cursor, 0)
        for first from 0 <= first < self.size by self.starts.sizes[0]:
            for i in range(self.starts.sizes[0]):
                index = indices[first + i]
                at = cursor.at + i * self.starts.steps[0] + (index + self.length if index < 0 else index) * self.step
                copy_bytes(y + (first + i) * self.itemsize, x + at * self.itemsize, self.itemsize)
            next_run(&self.starts, &cursor)
        return 0
