"""Typed memoryviews of arrays, in the shapes that kernels loop over: flat, or folded to (outer, length, inner).

Reshaping in NumPy and viewing the result takes about four times as long as exporting the memory in that shape directly.
An array that is not opened for `writing` may be read-only, so its view belongs in a `const` variable.
"""

cimport cython
cimport numpy as cnp

from ..arrays cimport extent, fold_sizes
from .common cimport require
from .simd cimport SINGLE, real

cnp.import_array()

cdef int TYPE_NUMBER = cnp.NPY_FLOAT if SINGLE else cnp.NPY_DOUBLE
cdef char* FORMAT = b"f"
if not SINGLE:
    FORMAT = b"d"


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(8)
cdef class Exporter:
    """Offers an array's memory through the buffer protocol, in C order with another shape, and keeps it alive."""

    cdef object array
    cdef char* start
    cdef int rank
    cdef Py_ssize_t shape[3]
    cdef Py_ssize_t strides[3]

    def __getbuffer__(self, Py_buffer* buffer, int _flags):
        cdef Py_ssize_t size = sizeof(real)
        cdef int axis
        for axis in reversed(range(self.rank)):
            self.strides[axis] = size
            size *= self.shape[axis]
        buffer.obj, buffer.buf, buffer.len, buffer.readonly = self, self.start, size, False
        buffer.format, buffer.itemsize = FORMAT, sizeof(real)
        buffer.ndim, buffer.shape, buffer.strides, buffer.suboffsets = self.rank, self.shape, self.strides, NULL


cdef real* first_element(cnp.ndarray array, bint writing) except NULL:
    if cnp.PyArray_TYPE(array) != TYPE_NUMBER or not cnp.PyArray_ISBEHAVED_RO(array):
        raise TypeError(f"expected an aligned array of float{8 * sizeof(real)}, got {array.dtype}")
    if writing and not cnp.PyArray_ISWRITEABLE(array):
        raise ValueError("expected an array that can be written, got a read-only one")
    return <real*>cnp.PyArray_DATA(array)


cdef Exporter export(cnp.ndarray array, int rank, bint writing):
    cdef Exporter exporter = Exporter.__new__(Exporter)
    exporter.array, exporter.start, exporter.rank = array, <char*>first_element(array, writing), rank
    return exporter


cdef real[::1] span(cnp.ndarray array, bint writing):
    """All the memory that `array` reaches: for a dense array, its elements in memory order."""
    cdef Exporter exporter = export(array, 1, writing)
    cdef Py_ssize_t low, high
    extent(array, &low, &high)
    exporter.start += low
    exporter.shape[0] = (high - low) // <Py_ssize_t>sizeof(real)
    return exporter


cdef real[::1] flat(array, bint writing):
    """The elements of an array in C order."""
    require(cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray?>array))
    return span(array, writing)


cdef real[:, :, ::1] folded(cnp.ndarray array, int axis, bint writing):
    """A dense array as (outer, length, inner), with what lies outside and inside `axis` in memory."""
    cdef Exporter exporter = export(array, 3, writing)
    fold_sizes(array, axis, <cnp.npy_intp*>&exporter.shape[0])
    return exporter
