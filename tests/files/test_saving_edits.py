"""Whatever `save` accepts loads equal, and the rest is refused with the old file left whole."""

import collections
import contextlib
import enum
import json
import os
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from catalogue import CRITERIA, LAYERS
from safetensors import safe_open
from support import assert_close, copied, sample, tree_map

import pylayers
from pylayers import nn, optim


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def round_trip(value, path, classes=None):
    pylayers.save(value, path)
    return pylayers.load(path, classes)


def version_of(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["pylayers"])["version"]


def change_setting(module, rng):
    settings = {k: v for k, v in vars(module).items() if k[0] != "_" and type(v) in (bool, int, float)}
    if settings:
        name = rng.choice(sorted(settings))
        old = settings[name]
        setattr(module, name, not old if type(old) is bool else old + 1 if type(old) is int else old / 2)


def replace_parameter(module, rng):
    for name in rng.permutation([*module.parameterNames, *module.bufferNames])[:1]:
        if (old := getattr(module, name)) is not None:
            choices = [None, np.asfortranarray(old + 1), (old + 1).astype("f4"), np.ones((2, *old.shape))]
            setattr(module, name, choices[rng.integers(len(choices))])


def replace_child(module, rng):
    if module.modules:
        old = module.modules[rng.integers(len(module.modules))]
        new = [nn.Identity(), nn.Sequential(old, nn.Tanh()), old.clone().reset()][rng.integers(3)]
        module.replace(lambda inner: new if inner is old else inner)


def prune_or_insert(module, rng):
    if isinstance(module, nn.Container):
        module.remove() if rng.integers(2) else module.insert(nn.Tanh(), 1)


def call_a_method(module, rng):
    names = ["freeze", "evaluate", "float", "getParameters", "clearState", "noBias", "ceil", "setCountExcludePad"]
    getattr(module, rng.choice([name for name in names if hasattr(module, name)]))()


EDITS = [change_setting, replace_parameter, replace_child, prune_or_insert, call_a_method]


def outcome(module, x):
    """Both passes, or else the kind of error with which a senseless edit ends."""
    pylayers.manual_seed(3)
    try:
        y = copied(module.zeroGradParameters().forward(x := copied(x)))
        return [y, copied(module.backward(x, tree_map(np.ones_like, y))), copied(module.parameters()[1])]
    except Exception as error:
        return type(error)


# Unpooling needs the model around it.
@pytest.mark.parametrize("case", [case for case in LAYERS if "Unpooling" not in case.name], ids=lambda case: case.name)
def test_an_edited_model_loads_equal_or_is_refused(case, path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # for speed
    pylayers.set_default_dtype(np.float64)
    for seed in range(4):
        rng = np.random.default_rng([seed, *case.name.encode()])
        model, x = case.make(), sample(case.input, rng)
        for _ in range(3):
            modules = model.listModules()
            with contextlib.suppress(ValueError, TypeError):
                EDITS[rng.integers(len(EDITS))](modules[rng.integers(len(modules))], rng)
        path.write_bytes(b"old")
        try:
            pylayers.save(model, path)
        except (ValueError, TypeError):
            assert path.read_bytes() == b"old" and isinstance(outcome(model, x), type)
            continue
        again = pylayers.load(path)
        np.testing.assert_equal(again.state_dict(), model.state_dict())
        np.testing.assert_equal(outcome(again, x), outcome(model, x))


def spoil(value):
    """Change every list and array in `value`, as a caller that reuses them would."""
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ():
        spoil(item)
    if isinstance(value, list):
        value.append(7)
    elif isinstance(value, np.ndarray):
        value += 1


@pytest.mark.parametrize("case", [*LAYERS, *CRITERIA], ids=lambda case: case.name)
def test_recorded_arguments_are_not_the_callers(case):
    made = case.make()
    args, kwargs = pickle.loads(pickle.dumps(made._arguments))
    twin = type(made).__new__(type(made), *args, **kwargs)
    before = repr(twin._arguments)
    spoil([args, kwargs])
    assert repr(twin._arguments) == before


def test_arguments_that_change_after_the_call(path):
    size, weights, decays = [16, 1, 1], np.array([1.0, 2]), np.ones(3)
    made = [nn.CMul(size), nn.ClassNLLCriterion(weights), optim.SGD(weightDecays=decays)]
    size[0], weights[0], decays[0] = 32, np.nan, -1
    layer, criterion, optimizer = round_trip(made, path)
    assert_close(layer.weight, made[0].weight, 0)
    assert_close([criterion.weights, optimizer.weightDecays], [made[1].weights, made[2].weightDecays], 0)


class Stack(nn.Sequential):
    def __init__(self, sizes, notes=None):
        super().__init__(*(nn.Linear(size, size) for size in sizes))
        self.sizes, self._notes, self.summary = sizes, notes, "hides a method"


def test_a_users_object_keeps_what_it_holds_privately(path):
    sizes, notes = [2], {}
    model = Stack(sizes, notes)
    sizes[0], notes["a"] = "spoilt", 1
    again = round_trip(model, path, [Stack])
    assert (again.sizes, again._notes, again.summary) == (["spoilt"], {"a": 1}, "hides a method")


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.FeedForwardNetwork(512, 2048, 1),
        lambda: nn.Highway(1024),
        lambda: nn.TransformerEncoderLayer(512, 4, 2048),
        lambda: Stack([2000]),
    ],
)
def test_a_block_that_was_pruned_to_almost_nothing(make, path):
    model = make().replace(lambda module: nn.Linear(2, 2) if type(module) is nn.Linear else module)
    np.testing.assert_equal(round_trip(model, path, [Stack]).state_dict(), model.state_dict())
    assert version_of(path) == 1


def test_places_that_read_the_same(path):
    u, v, w = np.arange(3.0).reshape(3, 1)
    values = {"a.b#2": u, "a.b": v, "a": {"b": w}, "__metadata__": u + 5, "": u + 6, "array": u + 7}
    assert round_trip(values, path) == values and version_of(path) == 1


@pytest.mark.parametrize(
    "make", [lambda: bytes(51_000_000), lambda: "é" * 2**21, lambda: "\ud83d" + "\ude00", lambda: {-(7**6000): 7**6000}]
)
def test_values_that_json_cannot_hold(make, path):
    is_equal = round_trip([make()], path) == [make()]
    assert is_equal and version_of(path) == 2


Point = collections.namedtuple("Point", "x y")
Mode = enum.IntEnum("Mode", "A B")


def test_subclasses_of_plain_types(path):
    values = [Point(1, 2), Mode.B, collections.OrderedDict(b=1, a=2), collections.Counter("aab")]
    again = round_trip(values, path)
    assert again == values and type(again[2]) is collections.OrderedDict and version_of(path) == 1
    with pytest.warns(UserWarning, match="will load as a plain value"):
        again = round_trip(Stack([], values), path, [Stack, Point, Mode])._notes
    assert again == values and again[0].y == 2 and again[1] is Mode.B
    assert pylayers.load(path, [Stack])._notes == values


def nested(depth):
    model = nn.Identity()
    for _ in range(depth):
        model = nn.Sequential(model)
    return model


def with_attribute(name, value):
    setattr(module := nn.Tanh(), name, value)
    return module


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: np.ma.masked_less([1.0, 2], 2), "masked array"),
        (lambda: np.datetime64(1, "ns"), "datetime64"),
        (lambda: np.dtype("U5"), "DType"),
        (lambda: nested(100), "100 levels"),
        (lambda: nested(400), "100 levels"),
        (lambda: with_attribute("forward", 1), "would not load: 'forward' is not a setting"),
        (lambda: [Stack([]), type("Stack", (nn.Module,), {"__module__": "other"})()], "two different classes"),
    ],
)
def test_what_would_not_come_back_is_refused(make, message, path):
    pylayers.save("old", path)
    with pytest.raises((TypeError, ValueError), match=message):
        pylayers.save(make(), path)
    assert pylayers.load(path) == "old" and list(path.parent.iterdir()) == [path]


def test_saving_runs_no_constructor_of_a_users(path):
    class Noisy(nn.Module):
        def __init__(self):
            warnings.warn("constructed", stacklevel=1)

    with pytest.warns(UserWarning, match="constructed") as seen:
        pylayers.save(nn.TimeDistributed(nn.Sequential(Noisy())), path)
    assert len(seen) == 1


def test_the_owner_stays_and_a_refused_chmod_is_no_failure(path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    pylayers.save(1, path)
    with contextlib.suppress(PermissionError):  # only root may
        os.chown(path, 1234, 1235)
    before = path.stat()
    monkeypatch.setattr(Path, "chmod", refuse)
    assert round_trip(2, path) == 2 and (path.stat().st_uid, path.stat().st_gid) == (before.st_uid, before.st_gid)


def test_bigdls_layers_pickle_under_their_public_module():
    new = pickle.dumps(pylayers.bigdl.CMul(3), 0)
    assert b"cpylayers.bigdl\nCMul" in new and b"_files" not in new
    assert type(pickle.loads(new.replace(b"pylayers.bigdl", b"pylayers._files.bigdl.layers"))) is pylayers.bigdl.CMul


def test_an_argument_that_was_edited_before_the_call(path, rng):
    pooling = nn.SpatialMaxPooling(2, 2, 1, 1)
    pooling.dW = pooling.dH = 2
    model = nn.Sequential(pooling, nn.SpatialMaxUnpooling(pooling), nn.WeightNorm(nn.Linear(4, 3).noBias()))
    x = rng.standard_normal((1, 4, 4))
    np.testing.assert_equal(outcome(round_trip(model, path), x), outcome(model, x))


@pytest.mark.parametrize(
    "wrap",
    [
        nn.TimeDistributed,
        nn.Bottle,
        lambda inner: nn.RnnCell(2, 2, inner),
        lambda inner: nn.MultiRNNCell([nn.GRU(2, 2, activation=inner)]),
        lambda inner: nn.TransformerEncoderLayer(2, 1, 2, activation=inner),
    ],
)
def test_a_child_that_was_replaced_is_left_out(wrap, path):
    model = wrap(Stack([2])).replace(lambda module: nn.Linear(2, 2) if isinstance(module, Stack) else module)
    assert repr(round_trip(model, path)) == repr(model)
