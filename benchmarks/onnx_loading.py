"""From an ONNX file of about 100 MB to its first result, beside ONNX Runtime; and how loading grows with the nodes.

Each time is the best of some fresh processes. It starts once NumPy is imported, and includes importing the library.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from harness import compile_bytecode, in_own_process
from onnx_files import FILES, path_of
from runtimes import Runner, onnxruntime_session, predictor

MODELS = "minilm", "resnet50", "dinov2"
NODE_COUNTS = 500, 5_000, 50_000
ROUNDS = 5


def predictor_of_a_module(path: Path) -> Runner:
    """The Predictor then takes a copy, so that the module can still be changed."""
    import pylayers

    return pylayers.Predictor(pylayers.load(path))


WAYS = {
    "Predictor(path)": predictor,
    "Predictor(load(path))": predictor_of_a_module,
    "ONNX Runtime": onnxruntime_session,
}


def first_result(way: str, name: str) -> dict[str, float]:
    path, inputs = path_of(name), FILES[name].inputs(*FILES[name].sizes)
    start = time.perf_counter()
    run = WAYS[way](path)
    run(inputs)
    return {"seconds": time.perf_counter() - start}


def write_chain(count: int, path: Path) -> None:
    """Residual blocks of five nodes, each with weights of its own."""
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper

    nodes, weights, rng = [], [], np.random.default_rng(0)
    for i in range(count // 5):
        for name, shape in (f"weight{i}", (4, 4)), (f"bias{i}", (4,)):
            weights.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 100, name))
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"weight{i}"], [f"product{i}"]),
            helper.make_node("Add", [f"product{i}", f"bias{i}"], [f"biased{i}"]),
            helper.make_node("Relu", [f"biased{i}"], [f"active{i}"]),
            helper.make_node("Sin", [f"active{i}"], [f"wave{i}"]),
            helper.make_node("Add", [f"x{i}", f"wave{i}"], [f"x{i + 1}"]),
        ]
    ends = ([helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["batch", 4])] for i in (0, count // 5))
    path.write_bytes(helper.make_model(helper.make_graph(nodes, "chain", *ends, weights)).SerializeToString())


def loading_time(count: int) -> float:
    import pylayers

    with tempfile.TemporaryDirectory() as folder:
        write_chain(count, path := Path(folder, "chain.onnx"))
        start = time.perf_counter()
        pylayers.load(path)
        return time.perf_counter() - start


def main() -> None:
    compile_bytecode()
    print(f"\n{'ms to the first result':24}", *(f"{way:>24}" for way in WAYS))
    for name in MODELS:
        megabytes = path_of(name).stat().st_size / 1e6
        rounds = [[in_own_process(way, name)["seconds"] for way in WAYS] for _ in range(ROUNDS)]
        times = [min(column) for column in zip(*rounds, strict=True)]
        print(f"{f'{name}, {megabytes:.0f} MB':24}", *(f"{t * 1e3:16.0f} ({t / times[-1]:.2f}x)" for t in times))
    loading_time(NODE_COUNTS[0])  # for the imports
    print(f"\n{'nodes':>8} {'s to load':>10} {'us a node':>10}")
    for count in NODE_COUNTS:
        seconds = loading_time(count)
        print(f"{count:8,} {seconds:10.2f} {seconds / count * 1e6:10.0f}")


if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1] in WAYS:
        print(json.dumps(first_result(*sys.argv[1:])))
    else:
        main()
