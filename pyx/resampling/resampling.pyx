"""A sparse linear map along each of three axes of (batch, frames, lines, columns, inner).

Padding, cropping, up-sampling, resizing and sums over windows are such maps, and their gradients are the transposes.
Resizing (a, b) to three elements is a map whose targets have the taps {a: 1}, {a: 0.5, b: 0.5} and {b: 1}. Each row of
the output is made in two steps: the source rows that it draws on are blended, and the blend's columns are mapped.
"""

from cython.parallel cimport prange

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport require, round_up, scratch, store_up_to
from .lanes cimport if_nonzero, load_from
from .simd cimport (
    LANES,
    ONE,
    ZERO,
    flush_denormals,
    load,
    load_some,
    real,
    real_bits,
    restore_denormals,
    splat,
    store,
    store_some,
    vec,
)

cdef enum:
    SHORT = 4  # fewer neighbouring elements than this do not repay a vector
    # The padded table of taps may have this many entries for each real tap, plus a number that is small in any case.
    MOST_PADDING = 4
    SMALL_TABLE = 1024
    UNROLLED = 4  # elements of a strided copy for each turn of its loop
    GAP_BYTES = 128  # between threads' scratch memory: two cache lines, which processors fetch as a pair

cdef Tap only_tap = Tap(0, ONE)
cdef Target only_target = Target(&only_tap, 1, 1)
cdef Table single_element = Table(1, 1, 1, &only_target, NULL, NULL)


cdef class Map:
    """From `size` elements to `length`: each target is the sum of its sources, times their weights."""

    def __cinit__(
        self, Py_ssize_t size, Py_ssize_t length, const Py_ssize_t[:] targets not None,
        const Py_ssize_t[:] sources not None, const double[:] weights not None,
    ):
        cdef Py_ssize_t count = targets.shape[0], i
        require(size > 0 and length > 0 and sources.shape[0] == weights.shape[0] == count)
        for i in range(count):
            require(0 <= sources[i] < size and (targets[i - 1] if i else 0) <= targets[i] < length)
        self.taps = <Tap*>acquire(count + 1, sizeof(Tap))
        self.table = Table(size, length, 1, <Target*>acquire(length, sizeof(Target)), NULL, NULL)
        cdef Target* entries = self.table.targets
        for i in range(length):
            entries[i] = Target(self.taps, 0, 1)
        for i in range(count - 1, -1, -1):
            self.taps[i] = Tap(sources[i], <real>weights[i])
            entries[targets[i]].taps = self.taps + i
            entries[targets[i]].count += 1
            self.table.most_taps = max(self.table.most_taps, entries[targets[i]].count)
        for i in range(length - 2, -1, -1):
            if continues(entries[i], entries[i + 1]):
                entries[i].run += entries[i + 1].run
        if size < 2**31 and self.table.most_taps * length <= MOST_PADDING * count + SMALL_TABLE:
            self.lay_side_by_side()

    cdef int lay_side_by_side(self) except -1:
        cdef Py_ssize_t room = self.table.length + LANES, i, k
        cdef Tap tap
        self.table.weights = scratch(2 * self.table.most_taps * room)
        self.table.positions = <real_bits*>(self.table.weights + self.table.most_taps * room)
        for k in range(self.table.most_taps):
            for i in range(room):
                tap = Tap(0, ZERO)
                if i < self.table.length and k < self.table.targets[i].count:
                    tap = self.table.targets[i].taps[k]
                self.table.positions[k * room + i], self.table.weights[k * room + i] = <real_bits>tap.source, tap.weight
        return 0

    def __dealloc__(self):
        if self.table.weights:
            release(self.table.weights)
        if self.taps:
            release(self.taps)
        if self.table.targets:
            release(self.table.targets)

    @property
    def length(self):
        return self.table.length


cdef bint continues(Target a, Target b) noexcept:
    """Whether b has the taps of a, each moved on by one."""
    cdef Py_ssize_t k
    if a.count != b.count:
        return False
    for k in range(a.count):
        if a.taps[k].source + 1 != b.taps[k].source or a.taps[k].weight != b.taps[k].weight:
            return False
    return True


cdef inline void combine_vectors(
    const real* x, const Tap* taps, Py_ssize_t count, Py_ssize_t step, real* y, Py_ssize_t width, Py_ssize_t vectors
) noexcept nogil:
    """`combine`, up to four vectors at a time. If `width` is no multiple, the last overlap those before them."""
    cdef Py_ssize_t j = 0, last = width - vectors * LANES, k, v
    cdef vec totals[4]
    while True:
        for v in range(vectors):
            totals[v] = splat(ZERO)
        for k in range(count):
            for v in range(vectors):
                totals[v] += load(x + taps[k].source * step + j + v * LANES) * splat(taps[k].weight)
        for v in range(vectors):
            store(y + j + v * LANES, totals[v])
        if j == last:
            return
        j = min(j + vectors * LANES, last)


cdef inline void combine(
    const real* x, const Tap* taps, Py_ssize_t count, Py_ssize_t step, real* y, Py_ssize_t width
) noexcept nogil:
    """y[j] is the weighted sum of x[source * step + j], for j below `width`."""
    cdef Py_ssize_t j, k
    cdef real total
    cdef vec totals = splat(ZERO)
    if SHORT <= width < LANES:
        for k in range(count):
            totals += load_some(x + taps[k].source * step, width) * splat(taps[k].weight)
        store_some(y, totals, width)
    elif width < LANES:
        for j in range(width):
            total = ZERO
            for k in range(count):
                total += x[taps[k].source * step + j] * taps[k].weight
            y[j] = total
    elif width < 4 * LANES:
        combine_vectors(x, taps, count, step, y, width, 1)
    else:
        combine_vectors(x, taps, count, step, y, width, 4)


cdef inline vec next_targets(const Table* table, const real* x, Py_ssize_t at) noexcept nogil:
    """One vector of targets from `at` on, where `inner` is 1: each lane gathers its own taps."""
    cdef vec total = splat(ZERO), weights
    cdef Py_ssize_t _
    for _ in range(table.most_taps):
        weights = load(table.weights + at)
        total += if_nonzero(weights, load_from(x, table.positions + at)) * weights
        at += table.length + LANES
    return total


cdef inline bint is_scattered(const Table* table, Py_ssize_t at) noexcept nogil:
    """Whether short runs follow one another here, and not just at a padded edge. Gathering a vector is slow."""
    if not table.weights or at + SHORT > table.length:
        return False
    return table.targets[at].run < SHORT and table.targets[at + SHORT - 1].run < SHORT


cdef void map_row(
    const Table* tables, const real* x, real* y, Py_ssize_t inner, Py_ssize_t index, Tap* taps, real* blend
) noexcept nogil:
    """Blend the source rows first, and then map the columns. `taps` and `blend` are scratch."""
    cdef Py_ssize_t outer = index // tables[1].length, width = tables[2].sources * inner, count = 0, i, k
    cdef Target frame = tables[0].targets[outer % tables[0].length], line = tables[1].targets[index % tables[1].length]
    cdef Target column
    x += outer // tables[0].length * tables[0].sources * tables[1].sources * width
    y += index * tables[2].length * inner
    for i in range(frame.count):
        for k in range(line.count):
            taps[count].source = frame.taps[i].source * tables[1].sources + line.taps[k].source
            taps[count].weight = frame.taps[i].weight * line.taps[k].weight
            count += 1
    if count == 1 and taps[0].weight == ONE:
        x += taps[0].source * width
    else:
        combine(x, taps, count, width, blend, width)
        x = blend
    i = 0
    while i < tables[2].length:
        column = tables[2].targets[i]
        if inner == 1 and is_scattered(tables + 2, i):
            store_up_to(y + i, next_targets(tables + 2, x, i), tables[2].length - i)
            i += LANES
        else:
            combine(x, column.taps, column.count, inner, y + i * inner, column.run * inner)
            i += column.run


cdef void map_rows(
    const Table* tables, const real* x, real* y, Py_ssize_t inner, Py_ssize_t first, Py_ssize_t end, Tap* taps,
    real* blend
) noexcept nogil:
    cdef Py_ssize_t index
    cdef unsigned state = flush_denormals() if is_weighted(tables) else 0
    for index in range(first, end):
        map_row(tables, x, y, inner, index, taps, blend)
    if is_weighted(tables):
        restore_denormals(state)


cdef inline bint is_weighted(const Table* tables) noexcept nogil:
    """Maps with one tap for each target only move values, and must not flush those that are denormal."""
    return tables[0].most_taps * tables[1].most_taps * tables[2].most_taps > 1


cdef int apply_maps(
    const Table* frames, const Table* lines, const Table* columns, const real* x, real* y, Py_ssize_t batch,
    Py_ssize_t inner
) except -1 nogil:
    if batch == 0 or inner == 0:
        return 0
    cdef Table tables[3]
    tables[0] = frames[0] if frames else single_element
    tables[1] = lines[0] if lines else single_element
    tables[2] = columns[0] if columns else single_element
    cdef Py_ssize_t rows = batch * tables[0].length * tables[1].length
    cdef double sources = <double>batch * tables[0].sources * tables[1].sources * tables[2].sources
    cdef int threads = threads_for(inner * (sources + <double>rows * tables[2].length)), thread
    cdef Py_ssize_t tap_bytes = round_up(tables[0].most_taps * tables[1].most_taps * sizeof(Tap), GAP_BYTES)
    cdef Py_ssize_t room = tap_bytes + round_up(tables[2].sources * inner * sizeof(real), GAP_BYTES) + GAP_BYTES
    cdef char* memory = <char*>acquire(threads, room)
    for thread in prange(threads, num_threads=threads):
        map_rows(
            tables, x, y, inner, rows * thread // threads, rows * (thread + 1) // threads,
            <Tap*>(memory + thread * room), <real*>(memory + thread * room + tap_bytes),
        )
    release(memory)
    return 0


def apply(
    const real[:, :, ::1] x not None, real[:, :, ::1] y not None, Map frames not None, Map lines not None,
    Map columns not None,
):
    """Map x to y along the three axes. Both arrays are (batch, pixels, inner)."""
    require(x.shape[0] == y.shape[0] > 0 and x.shape[2] == y.shape[2] > 0)
    require(x.shape[1] == <double>frames.table.sources * lines.table.sources * columns.table.sources)
    require(y.shape[1] == <double>frames.table.length * lines.table.length * columns.table.length)
    with nogil:
        apply_maps(&frames.table, &lines.table, &columns.table, &x[0, 0, 0], &y[0, 0, 0], x.shape[0], x.shape[2])


def shuffle(const real[:, :, :, :, :, :] x not None, real[:, :, :, :, :, :] y not None):
    """y = x, with the loops in the order of the axes: the element-wise kernel is slow where short runs interleave."""
    cdef Py_ssize_t task, a, b, c, d, e, size = 1
    for a in range(6):
        require(x.shape[a] == y.shape[a] > 0)
        size *= x.shape[a]
    cdef Py_ssize_t whole = x.shape[5] - x.shape[5] % UNROLLED, i, k
    cdef int threads = threads_for(2.0 * size)
    for task in prange(x.shape[0] * x.shape[1], nogil=True, schedule="static", num_threads=threads):
        a, b = task // x.shape[1], task % x.shape[1]
        for c in range(x.shape[2]):
            for d in range(x.shape[3]):
                for e in range(x.shape[4]):
                    for i from 0 <= i < whole by UNROLLED:
                        for k in range(UNROLLED):
                            y[a, b, c, d, e, i + k] = x[a, b, c, d, e, i + k]
                    for i in range(whole, x.shape[5]):
                        y[a, b, c, d, e, i] = x[a, b, c, d, e, i]
