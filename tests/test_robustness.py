"""Each entry of the table in catalogue/ meets random shapes and spoilt settings."""

import contextlib
import numbers
import warnings

import numpy as np
import pytest
from catalogue import CASES
from support import LAYOUTS, copied, leaves, sample, tree_map

from pylayers import nn

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def arguments_for(case, subject, rng):
    return sample([case.input, case.target] if isinstance(subject, nn.Criterion) else [case.input], rng, np.float32)


def backward(subject, arguments, output):
    is_criterion = isinstance(subject, nn.Criterion)
    return subject.backward(*arguments, *([] if is_criterion else [tree_map(np.ones_like, output)]))


def misshapen(arguments, rng):
    """The arrays with a size changed, a dimension more or a dimension less: all alike, or each in its own way."""
    common, alike = rng.integers(2**32), rng.random() < 0.6

    def change(array):
        own = np.random.default_rng(common if alike else rng.integers(2**32))
        shape, size, position = list(array.shape), own.choice([0, 1, 1, 2, 5, 9, 19]), own.integers(array.ndim + 1)
        start, end, new = [(0, 1, [size]), (0, 1, [size]), (0, 0, [size]), (0, 1, []), (-9, 9, [])][own.integers(5)]
        shape[max(position + start, 0) : position + end] = new
        layout = LAYOUTS[rng.choice(["fortran", "channels-last", "reversed", "sliced", "read-only"])]
        return layout(np.resize(array, shape))

    return tree_map(change, arguments)


@every_case
def test_another_shape_works_or_is_refused(case, rng):
    subject = case.make()
    original = arguments_for(case, subject, rng)
    for _ in range(25):
        arguments = misshapen(original, rng)
        try:
            output = subject.forward(*arguments)
        except (ValueError, TypeError) as error:
            assert case.name in str(error)
            continue
        gradients = leaves(backward(subject, arguments, output))
        if case.differentiable and len(gradients) == len(leaves(arguments[0])):
            assert tree_map(np.shape, gradients) == tree_map(np.shape, leaves(arguments[0]))


def spoilt_values(value):
    if isinstance(value, np.ndarray):
        return [value.ravel()[1:], np.full_like(value, 100), np.full_like(value, -100)] if value.dtype != bool else []
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, numbers.Integral):
        return [0, -3, value + 1, value + 11, 2**62]
    if isinstance(value, (tuple, list)) and value and all(isinstance(item, numbers.Integral) for item in value):
        return [value[1:], *(type(value)([item] * len(value)) for item in (0, -3, 11))]
    return []


@every_case
def test_no_assignment_crashes(case, rng):
    """Any exception will do. What must not happen is a fault, here or under `make sanitize`."""
    original = case.make()
    arguments = arguments_for(case, original, rng)
    settings = {name: value for name, value in vars(original).items() if not name.startswith("_")}
    for name, value in settings.items():
        for spoilt in spoilt_values(value):
            subject = original.clone()
            output = subject.forward(*copied(arguments))
            setattr(subject, name, spoilt)
            with warnings.catch_warnings(action="ignore"):
                with contextlib.suppress(Exception):
                    backward(subject, arguments, output)
                with contextlib.suppress(Exception):
                    backward(subject, arguments, subject.forward(*copied(arguments)))
