"""How many threads a kernel gets.

The count is the user's, or else the machine's. Two things can lower it.

A limit: threadpoolctl limits a library by changing OpenMP's own count, which belongs to the calling thread. So a count
other than the one that we expect there is taken as a limit.

Crowding: when other work takes some of the cores, the system stacks our threads on the rest, and there each waits out
the other's spinning, twice in every kernel. So a team checks now and then how many distinct cores it runs on, and
shrinks to that number.
"""

cdef extern from "openmp.h" nogil:
    enum: HAS_OPENMP
    int omp_get_max_threads()
    void omp_set_num_threads(int threads)
    int usable_cores()
    bint omp_in_parallel()
    double omp_get_wtime()
    void stop_workers()
    int count_distinct_cores(int threads)

    ctypedef struct Crowding:
        int cores  # that the caller may run on, as of the latest check: asking is a system call
        int limit  # the cores found, or 0 if there were enough
        double pause  # between checks; it doubles while the crowding lasts
        double next_check
    Crowding crowding

    ctypedef struct OpenMPCount:  # each is 0 where it does not apply
        int overruled  # another library's count, which `set_count` came after
        int raised_to  # what `set_count` put in the place of OMP_NUM_THREADS
    OpenMPCount openmp_count

# In seconds. The shortest is about one time slice of the scheduler, before which little can have changed.
cdef double SHORTEST_PAUSE = 0.002, LONGEST_PAUSE = 0.128
cdef double SLOW_ANSWER = 15e-6  # a team that is awake, on cores of its own, takes about one microsecond

has_openmp = bool(HAS_OPENMP)
parallel_threshold = 24576

cdef int openmp_default = omp_get_max_threads()
cdef int chosen = 0  # by the user; 0 leaves it to the machine
cdef int quota = 1 << 20  # the cgroup's cores; no bound until it is set


cdef int allowed(int cores) noexcept nogil:
    cdef int requested = omp_get_max_threads()
    if not chosen:
        return min(requested, quota, cores)
    if requested == openmp_count.overruled:
        return chosen
    openmp_count.overruled = 0
    if HAS_OPENMP and requested == (openmp_count.raised_to or openmp_default):
        return chosen
    return min(chosen, requested)


cdef int crowded_onto(int threads) noexcept nogil:
    """The number of cores that the team is stacked on, or 0 if it does not suffer from that."""
    # Whoever asks for more threads than there are cores gets them.
    if threads > crowding.cores or count_distinct_cores(threads) == threads:
        return 0
    cdef double start = omp_get_wtime()
    cdef int cores = count_distinct_cores(threads)
    return cores if cores < threads and omp_get_wtime() - start > SLOW_ANSWER else 0


cdef int team_size() noexcept nogil:
    if omp_in_parallel():
        return 1
    cdef bint is_due = omp_get_wtime() >= crowding.next_check
    if is_due:
        crowding.cores = usable_cores()
    cdef int threads = allowed(crowding.cores)
    if is_due:
        crowding.limit = crowded_onto(threads) if threads > 1 else 0
        crowding.pause = min(max(2 * crowding.pause, SHORTEST_PAUSE), LONGEST_PAUSE) if crowding.limit else 0
        crowding.next_check = omp_get_wtime() + max(crowding.pause, SHORTEST_PAUSE)
    return min(threads, crowding.limit) if crowding.limit and not is_forced() else threads


def count_usable_cores():
    return usable_cores()


def get_count():
    return allowed(usable_cores())


def next_count():
    """The number of threads that a large kernel would get now."""
    return team_size()


def set_count(int count, int from_environment):
    """Use `count` threads or, if that is 0, as many as OMP_NUM_THREADS gives (0 if it is not set)."""
    global chosen
    chosen = count or from_environment
    if openmp_count.raised_to == omp_get_max_threads():
        omp_set_num_threads(openmp_default)
    openmp_count.overruled = openmp_count.raised_to = 0
    cdef int requested = omp_get_max_threads()
    if not HAS_OPENMP or count <= requested:
        return
    if requested == from_environment:
        # Otherwise a later limit of this same number would change nothing that we could see.
        omp_set_num_threads(count)
        openmp_count.raised_to = count
    else:
        openmp_count.overruled = requested


def set_quota(int cores):
    global quota
    quota = cores


def set_parallel_threshold(double work):
    """For the tests: 0 splits every job among all the threads, however small or crowded. Return the former value."""
    global parallel_threshold
    previous, parallel_threshold = parallel_threshold, work
    return previous


def prepare_for_fork():
    crowding.next_check = 0
    stop_workers()
