"""How many threads a kernel gets.

When other work takes some of the cores, the system stacks our threads on the rest, and there each waits out the
other's spinning, twice in every kernel. So a team answers a roll call now and then, and shrinks to the cores it has.
"""

cdef extern from "openmp.h" nogil:
    enum: HAS_OPENMP
    int omp_get_max_threads()
    int usable_cores()
    bint omp_in_parallel()
    double omp_get_wtime()
    void stop_workers()
    int roll_call(int threads)

    ctypedef struct Crowding:
        int cores  # that the caller may run on, as of the latest roll call: asking is a system call
        int limit  # the cores found, or 0 if there were enough
        double pause  # between roll calls; it doubles while the crowding lasts
        double until
    Crowding crowding

# In seconds.
cdef double SHORTEST_PAUSE = 0.002, LONGEST_PAUSE = 0.128
cdef double SLOW_ANSWER = 15e-6  # a team that is awake, on cores of its own, takes about one microsecond

has_openmp = bool(HAS_OPENMP)

cdef int openmp_default = omp_get_max_threads()
cdef int chosen = 0  # by the user; 0 leaves it to the machine
cdef int quota = 1 << 20


cdef int allowed(int cores) noexcept nogil:
    # OpenMP's count belongs to the calling thread; threadpoolctl lowers it.
    cdef int requested = omp_get_max_threads()
    if not chosen:
        return min(requested, quota, cores)
    return chosen if HAS_OPENMP and requested == openmp_default else min(chosen, requested)


cdef int crowded_onto(int threads) noexcept nogil:
    """The number of cores that the team is stacked on, or 0 if it does not suffer from that."""
    # Whoever asks for more threads than there are cores gets them.
    if threads > crowding.cores or roll_call(threads) == threads:
        return 0
    cdef double start = omp_get_wtime()
    cdef int cores = roll_call(threads)
    return cores if cores < threads and omp_get_wtime() - start > SLOW_ANSWER else 0


cdef int team_size() noexcept nogil:
    if omp_in_parallel():
        return 1
    cdef bint is_due = omp_get_wtime() >= crowding.until
    if is_due:
        crowding.cores = usable_cores()
    cdef int threads = allowed(crowding.cores)
    if is_due:
        crowding.limit = crowded_onto(threads) if threads > 1 else 0
        crowding.pause = min(max(2 * crowding.pause, SHORTEST_PAUSE), LONGEST_PAUSE) if crowding.limit else 0
        crowding.until = omp_get_wtime() + max(crowding.pause, SHORTEST_PAUSE)
    return min(threads, crowding.limit) if crowding.limit else threads


def get_count():
    return allowed(usable_cores())


def next_count():
    """What a large kernel would get now."""
    return team_size()


def set_count(int count):
    global chosen
    chosen = count


def set_quota(int cores):
    global quota
    quota = cores


def prepare_for_fork():
    crowding.until = 0
    stop_workers()
