"""Names of modules: look-up, `state_dict` keys, and their way through files and copies."""

import copy
import pickle

import numpy as np
import pytest

import pylayers
from pylayers import nn


def named_model():
    x = nn.Input("x")
    hidden = nn.Tanh()(nn.Linear(3, 3).setName("mix")(x)).annotate("hidden")
    body = nn.Sequential(nn.Linear(2, 3).setName("fc"), nn.BatchNormalization(3)).setName("body")
    return nn.Sequential(body, nn.Graph(x, nn.Linear(3, 3)(hidden).annotate("last")), nn.Linear(3, 1).setName("head"))


def saved_and_loaded(model, folder):
    pylayers.save(model, folder / "model")
    return pylayers.load(folder / "model")


def test_a_name_finds_its_module_at_any_depth():
    model = named_model()
    assert [model[name] for name in ("body", "fc", "mix", "hidden", "head")] == [
        *(model[0], model[0][0], model[1][0], model[1][1], model[2])
    ]
    assert model[1]["hidden"] is model[1].node("hidden")
    assert (model["fc"].getName(), model[0][1].getName()) == ("fc", "BatchNormalization")
    assert ["fc" in model, "x" in model, model[0] in model, model[0][0] in model] == [True, False, True, False]
    with pytest.raises(KeyError, match="no module is named 'haed'; its names include 'head'"):
        model["haed"]


def test_names_replace_positions_in_keys_listings_and_errors():
    model = named_model()
    weights = [key for key in model.state_dict() if key.endswith("weight")]
    assert weights == ["body.fc.weight", "body.1.weight", "1.mix.weight", "1.2.weight", "head.weight"]
    assert repr(model).splitlines()[1:3] == ["  [0] body: Sequential", "    [0] fc: Linear(2, 3)"]
    with pytest.raises(ValueError, match=r"^Sequential\['body'\] > Sequential\['fc'\] > Linear\(2, 3\): expected"):
        model.forward(np.ones((4, 5)))


@pytest.mark.parametrize("how", ["clone", "pickle", "copy", "file"])
def test_names_are_kept(how, tmp_path):
    model = named_model()
    model["fc"]
    twin = {
        "clone": model.clone,
        "pickle": lambda: pickle.loads(pickle.dumps(model)),
        "copy": lambda: copy.copy(model),
        "file": lambda: saved_and_loaded(model, tmp_path),
    }[how]()
    assert (repr(twin), list(twin.state_dict())) == (repr(model), list(model.state_dict()))
    assert twin["fc"] is twin[0][0]


@pytest.mark.parametrize("names", [("a", "a", "b"), ("1", None, None), ("1", "a", "a"), ("a.0", "a", "2")])
def test_no_two_arrays_get_one_key(names, tmp_path):
    def make():
        layers = [nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2)), nn.Linear(2, 2)]
        return nn.Sequential(*(x if name is None else x.setName(name) for x, name in zip(layers, names, strict=True)))

    model = make()
    for twin in make().load_state_dict(model.state_dict()), saved_and_loaded(model, tmp_path):
        np.testing.assert_array_equal(twin.getParameters()[0], model.getParameters()[0])


def test_the_least_deep_of_a_name_is_found_and_a_tie_is_refused():
    block = nn.Sequential(nn.Tanh().setName("act"))
    model = nn.Sequential(block, block.clone())
    assert "act" in model
    with pytest.raises(KeyError, match="2 modules are named 'act'"):
        model["act"]
    assert model.add(nn.ELU().setName("act"))["act"] is model[2]


def test_look_up_follows_edits():
    model = named_model()
    fc = model["fc"]
    model[0].insert(nn.Identity(), 1)
    assert model["fc"] is fc
    assert model["fc"].setName("first") is model["first"]
    assert "fc" not in model
    del model["first"]
    assert fc not in model.listModules()


def test_a_replacement_takes_over_the_name():
    model = nn.Sequential(named_model(), nn.TimeDistributed(nn.Tanh().setName("step")))
    weights = model.getParameters()[0]
    for name in "head", "mix", "hidden", "step":
        model[name] = new = nn.Linear(3, 3)
        assert model[name] is new
    assert "0.head.weight" in model.state_dict()
    assert not weights.flags.writeable
    for name in "mix", "step":
        with pytest.raises(TypeError, match=r"can be replaced, but not (added or )?removed"):
            del model[name]


@pytest.mark.parametrize("name", ["", None, 3, b"fc"])
def test_a_name_is_a_string(name):
    with pytest.raises((TypeError, ValueError), match=r"Tanh\(\): expected a name"):
        nn.Tanh().setName(name)
