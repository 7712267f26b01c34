"""A few nodes for each of ONNX's operators, in old and new opsets. test_operators.py derives its tests from them."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

N = "n"  # in a shape: the size that changes between calls


class Given(NamedTuple):
    """An input of the model, drawn from `low` to below `high`."""

    shape: tuple
    low: float = -2
    high: float = 2
    dtype: type = np.float32

    def draw(self, rng, n):
        shape = tuple(n if size is N else size for size in self.shape)
        draw = rng.uniform if self.dtype is np.float32 else rng.integers
        return np.asarray(draw(self.low, self.high, shape)).astype(self.dtype)


def x(*shape):
    return Given(shape)


def positive(*shape):
    return Given(shape, 0.5, 2)


def whole(low, high, *shape, dtype=np.int64):
    return Given(shape, low, high, dtype)


def flags(*shape):
    return Given(shape, 0, 2, bool)


def weight(*shape):
    """A stored tensor, which still has its gradient checked."""
    return np.random.default_rng(shape).uniform(0.3, 1, shape).astype(np.float32) * np.float32(-1) ** (len(shape) > 1)


def f32(value):
    return np.array(value, np.float32)


def octets(dtype, *shape):
    return np.random.default_rng(shape).integers(-60, 60, shape).astype(dtype)


class Row:
    """Among the inputs, lists and ints are stored as int64 and arrays as they are. None leaves one out."""

    def __init__(self, kind, *inputs, opset=21, outputs=1, **attributes):
        self.kind, self.opset, self.outputs, self.attributes = kind, opset, outputs, attributes
        self.inputs = [np.array(given, np.int64) if isinstance(given, (int, list)) else given for given in inputs]

    def draw(self, rng, n):
        """All the inputs, stored ones included."""
        return [given.draw(rng, n) if isinstance(given, Given) else given for given in self.inputs]

    def feeds(self, rng, n):
        return {f"x{i}": given.draw(rng, n) for i, given in enumerate(self.inputs) if isinstance(given, Given)}

    def free_axes(self):
        given = {f"x{i}": given.shape for i, given in enumerate(self.inputs) if isinstance(given, Given)}
        return {name: [axis for axis, size in enumerate(shape) if size is N] for name, shape in given.items()}

    def model(self):
        names = ["" if given is None else f"x{i}" for i, given in enumerate(self.inputs)]
        inputs, stored = [], []
        for name, given in zip(names, self.inputs, strict=True):
            if isinstance(given, Given):
                code = helper.np_dtype_to_tensor_dtype(np.dtype(given.dtype))
                inputs.append(helper.make_tensor_value_info(name, code, given.shape))
            elif given is not None:
                stored.append(numpy_helper.from_array(np.asarray(given), name))
        outputs = [f"y{i}" for i in range(self.outputs)]
        attributes = {
            k: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v for k, v in self.attributes.items()
        }
        node = helper.make_node(self.kind, names, outputs, **attributes)
        graph = helper.make_graph([node], "row", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


def each(kinds, *inputs, **settings):
    return [Row(kind, *inputs, **settings) for kind in kinds.split()]


IMAGE = x(N, 4, 5, 6)
SCALES = f32(0.05), np.array(120, np.uint8)
SEQUENCE, LENGTHS = x(4, N, 2), whole(1, 5, N, dtype=np.int32)
REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
ROWS = [
    # Arithmetic
    *each("Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor Identity IsInf IsNaN Neg Round Sign Sin Sinh", x(N, 3)),
    *each("Acos Asin Tan", Given((N, 3), -0.9, 0.9)),
    *each("Atanh Log1p", Given((N, 3), -0.9, 0.9), opset=29),
    Row("Acosh", Given((N, 3), 1.1, 9)),
    Row("Expm1", x(N, 3), opset=29),
    *each("Log Reciprocal Sqrt", positive(N, 3)),
    *each("Abs Neg Sign", whole(-3, 4, N, 3)),
    *each("Add Sub Mul Div Max Min Sum Mean Equal Less LessOrEqual Greater GreaterOrEqual", x(N, 1, 3), positive(2, 3)),
    *each("Add Sub Mul Div Max Min Mod Pow Equal Less", whole(-9, 9, N, 3), whole(1, 4, 3)),
    *each("Max Min Sum Mean", x(N, 3), x(3), x(N, 1)),
    *each("And Or Xor", flags(N, 3), flags(3)),
    Row("Not", flags(N, 3)),
    Row("Mod", x(N, 3), positive(3), fmod=1),
    Row("Pow", positive(N, 3), x(3)),
    *(Row("Pow", positive(N, 3), f32(exponent)) for exponent in (0.5, 2, 3, -2)),
    Row("Clip", x(N, 3), opset=7, min=-0.5),
    Row("Clip", x(N, 3), f32(-0.5), f32(1)),
    Row("Clip", x(N, 3), None, positive()),
    Row("Clip", whole(-5, 5, N, 3), 2, -1),
    Row("Where", flags(N, 1), x(N, 3), x(3)),
    *(Row("Cast", x(N, 3), to=code) for code in (6, 9, 11)),
    Row("CastLike", whole(0, 9, N), x(1)),
    # Activations
    *each("Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Sigmoid Softplus Softsign Tanh", x(N, 5)),
    *each("Celu Elu HardSigmoid LeakyRelu ThresholdedRelu", x(N, 5), alpha=0.7),
    Row("Elu", x(N, 5), alpha=-0.7),
    Row("Gelu", x(N, 5), approximate="tanh"),
    Row("Shrink", x(N, 5), bias=0.2),
    Row("PRelu", IMAGE, weight(4, 1, 1)),
    Row("Swish", x(N, 5), opset=24, alpha=1.7),
    *each("GeGLU SwiGLU", x(N, 5), x(N, 5), opset=29),
    *each("Softmax LogSoftmax Hardmax", x(N, 3, 2), opset=11),
    *each("Softmax LogSoftmax Hardmax", x(N, 3, 2), axis=1),
    # Constants and shapes
    Row("Constant", value_floats=[1.0, 2.0]),
    Row("ConstantOfShape", [2, 3], value=np.array([7], np.int32)),
    *each("Shape Size", IMAGE),
    Row("EyeLike", x(N, 4), k=1),
    Row("Range", whole(-3, 0), whole(2, 9), 2),
    Row("Range", f32(3.2), x(), f32(-0.5)),
    Row("OneHot", whole(-4, 4, N, 2), 4, f32([0.5, 2]), axis=1),
    Row("Reshape", IMAGE, [0, -1, 3]),
    Row("Flatten", IMAGE, axis=-2),
    Row("Squeeze", x(N, 1, 3), opset=11, axes=[-2]),
    Row("Squeeze", x(N, 1, 3, 1)),
    Row("Unsqueeze", x(N, 3), opset=9, axes=[0, 2]),
    Row("Unsqueeze", x(N, 3), [-1]),
    Row("Transpose", IMAGE, perm=[2, 0, 3, 1]),
    Row("Concat", x(N, 3), x(2, 3), x(N, 3), axis=0),
    Row("Split", x(N, 5), opset=11, outputs=2, axis=1, split=[1, 4]),
    Row("Split", x(N, 5), outputs=3, axis=-1, num_outputs=3),
    Row("Slice", IMAGE, opset=9, starts=[1, -3], ends=[1000, -1], axes=[0, 3]),
    Row("Slice", IMAGE, [-1, -9], [-(2**63), -9], [0, 2], [-2, -1]),
    Row("Slice", IMAGE, whole(0, 2, 1), whole(2, 9, 1), [3]),
    Row("Expand", x(N, 1), [2, 1, 3]),
    Row("Tile", x(N, 1, 2), [2, 3, 1]),
    Row("Pad", x(N, 3), opset=7, pads=[1, 0, 0, 2], value=1.5),
    Row("Pad", x(N, 3), [1, -1, 0, 2], x()),
    *(Row("Pad", x(N, 5), [2, 1], None, [-1], mode=mode) for mode in ("edge", "reflect", "wrap")),
    Row("CenterCropPad", x(N, 5, 2), [2, 5], axes=[1, 2]),
    Row("Trilu", x(2, N, 4), whole(-1, 2), upper=0),
    *(Row("DepthToSpace", x(N, 8, 2, 1), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    Row("SpaceToDepth", x(N, 2, 4, 2), blocksize=2),
    # Indexing
    Row("Gather", x(3, 4), whole(-4, 4, N, 2, dtype=np.int32), axis=1),
    Row("Gather", x(N, 4), -1),
    Row("Gather", weight(5, 4), whole(-5, 5, N, 2, dtype=np.int32)),
    Row("GatherElements", x(N, 4), whole(-4, 4, N, 6), axis=1),
    Row("GatherND", x(3, 3, 2), whole(-3, 3, N, 2)),
    Row("GatherND", x(N, 3, 2), whole(-3, 3, N, 4, 1), batch_dims=1),
    Row("Scatter", x(N, 4), whole(0, 4, N, 1), x(N, 1), opset=9, axis=1),
    Row("ScatterElements", x(N, 4), whole(-4, 4, N, 1), x(N, 1), axis=-1),
    *(Row("ScatterElements", x(3, 2), whole(-3, 3, N, 2), x(N, 2), reduction=how) for how in ("add", "mul", "max")),
    Row("ScatterElements", x(3, 2), whole(-3, 3, N, 2), x(N, 2), opset=29, reduction="mean"),
    Row("ScatterND", x(N, 3, 2), [[0, 1], [-1, -1]], x(2, 2)),
    Row(
        "ScatterND",
        whole(0, 9, 3, 2, dtype=np.int32),
        whole(0, 3, N, 1),
        whole(0, 9, N, 2, dtype=np.int32),
        reduction="min",
    ),
    Row("ReverseSequence", x(4, N, 2), whole(1, 5, N)),
    *(
        Row("TensorScatter", x(N, 2, 5, 3), x(N, 2, 2, 3), whole(0, 4, N), opset=24, mode=how)
        for how in ("linear", "circular")
    ),
    # Reductions and ranking
    *each(REDUCTIONS, x(N, 3, 2), opset=11, axes=[0, -1], keepdims=0),
    *each(REDUCTIONS, x(N, 3, 2), [1]),
    *each("ReduceL1 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum", whole(-3, 4, N, 3, dtype=np.int32), [0]),
    Row("ReduceMax", flags(N, 2), [1]),
    Row("ReduceLogSum", positive(N, 3)),
    Row("CumSum", x(N, 300), 0),
    Row("CumSum", x(N, 3), -1, exclusive=1, reverse=1),
    Row("CumSum", whole(0, 2, 2, N, dtype=np.int32), 1),
    *each("ArgMax ArgMin", x(N, 7, 2), axis=1, keepdims=0),
    *each("ArgMax ArgMin", whole(0, 3, N, 7, dtype=np.int32), axis=-1, select_last_index=1),
    Row("TopK", x(N, 9), opset=9, outputs=2, k=9),
    Row("TopK", whole(0, 5, 20, N), [6], outputs=2, axis=0, largest=0),
    Row("NonZero", flags(N, 4)),
    Row("Compress", x(N, 4), flags(4), axis=1),
    *(
        Row("NonMaxSuppression", positive(N, 30, 4), x(N, 2, 30), [5], f32([0.1]), f32([0]), center_point_box=form)
        for form in (0, 1)
    ),
    # Products
    Row("MatMul", x(N, 1, 2, 3), x(2, 3, 4)),
    Row("MatMul", x(3), x(N, 3, 2)),
    Row("MatMul", whole(-9, 9, N, 3), whole(-9, 9, 3, 2)),
    Row("Gemm", x(N, 3), weight(4, 3), weight(4), transB=1),
    Row("Gemm", x(3, N), x(3, 4), x(N, 1), opset=7, transA=1, alpha=0.5, beta=2.0),
    Row("Einsum", x(N, 2, 3, 4), x(N, 2, 5, 4), equation="bhid,bhjd->bhij"),
    Row("Einsum", x(N, 3, 3), x(3, 2), x(2, 4), equation="...ii,ij,jk"),
    Row("Einsum", x(N, 2), x(3), equation="ab, c -> ca"),
    # Windows
    Row("Conv", IMAGE, weight(6, 2, 2, 3), weight(6), group=2, dilations=[2, 1], pads=[0, 2, 1, 0], strides=[1, 2]),
    *(Row("Conv", x(1, 2, N), weight(3, 2, 4), auto_pad=side, strides=[2]) for side in ("SAME_UPPER", "SAME_LOWER")),
    Row("ConvTranspose", x(N, 4, 2, 3), weight(4, 1, 3, 2), weight(2), group=2, strides=[2, 1], output_padding=[1, 0]),
    *(
        Row("ConvTranspose", x(1, 2, N), weight(2, 3, 3), auto_pad=side, strides=[2])
        for side in ("SAME_UPPER", "SAME_LOWER")
    ),
    Row("Col2Im", x(N, 12, 12), [4, 5], [2, 3], dilations=[2, 1], pads=[1, 0, 1, 2], strides=[1, 2]),
    Row("DFT", x(N, 7, 2, 1), opset=17, onesided=1),
    Row("DFT", x(N, 5, 2), 8, inverse=1),
    Row("DFT", x(4, N, 2), None, 0, inverse=1, onesided=1),
    *each("BlackmanWindow HammingWindow HannWindow", 9, periodic=0),
    Row("STFT", x(N, 20, 1), 3, weight(8)),
    Row("STFT", x(N, 12, 2), 2, None, 5, onesided=0),
    *each("AveragePool LpPool MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1),
    Row("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=1),
    Row("AveragePool", x(1, 2, N), opset=7, kernel_shape=[2], auto_pad="SAME_LOWER"),
    Row("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 2], dilations=[1, 2], storage_order=1),
    *each("GlobalAveragePool GlobalLpPool GlobalMaxPool", x(2, 3, N, 2)),
    Row("Upsample", x(1, 2, N, 3), opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    Row("Upsample", x(1, 2, N, 3), f32([1, 1, 2, 2]), opset=9, mode="linear"),
    Row("Resize", IMAGE, f32([1, 1, 0.6, 2]), opset=10),
    Row("Resize", x(1, 2, N, 3), f32([]), f32([]), [1, 2, 4, 7], opset=11, mode="cubic"),
    Row(
        "Resize",
        x(1, 2, N, 5),
        None,
        f32([1, 1, 2, 0.5]),
        mode="linear",
        coordinate_transformation_mode="align_corners",
    ),
    Row("Resize", whole(0, 255, N, 1, 2, 3, dtype=np.uint8), None, None, [4, 5], axes=[2, 3]),
    *(
        Row("GridSample", IMAGE, x(N, 3, 2, 2), mode=mode, padding_mode=padding, align_corners=aligned)
        for mode, padding, aligned in [
            ("linear", "zeros", 0),
            ("linear", "reflection", 1),
            ("nearest", "border", 1),
            ("cubic", "reflection", 0),
            ("cubic", "zeros", 1),
        ]
    ),
    Row("GridSample", x(1, 2, 3, N, 2), x(1, 2, 3, 2, 3)),
    *(Row("AffineGrid", x(2, 2, 3), [2, 1, 3, 4], align_corners=aligned) for aligned in (0, 1)),
    Row("RoiAlign", x(2, 3, 5, 6), Given((N, 4), -2, 7), whole(0, 2, N), output_height=2, sampling_ratio=2),
    Row("RoiAlign", x(2, 3, 5, 6), Given((N, 4), 0, 12), whole(0, 2, N), opset=10, output_width=2, spatial_scale=0.5),
    # Normalisation
    Row("BatchNormalization", IMAGE, *[weight(4)] * 4, epsilon=0.01),
    Row("BatchNormalization", x(N, 2, 3), *[-weight(2, 3)] * 4, opset=7, spatial=0),
    Row("InstanceNormalization", IMAGE, weight(4), weight(4)),
    Row("GroupNormalization", IMAGE, weight(4), weight(4), num_groups=2),
    Row("LayerNormalization", x(N, 3, 4), weight(3, 4), weight(3, 4), outputs=3, axis=1),
    Row("LayerNormalization", x(N, 3, 4), weight(3, 1)),
    Row("RMSNormalization", x(N, 3, 4), weight(4), opset=23),
    Row("MeanVarianceNormalization", IMAGE),
    *(Row("LpNormalization", x(N, 3), p=p) for p in (1, 2)),
    Row("LRN", IMAGE, size=3, alpha=0.5),
    Row("Dropout", x(N, 3), opset=7, ratio=0.5),
    Row("Dropout", x(N, 3), f32(0.5), outputs=2),
    # Losses
    Row("NegativeLogLikelihoodLoss", x(N, 4), whole(0, 4, N)),
    Row("NegativeLogLikelihoodLoss", x(N, 4, 2), whole(-1, 4, N, 2), ignore_index=-1, reduction="none"),
    Row("SoftmaxCrossEntropyLoss", x(N, 4, 9), whole(0, 4, N, 9), weight(4), outputs=2, ignore_index=2),
    # Sequences
    Row("Attention", x(2, N, 8), x(2, N, 4), x(2, N, 6), opset=23, is_causal=1, q_num_heads=4, kv_num_heads=2),
    Row("Attention", x(1, 2, N, 3), x(1, 1, 4, 3), x(1, 1, 4, 2), x(N, 4), opset=23, softcap=2.0),
    Row(
        "RotaryEmbedding",
        x(1, 2, N, 6),
        weight(9, 2),
        weight(9, 2) + 1,
        whole(0, 9, 1, N),
        opset=23,
        rotary_embedding_dim=4,
    ),
    Row("RotaryEmbedding", x(1, N, 8), x(1, N, 2), x(1, N, 2), opset=23, interleaved=1, num_heads=2),
    Row(
        "RNN", SEQUENCE, weight(1, 3, 2), weight(1, 3, 3), None, LENGTHS, outputs=2, hidden_size=3, direction="reverse"
    ),
    Row(
        "GRU",
        SEQUENCE,
        weight(1, 9, 2),
        weight(1, 9, 3),
        weight(1, 18),
        outputs=2,
        hidden_size=3,
        linear_before_reset=1,
    ),
    Row(
        "LSTM",
        SEQUENCE,
        weight(2, 12, 2),
        weight(2, 12, 3),
        weight(2, 24),
        LENGTHS,
        x(2, N, 3),
        x(2, N, 3),
        outputs=3,
        hidden_size=3,
        direction="bidirectional",
    ),
    # Quantised
    Row("QuantizeLinear", x(N, 3), *SCALES),
    Row("QuantizeLinear", x(N, 3, 2), weight(3) / 50, octets(np.int8, 3)),
    Row("QuantizeLinear", x(N, 5), Given((N, 3), 0.01, 0.1), output_dtype=5, block_size=2),
    Row("DequantizeLinear", whole(0, 256, N, 3, dtype=np.uint8), *SCALES),
    Row("DequantizeLinear", whole(-99, 99, 3, N, dtype=np.int8), weight(3), axis=0),
    Row("DynamicQuantizeLinear", x(N, 7), outputs=3),
    Row(
        "MatMulInteger",
        whole(0, 256, 2, N, 300, dtype=np.uint8),
        octets(np.int8, 300, 4),
        SCALES[1],
        octets(np.int8, 4),
    ),
    Row(
        "ConvInteger",
        whole(0, 256, N, 32, 6, 6, dtype=np.uint8),
        octets(np.uint8, 32, 32, 3, 3),
        SCALES[1],
        pads=[1] * 4,
    ),
    Row(
        "QLinearMatMul",
        whole(0, 256, N, 5, dtype=np.uint8),
        *SCALES,
        octets(np.uint8, 5, 3),
        f32(0.003),
        SCALES[1],
        *SCALES,
    ),
    Row(
        "QLinearConv",
        whole(0, 256, N, 2, 5, dtype=np.uint8),
        *SCALES,
        octets(np.uint8, 3, 2, 2),
        weight(3) / 300,
        SCALES[1],
        *SCALES,
        octets(np.int32, 3),
        strides=[2],
    ),
    # Random ones, with no spread so that they can be compared
    Row("RandomNormal", shape=[2, 3], mean=2.0, scale=1e-9),
    Row("RandomNormalLike", x(N, 3), mean=2.0, scale=1e-9),
    Row("RandomUniform", shape=[2, 3], low=2.0, high=2.000001),
    Row("RandomUniformLike", x(N, 3), low=2.0, high=2.000001),
]
