"""Convolutions and pooling, over sequences, images and volumes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..... import nn
from .....ops._window import SAME
from ..network import Node, Tensor
from ..shapes import axes_of
from .rules import Match, along_axis, array_of, both_orders, replaces

Ints = Sequence[int] | None

# By the number of axes in a window. The second is for a window with gaps.
_CONVOLUTIONS: dict[int, Any] = {
    1: (nn.TemporalConvolution, nn.TemporalConvolution),
    2: (nn.SpatialConvolution, nn.SpatialDilatedConvolution),
    3: (nn.VolumetricConvolution, nn.VolumetricDilatedConvolution),
}
_MAX_POOLING: dict[int, Any] = {
    1: (nn.TemporalMaxPooling, nn.TemporalMaxPooling),
    2: (nn.SpatialMaxPooling, nn.SpatialDilatedMaxPooling),
    3: (nn.VolumetricMaxPooling, nn.VolumetricDilatedMaxPooling),
}
_TRANSPOSED: dict[int, Any] = {
    1: nn.TemporalFullConvolution,
    2: nn.SpatialFullConvolution,
    3: nn.VolumetricFullConvolution,
}
_AVERAGE_POOLING: dict[int, Any] = {2: nn.SpatialAveragePooling, 3: nn.VolumetricAveragePooling}
_POSITIONS = {1: "W", 2: "WH", 3: "TWH"}  # the order in which Torch7's layers take a setting for each axis


def _by_letter(prefix: str, values: Sequence[Any], rank: int) -> dict[str, Any]:
    """From ONNX's order of the axes to arguments such as kW and kH."""
    given = dict(zip("THW"[3 - rank :], values, strict=True))
    return {prefix + letter: given[letter] for letter in _POSITIONS[rank]}


def _window(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> tuple[list[Any], dict[str, Any]]:
    """The positional arguments of a layer with this window, and the keywords. Only a dilated one has `dilationW`."""
    rank = len(kernel_shape)
    if x.rank not in (rank + 2, None) or min(pads or [0]) < 0:
        raise ValueError("the window does not fit")
    pairs = zip(pads[:rank], pads[rank:], strict=True) if pads else [(0, 0)] * rank
    explicit = [before if before == after else (before, after) for before, after in pairs]
    paddings: dict[str, list[Any]] = {"NOTSET": explicit, "VALID": [0] * rank, "SAME_UPPER": [SAME] * rank}
    padding = paddings[auto_pad]
    sizes = _by_letter("k", kernel_shape, rank) | _by_letter("d", strides or [1] * rank, rank)
    options = _by_letter("dilation", dilations, rank) if dilations and set(dilations) != {1} else {}
    if rank == 1:
        return [*sizes.values()], {"padW": padding[0], **options, "featFirst": True}
    return [*sizes.values(), *_by_letter("pad", padding, rank).values()], options


def _convolution(match: Match, node: Node, bias: Any) -> list[Node] | None:
    x, weight, settings = node.operands()[0], array_of(node.inputs[1]), dict(node.attributes)
    rank, groups, extras = weight.ndim - 2, settings.pop("group", 1), settings.pop("output_padding", None)
    if settings.setdefault("kernel_shape", list(weight.shape[2:])) != list(weight.shape[2:]):
        return None
    sizes, options = _window(x, **settings)
    options |= ({} if groups == 1 else {"nGroup": groups}) | ({"withBias": False} if bias is None else {})
    if node.op_type == "ConvTranspose":
        cls, planes = _TRANSPOSED[rank], (len(weight), weight.shape[1] * groups)
        options |= _by_letter("adj", extras, rank) if extras and any(extras) else {}
    else:
        cls, planes = _CONVOLUTIONS[rank]["dilationW" in options], (weight.shape[1] * groups, len(weight))
        if rank == 1:
            weight = match.weights.rearranged(_frame_after_frame, weight)
    match.name = node.name
    return match.layer(match.weights.make(cls, *planes, *sizes, options=options, weight=weight, bias=bias), x)


def _frame_after_frame(weight: Any) -> Any:
    return weight.swapaxes(1, 2).reshape(len(weight), -1)


@replaces("Conv", "ConvTranspose")
def _plain_convolution(match: Match, x: Tensor, weight: Tensor, bias: Tensor | None = None, **_: Any) -> Any:
    return _convolution(match, match.node, array_of(bias))


@replaces("Add", is_pattern=True)
def _convolution_and_bias(match: Match, a: Tensor, b: Tensor) -> list[Node] | None:
    for y, added in both_orders(match.node):
        if (node := match.inner(y, "Conv", "ConvTranspose")) and not node.input(2) and y.rank:
            bias = along_axis(added, 1 - y.rank, y.rank)
            return None if bias is None else _convolution(match, node, bias)
    return None


def _rounded(layer: Any, ceil_mode: int, window: dict[str, Any]) -> Any:
    return layer.ceil() if ceil_mode and window.get("auto_pad") != "SAME_UPPER" else layer


@replaces("MaxPool")
def _max_pooling(match: Match, x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, **window: Any) -> list[Node]:
    sizes, options = _window(x, **window)
    layer = _MAX_POOLING[len(window["kernel_shape"])]["dilationW" in options](*sizes, **options)
    return match.layer(_rounded(layer, ceil_mode, window), x)


@replaces("AveragePool")
def _average_pooling(
    match: Match, x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any
) -> list[Node]:
    sizes, options = _window(x, **window)
    layer = _rounded(_AVERAGE_POOLING[len(window["kernel_shape"])](*sizes, **options), ceil_mode, window)
    return match.layer(layer if count_include_pad else layer.setCountExcludePad(), x)


@replaces("GlobalAveragePool", "GlobalMaxPool")
def _global_pooling(match: Match, x: Tensor) -> list[Node] | None:
    is_mean = match.node.op_type == "GlobalAveragePool"
    layer = nn.SpatialAdaptiveAveragePooling if is_mean else nn.SpatialAdaptiveMaxPooling
    return match.layer(layer(1, 1), x) if x.rank == 4 else None


@replaces("ReduceMean")
def _mean_of_planes(match: Match, x: Tensor, *_: Tensor, keepdims: int = 1, **settings: Any) -> list[Node] | None:
    is_global = x.is_float and x.rank == 4 and keepdims and axes_of(match.node, 4) == [2, 3]
    return match.layer(nn.SpatialAdaptiveAveragePooling(1, 1), x) if is_global else None


@replaces("LRN")
def _response_normalization(
    match: Match, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> list[Node] | None:
    """ONNX and Torch7 place an even window differently."""
    return match.layer(nn.SpatialCrossMapLRN(size, alpha, beta, bias), x) if x.rank == 4 and size % 2 else None
