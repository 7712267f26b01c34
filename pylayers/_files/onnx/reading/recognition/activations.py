"""Activation functions, also where a file spells them out.

GELU, SiLU and hard-swish are each a polynomial in x and in a *gate*, which is one function of a polynomial in x.
Exporters order and group the sums and products in many ways, so these are multiplied out and the coefficients compared.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ..... import nn
from ..network import Node, Tensor
from .rules import Match, array_of, made_by, replaces, scalar, with_scalar

# The powers of x and of the gate in each term, with its coefficient.
Polynomial = dict[tuple[int, int], float]

_ARITHMETIC = "Add", "Div", "Mul", "Neg", "Pow", "Sub"
_MAX_DEPTH = 5  # of the arithmetic before or after a gate; the cubic in GELU's approximation takes 4
_TOLERANCE = 2.5e-4  # relative: the coefficients may have been rounded to halves

_PLAIN: dict[str, Callable[[], nn.Module]] = {
    "Exp": nn.Exp,
    "HardSwish": nn.HardSwish,
    "Log": nn.Log,
    "Mish": nn.Mish,
    "Sigmoid": nn.Sigmoid,
    "Softplus": nn.SoftPlus,
    "Softsign": nn.SoftSign,
    "Tanh": nn.Tanh,
}


@replaces(*_PLAIN)
def _plain(match: Match, x: Tensor) -> list[Node]:
    return match.layer(_PLAIN[match.node.op_type](), x)


@replaces("Relu")
def _relu(match: Match, x: Tensor) -> list[Node] | None:
    return match.layer(nn.ReLU(inplace=True), x) if x.is_float else None


@replaces("Elu")
def _elu(match: Match, x: Tensor, *, alpha: float = 1) -> list[Node]:
    return match.layer(nn.ELU(alpha), x)


@replaces("LeakyRelu")
def _leaky_relu(match: Match, x: Tensor, *, alpha: float = 0.01) -> list[Node]:
    return match.layer(nn.LeakyReLU(float(alpha)), x)


@replaces("Swish")
def _swish(match: Match, x: Tensor, *, alpha: float = 1) -> list[Node] | None:
    return match.layer(nn.SiLU(), x) if alpha == 1 else None


@replaces("Gelu")
def _gelu(match: Match, x: Tensor, *, approximate: str = "none") -> list[Node]:
    return match.layer(nn.GELU() if approximate == "none" else nn.GELU(approximate), x)


@replaces("HardSigmoid")
def _hard_sigmoid(match: Match, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> list[Node] | None:
    return match.layer(nn.HardSigmoid(), x) if math.isclose(alpha, 0.2, rel_tol=1e-7) and beta == 0.5 else None


def _bounds(clip: Node) -> tuple[float | None, ...]:
    given = zip(("min", "max"), map(clip.input, (1, 2)), strict=True)
    return tuple(clip.attributes.get(name) if tensor is None else scalar(tensor) for name, tensor in given)


@replaces("Clip")
def _clip(match: Match, x: Tensor, *_: Tensor | None, min: float = 0, max: float = 0) -> list[Node] | None:
    low, high = _bounds(match.node)
    if not x.is_float or low is None or high is None:
        return None
    return match.layer(nn.ReLU6(inplace=True) if (low, high) == (0, 6) else nn.HardTanh(low, high), x)


@replaces("PRelu")
def _prelu(match: Match, x: Tensor, slope: Tensor) -> list[Node] | None:
    slopes = array_of(slope)
    if x.rank is None or slopes.ndim > x.rank or (slopes.size > 1 and slopes.shape[1 - x.rank] != slopes.size):
        return None
    planes = slopes.size if slopes.size > 1 else 0
    return match.layer(match.weights.make(nn.PReLU, planes, weight=slopes.reshape(-1)), x)


def softmax_axis(node: Node) -> int | None:
    """Counted from the end, where the rank is known. Before opset 13 it took all the axes from that one on as one."""
    axis, rank = node.attributes.get("axis", -1 if node.opset >= 13 else 1), node.operands()[0].rank
    axis = axis if rank is None else range(-rank, 0)[axis]
    return axis if node.opset >= 13 or axis == -1 else None


@replaces("Softmax", "LogSoftmax")
def _softmax(match: Match, x: Tensor, *, axis: int = 0) -> list[Node] | None:
    layer, chosen = nn.SoftMax if match.node.op_type == "Softmax" else nn.LogSoftMax, softmax_axis(match.node)
    return None if chosen is None else match.layer(layer(axis=chosen), x)


@replaces("Dropout")
def _dropout(
    match: Match,
    x: Tensor,
    rate: Tensor | None = None,
    training: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Node] | None:
    """As a layer it drops again when the model is trained."""
    if training is not None and training.elements != (False,):
        return None
    return match.layer(nn.Dropout(ratio if rate is None else array_of(rate).item()), x)


class _Gated(NamedTuple):
    gate: tuple[object, ...]  # an operator, and its settings
    argument: Polynomial
    result: Polynomial
    layer: Callable[[], nn.Module]


_X, _GATE, _PRODUCT = (1, 0), (0, 1), (1, 1)
_ROOT_HALF, _TANH_SCALE = math.sqrt(0.5), math.sqrt(2 / math.pi)
_GATED = [
    _Gated(("Erf",), {_X: _ROOT_HALF}, {_X: 0.5, _PRODUCT: 0.5}, nn.GELU),
    _Gated(("Erf",), {_X: -_ROOT_HALF}, {_X: 0.5, _PRODUCT: -0.5}, nn.GELU),
    _Gated(
        ("Tanh",), {_X: _TANH_SCALE, (3, 0): 0.044715 * _TANH_SCALE}, {_X: 0.5, _PRODUCT: 0.5}, lambda: nn.GELU("tanh")
    ),
    _Gated(("Sigmoid",), {_X: 1}, {_PRODUCT: 1}, nn.SiLU),
    _Gated(("Clip", 0, 6), {_X: 1, (0, 0): 3}, {_PRODUCT: 1 / 6}, nn.HardSwish),
    _Gated(("Clip", 0, 1), {_X: 1 / 6, (0, 0): 0.5}, {_PRODUCT: 1}, nn.HardSwish),
    _Gated(("HardSigmoid", 0.1667, 0.5), {_X: 1}, {_PRODUCT: 1}, nn.HardSwish),
]
_GATES = {form.gate[0] for form in _GATED}


@replaces("Add", "Div", "Mul", is_pattern=True)
def _gated(match: Match, a: Tensor, b: Tensor) -> list[Node] | None:
    after = _operands_below(match.node.output, match.inner)
    for gate in (tensor.node for tensor in after if tensor.node and tensor.node.op_type in _GATES):
        forms = [form for form in _GATED if form.gate == _settings(gate)]
        before = _operands_below(gate.operands()[0], made_by)
        for x in (tensor for tensor in before if tensor in after):
            argument = _polynomial(gate.operands()[0], {x: _X})
            for form in (form for form in forms if _is_close(argument, form.argument)):
                if _is_close(_polynomial(match.node.output, {x: _X, gate.output: _GATE}), form.result):
                    return match.layer(form.layer(), x)
    return None


@replaces("Mul", is_pattern=True)
def _mish(match: Match, a: Tensor, b: Tensor) -> list[Node] | None:
    for x, gate in (a, b), (b, a):
        if (tanh := made_by(gate, "Tanh")) and (soft := made_by(tanh.input(0), "Softplus")) and soft.input(0) is x:
            return match.layer(nn.Mish(), x)
    return None


def _settings(gate: Node) -> tuple[object, ...]:
    if gate.op_type == "HardSigmoid":
        return gate.op_type, round(gate.attributes.get("alpha", 0.2), 4), gate.attributes.get("beta", 0.5)
    return (gate.op_type, *_bounds(gate)) if gate.op_type == "Clip" else (gate.op_type,)


def _operands_below(top: Tensor, producer: Callable[..., Node | None]) -> dict[Tensor, None]:
    """`top`, and the tensors from which a little arithmetic makes it."""
    found, level = {top: None}, [top]
    for _ in range(_MAX_DEPTH):
        nodes = filter(None, (producer(tensor, *_ARITHMETIC) for tensor in level))
        level = [x for node in nodes for x in node.operands()[:2] if x.array is None and x not in found]
        found.update(dict.fromkeys(level))
    return found


def _polynomial(y: Tensor, variables: dict[Tensor, tuple[int, int]], depth: int = _MAX_DEPTH) -> Polynomial | None:
    if y in variables:
        return {variables[y]: 1}
    if (number := scalar(y, next(iter(variables)))) is not None:
        return {(0, 0): number}
    if not depth or not (node := made_by(y, *_ARITHMETIC)):
        return None
    terms = []
    for operand in node.operands():
        if (term := _polynomial(operand, variables, depth - 1)) is None:
            return None
        terms.append(term)
    match node.op_type, terms, with_scalar(node) if len(terms) == 2 else None:
        case "Add", [p, q], _:
            return _sum(p, q, 1)
        case "Sub", [p, q], _:
            return _sum(p, q, -1)
        case "Mul", [p, q], _:
            return _product(p, q)
        case "Neg", [p], _:
            return _sum({}, p, -1)
        case "Div", [p, _], (_, factor):
            return _sum({}, p, factor)
        case "Pow", [p, _], (_, 2 | 3 as power) if len(p) == 1:
            return _product(p, _product(p, p) if power == 3 else p)
    return None


def _sum(p: Polynomial, q: Polynomial, factor: float) -> Polynomial:
    return {powers: p.get(powers, 0) + factor * q.get(powers, 0) for powers in {*p, *q}}


def _product(p: Polynomial, q: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for (i, j), a in p.items():
        for (k, m), b in q.items():
            result[i + k, j + m] += a * b
    return result


def _is_close(found: Polynomial | None, wanted: Polynomial) -> bool:
    if found is None:
        return False
    pairs = ((found.get(powers, 0), wanted.get(powers, 0)) for powers in {*found, *wanted})
    return all(math.isclose(*pair, rel_tol=_TOLERANCE) for pair in pairs)
