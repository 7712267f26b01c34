"""Holds a Predictor and an exported file to the plain model, on inputs of several sizes."""

import numpy as np
import pytest
from support import assert_close, leaves

import pylayers


def assert_compiles(model, inputs, tolerance=1e-4):
    """Return the lines of `explain` for the last input, none of which is a step in Python."""
    predictor, plain = pylayers.Predictor(model), model.clone().evaluate()
    for x in inputs:
        assert_close(predictor(x), plain.forward(x), tolerance)
        assert "[Python]" not in predictor.explain()
    return predictor.explain().splitlines()[1:]


def assert_exports(model, inputs, folder, free_axes=(0, 1)):
    """The first input is the example. Return the kinds of the file's nodes."""
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    path, plain = str(folder / "model.onnx"), model.clone().evaluate()
    pylayers.export_onnx(model, path, inputs[0], free_axes=free_axes)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    for x in inputs:
        arrays = [array.astype(np.float32) if array.dtype.kind == "f" else array for array in leaves(x)]
        feeds = {info.name: array for info, array in zip(session.get_inputs(), arrays, strict=True)}
        assert_close(session.run(None, feeds), leaves(plain.forward(x)), 1e-4)
    return [node.op_type for node in onnx.load(path).graph.node]
