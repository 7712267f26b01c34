# Attention, which reads its operands where they lie: most often side by side in the result of one product.

from .attention cimport Attention, Bias, Heads, attend


cdef Heads steps_of(Tensor x, tuple shape) except *:
    """Without the address, which each run finds anew."""
    require(x.shape == shape and <size_t>x.dtype.itemsize == sizeof(real) and (x.steps[3] == 1 or x.sizes[3] <= 1))
    return Heads(NULL, x.steps[0], x.steps[1], x.steps[2])


@cython.final
cdef class Attend(Step):
    """The tensors are as in attention.pxd. `bias` is None, or broadcasts. `diagonal` is None unless it is causal."""

    cdef Attention attention
    cdef Address q, k, v, y, bias

    def __init__(
        self, Tensor q not None, Tensor k not None, Tensor v not None, Tensor y not None, Tensor bias, scale, diagonal
    ):
        cdef Attention* a = &self.attention
        cdef Py_ssize_t item
        batch, heads, queries, depth = q.shape
        _, key_heads, keys, value_depth = v.shape
        require(key_heads > 0 and heads % key_heads == 0)
        a.batch, a.heads, a.queries, a.depth = q.shape
        a.key_heads, a.keys, a.value_depth = key_heads, keys, value_depth
        a.scale, a.causal, a.diagonal = scale, diagonal is not None, min(max(diagonal or 0, -queries), keys)
        a.q, a.k = steps_of(q, q.shape), steps_of(k, (batch, key_heads, keys, depth))
        a.v, a.y = steps_of(v, (*k.shape[:3], value_depth)), steps_of(y, (batch, heads, queries, value_depth))
        self.q, self.k, self.v, self.y, self.bias = q.start, k.start, v.start, y.start, NOWHERE
        if bias is not None:
            require(bias.dtype.kind == "b" or bias.dtype == q.dtype)
            bias, item = bias.expand((batch, heads, queries, keys)), bias.dtype.itemsize
            self.bias = bias.start
            a.bias = Bias(
                NULL, bias.dtype.kind == "b", bias.steps[0] * item, bias.steps[1] * item, bias.steps[2] * item,
                bias.steps[3] * item,
            )

    cdef int run(self, char** buffers) except -1 nogil:
        cdef Attention a = self.attention
        a.q.data, a.k.data, a.v.data = floats(self.q, buffers), floats(self.k, buffers), floats(self.v, buffers)
        a.y.data, a.bias.data = floats(self.y, buffers), locate(self.bias, buffers)
        return attend(&a)
