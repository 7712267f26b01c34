from .loops cimport MAX_SETTINGS, Loop
from .matrix cimport Matrix
from .simd cimport real

cdef enum:  # a cell is known by its number of gates
    PLAIN = 1
    GRU = 3
    LSTM = 4

cdef struct Activation:
    Loop function, gradient
    bint from_output  # whether the gradient is computed from the output, and not from the input
    real settings[MAX_SETTINGS]
    real clip  # the input is first brought within this distance of 0; infinity for none

cdef struct Cell:  # a `CellForm` of ops/_recurrence.py
    Py_ssize_t kind, size
    Py_ssize_t input, forget, output, reset, update, candidate  # where each gate starts in a row of sums
    Py_ssize_t forget_peephole, output_peephole  # where they start; the input gate's is first
    Activation of_gates, of_candidate, of_memory
    bint coupled, resets_after

# A view of (steps, batch, features), with contiguous features. A history that nobody needs has a `step` of 0.
cdef struct Steps:
    real* data  # NULL for none
    Py_ssize_t step, sample_step

cdef struct Mask:  # booleans of (steps, batch), false at padding
    const char* data  # NULL for none
    Py_ssize_t step, sample_step

cdef struct TimeLoop:
    Cell cell
    Py_ssize_t steps, batch
    Matrix weight, candidate_weight  # as right operands; the second is a GRU's
    real* workspace  # only where the weights are used too seldom to be packed
    const real* peepholes
    const real* candidate_bias
    Mask mask
    Steps given  # the input's share of the sums, unless `sums` holds it to begin with
    Steps keep  # dropout's factors for the hidden state
    Steps fed  # the hidden state after dropout
    Steps sums
    Steps gates  # the activated sums; the same memory unless a gradient needs both
    Steps hidden, memory  # the states, from the first to the last, so with one step more. The second is an LSTM's.
    Steps extra  # an LSTM's activated memory. In a GRU, what the reset gate has let through, or is about to.
    Steps y  # a copy of the hidden states with zeros at padding, if that is wanted
    Steps dy, dsums, dextra
    Steps dhidden, dmemory, dfed  # with no history


cdef Cell read_cell(form, Py_ssize_t size) except *
cdef Py_ssize_t direct_width(const Cell* cell) noexcept nogil
cdef void run_time_loop(const TimeLoop* loop, bint backwards) noexcept nogil
