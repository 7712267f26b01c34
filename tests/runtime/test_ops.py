"""Every operator does what its schema says."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import LAYOUTS, assert_close, copied, leaves, tree_map

from pylayers import ops

SHAPE = (3, 4, 1500)
OPTIONS = {"sum": {"axis": (0, -1), "average": True}}
every_operator = pytest.mark.parametrize("schema", ops.schemas(), ids=lambda schema: schema.name)


def call(schema, *inputs, **options):
    return getattr(ops, schema.name)(*inputs, **options_of(schema), **options)


def options_of(schema):
    return OPTIONS.get(schema.name.removesuffix("_gradient"), {})


def inputs_for(schema, rng, dtype=np.float64):
    def draw():
        size = rng.uniform(0.1, 0.9, SHAPE) + rng.integers(0, 3, SHAPE) * 1.6  # away from kinks
        return (size if schema.name.startswith(("log", "sqrt", "pow")) else size * rng.choice([-1, 1], SHAPE)).astype(
            dtype
        )

    first = [draw() for _ in range(4)] if schema.inputs[0] == "inputs" else draw()
    if "dy" not in schema.inputs:
        return [first]
    y = call(ops.schema(schema.name.removesuffix("_gradient")), first)
    return [y if schema.inputs[0] == "y" else first, rng.standard_normal(y.shape).astype(dtype)]


def test_the_public_names_are_the_schemas():
    assert set(ops.__all__) - {"Schema", "schema", "schemas"} == {schema.name for schema in ops.schemas()}
    with pytest.raises(ValueError, match="hard_sigmoid"):
        ops.schema("hardsigmoid")


@every_operator
def test_signature(schema):
    function = getattr(ops, schema.name)
    parameters = inspect.signature(function).parameters
    assert list(parameters) == [*schema.inputs, *schema.arguments, "out"]
    assert {name: parameters[name].default for name in schema.arguments} == schema.arguments
    assert function.__doc__ == schema.doc


@every_operator
@pytest.mark.parametrize("kind", [np.float32, np.float64, np.float16, np.int32])
def test_shape_and_type_inference(schema, kind, rng):
    inputs = tree_map(lambda array: array.astype(kind), inputs_for(schema, rng))
    if "dy" in schema.inputs:
        inputs[-1] = inputs[-1].astype(np.float64)
    result, arrays = call(schema, *inputs), leaves(inputs)
    shape = schema.infer_shape(*[array.shape for array in arrays], **options_of(schema))
    assert tree_map(np.shape, result) == shape
    assert {leaf.dtype for leaf in leaves(result)} == {schema.infer_type(*[array.dtype for array in arrays])}


@pytest.mark.parametrize("schema", [schema for schema in ops.schemas() if schema.gradient], ids=lambda s: s.name)
def test_gradient_operator(schema, rng):
    (x,) = inputs_for(schema, rng)
    y = call(schema, x)
    dy, direction = rng.standard_normal(y.shape), rng.standard_normal(np.shape(x))
    dx = call(ops.schema(schema.gradient), y if schema.gradient_needs == "output" else x, dy)
    above, below = (
        type(x)(moved) if isinstance(x, list) else moved for moved in (x + 1e-7 * direction, x - 1e-7 * direction)
    )
    assert np.vdot(dx, direction) == pytest.approx(np.vdot(call(schema, above) - call(schema, below), dy) / 2e-7, 1e-5)
    if schema.gradient_needs == "input" and not schema.keeps_input(*schema.arguments.values()):
        assert_array_equal(call(ops.schema(schema.gradient), y, dy), dx)


@every_operator
def test_out_in_any_layout(schema, dtype, rng):
    inputs = inputs_for(schema, rng, dtype)
    want = call(schema, *inputs)
    for layout in "fortran", "reversed", "sliced":
        out = tree_map(LAYOUTS[layout], tree_map(np.zeros_like, want))
        assert all(a is b for a, b in zip(leaves(call(schema, *inputs, out=out)), leaves(out), strict=True))
        assert_close(out, want, 0)


@every_operator
def test_an_unfit_out_is_refused(schema, rng):
    inputs = inputs_for(schema, rng)
    result = call(schema, *inputs)
    spoilers = [LAYOUTS[name] for name in ("read-only", "misaligned", "byte-swapped")]
    for spoil in *spoilers, np.float32, np.ndarray.tolist, lambda array: array[1:]:
        with pytest.raises((ValueError, TypeError), match=f"{schema.name}.*out"):
            call(schema, *inputs, out=tree_map(spoil, result))


@every_operator
def test_out_may_be_the_inputs_that_the_schema_names(schema, dtype, rng):
    original = inputs_for(schema, rng, dtype)
    want = call(schema, *original)
    for name, _ in schema.inplace:
        position = schema.inputs.index(name)
        for i in range(len(leaves(original[position]))):
            inputs = copied(original)
            out = leaves(inputs[position])[i]
            if isinstance(want, list):
                out = [out if j == i else np.empty_like(item) for j, item in enumerate(want)]
            assert_close(call(schema, *inputs, out=out), want, 0)


@every_operator
def test_any_other_overlap_is_refused(schema, rng):
    inputs = inputs_for(schema, rng)
    result = call(schema, *inputs)
    for position in range(len(inputs)):
        first, like, memory = leaves(inputs[position])[0], leaves(result)[0], np.ones(np.prod(SHAPE) + 1)
        given, out = list(inputs), memory[1 : like.size + 1].reshape(like.shape)
        given[position] = memory[: first.size].reshape(first.shape)
        if isinstance(inputs[position], list):
            given[position] = [given[position], *inputs[position][1:]]
        with pytest.raises(ValueError, match=f"overlaps {schema.inputs[position]}"):
            call(schema, *given, out=[out, *result[1:]] if isinstance(result, list) else out)
        assert (memory == 1).all()


@pytest.mark.parametrize("schema", [schema for schema in ops.schemas() if "dy" in schema.inputs], ids=lambda s: s.name)
def test_a_wrong_dy_is_refused(schema, rng):
    first, dy = inputs_for(schema, rng)
    with pytest.raises(ValueError, match="dy of shape"):
        call(schema, first, dy[:1])
    with pytest.raises(ValueError, match="dy of shape"):
        schema.infer_shape(SHAPE, dy[:1].shape, **options_of(schema))


def test_interleaved_views_do_not_overlap():
    pairs = np.array([[-1.0, 0], [2, 0]])
    ops.abs(pairs[:, 0], out=pairs[:, 1])
    assert_array_equal(pairs, [[-1, 1], [2, 2]])


def test_arguments_by_position_and_by_name():
    assert ops.elu(-np.inf, 3) == ops.elu(alpha=3, x=-np.inf) == -3
    assert ops.elu_gradient(-1.0, 2, 3) == ops.elu_gradient(y=-1.0, dy=2, alpha=3) == 4
    with pytest.raises(ValueError, match="alpha"):
        ops.elu(1.0, -1)
    with pytest.raises(TypeError, match="beta"):
        ops.elu(1.0, beta=1)


@every_operator
@pytest.mark.parametrize("bad", ["a", 1j, np.ones(3)], ids=["text", "complex", "array"])
def test_an_argument_that_is_no_number_is_named(schema, bad, rng):
    for name in schema.arguments.keys() - {"keepdims", "average"}:
        with pytest.raises(TypeError, match=f"expected {name} to be a"):
            getattr(ops, schema.name)(*inputs_for(schema, rng), **{name: bad})


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
@pytest.mark.parametrize("keepdims", [False, True])
def test_sum_counts_axes_as_numpy_does(axis, keepdims, rng):
    x = rng.standard_normal((2, 3, 4))
    assert_close(ops.sum(x, axis, keepdims=keepdims), x.sum(axis, keepdims=keepdims), 1e-14)
    assert_close(ops.sum(x, axis, keepdims=keepdims, average=True), x.mean(axis, keepdims=keepdims), 1e-14)
    assert not np.shares_memory(ops.sum(x, axis), x)


@pytest.mark.parametrize("axis", [2, -3, (0, -2)])
def test_sum_refuses_bad_axes(axis):
    with pytest.raises(ValueError, match="axes"):
        ops.sum(np.ones((2, 3)), axis)
