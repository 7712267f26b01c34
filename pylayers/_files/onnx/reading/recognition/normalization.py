"""Normalisation, also where a file spells it out from means, sums and square roots."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..... import nn
from ..network import Node, Tensor
from ..shapes import axes_of, is_known
from .rules import Match, along_axis, array_of, both_orders, made_by, replaces, scalar, with_scalar

_BATCH_NORMS: dict[int | None, Any] = {
    2: nn.BatchNormalization,
    3: nn.TemporalBatchNormalization,
    4: nn.SpatialBatchNormalization,
    5: nn.VolumetricBatchNormalization,
}
_MAX_FACTORS = 4  # of a normalised tensor: itself, the deviation, the weight, and the 1 above a division

Factors = list[tuple[Tensor, float]]  # each with its power


def _short(number: float) -> float:
    """The shortest number that is the same float32, so that `repr` shows 1e-05 and not 9.99999974e-06."""
    return float(str(np.float32(number))) if abs(number) < 1 and float(np.float32(number)) == number else number


@replaces("BatchNormalization")
def _batch_norm(
    match: Match, x: Tensor, *vectors: Tensor, epsilon: float = 1e-5, momentum: float = 0.9, **modes: int
) -> list[Node] | None:
    if not modes.items() <= {("spatial", 1), ("training_mode", 0)}:
        return None
    arrays = dict(zip(("weight", "bias", "running_mean", "running_var"), map(array_of, vectors), strict=True))
    for name in nn.BatchNormalization.bufferNames:  # which training changes, so they must not be shared
        arrays[name] = arrays[name].copy()
    arguments = len(arrays["weight"]), _short(epsilon), round(1 - momentum, 6)
    options = {"featFirst": True} if x.rank == 3 else {}
    return match.layer(match.weights.make(_BATCH_NORMS[x.rank], *arguments, options=options, **arrays), x)


def _row_norm(match: Match, x: Tensor, axis: int, is_centred: bool, epsilon: float, weight: Any, bias: Any) -> Any:
    """Over one `axis`, which counts from the end."""
    size = len(weight) if weight is not None else x.shape and x.shape[axis]
    if not is_known(size) or (bias is not None and (weight is None or not is_centred)):
        return None
    if x.shape and is_known(x.shape[axis]) and x.shape[axis] != size:
        return None
    epsilon, arrays = _short(epsilon), {} if weight is None else {"weight": weight, "bias": bias}
    options: dict[str, Any] = {"eps": float(f"{epsilon * size:.12g}") if is_centred else epsilon}
    options |= {} if arrays else {"affine": False}
    layer = match.weights.make(nn.LayerNormalization if is_centred else nn.RMSNorm, size, options=options, **arrays)
    if axis == -1:
        return match.layer(layer, x)
    last = list(range(x.rank or 0))
    last.append(last.pop(axis))
    y = match.add("", match.add("Transpose", x, perm=last), module=layer)
    return match.result(match.add("Transpose", y, perm=np.argsort(last).tolist()))


@replaces("LayerNormalization", "RMSNormalization")
def _layer_norm(
    match: Match,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Node] | None:
    if axis not in (-1, (x.rank or 0) - 1) or weight.rank != 1 or weight.shape == (1,):
        return None
    is_centred = match.node.op_type == "LayerNormalization"
    return _row_norm(match, x, -1, is_centred, epsilon, array_of(weight), array_of(bias))


def _group_norm(match: Match, x: Tensor, groups: int, epsilon: float, weight: Any, bias: Any) -> list[Node]:
    arguments = groups, len(weight), _short(epsilon)
    return match.layer(match.weights.make(nn.GroupNorm, *arguments, weight=weight, bias=bias), x)


@replaces("InstanceNormalization")
def _instance_norm(match: Match, x: Tensor, weight: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> list[Node]:
    return _group_norm(match, x, len(array_of(weight)), epsilon, array_of(weight), array_of(bias))


@replaces("GroupNormalization")
def _grouped(
    match: Match,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Node] | None:
    """Before opset 21 the weight had an element for each group."""
    return (
        _group_norm(match, x, num_groups, epsilon, array_of(weight), array_of(bias)) if match.node.opset >= 21 else None
    )


@replaces("Add", is_pattern=True)
def _spelt_group_norm(match: Match, a: Tensor, b: Tensor) -> list[Node] | None:
    """PyTorch's: each group is reshaped to one plane for an InstanceNormalization, and back."""
    for scaled, added in both_orders(match.node):
        for y, factor in both_orders(match.inner(scaled, "Mul")):
            back = match.inner(y, "Reshape")
            norm = back and match.inner(back.input(0), "InstanceNormalization")
            if not norm or not (there := made_by(norm.input(0), "Reshape")):
                continue
            x, ones, zeros = there.input(0), array_of(norm.input(1)), array_of(norm.input(2))
            if x.shape != y.shape or there.output.shape[0] != x.shape[0] or (ones != 1).any() or zeros.any():
                return None
            weight, bias = (along_axis(vector, 1 - x.rank, x.rank) for vector in (factor, added))
            if bias is None or len(weight) != x.shape[1]:
                return None
            match.name = norm.name
            return _group_norm(match, x, len(ones), norm.attributes.get("epsilon", 1e-5), weight, bias)
    return None


@replaces("Add", "Div", "Mul", is_pattern=True)
def _spelt_row_norm(match: Match, a: Tensor, b: Tensor) -> list[Node] | None:
    if match.node.op_type != "Add":
        return _normalized(match, _factors(match, match.node.output), None, None)
    for y, other in both_orders(match.node):
        if other.array is not None:
            return _normalized(match, _factors(match, y), None, other)
        # Keras writes x * k + (bias - mean * k), where k is the weight over the deviation.
        if shift := made_by(other, "Sub"):
            for x, k in both_orders(made_by(y, "Mul")):
                for mean in (mean for mean, same in both_orders(made_by(shift.input(1), "Mul")) if same is k):
                    product = made_by(k, "Mul")
                    factors = [factor for part in product.operands() for factor in _factors(match, part)]
                    return _normalized(match, [(x, 1), *factors], mean, shift.input(0))
    return None


def _factors(match: Match, y: Tensor) -> Factors:
    factors: Factors = []
    waiting: Factors = [(y, 1)]
    for _ in range(2 * _MAX_FACTORS):
        if not waiting:
            break
        tensor, power = waiting.pop()
        if node := match.inner(tensor, "Mul", "Div", "Reciprocal"):
            signs = {"Mul": (1, 1), "Div": (1, -1), "Reciprocal": (-1,)}[node.op_type]
            waiting += [(operand, sign * power) for operand, sign in zip(node.operands(), signs, strict=True)]
        elif node := match.inner(tensor, "Sqrt"):
            factors.append((node.input(0), power / 2))
        elif found := with_scalar(match.inner(tensor, "Pow")):
            factors.append((found[0], power * found[1]))
        elif scalar(tensor, y) != 1:
            factors.append((tensor, power))
    return [] if waiting else factors


def _normalized(match: Match, factors: Factors, mean: Tensor | None, added: Tensor | None) -> list[Node] | None:
    """`factors` should be a tensor, one over its deviation, and perhaps a weight. `mean` is taken off the tensor."""
    constants = [tensor for tensor, power in factors if tensor.array is not None and power == 1]
    others = sorted((factor for factor in factors if factor[0] not in constants), key=lambda factor: factor[1])
    if len(constants) > 1 or [power for _, power in others] != [-0.5, 1]:
        return None
    (denominator, _), (x, _) = others
    if not (found := with_scalar(made_by(_unshaped(denominator), "Add"))):
        return None
    variance, epsilon = found
    if (floor := with_scalar(made_by(_unshaped(variance), "Max"))) and floor[1] == 0:
        variance = floor[0]
    if mean is None and (axis := _mean_square_axis(variance, x)) and not _is_centred(x, axis):
        is_centred = False
    else:
        if mean is None:
            x, mean = made_by(x, "Sub").operands()
        is_centred, axis = True, _variance_axis(variance, x)
        if not axis or _mean_axis(mean, x) != axis or not _has_unit_axis(mean, x, axis):
            return None
    weight, bias = (
        None if vector is None else along_axis(vector, axis, x.rank) for vector in ([*constants, None][0], added)
    )
    if not _has_unit_axis(denominator, x, axis) or (constants and weight is None) or (added and bias is None):
        return None
    if weight is not None and weight.size == 1:
        return None
    return _row_norm(match, x, axis, is_centred, epsilon, weight, bias)


@replaces("Div", is_pattern=True)
def _spelt_softmax(match: Match, exponentials: Tensor, total: Tensor) -> list[Node] | None:
    if not (exp := made_by(exponentials, "Exp")) or not (difference := made_by(exp.input(0), "Sub")):
        return None
    x, shift = difference.operands()
    largest = _unshaped(shift)
    if (floor := with_scalar(made_by(largest, "Max"))) and floor[1] == -math.inf:
        largest = floor[0]
    axis = _reduced_axis(total, "ReduceSum", exponentials)
    if not axis or axis != _reduced_axis(largest, "ReduceMax", x):
        return None
    is_aligned = _has_unit_axis(total, x, axis) and _has_unit_axis(shift, x, axis)
    return match.layer(nn.SoftMax(axis=axis), x) if is_aligned else None


def _unshaped(y: Tensor) -> Tensor:
    """What `y` was before axes of one element were added or dropped."""
    if (node := made_by(y, "Reshape", "Squeeze", "Unsqueeze")) and y.shape is not None:
        x = node.input(0)
        if x.shape is not None and [n for n in x.shape if n != 1] == [n for n in y.shape if n != 1]:
            return x
    return y


def _has_unit_axis(statistic: Tensor, x: Tensor, axis: int) -> bool:
    """Whether it lines up with `x`. Where shapes are not known, `_reduced_axis` has seen to that."""
    if x.shape is None:
        return True
    return statistic.shape == tuple(1 if index == axis else size for index, size in enumerate(x.shape, -len(x.shape)))


def _reduced_axis(y: Tensor, op_type: str, x: Tensor | None) -> int | None:
    """The one axis, counted from the end, along which this operator reduces `x` to `y`."""
    if x is None or not (node := made_by(_unshaped(y), op_type)) or node.input(0) is not x:
        return None
    if x.rank is None:
        return -1 if node.setting("axes", 1) == [-1] and node.attributes.get("keepdims", 1) else None
    axes = list(range(2, x.rank)) if op_type == "GlobalAveragePool" else axes_of(node, x.rank)
    return axes[0] - x.rank if axes and len(axes) == 1 else None


def _averaged(y: Tensor) -> tuple[Any, int | None]:
    """What `y` is the mean of, and along which axis."""
    y = _unshaped(y)
    if node := made_by(y, "ReduceMean", "GlobalAveragePool"):
        return node.input(0), _reduced_axis(y, node.op_type, node.input(0))
    if (found := with_scalar(made_by(y, "Mul", "Div"))) and (node := made_by(_unshaped(found[0]), "ReduceSum")):
        x, axis = node.input(0), _reduced_axis(found[0], "ReduceSum", node.input(0))
        if axis and x.shape and is_known(x.shape[axis]) and math.isclose(found[1] * x.shape[axis], 1, rel_tol=1e-6):
            return x, axis
    return None, None


def _mean_axis(y: Tensor, x: Tensor) -> int | None:
    operand, axis = _averaged(y)
    return axis if operand is x else None


def _squared(y: Tensor | None) -> Any:
    """What `y` is the square of."""
    if (node := made_by(y, "Mul")) and node.input(0) is node.input(1):
        return node.input(0)
    found = with_scalar(made_by(y, "Pow"))
    return found[0] if found and found[1] == 2 else None


def _mean_square_axis(y: Tensor, x: Tensor) -> int | None:
    squares, axis = _averaged(y)
    return axis if _squared(squares) is x else None


def _is_centred(y: Tensor, axis: int) -> bool:
    """Whether `y` is a tensor less its mean along `axis`."""
    if not (node := made_by(y, "Sub")):
        return False
    x, mean = node.operands()
    return _mean_axis(mean, x) == axis and _has_unit_axis(mean, x, axis)


def _variance_axis(y: Tensor, x: Tensor) -> int | None:
    """The variance of `x` is the mean square of its deviations, or its mean square less its squared mean."""
    if node := made_by(_unshaped(y), "Sub"):
        axis, mean = _mean_square_axis(node.input(0), x), _squared(node.input(1))
        return axis if mean is not None and _mean_axis(mean, x) == axis else None
    squares, axis = _averaged(y)
    deviations = _squared(squares)
    return axis if axis and _is_centred(deviations, axis) and deviations.node.input(0) is x else None
