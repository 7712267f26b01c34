"""Each library's best way to run one model file. Each gives a function from the list of inputs to the outputs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import THREADS

Inputs = list[np.ndarray]
Runner = Callable[[Inputs], Any]


def predictor(path: Path, fixed: Inputs | None = None) -> Runner:
    import pylayers

    run = pylayers.Predictor(path)
    return lambda inputs: run(inputs[0] if len(inputs) == 1 else inputs)


def onnxruntime_session(path: Path, fixed: Inputs | None = None) -> Runner:
    """With `fixed` inputs, it is told their sizes, and optimises for those alone."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    if fixed is not None:
        for declared, given in zip(session.get_inputs(), fixed, strict=True):
            for label, size in zip(declared.shape, given.shape, strict=False):
                if isinstance(label, str):
                    options.add_free_dimension_override_by_name(label, size)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [declared.name for declared in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def openvino_request(path: Path, fixed: Inputs | None = None) -> Runner:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if fixed is not None:
        model.reshape({index: openvino.PartialShape(list(given.shape)) for index, given in enumerate(fixed)})
    settings = {"INFERENCE_NUM_THREADS": THREADS, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True)


RUNTIMES = {"pylayers": predictor, "ONNX Runtime": onnxruntime_session, "OpenVINO": openvino_request}
