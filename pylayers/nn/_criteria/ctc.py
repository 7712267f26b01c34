"""The loss of label sequences whose alignment with the input is not known."""

from __future__ import annotations

import builtins

import numpy as np

from ..._kernels.arrays import as_real
from ..._runtime.dispatch import kernels
from ..._types import Activity, Array
from ...ops._compute import contiguous, softmax
from .._core.arguments import as_indices, flag, whole
from .._core.criterion import Criterion
from .classification import pairs_with

__all__ = ["CTCCriterion"]


def _lengths(given: Activity, samples: int, most: int, what: str) -> Array:
    """The checked length of each sample, which is `most` for all if none are given."""
    if given is None:
        return np.full(samples, most, np.intp)
    if not pairs_with(lengths := np.asarray(given), (samples,)):
        raise ValueError(f"expected one {what} for each of {samples} samples, got shape {lengths.shape}")
    return as_indices(lengths.reshape(samples), most + 1, True, what=what)


class CTCCriterion(Criterion):
    """Connectionist temporal classification, for speech and handwriting: minus the log-probability of a label sequence.

    The input holds raw scores or log-probabilities ``(N, T, C)``. One class is the `blank`, by default the first. An
    alignment gives a class to each step, and stands for what is left once repeats are merged and blanks dropped. The
    probability of the labels is the sum over all their alignments.

    The target is labels ``(N, S)``, with shorter rows padded at the end by the blank or by a number below the first
    class. If the input is padded too, give ``[labels, inputLengths]``. With ``[labels, inputLengths, labelLengths]``
    the labels' padding may be anything. `sizeAverage` divides each loss by its number of labels, and the total by N.

    A sample with too few steps for its labels has no gradient and an infinite loss, which `zeroInfinity` counts as 0.

    >>> loss = nn.CTCCriterion(zeroBased=True)
    >>> round(loss.forward(np.zeros((1, 2, 3)), [[1, 0]]), 4)  # "11", "1-" and "-1" are three of nine alignments
    1.0986
    >>> loss.getTopPrediction(np.eye(3)[None, [1, 1, 0, 1, 2, 2]])
    [array([1, 1, 2])]
    """

    def __init__(
        self, blank: int | None = None, sizeAverage: bool = True, *, zeroInfinity: bool = False, zeroBased: bool = False
    ) -> None:
        self.sizeAverage, self.zeroBased = flag("sizeAverage", sizeAverage), flag("zeroBased", zeroBased)
        self.blank = None if blank is None else whole("blank", blank)
        self.zeroInfinity = flag("zeroInfinity", zeroInfinity)

    def _scores(self, input: Activity) -> tuple[Array, int]:
        """The checked input, and the blank's class counted from 0."""
        x = as_real(input)
        if x.ndim != 3 or 0 in x.shape[1:]:
            raise ValueError(f"expected an input of shape (N, T, C) with some steps and classes, got {x.shape}")
        return x, 0 if self.blank is None else as_indices(self.blank, x.shape[2], self.zeroBased, what="blank").item()

    def _labels(self, given: Activity, given_counts: Activity, x: Array, blank: int) -> tuple[Array, Array]:
        """The labels counted from 0, and how many each sample has."""
        labels, first = as_real(given, np.dtype(np.float64)), int(not self.zeroBased)
        if labels.ndim != 2 or len(labels) != len(x):
            raise ValueError(f"expected labels of shape ({len(x)}, S) for an input of {x.shape}, got {labels.shape}")
        is_padding = (labels < first) | (labels == blank + first)
        if given_counts is None:
            counts = np.count_nonzero(~is_padding, axis=1)
        else:
            counts = _lengths(given_counts, len(x), labels.shape[1], "label length")
        counted = np.arange(labels.shape[1]) < counts[:, None]
        if (misplaced := is_padding & counted).any():
            found = f"{labels[misplaced][0]:g} among the labels of sample {misplaced.any(1).argmax()}"
            raise ValueError(f"expected the blank ({blank + first}) or padding only after the labels, got {found}")
        indices = as_indices(np.where(counted, labels, first), x.shape[2], self.zeroBased)
        return indices if labels.shape[1] else np.zeros((len(x), 1), np.intp), counts

    def _run(self, input: Activity, target: Activity, backward: bool) -> tuple[builtins.float, Array]:
        x, blank = self._scores(input)
        is_table = isinstance(target, (list, tuple)) and len(target) in (2, 3) and np.ndim(target[0]) == 2
        given_labels, given_lengths, given_counts = [*(target if is_table else [target]), None, None][:3]
        lengths = _lengths(given_lengths, len(x), x.shape[1], "input length")
        labels, counts = self._labels(given_labels, given_counts, x, blank)
        factors = 1 / (len(x) * np.maximum(counts, 1)) if self.sizeAverage else np.ones(len(x))
        work = contiguous(softmax(contiguous(x), 2, True))
        kernel = kernels[x.itemsize].class_losses.ctc
        return kernel(work, lengths, labels, counts, blank, factors, self.zeroInfinity, backward), work

    def updateOutput(self, input: Activity, target: Activity) -> builtins.float:
        return self._run(input, target, backward=False)[0]

    def updateGradInput(self, input: Activity, target: Activity) -> Array:
        return self._run(input, target, backward=True)[1]

    def getTopPrediction(self, input: Activity, inputLengths: Activity = None) -> list[Array]:
        """Greedy decoding: for each sample, the labels that the likeliest alignment stands for."""
        x, blank = self._scores(input)
        lengths, best = _lengths(inputLengths, len(x), x.shape[1], "input length"), x.argmax(2)
        kept = (best != blank) & (np.diff(best, prepend=-1) != 0) & (np.arange(x.shape[1]) < lengths[:, None])
        return [row[keep] + (not self.zeroBased) for row, keep in zip(best, kept, strict=True)]
