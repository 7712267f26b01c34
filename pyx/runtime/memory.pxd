cimport numpy as cnp

cdef void* acquire(Py_ssize_t count, Py_ssize_t item_size) except NULL nogil
cdef void release(void* memory) noexcept nogil
cdef cnp.ndarray new_array(int rank, const cnp.npy_intp* shape, const int* order, int type_number)
