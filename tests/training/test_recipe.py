"""The options of fit that make up a training recipe, each against a plainer way to the same result."""

import csv
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_close, copied
from test_fit import X, Y, entropy, network, trained

import pylayers
from pylayers import data, nn, optim

WEIGHTS = np.random.default_rng(1).random(50) * (np.arange(50) % 7 > 0)


def by_hand(model, methods, steps=3):
    """Full-batch steps, with an optimiser for each parameter."""
    loss = entropy()
    for _ in range(steps):
        model.zeroGradParameters().backward(X, loss.backward(model.forward(X), Y))
        for method, weight, gradient in zip(methods, *model.parameters(), strict=True):
            method.step(weight, gradient)
    return list(model.state_dict().values())


def in_full_batches(model, **options):
    return trained(model, batch_size=50, shuffle=False, **options)[0]


def normed():
    pylayers.manual_seed(1)
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNormalization(8), nn.CAdd(1, 8), nn.Tanh(), nn.Linear(8, 3))


def test_a_parameter_goes_to_the_first_module_that_holds_it():
    model, rates = normed(), []
    method = [(model[1], optim.SGD(0.5)), (model[:3], optim.NAG(0.1)), (model, optim.Adam(0.02))]
    watcher = SimpleNamespace(on_step=lambda now: rates.append([each.rateFactor for _, each in now.method]))
    got = in_full_batches(model, method=method, schedule=lambda step: 0.5, callbacks=watcher)
    each = [(optim.NAG, 0.05)] * 2 + [(optim.SGD, 0.25)] * 2 + [(optim.NAG, 0.05)] + [(optim.Adam, 0.01)] * 2
    assert_close(got, by_hand(normed(), [cls(rate) for cls, rate in each]), 1e-6)
    assert rates == 3 * [3 * [0.5]] and method[2][1].rateFactor == 1


def test_modules_may_share_an_optimiser_or_a_parameter():
    model, adam = network(), optim.Adam()
    assert_close(trained(model, method=[(model[2], adam), (model[0], adam)])[0], trained()[0], 0)
    first = nn.Linear(4, 4)
    model, before = nn.Sequential(first, first.clone("weight")), copied(first.parameters()[0])
    trained(model, method=[(model[1], optim.SGD(0)), (model, optim.SGD(1))])
    assert np.array_equal(first.weight, before[0]) and not np.array_equal(first.bias, before[1])


def test_a_list_of_methods_that_cannot_be_meant():
    model, sgd = network(), optim.SGD()
    for method, message in [
        ([(model[0], sgd)], r"no module in method holds the parameters of Linear\(8, 3\)"),
        ([(network(), sgd), (model, sgd)], "a part of the model"),
        ([(model[0], optim.LBFGS()), (model, sgd)], "the only method"),
        ((model, sgd), r"a list of \(module, optimiser\)"),
        ([], r"a list of \(module, optimiser\)"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            trained(model, method=method)
    with pytest.warns(UserWarning, match=r"method\[1\] gets no parameters"):
        trained(model, method=[(model, sgd), (model[0], optim.Adam())])


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adamax", "Adagrad", "RMSprop", "Adadelta"])
def test_sparing_biases_and_norms_from_decay(name):
    def make(decay):
        return getattr(optim, name)(weightDecay=decay)

    model, method = normed(), make(3)
    got = in_full_batches(model, method=[(model[1], make(3)), (model, method)], decay_biases_and_norms=False)
    assert_close(got, by_hand(normed(), [make(decay) for decay in (3, 0, 0, 0, 0, 3, 0)]), 1e-6)
    assert not method._spared


def test_accumulating_is_a_larger_batch():
    criterion = nn.MultiCriterion().add(entropy(weights=[1, 5, 2])).add(entropy())
    batches = [(X[start : start + 8], Y[start : start + 8]) for start in range(0, 50, 8)]
    shared = {"epochs": 3, "seed": 0, "clip_norm": 0.5, "schedule": optim.OneCycle(), "ema": 0.5}
    for loss in entropy(), criterion:
        for small, large in [
            ({"x": X, "y": Y, "transform": jitter}, {"transform": jitter}),
            ({"batches": batches}, {"shuffle": False}),
        ]:
            one, other = network(), network()
            got = pylayers.fit(one, loss, batch_size=8, accumulate=3, method=optim.SGD(1), **small, **shared)
            want = pylayers.fit(other, loss, X, Y, batch_size=24, method=optim.SGD(1), **large, **shared)
            assert_close([one.parameters()[0], got["loss"]], [other.parameters()[0], want["loss"]], 1e-5)
            assert got.steps == 9


def test_a_repeated_forward_pass_leaves_no_trace():
    """A criterion of several terms makes accumulated batches go forward twice."""
    model, options = network(noisy=True), {"accumulate": 2, "method": optim.SGD(0.5)}
    pylayers.fit(model, nn.MultiCriterion().add(entropy()), X, Y, epochs=3, batch_size=16, seed=0, **options)
    assert_close(list(model.state_dict().values()), trained(network(noisy=True), **options)[0], 1e-5)


def test_accumulating_batches_that_reuse_one_array():
    def refilled(epoch):
        x = np.empty((25, 4), np.float32)
        for rows in slice(25), slice(25, 50):
            x[...] = X[rows]
            yield x, Y[rows]

    assert_close(trained(x=None, y=None, batches=refilled, accumulate=2)[0], in_full_batches(network()), 1e-5)


@pytest.mark.parametrize("options", [{"accumulate": 4, "batch_size": 4}, {"sample_weight": WEIGHTS + 1}])
def test_nan_is_found_in_any_batch_of_a_step(options):
    model = network(noisy=True)
    with pytest.raises(FloatingPointError, match="the batch's input holds NaN"):
        trained(model, x=np.where(np.arange(50)[:, None] == 5, np.nan, X), shuffle=False, **options)
    assert_close(list(model.state_dict().values()), list(network(noisy=True).state_dict().values()), 0)


def test_the_moving_average_is_scored_and_kept():
    def record(now):
        seen.append(copied(list(now.model.state_dict().values())))

    seen, model, options = [], network(noisy=True), {"validation": (X, Y), "method": optim.SGD(0.5)}
    got, history = trained(model, ema=0.8, callbacks=SimpleNamespace(on_step=record), **options)
    want = [np.average(values, 0, 0.8 ** np.arange(12)[::-1]) for values in zip(*seen, strict=True)]
    assert_close(got, [array.astype(np.float32) for array in want], 1e-6)
    assert history["val_loss"][-1] == pylayers.score(model, entropy(), X, Y, batch_size=16)["loss"]
    assert_close(seen[-1], trained(network(noisy=True), **options)[0], 0)  # the steps themselves are unchanged

    wrong = (Y + 1) % 3
    _, history = trained(model := network(), ema=0.8, validation=(X, wrong), patience=2, epochs=9)
    assert pylayers.score(model, entropy(), X, wrong, batch_size=16)["loss"] == min(history["val_loss"])


def test_sample_weights_follow_their_samples():
    of_classes, options = np.array([1, 5, 0.2]), {"epochs": 3, "batch_size": 16, "seed": 0}
    for validation, with_weights in (0.2, 0.2), ((X, Y), (X, Y, of_classes[Y])):
        model = network()
        want = pylayers.fit(model, entropy(weights=of_classes), X, Y, validation=validation, **options)
        state, got = trained(sample_weight=of_classes[Y], validation=with_weights)
        assert_close([state, list(got.values())], [model.parameters()[0], list(want.values())], 1e-5)
    found = pylayers.score(nn.Identity(), nn.AbsCriterion(), X, 0 * X, sample_weight=WEIGHTS, batch_size=1)
    assert found["loss"] == pytest.approx(np.average(abs(X).mean(1), weights=WEIGHTS))


def test_a_batch_without_weight_changes_nothing():
    got, history = trained(x=None, y=None, batches=[(X, Y, np.zeros(50))], method=optim.SGD(1))
    assert_close([got, history["loss"]], [network().parameters()[0], [0.0] * 3], 0)


def jitter(batch, rng):
    x, y = batch
    x += rng.normal(0, 0.1, x.shape)
    return x, y


def test_a_transform_gets_its_own_copy_of_each_training_batch_and_fresh_numbers():
    def spoil(batch, rng):
        draws.append(rng.random())
        batch[0][...] *= 2
        return batch

    want, x = trained(x=4 * X, shuffle=False, validation=(X, Y)), X.copy()
    batches = [(x[start : start + 16], Y[start : start + 16]) for start in range(0, 50, 16)]
    for given in {"x": x}, {"x": None, "y": None, "batches": batches}:
        draws = []
        state, history = trained(transform=[spoil, spoil], shuffle=False, validation=(x, Y), **given)
        assert_close(state, want[0], 0)
        assert history == want[1] and len(set(draws)) == 24 and np.array_equal(x, X)


def test_one_cycle_takes_the_length_of_the_run():
    for unit, length in ("step", 12), ("epoch", 3):
        want = trained(schedule=optim.OneCycle(length), schedule_unit=unit)[0]
        assert_close(trained(schedule=optim.OneCycle(), schedule_unit=unit)[0], want, 0)
    factors = [optim.OneCycle(100)(step) for step in range(101)]
    assert [factors[step] for step in (0, 29, 64, 99, 100)] == pytest.approx([0.04, 1, 0.500002, 4e-6, 4e-6])
    assert optim.OneCycle(1)(0) == 1
    with pytest.warns(UserWarning, match="ends after 3 of the run's 12 steps"):
        trained(schedule=optim.OneCycle(3))


def test_inputs_by_name(tmp_path):
    named, model = {"unused": Y, "x": X}, nn.Sequential(nn.SelectTable("x"), network())
    options = {"validation": 0.2, "accumulate": 2, "epoch_metrics": spread}
    got, history = trained(model, x=named, transform=lambda batch, rng: batch, checkpoint=tmp_path / "run", **options)
    want, plain = trained(**options)
    assert_close([got, pylayers.predict(model, named, batch_size=64)], [want, model[1].forward(X)], 0)
    assert history == plain
    with pytest.raises(ValueError, match="the same number of samples"):
        trained(model, x=named | {"unused": Y[1:]})


def test_the_history_as_csv(tmp_path):
    _, history = trained(validation=0.2, metrics={"a, b": lambda output, target: 1 / 3})
    history.to_csv(tmp_path / "history.csv")
    with open(tmp_path / "history.csv") as file:
        header, *rows = csv.reader(file)
    assert dict(zip(header, np.array(rows, float).T.tolist(), strict=True)) == {"epoch": [1, 2, 3], **history}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accumulate": 0}, "accumulate"),
        ({"ema": 1}, "ema"),
        ({"ema": True}, "ema"),
        ({"sample_weight": WEIGHTS[1:]}, "for each of 50 samples"),
        ({"sample_weight": -WEIGHTS}, "at least 0"),
        ({"sample_weight": WEIGHTS * np.nan}, "finite"),
        ({"sample_weight": 0 * WEIGHTS}, "above 0"),
        ({"sample_weight": WEIGHTS, "x": None, "y": None, "batches": []}, r"\(input, target, weights\)"),
        ({"transform": data.RandomFlip}, r"a function of \(batch, rng\)"),
        ({"transform": lambda image: image}, r"a function of \(batch, rng\)"),
        ({"transform": nn.Dropout()}, r"a function of \(batch, rng\)"),
        ({"transform": lambda x, y: (x, y)}, r"to take \(batch, rng\)"),
        ({"schedule": lambda epoch, rate: rate}, "a function of the step"),
        ({"callbacks": lambda epoch, logs: None}, "one argument"),
        ({"metrics": lambda output, target: output}, r"one number, got an array of shape \(16, 3\)"),
        ({"sample_weight": {0: 1, 1: 5}}, "to weigh classes"),
        ({"transform": lambda batch, rng: batch[0]}, "return a pair"),
        ({"schedule": optim.OneCycle(), "x": None, "y": None, "batches": lambda epoch: []}, "OneCycle needs steps"),
    ],
)
def test_refusals(options, message):
    model = network()
    with pytest.raises((TypeError, ValueError), match=message):
        trained(model, **options)
    assert_close(model.parameters()[0], network().parameters()[0], 0)


def spread(outputs, targets):
    return outputs.std()


def recipe(noisy=True, **options):
    """A run with every option at once. It has three steps in each epoch."""
    model = network(noisy)
    defaults = {
        "method": [(model[-1], optim.SGD(0.3, momentum=0.9, weightDecay=0.1)), (model, optim.AdamW(0.03))],
        "decay_biases_and_norms": False,
        "batch_size": 8,
        "accumulate": 2,
        "sample_weight": WEIGHTS,
        "transform": [jitter, data.Mixup(3, zeroBased=True)],
        "ema": 0.7,
        "schedule": optim.OneCycle(),
        "validation": 0.12,
        "metrics": ["accuracy", "auc", "f1"],
        "epoch_metrics": spread,
    }
    return trained(model, **defaults | options)


@pytest.mark.parametrize("last", [1, 3, 5, 9])
def test_a_recipe_resumes_to_the_same_bits(last, tmp_path):
    want, history = recipe()
    recipe(checkpoint=tmp_path / "run", callbacks=SimpleNamespace(on_step=lambda now: now.step == last))
    got, resumed = recipe(checkpoint=tmp_path / "run")
    assert_close(got, want, 0)
    assert resumed == history
    with pytest.warns(UserWarning, match="finished"):
        assert_close(recipe(checkpoint=tmp_path / "run")[0], want, 0)


def test_a_checkpoint_knows_its_recipe(tmp_path):
    options = {"checkpoint": tmp_path / "run", "callbacks": SimpleNamespace(on_step=lambda now: True)}
    recipe(**options)
    for change in {"accumulate": 1}, {"ema": None}, {"method": optim.SGD()}:
        with pytest.raises(ValueError, match=f"was made with {next(iter(change))}"):
            recipe(**options | change)
    for change, message in [
        ({"ema": 0.5}, "ema 0.7"),
        ({"decay_biases_and_norms": True}, "decay_biases_and_norms"),
        ({"transform": [jitter, data.Mixup(3, 1, zeroBased=True)]}, r"alpha 0\.2"),
        ({"sample_weight": WEIGHTS + 1}, "training data"),
    ]:
        with pytest.warns(UserWarning, match=message):
            recipe(**options | change)
