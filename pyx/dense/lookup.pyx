"""Reading and adding to chosen rows of a matrix. Indices count from 0.

To add in parallel without locks, the entries that go to the same row are first chained into a group. One thread adds a
whole group, in the entries' order, so the result does not depend on the number of threads.
"""

from cython.parallel cimport prange
from libc.math cimport pow
from libc.string cimport memcpy

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport require
from .simd cimport ONE, ZERO, copysign, fabs, flush_denormals, prefetch, real, restore_denormals

cdef enum:
    STRIP = 1024  # columns summed together; their running sums stay in the first cache
    ROWS_BEFORE_WIDENING = 64  # the rounding error of a sum in `real` grows with its length
    AHEAD = 4  # rows lie far apart, so each is prefetched this many turns early
    CACHE_LINE = 64
    PREFETCHED_LINES = 8  # of a row; by then the processor's own prefetcher has caught on
    # Frequent rows tend to come first, so threads take turns at short runs of groups.
    LONGEST_RUN = 16
    FEWEST_RUNS = 64

cdef struct Scatter:
    const Py_ssize_t* picks  # or NULL
    const real* factors  # or NULL
    Py_ssize_t* following  # for each entry, the next one with the same place, or -1
    real scale
    bint average


cdef inline Py_ssize_t column_step(const real[:, :] matrix) noexcept nogil:
    return matrix.strides[1] // <Py_ssize_t>sizeof(real)


cdef inline void prefetch_row(const real[:, :] matrix, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t at, end = min(matrix.shape[1] * <Py_ssize_t>sizeof(real), PREFETCHED_LINES * CACHE_LINE)
    for at from 0 <= at < end by CACHE_LINE:
        prefetch(<const char*>&matrix[row, 0] + at)


cdef int check_indices(const Py_ssize_t[::1] indices, Py_ssize_t lowest, Py_ssize_t count) except -1:
    cdef Py_ssize_t i
    cdef bint inside = True
    for i in range(indices.shape[0]):
        inside &= lowest <= indices[i] < count
    return require(inside)


def gather(const real[:, :] table, const Py_ssize_t[::1] indices, real[:, ::1] out):
    """out[i] = table[indices[i]]"""
    cdef Py_ssize_t count = indices.shape[0], width = table.shape[1], i, j
    require(out.shape[0] == count and out.shape[1] == width > 0)
    check_indices(indices, 0, table.shape[0])
    for i in prange(count, nogil=True, schedule="static", num_threads=threads_for(count * width)):
        if column_step(table) == 1:
            prefetch_row(table, indices[min(i + AHEAD, count - 1)])
            memcpy(&out[i, 0], &table[indices[i], 0], width * sizeof(real))
        else:
            for j in range(width):
                out[i, j] = table[indices[i], j]


cdef void add_row(
    const real* source, Py_ssize_t source_step, real factor, real* target, Py_ssize_t target_step, Py_ssize_t width
) noexcept nogil:
    """target += factor * source, on pointers: the compiler cannot vectorise along a view of unknown stride."""
    cdef Py_ssize_t j
    if source_step == 1 and target_step == 1:
        for j in range(width):
            target[j] += factor * source[j]
    else:
        for j in range(width):
            target[j * target_step] += factor * source[j * source_step]


cdef inline void add_entry(
    const Scatter* job, const real[:, :] source, Py_ssize_t entry, real scale, Py_ssize_t column, real* target,
    Py_ssize_t step, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t row = job.picks[entry] if job.picks else entry
    cdef real factor = scale * job.factors[entry] if job.factors else scale
    add_row(&source[row, column], column_step(source), factor, target, step, width)


cdef inline void add_group(
    const Scatter* job, real[:, :] target, Py_ssize_t place, const real[:, :] source, Py_ssize_t first
) noexcept nogil:
    """Add up, in their order, the entries that have the same place as `first`."""
    cdef real recent[STRIP]
    cdef double totals[STRIP]
    cdef Py_ssize_t step = column_step(target), column, width, entry, count, j
    cdef double scale
    if job.following[first] < 0:
        add_entry(job, source, first, job.scale, 0, &target[place, 0], step, target.shape[1])
        return
    for column from 0 <= column < target.shape[1] by STRIP:
        width, entry, count = min(<Py_ssize_t>STRIP, target.shape[1] - column), first, 0
        for j in range(width):
            recent[j], totals[j] = ZERO, 0
        while entry >= 0:
            add_entry(job, source, entry, ONE, column, recent, 1, width)
            entry, count = job.following[entry], count + 1
            if count % ROWS_BEFORE_WIDENING == 0:
                for j in range(width):
                    recent[j], totals[j] = ZERO, totals[j] + recent[j]
        scale = <double>job.scale / count if job.average else job.scale
        for j in range(width):
            recent[j] = <real>(scale * (totals[j] + recent[j]))
        add_row(recent, 1, ONE, &target[place, column], step, width)


cdef Py_ssize_t link_groups(
    const Py_ssize_t[::1] places, Py_ssize_t* following, Py_ssize_t* firsts, Py_ssize_t* first_of_place
) noexcept nogil:
    """Chain the entries by place, list the first of each chain, and count those. Unused places cost nothing."""
    cdef Py_ssize_t count = places.shape[0], groups = 0, i
    for i in range(count):
        first_of_place[places[i]] = -1
    for i in range(count - 1, -1, -1):
        following[i], first_of_place[places[i]] = first_of_place[places[i]], i
    for i in range(count):
        if places[i] >= 0 and first_of_place[places[i]] == i:
            firsts[groups] = i
            groups += 1
    return groups


def scatter_add(
    real[:, :] target, const Py_ssize_t[::1] places, const real[:, :] source, const Py_ssize_t[::1] picks,
    const real[::1] factors, real scale, bint average
):
    """target[places[i]] += scale * factors[i] * source[picks[i]], except where the place is -1.

    Without `picks` the rows are taken in order. With `average` each place gets the mean of its entries.
    """
    cdef Py_ssize_t count = places.shape[0], groups, run, start, i
    require(target.shape[1] == source.shape[1] and (factors is None or factors.shape[0] == count))
    require(count == (source.shape[0] if picks is None else picks.shape[0]))
    check_indices(places, -1, target.shape[0])
    if count == 0 or target.shape[1] == 0:
        return
    cdef Scatter job = Scatter(NULL, NULL, NULL, scale, average)
    if picks is not None:
        check_indices(picks, 0, source.shape[0])
        job.picks = &picks[0]
    if factors is not None:
        job.factors = &factors[0]
    job.following = <Py_ssize_t*>acquire(2 * count + 1 + target.shape[0], sizeof(Py_ssize_t))
    cdef Py_ssize_t* firsts = job.following + count
    cdef int threads = threads_for(count * target.shape[1])
    cdef unsigned state = 0
    with nogil:
        groups = link_groups(places, job.following, firsts, firsts + count + 1)  # that has room for place -1
        run = max(1, min(<Py_ssize_t>LONGEST_RUN, groups // FEWEST_RUNS))
        for start in prange(0, groups, run, schedule="static", chunksize=1, num_threads=threads):
            state = flush_denormals()
            for i in range(start, min(start + run, groups)):
                prefetch_row(target, places[firsts[min(i + AHEAD, groups - 1)]])
                add_group(&job, target, places[firsts[i]], source, firsts[i])
            restore_denormals(state)
    release(job.following)


def limit_norms(real[:, :] table, const Py_ssize_t[::1] indices, double limit, double p):
    """Shrink those of the rows, which are distinct, whose p-norm is above the limit."""
    cdef Py_ssize_t count = indices.shape[0], width = table.shape[1], i, j
    cdef double norm, size
    check_indices(indices, 0, table.shape[0])
    for i in prange(count, nogil=True, schedule="static", num_threads=threads_for(8 * count * width)):
        norm = 0
        for j in range(width):
            size = fabs(table[indices[i], j])
            norm = norm + (size * size if p == 2 else size if p == 1 else pow(size, p))
        norm = pow(norm, 1 / p)
        if norm > limit:
            for j in range(width):
                table[indices[i], j] *= <real>(limit / (norm + 1e-7))


def normalize_features(real[:, :] table, const Py_ssize_t[::1] keys, real[::1] values, bint train):
    """IndexLinear's scaling of each value by the largest magnitude that its key has had, in place.

    A key's row of `table` starts with that magnitude, its inverse, a mark, and a shift.
    """
    cdef Py_ssize_t i, key
    cdef real size
    require(table.shape[1] >= 4 and keys.shape[0] == values.shape[0])
    check_indices(keys, 0, table.shape[0])
    for i in range(keys.shape[0]):
        key, size = keys[i], fabs(values[i])
        if train:
            table[key, 2] = ONE
            if size > table[key, 0]:
                table[key, 0], table[key, 1] = size, ONE / size
        values[i] = (copysign(ONE, values[i]) if size > table[key, 0] else values[i] * table[key, 1]) + table[key, 3]
