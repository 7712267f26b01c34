"""A new pickle names public modules only, so that private ones stay free to move."""

import inspect
import io
import pickle

import numpy as np
import pytest
from catalogue import CRITERIA, LAYERS
from support import copied, sample

import pylayers
from pylayers import nn, optim

X = np.cos(np.arange(120, dtype=np.float32)).reshape(30, 4)
LABELS = X[:, :3].argmax(1)
OPTIMIZERS = [cls for cls in vars(optim).values() if inspect.isclass(cls) and issubclass(cls, optim.Optimizer)]
OPTIMIZERS.remove(optim.Optimizer)
SCHEDULES = [
    optim.StepDecay(2, 0.5),
    optim.ExponentialDecay(2, 0.5),
    optim.PolynomialDecay(9),
    optim.CosineDecay(9),
    optim.LinearWarmup(3, optim.CosineDecay(9)),
    optim.OneCycle(9),
    optim.ReduceOnPlateau(),
]


def private_names_in(value):
    found = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("pylayers") and "._" in module:
                found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Watching(io.BytesIO(pickle.dumps(value))).load()
    return found


def network():
    shared = nn.Linear(4, 4)
    return nn.Sequential(shared, nn.BatchNormalization(4), nn.ELU(), shared.clone("weight", "bias"), nn.Linear(4, 3))


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case.name)
def test_layers_new_and_used(case, rng):
    layer, x = case.make(), sample(case.input, rng, np.float32)
    assert private_names_in(layer) == set()
    layer.getParameters()
    layer.backward(x, copied(layer.forward(x)))
    assert private_names_in(layer) == set()


@pytest.mark.parametrize("case", CRITERIA, ids=lambda case: case.name)
def test_criteria(case, rng):
    criterion, arrays = case.make(), sample([case.input, case.target], rng)
    criterion.forward(*arrays)
    criterion.backward(*arrays)
    assert private_names_in(criterion) == set()


@pytest.mark.parametrize("cls", OPTIMIZERS)
def test_optimizers(cls):
    optimizer = cls(momentum=0.9) if cls is optim.NAG else cls()
    optimizer.optimize(lambda x: (np.cosh(x).sum(), np.sinh(x)), np.linspace(-1, 1, 5))
    assert private_names_in(optimizer) == set()


@pytest.mark.parametrize("schedule", SCHEDULES, ids=lambda schedule: type(schedule).__name__)
def test_what_a_run_leaves(schedule):
    model, criterion, method = network(), nn.CrossEntropyCriterion(zeroBased=True), optim.Adam()
    history = pylayers.fit(model, criterion, X, LABELS, method=method, epochs=2, validation=0.2, schedule=schedule)
    assert private_names_in([model, criterion, method, schedule, history]) == set()


def test_a_predictor_that_has_run():
    predictor = pylayers.Predictor(network())
    predictor(X)
    assert private_names_in(predictor) == set()


@pytest.mark.parametrize("name", ["Classifier", "Regressor"])
def test_estimators(name):
    pytest.importorskip("sklearn")
    estimator = getattr(pylayers.sklearn, name)(epochs=1).fit(X, LABELS)
    estimator.predict(X)
    assert private_names_in(estimator) == set()
