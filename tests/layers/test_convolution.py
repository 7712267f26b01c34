"""Each method of the convolution engine, over random shapes, against a float64 reference."""

import pickle

import numpy as np
import pytest
from catalogue.convolution import correlate
from support import assert_close, tolerance_of

import pylayers
from pylayers import nn
from pylayers.ops import _convolution
from pylayers.ops._convolution import Window, convolution_gradients, convolve


@pytest.fixture
def force_method(monkeypatch):
    def force(method, tile=0):
        monkeypatch.setattr(_convolution, "choose_method", lambda *shapes: (method, tile))
        _convolution._plan.cache_clear()

    yield force
    _convolution._plan.cache_clear()


def three_passes(x, weight, dy, window, groups):
    gradient = np.zeros_like(weight)
    dx = convolution_gradients(x, weight, dy, window, groups, weight_gradient=gradient)
    return [convolve(x, weight, None, window, groups), dx, gradient]


def check_passes(rng, shape, filters, window, groups=1):
    x, weight = rng.standard_normal(shape), rng.standard_normal((filters, shape[1] // groups, *window.kernel))

    def reference(x, weight):
        return correlate(x, weight, window.stride, window.pad, window.dilation, groups)

    want = reference(x, weight)
    dy, x_step, weight_step = (rng.standard_normal(array.shape) for array in (want, x, weight))
    exact = three_passes(x, weight, dy, window, groups)
    assert_close(exact[0], want, 1e-12)
    # A convolution is linear in each argument, so its gradients are its transposes.
    assert np.vdot(exact[1], x_step) == pytest.approx(np.vdot(dy, reference(x_step, weight)), rel=1e-8, abs=1e-8)
    assert np.vdot(exact[2], weight_step) == pytest.approx(np.vdot(dy, reference(x, weight_step)), rel=1e-8, abs=1e-8)
    singles = [array.astype(np.float32) for array in (x, weight, dy)]
    first = three_passes(*singles, window, groups)
    assert_close(first, exact, 2e-5)
    for threads in 1, 3:
        pylayers.set_num_threads(threads)
        assert_close(three_passes(*singles, window, groups), first, 0)


def random_window(rng, rank):
    window = Window(*(tuple(rng.integers(low, high, rank).tolist()) for low, high in ((1, 5), (1, 4), (0, 4), (1, 3))))
    return window, [
        max(1, span - 2 * pad) + int(rng.integers(12 // rank))
        for span, pad in zip(window.spans(), window.pad, strict=True)
    ]


@pytest.mark.parametrize("seed", range(40))
def test_patches(seed):
    rng = np.random.default_rng(seed)
    (window, size), groups = random_window(rng, seed % 3 + 1), int(rng.choice([1, 1, 2, 3]))
    channels, filters = (groups * int(rng.choice([1, 2, 3, 9, 16, 32, 41])) for _ in range(2))
    check_passes(rng, (int(rng.choice([1, 2, 5, 17])), channels, *size), filters, window, groups)


@pytest.mark.parametrize("seed", range(18))
def test_patches_without_strides(seed):
    """With whole vectors of channels and little lost at the edges, the input's gradient is itself a convolution."""
    rng, rank, groups = np.random.default_rng(seed), seed % 3 + 1, seed % 2 + 1
    kernel, dilation = rng.integers(1, [[5], [3]], (2, rank))
    reach = (kernel - 1) * dilation
    window = Window(
        *(tuple(x.tolist()) for x in (kernel, kernel // kernel, rng.integers(reach // 2, reach + 1), dilation))
    )
    channels, filters = groups * int(rng.choice([16, 31, 48, 75])), groups * int(rng.integers(2, 14))
    check_passes(rng, (2, channels, *rng.integers(8, 11, rank).tolist()), filters, window, groups)


@pytest.mark.parametrize("seed", range(24))
def test_depthwise(seed):
    rng = np.random.default_rng(seed)
    (window, size), channels = random_window(rng, seed % 3 + 1), int(rng.integers(2, 70))
    check_passes(rng, (int(rng.integers(1, 6)), channels, *size), channels * (1 + seed % 2), window, channels)


@pytest.mark.parametrize("seed", range(16))
def test_depthwise_three_columns_wide(seed):
    rng, channels = np.random.default_rng(seed), [17, 64, 150, 300][seed % 4]
    kernel, (stride, pad, dilation) = (int(rng.integers(2, 4)), 3), rng.integers([[1], [0], [1]], 3, (3, 2)).tolist()
    window = Window(kernel, tuple(stride), tuple(pad), tuple(dilation))
    check_passes(rng, (2, channels, 7, int(rng.integers(5, 60))), channels, window, channels)


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (9, 1)])
@pytest.mark.parametrize("shape", [(1, 21, 9, 23), (3, 100, 30, 41)], ids=["in the cache", "prefetched"])
def test_depthwise_squares(side, stride, shape, rng):
    check_passes(rng, shape, shape[1], Window((side, side), (stride, stride), (side // 2,) * 2, (1, 1)), shape[1])


@pytest.mark.parametrize(("shape", "filters"), [((2, 24, 40, 41), 70), ((3, 70, 40, 41), 9), ((2, 1, 50, 50), 1)])
def test_one_by_one_on_many_pixels(shape, filters, rng):
    check_passes(rng, shape, filters, Window((1, 1), (1, 1), (0, 0), (1, 1)))


@pytest.mark.parametrize(("channels", "groups", "side"), [(52, 1, 3), (128, 2, 2), (70, 1, 1)])
def test_patches_that_lie_far_apart(channels, groups, side, rng):
    check_passes(rng, (3, channels, 21, 30), 70 * groups, Window((side, side), (2, 1), (0, 0), (1, 1)), groups)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("side", "tile"), [(3, 2), (3, 4), (5, 2)])
def test_winograd(side, tile, seed, force_method):
    rng = np.random.default_rng(seed)
    force_method("winograd", tile)
    window = Window((side, side), (1, 1), tuple(rng.integers(side, size=2).tolist()), (1, 1))
    size = [max(1, side - 2 * pad) + int(rng.integers(14)) for pad in window.pad]
    channels, filters = rng.integers(16, 32 if seed % 2 else 130, 2).tolist()
    check_passes(rng, (int(rng.choice([8, 11, 19] if seed % 2 else [1, 2, 7])), channels, *size), filters, window)


@pytest.mark.parametrize("seed", range(9))
def test_winograd_with_gaps_and_frames(seed, force_method):
    rng, (side, tile) = np.random.default_rng(seed), [(3, 2), (3, 4), (5, 2)][seed % 3]
    force_method("winograd", tile)
    kernel = (side, side) if seed < 3 else (int(rng.integers(1, 4)), side, side)
    dilation, pad = rng.integers([[1], [0]], [[4], [6]], (2, len(kernel))).tolist()
    window = Window(kernel, (1,) * len(kernel), tuple(pad), tuple(dilation))
    size = [max(1, span - 2 * pad) + int(rng.integers(4)) for span, pad in zip(window.spans(), pad, strict=True)]
    check_passes(rng, (8 if seed % 2 else 1, int(rng.integers(16, 24)), *size), int(rng.integers(16, 24)), window)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("taps", range(2, 8))
def test_winograd_along_one_axis(taps, seed, force_method):
    rng, kernel = (
        np.random.default_rng([taps, seed]),
        [(taps,), (taps,), (1, taps), (taps, 1), (2, taps), (2, 1, taps)][seed],
    )
    force_method("winograd", 9 - taps)
    dilation, pad = rng.integers([[1], [0]], [[4], [6]], (2, len(kernel))).tolist()
    window = Window(kernel, (1,) * len(kernel), (pad[0], 0) if seed == 3 else tuple(pad), tuple(dilation))
    size = [span + int(rng.integers(100 // len(kernel) ** 3)) for span in window.spans()]
    channels, filters = rng.integers(*((150, 200) if seed == 0 else (16, 40)), 2).tolist()
    check_passes(rng, (int(rng.choice([1, 9])), channels, *size), filters, window)


@pytest.mark.parametrize(
    ("shape", "filters"), [((1, 150, 7, 9), 139), ((6, 70, 18, 19), 83), ((13, 70, 15, 16), 69), ((1, 70, 3, 6, 5), 40)]
)
def test_winograd_with_a_large_weight(shape, filters, force_method, rng):
    force_method("winograd", 4)
    ones = (1,) * (len(shape) - 2)
    check_passes(rng, shape, filters, Window((3,) * len(ones), ones, ones, ones))


def random_layer(rng, kind, rank):
    """Its kernel, planes and groups lead to each method in turn. The second result is its number of input planes."""
    kernel, stride, dilation = rng.integers(1, [[6], [4], [3]], (3, rank))
    channels, filters, groups = *rng.integers(1, 40, 2).tolist(), int(rng.integers(1, 4))
    if kind == "depthwise":
        channels, filters, groups = 1, 1, channels + 1
    elif kind == "few filters":
        channels, filters, groups = channels + 31, 1 + filters % 2, 1
    elif kind != "patches":
        kernel[:], stride[:], groups = 3, 1, 1
        channels, filters = rng.integers(*((32, 48) if kind == "winograd" else (70, 140)), 2).tolist()
    settings = {"k": kernel, "d": stride, "dilation": dilation, "pad": rng.integers(kernel // 2 + 1)}
    if is_transposed := rng.random() < 0.5:
        settings["adj"] = rng.integers(stride)
    named = {name + "THW"[i - rank]: int(values[i]) for name, values in settings.items() for i in range(rank)}
    make = [
        (nn.TemporalConvolution, nn.TemporalFullConvolution),
        (nn.SpatialDilatedConvolution, nn.SpatialFullConvolution),
        (nn.VolumetricDilatedConvolution, nn.VolumetricFullConvolution),
    ][rank - 1][is_transposed]
    named |= {"featFirst": True} if rank == 1 else {}
    return make(channels * groups, filters * groups, nGroup=groups, **named), channels * groups


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", ["patches", "few filters", "depthwise", "winograd", "large weight"])
def test_a_predictor_packs_every_kind_and_unpacks_it_again(kind, seed):
    rng, rank, dtype = np.random.default_rng(seed), [1, 2, 2, 3][seed % 4], [np.float32, np.float64][seed % 3 == 0]
    layer, planes = random_layer(rng, kind, rank)
    model = nn.Sequential(layer, [nn.ReLU(), nn.ReLU6(), nn.Tanh()][seed // 4]).type(dtype)
    predictor = pylayers.Predictor(model)
    for batch in 1, 2:
        x = 4 * rng.standard_normal((batch, planes, *rng.integers(9, 9 + 60 // rank**3, rank)), dtype)
        assert_close(predictor(x), model.forward(x), tolerance_of(dtype))
        assert "[Python]" not in predictor.explain()
    assert_close(pickle.loads(pickle.dumps(predictor))(x), predictor(x), 0)


@pytest.mark.parametrize(("side", "tile"), [(3, 2), (3, 4), (5, 2)])
def test_a_nan_stays_within_the_tiles_that_read_it(side, tile, force_method):
    force_method("winograd", tile)
    layer, x = nn.SpatialConvolution(16, 16, side, side), np.ones((tile, 16, 18, 18))
    for place in range(tile):
        x[place, 0, 8 + place, 8 + place] = np.nan
    for place, y in enumerate(np.isnan(layer.forward(x))):
        first, end = 9 + place - side, 9 + place
        assert y[:, first:end, first:end].all()
        first, end = first // tile * tile, -(-end // tile) * tile
        assert y[:, first:end, first:end].sum() == y.sum()


@pytest.mark.parametrize("seed", range(10))
def test_an_inverted_bottleneck_is_one_step(seed, dtype):
    rng, side, stride, gap = np.random.default_rng(seed), [3, 3, 5][seed % 3], 1 + seed % 2, 1 + seed // 8
    planes, hidden = rng.integers([3, 70], [20, 100]).tolist()
    depthwise = nn.SpatialDilatedConvolution(
        hidden, hidden, side, side, stride, stride, -1, -1, gap, gap, nGroup=hidden
    )
    if seed in (5, 6):
        depthwise = nn.SpatialFullConvolution(hidden, hidden, side, side, stride, stride, 1, 1, nGroup=hidden)
    expanding, mixing = nn.SpatialConvolution(planes, hidden, 1, 1), nn.SpatialConvolution(hidden, planes, 1, 1)
    block = nn.Sequential(expanding, nn.ReLU6(), depthwise, nn.ReLU(), mixing).type(dtype)
    model = nn.Sequential(nn.ConcatTable(block, nn.Identity()), nn.CAddTable()) if seed in (0, 2) else block
    predictor = pylayers.Predictor(model)
    for size in (1, 5, 6), (3, 27, 31):
        x = 4 * rng.standard_normal((*size, planes), dtype).transpose(0, 3, 1, 2)
        assert_close(predictor(x), model.forward(x), tolerance_of(dtype))
        assert len(predictor.explain().splitlines()) == 2


def test_a_predictor_streams_a_large_weight_for_other_tiles(rng):
    layer, methods = nn.SpatialFullConvolution(150, 139, 3, 3, 1, 1, 1, 1), set()
    predictor = pylayers.Predictor(layer)
    for side in 16, 6, 1, 15:
        x = rng.standard_normal((1, 150, side, side), np.float32)
        assert_close(predictor(x), layer.forward(x), 2e-5)
        methods.add(predictor.explain().rpartition("[")[2])
    assert methods == {"winograd 4x4]", "winograd 2x2]", "patches]"}


def test_winograd_can_be_turned_off(rng):
    layer, x = nn.SpatialConvolution(32, 32, 3, 3, 1, 1, 1, 1), rng.standard_normal((4, 32, 16, 16))
    x[0, 0, 5, 5] = np.nan
    assert np.isnan(layer.forward(x)[0, 0]).sum() > 9
    pylayers.set_winograd(False)
    try:
        assert np.isnan(layer.forward(x)[0, 0]).sum() == 9
    finally:
        pylayers.set_winograd(True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.SpatialConvolution(3, 4, 5, 5).forward(np.ones((3, 4, 9))), r"\(4, 9\).*\(5, 5\)"),
        (lambda: nn.SpatialConvolution(3, 4, 3, 3, nGroup=2), "2 groups, got 3 and 4"),
        (lambda: nn.SpatialConvolution(3, 4, 3, 3, 0), "dW of at least 1"),
        (lambda: nn.SpatialFullConvolution(3, 4, 3, 3, 2, 2, adjW=2), "adjustments below the strides"),
        (lambda: nn.SpatialFullConvolution(1, 1, 2, 2, 1, 1, 3, 3).forward(np.ones((1, 2, 2))), "output of size"),
    ],
)
def test_impossible_geometry(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("name", ["kW", "kH", "dW", "padH", "nGroup", "nInputPlane"])
@pytest.mark.parametrize("value", [-3, 0, 2, 7, 2**62, 1.5])
def test_assigned_settings_cannot_crash(name, value):
    layer, x = nn.SpatialConvolution(4, 4, 3, 3), np.ones((2, 4, 8, 8))
    setattr(layer, name, value)
    try:
        assert layer.backward(x, layer.forward(x)).shape == x.shape
    except (ValueError, TypeError, MemoryError) as error:
        assert str(error)


def test_without_propagateBack_only_the_parameters_get_a_gradient():
    layer, x = nn.SpatialConvolution(2, 2, 3, 3, propagateBack=False), np.ones((2, 4, 4))
    assert not layer.backward(x, np.ones_like(layer.forward(x))).any()
    assert (layer.gradWeight == 4).all()


def test_connection_tables():
    assert nn.tables.full(2, 2).tolist() == [[1, 1], [2, 1], [1, 2], [2, 2]]
    assert nn.tables.oneToOne(2).tolist() == [[1, 1], [2, 2]]
    table = nn.tables.random(6, 10, 3)
    assert len(np.unique(table, axis=0)) == 30
    assert np.bincount(table[:, 0])[1:].tolist() == [5] * 6
    assert np.bincount(table[:, 1])[1:].tolist() == [3] * 10
