"""A list of steps that runs without the GIL. pylayers/_predictor/ plans it.

A step finds its tensors through a table of buffers: 0 for constants, 1 for the arena of this run, and then the caller's
arrays. It keeps no state, so any number of threads may run one program at once. A step must not keep the `Tensor`
objects that it was made from, since the planner reuses their memory when they die.
"""

cimport cython
cimport numpy as cnp
from cpython.time cimport perf_counter
from cpython.ref cimport PyObject

from .arrays cimport MAX_RANK
from .memory cimport acquire, release
from .tensors cimport Address, Tensor, locate

cnp.import_array()

ARENA = 1
FIRST_ARRAY = 2


cdef class Step:
    cdef int run(self, char** buffers) except -1 nogil:
        return 0


cdef view_of(tuple layout, char** buffers):
    cdef cnp.npy_intp sizes[MAX_RANK]
    cdef cnp.npy_intp strides[MAX_RANK]
    cdef cnp.dtype dtype
    (buffer, offset), shape, steps, dtype = layout
    for axis in range(len(shape)):
        sizes[axis], strides[axis] = shape[axis], steps[axis] * dtype.itemsize
    cdef char* data = locate(Address(buffer, offset), buffers)
    return cnp.PyArray_New(
        cnp.ndarray, len(shape), sizes, dtype.type_num, strides, data, 0, cnp.NPY_ARRAY_WRITEABLE, <object>NULL
    )


@cython.final
cdef class Callback(Step):
    """Calls `function` with an array for each tensor, or None for None. The arrays last for that call alone."""

    cdef object function
    cdef list layouts

    def __init__(self, function, tensors):
        self.function = function
        self.layouts = [tensor and (tensor.address, tensor.shape, tensor.strides, tensor.dtype) for tensor in tensors]

    cdef int call(self, char** buffers) except -1 with gil:
        self.function(*[layout and view_of(layout, buffers) for layout in self.layouts])
        return 0

    cdef int run(self, char** buffers) except -1 nogil:
        return self.call(buffers)


@cython.final
cdef class Program:
    """`constants` is whatever keeps alive the memory that the steps name by address."""

    cdef list steps
    cdef object constants
    cdef PyObject** table
    cdef Py_ssize_t arena_bytes, arrays

    def __init__(self, list steps not None, constants, Py_ssize_t arena_bytes, Py_ssize_t arrays):
        self.steps, self.constants, self.arena_bytes, self.arrays = list(steps), constants, arena_bytes, arrays
        self.table = <PyObject**>acquire(len(steps), sizeof(PyObject*))
        for i, step in enumerate(self.steps):
            self.table[i] = <PyObject*><Step?>step

    def __dealloc__(self):
        release(self.table)

    def run(self, list arrays not None):
        """The arrays must have the very shapes, strides and types that were planned for."""
        self.execute(arrays, NULL)

    def time(self, list arrays not None):
        """Run it, and return the seconds that each step took."""
        cdef cnp.npy_intp count = len(self.steps)
        cdef cnp.ndarray seconds = cnp.PyArray_ZEROS(1, &count, cnp.NPY_DOUBLE, False)
        self.execute(arrays, <double*>cnp.PyArray_DATA(seconds))
        return seconds

    cdef int execute(self, list arrays, double* seconds) except -1:
        cdef Py_ssize_t count = len(self.steps), i
        if len(arrays) != self.arrays:
            raise ValueError(f"expected {self.arrays} arrays, got {len(arrays)}")
        cdef Py_ssize_t table_bytes = (self.arrays + 2) * sizeof(char*)
        cdef char* arena = <char*>acquire(self.arena_bytes + table_bytes, 1)
        cdef char** buffers = <char**>(arena + self.arena_bytes)
        try:
            buffers[0], buffers[1] = NULL, arena
            for i in range(self.arrays):
                buffers[2 + i] = <char*>cnp.PyArray_DATA(<cnp.ndarray?>arrays[i])
            with nogil:
                for i in range(count):
                    if seconds:
                        seconds[i] = -perf_counter()
                    (<Step>self.table[i]).run(buffers)
                    if seconds:
                        seconds[i] += perf_counter()
        finally:
            release(arena)
        return 0


include "typed_steps.pxi"
include "indexing_steps.pxi"
include "ordered_steps.pxi"
