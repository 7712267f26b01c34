from libc.stdint cimport int8_t, int32_t, uint8_t

from .common cimport round_up
from .matrix cimport Epilogue
from .simd cimport real

cdef enum:
    MAX_INTEGER_DEPTH = 1 << 15  # so many products of 255 x 255 still fit 32 bits

# A code c stands for scale * (c - zero_point).
cdef struct Grid:
    real scale
    int32_t zero_point

# What follows the codes of a quantised row.
cdef struct RowTrailer:
    Grid grid
    int32_t total  # of code - zero_point over the row, if the grid has 8 bits

# The left operand: floats, which the product quantises as it goes, or else rows from `quantize_rows`.
cdef struct Activations:
    const real* floats
    Py_ssize_t row_step
    const Grid* grid  # of 8 bits, for all the rows; or NULL, for one of 7 bits that is fitted to each
    const uint8_t* quantized

# The right operand, from `pack_weight`. Its element in column j stands for scales[j] * (weight - zero_points[j]).
cdef struct IntegerWeight:
    const int8_t* panels
    const real* scales
    const int32_t* zero_points  # or NULL, as it must be for activations of 7 bits

# The result, without gaps: floats, or else rows as `quantize_rows` would make them of those floats.
cdef struct Destination:
    real* floats
    uint8_t* quantized


cdef inline Py_ssize_t quantized_row_bytes(Py_ssize_t size) noexcept nogil:
    """Whole cache lines, so that threads which write neighbouring rows share none."""
    return round_up(size + sizeof(RowTrailer), 64)


cdef Py_ssize_t packed_bytes(Py_ssize_t outputs, Py_ssize_t inputs) noexcept nogil

# On the calling thread, for rows without gaps. Each gets a grid of 7 bits of its own.
cdef void quantize_rows(const real* x, Py_ssize_t rows, Py_ssize_t size, uint8_t* quantized) noexcept nogil

# The grid of 8 bits that ONNX's DynamicQuantizeLinear gives a whole matrix.
cdef int fit_common_grid(
    const real* x, Py_ssize_t row_step, Py_ssize_t rows, Py_ssize_t size, Grid* grid
) except -1 nogil

# a is m x k and b is k x n. No size may be 0, and k is at most MAX_INTEGER_DEPTH.
cdef int multiply_integers(
    Activations a, IntegerWeight b, Destination c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Epilogue epilogue
) except -1 nogil
