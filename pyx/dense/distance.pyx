"""Products, cosines and distances between the rows of matrices."""

from cython.parallel cimport parallel, prange
from libc.math cimport sqrt

from ..memory cimport release
from ..threads cimport task_size, threads_for
from .common cimport ceil_div, load_up_to, require, scratch, store_up_to
from .simd cimport LANES, ZERO, flush_denormals, lane_sum, load, real, restore_denormals, splat, vec

cdef enum:
    STRETCH = 1024  # elements that are added in `real`, whose rounding error grows with their number, before float64
    TILE_ROWS = 4  # times two vectors: eight accumulators hide the latency of a multiply-add
    STRIP = 512  # columns summed together; their running sums stay in the first cache
    ROWS_BEFORE_WIDENING = 64  # as STRETCH, for sums down a column

cdef double TINY = 1e-12  # added to a squared length, as in Torch7, so that a row of zeros has cosine 0


cdef double dot(const real* a, const real* b, Py_ssize_t count) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i = 0, end
    cdef vec even, odd
    while i < count:
        end, even, odd = min(count, i + STRETCH), splat(ZERO), splat(ZERO)
        while i + 2 * LANES <= end:
            even += load(a + i) * load(b + i)
            odd += load(a + i + LANES) * load(b + i + LANES)
            i += 2 * LANES
        while i < end:
            even += load_up_to(a + i, end - i) * load_up_to(b + i, end - i)
            i += LANES
        total += lane_sum(even + odd)
    return total


cdef inline double row_dot(const real[:, ::1] a, const real[:, ::1] b, Py_ssize_t i) noexcept nogil:
    return dot(&a[i, 0], &b[i, 0], a.shape[1]) if a.shape[1] else 0


def dots(const real[:, :, ::1] a, const real[:, ::1] b, real[:, ::1] out):
    """out[n, i] is the dot product of a[n, i] and b[n]."""
    cdef Py_ssize_t batch = a.shape[0], rows = a.shape[1], width = a.shape[2], task, n, i
    cdef unsigned state = 0
    require(b.shape[0] == batch == out.shape[0] and b.shape[1] == width and out.shape[1] == rows)
    cdef int threads = threads_for(batch * rows * width)
    with nogil, parallel(num_threads=threads):
        state = flush_denormals()
        for task in prange(batch * rows, schedule="static"):
            n, i = task // rows, task % rows
            out[n, i] = <real>dot(&a[n, i, 0], &b[n, 0], width) if width else ZERO
        restore_denormals(state)


cdef inline void combine_strip(
    const real[:, :, ::1] a, const real[:, ::1] factors, real[:, ::1] out, Py_ssize_t n, Py_ssize_t first,
    Py_ssize_t width
) noexcept nogil:
    cdef real recent[STRIP]
    cdef double totals[STRIP]
    cdef Py_ssize_t rows = a.shape[1], i = 0, end, j
    for j in range(width):
        recent[j], totals[j] = ZERO, 0
    while i < rows:
        end = min(rows, i + ROWS_BEFORE_WIDENING)
        while i + 4 <= end:
            for j in range(width):
                recent[j] += (
                    factors[n, i] * a[n, i, first + j] + factors[n, i + 1] * a[n, i + 1, first + j]
                    + factors[n, i + 2] * a[n, i + 2, first + j] + factors[n, i + 3] * a[n, i + 3, first + j]
                )
            i += 4
        while i < end:
            for j in range(width):
                recent[j] += factors[n, i] * a[n, i, first + j]
            i += 1
        for j in range(width):
            recent[j], totals[j] = ZERO, totals[j] + recent[j]
    for j in range(width):
        out[n, first + j] = <real>totals[j]


def combine_rows(const real[:, :, ::1] a, const real[:, ::1] factors, real[:, ::1] out):
    """out[n] is the sum over i of factors[n, i] * a[n, i]."""
    cdef Py_ssize_t batch = a.shape[0], rows = a.shape[1], width = a.shape[2], task, column
    cdef Py_ssize_t strip = task_size(STRIP, width), strips = ceil_div(width, strip)
    cdef unsigned state = 0
    require(factors.shape[0] == batch == out.shape[0] and factors.shape[1] == rows and out.shape[1] == width)
    cdef int threads = threads_for(batch * rows * width)
    with nogil, parallel(num_threads=threads):
        state = flush_denormals()
        for task in prange(batch * strips, schedule="static"):
            column = task % strips * strip
            combine_strip(a, factors, out, task // strips, column, min(strip, width - column))
        restore_denormals(state)


def outer_products(const real[:, :] a, const real[:, ::1] b, real[:, :, ::1] out):
    """out[n, i, j] = a[n, i] * b[n, j]"""
    cdef Py_ssize_t batch = out.shape[0], rows = out.shape[1], width = out.shape[2], task, n, i, j
    cdef real factor
    cdef unsigned state = 0
    require(a.shape[0] == batch == b.shape[0] and a.shape[1] == rows and b.shape[1] == width)
    cdef int threads = threads_for(batch * rows * width)
    with nogil, parallel(num_threads=threads):
        state = flush_denormals()
        for task in prange(batch * rows, schedule="static"):
            n, i = task // rows, task % rows
            factor = a[n, i]
            for j in range(width):
                out[n, i, j] = factor * b[n, j]
        restore_denormals(state)


def cosines(const real[:, ::1] a, const real[:, ::1] b, real[:, ::1] out):
    """The three rows of `out` get the cosines, and the inverse lengths of the rows of `a` and of `b`."""
    cdef Py_ssize_t rows = a.shape[0], width = a.shape[1], i
    cdef double one, other
    cdef unsigned state = 0
    require(b.shape[0] == rows == out.shape[1] and b.shape[1] == width and out.shape[0] == 3)
    cdef int threads = threads_for(2 * rows * width)
    with nogil, parallel(num_threads=threads):
        state = flush_denormals()
        for i in prange(rows, schedule="static"):
            one, other = 1 / sqrt(row_dot(a, a, i) + TINY), 1 / sqrt(row_dot(b, b, i) + TINY)
            out[0, i], out[1, i], out[2, i] = <real>(row_dot(a, b, i) * one * other), <real>one, <real>other
        restore_denormals(state)


def cosine_gradient(
    const real[:, ::1] a, const real[:, ::1] b, const real[:, ::1] measured, const real[:] dy, real[:, ::1] da,
    real[:, ::1] db
):
    """`measured` is what `cosines` gave. `db` may be None."""
    cdef Py_ssize_t rows = a.shape[0], width = a.shape[1], i, j
    cdef bint both = db is not None
    cdef real across, along
    cdef unsigned state = 0
    require(b.shape[0] == rows == measured.shape[1] == dy.shape[0] == da.shape[0] and measured.shape[0] == 3)
    require(b.shape[1] == width == da.shape[1] and (not both or db.shape[0] == rows and db.shape[1] == width))
    cdef int threads = threads_for(2 * rows * width)
    with nogil, parallel(num_threads=threads):
        state = flush_denormals()
        for i in prange(rows, schedule="static"):
            across = dy[i] * measured[1, i] * measured[2, i]
            along = dy[i] * measured[0, i] * measured[1, i] * measured[1, i]
            for j in range(width):
                da[i, j] = across * b[i, j] - along * a[i, j]
            if both:
                along = dy[i] * measured[0, i] * measured[2, i] * measured[2, i]
                for j in range(width):
                    db[i, j] = across * a[i, j] - along * b[i, j]
        restore_denormals(state)


cdef inline void distance_tile(
    const real* x, Py_ssize_t rows, Py_ssize_t depth, const real* centres, const real* stretches, Py_ssize_t step,
    Py_ssize_t width, real* out, bint stretched
) noexcept nogil:
    """A few rows against up to two vectors of centres. Missing rows repeat the last one, and are not stored."""
    cdef vec sums[TILE_ROWS][2]
    cdef vec totals[TILE_ROWS][2]
    cdef const real* starts[TILE_ROWS]
    cdef vec centre, stretch, gap
    cdef Py_ssize_t top, d
    cdef int i, half
    for i in range(TILE_ROWS):
        starts[i], totals[i][0], totals[i][1] = x + min(i, rows - 1) * depth, splat(ZERO), splat(ZERO)
    for top from 0 <= top < depth by STRETCH:
        for i in range(TILE_ROWS):
            sums[i][0], sums[i][1] = splat(ZERO), splat(ZERO)
        for d in range(top, min(depth, top + STRETCH)):
            for half in range(2):
                centre = load(centres + d * 2 * LANES + half * LANES)
                stretch = load(stretches + d * 2 * LANES + half * LANES) if stretched else centre
                for i in range(TILE_ROWS):
                    gap = splat(starts[i][d]) - centre
                    gap = gap * stretch if stretched else gap
                    sums[i][half] += gap * gap
        for i in range(TILE_ROWS):
            totals[i][0], totals[i][1] = totals[i][0] + sums[i][0], totals[i][1] + sums[i][1]
    for i in range(rows):
        for half in range(ceil_div(width, LANES)):
            store_up_to(out + i * step + half * LANES, totals[i][half], width - half * LANES)


cdef void pack_columns(const real[:, :] matrix, Py_ssize_t first, Py_ssize_t width, real* panel) noexcept nogil:
    cdef Py_ssize_t d, j
    for d in range(matrix.shape[0]):
        for j in range(2 * LANES):
            panel[d * 2 * LANES + j] = matrix[d, first + j] if j < width else ZERO


def squared_distances(const real[:, ::1] x, const real[:, :] centres, const real[:, :] stretches, real[:, ::1] out):
    """out[n, k] is the sum of the squares of stretches[:, k] * (x[n] - centres[:, k]); `stretches` may be None.

    The differences are taken first: a matrix product would lose the distances that are small beside the lengths.
    """
    cdef Py_ssize_t rows = x.shape[0], depth = x.shape[1], count = centres.shape[1], size = 2 * LANES * depth
    cdef Py_ssize_t panels = ceil_div(count, 2 * LANES), tiles = ceil_div(rows, TILE_ROWS)
    cdef Py_ssize_t task, panel, first, top, height, width
    cdef const real* own
    cdef unsigned state = 0
    cdef bint stretched = stretches is not None
    require(centres.shape[0] == depth > 0 and out.shape[0] == rows and out.shape[1] == count)
    require(not stretched or stretches.shape[0] == depth and stretches.shape[1] == count)
    cdef real* packed = scratch((2 if stretched else 1) * panels * size)
    for panel in prange(panels, nogil=True, schedule="static", num_threads=threads_for(4 * panels * size)):
        pack_columns(centres, panel * 2 * LANES, count - panel * 2 * LANES, packed + panel * size)
        if stretched:
            pack_columns(stretches, panel * 2 * LANES, count - panel * 2 * LANES, packed + (panels + panel) * size)
    cdef int threads = threads_for(tiles * panels * size)
    with nogil, parallel(num_threads=threads):
        state = flush_denormals()
        for task in prange(panels * tiles, schedule="static"):
            first, top = task // tiles * 2 * LANES, task % tiles * TILE_ROWS
            height, width = min(<Py_ssize_t>TILE_ROWS, rows - top), min(<Py_ssize_t>(2 * LANES), count - first)
            own = packed + first * depth
            if stretched:
                distance_tile(&x[top, 0], height, depth, own, own + panels * size, count, width, &out[top, first], True)
            else:
                distance_tile(&x[top, 0], height, depth, own, NULL, count, width, &out[top, first], False)
        restore_denormals(state)
    release(packed)
