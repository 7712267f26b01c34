"""The passes that put products with 8-bit weights on the integer kernel.

Three spellings become a `Product` with a `grid`, which says how its input is rounded:

    Gemm(x, Dequantize(w))                                  `Module.quantize`: each row on a grid of its own
    Cast(MatMulInteger(DynamicQuantizeLinear(x), w)) * s    ONNX, dynamic: one grid, fitted to the whole batch
    Gemm(DequantizeLinear(q), DequantizeLinear(w))          ONNX, static: the grid that the file gives

QLinearMatMul and the integer convolutions are first spelt in the third way. A weight that no integer product reads
is turned into floats here, once.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np

from .._graph import Node, Value, quantized
from .._graph.passes import Flow, Fusion, Producers, fuse, remove_dead_nodes, rewrite, spelt_out
from .._runtime.dispatch import kernels
from .._trees import leaves
from .._types import Array
from ..ops import _operators as op
from ..ops._quantized import INT8, repays_integers
from ..ops._sizes import Dimension, same
from .products import GRID_OF_BATCH, GRID_OF_ROW, SMALL_WEIGHT, Product

_DEQUANTIZING = op.Dequantize, quantized.DequantizeLinear
_SUMMING = quantized.MatMulInteger, quantized.ConvInteger
_BYTES = quantized.INT8, quantized.UINT8


class Chained(op.Operator):
    """Integer products, each of which alone reads the one before. That one writes codes for it, and no floats."""

    products: tuple[Product, ...]

    def flops(self, y: Any, *inputs: Any) -> Dimension:
        shapes = [(*y.shape[:-1], product.weight.shape[0]) for product in self.products]
        return sum(p.flops(op.Type(shape, y.dtype)) for p, shape in zip(self.products, shapes, strict=True))


class _Weight(NamedTuple):
    """``(codes - zero_points) * scale``, where the first axis and both vectors run over the outputs."""

    codes: Array
    scale: Array
    zero_points: Array | None


def _per_output(given: Array, shape: tuple[int, ...], order: tuple[int, ...]) -> Array | None:
    """For what broadcasts to a weight of `shape`, whose axes are to come in `order`."""
    aligned = given.reshape((1,) * (len(shape) - given.ndim) + given.shape).transpose(order)
    return np.broadcast_to(aligned.reshape(-1), shape[order[0]]) if aligned.size == len(aligned) else None


def _writable(view: Array) -> Array:
    """Modules lend their constants read-only, but the Predictor owns them, and frees their pages after packing."""
    with contextlib.suppress(ValueError):
        view.flags.writeable = True
    return view


def _weight(codes: Value, scale: Array | None, zero: Value | None, order: tuple[int, ...]) -> _Weight | None:
    if codes.array is None or codes.dtype not in _BYTES or not codes.size or codes.ndim != len(order) or scale is None:
        return None
    zeros = np.zeros((), codes.dtype) if zero is None else zero.array
    if (
        zeros is None
        or scale.ndim > codes.ndim
        or codes.size // codes.shape[order[0]] > kernels[4].integer_matrix.MAX_INPUTS
    ):
        return None
    scales, zeros = (_per_output(array, codes.shape, order) for array in (scale, zeros))
    if scales is None or zeros is None:
        return None
    # The kernel's weights are signed, so packing takes 128 from unsigned ones.
    zeros = zeros.astype(np.int32) - (0 if codes.dtype == INT8 else 128)
    return _Weight(_writable(codes.array.transpose(order)), scales.astype(np.float64), zeros if zeros.any() else None)


def _fixed_grid(scale: Array | None, zero: Value | None, dtype: np.dtype[Any]) -> tuple[float, int] | None:
    """The kernel's codes are unsigned."""
    zeros = np.zeros((), dtype) if zero is None else zero.array
    if dtype not in _BYTES or scale is None or zeros is None or scale.size != 1 or zeros.size != 1:
        return None
    is_usable = np.finfo(np.float32).tiny <= scale.item() <= np.finfo(np.float32).max / 256
    return (scale.item(), zeros.item() + (128 if dtype == INT8 else 0)) if is_usable else None


def _suits_integers(convolution: op.Conv, shape: tuple[int, ...]) -> bool:
    """Only 1x1 convolutions are plain products. A small one is bound by memory, and gains more from other fusions."""
    is_unpadded = all(same(amount, 0) for amount in convolution.before + convolution.after)
    return is_unpadded and {*shape[2:], convolution.groups} == {1} and math.prod(shape) > SMALL_WEIGHT


def _convolution_of(node: Node) -> op.Conv | None:
    """For any kind of product."""
    operator = node.operator.convolution if isinstance(node.operator, quantized.ConvInteger) else node.operator
    return operator if isinstance(operator, op.Conv) else None


def _outputs_first(product: Node) -> tuple[int, ...]:
    """That order of its weight's axes."""
    is_transposed = isinstance(product.operator, (op.MatMul, quantized.MatMulInteger))
    return tuple(range(product.operands()[1].ndim))[:: -1 if is_transposed else 1]


def _product(node: Node, weight: _Weight | None, grid: Any, bias: Array | None = None) -> Product | None:
    """In the place of `node`, if it is a plain product."""
    if weight is None or grid is None:
        return None
    convolution, shape = _convolution_of(node), weight.codes.shape
    if not (_suits_integers(convolution, shape) if convolution else len(shape) == 2):
        return None
    return Product(convolution, (weight.codes,), bias, weight.scale, grid=grid, zero_points=weight.zero_points)


class _Rules:
    """Each takes the last node of a pattern, and gives the nodes that replace it, or None."""

    def __init__(self, flow: Flow) -> None:
        self._producers: dict[Value | None, Node] = {value: node for node in flow.nodes for value in node.outputs}

    def _made_by(self, value: Value | None, *kinds: type) -> Any:
        node = self._producers.get(value)
        return node if node and isinstance(node.operator, kinds) else None

    def for_integer_sums(self, node: Node) -> list[Node] | None:
        """MatMulInteger and ConvInteger, whose own definitions go through float64."""
        match node.operator:
            case op.Binary(function="multiply"):
                a, b = node.operands()
                return self._on_grid_of_batch(node, a, b) or self._on_grid_of_batch(node, b, a)
            case op.Cast() if node.output.dtype.kind == "f":
                return self._as_product_of_floats(node)
        return None

    def for_dequantized(self, node: Node) -> list[Node] | None:
        match node.operator:
            case op.Gemm() | op.MatMul() | op.Conv():
                return self._with_stored_weight(node)
            case op.Gather():
                return self._gathered_first(node)
            case quantized.DequantizeLinear():
                return self._rounded_in_floats(node)
        return None

    def _on_grid_of_batch(self, node: Node, sums: Value, scales: Value) -> list[Node] | None:
        cast, scaling = self._made_by(sums, op.Cast), self._made_by(scales, op.Binary)
        summing = cast and self._made_by(cast.inputs[0], *_SUMMING)
        rounding = summing and self._made_by(summing.inputs[0], quantized.DynamicQuantizeLinear)
        if not rounding or not scaling or scaling.operator.function != "multiply":
            return None
        x, (_, x_scale, x_zero), (_, codes, zero, weight_zero) = rounding.inputs[0], rounding.outputs, summing.inputs
        others = [value for value in scaling.operands() if value is not x_scale]
        if zero is not x_zero or len(others) != 1 or not same(node.output.shape, sums.shape) or x.dtype != sums.dtype:
            return None
        # The grid is fitted to the pixels that are read, so those must be all of them.
        if (convolution := _convolution_of(summing)) and (max(convolution.strides) > 1 or others[0].size != 1):
            return None
        weight = _weight(codes, others[0].array, weight_zero, _outputs_first(summing))
        product = _product(summing, weight, GRID_OF_BATCH)
        return [Node(product, [x, None], node.outputs, summing.origins)] if product else None

    def _as_product_of_floats(self, node: Node) -> list[Node] | None:
        """Integers from anywhere, as in QLinearConv, are floats on a grid with a scale of 1."""
        sums, bias, dtype = node.inputs[0], None, node.output.dtype
        if (adding := self._made_by(sums, op.Binary)) and adding.operator.function == "add":
            sums, bias = adding.inputs
        summing = self._made_by(sums, *_SUMMING)
        if not summing or summing.inputs[0].array is not None or (bias is not None and bias.array is None):
            return None

        def in_floats() -> Value:
            factors = zip(summing.inputs[:2], summing.inputs[2:], strict=True)
            x, weight = (quantized.DequantizeLinear()(codes, np.ones((), dtype), zero) for codes, zero in factors)
            y = convolution(x, weight, None) if (convolution := _convolution_of(summing)) else op.MatMul()(x, weight)
            y = y if bias is None else y + bias.astype(dtype)
            return y.apply("nearest_whole") if convolution else y  # Winograd's method goes through fractions

        return spelt_out(Node(node.operator, node.inputs, node.outputs, summing.origins), in_floats)

    def _with_stored_weight(self, node: Node) -> list[Node] | None:
        x, stored, bias = (*node.inputs, None)[:3]
        assert x is not None
        order = _outputs_first(node)
        if turning := self._made_by(stored, op.Transpose):
            stored, order = turning.inputs[0], tuple(turning.operator.order[axis] for axis in order)
        if not (source := self._made_by(stored, *_DEQUANTIZING)) or (bias is not None and bias.array is None):
            return None
        codes, scale, *zero = source.inputs
        x, grid = (x, GRID_OF_ROW) if isinstance(source.operator, op.Dequantize) else self._before_rounding(x)
        weight = _weight(codes, scale.array, zero[0] if zero else None, order)
        product = _product(node, weight, grid, None if bias is None else bias.array)
        if not product or not repays_integers(product.parts[0].shape[:2]):
            return None
        return [Node(product, [x, None], node.outputs, node.origins)]

    def _before_rounding(self, x: Value) -> tuple[Value, Any]:
        """What could be rounded to get the codes that `x` was made of, and their grid; or else no grid."""
        if not (widening := self._made_by(x, quantized.DequantizeLinear)):
            return x, None
        codes, scale, zero = widening.inputs
        grid = _fixed_grid(scale.array, zero, codes.dtype)
        if rounding := self._made_by(codes, quantized.QuantizeLinear):
            floats, scale, zero = rounding.inputs
            if floats.dtype == x.dtype and grid == _fixed_grid(scale.array, zero, codes.dtype):
                return floats, grid
        return x, grid

    def _rounded_in_floats(self, node: Node) -> list[Node] | None:
        """A QuantizeLinear and its DequantizeLinear need no integers, and so can join a chain or an epilogue."""
        x, grid = self._before_rounding(node.output)
        if grid is None or x is node.output:
            return None
        scale, zero = grid
        return spelt_out(node, lambda: (x / scale).apply("nearest_whole").apply("hard_tanh", -zero, 255 - zero) * scale)

    def _gathered_first(self, node: Node) -> list[Node] | None:
        """Of an embedding with a single scale, only the chosen rows need become floats."""
        source = self._made_by(node.inputs[0], quantized.DequantizeLinear)
        if not source or any(value.ndim for value in source.operands()[1:]):
            return None
        chosen = Value(node.output.graph, node.output.shape, source.inputs[0].dtype)
        return [
            Node(node.operator, [source.inputs[0], node.inputs[1]], [chosen], node.origins),
            Node(source.operator, [chosen, *source.inputs[1:]], node.outputs, source.origins),
        ]


def _fold_dequantized_weights(flow: Flow) -> Flow:
    """They become constants, as does what is cut from them or joined of them."""
    folded: dict[Value | None, Value] = {}
    nodes = []
    for node in flow.nodes:
        node = Node(node.operator, [folded.get(value, value) for value in node.inputs], node.outputs, node.origins)
        if _is_weight(node):
            arrays = leaves(node.operator.compute(*(None if value is None else value.array for value in node.inputs)))
            folded.update(zip(node.outputs, map(node.output.graph.constant, arrays), strict=True))
        else:
            nodes.append(node)
    return Flow(nodes, [folded.get(value, value) for value in flow.outputs])


def _is_weight(node: Node) -> bool:
    """Whether it makes of constants something that is no larger than they are."""
    if node.operator.is_dynamic or not node.operator.is_static() or any(v.array is None for v in node.operands()):
        return False
    return node.operator.is_view or sum(v.size for v in node.outputs) <= sum(v.size for v in node.operands())


def find_integer_products(flow: Flow) -> Flow:
    if not any(isinstance(node.operator, (*_DEQUANTIZING, *_SUMMING)) for node in flow.nodes):
        return flow
    flow = remove_dead_nodes(rewrite(flow, _Rules(flow).for_integer_sums))
    flow = remove_dead_nodes(rewrite(flow, _Rules(flow).for_dequantized))
    return _fold_dequantized_weights(flow)


def _chained(node: Node, producer_of: Producers) -> Fusion | None:
    last = node.operator
    if not isinstance(last, Product) or last.grid != GRID_OF_ROW or last.convolution:
        return None
    if not (producer := producer_of(node.inputs[0])) or producer.inputs[1:] != (None,):
        return None
    match producer.operator:
        case Chained(products=earlier):
            pass
        case Product(convolution=None) as first if first.grid:
            earlier = (first,)
        case _:
            return None
    return Fusion(producer, Chained((*earlier, last)), [producer.inputs[0], node.inputs[1]])


def chain_integer_products(flow: Flow) -> Flow:
    return fuse(flow, _chained)
