"""Layers and criteria that models from Torch7's files hold, where :mod:`pylayers.nn` has none that means the same."""

from ._files.torch7.layers import Abs, LogSoftMax, SoftMax, Sum, TotalVariation
from ._files.torch7.sequences import (
    MaskZero,
    MaskZeroCriterion,
    ResettingRecurrent,
    ReverseTable,
    Sequencer,
    SequencerCriterion,
    Step,
)

__all__ = [
    "Abs",
    "LogSoftMax",
    "MaskZero",
    "MaskZeroCriterion",
    "ResettingRecurrent",
    "ReverseTable",
    "Sequencer",
    "SequencerCriterion",
    "SoftMax",
    "Step",
    "Sum",
    "TotalVariation",
]
