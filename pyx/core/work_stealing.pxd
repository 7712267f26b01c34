cdef extern from "work_stealing.h" nogil:
    enum: MAX_QUEUES
    ctypedef struct WorkQueues:
        pass

    # Divide range(total) among the threads' queues. Ranges are multiples of `grain`, except at the end of a queue.
    void partition(WorkQueues* work, Py_ssize_t total, Py_ssize_t grain, int threads)
    # The next range for this thread, if any is left. Which thread gets which is chance, so no result may depend on it.
    bint pop_or_steal(WorkQueues* work, int thread, Py_ssize_t* first, Py_ssize_t* end)
