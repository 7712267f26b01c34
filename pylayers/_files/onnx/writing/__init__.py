"""Writes a model's operator graph as an ONNX file. Each module of forms covers one family of `ops/_operators/`."""

from . import (  # noqa: F401
    attention,
    convolution,
    dense,
    indexing,
    normalization,
    pointwise,
    pooling,
    quantized,
    ranking,
    recurrent,
    reductions,
    resampling,
    shape,
)
