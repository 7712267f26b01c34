# Any number of scalar functions in one pass over memory.
#
# The target is cut into blocks that stay in the first-level cache. For each block, every input is found where it lies
# or gathered into a *register*, and then each link runs its vectorised loop from registers to a register. For
# x * sigmoid(x + b), the inputs x and b are registers 0 and 1, and the links are 2 = add(0, 1), 2 = sigmoid(2) and
# 2 = multiply(0, 2). The last link writes straight to the target.

cdef enum:
    CHAIN_BLOCK = 1024  # elements: eight registers of float32 fill a first-level cache of 32 KiB
    REGISTER_LIMIT = 32
    ACTIVATION_LINKS = 10
    ACTIVATION_SCRATCH = 1024  # elements on the stack, for all the registers of an activation

MAX_REGISTERS = REGISTER_LIMIT

cdef struct Link:
    Scalar scalar
    int operands[MAX_OPERANDS]
    int target


cdef int read_links(Link* target, links, int inputs) except -1:
    """From (function, settings, operands' registers, result's register) for each. Return the number of registers."""
    cdef int registers = inputs, i, k
    for i, (name, settings, operands, result) in enumerate(links):
        read_scalar(&target[i].scalar, name, settings, len(operands))
        require(inputs <= result <= registers and max(operands) < registers)
        for k in range(MAX_OPERANDS):
            target[i].operands[k] = operands[min(k, len(operands) - 1)]
        target[i].target, registers = result, max(registers, result + 1)
    return registers


cdef inline void run_link(const Link* link, real** registers, real* result, Py_ssize_t count) noexcept nogil:
    link.scalar.loop(
        registers[link.operands[0]], registers[link.operands[1]], registers[link.operands[2]], result, count,
        link.scalar.settings,
    )


cdef struct Activation:  # a chain of one input, which a product applies to its result in place
    Link links[ACTIVATION_LINKS]
    int link_count, registers


cdef void activate(
    const real* x, const real* _b, const real* _c, real* y, Py_ssize_t size, const real* settings
) noexcept nogil:
    """To a kernel this is one more scalar loop. Its `settings` are really an Activation."""
    cdef const Activation* chain = <const Activation*>settings
    cdef real memory[ACTIVATION_SCRATCH]
    cdef real* registers[ACTIVATION_LINKS + 1]
    cdef Py_ssize_t block = ACTIVATION_SCRATCH // (chain.registers - 1) // LANES * LANES, start, count
    cdef int last = chain.link_count - 1, i
    for i in range(1, chain.registers):
        registers[i] = memory + (i - 1) * block
    for start from 0 <= start < size by block:
        registers[0], count = <real*>x + start, min(block, size - start)
        for i in range(last):
            run_link(&chain.links[i], registers, registers[chain.links[i].target], count)
        run_link(&chain.links[last], registers, y + start, count)


cdef inline bint is_one_run(const Walk* walk, const Cursor* cursor, Py_ssize_t count) noexcept nogil:
    return walk.steps[0] == 1 and run_length(walk, cursor, count) == count


cdef inline void copy_run(
    real* target, Py_ssize_t target_step, const real* source, Py_ssize_t source_step, Py_ssize_t count
) noexcept nogil:
    """A strided copy. The common strides have loops of their own, which the compiler vectorises."""
    cdef Py_ssize_t i
    cdef real value = source[0]
    if target_step == 1 and source_step == 0:
        for i in range(count):
            target[i] = value
    elif target_step == 1 and source_step == 1:
        for i in range(count):
            target[i] = source[i]
    else:
        for i in range(count):
            target[i * target_step] = source[i * source_step]


cdef void gather(const real* data, const Walk* walk, Cursor* cursor, Py_ssize_t count, real* block) noexcept nogil:
    cdef Py_ssize_t run
    while count:
        run = run_length(walk, cursor, count)
        copy_run(block, 1, data + cursor.at, walk.steps[0], run)
        block, count = block + run, count - run
        next_run(walk, cursor)


cdef void scatter(real* data, const Walk* walk, Cursor* cursor, Py_ssize_t count, const real* block) noexcept nogil:
    cdef Py_ssize_t run
    while count:
        run = run_length(walk, cursor, count)
        copy_run(data + cursor.at, walk.steps[0], block, 1, run)
        block, count = block + run, count - run
        next_run(walk, cursor)


cdef Py_ssize_t period_of(const Walk* walk) noexcept nogil:
    """After how many elements a broadcast input repeats, as a bias for each channel does."""
    cdef Py_ssize_t period = 1, elements = 1
    cdef int axis
    for axis in range(walk.rank):
        elements *= walk.sizes[axis]
        if walk.steps[axis]:
            period = elements
    return period


@cython.final
cdef class Chain(Step):
    """Computes its links, block by block. Without any, it copies its one input."""

    cdef Walk* inputs
    cdef Link* links
    cdef Walk target
    cdef int input_count, link_count, registers
    cdef Py_ssize_t size, block

    def __init__(self, list inputs not None, links, Tensor target not None):
        cdef Tensor tensor
        cdef Py_ssize_t period = 1
        cdef int i
        self.input_count, self.link_count, self.size = len(inputs), len(links), target.size
        self.inputs, self.links = <Walk*>acquire(len(inputs), sizeof(Walk)), <Link*>acquire(len(links), sizeof(Link))
        require(target.dtype.itemsize == sizeof(real) and len(inputs) > 0)
        target.walk(&self.target, target)
        for i, tensor in enumerate(inputs):
            require(tensor.dtype == target.dtype)
            tensor.walk(&self.inputs[i], target)
            if period < period_of(&self.inputs[i]) <= 2 * CHAIN_BLOCK:
                period = period_of(&self.inputs[i])
        self.block = max(1, CHAIN_BLOCK // period) * period  # so that a repeating input is gathered only once
        self.registers = read_links(self.links, links, self.input_count)
        require(self.registers <= REGISTER_LIMIT)

    def __dealloc__(self):
        release(self.inputs)
        release(self.links)

    cdef void run_blocks(self, char** buffers, real* memory, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef real* registers[REGISTER_LIMIT]
        cdef real* y = floats(self.target.start, buffers)
        cdef real* result
        cdef const Link* link
        cdef const Walk* walk
        cdef Cursor cursor
        cdef Py_ssize_t start, count
        cdef int i
        for i in range(self.registers):
            registers[i] = memory + i * self.block
        for start from first <= start < end by self.block:
            count = min(self.block, end - start)
            for i in range(self.input_count):
                walk = &self.inputs[i]
                if start > first and self.block % period_of(walk) == 0:
                    continue
                seek(walk, &cursor, start)
                if is_one_run(walk, &cursor, count):
                    registers[i] = floats(walk.start, buffers) + cursor.at
                else:
                    registers[i] = memory + i * self.block
                    gather(floats(walk.start, buffers), walk, &cursor, count, registers[i])
            seek(&self.target, &cursor, start)
            result = registers[0]
            for i in range(self.link_count):
                link = &self.links[i]
                result = registers[link.target]
                if i == self.link_count - 1 and is_one_run(&self.target, &cursor, count):
                    result = y + cursor.at
                run_link(link, registers, result, count)
            if result != y + cursor.at:
                scatter(y, &self.target, &cursor, count, result)

    cdef int run(self, char** buffers) except -1 nogil:
        cdef Py_ssize_t blocks = ceil_div(self.size, self.block), room = self.registers * self.block
        cdef int threads = min(threads_for(<double>self.size * max(self.link_count, 1)), blocks), thread
        cdef real* memory = scratch(threads * room)
        if threads == 1:
            self.run_blocks(buffers, memory, 0, self.size)
        else:
            for thread in prange(threads, num_threads=threads):
                self.run_blocks(
                    buffers, memory + thread * room, blocks * thread // threads * self.block,
                    min(self.size, blocks * (thread + 1) // threads * self.block),
                )
        release(memory)
        return 0
