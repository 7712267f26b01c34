"""k-max and fractional max pooling, which have no regular windows, and gathering and scattering by saved indices.

Arrays are (batch, positions, channels).
"""

from cython.parallel cimport prange, threadid
from libc.stdint cimport INT32_MAX, INT64_MAX
from libc.string cimport memcpy, memset

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport require, round_up, store_up_to
from .lanes cimport add_tags, if_wins, load_from, load_tags, tag
from .simd cimport INF, LANES, SINGLE, ZERO, real, real_bits, splat, vec

cdef enum:
    GAP = 32  # elements between the threads' scratch, so that they share no pair of cache lines


cdef int check(const real[:, :, ::1] whole, const real[:, :, ::1] part, const real_bits[:, :, ::1] indices) except -1:
    require(whole.shape[0] == part.shape[0] == indices.shape[0] > 0 and part.shape[1] == indices.shape[1] > 0)
    require(0 < whole.shape[1] <= (INT32_MAX if SINGLE else INT64_MAX))
    return require(whole.shape[2] == part.shape[2] == indices.shape[2] > 0)


cdef inline int threads_of(const real[:, :, ::1] x, double cost) noexcept:
    return threads_for(cost * x.shape[0] * x.shape[1] * x.shape[2])


def gather(const real[:, :, ::1] x not None, real[:, :, ::1] y not None, const real_bits[:, :, ::1] indices not None):
    check(x, y, indices)
    cdef Py_ssize_t n, i, c
    cdef int threads = threads_of(y, 4)
    for n in prange(x.shape[0], nogil=True, schedule="static", num_threads=threads):
        for i in range(y.shape[1]):
            for c in range(y.shape[2]):
                y[n, i, c] = x[n, indices[n, i, c], c] if <size_t>indices[n, i, c] < <size_t>x.shape[1] else ZERO


def scatter(
    real[:, :, ::1] dx not None, const real[:, :, ::1] dy not None, const real_bits[:, :, ::1] indices not None
):
    """The gradient of `gather`."""
    check(dx, dy, indices)
    cdef Py_ssize_t n
    cdef int threads = threads_of(dx, 2)
    for n in prange(dx.shape[0], nogil=True, schedule="static", num_threads=threads):
        if dx.shape[2] == 1:
            scatter_sample(&dx[n, 0, 0], &dy[n, 0, 0], &indices[n, 0, 0], dx.shape[1], dy.shape[1], 1)
        else:
            scatter_sample(&dx[n, 0, 0], &dy[n, 0, 0], &indices[n, 0, 0], dx.shape[1], dy.shape[1], dx.shape[2])


cdef inline void scatter_sample(
    real* dx, const real* dy, const real_bits* indices, Py_ssize_t size, Py_ssize_t count, Py_ssize_t channels
) noexcept nogil:
    cdef Py_ssize_t i, c
    memset(dx, 0, size * channels * sizeof(real))
    for i in range(count):
        for c in range(channels):
            if <size_t>indices[i * channels + c] < <size_t>size:
                dx[indices[i * channels + c] * channels + c] += dy[i * channels + c]


cdef inline real_bits rank_of(real x) noexcept nogil:
    """An integer that is ordered as `x` is, with NaN above everything."""
    cdef real_bits bits, largest = <real_bits>(INT32_MAX if SINGLE else INT64_MAX)
    memcpy(&bits, &x, sizeof(real))
    return largest if x != x else bits if bits >= 0 else -(bits & largest)


cdef inline real_bits count_from(const real_bits* ranks, Py_ssize_t length, real_bits least) noexcept nogil:
    cdef real_bits count = 0
    cdef Py_ssize_t i
    for i in range(length):
        count += ranks[i] >= least
    return count


cdef void find_largest(
    const real* x, real_bits* indices, Py_ssize_t length, Py_ssize_t k, Py_ssize_t step, real_bits* ranks
) noexcept nogil:
    """Bisection finds the k-th rank in linear time, whatever the order of the values."""
    cdef real_bits high = <real_bits>(INT32_MAX if SINGLE else INT64_MAX), low = -high, middle
    cdef Py_ssize_t i, count, ties = k, found = 0
    for i in range(length):
        ranks[i] = rank_of(x[i * step])
    while low < high:
        middle = (low | high) - ((low ^ high) >> 1)  # their mean, rounded up
        count = count_from(ranks, length, middle)
        if count > k:
            low = middle
        elif count < k:
            high, ties = middle - 1, k - count
        else:
            low, high, ties = middle, middle, k
    i = 0
    while found < k:
        indices[found * step] = <real_bits>i
        found += (ranks[i] > low) | ((ranks[i] == low) & (ties > 0))
        ties -= ranks[i] == low
        i += 1


def largest(const real[:, :, ::1] x not None, real[:, :, ::1] y not None, real_bits[:, :, ::1] indices not None):
    """The largest values along the middle axis, as many as `y` holds, in their original order."""
    check(x, y, indices)
    require(y.shape[1] <= x.shape[1])
    cdef Py_ssize_t length = x.shape[1], channels = x.shape[2], room = length + GAP, task, n, c
    cdef int threads = threads_of(x, 16)
    cdef real_bits* ranks = <real_bits*>acquire(threads * room, sizeof(real_bits))
    for task in prange(x.shape[0] * channels, nogil=True, schedule="static", num_threads=threads):
        n, c = task // channels, task % channels
        find_largest(&x[n, 0, c], &indices[n, 0, c], length, y.shape[1], channels, ranks + threadid() * room)
    release(ranks)
    gather(x, y, indices)


cdef struct Fractions:
    Py_ssize_t sizes[3]
    Py_ssize_t outputs[3]
    Py_ssize_t kernel[3]


cdef inline Py_ssize_t start_of(const Fractions* f, Py_ssize_t axis, Py_ssize_t i, double sample) noexcept nogil:
    cdef Py_ssize_t last = f.sizes[axis] - f.kernel[axis]
    if i == f.outputs[axis] - 1:
        return last
    cdef double step = <double>last / (f.outputs[axis] - 1)
    return min(last, <Py_ssize_t>((i + sample) * step) - <Py_ssize_t>(sample * step))


cdef void pool_plane(
    const Fractions* f, const double* samples, const real* x, real* y, real_bits* indices, real_bits* starts
) noexcept nogil:
    cdef Py_ssize_t width = f.outputs[2], a, b, i, t, h, w, corner, first
    cdef vec value, best, tags
    for i in range(round_up(width, LANES)):
        starts[i] = <real_bits>start_of(f, 2, min(i, width - 1), samples[2])
    for a in range(f.outputs[0]):
        for b in range(f.outputs[1]):
            corner = (start_of(f, 0, a, samples[0]) * f.sizes[1] + start_of(f, 1, b, samples[1])) * f.sizes[2]
            for i from 0 <= i < width by LANES:
                best, tags = splat(-INF), tag(<real_bits>corner)
                for t in range(f.kernel[0]):
                    for h in range(f.kernel[1]):
                        for w in range(f.kernel[2]):
                            first = corner + (t * f.sizes[1] + h) * f.sizes[2] + w
                            value = load_from(x + first, starts + i)
                            tags = if_wins(value, best, tag(<real_bits>first), tags)
                            best = if_wins(value, best, value, best)
                store_up_to(y + i, best, width - i)
                store_up_to(<real*>indices + i, add_tags(tags, load_tags(starts + i)), width - i)
            y, indices = y + width, indices + width


def fractional(
    const real[:, :, ::1] x not None, real[:, :, ::1] y not None, real_bits[:, :, ::1] indices not None,
    const double[:, ::1] samples not None, sizes, outputs, kernel,
):
    """Fractional max pooling. Each item of the batch is one plane, with a sample in [0, 1] for each of 3 axes."""
    check(x, y, indices)
    cdef Fractions f
    cdef Py_ssize_t n, a
    require(x.shape[2] == 1 and samples.shape[0] == x.shape[0] and samples.shape[1] == 3)
    for a in range(3):
        f.sizes[a], f.outputs[a], f.kernel[a] = sizes[a], outputs[a], kernel[a]
        require(0 < f.kernel[a] <= f.sizes[a] and 0 < f.outputs[a])
        for n in range(x.shape[0]):
            require(0 <= samples[n, a] <= 1)
    require(x.shape[1] == <double>f.sizes[0] * f.sizes[1] * f.sizes[2])
    require(y.shape[1] == <double>f.outputs[0] * f.outputs[1] * f.outputs[2])
    cdef int threads = threads_of(x, 4)
    cdef Py_ssize_t room = f.outputs[2] + 48
    cdef real_bits* starts = <real_bits*>acquire(threads * room, sizeof(real_bits))
    for n in prange(x.shape[0], nogil=True, schedule="static", num_threads=threads):
        pool_plane(&f, &samples[n, 0], &x[n, 0, 0], &y[n, 0, 0], &indices[n, 0, 0], starts + threadid() * room)
    release(starts)
