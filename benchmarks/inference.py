"""Inference with a Predictor, beside ONNX Runtime and OpenVINO on the same model, exported to ONNX."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import networks
import numpy as np
import perceptrons
from harness import RESULTS, THREADS, Work, measure, report


def perceptron(lib: networks.Pylayers, widths: tuple[int, ...] = (784, 256, 256, 10)) -> Any:
    return perceptrons.layers(lib.nn, widths)


USUAL = {
    "ResNet-18 1x3x224x224": (networks.resnet18, (1, 3, 224, 224)),
    "VGG 32x3x32x32": (networks.vgg, (32, 3, 32, 32)),
    "Separable 1x3x64x64": (networks.separable, (1, 3, 64, 64)),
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


def with_pylayers(case: str) -> Work:
    import pylayers

    return partial(pylayers.Predictor(pylayers.load(model_file(case, ".safetensors"))), example(case))


def with_onnxruntime(case: str) -> Work:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(model_file(case, ".onnx"), options, ["CPUExecutionProvider"])
    return partial(session.run, None, {session.get_inputs()[0].name: example(case)})


def with_openvino(case: str) -> Work:
    import openvino

    core = openvino.Core()
    model = core.read_model(model_file(case, ".onnx"))
    model.reshape(list(CASES[case][1]))
    settings = {"INFERENCE_NUM_THREADS": THREADS, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return partial(request.infer, example(case), share_inputs=True)


LIBRARIES = {"pylayers": with_pylayers, "ONNX Runtime": with_onnxruntime, "OpenVINO": with_openvino}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write_model(sys.argv[2], Path(sys.argv[3]))
    else:
        times = measure(CASES, LIBRARIES)
        report("Inference", {case: times[case] for case in USUAL if case in times}, ["ONNX Runtime"])
        report("Inference, awkward sizes", {case: times[case] for case in AWKWARD if case in times}, ["ONNX Runtime"])
