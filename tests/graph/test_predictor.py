"""What a Predictor fuses, and what it promises of its results, its memory and its errors."""

import gc
import json
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import LAYOUTS, assert_close, copied, tolerance_of, tree_map
from test_recorded import revive

import pylayers
from pylayers import Predictor, nn


def with_statistics(model, rng):
    for norm in model.findModules(nn.BatchNormalization):
        norm.running_mean[...], norm.running_var[...] = rng.uniform(0.5, 1.5, (2, len(norm.running_mean)))
        norm.bias[...] = rng.standard_normal(len(norm.bias))
    return model


def assert_agrees(model, x, tolerance=5e-5, predictor=None):
    predictor, before = predictor or Predictor(model), copied(x)
    predictor(x)
    pylayers.manual_seed(1)
    got = predictor(x)
    assert_close(x, before, 0)
    pylayers.manual_seed(1)
    assert_close(got, model.clone().evaluate().forward(before), tolerance)
    return predictor


def random_block(rng, planes):
    """Some layers that keep the image's size, and the number of planes that they give."""
    wide, kind = int(rng.choice([1, 3, 16, 21, 32])), rng.integers(14)

    def convolution(outputs, side=3, groups=1):
        return nn.SpatialConvolution(planes, outputs, side, side, 1, 1, -1, -1, groups, withBias=rng.random() < 0.5)

    def branch(outputs):
        return nn.Sequential(convolution(outputs, int(rng.choice([1, 3, 5]))), nn.SpatialBatchNormalization(outputs))

    if kind < 2:
        return branch(wide), wide
    if kind == 2:
        return nn.Concat(2).add(branch(wide)).add(nn.Identity()).add(nn.Tanh()), wide + 2 * planes
    if kind == 3:
        shortcut = nn.Identity() if rng.random() < 0.5 else branch(planes)
        return nn.Sequential(nn.ConcatTable(shortcut, branch(planes)), nn.CAddTable(), nn.ReLU(True)), planes
    if kind == 4:
        x = nn.Input()
        hidden = convolution(planes)(x)
        return nn.Graph(x, nn.CAddTable()(nn.CMulTable()(nn.Sigmoid()(hidden), hidden), x, x)), planes
    if kind > 11:
        depthwise = nn.Sequential(convolution(planes, 3, planes), nn.ReLU() if kind == 12 else nn.Tanh())
        separable = nn.Sequential(depthwise, convolution(planes, 1), nn.SpatialBatchNormalization(planes))
        return nn.Sequential(nn.ConcatTable(separable, nn.Identity()), nn.CAddTable(), nn.ReLU()), planes
    others = [
        lambda: convolution(planes, 3, planes),
        lambda: nn.SpatialBatchNormalization(planes),
        lambda: nn.Sequential(nn.MulConstant(-1.5), nn.ELU(inplace=True), nn.AddConstant(0.3), nn.HardTanh()),
        lambda: nn.Sequential(nn.Dropout(), nn.CMul(1, planes, 1, 1), nn.SpatialDropout(0.2)),
        lambda: nn.SpatialMaxPooling(3, 3, 1, 1, 1, 1),
        lambda: nn.SoftMax(axis=int(rng.integers(1, 4))),
        lambda: nn.PReLU(planes),
    ]
    return others[kind - 5](), planes


@pytest.mark.parametrize("seed", range(30))
def test_random_convolutional_networks(seed):
    rng, model, planes = np.random.default_rng(seed), nn.Sequential(), 3
    for _ in range(rng.integers(1, 8)):
        block, planes = random_block(rng, planes)
        model.add(block)
    if seed % 2:
        model.add(nn.SpatialAdaptiveAveragePooling(2, 2)).add(nn.View(-1).setNumInputDims(3))
        model.add(nn.Linear(4 * planes, 7)).add(nn.BatchNormalization(7)).add(nn.LogSoftMax())
    predictor = Predictor(with_statistics(model, rng))
    for batch in 1, 2, 5:
        x = rng.standard_normal((batch, 3, *rng.integers(2, 20, 2)), np.float32)
        for arrange in LAYOUTS["channels-last" if batch == 2 else "sliced"], np.copy:
            assert_agrees(model, arrange(x), 1e-4, predictor)


@pytest.mark.parametrize(("planes", "stride", "size"), [(5, 1, 9), (20, 2, 31), (64, 1, 40), (130, 2, 3), (16, 1, 1)])
def test_a_separable_convolution_is_one_step(planes, stride, size, dtype, rng):
    depthwise = nn.SpatialConvolution(planes, planes, 3, 3, stride, stride, 1, 1, planes)
    model = nn.Sequential(depthwise, nn.ReLU(), nn.SpatialConvolution(planes, 21, 1, 1), nn.ELU()).type(dtype)
    x = rng.standard_normal((3, planes, size, size + 2), dtype)
    predictor = assert_agrees(model, x, tolerance_of(dtype))
    assert predictor.explain().count("[separable]") == 1
    results = []
    for threads in 1, 3:
        pylayers.set_num_threads(threads)
        results.append(predictor(x))
    np.testing.assert_array_equal(*results)


def recorded_models():
    for path in sorted((Path(__file__).parents[1] / "recorded").glob("*/*")):
        if path.suffix in (".t7", ".bigdl") and "input" in json.loads(path.with_suffix(".json").read_text()):
            yield pytest.param(path, id=path.name)


@pytest.mark.parametrize("path", list(recorded_models()))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_recorded_model_files(path):
    record, model = json.loads(path.with_suffix(".json").read_text()), pylayers.load(path)
    for key in record.get("path", []):
        model = model[key - 1 if isinstance(model, list) else key]
    assert_agrees(model, revive(record["input"], np.float32, {}), 1e-4)


def residual_model(rng):
    def branch():
        return nn.Sequential(nn.SpatialConvolution(32, 32, 3, 3, 1, 1, 1, 1), nn.SpatialBatchNormalization(32))

    stem = nn.Sequential(nn.SpatialConvolution(1, 32, 3, 3), nn.MulConstant(2), nn.ReLU(), nn.Dropout())
    block = nn.Sequential(nn.ConcatTable(branch(), nn.Identity()), nn.CAddTable(), nn.ReLU())
    return with_statistics(nn.Sequential(stem, block, nn.Abs(), nn.Tanh()), rng)


def test_layers_are_fused(rng):
    steps = assert_agrees(residual_model(rng), rng.standard_normal((2, 1, 18, 18), np.float32)).explain().splitlines()
    assert [[label.split("(")[0].split()[-1] for label in step.split(" + ")] for step in steps[1:]] == [
        ["SpatialConvolution", "MulConstant", "ReLU"],
        ["SpatialConvolution", "SpatialBatchNormalization", "CAddTable", "ReLU", "Abs", "Tanh"],
    ]
    assert "winograd 4x4" in steps[2]


@pytest.mark.parametrize("size", [1, 7, 40])
def test_any_chain_of_one_input_ends_a_product(size, dtype, rng):
    def gated():
        gate = nn.Sequential(nn.AddConstant(3), nn.ReLU6(), nn.MulConstant(0.2))
        return nn.Sequential(nn.ConcatTable(nn.Identity(), gate, nn.Tanh()), nn.CMulTable(), nn.AddConstant(0.5))

    convolutions = [
        nn.SpatialConvolution(24, 24, side, side, 1, 1, -1, -1, groups) for side, groups in [(3, 1), (3, 24)]
    ]
    products = [*convolutions, nn.SpatialConvolution(24, 5, 1, 1), nn.Linear(size, 300)]
    model = nn.Sequential(*(nn.Sequential(product, gated()) for product in products))
    steps = assert_agrees(model, rng.standard_normal((2, 24, size, size), dtype), 10 * tolerance_of(dtype)).explain()
    assert all("Convolution" in step or "Linear" in step or "copy" in step for step in steps.splitlines()[1:])


def test_it_is_a_snapshot(rng):
    model, x = residual_model(rng), rng.standard_normal((2, 1, 6, 6))
    predictor, want = Predictor(model), model.clone().evaluate().forward(x)
    model.getParameters()[0].fill(0)
    assert_close(predictor(x), want, 5e-5)
    assert model.train and model.output is None
    assert_close(pickle.loads(pickle.dumps(predictor))(x), predictor(x), 0)


class Positive(nn.Module):
    """Its output's shape depends on the data."""

    def updateOutput(self, input):
        self.scratch = input[input > 0]
        return self.scratch


def test_threads_share_a_predictor_with_few_plans(rng):
    model = nn.Sequential(residual_model(rng), nn.Linear(4, 4), Positive(), nn.Exp())
    predictor = Predictor(model, max_plans=3)
    inputs = [rng.standard_normal((1 + i % 5, 1, 6, 6), np.float32) for i in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(predictor, inputs))
    assert_close(results, [model.evaluate().forward(x) for x in inputs], 5e-5)
    assert len(predictor._plans) == 3


def test_results_are_the_callers(rng):
    predictor = Predictor(nn.Sequential(nn.Linear(8, 8), nn.ELU(), nn.Linear(8, 4), nn.View(2, 2)))
    x = rng.random((3, 8))
    first = predictor(x)
    kept = first.copy()
    predictor(x + 1)
    assert_close(first, kept, 0)


@pytest.mark.parametrize(("calls", "shapes"), [(2000, 1), (100, 100)], ids=["one shape", "ever new shapes"])
def test_memory_is_flat(calls, shapes, rng):
    """Python's heap and the pool together grow by less than one small object a call, or one plan in all."""
    predictor = Predictor(nn.Sequential(nn.Linear(8, 8), nn.ELU(), nn.PReLU(), nn.Linear(8, 4)), max_plans=2)
    x = rng.random((2 * shapes, 8))

    def memory_after(start):
        for call in range(calls):
            predictor(x[start + call % shapes :])
        gc.collect()
        return tracemalloc.get_traced_memory()[0] + pylayers.memory_usage()["used"]

    tracemalloc.start()
    try:
        before, after = memory_after(0), memory_after(shapes)
    finally:
        tracemalloc.stop()
    assert after - before < 10_000


def test_tables_and_indices(rng):
    model = nn.Sequential(nn.ParallelTable(nn.LookupTable(9, 4), nn.Linear(3, 4)), nn.JoinTable(2), nn.Linear(8, 2))
    x = [np.array([1, 9, 4]), rng.random((3, 3))]
    predictor = assert_agrees(model, x)
    assert_agrees(model, tree_map(LAYOUTS["misaligned"], x), predictor=predictor)
    with pytest.raises(ValueError, match=r"Sequential\[0\] > ParallelTable\[0\] > LookupTable"):
        predictor([np.array([1, 10, 4]), x[1]])


def test_bad_input_is_refused_as_by_the_model():
    predictor = Predictor(nn.Sequential(nn.Tanh(), nn.Linear(4, 2)))
    with pytest.raises(ValueError, match=r"Sequential\[1\] > Linear\(4, 2\): expected .* got \(3, 5\)"):
        predictor(np.ones((3, 5)))
    with pytest.raises(TypeError, match="real numbers"):
        predictor(np.ones((3, 4), complex))
    assert predictor(np.ones((0, 4))).shape == (0, 2)


def test_a_large_shift_costs_the_scale_no_digits():
    layer = nn.Scale((2,)).double()
    layer.weight[...], layer.bias[...] = 1e-9, 1e3
    assert_agrees(layer, np.full((3, 2), 1e12), 1e-14)
