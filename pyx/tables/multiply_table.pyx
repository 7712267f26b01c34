"""The product of a table of arrays, and all its gradients, each in one pass over memory.

The arrays are cut into pieces that stay in the first cache while all their products are formed. A gradient is dy times
the other factors, never a quotient, so zeros do no harm. Tables of two or three arrays are multiplied through
memoryviews. Cython has no arrays of memoryviews, so a table of any length is held as an array of pointers.
"""

cimport numpy as cnp
from cython.parallel cimport prange

from ..arrays cimport empty_like, is_dense, same_layout
from ..memory cimport acquire, release
from ..threads cimport task_size, threads_for
from .common cimport STREAMING_BYTES, STREAMING_PIECE, ceil_div, require, scratch
from .reduction cimport row_sum
from .simd cimport real, stream, stream_fence
from .views cimport first_element, repays_views, span

cnp.import_array()

cdef enum:
    PIECE = STREAMING_PIECE
    BLOCK = 16 * PIECE  # what threads share; a single block takes too little time to give up the GIL for

cdef struct Cut:  # how the elements are divided
    Py_ssize_t size, block_size, blocks
    int threads
    bint streaming  # whether results are written past the cache

cdef struct Table:
    Cut cut
    Py_ssize_t length
    real** factors
    real** results
    real scalar


cdef Cut cut_up(cnp.ndarray like, double work_per_element) noexcept:
    cdef Py_ssize_t size = cnp.PyArray_SIZE(like), block_size = task_size(BLOCK, size)
    cdef Py_ssize_t blocks = ceil_div(size, block_size)
    cdef int threads = threads_for(size * work_per_element) if blocks > 1 else 1
    return Cut(size, block_size, blocks, threads, size * sizeof(real) >= STREAMING_BYTES)


cdef inline Py_ssize_t first_block(const Cut* cut, int thread) noexcept nogil:
    return cut.blocks * thread // cut.threads


cdef inline Py_ssize_t block_start(const Cut* cut, Py_ssize_t block) noexcept nogil:
    return min(cut.size, block * cut.block_size)


cdef inline void multiply_views(
    const real[::1] a, const real[::1] b, const real[::1] c, bint has_third, real[::1] out, Py_ssize_t at,
    Py_ssize_t count, bint streaming
) noexcept nogil:
    """One piece of out = a b, or of out = a b c."""
    cdef real buffer[PIECE]
    cdef Py_ssize_t i
    if streaming:
        for i in range(count):
            buffer[i] = a[at + i] * b[at + i] * c[at + i] if has_third else a[at + i] * b[at + i]
        stream(&out[at], buffer, count)
    else:
        for i in range(at, at + count):
            out[i] = a[i] * b[i] * c[i] if has_third else a[i] * b[i]


cdef void forward_views(
    const Cut* cut, const real[::1] a, const real[::1] b, const real[::1] c, bint has_third, real[::1] out, int thread
) noexcept nogil:
    cdef Py_ssize_t start = block_start(cut, first_block(cut, thread))
    cdef Py_ssize_t end = block_start(cut, first_block(cut, thread + 1)), at
    for at from start <= at < end by PIECE:
        multiply_views(a, b, c, has_third, out, at, min(<Py_ssize_t>PIECE, end - at), cut.streaming)
    if cut.streaming:
        stream_fence()


cdef void backward_views(
    const Cut* cut, const real[::1] a, const real[::1] b, const real[::1] c, bint has_third, const real[::1] dy,
    real[::1] da, real[::1] db, real[::1] dc, int thread
) noexcept nogil:
    cdef Py_ssize_t block, end, at, count
    # From the end, which is what the forward pass left in the cache.
    for block in reversed(range(first_block(cut, thread), first_block(cut, thread + 1))):
        end = block_start(cut, block + 1)
        for at from block_start(cut, block) <= at < end by PIECE:
            count = min(<Py_ssize_t>PIECE, end - at)
            if has_third:
                multiply_views(dy, a, b, True, dc, at, count, cut.streaming)
                multiply_views(dy, a, c, True, db, at, count, cut.streaming)
                multiply_views(c, b, dy, True, da, at, count, cut.streaming)
            else:
                multiply_views(dy, a, c, False, db, at, count, cut.streaming)
                multiply_views(dy, b, c, False, da, at, count, cut.streaming)
    if cut.streaming:
        stream_fence()


cdef inline void multiply(const real* a, const real* b, real* out, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = a[i] * b[i]


cdef inline void scale(const real* a, real factor, real* out, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = a[i] * factor


cdef inline void put_product(
    const Table* table, const real* a, const real* b, real* out, Py_ssize_t count
) noexcept nogil:
    cdef real buffer[PIECE]
    if table.cut.streaming:
        multiply(a, b, buffer, count)
        stream(out, buffer, count)
    else:
        multiply(a, b, out, count)


cdef void forward_table(const Table* table, real* out, int thread) noexcept nogil:
    cdef real buffer[PIECE]
    cdef const real* running
    cdef Py_ssize_t start = block_start(&table.cut, first_block(&table.cut, thread))
    cdef Py_ssize_t end = block_start(&table.cut, first_block(&table.cut, thread + 1))
    cdef Py_ssize_t at, count, k, last = table.length - 1
    for at from start <= at < end by PIECE:
        count, running = min(<Py_ssize_t>PIECE, end - at), table.factors[0] + at
        if table.length == 1:
            scale(running, table.scalar, out + at, count)
            continue
        if table.scalar != 1:
            scale(running, table.scalar, buffer, count)
            running = buffer
        for k in range(1, last):
            multiply(running, table.factors[k] + at, buffer, count)
            running = buffer
        put_product(table, running, table.factors[last] + at, out + at, count)
    if table.cut.streaming:
        stream_fence()


cdef double scalar_gradient(const Table* table, const real* dy, Py_ssize_t at, Py_ssize_t count) noexcept nogil:
    cdef real running[PIECE]
    cdef Py_ssize_t k
    multiply(dy, table.factors[0] + at, running, count)
    for k in range(1, table.length):
        multiply(running, table.factors[k] + at, running, count)
    return row_sum(running, count)


cdef inline void factor_gradients(
    const Table* table, const real* dy, Py_ssize_t at, Py_ssize_t count, real* prefixes
) noexcept nogil:
    """Factor k's gradient is a prefix product, dy times the factors before k, times the product of those after it."""
    cdef Py_ssize_t last = table.length - 1, k
    cdef real* suffix = prefixes + last * PIECE
    if table.length == 1:
        scale(dy, table.scalar, table.results[0] + at, count)
        return
    if table.scalar != 1:
        scale(dy, table.scalar, prefixes, count)
        dy = prefixes
    cdef const real* before = dy
    cdef const real* after = table.factors[last] + at
    for k in range(1, last):
        multiply(before, table.factors[k - 1] + at, prefixes + k * PIECE, count)
        before = prefixes + k * PIECE
    put_product(table, before, table.factors[last - 1] + at, table.results[last] + at, count)
    for k in range(last - 1, 0, -1):
        put_product(table, prefixes + k * PIECE, after, table.results[k] + at, count)
        multiply(after, table.factors[k] + at, suffix, count)
        after = suffix
    put_product(table, dy, after, table.results[0] + at, count)


cdef void backward_table(const Table* table, const real* dy, real* prefixes, double* sums, int thread) noexcept nogil:
    """`sums`, unless it is NULL, gets each block's part of the scalar's gradient."""
    cdef Py_ssize_t block, end, at, count
    for block in reversed(range(first_block(&table.cut, thread), first_block(&table.cut, thread + 1))):
        end = block_start(&table.cut, block + 1)
        if sums:
            sums[block] = 0
        for at from block_start(&table.cut, block) <= at < end by PIECE:
            count = min(<Py_ssize_t>PIECE, end - at)
            if sums:
                sums[block] += scalar_gradient(table, dy + at, at, count)
            factor_gradients(table, dy + at, at, count, prefixes + thread * table.length * PIECE)
    if table.cut.streaming:
        stream_fence()


cdef int check_layouts(list factors, cnp.ndarray like) except -1:
    require(len(factors) > 0 and is_dense(like))
    for factor in factors:
        require(same_layout(<cnp.ndarray?>factor, like))
    return 0


cdef int find_starts(list arrays, real** starts) except -1:
    cdef Py_ssize_t k
    for k in range(len(arrays)):
        starts[k] = first_element(arrays[k], False)
    return 0


cdef Table new_table(Cut cut, Py_ssize_t length, real scalar) except *:
    """To be given back with release(table.factors)."""
    cdef real** starts = <real**>acquire(2 * length, sizeof(real*))
    return Table(cut, length, starts, starts + length, scalar)


cdef bint suits_views(list factors, real scalar, Py_ssize_t size) noexcept:
    return 2 <= len(factors) <= 3 and scalar == 1 and repays_views(size)


cdef int multiply_few(const Cut* cut, list factors, real[::1] out) except -1:
    cdef bint has_third = len(factors) == 3
    cdef const real[::1] a = span(factors[0], False), b = span(factors[1], False)
    cdef const real[::1] c = span(factors[2], False) if has_third else out
    cdef int thread
    for thread in prange(cut.threads, nogil=True, num_threads=cut.threads):
        forward_views(cut, a, b, c, has_third, out, thread)
    return 0


cdef int gradients_of_few(const Cut* cut, list factors, const real[::1] dy, list gradients) except -1:
    cdef bint has_third = len(factors) == 3
    cdef real[::1] da = span(gradients[0], True), db = span(gradients[1], True)
    cdef real[::1] dc = span(gradients[2], True) if has_third else db
    cdef const real[::1] a = span(factors[0], False), b = span(factors[1], False)
    cdef const real[::1] c = span(factors[2], False) if has_third else db
    cdef int thread
    for thread in prange(cut.threads, nogil=True, num_threads=cut.threads):
        backward_views(cut, a, b, c, has_third, dy, da, db, dc, thread)
    return 0


def forward(list factors not None, real scalar, cnp.ndarray out=None):
    """scalar * the product of the factors, which are dense in one layout. `out` is in it too, and may be a factor."""
    require(len(factors) > 0)
    out = empty_like(<cnp.ndarray?>factors[0]) if out is None else out
    check_layouts(factors, out)
    cdef Cut cut = cut_up(out, len(factors) / 2.0)
    if suits_views(factors, scalar, cut.size):
        multiply_few(&cut, factors, span(out, True))
        return out
    cdef real* target = first_element(out, True)
    cdef Table table = new_table(cut, len(factors), scalar)
    cdef int thread
    try:
        find_starts(factors, table.factors)
        if cut.blocks <= 1:
            forward_table(&table, target, 0)
        else:
            for thread in prange(cut.threads, nogil=True, num_threads=cut.threads):
                forward_table(&table, target, thread)
    finally:
        release(table.factors)
    return out


def backward(list factors not None, real scalar, cnp.ndarray dy not None, bint summing):
    """The factors' gradients, and if `summing` the scalar's. All arrays are dense in the layout of `dy`."""
    check_layouts(factors, dy)
    cdef list gradients = [empty_like(dy) for _ in factors]
    cdef Cut cut = cut_up(dy, len(factors))
    if suits_views(factors, scalar, cut.size) and not summing:
        gradients_of_few(&cut, factors, span(dy, False), gradients)
        return gradients, 0.0
    cdef const real* source = first_element(dy, False)
    cdef Table table = new_table(cut, len(factors), scalar)
    cdef real* prefixes = NULL
    cdef double* sums = NULL
    cdef double total = 0
    cdef Py_ssize_t block
    cdef int thread
    try:
        find_starts(factors, table.factors)
        find_starts(gradients, table.results)
        prefixes = scratch(cut.threads * table.length * PIECE)
        if summing:
            sums = <double*>acquire(cut.blocks, sizeof(double))
        if cut.blocks <= 1:
            backward_table(&table, source, prefixes, sums, 0)
        else:
            for thread in prange(cut.threads, nogil=True, num_threads=cut.threads):
                backward_table(&table, source, prefixes, sums, thread)
        if summing:
            for block in range(cut.blocks):
                total += sums[block]
    finally:
        release(table.factors)
        release(prefixes)
        release(sums)
    return gradients, total
