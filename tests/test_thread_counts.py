"""Every layer and criterion gives the same bits at any thread count, and these tests do reach several threads."""

import os

import numpy as np
import pytest
from catalogue import CASES
from support import assert_close, sample
from test_every_layer import both_passes, make

import pylayers
from pylayers import nn, ops
from pylayers._kernels import threads

# These only make views, regroup tables or hand their input on.
WITHOUT_ARITHMETIC = {"Identity", "PrintSize", "Constant", "Convert", "Reverse", "Transpose"}
WITHOUT_ARITHMETIC |= {"View", "Reshape", "InferReshape", "Flatten", "Collapse", "Squeeze", "Unsqueeze"}
WITHOUT_ARITHMETIC |= {"SelectTable", "NarrowTable", "FlattenTable", "ZipTable", "ZipTableOneToMany"}

for_cases = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def job(case, large, rng, dtype):
    """A function that runs both passes of the layer or criterion, on the case's input or on its large one."""
    layer = make(case)
    if isinstance(layer, nn.Criterion):
        arrays = sample(list(case.large if large else (case.input, case.target)), rng, dtype)
        return lambda: [layer.forward(*arrays), layer.backward(*arrays)]
    x = sample(case.large if large else case.input, rng, dtype)
    return lambda: both_passes(layer.clone(), x)


def assert_same_bits_at_any_count(run):
    pylayers.set_num_threads(1)
    want = run()
    for count in 2, 3, 8:
        pylayers.set_num_threads(count)
        assert_close(run(), want, 0)


@for_cases
def test_the_parallel_paths(case, dtype, rng, always_parallel):
    assert_same_bits_at_any_count(job(case, False, rng, dtype))
    if case.large is not None:
        assert_same_bits_at_any_count(job(case, True, rng, dtype))


def starts_workers(run):
    threads.prepare_for_fork()  # which ends OpenMP's workers
    before = set(os.listdir("/proc/self/task"))
    run()
    return bool(set(os.listdir("/proc/self/task")) - before)


def large_job():
    ops.elu(np.ones(10**5))


@pytest.fixture
def visible_workers():
    pylayers.set_num_threads(3)
    if not os.path.isdir("/proc/self/task") or not all(starts_workers(large_job) for _ in range(2)):
        pytest.skip("needs Linux and GCC's OpenMP, whose workers can be ended and seen to start")


def test_a_small_job_usually_starts_no_worker(visible_workers):
    assert not starts_workers(lambda: ops.elu(np.ones(100)))


@for_cases
def test_the_parallel_paths_start_workers(case, rng, visible_workers, always_parallel):
    """A short pointwise job is one task even so: a case that has only those needs a `large` input."""
    run = job(case, case.large is not None, rng, np.float32)
    assert starts_workers(run) or case.name in WITHOUT_ARITHMETIC
