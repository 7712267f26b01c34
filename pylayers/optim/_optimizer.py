"""The protocol of optimisers."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from .._arguments import Recorded
from .._checks import number
from .._hints import foreign_methods
from .._kernels.arrays import as_real, empty, is_uniform
from .._runtime.dispatch import kernels
from .._types import Array
from ..ops._compute import contiguous, copy, fill

__all__ = ["Optimizer"]

Objective: TypeAlias = Callable[[Array], tuple[float, Any]]
_NATIVE: dict[int, np.dtype[Any]] = {4: np.dtype(np.float32), 8: np.dtype(np.float64)}


@foreign_methods("apply_gradients learning_rate load_state_dict lr param_groups state_dict zero_grad")
class Optimizer(Recorded):
    """The base of optimisers. One optimiser serves one array of parameters, and keeps what it learns in `state`."""

    #: The number of steps taken.
    evalCounter = 0
    #: Multiplies the size of each step. This is where a schedule's value goes.
    rateFactor = 1.0
    #: The optimiser's own vectors, by name.
    state: dict[str, Any]
    # The spans of the parameters, in order, that weight decay leaves alone. `fit` sets it for the length of a run.
    _spared: Sequence[slice] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        optimizer = super().__new__(cls, *args, **kwargs)
        optimizer.state = {}
        return optimizer

    def step(self, x: Array, gradient: Any) -> Array:
        """Update `x` in place, given its `gradient`, which is left as it is. Return `x`."""
        if is_uniform((x, gradient)) and x.ndim == 1 and x.flags.writeable:  # as from getParameters
            self._update(x, gradient)
        else:
            self._check_parameters(x)
            slope, values = self._check_gradient(x, gradient), contiguous(as_real(x))
            self._update(values.reshape(-1), contiguous(slope).reshape(-1))
            if values is not x:
                x[...] = values
        self.evalCounter += 1
        return x

    def optimize(self, feval: Objective, x: Array) -> tuple[Array, list[float]]:
        """Take one step with ``loss, gradient = feval(x)``. Return `x`, and the losses that `feval` gave."""
        self._check_parameters(x)
        loss, gradient = feval(x)
        return self.step(x, gradient), [loss]

    def _check_parameters(self, x: Array) -> None:
        name = type(self).__name__
        if not isinstance(x, np.ndarray) or x.dtype.char not in "fd":
            found = f"an array of {x.dtype}" if isinstance(x, np.ndarray) else type(x).__name__
            raise TypeError(f"{name}: expected an array of float32 or float64 to update, got {found}")
        if not x.flags.writeable:
            raise ValueError(f"{name}: the parameters are read-only; if they have moved, call getParameters() again")

    def _check_gradient(self, x: Array, gradient: Any) -> Array:
        slope = as_real(gradient, _NATIVE[x.itemsize])
        if slope.shape != x.shape:
            raise ValueError(f"{type(self).__name__}: expected a gradient of shape {x.shape}, got {slope.shape}")
        return slope

    def _update(self, x: Array, gradient: Array) -> None:
        """Update the flat `x`, usually through `_apply`."""
        raise NotImplementedError

    def _decayed(self, rate: float, decay: float) -> float:
        return self.rateFactor * rate / (1 + self.evalCounter * decay)

    def _vector(self, name: str, x: Array, initial: float = 0) -> Array:
        """A vector of the state."""
        vector = self.state.get(name)
        if vector is None:
            vector = self.state[name] = fill(empty(x.shape, x.dtype), initial)
        elif vector.shape != x.shape:
            advice = "use a new optimiser for new parameters"
            raise ValueError(f"{type(self).__name__}: expected {vector.size} parameters, got {x.size}; {advice}")
        elif vector.dtype != x.dtype:
            vector = self.state[name] = as_real(vector, x.dtype)
        return vector

    def _per_parameter(self, name: str, x: Array) -> Array | None:
        """An option that holds a value for each parameter."""
        if getattr(self, name) is None:
            return None
        values = contiguous(as_real(getattr(self, name), x.dtype)).reshape(-1)
        if values.size != x.size:
            raise ValueError(f"{type(self).__name__}: expected {x.size} {name}, got {values.size}")
        return values if values.flags.writeable else copy(values)

    def _apply(
        self,
        rule: str,
        x: Array,
        gradient: Array,
        vectors: list[Array],
        settings: tuple[float, ...],
        decay: float = 0,
        decays: Array | None = None,
        spared_settings: tuple[float, ...] | None = None,
    ) -> None:
        """Run a rule of pyx/optimizers/optimizers.pyx. A rule that does its own decay passes `spared_settings` too."""
        update = kernels[x.itemsize].optimizers.update
        if not self._spared or not (decay or decays is not None or spared_settings):
            update(rule, x, gradient, vectors, settings, decay, decays)
            return
        edges = [0, *(edge for span in self._spared for edge in (span.start, span.stop)), x.size]
        for position, (start, end) in enumerate(itertools.pairwise(edges)):
            if start == end:
                continue
            arrays = x[start:end], gradient[start:end], [vector[start:end] for vector in vectors]
            if position % 2:
                update(rule, *arrays, spared_settings or settings, 0, None)
            else:
                update(rule, *arrays, settings, decay, None if decays is None else decays[start:end])

    def __repr__(self) -> str:
        args, kwargs = self._arguments
        return f"{type(self).__name__}({', '.join([*map(repr, args), *(f'{k}={v!r}' for k, v in kwargs.items())])})"


def in_range(name: str, value: float, low: float = 0, below: float = float("inf")) -> float:
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], (list, np.ndarray)):
        advice = "an optimiser takes the parameters at each step, as in step(*model.getParameters())"
        raise TypeError(f"expected {name} to be a number, got a {type(value).__name__} of arrays; {advice}")
    if not low <= number(name, value) < below:
        limit = f" and below {below}" if below < float("inf") else ""
        raise ValueError(f"expected {name} of at least {low}{limit}, got {value}")
    return float(value)
