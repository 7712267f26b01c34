"""Users' own layers and subclasses in a Predictor, an exported file and a summary."""

import collections
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_sessions import exported
from support import assert_close

from pylayers import Predictor, nn


def assert_predicts(model, inputs):
    """Each input twice, since the first call also compiles. Return the steps that run in Python."""
    predictor = Predictor(model)
    for x in inputs:
        for each in predictor, predictor, pickle.loads(pickle.dumps(predictor)):
            assert_close(each(x), model.evaluate().forward(x), 1e-5)
    assert model.summary(x).rows[0]["output"] == model.output.shape
    return [line.split()[1].partition("(")[0] for line in predictor.explain().splitlines() if "[Python]" in line]


def batches(rng, *shape):
    return [rng.standard_normal((batch, *shape), np.float32) for batch in (3, 1, 0, 5)]


class Block(nn.Sequential):
    def __init__(self, origin=None):
        super().__init__(nn.Linear(3, 4), nn.LayerNormalization(4))
        self.first, self.origin = self[0], origin


class Words(nn.LookupTable):
    pass


def test_subclasses_and_dicts_are_compiled(rng, tmp_path):
    words = Words(9, 4)
    branches = nn.Sequential(nn.SelectTable("x"), Block(words)), nn.Sequential(nn.SelectTable("words"), words)
    model = nn.Sequential(nn.ConcatTable(*branches), nn.CAddTable())
    inputs = [{"x": x, "words": rng.integers(1, 10, len(x))} for x in batches(rng, 3)]
    assert assert_predicts(model, inputs) == []
    run = exported(model, inputs[0], tmp_path)
    assert_close(run(list(inputs[-1].values())), model.forward(inputs[-1]), 1e-5)


class Skip(nn.Module):
    """Adds the output of an earlier layer."""

    def __init__(self, source):
        self.source = source

    def updateOutput(self, input):
        return input + self.source.output


@pytest.mark.parametrize("make", [lambda: nn.Linear(4, 4), lambda: nn.Sequential(nn.Linear(4, 4), nn.Tanh())])
def test_a_layer_may_read_the_output_of_another(make, rng):
    source = make()
    model = nn.Sequential(source, nn.Linear(4, 4), nn.ReLU(), Skip(source))
    assert assert_predicts(model, batches(rng, 4)) == [type(source).__name__, "Skip"]
    assert model.summary((10, 4)).totals["flops"] >= 2 * 320


class Tied(nn.Module):
    """Reads a weight that a compiled layer has packed, by way of the layer and as a parameter of its own."""

    def __init__(self, layer):
        self.layer, self.weight = layer, layer.weight.T

    def updateOutput(self, input):
        return input @ (self.weight + self.layer.weight.T).T.copy()


def test_a_layer_may_share_the_weights_of_compiled_ones(rng):
    first, second = nn.Linear(64, 64), nn.Linear(64, 64)
    tied = Tied(first)
    tied.weight = second.weight.T
    assert_predicts(nn.Sequential(first, second, tied, first.clone("weight")), batches(rng, 64))


class Doubling(nn.Module):
    def updateOutput(self, input):
        input *= 2
        return input


class Reusing(nn.Module):
    """Keeps its output's memory, as Torch7's layers do."""

    def updateOutput(self, input):
        return np.add(input, 1, out=self.output if np.shape(self.output) == input.shape else None)


@pytest.mark.parametrize("make", [nn.Tanh, lambda: nn.Linear(4, 4)])
def test_what_a_layer_overwrites_has_been_read_before(make, rng):
    reusing, reader = Reusing(), make()
    for branches in [
        (reader, nn.Sequential(reader, Doubling()), reader),
        (reader, Doubling()),
        (nn.Sequential(reusing, reader), nn.Sequential(nn.Exp(), reusing)),
    ]:
        assert_predicts(nn.Sequential(nn.Abs(), nn.ConcatTable(*branches), nn.CAddTable()), batches(rng, 4))


Moments = collections.namedtuple("Moments", "mean spread")


class Split(nn.Module):
    def updateOutput(self, input):
        return collections.defaultdict(int, moments=Moments(input, 2 * input), note="text")


class Join(nn.Module):
    def updateOutput(self, input):
        return input["moments"].mean * input["moments"].spread + input["missing"] + len(input["note"])


def test_tables_pass_between_layers_with_their_own_types(rng):
    assert_predicts(nn.Sequential(nn.Linear(4, 4), Split(), nn.Sequential(Join()), nn.Tanh()), batches(rng, 4))


@pytest.mark.parametrize("kind", [KeyError, IndexError, ZeroDivisionError, AttributeError, ValueError, RuntimeError])
def test_an_error_of_a_layer_reaches_the_caller_and_leaves_no_trace(kind):
    errors, x = [kind("only once")], np.ones((2, 4))

    class Flaky(nn.Module):
        def updateOutput(self, input):
            if errors:
                raise errors.pop()
            return input

    predictor = Predictor(nn.Sequential(nn.Sequential(nn.Linear(4, 4), Flaky())))
    with pytest.raises(kind, match="only once"):
        predictor(x)
    assert predictor(x).shape == (2, 4) and "[packed]" in predictor.explain()


class Borrowing(nn.Module):
    """Runs another layer of the model, which it knows only through a bound method."""

    def __init__(self, layer):
        super().__init__()
        self.project = layer.forward

    def updateOutput(self, input):
        return self.project(input)


class Aliasing(nn.Module):
    bufferNames = ("table",)

    def __init__(self, layer):
        super().__init__()
        self.table = layer.weight

    def updateOutput(self, input):
        return input @ self.table


@pytest.mark.parametrize("reader", [Borrowing, Aliasing])
def test_a_later_thread_finds_the_packed_weight_that_a_layer_also_reads(reader, rng):
    layer, x = nn.Linear(256, 256), rng.standard_normal((2, 256), np.float32)
    model = nn.Sequential(layer, nn.ReLU(), reader(layer))
    predictor = Predictor(model)
    predictor(x)
    with ThreadPoolExecutor(1) as pool:
        assert_close(pool.submit(predictor, x).result(), model.forward(x), 1e-4)
