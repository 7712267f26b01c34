"""Which optimiser updates which of the model's parameters, and which of them weight decay leaves alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._checks import warn
from .._kernels.arrays import address, empty
from .._names import is_built_in
from .._types import Array
from ..nn._core.module import Module
from ..nn._core.parameters import parameter_sources
from ..optim import NAG, Optimizer, Rprop


class ParameterGroup:
    """An optimiser, and the spans of the flat parameters that it updates. It sees them joined into one array."""

    def __init__(self, method: Optimizer, spans: list[slice], spared: set[int]) -> None:
        """`spans` has one for each parameter, in order. `spared` holds the starts of those that must not decay."""
        self.method, self.spans = method, _joined(spans)
        ends = np.cumsum([span.stop - span.start for span in spans]).tolist()
        self.size = ends[-1]
        own = zip(spans, [0, *ends], ends, strict=False)
        self.spared = _joined([slice(start, end) for span, start, end in own if span.start in spared])

    def step(self, weights: Array, gradients: Array) -> None:
        if self.size == weights.size:
            self.method.step(weights, gradients)
        elif len(self.spans) == 1:
            self.method.step(weights[self.spans[0]], gradients[self.spans[0]])
        else:
            own, position = self._gathered(weights), 0
            self.method.step(own, self._gathered(gradients))
            for span in self.spans:
                weights[span] = own[position : (position := position + span.stop - span.start)]

    def _gathered(self, flat: Array) -> Array:
        return np.concatenate([flat[span] for span in self.spans], out=empty((self.size,), flat.dtype))


class Methods:
    """The optimisers of a run, from `fit`'s `method`: one of them, or a list of ``(module, optimiser)``."""

    def __init__(self, given: Any, model: Module, decay_biases_and_norms: bool = True) -> None:
        if not isinstance(model, Module):
            raise TypeError(f"expected a model, got {model!r:.60}")
        pairs = _as_pairs(given, model)
        self.given, self.decay_biases_and_norms = given, decay_biases_and_norms
        self.weights, self.gradients = model.getParameters()
        if not self.weights.size:
            if model._is_quantized:
                raise ValueError(
                    f"{model._label()} is quantised; train the model in floats, and quantise it afterwards"
                )
            raise ValueError(f"{model._label()} has no parameters to train, or all are frozen")
        spared = set() if decay_biases_and_norms else self._biases_and_norms(model)
        if isinstance(given, Optimizer) and not spared:
            self.groups = [ParameterGroup(given, [slice(0, self.weights.size)], spared)]
        else:
            self.groups = [ParameterGroup(method, spans, spared) for method, spans in self._divide(pairs, model)]
        self.optimizers = [group.method for group in self.groups]
        for group in self.groups:
            self._check(group)

    def _parameters_in(self, module: Module) -> Iterator[tuple[Any, Array, slice]]:
        """Each trainable parameter, with the layer that has it and its span of the flat array."""
        for layer in parameter_sources(module):
            for weight, _ in [] if layer._frozen else layer._own_parameters():
                start = (address(weight) - address(self.weights)) // self.weights.itemsize
                if weight.size and not 0 <= start < self.weights.size:
                    raise ValueError(f"expected each module in method to be a part of the model, got {layer._label()}")
                if weight.size:
                    yield layer, weight, slice(start, start + weight.size)

    def _biases_and_norms(self, model: Module) -> set[int]:
        """The starts of the biases and of all other vectors, which covers the norms of users and of imported models."""
        return {
            span.start
            for layer, weight, span in self._parameters_in(model)
            if weight.ndim <= 1
            or any(getattr(layer, name) is weight for name in layer.parameterNames if "bias" in name.lower())
        }

    def _divide(self, pairs: list[tuple[Module, Optimizer]], model: Module) -> list[tuple[Optimizer, list[slice]]]:
        """Each parameter goes to the first module that holds it. Modules may share an optimiser."""
        taken: set[int] = set()
        found: dict[int, tuple[Optimizer, list[slice]]] = {}
        for position, (module, method) in enumerate(pairs):
            spans = {span.start: span for _, _, span in self._parameters_in(module) if span.start not in taken}
            if spans:
                taken.update(spans)
                found.setdefault(id(method), (method, []))[1].extend(spans.values())
            else:
                cause = "it has none, or they are frozen or belong to a module before it"
                warn(f"method[{position}] gets no parameters from {module._label()}: {cause}")
        for layer, _, span in self._parameters_in(model):
            if span.start not in taken:
                advice = "end the list with (model, optimiser), or freeze that layer"
                raise ValueError(f"no module in method holds the parameters of {layer._label()}; {advice}")
        return [(method, sorted(spans, key=lambda span: span.start)) for method, spans in found.values()]

    def _check(self, group: ParameterGroup) -> None:
        method = group.method
        can_step = type(method) is NAG or (type(method) is Rprop and method.niter == 1)
        if len(self.groups) > 1 and evaluates_itself(method) and not can_step:
            raise ValueError(f"{type(method).__name__} evaluates the loss for itself, so it must be the only method")
        has_own_rule = not any(is_built_in(cls) and cls is not Optimizer for cls in type(method).__mro__)
        if group.spared and has_own_rule:
            warn(f"decay_biases_and_norms has no effect on {type(method).__name__}, which is not built in")

    def step(self) -> None:
        for group in self.groups:
            group.step(self.weights, self.gradients)

    def set_rate_factor(self, factor: float) -> None:
        for method in self.optimizers:
            method.rateFactor = factor

    @contextmanager
    def sparing(self) -> Iterator[None]:
        """Inside the block the optimisers know which parameters must not decay."""
        groups = [group for group in self.groups if group.spared]
        for group in groups:
            group.method._spared = group.spared
        try:
            yield
        finally:
            for group in groups:
                del group.method._spared


def evaluates_itself(method: Optimizer) -> bool:
    """L-BFGS and its like choose for themselves where, and how often, to evaluate."""
    return type(method).optimize is not Optimizer.optimize


def _as_pairs(given: Any, model: Module) -> list[tuple[Module, Optimizer]]:
    pairs = given if isinstance(given, (list, tuple)) and given else [(model, given)]
    for pair in pairs:
        is_pair = isinstance(pair, (list, tuple)) and len(pair) == 2
        if not (is_pair and isinstance(pair[0], Module) and isinstance(pair[1], Optimizer)):
            expected = "an optimiser, such as optim.Adam(), or a list of (module, optimiser)"
            raise TypeError(f"expected method to be {expected}, got {given!r:.60}")
    return list(pairs)


def _joined(spans: list[slice]) -> list[slice]:
    """Spans in order, with neighbours merged."""
    joined: list[slice] = []
    for span in spans:
        if joined and joined[-1].stop == span.start:
            span = slice(joined.pop().start, span.stop)
        joined.append(span)
    return joined
