"""A Predictor and an exported file give what the plain model gives, on random networks and at several sizes."""

import os

import numpy as np
import pytest
from onnx_sessions import exported
from random_networks import Draw
from support import LAYOUTS, assert_close, convert

import pylayers
from pylayers import Predictor

# For a longer search: RANDOM_NETWORKS=5000 pytest tests/graph/test_random_networks.py
for_seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_NETWORKS", 100))))


def problem(seed):
    pylayers.set_default_dtype(np.float64)
    pylayers.manual_seed(seed)
    return Draw(seed).problem()


def assert_as_good_as_float32(got, model, x):
    """Some networks magnify rounding errors, so the tolerance grows with the error of the plain model in float32."""
    want = model.forward(x.copy())
    error = abs(model.clone().float().forward(convert(x, np.float32)) - want).max() / abs(want).max()
    assert_close(got, want, 1e-4 + 30 * error)


@for_seeds
def test_predictor(seed):
    model, inputs, _ = problem(seed)
    double, single = Predictor(model), Predictor(model.clone().float())
    for x, arrange in zip(inputs, [np.copy, LAYOUTS["channels-last"], np.copy, LAYOUTS["reversed"]], strict=True):
        assert_close(double(arrange(x)), model.forward(x.copy()), 1e-9)
        assert_as_good_as_float32(single(arrange(convert(x, np.float32))), model, x)
        assert "[Python]" not in double.explain() + single.explain()


@for_seeds
def test_exported_file(seed, tmp_path):
    model, inputs, free_axes = problem(seed)
    run = exported(model, inputs[0], tmp_path, free_axes=free_axes)
    for x in inputs:
        assert_as_good_as_float32(run(x), model, x)
