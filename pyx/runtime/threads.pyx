"""How many threads a kernel gets."""

cdef extern from "openmp.h" nogil:
    enum: HAS_OPENMP
    int omp_get_max_threads()
    int omp_get_num_procs()
    void stop_workers()

has_openmp = bool(HAS_OPENMP)

cdef int openmp_default = omp_get_max_threads()
cdef int chosen = 0  # by the user; 0 leaves it to the machine
cdef int quota = 1 << 20


cdef int allowed() noexcept nogil:
    if not HAS_OPENMP:
        return 1
    # OpenMP's count belongs to the calling thread; it differs from the default under threadpoolctl.
    cdef int requested = omp_get_max_threads()
    cdef int count = chosen if chosen else min(quota, omp_get_num_procs())
    return count if requested == openmp_default else min(count, requested)


cdef int team_size() noexcept nogil:
    return allowed()


def get_count():
    return allowed()


def set_count(int count):
    global chosen
    chosen = count


def set_quota(int cores):
    global quota
    quota = cores


def openmp_count():
    return openmp_default


def prepare_for_fork():
    stop_workers()
