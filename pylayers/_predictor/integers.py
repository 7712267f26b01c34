"""The passes that put products with 8-bit weights on the integer kernel.

Three spellings become a `Product` with a `grid`, which says how its input is rounded:

    Gemm(x, Dequantize(w))                                  `Module.quantize`: each row on a grid of its own
    Cast(MatMulInteger(DynamicQuantizeLinear(x), w)) * s    ONNX, dynamic: one grid, fitted to the whole batch
    Gemm(DequantizeLinear(q), DequantizeLinear(w))          ONNX, static: the grid that the file gives

A weight that no integer product reads is turned into floats here, once.
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from .._graph import Node, Value, quantized
from .._graph.passes import Flow, Fusion, Producers, fuse, remove_dead_nodes, rewrite
from .._runtime.dispatch import kernels
from .._trees import leaves
from .._types import Array
from ..ops import _operators as op
from ..ops._quantized import INT8, repays_integers
from ..ops._sizes import Dimension, same
from .products import GRID_OF_BATCH, GRID_OF_ROW, SMALL_WEIGHT, Product

_DEQUANTIZING = op.Dequantize, quantized.DequantizeLinear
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
    if zeros is None or codes.size // codes.shape[order[0]] > kernels[4].integer_matrix.MAX_INPUTS:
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


def _is_pointwise(convolution: op.Conv, shape: tuple[int, ...]) -> bool:
    is_unpadded = all(same(amount, 0) for amount in convolution.before + convolution.after)
    return is_unpadded and {*shape[2:], convolution.groups} == {1}


class _Finder:
    def __init__(self, flow: Flow) -> None:
        self._producers: dict[Value | None, Node] = {value: node for node in flow.nodes for value in node.outputs}

    def made_by(self, value: Value | None, *kinds: type) -> Any:
        node = self._producers.get(value)
        return node if node and isinstance(node.operator, kinds) else None

    def rule(self, node: Node) -> list[Node] | None:
        if isinstance(node.operator, (op.Gemm, op.MatMul, op.Conv)):
            return self._of_dequantized(node)
        if isinstance(node.operator, op.Binary) and node.operator.function == "multiply":
            a, b = node.operands()
            return self._of_batch(node, a, b) or self._of_batch(node, b, a)
        if isinstance(node.operator, op.Gather):
            return self._of_table(node)
        if isinstance(node.operator, op.Cast) and node.output.dtype.kind == "f":
            return self._of_codes(node)
        return None

    def _of_dequantized(self, node: Node) -> list[Node] | None:
        x, stored, bias = (*node.inputs, None)[:3]
        assert x is not None and stored is not None
        order = tuple(range(stored.ndim))[:: -1 if isinstance(node.operator, op.MatMul) else 1]
        if turning := self.made_by(stored, op.Transpose):
            stored, order = turning.inputs[0], tuple(turning.operator.order[axis] for axis in order)
        if not (source := self.made_by(stored, *_DEQUANTIZING)) or (bias is not None and bias.array is None):
            return None
        codes, scale, zero = (*source.inputs, None)[:3]
        convolution = node.operator if isinstance(node.operator, op.Conv) else None
        if (weight := _weight(codes, scale.array, zero, order)) is None or (len(order) != 2 and not convolution):
            return None
        # A small 1x1 convolution is bound by memory, and gains more from being fused with a depthwise one.
        if convolution and (weight.codes.size <= SMALL_WEIGHT or not _is_pointwise(convolution, weight.codes.shape)):
            return None
        x, grid = (x, GRID_OF_ROW) if isinstance(source.operator, op.Dequantize) else self._on_fixed_grid(x)
        if grid is None or not repays_integers(weight.codes.shape[:2]):
            return None
        return [_product(node, x, weight, grid, convolution, None if bias is None else bias.array)]

    def _of_table(self, node: Node) -> list[Node] | None:
        """Of an embedding with a single scale, only the chosen rows need become floats."""
        source = self.made_by(node.inputs[0], quantized.DequantizeLinear)
        if not source or any(value.ndim for value in source.operands()[1:]):
            return None
        chosen = Value(node.output.graph, node.output.shape, source.inputs[0].dtype)
        return [
            Node(node.operator, [source.inputs[0], node.inputs[1]], [chosen], node.origins),
            Node(source.operator, [chosen, *source.inputs[1:]], node.outputs, source.origins),
        ]

    def _on_fixed_grid(self, x: Value) -> tuple[Value, Any]:
        """What the product should round to get the codes that `x` was made of, and their grid; or else no grid."""
        if not (widening := self.made_by(x, quantized.DequantizeLinear)):
            return x, None
        codes, scale, zero = widening.inputs
        grid = _fixed_grid(scale.array, zero, codes.dtype)
        if rounding := self.made_by(codes, quantized.QuantizeLinear):
            floats, scale, zero = rounding.inputs
            if floats.dtype == x.dtype and grid == _fixed_grid(scale.array, zero, codes.dtype):
                return floats, grid
        return x, grid

    def _of_batch(self, node: Node, sums: Value, scales: Value) -> list[Node] | None:
        cast, scaling = self.made_by(sums, op.Cast), self.made_by(scales, op.Binary)
        product = cast and self.made_by(cast.inputs[0], quantized.MatMulInteger)
        rounding = product and self.made_by(product.inputs[0], quantized.DynamicQuantizeLinear)
        if not rounding or not scaling or scaling.operator.function != "multiply":
            return None
        x, (_, x_scale, x_zero), (_, codes, zero, weight_zero) = rounding.inputs[0], rounding.outputs, product.inputs
        others = [value for value in scaling.operands() if value is not x_scale]
        if zero is not x_zero or len(others) != 1 or others[0].ndim > 2 or not same(node.output.shape, sums.shape):
            return None
        weight = _weight(codes, others[0].array, weight_zero, (1, 0))
        return weight and [_product(node, x, weight, GRID_OF_BATCH)]

    def _of_codes(self, node: Node) -> list[Node] | None:
        """Integers from anywhere, as in QLinearMatMul: as floats they lie on a grid with a scale of 1."""
        if not (product := self.made_by(node.inputs[0], quantized.MatMulInteger)):
            return None
        codes, weight_codes, zero, weight_zero = product.inputs
        one = np.ones((), node.output.dtype)
        weight, grid = _weight(weight_codes, one, weight_zero, (1, 0)), _fixed_grid(one, zero, codes.dtype)
        if weight is None or grid is None:
            return None
        x = Value(codes.graph, codes.shape, one.dtype)
        widening = Node(quantized.DequantizeLinear(), [codes, codes.graph.constant(one), zero], [x], node.origins)
        return [widening, _product(node, x, weight, grid)]


def _product(
    node: Node, x: Value, weight: _Weight, grid: Any, convolution: op.Conv | None = None, bias: Array | None = None
) -> Node:
    product = Product(convolution, (weight.codes,), bias, weight.scale, grid=grid, zero_points=weight.zero_points)
    return Node(product, [x, None], node.outputs, node.origins)


def _fold_dequantized_weights(flow: Flow) -> Flow:
    """They become constants, as do views of them."""
    folded: dict[Value | None, Value] = {}
    nodes = []
    for node in flow.nodes:
        inputs = [folded.get(value, value) for value in node.inputs]
        is_view = node.operator.is_view and node.inputs[0] in folded and node.operator.is_static()
        is_constant = all(value is None or value.array is not None for value in inputs)
        if is_constant and (is_view or isinstance(node.operator, _DEQUANTIZING)):
            arrays = leaves(node.operator.compute(*(None if value is None else value.array for value in inputs)))
            folded.update(zip(node.outputs, map(node.output.graph.constant, arrays), strict=True))
        else:
            nodes.append(Node(node.operator, inputs, node.outputs, node.origins))
    return Flow(nodes, [folded.get(value, value) for value in flow.outputs])


def find_integer_products(flow: Flow) -> Flow:
    if not any(isinstance(node.operator, (*_DEQUANTIZING, quantized.MatMulInteger)) for node in flow.nodes):
        return flow
    return _fold_dequantized_weights(remove_dead_nodes(rewrite(flow, _Finder(flow).rule)))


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
