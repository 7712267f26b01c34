"""fit, predict and score in one process, and checkpoints."""

import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_close, copied, tree_map

import pylayers
from pylayers import nn, optim
from pylayers._runtime.random import generator

X = np.random.default_rng(0).standard_normal((50, 4)).astype(np.float32)
Y = X[:, :3].argmax(1)


def network(noisy=False):
    pylayers.manual_seed(1)
    middle = [nn.BatchNormalization(8), nn.Dropout(0.2)] if noisy else []
    return nn.Sequential(nn.Linear(4, 8), *middle, nn.Tanh(), nn.Linear(8, 3))


def entropy(**options):
    return nn.CrossEntropyCriterion(zeroBased=True, **options)


def trained(model=None, x=X, y=Y, **options):
    """The final state and the history."""
    model = model or network()
    history = pylayers.fit(model, entropy(), x, y, **{"epochs": 3, "batch_size": 16, "seed": 0} | options)
    return list(model.state_dict().values()), history


def test_it_is_the_hand_written_loop():
    model, loss, sgd, schedule = network(), entropy(), optim.SGD(0.5, momentum=0.9), optim.CosineDecay(10)
    weights, gradients = model.getParameters()
    totals = np.zeros((3, 2))
    for step in range(12):
        x, y = X[step % 4 * 16 :][:16], Y[step % 4 * 16 :][:16]
        scores = model.zeroGradParameters().forward(x)
        totals[step // 4] += loss.forward(scores, y) * len(x), (scores.argmax(1) == y).sum()
        model.backward(x, loss.backward(scores, y))
        optim.clip_by_value(gradients, 0.1)
        optim.clip_by_norm(gradients, 0.3)
        sgd.rateFactor = schedule(step)
        sgd.step(weights, gradients)
    options = {"schedule": schedule, "clip_norm": 0.3, "clip_value": 0.1, "shuffle": False}
    state, history = trained(method=optim.SGD(0.5, momentum=0.9), **options)
    assert_close(state, model.parameters()[0], 0)
    assert_close([history["loss"], history["accuracy"]], (totals.T / 50).tolist(), 1e-12)
    assert (history.epochs, history.steps, history.stopped_early) == (3, 12, False)


class Recorder(nn.Identity):
    def updateOutput(self, input):
        self.seen[self.train] += input[:, 0].tolist()
        return super().updateOutput(input)


def test_each_sample_comes_once_an_epoch_and_held_out_ones_never():
    recorder = Recorder()
    recorder.seen = {True: [], False: []}
    trained(nn.Sequential(recorder, network()), validation=0.2, epochs=2)
    (first, second), held_out = np.reshape(recorder.seen[True], (2, 40)).tolist(), recorder.seen[False][:10]
    assert first != second and sorted(first) == sorted(second)
    assert sorted(first + held_out) == sorted(X[:, 0])


def test_seeds():
    model = network(noisy=True)
    before = generator().bit_generator.state
    state, _ = trained(model)
    assert generator().bit_generator.state == before
    assert_close(trained(network(noisy=True))[0], state, 0)
    assert not np.array_equal(trained(network(noisy=True), seed=1)[0][0], state[0])
    assert_close(trained(network(noisy=True), seed=None)[0], trained(network(noisy=True), seed=None)[0], 0)


def test_kinds_of_data_agree():
    want, _ = trained(shuffle=False)
    pairs = [(X[start : start + 16], Y[start : start + 16]) for start in range(0, 50, 16)]
    for data in (
        {"x": X.tolist(), "y": Y.tolist()},
        {"x": np.asfortranarray(X, float), "y": Y[:, None].astype(np.uint8)},
        {"x": None, "y": None, "batches": pairs, "validation": pairs},
        {"x": None, "y": None, "batches": lambda epoch: iter(pairs)},
        {"model": nn.Sequential(nn.CAddTable(), network()), "x": (X / 2, X / 2)},
    ):
        assert_close(trained(shuffle=False, **data)[0], want, 0)


def test_a_memory_map_is_never_read_whole(tmp_path):
    x = np.memmap(tmp_path / "x", np.uint8, "w+", shape=(8000, 2000))
    trained()  # the imports
    tracemalloc.start()
    for data in x, x[:, :1000]:
        model = nn.Linear(data.shape[1], 3)
        trained(model, data, np.zeros(8000), epochs=1, batch_size=200, validation=0.1)
        pylayers.predict(model, data, batch_size=200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3


@pytest.mark.parametrize("base", [0, 1])
def test_score(base, rng):
    scores, labels = rng.integers(0, 4, (300, 6)).astype(float), rng.integers(0, 6, 300)
    ranks = (np.argsort(-scores, kind="stable") == labels[:, None]).argmax(1)[20:]
    labels = np.where(np.arange(300) < 20, -100, labels + base)
    loss = nn.CrossEntropyCriterion(rng.random(6), zeroBased=not base)

    def mean(output, target):
        return output.mean()

    found = pylayers.score(nn.Identity(), loss, scores, labels, batch_size=7, metrics=["accuracy", "top3", mean])
    want = {"loss": loss(scores, labels), "accuracy": np.mean(ranks < 1), "top3": np.mean(ranks < 3)}
    assert found == pytest.approx(want | {"mean": scores.mean()})
    summed = nn.MSECriterion(sizeAverage=False)
    assert pylayers.score(nn.Identity(), summed, X, 0 * X, batch_size=7) == pytest.approx({"loss": (X**2).sum() / 50})


def test_one_metric_needs_no_list():
    for metric in "top2", np.vdot:
        found = pylayers.score(nn.Identity(), entropy(), X[:, :1], 0 * Y, metrics=metric)
        assert found == pylayers.score(nn.Identity(), entropy(), X[:, :1], 0 * Y, metrics=[metric])


def test_metrics_of_one_name_are_refused():
    with pytest.raises(ValueError, match="'<lambda>' twice"):
        pylayers.score(nn.Identity(), nn.MSECriterion(), X, X, metrics=[lambda y, t: 1, lambda y, t: 2])


def test_predict_and_modes():
    model = nn.Sequential(network(noisy=True), nn.ConcatTable(nn.Identity(), nn.Tanh()))
    model[0][1].evaluate()
    modes = [module.train for module in model.listModules()]
    assert_close(pylayers.predict(model, X, batch_size=7), model.clone().evaluate().forward(X), 1e-6)
    assert pylayers.predict(model, X[:0])[1].shape == (0, 3)
    trained(model[0], validation=(X, Y))
    assert [module.train for module in model.listModules()] == modes
    x = X.copy()
    pylayers.predict(nn.ReLU(inplace=True), x)
    assert_close(x, X, 0)
    with pytest.raises(ValueError, match="an output for each of 50 samples"):
        pylayers.predict(nn.Sum(1), X)


def test_a_predictor_stands_in_for_its_model():
    model = network(noisy=True)
    predictor = pylayers.Predictor(model)
    assert_close(pylayers.predict(predictor, X, batch_size=7), pylayers.predict(model, X), 1e-5)
    assert pylayers.score(predictor, entropy(), X, Y) == pytest.approx(pylayers.score(model, entropy(), X, Y))


@pytest.mark.parametrize(("samples", "batch_size"), [(1, 2), (3, 1), (3, 2)])
@pytest.mark.parametrize("last", [nn.View(4), nn.Sum(2), nn.ConcatTable(nn.View(2, 2), nn.Identity())], ids=repr)
def test_predict_with_layers_that_drop_a_batch_of_one(last, samples, batch_size):
    want = tree_map(lambda y: y[:samples], last.forward(X))
    assert_close(pylayers.predict(last, X[:samples], batch_size=batch_size), want, 1e-6)


def test_early_stopping_restores_the_best():
    model, wrong = network(), (Y + 1) % 3
    _, history = trained(model, method=optim.Adam(0.05), epochs=50, validation=(X, wrong), patience=3)
    assert history.stopped_early and history.epochs == history.best_epoch + 4
    assert pylayers.score(model, entropy(), X, wrong, batch_size=16)["loss"] == min(history["val_loss"])
    _, history = trained(method=optim.Adam(0.05), epochs=50, monitor="accuracy", patience=5)
    assert history.best_epoch == np.argmax(history["accuracy"]) == history.epochs - 6


def test_callbacks_and_schedules_by_epoch():
    log = []
    watcher = SimpleNamespace(on_step=lambda now: log.append(now.method.rateFactor) or now.step == 9)
    callbacks = [watcher, lambda now: log.append(f"epoch {now.epoch}") or "not True"]
    _, history = trained(callbacks=callbacks, schedule=optim.StepDecay(1, 0.5), schedule_unit="epoch")
    assert log == [*[1] * 4, "epoch 1", *[0.5] * 4, "epoch 2", 0.25]
    assert history.stopped_early and history.epochs == 2


@pytest.mark.parametrize("when", ["on_step", "on_epoch"])
def test_a_callback_that_looks_at_the_model_changes_nothing(when):
    looking = SimpleNamespace(**{when: lambda now: now.model.evaluate().forward(X)})
    assert_close(trained(network(noisy=True), callbacks=looking)[0], trained(network(noisy=True))[0], 0)


@pytest.mark.parametrize("move", [nn.Module.freeze, nn.Module.double, nn.Module.getParameters])
def test_a_callback_that_moves_parameters_is_told_so(move):
    with pytest.raises(ValueError, match="a callback has moved the model's parameters"):
        trained(callbacks=lambda now: move(now.model[0]))


def test_lbfgs():
    model = nn.Linear(4, 1)
    pylayers.fit(model, nn.MSECriterion(), X, X @ [1, 2, 3, 4], method=optim.LBFGS(lineSearch="lswolfe"), batch_size=50)
    assert_close(model.weight[0], np.array([1, 2, 3, 4]), 1e-3)


def test_progress_and_plot(capsys, monkeypatch, tmp_path):
    trained()
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, history = trained(validation=0.2)
    assert "epoch 3/3" in capsys.readouterr().err
    pytest.importorskip("matplotlib").use("agg")
    assert [len(panel.lines) for panel in history.plot(tmp_path / "curves.png").axes] == [2, 2]
    assert (tmp_path / "curves.png").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": Y[1:]}, r"same number of samples in every array, got \[50\] in x and \[49\] in y"),
        ({"x": [X, X[1:]]}, r"got \[50, 49\] in x"),
        ({"x": list(X)}, r"4, \.\.\.\] in x and \[50\] in y; a list of arrays is a table"),
        ({"validation": (X, Y[1:])}, "same number of samples"),
        ({"x": X[:0], "y": Y[:0]}, "at least one sample"),
        ({"batches": []}, "either x and y, or batches"),
        ({"x": None, "y": None, "batches": iter([(X, Y)])}, "spent after one epoch"),
        ({"x": None, "y": None, "batches": []}, "at least one sample in epoch 1"),
        ({"validation": 1.5}, "fraction"),
        ({"validation": X}, "got one array"),
        ({"schedule": optim.CosineDecay}, "a function of the step"),
        ({"schedule": lambda step: np.nan}, "a factor from the schedule"),
        ({"schedule": lambda step: -1}, "a factor from the schedule"),
        ({"clip_norm": "1"}, "to be a number"),
        ({"batch_size": 0}, "batch_size"),
        ({"method": optim.Adam}, "an optimiser"),
        ({"metrics": ["top0"]}, "a metric"),
        ({"monitor": "val_loss"}, "monitor"),
        ({"clip_norm": -1}, "above 0"),
        ({"callbacks": [3]}, "on_epoch"),
        ({"checkpoint": "no/such/folder"}, "folder that exists"),
        ({"comm": 2}, "communicator"),
    ],
)
def test_refusals_come_first(options, message):
    model = network()
    with pytest.raises((TypeError, ValueError), match=message):
        trained(model, **options)
    assert_close(model.parameters()[0], network().parameters()[0], 0)


class Faulty(nn.Module):
    """Gives NaN in one pass, from its sixth step on."""

    def __init__(self, where):
        self.where, self.calls = where, 0

    def updateOutput(self, input):
        self.calls += 1
        return input * (np.nan if self.where == "forward" and self.calls > 5 else 1)

    def updateGradInput(self, input, gradOutput):
        return gradOutput * (np.nan if self.where == "backward" and self.calls > 5 else 1)


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_nan_is_named_and_spoils_nothing(where, tmp_path):
    model, states = network(noisy=True).insert(nn.Sequential(Faulty(where)), 2), []
    watcher = SimpleNamespace(on_step=lambda now: states.append(copied(list(model.state_dict().values()))))
    with pytest.raises(
        FloatingPointError, match=r"NaN.* step 6, in epoch 2: .*Sequential\[1\] > Sequential\[0\] > Fau"
    ):
        trained(model, callbacks=watcher, checkpoint=tmp_path / "run", checkpoint_every=1)
    for state in model.state_dict(), pylayers.load(tmp_path / "run")["model"]:
        assert_close(list(state.values()), states[4], 0)


def test_nan_in_the_data_is_named():
    bad = np.where(X > 2, np.nan, X)
    with pytest.raises(FloatingPointError, match=r"Linear\(4, 8\); the batch's input holds NaN"):
        trained(x=bad)
    with pytest.raises(FloatingPointError, match="comes from the target"):
        pylayers.fit(nn.Linear(4, 4), nn.MSECriterion(), X, bad)


def everything(path=None, **options):
    """A run in which every kind of state matters."""
    schedule = optim.LinearWarmup(3, optim.ReduceOnPlateau(0.5, patience=0, threshold=0.3))
    options = {"epochs": 4, "validation": 0.2, "schedule": schedule, "patience": 9, "min_delta": 0.1} | options
    return trained(network(noisy=True), method=optim.Adam(0.03), checkpoint=path, **options)


@pytest.mark.parametrize("every", [None, 1, 2])
def test_resuming_from_any_step(every, tmp_path):
    want, history = everything()
    for last in range(1, 13, 1 if every == 1 else 4):

        def interrupt(now, last=last):
            if now.step == last:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            everything(tmp_path / str(last), checkpoint_every=every, callbacks=SimpleNamespace(on_step=interrupt))
        got, resumed = everything(tmp_path / str(last))
        assert_close(got, want, 0)
        assert (resumed, vars(resumed)) == (history, vars(history))


def test_a_finished_run_can_be_lengthened_without_its_seed(tmp_path):
    everything(tmp_path / "run", epochs=2)
    assert_close(everything(tmp_path / "run", seed=None)[0], everything()[0], 0)
    with pytest.warns(UserWarning, match="finished after epoch 4"):
        assert_close(everything(tmp_path / "run", seed=None)[0], everything()[0], 0)


def test_resuming_batches(tmp_path):
    data = {"x": None, "y": None, "batches": lambda epoch: ((X[i + epoch :: 5], Y[i + epoch :: 5]) for i in range(5))}
    trained(checkpoint=tmp_path / "run", callbacks=SimpleNamespace(on_step=lambda now: now.step == 7), **data)
    assert_close(trained(checkpoint=tmp_path / "run", **data)[0], trained(**data)[0], 0)


def test_killed_while_writing(tmp_path):
    code = f"""if True:
        import itertools, os, sys
        sys.path[:0] = {[*map(str, Path(__file__).parents[:2]), str(Path(pylayers.__file__).parent.parent)]}
        from test_fit import everything
        calls = itertools.count()
        os.fsync = lambda file: next(calls) == 5 and os.kill(os.getpid(), 9)
        everything({str(tmp_path / "run")!r}, checkpoint_every=1)
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert pylayers.load(tmp_path / "run")["steps"] == 4
    assert_close(everything(tmp_path / "run")[0], everything()[0], 0)


def test_another_runs_checkpoint_is_refused(tmp_path):
    path = tmp_path / "run"
    trained(checkpoint=path)
    changes = (
        {"batch_size": 8},
        {"seed": 1},
        {"method": optim.SGD()},
        {"model": network(True)},
        {"x": X[1:], "y": Y[1:]},
        {"validation": (X, Y)},
        {"metrics": ["top2"]},
        {"monitor": "accuracy"},
        {"patience": 2},
        {"monitor_mode": "max"},
        {"model": network().insert(nn.Dropout(), 3)},
        {"model": nn.Sequential(nn.Linear(4, 8), nn.Sigmoid(), nn.Linear(8, 3))},
    )
    for change in changes:
        with pytest.raises(ValueError, match="was made with"):
            trained(checkpoint=path, **change)
    pylayers.save(network(), path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        trained(checkpoint=path)
