# A product of patches with so few filters that they would leave most of a vector empty, as where a network ends in a
# mask, a picture or a sound. Here vectors run along the channels, and each output is the sum of one vector's lanes.

cdef enum:
    DOTTED_PIXELS = 4  # that share each load of the weight, and hide one another's latency


cdef inline bint has_few_filters(const Geometry* g) noexcept nogil:
    return g.groups == 1 and 2 * g.filters <= LANES and g.channels >= 2 * LANES


cdef inline real* row_in(const Matrix* matrix, Py_ssize_t row) noexcept nogil:
    return matrix.data + (matrix.rows[row] if matrix.rows else row * matrix.row_step)


cdef void dot_pixels(
    const Geometry* g, const Matrix* a, const real* filters, const Matrix* c, Py_ssize_t first, Py_ssize_t end,
    Py_ssize_t length, const Epilogue* epilogue
) noexcept nogil:
    """Each of the `filters` is contiguous. The activation is left to the caller."""
    cdef const real* patches[DOTTED_PIXELS]
    cdef vec sums[DOTTED_PIXELS]
    cdef vec weight
    cdef Py_ssize_t channels = g.channels, top, index, start, offset, channel
    cdef real* target
    cdef real shift
    cdef int i
    cdef unsigned state = flush_denormals()
    for top from first <= top < end by DOTTED_PIXELS:
        for i in range(DOTTED_PIXELS):
            patches[i] = row_in(a, min(top + i, end - 1))
        for index in range(g.filters):
            for i in range(DOTTED_PIXELS):
                sums[i] = splat(ZERO)
            for start from 0 <= start < length by channels:
                offset = a.columns[start] if a.columns else 0
                for channel from 0 <= channel < channels by LANES:
                    weight = load_first(filters + index * length + start + channel, channels - channel)
                    for i in range(DOTTED_PIXELS):
                        sums[i] += load_first(patches[i] + offset + channel, channels - channel) * weight
            shift = epilogue.bias[index] if epilogue.bias else ZERO
            for i in range(DOTTED_PIXELS):
                target = row_in(c, min(top + i, end - 1)) + index
                target[0] = lane_sum(sums[i]) + shift + (epilogue.addend[target - c.data] if epilogue.addend else ZERO)
    restore_denormals(state)


cdef int multiply_by_dots(
    const Geometry* g, Matrix a, Matrix b, Matrix c, Product product, Epilogue epilogue
) except -1 nogil:
    cdef Py_ssize_t pixels = product.pixels, length = product.length, index, row
    cdef int threads = threads_for(<double>pixels * (length + LANES) * g.filters / 2), thread
    cdef real* filters = scratch(g.filters * length)
    for index in range(g.filters):
        for row in range(length):
            filters[index * length + row] = b.data[row * b.row_step + index * b.column_step]
    for thread in prange(threads, num_threads=threads):
        dot_pixels(g, &a, filters, &c, pixels * thread // threads, pixels * (thread + 1) // threads, length, &epilogue)
    release(filters)
    return 0


cdef void activate_all(const Epilogue* epilogue, real* y, Py_ssize_t size) noexcept nogil:
    """After all phases, since each writes pixels that are too short and too far apart for a vectorised loop."""
    cdef int threads = threads_for(size), thread
    cdef Py_ssize_t share = round_up(ceil_div(size, threads), CACHE_LINE)
    cdef real* part
    for thread in prange(threads, num_threads=threads):
        part = y + thread * share
        if thread * share < size:
            epilogue.activation(part, part, part, part, min(share, size - thread * share), epilogue.settings)
