# Work is counted in elements of a simple pointwise pass. Below this much, a second thread costs more than it saves.
cdef double parallel_threshold


cdef int team_size() noexcept nogil


cdef inline bint is_small(double work) noexcept nogil:
    return work < parallel_threshold


cdef inline int threads_for(double work) noexcept nogil:
    """The `num_threads` of a prange. It changes from call to call, so no result may depend on it."""
    return 1 if is_small(work) else team_size()


cdef inline bint is_forced() noexcept nogil:
    """Whether the tests have asked for the parallel paths at every size."""
    return parallel_threshold == 0


cdef inline Py_ssize_t task_size(Py_ssize_t usual, Py_ssize_t total) noexcept nogil:
    """How many of `total` items make one task: `usual`, or few enough for four tasks if parallel paths are forced."""
    return min(usual, total // 4 + 1) if is_forced() else usual
