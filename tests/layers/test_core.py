"""The Module protocol: flattening, sharing, freezing, containers, in-place hints and users' own layers."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_close, copied

import pylayers
from pylayers import nn, optim
from pylayers.testing import check_gradients


def perceptron():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Sequential(nn.Linear(4, 2)))


def siamese():
    left = nn.Linear(3, 3)
    return nn.Sequential(left, nn.Tanh(), left.clone("weight", "bias"))


def tied():
    model = nn.Sequential(nn.Linear(3, 4, False), nn.Tanh(), nn.Linear(4, 3, False))
    model[2].weight = model[0].weight.T
    return model


def run(model, x):
    y = model.forward(x)
    return model.backward(x, np.ones_like(y))


@pytest.fixture
def x(rng):
    return rng.standard_normal((5, 3)).astype(np.float32)


def test_parameters_become_views_of_the_flat_arrays(x):
    model = perceptron()
    run(model, x)
    before = copied(model.parameters())
    flat = model.getParameters()
    assert_array_equal(flat, [np.concatenate([array.ravel() for array in arrays]) for arrays in before])
    flat[0][:] = 7
    model.reset().zeroGradParameters()
    assert all(a is b for a, b in zip(model.float().getParameters(), flat, strict=True))
    assert_array_equal(flat[0][:12], model[0].weight.ravel())
    assert not (flat[0] == 7).any() and not flat[1].any()


def test_a_model_without_parameters():
    assert nn.Tanh().parameters() == ([], [])
    assert [array.size for array in nn.Sequential(nn.Tanh()).getParameters()] == [0, 0]


MOVES = {
    "double": lambda model: model.double(),
    "freeze": lambda model: model[0].freeze(),
    "assign": lambda model: setattr(model[0], "bias", np.ones(4)),
    "share": lambda model: model.share(perceptron(), "weight"),
    "flatten a part": lambda model: model[2].getParameters(),
    "flatten a whole": lambda model: nn.Sequential(model).getParameters(),
    "add": lambda model: model[2].add(nn.Linear(2, 2)),
    "remove": lambda model: model.remove(),
    "setitem": lambda model: model.__setitem__(0, nn.Linear(3, 4)),
    "replace": lambda model: model.replace(lambda m: nn.Linear(3, 4) if m is model[0] else m),
}


@pytest.mark.parametrize("move", MOVES)
def test_a_stale_loop_fails(move, x):
    model = perceptron()
    old = model.getParameters()
    MOVES[move](model)
    with pytest.raises(ValueError, match="getParameters"):
        optim.SGD().step(*old)
    weights, gradients = model.getParameters()
    before = model.forward(x)
    run(model, x)
    optim.SGD(learningRate=0.01).step(weights, gradients)
    assert model.forward(x).sum() < before.sum()


COPIES = {
    "itself": lambda model: model,
    "clone": lambda model: model.clone(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "cast": lambda model: model.double().float(),
}


@pytest.mark.parametrize("make", [siamese, tied])
@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("flattened", [False, True])
def test_sharing_survives(make, how, flattened, x):
    original = make()
    if flattened:
        original.getParameters()
    model = COPIES[how](original)
    assert model is original or not np.shares_memory(model[0].weight, original[0].weight)
    assert model.getParameters()[0].size == 12 == sum(weight.size for weight in model.parameters()[0]) / 2
    assert np.shares_memory(model[0].weight, model[2].weight)
    check_gradients(model, x)


@pytest.mark.parametrize("make", [siamese, tied])
def test_updateParameters_steps_a_shared_parameter_once(make, x):
    model = make()
    twin = model.clone()
    run(model, x)
    weights, gradients = twin.getParameters()
    run(twin, x)
    assert_allclose(model.updateParameters(0.1).getParameters()[0], weights - 0.1 * gradients, atol=1e-6)


def test_filling_an_empty_container_makes_a_stale_loop_fail():
    model = perceptron().add(nn.Sequential())
    weights, _ = model.getParameters()
    model[-1].add(nn.Linear(2, 2))
    assert not weights.flags.writeable


def test_a_type_is_named_as_in_numpy_or_torch7():
    for name in float, "f8", "float64", np.float64, np.dtype("f8"), "torch.DoubleTensor":
        assert perceptron().type(name).type() == np.float64
    for name in int, "cuda", "float16", [], np.dtype("f8").newbyteorder():
        with pytest.raises(TypeError, match="expected float32, float64"):
            perceptron().type(name)


def test_a_clone_outside_the_model_follows_when_it_is_flattened():
    model = perceptron()
    twin = model.clone("weight", "bias")
    weights, gradients = model.getParameters()
    weights[:], gradients[:] = 1, 2
    assert (twin[0].weight == 1).all() and (twin[0].gradWeight == 2).all()


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("loaded", [False, True])
def test_sharing_survives_flattening_one_branch_of_a_copy(how, loaded, tmp_path):
    pylayers.save(siamese(), tmp_path / "model")
    original = pylayers.load(tmp_path / "model") if loaded else siamese()
    outsider = original[0].clone("weight", "bias")
    model = COPIES[how](original)
    weights, gradients = model[0].getParameters()
    weights[:], gradients[:] = 1, 2
    assert (model[2].weight == 1).all() and (model[2].gradBias == 2).all()
    assert model is original or not (outsider.weight == 1).any()


@pytest.mark.parametrize("flattened", [0, 2])
def test_weights_tied_by_assignment_stay_tied_when_one_layer_is_flattened(flattened):
    model = tied()
    model[flattened].getParameters()[0][:] = np.arange(12)
    assert_array_equal(model[2].weight, model[0].weight.T)
    assert sorted(model[2 - flattened].weight.flat) == list(range(12))


def test_a_weight_that_is_part_of_another_comes_apart_with_a_warning():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 2))
    model[1].weight = model[0].weight[1:]
    with pytest.warns(UserWarning, match=r"shapes \(3, 3\) and \(2, 3\) share part of their memory"):
        model.getParameters()


def test_zeroing_reaches_exactly_the_gradients_of_the_module_asked():
    model = perceptron().add(nn.Linear(2, 2).freeze())
    model.getParameters()
    model.modules.append(nn.Linear(2, 2))  # behind the back of the flat arrays
    for gradient in model.parameters()[1]:
        gradient.fill(1)
    model[2].zeroGradParameters()
    assert [bool(gradient.any()) for gradient in model.parameters()[1][::2]] == [True, False, True, True]
    assert not any(gradient.any() for gradient in model.zeroGradParameters().parameters()[1])


def test_sharing_refuses_another_build():
    for other, name in (nn.Linear(3, 5), "weight"), (perceptron(), "weight"), (nn.Linear(3, 4), "wieght"):
        with pytest.raises(ValueError, match="share"):
            nn.Linear(3, 4).share(other, name)
    with pytest.raises(TypeError, match="a module to share with"):
        nn.Linear(3, 4).share("weight", "bias")


def test_freezing_a_part(x):
    model = perceptron()
    want = run(model.clone(), x)
    model[2].freeze()
    assert_array_equal(run(model, x), want)
    assert model.getParameters()[0].size == 16 and model[0].gradWeight.any() and not model[2][0].gradWeight.any()
    assert model.unFreeze().getParameters()[0].size == 26


def test_parameters_of_two_types_are_not_flattened():
    with pytest.raises(TypeError, match="float32 and float64"):
        nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2).double()).getParameters()


@pytest.mark.parametrize("kind", [bool, np.uint8, np.int64, np.float16])
def test_other_types_become_the_default(kind, dtype):
    assert nn.Abs().forward(np.ones(2, kind)).dtype == dtype


def test_a_layer_with_parameters_converts_its_input_and_one_without_follows_it():
    assert nn.Linear(2, 2).forward(np.ones(2)).dtype == np.float32
    assert nn.Abs().forward(np.ones(2)).dtype == np.float64
    with pytest.raises(TypeError, match="float16"):
        pylayers.set_default_dtype(np.float16)


def test_a_container_is_a_sequence():
    a, b, c = nn.Abs(), nn.Tanh(), nn.ReLU()
    model = nn.Sequential(a).add(c).insert(b, 2)
    assert list(model) == [a, b, c] and len(model) == model.size() == 3
    assert model[-1] is model.get(3) is c and type(model[1:]) is nn.Sequential and list(model[1:]) == [b, c]
    model[0] = c
    assert list(model.remove(2)) == [c, c] and model.findModules(nn.ReLU) == model.findModules("nn.ReLU") == [c, c]
    for index in 0, 3:
        with pytest.raises(ValueError, match="from 1 to 2"):
            model.get(index)
    with pytest.raises(TypeError, match="call the class"):
        model.add(nn.ReLU)
    with pytest.raises(ValueError, match="itself"):
        model.add(nn.Sequential(model))


@pytest.mark.parametrize("depth", [0, 1])
def test_an_empty_sequential_checks_gradOutput_as_identity_does(depth, x):
    model = nn.Sequential(*[nn.Sequential()] * depth)
    for given, wrong in (x, x[:1]), ([x, x], [x]), ([x, x], [x, x[:1]]):
        assert_close(model.backward(given, model.forward(given)), given, 0)
        with pytest.raises(ValueError, match="expected gradOutput of shape"):
            model.backward(given, wrong)


def test_a_module_placed_twice_is_refused(x):
    tanh = nn.Tanh()
    with pytest.raises(ValueError, match=r'twice.*clone\("weight", "bias"\)'):
        run(nn.Sequential(tanh, nn.Sequential(tanh)), x)


def test_an_error_gives_the_position(x):
    model = perceptron()
    y = model.forward(x)
    model[2].add(nn.Linear(7, 1))
    with pytest.raises(ValueError, match=r"^Sequential\[2\] > Sequential\[1\] > Linear\(7, 1\): .*7.*\(5, 2\)"):
        model.forward(x)
    with pytest.raises(ValueError, match="needs a forward"):
        model.backward(x, y)


@pytest.mark.parametrize("make", [lambda: nn.Linear(3, 2), perceptron])
def test_a_refused_input_leaves_a_layer_as_it_was(make, x):
    layer = make()
    want = run(layer, x)
    with pytest.raises(ValueError):
        layer.forward(x.T)
    assert_array_equal(layer.backward(x, np.ones((5, 2))), want)


def test_what_a_container_keeps(x):
    model = perceptron()
    model[2].keepGradInput = True
    dx = run(model, x)
    assert model.gradInput is dx and model[0].gradInput is None and model[1].gradInput is None
    assert_allclose(model[2].gradInput, np.ones((5, 2)) @ model[2][0].weight, rtol=1e-6)
    assert_allclose(model[1].output, np.tanh(model[0].output), rtol=1e-6)
    assert all(module.output is None and module.gradInput is None for module in model.clearState().listModules())


def test_a_layer_fed_its_own_output(x):
    layer = nn.Linear(3, 3)
    first = layer.forward(x)
    kept = first.copy()
    assert_array_equal(layer.forward(first), layer.clone().forward(kept))
    assert_array_equal(first, kept)


def random_model(rng, inplace, depth=0):
    def inner():
        return random_model(rng, inplace, depth + 1)

    makers = [
        *(nn.Sigmoid, nn.Abs, nn.Identity, nn.SoftMax, lambda: nn.Linear(3, 3), lambda: nn.View(5, 3)),
        lambda: nn.ELU(1, inplace),
        lambda: nn.LeakyReLU(rng.choice([-0.5, 0.5]), inplace),
        lambda: nn.Dropout(rng.choice([0, 0.3]), inplace=inplace),
        inner,
        lambda: nn.Sequential(nn.ConcatTable(inner(), inner()), nn.CAddTable(inplace)),
        lambda: nn.Sequential(nn.ConcatTable(inner(), inner()), nn.ParallelTable(inner(), inner()), nn.CMulTable()),
        lambda: nn.Sequential(nn.ConcatTable(inner(), inner()), nn.ParallelTable(inner(), inner()), nn.CAddTable()),
    ]
    layers = [makers[i]() for i in rng.integers(len(makers) if depth < 2 else 9, size=rng.integers(1, 4))]
    return layers[0] if depth and len(layers) == 1 else nn.Sequential(*layers)


def test_in_place_hints_never_change_a_models_results(x, rng):
    dy = rng.standard_normal(x.shape).astype(x.dtype)
    for seed in range(300):
        results = []
        for inplace in False, True:
            pylayers.manual_seed(seed)
            model, given = random_model(np.random.default_rng(seed), inplace), copied([x, dy])
            for module in model.listModules():
                module.keepGradInput = not inplace  # so that the first model reuses no buffer at all
            results.append([model.forward(given[0]), model.backward(*given), model.parameters()[1], given])
        assert all(np.array_equal(a, b) for a, b in zip(results[1][3], [x, dy], strict=True)), model
        assert_close(*results, 0)


def test_a_container_honours_the_hint_where_it_can(x):
    model = nn.Sequential(nn.Linear(3, 3), nn.ELU(inplace=True), nn.Dropout(inplace=True))
    model.forward(x)
    assert model[0].output is model[1].output is not model[2].output


class Gain(nn.Module):
    parameterNames, bufferNames = ("gain",), ("offset",)

    def __init__(self, size):
        self.gain, self.offset = np.linspace(1, 2, size, dtype=np.float32), np.ones(size, np.float32)

    def updateOutput(self, input):
        return input * self.gain + self.offset

    def updateGradInput(self, input, gradOutput):
        return gradOutput * self.gain

    def accGradParameters(self, input, gradOutput, scale=1):
        self.gradGain += scale * (gradOutput * input).sum(0)


class Skip:
    def updateOutput(self, input):
        return super().updateOutput(input) + input

    def updateGradInput(self, input, gradOutput):
        return super().updateGradInput(input, gradOutput) + gradOutput


class SkippedTanh(Skip, nn.Tanh):
    pass


class Residual(Skip, nn.Sequential):
    def __init__(self, size):
        super().__init__(nn.Linear(size, size), nn.Tanh())


class LinearOfTranspose(nn.Linear):
    def updateOutput(self, input):
        return super().updateOutput(input.T).T

    def updateGradInput(self, input, gradOutput):
        return super().updateGradInput(input.T, gradOutput.T).T

    def accGradParameters(self, input, gradOutput, scale=1):
        super().accGradParameters(input.T, gradOutput.T, scale)


class LinearInNumPy(nn.Linear):
    def updateOutput(self, input):
        return input @ self.weight.T + self.bias


class SumOfChildren(nn.Container):
    def updateOutput(self, input):
        return sum(child.forward(input) for child in self)

    def updateGradInput(self, input, gradOutput):
        return sum(child.updateGradInput(input, gradOutput) for child in self)

    def accGradParameters(self, input, gradOutput, scale=1):
        for child in self:
            child.accGradParameters(input, gradOutput, scale)


class SkippedBackward(nn.Tanh):
    def forward(self, input):
        return super().forward(input) + input

    def backward(self, input, gradOutput, scale=1, *, propagateBack=True):
        return super().backward(input, gradOutput, scale) + gradOutput


USERS_LAYERS = [
    lambda: Gain(3),
    SkippedTanh,
    lambda: Residual(3),
    lambda: LinearOfTranspose(5, 4),
    lambda: LinearInNumPy(3, 3),
    lambda: SumOfChildren(nn.Linear(3, 3), nn.Tanh()),
    SkippedBackward,
]


@pytest.mark.parametrize("make", USERS_LAYERS, ids=lambda make: type(make()).__name__)
def test_a_users_layer(make, x):
    check_gradients(make(), x)
    model = nn.Sequential(nn.Linear(3, 3), make(), nn.ELU(inplace=True), nn.Linear(3, 2))
    check_gradients(pickle.loads(pickle.dumps(model)), x)
    layer = make()
    with pytest.raises(ValueError, match="needs a forward"):
        layer.backward(x, x)
    y = layer.forward(x)
    with pytest.raises(ValueError, match="latest forward"):
        layer.backward(x[:2], y)
    with pytest.raises(ValueError, match="gradOutput"):
        layer.backward(x, y[:2])


def test_a_users_names_drive_casting_sharing_and_freezing(x):
    layer = Gain(3).double()
    assert layer.gain.dtype == layer.gradGain.dtype == layer.offset.dtype == np.float64
    twin = layer.clone("gain", "offset")
    assert twin.gain is layer.gain and twin.gradGain is layer.gradGain and twin.offset is layer.offset
    assert run(layer.freeze(), x) is layer.gradInput and not layer.gradGain.any()


def test_a_subclass_of_a_container_keeps_its_constructors_arguments():
    assert Residual(3)._arguments == ((3,), {})


def test_a_layer_that_forgets_to_return_is_named(x):
    class Forgetful(nn.Module):
        def updateOutput(self, input):
            self.output = input

    with pytest.raises(TypeError, match=r"Sequential\[0\] > Forgetful\(\): expected updateOutput to return"):
        nn.Sequential(Forgetful(), nn.Tanh()).forward(x)


class WrongInput(Gain):
    def updateGradInput(self, input, gradOutput):
        return gradOutput * self.gain * 1.001


class WrongShape(Gain):
    def updateGradInput(self, input, gradOutput):
        return (gradOutput * self.gain).ravel()


class IgnoresScale(Gain):
    def accGradParameters(self, input, gradOutput, scale=1):
        super().accGradParameters(input, gradOutput)


class Overwrites(Gain):
    def accGradParameters(self, input, gradOutput, scale=1):
        self.gradGain[...] = scale * (gradOutput * input).sum(0)


class OneWrongElement(Gain):
    def updateGradInput(self, input, gradOutput):
        dx = gradOutput * self.gain
        dx[-1, -1] = 0
        return dx


@pytest.mark.parametrize("layer", [WrongInput, WrongShape, IgnoresScale, Overwrites, OneWrongElement])
@pytest.mark.parametrize("size", [3, 100])
def test_check_gradients_catches(layer, size, rng):
    with pytest.raises(AssertionError, match=layer.__name__):
        check_gradients(layer(size), rng.standard_normal((4, size)))


def test_check_gradients_catches_a_wrong_criterion(x):
    class Halved(nn.MSECriterion):
        def updateGradInput(self, input, target):
            return super().updateGradInput(input, target) / 2

    with pytest.raises(AssertionError, match="Halved"):
        check_gradients(Halved(), x, -x)


@pytest.mark.parametrize("make", [nn.ClassNLLCriterion, nn.CrossEntropyCriterion])
def test_labels(make, x):
    for label, message in (0, "zeroBased"), (4, "from 1 to 3"), (1.5, "whole"), (np.nan, "whole"), (2**40, "to 3"):
        for method in make().forward, make().backward:
            with pytest.raises(ValueError, match=message):
                method(x, [1, 2, 3, 1, label])
    assert make().forward(x, [-100] * 5) == 0 and not make().backward(x, [-100] * 5).any()


def test_dropout_follows_the_seed_whatever_the_memory_order():
    results = []
    for order in "CF":
        pylayers.manual_seed(5)
        results.append(nn.Dropout(0.2).forward(np.ones((300, 200), order=order)))
    assert_array_equal(*results)
    assert np.mean(results[0] == 0) == pytest.approx(0.2, abs=0.01) and results[0].max() == 1.25
