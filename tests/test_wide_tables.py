"""Taking a table apart costs in proportion to its width."""

import cProfile
import pstats

import numpy as np
import pytest
from support import assert_close

from pylayers import nn


def reversed_by_a_graph(width):
    x = nn.Input()
    return nn.Graph(x, x.split(width)[::-1])


def reversed_by_a_container(width):
    return nn.ConcatTable(*(nn.SelectTable(-1 - index) for index in range(width)))


@pytest.mark.parametrize("make", [reversed_by_a_graph, reversed_by_a_container])
def test_ten_times_the_width_takes_ten_times_the_calls(make):
    calls = []
    for width in 20, 200:
        x = list(np.arange(2.0 * width).reshape(width, 2))
        with cProfile.Profile() as profile:
            model = make(width)
            y = model.forward(x)
            dx = model.backward(x, y)
        assert_close([y, dx], [x[::-1], x], 0)
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[1] < 12 * calls[0]
