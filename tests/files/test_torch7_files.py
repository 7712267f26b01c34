"""Torch7's files: those that were recorded, and those made from the descriptions in its sources."""

import gzip
import io
import os
import pickle
import zipfile

import numpy as np
import pytest
from model_files import (
    DATA_FILES,
    MODEL_FILES,
    RECORDED,
    TORCH7_FILES,
    Lua,
    Storage,
    Tensor,
    follow,
    lua,
    read_record,
    recorded_model,
    serialize,
)
from support import assert_close, run_python

import pylayers
from pylayers import nn, torch7
from pylayers.testing import check_gradients

ENCODINGS = [{}, {"long_size": 4}, {"mode": "ascii"}, {"device": "Cuda"}]


@pytest.fixture
def load(tmp_path):
    def load(value, classes=None, **encoding):
        (tmp_path / "file.net").write_bytes(value if isinstance(value, bytes) else serialize(value, **encoding))
        return pylayers.load(tmp_path / "file.net", classes)

    return load


def linear(weight, name="Linear", **fields):
    return lua(name, weight=np.array(weight, float), **fields)


def convolution(weight, name="SpatialConvolution", **fields):
    outputs, inputs, height, width = weight.shape
    return lua(
        name, **{"weight": weight, "nInputPlane": inputs, "nOutputPlane": outputs, "kW": width, "kH": height} | fields
    )


@pytest.mark.parametrize("path", MODEL_FILES, ids=lambda path: path.name)
def test_recorded_models(path, tmp_path):
    model, record = recorded_model(path)
    y = model.evaluate().forward(record["input"])
    assert_close(y, record["output"], 1e-5)
    if "gradInput" in record:
        assert_close(model.backward(record["input"], record["gradOutput"]), record["gradInput"], 1e-4)
    pylayers.save(model, tmp_path / "converted")
    again = pylayers.load(tmp_path / "converted")
    assert_close(again.forward(record["input"]), y, 0)
    assert (
        again.getParameters()[0].size
        == model.getParameters()[0].size
        == record.get("parameterCount", again.getParameters()[0].size)
    )


@pytest.mark.parametrize("path", DATA_FILES, ids=lambda path: path.name)
def test_recorded_data(path):
    root = pylayers.load(path)
    for item in read_record(path)["contents"]:
        if any(isinstance(key, bool) for key in item["path"]):
            continue
        got = follow(root, item["path"])
        if "sameObjectAs" in item:
            assert got is follow(root, item["sameObjectAs"])
        if "sharesStorageWith" in item:
            assert got.base is (other := follow(root, item["sharesStorageWith"])).base or got.base is other
        if item["type"] in ("string", "boolean") and "value" in item:
            assert got == item["value"]
        elif "value" in item:
            assert_close(np.asarray(got, float), np.asarray(item["value"], float), 1e-7)


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_encodings(encoding, load):
    numbers = np.linspace(-1, 1, 9000, dtype=np.float32)  # longer than one piece of text
    plain = {"raw": b"\xff\n\r \n", "text": "\nnaïve", "": "", "whole": 3, "part": -0.5, "list": [True, [], {2: 1}]}
    arrays = {"empty": np.ones(0), "longs": Storage(np.array([0, -5, 7])), "view": Tensor(numbers, (2, 3), (1, 4), 3)}
    tds = {"hash": Lua("tds.Hash", {"a": Lua("tds.Vec", ["x", 2])})}
    got = load(arrays | plain | tds | {"odd": np.array([np.nan, -np.inf])}, **encoding)
    assert {name: got[name] for name in plain} == plain and type(got["whole"]) is int
    assert got["hash"] == {"a": ["x", 2]} and got["empty"].shape == (0,)
    assert got["longs"].tolist() == [0, -5, 7] and got["longs"].dtype == np.int64
    assert_close([got["view"], got["view"].base], [numbers[[[2, 6, 10], [3, 7, 11]]], numbers], 0)
    assert load(np.arange(70000) // 69999 * 0.5, **encoding)[-2:].tolist() == [0, 0.5]
    assert_close(got["odd"], np.array([np.nan, -np.inf]), 0)


def test_an_ascii_file_checked_out_on_windows(load):
    assert load(serialize({"a\nb": np.arange(3.0)}, "ascii").replace(b"\n", b"\r\n"))["a\nb"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("ending", [b"\n", b"  \r\n\t\n"])
def test_an_ascii_file_may_end_in_whitespace(ending, load):
    assert load(serialize([np.arange(2.0)], "ascii") + ending)[0].tolist() == [0, 1]


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_the_first_of_several_values_is_loaded(encoding, load):
    shared = np.arange(3.0)
    appended = b"".join(serialize(value, **encoding) for value in (shared, {"a": shared}, "end"))
    # Written to one open file, a second mention is only the type and the index.
    mention = b"4\n1\n" if encoding.get("mode") else np.array([4, 1], "<i4").tobytes()
    for content in appended, serialize(shared, **encoding) + 2 * mention:
        with pytest.warns(UserWarning, match="holds 3 values"):
            assert load(content).tolist() == [0, 1, 2]
    for content in appended[:-1], serialize(shared, **encoding) + b"leftover\n":
        with pytest.raises(ValueError, match="after the end of its first value"):
            load(content)


def test_long_chains_of_tables(load):
    link = b"3\n%d\n1\n1\n1\n"
    chain = load(b"".join(link % i for i in range(1, 5001)) + b"1\n7\n")
    assert follow(chain, [1] * 5000) == 7


def test_old_layouts(load, rng):
    weight, x = rng.standard_normal((4, 2, 3, 3)), rng.standard_normal((2, 2, 6, 6))
    old = convolution(weight, padding=1)
    old.fields["weight"] = weight.reshape(4, 18)
    mean, variance = rng.standard_normal(4), rng.uniform(1, 2, 4)
    normalize = lua("SpatialBatchNormalization", running_mean=mean, running_std=(variance + 1e-5) ** -0.5, train=0)
    pools = lua("SpatialMaxPooling", kW=2, kH=2), lua("SpatialAveragePooling", kW=3, kH=3)
    model = load(lua("Sequential", old, normalize, *pools, lua("Dropout", p=0.25)))

    want = nn.SpatialConvolution(2, 4, 3, 3, 1, 1, 1).noBias().double().load_state_dict({"weight": weight})(x)
    want = (want - mean[:, None, None]) / np.sqrt(variance[:, None, None] + 1e-5)
    want = want.reshape(2, 4, 3, 2, 3, 2).max((3, 5)).sum((2, 3), keepdims=True) * 0.75
    assert_close(model.forward(x), want, 1e-12)


def test_an_old_volumetric_full_convolution(load, rng):
    weight, x = rng.standard_normal((3, 2, 3, 3, 3)), rng.standard_normal((1, 2, 3, 4, 5))
    sizes = {"nInputPlane": 2, "nOutputPlane": 3, "kT": 3, "kW": 3, "kH": 3}
    want = nn.VolumetricFullConvolution(2, 3, 3, 3, 3, 1, 1, 1, 1, 2, 0).noBias().double()
    want = want.load_state_dict({"weight": weight.swapaxes(0, 1)})(x)
    assert_close(load(lua("VolumetricFullConvolution", weight=weight, **sizes, pT=1, pW=2, pH=0))(x), want, 0)
    new = lua("VolumetricFullConvolution", weight=weight.swapaxes(0, 1), **sizes, padT=1, padW=2, adjW=0)
    assert_close(load(new)(x), want, 0)


@pytest.mark.parametrize(("name", "settings"), [("Dilated", {"dilationW": 2}), ("Full", {"dW": 2, "adjW": 1})])
def test_cudnn_groups(name, settings, load, rng):
    """Each group is a layer of its own, with a part of the weight."""
    weight = rng.standard_normal((6, 2, 3, 3) if name == "Dilated" else (4, 3, 3, 3))
    bias, x = rng.standard_normal(6), rng.standard_normal((2, 4, 6, 6))

    def layer(weight, bias, groups):
        sizes = {"nInputPlane": 2 * groups, "nOutputPlane": 3 * groups, "groups": groups}
        return load(convolution(weight, f"cudnn.Spatial{name}Convolution", bias=bias, **sizes, **settings))

    parts = zip(np.split(weight, 2), np.split(bias, 2), np.split(x, 2, 1), strict=True)
    want, model = np.hstack([layer(w, b, 1)(planes) for w, b, planes in parts]), layer(weight, bias, 2)
    assert_close([model(x), model(x[0])], [want, want[0]], 1e-12)
    check_gradients(model, x)


def test_what_average_pooling_makes_of_padding(load):
    window = {"kW": 3, "kH": 3, "padW": 1, "padH": 1, "ceil_mode": False, "count_include_pad": False, "divide": True}
    for package, corner in ("cudnn", 4 / 9), ("nn", 1):
        pooling = load(lua(f"{package}.SpatialAveragePooling", **window))
        assert pooling(np.ones((1, 3, 3)))[0, 0, 0] == pytest.approx(corner)
    for package, corner in ("cudnn", 4 / 9), ("nn", 1):  # nn's has no padding
        pooling = load(lua(f"{package}.VolumetricAveragePooling", kT=1, **window))
        assert pooling(np.ones((1, 1, 3, 3)))[0, 0, 0, 0] == pytest.approx(corner)


@pytest.mark.parametrize("fixed", [True, False])
@pytest.mark.parametrize("samples", [{}, {"randomSamples": np.full((1, 8, 2), 0.25)}])
def test_fractional_pooling_keeps_its_windows_if_they_were_fixed(fixed, samples, load, rng):
    sizes, x = {"poolSizeW": 2, "poolSizeH": 2, "outW": 7, "outH": 7}, rng.standard_normal((1, 8, 12, 12))
    pooling = load(lua("SpatialFractionalMaxPooling", **sizes, **samples, newRandomPool=fixed))
    assert np.array_equal(pooling(x), pooling(x)) == fixed
    assert (pooling.randomSamples == 0.25).all() == (fixed and bool(samples))


def test_fields_that_were_changed_after_construction(load):
    assert load(lua("ReLU", threshold=1, val=-1))([0.5, 2]).tolist() == [-1, 2]
    assert load(lua("Mean", dimension=2, squeeze=False))(np.ones((2, 3))).shape == (2, 1)
    assert load(lua("cudnn.SpatialCrossMapLRN", size=5, K=2)).k == 2
    assert load(lua("WhiteNoise", mean=0, std=1)).train
    statistics = {"running_mean": np.zeros(1), "running_var": np.ones(1), "eps": 0}
    assert load(lua("BatchNormalization", **statistics, affine=False, weight=np.full(1, 3.0)))([[2]]).tolist() == [[6]]
    nll = lua("ClassNLLCriterion", sizeAverage=True, ignoreIndex=2)
    loss = load(lua("CrossEntropyCriterion", nll=nll, sizeAverage=False, oldSizeAverage=True))
    assert loss(np.zeros((3, 2)), [1, 1, 2]) == pytest.approx(2 * np.log(2))


def test_a_method_that_a_script_replaced_gets_a_warning(load):
    with pytest.warns(UserWarning, match=r"nn\.Tanh had a Lua function of its own for updateOutput"):
        load(lua("Tanh", updateOutput=None))


def test_an_unused_buffer_may_overrun_its_storage(load):
    overrun = Tensor(np.ones(1), (2, 3), (3, 1))
    known, unknown = load([lua("ReLU", output=overrun), lua("my.Layer", output=[overrun])])
    assert known([-1, 2]).tolist() == [0, 2] and unknown.fields["output"][0].size == 0
    for used in lua("Linear", weight=np.ones((6, 1)), bias=overrun), lua("my.Layer", bias=overrun), {"data": overrun}:
        with pytest.raises(ValueError, match="outside its storage"):
            load(used)


def test_lp_pooling_from_2012(load):
    window = {"nInputPlane": 1, "kW": 2, "kH": 2, "dW": 2, "dH": 2}
    summing = lua("SpatialSubSampling", weight=np.ones((1, 2, 2)), bias=np.zeros(1), **window)
    model = load(lua("SpatialLPPooling", lua("Square"), summing, lua("Sqrt")))
    assert model([[[3, 0], [0, 4]]]).tolist() == [[[5]]] and model.getParameters()[0].size == 0


def test_the_saved_mode_is_kept(load):
    modes = [module.train for module in load([lua("Dropout", p=0.5, v2=True, train=mode) for mode in (True, 1, False)])]
    assert modes == [True, True, False]


@pytest.mark.parametrize("version", [1, 3])
def test_models_from_gpus(version, load, rng):
    weight, x = rng.standard_normal((4, 1, 1, 1)).astype(np.float16), rng.standard_normal((3, 2, 2, 2))
    grouped = convolution(weight, "cudnn.SpatialConvolution", nInputPlane=2, groups=2)
    heads = [lua(f"cudnn.{name}") for name in ("SoftMax", "LogSoftMax", "SpatialSoftMax", "SpatialLogSoftMax")]
    copies = [lua("Sequential", grouped, lua("ConcatTable", *heads)), lua("Identity")]
    model = load(Lua("nn.DataParallelTable", {"modules": copies}, version, ([1, 2],) * (version > 1)), device="Cuda")
    powers = np.exp(x.repeat(2, 1) * weight[:, 0])
    whole, planes = powers / powers.sum((1, 2, 3), keepdims=True), powers / powers.sum(1, keepdims=True)
    assert_close(model.forward(x), [whole, np.log(whole), planes, np.log(planes)], 1e-5)
    check_gradients(model.double(), x)


def test_sum_and_abs_follow_torch7(load, tmp_path):
    pylayers.save(load([lua("Sum", dimension=-1, nInputDims=1), lua("Abs")]), tmp_path / "converted")
    total, absolute = pylayers.load(tmp_path / "converted")
    assert [total(np.ones(shape)).shape for shape in [(3,), (1, 3), (2, 3), (1, 1, 3)]] == [(1,), (1,), (2,), (1, 1)]
    assert absolute([-2, 0, 2]).tolist() == [2, 0, 2]
    assert absolute.backward([-2, 0, 2], [1, 1, 1]).tolist() == [-1, 1, 1]


def test_pickles_name_the_public_module_and_old_ones_load():
    for name in torch7.__all__:
        assert f"cpylayers.torch7\n{name}\n".encode() in pickle.dumps(getattr(torch7, name), 0)
    for name in "Abs", "LogSoftMax", "SoftMax", "Sum", "TotalVariation":
        assert pickle.loads(f"cpylayers._files.torch7.layers\n{name}\n.".encode()) is getattr(torch7, name)


def test_classes_from_outside_nn(load, rng):
    x, gain, shift = rng.standard_normal((2, 3, 6, 6)), rng.standard_normal(3), rng.standard_normal(3)
    normalize = lua("InstanceNormalization", weight=gain, bias=shift, eps=1e-3)
    want = (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 1e-3)
    assert_close(load(normalize)(x), want * gain[:, None, None] + shift[:, None, None], 1e-12)
    assert_close(
        load(lua("inn.ConstAffine", a=gain, b=shift))(x), x * gain[:, None, None] + shift[:, None, None], 1e-12
    )
    assert_close(load(lua("inn.MeanSubtraction", mean=x[0]))(x), x - x[0], 0)
    assert_close(load(lua("ShaveImage", size=2))(x), x[..., 2:4, 2:4], 0)
    assert load(lua("inn.SpatialMaxPooling", kW=3, kH=3, dW=2, dH=2))(x).shape == (2, 3, 3, 3)
    assert load(linear([[1, 2]], "LinearNoBias"))([3, 4]).tolist() == [11]

    inception = load(lua("Inception", lua("DepthConcat", lua("Identity"), lua("ShaveImage", size=1), dimension=2)))
    want = np.concatenate([x, np.pad(x[..., 1:5, 1:5], [(0, 0), (0, 0), (1, 1), (1, 1)])], 1)
    assert_close([inception(x), inception(x[0])], [want, want[0]], 0)

    variation, image = load(lua("TotalVariation", strength=2)), np.array([[[1.0, 2], [4, 8]]])
    assert_close(variation(image), image, 0)
    assert variation.backward(image, np.ones((1, 2, 2))).tolist() == [[[-7, 3], [7, 1]]]


def test_unknown_classes_can_be_inspected_and_are_named_together(load, tmp_path):
    scale = lua("Scale", factor=3, inner={"weight": np.ones(2)})
    root = lua("Sequential", scale, lua("my.Box", lua("ReLU"), lua("my.Leaf")))
    scale.fields["owner"] = root
    model = load(root)
    assert isinstance(model[0], pylayers.Placeholder) and model[0].className == "nn.Scale"
    assert model[0].fields["factor"] == 3 and model[0].fields["owner"] is model
    for attempt in lambda: model(np.ones(2)), lambda: pylayers.save(model, tmp_path / "converted"):
        with pytest.raises(ValueError, match=r"my\.Box, my\.Leaf, nn\.Scale"):
            attempt()
    classes = {
        "nn.Scale": lambda fields: nn.MulConstant(fields["factor"]),
        "my.Box": lambda fields: nn.Sequential(*fields["modules"]),
        "my.Leaf": lambda fields: nn.Identity(),
    }
    assert load(root, classes)([-1, 2]).tolist() == [0, 6]
    with pytest.raises(ValueError, match=r"nn\.Scale: your function in `classes` raised KeyError\('typo'\)"):
        load(root, {"nn.Scale": lambda fields: fields["typo"]})


def test_classes_inside_placeholders_are_named_too(load):
    outer = lua("my.Outer", parts={"net": lua("Sequential", lua("my.Inner", cell=lua("my.Cell")))})
    with pytest.raises(ValueError, match=r"lacks: my\.Cell, my\.First, my\.Inner, my\.Outer;"):
        load(lua("Sequential", lua("my.First"), outer))(np.ones(2))


def test_in_place_aliasing_is_reported_only_where_it_mattered(load):
    def residual(*branch):
        return lua(
            "Sequential",
            lua("ConcatTable", lua("Sequential", *branch), lua("Identity")),
            lua("CAddTable", inplace=True),
        )

    relu = lua("ReLU", inplace=True)
    load(residual(linear([[1]]), relu))
    with pytest.warns(UserWarning, match=r"Sequential\[0\] > ConcatTable\[0\] > Sequential\[0\] > ReLU.* overwrote"):
        model = load(residual(relu, linear([[1]])))
    assert model([-1.0]).tolist() == [-1]


def _zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "")
    return buffer.getvalue()


def _doubling(count):
    module = lua("ReLU")
    for _ in range(count):
        module = lua("Sequential", module, module)
    return module


def _holding_itself():
    module = lua("Sequential", lua("ReLU"))
    module.fields["modules"].append(module)
    return module


ONE = np.ones(1)
BAD_FILES = [
    (b"", "empty"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
    (b"\n<!DOCTYPE html><html>", "HTML"),
    (gzip.compress(b"x"), "compressed with gzip"),
    (_zipped("archive/data.pkl"), "PyTorch checkpoint"),
    (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch checkpoint"),
    (_zipped("model.t7"), "zip archive"),
    (b"hello", "not a pylayers, Torch7 or BigDL file"),
    (b"1 \n7 \n", "line ends were changed"),
    (b"2\n1\na", "lacks its line feed"),
    (b"3\n1\n2000000000\n", "truncated"),
    (b"3\n1\n1\n1\nx\n", "line 5: expected a number"),
    (b"".join(b"3\n%d\n1\n1\n1\n" % i for i in range(100_002)), "nested more than 100000"),
    (Tensor(ONE, (2,), (1,)), "outside its storage"),
    (Tensor(ONE, (1,), (1,), 0), "outside its storage"),
    (Tensor(ONE, (3,), (2**63 - 1,)), "outside its storage"),
    (Tensor(np.ones(2), (2,), (-1,), 2), "strides"),
    (Tensor(np.ones(0), (2, 0), (1, 1)), "sizes"),
    (lua("ReLU", output=Tensor(np.ones(0), (2,), (1,))), "lacks a storage"),
    ({None: 1}, "nil for a key"),
    (lua("SeqLSTM", weight=np.ones((3, 8)), bias=np.ones(4)), "does not fit its bias"),
    (lua("Linear", weight=Tensor(ONE, (10**5, 10**5), (0, 0))), "far larger than the file"),
    (convolution(np.ones((1, 1, 1, 1)), kW=10**9), "far larger than the file"),
    (convolution(np.ones((1, 1, 1, 1)), kW=2), r"nn\.SpatialConvolution: expected weight of shape \(1, 1, 1, 2\)"),
    (lua("Linear"), r"nn\.Linear: it lacks the field weight"),
    (lua("ClassSimplexCriterion", nClasses=10**5), "far larger than the file"),
    (_doubling(40), "more than 100000 modules"),
    (_holding_itself(), "holds itself"),
]


@pytest.mark.parametrize(("content", "cause"), BAD_FILES, ids=[cause for _, cause in BAD_FILES])
def test_bad_files_are_refused_with_their_cause(content, cause, load):
    with pytest.raises(ValueError, match=rf"file\.net: .*({cause})"):
        load(content)


@pytest.mark.parametrize(
    "name", ["t7/checkpoint_sgd.t7", "t7/perceptron_ascii.t7", "bigdl_models/lstm_classifier.bigdl"]
)
def test_truncated_files_are_refused(name, load):
    whole = (RECORDED / name).read_bytes()
    for size in [*range(60, len(whole), 211), len(whole) - 1]:
        with pytest.raises(ValueError, match=r"file\.net: .*truncated"):
            load(whole[:size])


def assert_no_prefix_loads(whole, sizes, path):
    """`sizes` go downwards, so that one file serves for all."""
    path.write_bytes(whole)
    for size in sorted(set(sizes), reverse=True):
        os.truncate(path, size)
        with pytest.raises(ValueError, match="truncated" if size >= 4 else None):
            pylayers.load(path)


@pytest.mark.parametrize("path", TORCH7_FILES, ids=lambda path: path.name)
def test_no_prefix_of_a_recorded_file_loads(path, tmp_path, rng):
    whole = path.read_bytes()
    size = len(whole)
    sizes = range(size) if size < 1000 else [*range(200), *rng.integers(size, size=20), *range(size - 4, size)]
    assert_no_prefix_loads(whole, sizes, tmp_path / "cut")


def random_value(rng, depth=0):
    """Zeros and ones abound, since they can pass for types, sizes and the upper halves of longs."""
    kind, dtype = rng.integers(3 if depth == 0 else 0, 7 if depth < 2 else 5), rng.choice(["f4", "f8", "i8", "u1"])
    if kind < 3:
        return [1, "a", np.ones(0, dtype)][kind]
    if kind < 5:
        values = rng.integers(0, 2, rng.integers(1, 4, rng.integers(1, 4))).astype(dtype)
        return values if kind == 3 else Storage(values.ravel())
    items = [random_value(rng, depth + 1) for _ in range(rng.integers(1, 3))]
    return [*items, 7] if kind == 5 else Lua("tds.Vec", items)


@pytest.mark.parametrize("encoding", ENCODINGS[:3], ids=str)
def test_no_prefix_of_a_random_file_loads(encoding, tmp_path, rng):
    for _ in range(25):
        whole = serialize(random_value(rng), **encoding)
        assert_no_prefix_loads(whole, range(len(whole)), tmp_path / "cut")


@pytest.mark.skipif(os.name != "posix" or "ASAN_OPTIONS" in os.environ, reason="needs a limit on address space")
def test_mutated_files_load_or_are_refused():
    assert (
        run_python(f"import sys; sys.path.append({str(RECORDED.parent)!r}); import fuzz; fuzz.main(300)")
        == "no failures"
    )
