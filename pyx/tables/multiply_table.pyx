"""The product of a table of arrays, and all its gradients, each in one pass over memory."""

cimport numpy as cnp
from cython.parallel cimport prange

from ..arrays cimport empty_like, is_dense, same_layout
from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport STREAMING_BYTES, STREAMING_PIECE, ceil_div, require, scratch
from .reduction cimport row_sum
from .simd cimport real, stream, stream_fence
from .views cimport first_element, span

cnp.import_array()

cdef enum:
    PIECE = STREAMING_PIECE
    BLOCK = 16 * PIECE

cdef struct Table:
    Py_ssize_t length, size
    real** factors
    real** results
    real scalar
    bint streaming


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
    if table.streaming:
        multiply(a, b, buffer, count)
        stream(out, buffer, count)
    else:
        multiply(a, b, out, count)


cdef void forward_range(const Table* table, real[::1] out, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef real buffer[PIECE]
    cdef const real* running
    cdef Py_ssize_t at, count, k, last = table.length - 1
    for at from first <= at < end by PIECE:
        count, running = min(<Py_ssize_t>PIECE, end - at), table.factors[0] + at
        if not last:
            scale(running, table.scalar, &out[at], count)
            continue
        if table.scalar != 1:
            scale(running, table.scalar, buffer, count)
            running = buffer
        for k in range(1, last):
            multiply(running, table.factors[k] + at, buffer, count)
            running = buffer
        put_product(table, running, table.factors[last] + at, &out[at], count)
    if table.streaming:
        stream_fence()


cdef double scalar_gradient(const Table* table, const real* dy, Py_ssize_t at, Py_ssize_t count) noexcept nogil:
    cdef real running[PIECE]
    cdef Py_ssize_t k
    multiply(dy, table.factors[0] + at, running, count)
    for k in range(1, table.length):
        multiply(running, table.factors[k] + at, running, count)
    return row_sum(running, count)


cdef double backward_block(
    const Table* table, const real[::1] dy, Py_ssize_t block, real* products, bint summing
) noexcept nogil:
    """Each gradient is the product of what comes before its factor and of what comes after: no division."""
    cdef Py_ssize_t end = min(table.size, (block + 1) * BLOCK), last = table.length - 1, at, count, k
    cdef real* tail = products + last * PIECE
    cdef const real* start
    cdef const real* before
    cdef const real* after
    cdef double total = 0
    for at from block * BLOCK <= at < end by PIECE:
        count, start = min(<Py_ssize_t>PIECE, end - at), &dy[at]
        if summing:
            total += scalar_gradient(table, start, at, count)
        if not last:
            scale(start, table.scalar, table.results[0] + at, count)
            continue
        if table.scalar != 1:
            scale(start, table.scalar, products, count)
            start = products
        before, after = start, table.factors[last] + at
        for k in range(1, last):
            multiply(before, table.factors[k - 1] + at, products + k * PIECE, count)
            before = products + k * PIECE
        put_product(table, before, table.factors[last - 1] + at, table.results[last] + at, count)
        for k in range(last - 1, 0, -1):
            put_product(table, products + k * PIECE, after, table.results[k] + at, count)
            multiply(after, table.factors[k] + at, tail, count)
            after = tail
        put_product(table, start, after, table.results[0] + at, count)
    return total


cdef void backward_blocks(
    const Table* table, const real[::1] dy, Py_ssize_t first, Py_ssize_t end, real* before, double* sums
) noexcept nogil:
    cdef Py_ssize_t block
    cdef double total
    for block in range(end - 1, first - 1, -1):  # the end is what the forward pass left in the cache
        total = backward_block(table, dy, block, before, sums != NULL)
        if sums:
            sums[block] = total
    if table.streaming:
        stream_fence()


cdef int find_starts(list arrays, cnp.ndarray like, real** starts) except -1:
    cdef Py_ssize_t k
    for k in range(len(arrays)):
        require(same_layout(<cnp.ndarray?>arrays[k], like))
        starts[k] = first_element(arrays[k], False)
    return 0


cdef Table describe(list factors, real scalar, cnp.ndarray like) except *:
    require(len(factors) > 0 and is_dense(like))
    cdef Py_ssize_t length = len(factors), size = cnp.PyArray_SIZE(like)
    cdef real** starts = <real**>acquire(2 * length, sizeof(real*))
    return Table(length, size, starts, starts + length, scalar, size * sizeof(real) >= STREAMING_BYTES)


def forward(list factors not None, real scalar, cnp.ndarray out=None):
    """scalar * the product of the factors, which are dense in one layout. `out` is in it too, and may be a factor."""
    require(len(factors) > 0)
    out = empty_like(<cnp.ndarray?>factors[0]) if out is None else out
    cdef real[::1] target = span(out, True)
    cdef Table table = describe(factors, scalar, out)
    cdef Py_ssize_t blocks = ceil_div(table.size, BLOCK)
    cdef int threads = threads_for(table.size * table.length // 2), thread
    try:
        find_starts(factors, out, table.factors)
        if blocks <= 1:
            forward_range(&table, target, 0, table.size)
        else:
            for thread in prange(threads, nogil=True, num_threads=threads):
                forward_range(
                    &table, target, blocks * thread // threads * BLOCK,
                    min(table.size, blocks * (thread + 1) // threads * BLOCK),
                )
    finally:
        release(table.factors)
    return out


def backward(list factors not None, real scalar, cnp.ndarray dy not None, bint summing):
    """The factors' gradients, and if `summing` the scalar's. All arrays are dense in the layout of `dy`."""
    cdef const real[::1] source = span(dy, False)
    cdef list gradients = [empty_like(dy) for _ in factors]
    cdef Table table = describe(factors, scalar, dy)
    cdef Py_ssize_t blocks = ceil_div(table.size, BLOCK), block
    cdef int threads = threads_for(table.size * table.length), thread
    cdef real* before = NULL
    cdef double* sums = NULL
    cdef double total = 0
    try:
        find_starts(factors, dy, table.factors)
        find_starts(gradients, dy, table.results)
        before = scratch(threads * table.length * PIECE)
        if summing:
            sums = <double*>acquire(blocks, sizeof(double))
        if blocks <= 1:
            backward_blocks(&table, source, 0, blocks, before, sums)
        else:
            for thread in prange(threads, nogil=True, num_threads=threads):
                backward_blocks(
                    &table, source, blocks * thread // threads, blocks * (thread + 1) // threads,
                    before + thread * table.length * PIECE, sums,
                )
        for block in range(blocks if summing else 0):
            total += sums[block]
    finally:
        release(table.factors)
        release(before)
        release(sums)
    return gradients, total
