"""The estimators, by scikit-learn's own checks and in its tools."""

import numpy as np
import pytest
from support import assert_close, run_python

from pylayers import nn, optim

pytest.importorskip("sklearn", minversion="1.7")
from scipy import sparse
from sklearn.base import clone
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


def test_searching_over_the_options_of_the_optimiser_and_the_criterion():
    method = optim.SGD(1e-9, momentum=0.9)
    classifier = Classifier(method=method, criterion=nn.FocalCriterion(), epochs=20, random_state=0)
    grid = {"classifier__method__learningRate": [1e-9, 0.3], "classifier__criterion__gamma": [1]}
    search = GridSearchCV(make_pipeline(StandardScaler(), classifier), grid, cv=2).fit(X, NAMES)
    best = clone(search.best_estimator_[-1]).get_params()
    assert [best["method__learningRate"], best["method__momentum"], best["criterion__gamma"]] == [0.3, 0.9, 1]
    assert classifier.set_params(method__momentum=0).method.momentum == 0 and method.momentum == 0.9
    assert Classifier().set_params(method__beta1=0.5, method=optim.Adam()).method.beta1 == 0.5
    for estimator, message in (classifier, "learningRate"), (Classifier(), "give the estimator a method"):
        with pytest.raises(ValueError, match=message):
            estimator.set_params(method__lr=1)


@pytest.mark.parametrize("labels", [NAMES, NAMES == "virginica"], ids=["three", "two"])
@pytest.mark.parametrize(
    "criterion",
    [
        nn.CrossEntropyCriterion(labelSmoothing=0.1),
        nn.ClassNLLCriterion(zeroBased=True),
        nn.MultiMarginCriterion(),
        nn.BCEWithLogitsCriterion(posWeight=2),
        nn.BCECriterion(),
        nn.MarginCriterion(),
    ],
    ids=repr,
)
def test_a_classifiers_criterion(criterion, labels):
    x, options = StandardScaler().fit_transform(X), {"learning_rate": 0.03, "epochs": 30, "random_state": 0}
    classifier = Classifier(criterion=criterion, class_weight="balanced", **options).fit(x, labels)
    chances = classifier.predict_proba(x)
    assert classifier.score(x, labels) > 0.9 and np.allclose(chances.sum(1), 1)
    assert np.array_equal(classifier.classes_[chances.argmax(1)], classifier.predict(x))


def test_a_regressors_criterion_sees_the_targets_in_their_own_units():
    x, y, options = np.zeros((101, 1)), 5000 + 10 * np.arange(101), {"learning_rate": 0.01, "epochs": 400}
    regressor = Regressor(criterion=nn.QuantileCriterion(0.9), **options).fit(x, y)
    assert regressor.predict(x)[0] == pytest.approx(5900, abs=20)
    assert regressor.loss_curve_[-1] == pytest.approx(nn.QuantileCriterion(0.9)(np.full(101, 5900.0), y), rel=0.01)


def test_a_matrix_of_labels():
    x = StandardScaler().fit_transform(X)
    labels, options = (x[:, :3] > 0).astype(int), {"learning_rate": 0.03, "epochs": 50, "random_state": 0}
    classifier = Classifier(**options).fit(x, labels)
    assert classifier.score(x, labels) > 0.9
    assert np.array_equal(classifier.predict_proba(x) > 0.5, classifier.predict(x))
    assert_close(Classifier(**options).fit(x, sparse.csr_matrix(labels)).predict(x), classifier.predict(x), 0)
    with_sigmoid = Classifier(nn.Sequential(nn.Linear(4, 3), nn.Sigmoid()), patience=9, **options).fit(x, labels)
    assert_close(with_sigmoid.predict_proba(x), with_sigmoid.model_(x), 1e-6)
    with pytest.raises(ValueError, match="yes-or-no criterion"):
        Classifier(criterion=nn.CrossEntropyCriterion()).fit(x, labels)


@pytest.mark.parametrize("estimator", [Classifier, Regressor])
def test_sparse_features_give_the_model_of_dense_ones(estimator):
    x, options = np.where(X > 3, X, 0), {"epochs": 3, "patience": 2, "random_state": 0}
    want, got = (estimator(**options).fit(data, Y, Y + np.arange(150) % 2) for data in (x, sparse.coo_matrix(x)))
    assert_close(got.model_.parameters()[0], want.model_.parameters()[0], 0)
    assert_close(got.predict(sparse.csc_array(x)), want.predict(x), 0)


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
