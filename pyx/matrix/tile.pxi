# The register tiles of the matrix product.
#
# A tile keeps a few rows and columns of c in vector registers. At each step along k it loads one row of a panel of b,
# and adds it to each row of sums, times that row's element of a. The usual tile is 6 rows x 2 vectors: 12 multiply-adds
# for 8 loads. A processor starts two multiply-adds a cycle, and each takes four cycles, so a tile needs at least 8
# independent sums. One of 1 to 3 rows gets them by spanning several panels.
#
# AVX-512 and NEON have 32 registers, and there the usual tile spans two panels: 24 multiply-adds for 10 loads. It grows
# in width and not in height because a is not packed, so that each of its rows takes a register for its address.
#
# Tiles are inlined with constant `rows`, `vectors` and `access`, so their loops unroll and `sums` is in registers.

cdef extern from *:
    """
    #if VECTOR_BYTES == 64 || defined(__aarch64__)
    enum { TILE_PANELS = 2 };
    #else
    enum { TILE_PANELS = 1 };
    #endif
    /* With 64-byte vectors each load of b is a new cache line. Intel's own prefetcher falls behind at that rate, and
       fetching 8 steps ahead gains a tenth. */
    enum { TILE_COLUMNS = TILE_PANELS * PANEL, STEPS_AHEAD = VECTOR_BYTES == 64 ? 8 : 0 };
    /* A core that runs two threads, as most in a cloud do, decodes half as many instructions for each. With AVX2 the
       loop's own counting then delays the multiply-adds, and unrolling it gains about 15%. The tile of 24 sums has
       half that overhead, and no registers to spare for the addresses of more steps. */
    enum { UNROLLED_STEPS = 4 };
    #if defined(__FMA__) && VECTOR_BYTES == 32
    enum { UNROLLS = 1 };
    /* Left to itself, GCC moves the sums from register to register in an unrolled loop, */
    SIMD vec multiply_add(vec sum, vec a, vec b) {
        if (SINGLE) __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
        else __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
        return sum;
    }
    /* or keeps one in memory to make room for a constant. This is no instruction, but forbids that. */
    SIMD void keep_in_registers(vec s[][2]) {
        __asm__ volatile("" : "+v"(s[0][0]), "+v"(s[0][1]), "+v"(s[1][0]), "+v"(s[1][1]), "+v"(s[2][0]), "+v"(s[2][1]),
                              "+v"(s[3][0]), "+v"(s[3][1]), "+v"(s[4][0]), "+v"(s[4][1]), "+v"(s[5][0]), "+v"(s[5][1]));
    }
    #else
    enum { UNROLLS = 0 };
    SIMD vec multiply_add(vec sum, vec a, vec b) { return sum + a * b; }
    SIMD void keep_in_registers(vec s[][2]) {}
    #endif
    """
    enum:
        TILE_PANELS  # that the usual tile spans
        TILE_COLUMNS
        STEPS_AHEAD  # along k, at which b is fetched into the first-level cache; 0 leaves that to the processor
        UNROLLS
        UNROLLED_STEPS
    vec multiply_add(vec total, vec a, vec b) nogil
    void keep_in_registers(vec (*sums)[2]) nogil

cdef enum:
    WIDE_TILE_ROWS = 3  # up to this many rows, a tile spans several panels
    WIDEST_TILE = 4  # panels, for one row; two or three rows take half as many
    CACHE_LINE = 64
    UNROLLED_DEPTH = 32  # steps along k, from which the unrolled tile repays a call
    LONG_TILE = 32  # steps along k, beyond which a prefetch of c at the tile's start has arrived by its end


cdef enum Access:
    BARE  # no tables of offsets, no bias and a scale of 1: short products would spend much of their time on those
    STEPPED  # the columns of a are a step apart
    INDEXED  # they come from a table
    # With the rest, the loop along k is unrolled. They need packed panels, and a multiple of UNROLLED_STEPS.
    CONTIGUOUS  # the columns of a are one element apart
    TRANSPOSED  # its rows are
    INDEXED_UNROLLED


cdef struct Prefetcher:  # memory to fetch for the next tile, a little at each step along k
    const char* at
    Py_ssize_t step
    Py_ssize_t a_height  # if not 0, the rows of a's next strip are fetched in place of that, one by each tile


cdef inline bint rectifies(const Epilogue* epilogue) noexcept nogil:
    """Whether the activation is a ReLU that can be applied to the sums while they are in registers."""
    return epilogue.activation == rectifier and not epilogue.addend


cdef inline bint needs_second_pass(const Epilogue* epilogue) noexcept nogil:
    """Whether the tiles leave something to `apply_epilogue`."""
    return (epilogue.addend or epilogue.activation) and not rectifies(epilogue)


cdef inline real* row_of(const Matrix* matrix, Py_ssize_t i) noexcept nogil:
    return matrix.data + (matrix.rows[i] if matrix.rows else i * matrix.row_step)


cdef inline Py_ssize_t column_of(const Matrix* matrix, Py_ssize_t j) noexcept nogil:
    return matrix.columns[j] if matrix.columns else j * matrix.column_step


cdef inline Py_ssize_t offset_of(
    Access access, const Py_ssize_t* offsets, Py_ssize_t step, Py_ssize_t k
) noexcept nogil:
    """`column_of`, decided at compile time."""
    return offsets[k] if access == INDEXED or access == INDEXED_UNROLLED else k * step


cdef inline void fetch_ahead(Prefetcher* ahead, int panels, Py_ssize_t panel_step, int steps) noexcept nogil:
    cdef int p
    for p in range(panels):
        prefetch(ahead.at + p * panel_step * sizeof(real))
        if steps > 1:
            prefetch(ahead.at + p * panel_step * sizeof(real) + CACHE_LINE)
    ahead.at += steps * ahead.step


cdef void store_edge(
    const real* sums, int rows, const Matrix* c, Py_ssize_t top, Py_ssize_t column, Py_ssize_t width,
    const Epilogue* epilogue
) noexcept nogil:
    """A tile that overhangs the last column."""
    cdef Py_ssize_t j
    cdef real* target
    cdef vec value
    cdef int i
    for i in range(rows):
        target = row_of(c, top + i) + column
        for j from 0 <= j < width by LANES:
            value = load(sums + i * PANEL + j)
            if epilogue.accumulate:
                value += load_up_to(target + j, width - j)
            if rectifies(epilogue):
                value = larger(splat(ZERO), value)
            store_up_to(target + j, value, width - j)


cdef inline void store_tile(
    int rows, int vectors, Access access, vec (*sums)[2], const Matrix* c, Py_ssize_t top, Py_ssize_t column,
    Py_ssize_t width, const Epilogue* epilogue
) noexcept nogil:
    """Apply the part of the epilogue that fits in registers, and store up to `width` columns."""
    cdef real edge[TILE_ROWS * PANEL]
    cdef vec bias
    cdef real* target
    cdef int i, v
    if access != BARE:
        for v in range(vectors):
            bias = splat(ZERO)
            if epilogue.bias:
                bias = load_up_to(epilogue.bias + column + v * LANES, width - v * LANES)
            for i in range(rows):
                sums[i][v] = sums[i][v] * epilogue.scale + bias
    if width < vectors * LANES:
        for i in range(rows):
            for v in range(vectors):
                store(&edge[i * PANEL + v * LANES], sums[i][v])
        store_edge(edge, rows, c, top, column, width, epilogue)
        return
    cdef bint accumulate = epilogue.accumulate, rectify = access != BARE and rectifies(epilogue)
    for i in range(rows):
        target = (c.data + (top + i) * c.row_step if access == BARE else row_of(c, top + i)) + column
        for v in range(vectors):
            if accumulate:
                sums[i][v] += load(target + v * LANES)
            if rectify:
                sums[i][v] = larger(splat(ZERO), sums[i][v])
            store(target + v * LANES, sums[i][v])


cdef inline void add_step(
    int rows, int panels, int vectors, vec (*sums)[TILE_ROWS][2], real** a_rows, Py_ssize_t at, const real* b,
    Py_ssize_t panel_step
) noexcept nogil:
    """One step along k: the column `at` of a, times one row of each panel."""
    cdef vec right[TILE_PANELS][2]
    cdef vec value
    cdef int p, i, v
    for p in range(panels):
        for v in range(vectors):
            right[p][v] = load(b + p * panel_step + v * LANES)
            if STEPS_AHEAD:
                prefetch(b + p * panel_step + v * LANES + STEPS_AHEAD * PANEL)
    for i in range(rows):
        value = splat(a_rows[i][at])
        for p in range(panels):
            for v in range(vectors):
                sums[p][i][v] = multiply_add(sums[p][i][v], value, right[p][v])


cdef inline void tile(
    int rows, int panels, int vectors, Access access, real** a_rows, const Matrix* a, const real* b, Py_ssize_t b_step,
    Py_ssize_t panel_step, Py_ssize_t depth, const Matrix* c, Py_ssize_t top, Py_ssize_t column, Py_ssize_t width,
    const Epilogue* epilogue, Prefetcher* ahead
) noexcept nogil:
    """`rows` rows of a times one or two vectors of each of one or two panels of b."""
    cdef vec sums[TILE_PANELS][TILE_ROWS][2]
    cdef const Py_ssize_t* offsets = a.columns
    cdef Py_ssize_t a_step = 1 if access == CONTIGUOUS else a.column_step, k
    cdef Py_ssize_t singles = 0 if access >= CONTIGUOUS else depth
    cdef int p, i, v
    for p in range(panels):
        for i in range(rows):
            for v in range(vectors):
                sums[p][i][v] = splat(ZERO)
            if depth > LONG_TILE and vectors == 2:
                prefetch(row_of(c, top + i) + column + (p + 1) * PANEL - 1)
    for k in range(singles):
        if access != BARE:
            fetch_ahead(ahead, panels, panel_step, 1)
        add_step(rows, panels, vectors, sums, a_rows, offset_of(access, offsets, a_step, k), b, panel_step)
        b += b_step
    for k from singles <= k < depth by UNROLLED_STEPS:
        fetch_ahead(ahead, panels, panel_step, UNROLLED_STEPS)
        if rows == TILE_ROWS:
            keep_in_registers(sums[0])
        # Written out, since the compiler would not unroll so long a loop.
        add_step(rows, 1, 2, sums, a_rows, offset_of(access, offsets, a_step, k), b, 0)
        add_step(rows, 1, 2, sums, a_rows, offset_of(access, offsets, a_step, k + 1), b + PANEL, 0)
        add_step(rows, 1, 2, sums, a_rows, offset_of(access, offsets, a_step, k + 2), b + 2 * PANEL, 0)
        add_step(rows, 1, 2, sums, a_rows, offset_of(access, offsets, a_step, k + 3), b + 3 * PANEL, 0)
        b += UNROLLED_STEPS * PANEL
        if rows == TILE_ROWS:
            keep_in_registers(sums[0])
    if panels == 2:
        store_tile(rows, 2, access, sums[0], c, top, column, PANEL, epilogue)
        column, width = column + PANEL, width - PANEL
    store_tile(rows, vectors, access, sums[panels - 1], c, top, column, width, epilogue)


cdef inline void wide_tile(
    int rows, int panels, Access access, real** a_rows, const Matrix* a, const real* b, Py_ssize_t b_step,
    Py_ssize_t panel_step, Py_ssize_t depth, const Matrix* c, Py_ssize_t top, Py_ssize_t column,
    const Epilogue* epilogue
) noexcept nogil:
    """Several whole panels at once. Each sum has the same order as in `tile`, so the two round alike."""
    cdef vec sums[WIDEST_TILE][WIDE_TILE_ROWS][2]
    cdef vec left[WIDE_TILE_ROWS]
    cdef vec right
    cdef Py_ssize_t a_step = a.column_step, at = 0, k
    cdef int p, i, v
    for p in range(panels):
        for i in range(rows):
            for v in range(2):
                sums[p][i][v] = splat(ZERO)
    for k in range(depth):
        if access == INDEXED:
            at = a.columns[k]
        for i in range(rows):
            left[i] = splat(a_rows[i][at])
        for p in range(panels):
            for v in range(2):
                right = load(b + p * panel_step + v * LANES)
                for i in range(rows):
                    sums[p][i][v] = multiply_add(sums[p][i][v], left[i], right)
        at += a_step
        b += b_step
    # Written out, since the compiler would not unroll so long a loop, and would then keep the sums in memory.
    store_tile(rows, 2, access, sums[0], c, top, column, PANEL, epilogue)
    store_tile(rows, 2, access, sums[1], c, top, column + PANEL, PANEL, epilogue)
    if panels == 4:
        store_tile(rows, 2, access, sums[2], c, top, column + 2 * PANEL, PANEL, epilogue)
        store_tile(rows, 2, access, sums[3], c, top, column + 3 * PANEL, PANEL, epilogue)


cdef void apply_epilogue(
    const Matrix* c, Py_ssize_t top, Py_ssize_t rows, Py_ssize_t n, const Epilogue* epilogue
) noexcept nogil:
    """The addend and the activation, for rows of c that were just stored."""
    cdef const real* addend
    cdef real* row
    cdef Py_ssize_t i, j
    if not c.rows and c.row_step == n:
        n, rows = n * rows, 1  # rows that adjoin are one long row
    for i in range(top, top + rows):
        row = row_of(c, i)
        if epilogue.addend:
            addend = epilogue.addend + (row - c.data)
            for j in range(n):
                row[j] += addend[j]
        if epilogue.activation:
            epilogue.activation(row, row, row, row, n, epilogue.settings)
