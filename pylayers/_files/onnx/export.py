"""The entry to the exporter, which can be imported without the onnx package."""

import importlib.util
import os
from collections.abc import Mapping, Sequence

from ..._runtime.locks import delaying_fork
from ..._types import Activity
from ...nn import Module
from ..atomic import replacing


def export_onnx(
    model: Module,
    path: str | os.PathLike[str],
    example_input: Activity,
    *,
    free_axes: Sequence[int] | Sequence[Sequence[int]] | Mapping[str, Sequence[int]] | None = None,
) -> None:
    """Write what `model` computes in evaluate mode as an ONNX file, in float32. The model is left as it is.

    `example_input` is an array, or a list or dict of arrays. Integer inputs are int64. The sizes along `free_axes` may
    change when the file is run, and all others are fixed: ``[0, 1]`` frees the first two axes of every input, and
    ``[[0, 1], [0]]`` gives each input its own. By default the batch is free, if the model takes other sizes there.
    A model from an ONNX file keeps its inputs' names, types and free axes. So does a `Sequential` that starts with one,
    alone or in a `ConcatTable`.

    A ValueError names a layer that has no ONNX form, or that keeps one of the `free_axes` from being free.
    """
    if not isinstance(model, Module):
        raise TypeError(f"expected a module to export, got {model!r:.60}")
    if importlib.util.find_spec("onnx") is None:
        raise ImportError('export_onnx needs the onnx package: in a clone, pip install ".[onnx]"')
    with delaying_fork():
        from .writing.model import to_onnx

    exported = to_onnx(model, example_input, free_axes)
    with replacing(path) as draft:
        draft.write_bytes(exported.SerializeToString())
