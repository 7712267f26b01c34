"""Losses of raw scores, which a softmax along any one axis turns into the probabilities of the classes."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from ..._kernels.arrays import as_real, empty_like
from ..._runtime.dispatch import kernels
from ..._types import Activity, Array, Shape
from ...ops._compute import contiguous, elementwise, elementwise_sum, fill, softmax, softmax_gradient, sum_axis, sum_to
from .._core.arguments import as_indices, between, check_dimension, flag, positive, resolve_axis
from .._core.criterion import per_sample, probabilities
from .classification import ClassNLLCriterion, pairs_with, weights_for

__all__ = ["ClassDiceCriterion", "CrossEntropyCriterion", "FocalCriterion"]


def _positions(x: Array) -> Shape:
    """The shape of an array with one value for each label, which broadcasts against (N, C, ...)."""
    return len(x), 1, *x.shape[2:]


class AlongClasses(ClassNLLCriterion):
    """A subclass defines `_loss` and `_gradient`, which see the input as (N, C, ...) wherever its classes are."""

    _takes_scores = True
    dimension: int | None = None
    axis: int | None = None

    def _set_class_axis(self, dimension: int | None, axis: int | None) -> None:
        self.dimension, self.axis = (None, None) if dimension is axis is None else check_dimension(dimension, axis)

    def _class_axis(self, shape: Shape) -> int:
        if self.dimension is not None or self.axis is not None:
            return resolve_axis(shape, self.dimension or 0, self.axis)
        if len(shape) not in (1, 2):
            hint = "axis=1 for (N, C, H, W), or axis=-1 for (N, T, C)"
            raise ValueError(f"expected an input of shape ([N,] C), got {shape}; say where the classes are: {hint}")
        return len(shape) - 1

    def _classes_second(self, x: Array) -> Array:
        axis = self._class_axis(x.shape)
        return x[None] if x.ndim == 1 else x if axis == 1 else np.moveaxis(x, axis, 1)

    def _arrange(self, x: Array) -> Array:
        """The input as (N, C, ...), copied if need be so that its other axes have the memory order of the labels."""
        if x.ndim > 2 and np.moveaxis(x, self._class_axis(x.shape), -1).flags.c_contiguous:
            return self._classes_second(x)
        return self._classes_second(contiguous(x))

    def _takes_labels(self, input: Array, target: Array) -> bool:
        """Whether the target holds a label for each position, and not a value for each class there."""
        if target.size != input.size:  # then a wrong shape is reported as one of labels
            return True
        axis = self._class_axis(input.shape)
        return pairs_with(target, input.shape[:axis] + input.shape[axis + 1 :])

    def _accept(self, input: Array, target: Activity) -> tuple[Array, Array]:
        """The arranged input, with a vector of labels that count from 0, or with floats that are arranged alike."""
        x, target = self._arrange(input), np.asarray(target)
        if not self._takes_labels(input, target):
            return x, self._classes_second(probabilities(input, target))
        if not pairs_with(target, shape := x.shape[:1] + x.shape[2:]):
            raise ValueError(f"expected labels of shape {shape} for an input of {input.shape}, got {target.shape}")
        return x, as_indices(target.reshape(-1), x.shape[1], self.zeroBased, ignored=self.ignoreIndex)

    def _loss(self, x: Array, target: Array) -> builtins.float:
        raise NotImplementedError

    def _gradient(self, x: Array, target: Array) -> Array:
        raise NotImplementedError

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        return self._loss(*self._accept(as_real(input), target))

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        input = as_real(input)
        dx, axis = self._gradient(*self._accept(input, target)), self._class_axis(input.shape)
        return dx[0] if input.ndim == 1 else dx if axis == 1 else np.moveaxis(dx, 1, axis)

    def _class_weights(self, x: Array) -> Array:
        """The weights of the classes, in a shape that broadcasts against (N, C, ...)."""
        weights = np.ones(x.shape[1], x.dtype) if self.weights is None else weights_for(x, self.weights)
        return weights.reshape(x.shape[1], *[1] * (x.ndim - 2))

    def _label_weights(self, x: Array, labels: Array) -> tuple[Array, builtins.float]:
        """The weight at each position, which is 0 where the label is ignored, and the factor for the total loss."""
        weights = np.append(self._class_weights(x), x.dtype.type(0))[labels].reshape(_positions(x))  # -1 picks the 0
        return weights, 1 / ((self.sizeAverage and elementwise_sum("copy", weights)) or 1)


class CrossEntropyCriterion(AlongClasses):
    r""":class:`LogSoftMax` and :class:`ClassNLLCriterion` in one, for raw scores ``([N,] C)``.

    With `axis` or `dimension`, the scores may have any shape, with the classes there: ``axis=1`` for maps
    ``(N, C, H, W)``, and ``axis=-1`` for sequences ``(N, T, C)``. The labels have the remaining dimensions.

    A target of the input's own shape holds probabilities, as mixup and distillation give them. The loss is then
    :math:`-\sum_c w_c t_c \log p_c`, and `sizeAverage` divides by the number of positions whatever the `weights`.
    `labelSmoothing` spreads that share of either kind of target evenly over all the classes.

    >>> round(nn.CrossEntropyCriterion(zeroBased=True).forward(np.zeros((3, 10)), [0, 4, 9]), 4)
    2.3026
    >>> smoothed = nn.CrossEntropyCriterion(zeroBased=True, labelSmoothing=0.2)
    >>> round(smoothed.forward([[3.0, 0.0]], [0]), 4), round(nn.CrossEntropyCriterion()([[3.0, 0.0]], [[0.9, 0.1]]), 4)
    (0.3486, 0.3486)
    """

    labelSmoothing: builtins.float = 0.0

    def __init__(
        self,
        weights: Any = None,
        sizeAverage: bool = True,
        ignoreIndex: int | None = -100,
        *,
        zeroBased: bool = False,
        labelSmoothing: builtins.float = 0,
        dimension: int | None = None,
        axis: int | None = None,
    ) -> None:
        super().__init__(weights, sizeAverage, ignoreIndex, zeroBased=zeroBased)
        self.labelSmoothing = between("labelSmoothing", labelSmoothing, 0, 1)
        self._set_class_axis(dimension, axis)

    @property
    def nll(self) -> ClassNLLCriterion:
        """This criterion itself, so that Torch7's ``criterion.nll.sizeAverage = False`` works."""
        return self

    def getDivisor(self, input: Activity, target: Activity, samples: int) -> builtins.float | None:
        x = np.asarray(input)
        if not self.sizeAverage or self._takes_labels(x, np.asarray(target)):
            return super().getDivisor(input, target, samples)
        return math.prod(_positions(self._classes_second(x)))

    def _is_soft(self, target: Array) -> bool:
        """Whether more than one class counts at a position. Otherwise the kernels need only look up the label's."""
        return self.labelSmoothing != 0 or target.dtype.kind == "f"

    def _label_operands(self, x: Array, labels: Array) -> tuple[Array, Array | None, builtins.float]:
        return labels, None if self.weights is None else weights_for(x, self.weights), self._divisor(x)

    def _soft_targets(self, x: Array, target: Array) -> tuple[Array, builtins.float]:
        """The weight of each log-probability in the total loss, and the factor for that total."""
        smoothing = between("labelSmoothing", self.labelSmoothing, 0, 1)
        kept, spread = 1 - smoothing, smoothing / max(x.shape[1], 1)
        weights, soft = self._class_weights(x), empty_like(x)
        if target.dtype.kind == "f":
            elementwise("smoothed_target", target, weights, settings=(kept, spread), out=soft)
            return soft, 1 / max(math.prod(_positions(x)), 1) if self.sizeAverage else 1
        (own, factor), labels = self._label_weights(x, target), target.reshape(_positions(x))
        elementwise("scaled_product", (labels >= 0).astype(x.dtype), weights, settings=(spread,), out=soft)
        if x.size:
            np.put_along_axis(soft, labels, elementwise("scale", own, settings=(kept + spread,)), 1)
        return soft, factor

    def _loss(self, x: Array, target: Array) -> builtins.float:
        if self._is_soft(target):
            soft, factor = self._soft_targets(x, target)
            return factor * elementwise_sum("soft_target_loss", softmax(x, 1, True), soft)
        operands = self._label_operands(x, target)
        return kernels[x.itemsize].class_losses.negative_log_likelihood(softmax(x, 1, True), *operands)

    def _gradient(self, x: Array, target: Array) -> Array:
        if self._is_soft(target):
            soft, factor = self._soft_targets(x, target)
            operands = softmax(x, 1), soft, sum_axis(soft, 1)
            return elementwise("soft_target_gradient", *operands, settings=(factor,), out=soft)
        return kernels[x.itemsize].class_losses.likelihood_gradient(x, *self._label_operands(x, target), True)


class FocalCriterion(AlongClasses):
    r"""The focal loss :math:`-w_t (1 - p_t)^\gamma \log p_t`, where p is the softmax of raw scores and t the label.

    Samples that are already classified well count less. With a `gamma` of 0 it is :class:`CrossEntropyCriterion`, whose
    other arguments it shares. For yes-or-no targets, see :class:`BinaryFocalCriterion`.

    >>> round(nn.FocalCriterion(gamma=2, zeroBased=True).forward([[0.0, 0.0]], [1]), 4)
    0.1733
    """

    def __init__(
        self,
        gamma: builtins.float = 2,
        weights: Any = None,
        sizeAverage: bool = True,
        ignoreIndex: int | None = -100,
        *,
        zeroBased: bool = False,
        dimension: int | None = None,
        axis: int | None = None,
    ) -> None:
        super().__init__(weights, sizeAverage, ignoreIndex, zeroBased=zeroBased)
        self.gamma = between("gamma", gamma, 0)
        self._set_class_axis(dimension, axis)

    def _takes_labels(self, input: Array, target: Array) -> bool:
        return True

    def _operands_of_focus(self, x: Array, labels: Array) -> tuple[Array, Array, builtins.float]:
        """The log-probability and the weight of each label, and the factor for the total loss."""
        weights, factor = self._label_weights(x, labels)
        if not x.size:
            return weights, weights, factor
        return np.take_along_axis(softmax(x, 1, True), labels.reshape(weights.shape), 1), weights, factor

    def _loss(self, x: Array, target: Array) -> builtins.float:
        chosen, weights, factor = self._operands_of_focus(x, target)
        return factor * elementwise_sum("focal_loss", chosen, weights, settings=(self.gamma,))

    def _gradient(self, x: Array, target: Array) -> Array:
        chosen, weights, factor = self._operands_of_focus(x, target)
        slopes = elementwise("focal_slope", chosen, weights, settings=(self.gamma,))
        dx = kernels[x.itemsize].class_losses.likelihood_gradient(x, target, None, 1, True)
        return elementwise("scaled_product", dx, slopes, settings=(factor,), out=dx)


class ClassDiceCriterion(AlongClasses):
    r"""The Dice loss :math:`1 - (2 \sum p t + \epsilon) / (\sum p + \sum t + \epsilon)` of each class in each sample.

    The sums run over a sample's positions, so a class with few pixels counts as much as one with many. The input holds
    raw scores ``(N, C, ...)``, and p is their softmax; with ``softMax=False`` it holds p itself, for example after a
    :class:`Sigmoid` where classes overlap. `axis` or `dimension` puts the classes elsewhere. The target is labels
    ``(N, ...)``, of which those equal to `ignoreIndex` do not count, or masks from 0 to 1 in the input's shape.

    A sample's loss is the mean over the classes, weighted by `weights`; a weight of 0 leaves the background out.
    `sizeAverage` divides the total by N.

    >>> masks = np.array([[[1.0, 1, 0], [0, 0, 1]]])
    >>> nn.ClassDiceCriterion(softMax=False, zeroBased=True).forward(masks, [[0, 0, 1]])
    0.0
    """

    def __init__(
        self,
        weights: Any = None,
        sizeAverage: bool = True,
        ignoreIndex: int | None = -100,
        *,
        epsilon: builtins.float = 1,
        softMax: bool = True,
        zeroBased: bool = False,
        dimension: int | None = None,
        axis: int | None = None,
    ) -> None:
        super().__init__(weights, sizeAverage, ignoreIndex, zeroBased=zeroBased)
        self.epsilon, self.softMax = positive("epsilon", epsilon), flag("softMax", softMax)
        self._set_class_axis(dimension, axis)

    def _class_axis(self, shape: Shape) -> int:
        axis = resolve_axis(shape, self.dimension or 2, self.axis) if len(shape) > 2 else 0
        if axis == 0:
            raise ValueError(f"expected a batch first, then classes and at least one dimension of positions: {shape}")
        return axis

    def getDivisor(self, input: Activity, target: Activity, samples: int) -> builtins.float | None:
        return samples if self.sizeAverage else None

    def _maps(self, x: Array, target: Array) -> tuple[Array, Array, Array | None]:
        """The probabilities, the masks, and 1 at the positions that count if some do not."""
        p = softmax(x, 1) if self.softMax else x
        if target.dtype.kind == "f":
            return p, target, None
        labels, masks = target.reshape(_positions(x)), fill(empty_like(x), 0)
        counted = (labels >= 0).astype(x.dtype)
        if x.size:
            np.put_along_axis(masks, labels, counted, 1)
        return (p, masks, None) if counted.all() else (elementwise("if_present", counted, p), masks, counted)

    def _measure(self, p: Array, masks: Array) -> tuple[Array, Array, builtins.float]:
        """The loss and the denominator of each class in each sample, and the factor for the weighted total."""
        shape = p.shape[:2] + (1,) * (p.ndim - 2)
        overlaps = sum_to(elementwise("multiply", p, masks), shape)
        sizes = elementwise("add", sum_to(p, shape), sum_to(masks, shape))
        factor = per_sample(p, self.sizeAverage) / (elementwise_sum("copy", self._class_weights(p)) or 1)
        return elementwise("dice_loss", overlaps, sizes, settings=(self.epsilon,)), sizes, factor

    def _loss(self, x: Array, target: Array) -> builtins.float:
        losses, _, factor = self._measure(*self._maps(x, target)[:2])
        return factor * elementwise_sum("multiply", losses, self._class_weights(x))

    def _gradient(self, x: Array, target: Array) -> Array:
        p, masks, counted = self._maps(x, target)
        losses, sizes, factor = self._measure(p, masks)
        dp = elementwise("dice_loss_gradient", masks, losses, sizes, settings=(factor, self.epsilon), out=empty_like(x))
        if self.weights is not None:
            elementwise("multiply", dp, self._class_weights(x), out=dp)
        if self.softMax:  # p is 0 at the ignored positions, and so is this gradient
            return softmax_gradient(p, dp, 1)
        return dp if counted is None else elementwise("if_present", counted, dp, out=dp)
