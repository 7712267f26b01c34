"""Random arrays. Each element is a hash of a key and of its own index, so threads and vectors need no shared state."""

from cython.parallel cimport prange
from libc.stdint cimport int32_t, uint32_t, uint64_t

from ..threads cimport threads_for
from .common cimport ceil_div, require
from .elementary cimport log
from .simd cimport HALF, ONE, TWO, ZERO, real, sqrt
from .views cimport writable

cdef enum:
    BLOCK = 4096  # elements with one key; a change would change what every seed gives

# Fills one block. The meaning of the two settings is the distribution's own.
ctypedef void (*Distribution)(
    real[::1] out, Py_ssize_t at, int count, uint64_t key, double first, double second
) noexcept nogil


cdef inline uint64_t block_key(uint64_t key, uint64_t block) noexcept nogil:
    """The key of one block's random stream, by the SplitMix64 hash."""
    key += (block + 1) * 0x9e3779b97f4a7c15ULL
    key = (key ^ (key >> 30)) * 0xbf58476d1ce4e5b9ULL
    key = (key ^ (key >> 27)) * 0x94d049bb133111ebULL
    return key ^ (key >> 31)


cdef inline uint32_t scramble(uint32_t x) noexcept nogil:
    """MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * <uint32_t>0x85ebca6bU
    x = (x ^ (x >> 13)) * <uint32_t>0xc2b2ae35U
    return x ^ (x >> 16)


cdef inline int32_t random_bits(uint64_t key, uint32_t index) noexcept nogil:
    """31 random bits for one element of a block."""
    return <int32_t>(scramble(scramble(index + <uint32_t>key) ^ <uint32_t>(key >> 32)) >> 1)


cdef inline int32_t limit_for(double chance) noexcept nogil:
    """Random bits are at most this with the given chance."""
    return <int32_t>(min(chance, 1) * 2147483648.0 - 1) if chance > 0 else -1


cdef inline void fill_bernoulli(
    writable out, Py_ssize_t at, Py_ssize_t count, uint64_t key, uint64_t block, double chance, real value
) noexcept nogil:
    cdef int32_t limit = limit_for(chance)
    cdef Py_ssize_t i
    key = block_key(key, block)
    for i in range(count):
        out[at + i] = value if random_bits(key, <uint32_t>i) <= limit else ZERO


cdef void draw_bernoulli(
    real* out, Py_ssize_t count, uint64_t key, uint64_t block, double chance, real value
) noexcept nogil:
    """Fill `out` on the calling thread, from the stream that `key` and `block` choose."""
    fill_bernoulli(out, 0, count, key, block, chance, value)


cdef inline real fraction(int32_t bits) noexcept nogil:
    """31 random bits as a uniform number above 0 and at most 1."""
    return (<real>bits + HALF) * <real>(1.0 / 2147483648.0)


cdef void bernoulli_block(
    real[::1] out, Py_ssize_t at, int count, uint64_t key, double chance, double value
) noexcept nogil:
    fill_bernoulli(out, at, count, key, 0, chance, <real>value)


cdef void uniform_block(
    real[::1] out, Py_ssize_t at, int count, uint64_t key, double low, double high
) noexcept nogil:
    cdef int i
    for i in range(count):
        out[at + i] = <real>low + <real>(high - low) * fraction(random_bits(key, i))


cdef inline real series(real square, int first) noexcept nogil:
    """Taylor's series in a**2, for a of at most a right angle: cos(a) with `first` 1, and sin(a) / a with 2."""
    cdef real p = ONE
    cdef int k
    for k in range(10, -1, -2):
        p = ONE - p * square * (ONE / <real>((k + first) * (k + first + 1)))
    return p


cdef void normal_block(
    real[::1] out, Py_ssize_t at, int count, uint64_t key, double mean, double deviation
) noexcept nogil:
    """Box and Muller's pairs: an angle within a half turn, and a radius of either sign."""
    cdef real values[BLOCK]
    cdef real radius, angle
    cdef int32_t bits
    cdef int i, pairs = (count + 1) // 2
    for i in range(pairs):
        bits = random_bits(key, BLOCK + i)
        radius = sqrt(-TWO * log(fraction(random_bits(key, i)))) * (ONE if bits & 1 else -ONE)
        angle = (fraction(bits) - HALF) * <real>3.141592653589793
        values[i] = radius * series(angle * angle, 1)
        values[pairs + i] = radius * angle * series(angle * angle, 2)
    for i in range(count):
        out[at + i] = <real>mean + <real>deviation * values[i]


cdef void draw(Distribution fill, real[::1] out, uint64_t key, double first, double second) noexcept:
    cdef Py_ssize_t size = out.shape[0], block, at
    for block in prange(ceil_div(size, BLOCK), nogil=True, schedule="static", num_threads=threads_for(2 * size)):
        at = block * BLOCK
        fill(out, at, min(<Py_ssize_t>BLOCK, size - at), block_key(key, block), first, second)


def bernoulli(real[::1] out, uint64_t key, double chance, double value):
    """Each element is `value` with the given chance, and otherwise 0."""
    draw(bernoulli_block, out, key, chance, value)


cdef void multiply_block(
    const real[::1] x, real[::1] y, Py_ssize_t at, int count, uint64_t key, int32_t limit, real value
) noexcept nogil:
    cdef int i
    key = block_key(key, 0)  # as in `bernoulli_block`
    for i in range(count):
        y[at + i] = x[at + i] * (value if random_bits(key, i) <= limit else ZERO)


def times_bernoulli(const real[::1] x, real[::1] y, uint64_t key, double chance, real value):
    """`x` times what `bernoulli` would draw, which is never stored. `y` may be `x`."""
    cdef Py_ssize_t size = x.shape[0], block, at
    cdef int32_t limit = limit_for(chance)
    require(y.shape[0] == size)
    for block in prange(ceil_div(size, BLOCK), nogil=True, schedule="static", num_threads=threads_for(2 * size)):
        at = block * BLOCK
        multiply_block(x, y, at, min(<Py_ssize_t>BLOCK, size - at), block_key(key, block), limit, value)


def uniform(real[::1] out, uint64_t key, double low, double high):
    draw(uniform_block, out, key, low, high)


def normal(real[::1] out, uint64_t key, double mean, double deviation):
    draw(normal_block, out, key, mean, deviation)
