import os

import numpy as np
import pytest

import pylayers
from pylayers._kernels import threads

os.environ["SCIPY_ARRAY_API"] = "1"  # or scikit-learn skips one of its checks of the estimators

# The reasons for a skip that --forbid-skips accepts. No package that could be installed would make these tests run.
EXPECTED_SKIPS = (
    "this case needs float64",  # a recorded case beyond float32's range or precision; its float64 twin runs
    "this platform has no wider type",  # long double is double on some processors
    "only x86 is slow on denormal numbers",  # so only there are they flushed
    "this build caches nothing",  # the sanitised build turns the memory pool off
    "needs a limit on address space",  # AddressSanitizer reserves terabytes
    "does not have a decision_function",  # one of scikit-learn's checks, of a method that is optional
    "the weights cannot be downloaded",  # the model hub is not ours to keep up
)


def pytest_addoption(parser):
    parser.addoption("--forbid-skips", action="store_true", help="fail a test that is skipped for an unexpected reason")


def fail_if_unexpectedly_skipped(report, config):
    if config.getoption("--forbid-skips") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if not any(expected in reason for expected in EXPECTED_SKIPS):
            report.outcome, report.longrepr = "failed", f"An unexpected skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_if_unexpectedly_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_unexpectedly_skipped((yield), collector.config)


@pytest.fixture(autouse=True)
def default_settings():
    pylayers.manual_seed(0)
    yield
    pylayers.set_default_dtype(np.float32)
    pylayers.set_num_threads(None)


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
def dtype(request):
    pylayers.set_default_dtype(request.param)
    return request.param


@pytest.fixture
def always_parallel():
    """Kernels split every job among the threads, however small it is."""
    usual = threads.set_parallel_threshold(0)
    yield
    threads.set_parallel_threshold(usual)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
