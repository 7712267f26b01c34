"""A sparse linear map along each of three axes of (batch, frames, lines, columns, inner).

Padding, cropping, up-sampling, resizing and sums over windows are such maps, and their gradients are the transposes.
"""

from cython.parallel cimport prange, threadid

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport require, round_up, scratch, store_up_to
from .lanes cimport if_nonzero, load_from
from .simd cimport LANES, ONE, ZERO, load, load_some, real, real_bits, splat, store, store_some, vec

cdef enum:
    SHORT = 4  # fewer neighbouring elements than this do not repay a vector

cdef struct Tap:
    Py_ssize_t source
    real weight

cdef struct Target:
    Tap* taps
    Py_ssize_t count
    Py_ssize_t run  # this many targets, from here on, have the same taps, each moved on by one

cdef struct Table:
    Py_ssize_t sources, length, most_taps
    Target* targets
    # The same taps as (most_taps, length + LANES), filled up with weights of zero; NULL where that would be wasteful.
    real_bits* positions
    real* weights


cdef class Map:
    """From `size` elements to `length`: each target is the sum of its sources, times their weights."""

    cdef Table table
    cdef Tap* taps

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
        if size < 2**31 and self.table.most_taps * length <= 4 * count + 1024:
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
    """Up to four vectors at a time. The last ones overlap those before them, where they do not come out even."""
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
    """A vector of single elements, each with taps of its own."""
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


def apply(
    const real[:, :, ::1] x not None, real[:, :, ::1] y not None, Map frames not None, Map lines not None,
    Map columns not None,
):
    """The arrays are (batch, pixels, inner)."""
    cdef Table tables[3]
    tables[0], tables[1], tables[2] = frames.table, lines.table, columns.table
    cdef Py_ssize_t batch = x.shape[0], inner = x.shape[2], rows = batch * tables[0].length * tables[1].length, index
    require(batch == y.shape[0] > 0 and inner == y.shape[2] > 0)
    require(x.shape[1] == <double>tables[0].sources * tables[1].sources * tables[2].sources)
    require(y.shape[1] == <double>tables[0].length * tables[1].length * tables[2].length)
    cdef int threads = threads_for(<double>batch * inner * (x.shape[1] + y.shape[1]))
    # Each thread's scratch keeps clear of the next one's cache lines.
    cdef Py_ssize_t tap_room = tables[0].most_taps * tables[1].most_taps + 16
    cdef Py_ssize_t row_room = round_up(tables[2].sources * inner, 32) + 32
    cdef real* blends = scratch(threads * row_room)
    cdef Tap* taps
    try:
        taps = <Tap*>acquire(threads * tap_room, sizeof(Tap))
        for index in prange(rows, nogil=True, schedule="static", num_threads=threads):
            map_row(
                tables, &x[0, 0, 0], &y[0, 0, 0], inner, index, taps + threadid() * tap_room,
                blends + threadid() * row_room,
            )
        release(taps)
    finally:
        release(blends)


def shuffle(const real[:, :, :, :, :, :] x not None, real[:, :, :, :, :, :] y not None):
    """Copy, in the order of the axes. The general element-wise loops are slow where short runs interleave."""
    cdef Py_ssize_t task, a, b, c, d, e, size = 1
    for a in range(6):
        require(x.shape[a] == y.shape[a] > 0)
        size *= x.shape[a]
    cdef Py_ssize_t x_step = x.strides[5] // <Py_ssize_t>sizeof(real), y_step = y.strides[5] // <Py_ssize_t>sizeof(real)
    cdef int threads = threads_for(2.0 * size)
    for task in prange(x.shape[0] * x.shape[1], nogil=True, schedule="static", num_threads=threads):
        a, b = task // x.shape[1], task % x.shape[1]
        for c in range(x.shape[2]):
            for d in range(x.shape[3]):
                for e in range(x.shape[4]):
                    copy_run(&x[a, b, c, d, e, 0], x_step, &y[a, b, c, d, e, 0], y_step, x.shape[5])


cdef inline void copy_run(
    const real* x, Py_ssize_t x_step, real* y, Py_ssize_t y_step, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i, k, whole = count - count % 4
    for i from 0 <= i < whole by 4:
        for k in range(4):
            y[(i + k) * y_step] = x[(i + k) * x_step]
    for i in range(whole, count):
        y[i * y_step] = x[i * x_step]
