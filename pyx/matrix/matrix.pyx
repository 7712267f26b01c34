"""The matrix product.

A block of b is packed into panels that fit the second-level cache, and strips of a run over it in register tiles.
Each thread packs for itself and claims whole parts of c, so threads never wait for one another. How an element's
sum is cut up depends on the shapes alone.
"""

cimport numpy as cnp
from cython.parallel cimport prange
from libc.string cimport memcpy

from ..memory cimport new_array, release
from ..threads cimport threads_for
from .common cimport ceil_div, load_up_to, require, round_up, scratch, store_up_to
from .loops cimport rectifier
from .work_stealing cimport MAX_QUEUES, WorkQueues, partition, pop_or_steal
from .simd cimport (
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
    transpose_4x4,
    transpose_8x4,
    vec,
)
from .views cimport first_element

cnp.import_array()

include "tile.pxi"

cdef enum:
    DOT_DEPTH = 8192
    FEW_ROWS = 6
    STREAMING_ROWS = 100
    STREAMED_BYTES = 48 << 10


cdef void pack(Matrix b, Py_ssize_t rows, Py_ssize_t columns, real* panels) noexcept nogil:
    """Lay b out as panels of PANEL columns, each row after row, padded with zeros."""
    cdef Py_ssize_t first = 0, width, i, j, whole_rows, whole_columns, top
    cdef const real* source
    cdef real* panel
    if b.column_step == 1:
        # Several rows at a time: one would write a line to each panel, and all would read a line from each row.
        first = columns - columns % PANEL
        for top in range(0, rows, 8):
            for j from 0 <= j < first by PANEL:
                for i in range(top, min(rows, top + 8)):
                    source, panel = b.data + i * b.row_step + j, panels + j * rows + i * PANEL
                    store(panel, load(source))
                    store(panel + LANES, load(source + LANES))
    while first < columns:
        width = min(<Py_ssize_t>PANEL, columns - first)
        source, panel = b.data + first * b.column_step, panels + first * rows
        whole_rows, whole_columns = rows - rows % 4, width - width % 4 if b.row_step == 1 else 0
        for i in range(rows if width < PANEL else 0):
            store(panel + i * PANEL, load_up_to(source + i * b.row_step, width if b.column_step == 1 else 0))
            store(panel + i * PANEL + LANES, load_some(
                source + i * b.row_step + LANES, max(width - LANES, 0) if b.column_step == 1 else 0
            ))
        first += PANEL
        if b.column_step == 1:
            break
        for j in range(0, whole_columns - 7, 8):
            for i in range(0, whole_rows, 4):
                transpose_8x4(source + j * b.column_step + i, b.column_step, panel + i * PANEL + j, PANEL)
        for j in range(whole_columns - whole_columns % 8, whole_columns, 4):
            for i in range(0, whole_rows, 4):
                transpose_4x4(source + j * b.column_step + i, b.column_step, panel + i * PANEL + j, PANEL)
        for j in range(width):
            for i in range(whole_rows if j < whole_columns else 0, rows):
                panel[i * PANEL + j] = source[i * b.row_step + j * b.column_step]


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


cdef inline Epilogue epilogue_at(Epilogue epilogue, Matrix c, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    if epilogue.bias:
        epilogue.bias += column
    if epilogue.addend:
        epilogue.addend += part(c, row, column).data - c.data
    return epilogue


cdef inline Epilogue epilogue_of_depth_block(Epilogue epilogue, bint first, bint last) noexcept nogil:
    """The share of `epilogue` for one of several blocks along k."""
    if not first:
        epilogue.accumulate, epilogue.bias = True, NULL
    if not last:
        epilogue.addend, epilogue.activation = NULL, NULL
    return epilogue


cdef void multiply_block(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t depth, Epilogue epilogue, bint streaming
) noexcept nogil:
    cdef unsigned state = flush_denormals()
    if a.columns:
        strips(INDEXED, &a, &b, &c, m, n, depth, &epilogue, streaming)
    else:
        strips(STEPPED, &a, &b, &c, m, n, depth, &epilogue, streaming)
    restore_denormals(state)


cdef void multiply_by_dots(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue
) noexcept nogil:
    cdef Py_ssize_t start, column
    cdef Matrix left, right
    cdef Epilogue stage
    cdef unsigned state = flush_denormals()
    for start from 0 <= start < k by DOT_DEPTH:
        left, right, stage = part(a, 0, start), part(b, start, 0), epilogue_of_depth_block(epilogue, start == 0, False)
        for column in range(0, n - 3, 4):
            dot_columns(4, &left, &right, &c, m, column, min(<Py_ssize_t>DOT_DEPTH, k - start), &stage)
        for column in range(n - n % 4, n):
            dot_columns(1, &left, &right, &c, m, column, min(<Py_ssize_t>DOT_DEPTH, k - start), &stage)
    apply_epilogue(&c, 0, m, n, &epilogue)
    restore_denormals(state)


cdef void multiply_gathering(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t depth, Epilogue epilogue, real* gathered
) noexcept nogil:
    """For an a whose columns lie far apart: they would compete for the same few sets of the cache."""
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
        if row_of(&a, top + rows - 1) - row_of(&a, top) != rows - 1:  # a table's offsets rise, here with a gap
            multiply_block(part(a, top, 0), b, part(c, top, 0), rows, n, depth, step, False)
            continue
        for k in range(depth):
            source = row_of(&a, top) + column_of(&a, k)
            for i from 0 <= i < GATHERED_ROWS by 64 // sizeof(real):
                prefetch(source + 8 * apart + i)
            for i from 0 <= i < whole by TILE_ROWS:
                memcpy(gathered + i * depth + k * TILE_ROWS, source + i, TILE_ROWS * sizeof(real))
            for i in range(whole, rows):
                gathered[offsets[i] + k * TILE_ROWS] = source[i]
        multiply_block(compact, b, part(c, top, 0), rows, n, depth, step, False)


cdef inline bint suits_streaming(Matrix b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    """With few rows, a large packed b comes from memory about as fast as it is used: panel by panel, and ahead."""
    return b.panel_step > PANEL and 0 < m <= STREAMING_ROWS and k * n * sizeof(real) > STREAMED_BYTES


cdef void multiply_in_blocks(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue, real* workspace
) noexcept nogil:
    cdef Py_ssize_t stages = max(1, ceil_div(k * sizeof(real), DEPTH_BYTES)), deepest = max(1, ceil_div(k, stages))
    cdef Py_ssize_t widest = BLOCK_BYTES // sizeof(real) // deepest // PANEL * PANEL
    cdef Py_ssize_t column = 0, stage, start, depth, width, apart = column_of(&a, 1) - column_of(&a, 0) if k > 1 else 0
    cdef bint gathering = (
        workspace != NULL and m > 1 and n > 2 * PANEL and row_of(&a, 1) - row_of(&a, 0) == 1 and apart > GATHERED_ROWS
        and deepest * apart * sizeof(real) > 16 << 10
    )
    cdef Matrix block
    cdef Epilogue step
    cdef bint streaming = suits_streaming(b, m, n, k)
    widest = PANEL if streaming else round_up(ceil_div(n, ceil_div(n, widest)), PANEL)
    while column < n:
        width = min(widest, n - column)
        for stage in range(stages):
            start = stage * deepest
            depth, block = min(deepest, k - start), part(b, start, column)
            if not b.panel_step:
                pack(block, depth, width, workspace)
                block = packed(workspace, depth)
            step = epilogue_of_depth_block(epilogue_at(epilogue, c, 0, column), stage == 0, stage == stages - 1)
            if gathering:
                multiply_gathering(
                    part(a, 0, start), block, part(c, 0, column), m, width, depth, step,
                    workspace + BLOCK_BYTES // sizeof(real),
                )
            else:
                multiply_block(part(a, 0, start), block, part(c, 0, column), m, width, depth, step, streaming)
        column += width


cdef inline bint fits_one_block(Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    return k * sizeof(real) <= DEPTH_BYTES and k * n * sizeof(real) <= BLOCK_BYTES


cdef void multiply_packed(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue
) noexcept nogil:
    """On the calling thread, for a b from `packed` or `padded_rows`."""
    if fits_one_block(n, k):
        multiply_block(a, b, c, m, n, k, epilogue, False)
    elif n:
        multiply_in_blocks(a, b, c, m, n, k, epilogue, NULL)


cdef void multiply_many(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, bint accumulate, int count,
    Py_ssize_t a_step, Py_ssize_t b_step, Py_ssize_t c_step
) noexcept nogil:
    """`count` products as in `multiply_packed`, of matrices without tables that follow one another at these steps."""
    cdef Epilogue epilogue = no_epilogue(accumulate)
    cdef unsigned state = flush_denormals()
    cdef int _product
    for _product in range(count):
        if fits_one_block(n, k) and not suits_streaming(b, m, n, k):
            strips(BARE, &a, &b, &c, m, n, k, &epilogue, False)
        else:
            multiply_in_blocks(a, b, c, m, n, k, no_epilogue(accumulate), NULL)
        a.data, b.data, c.data = a.data + a_step, b.data + b_step, c.data + c_step
    restore_denormals(state)


cdef inline bint suits_dots(Matrix a, Matrix b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    cdef bint contiguous = not a.columns and a.column_step == 1 and not b.panel_step and b.row_step == 1
    return contiguous and k >= 2 * LANES and (m <= FEW_ROWS or n <= 2)


cdef inline Matrix skip_packing(Matrix b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    """Skip packing a b that is read only once, or that stays in the first-level cache anyway."""
    if not b.panel_step and b.column_step == 1 and n % LANES == 0:
        if m <= FEW_ROWS or 0 <= k * b.row_step * <Py_ssize_t>sizeof(real) <= 16 << 10:
            return padded_rows(b.data, b.row_step)
    return b


cdef void multiply_serial(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue, real* workspace
) noexcept nogil:
    """On the calling thread, with MATRIX_WORKSPACE elements of scratch memory."""
    if suits_dots(a, b, m, n, k):
        multiply_by_dots(a, b, c, m, n, k, epilogue)
    elif n:
        multiply_in_blocks(a, skip_packing(b, m, n, k), c, m, n, k, epilogue, workspace)


include "partition.pxi"


cdef inline Matrix matrix_of(cnp.ndarray array, Py_ssize_t rows, Py_ssize_t columns, bint writing) except *:
    """Read straight from the array: four memoryviews would take as long as a small product."""
    cdef Py_ssize_t size = sizeof(real)
    require(array.ndim == 2 and array.shape[0] == rows and array.shape[1] == columns)
    cdef Py_ssize_t column_step = array.strides[1] // size if columns > 1 else 1
    return strided(first_element(array, writing), array.strides[0] // size, column_step)


cdef inline Matrix batch_item(const real[:, :, :] view, Py_ssize_t i) noexcept nogil:
    cdef Py_ssize_t size = sizeof(real)
    cdef real* data = <real*>(view._data + i * view.strides[0])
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
    cdef Py_ssize_t batch = c.shape[0], m = c.shape[1], n = c.shape[2], k = a.shape[2], i
    require(a.shape[0] == batch == b.shape[0] and a.shape[1] == m and b.shape[1] == k and b.shape[2] == n)
    if batch == 0 or m == 0 or n == 0:
        return
    require(batch_item(c, 0).column_step == 1)
    cdef Epilogue epilogue = Epilogue(scale, accumulate, NULL, NULL, NULL, NULL)
    cdef int threads = threads_for(batch * work_of(m, n, k)), thread
    if batch % threads and batch < 4 * threads:
        with nogil:
            for i in range(batch):
                multiply(batch_item(a, i), batch_item(b, i), batch_item(c, i), m, n, k, epilogue)
        return
    cdef real* workspace = scratch(threads * MATRIX_WORKSPACE)
    for thread in prange(threads, nogil=True, num_threads=threads):
        for i in range(batch * thread // threads, batch * (thread + 1) // threads):
            multiply_serial(
                batch_item(a, i), batch_item(b, i), batch_item(c, i), m, n, k, epilogue,
                workspace + thread * MATRIX_WORKSPACE,
            )
    release(workspace)
