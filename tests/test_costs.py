"""Costs stay in proportion to the size of a model. They are counted in calls, which no busy machine changes."""

import cProfile
import pickle
import pstats

import numpy as np
import pytest
from support import assert_close, calls_and_depth

import pylayers
from pylayers import nn


def reversed_by_a_graph(width):
    x = nn.Input()
    return nn.Graph(x, x.split(width)[::-1])


def reversed_by_a_container(width):
    return nn.ConcatTable(*(nn.SelectTable(-1 - index) for index in range(width)))


@pytest.mark.parametrize("make", [reversed_by_a_graph, reversed_by_a_container])
def test_ten_times_the_width_takes_ten_times_the_calls(make):
    calls = []
    for width in 20, 200:
        x = list(np.arange(2.0 * width).reshape(width, 2))
        with cProfile.Profile() as profile:
            model = make(width)
            y = model.forward(x)
            dx = model.backward(x, y)
        assert_close([y, dx], [x[::-1], x], 0)
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[1] < 12 * calls[0]


def long_graph(length):
    node = start = nn.Input()
    for index in range(length):
        node = nn.CAddTable()(nn.Tanh()(nn.Linear(2, 2).setName(f"layer {index}")(node)), start)
    return nn.Graph(start, node)


def shared_weights(length):
    first = nn.Linear(2, 2)
    return nn.Sequential(*(first.clone("weight", "bias") for _ in range(length)))


X = np.ones((1, 2), np.float32)
USES = {
    "passes": lambda model, path: model.backward(X, model.forward(X), propagateBack=False),
    "parameters": lambda model, path: (model.parameters(), model.getParameters(), model.zeroGradParameters()),
    "repr": lambda model, path: (repr(model), model.to_dot()),
    "summary": lambda model, path: model.summary(X),
    "files": lambda model, path: (pylayers.save(model, path), pylayers.load(path)),
    "copies": lambda model, path: pickle.loads(pickle.dumps(model.clone("weight"))),
    "state": lambda model, path: model.load_state_dict(model.state_dict()),
    "switches": lambda model, path: model.evaluate().double().freeze().clearState().replace(lambda module: module),
}


@pytest.mark.parametrize("make", [long_graph, shared_weights])
@pytest.mark.parametrize("use", USES)
def test_ten_times_the_modules_take_ten_times_the_calls_and_no_more_stack(make, use, tmp_path):
    USES[use](make(1), tmp_path / "model")  # imports what it needs
    short, long = (calls_and_depth(USES[use], make(length), tmp_path / "model") for length in (6, 60))
    assert long[0] < 11 * short[0] and long[1] < short[1] + 10


def test_the_summary_of_a_wide_table():
    model = nn.MapTable(nn.Linear(2, 2))
    narrow, wide = (calls_and_depth(model.summary, [(1, 2)] * width)[0] for width in (20, 200))
    assert wide < 11 * narrow
