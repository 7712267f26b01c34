"""The integer product against NumPy's integers. Its results are compared exactly, on every instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pylayers
from pylayers._runtime.dispatch import kernels

SIZES = [1, 2, 3, 5, 8, 13, 31, 33, 64, 67, 97, 130, 261]


@pytest.fixture(params=[True, False], ids=["best", "without VNNI"])
def kernel(request, dtype):
    module = kernels[np.dtype(dtype).itemsize].integer_matrix
    module.use_vnni(request.param)
    yield module
    module.use_vnni(True)


def packed(kernel, weight):
    panels = np.full(kernel.packed_weight_size(*weight.shape), 99, np.int8)
    kernel.pack_weight(weight, panels)
    return panels


def multiply(kernel, x, weight, scales):
    y = np.empty((len(x), len(weight)), x.dtype)
    kernel.product(x, weight, scales[:, None], None, y)
    return y


def reference(x, weight, scales):
    below, above = -x.min(1, keepdims=True, initial=0), x.max(1, keepdims=True, initial=0)
    scale = np.maximum((above + below) / 127, np.finfo(x.dtype).tiny)
    zero = np.rint(below / scale)
    steps = np.clip(np.rint(x * (1 / scale)), -zero, 127 - zero).astype(np.int64)
    return (steps @ weight.astype(np.int64).T).astype(x.dtype) * (scales * scale)


def test_random_shapes(kernel, dtype, rng, always_parallel):
    for _ in range(80):
        m, k, n = rng.choice(SIZES, 3)
        pylayers.set_num_threads(int(rng.integers(1, 4)))
        x, scales = rng.normal(rng.normal(), 1, (m, k)).astype(dtype), rng.uniform(0.5, 2, n).astype(dtype)
        weight = rng.integers(-128, 128, (n, k), np.int8)
        assert_array_equal(multiply(kernel, x, weight, scales), reference(x, weight, scales), strict=True)
        kernel.unpack_weight(packed(kernel, weight), again := np.empty_like(weight))
        assert_array_equal(again, weight)


def test_the_largest_sums_do_not_saturate(kernel, dtype):
    k = kernel.MAX_INPUTS
    x, weight = np.full((2, k), [[127], [-127]], dtype), np.full((2, k), [[127], [-128]], np.int8)
    want = np.outer([127, -127], [127, -128]) * k
    assert_array_equal(multiply(kernel, x, weight, np.ones(2, dtype)), want.astype(dtype))
    with pytest.raises(ValueError, match="sizes"):
        packed(kernel, np.zeros((1, k + 1), np.int8))


@pytest.mark.parametrize("weight_type", [np.int8, np.uint8])
@pytest.mark.parametrize("largest", [64, 65, 128], ids=["safe in pairs", "just unsafe", "any"])
def test_codes_of_8_bits_are_exact(largest, weight_type, kernel, dtype, rng, always_parallel):
    """Only ONNX's operators have such codes."""
    signed = rng.integers(-largest, min(largest + 1, 128), (130, 200))
    signed[:, 3], signed[:, 100], signed[:, 128:] = min(largest, 127), -largest, signed[:, 128:] // 4
    offset = 128 if weight_type == np.uint8 else 0
    weight, zeros = (signed + offset).astype(weight_type), (rng.integers(-9, 9, 200) + offset).astype(weight_type)
    sums = pylayers.onnx.Operator("MatMulInteger", 13, constants={1: weight, 2: np.array(7, np.uint8), 3: zeros})
    cast = pylayers.onnx.Operator("Cast", 13, {"to": 1 if dtype == np.float32 else 11})
    predictor = pylayers.Predictor(pylayers.nn.Sequential(sums, cast))
    for rows in 1, 7, 110:
        codes = rng.integers(0, 256, (rows, 130), np.uint8)
        codes[0] = 255
        assert_array_equal(predictor(codes), (codes.astype(int) - 7) @ (weight.astype(int) - zeros))
    assert "[int8]" in predictor.explain()


@pytest.mark.parametrize("k", [7, 64, 101])
def test_an_odd_row_leaves_the_others_alone(k, kernel, dtype, rng):
    x, weight, scales = (
        rng.standard_normal((12, k)).astype(dtype),
        rng.integers(-127, 128, (70, k), np.int8),
        np.ones(70, dtype) / 1024,
    )
    usual, limits = multiply(kernel, x, weight, scales), np.finfo(dtype)
    x[0], x[1], x[2, 0], x[3, -1], x[4, k // 2], x[5, 1] = 0, limits.tiny / 4, np.nan, np.nan, np.inf, -np.inf
    x[6, 2], x[7, :2] = 1e30, (limits.max, -limits.max)
    y = multiply(kernel, x, weight, scales)
    assert not y[:2].any()
    assert np.isnan(y[2:6]).all()
    exact = x[6:8].astype(np.float64) @ (weight * scales[:, None]).astype(np.float64).T
    assert (abs(y[6:8] - exact).max(1) <= 0.02 * abs(exact).max(1)).all()
    assert_array_equal(y[8:], usual[8:])
