"""The `onnx` package's own tests of single nodes, for every operator and element type that is supported."""

import functools
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from support import leaves

import pylayers
from pylayers._graph.onnx import OPERATORS
from pylayers._kernels import program

TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in program.TYPES}
REFUSED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "no agreed meaning"}
# A case that spells out a function has up to hundreds of nodes, and differs little from the next.
EXPANSIONS_APART = 7


def is_supported(case):
    graph = case.model.graph
    types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
    types |= {attribute.i for node in graph.node for attribute in node.attribute if attribute.name == "to"}
    is_random = "training_dropout" in case.name or any(node.op_type.startswith("Random") for node in graph.node)
    return (
        types <= TYPES and not is_random and all(node.op_type in OPERATORS and not node.domain for node in graph.node)
    )


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return list(filter(is_supported, load_model_tests(kind="node")))


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def assert_passes(case, got):
    for one, other in zip(leaves(got), map(as_array, case.data_sets[0][1]), strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype), case.name
        largest = np.abs(other[np.isfinite(other)]).max(initial=0) if other.dtype.kind == "f" else 0
        tolerance = max(case.atol, 1e-5, min(1e-6 * largest, 1e-3))
        np.testing.assert_allclose(one, other, rtol=case.rtol, atol=tolerance, err_msg=case.name)


def load(case, folder):
    """The model, and its input."""
    onnx.save(case.model, folder / "case.onnx")
    model = pylayers.load(folder / "case.onnx")
    return model, dict(zip(model.input_names, map(as_array, case.data_sets[0][0]), strict=True))


def test_single_nodes(tmp_path):
    single = [case for case in cases() if len(case.model.graph.node) == 1]
    assert len(single) > 800
    for case in single:
        model, feeds = load(case, tmp_path)
        if case.name in REFUSED:
            with pytest.raises(ValueError, match=REFUSED[case.name]):
                model.forward(feeds)
            continue
        assert_passes(case, model.forward(feeds))
        assert_passes(case, pylayers.Predictor(model)(feeds))


def test_functions_that_are_spelt_out(tmp_path):
    spelt_out = [case for case in cases() if len(case.model.graph.node) > 1][::EXPANSIONS_APART]
    assert len(spelt_out) > 40
    for case in spelt_out:
        model, feeds = load(case, tmp_path)
        assert_passes(case, model.forward(feeds))
        assert_passes(case, pylayers.Predictor(model)(feeds))
        if np.float64 not in model.output_types:  # files are written in float32
            pylayers.export_onnx(model, tmp_path / "again.onnx", feeds, free_axes=[])
            assert_passes(case, pylayers.load(tmp_path / "again.onnx").forward(feeds))
