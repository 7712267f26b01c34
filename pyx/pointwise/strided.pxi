# Reading and writing arrays of any strides, in runs.
#
# A Walk is the way through one array in the output's memory order. Adjoining axes are merged, so a contiguous array is
# one long run, and a row broadcast down a matrix is a run of step 1 inside an axis of step 0. An `index` holds the
# position along each of the walk's axes, and `at` is that position's offset from the array's first element.

cdef enum:
    LONG_RUN = 128  # from this length on, calling the loop for each run is cheaper than copying runs together

cdef struct Walk:
    real* data
    int rank
    Py_ssize_t sizes[MAX_RANK]  # the innermost axis first
    Py_ssize_t steps[MAX_RANK]


cdef int plan_walk(Walk* walk, cnp.ndarray array, cnp.ndarray whole, const int* order, bint writing) except -1:
    """Walk `array`, broadcast to the shape of `whole`, with the axes in `order`."""
    cdef int missing = cnp.PyArray_NDIM(whole) - cnp.PyArray_NDIM(array), i, axis, rank = 0
    cdef Py_ssize_t size, own_size, step
    cdef bint fits = missing >= 0
    walk.data, walk.sizes[0], walk.steps[0] = first_element(array, writing), 1, 1
    for i in range(cnp.PyArray_NDIM(whole)):
        axis, size = order[i] - missing, cnp.PyArray_DIM(whole, order[i])
        own_size = cnp.PyArray_DIM(array, axis) if axis >= 0 else 1
        fits &= own_size == size or own_size == 1
        if size == 1:
            continue
        step = cnp.PyArray_STRIDE(array, axis) // <Py_ssize_t>sizeof(real) if own_size > 1 else 0
        if rank and step == walk.steps[rank - 1] * walk.sizes[rank - 1]:
            walk.sizes[rank - 1] *= size
        else:
            walk.sizes[rank], walk.steps[rank] = size, step
            rank += 1
    if not fits:
        raise ValueError(f"shape {(<object>array).shape} does not broadcast to {(<object>whole).shape}")
    walk.rank = max(rank, 1)
    return 0


cdef inline Py_ssize_t seek(const Walk* walk, Py_ssize_t element, Py_ssize_t* index) noexcept nogil:
    """Set `index` to the walk's element of that number, and return its offset."""
    cdef Py_ssize_t at = 0
    cdef int i
    for i in range(walk.rank - 1):
        index[i] = element % walk.sizes[i]
        element //= walk.sizes[i]
        at += index[i] * walk.steps[i]
    index[walk.rank - 1] = element
    return at + element * walk.steps[walk.rank - 1]


cdef inline Py_ssize_t next_run(const Walk* walk, Py_ssize_t at, Py_ssize_t* index) noexcept nogil:
    """Move `index` to the start of the next run, and return its offset."""
    cdef int i
    at -= index[0] * walk.steps[0]
    index[0] = 0
    for i in range(1, walk.rank):
        index[i] += 1
        at += walk.steps[i]
        if index[i] < walk.sizes[i]:
            break
        at -= index[i] * walk.steps[i]
        index[i] = 0
    return at


cdef inline bint is_one_run(const Walk* walk, const Py_ssize_t* index, Py_ssize_t count) noexcept nogil:
    return walk.steps[0] == 1 and index[0] + count <= walk.sizes[0]


cdef inline Py_ssize_t within_run(const Walk* walk, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    """Stop at the end of a long run that is contiguous or repeats one value, so that it needs no gathering."""
    if walk.rank > 1 and 0 <= walk.steps[0] <= 1 and walk.sizes[0] >= LONG_RUN:
        return min(count, walk.sizes[0] - start % walk.sizes[0])
    return count


cdef inline void fill(real* target, real value, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        target[i] = value


cdef const real* gather(const Walk* walk, Py_ssize_t start, Py_ssize_t count, real* buffer) noexcept nogil:
    """The elements from `start` on: in place if they are contiguous, or else in `buffer`."""
    cdef Py_ssize_t index[MAX_RANK]
    cdef Py_ssize_t at = seek(walk, start, index), step = walk.steps[0], done = 0, run, i, j
    cdef const real* values
    if is_one_run(walk, index, count):
        return walk.data + at
    cdef bint transposed = walk.rank > 1 and walk.steps[1] == 1 and step > 1
    while done < count:
        run, values = min(walk.sizes[0] - index[0], count - done), walk.data + at
        if step == 0:
            fill(buffer + done, values[0], run)
        elif step == 1:
            for i in range(run):
                buffer[done + i] = values[i]
        elif transposed and index[0] == 0 and done + 4 * run <= count and index[1] + 4 <= walk.sizes[1]:
            # Four runs lie side by side in memory, so they are read together.
            for i in range(0, run - 3, 4):
                transpose_4x4(values + i * step, step, buffer + done + i, run)
            for i in range(run - run % 4, run):
                for j in range(4):
                    buffer[done + j * run + i] = values[i * step + j]
            done, at, index[1] = done + 3 * run, at + 3, index[1] + 3
        else:
            for i in range(run):
                buffer[done + i] = values[i * step]
        done += run
        at = next_run(walk, at, index)
    return buffer


cdef void scatter(
    const real* buffer, Py_ssize_t count, const Walk* walk, Py_ssize_t at, Py_ssize_t* index
) noexcept nogil:
    cdef Py_ssize_t step = walk.steps[0], done = 0, run, i
    while done < count:
        run = min(walk.sizes[0] - index[0], count - done)
        for i in range(run):
            walk.data[at + i * step] = buffer[done + i]
        done += run
        at = next_run(walk, at, index)
