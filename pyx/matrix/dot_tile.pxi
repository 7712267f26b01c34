# A tile whose vectors run along k, so that b needs no packing. Each sum ends with an addition across its lanes.

cdef inline void dot_tile(
    int rows, int columns, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t top, Py_ssize_t column,
    Py_ssize_t depth, const Epilogue* epilogue
) noexcept nogil:
    """Dot products of rows of a with columns of b, both contiguous: for too few rows to repay packing b."""
    cdef vec sums[3][4]
    cdef const real* left[3]
    cdef const real* right = b.data + column * b.column_step
    cdef Py_ssize_t step = b.column_step, whole = depth - depth % LANES, k
    cdef int i, j
    cdef real value
    cdef real* out
    for i in range(rows):
        left[i] = row_of(a, top + i)
        for j in range(columns):
            sums[i][j] = load_some(left[i] + whole, depth - whole) * load_some(right + j * step + whole, depth - whole)
    for k from 0 <= k < whole by LANES:
        for j in range(columns):
            for i in range(rows):
                sums[i][j] += load(left[i] + k) * load(right + j * step + k)
    for i in range(rows):
        out = row_of(c, top + i) + column
        for j in range(columns):
            value = lane_sum(sums[i][j]) * epilogue.scale + (epilogue.bias[column + j] if epilogue.bias else ZERO)
            out[j] = value + out[j] if epilogue.accumulate else value


cdef inline void dot_columns(
    int columns, const Matrix* a, const Matrix* b, const Matrix* c, Py_ssize_t m, Py_ssize_t column, Py_ssize_t depth,
    const Epilogue* epilogue
) noexcept nogil:
    cdef Py_ssize_t top
    for top in range(0, m, 3):
        if m - top >= 3:
            dot_tile(3, columns, a, b, c, top, column, depth, epilogue)
        elif m - top == 2:
            dot_tile(2, columns, a, b, c, top, column, depth, epilogue)
        else:
            dot_tile(1, columns, a, b, c, top, column, depth, epilogue)
