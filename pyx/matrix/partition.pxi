# How threads divide a product: by rows, or by panels within bands of rows.

cdef enum:
    KEPT_BYTES = 512 << 10  # of a b that each thread packs whole
    SMALLEST_RANGE = 1 << 17  # in multiply-adds

cdef struct Product:
    Matrix a, b, c
    Py_ssize_t m, n, k
    Epilogue epilogue
    bint by_dots  # judged on the whole, since the two methods round differently
    bint keeps_b  # whether each thread packs all of b, once for all the rows that it claims
    int bands  # of rows, whose panels are claimed; or 0 if rows are claimed


cdef int parts_across(int threads, Py_ssize_t m, Py_ssize_t n, bint is_packed) noexcept nogil:
    """Into how many ranges of columns to cut c, so that the slowest thread has least to multiply, pack and read."""
    cdef int across, best = 1
    cdef Py_ssize_t cost, least = -1
    for across in range(threads, 0, -1):
        if threads % across == 0:
            cost = ceil_div(ceil_div(n, PANEL), across) * PANEL + (12 if is_packed else 4)
            cost *= ceil_div(m, threads // across) + (4 if is_packed else 8)
            if least < 0 or cost < least:
                best, least = across, cost
    return best


cdef void multiply_ranges(const Product* p, WorkQueues* work, int thread, real* workspace) noexcept nogil:
    cdef Py_ssize_t panels = ceil_div(p.n, PANEL), top = 0, bottom = p.m, left = 0, right = p.n, first, end
    cdef Matrix whole = p.b, a, b, c
    cdef Epilogue epilogue
    while pop_or_steal(work, thread, &first, &end):
        if p.bands:
            top, bottom = p.m * (first // panels) // p.bands, p.m * (first // panels + 1) // p.bands
            left, right = first % panels * PANEL, min(p.n, (first % panels + end - first) * PANEL)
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
    """Claims are large enough that what each repeats, packing b or reading a, costs little."""
    cdef Py_ssize_t depth = max(p.k, 1), least
    p.by_dots = suits_dots(p.a, p.b, p.m, p.n, p.k)
    cdef int across = parts_across(threads, p.m, p.n, p.b.panel_step != 0)
    if not p.by_dots:
        p.b = skip_packing(p.b, p.m, p.n, p.k)
    cdef bint is_ready = p.by_dots or p.b.panel_step != 0
    p.bands = threads // across if across > 1 and threads <= MAX_QUEUES else 0
    p.keeps_b = not p.bands and not is_ready and packed_size(p.k, p.n) * sizeof(real) <= KEPT_BYTES
    if p.bands:
        least = 1 if is_ready and p.m <= STREAMING_ROWS else 128 // PANEL
        partition(work, p.bands * ceil_div(p.n, PANEL), max(least, SMALLEST_RANGE // (p.m * depth * PANEL)), threads)
    else:
        least = 4 * TILE_ROWS if (is_ready or p.keeps_b) and p.k * p.n * sizeof(real) <= KEPT_BYTES else 384
        partition(work, p.m, round_up(max(least, SMALLEST_RANGE // (p.n * depth)), TILE_ROWS), threads)


cdef inline double work_of(Py_ssize_t m, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    return (<double>m * n * k / 2.5 + <double>(m + n) * k + <double>m * n) * sizeof(real) / 8


cdef int multiply(
    Matrix a, Matrix b, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue
) except -1 nogil:
    """On as many threads as pay."""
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
