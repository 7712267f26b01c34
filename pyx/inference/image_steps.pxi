# Pooling and resampling.

from .pooling cimport Pooling, pool, read_pooling
from .resampling cimport Map, apply_maps


@cython.final
cdef class Pool(Step):
    """Of channels-last images. `method` and `axes` are as for the pooling kernel."""

    cdef Address source, target
    cdef Pooling pooling

    def __init__(self, Tensor x not None, Tensor y not None, int method, axes):
        cdef Py_ssize_t inputs = x.sizes[0] * x.sizes[1], outputs = inputs
        read_pooling(&self.pooling, method, x.sizes[0], x.sizes[1], axes)
        for axis in range(3):
            inputs, outputs = inputs * self.pooling.axes[axis].size, outputs * self.pooling.axes[axis].outputs
        self.source, self.target = block_of(x, inputs), block_of(y, outputs)

    cdef int run(self, char** buffers) except -1 nogil:
        return pool(&self.pooling, floats(self.source, buffers), floats(self.target, buffers), NULL)


@cython.final
cdef class Resample(Step):
    """A map along each of three axes that are neighbours in memory, with `inner` elements inside them."""

    cdef Address source, target
    cdef Map frames, lines, columns
    cdef Py_ssize_t outer, inner

    def __init__(
        self, Tensor x not None, Tensor y not None, Py_ssize_t inner, Map frames not None, Map lines not None,
        Map columns not None,
    ):
        cdef Py_ssize_t sources = frames.table.sources * lines.table.sources * columns.table.sources
        cdef Py_ssize_t targets = frames.table.length * lines.table.length * columns.table.length
        require(inner > 0)
        self.frames, self.lines, self.columns = frames, lines, columns
        self.outer, self.inner = x.size // (sources * inner), inner
        self.source, self.target = block_of(x, self.outer * sources * inner), block_of(y, self.outer * targets * inner)

    cdef int run(self, char** buffers) except -1 nogil:
        return apply_maps(
            &self.frames.table, &self.lines.table, &self.columns.table, floats(self.source, buffers),
            floats(self.target, buffers), self.outer, self.inner,
        )
