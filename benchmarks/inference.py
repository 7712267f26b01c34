"""Inference with a Predictor, beside ONNX Runtime and OpenVINO on the same model, exported to ONNX."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import networks
import numpy as np
import perceptrons
from harness import RESULTS, Work, measure, report
from runtimes import RUNTIMES


def perceptron(lib: networks.Pylayers, widths: tuple[int, ...] = (784, 256, 256, 10)) -> Any:
    return perceptrons.layers(lib.nn, widths)


USUAL = {
    "ResNet-18 1x3x224x224": (networks.resnet18, (1, 3, 224, 224)),
    "VGG 32x3x32x32": (networks.vgg, (32, 3, 32, 32)),
    "Separable 1x3x64x64": (networks.separable, (1, 3, 64, 64)),
    "Separable 24-48-48-96, 1x3x80x80": (partial(networks.separable, widths=(24, 48, 48, 96)), (1, 3, 80, 80)),
    "LeNet 1x1x28x28": (networks.lenet, (1, 1, 28, 28)),
    "784-256-256-10, 1x784": (perceptron, (1, 784)),
}
AWKWARD = {
    "ResNet-18 2x3x150x150": (networks.resnet18, (2, 3, 150, 150)),
    "VGG 20-50-100, 3x3x44x44": (partial(networks.vgg, widths=(20, 50, 100)), (3, 3, 44, 44)),
    "Separable 20-50-100, 2x3x44x44": (partial(networks.separable, widths=(20, 50, 50, 100, 100)), (2, 3, 44, 44)),
    "LeNet 20-50, 3x1x28x28": (partial(networks.lenet, widths=(20, 50)), (3, 1, 28, 28)),
    "500-300-100-10, 3x500": (partial(perceptron, widths=(500, 300, 100, 10)), (3, 500)),
}
CASES = USUAL | AWKWARD


def example(case: str) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(CASES[case][1], np.float32)


def model_file(case: str, suffix: str) -> Path:
    """The files are written by a process of their own, so that no peer's process loads pylayers."""
    path = RESULTS.parent / "models" / f"{case.replace(' ', '_')}{suffix}"
    if not path.exists():
        subprocess.run([sys.executable, __file__, "--write", case, str(path)], check=True)
    return path


def write_model(case: str, path: Path) -> None:
    import pylayers

    pylayers.manual_seed(0)
    model = CASES[case][0](networks.Pylayers()).evaluate()
    path.parent.mkdir(parents=True, exist_ok=True)
    pylayers.export_onnx(model, path, example(case)) if path.suffix == ".onnx" else pylayers.save(model, path)


def work(library: str, case: str, *, fixed: bool = True) -> Work:
    """With `fixed`, the peers are told the input's sizes."""
    path, inputs = model_file(case, ".safetensors" if library == "pylayers" else ".onnx"), [example(case)]
    return partial(RUNTIMES[library](path, inputs if fixed else None), inputs)


LIBRARIES = {library: partial(work, library) for library in RUNTIMES}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write_model(sys.argv[2], Path(sys.argv[3]))
    else:
        times = measure(CASES, LIBRARIES)
        report("Inference", {case: times[case] for case in USUAL if case in times}, ["ONNX Runtime"])
        report("Inference, awkward sizes", {case: times[case] for case in AWKWARD if case in times}, ["ONNX Runtime"])
