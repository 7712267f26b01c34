"""Max and average pooling over up to three axes of channels-last arrays.

Both passes gather: an output pixel from its window, and an input pixel's gradient from the windows that hold it.
So every element is written once, by one thread.
"""

from cython.parallel cimport prange
from libc.string cimport memset

from ..memory cimport acquire, release
from ..threads cimport threads_for
from .common cimport ceil_div, load_up_to, require, store_up_to
from .lanes cimport add_tags, if_same_tag, if_wins, tag
from .reduction cimport sum_folded
from .simd cimport INF, LANES, ONE, SINGLE, ZERO, real, real_bits, splat, vec

cdef struct Span:  # what a pixel gathers from, along one axis
    Py_ssize_t first, count
    real divisor, share  # of a window; the share is 1 / divisor

cdef enum Pass:
    TAKE_MAXIMUM
    RETURN_MAXIMUM
    AVERAGE  # forwards, and backwards if all windows have one divisor
    RETURN_SHARES

cdef struct Job:
    Pass what
    Py_ssize_t channels
    Py_ssize_t sources[3]
    Py_ssize_t targets[3]
    Py_ssize_t steps[3]  # in pixels, between the elements that are gathered
    Span* spans[3]  # of each target
    Span* windows[3]
    const real* source
    real* target
    real* indices

cdef struct Row:  # of targets
    const real* source  # at the start of the image
    real* target
    real* indices
    Py_ssize_t position, first  # in their planes: of the row, and of the first row that it gathers from
    Span frames, lines

cdef struct Block:  # the extent of what one vector of targets gathers from
    Py_ssize_t frames, lines, columns, lanes


cdef Span window(const Axis* axis, Py_ssize_t i, Method method) noexcept nogil:
    cdef Py_ssize_t first, count, padded
    if axis.kernel == 0:
        first = i * axis.size // axis.outputs
        count = padded = ceil_div((i + 1) * axis.size, axis.outputs) - first
    else:
        first, count = i * axis.stride - axis.before, axis.kernel
        padded = min(count, axis.size + axis.after - first)
        if first < 0:
            count -= ceil_div(-first, axis.dilation)
            first += (axis.kernel - count) * axis.dilation
        if first + (count - 1) * axis.dilation >= axis.size:
            count = ceil_div(axis.size - first, axis.dilation)
    cdef real divisor = max(1, padded if method == MEAN else count if method == MEAN_INSIDE else 1)
    return Span(first, count, divisor, ONE / divisor) if count > 0 else Span(0, 0, divisor, ONE / divisor)


cdef void invert(const Axis* axis, const Span* windows, Span* holders) noexcept nogil:
    """For each input, the range of the windows that hold it. With dilation, some in between do not."""
    cdef Py_ssize_t i, k
    cdef Span* holder
    for i in range(axis.size):
        holders[i] = Span(0, 0, windows[0].divisor, windows[0].share)
    for i in range(axis.outputs):
        for k in range(windows[i].count):
            holder = holders + windows[i].first + k * axis.dilation
            if holder.count == 0:
                holder.first = i
            holder.count = i + 1 - holder.first


cdef Span* plan(Job* job, const Pooling* pooling, bint backward) except NULL nogil:
    """Returns the memory of the tables, to be released."""
    cdef const Axis* axes = &pooling.axes[0]
    cdef Py_ssize_t count = 0, pixels = 1, a, i
    for a in range(3):
        count += axes[a].outputs + backward * axes[a].size
    cdef Span* tables = <Span*>acquire(count, sizeof(Span))
    cdef Span* free = tables
    job.channels = pooling.channels
    job.what = AVERAGE if pooling.method != MAXIMUM else RETURN_MAXIMUM if backward else TAKE_MAXIMUM
    for a in range(2, -1, -1):
        job.spans[a] = job.windows[a] = free
        for i in range(axes[a].outputs):
            free[i] = window(axes + a, i, pooling.method)
            if backward and free[i].divisor != free[0].divisor:
                job.what = RETURN_SHARES
        free += axes[a].outputs
        job.sources[a], job.targets[a], job.steps[a] = axes[a].size, axes[a].outputs, pixels * axes[a].dilation
        if backward:
            job.sources[a], job.targets[a], job.steps[a], job.spans[a] = axes[a].outputs, axes[a].size, pixels, free
            invert(axes + a, job.windows[a], free)
            free += axes[a].size
        pixels *= job.sources[a]
    return tables


cdef inline void gather_vector(
    const Job* job, const Row* row, const Span* span, Py_ssize_t column, Py_ssize_t c, real share,
    Pass what, Block block,
) noexcept nogil:
    cdef Py_ssize_t first = row.first + span.first, at = column * job.channels + c, t, h, w, apart
    cdef const real* source = row.source + first * job.channels + c
    cdef const real* rivals = source
    if what == RETURN_MAXIMUM:
        rivals = row.indices + first * job.channels + c
    cdef vec result = splat(-INF if what == TAKE_MAXIMUM else ZERO), value, line
    cdef vec tags = tag(<real_bits>(row.position + column if what == RETURN_MAXIMUM else 0))
    for t in range(block.frames):
        for h in range(block.lines):
            line = splat(ZERO)
            for w in range(block.columns):
                apart = t * job.steps[0] + h * job.steps[1] + w * job.steps[2]
                value = load_up_to(source + apart * job.channels, block.lanes)
                if what == TAKE_MAXIMUM:
                    tags = if_wins(value, result, tag(<real_bits>apart), tags)
                    result = if_wins(value, result, value, result)
                    continue
                if what == RETURN_MAXIMUM:
                    value = if_same_tag(load_up_to(rivals + apart * job.channels, block.lanes), tags, value)
                elif what == RETURN_SHARES:
                    value *= splat(job.windows[2][span.first + w].share)
                line = line + value if w else value
            if what == RETURN_SHARES:
                line *= splat(job.windows[0][row.frames.first + t].share * job.windows[1][row.lines.first + h].share)
            if what != TAKE_MAXIMUM:
                result = result + line if t or h else line
    if what == TAKE_MAXIMUM and row.indices:
        store_up_to(row.indices + at, add_tags(tags, tag(<real_bits>first)), block.lanes)
    store_up_to(row.target + at, result * splat(share) if what == AVERAGE else result, block.lanes)


cdef inline Py_ssize_t gather_run(
    const Job* job, const Row* row, Py_ssize_t column, Pass what, Block block
) noexcept nogil:
    """Up to the first column that gathers from a block of another size, which is returned."""
    cdef const Span* span = job.spans[2] + column
    cdef Py_ssize_t last = job.channels - block.lanes, c
    cdef real share
    while column < job.targets[2] and span.count == block.columns:
        share = ONE / (row.frames.divisor * row.lines.divisor * span.divisor)
        c = 0
        while True:  # the last vector overlaps the one before it, where the channels do not come out even
            gather_vector(job, row, span, column, c, share, what, block)
            if c == last:
                break
            c = min(c + block.lanes, last)
        column, span = column + 1, span + 1
    return column


cdef inline void gather_row(Job job, Row row, Pass what) noexcept nogil:
    """The commonest sizes get loops of their own, which the compiler unrolls."""
    cdef Py_ssize_t frames = row.frames.count, lines = row.lines.count, column = 0, columns, square
    while column < job.targets[2]:
        columns = job.spans[2][column].count
        square = columns if frames == 1 and lines == columns else 0
        if job.channels < LANES:
            column = gather_run(&job, &row, column, what, Block(frames, lines, columns, job.channels))
        elif columns == 0:
            column = gather_run(&job, &row, column, what, Block(0, 0, 0, LANES))
        elif square == 1 and what != TAKE_MAXIMUM:
            column = gather_run(&job, &row, column, what, Block(1, 1, 1, LANES))
        elif square == 2:
            column = gather_run(&job, &row, column, what, Block(1, 2, 2, LANES))
        elif square == 3 and what != RETURN_SHARES:
            column = gather_run(&job, &row, column, what, Block(1, 3, 3, LANES))
        elif frames == 1 and columns == 1 and what != TAKE_MAXIMUM:
            column = gather_run(&job, &row, column, what, Block(1, lines, 1, LANES))
        elif frames == 1 and columns == 2:
            column = gather_run(&job, &row, column, what, Block(1, lines, 2, LANES))
        elif frames == lines == columns == 2 and what != RETURN_SHARES:
            column = gather_run(&job, &row, column, what, Block(2, 2, 2, LANES))
        else:
            column = gather_run(&job, &row, column, what, Block(frames, lines, columns, LANES))


cdef void run_row(const Job* job, Py_ssize_t index, bint backward) noexcept nogil:
    cdef Py_ssize_t rows = job.targets[0] * job.targets[1], image = index // rows, within = index % rows
    cdef Py_ssize_t source_at = image * job.sources[0] * job.sources[1] * job.sources[2] * job.channels
    cdef Py_ssize_t target_at = index * job.targets[2] * job.channels
    cdef Row row
    row.source, row.target = job.source + source_at, job.target + target_at
    row.indices = job.indices + (source_at if backward else target_at) if job.indices else job.indices
    row.frames, row.lines = job.spans[0][within // job.targets[1]], job.spans[1][within % job.targets[1]]
    row.position = within * job.targets[2]
    row.first = (row.frames.first * job.sources[1] + row.lines.first) * job.sources[2]
    if backward and row.frames.count * row.lines.count == 0:
        memset(row.target, 0, job.targets[2] * job.channels * sizeof(real))
    elif job.what == TAKE_MAXIMUM:
        gather_row(job[0], row, TAKE_MAXIMUM)
    elif job.what == RETURN_MAXIMUM:
        gather_row(job[0], row, RETURN_MAXIMUM)
    elif job.what == AVERAGE:
        gather_row(job[0], row, AVERAGE)
    else:
        gather_row(job[0], row, RETURN_SHARES)


cdef Py_ssize_t pixels(const Pooling* pooling, bint of_output) noexcept nogil:
    cdef const Axis* axes = &pooling.axes[0]
    if of_output:
        return axes[0].outputs * axes[1].outputs * axes[2].outputs
    return axes[0].size * axes[1].size * axes[2].size


cdef int run(
    const Pooling* pooling, const real* source, real* target, real_bits* indices, bint backward
) except -1 nogil:
    cdef Job job
    cdef Span* tables = plan(&job, pooling, backward)
    job.source, job.target, job.indices = source, target, <real*>indices
    cdef Py_ssize_t rows = pooling.batch * job.targets[0] * job.targets[1], index
    cdef double work = pooling.batch * max(pooling.channels, <Py_ssize_t>LANES)
    cdef int threads = threads_for(work * (pixels(pooling, False) + 2 * pixels(pooling, True)))
    if threads == 1:
        for index in range(rows):
            run_row(&job, index, backward)
    else:
        for index in prange(rows, schedule="static", num_threads=threads):
            run_row(&job, index, backward)
    release(tables)
    return 0


cdef int pool(const Pooling* pooling, const real* x, real* y, real_bits* indices) except -1 nogil:
    cdef Py_ssize_t covered = 1, a
    cdef double divisor = 1
    cdef Span span
    if pooling.method != MAXIMUM and pixels(pooling, True) == 1:
        for a in range(3):
            span = window(pooling.axes + a, 0, pooling.method)
            covered, divisor = covered * span.count, divisor * span.divisor
        if covered == pixels(pooling, False):  # a global average is one long sum
            return sum_folded(x, pooling.batch, covered, pooling.channels, y, 1 / divisor, False)
    return run(pooling, x, y, indices, False)


cdef int read_pooling(Pooling* pooling, int method, Py_ssize_t batch, Py_ssize_t channels, axes) except -1:
    """`axes` has the fields of an Axis for each of up to three. Windows are clipped, so any that pass here are safe."""
    cdef Axis* axis
    cdef Py_ssize_t a, unused = 3 - len(axes)
    require(0 <= unused and MAXIMUM <= method <= SUM and batch > 0 and channels > 0)
    pooling.method, pooling.batch, pooling.channels = <Method>method, batch, channels
    for a in range(3):
        axis = pooling.axes + a
        axis[0] = Axis(1, 1, 1, 1, 0, 0, 1)
        if a >= unused:
            axis.size, axis.outputs, axis.kernel, axis.stride, axis.before, axis.after, axis.dilation = axes[a - unused]
        require(min(axis.size, axis.outputs, axis.stride, axis.dilation) > 0)
        require(min(axis.kernel, axis.before, axis.after) >= 0)
        require(max(axis.size, axis.outputs, axis.kernel, axis.stride, axis.before, axis.after, axis.dilation) < 2**31)
        require(axis.dilation == 1 or (method == MAXIMUM and axis.kernel > 0))
    if SINGLE and method == MAXIMUM and pixels(pooling, False) >= 2**31:
        raise ValueError(f"expected planes of fewer than 2**31 float32 elements, got {pixels(pooling, False)}")
    return 0


cdef int read_checked(
    Pooling* pooling, int method, axes, const real[:, :, ::1] x, const real[:, :, ::1] y, const real_bits[::1] indices
) except -1:
    read_pooling(pooling, method, x.shape[0], x.shape[2], axes)
    require(x.shape[1] == pixels(pooling, False) and y.shape[1] == pixels(pooling, True))
    require(x.shape[0] == y.shape[0] and x.shape[2] == y.shape[2])
    return require(indices is None or indices.shape[0] == y.shape[0] * y.shape[1] * y.shape[2])


def forward(int method, axes, const real[:, :, ::1] x not None, real[:, :, ::1] y not None, real_bits[::1] indices):
    """The arrays are (batch, pixels, channels)."""
    cdef Pooling pooling
    read_checked(&pooling, method, axes, x, y, indices)
    with nogil:
        pool(&pooling, &x[0, 0, 0], &y[0, 0, 0], NULL if indices is None else &indices[0])


def backward(int method, axes, const real[:, :, ::1] dy not None, real[:, :, ::1] dx not None, real_bits[::1] indices):
    cdef Pooling pooling
    read_checked(&pooling, method, axes, dx, dy, indices)
    require(method != MAXIMUM or indices is not None)
    with nogil:
        run(&pooling, &dy[0, 0, 0], &dx[0, 0, 0], NULL if indices is None else &indices[0], True)
