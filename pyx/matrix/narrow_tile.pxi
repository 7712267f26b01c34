# With AVX-512 the usual tile is 64 floats wide, and small networks have layers of 24 or 48 planes. Their products are
# shallow too, so that what a tile does before and after its loop counts as much as the loop. Here a tile has just the
# one to three vectors that the last columns need, the last of them masked, and it goes down the rows with its bias and
# its mask at hand. Each sum has the same order as in `tile`, so the two round alike.

cdef extern from *:
    """
    enum { HAS_NARROW_TILE = VECTOR_BYTES == 64 };
    """
    enum: HAS_NARROW_TILE

cdef enum:
    NARROW_VECTORS = 3
    NARROW_ROWS = 8 * TILE_ROWS  # taken at a time: few enough to be in the cache when the other columns follow


cdef inline Py_ssize_t count_narrow_columns(Py_ssize_t n) noexcept nogil:
    return n % TILE_COLUMNS if HAS_NARROW_TILE and n % TILE_COLUMNS <= NARROW_VECTORS * LANES else 0


cdef inline void narrow_tiles(
    int vectors, Access access, Matrix a, Matrix b, Matrix c, Py_ssize_t first, Py_ssize_t end, Py_ssize_t width,
    Py_ssize_t depth, Epilogue epilogue
) noexcept nogil:
    cdef vec sums[TILE_ROWS][NARROW_VECTORS]
    cdef vec right[NARROW_VECTORS]
    cdef vec bias[NARROW_VECTORS]
    cdef real* a_rows[TILE_ROWS]
    cdef const real* panel
    cdef real* target
    cdef vec value, floor = splat(ZERO if rectifies(&epilogue) else -INF)
    cdef Py_ssize_t top, k, at, lanes
    cdef int i, v
    for v in range(vectors):
        bias[v] = load_up_to(epilogue.bias + v * LANES, width - v * LANES) if epilogue.bias else splat(ZERO)
    for top from first <= top < end by TILE_ROWS:
        for i in range(TILE_ROWS):
            a_rows[i] = row_of(&a, top + i)
            for v in range(vectors):
                sums[i][v] = splat(ZERO)
        panel = b.data
        for k in range(depth):
            at = offset_of(access, a.columns, a.column_step, k)
            for v in range(vectors):
                right[v] = load(panel + v // 2 * b.panel_step + v % 2 * LANES)
            for i in range(TILE_ROWS):
                value = splat(a_rows[i][at])
                for v in range(vectors):
                    sums[i][v] = multiply_add(sums[i][v], value, right[v])
            panel += b.row_step
        for i in range(TILE_ROWS):
            target = row_of(&c, top + i)
            for v in range(vectors):
                lanes = width - v * LANES if v == vectors - 1 else LANES
                value = sums[i][v] * epilogue.scale + bias[v]
                if epilogue.accumulate:
                    value += load_some(target + v * LANES, lanes)
                store_some(target + v * LANES, larger(floor, value), lanes)


cdef inline void narrow_tiles_of_width(
    Access access, Matrix a, Matrix b, Matrix c, Py_ssize_t first, Py_ssize_t end, Py_ssize_t width, Py_ssize_t depth,
    Epilogue epilogue
) noexcept nogil:
    """Makes `vectors` a constant."""
    if width > 2 * LANES:
        narrow_tiles(3, access, a, b, c, first, end, width, depth, epilogue)
    elif width > LANES:
        narrow_tiles(2, access, a, b, c, first, end, width, depth, epilogue)
    else:
        narrow_tiles(1, access, a, b, c, first, end, width, depth, epilogue)


cdef void multiply_narrow(
    const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t first, Py_ssize_t end, Py_ssize_t column,
    Py_ssize_t width, Py_ssize_t depth, const Epilogue* epilogue
) noexcept nogil:
    """The rows from `first` to `end`, which are whole strips, of the last `width` columns."""
    cdef Matrix right = part(b[0], 0, column), out = part(c[0], 0, column)
    cdef Epilogue rest = epilogue_at(epilogue[0], c[0], 0, column)
    if a.columns:
        narrow_tiles_of_width(INDEXED, a[0], right, out, first, end, width, depth, rest)
    else:
        narrow_tiles_of_width(STEPPED, a[0], right, out, first, end, width, depth, rest)
