"""What can be said of a tensor's type and shape for every input, without running anything.

A size that is not known is an object that stands for it. The same object means the same size, and two objects may or
may not be equal. That is enough to see that a Reshape to ``[Shape(x)[0], Shape(x)[1], 12, -1]`` keeps two axes of x and
makes heads of 32 features. The rules only inform the choice of modules: an operator without one tells nothing, and
the operator graph checks all sizes when the model runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from ...._graph.onnx import OPERATORS, dtype_of
from ....ops._operators import BOOL, INT64
from .network import MAX_RANK, Node, Tensor

Shape = tuple[Any, ...]
Rule = Callable[..., Shape | None]

#: What a rule runs into at a node that is not what it was written for.
MALFORMED = ArithmeticError, AttributeError, LookupError, TypeError, ValueError
_ENDLESS = 10**9  # for "to the end", tf2onnx writes this, and other exporters more
_RULES: dict[str, Rule] = {}

_COMPARISONS = "Equal Greater GreaterOrEqual Less LessOrEqual"
_RESULT_TYPES = {
    **dict.fromkeys(f"{_COMPARISONS} IsInf IsNaN".split(), BOOL),
    **dict.fromkeys(["ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape", "Size"], INT64),
    **dict.fromkeys(["ConvInteger", "MatMulInteger"], np.dtype(np.int32)),
    "DynamicQuantizeLinear": np.dtype(np.uint8),
}
# The input whose type the result has, where that is not the first.
_TYPE_SOURCES = {"CastLike": 1, "DequantizeLinear": 1, "OneHot": 2, "QuantizeLinear": 2, "Where": 1}
_TYPED_BY_WEIGHT = {"BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul"}


def unknown(count: int) -> Shape:
    return tuple(object() for _ in range(count))


def is_known(size: Any) -> TypeGuard[int]:
    return isinstance(size, int)


def infer(node: Node) -> None:
    """Set the types and shapes of the node's outputs."""
    if node.op_type == "If":
        for tensor, *results in zip(node.outputs, *(branch.outputs for branch in node.branches), strict=True):
            _merge(tensor, *results)
    elif node.op_type in OPERATORS:
        try:
            dtype, rule = _result_type(node), _RULES.get(node.op_type)
            shape = rule(node, *(x and x.shape for x in node.inputs)) if rule else None
        except MALFORMED:
            return  # the node is malformed, and will say how when it runs
        for tensor in node.outputs if node.op_type == "Split" else node.outputs[:1]:
            tensor.dtype = dtype
            if shape is not None and len(shape) <= MAX_RANK:
                tensor.shape = tuple(object() if size is None else size for size in shape)
        _infer_further_outputs(node)


def _infer_further_outputs(node: Node) -> None:
    first, *others = node.outputs
    if node.op_type == "DynamicQuantizeLinear":  # its scale and its zero point
        for tensor, dtype in zip(others, (dtype_of(1), first.dtype), strict=False):
            tensor.dtype, tensor.shape = dtype, ()
    elif node.op_type in ("GRU", "LSTM", "RNN"):  # the last state
        for tensor in others:
            tensor.dtype, tensor.shape = first.dtype, unknown(3)


def _merge(tensor: Tensor, one: Tensor, other: Tensor) -> None:
    if one.dtype is not None and other.dtype is not None and one.dtype == other.dtype:
        tensor.dtype = one.dtype
    if one.shape is not None and other.shape is not None and one.rank == other.rank:
        tensor.shape = tuple(a if a == b else object() for a, b in zip(one.shape, other.shape, strict=True))


def _result_type(node: Node) -> np.dtype[Any] | None:
    if node.op_type in _RESULT_TYPES:
        return _RESULT_TYPES[node.op_type]
    if code := node.attributes.get("to") or node.attributes.get("dtype") or node.attributes.get("output_dtype"):
        return dtype_of(code)
    if node.op_type == "ConstantOfShape":
        return node.attributes["value"].dtype if "value" in node.attributes else dtype_of(1)
    source = node.input(_TYPE_SOURCES.get(node.op_type, 0))
    if source is not None and source.dtype is None and node.op_type in _TYPED_BY_WEIGHT:
        source = node.input(1)
    return None if source is None else source.dtype


def _rule(names: str, needs_input: bool = True) -> Callable[[Rule], Rule]:
    """A rule gets the node and the shapes of its inputs. In its result, None is a size that is new."""

    def register(rule: Rule) -> Rule:
        def guarded(node: Node, x: Shape | None, *others: Shape | None) -> Shape | None:
            return None if x is None and needs_input else rule(node, x, *others)

        _RULES.update(dict.fromkeys(names.split(), guarded))
        return rule

    return register


def _replaced(shape: Shape, axis: int, *sizes: Any) -> Shape:
    axis = range(len(shape))[axis]
    return *shape[:axis], *sizes, *shape[axis + 1 :]


def axes_of(node: Node, rank: int) -> list[int] | None:
    """Those of a reduction, Squeeze or Unsqueeze, counted from 0 and in order. None if not given or not constant."""
    axes = node.setting("axes", 1)
    if not isinstance(axes, list) or not axes or not all(type(axis) is int and -rank <= axis < rank for axis in axes):
        return None
    return sorted({axis % rank for axis in axes})


@_rule("""
    Abs Acos Acosh Asin Asinh Atan Atanh BatchNormalization Cast CastLike Ceil Celu Clip Cos Cosh CumSum
    DequantizeLinear Dropout DynamicQuantizeLinear Elu Erf Exp Expm1 EyeLike Floor Gelu GroupNormalization HardSigmoid
    HardSwish Hardmax InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Log Log1p LogSoftmax
    LpNormalization MeanVarianceNormalization Mish Neg Not PRelu QuantizeLinear RMSNormalization RandomNormalLike
    RandomUniformLike Reciprocal Relu ReverseSequence RotaryEmbedding Round Scatter ScatterElements ScatterND Selu
    Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Swish Tan Tanh TensorScatter ThresholdedRelu Trilu
""")
def _same(node: Node, x: Shape, *others: Any) -> Shape:
    return x


def _broadcast(*shapes: Any) -> Shape | None:
    if None in shapes:
        return None
    rank, result = max(map(len, shapes)), []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        larger = {size for size in sizes if size != 1} or {1}
        result.append(next(iter(larger)) if len(larger) == 1 else next(filter(is_known, larger), None))
    return tuple(result)


@_rule(f"Add And Div Max Mean Min Mod Mul Or Pow Sub Sum Where Xor {_COMPARISONS}")
def _elementwise(node: Node, *shapes: Shape | None) -> Shape | None:
    return _broadcast(*shapes)


@_rule("MatMul MatMulInteger")
def _product(node: Node, a: Shape, b: Shape | None, *others: Any) -> Shape | None:
    if b is None or min(len(a), len(b)) < 2:
        return None
    return *(_broadcast(a[:-2], b[:-2]) or ()), a[-2], b[-1]


@_rule("Attention")
def _attention(node: Node, q: Shape, k: Shape | None, v: Shape | None, *others: Any) -> Shape:
    return *q[:-1], v[-1] if v and len(v) == 4 else None


@_rule("Einsum")
def _einsum(node: Node, *shapes: Any) -> Shape | None:
    operands, arrow, result = node.attributes["equation"].replace(" ", "").partition("->")
    if not arrow or "." in operands:
        return None
    pairs = zip(operands.split(","), shapes, strict=True)
    sizes = [pair for letters, shape in pairs for pair in zip(letters, shape, strict=True)]
    return sum((_broadcast(*((size,) for own, size in sizes if own == letter)) or () for letter in result), ())


@_rule("Gemm", needs_input=False)
def _gemm(node: Node, a: Shape | None, b: Shape | None, *others: Any) -> Shape:
    return a and a[bool(node.attributes.get("transA"))], b and b[not node.attributes.get("transB")]


@_rule("Conv ConvInteger ConvTranspose", needs_input=False)
def _convolution(node: Node, x: Shape | None, weight: Shape | None, *others: Any) -> Shape | None:
    if weight is None:
        return None
    planes = weight[1] * node.attributes.get("group", 1) if node.op_type == "ConvTranspose" else weight[0]
    return x and x[0], planes, *unknown(len(weight) - 2)


@_rule("AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool")
def _pooling(node: Node, x: Shape) -> Shape:
    return *x[:2], *[1 if node.op_type.startswith("Global") else None] * (len(x) - 2)


@_rule("CenterCropPad DepthToSpace GridSample QLinearConv Resize RoiAlign SpaceToDepth Tile TopK Upsample")
def _same_rank(node: Node, x: Shape, *others: Any) -> Shape:
    return unknown(len(x))


@_rule("Pad")
def _pad(node: Node, x: Shape, *others: Any) -> Shape:
    pads = node.setting("pads", 1)
    if pads is None or node.input(3):
        return unknown(len(x))
    return tuple(None if pads[axis] or pads[axis + len(x)] else size for axis, size in enumerate(x))


@_rule("ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare")
def _reduction(node: Node, x: Shape, *others: Any) -> Shape | None:
    axes, keeps = axes_of(node, len(x)), node.attributes.get("keepdims", 1)
    if axes is None:
        return unknown(len(x)) if keeps else None
    return tuple(1 if axis in axes else size for axis, size in enumerate(x) if keeps or axis not in axes)


@_rule("ArgMax ArgMin")
def _position(node: Node, x: Shape) -> Shape:
    return _replaced(x, node.attributes.get("axis", 0), *[1] * bool(node.attributes.get("keepdims", 1)))


@_rule("Transpose", needs_input=False)
def _transpose(node: Node, x: Shape | None) -> Shape | None:
    if (order := node.attributes.get("perm")) is None:
        return x and x[::-1]
    return tuple(x and x[axis] for axis in order)


def _target(tensor: Any) -> Shape | None:
    """The elements of a vector of sizes, with None for those that are not followed."""
    if tensor.elements is not None:
        return tensor.elements
    return (None,) * tensor.shape[0] if tensor.rank == 1 and tensor.shape[0] in range(MAX_RANK + 1) else None


@_rule("Reshape", needs_input=False)
def _reshape(node: Node, x: Shape | None, _: Any) -> Shape | None:
    if (target := _target(node.inputs[1])) is None:
        return None
    copies = not node.attributes.get("allowzero")
    shape = tuple((x and x[axis]) if size == 0 and copies else size for axis, size in enumerate(target))
    others = [size for size in shape if size != -1]
    return tuple(_quotient(x, others) if size == -1 else size for size in shape)


def _quotient(shape: Shape | None, divisors: list[Any]) -> Any:
    """The size that is left of `shape`, if it is a number or one of its own sizes."""
    if shape is None:
        return None
    left = [size for size in shape if not is_known(size)]
    for size in divisors:
        if not is_known(size):
            if size not in left:
                return None
            left.remove(size)
    factor, remainder = divmod(math.prod(filter(is_known, shape)), math.prod(filter(is_known, divisors)))
    return None if remainder else factor if not left else left[0] if len(left) == factor == 1 else None


@_rule("Flatten")
def _flatten(node: Node, x: Shape) -> Shape:
    axis = node.attributes.get("axis", 1)
    return _quotient(x[:axis], []), _quotient(x[axis:], [])


@_rule("Expand")
def _expand(node: Node, x: Shape, _: Any) -> Shape | None:
    return _broadcast(x, _target(node.inputs[1]))


@_rule("ConstantOfShape", needs_input=False)
def _filled(node: Node, _: Any) -> Shape | None:
    return _target(node.inputs[0])


@_rule("Unsqueeze")
def _unsqueeze(node: Node, x: Shape, *others: Any) -> Shape | None:
    rank, sizes = len(x) + len(node.setting("axes", 1)), list(x)
    axes = axes_of(node, rank)
    return tuple(1 if axis in axes else sizes.pop(0) for axis in range(rank)) if axes and rank <= MAX_RANK else None


@_rule("Squeeze")
def _squeeze(node: Node, x: Shape, *others: Any) -> Shape | None:
    if axes := axes_of(node, len(x)):
        return tuple(size for axis, size in enumerate(x) if axis not in axes)
    drops_all = not any(node.inputs[1:]) and not node.attributes
    return tuple(size for size in x if size != 1) if drops_all and all(map(is_known, x)) else None


@_rule("Concat")
def _concat(node: Node, *shapes: Any) -> Shape | None:
    if None in shapes:
        return None
    lengths = [shape[node.attributes["axis"]] for shape in shapes]
    common = tuple(next(filter(is_known, sizes), sizes[0]) for sizes in zip(*shapes, strict=True))
    return _replaced(common, node.attributes["axis"], sum(lengths) if all(map(is_known, lengths)) else None)


@_rule("Split")
def _split(node: Node, x: Shape, *others: Any) -> Shape:
    axis, parts = node.attributes.get("axis", 0), node.setting("split", 1, [])
    if parts == [] and is_known(x[axis]) and x[axis] % len(node.outputs) == 0:
        parts = [x[axis] // len(node.outputs)]
    return _replaced(x, axis, parts[0] if parts and len(set(parts)) == 1 else None)


@_rule("Slice")
def _slice(node: Node, x: Shape, *others: Any) -> Shape:
    starts, ends = node.setting("starts", 1), node.setting("ends", 2)
    axes = node.setting("axes", 3, None if starts is None else range(len(starts)))
    if axes is None:
        return unknown(len(x))
    steps, shape = node.setting("steps", 4, [1] * len(axes)), list(x)
    for i, axis in enumerate(axes):
        if starts is None or ends is None or steps is None or steps[i] < 1:
            shape[axis] = None
        elif is_known(x[axis]):
            shape[axis] = len(range(x[axis])[starts[i] : ends[i] : steps[i]])
        elif (starts[i], steps[i]) != (0, 1) or ends[i] < _ENDLESS:
            shape[axis] = None
    return tuple(shape)


@_rule("Gather")
def _gather(node: Node, x: Shape, indices: Shape | None) -> Shape | None:
    return None if indices is None else _replaced(x, node.attributes.get("axis", 0), *indices)


@_rule("GatherElements")
def _gather_elements(node: Node, x: Shape, indices: Shape | None) -> Shape | None:
    return indices


@_rule("GatherND")
def _gather_points(node: Node, x: Shape, indices: Shape) -> Shape:
    return *indices[:-1], *x[node.attributes.get("batch_dims", 0) + indices[-1] :]


@_rule("Range", needs_input=False)
def _range(node: Node, *others: Any) -> Shape:
    start, limit, step = (tensor.elements for tensor in node.operands())
    return limit if (start, step) == ((0,), (1,)) and limit and not is_known(limit[0]) else (None,)


@_rule("Shape")
def _shape(node: Node, x: Shape) -> Shape:
    return (len(sizes_read(node, x)),)


def sizes_read(node: Node, x: Shape) -> Shape:
    """The result of a Shape node."""
    return x[node.attributes.get("start", 0) : node.attributes.get("end")]


@_rule("GRU LSTM RNN")
def _recurrent(node: Node, x: Shape, weight: Shape, recurrent: Shape, *others: Any) -> Shape:
    if node.attributes.get("layout"):
        return x[0], x[1], weight[0], recurrent[2]
    return x[0], weight[0], x[1], recurrent[2]
