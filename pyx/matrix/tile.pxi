# The register tiles of the matrix product. They are inlined with constant `rows`, `vectors` and `access`,
# so their small loops unroll and `sums` lives in registers.

cdef enum Access:
    BARE  # no tables, no bias and a scale of 1: short products spend much of their time on those
    STEPPED  # the columns of a are a step apart
    INDEXED  # they come from a table


cdef struct Ahead:  # memory to fetch meanwhile, a little at each step along k
    const char* at
    Py_ssize_t step


cdef inline bint rectifies(const Epilogue* epilogue) noexcept nogil:
    """The commonest activation costs nothing while the sums are still in registers."""
    return epilogue.activation == rectifier and not epilogue.addend


cdef inline real* row_of(const Matrix* matrix, Py_ssize_t i) noexcept nogil:
    return matrix.data + (matrix.rows[i] if matrix.rows else i * matrix.row_step)


cdef inline Py_ssize_t column_of(const Matrix* matrix, Py_ssize_t j) noexcept nogil:
    return matrix.columns[j] if matrix.columns else j * matrix.column_step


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


cdef inline void tile(
    int rows, int vectors, Access access, real** a_rows, const Matrix* a, const real* b, Py_ssize_t b_step,
    Py_ssize_t depth, const Matrix* c, Py_ssize_t top, Py_ssize_t column, Py_ssize_t width, const Epilogue* epilogue,
    Ahead* ahead
) noexcept nogil:
    """Broadcast elements of a, wherever they lie, against one or two vectors of b."""
    cdef vec sums[TILE_ROWS][2]
    cdef vec right[2]
    cdef real edge[TILE_ROWS * PANEL]
    cdef vec value
    cdef const Py_ssize_t* offsets = a.columns
    cdef Py_ssize_t a_step = a.column_step, at = 0, k
    cdef real* target
    cdef int i, v
    for i in range(rows):
        for v in range(vectors):
            sums[i][v] = splat(ZERO)
    for k in range(depth):
        if access == INDEXED:
            at = offsets[k]
        if access != BARE:
            prefetch(ahead.at)
            ahead.at += ahead.step
        for v in range(vectors):
            right[v] = load(b + v * LANES)
        for i in range(rows):
            value = splat(a_rows[i][at])
            for v in range(vectors):
                sums[i][v] += value * right[v]
        at += a_step
        b += b_step

    for v in range(0 if access == BARE else vectors):
        value = splat(ZERO)
        if epilogue.bias:
            value = load_up_to(epilogue.bias + column + v * LANES, width - v * LANES)
        for i in range(rows):
            sums[i][v] = sums[i][v] * epilogue.scale + value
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


cdef void apply_epilogue(
    const Matrix* c, Py_ssize_t top, Py_ssize_t rows, Py_ssize_t n, const Epilogue* epilogue
) noexcept nogil:
    cdef const real* addend
    cdef real* row
    cdef Py_ssize_t i, j
    if not c.rows and c.row_step == n:
        n, rows = n * rows, 1
    for i in range(top, top + rows):
        row = row_of(c, i)
        if epilogue.addend:
            addend = epilogue.addend + (row - c.data)
            for j in range(n):
                row[j] += addend[j]
        if epilogue.activation:
            epilogue.activation(row, row, row, row, n, epilogue.settings)


cdef inline void strip(
    int rows, Access access, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t top, Py_ssize_t n,
    Py_ssize_t depth, const Epilogue* epilogue, Ahead* ahead
) noexcept nogil:
    """A few rows of a, which stay in the first-level cache, against every panel of b."""
    cdef real* a_rows[TILE_ROWS]
    cdef const real* panel = b.data
    cdef Py_ssize_t column = 0
    cdef int i
    for i in range(rows):
        a_rows[i] = a.data + (top + i) * a.row_step if access == BARE else row_of(a, top + i)
    while n - column > LANES:
        if depth > 32:
            for i in range(rows):
                prefetch(row_of(c, top + i) + column + PANEL - 1)
        tile(rows, 2, access, a_rows, a, panel, b.row_step, depth, c, top, column, n - column, epilogue, ahead)
        column += PANEL
        panel += b.panel_step
    if column < n:
        tile(rows, 1, access, a_rows, a, panel, b.row_step, depth, c, top, column, n - column, epilogue, ahead)
    if access != BARE and (epilogue.addend or epilogue.activation) and not rectifies(epilogue):
        apply_epilogue(c, top, rows, n, epilogue)


cdef inline void strips(
    Access access, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t depth,
    const Epilogue* epilogue, bint streaming
) noexcept nogil:
    """If `streaming`, b is one panel, and as much again of what follows it is fetched in the meantime."""
    cdef Py_ssize_t top = 0
    cdef Ahead ahead = Ahead(<const char*>b.data, 0)
    if streaming:
        ahead = Ahead(<const char*>(b.data + depth * PANEL), ceil_div(PANEL * sizeof(real), ceil_div(m, TILE_ROWS)))
    # Two strips of 4 are faster than one of 6 and one of 2, which has too few sums to hide their latency.
    while m - top == TILE_ROWS or m - top > 8:
        strip(TILE_ROWS, access, a, b, c, top, n, depth, epilogue, &ahead)
        top += TILE_ROWS
    while m - top == 4 or m - top > 5:
        strip(4, access, a, b, c, top, n, depth, epilogue, &ahead)
        top += 4
    if m - top >= 3:
        strip(3, access, a, b, c, top, n, depth, epilogue, &ahead)
        top += 3
    if m - top == 2:
        strip(2, access, a, b, c, top, n, depth, epilogue, &ahead)
    elif m - top == 1:
        strip(1, access, a, b, c, top, n, depth, epilogue, &ahead)


cdef inline void dot_tile(
    int rows, int columns, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t top, Py_ssize_t column,
    Py_ssize_t depth, const Epilogue* epilogue
) noexcept nogil:
    """Dot products of rows of a with columns of b, both contiguous: for too few rows to repay packing b."""
    cdef vec sums[3][4]
    cdef const real* left[3]
    cdef const real* right = b.data + column * b.column_step
    cdef Py_ssize_t step = b.column_step, whole = depth - depth % LANES, k
    cdef int i, j
    cdef real value
    cdef real* out
    for i in range(rows):
        left[i] = row_of(a, top + i)
        for j in range(columns):
            sums[i][j] = load_some(left[i] + whole, depth - whole) * load_some(right + j * step + whole, depth - whole)
    for k from 0 <= k < whole by LANES:
        for j in range(columns):
            for i in range(rows):
                sums[i][j] += load(left[i] + k) * load(right + j * step + k)
    for i in range(rows):
        out = row_of(c, top + i) + column
        for j in range(columns):
            value = lane_sum(sums[i][j]) * epilogue.scale + (epilogue.bias[column + j] if epilogue.bias else ZERO)
            out[j] = value + out[j] if epilogue.accumulate else value


cdef inline void dot_columns(
    int columns, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t m, Py_ssize_t column, Py_ssize_t depth,
    const Epilogue* epilogue
) noexcept nogil:
    cdef Py_ssize_t top
    for top in range(0, m, 3):
        if m - top >= 3:
            dot_tile(3, columns, a, b, c, top, column, depth, epilogue)
        elif m - top == 2:
            dot_tile(2, columns, a, b, c, top, column, depth, epilogue)
        else:
            dot_tile(1, columns, a, b, c, top, column, depth, epilogue)
