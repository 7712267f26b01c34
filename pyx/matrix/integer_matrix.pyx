"""The matrix product in 8-bit integers, from floats to floats.

The weight has a scale for each output. A row of the input gets a scale and a zero point when it is read, and is rounded
to codes (activation_codes.pxi). The register tile sums codes times weights in 32 bits (integer_tile.pxi), and then

    y[i, j] = scale[i] * scale[j] * (sum[i, j] - zero_point[i] * sum of column j)

goes through the float product's epilogue. The integers are exact, so they are the same on every processor, and however
the work is divided.

With many rows, each thread takes a block of them, quantises it into its own cache, and multiplies it with the whole
weight. With few, the time goes into fetching the weight, so the threads divide its panels. A weight that is used
only once is not packed as a whole: a thread packs each panel just before it needs it, in its own cache.
"""

from cython.parallel cimport prange
from libc.string cimport memset

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport ceil_div, load_up_to, require, store_up_to
from .matrix cimport no_epilogue
from .simd cimport (
    INF,
    LANES,
    ONE,
    ZERO,
    flush_denormals,
    lane_max,
    lane_sum,
    larger,
    load,
    prefetch,
    restore_denormals,
    splat,
    store,
    vec,
)
from .work_stealing cimport WorkQueues, partition, pop_or_steal

include "activation_codes.pxi"
include "integer_tile.pxi"

cdef enum:
    # A block's codes, and its results if they are to be quantised, stay in the second-level cache. Each byte of the
    # weight is then used often enough to come from the third.
    BLOCK_ROWS = 8 * MOST_ROWS
    SMALLEST_RANGE = 1 << 19  # multiply-adds: a few microseconds, against which taking a range costs little

MAX_INPUTS = MAX_INTEGER_DEPTH

cdef bint supports_vnni = has_vnni(), uses_vnni = supports_vnni

cdef struct IntegerProduct:
    Activations a
    IntegerWeight b
    const int8_t* unpacked  # the weight as (n, k), if `b` has no panels
    Destination c
    Py_ssize_t m, n, k
    Epilogue epilogue
    bint vnni
    Py_ssize_t a_step  # in bytes, between the quantised rows of a


cdef void finish_tile(
    const IntegerProduct* p, const int32_t* sums, const uint8_t* a, int rows, const int8_t* panel, Py_ssize_t column,
    Py_ssize_t width, real* c, const real* addend
) noexcept nogil:
    """From a tile's sums to the result. `c` and `addend` are at its first element."""
    cdef real values[MOST_ROWS * COLUMNS]
    cdef int32_t weight_zeros[COLUMNS]
    cdef RowTrailer trailers[MOST_ROWS]
    cdef Epilogue epilogue = p.epilogue
    cdef Py_ssize_t n = p.n, stride = round_up(width, LANES), j
    cdef bint has_zero_points = p.b.zero_points != NULL
    cdef lane_ints exact, column_sums
    cdef vec scales, bias, value
    cdef int i
    for i in range(rows):
        trailers[i] = trailer_of(a + i * p.a_step, p.k)[0]
    if has_zero_points:
        for j in range(stride):
            weight_zeros[j] = p.b.zero_points[column + j] if j < width else 0
    for j from 0 <= j < width by LANES:
        column_sums = load_ints(panel + j * sizeof(int32_t))
        scales = load_up_to(p.b.scales + column + j, width - j) * epilogue.scale
        bias = load_up_to(epilogue.bias + column + j, width - j) if epilogue.bias else splat(ZERO)
        for i in range(rows):
            exact = load_ints(sums + i * COLUMNS + j) - column_sums * trailers[i].grid.zero_point
            if has_zero_points:
                exact -= load_ints(weight_zeros + j) * trailers[i].total
            value = to_reals(exact) * (scales * trailers[i].grid.scale) + bias
            if epilogue.accumulate:
                value += load_up_to(c + i * n + j, width - j)
            if addend:
                value += load_up_to(addend + i * n + j, width - j)
            if epilogue.activation:
                store(values + i * stride + j, value)
            else:
                store_up_to(c + i * n + j, value, width - j)
    if epilogue.activation:  # one call for the whole tile, since its rows are short
        epilogue.activation(values, values, values, values, rows * stride, epilogue.settings)
        for i in range(rows):
            for j from 0 <= j < width by LANES:
                store_up_to(c + i * n + j, load(values + i * stride + j), width - j)


cdef void multiply_panels(
    const IntegerProduct* p, const uint8_t* a, Py_ssize_t top, Py_ssize_t rows, Py_ssize_t first, Py_ssize_t end,
    real* c, int8_t* own_panel
) noexcept nogil:
    """Quantised rows, times the panels from `first` to `end`. `a` and `c` are at row `top` of the whole."""
    cdef int32_t sums[MOST_ROWS * COLUMNS]
    cdef Py_ssize_t size = panel_bytes(p.k), index, column, width, row, i, j
    cdef const int8_t* panel
    cdef const uint8_t* codes
    cdef const real* addend = p.epilogue.addend + top * p.n if p.epilogue.addend else NULL
    cdef Prefetcher ahead
    cdef Dots dots = BY_VNNI
    cdef int done
    cdef unsigned state = flush_denormals()
    ahead.step = min(<Py_ssize_t>CACHE_LINE, ceil_div(GROUP_BYTES, ceil_div(rows, MOST_ROWS)))
    for index in range(first, end):
        row, column, width = 0, index * COLUMNS, min(<Py_ssize_t>COLUMNS, p.n - index * COLUMNS)
        if p.unpacked:
            pack_panel(p.unpacked + column * p.k, width, p.k, own_panel)
            panel, ahead.at = own_panel, p.unpacked + (column + width) * p.k
        else:
            panel, ahead.at = p.b.panels + index * size, p.b.panels + (index + 1) * size
        if not p.vnni:
            dots = IN_PARTS if p.a.grid and p.b.panels[place_of_flag(index, p.n, p.k)] else BY_PAIRS
        while row < rows:
            codes = a + row * p.a_step
            for i in range(row, min(row + MOST_ROWS, rows)):
                for j from column <= j < column + width by CACHE_LINE // sizeof(real):
                    prefetch(c + i * p.n + j)
                    if addend:
                        prefetch(addend + i * p.n + j)
            done = multiply_tile(dots, codes, p.a_step, rows - row, panel, width, p.k, sums, &ahead)
            finish_tile(
                p, sums, codes, done, panel, column, width, c + row * p.n + column,
                addend + row * p.n + column if addend else NULL,
            )
            row += done
    restore_denormals(state)


cdef inline Py_ssize_t workspace_bytes(const IntegerProduct* p, Py_ssize_t rows) noexcept nogil:
    """For so many quantised rows of a, and after them for their results if those are not wanted as floats."""
    return rows * p.a_step + (round_up(rows * p.n * sizeof(real), CACHE_LINE) if p.c.quantized else 0)


cdef inline Py_ssize_t own_panel_bytes(const IntegerProduct* p) noexcept nogil:
    return round_up(panel_bytes(p.k), CACHE_LINE) if p.unpacked else 0


cdef void multiply_row_ranges(const IntegerProduct* p, WorkQueues* work, int thread, uint8_t* workspace) noexcept nogil:
    cdef Py_ssize_t first, end, top, rows
    cdef const uint8_t* a = workspace
    cdef real* c = <real*>(workspace + BLOCK_ROWS * p.a_step)
    cdef int8_t* own_panel = <int8_t*>workspace + workspace_bytes(p, BLOCK_ROWS)
    while pop_or_steal(work, thread, &first, &end):
        for top from first <= top < end by BLOCK_ROWS:
            rows = min(<Py_ssize_t>BLOCK_ROWS, end - top)
            if p.a.floats:
                quantize_range(&p.a, top, top + rows, p.k, workspace)
            else:
                a = p.a.quantized + top * p.a_step
            if p.c.floats:
                c = p.c.floats + top * p.n
            multiply_panels(p, a, top, rows, 0, ceil_div(p.n, COLUMNS), c, own_panel)
            if p.c.quantized:
                quantize_rows(c, rows, p.n, p.c.quantized + top * quantized_row_bytes(p.n))


cdef int divide_rows(const IntegerProduct* p, int threads) except -1 nogil:
    cdef Py_ssize_t room = workspace_bytes(p, BLOCK_ROWS) + own_panel_bytes(p)
    cdef uint8_t* workspace = <uint8_t*>acquire(threads, room)
    cdef WorkQueues work
    cdef int thread
    partition(&work, p.m, round_up(max(SMALLEST_RANGE // (p.n * p.k), 1), BLOCK_ROWS // 2), threads)
    for thread in prange(threads, num_threads=threads):
        multiply_row_ranges(p, &work, thread, workspace + thread * room)
    release(workspace)
    return 0


cdef void multiply_panel_ranges(
    const IntegerProduct* p, WorkQueues* work, int thread, const uint8_t* a, real* c, int8_t* own_panel
) noexcept nogil:
    cdef Py_ssize_t first, end
    while pop_or_steal(work, thread, &first, &end):
        multiply_panels(p, a, 0, p.m, first, end, c, own_panel)


cdef int divide_panels(const IntegerProduct* p, int threads) except -1 nogil:
    cdef uint8_t* workspace = <uint8_t*>acquire(1, workspace_bytes(p, p.m) + threads * own_panel_bytes(p))
    cdef int8_t* own_panels = <int8_t*>workspace + workspace_bytes(p, p.m)
    cdef const uint8_t* a = p.a.quantized if p.a.quantized else workspace
    cdef real* c = p.c.floats if p.c.floats else <real*>(workspace + p.m * p.a_step)
    cdef Activations result = Activations(c, p.n, NULL, NULL)
    cdef Py_ssize_t panels = ceil_div(p.n, COLUMNS)
    cdef WorkQueues work
    cdef int thread
    if p.a.floats:
        quantize_in_parallel(&p.a, p.m, p.k, workspace)
    if threads == 1:
        multiply_panels(p, a, 0, p.m, 0, panels, c, own_panels)
    else:
        partition(&work, panels, max(SMALLEST_RANGE // (max(p.m, MOST_ROWS) * p.k * COLUMNS), 1), threads)
        for thread in prange(threads, num_threads=threads):
            multiply_panel_ranges(p, &work, thread, a, c, own_panels + thread * own_panel_bytes(p))
    if p.c.quantized:
        quantize_in_parallel(&result, p.m, p.n, p.c.quantized)
    release(workspace)
    return 0


cdef int divide(const IntegerProduct* p) except -1 nogil:
    cdef double m = p.m, n = p.n, k = p.k
    # In elements of a pointwise pass: the multiply-adds, the weight's bytes, and a pass over each of a and c.
    cdef int threads = threads_for(m * n * k / 16 + n * k / (2 if p.unpacked else 8) + m * (k + n))
    if p.m <= BLOCK_ROWS * threads and p.n >= COLUMNS * threads:
        return divide_panels(p, threads)
    return divide_rows(p, threads)


cdef int multiply_integers(
    Activations a, IntegerWeight b, Destination c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue
) except -1 nogil:
    cdef IntegerProduct p = IntegerProduct(a, b, NULL, c, m, n, k, epilogue, uses_vnni, quantized_row_bytes(k))
    return divide(&p)


def use_vnni(bint wanted):
    """For tests and benchmarks of the other instructions. Return whether VNNI is in use from now on."""
    global uses_vnni
    uses_vnni = wanted and supports_vnni
    return uses_vnni


def packed_weight_size(Py_ssize_t outputs, Py_ssize_t inputs):
    return packed_bytes(outputs, inputs)


def pack_weight(const int8_t[:, ::1] weight, int8_t[::1] panels):
    """`weight` is (outputs, inputs)."""
    cdef Py_ssize_t outputs = weight.shape[0], inputs = weight.shape[1], index
    require(0 < inputs <= MAX_INTEGER_DEPTH and panels.shape[0] == packed_bytes(outputs, inputs))
    cdef int threads = threads_for(outputs * inputs / 4.0)
    cdef int8_t* panel
    for index in prange(ceil_div(outputs, COLUMNS), nogil=True, schedule="static", num_threads=threads):
        panel = &panels[index * panel_bytes(inputs)]
        pack_panel(&weight[index * COLUMNS, 0], min(<Py_ssize_t>COLUMNS, outputs - index * COLUMNS), inputs, panel)
        panels[place_of_flag(index, outputs, inputs)] = is_unsafe_for_8_bits(panel, inputs)


def unpack_weight(const int8_t[::1] panels, int8_t[:, ::1] weight):
    cdef Py_ssize_t outputs = weight.shape[0], inputs = weight.shape[1], j, k
    require(panels.shape[0] == packed_bytes(outputs, inputs))
    with nogil:
        for j in range(outputs):
            for k in range(inputs):
                weight[j, k] = panels[j // COLUMNS * panel_bytes(inputs) + place_in_panel(j % COLUMNS, k)]


def product(
    const real[:, ::1] x, const int8_t[:, ::1] weight, const real[:, ::1] scales, const real[::1] bias, real[:, ::1] y
):
    """y = x (weight * scales)' + bias, for a weight that is not packed. `bias` may be None."""
    cdef Py_ssize_t m = x.shape[0], n = weight.shape[0], k = x.shape[1]
    require(0 < k == weight.shape[1] <= MAX_INTEGER_DEPTH and scales.shape[0] == n and scales.shape[1] == 1)
    require(y.shape[0] == m and y.shape[1] == n and (bias is None or bias.shape[0] == n))
    if m == 0 or n == 0:
        return
    cdef IntegerProduct p = IntegerProduct(
        Activations(&x[0, 0], k, NULL, NULL), IntegerWeight(NULL, &scales[0, 0], NULL), &weight[0, 0],
        Destination(&y[0, 0], NULL), m, n, k, no_epilogue(False), uses_vnni, quantized_row_bytes(k),
    )
    if bias is not None:
        p.epilogue.bias = &bias[0]
    with nogil:
        divide(&p)
