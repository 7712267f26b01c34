"""Holds a Predictor and an exported file to the plain model, on inputs of several sizes."""

import pytest
from onnx_sessions import exported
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
    run, plain = exported(model, inputs[0], folder, free_axes=free_axes), model.clone().evaluate()
    for x in inputs:
        assert_close(run(x), leaves(plain.forward(x)), 1e-4)
    return [node.op_type for node in pytest.importorskip("onnx").load(folder / "model.onnx").graph.node]
