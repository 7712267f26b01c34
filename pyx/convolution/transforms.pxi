# Winograd's transforms along one side of a tile, on vectors of channels. With n points, a tile of m outputs and a
# filter of r = n - m + 1 taps:   outputs = combine(evaluate(filter) * weight_of(point) * spread(inputs)).
# `combine` and `collect` are the transposes of `evaluate` and `spread`, which is all that the gradients need.
#
# Four points are 0, 1, -1 and infinity. Six are 0, +-NEAR, +-FAR and infinity: 5/8 and 3/2 cost as many operations as
# the usual 1 and 2, and keep the terms closer in size, so less is lost to rounding.

cdef extern from *:
    const real NEAR "((REAL)0.625)"
    const real FAR "((REAL)1.5)"

cdef enum:
    # A tile's pixels are too far apart for the processor to foresee, so those of the tile after next are prefetched.
    PIXELS_AHEAD = 8


cdef inline real weight_of(int n, int point) noexcept nogil:
    cdef real near = NEAR * NEAR, far = FAR * FAR
    if point == n - 1:
        return ONE
    if n == 4:
        return <real>0.5 if point else -ONE
    if point == 0:
        return ONE / (near * far)
    return <real>0.5 / (near * (near - far) if point < 3 else far * (far - near))


cdef inline void spread(int n, const vec* d, vec* v, int step) noexcept nogil:
    cdef real near = NEAR * NEAR, far = FAR * FAR
    cdef vec even, odd
    if n == 4:
        v[0], v[step], v[2 * step], v[3 * step] = d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]
        return
    v[0] = (near * far) * d[0] + (d[4] - (near + far) * d[2])
    v[5 * step] = (near * far) * d[1] + (d[5] - (near + far) * d[3])
    even, odd = d[4] - far * d[2], d[3] - far * d[1]
    v[step], v[2 * step] = even + NEAR * odd, even - NEAR * odd
    even, odd = d[4] - near * d[2], d[3] - near * d[1]
    v[3 * step], v[4 * step] = even + FAR * odd, even - FAR * odd


cdef inline void collect(int n, const vec* v, vec* d, int step) noexcept nogil:
    cdef real near = NEAR * NEAR, far = FAR * FAR
    cdef vec near_even = v[1] + v[2], near_odd = v[1] - v[2], far_even, far_odd
    if n == 4:
        d[0], d[step], d[2 * step], d[3 * step] = -v[0], near_odd - v[3], near_even + v[0], v[3]
        return
    far_even, far_odd = v[3] + v[4], v[3] - v[4]
    d[0] = (near * far) * v[0]
    d[step] = (near * far) * v[5] - (NEAR * far) * near_odd - (FAR * near) * far_odd
    d[2 * step] = (-near - far) * v[0] - far * near_even - near * far_even
    d[3 * step] = NEAR * near_odd + FAR * far_odd - (near + far) * v[5]
    d[4 * step] = v[0] + near_even + far_even
    d[5 * step] = v[5]


cdef inline void evaluate(int n, int length, const vec* g, vec* u, int step) noexcept nogil:
    """The polynomial with `length` coefficients, from 2 to 5, at each point."""
    cdef vec even, odd
    cdef real point
    cdef int pair
    u[0], u[(n - 1) * step] = g[0], g[length - 1]
    for pair in range(n // 2 - 1):
        point = ONE if n == 4 else FAR if pair else NEAR
        even, odd = g[0], g[1]
        if length > 2:
            even += (point * point) * g[2]
        if length > 3:
            odd += (point * point) * g[3]
        if length > 4:
            even += (point * point * point * point) * g[4]
        u[(2 * pair + 1) * step], u[(2 * pair + 2) * step] = even + point * odd, even - point * odd


cdef inline void combine(int n, int length, const vec* u, vec* g, int step) noexcept nogil:
    cdef real near = ONE, far = ONE
    cdef vec total
    cdef int j
    for j in range(length):
        total = near * (u[1] - u[2] if j % 2 else u[1] + u[2])
        if n == 6:
            total += far * (u[3] - u[4] if j % 2 else u[3] + u[4])
            near, far = near * NEAR, far * FAR
        if j == 0:
            total += u[0]
        if j == length - 1:
            total += u[n - 1]
        g[j * step] = total


cdef struct Window:  # where a tile lies in an image, which may not hold all of it
    Py_ssize_t corner, row_step, column_step  # offsets
    int top, bottom, left, right  # the rows and columns of the tile that are inside


cdef inline void to_points(
    int n, int side, const real* images, Window window, Py_ssize_t channels, real* points, Py_ssize_t point_step
) noexcept nogil:
    """A window of n x n inputs is spread; a smaller one, of the output's gradient, is evaluated."""
    cdef vec line[6]
    cdef vec half[6][6]
    cdef const real* source
    cdef Py_ssize_t channel
    cdef int i, j
    for channel from 0 <= channel < channels by LANES:
        for j in range(side):
            source = images + window.corner + channel + j * window.column_step
            for i in range(side):
                line[i] = splat(ZERO)
                if PIXELS_AHEAD and (side < 6 or (i >= 2 and j >= 2)):  # the rest belong to earlier tiles too
                    prefetch(source + i * window.row_step + PIXELS_AHEAD * window.column_step)
            if window.left <= j < window.right:
                for i in range(side):
                    if window.top <= i < window.bottom:
                        line[i] = load_first(source + i * window.row_step, channels - channel)
            if side == n:
                spread(n, line, &half[0][j], 6)
            else:
                evaluate(n, side, line, &half[0][j], 6)
        for i in range(n):
            if side == n:
                spread(n, half[i], line, 1)
            else:
                evaluate(n, side, half[i], line, 1)
            for j in range(n):
                store(points + (i * n + j) * point_step + channel, line[j])


cdef inline void read_points(
    int n, int side, const real* points, Py_ssize_t point_step, vec* half
) noexcept nogil:
    """The first half of the way back from the points: half[i * 6 + j] for each of `side` rows i."""
    cdef vec line[6]
    cdef int i, j
    for j in range(n):
        for i in range(n):
            line[i] = load(points + (i * n + j) * point_step)
        if side == n:
            collect(n, line, half + j, 6)
        else:
            combine(n, side, line, half + j, 6)


cdef inline void to_output(
    int n, int side, real* y, Window window, Py_ssize_t channels, const real* points, Py_ssize_t point_step,
    const real* bias, const real* addend, real floor
) noexcept nogil:
    cdef vec line[6]
    cdef vec half[36]
    cdef vec shift = splat(ZERO), value
    cdef Py_ssize_t channel, at
    cdef int i, j
    for channel from 0 <= channel < channels by LANES:
        read_points(n, side, points + channel, point_step, half)
        if bias:
            shift = load_first(bias + channel, channels - channel)
        for i in range(window.bottom):
            combine(n, side, half + 6 * i, line, 1)
            for j in range(side):
                if j < window.right:
                    at, value = window.corner + channel + i * window.row_step + j * window.column_step, line[j] + shift
                    if PIXELS_AHEAD:
                        prefetch(y + at + PIXELS_AHEAD * window.column_step)
                    if addend:
                        value += load_first(addend + at, channels - channel)
                    store_first(y + at, larger(splat(floor), value), channels - channel)


cdef inline void to_input_gradient(
    int n, real* dx, Window window, Py_ssize_t channels, const real* points, Py_ssize_t point_step, int rows_written,
    int columns_written
) noexcept nogil:
    """Windows overlap: the first rows and columns add to what earlier tiles wrote, and the others are set."""
    cdef vec line[6]
    cdef vec half[36]
    cdef Py_ssize_t channel
    cdef real* target
    cdef int i, j, written
    for channel from 0 <= channel < channels by LANES:
        read_points(n, n, points + channel, point_step, half)
        for i in range(window.top, window.bottom):
            collect(n, half + 6 * i, line, 1)
            written = n if i < rows_written else columns_written
            for j in range(n):
                if window.left <= j < window.right:
                    target = dx + window.corner + channel + i * window.row_step + j * window.column_step
                    if PIXELS_AHEAD:
                        prefetch(target + PIXELS_AHEAD * window.column_step)
                    if j < written:
                        line[j] += load_first(target, channels - channel)
                    store_first(target, line[j], channels - channel)


cdef inline void filter_to_points(
    int n, int side, const real* taps, Py_ssize_t tap_step, real* points, Py_ssize_t point_step
) noexcept nogil:
    """A vector of filters."""
    cdef vec line[6]
    cdef vec half[6][6]
    cdef int i, j
    for j in range(side):
        for i in range(side):
            line[i] = load(taps + (i * side + j) * tap_step)
        evaluate(n, side, line, &half[0][j], 6)
    for i in range(n):
        evaluate(n, side, half[i], line, 1)
        for j in range(n):
            store(points, line[j] * (weight_of(n, i) * weight_of(n, j)))
            points += point_step


cdef inline void points_to_filter(
    int n, int side, const real* points, Py_ssize_t point_step, real* taps, Py_ssize_t tap_step
) noexcept nogil:
    """The gradient of a vector of filters, from that at the points."""
    cdef vec line[6]
    cdef vec half[6][6]
    cdef int i, j
    for j in range(n):
        for i in range(n):
            line[i] = load(points + (i * n + j) * point_step) * (weight_of(n, i) * weight_of(n, j))
        combine(n, side, line, &half[0][j], 6)
    for i in range(side):
        combine(n, side, half[i], line, 1)
        for j in range(side):
            store(taps + (i * side + j) * tap_step, line[j])
