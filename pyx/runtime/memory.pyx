"""The pool that results and scratch space come from: touching fresh pages costs more than most layers' arithmetic.

A block returns to the pool when the last view of its array dies. Idle blocks are kept in one list per size class,
and the longest idle are freed whenever the pool would otherwise pass one of its two bounds.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.ref cimport Py_INCREF

cnp.import_array()

cdef extern from "pages.h" nogil:
    enum: CACHING
    void* allocate_pages(size_t size)
    void free_pages(void* memory, size_t size)
    void discard_pages(void* memory, size_t size)
    void lock_pool()
    void unlock_pool()
    int pthread_atfork(void (*before)() noexcept, void (*parent)() noexcept, void (*child)() noexcept)
    int leading_zeros "__builtin_clzll"(unsigned long long x)
    bint multiplication_overflows "__builtin_mul_overflow"(Py_ssize_t a, Py_ssize_t b, Py_ssize_t* product)

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        type subtype, cnp.dtype dtype, int rank, const cnp.npy_intp* shape, cnp.npy_intp* strides, void* data,
        int flags, void* parent
    )

cdef enum:
    HEADER = 64  # the size of a cache line, so that what follows is aligned
    STEPS = 8  # size classes per doubling
    CLASSES = 64 * STEPS
    # How many classes too large an idle block may be. A result may take twice its size, and scratch, which is soon
    # given back, four times.
    RESULT_CLASSES = STEPS
    SCRATCH_CLASSES = 2 * STEPS
    SMALLEST_BLOCK = 512  # its classes are then whole cache lines apart
    IDLE_LIMIT = 1 << 30  # the most that the pool caches
    SLACK = 8 << 20  # the pool holds at most this plus a quarter more than was ever in use at once

cdef struct Block:
    size_t size  # without the header, so that the usual powers of two fill their class exactly
    size_t idle_since
    int size_class
    Block* newer
    Block* older

cdef Block* newest[CLASSES]
cdef Block* oldest[CLASSES]
cdef size_t used = 0, idle = 0, peak = 0, clock = 0


cdef int class_of(size_t* size) noexcept nogil:
    """Round `size` up to its class, which keeps its four leading bits, and return the number of that class."""
    cdef int shift = 60 - leading_zeros(max(size[0], <size_t>SMALLEST_BLOCK) - 1)
    cdef size_t steps = ((max(size[0], <size_t>SMALLEST_BLOCK) - 1) >> shift) + 1
    size[0] = steps << shift
    return shift * STEPS + <int>steps - STEPS


cdef Block* take_out(Block* block) noexcept nogil:
    global idle
    if block.newer:
        block.newer.older = block.older
    else:
        newest[block.size_class] = block.older
    if block.older:
        block.older.newer = block.newer
    else:
        oldest[block.size_class] = block.newer
    idle -= block.size
    return block


cdef void shrink_to(size_t limit) noexcept nogil:
    cdef Block* victim
    cdef int i
    while idle > limit:
        victim = NULL
        for i in range(CLASSES):
            if oldest[i] and (not victim or oldest[i].idle_since < victim.idle_since):
                victim = oldest[i]
        take_out(victim)
        free_pages(victim, HEADER + victim.size)


cdef Block* take(size_t size, int larger_classes) noexcept nogil:
    global used, peak
    cdef int size_class = class_of(&size) if CACHING else 0, i
    cdef Block* block = NULL
    cdef size_t highest = max(peak, used + size)
    for i in range(size_class, min(size_class + larger_classes + 1, <int>CLASSES)):
        if newest[i]:
            block = take_out(newest[i])
            break
    if not block:
        shrink_to(highest + highest // 4 + SLACK - used - size)
        block = <Block*>allocate_pages(HEADER + size)
        if not block:
            shrink_to(0)
            block = <Block*>allocate_pages(HEADER + size)
        if not block:
            return NULL
        block.size, block.size_class = size, size_class
    used += block.size
    peak = max(peak, used)
    return block


cdef void* acquire(Py_ssize_t count, Py_ssize_t item_size) except NULL nogil:
    """Scratch memory aligned to a cache line, until `release`."""
    return acquire_within(count, item_size, SCRATCH_CLASSES)


cdef void* acquire_within(Py_ssize_t count, Py_ssize_t item_size, int larger_classes) except NULL nogil:
    cdef Py_ssize_t size
    cdef Block* block = NULL
    if not multiplication_overflows(count, item_size, &size) and 0 <= size < (<Py_ssize_t>1) << 56:
        lock_pool()
        block = take(size, larger_classes)
        unlock_pool()
    if not block:
        with gil:
            raise MemoryError(f"cannot allocate {<double>count * item_size / 2**20:,.0f} MiB")
    return <char*>block + HEADER


cdef void release(void* memory) noexcept nogil:
    global used, idle, clock
    if not memory:
        return
    cdef Block* block = <Block*>(<char*>memory - HEADER)
    lock_pool()
    used -= block.size
    if CACHING and block.size <= IDLE_LIMIT:
        clock += 1
        idle += block.size
        block.idle_since, block.newer, block.older = clock, NULL, newest[block.size_class]
        if block.older:
            block.older.newer = block
        else:
            oldest[block.size_class] = block
        newest[block.size_class] = block
        shrink_to(IDLE_LIMIT)
    else:
        free_pages(block, HEADER + block.size)
    unlock_pool()


@cython.final
@cython.internal
@cython.freelist(32)
cdef class Lease:
    """The base of an array from the pool."""

    cdef void* memory
    cdef Py_ssize_t size

    def __getbuffer__(self, Py_buffer* view, int flags):
        # NumPy asks this before it makes a read-only array writeable again.
        PyBuffer_FillInfo(view, self, self.memory, self.size, False, flags)

    def __dealloc__(self):
        release(self.memory)


cdef cnp.ndarray new_array(int rank, const cnp.npy_intp* shape, const int* order, int type_number):
    """An uninitialised array. `order` lists its axes from the innermost out; NULL is C order."""
    cdef cnp.dtype dtype = cnp.PyArray_DescrFromType(type_number)
    cdef cnp.npy_intp strides[64]
    cdef Py_ssize_t step = dtype.itemsize
    cdef bint is_empty = False
    cdef int i, axis
    for i in range(rank):
        axis = order[i] if order else rank - 1 - i
        if shape[axis] < 0:
            raise ValueError(f"a size of {shape[axis]} is negative")
        is_empty |= shape[axis] == 0
        strides[axis] = step
        if multiplication_overflows(step, max(shape[axis], 1), &step):
            raise MemoryError("cannot allocate an array larger than the address space")
    cdef Lease lease = Lease.__new__(Lease)
    lease.size = 0 if is_empty else step
    lease.memory = acquire_within(lease.size, 1, RESULT_CLASSES)
    Py_INCREF(dtype)  # NumPy takes over this reference
    array = PyArray_NewFromDescr(cnp.ndarray, dtype, rank, shape, strides, lease.memory, cnp.NPY_ARRAY_WRITEABLE, NULL)
    cnp.set_array_base(array, lease)
    return array


def is_pooled(array):
    """Whether the memory of an array, which may be a view, is from the pool."""
    while isinstance(array, cnp.ndarray):
        array = array.base
    return isinstance(array, Lease)


def release_idle():
    global peak
    lock_pool()
    shrink_to(0)
    peak = used
    unlock_pool()


def discard(cnp.ndarray array not None):
    """Give the whole pages inside a dense array back to the system. Its contents are unspecified until written."""
    by_stride = sorted(range(array.ndim), key=(<object>array).strides.__getitem__)
    if not cnp.PyArray_IS_F_CONTIGUOUS(array.transpose(by_stride)) or array.dtype.hasobject:
        raise ValueError("expected a dense array of numbers")
    if not cnp.PyArray_ISWRITEABLE(array):
        raise ValueError("expected an array that can be written, got a read-only one")
    discard_pages(cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array))


def usage():
    return used, idle


# A forked child must not inherit a lock that some other thread held.
pthread_atfork(lock_pool, unlock_pool, unlock_pool)
