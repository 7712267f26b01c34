"""Padding and resizing over random geometry, and at their edges."""

import numpy as np
import pytest
from catalogue.resampling import interpolated, padded
from probes import assert_transposed, channels_last, draw
from support import assert_close, tolerance_of

from pylayers import nn


def test_resampling_of_random_geometry(dtype, rng):
    modes = {nn.SpatialZeroPadding: "constant", nn.SpatialReflectionPadding: "reflect"}
    modes[nn.SpatialReplicationPadding] = "edge"
    for _ in range(20):
        x = rng.standard_normal((1, rng.choice([1, 3, 17]), *draw(rng, 7, 25, 2))).astype(dtype)
        pads, (height, width), corners = draw(rng, -3, 6, 4), draw(rng, 1, 40, 2), bool(rng.integers(2))
        pairs = [(cls(*pads), padded(mode, pads[2:], pads[:2])) for cls, mode in modes.items()]
        pairs.append((nn.ResizeBilinear(height, width, corners), interpolated({2: height, 3: width}, corners)))
        for layer, reference in pairs:
            assert_close(
                [layer.forward(x), layer.forward(channels_last(x))], [reference(layer, x)] * 2, tolerance_of(dtype)
            )
            assert_transposed(layer, x, rng)


def test_resampling_keeps_a_nan_to_the_outputs_that_use_it():
    x = np.zeros((1, 1, 1, 5))
    x[..., 0] = np.nan
    assert np.isnan(nn.ResizeBilinear(1, 9, True).forward(x)).ravel().tolist() == [True] * 2 + [False] * 7
    assert np.isnan(nn.SpatialZeroPadding(2).forward(x)).sum() == 1


@pytest.mark.parametrize(("shape", "padded"), [((2,), (3,)), ((2, 2), (2, 3)), ((2, 2, 2), (2, 3, 2))])
def test_padding_takes_any_further_dimensions_for_a_batch(shape, padded):
    assert nn.Padding(1, 1, 1).forward(np.ones(shape)).shape == padded
