"""The entry to the exporter, which can be imported without the onnx package."""

import importlib.util
import os

from ..._types import Activity
from ...nn import Module
from ..atomic import replacing

_MAX_BYTES = 2**31 - 2**20  # of a protocol buffer, less room for the graph


def export_onnx(model: Module, path: str | os.PathLike[str], example_input: Activity) -> None:
    """Write what `model` computes in evaluate mode as an ONNX file, in float32. The model is left as it is.

    `example_input` is an array or a table of arrays. Its first dimension becomes the free dimension ``batch``, unless
    the model refuses other sizes there. All its other sizes are fixed. Integer inputs are int64. A layer that has no
    ONNX form raises a ValueError that names it and its position.
    """
    if not isinstance(model, Module):
        raise TypeError(f"expected a module to export, got {model!r:.60}")
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("export_onnx needs the onnx package: pip install 'pylayers[onnx]'")
    from .graph import to_onnx

    exported = to_onnx(model, example_input)
    if sum(len(tensor.raw_data) for tensor in exported.graph.initializer) > _MAX_BYTES:
        raise ValueError("an ONNX file holds at most 2 GB of parameters")
    with replacing(path) as draft:
        draft.write_bytes(exported.SerializeToString())
