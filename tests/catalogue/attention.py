import numpy as np
from support import Case

from pylayers import nn

from .activations import softmax
from .dense import linear
from .normalization import layer_norm


def attention(m, input):
    x, y, bias = [*input, 0.0][:3] if isinstance(input, list) else (input, input, 0.0)
    q, k, v = (
        linear(layer, source).reshape(*source.shape[:2], m.numHeads, -1).swapaxes(1, 2)
        for layer, source in zip(m.modules, (x, y, y), strict=False)
    )
    bias = np.where(bias, 0, -np.inf) if np.asarray(bias).dtype == bool else bias
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + bias
    if m.causal:
        scores = np.where(np.tri(x.shape[1], y.shape[1], y.shape[1] - x.shape[1]), scores, -np.inf)
    return linear(m.modules[3], (softmax(scores, 3) @ v).swapaxes(1, 2).reshape(x.shape))


def dot_product(m, input):
    q, k, v, bias = [*input, 0.0][:4]
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (m.scale or q.shape[3] ** -0.5) + bias
    if m.causal:
        diagonal = 0 if m.alignStart else k.shape[2] - q.shape[2]
        scores = np.where(np.tri(q.shape[2], k.shape[2], diagonal), scores, -np.inf)
    return softmax(scores, 3) @ v


def feed_forward(m, x):
    return linear(m[-1], np.maximum(linear(m[0], x), 0))


def encoder(m, input):
    x, mask = input if isinstance(input, list) else (input, np.ones(input.shape[:2], bool))
    branches = lambda x: attention(m.modules[0], [x, x, mask[:, None, None]]), lambda x: feed_forward(m.modules[3], x)
    for branch, norm in zip(branches, m.modules[2::3], strict=True):
        x = x + branch(layer_norm(norm, x)) if m.normFirst else layer_norm(norm, x + branch(x))
    return [x, mask] if isinstance(input, list) else x


def positions(m, x):
    y = x.copy()
    for t, j in np.ndindex(x.shape[-2:]):
        y[..., t, j] += (np.cos if j % 2 else np.sin)(t / m.base ** ((j - j % 2) / x.shape[-1]))
    return y


CASES = [
    Case(
        lambda: nn.Attention(12, 3),
        (2, 5, 12),
        attention,
        large=(3, 150, 12),
        empty=(0, 5, 12),
        refuses=((5, 12), (2, 5, 11), [(2, 5, 12)], [(2, 5, 12), (3, 5, 12)], [(2, 5, 12), (2, 4, 12), (5, 5)]),
    ),
    Case(lambda: nn.Attention(38, 2, causal=True, withBias=True), [(1, 75, 38), (1, 83, 38)], attention),
    Case(
        lambda: nn.Attention(6, 2),
        [(5, 3, 6), (5, 4, 6), (3, 4)],
        attention,
        large=[(9, 40, 6), (9, 50, 6), (40, 50)],
        empty=[(2, 0, 6), (2, 4, 6), (0, 4)],
    ),
    Case(lambda: nn.Attention(4, 2, causal=True), [(1, 80, 4), (1, 260, 4)], attention),
    Case(lambda: nn.Attention(6, 2, causal=True), [(2, 3, 6), (2, 4, 6), (2, 1, 1, 4)], attention),
    Case(
        nn.ScaledDotProductAttention,
        [(2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 3), (2, 1, 3, 6)],
        dot_product,
        large=[(3, 4, 90, 5), (3, 1, 70, 5), (3, 1, 70, 3)],
        empty=[(0, 4, 3, 5), (0, 2, 6, 5), (0, 2, 6, 3)],
        refuses=(
            (2, 4, 3, 5),
            [(4, 3, 5)] * 3,
            [(2, 4, 3, 5), (2, 3, 6, 5), (2, 3, 6, 5)],
            [(2, 4, 3, 5), (2, 4, 6, 4), (2, 4, 6, 4)],
            [(2, 4, 3, 5), (2, 4, 6, 5), (2, 4, 5, 5)],
            [(2, 4, 3, 5), (2, 4, 6, 5), (2, 4, 6, 5), (6, 3)],
        ),
    ),
    Case(lambda: nn.ScaledDotProductAttention(0.3, causal=True), [(1, 2, 3, 4), *[(1, 2, 5, 4)] * 2], dot_product),
    Case(
        lambda: nn.ScaledDotProductAttention(causal=True, alignStart=True),
        [(1, 2, 5, 4), *[(1, 2, 3, 4)] * 2],
        dot_product,
    ),
    Case(lambda: nn.FeedForwardNetwork(5, 9, 0.5).evaluate(), (2, 3, 5), feed_forward, refuses=((2, 3, 4),)),
    Case(
        lambda: nn.TransformerEncoderLayer(6, 2, 9, 0),
        (2, 5, 6),
        encoder,
        large=(9, 90, 6),
        empty=(0, 5, 6),
        refuses=((5, 6), [(2, 5, 6), (2, 5)], [(2, 5, 6), lambda rng: np.ones((2, 4), bool)]),
    ),
    Case(lambda: nn.TransformerEncoderLayer(6, 3, 9, normFirst=True, causal=True).evaluate(), (2, 5, 6), encoder),
    Case(nn.PositionalEncoding, (2, 5, 7), positions, large=(9, 800, 7), empty=(0, 5, 7), refuses=((5,),)),
]
