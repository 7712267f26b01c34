"""The passes around matrix products and convolutions whose weights are constant."""

from __future__ import annotations

import math
from typing import Any, TypeGuard

import numpy as np

from .._graph import Node, Value
from .._graph.passes import Flow, Fusion, Producers, fuse, rewrite
from .._types import Array
from ..ops import _operators as op
from ..ops._convolution import swap_planes
from ..ops._sizes import Dimension, same
from .chains import Chain, batch_norm_terms, chain_pointwise
from .weights import Weights

SMALL_WEIGHT = 1 << 16  # elements: a larger 1x1 weight would not stay in the cache between a depthwise layer's rows
GRID_OF_ROW, GRID_OF_BATCH = "row", "batch"


class Product(op.Operator):
    """``activation(convolution(x) * scale + bias + addend)``, of the inputs x and addend, in one kernel.

    Without a `convolution` it is a Gemm. The weight is the rows of `parts`, until `share_weights` makes it a `weight`.
    With a `grid` the weight is of 8 bits, and x is rounded: on a grid that is fitted to each row or to the whole batch,
    or with a given scale and zero point.
    """

    convolution: op.Conv | op.ConvTranspose | None
    parts: tuple[Array, ...]
    bias: Array | None
    scale: Array | None = None  # for each output, and in float64 as the bias is while layers are folded into them
    activation: Chain | None = None
    weight: Any = None
    grid: str | tuple[float, int] | None = None
    zero_points: Array | None = None  # of a weight of 8 bits, for each output

    def changed(self, **attributes: Any) -> Product:
        return Product(**vars(self) | attributes)

    def flops(self, y: Any, *inputs: Any) -> Dimension:
        is_transposed = isinstance(self.convolution, op.ConvTranspose)  # each input, not each output, meets all taps
        shape = (*y.shape[:2], *inputs[0].shape[2:]) if is_transposed else y.shape
        return 2 * math.prod(shape) * math.prod(self.weight.shape[1:])


class Separable(op.Operator):
    """A depthwise convolution and the 1x1 one that alone reads its result, a few rows at a time.

    It includes a 1x1 one before them, if they alone read that.
    """

    depthwise: Product
    mixing: Product
    expanding: Product | None = None

    def flops(self, y: Any, x: Any, addend: Any) -> Dimension:
        before, after = (op.Type((z.shape[0], self.depthwise.weight.shape[0], *z.shape[2:]), z.dtype) for z in (x, y))
        expanding = self.expanding.flops(before) if self.expanding else 0
        return expanding + self.depthwise.flops(after, before) + self.mixing.flops(y)


def find_products(flow: Flow) -> Flow:
    def rule(node: Node) -> list[Node] | None:
        if not isinstance(node.operator, (op.Conv, op.ConvTranspose, op.Gemm, op.MatMul)):
            return None
        x, weight, bias = (*node.inputs, None)[:3]
        if weight is None or weight.array is None or not weight.array.size or (bias is not None and bias.array is None):
            return None
        if isinstance(node.operator, op.MatMul) and weight.ndim != 2:
            return None
        convolution = node.operator if isinstance(node.operator, (op.Conv, op.ConvTranspose)) else None
        rows = weight.array.T if isinstance(node.operator, op.MatMul) else weight.array
        if isinstance(convolution, op.ConvTranspose):
            rows = swap_planes(rows, convolution.groups)
        product = Product(convolution, (rows,), None if bias is None else bias.array)
        return [Node(product, [x, None], node.outputs, node.origins)]

    return rewrite(flow, rule)


def _open_product(node: Node | None) -> Product | None:
    """A product to which nothing but scales and shifts has been attached yet."""
    is_open = node and isinstance(node.operator, Product) and node.inputs[1] is None and not node.operator.activation
    return node.operator if is_open else None  # type: ignore[union-attr, return-value]


def _per_output(constant: Value, y: Value, axis: int) -> Array | None:
    """A constant that broadcasts against `y` as a float64 vector along `axis`, if it varies along no other."""
    if constant.array is None or constant.ndim > y.ndim:
        return None
    shape = (1,) * (y.ndim - constant.ndim) + constant.shape
    if constant.size != shape[axis] or shape[axis] not in (1, y.shape[axis]):
        return None
    return np.broadcast_to(constant.array.reshape(-1).astype(np.float64), y.shape[axis])


def _scale_and_shift(node: Node, y: Value, axis: int) -> tuple[Any, Any] | None:
    """If the node is ``y * scale + shift`` with one of each for every position along `axis`."""
    if terms := batch_norm_terms(node):
        mean, scale, bias = terms
        return (scale, bias - mean * scale) if axis == 1 else None
    if not isinstance(node.operator, op.Binary):
        return None
    is_first = node.inputs[0] is y
    if (constant := _per_output(node.operands()[is_first], y, axis)) is None:
        return None
    match node.operator.function:
        case "add":
            return 1, constant
        case "subtract":
            return (1, -constant) if is_first else (-1, constant)
        case "multiply":
            return constant, 0
        case "divide" if is_first:
            return 1 / constant, 0
    return None


@np.errstate(all="ignore")
def fold_scale_and_shift(node: Node, producer_of: Producers) -> Fusion | None:
    """``product(x) * scale + shift``, as in batch normalisation, is a product with other weights."""
    for y in node.operands()[:2]:
        if (product := _open_product(producer := producer_of(y))) and producer:
            terms = _scale_and_shift(node, y, 1 if product.convolution else y.ndim - 1)
            if terms is None or not (np.isfinite(terms[0]).all() and np.isfinite(terms[1]).all()):
                return None
            scale = np.ones(len(product.parts[0])) * terms[0]
            bias = (0 if product.bias is None else product.bias) * scale + terms[1]
            scale = scale if product.scale is None else scale * product.scale
            return Fusion(
                producer, product.changed(scale=None if (scale == 1).all() else scale, bias=bias), producer.inputs
            )
    return None


def attach_addend(node: Node, producer_of: Producers) -> Fusion | None:
    """``product(x) + other``: a residual connection."""
    if isinstance(node.operator, op.Binary) and node.operator.function == "add":
        a, b = node.operands()
        for y, other in (a, b), (b, a):
            if (product := _open_product(producer := producer_of(y))) and producer and same(y.shape, other.shape):
                return Fusion(producer, product, [producer.inputs[0], other])
    return None


def attach_activation(node: Node, producer_of: Producers) -> Fusion | None:
    """``f(product(x))``, for any chain `f` that reads nothing else."""
    producer = producer_of(node.inputs[0]) if isinstance(node.operator, Chain) and len(node.inputs) == 1 else None
    if producer and isinstance(product := producer.operator, Product) and not product.activation:
        return Fusion(producer, product.changed(activation=node.operator), producer.inputs)
    return None


def fuse_epilogues(flow: Flow) -> Flow:
    """Whatever pointwise work is left over is in chains afterwards."""
    return fuse(chain_pointwise(fuse(flow, fold_scale_and_shift, attach_addend)), attach_activation)


def merge_sibling_products(flow: Flow) -> Flow:
    """Gemms of one input, such as attention's queries, keys and values, become one whose result is sliced."""
    groups: dict[Any, list[Node]] = {}
    outputs, stage = set(flow.outputs), 0
    for node in flow.nodes:
        stage += node.operator.is_dynamic
        if (product := _open_product(node)) and not product.convolution and node.output not in outputs:
            groups.setdefault((stage, node.inputs[0], product.grid, product.parts[0].dtype), []).append(node)
    replacements: dict[Node, list[Node]] = {}
    for siblings in (group for group in groups.values() if len(group) > 1):
        replacements.update(_merged(siblings))
    return rewrite(flow, replacements.get)


def _merged(siblings: list[Node]) -> dict[Node, list[Node]]:
    products: list[Any] = [node.operator for node in siblings]
    widths, first = [len(product.parts[0]) for product in products], siblings[0].output

    def joined(name: str, default: float) -> Array | None:
        vectors = [getattr(product, name) for product in products]
        if all(vector is None for vector in vectors):
            return None
        return np.concatenate([np.full(n, default) if v is None else v for v, n in zip(vectors, widths, strict=True)])

    whole, start = Value(first.graph, (*first.shape[:-1], sum(widths)), first.dtype), 0
    replacements = {}
    for node, width in zip(siblings, widths, strict=True):
        replacements[node] = [Node(op.Slice(first.ndim - 1, start, width), [whole], node.outputs, node.origins)]
        start += width
    merged = Product(None, tuple(product.parts[0] for product in products), joined("bias", 0), joined("scale", 1))
    merged = merged.changed(grid=products[0].grid, zero_points=joined("zero_points", 0))
    origins = tuple(origin for node in siblings for origin in node.origins)
    replacements[siblings[0]].insert(0, Node(merged, siblings[0].inputs, [whole], origins))
    return replacements


def share_weights(flow: Flow, weights: Weights) -> Flow:
    """Nothing more is folded after this, so scales and biases take the weight's type."""

    def rule(node: Node) -> list[Node] | None:
        if not isinstance(product := node.operator, Product):
            return None
        scale, bias = (None if v is None else np.array(v, node.output.dtype) for v in (product.scale, product.bias))
        if product.grid:  # integers cannot take in the scale, so the kernel applies it
            scale = np.ones(sum(map(len, product.parts)), node.output.dtype) if scale is None else scale
            zero_points = None if product.zero_points is None else np.array(product.zero_points, np.int32)
            shared = product.changed(weight=weights.get(product.parts, None), scale=scale, zero_points=zero_points)
        else:
            shared = product.changed(weight=weights.get(product.parts, scale), scale=None)
        shared = shared.changed(bias=bias, parts=())
        return [Node(shared, node.inputs, node.outputs, node.origins)]

    return rewrite(flow, rule)


def _is_small_and_pointwise(product: op.Operator) -> TypeGuard[Product]:
    if not isinstance(product, Product) or not isinstance(plain := product.convolution, op.Conv) or product.grid:
        return False
    is_pointwise = {*product.weight.shape[2:], *plain.strides, plain.groups} == {1}
    is_unpadded = all(same(amount, 0) for amount in plain.before + plain.after)
    return is_pointwise and is_unpadded and math.prod(product.weight.shape) <= SMALL_WEIGHT


def _attach_mixing(node: Node, producer_of: Producers) -> Fusion | None:
    if not _is_small_and_pointwise(mixing := node.operator) or not (producer := producer_of(node.inputs[0])):
        return None
    if not isinstance(first := producer.operator, Product) or not first.convolution or producer.inputs[1] is not None:
        return None
    if first.convolution.groups == first.weight.shape[0] > 1 and first.weight.shape[1] == 1:
        return Fusion(producer, Separable(first, mixing), [producer.inputs[0], node.inputs[1]])
    return None


def _attach_expanding(node: Node, producer_of: Producers) -> Fusion | None:
    if not isinstance(pair := node.operator, Separable) or not (producer := producer_of(node.inputs[0])):
        return None
    if _is_small_and_pointwise(expanding := producer.operator) and producer.inputs[1] is None:
        return Fusion(producer, Separable(pair.depthwise, pair.mixing, expanding), [producer.inputs[0], node.inputs[1]])
    return None


def fuse_separable_convolutions(flow: Flow) -> Flow:
    return fuse(fuse(flow, _attach_mixing), _attach_expanding)
