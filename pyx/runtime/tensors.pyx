"""Tensors that have a shape, strides and a place, but no memory yet: what a Predictor plans with.

Reshaping, transposing, slicing and broadcasting one is arithmetic on its strides, as it is for a NumPy array. It is
compiled because a plan is made for each new input shape. An *order* lists the axes from the outermost in memory.
"""

cimport cython
cimport numpy as cnp

cnp.import_array()


def dense(Py_ssize_t buffer, Py_ssize_t offset, tuple shape, tuple order, cnp.dtype dtype not None, owner=None):
    """A tensor without gaps, `offset` bytes into a buffer. It and its views keep `owner` alive."""
    cdef Tensor tensor = Tensor.__new__(Tensor)
    cdef Py_ssize_t step = 1
    cdef int i, axis
    if len(shape) > MAX_RANK:
        raise ValueError(f"an array has at most {MAX_RANK} dimensions")
    tensor.start, tensor.ndim, tensor.dtype, tensor.owner = Address(buffer, offset), len(shape), dtype, owner
    for i in reversed(range(tensor.ndim)):
        axis = i if order is None else order[i]
        tensor.sizes[axis], tensor.steps[axis] = shape[axis], step
        step *= max(tensor.sizes[axis], 1)
    tensor.count()
    return tensor


def like(cnp.ndarray array not None, Py_ssize_t buffer=0):
    """A tensor with the layout of `array`: in buffer 0 it is that very array, and in another it starts the buffer."""
    cdef Tensor tensor = dense(buffer, 0, (<object>array).shape, None, array.dtype, None if buffer else array)
    cdef int axis
    if not buffer:
        tensor.start.offset = <Py_ssize_t>cnp.PyArray_DATA(array)
    for axis in range(tensor.ndim):
        tensor.steps[axis] = cnp.PyArray_STRIDE(array, axis) // cnp.PyArray_ITEMSIZE(array)
    return tensor


@cython.final
cdef class Tensor:
    @property
    def shape(self):
        return tuple([self.sizes[axis] for axis in range(self.ndim)])

    @property
    def strides(self):
        """The strides, counted in elements."""
        return tuple([self.steps[axis] for axis in range(self.ndim)])

    @property
    def address(self):
        """The buffer, and the bytes from its start to the first element."""
        return self.start.buffer, self.start.offset

    cdef Tensor twin(self):
        cdef Tensor twin = Tensor.__new__(Tensor)
        cdef int axis
        twin.start, twin.ndim, twin.size = self.start, self.ndim, self.size
        twin.dtype, twin.owner = self.dtype, self.owner
        for axis in range(self.ndim):
            twin.sizes[axis], twin.steps[axis] = self.sizes[axis], self.steps[axis]
        return twin

    cdef void count(self) noexcept:
        cdef int axis
        self.size = 1
        for axis in range(self.ndim):
            self.size *= self.sizes[axis]

    def transpose(self, tuple order not None):
        cdef Tensor view = self.twin()
        cdef int axis, source
        for axis in range(self.ndim):
            source = order[axis]
            view.sizes[axis], view.steps[axis] = self.sizes[source], self.steps[source]
        return view

    def narrow(self, int axis, Py_ssize_t start, Py_ssize_t count, Py_ssize_t step=1):
        cdef Tensor view = self.twin()
        view.start.offset += start * self.steps[axis] * self.dtype.itemsize if count else 0
        view.sizes[axis], view.steps[axis] = count, self.steps[axis] * step if count > 1 else self.steps[axis]
        view.count()
        return view

    cpdef Tensor expand(self, tuple shape):
        cdef Tensor view = self.twin()
        cdef int axis, own
        view.ndim = len(shape)
        if not self.ndim <= view.ndim <= MAX_RANK:
            raise ValueError(f"cannot broadcast {self.shape} to {shape}")
        for axis in range(view.ndim):
            own, view.sizes[axis] = axis + self.ndim - view.ndim, shape[axis]
            if own >= 0 and self.sizes[own] != 1 and self.sizes[own] != view.sizes[axis]:
                raise ValueError(f"cannot broadcast {self.shape} to {shape}")
            view.steps[axis] = self.steps[own] if own >= 0 and self.sizes[own] != 1 else 0
        view.count()
        return view

    def reshape(self, tuple shape not None):
        """A view of another shape, or None if the strides do not allow one."""
        cdef Tensor view = dense(self.start.buffer, self.start.offset, shape, None, self.dtype, self.owner)
        cdef int axis, own = self.ndim
        cdef Py_ssize_t left = 1, step = 1  # of the run of evenly spaced elements that the new axes are cut from
        if view.size != self.size:
            raise ValueError(f"cannot reshape {self.shape} to {shape}")
        if not self.size:
            return view
        for axis in reversed(range(view.ndim)):
            while left % view.sizes[axis]:
                own -= 1
                if left == 1:
                    step = self.steps[own]
                elif self.sizes[own] != 1 and self.steps[own] != step * left:
                    return None
                left *= self.sizes[own]
            view.steps[axis] = step
            left, step = left // view.sizes[axis], step * view.sizes[axis]
        return view

    cpdef tuple order(self):
        """The axes from the outermost in memory. Those of size 1 or stride 0 keep their places."""
        cdef list places = [axis for axis in range(self.ndim) if self.sizes[axis] > 1 and self.steps[axis]]
        cdef list order = list(range(self.ndim))
        for place, (_, axis) in zip(places, sorted([(-abs(self.steps[axis]), axis) for axis in places])):
            order[place] = axis
        return tuple(order)

    cpdef bint is_dense(self, tuple order=None):
        """Whether it has no gaps and its axes lie in `order`, which by default is C's."""
        cdef Py_ssize_t step = 1
        cdef int i, axis
        for i in reversed(range(self.ndim)):
            axis = i if order is None else order[i]
            if self.sizes[axis] > 1 and self.steps[axis] != step:
                return not self.size
            step *= self.sizes[axis]
        return True

    cdef int walk(self, Walk* walk, Tensor like) except -1:
        """Plan the way through this tensor, broadcast to the shape of `like` and in its memory order."""
        cdef Tensor view = self.expand(like.shape)
        cdef int axis, rank = 0
        walk.start, walk.sizes[0], walk.steps[0] = self.start, 1, 1
        for axis in reversed(like.order()):
            if view.sizes[axis] == 1:
                continue
            if rank and view.steps[axis] == walk.steps[rank - 1] * walk.sizes[rank - 1]:
                walk.sizes[rank - 1] *= view.sizes[axis]
            elif rank == MAX_WALK_RANK:
                raise ValueError(f"expected at most {MAX_WALK_RANK} dimensions, got shape {like.shape}")
            else:
                walk.sizes[rank], walk.steps[rank] = view.sizes[axis], view.steps[axis]
                rank += 1
        walk.rank = max(rank, 1)
        return 0

    cdef Address contiguous(self, Py_ssize_t size, Py_ssize_t itemsize) except *:
        """The start, for a step that takes this tensor as one block of `size` elements. The planner minds the order."""
        if self.size != size or self.dtype.itemsize != itemsize or not (self.is_dense() or self.is_dense(self.order())):
            raise ValueError(f"expected a dense tensor of {size} elements, got {self.dtype} {self.shape}")
        return self.start
