import numpy as np
import pytest

import pylayers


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
def rng():
    return np.random.default_rng(0)
