"""The pylayers command."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from model_files import RECORDED, lua, read_record, serialize
from support import assert_close

import pylayers
from pylayers import nn
from pylayers._command import main

CHECKPOINT, LENET = RECORDED / "t7/checkpoint_sgd.t7", RECORDED / "t7/lenet.t7"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        out, err = capsys.readouterr()
        assert err.count("\n") == status
        return err or out

    return run


def test_inspect(command, tmp_path):
    text = command("inspect", CHECKPOINT)
    assert "model: Sequential" in text and f"{read_record(CHECKPOINT)['parameterCount']:,} parameters" in text
    assert "running_var float32 (" in text
    shape = read_record(LENET)["input"].shape
    assert f"({shape[0]}, 10)" in command("inspect", LENET, "--shape", ",".join(map(str, shape)))
    (tmp_path / "odd.net").write_bytes(serialize(lua("Sequential", lua("Odd"), lua("my.Layer"))))
    assert "unknown classes: my.Layer, nn.Odd" in command("inspect", "odd.net")
    assert "kids.0" not in command("inspect", RECORDED / "t7/data_cyclic_tables.t7", "--key", "first")


def test_convert_and_run(command):
    record = read_record(CHECKPOINT)
    np.save("x.npy", record["input"])
    command("convert", CHECKPOINT, "all.safetensors")
    command("convert", CHECKPOINT, "model.safetensors", "--key", "model")
    assert pylayers.load("all.safetensors").keys() == pylayers.load(CHECKPOINT).keys()
    for file in "all.safetensors", "model.safetensors":
        command("run", file, "x.npy", "-o", "y.npy")
        assert_close(np.load("y.npy"), record["output"], 1e-5)


def test_convert_to_onnx(command):
    onnx = pytest.importorskip("onnx")
    np.save("x.npy", read_record(LENET)["input"])
    assert "--shape" in command("convert", LENET, "out.onnx", status=1)
    for arguments in [LENET, "out.onnx", "--input", "x.npy"], [RECORDED / "t7/perceptron_ascii.t7", "out.onnx"]:
        command("convert", *arguments)
        onnx.checker.check_model("out.onnx")


def test_convert_to_int8(command, rng):
    model = nn.Sequential(nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 128).setName("spiky"), nn.Linear(128, 4))
    model[2].weight[:, 0], model[0].weight[0], model[0].bias[0] = 30, 0, 0  # a huge weight for a feature that is 0
    pylayers.save(model, "float.safetensors")
    np.save("x.npy", x := rng.standard_normal((8, 128), np.float32))
    arguments = "convert", "float.safetensors", "int8.safetensors"
    summary, _, worst, *others = command(*arguments, "--int8", "--input", "x.npy").splitlines()
    change = np.linalg.norm(pylayers.load("int8.safetensors")(x) - model(x)) / np.linalg.norm(model(x))
    assert f"{change:.2%}" in summary and worst.split()[1:3] == ["100%", "spiky"] and len(others) == 2
    assert command(*arguments, "--int8", "--exclude", "spiky", "--shape", "1,128") == ""
    assert_close(pylayers.load("int8.safetensors")(x), model(x), 0.03)
    assert "no layer is named" in command(*arguments, "--int8", "--exclude", "spiny", status=1)
    assert "without --int8" in command(*arguments, "--exclude", "spiky", status=1)


def test_tables_and_several_models(command):
    pylayers.save({"nets": [nn.ReLU(), nn.ParallelTable(nn.Abs(), nn.ReLU())]}, "two.safetensors")
    np.save("x.npy", [-1.0, 2.0])
    run = "run", "two.safetensors", "x.npy", "x.npy"
    assert "--key: nets.0, nets.1" in command(*run, "-o", "y.npz", status=1)
    assert ".npz" in command(*run, "-o", "y.npy", "-k", "nets.1", status=1)
    command(*run, "-o", "y.npz", "-k", "nets.1")
    with np.load("y.npz") as arrays:
        assert [array.tolist() for array in arrays.values()] == [[1, 2], [0, 2]]


def test_run_takes_named_inputs_from_an_archive(command):
    pylayers.save(nn.Sequential(nn.SelectTable("b"), nn.Abs()), "named.safetensors")
    pylayers.save(nn.CSubTable(), "pair.safetensors")
    np.savez("named.npz", a=[1.0], b=[-2.0, 3.0])
    np.savez_compressed("pair.npz", [5.0], [3.0])
    for name, expected in ("named", [2, 3]), ("pair", [2]):
        command("run", f"{name}.safetensors", f"{name}.npz", "-o", "y.npy")
        assert np.load("y.npy").tolist() == expected
    np.savez("objects.npz", np.array([None]))
    Path("cut.npz").write_bytes(Path("pair.npz").read_bytes()[:-30])
    for name in "objects.npz", "cut.npz":
        assert f"{name}: expected a .npy file" in command("run", "pair.safetensors", name, "-o", "y.npy", status=1)


def test_bench_lists_the_steps(command):
    pylayers.save(nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.ReLU()) for _ in range(3))), "net.safetensors")
    heading, _, _, *rows = command("bench", "net.safetensors", "--seconds", 0).splitlines()
    assert heading.startswith("input float32 (1, 8)")
    assert {row[27:].strip() for row in rows} == {
        "3  Linear(8, 8) + ReLU() -> (1, 8) [packed]",
        "1  Python, outside the steps",
    }
    assert sum(float(row.split()[1].rstrip("%")) for row in rows) == pytest.approx(100, abs=0.2)
    assert command("bench", "net.safetensors", "--seconds", 0, "--shape", "5x8", "--all").count("-> (5, 8)") == 3
    assert "--shape" in command("bench", LENET, status=1)


def test_errors_are_one_line(command):
    np.save("x.npy", np.ones(3))
    assert "nothing.t7: No such file" in command("inspect", "nothing.t7", status=1)
    assert "a NumPy array" in command("inspect", "x.npy", status=1)
    assert "among the keys" in command("inspect", CHECKPOINT, "--key", "net", status=1)
    assert ".safetensors or .onnx" in command("convert", LENET, "out.t7", status=1)
    assert "Sequential[0] > SpatialConvolution" in command("run", LENET, "x.npy", "-o", "y.npy", status=1)
    assert "expected a .npy file" in command("run", LENET, LENET, "-o", "y.npy", status=1)
    home = Path(pylayers.__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-Wignore:pylayers was built without OpenMP", "-m", "pylayers", "run"],
        capture_output=True,
        text=True,
        cwd=home,
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
