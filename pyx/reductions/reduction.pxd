from .common cimport load_up_to
from .simd cimport LANES, ZERO, lane_sum, load, real, splat, vec

cdef enum:
    VECTORS_BEFORE_WIDENING = 128  # 32 terms in each of four accumulators: the rounding error grows with that number


cdef inline double row_sum(const real* x, Py_ssize_t count) noexcept nogil:
    """Short stretches are added in vectors, and their totals in float64, so that long sums stay accurate."""
    cdef double total = 0
    cdef Py_ssize_t i = 0, end
    cdef vec a, b, c, d
    while i < count:
        end = min(count, i + VECTORS_BEFORE_WIDENING * LANES)
        a = splat(ZERO)
        b = a
        c = a
        d = a
        while i + 4 * LANES <= end:
            a += load(x + i)
            b += load(x + i + LANES)
            c += load(x + i + 2 * LANES)
            d += load(x + i + 3 * LANES)
            i += 4 * LANES
        while i < end:
            a += load_up_to(x + i, end - i)
            i += LANES
        total += lane_sum((a + b) + (c + d))
    return total


# out = factor * the sums over the middle axis of a contiguous (outer, length, inner), plus `out` if `accumulate`.
cdef int sum_folded(
    const real* x, Py_ssize_t outer, Py_ssize_t length, Py_ssize_t inner, real* out, double factor, bint accumulate
) except -1 nogil
