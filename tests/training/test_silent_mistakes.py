"""What could go wrong in training without a sign is either done right, warned of, or refused."""

import numpy as np
import pytest
from support import assert_close
from test_fit import X, Y, entropy, network, trained

import pylayers
from pylayers import nn, optim
from pylayers._training.stopping import mode_of


def mae(output, target):
    return np.abs(output - np.eye(3)[target]).mean()


def test_the_direction_of_a_monitored_figure():
    for name in "val_mae", "RMSE", "top5_error", "brier_score", "val_perplexity", "neg_log_likelihood", "myloss":
        assert mode_of(name) == "min", name
    for name in "val_accuracy", "top5", "roc_auc_score", "val_f1", "neg_mean_squared_error", "d2_pinball_score":
        assert mode_of(name) == "max", name
    options = {"validation": (X, Y), "patience": 3, "epochs": 6}
    _, history = trained(metrics=mae, monitor="val_mae", **options)
    assert history.best_epoch == np.argmin(history["val_mae"])
    assert (
        trained(metrics={"odd": mae}, monitor="val_odd", monitor_mode="min", **options)[1].best_epoch
        == history.best_epoch
    )
    with pytest.warns(UserWarning, match="higher 'val_odd' is better"):
        trained(metrics={"odd": mae}, monitor="val_odd", **options)
    with pytest.warns(UserWarning, match="'val_mae' is NaN"):
        trained(metrics={"mae": lambda output, target: np.nan}, monitor="val_mae", **options)


def test_accuracy_is_that_of_what_the_criterion_sees():
    simplex = nn.ClassSimplexCriterion(3, zeroBased=True)
    assert pylayers.score(nn.Identity(), simplex, simplex.simplex[Y], Y)["accuracy"] == 1
    negated = nn.ModuleCriterion(entropy(), nn.MulConstant(-1))
    assert pylayers.score(nn.Identity(), negated, -X[:, :3], Y)["accuracy"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X + 1}, "training data"),
        ({"y": Y[::-1]}, "training data"),
        ({"validation": (-X, Y)}, "validation data"),
        ({"method": optim.Adam(0.5)}, "learningRate 0.001, and this run has 0.5, but goes on"),
        ({"clip_norm": 1}, "clip_norm"),
        (
            {"model": network(noisy=True).replace(lambda m: nn.Dropout(0.7) if type(m) is nn.Dropout else m)},
            r"Dropout\.p 0\.2",
        ),
    ],
)
def test_resuming_with_other_data_or_options_warns(change, message, tmp_path):
    options = {"checkpoint": tmp_path / "run", "validation": (X, Y)}
    trained(network(noisy=True), epochs=1, **options)
    with pytest.warns(UserWarning, match=message):
        trained(**options | {"model": network(noisy=True)} | change)


def test_an_overflow_in_the_last_update():
    with pytest.raises(FloatingPointError, match="weights hold NaN or an infinity after step 1"):
        pylayers.fit(nn.Linear(4, 4), nn.MSECriterion(), 1e6 * X, X, method=optim.SGD(1e35), batch_size=50)


def test_frames_of_mixed_and_nullable_columns():
    frame = pytest.importorskip("pandas").DataFrame({"a": X[:, 0], "b": X[:, 1] > 0, "c": Y, "d": Y})
    want, _ = trained(x=frame.astype(float))
    for x in frame, frame.convert_dtypes(), frame.astype({"d": "category"}):
        assert_close(trained(x=x, y=frame["c"].astype("Int64"))[0], want, 0)


def test_a_number_in_place_of_a_flag():
    with pytest.warns(UserWarning, match="sizeAverage"):
        nn.SmoothL1Criterion(0.5)
    with pytest.warns(UserWarning, match="nesterov"):
        optim.SGD(0.1, 0, 0, 0.9, 0, 0.5)
