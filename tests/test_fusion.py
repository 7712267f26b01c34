"""Fused training passes give what separate passes give, and nothing shows that they were fused but the speed."""

import pickle
import random

import numpy as np
import pytest
from catalogue import LAYERS
from support import LAYOUTS, assert_close, copied, leaves, tolerance_of

import pylayers
from pylayers import nn
from pylayers.nn._activations.pointwise import Pointwise
from pylayers.nn._containers import graph, sequential
from pylayers.nn._core import fusion

PLANES = 5
ACTIVATIONS = [case for case in LAYERS if isinstance(case.make(), Pointwise)]


def norm(planes=PLANES):
    layer = nn.SpatialBatchNormalization(planes)
    layer.bias[:] = np.linspace(-1, 1, planes)
    return layer


def convolution(planes=PLANES):
    return nn.SpatialConvolution(planes, planes, 1, 1)


def residual(branch, shortcut, *after):
    return nn.Sequential(nn.ConcatTable(branch, shortcut), nn.CAddTable(), *after)


def is_fused(layer):
    """Whether the latest forward left this layer's output to a later layer to compute."""
    return type(layer._result) is fusion.Deferred and layer._result._array is None


def unfuse(monkeypatch):
    for module in sequential, graph:
        monkeypatch.setattr(module, "takes_deferred", lambda reader: False)


def everything(model, x, outputs=True):
    """All that two training steps show of a copy of `model`."""
    pylayers.manual_seed(1)
    model, results = model.clone(), []
    for _ in range(2):
        y = model.forward(x)
        dx = model.backward(x, np.cos(np.arange(y.size, dtype=y.dtype)).reshape(y.shape))
        results += [y, dx, [module.gradInput for module in model.listModules() if module.keepGradInput]]
    results += [model.parameters()[1], list(model.state_dict().values())]
    return leaves([results, [module.output for module in model.listModules()] if outputs else []])


@pytest.mark.parametrize("case", ACTIVATIONS, ids=lambda case: case.name)
@pytest.mark.parametrize("order", ["fortran", "channels-last"])
def test_every_activation(case, order, dtype, rng, monkeypatch):
    activation = case.make()
    activation.inplace = False  # or else the normalisation's `output` is overwritten, where it is not fused
    model = nn.Sequential(nn.MulConstant(2), residual(nn.Sequential(norm()), nn.Identity(), activation))
    x = LAYOUTS[order](rng.standard_normal((3, PLANES, 4, 7)).astype(dtype))
    fused = everything(model, x)
    (twin := model.clone()).forward(x)
    assert is_fused(twin[1][0][0][0])
    unfuse(monkeypatch)
    assert_close(fused, everything(model, x), tolerance_of(dtype))


@pytest.mark.parametrize("shape", [(3, 1, 40, 40), (7, 20, 9, 11), (5, 64, 6, 7), (2, 255, 5, 7), (70, 1030, 1, 2)])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.ReLU6, nn.SiLU])
def test_the_same_bits_in_any_layout_and_at_any_thread_count(shape, activation, rng, monkeypatch, always_parallel):
    branch = nn.Sequential(norm(shape[1]), activation(), norm(shape[1]))
    model = nn.Sequential(nn.MulConstant(3), residual(branch, nn.Identity(), activation()))
    x = rng.standard_normal(shape, np.float32)
    for given in x, LAYOUTS["channels-last"](x):
        with monkeypatch.context() as patch:
            unfuse(patch)
            want = everything(model, given)
        for count in 1, 3:
            pylayers.set_num_threads(count)
            assert_close(everything(model, given), want, 0)


class Doubled(nn.ReLU):
    def updateOutput(self, input):
        return super().updateOutput(2 * input) / 2


def random_graph(choose, depth):
    nodes = [nn.Input()]
    for _ in range(choose.randint(2, 6)):
        if choose.random() < 0.3:
            nodes.append(nn.CAddTable(choose.random() < 0.5)(nodes[-1], choose.choice(nodes)))
        else:
            nodes.append(random_model(choose, depth)(choose.choice(nodes[-2:])))
    ends = [node for node in nodes if not node._consumers]
    return nn.Graph(nodes[0], ends[0] if len(ends) == 1 else nn.CAddTable()(*ends))


def random_model(choose, depth):
    """A module that keeps the shape of a batch of images."""

    def inner():
        return random_model(choose, depth - 1)

    def activation():
        return choose.choice([nn.ReLU, nn.ReLU6, nn.Tanh, lambda: nn.ReLU(True), lambda: nn.ELU(1, True), Doubled])()

    def any_norm():
        return choose.choice([lambda layer: layer] * 3 + [nn.Module.evaluate, nn.Module.freeze])(norm())

    layers = [any_norm, any_norm, any_norm, activation, activation, convolution, nn.Identity]
    layers += [lambda: nn.Dropout(0.3, inplace=True), lambda: nn.MulConstant(-1.5, True)]
    containers = [
        lambda: nn.Sequential(inner(), any_norm()),
        lambda: nn.Sequential(inner(), any_norm(), activation(), inner()),
        lambda: residual(inner(), inner(), activation()),
        lambda: residual(nn.Sequential(inner(), any_norm()), inner(), inner()),
        lambda: nn.Sequential(residual(inner(), any_norm()), activation()),
        lambda: nn.Sequential(nn.ConcatTable(any_norm(), inner(), any_norm()), nn.CAddTable(True), activation()),
        lambda: random_graph(choose, depth - 1),
    ]
    module = choose.choice(containers if depth and choose.random() < 0.8 else layers)()
    module.keepGradInput = choose.random() < 0.1
    return module


@pytest.mark.parametrize("seed", range(100))
def test_random_containers(seed, rng, monkeypatch):
    pylayers.set_default_dtype(np.float64)
    model, x = nn.Sequential(convolution(), random_model(random.Random(seed), 3)), rng.normal(size=(3, PLANES, 2, 3))
    in_place = any(getattr(module, "inplace", False) for module in model.listModules())
    fused = everything(model, x, outputs=not in_place)
    unfuse(monkeypatch)
    assert_close(fused, everything(model, x, outputs=not in_place), 1e-9)


def block():
    return nn.Sequential(convolution(), residual(nn.Sequential(convolution(), norm()), nn.Identity(), nn.ReLU(True)))


@pytest.mark.parametrize("prepare", [nn.Module.training, nn.Module.evaluate, nn.Module.freeze])
def test_a_deferred_output_is_that_of_its_forward_pass(prepare, rng):
    model, x = prepare(block()), rng.standard_normal((3, PLANES, 4, 4), np.float32)
    branch, total = model[1][0][0], model[1][1]
    twin = branch[1].clone()
    model.backward(x, model.forward(x))
    assert is_fused(branch[1])
    for array in branch[1].weight, branch[1].bias, branch[1].running_mean, x:
        array += 1
    want = twin.forward(branch[0].output)
    assert_close([branch[1].output, branch.output, model[1][0].output], [want, want, want, model[0].output], 0)
    assert_close(total.output, want + model[0].output, 1e-6)
    assert total.output is total.output
    assert pickle.loads(pickle.dumps(model))[1][1].output is None
    assert model.clearState()[1][1].output is None


def test_a_block_keeps_no_output_of_its_normalisations(rng):
    branch, shortcut = (nn.Sequential(convolution(), norm()) for _ in range(2))
    model, x = residual(branch, shortcut, nn.ReLU()), rng.standard_normal((3, PLANES, 4, 4), np.float32)
    model.backward(x, model.forward(x))
    assert is_fused(branch[1]) and is_fused(shortcut[1]) and is_fused(model[1])


def test_the_callers_own_array_is_not_read_later(rng):
    model, x = nn.Sequential(norm(), nn.ReLU()), rng.standard_normal((3, PLANES, 4, 4), np.float32)
    want = model[0].clone().forward(x)
    model.forward(x)
    x.fill(0)
    assert_close(model[0].output, want, 0)


def test_separate_backward_passes_agree(rng):
    model, x = block(), rng.standard_normal((3, PLANES, 4, 4), np.float32)
    y = model.forward(x)
    want = copied([model.backward(x, y), model.parameters()[1]])
    dx = model.zeroGradParameters().updateGradInput(x, y)
    model.updateGradInput(x, -y)  # which must leave no sums behind for the next pass
    model.accGradParameters(x, y)
    assert_close([dx, model.parameters()[1]], want, 0)


def test_the_children_of_a_fused_pass_can_be_run_backwards_by_hand(rng):
    model, x = nn.Sequential(convolution(), norm(), nn.ReLU()), rng.standard_normal((3, PLANES, 4, 4), np.float32)
    y = dy = model.forward(x)
    for layer, given in zip(model[::-1], [model[1].output, model[0].output, x], strict=True):
        dy = layer.backward(given, dy)
    assert_close(dy, model.backward(x, y), 0)


def test_a_wrapped_pass_sees_arrays(rng):
    for position in 1, 2:
        model, seen = nn.Sequential(convolution(), norm(), nn.ReLU()), []

        def recorded(x, forward=model[position].forward, seen=seen):
            seen += [x, forward(x)]
            return seen[-1]

        model[position].forward = recorded
        model.forward(rng.standard_normal((3, PLANES, 4, 4)))
        assert [type(array) for array in seen] == [np.ndarray] * 2


@pytest.mark.parametrize("activation", [nn.ReLU, nn.ReLU6, nn.ELU])
def test_nan_and_the_kinks(activation, monkeypatch):
    layer = nn.BatchNormalization(6, eps=0, affine=False).evaluate()
    model, x = nn.Sequential(nn.MulConstant(1), layer, activation()), np.float32([[np.nan, -np.inf, 0, 3, 6, np.inf]])
    fused = everything(model, x)
    unfuse(monkeypatch)
    assert_close(fused, everything(model, x), 0)


def test_an_imported_onnx_model_is_fused(rng, tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """
        <ir_version: 8, opset_import: ["": 17]>
        block (float[N, 2, 3, 3] x) => (float[N, 2, 3, 3] y)
        <float[2, 2, 1, 1] w = {1, -2, 3, 1}, float[2] scale = {1, 2}, float[2] shift = {0.5, -1}>
        {
            first = Conv(x, w)
            second = Conv(first, w)
            normalised = BatchNormalization(second, scale, shift, shift, scale)
            total = Add(normalised, first)
            y = Relu(total)
        }
    """
    onnx.save(onnx.parser.parse_model(text), tmp_path / "block.onnx")
    model, x = pylayers.load(tmp_path / "block.onnx"), rng.standard_normal((4, 2, 3, 3), np.float32)
    assert_close(model.forward(x), pylayers.Predictor(model)(x), 1e-5)
    model.training().forward(x)
    assert [is_fused(layer) for layer in model.findModules(nn.BatchNormalization)] == [True]
