"""What a layer's description guarantees, checked for each entry of the table in catalogue/."""

import numpy as np
import pytest
from catalogue import LAYERS
from onnx_sessions import exported
from support import assert_close, copied, leaves, sample, tolerance_of, tree_map

import pylayers
from pylayers import Predictor

STAY_IN_PYTHON = {
    *("NaN", "Profile", "PrintSize", "CriterionTable"),  # these have side effects, or run a criterion
    *("GaussianSampler", "SpatialFractionalMaxPooling", "VolumetricFractionalMaxPooling"),  # random
    *("MaskedSelect", "TemporalDynamicKMaxPooling", "SpatialMaxUnpooling", "VolumetricMaxUnpooling"),
    *("Euclidean", "WeightedEuclidean", "Kmeans", "SparseLinear", "IndexLinear"),  # their own kernels need less memory
}

for_layers = pytest.mark.parametrize("case", LAYERS, ids=lambda case: case.name)


def prepared(case, x, rng):
    """The layer in evaluate mode, with parameters and running statistics that are not the initial ones."""
    module = case.make()
    module.forward(copied(x))
    for weight in module.parameters()[0]:
        weight += rng.uniform(0, 0.1, weight.shape)
    return module.evaluate()


def resized(x, axis, size):
    """Cut or repeat `axis` of the first array, and that axis of the others where it is as long."""
    old = leaves(x)[0].shape[axis : axis + 1]
    return tree_map(lambda a: a.take(range(size), axis, mode="wrap") if a.shape[axis : axis + 1] == old else a, x)


def outcome(function, x):
    """The result, or None if the input is refused."""
    pylayers.manual_seed(1)
    try:
        return function(x)
    except (ValueError, TypeError):
        return None


@for_layers
def test_a_predictor_gives_and_refuses_what_the_layer_does(case, dtype, rng):
    x = sample(case.input, rng, dtype)
    module = prepared(case, x, rng)
    predictor, shape = Predictor(module), leaves(x)[0].shape
    others = [resized(x, axis, size) for axis, old in enumerate(shape) for size in (0, 1, 2 * old + 1)]
    for given in [x, *others, *sample([item for item in (case.empty, *case.refuses) if item is not None], rng, dtype)]:
        untouched = copied(given)
        got, want = outcome(predictor, untouched), outcome(module.forward, copied(given))
        assert_close(untouched, given, 0)
        assert (got is None) == (want is None), tree_map(np.shape, given)
        assert_close(got, want, tolerance_of(dtype))
        assert [leaf.dtype for leaf in leaves(got)] == [leaf.dtype for leaf in leaves(want)]


@for_layers
def test_only_the_listed_layers_run_in_python(case, dtype, rng):
    steps = Predictor(case.make()).explain(sample(case.input, rng, dtype))
    assert ("[Python]" in steps) == (case.name in STAY_IN_PYTHON), steps


@for_layers
def test_an_axis_is_really_free_or_else_refused(case, rng, tmp_path):
    x = sample(case.input, rng, np.float32)
    module = prepared(case, x, rng)
    for axis, old in enumerate(leaves(x)[0].shape):
        other = resized(x, axis, 2 * old + 1)
        if (want := outcome(module.forward, copied(other))) is None:
            continue
        free = [[axis] * (a.shape != b.shape) for a, b in zip(leaves(x), leaves(other), strict=True)]
        try:
            run = exported(module, x, tmp_path, free_axes=free)
        except ValueError as error:
            assert "cannot be free" in str(error) or "no ONNX form" in str(error), error
        else:
            assert_close(run(other), want, 1e-4)


@for_layers
def test_settings_may_be_numpys_numbers(case, rng, tmp_path):
    x, kinds = sample(case.input, rng, np.float32), {bool: np.bool_, int: np.int32, float: np.float32}
    module, changed = prepared(case, x, rng), False
    for layer in module.listModules():
        for name, value in list(vars(layer).items()):
            if type(value) in kinds and name != "train" and not name.startswith("_"):
                setattr(layer, name, kinds[type(value)](value))
                changed = True
    if changed and case.name not in STAY_IN_PYTHON and (want := outcome(module.forward, copied(x))) is not None:
        predictor = Predictor(module)
        assert_close([predictor(x), exported(module, x, tmp_path)(x)], [want, want], 1e-4)
        assert "[Python]" not in predictor.explain()
