"""Each of ONNX's operators: its results, its compiled steps, its exported form, its gradient and its refusals."""

import itertools

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from operator_rows import ROWS, Given, Row, f32, whole, x
from support import leaves

import pylayers
from pylayers._graph.onnx import OPERATORS
from pylayers.onnx import Operator

NEWEST_IN_RUNTIME = 23  # of the opsets that ONNX Runtime is relied on for
# These cut a program, since they are random or their sizes depend on the data.
DYNAMIC = ("Compress", "NonMaxSuppression", "NonZero", "Random", "Range", "Slice")
every_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.kind)


def run_in_onnxruntime(model, feeds):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def expected(row, feeds):
    if row.opset > NEWEST_IN_RUNTIME:
        return ReferenceEvaluator(row.model()).run(None, feeds)
    return run_in_onnxruntime(row.model(), feeds)


def assert_same(got, want):
    for one, other in zip(leaves(got), want, strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(one, other, rtol=2e-4 if other.dtype.kind == "f" else 0, atol=2e-5)


def module_of(row, inputs, attributes=None):
    """The operator, and its input."""
    absent = {position: None for position, array in enumerate(inputs) if array is None}
    module = Operator(row.kind, row.opset, row.attributes | (attributes or {}), absent, row.outputs)
    return module, [array for array in inputs if array is not None]


def test_every_operator_has_a_row():
    assert {row.kind for row in ROWS} == set(OPERATORS)


@every_row
def test_it_agrees_with_onnx_runtime_plain_compiled_saved_widened_and_exported(row, rng, tmp_path):
    onnx.save(row.model(), tmp_path / "row.onnx")
    model = pylayers.load(tmp_path / "row.onnx")
    predictor = pylayers.Predictor(model)
    for n in 3, 6, 1:
        feeds = row.feeds(rng, n)
        want = expected(row, feeds)
        assert_same(model.forward(feeds), want)
        assert_same(predictor(feeds), want)
        assert_same(predictor({name: np.array(array, order="F") for name, array in feeds.items()}), want)
        is_exempt = row.kind.startswith(DYNAMIC) or (row.kind, row.outputs) == ("MaxPool", 2)
        is_exempt |= row.kind == "RoiAlign" and "sampling_ratio" not in row.attributes
        assert is_exempt or "[Python]" not in predictor.explain()
    pylayers.save(model, tmp_path / "copy.safetensors")
    copy = pylayers.load(tmp_path / "copy.safetensors")
    assert_same(copy.forward(feeds), want)
    if "Quantize" not in row.kind and "QLinear" not in row.kind:  # which round differently from wider floats
        assert_same(pylayers.Predictor(copy.double())(feeds), widened(want))
    if row.attributes.get("reduction") in ("max", "min"):
        with pytest.raises(ValueError, match="has no form in opset"):
            pylayers.export_onnx(model, tmp_path / "again.onnx", feeds)
        return
    pylayers.export_onnx(model, tmp_path / "again.onnx", row.feeds(rng, 4), free_axes=row.free_axes())
    again, feeds = onnx.load(tmp_path / "again.onnx"), row.feeds(rng, 5)
    types = {x.name: onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type) for x in again.graph.input}
    results = run_in_onnxruntime(again, {name: array.astype(types[name]) for name, array in feeds.items()})
    assert_same(results, [y.astype(np.float32) if y.dtype == np.float64 else y for y in expected(row, feeds)])


def assert_gradient(module, inputs, rng, step=1e-6):
    """Along a random direction for each input."""
    outputs = leaves(module.forward(inputs))
    seeds = [rng.standard_normal(y.shape) if y.dtype.kind == "f" else None for y in outputs]
    gradients = module.backward(inputs, seeds if len(seeds) > 1 else seeds[0])

    def loss(position, moved):
        results = leaves(module.forward([moved if i == position else array for i, array in enumerate(inputs)]))
        return sum((y * seed).sum() for y, seed in zip(results, seeds, strict=True) if seed is not None)

    for position, (array, gradient) in enumerate(zip(inputs, gradients, strict=True)):
        if array.dtype.kind == "f" and not (module.opType in ("Resize", "Upsample") and position > 0):
            direction = rng.standard_normal(array.shape)
            ahead, behind = (loss(position, np.asarray(array + sign * step * direction)) for sign in (1, -1))
            assert gradient is None or gradient.shape == array.shape
            found = 0 if gradient is None else (gradient * direction).sum()
            assert found == pytest.approx((ahead - behind) / (2 * step), rel=1e-5, abs=1e-6), f"input {position}"


def widened(arrays):
    return [array.astype(np.float64) if array is not None and array.dtype.kind == "f" else array for array in arrays]


@pytest.mark.parametrize("row", [row for row in ROWS if not row.kind.startswith("Random")], ids=lambda row: row.kind)
def test_its_gradient_matches_finite_differences(row, rng):
    module, inputs = module_of(row, widened(row.draw(rng, 3)))
    if inputs and any(y.dtype.kind == "f" for y in leaves(module.double().forward(inputs))):
        assert_gradient(module, inputs, rng)


@pytest.mark.parametrize("zeros", [1, 2])
def test_products_have_a_gradient_at_zeros(zeros, rng):
    factors = rng.uniform(1, 2, (4, 2))
    factors[:zeros, 0] = 0
    assert_gradient(Operator("ReduceProd", 13, {"axes": [0]}), [factors], rng)
    scatter = Operator("ScatterND", 18, {"reduction": "mul"})
    assert_gradient(scatter, [factors[1:], np.array([[0], [0], [2], [0]]), factors], rng)


HOSTILE_INTEGERS = (-(2**63), -(2**31) - 1, -7, -1, 0, 7, 2**31, 2**40, 2**63 - 1)
HOSTILE_FLOATS = (-1e30, -1.0, 0.0, 1e-30, 1e30, np.inf, np.nan)
LARGEST_RESULT = 1 << 16  # elements, where no row's inputs have 2**14
COMPILED_SHARE = 0.2


def hostile_attributes(row):
    """Each attribute that ONNX knows, in turn."""
    for name, attribute in onnx.defs.get_schema(row.kind, row.opset).attributes.items():
        usual, kind = row.attributes.get(name), attribute.type.name
        numbers = HOSTILE_FLOATS if kind.startswith("FLOAT") else HOSTILE_INTEGERS
        if kind in ("INTS", "FLOATS"):
            usual = usual or [1, 1]
            choices = [[], usual * 2, *([number, *usual[1:]] for number in numbers)]
        else:
            choices = numbers if kind in ("INT", "FLOAT") else ["", "a,a->aa", ["x"], np.array([])]
        yield from ({name: choice} for choice in choices)


def hostile_inputs(row, inputs):
    """Each input in turn: with extreme elements, of another shape or type, or left out."""
    for position, array in enumerate(inputs):
        if array is None:
            continue
        choices = [None, array[None], array.ravel()[:0], np.ones((), array.dtype)]
        choices += [array.astype(bool), array.astype(np.int8)]
        choices += [array[:0], array[..., :0], array[..., 1:]] if array.ndim else []
        if array.dtype == np.int64:
            choices += [np.full_like(array, n) for n in HOSTILE_INTEGERS]
        elif array.dtype.kind == "f" and array.size < 5 and not isinstance(row.inputs[position], Given):
            choices += [np.full_like(array, n) for n in HOSTILE_FLOATS]
        yield from ([*inputs[:position], choice, *inputs[position + 1 :]] for choice in choices)


@pytest.mark.parametrize("row", {row.kind: row for row in ROWS[::-1]}.values(), ids=lambda row: row.kind)
def test_whatever_is_wrong_with_a_node_is_a_value_error(row, rng):
    """Whatever is accepted must be small, and the same when compiled. That is slow to find out, so some are tried."""
    inputs = row.draw(rng, 2)
    variants = itertools.chain(
        (module_of(row, inputs, attributes) for attributes in hostile_attributes(row)),
        (module_of(row, changed) for changed in hostile_inputs(row, inputs)),
    )
    for module, given in variants:
        try:
            outputs = leaves(module.forward(given))
        except ValueError:
            continue
        assert all(y.size <= LARGEST_RESULT for y in outputs)
        if rng.random() < COMPILED_SHARE and not row.kind.startswith("Random"):
            compiled = leaves(pylayers.Predictor(module)(given))
            assert [(y.shape, y.dtype) for y in compiled] == [(y.shape, y.dtype) for y in outputs]


def outcome(run, inputs):
    try:
        return [(y.shape, y.dtype) for y in leaves(run(inputs))]
    except ValueError:
        return "refused"


@every_row
def test_a_predictor_that_has_run_refuses_what_the_module_refuses(row, rng):
    """Its guards are all that stands between other sizes and the kernels."""
    module, inputs = module_of(row, row.draw(rng, 3))
    predictor = pylayers.Predictor(module)
    predictor(inputs)
    for position, array in enumerate(inputs):
        if array.ndim:
            shape, axis = list(array.shape), rng.integers(array.ndim)
            shape[axis] = rng.choice([0, 1, shape[axis] + 1])
            changed = [*inputs[:position], np.resize(array, shape), *inputs[position + 1 :]]
            assert outcome(predictor, changed) == outcome(module.forward, changed)


@pytest.mark.parametrize(
    "row",
    [
        Row("Gather", x(3, 2), whole(0, 3, 4)),
        Row("GatherElements", x(3, 2), whole(0, 3, 4, 2)),
        Row("GatherND", x(3, 3), whole(0, 3, 4, 2)),
        Row("ScatterElements", x(3, 2), whole(0, 3, 4, 2), x(4, 2)),
        Row("ScatterND", x(3, 3), whole(0, 3, 4, 2), x(4)),
    ],
    ids=lambda row: row.kind,
)
@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63)])
def test_a_compiled_step_refuses_an_index_out_of_range(row, index, rng):
    module, inputs = module_of(row, row.draw(rng, 0))
    predictor = pylayers.Predictor(module)
    predictor(inputs)
    inputs[1].flat[-1] = index
    with pytest.raises(ValueError, match=f"from -3 to 2, got {index}"):
        predictor(inputs)


def test_a_compiled_size_that_grows_too_large_is_refused():
    predictor = pylayers.Predictor(Operator("ConstantOfShape", 21))
    assert predictor(np.array([2, 3])).shape == (2, 3)
    with pytest.raises(ValueError, match="at most 1073741824 elements"):
        predictor(np.array([2**20, 2**20]))


def test_nan_ranks_first_and_ties_keep_their_order():
    values = f32([1, 3, np.nan, 3, -np.inf, np.nan])
    for largest, order in (1, [2, 5, 1, 3, 0]), (0, [2, 5, 4, 0, 1]):
        top = Operator("TopK", 21, {"largest": largest}, {1: np.array([5])}, 2)
        assert top.forward(values)[1].tolist() == pylayers.Predictor(top)(values)[1].tolist() == order


def test_sums_and_ranks_are_the_same_on_several_threads(rng, always_parallel):
    values = rng.standard_normal((5, 7, 300)).astype(np.float32)
    for axis in range(3):
        total = Operator("CumSum", 14, constants={1: np.array(axis)}).forward(values)
        np.testing.assert_array_equal(total, values.cumsum(axis, np.float64).astype(np.float32))
        _, order = Operator("TopK", 21, {"axis": axis}, {1: np.array([4])}, 2).forward(values)
        np.testing.assert_array_equal(order, np.argsort(-values, axis).take(range(4), axis))
        tied = np.where(values > 2.5, np.nan, values.round())
        for kind in "ArgMax", "ArgMin":
            found = Operator(kind, 21, {"axis": axis, "keepdims": 0}).forward(tied)
            np.testing.assert_array_equal(found, getattr(np, kind.lower())(tied, axis))


def test_a_long_running_sum_stays_accurate():
    total = Operator("CumSum", 14, constants={1: np.array(0)}).forward(np.full(10**6, 0.1, np.float32))
    assert total[-1] == pytest.approx(1e5, rel=1e-6)


@pytest.mark.parametrize(
    ("module", "mean", "deviation"),
    [
        (Operator("RandomNormalLike", 21, {"mean": 3.0, "scale": 2.0}), 3, 2),
        (Operator("RandomUniformLike", 21, {"low": -1.0, "high": 5.0}), 2, 3**0.5),
        (Operator("Dropout", 21, constants={1: f32(0.2), 2: np.array(True)}), 1, 0.5),
    ],
    ids=["normal", "uniform", "dropout"],
)
def test_random_operators_draw_anew_at_each_call_and_follow_the_seed(module, mean, deviation):
    ones, predictor = np.ones(20000, np.float32), pylayers.Predictor(module)
    pylayers.manual_seed(1)
    first, second = predictor(ones), predictor(ones)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.05)
    assert (first != second).any()
    pylayers.manual_seed(1)
    np.testing.assert_array_equal(module.forward(ones), first)


def test_sizes_that_pass_through_floats_need_no_python(rng, tmp_path):
    """As PyTorch writes an interpolation by a factor, and a detector its grid of anchors."""
    file = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        graph (float[n] x) => (float[m] y) <float zero = {0}, float one = {1}, float factor = {0.7}> {
            shape = Shape(x)
            real = Cast<to = 1>(shape)
            product = Mul(real, factor)
            limit = Floor(product)
            size = Cast<to = 7>(limit)
            resized = Resize(x, , , size)
            count = Squeeze(limit)
            steps = Range(zero, count, one)
            y = Add(resized, steps)
        }""")
    onnx.save(file, tmp_path / "sizes.onnx")
    model = pylayers.load(tmp_path / "sizes.onnx")
    predictor = pylayers.Predictor(model)
    pylayers.export_onnx(model, tmp_path / "again.onnx", np.ones(5, np.float32))
    for n in 7, 10, 30, 33, 90:
        feeds = {"x": rng.standard_normal(n, np.float32)}
        assert_same(predictor(feeds), leaves(model.forward(feeds)))
        assert_same(run_in_onnxruntime(onnx.load(tmp_path / "again.onnx"), feeds), run_in_onnxruntime(file, feeds))
        assert "[Python]" not in predictor.explain()


def test_scales_that_come_from_sizes_need_no_python(rng, tmp_path):
    file = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 9]>
        graph (float[n] x) => (float[m] y) <float[1] wanted = {24}> {
            shape = Shape(x)
            real = Cast<to = 1>(shape)
            scales = Div(wanted, real)
            y = Upsample(x, scales)
        }""")
    onnx.save(file, tmp_path / "scales.onnx")
    predictor = pylayers.Predictor(pylayers.load(tmp_path / "scales.onnx"))
    for n in 6, 12, 8, 6:
        x = rng.standard_normal(n, np.float32)
        np.testing.assert_array_equal(predictor(x), x.repeat(24 // n))
        assert "[Python]" not in predictor.explain()


def test_an_old_batch_norm_with_more_outputs_uses_the_batch(rng):
    """PyTorch writes the standardisation of a weight so."""
    x, ones = rng.normal(3, 2, (1, 4, 50)), np.ones(4)
    y = Operator("BatchNormalization", 11, nOutputs=5).forward([x, ones, 0 * ones, ones, ones])[0]
    np.testing.assert_allclose([y.mean(2)[0], y.std(2)[0]], [0 * ones, ones], atol=1e-4)


def test_a_size_that_is_zero_in_the_example_stays_free_in_the_file(tmp_path):
    zeros = Operator("ConstantOfShape", 21)
    pylayers.export_onnx(zeros, tmp_path / "zeros.onnx", np.array([0, 3]), free_axes=[])
    assert pylayers.load(tmp_path / "zeros.onnx").forward(np.array([2, 3])).shape == (2, 3)
