# Covers a block of c with register tiles. The rows are cut into strips, most of them 6 high, and each strip takes the
# widest tile that fits until its columns are used up.

cdef inline void unrolled_tiles(
    int rows, Access access, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t first, Py_ssize_t end,
    Py_ssize_t n, Py_ssize_t depth, const Epilogue* epilogue, Prefetcher ahead
) noexcept nogil:
    cdef real* a_rows[TILE_ROWS]
    cdef const real* panel
    cdef Py_ssize_t top, column, fetched
    cdef int i
    for top from first <= top < end by rows:
        panel = b.data
        for i in range(rows):
            a_rows[i] = row_of(a, top) + i if access == TRANSPOSED else row_of(a, top + i)
        for column from 0 <= column < n by TILE_COLUMNS:
            if access == CONTIGUOUS and rows == TILE_ROWS and ahead.a_height:
                fetched = top + rows + column // TILE_COLUMNS
                ahead.step = 0
                if fetched < min(top + 2 * rows, ahead.a_height):
                    ahead.at, ahead.step = <const char*>row_of(a, fetched), sizeof(real)
            tile(
                rows, 1, 2, access, a_rows, a, panel, PANEL, b.panel_step, depth, c, top, column,
                TILE_COLUMNS, epilogue, &ahead,
            )
            panel += b.panel_step


cdef inline void unrolled_strips(
    int rows, Access access, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t first, Py_ssize_t end,
    Py_ssize_t n, Py_ssize_t depth, const Epilogue* epilogue, Prefetcher ahead
) noexcept nogil:
    """Makes `rows` a constant."""
    if rows == TILE_ROWS:
        unrolled_tiles(TILE_ROWS, access, a, b, c, first, end, n, depth, epilogue, ahead)
    else:
        unrolled_tiles(4, access, a, b, c, first, end, n, depth, epilogue, ahead)


cdef bint whole_tiles(
    int rows, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t first, Py_ssize_t end, Py_ssize_t n,
    Py_ssize_t depth, const Epilogue* epilogue, Prefetcher ahead
) noexcept nogil:
    """Strips of 4 or 6 rows, for an `n` that is whole tiles. False, with nothing done, if no unrolled loop suits `a`.

    With AVX2, nearly all the time of a large product is spent here. It is a function apart, so that the compiler has
    nothing else to keep in registers.
    """
    if a.columns:
        unrolled_strips(rows, INDEXED_UNROLLED, a, b, c, first, end, n, depth, epilogue, ahead)
    elif a.column_step == 1:
        unrolled_strips(rows, CONTIGUOUS, a, b, c, first, end, n, depth, epilogue, ahead)
    elif row_of(a, end - 1) - row_of(a, first) == end - 1 - first:
        unrolled_strips(rows, TRANSPOSED, a, b, c, first, end, n, depth, epilogue, ahead)
    else:
        return False
    return True


cdef inline bint try_unrolled(
    int rows, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t first, Py_ssize_t end, Py_ssize_t n,
    Py_ssize_t depth, const Epilogue* epilogue, Prefetcher* ahead
) noexcept nogil:
    """`whole_tiles` where that is possible. It prefetches two cache lines at a time, and must not skip any."""
    if depth < UNROLLED_DEPTH or depth % UNROLLED_STEPS or b.row_step != PANEL or first == end or n == 0:
        return False
    if not UNROLLS or ahead.step * UNROLLED_STEPS > 2 * CACHE_LINE:
        return False
    if not whole_tiles(rows, a, b, c, first, end, n, depth, epilogue, ahead[0]):
        return False
    ahead.at += (end - first) // rows * (n // TILE_COLUMNS) * depth * ahead.step
    return True


cdef inline void strip(
    int rows, Access access, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t top, Py_ssize_t n,
    Py_ssize_t narrow, Py_ssize_t depth, const Epilogue* epilogue, Prefetcher* ahead
) noexcept nogil:
    """A few rows of a, which stay in the first-level cache, against every panel of b.

    The last `narrow` columns were multiplied before, and lack only the second pass.
    """
    cdef real* a_rows[TILE_ROWS]
    cdef const real* panel = b.data
    n -= narrow
    cdef Py_ssize_t column = 0, step = b.row_step, apart = b.panel_step, whole = n - n % TILE_COLUMNS
    cdef int panels = WIDEST_TILE if rows == 1 else WIDEST_TILE // 2, i
    if rows > WIDE_TILE_ROWS and try_unrolled(rows, a, b, c, top, top + rows, whole, depth, epilogue, ahead):
        column = whole
        panel += whole // PANEL * apart
    for i in range(rows):
        a_rows[i] = a.data + (top + i) * a.row_step if access == BARE else row_of(a, top + i)
    while rows <= WIDE_TILE_ROWS and n - column >= panels * PANEL:
        wide_tile(rows, panels, access, a_rows, a, panel, step, apart, depth, c, top, column, epilogue)
        column += panels * PANEL
        panel += panels * apart
    while TILE_PANELS == 2 and rows > WIDE_TILE_ROWS and n - column > PANEL + LANES:
        tile(rows, 2, 2, access, a_rows, a, panel, step, apart, depth, c, top, column, n - column, epilogue, ahead)
        column += 2 * PANEL
        panel += 2 * apart
    while n - column > LANES:
        tile(rows, 1, 2, access, a_rows, a, panel, step, apart, depth, c, top, column, n - column, epilogue, ahead)
        column += PANEL
        panel += apart
    if column < n:
        tile(rows, 1, 1, access, a_rows, a, panel, step, apart, depth, c, top, column, n - column, epilogue, ahead)
    if access != BARE and needs_second_pass(epilogue):
        apply_epilogue(c, top, rows, n + narrow, epilogue)


cdef inline void strips(
    Access access, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t depth,
    const Epilogue* epilogue, const real* following
) noexcept nogil:
    """All rows of a times a block of b. If that is one tile wide, the `following` block may be fetched meanwhile."""
    cdef Py_ssize_t top = 0
    cdef Prefetcher ahead = Prefetcher(<const char*>b.data, 0, 0)
    if following:
        ahead.at = <const char*>following
        ahead.step = ceil_div(PANEL * sizeof(real), ceil_div(m, TILE_ROWS))
    elif TILE_PANELS == 1:  # a strip's rows are too short for the processor to notice them and fetch them in time
        ahead.a_height = m
    # Two strips of 4 are faster than one of 6 and one of 2, which has too few sums to hide their latency.
    cdef Py_ssize_t tall = m - m % TILE_ROWS - (TILE_ROWS if m > TILE_ROWS and 0 < m % TILE_ROWS <= 2 else 0)
    if n % TILE_COLUMNS == 0 and not needs_second_pass(epilogue):  # nothing is left to do between the strips
        if try_unrolled(TILE_ROWS, a, b, c, 0, tall, n, depth, epilogue, &ahead):
            top = tall
    cdef Py_ssize_t narrow = 0 if following else count_narrow_columns(n)
    while top < tall:
        if narrow and top % NARROW_ROWS == 0:
            multiply_narrow(a, b, c, top, min(top + NARROW_ROWS, tall), n - narrow, narrow, depth, epilogue)
        strip(TILE_ROWS, access, a, b, c, top, n, narrow, depth, epilogue, &ahead)
        top += TILE_ROWS
    while m - top == 4 or m - top > 5:
        strip(4, access, a, b, c, top, n, 0, depth, epilogue, &ahead)
        top += 4
    if m - top >= 3:
        strip(3, access, a, b, c, top, n, 0, depth, epilogue, &ahead)
        top += 3
    if m - top == 2:
        strip(2, access, a, b, c, top, n, 0, depth, epilogue, &ahead)
    elif m - top == 1:
        strip(1, access, a, b, c, top, n, 0, depth, epilogue, &ahead)
