# The product in 8-bit integers. Quantised rows travel between steps as a matrix of bytes.

from libc.stdint cimport int8_t, int32_t, uint8_t

from .integer_matrix cimport (
    MAX_INTEGER_DEPTH,
    Activations,
    Destination,
    Grid,
    IntegerWeight,
    fit_common_grid,
    multiply_integers,
    packed_bytes,
    quantized_row_bytes,
)


def quantized_row_size(Py_ssize_t size):
    return quantized_row_bytes(size)


@cython.final
cdef class MultiplyIntegers(Weighted):
    """`x`, of `inputs` columns, times a weight from `integer_matrix.pack_weight`. `x` and `y` may be quantised rows.

    Each row of floats gets a grid of its own, unless `share_grid` is called.
    """

    cdef Py_ssize_t rows, outputs, inputs, row_step
    cdef Address scales, zero_points
    cdef bint reads_floats, writes_floats, shares_grid, fits_grid
    cdef Grid grid

    def __init__(
        self, Tensor x not None, Tensor y not None, Py_ssize_t inputs, Tensor weight not None, Tensor scales not None,
        bias, addend, activation
    ):
        require(x.ndim == 2 and x.size > 0 and 0 < inputs <= MAX_INTEGER_DEPTH)
        self.rows, self.inputs, self.outputs, self.row_step = x.sizes[0], inputs, scales.size, x.steps[0]
        self.reads_floats, self.writes_floats = x.dtype == scales.dtype, y.dtype == scales.dtype
        if self.reads_floats:
            require(x.sizes[1] == inputs)
            self.source = x.start
        else:
            self.source = x.contiguous(self.rows * quantized_row_bytes(inputs), 1)
        if self.writes_floats:
            self.target = block_of(y, self.rows * self.outputs)
        else:
            self.target = y.contiguous(self.rows * quantized_row_bytes(self.outputs), 1)
        self.weight = weight.contiguous(packed_bytes(self.outputs, inputs), 1)
        self.scales = block_of(scales, self.outputs)
        self.attach(bias, addend, activation, self.outputs, self.rows * self.outputs)

    def share_grid(self, tuple grid, Tensor zero_points):
        """One grid of 8 bits for all rows: a scale and a zero point, or None to fit it to them at each run.

        `zero_points` are the weight's, as int32, or None.
        """
        require(self.reads_floats)
        self.shares_grid, self.fits_grid = True, grid is None
        if grid is not None:
            require(0 <= grid[1] <= 255)
            self.grid.scale, self.grid.zero_point = grid
        if zero_points is not None:
            self.zero_points = zero_points.contiguous(self.outputs, sizeof(int32_t))

    cdef int run(self, char** buffers) except -1 nogil:
        cdef Grid grid = self.grid
        cdef Activations a = Activations(NULL, self.row_step, NULL, NULL)
        cdef Destination c = Destination(NULL, NULL)
        cdef IntegerWeight b = IntegerWeight(
            <int8_t*>locate(self.weight, buffers), floats(self.scales, buffers),
            <int32_t*>locate(self.zero_points, buffers),
        )
        if self.reads_floats:
            a.floats = floats(self.source, buffers)
        else:
            a.quantized = <uint8_t*>locate(self.source, buffers)
        if self.writes_floats:
            c.floats = floats(self.target, buffers)
        else:
            c.quantized = <uint8_t*>locate(self.target, buffers)
        if self.shares_grid:
            a.grid = &grid
        if self.fits_grid:
            fit_common_grid(a.floats, self.row_step, self.rows, self.inputs, &grid)
        return multiply_integers(a, b, c, self.rows, self.outputs, self.inputs, self.epilogue(buffers))
