# A packed matrix is cut into panels of PANEL columns. Each panel is stored row after row, so the register tile reads it
# from start to end, and the last is padded with zeros. With panels of two columns:
#
#     a b c
#     d e f    becomes    a b d e   c 0 f 0

cdef enum:
    # Rows copied at a time. One would write a single cache line to each panel; all would read one line of each row.
    PACKED_TOGETHER = 8


cdef inline void pack_by_rows(Matrix b, Py_ssize_t rows, Py_ssize_t columns, real* panels) noexcept nogil:
    """For a b whose rows are contiguous."""
    cdef Py_ssize_t rest = columns % PANEL, whole = columns - rest, top, i, j
    cdef const real* source
    cdef real* target
    for top from 0 <= top < rows by PACKED_TOGETHER:
        for j from 0 <= j < whole by PANEL:
            for i in range(top, min(rows, top + PACKED_TOGETHER)):
                source, target = b.data + i * b.row_step + j, panels + j * rows + i * PANEL
                store(target, load(source))
                store(target + LANES, load(source + LANES))
    if rest:
        for i in range(rows):
            source, target = b.data + i * b.row_step + whole, panels + whole * rows + i * PANEL
            store(target, load_up_to(source, rest))
            store(target + LANES, load_some(source + LANES, max(rest - LANES, 0)))


cdef inline void pack_squares(Matrix b, Py_ssize_t rows, Py_ssize_t columns, real* panel) noexcept nogil:
    """Contiguous columns, in squares whose side is a vector. Both sizes are multiples of that."""
    cdef vec square[LANES]
    cdef Py_ssize_t top, left
    cdef int i
    for left from 0 <= left < columns by LANES:
        for top from 0 <= top < rows by LANES:
            for i in range(LANES):
                square[i] = load(b.data + (left + i) * b.column_step + top)
            transpose_vectors(square)
            for i in range(LANES):
                store(panel + (top + i) * PANEL + left, square[i])


cdef inline void pack_by_columns(Matrix b, Py_ssize_t rows, Py_ssize_t width, real* panel) noexcept nogil:
    """One panel of any other b. Where columns are contiguous, blocks of them are transposed in registers."""
    cdef Py_ssize_t block_rows = rows - rows % 4, block_columns = width - width % 4 if b.row_step == 1 else 0, i, j
    if width < PANEL:
        for i in range(rows):
            store(panel + i * PANEL, splat(ZERO))
            store(panel + i * PANEL + LANES, splat(ZERO))
    cdef Py_ssize_t square_rows = rows - rows % LANES, square_columns = 0
    if sizeof(vec) == CACHE_LINE:  # a square then reads and writes whole cache lines
        square_columns = block_columns - block_columns % LANES
        pack_squares(b, square_rows, square_columns, panel)
    for j in range(0, block_columns - 7, 8):
        for i in range(square_rows if j < square_columns else 0, block_rows, 4):
            transpose_8x4(b.data + j * b.column_step + i, b.column_step, panel + i * PANEL + j, PANEL)
    for j in range(block_columns - block_columns % 8, block_columns, 4):
        for i in range(0, block_rows, 4):
            transpose_4x4(b.data + j * b.column_step + i, b.column_step, panel + i * PANEL + j, PANEL)
    for j in range(width):
        for i in range(block_rows if j < block_columns else 0, rows):
            panel[i * PANEL + j] = b.data[i * b.row_step + j * b.column_step]


cdef void pack(Matrix b, Py_ssize_t rows, Py_ssize_t columns, real* panels) noexcept nogil:
    cdef Py_ssize_t first
    if b.column_step == 1:
        pack_by_rows(b, rows, columns, panels)
        return
    for first from 0 <= first < columns by PANEL:
        pack_by_columns(part(b, 0, first), rows, min(<Py_ssize_t>PANEL, columns - first), panels + first * rows)


cdef void unpack(const real* panels, Py_ssize_t rows, Py_ssize_t columns, Matrix b) noexcept nogil:
    cdef Py_ssize_t first, i, j
    for first from 0 <= first < columns by PANEL:
        for i in range(rows):
            for j in range(min(<Py_ssize_t>PANEL, columns - first)):
                b.data[i * b.row_step + (first + j) * b.column_step] = panels[first * rows + i * PANEL + j]
