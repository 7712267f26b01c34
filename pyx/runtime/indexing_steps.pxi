# Steps that pick elements of any type by int64 indices, which may count from the end.

cdef enum:
    GATHER_TASK_BYTES = 1 << 14  # of the result: enough to hide the divisions that find where a task starts


cdef int check_indices(const int64_t* indices, Py_ssize_t count, Py_ssize_t length) except -1 nogil:
    cdef Py_ssize_t i
    cdef uint64_t bits = 0
    for i in range(count):  # this vectorises: an index out of range makes one of the two differences negative
        bits |= (<uint64_t>indices[i] + <uint64_t>length) | (<uint64_t>length - 1 - <uint64_t>indices[i])
    if <int64_t>bits >= 0:
        return 0
    for i in range(count):
        if not -length <= indices[i] < length:
            with gil:
                raise ValueError(f"expected indices from {-length} to {length - 1}, got {indices[i]}")
    return 0


cdef inline int64_t from_start(int64_t index, Py_ssize_t length) noexcept nogil:
    return index + length if index < 0 else index


cdef inline void copy_bytes(char* target, const char* source, Py_ssize_t count) noexcept nogil:
    """memcpy, which for the size of one element compiles to a move and not a call."""
    if count == 4:
        memcpy(target, source, 4)
    elif count == 1:
        memcpy(target, source, 1)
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

    cdef inline void copy_rows(self, char** buffers, Py_ssize_t first, Py_ssize_t end, Py_ssize_t size) noexcept nogil:
        cdef const int64_t* indices = <int64_t*>locate(self.indices, buffers)
        cdef Py_ssize_t length = self.length, count = self.count, i = first % count, row
        cdef const char* x = locate(self.source, buffers) + first // count * length * size
        cdef char* y = locate(self.target, buffers)
        for row in range(first, end):
            copy_bytes(y + row * size, x + from_start(indices[i], length) * size, size)
            i += 1
            if i == count:
                x, i = x + length * size, 0

    cdef int run(self, char** buffers) except -1 nogil:
        cdef Py_ssize_t rows = self.outer * self.count, first
        cdef Py_ssize_t task = task_size(GATHER_TASK_BYTES // max(self.row_bytes, 1) + 1, rows)
        cdef int threads = threads_for(rows * (2 + self.row_bytes / 4.0))
        check_indices(<int64_t*>locate(self.indices, buffers), self.count, self.length)
        for first in prange(0, rows, task, schedule="static", num_threads=threads):
            if self.row_bytes == sizeof(float):  # the commonest size gets a loop of its own
                self.copy_rows(buffers, first, min(first + task, rows), sizeof(float))
            else:
                self.copy_rows(buffers, first, min(first + task, rows), self.row_bytes)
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

    cdef inline void copy_elements(
        self, char** buffers, Py_ssize_t first, Py_ssize_t end, Py_ssize_t size
    ) noexcept nogil:
        cdef const int64_t* indices = <int64_t*>locate(self.indices, buffers)
        cdef const char* x = locate(self.starts.start, buffers)
        cdef char* y = locate(self.target, buffers)
        cdef Py_ssize_t length = self.length, step = self.step, along = self.starts.steps[0]
        cdef Py_ssize_t run, i, at
        cdef Cursor cursor
        seek(&self.starts, &cursor, first)
        while first < end:
            run, at = run_length(&self.starts, &cursor, end - first), cursor.at
            for i in range(first, first + run):
                copy_bytes(y + i * size, x + (at + from_start(indices[i], length) * step) * size, size)
                at += along
            first += run
            next_run(&self.starts, &cursor)

    cdef int run(self, char** buffers) except -1 nogil:
        cdef Py_ssize_t task = task_size(GATHER_TASK_BYTES // self.itemsize, self.size), first
        check_indices(<int64_t*>locate(self.indices, buffers), self.size, self.length)
        for first in prange(0, self.size, task, schedule="static", num_threads=threads_for(4.0 * self.size)):
            if self.itemsize == sizeof(float):
                self.copy_elements(buffers, first, min(first + task, self.size), sizeof(float))
            else:
                self.copy_elements(buffers, first, min(first + task, self.size), self.itemsize)
        return 0
