"""The protocol of loss functions."""

from __future__ import annotations

import builtins
import copy
from typing import Any, Self

import numpy as np

from ..._arguments import Recorded
from ..._hints import about_subclass
from ..._kernels.arrays import as_real
from ..._types import Activity, Array
from ...ops._compute import elementwise_sum
from .errors import REFUSALS, name_layer
from .parameters import as_dtype

__all__ = ["Criterion"]


class Criterion(Recorded):
    """The base of loss functions. A subclass defines :meth:`updateOutput` and :meth:`updateGradInput`.

    The built-in criteria compute in the input's type, never broadcast, and need no forward before a backward.
    """

    #: The result of the latest :meth:`forward`.
    output: builtins.float = 0.0
    #: The result of the latest :meth:`backward`.
    gradInput: Activity = None

    def __init__(self) -> None:
        pass

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        """Compute and return the loss."""
        raise NotImplementedError(f"{type(self).__name__} does not define updateOutput{about_subclass(self)}")

    def updateGradInput(self, input: Activity, target: Activity) -> Activity:
        """Compute and return the loss's gradient with respect to the input."""
        raise NotImplementedError(f"{type(self).__name__} does not define updateGradInput{about_subclass(self)}")

    def forward(self, input: Activity, target: Activity = None) -> builtins.float:
        """Compute the loss, store it in :attr:`output` and return it. Calling the criterion does the same."""
        try:
            self.output = float(self.updateOutput(input, target))
        except REFUSALS as error:
            name_layer(error, self)
            raise
        return self.output

    def __call__(self, input: Activity, target: Activity = None) -> builtins.float:
        return self.forward(input, target)

    def backward(self, input: Activity, target: Activity = None) -> Activity:
        """Compute the gradient, store it in :attr:`gradInput` and return it."""
        try:
            self.gradInput = self.updateGradInput(input, target)
        except REFUSALS as error:
            name_layer(error, self)
            raise
        return self.gradInput

    def getDivisor(self, input: Activity, target: Activity, samples: int) -> builtins.float | None:
        """What the loss of this batch of `samples` was divided by, up to a constant factor, or None if it is a sum.

        :func:`pylayers.fit` and :func:`pylayers.score` ask after each :meth:`forward`, to combine batches and ranks. By
        default it is `samples`, or None with ``sizeAverage=False``. For a criterion of class labels, which has
        `zeroBased` and `ignoreIndex`, it is the number of labels that count, or the sum of their `weights`.
        """
        if not _averages(self):
            return None
        return (
            _weight_of_labels(self, target) if hasattr(self, "ignoreIndex") and hasattr(self, "zeroBased") else samples
        )

    def clone(self) -> Self:
        """A deep copy."""
        return copy.deepcopy(self)

    def float(self) -> Self:
        """For symmetry with modules. A criterion computes in its input's type, so there is nothing to convert."""
        return self

    def double(self) -> Self:
        """See :meth:`float`."""
        return self

    def type(self, type: Any) -> Self:
        """:meth:`float` or :meth:`double`, for a NumPy type or a Torch7 one such as ``"torch.FloatTensor"``."""
        return self.float() if as_dtype(type).itemsize == 4 else self.double()

    def _label(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{self._label()}()"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "gradInput"}


def _averages(criterion: Criterion) -> bool:
    """Whether the loss is a mean rather than a sum. A user's wrapper is taken to do as the criteria that it holds."""
    inner = getattr(criterion, "criterion", None)
    if inner is not None and isinstance(inner, Criterion):
        return _averages(inner)
    parts = getattr(criterion, "criterions", None)
    return any(map(_averages, parts)) if parts else bool(getattr(criterion, "sizeAverage", True))


def _weight_of_labels(criterion: Any, target: Activity) -> float:
    labels = np.asarray(target)
    counted = labels != criterion.ignoreIndex
    if getattr(criterion, "weights", None) is None:
        return int(np.count_nonzero(counted))
    indices = labels[counted].astype(np.intp) - (not criterion.zeroBased)
    return float(np.asarray(criterion.weights, np.float64)[indices].sum())


def paired(x: Array, other: Activity, what: str = "a target") -> Array:
    """`other` in the type and shape of `x`. Shapes pair up if they are equal once dimensions of size 1 are dropped."""
    array = as_real(other, x.dtype)
    if array.shape == x.shape:
        return array
    if array.squeeze().shape != x.squeeze().shape:
        raise ValueError(f"expected {what} of shape {x.shape}, got {array.shape}")
    return array.reshape(x.shape)


def signs(x: Array, target: Activity) -> Array:
    """A target of 1 and -1 that is paired with `x`."""
    array = paired(x, target)
    if elementwise_sum("not_a_sign", array):
        raise ValueError(f"expected each target to be 1 or -1, got {array[abs(array) != 1][0]:g}")
    return array


def probabilities(x: Array, target: Activity) -> Array:
    """A target from 0 to 1 that is paired with `x`."""
    array = paired(x, target)
    if elementwise_sum("outside", array, settings=(0, 1.001)):  # a mixture of ones may be rounded up
        raise ValueError(f"expected targets from 0 to 1, got values from {array.min():g} to {array.max():g}")
    return array


def per_sample(x: Array, sizeAverage: bool = True) -> float:
    """The factor that averages over the first dimension."""
    return 1 / len(x) if sizeAverage and x.ndim and len(x) else 1
