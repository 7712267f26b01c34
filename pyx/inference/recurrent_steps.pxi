# The time loop of a recurrent cell, after the product with its input.

from .matrix cimport PANEL
from .recurrent cimport GRU, LSTM, Mask, Steps, TimeLoop, direct_width, read_cell, run_time_loop


cdef Steps batch_first(Tensor x, tuple shape) except *:
    """Without the address, which each run finds anew."""
    require(x.shape == shape and <size_t>x.dtype.itemsize == sizeof(real) and (x.steps[2] == 1 or x.sizes[2] == 1))
    return Steps(NULL, x.steps[1], x.steps[0])


@cython.final
cdef class Recur(Step):
    """`sums` and `y` are (batch, steps, features), and `mask` is None or booleans of (batch, steps).

    `state` holds the first state, and is overwritten with the last. `weights` are from `pack_weight`.
    """

    cdef TimeLoop loop
    cdef Address sums, y, mask, hidden, memory, weight, candidate_weight, candidate_bias, peepholes

    def __init__(
        self, form, Tensor sums not None, Tensor y not None, Tensor mask, list state, list weights,
        Tensor candidate_bias, Tensor peepholes
    ):
        cdef TimeLoop* loop = &self.loop
        batch, steps, size = y.shape
        loop.cell, loop.steps, loop.batch = read_cell(form, size), steps, batch
        require(batch > 0 and len(state) == 1 + (loop.cell.kind == LSTM))
        require(len(weights) == 1 + (loop.cell.kind == GRU))
        loop.given, self.sums = batch_first(sums, (batch, steps, loop.cell.kind * size)), sums.start
        loop.y, self.y, self.mask = batch_first(y, y.shape), y.start, NOWHERE
        if mask is not None:
            require(mask.shape == (batch, steps) and mask.dtype.kind == "b")
            loop.mask, self.mask = Mask(NULL, mask.steps[1], mask.steps[0]), mask.start
        self.hidden, self.memory = block_of(state[0], batch * size), block_of(state[len(state) - 1], batch * size)
        self.weight = block_of(weights[0], packed_size(size, direct_width(&loop.cell)))
        self.candidate_weight = block_of(weights[1] if len(weights) > 1 else None, packed_size(size, size))
        self.candidate_bias, self.peepholes = block_of(candidate_bias, size), block_of(peepholes, 3 * size)

    cdef int run(self, char** buffers) except -1 nogil:
        cdef TimeLoop loop = self.loop
        cdef Py_ssize_t size = loop.cell.size, width = loop.cell.kind * size
        cdef Py_ssize_t row = round_up(width + size, PANEL)  # whole cache lines, so that no two threads share one
        cdef real* memory = scratch(loop.batch * row)
        loop.given.data, loop.y.data = floats(self.sums, buffers), floats(self.y, buffers)
        loop.mask.data = locate(self.mask, buffers)
        loop.sums = loop.gates = Steps(memory, 0, row)
        loop.extra = Steps(memory + width, 0, row)
        loop.hidden = loop.fed = Steps(floats(self.hidden, buffers), 0, size)
        loop.memory = Steps(floats(self.memory, buffers), 0, size)
        loop.weight = packed(floats(self.weight, buffers), size)
        loop.candidate_weight = packed(floats(self.candidate_weight, buffers), size)
        loop.candidate_bias, loop.peepholes = floats(self.candidate_bias, buffers), floats(self.peepholes, buffers)
        run_time_loop(&loop, False)
        release(memory)
        return 0
