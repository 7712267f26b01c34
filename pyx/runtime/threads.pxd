cdef enum:
    # Work is counted in elements of a simple pointwise pass. Below this much, a second thread costs more than it saves.
    PARALLEL_WORK = 24576


cdef int team_size() noexcept nogil


cdef inline int threads_for(double work) noexcept nogil:
    """The `num_threads` of a prange. It changes from call to call, so no result may depend on it."""
    return 1 if work < PARALLEL_WORK else team_size()
