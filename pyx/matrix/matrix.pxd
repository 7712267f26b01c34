from .common cimport round_up
from .loops cimport Loop
from .simd cimport LANES, ONE, real

cdef extern from *:
    """
    /* 6 rows x 2 vectors are 12 sums; with 2 vectors of b and an element of a, they fill 15 of AVX2's 16 registers. */
    enum { TILE_ROWS = 6, PANEL = 2 * LANES, GATHERED_ROWS = 8 * TILE_ROWS };
    /* A block of b takes under half of a 512 KiB second-level cache, which a and c pass through too. The 6 rows of a
       take under a third of a 32 KiB first-level cache. Processors with 64-byte vectors have larger caches. */
    enum { BLOCK_BYTES = (VECTOR_BYTES == 64 ? 448 : 224) << 10, DEPTH_BYTES = VECTOR_BYTES == 64 ? 2048 : 1536 };
    enum { MATRIX_WORKSPACE = (BLOCK_BYTES + GATHERED_ROWS * DEPTH_BYTES) / sizeof(REAL) };
    """
    enum:
        TILE_ROWS
        PANEL  # columns of the register tile, and of a packed panel
        GATHERED_ROWS  # of a transposed a, copied at a time
        BLOCK_BYTES  # of packed b
        DEPTH_BYTES  # of a row of a in one block
        MATRIX_WORKSPACE  # elements of scratch memory that multiply_serial needs

# Element (i, j) is data[row(i) + column(j)], each given by a table of offsets if there is one, or else by a step.
# Tables turn an image into its matrix of patches without a copy. The left operand may have both, the right operand
# neither, and the result a table of rows; the result's columns are contiguous. Offsets of a's rows increase.
cdef struct Matrix:
    real* data
    Py_ssize_t row_step, column_step
    const Py_ssize_t* rows
    const Py_ssize_t* columns
    Py_ssize_t panel_step  # not 0 in a packed matrix: the distance between its panels

# c = activation(scale * a b + (c if accumulate) + bias + addend), the last step while c is still in the cache.
cdef struct Epilogue:
    real scale
    bint accumulate
    const real* bias  # one for each column, or NULL
    const real* addend  # laid out as c, or NULL
    Loop activation  # or NULL
    const real* settings

cdef enum:
    MAX_BATCH_AXES = 8

# The leading axes of a batched product, outermost first. Steps count elements; 0 broadcasts a or b along that axis.
cdef struct Batches:
    int rank
    Py_ssize_t sizes[MAX_BATCH_AXES]
    Py_ssize_t a_steps[MAX_BATCH_AXES]
    Py_ssize_t b_steps[MAX_BATCH_AXES]
    Py_ssize_t c_steps[MAX_BATCH_AXES]


cdef inline Matrix strided(const real* data, Py_ssize_t row_step, Py_ssize_t column_step) noexcept nogil:
    return Matrix(<real*>data, row_step, column_step, NULL, NULL, 0)


cdef inline Matrix packed(const real* data, Py_ssize_t rows) noexcept nogil:
    """What `pack` made of a matrix with so many rows."""
    return Matrix(<real*>data, PANEL, 1, NULL, NULL, max(rows, 1) * PANEL)


cdef inline Matrix padded_rows(const real* data, Py_ssize_t row_step) noexcept nogil:
    """A right operand that is used without packing: its rows can be read up to a whole number of vectors."""
    return Matrix(<real*>data, row_step, 1, NULL, NULL, PANEL)


cdef inline Py_ssize_t packed_size(Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    return rows * round_up(columns, PANEL)


cdef inline Epilogue no_epilogue(bint accumulate) noexcept nogil:
    return Epilogue(ONE, accumulate, NULL, NULL, NULL, NULL)


# Lay a strided b out in packed_size(rows, columns) elements, and the exact inverse of that.
cdef void pack(Matrix b, Py_ssize_t rows, Py_ssize_t columns, real* panels) noexcept nogil
cdef void unpack(const real* panels, Py_ssize_t rows, Py_ssize_t columns, Matrix b) noexcept nogil

# In all that follow, a is m x k, b is k x n, and c is m x n. All are re-entrant.

# On the calling thread, for a b from `packed` or `padded_rows`.
cdef void multiply_packed(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue
) noexcept nogil
# `count` products as in `multiply_packed`, of matrices without tables that follow one another at these steps.
cdef void multiply_many(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, bint accumulate, int count,
    Py_ssize_t a_step, Py_ssize_t b_step, Py_ssize_t c_step
) noexcept nogil
# On the calling thread, for any b, with MATRIX_WORKSPACE elements of scratch memory.
cdef void multiply_serial(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue, real* workspace
) noexcept nogil
# For any b, on one thread unless the product is large enough to repay starting more.
cdef int multiply(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue
) except -1 nogil
# `multiply` for each index of the batches. All share the epilogue's bias; its addend is laid out as the whole of c.
cdef int multiply_batches(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue, const Batches* batches
) except -1 nogil
