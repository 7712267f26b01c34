# Layer normalisation and, where rows are not `centred`, RMS normalisation. A row stays in the cache through its sweeps.

cdef struct Rows:
    Py_ssize_t count, size
    const real* weight
    const real* bias  # or NULL
    real* statistics  # for each row, its mean less its first element, and one over its deviation; or NULL
    real eps
    bint centred


cdef inline vec product_at(
    const real* a, const real* b, const real* c, Py_ssize_t at, Py_ssize_t count
) noexcept nogil:
    if c:
        return load_up_to(a + at, count) * load_up_to(b + at, count) * load_up_to(c + at, count)
    return load_up_to(a + at, count) * load_up_to(b + at, count)


cdef inline double row_dot(const real* a, const real* b, const real* c, Py_ssize_t count) noexcept nogil:
    """The sum of a b c; `c` may be NULL."""
    cdef double total = 0
    cdef Py_ssize_t i = 0, end
    cdef vec sums[4]
    cdef int k
    while i < count:
        end = min(count, i + STRETCH * LANES)
        for k in range(4):
            sums[k] = splat(ZERO)
        while i + 4 * LANES <= end:
            for k in range(4):
                sums[k] += product_at(a, b, c, i + k * LANES, LANES)
            i += 4 * LANES
        while i < end:
            sums[0] += product_at(a, b, c, i, end - i)
            i += LANES
        total += lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]))
    return total


cdef void normalize_range(Rows rows, readable x, writable y, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t size = rows.size, i, at, j
    cdef real origin, mean = ZERO, factor
    cdef unsigned state = flush_denormals()
    for i in range(first, end):
        at = i * size
        if rows.centred:
            origin = x[at]
            for j in range(at, at + size):
                y[j] = x[j] - origin
            mean = <real>(row_sum(&y[at], size) / size)
            for j in range(at, at + size):
                y[j] -= mean
            factor = ONE / sqrt(<real>(row_dot(&y[at], &y[at], NULL, size) / size) + rows.eps)
            for j in range(size):
                y[at + j] = y[at + j] * factor * rows.weight[j] + (rows.bias[j] if rows.bias else ZERO)
        else:
            factor = ONE / sqrt(<real>(row_dot(&x[at], &x[at], NULL, size) / size) + rows.eps)
            for j in range(size):
                y[at + j] = x[at + j] * factor * rows.weight[j] + (rows.bias[j] if rows.bias else ZERO)
        if rows.statistics:
            rows.statistics[2 * i], rows.statistics[2 * i + 1] = mean, factor
    restore_denormals(state)


cdef void normalize_all(Rows rows, readable x, writable y) noexcept nogil:
    cdef int threads = threads_for(3.0 * rows.count * rows.size), thread
    if threads == 1:
        normalize_range(rows, x, y, 0, rows.count)
    else:
        for thread in prange(threads, num_threads=threads):
            normalize_range(rows, x, y, rows.count * thread // threads, rows.count * (thread + 1) // threads)


cdef void normalize_rows(
    const real* x, real* y, Py_ssize_t rows, Py_ssize_t size, const real* weight, const real* bias, real eps,
    bint centred
) noexcept nogil:
    normalize_all(Rows(rows, size, weight, bias, NULL, eps, centred), x, y)


def rows_forward(
    input, output, real[:, ::1] statistics, const real[::1] weight, const real[::1] bias, real eps, bint centred
):
    """`input` and `output` are matrices in C order."""
    cdef const real[::1] x = flat(input, False)
    cdef real[::1] y = flat(output, True)
    cdef Py_ssize_t rows = statistics.shape[0], size = weight.shape[0]
    require(x.shape[0] == y.shape[0] == rows * size and statistics.shape[1] == 2 and bias.shape[0] == size > 0)
    if rows:
        with nogil:
            normalize_all(Rows(rows, size, &weight[0], &bias[0], &statistics[0, 0], eps, centred), x, y)


cdef void block_gradient(
    const real[:, ::1] x, const real[:, ::1] dy, real[:, ::1] dx, const real[:, ::1] statistics,
    const real[::1] weight, real[:, :, ::1] partial, Py_ssize_t block, bint centred
) noexcept nogil:
    cdef Py_ssize_t rows = x.shape[0], size = x.shape[1], blocks = partial.shape[1], i, j
    cdef real origin, mean, factor, shift, slope
    cdef unsigned state = flush_denormals()
    for j in range(size):
        partial[0, block, j] = partial[1, block, j] = ZERO
    for i in range(rows * block // blocks, rows * (block + 1) // blocks):
        origin, mean, factor = x[i, 0] if centred else ZERO, statistics[i, 0], statistics[i, 1]
        for j in range(size):  # for now, dx holds the normalised row
            dx[i, j] = ((x[i, j] - origin) - mean) * factor
        shift = <real>(row_dot(&dy[i, 0], &weight[0], NULL, size) / size) if centred else ZERO
        slope = <real>(row_dot(&dy[i, 0], &weight[0], &dx[i, 0], size) / size)
        for j in range(size):
            partial[0, block, j] += dy[i, j] * dx[i, j]
            partial[1, block, j] += dy[i, j]
        for j in range(size):
            dx[i, j] = (dy[i, j] * weight[j] - shift - dx[i, j] * slope) * factor
    restore_denormals(state)


def rows_backward(
    const real[:, ::1] x, const real[:, ::1] dy, real[:, ::1] dx, const real[:, ::1] statistics,
    const real[::1] weight, real[:, :, ::1] partial, bint centred
):
    """`partial` is (2, blocks, size): for each block of rows, the gradients of the weight and of the bias."""
    cdef Py_ssize_t rows = x.shape[0], size = x.shape[1], blocks = partial.shape[1], block
    require(dy.shape[0] == dx.shape[0] == statistics.shape[0] == rows and statistics.shape[1] == partial.shape[0] == 2)
    require(dy.shape[1] == dx.shape[1] == weight.shape[0] == partial.shape[2] == size > 0 and (blocks or not rows))
    for block in prange(blocks, nogil=True, schedule="static", num_threads=threads_for(4.0 * rows * size)):
        block_gradient(x, dy, dx, statistics, weight, partial, block, centred)
