"""Our own file format."""

import json
import os

import numpy as np
import pytest
from catalogue import CRITERIA, LAYERS
from model_files import RECORDED
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import assert_close, copied, run_python, sample, tree_map

import pylayers
from pylayers import nn, optim


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def round_trip(value, path, classes=None):
    pylayers.save(value, path)
    return pylayers.load(path, classes)


def edit(path, change):
    """Rewrite a file after `change` has altered its JSON."""
    with safe_open(path, "numpy") as file:
        document = json.loads(file.metadata()["pylayers"])
    change(document)
    save_file(load_file(path), path, {"pylayers": json.dumps(document)})


def perceptron():
    return nn.Sequential(nn.Linear(4, 3), nn.Dropout(0.2), nn.Sequential(nn.ELU(), nn.Linear(3, 2, bias=False)))


def passes(module, x):
    pylayers.manual_seed(3)
    x = copied(x)
    y = copied(module.zeroGradParameters().forward(x))
    dx = module.backward(x, tree_map(np.cos, y))
    return [y, copied(dx), copied(module.parameters()[1]), list(module.state_dict().values())]


# Unpooling needs the model around it: see encoder_decoder_unpooling in test_torch7_files.py.
@pytest.mark.parametrize("case", [case for case in LAYERS if "Unpooling" not in case.name], ids=lambda case: case.name)
def test_every_layer_comes_back(case, path, rng):
    pylayers.set_default_dtype(np.float64)
    module, x = case.make(), sample(case.input, rng)
    passes(module, x)  # moves the running statistics
    for weight in module.parameters()[0]:
        weight *= 1.25
    pylayers.save(module, path)
    pylayers.set_default_dtype(np.float32)  # which must not matter
    again = pylayers.load(path)
    pylayers.set_default_dtype(np.float64)
    assert repr(again) == repr(module).replace("<class 'numpy.", "dtype('").replace("'>", "')")
    assert_close(passes(again, x), passes(module, x), 0)
    assert_close(again.getParameters()[0], module.getParameters()[0], 0)
    again = round_trip(module.float().evaluate(), path)
    assert_close(passes(again, x), passes(module, x), 0)


@pytest.mark.parametrize("case", CRITERIA, ids=lambda case: case.name)
def test_every_criterion_comes_back(case, path, rng):
    criterion, x, target = case.make(), sample(case.input, rng), sample(case.target, rng)
    again = round_trip(criterion, path)
    assert again.forward(x, target) == criterion.forward(x, target)
    assert_close(again.backward(x, target), criterion.backward(x, target), 0)


OPTIMIZERS = [cls for cls in vars(optim).values() if isinstance(cls, type) and optim.Optimizer in cls.__mro__[1:]]


@pytest.mark.parametrize("cls", OPTIMIZERS)
def test_every_optimizer_resumes(cls, path):
    def descend(optimizer, x):
        for _ in range(2):
            optimizer.optimize(lambda x: (np.sum(np.cosh(x)), np.sinh(x)), x)
        return x

    optimizer = cls()
    x = descend(optimizer, np.linspace(-3, 2, 5))
    assert_close(descend(*round_trip((optimizer, x), path)), descend(optimizer, x), 0)


def test_schedules_come_back(path):
    schedules = [optim.LinearWarmup(2, then=optim.StepDecay(3, 0.5)), optim.ReduceOnPlateau(patience=1)]
    schedules[1].state["best"] = 0.25
    assert round_trip(schedules, path) == schedules


def test_plain_values(path):
    values = {"a": [1, 2.5, None, True, "\udcff", 2**100], 3: (float("-inf"), b"\0\xff"), (1, 2): {"array": "x"}}
    assert round_trip(values, path) == values
    arrays = [np.arange(6, dtype=">i4").reshape(2, 3)[:, ::2], np.array(True), np.ones((0, 2), np.float16)]
    for got, want in zip(round_trip(arrays, path), arrays, strict=True):
        assert (got.dtype.name, got.shape, got.tolist()) == (want.dtype.name, want.shape, want.tolist())


def test_sharing_modes_and_freezing_come_back(path):
    encoder, decoder = nn.Linear(4, 3), nn.Linear(3, 4)
    decoder.weight, decoder.gradWeight = encoder.weight.T, encoder.gradWeight.T
    model = nn.Sequential(encoder, nn.Dropout().setp(0.1).evaluate(), decoder, nn.Linear(4, 4).freeze())
    again, twin = round_trip([model, model.clone("weight", "bias")], path)
    assert [module.train for module in again] == [True, False, True, True] and again[1].p == 0.1
    weights, gradients = again.getParameters()
    assert_close(weights, model.getParameters()[0], 0)
    weights[:], gradients[:] = 7, 8
    assert (again[2].weight == 7).all() and (twin[0].weight == 7).all() and (twin[2].gradWeight == 8).all()


def test_a_large_layer_trains_after_loading(path):
    layer = round_trip(nn.Linear(600, 600), path)
    layer.backward(x := np.ones((2, 600)), np.ones_like(layer.forward(x)))
    assert (layer.gradWeight == 2).all()


def test_loading_draws_no_random_numbers(path):
    pylayers.save(perceptron(), path)
    pylayers.manual_seed(5)
    want = nn.Linear(2, 2).weight
    pylayers.manual_seed(5)
    pylayers.load(path)
    assert_close(nn.Linear(2, 2).weight, want, 0)


class Scaled(nn.Module):
    parameterNames = ("gain",)

    def __init__(self, inner, size):
        self.gain, self._own = np.ones(size), nn.Linear(size, size)
        self.modules = [inner, self._own]
        self.reset()

    def updateOutput(self, input):
        return self.gain * self._own(self.modules[0](input))


def test_a_users_class_is_passed_to_load(path):
    model = Scaled(nn.Linear(2, 3), 3)
    model.gain *= 3
    for classes in [Scaled], {"Scaled": Scaled}:
        assert_close(round_trip(model, path, classes)(np.ones(2)), model(np.ones(2)), 0)
    with pytest.raises(ValueError, match=r"model\.safetensors: unknown classes Scaled.*`classes`"):
        pylayers.load(path)


def test_what_cannot_be_saved_is_named(path):
    model = perceptron()
    model[2][0].hook = print
    with pytest.raises(TypeError, match=r"cannot save model\.2\.0\.hook"):
        pylayers.save({"model": model}, path)
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="holds itself"):
        pylayers.save(loop, path)
    assert not list(path.parent.iterdir())


def _repeat_branches(document):
    document["objects"] = [{"class": "nn.Sequential", "modules": [i + 1, i + 1]} for i in range(60)]
    document["objects"].append({"class": "nn.ELU"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=3), "format version 3.*upgrade"),
        (lambda d: d["objects"][1].update(args=[10**6, 10**6]), "far larger than the file"),
        (lambda d: d["objects"][1].update(args=[5, 3]), r"expected weight of shape \(3, 5\)"),
        (lambda d: d["objects"][1].update({"class": "os.system"}), "unknown classes os.system"),
        (lambda d: d["objects"][1].update(attributes={"__class__": 1}), "not a setting"),
        (lambda d: d["objects"][1].update(attributes={"forward": 1}), "not a setting"),
        (lambda d: d["objects"][0].update(modules=[0]), "holds itself"),
        (lambda d: d.update(root={"array": "nothing"}), "corrupt"),
        (_repeat_branches, "more than 100000 modules"),
    ],
)
def test_bad_descriptions_are_refused(change, message, path):
    pylayers.save(perceptron(), path)
    edit(path, change)
    with pytest.raises(ValueError, match=f"model.safetensors: .*{message}"):
        pylayers.load(path)


def test_a_truncated_file_is_refused(path):
    pylayers.save(perceptron(), path)
    whole = path.read_bytes()
    for size in (0, 5, 40, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model\.safetensors: "):
            pylayers.load(path)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk_leaves_the_old_file(path):
    pylayers.save("old", path)
    code = f"""
        import resource, numpy, pylayers
        pylayers.save
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        try:
            pylayers.save(numpy.ones(10000), {str(path)!r})
        except OSError as error:
            print(error)
    """
    assert path.name in run_python(code)
    assert pylayers.load(path) == "old" and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
def test_links_and_permissions_stay(path):
    pylayers.save(1, path)
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path)
    pylayers.save(2, link)
    assert link.is_symlink() and pylayers.load(path) == 2 and path.stat().st_mode & 0o777 == 0o640


def test_state_dict(path):
    source, model = perceptron(), perceptron()
    weights, _ = model.getParameters()
    state = source.state_dict()
    assert list(state) == ["0.weight", "0.bias", "2.1.weight"]
    pylayers.save(source, path)
    assert load_file(path).keys() == state.keys()
    save_file(state, path)  # as another program would write it
    model.load_state_dict(pylayers.load(path))
    assert_close(weights, source.getParameters()[0], 0)

    with pytest.raises(ValueError, match=r"missing names \['0.weight', '2.1.weight'\], unexpected names \['x'\]"):
        model.load_state_dict({"0.bias": np.zeros(3), "x": 0})
    with pytest.raises(ValueError, match=r"2.1.weight of shape \(2, 3\), got \(3,\)"):
        model.load_state_dict({"0.bias": np.zeros(3), "2.1.weight": np.zeros(3)}, strict=False)
    assert model[0].bias.all()
    assert not model.load_state_dict({"0.bias": [0, 0, 0]}, strict=False)[0].bias.any()


def test_version_1_of_the_format_stays_readable():
    saved = pylayers.load(RECORDED / "format-1.safetensors")
    model, x = saved["model"], saved["input"]
    assert_close(model.forward(x), saved["output"], 1e-5)
    weights, gradients = model.training().getParameters()
    model.backward(x, np.cos(model.forward(x)))
    assert_close(saved["optimizer"].step(weights, gradients), saved["weights after a step"], 1e-4)
    assert saved["plain"] == {1: (b"\xff", float("inf")), "none": [None, True]}
