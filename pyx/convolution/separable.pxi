# The forward pass of a depthwise convolution, alone or between the 1x1 convolutions that usually surround it.
#
# In a block of MobileNet, one of those *expands* the planes sixfold and the other *mixes* them down again, so the
# images in between are far larger than the rest. Here they never leave the cache. Each thread expands a row of the
# input when the kernel first reaches it, into a ring of as many rows as the kernel spans, and mixes a few rows of
# output at a time.

cdef enum:
    MIXED_ELEMENTS = 4096  # that a 1x1 convolution takes at a time from a depthwise one: half a first-level cache
    FEWEST_MIXED_PIXELS = 4 * TILE_ROWS

cdef struct Separable:
    const Pass* expanding  # or NULL
    const Pass* depthwise
    const Pass* mixing  # or NULL
    const real* x
    real* y

cdef struct Workspace:  # of one thread
    Link* links
    Py_ssize_t* ring_rows  # which row of the input each of the ring's was made from, plus 1; or 0
    real* ring
    real* unmixed


cdef inline Py_ssize_t rows_together(const Geometry* g) noexcept nogil:
    return ceil_div(max(<Py_ssize_t>FEWEST_MIXED_PIXELS, MIXED_ELEMENTS // g.channels), g.out[2])


cdef Py_ssize_t place_workspace(const Separable* job, real* memory, Workspace* own) noexcept nogil:
    """Returns its size."""
    cdef const Geometry* g = job.depthwise.geometry
    cdef Py_ssize_t rows = reach(g, 1) + 1 if job.expanding else 0
    cdef Py_ssize_t ring = links_size(g) + round_up(rows * sizeof(Py_ssize_t), CACHE_LINE) // sizeof(real)
    cdef Py_ssize_t unmixed = ring + round_up(rows * g.size[2] * g.channels, 2 * PANEL)
    if memory:
        own[0] = Workspace(<Link*>memory, <Py_ssize_t*>(memory + links_size(g)), memory + ring, memory + unmixed)
        memset(own.ring_rows, 0, rows * sizeof(Py_ssize_t))
    return unmixed + round_up(rows_together(g) * g.out[2] * g.channels if job.mixing else 0, 2 * PANEL)


cdef inline void convolve_pixels(
    const Pass* pointwise, const real* x, real* y, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """`x` and `y` start at pixel `first`."""
    cdef Py_ssize_t channels = pointwise.geometry.channels, filters = pointwise.geometry.filters
    cdef Epilogue epilogue = pointwise.epilogue
    if epilogue.addend:
        epilogue.addend += first * filters
    multiply_packed(
        strided(x, channels, 1), packed(pointwise.weight, channels), strided(y, filters, 1), count, filters, channels,
        epilogue,
    )


cdef void expand_rows(const Separable* job, const Workspace* own, Py_ssize_t height) noexcept nogil:
    """Lead the links into the ring, and fill in the rows that it lacks."""
    cdef const Geometry* g = job.depthwise.geometry
    cdef Py_ssize_t width = g.size[2], channels = job.expanding.geometry.channels, row, slot, i
    for i in range(height):
        row = own.links[i].source // (width * g.channels)
        slot = row % (reach(g, 1) + 1)
        own.links[i].source = slot * width * g.channels
        if own.ring_rows[slot] != row + 1:
            own.ring_rows[slot] = row + 1
            convolve_pixels(
                job.expanding, job.x + row * width * channels, own.ring + own.links[i].source, row * width, width
            )


cdef void gather_ranges(
    const Depthwise* plan, const Separable* job, real* memory, WorkQueues* work, int thread
) noexcept nogil:
    cdef const Geometry* g = plan.g
    cdef Py_ssize_t width = g.out[2], together = rows_together(g), first = 0, end = 0, count, height, i
    cdef real* gathered
    cdef Workspace own
    place_workspace(job, memory, &own)
    cdef const real* x = <const real*>own.ring if job.expanding else job.x
    cdef unsigned state = flush_denormals()
    while first < end or pop_or_steal(work, thread, &first, &end):
        count = min(together, end - first)
        gathered = own.unmixed if job.mixing else job.y + first * width * g.channels
        for i in range(count):
            height = link_row(plan, first + i, own.links)
            if job.expanding:
                expand_rows(job, &own, height)
            gather_row(plan, job.depthwise, x, first + i, gathered + i * width * g.channels, own.links, height)
        if job.mixing:
            i = first * width
            convolve_pixels(job.mixing, gathered, job.y + i * job.mixing.geometry.filters, i, count * width)
        first += count
    restore_denormals(state)


cdef int convolve_separably(
    const Pass* expanding, Pass depthwise, const Pass* mixing, const real* x, real* y
) except -1 nogil:
    cdef const Geometry* g = depthwise.geometry
    cdef Separable job = Separable(expanding, &depthwise, mixing, x, y)
    cdef double around = (work_of(expanding.geometry) if expanding else 0) + (work_of(mixing.geometry) if mixing else 0)
    cdef int threads = threads_for(2 * work_of(g) + around), thread
    cdef Py_ssize_t room = place_workspace(&job, NULL, NULL), grain = rows_together(g)
    cdef real* memory = NULL
    cdef Depthwise plan
    cdef WorkQueues work
    plan_depthwise(g, &plan)
    if expanding:  # nothing comes from memory, and a stolen range starts with an empty ring
        plan.lines_read, plan.lines_written, grain = 0, 0, round_up(reach(g, 1) + 1, grain)
    try:
        memory = scratch(threads * room + (0 if depthwise.is_prepared else depthwise_size(g)))
        if not depthwise.is_prepared:
            depthwise_prepare(g, depthwise.weight, memory + threads * room)
            depthwise.weight = memory + threads * room
        partition(&work, g.batch * g.out[0] * g.out[1], grain, threads)
        for thread in prange(threads, num_threads=threads):
            gather_ranges(&plan, &job, memory + thread * room, &work, thread)
    finally:
        release(plan.phases)
        release(memory)
    return 0
