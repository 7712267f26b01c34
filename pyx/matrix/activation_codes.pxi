# From rows of floats to rows of codes.
#
# A row's grid spans its values and 0, so that 0 is exact. With 7 bits, the row -0.27, 0, 1 has a scale of 0.01 and a
# zero point of 27, and its codes are 0, 27, 127. A row with a NaN or an infinity gets a scale, and results, of NaN.
#
# No step here can be contracted into a fused multiply-add, so all instruction sets find the same codes.

cdef extern from *:
    """
    /* Adding this leaves no bits for a fraction, so that taking it away again has rounded to the nearest even. */
    #define ROUNDER ((REAL)(sizeof(REAL) == 4 ? 0x1.8p23 : 0x1.8p52))
    #define SMALLEST_NORMAL ((REAL)(sizeof(REAL) == 4 ? 0x1p-126 : 0x1p-1022))
    """
    const real ROUNDER, SMALLEST_NORMAL

cdef enum:
    LARGEST_7_BITS = 127
    LARGEST_8_BITS = 255
    FITTED_TOGETHER = 4  # rows: a grid takes a long chain of dependent instructions, and several such can overlap
    FLOATS_AHEAD = 1024  # of those being read: finding a row's extent does little but wait for memory

cdef struct Extent:  # how far some values reach on each side of 0; NaN above, if one is not finite
    real below, above

cdef struct Extents:  # the same for each lane, while the values are read
    vec below, above
    vec poison  # the sum of x - x, which is 0 only for a finite x


cdef inline void extend(Extents* extents, vec value) noexcept nogil:
    extents.below, extents.above = larger(-value, extents.below), larger(value, extents.above)
    extents.poison += value - value


cdef inline Extent extent_of(const real* x, Py_ssize_t size) noexcept nogil:
    cdef Extents even, odd
    cdef Py_ssize_t whole = size - size % (2 * LANES), j
    even.below = even.above = even.poison = odd.below = odd.above = odd.poison = splat(ZERO)
    for j from 0 <= j < whole by 2 * LANES:
        prefetch(x + j + FLOATS_AHEAD)
        prefetch(x + j + FLOATS_AHEAD + LANES)
        extend(&even, load(x + j))
        extend(&odd, load(x + j + LANES))
    for j from whole <= j < size by LANES:
        extend(&even, load_up_to(x + j, size - j))
    cdef real above = lane_max(larger(even.above, odd.above)) + lane_sum(even.poison + odd.poison)
    return Extent(lane_max(larger(even.below, odd.below)), above)


cdef inline Grid grid_over(Extent extent, int largest) noexcept nogil:
    cdef real scale = (extent.above + extent.below) / largest
    if scale == INF:  # the sum overflowed
        scale = extent.above / largest + extent.below / largest
    if scale != scale:
        return Grid(scale, 0)
    scale = max(scale, SMALLEST_NORMAL)
    return Grid(scale, min(<int32_t>((extent.below / scale + ROUNDER) - ROUNDER), largest))


cdef inline RowTrailer* trailer_of(const uint8_t* row, Py_ssize_t size) noexcept nogil:
    return <RowTrailer*>(row + quantized_row_bytes(size)) - 1


cdef inline void encode(const real* x, Py_ssize_t size, Grid grid, int largest, uint8_t* codes) noexcept nogil:
    """ONNX defines its 8-bit codes by a division. Our own take the faster reciprocal."""
    cdef real lowest = -grid.zero_point, highest = largest - grid.zero_point, reciprocal = ONE / grid.scale, steps
    cdef int32_t total = 0
    cdef Py_ssize_t j
    for j in range(size):
        steps = x[j] / grid.scale if largest == LARGEST_8_BITS else x[j] * reciprocal
        steps = steps if steps > lowest else lowest
        steps = steps if steps < highest else highest
        codes[j] = <uint8_t>(<int32_t>((steps + ROUNDER) - ROUNDER) + grid.zero_point)
        if largest == LARGEST_8_BITS:
            total += <int32_t>((steps + ROUNDER) - ROUNDER)
    cdef RowTrailer* trailer = trailer_of(codes, size)
    trailer.grid, trailer.total = grid, total


cdef inline void encode_on_own_grids(
    const real* x, Py_ssize_t row_step, Py_ssize_t rows, Py_ssize_t size, uint8_t* quantized
) noexcept nogil:
    cdef Grid grids[FITTED_TOGETHER]
    cdef Py_ssize_t top, i
    for top from 0 <= top < rows by FITTED_TOGETHER:
        for i in range(top, min(rows, top + FITTED_TOGETHER)):
            grids[i - top] = grid_over(extent_of(x + i * row_step, size), LARGEST_7_BITS)
        for i in range(top, min(rows, top + FITTED_TOGETHER)):
            encode(x + i * row_step, size, grids[i - top], LARGEST_7_BITS, quantized + i * quantized_row_bytes(size))


cdef void quantize_range(
    const Activations* a, Py_ssize_t first, Py_ssize_t end, Py_ssize_t size, uint8_t* quantized
) noexcept nogil:
    """`quantized` is where row `first` goes."""
    cdef const real* x = a.floats + first * a.row_step
    cdef Py_ssize_t i
    cdef unsigned state = flush_denormals()
    if a.grid:
        for i in range(end - first):
            encode(x + i * a.row_step, size, a.grid[0], LARGEST_8_BITS, quantized + i * quantized_row_bytes(size))
    else:
        encode_on_own_grids(x, a.row_step, end - first, size, quantized)
    restore_denormals(state)


cdef void quantize_rows(const real* x, Py_ssize_t rows, Py_ssize_t size, uint8_t* quantized) noexcept nogil:
    cdef Activations a = Activations(x, size, NULL, NULL)
    quantize_range(&a, 0, rows, size, quantized)


cdef void quantize_in_parallel(
    const Activations* a, Py_ssize_t rows, Py_ssize_t size, uint8_t* quantized
) noexcept nogil:
    cdef int threads = threads_for(2.0 * rows * size), thread
    cdef Py_ssize_t first
    if threads == 1:
        quantize_range(a, 0, rows, size, quantized)
        return
    for thread in prange(threads, num_threads=threads):
        first = rows * thread // threads
        quantize_range(a, first, rows * (thread + 1) // threads, size, quantized + first * quantized_row_bytes(size))


cdef inline Extent union_of(Extent one, Extent other) noexcept nogil:
    cdef bint takes_other = other.above > one.above or other.above != other.above
    return Extent(max(one.below, other.below), other.above if takes_other else one.above)


cdef Extent extent_of_rows(const real* x, Py_ssize_t row_step, Py_ssize_t rows, Py_ssize_t size) noexcept nogil:
    cdef Extent extent = Extent(ZERO, ZERO)
    cdef Py_ssize_t i
    if row_step == size:
        return extent_of(x, rows * size)
    for i in range(rows):
        extent = union_of(extent, extent_of(x + i * row_step, size))
    return extent


cdef int fit_common_grid(
    const real* x, Py_ssize_t row_step, Py_ssize_t rows, Py_ssize_t size, Grid* grid
) except -1 nogil:
    cdef int threads = threads_for(<double>rows * size), thread
    cdef Extent* extents = <Extent*>acquire(threads, sizeof(Extent))
    cdef Py_ssize_t first
    for thread in prange(threads, num_threads=threads):
        first = rows * thread // threads
        extents[thread] = extent_of_rows(x + first * row_step, row_step, rows * (thread + 1) // threads - first, size)
    for thread in range(1, threads):
        extents[0] = union_of(extents[0], extents[thread])
    grid[0] = grid_over(extents[0], LARGEST_8_BITS)
    release(extents)
    return 0
