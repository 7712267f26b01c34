"""The shapes and FLOPs in a model's summary."""

import numpy as np
import pytest
from catalogue import LAYERS
from support import copied, leaves, sample, tree_map

import pylayers
from pylayers import nn


def test_the_table():
    first = nn.Linear(3, 3)
    body = nn.Sequential(first, nn.Tanh(), first.clone("weight", "bias"), nn.Linear(3, 3).freeze())
    summary = nn.Sequential(nn.View(-1, 3), body).summary((10, 1, 3))
    assert summary.totals == {"parameters": 24, "trainable": 12, "flops": 3 * 180 + 30}
    assert summary.splitlines()[4].split() == ["[0]", "Linear(3,", "3)", "(10,", "3)", "12", "180"]
    assert nn.CAddTable().summary([(2, 3), (3,)]).rows[0]["output"] == (2, 3)


def is_rearrangement(x, y):
    given = np.concatenate([np.ravel(leaf) for leaf in leaves(x)])
    return all(np.isin(leaf, [*given, 0]).all() for leaf in leaves(y))


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case.name)
def test_every_layer_has_its_shape_and_its_arithmetic_counts(case, rng):
    module, x = case.make().evaluate(), sample(case.input, rng, np.float32)
    summary, y = module.summary(x), module.forward(copied(x))
    assert summary.rows[0]["output"] == tree_map(np.shape, y)
    only_moves = case.name in {"Constant", "OneHot", "LookupTable", "Padding"} or is_rearrangement(x, y)
    assert summary.totals["flops"] > 0 or only_moves


N, T, D, H = 3, 50, 64, 96  # batch, steps, features and hidden units
ATTENTION = 4 * N * T * D * D + 2 * N * T * T * D  # four projections, the scores and the weighted values


@pytest.mark.parametrize(
    ("make", "shape", "multiply_adds"),
    [
        (lambda: nn.Linear(D, H), (N, T, D), N * T * D * H),
        (lambda: nn.WeightNorm(nn.Linear(D, H)), (N * T, D), N * T * D * H),
        (lambda: nn.TimeDistributed(nn.Linear(D, H)), (N, T, D), N * T * D * H),
        (lambda: nn.MapTable(nn.Linear(D, H)), [(T, D)] * N, N * T * D * H),
        (lambda: nn.Bilinear(D, T, H), [(N, D), (N, T)], N * H * D * T),
        (lambda: nn.MM(False, True), [(N, T, D), (N, H, D)], N * T * H * D),
        (lambda: nn.FeedForwardNetwork(D, H), (N, T, D), 2 * N * T * D * H),
        (lambda: nn.SpatialConvolution(D, H, 3, 3, 2, 2, 1, 1, 2), (N, D, 8, 8), N * H * 4 * 4 * D // 2 * 9),
        (lambda: nn.SpatialFullConvolution(D, H, 3, 3, 2, 2), (N, D, 8, 8), N * D * 8 * 8 * H * 9),
        (lambda: nn.SpatialSeparableConvolution(D, H, 2, 3, 3), (N, D, 8, 8), N * 6 * 6 * 2 * D * (9 + H)),
        (lambda: nn.TemporalConvolution(D, H, 5), (N, T, D), N * (T - 4) * H * D * 5),
        (lambda: nn.VolumetricConvolution(D, H, 2, 2, 2), (N, D, 3, 3, 3), N * 8 * H * D * 8),
        (lambda: nn.Recurrent().add(nn.RnnCell(D, H)), (N, T, D), N * T * H * (D + H)),
        (lambda: nn.Recurrent().add(nn.GRU(D, H)), (N, T, D), 3 * N * T * H * (D + H)),
        (lambda: nn.Recurrent().add(nn.LSTM(D, H)), (N, T, D), 4 * N * T * H * (D + H)),
        (lambda: nn.BiRecurrent().add(nn.LSTM(D, H)), (N, T, D), 8 * N * T * H * (D + H)),
        (lambda: nn.Attention(D, 4), [(N, T, D)] * 2, ATTENTION),
        (lambda: nn.TransformerEncoderLayer(D, 4, H), (N, T, D), ATTENTION + 2 * N * T * D * H),
    ],
)
def test_flops_are_those_of_the_formula(make, shape, multiply_adds):
    """Activations and the like add a few in a hundred."""
    assert 2 * multiply_adds <= make().summary(shape).totals["flops"] <= 2.06 * multiply_adds


def test_built_in_layers_are_not_run():
    model = nn.Sequential(nn.Linear(1, 100_000), nn.Replicate(100_000), nn.Tanh())
    assert model.summary((1000, 1)).rows[-1]["flops"] == 10**13


class Holder(nn.Module):
    """Calls its layers in each way that it can, and the `Sequential` that holds two of them never."""

    def __init__(self):
        self.fc, self.steps = nn.Linear(4, 5), nn.Sequential(nn.Linear(5, 5), nn.Tanh())

    def updateOutput(self, input):
        x = self.fc.updateOutput(input)
        for _ in range(2):
            x = self.steps[1](self.steps[0].forward(x))
        return x


def test_layers_in_attributes_are_listed_counted_and_drawn():
    model = nn.Sequential(Holder(), nn.ReLU().setName("last"))
    summary = model.summary((10, 4))
    assert [(row["layer"].strip(), row["parameters"], row["flops"]) for row in summary.rows[1:]] == [
        ("[0] Holder()", 0, 0),
        ("fc: Linear(4, 5)", 25, 400),
        ("steps: Sequential", 0, 0),
        ("[0] Linear(5, 5)", 30, 2 * 500),
        ("[1] Tanh()", 0, 2 * 50),
        ("[1] last: ReLU()", 0, 50),
    ]
    assert pylayers.profile(model, np.ones((10, 4)), backward=False).totals["flops"] == summary.totals["flops"]
    assert "fc: Linear(4, 5)" in model.to_dot()


def test_a_subclass_with_its_own_pass_counts_as_its_base():
    class Clipped(nn.Linear):
        def updateOutput(self, input):
            return super().updateOutput(input).clip(0, 1)

    assert Clipped(4, 5).summary((10, 4)).totals["flops"] == 400


def test_a_pass_that_was_assigned_stays():
    class Twice(nn.Sequential):
        def updateOutput(self, input):
            return super().updateOutput(super().updateOutput(input))

    model = Twice(nn.Identity())
    model[0].forward = lambda x: x[1:]
    assert model.summary((5, 2)).rows[0]["output"] == (3, 2)
