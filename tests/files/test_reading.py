"""Reading bytes: files that are cut short, other programs' safetensors files, and the cost of a load."""

import json
import os
import sys

import numpy as np
import pytest
from model_files import RECORDED
from safetensors.numpy import save_file
from support import run_python

import pylayers
from pylayers import nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def assert_no_prefix_loads(path, sizes):
    for size in sorted(sizes, reverse=True):
        os.truncate(path, size)
        with pytest.raises(ValueError, match="file: "):
            pylayers.load(path)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_ours", [True, False])
def test_no_prefix_of_a_safetensors_file_loads(is_ours, seed, path):
    sizes = np.random.default_rng(seed).integers(1, 5, 3).tolist()
    model = nn.Sequential(nn.Linear(*sizes[:2]), nn.BatchNormalization(sizes[1]), nn.Linear(*sizes[1:]))
    (pylayers.save if is_ours else save_file)(model if is_ours else model.state_dict(), path)
    pylayers.load(path)
    assert_no_prefix_loads(path, range(path.stat().st_size))


def field_ends(content):
    """Where each field of a protocol buffer ends. These are the only cuts that still parse."""
    position = 0

    def varint():
        nonlocal position
        start = position
        while content[position] & 0x80:
            position += 1
        position += 1
        return sum((byte & 0x7F) << 7 * i for i, byte in enumerate(content[start:position]))

    while position < len(content):
        has_length, value = varint() & 7 == 2, varint()
        position += value if has_length else 0
        yield position


@pytest.mark.parametrize("source", sorted(RECORDED.glob("bigdl_models/*.bigdl")), ids=lambda source: source.stem)
def test_no_prefix_of_a_bigdl_file_loads(source, path, rng):
    pytest.importorskip("google.protobuf")
    path.write_bytes(content := source.read_bytes())
    pylayers.load(path)
    assert_no_prefix_loads(path, {*field_ends(content), *rng.integers(len(content), size=50).tolist()} - {len(content)})


def write_tensor(path, kind, shape, content, start=0):
    header = json.dumps({"x": {"dtype": kind, "shape": shape, "data_offsets": [start, len(content)]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + content)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("BF16", "bfloat16"),
        ("F8_E4M3", "float8_e4m3fn"),
        ("F8_E5M2", "float8_e5m2"),
        ("F8_E4M3FNUZ", "float8_e4m3fnuz"),
        ("F8_E5M2FNUZ", "float8_e5m2fnuz"),
        ("F8_E8M0", "float8_e8m0fnu"),
    ],
)
def test_narrow_floats_become_float32(kind, name, path):
    dtype = np.dtype(getattr(pytest.importorskip("ml_dtypes"), name))  # which onnx brings along
    codes = np.arange(256**dtype.itemsize, dtype=f"<u{dtype.itemsize}").reshape(16, -1)
    write_tensor(path, kind, codes.shape, codes.tobytes())
    np.testing.assert_array_equal(pylayers.load(path)["x"], codes.view(dtype).astype(np.float32), strict=True)
    write_tensor(path, kind, [], codes[0, :1].tobytes())
    assert type(pylayers.load(path)["x"]) is np.ndarray


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (("F4", [2], b"\0"), "the type F4"),
        (("U8", [10**12], b"\0"), "takes 1 bytes"),
        (("U8", [-1, -1], b"\0"), "not whole numbers"),
        (("U8", [1], b"\0\0", 1), "does not start where"),
    ],
)
def test_bad_tensors_are_refused(tensor, message, path):
    write_tensor(path, *tensor)
    with pytest.raises(ValueError, match=message):
        pylayers.load(path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_load_takes_one_copy_and_few_imports(path):
    layers = [nn.TransformerEncoderLayer(256, 4, 512) for _ in range(16)]
    pylayers.save(nn.Sequential(nn.LookupTable(1000, 256), nn.BatchNormalization(256), *layers), path)
    code = f"""
        import pathlib, re, sys
        import numpy
        known = set(sys.modules)
        from pylayers import load
        def peak():
            return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
        before = peak()
        model = load({str(path)!r})
        print(peak() - before, *set(sys.modules) - known)
    """
    growth, *imported = run_python(code).split()
    assert int(growth) < 1.25 * path.stat().st_size
    unwanted = ("numpy.random", "safetensors", "torch7", "bigdl", "pylayers.optim", "writer")
    assert not [name for name in imported if any(word in name for word in unwanted)]
