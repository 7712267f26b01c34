"""Reading and adding to chosen rows of a matrix. Indices count from 0."""

from cython.parallel cimport prange
from libc.math cimport pow
from libc.string cimport memcpy

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport require
from .simd cimport ONE, ZERO, copysign, fabs, prefetch, real

cdef enum:
    STRIP = 1024  # columns summed together
    ROWS_BEFORE_WIDENING = 64
    AHEAD = 4  # rows lie far apart, so each is asked for this many turns early
    LINE = 64

cdef struct Rows:
    char* data
    Py_ssize_t width, row_bytes, step

cdef struct Scatter:
    Rows target, source
    const Py_ssize_t* places
    const Py_ssize_t* picks
    const real* factors
    Py_ssize_t* following  # the next entry with the same place, or -1
    real scale
    bint average


cdef inline Rows rows_of(const real[:, :] matrix) noexcept nogil:
    return Rows(<char*>matrix._data, matrix.shape[1], matrix.strides[0], matrix.strides[1] // <Py_ssize_t>sizeof(real))


cdef inline real* row(const Rows* rows, Py_ssize_t index) noexcept nogil:
    return <real*>(rows.data + index * rows.row_bytes)


cdef inline void request(const Rows* rows, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t at, end = min(rows.width * <Py_ssize_t>sizeof(real), 8 * LINE)
    for at from 0 <= at < end by LINE:
        prefetch(<char*>row(rows, index) + at)


cdef int check_indices(const Py_ssize_t[::1] indices, Py_ssize_t lowest, Py_ssize_t count) except -1:
    cdef Py_ssize_t i
    cdef bint inside = True
    for i in range(indices.shape[0]):
        inside &= lowest <= indices[i] < count
    return require(inside)


def gather(const real[:, :] table, const Py_ssize_t[::1] indices, real[:, ::1] out):
    """out[i] = table[indices[i]]"""
    cdef Py_ssize_t count = indices.shape[0], width = table.shape[1], i, j
    cdef Rows rows = rows_of(table)
    require(out.shape[0] == count and out.shape[1] == width > 0)
    check_indices(indices, 0, table.shape[0])
    for i in prange(count, nogil=True, schedule="static", num_threads=threads_for(count * width)):
        if rows.step == 1:
            request(&rows, indices[min(i + AHEAD, count - 1)])
            memcpy(&out[i, 0], row(&rows, indices[i]), width * sizeof(real))
        else:
            for j in range(width):
                out[i, j] = table[indices[i], j]


cdef void add_row(
    const real* source, Py_ssize_t source_step, real factor, real* target, Py_ssize_t target_step, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t j
    if source_step == 1 and target_step == 1:
        for j in range(width):
            target[j] += factor * source[j]
    else:
        for j in range(width):
            target[j * target_step] += factor * source[j * source_step]


cdef inline void add_entry(
    const Scatter* job, Py_ssize_t entry, real scale, Py_ssize_t column, real* target, Py_ssize_t step, Py_ssize_t width
) noexcept nogil:
    cdef const real* source = row(&job.source, job.picks[entry] if job.picks else entry) + column * job.source.step
    add_row(source, job.source.step, scale * job.factors[entry] if job.factors else scale, target, step, width)


cdef void add_group(const Scatter* job, Py_ssize_t first) noexcept nogil:
    """Add up, in their order, the entries that have the same place as `first`."""
    cdef real recent[STRIP]
    cdef double totals[STRIP]
    cdef real* target = row(&job.target, job.places[first])
    cdef Py_ssize_t step = job.target.step, column, width, entry, count, j
    cdef double scale
    if job.following[first] < 0:
        add_entry(job, first, job.scale, 0, target, step, job.target.width)
        return
    for column from 0 <= column < job.target.width by STRIP:
        width, entry, count = min(<Py_ssize_t>STRIP, job.target.width - column), first, 0
        for j in range(width):
            recent[j], totals[j] = ZERO, 0
        while entry >= 0:
            add_entry(job, entry, ONE, column, recent, 1, width)
            entry, count = job.following[entry], count + 1
            if count % ROWS_BEFORE_WIDENING == 0:
                for j in range(width):
                    recent[j], totals[j] = ZERO, totals[j] + recent[j]
        scale = <double>job.scale / count if job.average else job.scale
        for j in range(width):
            recent[j] = <real>(scale * (totals[j] + recent[j]))
        add_row(recent, 1, ONE, target + column * step, step, width)


cdef Py_ssize_t link_groups(
    const Scatter* job, Py_ssize_t count, Py_ssize_t* firsts, Py_ssize_t* first_of_place
) noexcept nogil:
    """Chain the entries by place, list the first of each chain, and count those. Unused places cost nothing."""
    cdef Py_ssize_t groups = 0, i
    for i in range(count):
        first_of_place[job.places[i]] = -1
    for i in range(count - 1, -1, -1):
        job.following[i], first_of_place[job.places[i]] = first_of_place[job.places[i]], i
    for i in range(count):
        if job.places[i] >= 0 and first_of_place[job.places[i]] == i:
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
    cdef Py_ssize_t count = places.shape[0], groups, i
    require(target.shape[1] == source.shape[1] and (factors is None or factors.shape[0] == count))
    require(count == (source.shape[0] if picks is None else picks.shape[0]))
    check_indices(places, -1, target.shape[0])
    if count == 0:
        return
    cdef Scatter job
    job.target, job.source, job.scale, job.average = rows_of(target), rows_of(source), scale, average
    job.places, job.picks, job.factors = &places[0], NULL, NULL
    if picks is not None:
        check_indices(picks, 0, source.shape[0])
        job.picks = &picks[0]
    if factors is not None:
        job.factors = &factors[0]
    job.following = <Py_ssize_t*>acquire(2 * count + 1 + target.shape[0], sizeof(Py_ssize_t))
    cdef Py_ssize_t* firsts = job.following + count
    cdef int threads = threads_for(count * target.shape[1])
    with nogil:
        groups = link_groups(&job, count, firsts, firsts + count + 1)
        # Frequent places tend to come first, so the groups are dealt out in small runs.
        for i in prange(groups, schedule="static", chunksize=max(1, min(16, groups // 64)), num_threads=threads):
            request(&job.target, job.places[firsts[min(i + AHEAD, groups - 1)]])
            add_group(&job, firsts[i])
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
        for j in range(width if norm > limit else 0):
            table[indices[i], j] *= <real>(limit / (norm + 1e-7))


def normalize_features(real[:, :] table, const Py_ssize_t[::1] keys, real[::1] values, bint train):
    """In place. A key's row starts with its largest magnitude so far, the inverse of that, a mark, and a shift."""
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
