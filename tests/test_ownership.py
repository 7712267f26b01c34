"""Working in place changes no result, and happens wherever it may."""

import itertools
import random

import numpy as np
import pytest
from catalogue import LAYERS
from support import assert_close, copied, leaves, sample, tree_map

import pylayers
from pylayers import nn
from pylayers.nn._core import ownership

WIDTH = 4


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case.name)
def test_what_a_layer_donates_can_be_overwritten(case, rng):
    x, results = sample(case.input, rng, np.float32), []
    for reuse in False, True:
        pylayers.manual_seed(1)
        layer, given = case.make(), copied(x)
        model = nn.Sequential(layer)
        y = model.forward(given)
        dy = tree_map(lambda y: np.linspace(-1, 2, y.size, dtype=y.dtype).reshape(y.shape), y)
        if reuse and model._reuse(y) is not None:
            y.fill(7)
        if reuse and isinstance(dy, np.ndarray):
            model._own(dy)
        dx = model._run_backward(0, given, dy, 1, True, donate=reuse)
        results.append(copied([dx, layer.parameters()]))
        if model._reuse(dx) is not None:
            assert not any(np.shares_memory(dx, array) for array in leaves([given, y, layer.parameters()]))
        assert_close(given, x, 0)
    assert_close(*results, 0)


class KeepsItsOutput(nn.Linear):
    def updateGradInput(self, input, gradOutput):
        return super().updateGradInput(input, gradOutput * self.output)


def random_graph(choose, depth):
    nodes = [nn.Input()]
    for _ in range(choose.randint(1, 4)):
        nodes.append(random_model(choose, depth)(choose.choice(nodes[-2:])))
    ends = [node for node in nodes if not node._consumers or choose.random() < 0.3]
    return nn.Graph(nodes[0], ends[0] if len(ends) == 1 else nn.CAddTable(True)(*ends))


def random_model(choose, depth):
    """A module from (2, 3, WIDTH) to the same shape."""

    def inner():
        return random_model(choose, depth - 1)

    def split():
        x = nn.Input()
        first, second = nn.ConcatTable(inner(), inner())(x).split(2)
        return nn.Graph(x, nn.CMulTable()(inner()(first), second))

    layers = [
        lambda: nn.Linear(WIDTH, WIDTH),
        lambda: nn.ReLU(True),
        lambda: nn.ELU(1, True),
        lambda: nn.Dropout(0.3, inplace=True),
        lambda: nn.MulConstant(-1.5, True),
        lambda: nn.AddConstant(0.5, True),
        lambda: nn.CAdd(WIDTH),
        nn.Identity,
        lambda: KeepsItsOutput(WIDTH, WIDTH),
        nn.Sigmoid,
        nn.SoftMax,
    ]
    containers = [
        lambda: nn.Sequential(*(inner() for _ in range(choose.randint(0, 4)))),
        lambda: nn.Sequential(inner(), inner(), inner()),
        lambda: nn.Sequential(nn.ConcatTable(inner(), inner()), nn.CAddTable(True)),
        lambda: nn.Sequential(nn.ConcatTable(inner(), inner()), nn.MapTable(inner()), nn.CSubTable()),
        lambda: nn.Sequential(nn.Concat(-1).add(inner()).add(inner()), nn.ReLU(True), nn.Linear(2 * WIDTH, WIDTH)),
        lambda: nn.Decorator(inner()),
        lambda: nn.DontCast(inner(), True),
        lambda: nn.Bottle(nn.Sequential(random_model(choose, 0), random_model(choose, 0))),
        lambda: nn.Highway(WIDTH, activation=inner()),
        lambda: nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, activation=inner(), normFirst=choose.random() < 0.5),
        lambda: nn.Attention(WIDTH, 2),
        lambda: random_graph(choose, depth - 1),
        split,
    ]
    module = choose.choice(containers if depth and choose.random() < 0.7 else layers)()
    module.keepGradInput = choose.random() < 0.1
    return module


def two_steps(seed, x, dy):
    pylayers.manual_seed(seed)
    choose = random.Random(seed)
    model, results = nn.Sequential(random_model(choose, 3), random_model(choose, 2)), []
    for _ in range(2):
        y = model.forward(x)
        dx = model.backward(x, dy)
        results += [y, dx, [module.gradInput for module in model.listModules() if module.keepGradInput]]
        x = y  # a result that the caller holds is never overwritten
    return [leaf for leaf in leaves([results, model.parameters()[1]]) if leaf is not None]


@pytest.mark.parametrize("seed", range(150))
def test_random_containers_give_what_they_give_without_reuse(seed, rng, monkeypatch):
    x, dy = rng.standard_normal((2, 2, 3, WIDTH), np.float32)
    given = [x.copy(), dy.copy()]
    found = two_steps(seed, *given)
    assert_close(given, [x, dy], 0)
    monkeypatch.setattr(ownership, "is_writable", lambda array: False)
    monkeypatch.setattr(ownership.Owner, "_reuse", lambda self, array: None)
    assert_close(found, two_steps(seed, x, dy), 1e-4)


@pytest.mark.parametrize(
    "wrap", [lambda m: m, nn.Sequential, nn.Decorator, nn.Bottle, lambda m: nn.Graph(x := nn.Input(), m(x))]
)
def test_buffers_are_reused_across_containers(wrap, rng):
    x, linear, relu = rng.standard_normal((2, 3, WIDTH)), nn.Linear(WIDTH, WIDTH), nn.ReLU(True)
    last, seen = nn.Linear(WIDTH, WIDTH), []
    for layer in relu, last:
        layer.backward = lambda *args, run=layer.backward, **kwargs: seen.append(run(*args, **kwargs)) or seen[-1]
    model = nn.Sequential(wrap(linear), relu, wrap(last))
    model.backward(x, model.forward(x))
    assert np.shares_memory(linear.output, relu.output)
    assert np.shares_memory(*seen)


def test_the_gradients_of_a_table_are_separate_arrays(rng):
    x = list(rng.standard_normal((3, 2, WIDTH), np.float32))
    model = nn.Sequential(nn.Sequential(nn.CAddTable(), nn.Linear(WIDTH, 2)))
    gradients = model.backward(x, model.forward(x))
    assert not any(itertools.starmap(np.shares_memory, itertools.combinations(gradients, 2)))


def test_the_flags_in_an_old_pickle_are_harmless():
    model, x = nn.Sequential(nn.Sequential(nn.Sigmoid()), nn.MulConstant(-1, True)), np.zeros(3)
    for module in model.listModules():
        vars(module).update(_given_spare=True, _output_is_spare=True, _gradient_is_spare=True)
    model = model.clone()
    model.forward(x)
    assert_close(model[0].output, np.full(3, 0.5), 0)
