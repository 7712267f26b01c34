cimport numpy as cnp

cdef enum:
    MAX_RANK = 64

cdef void order_axes(cnp.ndarray array, int* order) noexcept
cpdef bint is_dense(cnp.ndarray array) noexcept
cpdef bint same_layout(cnp.ndarray a, cnp.ndarray b) noexcept
cpdef bint same_elements(cnp.ndarray a, cnp.ndarray b) noexcept
cpdef bint may_overlap(cnp.ndarray a, cnp.ndarray b) noexcept
cpdef cnp.ndarray empty_like(cnp.ndarray template, shape=*)
cdef void extent(cnp.ndarray array, Py_ssize_t* low, Py_ssize_t* high) noexcept
cdef int fold_sizes(cnp.ndarray array, int axis, cnp.npy_intp* sizes) except -1
