"""The time loops of the plain, LSTM and GRU cells.

Arrays are (steps, batch, features). Each thread takes some rows of the batch through all the steps, so threads never
wait for one another. The products with the input, and the weights' gradients, cover all steps and are the caller's.
"""

from cython.parallel cimport prange
from libc.string cimport memcpy, memset

from ..memory cimport release
from ..threads cimport threads_for
from .common cimport ceil_div, require, round_up, scratch
from .loops cimport MAX_SETTINGS, Loop, find
from .matrix cimport (
    MATRIX_WORKSPACE,
    PANEL,
    TILE_ROWS,
    Matrix,
    multiply_many,
    multiply_serial,
    pack,
    packed,
    packed_size,
    no_epilogue,
    strided,
)
from .simd cimport ONE, ZERO, flush_denormals, real, restore_denormals

cdef enum:  # a cell is known by its number of gates
    PLAIN = 1
    GRU = 3
    LSTM = 4

cdef struct Activation:
    Loop function, gradient
    bint from_output  # whether the gradient is computed from the output, and not from the input
    real settings[MAX_SETTINGS]

cdef struct Run:
    Py_ssize_t steps, batch, size, kind
    Py_ssize_t forget, candidate  # where these gates start in an LSTM's row; input is first, and output last
    Activation outer, inner
    Matrix weight, candidate_weight  # the second is a GRU's
    real* workspace  # only where the weights are used too seldom to be packed
    real* peepholes  # input, forget, output
    real* mask
    real* keep  # dropout's factors for the hidden state
    real* fed  # the hidden state after dropout
    real* sums
    real* gates  # the activated sums; the same memory unless a gradient needs both
    real* hidden
    real* cells
    real* extra  # an LSTM's activated cell state; a GRU's state after the reset gate
    real* dy  # the only array whose steps and samples may lie anywhere
    Py_ssize_t dy_step, dy_sample_step
    real* dsums
    real* dhidden
    real* dcells
    real* dfed


cdef inline void activate(const Activation* f, const real* x, real* y, Py_ssize_t count) noexcept nogil:
    f.function(x, x, x, y, count, f.settings)


cdef inline void chain(const Activation* f, const real* x, const real* y, real* d, Py_ssize_t count) noexcept nogil:
    """Turn the gradient of y = f(x) into that of x."""
    f.gradient(y if f.from_output else x, d, d, d, count, f.settings)


cdef void set_product(real* out, const real* a, const real* b, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = a[j] * b[j]


cdef void add_product(real* out, const real* a, const real* b, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        out[j] += a[j] * b[j]


cdef void add(real* out, const real* a, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        out[j] += a[j]


cdef inline bint is_padding(const Run* run, Py_ssize_t row) noexcept nogil:
    """Here and below, `row` counts through the steps and the batch together."""
    return run.mask != NULL and run.mask[row] == ZERO


cdef void project(
    const Run* run, const real* a, Py_ssize_t a_step, Matrix weight, real* c, Py_ssize_t c_step, Py_ssize_t rows,
    Py_ssize_t n, Py_ssize_t k, bint accumulate
) noexcept nogil:
    cdef Matrix left = strided(a, a_step, 1), result = strided(c, c_step, 1)
    if weight.panel_step:
        multiply_many(left, weight, result, rows, n, k, accumulate, 1, 0, 0, 0)
    elif weight.data:
        multiply_serial(left, weight, result, rows, n, k, no_epilogue(accumulate), run.workspace)


cdef void lstm_forward(const Run* run, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t size = run.size, forget = run.forget, candidate = run.candidate, output = 3 * size, j
    cdef real* sums = run.sums + row * 4 * size
    cdef real* gates = run.gates + row * 4 * size
    cdef real* before = run.cells + row * size
    cdef real* cell = before + run.batch * size
    if run.peepholes:
        add_product(sums, run.peepholes, before, size)
        add_product(sums + forget, run.peepholes + size, before, size)
    activate(&run.inner, sums, gates, size)
    activate(&run.inner, sums + forget, gates + forget, size)
    activate(&run.outer, sums + candidate, gates + candidate, size)
    for j in range(size):
        cell[j] = gates[forget + j] * before[j] + gates[j] * gates[candidate + j]
    if run.peepholes:
        add_product(sums + output, run.peepholes + 2 * size, cell, size)
    activate(&run.inner, sums + output, gates + output, size)
    activate(&run.outer, cell, run.extra + row * size, size)
    set_product(run.hidden + (row + run.batch) * size, gates + output, run.extra + row * size, size)


cdef void lstm_backward(const Run* run, Py_ssize_t row, real* dh, real* dc) noexcept nogil:
    cdef Py_ssize_t size = run.size, forget = run.forget, candidate = run.candidate, output = 3 * size
    cdef real* sums = run.sums + row * 4 * size
    cdef real* gates = run.gates + row * 4 * size
    cdef real* d = run.dsums + row * 4 * size
    cdef real* before = run.cells + row * size
    set_product(d + output, dh, run.extra + row * size, size)
    chain(&run.inner, sums + output, gates + output, d + output, size)
    set_product(dh, dh, gates + output, size)
    chain(&run.outer, before + run.batch * size, run.extra + row * size, dh, size)
    add(dc, dh, size)
    if run.peepholes:
        add_product(dc, run.peepholes + 2 * size, d + output, size)
    set_product(d, dc, gates + candidate, size)
    set_product(d + forget, dc, before, size)
    set_product(d + candidate, dc, gates, size)
    chain(&run.inner, sums, gates, d, size)
    chain(&run.inner, sums + forget, gates + forget, d + forget, size)
    chain(&run.outer, sums + candidate, gates + candidate, d + candidate, size)
    set_product(dc, dc, gates + forget, size)
    if run.peepholes:
        add_product(dc, run.peepholes, d, size)
        add_product(dc, run.peepholes + size, d + forget, size)
    memset(dh, 0, size * sizeof(real))


cdef void gru_reset(const Run* run, Py_ssize_t first, Py_ssize_t rows) noexcept nogil:
    """Open the two gates, and add to the candidate what the reset gate lets through."""
    cdef Py_ssize_t size = run.size, row
    for row in range(first, first + rows):
        activate(&run.inner, run.sums + row * 3 * size, run.gates + row * 3 * size, 2 * size)
        set_product(run.extra + row * size, run.gates + row * 3 * size, run.fed + row * size, size)
    project(
        run, run.extra + first * size, size, run.candidate_weight, run.sums + (first * 3 + 2) * size, 3 * size,
        rows, size, size, True,
    )


cdef void gru_reset_backward(const Run* run, Py_ssize_t first, Py_ssize_t rows, real* dfed) noexcept nogil:
    cdef Py_ssize_t size = run.size, row, at
    project(
        run, run.dsums + (first * 3 + 2) * size, 3 * size, run.candidate_weight, dfed, size, rows, size, size, False
    )
    for row in range(first, first + rows):
        at = row * 3 * size
        set_product(run.dsums + at, dfed, run.fed + row * size, size)
        chain(&run.inner, run.sums + at, run.gates + at, run.dsums + at, 2 * size)
        set_product(dfed, dfed, run.gates + at, size)
        dfed += size


cdef void gru_forward(const Run* run, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t size = run.size, j
    cdef real* update = run.gates + (row * 3 + 1) * size
    cdef real* candidate = update + size
    cdef real* before = run.hidden + row * size
    cdef real* after = before + run.batch * size
    activate(&run.outer, run.sums + (row * 3 + 2) * size, candidate, size)
    for j in range(size):
        after[j] = (ONE - update[j]) * candidate[j] + update[j] * before[j]


cdef void gru_backward(const Run* run, Py_ssize_t row, real* dh) noexcept nogil:
    cdef Py_ssize_t size = run.size, j
    cdef real* update = run.gates + (row * 3 + 1) * size
    cdef real* candidate = update + size
    cdef real* before = run.hidden + row * size
    cdef real* d = run.dsums + (row * 3 + 1) * size
    for j in range(size):
        d[j] = dh[j] * (before[j] - candidate[j])
    for j in range(size):
        d[size + j] = dh[j] * (ONE - update[j])
    chain(&run.outer, run.sums + (row * 3 + 2) * size, candidate, d + size, size)
    set_product(dh, dh, update, size)


cdef inline Py_ssize_t direct_width(const Run* run) noexcept nogil:
    """How many of a row's sums depend on the hidden state itself."""
    return (2 if run.kind == GRU else run.kind) * run.size


cdef void step_forward(const Run* run, Py_ssize_t first, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t size = run.size, width = run.kind * size, ahead = run.batch * size, at = first * size, row
    if run.keep:
        set_product(run.fed + at, run.hidden + at, run.keep + at, rows * size)
    project(run, run.fed + at, size, run.weight, run.sums + first * width, width, rows, direct_width(run), size, True)
    if run.kind == GRU:
        gru_reset(run, first, rows)
    for row in range(first, first + rows):
        at = row * size
        if is_padding(run, row):
            memcpy(run.hidden + at + ahead, run.hidden + at, size * sizeof(real))
            if run.kind == LSTM:
                memcpy(run.cells + at + ahead, run.cells + at, size * sizeof(real))
        elif run.kind == LSTM:
            lstm_forward(run, row)
        elif run.kind == GRU:
            gru_forward(run, row)
        else:
            activate(&run.outer, run.sums + at, run.hidden + at + ahead, size)


cdef void step_backward(const Run* run, Py_ssize_t first, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t size = run.size, width = run.kind * size, top = first % run.batch * size, row, at
    cdef real* dh
    for row in range(first, first + rows):
        if is_padding(run, row):
            memset(run.dsums + row * width, 0, width * sizeof(real))
            continue
        at, dh = row * size, run.dhidden + top + (row - first) * size
        add(dh, run.dy + row // run.batch * run.dy_step + row % run.batch * run.dy_sample_step, size)
        if run.kind == LSTM:
            lstm_backward(run, row, dh, run.dcells + (dh - run.dhidden))
        elif run.kind == GRU:
            gru_backward(run, row, dh)
        else:
            memcpy(run.dsums + at, dh, size * sizeof(real))
            chain(&run.outer, run.sums + at, run.hidden + at + run.batch * size, run.dsums + at, size)
            memset(dh, 0, size * sizeof(real))
    if not run.weight.data:
        return
    if run.kind == GRU:
        gru_reset_backward(run, first, rows, run.dfed + top)
    project(
        run, run.dsums + first * width, width, run.weight, run.dfed + top, size, rows, size, direct_width(run),
        run.kind == GRU,
    )
    if run.keep:
        add_product(run.dhidden + top, run.dfed + top, run.keep + first * size, rows * size)
    else:
        add(run.dhidden + top, run.dfed + top, rows * size)


cdef void all_steps(const Run* run, Py_ssize_t top, Py_ssize_t bottom, bint backwards) noexcept nogil:
    cdef Py_ssize_t step
    cdef unsigned state = flush_denormals()  # vanishing gradients pass through them
    for step in range(run.steps):
        if backwards:
            step_backward(run, (run.steps - 1 - step) * run.batch + top, bottom - top)
        else:
            step_forward(run, step * run.batch + top, bottom - top)
    restore_denormals(state)


cdef Matrix operand(
    const real* weight, Py_ssize_t height, Py_ssize_t size, bint backwards, real* panels
) noexcept nogil:
    """A weight of (height, size) as the right operand of a pass, packed if there is room for its `panels`."""
    cdef Matrix b = strided(weight, size, 1) if backwards else strided(weight, 1, size)
    if not weight or not panels:
        return b
    cdef Py_ssize_t rows = height if backwards else size, columns = size if backwards else height, part, first
    cdef int threads = threads_for(rows * columns)
    cdef Py_ssize_t share = round_up(ceil_div(columns, threads), PANEL)
    for part in prange(ceil_div(columns, share), num_threads=threads):
        first = part * share
        pack(
            strided(weight + first * b.column_step, b.row_step, b.column_step), rows, min(share, columns - first),
            panels + first * rows,
        )
    return packed(panels, rows)


cdef int execute(Run run, const real* weight, const real* candidate_weight, bint backwards) except -1 nogil:
    cdef Py_ssize_t size = run.size, height = direct_width(&run), rows = run.steps * run.batch
    if rows == 0:
        return 0
    cdef bint packing = rows > TILE_ROWS
    cdef Py_ssize_t room = packed_size(height, size) if backwards else packed_size(size, height)
    cdef real* memory = scratch(room + packed_size(size, size) if packing else <Py_ssize_t>MATRIX_WORKSPACE)
    run.workspace = memory
    run.weight = operand(weight, height, size, backwards, memory if packing else NULL)
    run.candidate_weight = operand(candidate_weight, size, size, backwards, memory + room if packing else NULL)
    cdef double work = <double>rows * run.kind * size * (4 + size / 8.0)
    cdef int threads = min(<Py_ssize_t>threads_for(work), run.batch) if packing else 1, thread
    for thread in prange(threads, num_threads=threads):
        all_steps(&run, run.batch * thread // threads, run.batch * (thread + 1) // threads, backwards)
    release(memory)
    return 0


cdef real* elements(const real[:, :, ::1] array, Py_ssize_t steps, Py_ssize_t batch, Py_ssize_t width) except? NULL:
    """NULL for None."""
    if array is None:
        return NULL
    require(array.shape[0] == steps and array.shape[1] == batch and array.shape[2] == width)
    return <real*>array._data


cdef real* matrix_elements(const real[:, ::1] array, Py_ssize_t rows, Py_ssize_t columns) except? NULL:
    if array is None:
        return NULL
    require(array.shape[0] == rows and array.shape[1] == columns)
    return <real*>array._data


cdef Activation activation_of(description) except *:
    cdef Activation f
    name, gradient, settings, f.from_output = description
    require(len(settings) == find(name).settings)
    f.function, f.gradient = find(name).loop, find(gradient).loop
    for i, value in enumerate(settings):
        f.settings[i] = value
    return f


cdef Run run_of(tape) except *:
    cdef Run run
    run.steps, run.batch, width = tape.sums.shape
    run.size = tape.hidden.shape[2]
    require(run.size > 0 and width in (PLAIN * run.size, GRU * run.size, LSTM * run.size))
    run.kind = width // run.size
    run.forget, run.candidate = (run.size, 2 * run.size) if tape.forget_first else (2 * run.size, run.size)
    run.outer, run.inner = activation_of(tape.activation), activation_of(tape.inner_activation)
    run.peepholes = matrix_elements(tape.peepholes, 3, run.size)
    run.mask = matrix_elements(tape.mask, run.steps, run.batch)
    run.sums = elements(tape.sums, run.steps, run.batch, width)
    run.gates = elements(tape.gates, run.steps, run.batch, width)
    run.hidden = elements(tape.hidden, run.steps + 1, run.batch, run.size)
    run.cells = elements(tape.cells, run.steps + 1, run.batch, run.size)
    run.keep = elements(tape.keep, run.steps, run.batch, run.size)
    run.fed = elements(tape.fed, run.steps, run.batch, run.size)
    run.extra = elements(tape.extra, run.steps, run.batch, run.size)
    require(run.gates and run.fed and (run.kind == PLAIN or run.extra) and (run.kind != LSTM or run.cells))
    return run


cdef int execute_tape(Run run, tape, bint backwards) except -1:
    cdef const real* weight = matrix_elements(tape.weight, direct_width(&run), run.size)
    cdef const real* candidate_weight = matrix_elements(tape.candidate_weight, run.size, run.size)
    with nogil:
        return execute(run, weight, candidate_weight, backwards)


def forward(tape):
    """Fill in a `pylayers.ops._recurrence.Tape`, which holds the input's share of the sums and the first state."""
    execute_tape(run_of(tape), tape, False)


def backward(tape, const real[:, :, :] dy not None, dsums not None, dhidden not None, dcells, dfed not None):
    """Fill `dsums`, and turn the gradients of the last state into those of the first. `dfed` is scratch."""
    cdef Run run = run_of(tape)
    cdef Py_ssize_t item = sizeof(real)
    require(dy.shape[0] == run.steps and dy.shape[1] == run.batch and dy.shape[2] == run.size)
    require(dy.strides[2] == item or run.size == 1 or run.steps * run.batch == 0)
    run.dy, run.dy_step, run.dy_sample_step = <real*>dy._data, dy.strides[0] // item, dy.strides[1] // item
    run.dsums = elements(dsums, run.steps, run.batch, run.kind * run.size)
    run.dhidden = matrix_elements(dhidden, run.batch, run.size)
    run.dcells = matrix_elements(dcells, run.batch, run.size)
    run.dfed = matrix_elements(dfed, run.batch, run.size)
    require(run.kind != LSTM or run.dcells)
    execute_tape(run, tape, True)
