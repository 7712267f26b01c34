"""The compiled steps for integers, booleans and casts, held to the operators' NumPy forms."""

import numpy as np
import onnx
import pytest

import pylayers
from pylayers import nn
from pylayers.onnx import Operator

INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "int64"]
TYPES = ["bool", *INTEGERS, "float32", "float64"]
SHAPE = 3, 41, 70  # several blocks of any type, which end inside a row


def drawn(rng, dtype, shape=SHAPE):
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        wide = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return np.where(rng.random(shape) < 0.5, wide, wide % 3)
    return (rng.integers(0, 3, shape) * rng.integers(0, 200, shape) / 4).astype(dtype)


def assert_compiles_alike(module, inputs):
    predictor = pylayers.Predictor(module)
    np.testing.assert_array_equal(predictor(inputs), module.forward(inputs), strict=True)
    assert "[Python]" not in predictor.explain()


@pytest.mark.parametrize("source", TYPES)
def test_every_cast(source, rng, always_parallel):
    x = drawn(rng, source)
    for target in TYPES:
        cast = Operator("Cast", 21, {"to": onnx.helper.np_dtype_to_tensor_dtype(np.dtype(target))})
        assert_compiles_alike(cast, x)
        assert_compiles_alike(cast, x[:, ::-2, 1:])


@pytest.mark.parametrize("dtype", TYPES)
def test_every_function_of_two_operands(dtype, rng, always_parallel):
    kinds = ["Equal", "Less", "LessOrEqual"]
    kinds += {"b": ["And", "Or", "Xor"], "f": []}.get(dtype[0], ["Add", "Sub", "Mul", "Max", "Min", "Div", "Mod"])
    a = drawn(rng, dtype)
    for b in drawn(rng, dtype), drawn(rng, dtype, (41, 1)), drawn(rng, dtype, SHAPE[::-1]).T:
        for kind in kinds:
            assert_compiles_alike(Operator(kind, 21), [a, np.where(b, b, 1) if kind in ("Div", "Mod") else b])
        assert_compiles_alike(Operator("Where", 21), [drawn(rng, "bool", SHAPE[1:]), a, b])


def test_conditions_on_floats_join_their_chain(rng):
    def both(kind, first, second):
        return nn.Sequential(nn.ConcatTable(first, second), Operator(kind, 21))

    zero = np.float32(0)
    is_number = nn.Sequential(Operator("IsNaN", 21), Operator("Not", 21))
    condition = both("And", is_number, Operator("GreaterOrEqual", 21, constants={1: zero}))
    model = nn.Sequential(nn.ConcatTable(condition, nn.Identity()), Operator("Where", 21, constants={2: zero}))
    x = np.where(rng.random(SHAPE) < 0.1, np.nan, rng.standard_normal(SHAPE)).astype(np.float32)
    predictor = pylayers.Predictor(model)
    np.testing.assert_array_equal(predictor(x), np.where(x >= 0, x, 0))
    assert len(predictor.explain().splitlines()) == 2


@pytest.mark.parametrize(("kind", "exact"), [("Sin", np.sin), ("Cos", np.cos)])
def test_waves_keep_their_digits_far_from_zero(kind, exact, rng):
    near_zeros = np.arange(-3000, 3000) * np.pi / 2
    x = np.r_[near_zeros, rng.standard_normal(20000) * 10 ** rng.uniform(-30, 12, 20000)].astype(np.float32)
    np.testing.assert_allclose(Operator(kind, 21).forward(x), exact(x.astype(np.float64)), rtol=2.4e-7)
    assert np.isnan(Operator(kind, 21).forward(np.float32([np.nan, np.inf, -np.inf]))).all()
    assert (abs(Operator(kind, 21).forward(np.float32([1e16, -1e25, 3e38]))) <= 1).all()
