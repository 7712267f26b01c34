"""Convolution, pooling and resizing in a Predictor: compiled steps that serve every size."""

import numpy as np
import pytest
from support import LAYOUTS, assert_close, tolerance_of

from pylayers import Predictor, nn

LAYERS = {
    "max": (2, lambda: nn.SpatialMaxPooling(3, 2, 2, 2, 1, 1).ceil()),
    "dilated max": (2, lambda: nn.SpatialDilatedMaxPooling(2, 2, 1, 1, -1, -1, 2, 3)),
    "average": (3, lambda: nn.VolumetricAveragePooling(2, 3, 2, 1, 2, 1, 1, 1, 0).setCountExcludePad()),
    "adaptive": (2, lambda: nn.SpatialAdaptiveMaxPooling(3, 2)),
    "frames": (1, lambda: nn.TemporalMaxPooling(3, 2, padW=(2, 0), featFirst=True)),
    "norms": (2, lambda: nn.SpatialLPPooling(6, 2, 2, 2)),
    "nearest": (2, lambda: nn.SpatialUpSamplingNearest(2)),
    "bilinear": (2, lambda: nn.ResizeBilinear(5, 11)),
    "trilinear": (3, lambda: nn.UpSampling(2, "linear")),
    "same size": (2, lambda: nn.SpatialUpSamplingNearest(1)),
    "reflection": (2, lambda: nn.SpatialReflectionPadding(2, 1, 0, -1)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_one_compiled_graph_serves_all_sizes_and_orders(name, dtype, rng):
    rank, make = LAYERS[name]
    layer = make().type(dtype).evaluate()
    predictor = Predictor(layer)
    for batch, arrange in (2, np.copy), (3, LAYOUTS["channels-last"]), (2, LAYOUTS["sliced"]):
        x = arrange(rng.standard_normal((batch, 6, *rng.integers(4, 12, rank)), dtype))
        assert_close(predictor(x), layer.forward(x), tolerance_of(dtype))
        assert "[Python]" not in predictor.explain()
    assert len(predictor._graphs) == 1
