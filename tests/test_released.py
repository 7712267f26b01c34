"""The two promises: a program for a released API keeps working, and what it saved or pickled still opens.

released/README.md describes the archives.
"""

import functools
import importlib
import inspect
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, copied

import pylayers
from pylayers import nn, optim

pytest.importorskip("numpy._core", reason="NumPy 1.26.0 cannot read the pickles of NumPy 2")

TOLERANCE = 1e-4  # the archives come from one processor, and from kernels that may have summed in another order
PLAIN_DEFAULTS = (type(None), bool, int, float, str, tuple)  # the archives have "?" for any other


class Release:
    def __init__(self, path):
        self.name = path.stem
        with zipfile.ZipFile(path) as archive:
            self.files = {name: archive.read(name) for name in archive.namelist()}
        self.expected = pickle.loads(self.files["expected.pickle"])
        self.pickles = pickle.loads(self.files["layers.pickle"])

    def extract(self, name, folder):
        path = folder / name
        path.write_bytes(self.files[name])
        return path


RELEASES = [Release(path) for path in sorted(Path(__file__).with_name("released").glob("*.zip"))]
for_releases = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def for_entries(kind):
    entries = [
        pytest.param(release, name, id=f"{release.name}-{name}")
        for release in RELEASES
        for name in release.expected[kind]
    ]
    return pytest.mark.parametrize(("release", "name"), entries)


@pytest.fixture(scope="module", params=["saved", "pickled"])
def reopen(request, tmp_path_factory):
    """A function from a release and a name to the object that it stored under that name."""
    if request.param == "pickled":
        return lambda release, name: pickle.loads(release.pickles[name])
    saved = {
        release: pylayers.load(release.extract("layers.safetensors", tmp_path_factory.mktemp(release.name)))
        for release in RELEASES
    }
    return lambda release, name: saved[release][name]


def breaks_in(function, before):
    """Why a call that suited the parameters `before` might not suit `function`."""
    now = dict(inspect.signature(function).parameters)
    positional = [name for name, parameter in now.items() if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    for position, (name, kind, default) in enumerate(before):
        if kind.startswith("VAR"):
            continue
        if (parameter := now.pop(name, None)) is None:
            yield f"{name} is gone"
            continue
        if kind != "KEYWORD_ONLY" and positional[position : position + 1] != [name]:
            yield f"{name} has moved"
        default_now = repr(parameter.default) if isinstance(parameter.default, PLAIN_DEFAULTS) else "?"
        if default != "required" and (parameter.default is parameter.empty or default_now != default):
            yield f"{name} was {default} by default"
    for name, parameter in now.items():
        if parameter.default is parameter.empty and not parameter.kind.name.startswith("VAR"):
            yield f"{name} must now be given"


@for_releases
def test_released_calls_still_fit(release):
    pytest.importorskip("sklearn")
    breaks = []
    for name, before in json.loads(release.files["api.json"]).items():
        module, path = name.split(":")
        value = functools.reduce(getattr, path.split("."), importlib.import_module(module))
        if before is not None:
            breaks += [
                f"{name}: {why}" for why in breaks_in(value.__init__ if inspect.isclass(value) else value, before)
            ]
    assert breaks == []


@for_entries("layers")
def test_layers_and_criteria_give_their_results(release, name, reopen):
    arguments, want = pickle.loads(pickle.dumps(release.expected["layers"][name]))
    layer = reopen(release, name)
    if isinstance(layer, nn.Criterion):
        got = [layer.forward(*arguments), layer.backward(*arguments)]
    else:
        y = copied(layer.forward(*arguments))
        got = [y, layer.backward(*arguments, copied(y)), layer.parameters()]
    if isinstance(layer, nn.NormalizeScale):
        # Along its own output, the input's gradient is 0. The release recorded the rounding of terms near 400 that
        # cancel, and that differs without fused multiply-adds.
        assert_close(got[1], want[1], 10 * TOLERANCE)
        got, want = got[::2], want[::2]
    assert_close(got, want, TOLERANCE)


@for_entries("optimizers")
def test_optimizers_go_on_from_their_state(release, name, reopen):
    optimizer, x = reopen(release, name)
    for _ in range(2):
        optimizer.optimize(lambda x: (np.cosh(x).sum(), np.sinh(x)), x)
    assert_close(x, release.expected["optimizers"][name], TOLERANCE)


@for_releases
def test_a_predictor_and_a_classifier_unpickle(release):
    pytest.importorskip("sklearn")
    x, *want = release.expected["objects"]
    predictor, classifier = (pickle.loads(release.pickles[name]) for name in ("predictor", "classifier"))
    assert_close([predictor(x), classifier.predict_proba(x)], want, TOLERANCE)


@for_releases
def test_a_checkpoint_resumes(release, tmp_path):
    x = np.cos(np.arange(90 * 6, dtype=np.float32).reshape(90, 6) ** 1.5)
    model = nn.Sequential(nn.Linear(6, 9), nn.BatchNormalization(9), nn.ELU(), nn.Dropout(0.2), nn.Linear(9, 3))
    pylayers.fit(
        model,
        nn.CrossEntropyCriterion(zeroBased=True),
        x,
        x[:, :3].argmax(1),
        method=optim.SGD(0.05, momentum=0.9),
        epochs=4,
        batch_size=16,
        seed=5,
        validation=0.2,
        schedule=optim.LinearWarmup(4),
        checkpoint=release.extract("checkpoint.safetensors", tmp_path),
    )
    assert_close(list(model.state_dict().values()), release.expected["resumed"], TOLERANCE)
