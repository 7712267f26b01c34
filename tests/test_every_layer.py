"""What every layer guarantees, checked for each entry of the table in catalogue/."""

import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from catalogue import CASES, LAYERS
from support import LAYOUTS, SANITIZED, assert_close, convert, copied, leaves, sample, tolerance_of, tree_map

import pylayers
from pylayers import nn
from pylayers.testing import check_gradients

BASE_CLASSES = {"Module", "Container", "Criterion", "Cell"}


def for_layers(condition=lambda case: True):
    return pytest.mark.parametrize("case", list(filter(condition, LAYERS)), ids=lambda case: case.name)


def make(case):
    pylayers.manual_seed(1)
    return case.make()


def gradient_for(output):
    rng = np.random.default_rng(2)
    return tree_map(lambda y: rng.standard_normal(y.shape).astype(y.dtype), output)


def both_passes(module, x, arrange=np.copy):
    """Copies of the output, the input's gradient and the parameters' gradients."""
    pylayers.manual_seed(3)
    x = tree_map(arrange, x)
    y = copied(module.zeroGradParameters().forward(x))
    dx = module.backward(x, tree_map(arrange, gradient_for(y)))
    return [y, copied(dx), copied(module.parameters()[1])]


def floats(value):
    return [leaf for leaf in leaves(value) if leaf.dtype.kind == "f"]


def test_every_public_layer_is_in_the_table():
    public = {
        value for value in vars(nn).values() if inspect.isclass(value) and issubclass(value, (nn.Module, nn.Criterion))
    }
    assert {cls.__name__ for cls in public} - BASE_CLASSES - {case.name for case in CASES} == set()


def test_a_shared_base_lends_no_option_to_layers_that_lack_it():
    def having(attribute):
        return {case.name for case in LAYERS if attribute in dir(case.make())}

    grouped = {"SpatialConvolution", "SpatialConvolutionMM", "SpatialDilatedConvolution"}
    also_grouped = {"SpatialFullConvolution", "TemporalConvolution", "TemporalFullConvolution"}
    also_grouped |= {"VolumetricConvolution", "VolumetricDilatedConvolution", "VolumetricFullConvolution"}
    assert having("nGroup") == grouped | also_grouped
    assert having("propagateBack") == grouped | {"LocallyConnected1D", "LocallyConnected2D"}
    assert all(name.endswith("MaxPooling") for name in having("indices"))
    assert all(name.endswith(("MaxPooling", "AveragePooling")) for name in having("ceil"))


@for_layers()
def test_values(case, dtype, rng):
    module, x = make(case), sample(case.input, rng, dtype)
    y = module.forward(copied(x))
    assert_close(y, case.reference(module, convert(x, np.float64)), tolerance_of(dtype))
    assert module.output is y
    dx = module.backward(x, gradient_for(y))
    assert all(type(leaf) is np.ndarray for leaf in leaves([y, dx]))
    assert all(leaf.dtype == dtype for leaf in floats([y, dx]))


@for_layers(lambda case: case.differentiable)
def test_gradients(case, rng):
    check_gradients(make(case), sample(case.input, rng))


@for_layers()
def test_float32_agrees_with_float64(case, rng):
    module, x = make(case), sample(case.input, rng, np.float32)
    twin = module.clone().double()
    single = both_passes(module, x)
    pylayers.set_default_dtype(np.float64)
    assert_close(single, both_passes(twin, convert(x, np.float64)), 1e-4)


@for_layers()
def test_layouts(case, dtype, rng):
    x = sample(case.input, rng, dtype)
    want = both_passes(make(case), x)
    for arrange in LAYOUTS.values():
        assert_close(both_passes(make(case), x, arrange), want, tolerance_of(dtype))


@for_layers()
def test_broadcast_gradOutput(case, rng):
    x, results = sample(case.input, rng, np.float32), []
    for ones in np.ones, lambda shape, dtype: np.broadcast_to(np.ones((), dtype), shape):
        module, given = make(case), copied(x)
        dy = tree_map(lambda y, ones=ones: ones(y.shape, y.dtype), module.forward(given))
        results.append([module.backward(given, dy), module.parameters()[1]])
    assert_close(*results, 5e-5)


@for_layers(lambda case: case.large is not None)
def test_no_state_is_left_from_another_shape(case, rng):
    module, x = make(case), sample(case.input, rng, np.float32)
    both_passes(module, sample(case.large, rng, np.float32))
    fresh = module.clone()
    assert_close(both_passes(module, x), both_passes(fresh, x), 0)


@for_layers()
def test_pickle_and_clone(case, rng):
    module, x = make(case), sample(case.input, rng, np.float32)
    module.getParameters()
    both_passes(module, x)
    twins = [pickle.loads(pickle.dumps(module)), module.clone(), module.clone().clearState()]
    want = both_passes(module, x)
    for twin in twins:
        assert repr(twin) == repr(module)
        assert_close(both_passes(twin, x), want, 0)


@for_layers()
def test_results_are_the_callers(case, rng):
    module, x = make(case), sample(case.input, rng, np.float32)
    given = copied(x)
    y = module.forward(given)
    dy = gradient_for(y)
    kept = [y, module.backward(given, dy)]
    before = copied(kept)
    if not getattr(module, "inplace", False):
        assert_close([given, dy], [x, gradient_for(y)], 0)
        if not case.returns_view:
            assert not any(np.shares_memory(a, b) for a in leaves(kept) for b in leaves([given, dy]))
    both_passes(module, sample(case.input, rng, np.float32))
    assert_close(kept, before, 0)


@for_layers()
def test_separate_passes_agree_with_backward(case, rng):
    module, x = make(case), sample(case.input, rng, np.float32)
    want = both_passes(module.clone(), x)
    pylayers.manual_seed(3)
    y = copied(module.updateOutput(x))
    dx = module.updateGradInput(x, gradient_for(y))
    assert not any(gradient.any() for gradient in module.parameters()[1])
    module.accGradParameters(x, gradient_for(y))
    assert_close([y, dx, module.parameters()[1]], want, 5e-5)


@for_layers()
def test_propagateBack_and_freeze(case, rng):
    module, x = make(case), sample(case.input, rng, np.float32)
    frozen, want = module.clone().freeze(), both_passes(module.clone(), x)
    assert not any(gradient.any() for gradient in both_passes(frozen, x)[2])
    assert frozen.getParameters()[0].size == 0
    pylayers.manual_seed(3)
    assert module.backward(x, gradient_for(module.forward(x)), propagateBack=False) is None
    assert_close(module.parameters()[1], want[2], 5e-5)


@for_layers(lambda case: case.passes_nan)
def test_nan_propagates(case, rng):
    x = sample(case.input, rng, np.float32)
    for array in floats(x)[:1]:
        array[(0,) * array.ndim] = np.nan
        assert any(np.isnan(y).any() for y in leaves(make(case).forward(x)))


@for_layers(lambda case: case.empty is not None)
def test_empty_batch(case, rng):
    y, _, gradients = both_passes(make(case), sample(case.empty, rng, np.float32))
    assert not any(leaf.size for leaf in leaves(y))
    assert not any(gradient.any() for gradient in gradients)


@for_layers()
def test_bad_input_is_refused(case, rng):
    module, x = make(case), sample(case.input, rng, np.float32)
    with pytest.raises(ValueError, match="needs a forward"):
        module.backward(x, x)
    unreal = [tree_map(lambda array, kind=kind: array.astype(kind), x) for kind in (complex, str, object)]
    for bad in [*unreal, *(sample(description, rng) for description in case.refuses)]:
        with pytest.raises((ValueError, TypeError), match=case.name):
            module.forward(bad)

    def longer(array):
        return np.concatenate([np.atleast_1d(array)] * 2)

    dy = gradient_for(module.forward(x))
    with pytest.raises(ValueError, match="shape"):
        module.backward(x, tree_map(longer, dy))
    with pytest.raises(ValueError, match="latest forward"):
        module.backward(tree_map(longer, x), dy)
    assert not any(gradient.any() for gradient in module.parameters()[1])


@for_layers(lambda case: case.make().parameters()[0])
def test_replaced_parameters(case, rng):
    def replaced(change):
        module = make(case)
        for layer in module.listModules():
            for name in layer.parameterNames:
                if getattr(layer, name) is not None:
                    setattr(layer, name, change(getattr(layer, name)))
        return module

    x = sample(case.input, rng, np.float32)
    want = both_passes(make(case), x)
    for change in *LAYOUTS.values(), lambda array: array.astype(np.float64), np.ndarray.tolist:
        assert_close(both_passes(replaced(change), x), want, 5e-5)
    for change in lambda array: array.ravel()[1:], lambda array: array.astype(complex):
        with pytest.raises((ValueError, TypeError), match="expected"):
            both_passes(replaced(change), x)


@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer makes stack frames far larger")
@for_layers()
def test_a_thread_with_the_small_stack_of_musl(case, rng):
    x = sample(case.input, rng, np.float64)

    def run():
        layer = make(case).double()
        return [both_passes(layer, x), pylayers.Predictor(layer)(copied(x))]

    usual = threading.stack_size(128 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            got = pool.submit(run).result()
    finally:
        threading.stack_size(usual)
    assert_close(got, run(), tolerance_of(np.float64))
