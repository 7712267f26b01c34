"""Layers in the attributes of a user's module are its children, unless they stand elsewhere in the model."""

import pickle

import numpy as np
import pytest
from support import assert_close

import pylayers
from pylayers import nn, optim
from pylayers.testing import check_gradients


class Chain(nn.Module):
    """Runs `layers()` one after another. Subclasses differ in where they keep them."""

    def __init__(self):
        self.keep(nn.Linear(4, 4), nn.BatchNormalization(4), nn.Dropout(0.25))

    def updateOutput(self, input):
        for layer in self.layers():
            input = layer.forward(input)
        return input

    def backwards(self, input, gradOutput, step):
        inputs = [input, *(layer.output for layer in self.layers())][:-1]
        for layer, x in reversed(list(zip(self.layers(), inputs, strict=True))):
            gradOutput = step(layer, x, gradOutput)
        return gradOutput

    def updateGradInput(self, input, gradOutput):
        return self.backwards(input, gradOutput, lambda layer, x, dy: layer.updateGradInput(x, dy))

    def accGradParameters(self, input, gradOutput, scale=1):
        self.backwards(input, gradOutput, lambda layer, x, dy: layer.backward(x, dy, scale))


class InAttributes(Chain):
    first = "fc"

    def keep(self, *layers):
        self.fc, self.norm, self.drop = layers

    def layers(self):
        return [self.fc, self.norm, self.drop]


class InList(Chain):
    first = "steps.0"

    def keep(self, *layers):
        self.steps = list(layers)

    def layers(self):
        return self.steps


class InDict(Chain):
    first = "parts.main.0"

    def keep(self, *layers):
        self.parts = {"size": 4, "main": layers[:2], "last": layers[2]}

    def layers(self):
        return [*self.parts["main"], self.parts["last"]]


class InPrivate(Chain):
    first = "_body.0"

    def keep(self, *layers):
        self._body = nn.Sequential(*layers)

    def layers(self):
        return [self._body]


class ListsItsOwn(InAttributes):
    """As the first release required."""

    def parameters(self):
        weights, gradients = zip(self.fc.parameters(), self.norm.parameters(), strict=True)
        return [*weights[0], *weights[1]], [*gradients[0], *gradients[1]]


class AddsToInherited(InAttributes):
    def parameters(self):
        weights, gradients = zip(super().parameters(), self.fc.parameters(), self.norm.parameters(), strict=True)
        return [x for part in weights for x in part], [x for part in gradients for x in part]


HOLDERS = [InAttributes, InList, InDict, InPrivate, ListsItsOwn, AddsToInherited]
for_holders = pytest.mark.parametrize("holder", HOLDERS)


class TiedOutput(nn.Module):
    def __init__(self, embedding):
        self.embedding = embedding

    def updateOutput(self, input):
        return input @ self.embedding.weight.T

    def updateGradInput(self, input, gradOutput):
        return gradOutput @ self.embedding.weight

    def accGradParameters(self, input, gradOutput, scale=1):
        self.embedding.gradWeight += scale * gradOutput.T @ input


def with_tied_output():
    embedding = nn.LookupTable(5, 4)
    return nn.Sequential(embedding, nn.Tanh(), TiedOutput(embedding))


def reloaded(model, folder):
    pylayers.save(model, folder / "model")
    return pylayers.load(folder / "model", classes=[*HOLDERS, TiedOutput])


@for_holders
def test_they_train_as_in_a_container(holder, rng):
    x, y = rng.standard_normal((2, 32, 4))

    def trained(make):
        pylayers.manual_seed(0)
        model = nn.Sequential(make(), nn.Linear(4, 4))
        model.findModules(nn.Dropout)[0].p = 0
        pylayers.fit(model, nn.MSECriterion(), x, y, method=optim.SGD(0.1), epochs=2, batch_size=8, progress=False)
        return model.getParameters()[0]

    in_a_container = trained(lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNormalization(4), nn.Dropout()))
    assert_close(trained(holder), in_a_container, 1e-5)
    check_gradients(nn.Sequential(holder()), x[:5])


@for_holders
def test_they_are_switched_cast_frozen_and_cleared(holder):
    model = nn.Sequential(holder())
    linear, norm, dropout = (model.findModules(name)[0] for name in ("Linear", "BatchNormalization", "Dropout"))
    assert len(model.parameters()[0]) == 4
    assert not model.evaluate().double().freeze().getParameters()[0].size
    assert (dropout.train, linear.weight.dtype, norm.running_mean.dtype) == (False, np.float64, np.float64)
    assert model.training().unFreeze().getParameters()[0].size == 28
    model.forward(np.ones((3, 4)))
    before = linear.weight.copy()
    model.clearState().reset()
    assert (dropout.train, linear.output, np.array_equal(linear.weight, before)) == (True, None, False)
    assert "Dropout(0.25)" in repr(model)


@for_holders
def test_they_are_saved_under_their_attributes(holder, rng, tmp_path):
    model, x = nn.Sequential(holder()), rng.standard_normal((6, 4))
    model.forward(x)
    y = model.evaluate().forward(x)
    assert next(iter(model.state_dict())) == f"0.{holder.first}.weight"
    from_state = nn.Sequential(holder()).evaluate().load_state_dict(model.state_dict())
    for twin in from_state, reloaded(model, tmp_path), pickle.loads(pickle.dumps(model)), model.clone("weight"):
        assert_close(twin.forward(x), y, 0)
        assert repr(twin) == repr(model)


@for_holders
def test_they_are_replaced(holder, tmp_path):
    model = nn.Sequential(holder())
    weights = model.getParameters()[0]
    model.replace(lambda module: nn.Linear(4, 4, bias=False) if type(module) is nn.Linear else module)
    assert not weights.flags.writeable
    for each in model, reloaded(model, tmp_path):
        assert each.getParameters()[0].size == 24
        each.forward(np.ones((3, 4)))
        assert each.findModules(nn.Linear)[0].output is not None


def test_a_child_trains_where_only_the_gradient_of_the_input_calls_it():
    class OnePass(nn.Module):
        def __init__(self):
            self.fc = nn.Linear(2, 1)

        def updateOutput(self, input):
            return self.fc.forward(input)

        def updateGradInput(self, input, gradOutput):
            return self.fc.backward(input, gradOutput)

    model, x = nn.Sequential(OnePass()), np.ones((3, 2))
    assert model.backward(x, np.ones_like(model.forward(x)), propagateBack=False) is None
    assert_close(model.getParameters()[1], np.full(3, 3.0), 0)


def test_a_child_of_a_frozen_module_can_train():
    model, x = nn.Sequential(InAttributes()).freeze(), np.arange(12.0).reshape(3, 4)
    model[0].norm.unFreeze()
    model.backward(x, np.ones_like(model.forward(x)), propagateBack=False)
    assert model.getParameters()[1].any()
    assert not model[0].fc.gradWeight.any()


def test_a_layer_that_stands_elsewhere_is_a_reference(tmp_path):
    model, x = with_tied_output(), np.array([1, 3, 5])
    assert (len(model.listModules()), list(model.state_dict())) == (4, ["0.weight"])
    check_gradients(model, x)
    for twin in model.clone(), reloaded(model, tmp_path):
        assert twin[2].embedding is twin[0]
        assert_close(twin.forward(x), model.forward(x), 0)
    model.replace(lambda module: nn.LookupTable(5, 4) if type(module) is nn.LookupTable else module)
    assert model[2].embedding is model[0]


def test_a_reference_may_come_first_or_point_outwards(tmp_path):
    model = with_tied_output()[::-1]
    model[0].parent = model
    assert list(model.evaluate().state_dict()) == ["2.weight"]
    assert len(repr(model).splitlines()) == 4
    twin = reloaded(model, tmp_path)
    assert (twin[0].embedding, twin[0].parent) == (twin[2], twin)


def test_a_state_dict_without_them_loads_with_a_warning():
    """The first release wrote such dicts."""
    model = nn.Sequential(ListsItsOwn(), nn.Linear(4, 1))
    with pytest.warns(UserWarning, match=r"'0\.fc\.weight'.*keep their values"):
        model.load_state_dict({"1.weight": np.ones((1, 4)), "1.bias": np.ones(1)})
    assert (model[1].weight == 1).all()
    with pytest.raises(ValueError, match="missing names"):
        model.load_state_dict({"1.weight": np.ones((1, 4))})


def test_a_state_dict_that_matches_nothing_gets_a_warning():
    with pytest.warns(UserWarning, match=r"no name matches; it has \['0.weight', '0.bias'\], and was given \['fc"):
        nn.Sequential(nn.Linear(2, 1)).load_state_dict({"fc.weight": np.ones((1, 2))}, strict=False)


def test_a_container_whose_subclass_skips_the_constructor():
    class Stack(nn.Sequential):
        def __init__(self, width):
            self.add(nn.Linear(width, width)).add(nn.Tanh())

    assert (len(Stack(2)), len(Stack(3).parameters()[0])) == (2, 2)
    assert Stack(3).forward(np.ones((1, 3))).shape == (1, 3)
