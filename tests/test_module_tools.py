"""Updates without an optimiser, types, initial values, summaries and profiles."""

import itertools
import pickle

import numpy as np
import pytest
from catalogue import LAYERS
from support import assert_close, copied, sample

import pylayers
from pylayers import nn
from pylayers._runtime.random import generator


def tied():
    first = nn.Linear(3, 3)
    return nn.Sequential(first, nn.Tanh(), first.clone("weight", "bias"), nn.Linear(3, 3).freeze())


@pytest.mark.parametrize("method", ["backwardUpdate", "accUpdateGradParameters"])
def test_direct_updates(method, rng):
    model, (x, dy) = tied(), rng.standard_normal((2, 4, 3))
    model.forward(x)
    dx = model.backward(x, dy)
    weights, gradients = copied(model.parameters())
    result = getattr(model, method)(x, dy, 0.1)
    assert_close(model.parameters(), [[w - 0.1 * g for w, g in zip(weights, gradients, strict=True)], gradients], 1e-6)
    assert_close(result, dx if method == "backwardUpdate" else None, 0)


def test_limits(rng):
    model = tied()
    gradients = model.getParameters()[1]
    gradients[:] = 2
    assert model.gradParamClip(1) == pytest.approx(48**0.5)
    assert np.linalg.norm(gradients) == pytest.approx(1)
    model[0].weight[...] = [[3, 4, 0], [0, 0, 0], [0, 0.5, 0]]
    assert_close(model.maxParamNorm(1)[2].weight, np.array([[0.6, 0.8, 0], [0, 0, 0], [0, 0.5, 0]]), 1e-6)
    assert np.linalg.norm(model.maxParamNorm(None, 0.7)[0].weight, axis=0) == pytest.approx([0.6, 0.7, 0])


def test_type():
    model = tied()
    assert model.type("torch.DoubleTensor").type() == model[0].weight.dtype == np.float64
    assert model.type(np.dtype("f4")).type() == model.double().type("float32").type() == np.float32
    with pytest.raises(TypeError, match="CudaTensor"):
        model.type("torch.CudaTensor")


def test_stochastic_gradient(capsys):
    layer, seen = nn.Linear(1, 1, bias=False), []
    layer.weight[...] = 0
    trainer = nn.StochasticGradient(layer, nn.MSECriterion())
    trainer.learningRate, trainer.learningRateDecay, trainer.maxIteration = 0.25, 0.5, 2
    trainer.hookIteration = lambda trainer, iteration, loss: seen.append((iteration, loss))
    assert trainer.train([([1.0], [4.0])]) == [16, 4]
    assert seen == [(1, 16), (2, 4)] and layer.weight[0, 0] == 2.5
    assert "mean loss 4" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "option", "variance"),
    [
        ("xavier_uniform", 2, 8 / 2700),
        ("xavier_normal", 1, 2 / 2700),
        ("he_uniform", 0, 2 / 900),
        ("he_normal", 1, 1 / 900),
    ],
)
def test_initial_values(name, option, variance):
    weight = getattr(nn.init, name)(np.empty((200, 100, 3, 3)), option)
    assert weight.var() == pytest.approx(variance, rel=0.02)
    assert (weight.max() ** 2 < 3 * variance) == name.endswith("uniform")


@pytest.mark.parametrize(
    ("make", "name", "fan_in", "fan_out"),
    [
        (lambda: nn.Linear(80, 120), "weight", 80, 120),
        (lambda: nn.SparseLinear(80, 120), "weight", 80, 120),
        (lambda: nn.IndexLinear(80, 120), "weight", 80, 120),
        (lambda: nn.TemporalConvolution(40, 60, 4), "weight", 160, 240),
        (lambda: nn.SpatialConvolution(40, 60, 2, 2), "weight", 160, 240),
        (lambda: nn.SpatialConvolutionMM(40, 60, 2, 2), "weight", 160, 240),
        (lambda: nn.VolumetricConvolution(40, 60, 1, 2, 2), "weight", 160, 240),
        (lambda: nn.SpatialFullConvolution(40, 60, 2, 2), "weight", 160, 240),
        (lambda: nn.SpatialDepthWiseConvolution(800, 3, 2, 2), "weight", 4, 12),
        (lambda: nn.SpatialSeparableConvolution(800, 4, 3, 2, 2), "depthWeight", 4, 12),
        (lambda: nn.SpatialSeparableConvolution(800, 4, 3, 2, 2), "pointWeight", 2400, 4),
    ],
)
def test_fans_do_not_depend_on_how_a_weight_is_laid_out(make, name, fan_in, fan_out):
    assert getattr(nn.init.he_uniform(make()), name).var() == pytest.approx(2 / fan_in, rel=0.05)
    assert getattr(nn.init.xavier_uniform(make()), name).var() == pytest.approx(2 / (fan_in + fan_out), rel=0.05)


def test_orthogonal():
    wide, tall = nn.init.orthogonal(np.empty((3, 2, 4)), 2).reshape(3, 8), nn.init.orthogonal(np.empty((5, 2)))
    assert_close([wide @ wide.T, tall.T @ tall], [4 * np.eye(3), np.eye(2)], 1e-12)


def test_a_model_is_initialised_in_place():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNormalization(4), nn.Linear(4, 4).freeze())
    flat, others = model.getParameters()[0], copied(model[1:].parameters()[0])
    nn.init.orthogonal(model)
    assert_close([flat[:16].reshape(4, 4) @ model[0].weight.T, flat[16:20]], [np.eye(4), np.zeros(4)], 1e-6)
    assert_close(model[1:].parameters()[0], others, 0)
    for bad in nn.Tanh(), np.ones(3):
        with pytest.raises((TypeError, ValueError)):
            nn.init.he_normal(bad)


def test_inspection_changes_nothing(rng):
    model = nn.Sequential(nn.Dropout(stochasticInference=True), nn.Linear(3, 3), nn.BatchNormalization(3))
    x = rng.standard_normal((4, 3))
    y = model.forward(x)
    before = pickle.dumps(model), generator().bit_generator.state
    model.summary((1, 3))
    pylayers.profile(model, x)
    assert (pickle.dumps(model), generator().bit_generator.state) == before and model.output is y


def test_profile_charges_time_to_the_innermost_module(monkeypatch):
    monkeypatch.setattr("time.perf_counter", itertools.count().__next__)
    table = pylayers.profile(nn.Sequential(nn.Tanh(), nn.Linear(3, 3)), np.ones((2, 3)))
    assert [(row["forward"], row["backward"]) for row in table.rows] == [(3, 2), (1, 0), (1, 1)]


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case.name)
def test_every_layer_can_be_inspected(case, rng):
    model, x = case.make(), sample(case.input, rng, np.float32)
    assert len(pylayers.profile(model, x, repeats=1).rows) == len(model.listModules())
    assert model.to_dot().count("->") >= 2


@pytest.mark.parametrize(
    ("make", "fan_in"),
    [
        (lambda: nn.SpatialConvolution(40, 60, 3, 3, 1, 1, 0, 0, 2), 180),
        (lambda: nn.SpatialFullConvolution(40, 90, 3, 3), 360),
        (lambda: nn.SpatialDepthWiseConvolution(400, 3, 3, 3), 9),
        (lambda: nn.TemporalConvolution(40, 90, 3), 120),
    ],
)
def test_fans_of_convolutions(make, fan_in):
    assert nn.init.he_uniform(make()).weight.var() == pytest.approx(2 / fan_in, rel=0.05)
