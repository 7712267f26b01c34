from .simd cimport real

# A view of (batch, heads, rows, features). Steps count elements, and may be 0 in an input. Features are contiguous.
# The queries within one product of (N, T, 3 * H * D) are Heads(data, T * 3 * H * D, D, 3 * H * D).
cdef struct Heads:
    real* data
    Py_ssize_t batch_step, head_step, row_step

# A view of (batch, heads, queries, keys), whose steps count bytes and may be 0.
cdef struct Bias:
    const char* data  # NULL for none
    bint is_mask  # it holds booleans, which stand for 0 where they are true and for minus infinity elsewhere
    Py_ssize_t batch_step, head_step, query_step, key_step

# y = softmax(scale * q k' + bias) v. A query that sees no key, or only scores of minus infinity, gives zeros.
cdef struct Attention:
    Py_ssize_t batch, heads, queries, keys
    Py_ssize_t key_heads  # divides `heads`: query head h reads key and value head h // (heads // key_heads)
    Py_ssize_t depth, value_depth
    real scale
    bint causal  # if so, query i sees key j only where j <= i + diagonal
    Py_ssize_t diagonal  # 0 lines the first query up with the first key; keys - queries, the last with the last
    Heads q  # (batch, heads, queries, depth)
    Heads k  # (batch, key_heads, keys, depth)
    Heads v  # (batch, key_heads, keys, value_depth)
    Heads y  # (batch, heads, queries, value_depth); it overlaps no input
    Bias bias


# The forward pass without dropout. Any size may be 0. It is re-entrant, and fails only for lack of memory.
cdef int attend(const Attention* attention) except -1 nogil
