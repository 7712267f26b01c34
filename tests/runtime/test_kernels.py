"""The core kernels against NumPy: accuracy over the whole range, and random shapes and strides."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pylayers
from pylayers import nn, ops
from pylayers.ops import _compute

FUNCTIONS = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
}
SIZES = [0, 1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 33, 70]


def whole_range(dtype, rng, count=60_000):
    """Random bit patterns, which cover every exponent; the ranges where the functions bend; and the special values."""
    info = np.finfo(dtype)
    patterns = np.frombuffer(rng.bytes(count * info.bits // 8), dtype)
    reach = 5 - np.log(info.smallest_subnormal)
    ranges = [rng.uniform(low, high, count) for low, high in [(-1, 1), (0.5, 2), (-20, 20), (-reach, reach)]]
    special = [0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    return np.concatenate([patterns[~np.isnan(patterns)], *ranges, special, np.negative(special)], dtype=dtype)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_two_ulp(name, dtype, rng):
    wider = np.float64 if dtype == np.float32 else np.longdouble
    if np.finfo(wider).eps == np.finfo(dtype).eps:
        pytest.skip("this platform has no wider type to compare with")
    x = whole_range(dtype, rng)
    got = getattr(ops, name)(x)
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name](x.astype(wider))
        rounded = exact.astype(dtype)
        errors = abs(got - exact) / np.spacing(abs(rounded))
    finite = np.isfinite(rounded)
    assert_array_equal(got[~finite], rounded[~finite])
    assert errors[finite].max() <= 2, x[finite][errors[finite].argmax()]


def test_softmax_keeps_small_probabilities(dtype):
    assert_allclose(nn.SoftMax().forward(np.array([-5.204, 7.8325], dtype)), [2.17931e-6, 0.99999782], rtol=3e-6)


def test_softplus_does_not_overflow(dtype):
    layer, x = nn.SoftPlus(), np.array([-1000, 1000], dtype)
    assert_array_equal([layer.forward(x), layer.backward(x, [1, 1])], [[0, 1000], [0, 1]])


def random_shape(rng, lowest_rank=0, limit=150_000):
    while True:
        shape = tuple(rng.choice([*SIZES, 300, 5000], rng.integers(lowest_rank, 6)).tolist())
        if np.prod(np.maximum(shape, 1)) <= limit:
            return shape


def random_view(rng, shape, dtype):
    """Small whole numbers, whose sums are exact, in a view with random axis order, steps and offset."""
    order = rng.permutation(len(shape)) if rng.random() < 0.6 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, -1, 2], len(shape)) if rng.random() < 0.5 else np.ones(len(shape), int)
    margin = int(rng.random() < 0.3)
    base = rng.integers(-3, 4, [shape[i] * abs(steps[i]) + margin for i in order], np.int8).astype(dtype)
    view = base.transpose(np.argsort(order))[(*[slice(margin, None)] * len(shape), ...)]
    return view[(*[slice(None, None, step) for step in steps], ...)]


def random_broadcastable(rng, shape):
    return tuple(size if rng.random() < 0.6 else 1 for size in shape[rng.integers(len(shape) + 1) :])


def trials(rng, count):
    for _ in range(count):
        pylayers.set_num_threads(int(rng.choice([1, 2, 3])))
        yield


def test_elementwise(dtype, rng):
    for _ in trials(rng, 300):
        shape = random_shape(rng)
        a, out = random_view(rng, shape, dtype), random_view(rng, shape, dtype)
        b = random_view(rng, random_broadcastable(rng, shape) if rng.random() < 0.5 else shape, dtype)
        assert_array_equal(_compute.elementwise("add_scaled", b, a, settings=(2,)), b + a + a, strict=True)
        assert _compute.elementwise_sum("multiply", a, b) == (a * b).sum(dtype=float)
        around = out.base.sum(dtype=float) - out.sum(dtype=float)
        assert_array_equal(_compute.elementwise("multiply", a, b, out=out), a * b)
        assert out.base.sum(dtype=float) - out.sum(dtype=float) == around
        want = out + np.flip(out)
        assert_array_equal(_compute.elementwise("add", out, np.asarray(np.flip(out)), out=out), want)


def test_results_too_large_for_the_cache(dtype, rng):
    x = np.resize(rng.integers(-3, 4, 1009).astype(dtype), 40_000_000 // np.dtype(dtype).itemsize + 3)
    assert np.array_equal(ops.abs(x, out=np.empty(x.size + 1, dtype)[1:]), abs(x))
    assert np.array_equal(ops.cmul([x, x, 2]), 2 * x * x)
    assert all(np.array_equal(gradient, x * x) for gradient in ops.cmul_gradient([x, x], x))
    matrix = x[: x.size // 1001 * 1001].reshape(-1, 1001)
    for layer in nn.Sum(1, squeeze=False), nn.Sum(2, squeeze=False):
        y = layer.forward(matrix)
        assert np.array_equal(layer.backward(matrix, y), np.broadcast_to(y, matrix.shape))


@pytest.mark.parametrize("threads", [4, 6, 70])
def test_work_is_done_once_however_the_threads_take_it(threads, rng):
    """With more threads than cores, the first to run take most of the others' shares."""
    pylayers.set_num_threads(threads)
    x = np.zeros(1_000_003, np.float32)
    for _ in range(4):
        _compute.elementwise("shift", x, settings=(1,), out=x)
    assert (x == 4).all()
    for m, k, n in (2000, 40, 50), (5, 300, 2000), (500, 90, 700), (900, 500, 300):
        a, b = rng.integers(-3, 4, (m, k)).astype(np.float32), rng.integers(-3, 4, (k, n)).astype(np.float32)
        assert_array_equal(_compute.matmul(a, b, np.ones((m, n), np.float32), add=True), a @ b + 1)


def test_sums(dtype, rng):
    for _ in trials(rng, 300):
        x = random_view(rng, random_shape(rng, 1, 400_000), dtype)
        axis = int(rng.integers(x.ndim))
        y = ops.sum(x, axis)
        assert_array_equal(y, x.sum(axis), strict=True)
        assert_array_equal(ops.sum_gradient(x, y, axis), np.broadcast_to(np.expand_dims(y, axis), x.shape))
        layer = nn.Sum(axis=axis, squeeze=bool(rng.integers(2)))
        assert_array_equal(layer.forward(x).reshape(y.shape), y)
        assert_array_equal(layer.backward(x, y), ops.sum_gradient(x, y, axis), strict=True)


def test_products_of_tables(dtype, rng):
    for _ in trials(rng, 150):
        shape = (*random_shape(rng, 1, 50_000), 2)
        shapes = [random_broadcastable(rng, shape) if rng.random() < 0.4 else shape for _ in range(rng.integers(4))]
        table = [random_view(rng, one, dtype) for one in [*shapes, shape] if one != (2, 1)]
        dy, full = random_view(rng, shape, dtype), np.broadcast_arrays(*table)
        assert_array_equal(ops.cmul(table), np.prod(full, 0))
        for i, gradient in enumerate(ops.cmul_gradient(table, dy)):
            padded = (1,) * (len(shape) - table[i].ndim) + table[i].shape
            summed = tuple(axis for axis, size in enumerate(padded) if size == 1)
            want = np.prod([dy, *full[:i], *full[i + 1 :]], 0).sum(summed)
            assert_array_equal(gradient, want.reshape(table[i].shape), strict=True)


def test_softmax(dtype, rng):
    for _ in trials(rng, 100):
        shape = random_shape(rng, 1)
        x, dy = random_view(rng, shape, dtype), random_view(rng, shape, dtype)
        layer = nn.SoftMax(axis=int(rng.integers(x.ndim)))
        powers = np.exp(x, dtype=float)
        y = powers / powers.sum(layer.axis, keepdims=True)
        assert_allclose(layer.forward(x), y, rtol=1e-5)
        assert_allclose(layer.backward(x, dy), y * (dy - (y * dy).sum(layer.axis, keepdims=True)), atol=1e-5)


def test_matrix_product(dtype, rng):
    for _ in trials(rng, 300):
        m, k, n = rng.choice([*SIZES, 6, 12, 97, 130, 260, 530], 3).tolist()
        batch = (int(rng.integers(4)),) if rng.random() < 0.25 else ()
        a, b, out = (random_view(rng, (*batch, *shape), dtype) for shape in [(m, k), (k, n), (m, n)])
        bias = rng.integers(-3, 4, n).astype(dtype) if rng.random() < 0.5 else None
        add, product = bool(rng.integers(2)), a.copy() @ b.copy()
        assert_array_equal(_compute.matmul(a, b), product, strict=True)
        want = 0.5 * product + (0 if bias is None else bias) + add * out
        if not add:
            out[...] = np.nan
        assert_array_equal(_compute.matmul(a, b, out, scale=0.5, add=add, bias=bias), want)


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 5000, 300), (300, 5000, 1), (3, 20, 9000), (9000, 20, 3), (700, 1100, 600)]
)
def test_long_matrix_products(m, k, n, dtype, rng):
    a, b = rng.integers(-3, 4, (m, k)).astype(dtype), rng.integers(-3, 4, (k, n)).astype(dtype)
    want = a @ b
    for first, second in "CC", "CF", "FC", "FF":
        assert np.array_equal(_compute.matmul(a.copy(first), b.copy(second)), want)


@pytest.mark.parametrize(("k", "n"), [(40, 49), (700, 113), (1100, 200), (130, 577)])
def test_packed_products_of_any_height(k, n, dtype, rng):
    """Few rows stream the weight and many take it in blocks; the epilogue must follow the last block along k."""
    layer = nn.Linear(k, n)
    layer.weight[...], layer.bias[...] = rng.integers(-3, 4, (n, k)), rng.integers(-3, 4, n)
    residual = nn.Sequential(nn.ParallelTable(layer, nn.Identity()), nn.CAddTable(), nn.Abs())
    predictor = pylayers.Predictor(residual)
    for m in *range(1, 15), 32, 101, 130:
        x, addend = (rng.integers(-3, 4, (m, size)).astype(dtype) for size in (k, n))
        assert_array_equal(predictor([x, addend]), abs(x @ layer.weight.T + layer.bias + addend), strict=True)


def test_a_row_rounds_alike_in_every_tile(dtype, rng):
    """Which tile computes a row depends on how the threads divide the rows, and on the width of the last columns."""
    x = rng.standard_normal((113, 27)).astype(dtype)
    for n in range(3, 131):
        layer = nn.Linear(27, n)
        predictor = pylayers.Predictor(nn.Sequential(layer, nn.ReLU()))
        y = predictor(x)
        assert_allclose(y, np.maximum(x @ layer.weight.T + layer.bias, 0), atol=1e-5)
        for height in range(1, 7):
            assert_array_equal(predictor(x[50 : 50 + height]), y[50 : 50 + height])


@pytest.mark.huge
def test_more_than_2_to_the_31_elements():
    x = np.zeros((2_097_153, 1024), np.float32)
    x[-1] = -2
    assert nn.Sum(2).forward(x)[-2:].tolist() == [0, -2048]
    assert nn.Sum(1).forward(x)[-1] == nn.Sum().forward(x.reshape(-1)) / 1024 == -2
    linear = nn.Linear(1024, 1, False)
    linear.weight[...] = 1
    assert linear.forward(x)[-1] == -2048
    assert nn.Abs().forward(x)[-2:, -1].tolist() == [0, 2]
    assert nn.CMulTable().forward([x, x])[-2:, -1].tolist() == [0, 4]
