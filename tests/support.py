"""What the tests share: the entries of the layer table, and helpers for nested arrays."""

import os
import subprocess
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

SANITIZED = os.environ.get("PYLAYERS_SANITIZE") == "1"


@dataclass
class Case:
    """One layer or criterion in the table. The test_every_*.py files derive their tests from it.

    An input is described by a shape (normal values), a function of a generator, or a list of those (a table).
    """

    make: Callable[[], Any]
    input: Any
    # From NumPy alone: reference(module, x) or, for a criterion, reference(criterion, x, target).
    reference: Callable[..., Any]
    target: Any = None
    large: Any = None  # an input that is big enough for several threads; for a criterion, (input, target)
    empty: Any = None  # an input with a batch of 0
    refuses: tuple = ()  # inputs that raise ValueError or TypeError
    differentiable: bool = True  # False where the gradient is by design not the derivative
    passes_nan: bool = True  # False where the output may leave an input's elements out
    returns_view: bool = False

    @property
    def name(self):
        return type(self.make()).__name__


def sample(description, rng, dtype=np.float64):
    if isinstance(description, list):
        return [sample(item, rng, dtype) for item in description]
    if description is None:
        return None
    value = description(rng) if callable(description) else rng.standard_normal(description)
    return convert(value, dtype)


def uniform(low, high, shape):
    return lambda rng: rng.uniform(low, high, shape)


def integers(low, high, shape):
    """From `low` to `high`, both included."""
    return lambda rng: rng.integers(low, high + 1, shape)


def tree_map(function, value):
    if isinstance(value, (list, tuple)):
        return [tree_map(function, item) for item in value]
    return None if value is None else function(np.asarray(value))


def leaves(value):
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def convert(value, dtype):
    """A copy, with the float arrays in `dtype`."""
    return tree_map(lambda array: array.astype(dtype if array.dtype.kind == "f" else array.dtype), value)


def copied(value):
    return tree_map(np.copy, value)


def assert_close(got, want, tolerance):
    """Within `tolerance` of the largest entry of each array; 0 asks for the same bits."""
    assert len(leaves(got)) == len(leaves(want))
    for one, other in zip(leaves(got), leaves(want), strict=True):
        assert np.shape(one) == np.shape(other)
        largest = np.abs(np.asarray(other, float)[np.isfinite(other)]).max(initial=0.1)
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * largest)


def tolerance_of(dtype):
    return 5e-5 if dtype == np.float32 else 1e-10


def _misaligned(array):
    view = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, np.uint8), 1)
    view[...] = array
    return view


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def _sliced(array):
    view = np.zeros([2 * size + 1 for size in array.shape], array.dtype)[(slice(1, None, 2),) * array.ndim + (...,)]
    view[...] = array
    return view


# The same values in other memory.
LAYOUTS = {
    "fortran": lambda array: array.copy("F"),
    "channels-last": lambda a: np.moveaxis(np.moveaxis(a, 1, -1).copy(), -1, 1) if a.ndim > 2 else a.copy(),
    "reversed": lambda array: np.flip(np.flip(array).copy()) if array.ndim else array.copy(),
    "sliced": _sliced,
    "read-only": _read_only,
    "misaligned": _misaligned,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}


def run_python(code, timeout=120, **environment):
    """Run `code` in a new interpreter and return what it printed."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def calls_and_depth(use, *arguments):
    """How many Python calls it makes, and how deep they nest."""
    calls = depth = deepest = 0

    def count(frame, event, argument):
        nonlocal calls, depth, deepest
        calls += event in ("call", "c_call")
        depth += (event == "call") - (event == "return")
        deepest = max(deepest, depth)

    sys.setprofile(count)
    try:
        use(*arguments)
    finally:
        sys.setprofile(None)
    return calls, deepest
