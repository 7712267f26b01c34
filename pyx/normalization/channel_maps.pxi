# The sweep that writes: an affine map with coefficients for each channel, and the epilogue fused into it.

cdef extern from * nogil:
    """
    /* NaN fails every comparison: as `v` it passes through, and as a bound it bounds nothing. */
    SIMD vec clamped(vec v, vec low, vec high) { return -larger(-high, -larger(low, v)); }
    SIMD vec clamp_gradient(vec v, vec dy, vec low, vec high) {
        return choose((vec_mask)(v <= low) | (vec_mask)(v >= high), (vec){0}, dy);
    }
    """
    vec clamped(vec v, vec low, vec high)
    vec clamp_gradient(vec v, vec dy, vec low, vec high)

cdef struct Affine:  # out = (x - centre) * slope + offset + dy * gain, with coefficients for each channel
    real* centre
    real* slope
    real* offset
    real* gain

# What follows the normalisation: out = activation(normalised + addend). ReLU and HardTanh are a clamp, done in
# registers. Any other activation is its usual loop, called on a stretch that is still in the L1 cache.
cdef struct Epilogue:
    const real* addend  # or NULL
    real low, high  # NaN where there is no bound
    Loop activation  # or NULL
    real settings[MAX_SETTINGS]


cdef int choose_activation(Epilogue* epilogue, str name, tuple settings) except -1:
    """`name` is a function of pyx/pointwise/scalar/, or None."""
    cdef Function function
    cdef int i
    epilogue.addend, epilogue.low, epilogue.high, epilogue.activation = NULL, NAN, NAN, NULL
    if name == "relu":
        epilogue.low = ZERO
    elif name == "hard_tanh":
        epilogue.low, epilogue.high = settings
    elif name is not None:
        function = find(name)
        require(function.operands == 1 and function.settings == len(settings))
        epilogue.activation = function.loop
        for i in range(function.settings):
            epilogue.settings[i] = settings[i]
    return 0


cdef Affine new_affine(const Layout* layout) except *:
    """To be given back with release(affine.centre)."""
    cdef real* values = scratch(4 * layout.width)
    return Affine(values, values + layout.width, values + 2 * layout.width, values + 3 * layout.width)


cdef void repeat_along_row(const Layout* layout, real* values) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(layout.channels, layout.width):
        values[j] = values[j - layout.channels]


cdef void repeat_coefficients(const Layout* layout, Affine affine) noexcept nogil:
    repeat_along_row(layout, affine.centre)
    repeat_along_row(layout, affine.slope)
    repeat_along_row(layout, affine.offset)


cdef inline Affine from_column(Affine affine, Py_ssize_t column) noexcept nogil:
    return Affine(affine.centre + column, affine.slope + column, affine.offset + column, affine.gain + column)


cdef inline vec coefficient(const real* values, Py_ssize_t i, Py_ssize_t count, bint planar) noexcept nogil:
    return splat(values[0]) if planar else load_up_to(values + i, count)


cdef inline vec mapped(
    Affine affine, const real* x, const real* addend, Py_ssize_t at, Py_ssize_t i, Py_ssize_t count, bint planar
) noexcept nogil:
    """Both passes compute the activation's input here, so that they agree to the bit on which side of a kink it is."""
    cdef vec deviation = load_up_to(x + at + i, count) - coefficient(affine.centre, i, count, planar)
    cdef vec result = coefficient(affine.offset, i, count, planar)
    result += deviation * coefficient(affine.slope, i, count, planar)
    if addend:
        result += load_up_to(addend + at + i, count)
    return result


cdef inline void map_vector(
    Affine affine, const real[::1] x, const real[::1] dy, bint has_dy, const real* addend, vec low, vec high,
    real[::1] out, Py_ssize_t at, Py_ssize_t i, Py_ssize_t count, bint planar
) noexcept nogil:
    cdef vec result = mapped(affine, &x[0], addend, at, i, count, planar)
    cdef Py_ssize_t ahead = i + PREFETCH_BYTES // sizeof(real)
    prefetch(&x[at] + ahead)
    prefetch(&out[at] + ahead)
    if addend:
        prefetch(addend + at + ahead)
    if has_dy:
        prefetch(&dy[at] + ahead)
        result += load_up_to(&dy[at + i], count) * coefficient(affine.gain, i, count, planar)
    else:
        result = clamped(result, low, high)
    store_up_to(&out[at + i], result, count)


cdef inline void map_run(
    Affine affine, const real[::1] x, const real[::1] dy, bint has_dy, const Epilogue* epilogue, real[::1] out,
    Py_ssize_t at, Py_ssize_t count, bint planar
) noexcept nogil:
    cdef Py_ssize_t i, whole = count - count % LANES
    cdef const real* addend = <const real*>NULL if has_dy else epilogue.addend
    cdef vec low = splat(epilogue.low), high = splat(epilogue.high)
    for i from 0 <= i < whole by LANES:
        map_vector(affine, x, dy, has_dy, addend, low, high, out, at, i, LANES, planar)
    if whole < count:
        map_vector(affine, x, dy, has_dy, addend, low, high, out, at, whole, count - whole, planar)
    if epilogue.activation:
        epilogue.activation(&out[at], &out[at], &out[at], &out[at], count, epilogue.settings)


cdef void map_rows(
    const Layout* layout, Affine affine, const real[::1] x, const real[::1] dy, bint has_dy, const Epilogue* epilogue,
    real[::1] out, Py_ssize_t piece
) noexcept nogil:
    cdef Py_ssize_t start = piece * layout.piece_size, end = min(start + layout.piece_size, layout.size)
    cdef Py_ssize_t width = layout.width, at
    cdef unsigned state = flush_denormals()
    for at from start <= at < end by width:
        if has_dy:  # a constant in each call, so that each loop is compiled without the test
            map_run(affine, x, dy, True, epilogue, out, at, min(width, end - at), False)
        else:
            map_run(affine, x, dy, False, epilogue, out, at, min(width, end - at), False)
    restore_denormals(state)


cdef void map_planes(
    const Layout* layout, Affine affine, const real[::1] x, const real[::1] dy, bint has_dy, const Epilogue* epilogue,
    real[::1] out, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    cdef Py_ssize_t inner = layout.inner, plane, c, i, count
    cdef real centre, slope, offset, gain
    cdef Affine of_plane = Affine(&centre, &slope, &offset, &gain)
    cdef unsigned state = flush_denormals()
    for plane in range(first, end):
        c = plane % layout.channels
        centre, slope, offset = affine.centre[c], affine.slope[c], affine.offset[c]
        gain = affine.gain[c] if has_dy else ZERO
        for i from 0 <= i < inner by STRETCH:
            count = min(<Py_ssize_t>STRETCH, inner - i)
            map_run(of_plane, x, dy, has_dy, epilogue, out, plane * inner + i, count, True)
    restore_denormals(state)


cdef void map_channels(
    const Layout* layout, Affine affine, const real[::1] x, const real[::1] dy, bint has_dy, const Epilogue* epilogue,
    real[::1] out
) noexcept nogil:
    """`dy` may be the same as `out`. With `dy`, the epilogue must be empty."""
    cdef Py_ssize_t planes = layout.outer * layout.channels, piece, first, end
    cdef int threads = threads_for(layout.size), thread
    if layout.inner > 1:
        for thread in prange(threads, num_threads=threads):
            first, end = planes * thread // threads, planes * (thread + 1) // threads
            map_planes(layout, affine, x, dy, has_dy, epilogue, out, first, end)
        return
    repeat_coefficients(layout, affine)
    if has_dy:
        repeat_along_row(layout, affine.gain)
    for thread in prange(threads, num_threads=threads):
        for piece in range(layout.pieces * thread // threads, layout.pieces * (thread + 1) // threads):
            map_rows(layout, affine, x, dy, has_dy, epilogue, out, piece)


# The backward pass of an epilogue. The activation's input is computed again from x, which the sweep reads anyway: that
# is cheaper than reading a stored one.
cdef struct EpilogueGradient:
    Affine affine  # of the forward pass
    Epilogue epilogue
    Loop gradient  # NULL for a clamp
    bint needs_output  # whether `gradient` takes the activation's output in place of its input
    const real* dy
    real* result  # the gradient of the activation's input; it may be `dy`


cdef inline void epilogue_gradient_vector(
    Affine affine, const real[::1] x, const real* addend, vec low, vec high, const real* dy, real* out, Py_ssize_t at,
    Py_ssize_t i, Py_ssize_t count, bint planar
) noexcept nogil:
    """Write the clamp's gradient or, without `dy`, the activation's input."""
    cdef vec value = mapped(affine, &x[0], addend, at, i, count, planar)
    store_up_to(out + i, clamp_gradient(value, load_up_to(dy + i, count), low, high) if dy else value, count)


cdef inline void epilogue_gradient_run(
    const EpilogueGradient* job, const real[::1] x, Py_ssize_t at, Py_ssize_t column, Py_ssize_t count, bint planar
) noexcept nogil:
    """For at most STRETCH elements, whose coefficients start at `column`."""
    cdef real inputs[STRETCH]
    cdef const Epilogue* epilogue = &job.epilogue
    cdef Affine affine = from_column(job.affine, column)
    cdef const real* addend = epilogue.addend
    cdef const real* dy = <const real*>NULL if job.gradient else job.dy + at
    cdef real* out = &inputs[0] if job.gradient else job.result + at
    cdef vec low = splat(epilogue.low), high = splat(epilogue.high)
    cdef Py_ssize_t i, whole = count - count % LANES
    for i from 0 <= i < whole by LANES:
        epilogue_gradient_vector(affine, x, addend, low, high, dy, out, at, i, LANES, planar)
    if whole < count:
        epilogue_gradient_vector(affine, x, addend, low, high, dy, out, at, whole, count - whole, planar)
    if job.gradient:
        if job.needs_output:
            epilogue.activation(inputs, inputs, inputs, inputs, count, epilogue.settings)
        job.gradient(inputs, job.dy + at, inputs, job.result + at, count, epilogue.settings)
