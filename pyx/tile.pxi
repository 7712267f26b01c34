# The register tiles of the matrix product. They are inlined with constant `rows`, `vectors` and `indexed`,
# so their small loops unroll and `sums` lives in registers.


cdef inline real* row_of(const Matrix* matrix, Py_ssize_t i) noexcept nogil:
    return matrix.data + (matrix.rows[i] if matrix.rows else i * matrix.row_step)


cdef inline void tile(
    int rows, int vectors, bint indexed, real** a, const Matrix* left, const real* b, Py_ssize_t b_step,
    Py_ssize_t depth, real** c, Py_ssize_t column, Py_ssize_t width, const Finish* finish
) noexcept nogil:
    """Broadcast elements of a, wherever they lie, against one or two vectors of b."""
    cdef vec sums[TILE_ROWS][2]
    cdef vec right[2]
    cdef vec value
    cdef const Py_ssize_t* offsets = left.columns
    cdef Py_ssize_t a_step = left.column_step, at = 0, k, count
    cdef int i, v
    for i in range(rows):
        for v in range(vectors):
            sums[i][v] = splat(ZERO)
    for k in range(depth):
        if indexed:
            at = offsets[k]
        for v in range(vectors):
            right[v] = load(b + v * LANES)
        for i in range(rows):
            value = splat(a[i][at])
            for v in range(vectors):
                sums[i][v] += value * right[v]
        at += a_step
        b += b_step

    cdef vec scale = splat(finish.scale)
    cdef bint accumulate = finish.accumulate
    for v in range(vectors):
        right[v] = splat(ZERO)
        if finish.bias:
            right[v] = load_up_to(finish.bias + column + v * LANES, width - v * LANES)
    if width >= vectors * LANES and not accumulate:
        for i in range(rows):
            for v in range(vectors):
                store(c[i] + column + v * LANES, sums[i][v] * scale + right[v])
        return
    for i in range(rows):
        for v in range(vectors):
            count = LANES if v < vectors - 1 else width - v * LANES
            value = sums[i][v] * scale + right[v]
            if accumulate:
                value += load_up_to(c[i] + column + v * LANES, count)
            store_up_to(c[i] + column + v * LANES, value, count)


cdef inline void finish_row(real* row, const Matrix* c, Py_ssize_t n, const Finish* finish) noexcept nogil:
    cdef const real* addend
    cdef Py_ssize_t j
    if finish.addend:
        addend = finish.addend + (row - c.data)
        for j in range(n):
            row[j] += addend[j]
    if finish.activation:
        finish.activation(row, row, row, row, n, finish.settings)


cdef inline void strip(
    int rows, bint indexed, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t top, Py_ssize_t n,
    Py_ssize_t depth, const Finish* finish
) noexcept nogil:
    """A few rows of a, which stay in the first-level cache, against every panel of b."""
    cdef real* a_rows[TILE_ROWS]
    cdef real* c_rows[TILE_ROWS]
    cdef const real* panel = b.data
    cdef Py_ssize_t column = 0
    cdef int i
    for i in range(rows):
        a_rows[i] = row_of(a, top + i)
        c_rows[i] = row_of(c, top + i)
    while n - column > LANES:
        for i in range(rows):
            prefetch(c_rows[i] + column + PANEL - 1)
        tile(rows, 2, indexed, a_rows, a, panel, b.row_step, depth, c_rows, column, n - column, finish)
        column += PANEL
        panel += b.panel_step
    if column < n:
        tile(rows, 1, indexed, a_rows, a, panel, b.row_step, depth, c_rows, column, n - column, finish)


cdef inline void strips(
    bint indexed, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t depth,
    const Finish* finish
) noexcept nogil:
    cdef Py_ssize_t top = 0, left, rows, i
    while top < m:
        # Two strips of 4 are faster than one of 6 and one of 2, which has too few sums to hide their latency.
        left = m - top
        rows = 4 if left == 7 or left == 8 else min(left, <Py_ssize_t>TILE_ROWS)
        if rows == 6:
            strip(6, indexed, a, b, c, top, n, depth, finish)
        elif rows == 5:
            strip(5, indexed, a, b, c, top, n, depth, finish)
        elif rows == 4:
            strip(4, indexed, a, b, c, top, n, depth, finish)
        elif rows == 3:
            strip(3, indexed, a, b, c, top, n, depth, finish)
        elif rows == 2:
            strip(2, indexed, a, b, c, top, n, depth, finish)
        else:
            strip(1, indexed, a, b, c, top, n, depth, finish)
        if finish.addend or finish.activation:
            for i in range(top, top + rows):
                finish_row(row_of(c, i), c, n, finish)
        top += rows


cdef inline void dot_tile(
    int rows, int columns, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t top, Py_ssize_t column,
    Py_ssize_t depth, const Finish* finish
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
            value = lane_sum(sums[i][j]) * finish.scale + (finish.bias[column + j] if finish.bias else ZERO)
            out[j] = value + out[j] if finish.accumulate else value


cdef inline void dot_columns(
    int columns, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t m, Py_ssize_t column, Py_ssize_t depth,
    const Finish* finish
) noexcept nogil:
    cdef Py_ssize_t top
    for top in range(0, m, 3):
        if m - top >= 3:
            dot_tile(3, columns, a, b, c, top, column, depth, finish)
        elif m - top == 2:
            dot_tile(2, columns, a, b, c, top, column, depth, finish)
        else:
            dot_tile(1, columns, a, b, c, top, column, depth, finish)
