"""Attention: a product of queries and keys, scales and masks in any order, a softmax, and a product with the values.

Queries that are allowed no key give zeros in the layer. A file gives zeros too if it guards against NaN, as PyTorch's
do, and NaN if it does not.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..... import nn
from ..network import Node, Tensor
from ..shapes import is_known
from .activations import softmax_axis
from .rules import Match, both_orders, made_by, replaces, scalar, with_scalar

_MAX_STEPS = 8  # scales and masks between the first product and the softmax
_HIDING = -1e9  # a score that is replaced by this or less may as well have it added: in float32 the sum is the same
_USUAL_ATTRIBUTES = {"left_window_size": -1, "qk_matmul_output_mode": 0, "right_window_size": -1, "softcap": 0}


@replaces("MatMul", is_pattern=True)
def _spelt_attention(match: Match, weights: Tensor, v: Tensor) -> list[Node] | None:
    softmax = _softmax_before(match, weights)
    if not softmax or softmax_axis(softmax) != -1 or not (found := _scores(match, softmax.operands()[0])):
        return None
    product, scale, masks = found
    (q, q_scale), (transposed, k_scale) = (_unscaled(match, x) for x in product.operands())
    if q.rank not in (3, 4) or not q.rank == transposed.rank == v.rank:
        return None
    k, more_scale = _unscaled(match, _swapped(match, transposed))
    if not _fits(q, k, v, masks):
        return None
    operands = [q, k, v]
    if (single_k := _unrepeated(k)) and (single_v := _unrepeated(v)) and single_k[1] == single_v[1]:
        operands = [q, single_k[0], single_v[0]]
    layer = nn.ScaledDotProductAttention(float(f"{scale * q_scale * k_scale * more_scale:.8g}"))
    bias = masks[:1]
    for mask in masks[1:]:
        bias = [match.add("Add", bias[0], mask)]
    match.name = softmax.name
    if q.rank == 4:
        return match.layer(layer, *operands, *bias)
    y = match.add("", *(match.add("Unsqueeze", x, np.array([0])) for x in operands), *bias, module=layer)
    return match.result(match.add("Squeeze", y, np.array([0])))


@replaces("Attention")
def _attention(
    match: Match,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: int = 0,
    scale: Any = None,
    **others: Any,
) -> list[Node] | None:
    """ONNX's own operator, which pads a mask that is too short."""
    if not others.items() <= _USUAL_ATTRIBUTES.items():
        return None
    if not q.rank == k.rank == v.rank == 4 or (mask and (mask.dtype is None or mask.dtype.kind not in "fb")):
        return None
    if mask and mask.shape and k.shape and is_known(mask.shape[-1]) and mask.shape[-1] != k.shape[2]:
        return None
    options = {"causal": True, "alignStart": True} if is_causal else {}
    return match.layer(nn.ScaledDotProductAttention(scale, **options), q, k, v, *filter(None, [mask]))


def _softmax_before(match: Match, weights: Tensor) -> Node | None:
    if guard := match.inner(weights, "Where"):
        test, zero, weights = guard.operands()
        is_nan = made_by(test, "IsNaN")
        return (
            made_by(weights, "Softmax")
            if is_nan and is_nan.input(0) is weights and scalar(zero, weights) == 0
            else None
        )
    return match.inner(weights, "Softmax")


def _scores(match: Match, y: Tensor, steps: int = _MAX_STEPS) -> tuple[Node, float, list[Tensor]] | None:
    """`y` as a product, times a scale, plus some masks."""
    if not steps or not (node := match.inner(y, "Add", "Div", "MatMul", "Mul", "Sub", "Where")):
        return None
    if node.op_type == "MatMul":
        return (node, 1, []) if node.input(1).array is None else None
    if node.op_type in ("Mul", "Div"):
        if not (scaled := with_scalar(node)) or not (found := _scores(match, scaled[0], steps - 1)):
            return None
        factor = np.array(scaled[1], y.dtype)
        return found[0], found[1] * scaled[1], [match.add("Mul", mask, factor) for mask in found[2]]
    if node.op_type == "Where":
        return _masked_scores(match, node, steps)
    for scores, mask in both_orders(node)[: 1 if node.op_type == "Sub" else 2]:
        if found := _scores(match, scores, steps - 1):
            mask = _unexpanded(mask, scores)
            if mask.array is not None and not mask.array.any():  # that of an example without padding
                return found
            return found[0], found[1], [*found[2], mask if node.op_type == "Add" else match.add("Neg", mask)]
    return None


def _masked_scores(match: Match, where: Node, steps: int) -> tuple[Node, float, list[Tensor]] | None:
    condition, *choices = where.operands()
    for side, scores in enumerate(choices):
        fill = scalar(choices[1 - side], scores)
        if fill is not None and fill <= _HIDING and (found := _scores(match, scores, steps - 1)):
            added = [np.array(0 if index == side else fill, scores.dtype) for index in range(2)]
            return found[0], found[1], [*found[2], match.add("Where", _unexpanded(condition, scores), *added)]
    return None


def _unexpanded(mask: Tensor, scores: Tensor) -> Tensor:
    """The layer broadcasts a mask itself, and then the shape of the scores is not needed."""
    expand = made_by(mask, "Expand")
    return expand.input(0) if expand and scores.shape is not None and expand.input(1).elements == scores.shape else mask


def _unscaled(match: Match, x: Tensor) -> tuple[Tensor, float]:
    return with_scalar(match.inner(x, "Mul", "Div")) or (x, 1)


def _swapped(match: Match, y: Tensor) -> Tensor:
    """`y` with its last two axes swapped, which it mostly is the result of."""
    order = list(range(y.rank or 0))
    x, given = y, order
    if (node := made_by(y, "Transpose")) and "perm" in node.attributes:
        x, given = node.input(0), node.attributes["perm"]
    elif (keys := _swapped_as_matrices(y)) is not None:
        return keys
    wanted = [*given[:-2], given[-1], given[-2]]
    return x if wanted == order else match.add("Transpose", x, perm=wanted)


def _swapped_as_matrices(y: Tensor) -> Tensor | None:
    """PyTorch's newer exporter merges the leading axes, transposes, and takes them apart again."""
    back = made_by(y, "Reshape")
    swap = back and made_by(back.input(0), "Transpose")
    if not swap or swap.attributes.get("perm") != [0, 2, 1] or not (merge := made_by(swap.input(0), "Reshape")):
        return None
    x = merge.input(0)
    if x.shape is None or merge.output.shape is None or merge.output.shape[1:] != x.shape[-2:]:
        return None
    return x if y.shape == (*x.shape[:-2], x.shape[-1], x.shape[-2]) else None


def _unrepeated(y: Tensor) -> tuple[Tensor, int] | None:
    """Keys or values of which `y` repeats each head for a group of queries, and the size of that group."""
    merge = made_by(y, "Reshape")
    expand = merge and made_by(merge.input(0), "Expand")
    if not expand or not (unsqueeze := made_by(expand.input(0), "Unsqueeze")) or y.rank != 4:
        return None
    x, target = unsqueeze.input(0), expand.input(1).elements
    if x.rank != 4 or unsqueeze.setting("axes", 1) not in ([2], [-3]) or target is None or len(target) != 5:
        return None
    # Each axis must keep its size. One of a single element would be broadcast, which the layer does not do.
    sides = [(x.shape[axis], target[axis + (axis > 1)], (y.shape or ())[axis]) for axis in (0, 2, 3)]
    if not all(wanted == size != 1 != own or (wanted in (1, own) and size == own) for own, wanted, size in sides):
        return None
    return (x, target[2]) if is_known(target[2]) and target[1] in (1, (y.shape or ())[1] // target[2]) else None


def _fits(q: Any, k: Any, v: Any, masks: list[Tensor]) -> bool:
    """False where a product is seen to broadcast a tensor, or a mask to enlarge the scores: the layer does neither."""
    for axis, sizes in enumerate(zip(q.shape[:-2], k.shape[:-2], v.shape[:-2], strict=True), 4 - q.rank):
        is_one_group = axis == 1 and sizes[1:] == (1, 1)
        if 1 in sizes and set(sizes) != {1} and not is_one_group:
            return False
    scores = *q.shape[:-1], k.shape[-2]
    for shape in (mask.shape for mask in masks if mask.shape is not None):
        pairs = zip(shape[::-1], scores[::-1], strict=False)
        if len(shape) > len(scores) or any(size == 1 and is_known(own) and own > 1 for own, size in pairs):
            return False
    return True
