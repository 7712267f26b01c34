# Winograd's transforms for tiles that are one row high: for sequences, and for kernels that are not square.
#
# Rounding errors grow with each axis that is transformed, so one axis can afford eight points where two have six. A
# filter of r taps then gives 9 - r outputs for 8 multiplications: 4 outputs of 5 taps take 8 in place of 20.

cdef inline void read_line(
    int left, int right, const real* source, Py_ssize_t step, Py_ssize_t lanes, vec* line
) noexcept nogil:
    cdef int j
    for j in range(LINE_POINTS):
        line[j] = load_first(source, lanes) if left <= j < right else splat(ZERO)
        prefetch(source + PIXELS_AHEAD * step)
        source += step


cdef inline void line_to_points(
    int length, const real* images, Window window, Py_ssize_t channels, real* points, Py_ssize_t point_step
) noexcept nogil:
    """A window of eight inputs is spread; a shorter one, of the output's gradient, is evaluated."""
    cdef vec line[LINE_POINTS]
    cdef vec result[LINE_POINTS]
    cdef const real* source
    cdef Py_ssize_t channel
    cdef int j
    for channel from 0 <= channel < channels by LANES:
        source = images + window.corner + channel
        if window.right - window.left == LINE_POINTS and channels - channel >= LANES:
            read_line(0, LINE_POINTS, source, window.column_step, LANES, line)
        else:
            read_line(window.left, window.right, source, window.column_step, channels - channel, line)
        if length == LINE_POINTS:
            spread(LINE_POINTS, line, result, 1)
        else:
            evaluate(LINE_POINTS, length, line, result, 1)
        for j in range(LINE_POINTS):
            store(points + j * point_step + channel, result[j])


cdef inline void line_to_output(
    int length, real* y, Window window, Py_ssize_t channels, const real* points, Py_ssize_t point_step,
    const real* bias, const real* addend, real floor
) noexcept nogil:
    cdef vec line[LINE_POINTS]
    cdef vec result[LINE_POINTS]
    cdef vec shift = splat(ZERO)
    cdef Py_ssize_t channel
    cdef int j
    for channel from 0 <= channel < channels by LANES:
        for j in range(LINE_POINTS):
            line[j] = load(points + j * point_step + channel)
        combine(LINE_POINTS, length, line, result, 1)
        if bias:
            shift = load_first(bias + channel, channels - channel)
        write_outputs(
            LINE_POINTS - 1, window.right, result, y, window.corner + channel, window.column_step, channels - channel,
            shift, addend, floor,
        )


cdef inline void line_filter_to_points(
    int length, const real* taps, Py_ssize_t tap_step, real* points, Py_ssize_t point_step
) noexcept nogil:
    """A vector of filters."""
    cdef vec line[LINE_POINTS]
    cdef vec result[LINE_POINTS]
    cdef int j
    for j in range(LINE_POINTS):
        line[j] = load(taps + j * tap_step) if j < length else splat(ZERO)
    evaluate(LINE_POINTS, min(length, <int>LINE_POINTS), line, result, 1)
    for j in range(LINE_POINTS):
        store(points + j * point_step, result[j])


cdef inline void points_to_line_filter(
    int length, const real* points, Py_ssize_t point_step, real* taps, Py_ssize_t tap_step
) noexcept nogil:
    """The gradient of a vector of filters, from that at the points."""
    cdef vec line[LINE_POINTS]
    cdef vec result[LINE_POINTS]
    cdef int j
    for j in range(LINE_POINTS):
        line[j], result[j] = load(points + j * point_step), splat(ZERO)
    combine(LINE_POINTS, length, line, result, 1)
    for j in range(min(length, <int>LINE_POINTS)):
        store(taps + j * tap_step, result[j])
