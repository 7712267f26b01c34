"""The time loops of the plain, LSTM and GRU cells, for training and for a Predictor.

Only the product with the hidden state has to wait for the step before. The product with the input, and the weights'
gradients, cover all steps at once and are the caller's. Samples are independent, so each thread takes some of them
through all the steps, and threads never wait for one another.

Training keeps every step's gates and states for the backward pass. A Predictor runs the same loop on views whose steps
all lie in one place, which keeps them in the cache. It has addresses and no arrays, so the loop works on pointers.
"""

from cython.parallel cimport prange
from libc.string cimport memmove, memset

from ..memory cimport release
from ..threads cimport threads_for
from .common cimport ceil_div, require, round_up, scratch
from .elementary cimport clamp
from .loops cimport find
from .matrix cimport (
    MATRIX_WORKSPACE,
    PANEL,
    TILE_ROWS,
    multiply_many,
    multiply_serial,
    no_epilogue,
    pack,
    packed,
    packed_size,
    strided,
)
from .simd cimport INF, ONE, ZERO, fabs, flush_denormals, restore_denormals

cdef enum:
    # For `threads_for`, in passes of a simple pointwise function: what activating a sum costs,
    ACTIVATION_WORK = 4
    # and how many multiply-adds of a product take as long as one.
    MULTIPLY_ADDS_PER_WORK = 8


cdef inline real* at(Steps view, Py_ssize_t t, Py_ssize_t n) noexcept nogil:
    return view.data + t * view.step + n * view.sample_step


cdef inline Matrix rows_at(Steps view, Py_ssize_t t, Py_ssize_t top, Py_ssize_t left) noexcept nogil:
    return strided(at(view, t, top) + left, view.sample_step, 1)


cdef inline bint is_padding(const TimeLoop* loop, Py_ssize_t t, Py_ssize_t n) noexcept nogil:
    return loop.mask.data != NULL and not loop.mask.data[t * loop.mask.step + n * loop.mask.sample_step]


cdef inline void copy(real* target, const real* source, Py_ssize_t count) noexcept nogil:
    memmove(target, source, count * sizeof(real))


cdef inline void clear(real* target, Py_ssize_t count) noexcept nogil:
    memset(target, 0, count * sizeof(real))


cdef Py_ssize_t direct_width(const Cell* cell) noexcept nogil:
    """How many of a row's sums depend on the hidden state itself, and not through a reset gate."""
    return (2 if cell.kind == GRU else cell.kind) * cell.size


cdef void project(
    const TimeLoop* loop, Matrix a, Matrix weight, Matrix c, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, bint accumulate
) noexcept nogil:
    if weight.panel_step:
        multiply_many(a, weight, c, m, n, k, accumulate, 1, 0, 0, 0)
    elif weight.data:
        multiply_serial(a, weight, c, m, n, k, no_epilogue(accumulate), loop.workspace)


include "cells.pxi"


cdef void step_forward(const TimeLoop* loop, Py_ssize_t t, Py_ssize_t top, Py_ssize_t bottom) noexcept nogil:
    cdef Py_ssize_t size = loop.cell.size, kind = loop.cell.kind, n
    for n in range(top, bottom):
        if loop.given.data:
            copy(at(loop.sums, t, n), at(loop.given, t, n), kind * size)
        if loop.keep.data:
            set_product(at(loop.fed, t, n), at(loop.hidden, t, n), at(loop.keep, t, n), size)
    project(
        loop, rows_at(loop.fed, t, top, 0), loop.weight, rows_at(loop.sums, t, top, 0), bottom - top,
        direct_width(&loop.cell), size, True,
    )
    if kind == GRU:
        gru_reset(loop, t, top, bottom)
    for n in range(top, bottom):
        if is_padding(loop, t, n):
            copy(at(loop.hidden, t + 1, n), at(loop.hidden, t, n), size)
            if kind == LSTM:
                copy(at(loop.memory, t + 1, n), at(loop.memory, t, n), size)
            if loop.y.data:
                clear(at(loop.y, t, n), size)
            continue
        if kind == LSTM:
            lstm_forward(loop, t, n)
        elif kind == GRU:
            gru_forward(loop, t, n)
        else:
            activate(&loop.cell.of_candidate, at(loop.sums, t, n), at(loop.hidden, t + 1, n), size)
        if loop.y.data:
            copy(at(loop.y, t, n), at(loop.hidden, t + 1, n), size)


cdef void step_backward(const TimeLoop* loop, Py_ssize_t t, Py_ssize_t top, Py_ssize_t bottom) noexcept nogil:
    cdef Py_ssize_t size = loop.cell.size, kind = loop.cell.kind, n
    for n in range(top, bottom):
        if is_padding(loop, t, n):
            clear(at(loop.dsums, t, n), kind * size)
            continue
        add(at(loop.dhidden, t, n), at(loop.dy, t, n), size)
        if kind == LSTM:
            lstm_backward(loop, t, n)
        elif kind == GRU:
            gru_backward(loop, t, n)
        else:
            plain_backward(loop, t, n)
    if not loop.weight.data:
        return
    if kind == GRU:
        gru_reset_backward(loop, t, top, bottom)
    project(
        loop, rows_at(loop.dsums, t, top, 0), loop.weight, rows_at(loop.dfed, t, top, 0), bottom - top, size,
        direct_width(&loop.cell), kind == GRU,
    )
    for n in range(top, bottom):
        if loop.keep.data:
            add_product(at(loop.dhidden, t, n), at(loop.dfed, t, n), at(loop.keep, t, n), size)
        else:
            add(at(loop.dhidden, t, n), at(loop.dfed, t, n), size)


cdef void all_steps(const TimeLoop* loop, Py_ssize_t top, Py_ssize_t bottom, bint backwards) noexcept nogil:
    cdef Py_ssize_t t
    cdef unsigned state = flush_denormals()  # vanishing gradients pass through them
    for t in range(loop.steps):
        if backwards:
            step_backward(loop, loop.steps - 1 - t, top, bottom)
        else:
            step_forward(loop, t, top, bottom)
    restore_denormals(state)


cdef void run_time_loop(const TimeLoop* loop, bint backwards) noexcept nogil:
    cdef double sums = <double>loop.steps * loop.batch * loop.cell.kind * loop.cell.size
    cdef double work = sums * (ACTIVATION_WORK + loop.cell.size / <double>MULTIPLY_ADDS_PER_WORK)
    cdef int threads = 1 if loop.workspace else min(<Py_ssize_t>threads_for(work), loop.batch), thread
    for thread in prange(threads, num_threads=threads):
        all_steps(loop, loop.batch * thread // threads, loop.batch * (thread + 1) // threads, backwards)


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


cdef int pack_and_run(TimeLoop loop, const real* weight, const real* candidate_weight, bint backwards) except -1 nogil:
    cdef Py_ssize_t size = loop.cell.size, height = direct_width(&loop.cell)
    cdef bint packing = loop.steps * loop.batch > TILE_ROWS
    cdef Py_ssize_t room = packed_size(height, size) if backwards else packed_size(size, height)
    cdef real* memory = scratch(room + packed_size(size, size) if packing else <Py_ssize_t>MATRIX_WORKSPACE)
    loop.workspace = NULL if packing else memory
    loop.weight = operand(weight, height, size, backwards, memory if packing else NULL)
    loop.candidate_weight = operand(candidate_weight, size, size, backwards, memory + room if packing else NULL)
    run_time_loop(&loop, backwards)
    release(memory)
    return 0


cdef Activation read_activation(description, real clip) except *:
    cdef Activation f
    name, gradient, settings, f.from_output = description
    require(len(settings) == find(name).settings)
    f.function, f.gradient, f.clip = find(name).loop, find(gradient).loop, clip
    for i, value in enumerate(settings):
        f.settings[i] = value
    return f


cdef Cell read_cell(form, Py_ssize_t size) except *:
    cdef Cell cell
    gates = form.gates
    require(size > 0 and (gates in ("g", "rzg", "zrg") or (gates[0] == "i" and sorted(gates) == list("fgio"))))
    cell.kind, cell.size, cell.coupled, cell.resets_after = len(gates), size, form.coupled, form.resets_after
    cell.input, cell.forget, cell.output, cell.reset, cell.update, cell.candidate = [
        gates.find(letter) * size for letter in "iforzg"
    ]
    cell.forget_peephole, cell.output_peephole = [gates.replace("g", "").find(letter) * size for letter in "fo"]
    cell.of_gates = read_activation(form.of_gates, form.clip)
    cell.of_candidate = read_activation(form.of_candidate, form.clip)
    cell.of_memory = read_activation(form.of_memory, INF)
    return cell


cdef Steps steps_of(const real[:, :, :] array, Py_ssize_t steps, Py_ssize_t batch, Py_ssize_t width) except *:
    cdef Py_ssize_t item = sizeof(real)
    if array is None:
        return Steps(NULL, 0, 0)
    require(array.shape[0] == steps and array.shape[1] == batch and array.shape[2] == width)
    require(array.strides[2] == item or width == 1)
    return Steps(<real*>&array[0, 0, 0], array.strides[0] // item, array.strides[1] // item)


cdef real* elements(const real[:, ::1] array, Py_ssize_t rows, Py_ssize_t columns) except? NULL:
    """NULL for None."""
    if array is None:
        return NULL
    require(array.shape[0] == rows and array.shape[1] == columns)
    return <real*>&array[0, 0]


cdef Mask mask_of(const unsigned char[:, :] array, Py_ssize_t steps, Py_ssize_t batch) except *:
    if array is None:
        return Mask(NULL, 0, 0)
    require(array.shape[0] == steps and array.shape[1] == batch)
    return Mask(<const char*>&array[0, 0], array.strides[0], array.strides[1])


cdef TimeLoop read_tape(tape) except *:
    cdef TimeLoop loop
    cdef Py_ssize_t steps = tape.sums.shape[0], batch = tape.sums.shape[1], size = tape.hidden.shape[2]
    require(steps > 0 and batch > 0)
    memset(&loop, 0, sizeof(loop))
    loop.cell, loop.steps, loop.batch = read_cell(tape.form, size), steps, batch
    loop.peepholes = elements(tape.peepholes, 3, size)
    if tape.candidate_bias is not None:
        loop.candidate_bias = elements(tape.candidate_bias.reshape(1, -1), 1, size)
    loop.mask = mask_of(tape.is_real, steps, batch)
    loop.sums = steps_of(tape.sums, steps, batch, loop.cell.kind * size)
    loop.gates = steps_of(tape.gates, steps, batch, loop.cell.kind * size)
    loop.hidden = steps_of(tape.hidden, steps + 1, batch, size)
    loop.memory = steps_of(tape.memory, steps + 1, batch, size)
    loop.keep, loop.fed = steps_of(tape.keep, steps, batch, size), steps_of(tape.fed, steps, batch, size)
    loop.extra = steps_of(tape.extra, steps, batch, size)
    require(loop.gates.data and loop.fed.data)
    require((loop.cell.kind == PLAIN or loop.extra.data) and (loop.cell.kind != LSTM or loop.memory.data))
    return loop


cdef int run_tape(TimeLoop loop, tape, bint backwards) except -1:
    cdef const real* weight = elements(tape.weight, direct_width(&loop.cell), loop.cell.size)
    cdef const real* candidate_weight = elements(tape.candidate_weight, loop.cell.size, loop.cell.size)
    require(loop.cell.kind != GRU or (weight and candidate_weight))
    with nogil:
        return pack_and_run(loop, weight, candidate_weight, backwards)


def forward(tape):
    """Fill in a `pylayers.ops._recurrence.Tape`, which holds the input's share of the sums and the first state."""
    run_tape(read_tape(tape), tape, False)


def backward(tape, dy not None, dsums not None, dhidden not None, dmemory, dfed not None):
    """Fill `dsums` and `tape.dextra`, and turn the last state's gradients into the first's. `dfed` is scratch."""
    cdef TimeLoop loop = read_tape(tape)
    cdef Py_ssize_t steps = loop.steps, batch = loop.batch, size = loop.cell.size
    loop.dy, loop.dsums = steps_of(dy, steps, batch, size), steps_of(dsums, steps, batch, loop.cell.kind * size)
    loop.dextra = steps_of(tape.dextra, steps, batch, size)
    loop.dhidden = Steps(elements(dhidden, batch, size), 0, size)
    loop.dmemory = Steps(elements(dmemory, batch, size), 0, size)
    loop.dfed = Steps(elements(dfed, batch, size), 0, size)
    require((loop.cell.kind != LSTM or loop.dmemory.data) and (not loop.cell.resets_after or loop.dextra.data))
    run_tape(loop, tape, True)
