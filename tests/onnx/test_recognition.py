"""Nodes and patterns become named layers where they mean the same, and only there. All is checked with ONNX Runtime."""

import math

import numpy as np
import pytest
from drafts import Draft, convnet, encoder, kinds, layer_norm

LOWEST = float(np.finfo(np.float32).min)
ROOT_2, TANH_SCALE = math.sqrt(2), math.sqrt(2 / math.pi)


def w(x, *shape):
    return x.draft.weight(*shape)


def mean(x, axis=-1):
    return x.ReduceMean(axes=[axis])


def keras_norm(x, squared=lambda x: x * x):
    k = (mean(squared(x - mean(x))) + 1e-3).Sqrt().Reciprocal() * w(x, 4)
    return x * k + (w(x, 4) - mean(x) * k)


def normalized(x, centre=-1, spread=-1, power=2.0):
    centred = x - mean(x, centre)
    return centred / (mean(centred.Abs() ** power if power != 2 else centred**power, spread) + 1e-5).Sqrt()


def group_norm(x, scale=1.0):
    ones, zeros = x.draft.constant([scale] * 2), x.draft.constant([0.0] * 2)
    return x.Reshape([0, 2, -1]).InstanceNormalization(ones, zeros).Reshape(x.Shape()) * w(x, 4, 1, 1) + w(x, 4, 1, 1)


def softmax(x, summed=-1):
    exponentials = (x - x.ReduceMax(axes=[-1])).Exp()
    return exponentials / exponentials.ReduceSum([summed])


# Of an input of shape (batch, 4, 4, 4): the expression, and the one layer that it is.
LAYERS = [
    ("GELU", lambda x: x * ((x / ROOT_2).Erf() + 1.0) * 0.5),
    ("GELU", lambda x: (0.5 * x) * (1.0 + (x * (1 / ROOT_2)).Erf())),
    ("GELU", lambda x: x * (0.5 * (1.0 - (x.Neg() / ROOT_2).Erf()))),
    ("GELU", lambda x: 0.5 * x * (1.0 + (TANH_SCALE * (x + 0.044715 * x**3.0)).Tanh())),
    ("GELU", lambda x: 0.5 * x * (1.0 + (x * TANH_SCALE * (1.0 + 0.044715 * x * x)).Tanh())),
    ("SiLU", lambda x: x.Sigmoid() * x),
    ("SiLU", lambda x: x * (x * 1.0).Sigmoid()),
    ("HardSwish", lambda x: x * (x + 3.0).Clip(0.0, 6.0) / 6.0),
    ("HardSwish", lambda x: x * x.HardSigmoid(alpha=1 / 6)),
    ("Mish", lambda x: x * x.Softplus().Tanh()),
    ("ReLU6", lambda x: x.Clip(0.0, 6.0)),
    ("PReLU", lambda x: x.PRelu(w(x, 4, 1, 1))),
    ("SoftMax", softmax),
    ("SoftMax", lambda x: x.Softmax(axis=1)),
    ("LayerNormalization", lambda x: layer_norm(x, 4, 0.1)),
    ("LayerNormalization", normalized),
    ("LayerNormalization", keras_norm),
    ("LayerNormalization", lambda x: (x - mean(x)) * (mean(x * x) - mean(x) ** 2.0 + 0.1) ** -0.5 * w(x, 4)),
    ("LayerNormalization", lambda x: x.LayerNormalization(w(x, 4), epsilon=0.1)),
    ("RMSNorm", lambda x: w(x, 4) * (x * (1.0 / (mean(x**2.0) + 0.1).Sqrt()))),
    ("GroupNorm", group_norm),
    ("GroupNorm", lambda x: x.InstanceNormalization(w(x, 4), w(x, 4))),
    ("Linear", lambda x: w(x, 3) + x @ w(x, 4, 3)),
    (
        "SpatialConvolution",
        lambda x: x.Conv(w(x, 6, 2, 3, 2), group=2, pads=[0, 1, 2, 0], strides=[2, 1]) + w(x, 6, 1, 1),
    ),
    ("SpatialConvolution", lambda x: x.Conv(w(x, 2, 4, 2, 3), auto_pad="SAME_UPPER", strides=[1, 2])),
    ("SpatialDilatedConvolution", lambda x: x.Conv(w(x, 2, 4, 2, 2), dilations=[2, 1])),
    ("SpatialFullConvolution", lambda x: x.ConvTranspose(w(x, 4, 2, 3, 2), strides=[2, 3], output_padding=[1, 0])),
    ("SpatialMaxPooling", lambda x: x.MaxPool(kernel_shape=[3, 2], strides=[2, 1], ceil_mode=1)),
    ("SpatialAveragePooling", lambda x: x.AveragePool(kernel_shape=[3, 2], pads=[1, 0, 1, 0])),
    ("SpatialAdaptiveAveragePooling", lambda x: x.ReduceMean(axes=[-1, -2])),
    ("SpatialCrossMapLRN", lambda x: x.LRN(size=3, alpha=0.5)),
    ("CMul", lambda x: x * w(x, 4, 1)),
    ("Dropout", lambda x: x.Dropout(0.25, outputs=2)[0]),
    ("CAddTable", lambda x: x.Sum(x.Slice([0], [10**9], [0]))),
]
# And the layer that it is not.
NEAR_MISSES = [
    ("GELU", lambda x: x * ((x / 1.4).Erf() + 1.0) * 0.5),
    ("GELU", lambda x: x * ((x / ROOT_2).Erf() + 1.0) * 0.51),
    ("GELU", lambda x: x.Sin() * ((x / ROOT_2).Erf() + 1.0) * 0.5),
    ("GELU", lambda x: x * ((x / ROOT_2).Erf() + 1.0) * np.full((1,) * 5, 0.5)),
    ("GELU", lambda x: 0.5 * x * (1.0 + (TANH_SCALE * (x + 0.044715 * x**2.0)).Tanh())),
    ("SiLU", lambda x: x * (x * 1.702).Sigmoid()),
    ("SiLU", lambda x: x / x.Sigmoid()),
    ("SiLU", lambda x: x * x.Relu().Sigmoid()),
    ("HardSwish", lambda x: x * (x + 3.0).Clip(0.0, 4.0) / 6.0),
    ("HardSwish", lambda x: x * x.HardSigmoid()),
    ("PReLU", lambda x: x.PRelu(w(x, 4))),
    ("SoftMax", lambda x: softmax(x, summed=-2)),
    ("LayerNormalization", lambda x: normalized(x, centre=-2)),
    ("LayerNormalization", lambda x: normalized(x, power=3.0)),
    ("LayerNormalization", lambda x: (x - mean(x)) / (mean((x - mean(x)) ** 2.0).Sqrt() + 0.1)),
    ("LayerNormalization", lambda x: (x - mean(x)) / (mean(x**2.0) + 0.1).Sqrt()),
    ("LayerNormalization", lambda x: keras_norm(x, squared=lambda x: x.Abs())),
    ("LayerNormalization", lambda x: x.LayerNormalization(w(x, 4, 4), axis=2)),
    ("RMSNorm", lambda x: x / ((x * x).ReduceSum([-1]) + 0.1).Sqrt()),
    ("RMSNorm", lambda x: x / (mean(x * x.Abs()).Abs() + 0.1).Sqrt()),
    ("RMSNorm", lambda x: x / ((x * x).ReduceMean(axes=[-1], keepdims=0).Unsqueeze([2]) + 0.1).Sqrt()),
    ("RMSNorm", lambda x: x / (x.Mul(x).ReduceMean(axes=[-1, -2]) + 0.1).Sqrt()),
    ("Linear", lambda x: w(x, 3, 4) @ x),
    ("Linear", lambda x: x.Flatten().Gemm(w(x, 64, 2), alpha=2.0)),
    ("SpatialConvolution", lambda x: x.Conv(w(x, 2, 4, 2, 2), auto_pad="SAME_LOWER")),
]
# Parts that look as if they belonged to the layer before them.
NEIGHBOURS = [
    lambda x: x @ w(x, 4, 4) + w(x, 4, 1),
    lambda x: x @ w(x, 4, 1) + w(x, 4),
    lambda x: x.Conv(w(x, 4, 4, 1, 1)) + w(x, 4),
    lambda x: x.Conv(w(x, 1, 4, 1, 1)) + w(x, 4, 1, 1),
    lambda x: normalized(x) * w(x, 4, 1) + w(x, 4),
    lambda x: normalized(x) + w(x, 4),
    lambda x: normalized(x, 1, 1) * w(x, 4, 1, 1) + w(x, 4, 1, 1),
    lambda x: normalized(x, 1, 1) * w(x, 4),
    lambda x: group_norm(x, scale=2.0),
    lambda x: (y := x @ w(x, 4, 4)) * (y + w(x, 4)),
    lambda x: (y := x * 2.0).Relu() + y,
    lambda x: (y := x * 2.0).Reshape([-1, 4, 16]).Relu().Reshape(y.Shape()) + y,
]


def checked(folder, build, **options):
    draft = Draft(folder, **options)
    return kinds(draft.check(build(draft.input("x", ["batch", 4, 4, 4]))))


@pytest.mark.parametrize(("layer", "build"), LAYERS)
def test_a_pattern_is_one_layer(tmp_path, layer, build):
    assert checked(tmp_path, build) == checked(tmp_path, build, in_nodes=True) == [layer]


@pytest.mark.parametrize(("layer", "build"), NEAR_MISSES)
def test_a_near_miss_is_not(tmp_path, layer, build):
    assert layer not in checked(tmp_path, build)


@pytest.mark.parametrize("build", NEIGHBOURS)
def test_a_layer_takes_no_more_than_is_its_own(tmp_path, build):
    assert len(checked(tmp_path, build)) > 1


def test_whole_networks_leave_only_rearrangements(tmp_path):
    draft = Draft(tmp_path)
    model = draft.load(encoder(draft))
    layers = [type(module).__name__ for module in model if type(module).__module__ == "pylayers.nn"]
    assert [name for name in layers if name not in ("CAddTable", "MulConstant")] == [
        *("LookupTable", "LayerNormalization", "Linear", "Linear", "Linear", "ScaledDotProductAttention"),
        *("Linear", "GELU", "Tanh", "Linear"),
    ]
    draft = Draft(tmp_path)
    assert {type(module).__module__ for module in draft.load(convnet(draft))} == {"pylayers.nn"}


def swapped(k):
    return k.Transpose(perm=[0, 1, 3, 2])


def guarded(weights):
    return weights.IsNaN().Where(0.0, weights)


def repeated(x):
    """The first two heads, each for two heads of queries."""
    x = x.Slice([0], [2], [1])
    grown = x.Unsqueeze([2]).Expand(x.draft.node("Concat", x.size(0), [2], [2], x.size(2), [4], axis=0))
    return grown.reshaped(x.size(0), 4, x.size(2), 4)


def allowed(mask):
    """Booleans that leave each query its first key."""
    return mask.Greater(0.0).Or(np.arange(5) == 0)


# Of queries, keys, values, and a mask of floats.
ATTENTIONS = [
    lambda q, k, v, mask: (q @ swapped(k)).Softmax() @ v,
    lambda q, k, v, mask: (mask + q @ swapped(k) / 2.0).Softmax() @ v,
    lambda q, k, v, mask: ((q @ swapped(k) - mask) * 0.3 + mask.Sin()).Softmax(axis=3) @ v,
    lambda q, k, v, mask: guarded(((q * 0.7) @ (swapped(k) * 0.7) + mask).Softmax()) @ v,
    lambda q, k, v, mask: guarded((q @ swapped(k) + mask.Greater(1.0).Where(0.0, -np.inf)).Softmax()) @ v,
    lambda q, k, v, mask: (q @ swapped(k) + mask.Greater(1.0).Where(0.0, LOWEST)).Softmax() @ v,
    lambda q, k, v, mask: allowed(mask).Where(q @ swapped(k), LOWEST).Softmax() @ v,
    lambda q, k, v, mask: mask.Less(1.0).Expand((s := q @ swapped(k)).Shape()).Where(LOWEST, s).Softmax() @ v,
    lambda q, k, v, mask: (
        (allowed(mask).Where(q @ swapped(k), LOWEST) + mask.Less(1.0).Where(LOWEST, 0.0)).Softmax() @ v
    ),
    lambda q, k, v, mask: (q @ swapped(repeated(k))).Softmax() @ repeated(v),
    lambda q, k, v, mask: (q @ swapped(repeated(k))).Softmax() @ v,
    lambda q, k, v, mask: (q.Gather(0) @ k.Gather(0).Transpose(perm=[0, 2, 1])).Softmax() @ v.Gather(0),
]
NOT_ATTENTIONS = [
    lambda q, k, v, mask: (q @ swapped(k)).Softmax(axis=2) @ v,
    lambda q, k, v, mask: (q @ swapped(k)).Tanh().Softmax() @ v,
    lambda q, k, v, mask: (q @ swapped(k) * mask).Softmax() @ v,
    lambda q, k, v, mask: (mask - q @ swapped(k)).Softmax() @ v,
    lambda q, k, v, mask: allowed(mask).Where(q @ swapped(k), -1.0).Softmax() @ v,
    lambda q, k, v, mask: (p := (q @ swapped(k)).Softmax()) @ v + p.ReduceMax(axes=[-1]),
    lambda q, k, v, mask: (q.ReduceMean(axes=[0]) @ swapped(k)).Softmax() @ v,
    lambda q, k, v, mask: (q.ReduceMean(axes=[1]) @ swapped(k)).Softmax() @ v,
    lambda q, k, v, mask: (q.ReduceMean(axes=[2]) @ swapped(k) + mask).Softmax() @ v,
]


@pytest.mark.parametrize("build", ATTENTIONS + NOT_ATTENTIONS)
def test_attention(tmp_path, build):
    draft = Draft(tmp_path)
    q = draft.input("q", ["batch", 4, 3, 4])
    k, v = (draft.input(name, ["batch", 4, "keys", 4]) for name in "kv")
    found = kinds(draft.check(build(q, k, v, draft.input("mask", ["batch", 1, 3, "keys"])), keys=5))
    assert ("ScaledDotProductAttention" in found) == ("SoftMax" not in found) == (build in ATTENTIONS)


@pytest.mark.parametrize(("softcap", "layer"), [(0.0, "ScaledDotProductAttention"), (2.0, "onnx.Attention")])
def test_the_attention_operator_with_its_defaults_written_out(tmp_path, softcap, layer):
    draft = Draft(tmp_path, opset=23)
    q, k, v = (draft.input(name, ["batch", heads, 3, 4]) for name, heads in zip("qkv", (4, 2, 2), strict=True))
    y = q.Attention(k, v, is_causal=1, qk_matmul_output_mode=0, softcap=softcap)
    assert kinds(draft.check(y.GlobalAveragePool())) == [layer, "SpatialAdaptiveAveragePooling"]


@pytest.mark.parametrize("equation", ["abcd,abed->abce", "abcd, aecd -> ecba"])
def test_a_layer_after_an_einsum_knows_its_rank(tmp_path, equation):
    found = checked(tmp_path, lambda x: x.Einsum(x, equation=equation).GlobalMaxPool())
    assert found == ["onnx.Einsum", "SpatialAdaptiveMaxPooling"]
