# Winograd's transforms along one side of a tile, on vectors of channels. With n points, a tile of m outputs and a
# filter of r = n - m + 1 taps:   outputs = combine(weight_of(point) * evaluate(filter) * spread(inputs)).
# `combine` and `collect` are the transposes of `evaluate` and `spread`, which is all that the gradients need. Each pass
# ends with one of the two, so they apply the weights, which there fold into constants that they have anyway.
#
# Four points are 0, 1, -1 and infinity. Six are 0, +-NEAR, +-FAR and infinity: 5/8 and 3/2 cost as many operations as
# the usual 1 and 2, and keep the terms closer in size, so less is lost to rounding. Eight are 0,
# +-1/2, +-1, +-2 and infinity.

cdef extern from *:
    const real NEAR "((REAL)0.625)"
    const real FAR "((REAL)1.5)"

cdef enum:
    # A tile's pixels are too far apart for the processor to foresee, so those of the tile after next are prefetched.
    PIXELS_AHEAD = 8
    LINE_POINTS = 8  # of a tile that is one row high


cdef inline real point_of(int n, int pair) noexcept nogil:
    """The positive one of points 2 pair + 1 and 2 pair + 2."""
    if n == 8:
        return <real>0.5 * (1 << pair)
    return ONE if n == 4 else FAR if pair else NEAR


cdef inline real square_of(int n, int pair) noexcept nogil:
    return point_of(n, pair) * point_of(n, pair)


cdef inline real weight_of(int n, int point) noexcept nogil:
    """Lagrange's: one over the product of its distances from the other finite points. That of infinity is 1."""
    cdef int own = (point + 1) // 2 - 1
    cdef real square = square_of(n, own) if point else ZERO, product = 2 * square if point else ONE
    if own != 0:
        product *= square - square_of(n, 0)
    if own != 1 and n > 4:
        product *= square - square_of(n, 1)
    if own != 2 and n > 6:
        product *= square - square_of(n, 2)
    return ONE / product


cdef inline void spread_eight(const vec* d, vec* v, int step) noexcept nogil:
    cdef real total = square_of(8, 0) + square_of(8, 1) + square_of(8, 2), square
    cdef vec even, odd
    cdef int pair
    v[0], v[7 * step] = (d[6] - d[0]) + total * (d[2] - d[4]), (d[7] - d[1]) + total * (d[3] - d[5])
    for pair in range(3):
        square = square_of(8, pair)  # the product of all three is 1
        even = d[6] - (total - square) * d[4] + (ONE / square) * d[2]
        odd = d[5] - (total - square) * d[3] + (ONE / square) * d[1]
        v[(2 * pair + 1) * step] = even + point_of(8, pair) * odd
        v[(2 * pair + 2) * step] = even - point_of(8, pair) * odd


cdef inline void spread(int n, const vec* d, vec* v, int step) noexcept nogil:
    cdef real near = NEAR * NEAR, far = FAR * FAR
    cdef vec even, odd
    if n == 8:
        spread_eight(d, v, step)
        return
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
    cdef real near = NEAR * NEAR, far = FAR * FAR, at_zero = weight_of(n, 0), at_near = weight_of(n, 1)
    cdef vec near_even = v[1] + v[2], near_odd = v[1] - v[2], far_even, far_odd
    if n == 4:
        d[0], d[step], d[2 * step], d[3 * step] = v[0], at_near * near_odd - v[3], at_near * near_even - v[0], v[3]
        return
    cdef real at_far = weight_of(n, 3)
    far_even, far_odd = v[3] + v[4], v[3] - v[4]
    d[0] = v[0]
    d[step] = (near * far) * v[5] - (at_near * NEAR * far) * near_odd - (at_far * FAR * near) * far_odd
    d[2 * step] = (at_zero * (-near - far)) * v[0] - (at_near * far) * near_even - (at_far * near) * far_even
    d[3 * step] = (at_near * NEAR) * near_odd + (at_far * FAR) * far_odd - (near + far) * v[5]
    d[4 * step] = at_zero * v[0] + at_near * near_even + at_far * far_even
    d[5 * step] = v[5]


cdef inline void evaluate(int n, int length, const vec* g, vec* u, int step) noexcept nogil:
    """The polynomial with `length` coefficients, from 2 to n - 1, at each point."""
    cdef vec even, odd
    cdef real point, power
    cdef int pair, j
    u[0], u[(n - 1) * step] = g[0], g[length - 1]
    for pair in range(n // 2 - 1):
        point, power, even, odd = point_of(n, pair), ONE, g[0], g[1]
        for j in range(2, n - 1, 2):
            power *= point * point
            if j < length:
                even += power * g[j]
            if j + 1 < length:
                odd += power * g[j + 1]
        u[(2 * pair + 1) * step], u[(2 * pair + 2) * step] = even + point * odd, even - point * odd


cdef inline void combine(int n, int length, const vec* u, vec* g, int step) noexcept nogil:
    # For each pair, its weight times a power of its point.
    cdef real first = weight_of(n, 1), second = weight_of(n, 3), third = weight_of(n, 5)
    cdef vec total
    cdef int j
    for j in range(n - 1):
        total = first * (u[1] - u[2] if j % 2 else u[1] + u[2])
        if n > 4:
            total += second * (u[3] - u[4] if j % 2 else u[3] + u[4])
        if n > 6:
            total += third * (u[5] - u[6] if j % 2 else u[5] + u[6])
        first, second, third = first * point_of(n, 0), second * point_of(n, 1), third * point_of(n, 2)
        if j == 0:
            total += weight_of(n, 0) * u[0]
        if j == length - 1:
            g[j * step] = total + u[n - 1]
            return
        g[j * step] = total


cdef struct Window:  # where a tile lies in an image, which may not hold all of it
    Py_ssize_t corner, row_step, column_step  # offsets
    int top, bottom, left, right  # the rows and columns of the tile that are inside


cdef inline bint is_whole(const Window* window, int side, Py_ssize_t channels) noexcept nogil:
    """Whether a vector of channels can go without the tests at each pixel, which take a third of a transform's time."""
    return window.bottom - window.top == side == window.right - window.left and channels >= LANES


cdef inline void read_window(
    int n, int side, bint is_inside, const real* source, const Window* window, Py_ssize_t channels, vec* half
) noexcept nogil:
    """The first half of the way to the points: half[i * 6 + j] for each of `side` columns j."""
    cdef vec line[6]
    cdef int i, j
    for j in range(side):
        for i in range(side):
            if side < 6 or (i >= 2 and j >= 2):  # the rest belong to earlier tiles too
                prefetch(source + i * window.row_step + PIXELS_AHEAD * window.column_step)
            line[i] = load(source + i * window.row_step) if is_inside else splat(ZERO)
        if not is_inside and window.left <= j < window.right:
            for i in range(side):
                if window.top <= i < window.bottom:
                    line[i] = load_first(source + i * window.row_step, channels)
        if side == n:
            spread(n, line, half + j, 6)
        else:
            evaluate(n, side, line, half + j, 6)
        source += window.column_step


cdef inline void to_points(
    int n, int side, const real* images, Window window, Py_ssize_t channels, real* points, Py_ssize_t point_step
) noexcept nogil:
    """A window of n x n inputs is spread; a smaller one, of the output's gradient, is evaluated."""
    cdef vec line[6]
    cdef vec half[36]
    cdef real* target
    cdef Py_ssize_t channel
    cdef int i, j
    for channel from 0 <= channel < channels by LANES:
        if is_whole(&window, side, channels - channel):
            read_window(n, side, True, images + window.corner + channel, &window, LANES, half)
        else:
            read_window(n, side, False, images + window.corner + channel, &window, channels - channel, half)
        target = points + channel
        for i in range(n):
            if side == n:
                spread(n, half + 6 * i, line, 1)
            else:
                evaluate(n, side, half + 6 * i, line, 1)
            for j in range(n):
                store(target, line[j])
                target += point_step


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


cdef inline void write_outputs(
    int most, int count, const vec* line, real* y, Py_ssize_t at, Py_ssize_t step, Py_ssize_t lanes, vec bias,
    const real* addend, real floor
) noexcept nogil:
    """One row of a tile, from offset `at` on. `most` is a constant bound of `count`, so that the loop unrolls."""
    cdef vec value
    cdef int j
    for j in range(most):
        if j < count:
            value = line[j] + bias
            prefetch(y + at + PIXELS_AHEAD * step)
            if addend:
                prefetch(addend + at + PIXELS_AHEAD * step)
                value += load_first(addend + at, lanes)
            store_first(y + at, larger(splat(floor), value), lanes)
            at += step


cdef inline void to_output(
    int n, int side, real* y, Window window, Py_ssize_t channels, const real* points, Py_ssize_t point_step,
    const real* bias, const real* addend, real floor
) noexcept nogil:
    cdef vec line[6]
    cdef vec half[36]
    cdef vec shift = splat(ZERO)
    cdef Py_ssize_t channel, at
    cdef int i
    for channel from 0 <= channel < channels by LANES:
        read_points(n, side, points + channel, point_step, half)
        if bias:
            shift = load_first(bias + channel, channels - channel)
        for i in range(window.bottom):
            combine(n, side, half + 6 * i, line, 1)
            at = window.corner + channel + i * window.row_step
            if window.right == side and channels - channel >= LANES:
                write_outputs(side, side, line, y, at, window.column_step, LANES, shift, addend, floor)
            else:
                write_outputs(
                    side, window.right, line, y, at, window.column_step, channels - channel, shift, addend, floor
                )


cdef inline void write_gradients(
    int n, int left, int right, int written, const vec* line, real* dx, Py_ssize_t step, Py_ssize_t lanes
) noexcept nogil:
    cdef int j
    for j in range(n):
        if left <= j < right:
            prefetch(dx + PIXELS_AHEAD * step)
            store_first(dx, line[j] + load_first(dx, lanes) if j < written else line[j], lanes)
        dx += step


cdef inline void to_input_gradient(
    int n, real* dx, Window window, Py_ssize_t channels, const real* points, Py_ssize_t point_step, int rows_written,
    int columns_written
) noexcept nogil:
    """Windows overlap: the first rows and columns add to what earlier tiles wrote, and the others are set."""
    cdef vec line[6]
    cdef vec half[36]
    cdef Py_ssize_t channel
    cdef real* target
    cdef int i, written
    for channel from 0 <= channel < channels by LANES:
        read_points(n, n, points + channel, point_step, half)
        for i in range(window.top, window.bottom):
            collect(n, half + 6 * i, line, 1)
            written, target = n if i < rows_written else columns_written, dx + window.corner + i * window.row_step
            if window.right - window.left == n and channels - channel >= LANES:
                write_gradients(n, 0, n, written, line, target + channel, window.column_step, LANES)
            else:
                write_gradients(
                    n, window.left, window.right, written, line, target + channel, window.column_step,
                    channels - channel,
                )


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
            store(points, line[j])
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
            line[i] = load(points + (i * n + j) * point_step)
        combine(n, side, line, &half[0][j], 6)
    for i in range(side):
        combine(n, side, half[i], line, 1)
        for j in range(side):
            store(taps + (i * side + j) * tap_step, line[j])
