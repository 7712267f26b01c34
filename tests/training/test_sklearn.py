"""The estimators, by scikit-learn's own checks and in its tools."""

import numpy as np
import pytest
from support import assert_close, run_python

from pylayers import nn, optim

pytest.importorskip("sklearn", minversion="1.7")
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from pylayers.sklearn import Classifier, Regressor

X, Y = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versicolor", "virginica"])[Y]


@parametrize_with_checks([Classifier(), Regressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), Classifier(learning_rate=0.01, random_state=0))
    search = GridSearchCV(pipeline, {"classifier__epochs": [1, 50]}, cv=2, n_jobs=2).fit(X, NAMES)
    assert search.best_params_ == {"classifier__epochs": 50} and search.best_score_ > 0.9


def test_importing_the_package_is_enough():
    assert run_python("import pylayers; print(pylayers.sklearn.Regressor(epochs=3))") == "Regressor(epochs=3)"


def test_data_frames():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcd"))
    classifier = Classifier(epochs=1).fit(frame, frame.assign(name=NAMES)["name"].astype("category"))
    assert classifier.classes_.tolist() == sorted(set(NAMES))
    with pytest.raises(ValueError, match="feature names"):
        classifier.predict(frame[list("dcba")])


@pytest.mark.parametrize("last", [nn.Identity, nn.LogSoftMax, nn.SoftMax])
def test_any_model(last):
    model, method = nn.Sequential(nn.View(4), nn.Linear(4, 3), last()), optim.Adam(0.1)
    before, images = model[1].weight.copy(), X.reshape(-1, 2, 2)
    classifier = Classifier(model, method=method, random_state=0).fit(images, NAMES)
    assert classifier.score(images, NAMES) > 0.95 and classifier.predict_proba(images).max() > 0.99
    assert classifier.predict(images[:1]).tolist() == ["setosa"]
    assert np.array_equal(model[1].weight, before) and method.evalCounter == 0
    with pytest.raises(ValueError, match=r"2 outputs for each sample, got shape \(3,\)"):
        classifier.fit(images, Y > 0)


@pytest.mark.parametrize("estimator", [Classifier, Regressor])
@pytest.mark.parametrize("model", ["mlp", lambda *sizes: None, nn.ConcatTable(nn.Linear(4, 3)), nn.Sequential()])
def test_an_unfit_model_is_refused(estimator, model):
    with pytest.raises((TypeError, ValueError), match=r"expected (the )?model"):
        estimator(model).fit(X, Y)


def test_a_function_makes_the_model_from_the_seed():
    first, second = (Regressor(nn.Linear, epochs=1, random_state=3).fit(X, X[:, :2]).model_ for _ in range(2))
    assert first.weight.shape == (2, 4) and np.array_equal(first.weight, second.weight)


def test_weights_move_the_optimum():
    x, y, options = np.zeros((4, 1)), [0, 0, 0, 1], {"learning_rate": 0.03, "epochs": 300, "random_state": 0}
    weighted = Classifier(class_weight={0: 1, 1: 3}, **options).fit(x, y, sample_weight=[1, 1, 0, 2])
    assert_close(weighted.predict_proba(x)[0], np.array([0.25, 0.75]), 1e-3)
    assert_close(Classifier(class_weight="balanced", **options).fit(x, y).predict_proba(x)[0], np.full(2, 0.5), 1e-3)
    assert Regressor(nn.Linear, **options).fit(x, y, [1, 1, 0, 6]).predict(x)[0] == pytest.approx(0.75, abs=1e-3)


def test_targets_of_any_scale_and_early_stopping():
    x, y = StandardScaler().fit_transform(X), 1e6 + 1e4 * X[:, 2]
    regressor = Regressor(learning_rate=0.01, epochs=1000, patience=20, random_state=0).fit(x, y)
    assert regressor.score(x, y) > 0.95 and regressor.n_iter_ < 1000


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 0.1, "method": optim.AdamW()},
        {"weight_decay": 0.1, "method": optim.AdamW()},
        {"hidden_layer_sizes": (5, 5), "model": nn.Linear},
        {"validation_fraction": 0.3},
    ],
)
def test_an_option_without_effect_warns(options):
    with pytest.warns(UserWarning, match=f"{next(iter(options))}=.* has no effect"):
        Classifier(epochs=1, **options).fit(X, Y)


def test_a_rare_class_is_held_out_too():
    labels = (np.arange(300) < 10).astype(int)
    for seed in range(40):
        assert np.bincount(labels[Classifier()._hold_out(labels, seed)]).tolist() == [29, 1]
    assert "val_loss" in Classifier(patience=5, epochs=1, class_weight="balanced").fit(X, Y).history_


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_targets_with_a_large_offset(dtype):
    x = np.random.default_rng(0).integers(-5, 6, (200, 1)).astype(dtype)
    y = 1.7e9 + 10 * x[:, 0].astype(float)
    assert Regressor(random_state=0).fit(x, y).score(x, y) > 0.99
    with pytest.warns(UserWarning, match="float32 loses digits"):
        Regressor(epochs=1, dtype=np.float32).fit(x, y)
