"""What ONNX's operators mean, written as the graph's own. `table.py` says how to add one.

Nothing here imports the `onnx` package: a model that was read from an ONNX file and saved must run without it.
"""

from . import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    constants,
    convolution,
    criteria,
    dense,
    indexing,
    noise,
    normalization,
    pooling,
    quantized,
    ranking,
    recurrent,
    reductions,
    resampling,
    sampling,
    shape,
    spectra,
)
from .table import OPERATORS as OPERATORS
from .table import apply as apply
from .table import dtype_of as dtype_of
