"""Runs exported models in ONNX Runtime."""

import numpy as np
import pytest
from support import convert, leaves

import pylayers


def exported(model, example, folder, **options):
    """Export a model, and return the function that ONNX Runtime makes of the file."""
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    path = folder / "model.onnx"
    pylayers.export_onnx(model, path, example, **options)
    onnx.checker.check_model(str(path), full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings)

    def run(x):
        arrays = [a.astype(np.int64) if a.dtype.kind in "iu" else a for a in leaves(convert(x, np.float32))]
        return session.run(None, {info.name: a for info, a in zip(session.get_inputs(), arrays, strict=True)})

    run.inputs = {info.name: info.shape for info in session.get_inputs()}
    run.has_batch = session.get_inputs()[0].shape[:1] == ["batch"]
    return run
