# Element-wise steps for integers and booleans, comparisons, and conversions between types.
#
# The target is cut into blocks. An operand whose part of a block lies in one piece is read where it is, and any other
# is first gathered onto the stack. So each function needs just one plain loop for each type, which the compiler
# vectorises. Integers of every width are computed as int64; it narrows that again where the result is the same.

import numpy

from cython cimport floating
from cython.parallel cimport prange
from libc.math cimport fabs, floor
from libc.stdint cimport INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from .tensors cimport Cursor, Walk, next_run, run_length, seek
from .threads cimport task_size, threads_for

cdef enum:
    TYPED_BLOCK_WORDS = 512  # of 8 bytes: three operands and a result then take half of a first-level cache
    TYPED_TARGET = 3  # its place after the operands

cdef enum ElementType:
    BOOLEAN, UINT8, INT8, UINT16, INT16, UINT32, INT32, INT64, FLOAT32, FLOAT64

cdef enum TypedFunction:
    CAST, ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM, POWER, MODULO, REMAINDER
    EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, WHERE, INDICES

# In the order of the two enumerations.
TYPES = "b1", "u1", "i1", "u2", "i2", "u4", "i4", "i8", "f4", "f8"
_FUNCTIONS = (
    "cast", "add", "subtract", "multiply", "divide", "maximum", "minimum", "power", "modulo", "remainder",
    "equal", "not_equal", "less", "less_equal", "where", "indices",
)

ctypedef fused element:
    uint8_t
    int8_t
    uint16_t
    int16_t
    uint32_t
    int32_t
    int64_t
    float
    double

ctypedef fused converted:  # the types that a cast writes. A narrow signed one has the bits of its unsigned twin.
    uint8_t
    uint16_t
    uint32_t
    int32_t
    int64_t
    float
    double

cdef union Wide:
    int64_t whole
    double real


cdef inline void copy_run_of(
    Py_ssize_t size, char* target, Py_ssize_t target_step, const char* source, Py_ssize_t source_step, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint64_t value
    if target_step == 1 and source_step == 0:
        memcpy(&value, source, size)
        for i in range(count):
            memcpy(target + i * size, &value, size)
    else:
        for i in range(count):
            memcpy(target + i * target_step * size, source + i * source_step * size, size)


cdef void copy_run(
    Py_ssize_t size, char* target, Py_ssize_t target_step, const char* source, Py_ssize_t source_step, Py_ssize_t count
) noexcept nogil:
    """Of elements of `size` bytes. With a size that the compiler knows, each is a move and not a call."""
    if target_step == 1 and source_step == 1:
        memcpy(target, source, count * size)
    elif size == 1:
        copy_run_of(1, target, target_step, source, source_step, count)
    elif size == 2:
        copy_run_of(2, target, target_step, source, source_step, count)
    elif size == 4:
        copy_run_of(4, target, target_step, source, source_step, count)
    else:
        copy_run_of(8, target, target_step, source, source_step, count)


cdef inline int64_t truncated(double x) noexcept nogil:
    """x rounded towards 0. For NaN and numbers out of range, which C leaves undefined, it is what x86 gives."""
    return <int64_t>x if fabs(x) < 2.0**63 else INT64_MIN


cdef void convert(const element* x, converted* y, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef element limit
    for i in range(count):
        if element not in floating or converted in floating:
            y[i] = <converted>x[i]
        elif converted is int64_t or converted is uint32_t:
            y[i] = <converted>truncated(x[i])
        else:  # the same in 32 bits, for which there are vector instructions
            limit = 2.0**31
            y[i] = <converted><int32_t>(x[i] if (x[i] > -limit) & (x[i] < limit) else -limit)


cdef void cast(const element* x, char* y, ElementType kind, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if kind == BOOLEAN:
        for i in range(count):
            y[i] = x[i] != 0
    elif kind == UINT8 or kind == INT8:
        convert(x, <uint8_t*>y, count)
    elif kind == UINT16 or kind == INT16:
        convert(x, <uint16_t*>y, count)
    elif kind == UINT32:
        convert(x, <uint32_t*>y, count)
    elif kind == INT32:
        convert(x, <int32_t*>y, count)
    elif kind == INT64:
        convert(x, <int64_t*>y, count)
    elif kind == FLOAT32:
        convert(x, <float*>y, count)
    else:
        convert(x, <double*>y, count)


cdef inline int64_t whole_power(int64_t base, int64_t exponent) noexcept nogil:
    cdef uint64_t result = 1, factor = base
    if exponent < 0:
        return 0 if base != 1 and base != -1 else base if exponent & 1 else 1
    while exponent:
        result, factor, exponent = result * factor if exponent & 1 else result, factor * factor, exponent >> 1
    return <int64_t>result


cdef inline int64_t divided(TypedFunction function, int64_t a, int64_t b) noexcept nogil:
    if b == -1:  # the processor traps if the lowest number is divided by it
        return <int64_t>(0 - <uint64_t>a) if function == DIVIDE else 0
    if function == DIVIDE:
        return a // b
    return a % b + b if function == MODULO and a % b and (a < 0) != (b < 0) else a % b


cdef inline int64_t of_integers(TypedFunction function, int64_t a, int64_t b) noexcept nogil:
    """`function` of two integers. They are cast to unsigned, since C lets only those wrap around."""
    if function == ADD:
        return <int64_t>(<uint64_t>a + <uint64_t>b)
    if function == SUBTRACT:
        return <int64_t>(<uint64_t>a - <uint64_t>b)
    if function == MULTIPLY:
        return <int64_t>(<uint64_t>a * <uint64_t>b)
    if function == MAXIMUM or function == MINIMUM:
        return max(a, b) if function == MAXIMUM else min(a, b)
    if function == POWER:
        return whole_power(a, b)
    return divided(function, a, b)


cdef inline void combine(
    TypedFunction function, const element* a, const element* b, element* y, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        y[i] = <element>of_integers(function, <int64_t>a[i], <int64_t>b[i])


cdef Py_ssize_t calculate(
    TypedFunction function, const element* a, const element* b, element* y, Py_ssize_t count
) noexcept nogil:
    """The quick functions are named as constants, so that each gets a loop of its own."""
    cdef Py_ssize_t i
    if function == ADD:
        combine(ADD, a, b, y, count)
    elif function == SUBTRACT:
        combine(SUBTRACT, a, b, y, count)
    elif function == MULTIPLY:
        combine(MULTIPLY, a, b, y, count)
    elif function == MAXIMUM:
        for i in range(count):
            y[i] = max(a[i], b[i])
    elif function == MINIMUM:
        for i in range(count):
            y[i] = min(a[i], b[i])
    else:
        for i in range(count):
            if not b[i] and function != POWER:
                return i
            y[i] = <element>of_integers(function, <int64_t>a[i], <int64_t>b[i])
    return count


cdef void compare(TypedFunction function, const element* a, const element* b, char* y, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if function == EQUAL:
        for i in range(count):
            y[i] = a[i] == b[i]
    elif function == NOT_EQUAL:
        for i in range(count):
            y[i] = a[i] != b[i]
    elif function == LESS:
        for i in range(count):
            y[i] = a[i] < b[i]
    else:
        for i in range(count):
            y[i] = a[i] <= b[i]


cdef void choose(
    const char* condition, const element* a, const element* b, element* y, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if element in floating:  # which a chain usually does
            y[i] = a[i] if condition[i] else b[i]
        else:  # by bits, since a branch would often be mispredicted
            y[i] = b[i] ^ ((a[i] ^ b[i]) & -<element>(condition[i] != 0))


cdef Py_ssize_t as_indices(const element* x, int64_t first, int64_t end, int64_t* y, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef int64_t index
    for i in range(count):
        if element in floating:
            index = truncated(x[i]) if x[i] == floor(x[i]) else INT64_MIN
        else:
            index = x[i]
        if not first <= index < end:
            return i
        y[i] = index - first
    return count


cdef Py_ssize_t apply_typed(Typed step, const element* a, char** blocks, Py_ssize_t count) noexcept nogil:
    """`a` is the first operand that is no condition. Return how many elements precede the first that is refused."""
    cdef char* y = blocks[TYPED_TARGET]
    if step.function == CAST:
        cast(a, y, step.kinds[TYPED_TARGET], count)
    elif step.function == INDICES:
        return as_indices(a, step.first, step.first + step.count, <int64_t*>y, count)
    elif step.function == WHERE:
        choose(blocks[0], a, <element*>blocks[2], <element*>y, count)
    elif step.function >= EQUAL:
        compare(step.function, a, <element*>blocks[1], y, count)
    elif element not in floating:
        return calculate(step.function, a, <element*>blocks[1], <element*>y, count)
    return count


@cython.final
cdef class Typed(Step):
    """One of `_FUNCTIONS` on operands that broadcast to `target`. "indices" takes `first` and `count`."""

    cdef TypedFunction function
    cdef int operands
    cdef Py_ssize_t size, block, first, count
    cdef Walk walks[TYPED_TARGET + 1]
    cdef ElementType kinds[TYPED_TARGET + 1]
    cdef Py_ssize_t itemsizes[TYPED_TARGET + 1]

    def __init__(self, str function, list operands not None, Tensor target not None, first=0, count=0):
        cdef Tensor tensor
        cdef Py_ssize_t room = sizeof(Wide) * TYPED_BLOCK_WORDS
        cdef int i
        self.function, self.operands = _FUNCTIONS.index(function), len(operands)
        self.size, self.block, self.first, self.count = target.size, room, first, count
        for i, tensor in [*enumerate(operands[:TYPED_TARGET]), (TYPED_TARGET, target)]:
            tensor.walk(&self.walks[i], target)
            self.kinds[i] = TYPES.index(tensor.dtype.str[1:])  # without the byte order
            self.itemsizes[i] = tensor.dtype.itemsize
            self.block = min(self.block, room // self.itemsizes[i])

    cdef char* in_place(self, int tensor, char** buffers, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        """Where these elements of a tensor are, if they lie in one piece."""
        cdef const Walk* walk = &self.walks[tensor]
        cdef Cursor cursor
        seek(walk, &cursor, start)
        if walk.steps[0] != 1 or run_length(walk, &cursor, count) < count:
            return NULL
        return locate(walk.start, buffers) + cursor.at * self.itemsizes[tensor]

    cdef void move(self, int tensor, char** buffers, Py_ssize_t start, Py_ssize_t count, char* block) noexcept nogil:
        """From an operand to `block`, or from `block` to the target."""
        cdef const Walk* walk = &self.walks[tensor]
        cdef char* data = locate(walk.start, buffers)
        cdef Py_ssize_t size = self.itemsizes[tensor], run
        cdef Cursor cursor
        seek(walk, &cursor, start)
        while count:
            run = run_length(walk, &cursor, count)
            if tensor == TYPED_TARGET:
                copy_run(size, data + cursor.at * size, walk.steps[0], block, 1, run)
            else:
                copy_run(size, block, 1, data + cursor.at * size, walk.steps[0], run)
            block, count = block + run * size, count - run
            next_run(walk, &cursor)

    cdef Py_ssize_t apply(self, char** blocks, Py_ssize_t count) noexcept nogil:
        cdef int first = 1 if self.function == WHERE else 0
        cdef ElementType kind = self.kinds[first]
        if kind == BOOLEAN or kind == UINT8:
            return apply_typed(self, <uint8_t*>blocks[first], blocks, count)
        if kind == INT8:
            return apply_typed(self, <int8_t*>blocks[first], blocks, count)
        if kind == UINT16:
            return apply_typed(self, <uint16_t*>blocks[first], blocks, count)
        if kind == INT16:
            return apply_typed(self, <int16_t*>blocks[first], blocks, count)
        if kind == UINT32:
            return apply_typed(self, <uint32_t*>blocks[first], blocks, count)
        if kind == INT32:
            return apply_typed(self, <int32_t*>blocks[first], blocks, count)
        if kind == INT64:
            return apply_typed(self, <int64_t*>blocks[first], blocks, count)
        if kind == FLOAT32:
            return apply_typed(self, <float*>blocks[first], blocks, count)
        return apply_typed(self, <double*>blocks[first], blocks, count)

    cdef Py_ssize_t run_block(self, char** buffers, Py_ssize_t start) noexcept nogil:
        """Compute the block at `start`. Return 1 if an element is refused."""
        cdef Wide stack[TYPED_TARGET + 1][TYPED_BLOCK_WORDS]
        cdef char* blocks[TYPED_TARGET + 1]
        cdef Py_ssize_t count = min(self.block, self.size - start), done
        cdef char* target = self.in_place(TYPED_TARGET, buffers, start, count)
        cdef int i
        for i in range(self.operands):
            blocks[i] = self.in_place(i, buffers, start, count)
            if not blocks[i]:
                blocks[i] = <char*>stack[i]
                self.move(i, buffers, start, count, blocks[i])
        blocks[TYPED_TARGET] = target if target else <char*>stack[TYPED_TARGET]
        done = self.apply(blocks, count)
        if done < count:
            return start + done
        if not target:
            self.move(TYPED_TARGET, buffers, start, count, blocks[TYPED_TARGET])
        return self.size

    cdef int refuse(self, char** buffers) except -1 with gil:
        cdef Wide culprit
        if self.function != INDICES:
            raise ValueError("an integer is divided by zero")
        position = min([self.run_block(buffers, start) for start in range(0, self.size, self.block)])
        self.move(0, buffers, position, 1, <char*>&culprit)
        given = numpy.frombuffer((<char*>&culprit)[:self.itemsizes[0]], TYPES[self.kinds[0]])[0]
        raise ValueError(f"expected whole numbers from {self.first} to {self.first + self.count - 1}, got {given}")

    cdef int run(self, char** buffers) except -1 nogil:
        cdef Py_ssize_t start, refused = 0
        if self.size <= self.block:
            refused = self.run_block(buffers, 0) < self.size
        else:
            for start in prange(0, self.size, self.block, schedule="static", num_threads=threads_for(self.size)):
                refused += self.run_block(buffers, start) < self.size
        return self.refuse(buffers) if refused else 0
