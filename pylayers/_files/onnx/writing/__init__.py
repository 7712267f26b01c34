"""Writes a model's operator graph as an ONNX file. Each module of forms covers one family of `ops/_operators/`."""

from . import convolution, dense, indexing, normalization, pointwise, reductions, shape  # noqa: F401
