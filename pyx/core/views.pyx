"""Typed memoryviews of arrays, for the kernels that small layers call."""

import numpy as np

cimport numpy as cnp

from ..arrays cimport extent, fold_sizes
from .simd cimport SINGLE, real

cnp.import_array()

cdef int TYPE_NUMBER = cnp.NPY_FLOAT if SINGLE else cnp.NPY_DOUBLE
cdef real[::1] anchor = np.empty(1, f"f{sizeof(real)}")
cdef real[:, :, ::1] folded_anchor = np.empty((1, 1, 1), f"f{sizeof(real)}")


cdef real* first_element(cnp.ndarray array, bint writing) except NULL:
    if cnp.PyArray_TYPE(array) != TYPE_NUMBER or not cnp.PyArray_ISBEHAVED_RO(array):
        raise TypeError(f"expected an aligned array of float{8 * sizeof(real)}, got {array.dtype}")
    if writing and not cnp.PyArray_ISWRITEABLE(array):
        raise ValueError("expected an array that can be written, got a read-only one")
    return <real*>cnp.PyArray_DATA(array)


cdef real[::1] span(cnp.ndarray array, bint writing):
    """A flat view of all the memory that `array` reaches. The caller keeps the array alive.

    Re-aiming an existing view takes a few nanoseconds; the buffer protocol would take longer than a small layer.
    """
    cdef Py_ssize_t low, high
    cdef real[::1] view = anchor
    extent(array, &low, &high)
    view._data = <char*>first_element(array, writing) + low
    view.shape[0] = (high - low) // <Py_ssize_t>sizeof(real)
    return view


cdef real[:, :, ::1] folded(cnp.ndarray array, int axis, bint writing):
    """What `arrays.fold` gives, as quickly as `span`."""
    cdef cnp.npy_intp sizes[3]
    cdef real[:, :, ::1] view = folded_anchor
    fold_sizes(array, axis, sizes)
    view._data = <char*>first_element(array, writing)
    view.shape[0], view.shape[1], view.shape[2] = sizes[0], sizes[1], sizes[2]
    view.strides[0], view.strides[1] = sizes[1] * sizes[2] * sizeof(real), sizes[2] * sizeof(real)
    return view
