# Element-wise steps for integers and booleans, comparisons, and conversions between types.
#
# Operands are widened a block at a time to int64 or to double, so one loop for each function serves every type. That is
# slower than the float kernels, but models use these steps on indices and masks, which are small.

from cython.parallel cimport prange
from libc.math cimport fabs, floor
from libc.stdint cimport INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from .tensors cimport Cursor, Walk, next_run, run_length, seek
from .threads cimport threads_for

cdef enum:
    TYPED_BLOCK = 256  # elements: four blocks of 8-byte numbers take 8 KiB of a thread's stack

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

cdef union Wide:
    int64_t whole
    double real


cdef void move(element* data, const Walk* walk, Py_ssize_t start, Py_ssize_t count, Wide* block, bint storing) noexcept nogil:
    cdef Cursor cursor
    cdef Py_ssize_t run, step = walk.steps[0], i
    cdef element* first
    seek(walk, &cursor, start)
    while count:
        run, first = run_length(walk, &cursor, count), data + cursor.at
        if element is float or element is double:
            if storing:
                for i in range(run):
                    first[i * step] = <element>block[i].real
            else:
                for i in range(run):
                    block[i].real = first[i * step]
        elif storing:
            for i in range(run):
                first[i * step] = <element>block[i].whole
        else:
            for i in range(run):
                block[i].whole = first[i * step]
        block, count = block + run, count - run
        next_run(walk, &cursor)


cdef void move_block(
    ElementType kind, const Walk* walk, char** buffers, Py_ssize_t start, Py_ssize_t count, Wide* block, bint storing
) noexcept nogil:
    """Load `count` elements of a tensor into `block`, or with `storing` store them."""
    cdef char* data = locate(walk.start, buffers)
    if kind == BOOLEAN or kind == UINT8:
        move(<uint8_t*>data, walk, start, count, block, storing)
    elif kind == INT8:
        move(<int8_t*>data, walk, start, count, block, storing)
    elif kind == UINT16:
        move(<uint16_t*>data, walk, start, count, block, storing)
    elif kind == INT16:
        move(<int16_t*>data, walk, start, count, block, storing)
    elif kind == UINT32:
        move(<uint32_t*>data, walk, start, count, block, storing)
    elif kind == INT32:
        move(<int32_t*>data, walk, start, count, block, storing)
    elif kind == INT64:
        move(<int64_t*>data, walk, start, count, block, storing)
    elif kind == FLOAT32:
        move(<float*>data, walk, start, count, block, storing)
    else:
        move(<double*>data, walk, start, count, block, storing)


cdef inline int64_t truncated(double x) noexcept nogil:
    """What x86 gives for NaN and for numbers out of range, which C leaves undefined."""
    return <int64_t>x if fabs(x) < 2.0**63 else INT64_MIN


cdef void convert(Wide* block, Py_ssize_t count, ElementType source, ElementType target) noexcept nogil:
    cdef Py_ssize_t i
    if source >= FLOAT32 and target < FLOAT32:
        for i in range(count):
            block[i].whole = block[i].real != 0 if target == BOOLEAN else truncated(block[i].real)
    elif source < FLOAT32 and target >= FLOAT32:
        for i in range(count):
            block[i].real = <double>block[i].whole
    elif target == BOOLEAN:
        for i in range(count):
            block[i].whole = block[i].whole != 0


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
    """Overflow wraps around, which C promises for unsigned numbers alone."""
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
    if function >= EQUAL:
        return a == b if function == EQUAL else a != b if function == NOT_EQUAL else a < b if function == LESS else a <= b
    return divided(function, a, b)


cdef inline bint compared(TypedFunction function, double a, double b) noexcept nogil:
    return a == b if function == EQUAL else a != b if function == NOT_EQUAL else a < b if function == LESS else a <= b


@cython.final
cdef class Typed(Step):
    """One of `_FUNCTIONS` on operands that broadcast to `target`. "indices" takes `first` and `count`."""

    cdef TypedFunction function
    cdef int operands
    cdef Py_ssize_t size, first, count
    cdef Walk walks[4]  # the target's is the last
    cdef ElementType kinds[4]

    def __init__(self, str function, list operands not None, Tensor target not None, first=0, count=0):
        cdef Tensor tensor
        self.function, self.operands = _FUNCTIONS.index(function), len(operands)
        self.size, self.first, self.count = target.size, first, count
        for i, tensor in [*enumerate(operands[:3]), (3, target)]:
            tensor.walk(&self.walks[<int>i], target)
            self.kinds[<int>i] = TYPES.index(tensor.dtype.str[1:])  # without the byte order

    cdef int run_block(self, char** buffers, Py_ssize_t start) noexcept nogil:
        """Return 1 if an element is refused."""
        cdef Wide blocks[3][TYPED_BLOCK]
        cdef Wide* a = blocks[0]
        cdef Wide* b = blocks[1]
        cdef Py_ssize_t count = min(<Py_ssize_t>TYPED_BLOCK, self.size - start), i
        cdef TypedFunction function = self.function
        cdef bint is_real = self.kinds[0] >= FLOAT32
        for i in range(self.operands):
            move_block(self.kinds[i], &self.walks[i], buffers, start, count, blocks[i], False)
        if function == CAST:
            convert(a, count, self.kinds[0], self.kinds[3])
        elif function == WHERE:
            for i in range(count):
                a[i] = b[i] if a[i].whole else blocks[2][i]
        elif function == INDICES:
            for i in range(count):
                if is_real:
                    a[i].whole = truncated(a[i].real) if a[i].real == floor(a[i].real) else INT64_MIN
                if not self.first <= a[i].whole < self.first + self.count:
                    return 1
                a[i].whole -= self.first
        elif is_real:
            for i in range(count):
                a[i].whole = compared(function, a[i].real, b[i].real)
        else:
            for i in range(count):
                if not b[i].whole and function in (DIVIDE, MODULO, REMAINDER):
                    return 1
                a[i].whole = of_integers(function, a[i].whole, b[i].whole)
        move_block(self.kinds[3], &self.walks[3], buffers, start, count, a, True)
        return 0

    cdef int run(self, char** buffers) except -1 nogil:
        cdef Py_ssize_t start, refused = 0
        for start in prange(0, self.size, TYPED_BLOCK, schedule="static", num_threads=threads_for(4 * self.size)):
            refused += self.run_block(buffers, start)
        if refused:
            raise ValueError("an index is out of range" if self.function == INDICES else "an integer is divided by zero")
        return 0
