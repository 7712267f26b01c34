"""For each operator, the steps that compute it. An operator with none, or whose lowering declines, runs in Python."""

from . import (  # noqa: F401  (each module registers its lowerings)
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
