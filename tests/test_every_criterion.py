"""What every criterion guarantees, checked for each entry of the table in catalogue/."""

import pickle

import numpy as np
import pytest
from catalogue import CRITERIA
from support import LAYOUTS, assert_close, convert, copied, leaves, sample, tolerance_of, tree_map

import pylayers
from pylayers.testing import check_gradients


def for_criteria(condition=lambda case: True):
    return pytest.mark.parametrize("case", list(filter(condition, CRITERIA)), ids=lambda case: case.name)


def make(case):
    pylayers.manual_seed(1)
    return case.make()


def both_passes(criterion, x, target):
    return [criterion.forward(x, target), criterion.backward(x, target)]


@for_criteria()
def test_values(case, dtype, rng):
    criterion, (x, target) = make(case), sample([case.input, case.target], rng, dtype)
    before = copied([x, target])
    loss, dx = both_passes(criterion, x, target)
    assert type(loss) is float
    assert_close(loss, case.reference(criterion, *convert([x, target], np.float64)), tolerance_of(dtype))
    assert [(leaf.shape, leaf.dtype) for leaf in leaves(dx)] == [(leaf.shape, dtype) for leaf in leaves(x)]
    assert_close([x, target], before, 0)


@for_criteria(lambda case: case.differentiable)
def test_gradients(case, rng):
    check_gradients(make(case), *sample([case.input, case.target], rng))


@for_criteria()
def test_layouts_and_pickling(case, dtype, rng):
    arrays = sample([case.input, case.target], rng, dtype)
    want = both_passes(make(case), *arrays)
    for arrange in LAYOUTS.values():
        criterion = pickle.loads(pickle.dumps(make(case)))
        assert_close(both_passes(criterion, *tree_map(arrange, arrays)), want, tolerance_of(dtype))


@for_criteria(lambda case: case.passes_nan)
def test_nan_propagates(case, rng):
    x, target = sample([case.input, case.target], rng, np.float32)
    assert np.isnan(make(case).forward(tree_map(lambda array: array * np.nan, x), target))


@for_criteria()
def test_bad_input_is_refused(case, rng):
    x, target = sample([case.input, case.target], rng)
    for bad in [tree_map(lambda array: array.astype(complex), x), *sample(list(case.refuses), rng)]:
        for method in make(case).forward, make(case).backward:
            with pytest.raises((ValueError, TypeError), match=case.name):
                method(bad, target)
