"""The matrix product, c = a b, in the manner of BLIS.

b is cut into blocks that fit the second-level cache, and each is packed into narrow panels (packing.pxi). A strip of 6
rows of a then stays in the first-level cache while a register tile multiplies it with each panel (tile.pxi). Unlike in
BLIS, a is not packed, so it can be any strided or indexed view. With AVX2 and float32, a b of 768 x 288 is four blocks
of 384 x 144, each of nine panels; the two blocks along k add to the same part of c.

Each thread packs for itself and computes whole parts of c (partition.pxi), so threads never wait for one another. The
order of each element's sum depends on the shapes alone, and so results do not depend on the number of threads.
"""

cimport cython
cimport numpy as cnp
from cython.parallel cimport prange
from libc.string cimport memcpy

from ..memory cimport new_array, release
from ..threads cimport threads_for
from .common cimport ceil_div, load_up_to, require, round_up, scratch, store_up_to
from .loops cimport rectifier
from .work_stealing cimport MAX_QUEUES, WorkQueues, partition, pop_or_steal
from .simd cimport (
    INF,
    LANES,
    ZERO,
    flush_denormals,
    lane_sum,
    larger,
    load,
    load_some,
    prefetch,
    real,
    restore_denormals,
    splat,
    store,
    store_some,
    transpose_4x4,
    transpose_8x4,
    vec,
)
from .vectors cimport transpose_vectors
from .views cimport first_element

cnp.import_array()

include "tile.pxi"
include "narrow_tile.pxi"
include "dot_tile.pxi"
include "strips.pxi"

cdef enum:
    FEW_ROWS = TILE_ROWS  # with a single strip of a, each element of b is used once, and packing cannot repay itself
    DOT_DEPTH = 8192  # dot products are summed in pieces of this length, which limits their rounding error
    # Up to this many rows, a packed b is used about as fast as it is fetched, if it overflows the first-level cache.
    STREAMING_ROWS = 100
    STREAMED_BYTES = 48 << 10
    RESIDENT_BYTES = 16 << 10  # half a first-level cache: what spans no more than this stays there, however it is read
    GATHER_AHEAD = 8  # columns between the one that is copied and the one that is prefetched


cdef inline Matrix part(Matrix matrix, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    """What lies from (row, column) on. In a packed matrix, `column` starts a panel."""
    if matrix.rows:
        matrix.rows += row
    else:
        matrix.data += row * matrix.row_step
    if matrix.columns:
        matrix.columns += column
    elif matrix.panel_step:
        matrix.data += column // PANEL * matrix.panel_step
    else:
        matrix.data += column * matrix.column_step
    return matrix


include "packing.pxi"


cdef inline Epilogue epilogue_at(Epilogue epilogue, Matrix c, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    """The epilogue for `part(c, row, column)`."""
    if epilogue.bias:
        epilogue.bias += column
    if epilogue.addend:
        epilogue.addend += part(c, row, column).data - c.data
    return epilogue


cdef inline Epilogue epilogue_of_depth_block(Epilogue epilogue, bint first, bint last) noexcept nogil:
    """Of several blocks along k, the first adds the bias, and the last the addend and the activation."""
    if not first:
        epilogue.accumulate, epilogue.bias = True, NULL
    if not last:
        epilogue.addend, epilogue.activation = NULL, NULL
    return epilogue


cdef void multiply_block(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t depth, Epilogue epilogue,
    const real* following
) noexcept nogil:
    cdef unsigned state = flush_denormals()
    if a.columns:
        strips(INDEXED, &a, &b, &c, m, n, depth, &epilogue, following)
    else:
        strips(STEPPED, &a, &b, &c, m, n, depth, &epilogue, following)
    restore_denormals(state)


cdef void multiply_by_dots(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue
) noexcept nogil:
    cdef Py_ssize_t start, column
    cdef Matrix left, right
    cdef Epilogue partial
    cdef unsigned state = flush_denormals()
    for start from 0 <= start < k by DOT_DEPTH:
        left, right = part(a, 0, start), part(b, start, 0)
        partial = epilogue_of_depth_block(epilogue, start == 0, False)
        for column in range(0, n - 3, 4):
            dot_columns(4, &left, &right, &c, m, column, min(<Py_ssize_t>DOT_DEPTH, k - start), &partial)
        for column in range(n - n % 4, n):
            dot_columns(1, &left, &right, &c, m, column, min(<Py_ssize_t>DOT_DEPTH, k - start), &partial)
    apply_epilogue(&c, 0, m, n, &epilogue)
    restore_denormals(state)


cdef void multiply_gathering(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t depth, Epilogue epilogue, real* gathered
) noexcept nogil:
    """Copy a transposed a, some rows at a time: its far-apart columns would compete for a few sets of the cache."""
    cdef Py_ssize_t offsets[GATHERED_ROWS]
    cdef Py_ssize_t top, rows, whole, k, i, apart = column_of(&a, 1) - column_of(&a, 0) if depth > 1 else 0
    cdef const real* source
    cdef Epilogue step
    # Strip after strip, each in the order that the register tile reads it.
    cdef Matrix compact = strided(gathered, 0, TILE_ROWS)
    compact.rows = offsets
    for i in range(GATHERED_ROWS):
        offsets[i] = i // TILE_ROWS * TILE_ROWS * depth + i % TILE_ROWS
    for top from 0 <= top < m by GATHERED_ROWS:
        rows = min(<Py_ssize_t>GATHERED_ROWS, m - top)
        whole, step = rows - rows % TILE_ROWS, epilogue_at(epilogue, c, top, 0)
        if row_of(&a, top + rows - 1) - row_of(&a, top) != rows - 1:  # these rows do not adjoin
            multiply_block(part(a, top, 0), b, part(c, top, 0), rows, n, depth, step, NULL)
            continue
        for k in range(depth):
            source = row_of(&a, top) + column_of(&a, k)
            for i from 0 <= i < GATHERED_ROWS by CACHE_LINE // sizeof(real):
                prefetch(source + GATHER_AHEAD * apart + i)
            for i from 0 <= i < whole by TILE_ROWS:
                memcpy(gathered + i * depth + k * TILE_ROWS, source + i, TILE_ROWS * sizeof(real))
            for i in range(whole, rows):
                gathered[offsets[i] + k * TILE_ROWS] = source[i]
        multiply_block(compact, b, part(c, top, 0), rows, n, depth, step, NULL)


cdef inline bint suits_streaming(Matrix b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    """Whether to read a packed b in the order of memory, one panel at a time, rather than in blocks."""
    return b.panel_step > PANEL and 0 < m <= STREAMING_ROWS and k * n * sizeof(real) > STREAMED_BYTES


cdef inline bint suits_gathering(Matrix a, Py_ssize_t m, Py_ssize_t n, Py_ssize_t depth) noexcept nogil:
    """Whether a is transposed, too spread out to stay in the cache, and used for enough panels to repay a copy."""
    if m < 2 or depth < 2 or n <= 2 * PANEL or row_of(&a, 1) - row_of(&a, 0) != 1:
        return False
    cdef Py_ssize_t apart = column_of(&a, 1) - column_of(&a, 0)
    return apart > GATHERED_ROWS and depth * apart * sizeof(real) > RESIDENT_BYTES


cdef inline Py_ssize_t count_depth_blocks(Py_ssize_t k) noexcept nogil:
    return max(1, ceil_div(k * sizeof(real), DEPTH_BYTES))


cdef inline Py_ssize_t deepest_block(Py_ssize_t k) noexcept nogil:
    return max(1, min(k, round_up(ceil_div(k, count_depth_blocks(k)), UNROLLED_STEPS)))


cdef void multiply_streaming(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue, const real* next_b
) noexcept nogil:
    """Each tile's width of b from top to bottom, while the next piece is fetched.

    `next_b` is the memory that this thread is likely to read afterwards. It is fetched during the last piece.
    """
    cdef Py_ssize_t widest = TILE_COLUMNS if m > WIDE_TILE_ROWS else WIDEST_TILE * PANEL, deepest = deepest_block(k)
    cdef Py_ssize_t column, start
    cdef const real* following = NULL
    cdef bint is_last
    cdef Epilogue early = epilogue
    if needs_second_pass(&epilogue):  # it would be slow on rows as short as a tile's
        early.addend, early.activation = NULL, NULL
    for column from 0 <= column < n by widest:
        for start from 0 <= start < k by deepest:
            is_last = start + deepest >= k
            if m > WIDE_TILE_ROWS:
                following = part(b, 0, column + widest).data if is_last else part(b, start + deepest, column).data
                if is_last and column + widest >= n:
                    following = next_b
            multiply_block(
                part(a, 0, start), part(b, start, column), part(c, 0, column), m, min(widest, n - column),
                min(deepest, k - start), epilogue_of_depth_block(epilogue_at(early, c, 0, column), start == 0, is_last),
                following,
            )
    cdef unsigned state = flush_denormals()
    if needs_second_pass(&epilogue):
        apply_epilogue(&c, 0, m, n, &epilogue)
    restore_denormals(state)


cdef void multiply_in_blocks(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue, real* workspace
) noexcept nogil:
    """`workspace` may be NULL if b needs no packing."""
    if n == 0:
        return
    if suits_streaming(b, m, n, k):  # a thread's next range of columns usually follows this one
        multiply_streaming(a, b, c, m, n, k, epilogue, part(b, 0, round_up(n, PANEL)).data)
        return
    cdef Py_ssize_t depth_blocks = count_depth_blocks(k), deepest = deepest_block(k)
    cdef Py_ssize_t widest = BLOCK_BYTES // sizeof(real) // deepest // TILE_COLUMNS * TILE_COLUMNS
    cdef Py_ssize_t column, index, start, depth, width
    cdef bint gathering = workspace != NULL and suits_gathering(a, m, n, deepest)
    cdef Matrix block
    cdef Epilogue step
    widest = round_up(ceil_div(n, ceil_div(n, widest)), TILE_COLUMNS)  # blocks of equal width
    for column from 0 <= column < n by widest:
        width = min(widest, n - column)
        for index in range(depth_blocks):
            start = index * deepest
            depth, block = min(deepest, k - start), part(b, start, column)
            if not b.panel_step:
                pack(block, depth, width, workspace)
                block = packed(workspace, depth)
            step = epilogue_of_depth_block(epilogue_at(epilogue, c, 0, column), index == 0, index == depth_blocks - 1)
            if gathering:
                multiply_gathering(
                    part(a, 0, start), block, part(c, 0, column), m, width, depth, step,
                    workspace + BLOCK_BYTES // sizeof(real),
                )
            else:
                multiply_block(part(a, 0, start), block, part(c, 0, column), m, width, depth, step, NULL)


cdef inline bint fits_one_block(Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    return k * sizeof(real) <= DEPTH_BYTES and k * n * sizeof(real) <= BLOCK_BYTES


cdef void multiply_packed(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue
) noexcept nogil:
    if fits_one_block(n, k):
        multiply_block(a, b, c, m, n, k, epilogue, NULL)
    else:
        multiply_in_blocks(a, b, c, m, n, k, epilogue, NULL)


cdef void multiply_many(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, bint accumulate, int count,
    Py_ssize_t a_step, Py_ssize_t b_step, Py_ssize_t c_step
) noexcept nogil:
    cdef Epilogue epilogue = no_epilogue(accumulate)
    cdef unsigned state = flush_denormals()
    cdef int _product
    for _product in range(count):
        if suits_streaming(b, m, n, k):
            multiply_streaming(a, b, c, m, n, k, no_epilogue(accumulate), b.data + b_step)
        elif fits_one_block(n, k):
            strips(BARE, &a, &b, &c, m, n, k, &epilogue, NULL)
        else:
            multiply_in_blocks(a, b, c, m, n, k, no_epilogue(accumulate), NULL)
        a.data, b.data, c.data = a.data + a_step, b.data + b_step, c.data + c_step
    restore_denormals(state)


cdef inline bint suits_dots(Matrix a, Matrix b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    """Whether a has too few rows, or b too few columns, to repay packing, and both are contiguous along k."""
    cdef bint contiguous = not a.columns and a.column_step == 1 and not b.panel_step and b.row_step == 1
    return contiguous and k >= 2 * LANES and (m <= FEW_ROWS or n <= 2)


cdef inline Matrix skip_packing(Matrix b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    """Skip packing a b that is read only once, or that stays in the first-level cache anyway."""
    if not b.panel_step and b.column_step == 1 and n % LANES == 0:
        if m <= FEW_ROWS or 0 <= k * b.row_step * <Py_ssize_t>sizeof(real) <= RESIDENT_BYTES:
            return padded_rows(b.data, b.row_step)
    return b


cdef void multiply_serial(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue, real* workspace
) noexcept nogil:
    if suits_dots(a, b, m, n, k):
        multiply_by_dots(a, b, c, m, n, k, epilogue)
    else:
        multiply_in_blocks(a, skip_packing(b, m, n, k), c, m, n, k, epilogue, workspace)


include "partition.pxi"


cdef inline Matrix matrix_of(cnp.ndarray array, Py_ssize_t rows, Py_ssize_t columns, bint writing) except *:
    """Read straight from the array: four memoryviews would take as long as a small product."""
    cdef Py_ssize_t size = sizeof(real)
    require(array.ndim == 2 and array.shape[0] == rows and array.shape[1] == columns)
    cdef Py_ssize_t column_step = array.strides[1] // size if columns > 1 else 1
    return strided(first_element(array, writing), array.strides[0] // size, column_step)


cdef inline Matrix first_matrix(const real[:, :, :] view) noexcept:
    cdef Py_ssize_t size = sizeof(real)
    cdef const real* data = &view[0, 0, 0] if view.shape[1] and view.shape[2] else NULL
    return strided(data, view.strides[1] // size, view.strides[2] // size if view.shape[2] > 1 else 1)


def product(
    cnp.ndarray a not None, cnp.ndarray b not None, cnp.ndarray c, real scale, bint accumulate, cnp.ndarray bias
):
    """scale * a b + (c if accumulate) + bias, in c or a new array. The rows of c, and any bias, are contiguous."""
    require(a.ndim == 2 and b.ndim == 2)
    cdef Py_ssize_t m = a.shape[0], n = b.shape[1], k = a.shape[1]
    cdef cnp.npy_intp shape[2]
    if c is None:
        shape[0], shape[1], accumulate = m, n, False
        c = new_array(2, shape, NULL, cnp.PyArray_TYPE(a))
    cdef Matrix left = matrix_of(a, m, k, False), right = matrix_of(b, k, n, False), out = matrix_of(c, m, n, True)
    if m == 0 or n == 0:
        return c
    require(out.column_step == 1)
    cdef Epilogue epilogue = Epilogue(scale, accumulate, NULL, NULL, NULL, NULL)
    if bias is not None:
        require(bias.ndim == 1 and bias.shape[0] == n and cnp.PyArray_IS_C_CONTIGUOUS(bias))
        epilogue.bias = first_element(bias, False)
    with nogil:
        multiply(left, right, out, m, n, k, epilogue)
    return c


def batch_product(const real[:, :, :] a, const real[:, :, :] b, real[:, :, :] c, real scale, bint accumulate):
    """`product` for each index of the first axis."""
    cdef Py_ssize_t batch = c.shape[0], m = c.shape[1], n = c.shape[2], k = a.shape[2], size = sizeof(real)
    require(a.shape[0] == batch == b.shape[0] and a.shape[1] == m and b.shape[1] == k and b.shape[2] == n)
    if batch == 0 or m == 0 or n == 0:
        return
    cdef Matrix left = first_matrix(a), right = first_matrix(b), out = first_matrix(c)
    require(out.column_step == 1)
    cdef Batches batches
    batches.rank, batches.sizes[0], batches.c_steps[0] = 1, batch, c.strides[0] // size
    batches.a_steps[0], batches.b_steps[0] = a.strides[0] // size, b.strides[0] // size
    with nogil:
        multiply_batches(left, right, out, m, n, k, Epilogue(scale, accumulate, NULL, NULL, NULL, NULL), &batches)


@cython.final
cdef class PackedMatrix:
    """A copy of a matrix in the order that the product reads it, for use as the right operand many times."""

    cdef real* panels
    cdef Py_ssize_t rows, columns

    def __cinit__(self, cnp.ndarray b not None):
        require(b.ndim == 2)
        self.rows, self.columns = b.shape[0], b.shape[1]
        cdef Matrix source = matrix_of(b, self.rows, self.columns, False)
        self.panels = scratch(packed_size(self.rows, self.columns))
        pack(source, self.rows, self.columns, self.panels)

    def __dealloc__(self):
        release(self.panels)

    def unpack(self, cnp.ndarray b not None):
        unpack(self.panels, self.rows, self.columns, matrix_of(b, self.rows, self.columns, True))

    def multiply(self, cnp.ndarray a not None, cnp.ndarray c not None):
        """c = a b. The rows of c are contiguous."""
        require(a.ndim == 2)
        cdef Py_ssize_t m = a.shape[0]
        cdef Matrix left = matrix_of(a, m, self.rows, False), out = matrix_of(c, m, self.columns, True)
        require(out.column_step == 1 or m == 0)
        with nogil:
            multiply(left, packed(self.panels, self.rows), out, m, self.columns, self.rows, no_epilogue(False))
