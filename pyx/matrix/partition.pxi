# How threads divide a product. Each computes whole parts of c, which it takes from work-stealing queues.
#
# Dividing the rows makes every thread read, and perhaps pack, all of b. Dividing the columns makes each read all
# of a. So a tall product such as 4096 x 64 x 64 is divided by rows, and a flat one such as 8 x 1024 x 1024 by panels of
# columns. With many threads both may be best: the rows are cut into bands, and each band's panels are divided.

cdef enum:
    KEPT_BYTES = 512 << 10  # a packed b up to this size stays in the second-level cache from one range to the next
    SMALLEST_RANGE = 1 << 17  # multiply-adds: a few microseconds, against which taking a range costs little
    # Each range of rows reads all of b again, and each range of columns all of a. These sizes repay that.
    FEWEST_ROWS = 64 * TILE_ROWS
    FEWEST_ROWS_IF_KEPT = 4 * TILE_ROWS
    FEWEST_COLUMNS = 128
    UNEVEN_BATCHES = 4  # with this many products for each thread, one more or less matters little

cdef struct Product:
    Matrix a, b, c
    Py_ssize_t m, n, k
    Epilogue epilogue
    bint by_dots  # judged on the whole, since the two methods round differently
    bint keeps_b  # whether each thread packs all of b, once for all the rows that it takes
    int bands  # of rows, whose panels are divided; or 0 if the rows are divided


cdef int parts_across(int threads, Py_ssize_t m, Py_ssize_t n, bint is_packed) noexcept nogil:
    """Into how many ranges of columns to cut c, so that the slowest thread has least to multiply, pack and read."""
    cdef int across, best = 1
    cdef Py_ssize_t cost, least = -1
    # Reading a row of a costs as much as so many more columns would, and getting a column of b so many more rows.
    cdef int extra_columns = 12 if is_packed else 4, extra_rows = 4 if is_packed else 8
    for across in range(threads, 0, -1):
        if threads % across == 0:
            cost = ceil_div(ceil_div(n, TILE_COLUMNS), across) * TILE_COLUMNS + extra_columns
            cost *= ceil_div(m, threads // across) + extra_rows
            if least < 0 or cost < least:
                best, least = across, cost
    return best


cdef void multiply_ranges(const Product* p, WorkQueues* work, int thread, real* workspace) noexcept nogil:
    cdef Py_ssize_t tiles = ceil_div(p.n, TILE_COLUMNS), top = 0, bottom = p.m, left = 0, right = p.n, first, end
    cdef Matrix whole = p.b, a, b, c
    cdef Epilogue epilogue
    while pop_or_steal(work, thread, &first, &end):
        if p.bands:
            top, bottom = p.m * (first // tiles) // p.bands, p.m * (first // tiles + 1) // p.bands
            left, right = first % tiles * TILE_COLUMNS, min(p.n, (first % tiles + end - first) * TILE_COLUMNS)
        else:
            top, bottom = first, end
        if p.keeps_b and not whole.panel_step:
            pack(whole, p.k, p.n, workspace + MATRIX_WORKSPACE)
            whole = packed(workspace + MATRIX_WORKSPACE, p.k)
        a, b, c = part(p.a, top, 0), part(whole, 0, left), part(p.c, top, left)
        epilogue = epilogue_at(p.epilogue, p.c, top, left)
        if p.by_dots:
            multiply_by_dots(a, b, c, bottom - top, right - left, p.k, epilogue)
        elif top < bottom:
            multiply_in_blocks(a, b, c, bottom - top, right - left, p.k, epilogue, workspace)


cdef void partition_product(Product* p, WorkQueues* work, int threads) noexcept nogil:
    cdef Py_ssize_t depth = max(p.k, 1), least
    p.by_dots = suits_dots(p.a, p.b, p.m, p.n, p.k)
    cdef int across = parts_across(threads, p.m, p.n, p.b.panel_step != 0)
    if not p.by_dots:
        p.b = skip_packing(p.b, p.m, p.n, p.k)
    cdef bint is_ready = p.by_dots or p.b.panel_step != 0
    p.bands = threads // across if across > 1 and threads <= MAX_QUEUES else 0
    p.keeps_b = not p.bands and not is_ready and packed_size(p.k, p.n) * sizeof(real) <= KEPT_BYTES
    if p.bands:
        least = 1 if is_ready and p.m <= STREAMING_ROWS else FEWEST_COLUMNS // TILE_COLUMNS
        least = max(least, SMALLEST_RANGE // (p.m * depth * TILE_COLUMNS))
        if p.m <= WIDE_TILE_ROWS and not p.by_dots:
            least = round_up(least, WIDEST_TILE // TILE_PANELS)
        partition(work, p.bands * ceil_div(p.n, TILE_COLUMNS), least, threads)
    else:
        least = FEWEST_ROWS
        if (is_ready or p.keeps_b) and p.k * p.n * sizeof(real) <= KEPT_BYTES:
            least = FEWEST_ROWS_IF_KEPT
        partition(work, p.m, round_up(max(least, SMALLEST_RANGE // (p.n * depth)), TILE_ROWS), threads)


cdef inline double work_of(Py_ssize_t m, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    """For `threads_for`: the multiply-adds, and one pass over each of the three matrices."""
    return (<double>m * n * k / 2.5 + <double>(m + n) * k + <double>m * n) * sizeof(real) / 8


cdef int multiply(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue
) except -1 nogil:
    cdef int threads = threads_for(work_of(m, n, k)), thread
    cdef Product product = Product(a, b, c, m, n, k, epilogue, False, False, 0)
    cdef WorkQueues work
    if threads > 1 and m and n:
        partition_product(&product, &work, threads)
    cdef Py_ssize_t room = MATRIX_WORKSPACE + (packed_size(k, n) if product.keeps_b else 0)
    cdef real* workspace = scratch(threads * room)
    if threads > 1 and m and n:
        for thread in prange(threads, num_threads=threads):
            multiply_ranges(&product, &work, thread, workspace + thread * room)
    else:
        multiply_serial(a, b, c, m, n, k, epilogue, workspace)
    release(workspace)
    return 0


cdef Product batch_item(Product p, const Batches* batches, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t position
    cdef int axis
    for axis in range(batches.rank - 1, -1, -1):
        position, index = index % batches.sizes[axis], index // batches.sizes[axis]
        p.a.data += position * batches.a_steps[axis]
        p.b.data += position * batches.b_steps[axis]
        p.c.data += position * batches.c_steps[axis]
        if p.epilogue.addend:
            p.epilogue.addend += position * batches.c_steps[axis]
    return p


cdef void multiply_items(
    const Product* whole, const Batches* batches, Py_ssize_t first, Py_ssize_t end, real* workspace
) noexcept nogil:
    cdef Py_ssize_t index
    cdef Product p
    for index in range(first, end):
        p = batch_item(whole[0], batches, index)
        multiply_serial(p.a, p.b, p.c, p.m, p.n, p.k, p.epilogue, workspace)


cdef int multiply_batches(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue, const Batches* batches
) except -1 nogil:
    """Threads take whole products, unless those are too few to divide evenly."""
    cdef Product whole = Product(a, b, c, m, n, k, epilogue, False, False, 0), p
    cdef Py_ssize_t count = 1, index
    for index in range(batches.rank):
        count *= batches.sizes[index]
    if count == 0 or m == 0 or n == 0:
        return 0
    cdef int threads = threads_for(count * work_of(m, n, k)), thread
    if count % threads and count < UNEVEN_BATCHES * threads:
        for index in range(count):
            p = batch_item(whole, batches, index)
            multiply(p.a, p.b, p.c, m, n, k, p.epilogue)
        return 0
    cdef real* workspace = scratch(threads * MATRIX_WORKSPACE)
    for thread in prange(threads, num_threads=threads):
        multiply_items(
            &whole, batches, count * thread // threads, count * (thread + 1) // threads,
            workspace + thread * MATRIX_WORKSPACE,
        )
    release(workspace)
    return 0
