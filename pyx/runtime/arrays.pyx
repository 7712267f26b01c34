"""Converting, allocating and inspecting arrays: the steps of every pass, compiled because small layers feel them.

An array is *dense* when its elements fill one block of memory, with its axes in any order.
"""

import numpy as np

cimport numpy as cnp

from .memory cimport new_array

cnp.import_array()

cdef cnp.dtype default_dtype = np.dtype(np.float32)


def get_default_dtype():
    return default_dtype


def set_default_dtype(cnp.dtype dtype not None):
    global default_dtype
    default_dtype = dtype


cpdef as_real(value, cnp.dtype dtype=None):
    """`value` as an aligned array of `dtype`; without one, of its own float type or else the default."""
    cdef int type_number
    if cnp.PyArray_CheckExact(value) and cnp.PyArray_ISBEHAVED_RO(value):
        type_number = cnp.PyArray_TYPE(value)
        if type_number in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE) and (dtype is None or dtype.type_num == type_number):
            return value
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"expected an array, got a {type(value).__name__} of unequal items") from None
    if array.dtype.kind not in "fiub":
        found = f"an array of {array.dtype}" if array.ndim or array is value else type(value).__name__
        raise TypeError(f"expected an array of real numbers, got {found}")
    if dtype is None:
        keeps_type = array.dtype.kind == "f" and array.itemsize >= 4
        dtype = np.dtype(f"f{min(array.itemsize, 8)}") if keeps_type else default_dtype
    return array if array.dtype == dtype and array.flags.aligned else array.astype(dtype)


cpdef shape_of(value):
    """The shape of an array, or the shapes in a table, as a list or a dict."""
    if cnp.PyArray_Check(value):
        return value.shape
    if isinstance(value, dict):
        return {key: shape_of(item) for key, item in value.items()}
    if not isinstance(value, (list, tuple)):
        return () if isinstance(value, (float, int)) else np.shape(value)
    shapes = [shape_of(item) for item in value]
    if shapes and cnp.PyArray_Check(value[0]):
        return shapes
    for item, shape in zip(value, shapes):
        if cnp.PyArray_Check(item) or type(shape) is not tuple or shape != shapes[0]:
            return shapes
    return (len(shapes), *shapes[0]) if shapes else (0,)  # plain numbers, which make an array


cpdef bint has_shape(value, shape) except -1:
    """shape_of(value) == shape, without making a tuple for each array."""
    cdef Py_ssize_t i
    if cnp.PyArray_Check(value) and type(shape) is tuple:
        if len(<tuple>shape) != cnp.PyArray_NDIM(value):
            return False
        for i in range(cnp.PyArray_NDIM(value)):
            if <Py_ssize_t>(<tuple>shape)[i] != cnp.PyArray_DIM(value, i):
                return False
        return True
    if type(value) is list and type(shape) is list and len(value) == len(shape):
        for i in range(len(value)):
            if not cnp.PyArray_Check(value[i]) or not has_shape(value[i], shape[i]):
                return shape_of(value) == shape
        return len(value) > 0
    return shape_of(value) == shape


cpdef conform(gradOutput, output):
    """`gradOutput` with the structure and type of `output`."""
    if cnp.PyArray_CheckExact(output):
        dy = as_real(gradOutput, (<cnp.ndarray>output).descr if cnp.PyArray_ISFLOAT(output) else None)
        if cnp.PyArray_SAMESHAPE(dy, output):
            return dy
    elif isinstance(output, dict):
        if not isinstance(gradOutput, dict) or gradOutput.keys() != output.keys():
            raise ValueError(f"expected gradOutput with the keys {list(output)}, got {repr(gradOutput)[:60]}")
        return dict(zip(output, conform([gradOutput[key] for key in output], list(output.values()))))
    elif not isinstance(output, (list, tuple)):
        return gradOutput
    elif isinstance(gradOutput, (list, tuple)) and len(gradOutput) == len(output):
        return [None if item is None else conform(item, like) for item, like in zip(gradOutput, output)]
    raise ValueError(f"expected gradOutput of shape {shape_of(output)}, got {shape_of(gradOutput)}")


cdef void order_axes(cnp.ndarray array, int* order) noexcept:
    """The axes from the innermost out. Those of one element or none apart do not tell, and keep their C position."""
    cdef int rank = cnp.PyArray_NDIM(array), i, j, count = 0
    cdef cnp.npy_intp* strides = cnp.PyArray_STRIDES(array)
    cdef int places[MAX_RANK]
    cdef bint is_empty = False  # and then no stride means anything
    for i in range(rank):
        is_empty |= cnp.PyArray_DIM(array, i) == 0
    for i in range(rank):
        order[i] = rank - 1 - i
        if cnp.PyArray_DIM(array, order[i]) > 1 and strides[order[i]] != 0 and not is_empty:
            places[count] = i
            j = count
            count += 1
            while j and abs(strides[order[places[j - 1]]]) > abs(strides[order[places[j]]]):
                order[places[j - 1]], order[places[j]] = order[places[j]], order[places[j - 1]]
                j -= 1


cpdef bint is_dense(cnp.ndarray array) noexcept:
    if cnp.PyArray_IS_C_CONTIGUOUS(array):
        return True
    cdef int order[MAX_RANK]
    cdef Py_ssize_t step = cnp.PyArray_ITEMSIZE(array)
    cdef int i
    order_axes(array, order)
    for i in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_DIM(array, order[i]) > 1 and cnp.PyArray_STRIDE(array, order[i]) != step:
            return False
        step *= cnp.PyArray_DIM(array, order[i])
    return True


cpdef bint same_layout(cnp.ndarray a, cnp.ndarray b) noexcept:
    """Whether shapes and strides agree."""
    cdef int i
    if not cnp.PyArray_SAMESHAPE(a, b):
        return False
    for i in range(cnp.PyArray_NDIM(a)):
        if cnp.PyArray_DIM(a, i) > 1 and cnp.PyArray_STRIDE(a, i) != cnp.PyArray_STRIDE(b, i):
            return cnp.PyArray_SIZE(a) == 0
    return True


cpdef bint same_elements(cnp.ndarray a, cnp.ndarray b) noexcept:
    return cnp.PyArray_DATA(a) == cnp.PyArray_DATA(b) and same_layout(a, b)


cdef void extent(cnp.ndarray array, Py_ssize_t* low, Py_ssize_t* high) noexcept:
    """The bytes that the array reaches, counted from its first element; `high` is past the end."""
    cdef int i
    cdef Py_ssize_t reach
    low[0] = high[0] = 0
    if cnp.PyArray_SIZE(array) == 0:
        return
    high[0] = cnp.PyArray_ITEMSIZE(array)
    for i in range(cnp.PyArray_NDIM(array)):
        reach = (cnp.PyArray_DIM(array, i) - 1) * cnp.PyArray_STRIDE(array, i)
        low[0] += min(reach, 0)
        high[0] += max(reach, 0)


cpdef bint may_overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    cdef Py_ssize_t a_low, a_high, b_low, b_high
    cdef Py_ssize_t apart = <Py_ssize_t>cnp.PyArray_DATA(b) - <Py_ssize_t>cnp.PyArray_DATA(a)
    extent(a, &a_low, &a_high)
    extent(b, &b_low, &b_high)
    return max(a_low, b_low + apart) < min(a_high, b_high + apart)


def is_uniform(table, like=None):
    """Whether this is a table that needs no converting or broadcasting: dense float arrays, all as `like` is."""
    if type(table) not in (list, tuple) or not table:
        return False
    like = table[0] if like is None else like
    if not cnp.PyArray_CheckExact(like):
        return False
    for item in table:
        if not cnp.PyArray_CheckExact(item) or not cnp.PyArray_ISBEHAVED_RO(item):
            return False
        if cnp.PyArray_TYPE(item) != cnp.PyArray_TYPE(like) or not same_layout(item, like):
            return False
    return cnp.PyArray_TYPE(like) in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE) and is_dense(like)


def address(cnp.ndarray array not None):
    return <size_t>cnp.PyArray_DATA(array)


cdef int read_shape(shape, cnp.npy_intp* sizes) except -1:
    cdef int rank = 0
    for size in shape:
        if rank == MAX_RANK:
            raise ValueError(f"an array has at most {MAX_RANK} dimensions")
        if size > 2**62:
            raise MemoryError("cannot allocate an array larger than the address space")
        sizes[rank] = size
        rank += 1
    return rank


def empty(shape, cnp.dtype dtype not None, bint channels_last=False):
    """An uninitialised array from the pool: in C order, or with the second axis innermost."""
    cdef cnp.npy_intp sizes[MAX_RANK]
    cdef int order[MAX_RANK]
    cdef int rank = read_shape(shape, sizes), i
    if not channels_last or rank < 3:
        return new_array(rank, sizes, NULL, dtype.type_num)
    for i in range(rank):
        order[i] = rank - i
    order[0], order[rank - 1] = 1, 0
    return new_array(rank, sizes, order, dtype.type_num)


cpdef cnp.ndarray empty_like(cnp.ndarray template, shape=None):
    """An uninitialised array with the type and memory order of `template`, and its shape or one of the same rank."""
    cdef cnp.npy_intp sizes[MAX_RANK]
    cdef int order[MAX_RANK]
    cdef int rank = cnp.PyArray_NDIM(template)
    if shape is not None and read_shape(shape, sizes) != rank:
        raise ValueError(f"expected {rank} sizes, got {shape}")
    order_axes(template, order)
    cdef cnp.npy_intp* wanted = cnp.PyArray_DIMS(template) if shape is None else &sizes[0]
    return new_array(rank, wanted, order, cnp.PyArray_TYPE(template))


cdef int fold_sizes(cnp.ndarray array, int axis, cnp.npy_intp* sizes) except -1:
    cdef int order[MAX_RANK]
    cdef int i, side = 2
    if not 0 <= axis < cnp.PyArray_NDIM(array) or not is_dense(array):
        raise ValueError("expected a dense array and one of its axes")
    order_axes(array, order)
    sizes[0], sizes[1], sizes[2] = 1, cnp.PyArray_DIM(array, axis), 1
    for i in range(cnp.PyArray_NDIM(array)):
        if order[i] == axis:
            side = 0
        else:
            sizes[side] *= cnp.PyArray_DIM(array, order[i])
    return 0


def fold(cnp.ndarray array not None, int axis):
    """A dense array as a C-order view (outer, length, inner), with what lies outside and inside `axis` in memory."""
    cdef cnp.npy_intp sizes[3]
    fold_sizes(array, axis, sizes)
    view = cnp.PyArray_SimpleNewFromData(3, sizes, cnp.PyArray_TYPE(array), cnp.PyArray_DATA(array))
    cnp.set_array_base(view, array)
    if not cnp.PyArray_ISWRITEABLE(array):
        cnp.PyArray_CLEARFLAGS(view, cnp.NPY_ARRAY_WRITEABLE)
    return view
