"""Random arrays. Each element is a hash of a key and of its own index, so threads and vectors need no shared state."""

from cython.parallel cimport prange
from libc.stdint cimport int32_t, uint32_t, uint64_t

from ..threads cimport threads_for
from .common cimport ceil_div
from .simd cimport ZERO, real

cdef enum:
    BLOCK = 4096


cdef inline uint64_t block_key(uint64_t key, uint64_t block) noexcept nogil:
    """SplitMix64."""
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


cdef void draw_bernoulli(
    real* out, Py_ssize_t count, uint64_t key, uint64_t block, double chance, real value
) noexcept nogil:
    """On the calling thread. Each `block` of a key has a stream of its own."""
    cdef int32_t limit = <int32_t>(min(chance, 1) * 2147483648.0 - 1) if chance > 0 else -1
    cdef uint32_t i
    key = block_key(key, block)
    for i in range(<uint32_t>count):
        out[i] = value if random_bits(key, i) <= limit else ZERO


def bernoulli(real[::1] out, uint64_t key, double chance, real value):
    """Each element is `value` with the given chance, and otherwise 0."""
    cdef Py_ssize_t size = out.shape[0], block
    for block in prange(ceil_div(size, BLOCK), nogil=True, schedule="static", num_threads=threads_for(2 * size)):
        draw_bernoulli(&out[block * BLOCK], min(<Py_ssize_t>BLOCK, size - block * BLOCK), key, block, chance, value)
