cdef class Step:
    cdef int run(self, char** buffers) except -1 nogil
