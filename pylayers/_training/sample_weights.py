"""Criteria with a weight for each sample, for the estimators."""

import numpy as np

from .. import nn
from .._types import Activity, Array
from ..ops._compute import elementwise, elementwise_sum, softmax


class WeightedCrossEntropy(nn.Criterion):
    """The target is the labels, and a column of weights whose mean over all the data is 1."""

    def __init__(self) -> None:
        self._plain = nn.CrossEntropyCriterion(zeroBased=True)

    def updateOutput(self, input: Activity, target: Activity) -> float:
        labels, weights = target
        return -elementwise_sum(
            "multiply", np.take_along_axis(softmax(input, 1, True), labels[:, None], 1), weights
        ) / len(input)

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        gradient = self._plain.updateGradInput(input, target[0])
        return elementwise("multiply", gradient, target[1], out=gradient)


class WeightedSquaredError(nn.Criterion):
    """The target is the values, and a column of weights whose mean over all the data is 1."""

    def updateOutput(self, input: Activity, target: Activity) -> float:
        values, weights = target[0].astype(input.dtype), target[1]
        return (
            elementwise_sum("multiply", elementwise("squared_error", input.reshape(values.shape), values), weights)
            / input.size
        )

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        values, weights = target[0].astype(input.dtype), target[1]
        gradient = elementwise(
            "squared_error_gradient", input.reshape(values.shape), values, settings=(1 / input.size,)
        )
        return elementwise("multiply", gradient, weights, out=gradient).reshape(input.shape)
