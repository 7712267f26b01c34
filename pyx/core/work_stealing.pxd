cdef extern from "work_stealing.h" nogil:
    enum: MOST_SHARES
    ctypedef struct Work:
        pass

    # Divide range(total) among the threads. What they claim is a multiple of `grain`, except at the end of a share.
    void deal(Work* work, Py_ssize_t total, Py_ssize_t grain, int threads)
    # The next range for this thread, if any is left. Which thread gets which is chance, so no result may depend on it.
    bint claim(Work* work, int thread, Py_ssize_t* first, Py_ssize_t* end)
