# One step of each cell, forwards and backwards, at time t for sample n or for the samples from `top` to `bottom`.
# The formulas are in the docstrings of pylayers/nn/_recurrent/cells.py. In the backward pass, `dhidden` and `dmemory`
# arrive as the gradients of the new state, and leave as those of the old one apart from the recurrent products.


cdef void activate(const Activation* f, const real* x, real* y, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    cdef real clip = f.clip
    if clip < INF:
        for j in range(count):
            y[j] = clamp(x[j], -clip, clip)
        x = y
    f.function(x, x, x, y, count, f.settings)


cdef void chain(const Activation* f, const real* x, const real* y, real* d, Py_ssize_t count) noexcept nogil:
    """Turn the gradient of y = f(x) into that of x."""
    cdef Py_ssize_t j
    cdef real clip = f.clip
    f.gradient(y if f.from_output else x, d, d, d, count, f.settings)
    if clip < INF:
        for j in range(count):
            d[j] = ZERO if fabs(x[j]) > clip else d[j]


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


cdef void lstm_forward(const TimeLoop* loop, Py_ssize_t t, Py_ssize_t n) noexcept nogil:
    cdef const Cell* cell = &loop.cell
    cdef Py_ssize_t size = cell.size, input = cell.input, forget = cell.forget, candidate = cell.candidate, j
    cdef real* sums = at(loop.sums, t, n)
    cdef real* gates = at(loop.gates, t, n)
    cdef real* before = at(loop.memory, t, n)
    cdef real* after = at(loop.memory, t + 1, n)
    if loop.peepholes:
        add_product(sums + input, loop.peepholes, before, size)
        add_product(sums + forget, loop.peepholes + cell.forget_peephole, before, size)
    activate(&cell.of_gates, sums + input, gates + input, size)
    if cell.coupled:
        for j in range(size):
            gates[forget + j] = ONE - gates[input + j]
    else:
        activate(&cell.of_gates, sums + forget, gates + forget, size)
    activate(&cell.of_candidate, sums + candidate, gates + candidate, size)
    for j in range(size):
        after[j] = gates[forget + j] * before[j] + gates[input + j] * gates[candidate + j]
    if loop.peepholes:
        add_product(sums + cell.output, loop.peepholes + cell.output_peephole, after, size)
    activate(&cell.of_gates, sums + cell.output, gates + cell.output, size)
    activate(&cell.of_memory, after, at(loop.extra, t, n), size)
    set_product(at(loop.hidden, t + 1, n), gates + cell.output, at(loop.extra, t, n), size)


cdef void lstm_backward(const TimeLoop* loop, Py_ssize_t t, Py_ssize_t n) noexcept nogil:
    cdef const Cell* cell = &loop.cell
    cdef Py_ssize_t size = cell.size, input = cell.input, forget = cell.forget, candidate = cell.candidate, j
    cdef real* sums = at(loop.sums, t, n)
    cdef real* gates = at(loop.gates, t, n)
    cdef real* d = at(loop.dsums, t, n)
    cdef real* dh = at(loop.dhidden, t, n)
    cdef real* dc = at(loop.dmemory, t, n)
    set_product(d + cell.output, dh, at(loop.extra, t, n), size)
    chain(&cell.of_gates, sums + cell.output, gates + cell.output, d + cell.output, size)
    set_product(dh, dh, gates + cell.output, size)
    chain(&cell.of_memory, at(loop.memory, t + 1, n), at(loop.extra, t, n), dh, size)
    add(dc, dh, size)
    if loop.peepholes:
        add_product(dc, loop.peepholes + cell.output_peephole, d + cell.output, size)
    set_product(d + input, dc, gates + candidate, size)
    set_product(d + forget, dc, at(loop.memory, t, n), size)
    set_product(d + candidate, dc, gates + input, size)
    if cell.coupled:
        for j in range(size):
            d[input + j] -= d[forget + j]
        clear(d + forget, size)
    else:
        chain(&cell.of_gates, sums + forget, gates + forget, d + forget, size)
    chain(&cell.of_gates, sums + input, gates + input, d + input, size)
    chain(&cell.of_candidate, sums + candidate, gates + candidate, d + candidate, size)
    set_product(dc, dc, gates + forget, size)
    if loop.peepholes:
        add_product(dc, loop.peepholes, d + input, size)
        add_product(dc, loop.peepholes + cell.forget_peephole, d + forget, size)
    clear(dh, size)


cdef void gru_reset(const TimeLoop* loop, Py_ssize_t t, Py_ssize_t top, Py_ssize_t bottom) noexcept nogil:
    """Open the two gates, and add to the candidate's sum what the reset gate lets through."""
    cdef const Cell* cell = &loop.cell
    cdef Py_ssize_t size = cell.size, rows = bottom - top, n
    cdef Matrix extra = rows_at(loop.extra, t, top, 0)
    for n in range(top, bottom):
        activate(&cell.of_gates, at(loop.sums, t, n), at(loop.gates, t, n), 2 * size)
    if not cell.resets_after:
        for n in range(top, bottom):
            set_product(at(loop.extra, t, n), at(loop.gates, t, n) + cell.reset, at(loop.fed, t, n), size)
        project(loop, extra, loop.candidate_weight, rows_at(loop.sums, t, top, cell.candidate), rows, size, size, True)
        return
    project(loop, rows_at(loop.fed, t, top, 0), loop.candidate_weight, extra, rows, size, size, False)
    for n in range(top, bottom):
        if loop.candidate_bias:
            add(at(loop.extra, t, n), loop.candidate_bias, size)
        add_product(at(loop.sums, t, n) + cell.candidate, at(loop.gates, t, n) + cell.reset, at(loop.extra, t, n), size)


cdef void gru_reset_backward(const TimeLoop* loop, Py_ssize_t t, Py_ssize_t top, Py_ssize_t bottom) noexcept nogil:
    """Finish the two gates' `dsums`, and set `dfed` to the candidate's share of it."""
    cdef const Cell* cell = &loop.cell
    cdef Py_ssize_t size = cell.size, rows = bottom - top, n
    cdef Matrix dfed = rows_at(loop.dfed, t, top, 0)
    cdef real* d
    if cell.resets_after:
        for n in range(top, bottom):
            d = at(loop.dsums, t, n)
            set_product(d + cell.reset, d + cell.candidate, at(loop.extra, t, n), size)
            set_product(at(loop.dextra, t, n), d + cell.candidate, at(loop.gates, t, n) + cell.reset, size)
        project(loop, rows_at(loop.dextra, t, top, 0), loop.candidate_weight, dfed, rows, size, size, False)
    else:
        project(loop, rows_at(loop.dsums, t, top, cell.candidate), loop.candidate_weight, dfed, rows, size, size, False)
        for n in range(top, bottom):
            d = at(loop.dfed, t, n)
            set_product(at(loop.dsums, t, n) + cell.reset, d, at(loop.fed, t, n), size)
            set_product(d, d, at(loop.gates, t, n) + cell.reset, size)
    for n in range(top, bottom):
        chain(&cell.of_gates, at(loop.sums, t, n), at(loop.gates, t, n), at(loop.dsums, t, n), 2 * size)


cdef void gru_forward(const TimeLoop* loop, Py_ssize_t t, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t size = loop.cell.size, j
    cdef real* update = at(loop.gates, t, n) + loop.cell.update
    cdef real* candidate = at(loop.gates, t, n) + loop.cell.candidate
    cdef real* before = at(loop.hidden, t, n)
    cdef real* after = at(loop.hidden, t + 1, n)
    activate(&loop.cell.of_candidate, at(loop.sums, t, n) + loop.cell.candidate, candidate, size)
    for j in range(size):
        after[j] = (ONE - update[j]) * candidate[j] + update[j] * before[j]


cdef void gru_backward(const TimeLoop* loop, Py_ssize_t t, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t size = loop.cell.size, j
    cdef real* update = at(loop.gates, t, n) + loop.cell.update
    cdef real* candidate = at(loop.gates, t, n) + loop.cell.candidate
    cdef real* dupdate = at(loop.dsums, t, n) + loop.cell.update
    cdef real* dcandidate = at(loop.dsums, t, n) + loop.cell.candidate
    cdef real* before = at(loop.hidden, t, n)
    cdef real* dh = at(loop.dhidden, t, n)
    for j in range(size):
        dupdate[j] = dh[j] * (before[j] - candidate[j])
    for j in range(size):
        dcandidate[j] = dh[j] * (ONE - update[j])
    chain(&loop.cell.of_candidate, at(loop.sums, t, n) + loop.cell.candidate, candidate, dcandidate, size)
    set_product(dh, dh, update, size)


cdef void plain_backward(const TimeLoop* loop, Py_ssize_t t, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t size = loop.cell.size
    copy(at(loop.dsums, t, n), at(loop.dhidden, t, n), size)
    chain(&loop.cell.of_candidate, at(loop.sums, t, n), at(loop.hidden, t + 1, n), at(loop.dsums, t, n), size)
    clear(at(loop.dhidden, t, n), size)
