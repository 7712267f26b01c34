"""RNN, GRU and LSTM: the graph's `Recurrent` for each direction."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from ...ops import _operators as op
from ...ops._operators.operator import check_shape
from ...ops._recurrence import Activation, CellForm, activation_named
from ..value import Value, concat, stack
from .table import Context, Floats, Strings, defines, one_of

#: ONNX's order of the gates, in a `CellForm`'s letters.
GATES = {"RNN": "g", "GRU": "zrg", "LSTM": "iofg"}
#: For each of ONNX's activations: our function, ONNX's defaults for its alpha and beta, and our further settings.
ACTIVATIONS: dict[str, tuple[str, tuple[float, ...], tuple[float, ...]]] = {
    "Affine": ("straight_line", (1.0, 0.0), ()),
    "Elu": ("elu", (1.0,), ()),
    "HardSigmoid": ("clipped_line", (0.2, 0.5), ()),
    "LeakyRelu": ("leaky_relu", (0.01,), ()),
    "Relu": ("relu", (), ()),
    "ScaledTanh": ("scaled_tanh", (1.0, 1.0), ()),
    "Sigmoid": ("sigmoid", (), ()),
    "Softplus": ("softplus", (), (1.0,)),
    "Softsign": ("soft_sign", (), ()),
    "Tanh": ("tanh", (), ()),
    "ThresholdedRelu": ("threshold", (1.0,), (0.0,)),
}
_USUAL_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
#: For each direction of a node, whether it runs in reverse.
DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(names: Strings, alphas: Floats, betas: Floats) -> Iterator[Activation]:
    """Only the activations that have an alpha or a beta use one up."""
    given = iter(alphas), iter(betas)
    for name in names:
        function, defaults, fixed = one_of(
            "an activation", name.lower(), {k.lower(): v for k, v in ACTIVATIONS.items()}
        )
        settings = [float(next(values, default)) for values, default in zip(given, defaults, strict=False)]
        yield activation_named(function, *settings, *fixed)


def directions_of(
    kind: str,
    direction: str = "forward",
    activations: Strings = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float = math.inf,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> list[op.Recurrent]:
    """The operator for each direction of a node, from its attributes."""
    reverses, usual = one_of("direction", direction, DIRECTIONS), _USUAL_ACTIVATIONS[kind]
    names = list(activations or usual * len(reverses))
    # RNN's default has two names whatever the direction, and some files spell it out.
    if len(names) not in (len(usual) * len(reverses), 2 * len(usual)):
        raise ValueError(f"expected {len(usual) * len(reverses)} activations, got {len(names)}")
    if not clip > 0:
        raise ValueError(f"expected a clip above 0, got {clip}")
    found, operators = _activations(names, activation_alpha, activation_beta), []
    for reverse in reverses:
        own = [next(found) for _ in usual]
        of_gates, of_candidate, of_memory = own + own[-1:] * (3 - len(own))
        options = float(clip), bool(input_forget), bool(linear_before_reset)
        operators.append(op.Recurrent(CellForm(GATES[kind], of_gates, of_candidate, of_memory, *options), reverse))
    return operators


def _parameters(form: CellForm, weight: Value, recurrent: Value, biases: Any, peepholes: Any) -> list[Value | None]:
    """Those of one direction, in the order of `RecurrentInputs`."""
    size = recurrent.shape[1]
    direct = form.direct_gates * size
    bias = candidate_bias = None
    if biases is not None:
        of_input, of_state = biases.split(0, 2)
        if form.resets_after:
            bias, candidate_bias = concat([of_input[:direct] + of_state[:direct], of_input[direct:]]), of_state[direct:]
        else:
            bias = of_input + of_state
    candidate_weight = recurrent[direct:] if "r" in form.gates else None
    peepholes = None if peepholes is None else peepholes.reshape(3, size)
    return [weight, recurrent[:direct], bias, candidate_weight, candidate_bias, peepholes]


def _run(
    operators: list[op.Recurrent],
    x: Value,
    weights: list[Any],
    lengths: Value | None,
    state: list[Value | None],
    hidden_size: int | None,
    layout: int,
) -> list[Value]:
    count, gates, batch_first = len(operators), len(operators[0].form.gates), one_of("layout", layout, (0, 1))
    if x.ndim != 3 or weights[1].ndim != 3:
        raise ValueError(f"expected X and R of three dimensions, got shapes {x.shape} and {weights[1].shape}")
    x, size = x if batch_first else x.swapaxes(0, 1), weights[1].shape[2] if hidden_size is None else hidden_size
    shapes = (gates * size, x.shape[2]), (gates * size, size), (2 * gates * size,), (3 * size,)
    for name, given, shape in zip("WRBP", weights, shapes, strict=True):
        check_shape(name, given, (count, *shape))
    for given in state:
        check_shape("an initial state", given, (x.shape[0], count, size) if batch_first else (count, x.shape[0], size))
    if lengths is not None:
        lengths = op.Indices(0, x.shape[1] + 1)(lengths)
    results = []
    for number, operator in enumerate(operators):
        own: list[Any] = [None if given is None else given[number] for given in weights]
        parameters = _parameters(operator.form, *own)
        first = [None if given is None else given.select(batch_first, number) for given in state]
        results.append(operator(x, *parameters, lengths, *first))
    return joined_results(results, lengths if any(given is not None for given in state) else None, batch_first)


def joined_results(results: list[Any], lengths: Value | None, batch_first: int) -> list[Value]:
    """A node's outputs from those of each direction. Given `lengths`, an empty sequence ends in a state of zeros."""
    if lengths is not None:
        results = [[y, *((lengths > 0).unsqueeze(1).where(array, 0) for array in last)] for y, *last in results]
    outputs, *states = zip(*results, strict=True)
    y = stack(outputs, 2)  # the directions side by side in memory, as the next layer most often wants them
    return [y if batch_first else y.transpose(1, 2, 0, 3), *(stack(parts, batch_first) for parts in states)]


@defines("RNN")
def _rnn(
    context: Context,
    x: Value,
    weight: Value,
    recurrent_weight: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    operators = directions_of("RNN", direction, activations, activation_alpha, activation_beta, clip)
    return _run(operators, x, [weight, recurrent_weight, biases, None], lengths, [hidden], hidden_size, layout)


@defines("GRU")
def _gru(
    context: Context,
    x: Value,
    weight: Value,
    recurrent_weight: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    settings = direction, activations, activation_alpha, activation_beta, clip
    operators = directions_of("GRU", *settings, linear_before_reset=linear_before_reset)
    return _run(operators, x, [weight, recurrent_weight, biases, None], lengths, [hidden], hidden_size, layout)


@defines("LSTM")
def _lstm(
    context: Context,
    x: Value,
    weight: Value,
    recurrent_weight: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Value]:
    operators = directions_of("LSTM", direction, activations, activation_alpha, activation_beta, clip, input_forget)
    weights = [weight, recurrent_weight, biases, peepholes]
    return _run(operators, x, weights, lengths, [hidden, memory], hidden_size, layout)
