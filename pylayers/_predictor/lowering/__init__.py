"""For each operator, the steps that compute it. An operator with none, or whose lowering declines, runs in Python."""

from . import (
    attention,
    convolution,
    dense,
    indexing,
    normalization,
    pointwise,
    pooling,
    recurrent,
    reductions,
    resampling,
    shape,
)
