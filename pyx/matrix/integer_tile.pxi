# The integer product's packed weight and its register tile.
#
# The weight is cut into panels of COLUMNS outputs. A panel starts with the sum of each column, and goes on with groups
# of four steps along k, in which each column has four adjoining bytes. What overhangs the weight is zero. With panels
# of two columns, and a weight whose two outputs have the inputs a..f and A..F:
#
#     sum SUM   a b c d A B C D   e f 0 0 E F 0 0
#
# After the last panel comes a byte for each, which tells whether codes of 8 bits could overflow with it (integer.h).
#
# The tile only multiplies. It leaves its sums in the first-level cache, where `finish_tile` turns them into floats, so
# that the epilogue is compiled once and not for each shape of tile.

cdef extern from "integer.h" nogil:
    """
    /* With 32 registers, 6 rows x 4 vectors. With 16, 6 x 2 for VNNI and 4 x 2 for the instructions that need some for
       their intermediate results. */
    #if VECTOR_BYTES == 64 || defined(__aarch64__)
    enum { TILE_VECTORS = 4 };
    #else
    enum { TILE_VECTORS = 2 };
    #endif
    /* As in the float tile, Intel's own prefetcher falls behind when each load is a new cache line. */
    enum { COLUMNS = TILE_VECTORS * WORDS, GROUPS_AHEAD = VECTOR_BYTES == 64 ? 8 : 0 };
    """
    enum:
        TILE_VECTORS
        COLUMNS
        GROUPS_AHEAD
        WORDS  # sums in a vector
        MAY_HAVE_VNNI

    # Declared as numbers so that Cython lets arithmetic through to the C compiler.
    ctypedef int words
    ctypedef int lane_ints

    bint has_vnni()
    words load_words(const void* source)
    void store_words(void* target, words v)
    words splat_word(int32_t word)
    words splat_group(const void* source)
    words add_dots(words sums, words codes, words weights, bint vnni)
    words add_dots_in_parts(words sums, words codes, words weights)
    words unsafe_pairs(words weights)
    bint any_word(words v)
    lane_ints load_ints(const void* source)
    vec to_reals(lane_ints v)
    void transpose_groups(const int8_t* source, long source_step, int8_t* target, long target_step)

cdef enum:
    MOST_ROWS = 6  # of a tile
    GROUP = 4  # steps along k that one instruction takes
    GROUP_BYTES = GROUP * COLUMNS  # also the size of a panel's sums
    CACHE_LINE = 64

cdef enum Dots:  # how the tile multiplies
    BY_VNNI
    BY_PAIRS
    IN_PARTS

cdef struct Prefetcher:  # the next panel, which is fetched a little at each step along k
    const int8_t* at
    Py_ssize_t step


cdef inline Py_ssize_t panel_bytes(Py_ssize_t inputs) noexcept nogil:
    return (1 + ceil_div(inputs, GROUP)) * GROUP_BYTES


cdef Py_ssize_t packed_bytes(Py_ssize_t outputs, Py_ssize_t inputs) noexcept nogil:
    return ceil_div(outputs, COLUMNS) * (panel_bytes(inputs) + 1)


cdef inline Py_ssize_t place_of_flag(Py_ssize_t index, Py_ssize_t outputs, Py_ssize_t inputs) noexcept nogil:
    return ceil_div(outputs, COLUMNS) * panel_bytes(inputs) + index


cdef inline Py_ssize_t place_in_panel(Py_ssize_t column, Py_ssize_t k) noexcept nogil:
    return (1 + k // GROUP) * GROUP_BYTES + column * GROUP + k % GROUP


cdef void pack_panel(const int8_t* weight, Py_ssize_t width, Py_ssize_t inputs, int8_t* panel) noexcept nogil:
    cdef Py_ssize_t block_width = width - width % 4, block_depth = inputs - inputs % (4 * GROUP), j, k
    cdef int8_t* target
    cdef words sums[TILE_VECTORS]
    cdef words weights
    cdef int v
    if width < COLUMNS or inputs % GROUP:
        memset(panel, 0, panel_bytes(inputs))
    for j in range(0, block_width, 4):
        target = panel + place_in_panel(j, 0)
        for k from 0 <= k < block_depth by 4 * GROUP:
            transpose_groups(weight + j * inputs + k, inputs, target + k * COLUMNS, GROUP_BYTES)
    for j in range(width):
        for k in range(block_depth if j < block_width else 0, inputs):
            panel[place_in_panel(j, k)] = weight[j * inputs + k]
    for v in range(TILE_VECTORS):
        sums[v] = splat_word(0)
    for k from 0 <= k < inputs by GROUP:
        for v in range(TILE_VECTORS):
            weights = load_words(panel + place_in_panel(v * WORDS, 0) + k * COLUMNS)
            sums[v] = add_dots(sums[v], splat_word(0x01010101), weights, False)
    for v in range(TILE_VECTORS):
        store_words(panel + v * sizeof(words), sums[v])


cdef bint is_unsafe_for_8_bits(const int8_t* panel, Py_ssize_t inputs) noexcept nogil:
    cdef words unsafe = splat_word(0)
    cdef Py_ssize_t at
    for at from GROUP_BYTES <= at < panel_bytes(inputs) by sizeof(words):
        unsafe |= unsafe_pairs(load_words(panel + at))
    return any_word(unsafe)


cdef inline void tile(
    int rows, int vectors, Dots dots, const uint8_t* a, Py_ssize_t a_step, const int8_t* b, Py_ssize_t groups,
    int32_t* out, Prefetcher* ahead
) noexcept nogil:
    """Inlined with constant `rows`, `vectors` and `dots`, so that its loops unroll and `sums` is in registers."""
    cdef words sums[MOST_ROWS][TILE_VECTORS]
    cdef words weights[TILE_VECTORS]
    cdef words codes
    cdef const int8_t* wanted = ahead.at
    cdef Py_ssize_t step = ahead.step, group
    cdef int i, v
    for i in range(rows):
        for v in range(vectors):
            sums[i][v] = splat_word(0)
    for group in range(groups):
        prefetch(wanted)
        for v in range(vectors):
            weights[v] = load_words(b + v * sizeof(words))
            if GROUPS_AHEAD:
                prefetch(b + v * sizeof(words) + GROUPS_AHEAD * GROUP_BYTES)
        for i in range(rows):
            codes = splat_group(a + i * a_step + group * GROUP)
            for v in range(vectors):
                if dots == IN_PARTS:
                    sums[i][v] = add_dots_in_parts(sums[i][v], codes, weights[v])
                else:
                    sums[i][v] = add_dots(sums[i][v], codes, weights[v], dots == BY_VNNI)
        b += GROUP_BYTES
        wanted += step
    ahead.at = wanted
    for i in range(rows):
        for v in range(vectors):
            store_words(out + i * COLUMNS + v * WORDS, sums[i][v])


cdef inline int tile_of_width(
    int vectors, Dots dots, const uint8_t* a, Py_ssize_t a_step, Py_ssize_t rows, const int8_t* b, Py_ssize_t groups,
    int32_t* out, Prefetcher* ahead
) noexcept nogil:
    cdef bint has_registers = dots == BY_VNNI or (dots == BY_PAIRS and TILE_VECTORS == 4)
    if has_registers and rows >= MOST_ROWS and rows != 8:  # 4 and 4 hide latency better than 6 and 2
        tile(MOST_ROWS, vectors, dots, a, a_step, b, groups, out, ahead)
        return MOST_ROWS
    if rows >= 4:
        tile(4, vectors, dots, a, a_step, b, groups, out, ahead)
        return 4
    if rows >= 2:
        tile(2, vectors, dots, a, a_step, b, groups, out, ahead)
        return 2
    tile(1, vectors, dots, a, a_step, b, groups, out, ahead)
    return 1


cdef int multiply_tile(
    Dots dots, const uint8_t* a, Py_ssize_t a_step, Py_ssize_t rows, const int8_t* panel, Py_ssize_t width,
    Py_ssize_t inputs, int32_t* out, Prefetcher* ahead
) noexcept nogil:
    """As many of the `rows` as one tile takes, times a panel. Return that number."""
    cdef const int8_t* b = panel + GROUP_BYTES
    cdef Py_ssize_t groups = ceil_div(inputs, GROUP)
    cdef bint is_narrow = TILE_VECTORS == 4 and width <= COLUMNS // 2
    if MAY_HAVE_VNNI and dots == BY_VNNI:
        if is_narrow:
            return tile_of_width(2, BY_VNNI, a, a_step, rows, b, groups, out, ahead)
        return tile_of_width(TILE_VECTORS, BY_VNNI, a, a_step, rows, b, groups, out, ahead)
    if dots == IN_PARTS:
        return tile_of_width(TILE_VECTORS, IN_PARTS, a, a_step, rows, b, groups, out, ahead)
    if is_narrow:
        return tile_of_width(2, BY_PAIRS, a, a_step, rows, b, groups, out, ahead)
    return tile_of_width(TILE_VECTORS, BY_PAIRS, a, a_step, rows, b, groups, out, ahead)
