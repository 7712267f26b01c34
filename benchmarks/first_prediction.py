"""From the start of a process to its first prediction, and its peak memory, beside ONNX Runtime and OpenVINO."""

import json
import sys
import time

from harness import compile_bytecode, in_own_process, peak_bytes
from inference import LIBRARIES, USUAL, model_file


def first_prediction(library: str, case: str) -> tuple[float, float]:
    start = time.perf_counter()
    peak = in_own_process(library, case)["peak"]
    return time.perf_counter() - start, peak


if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1] in LIBRARIES:
        LIBRARIES[sys.argv[1]](sys.argv[2], fixed=sys.argv[1] == "OpenVINO")()  # or ONNX Runtime would load twice
        print(json.dumps({"peak": peak_bytes()}))
        sys.exit()
    compile_bytecode()
    print(f"\n{'First prediction':34}", *(f"{library:>20}" for library in LIBRARIES))
    for case in USUAL:
        for suffix in ".onnx", ".safetensors":
            model_file(case, suffix)
        runs = [min(first_prediction(library, case) for _ in range(5)) for library in LIBRARIES]
        print(f"{case:34}", *(f"{seconds:9.2f} s {peak / 1e6:5.0f} MB" for seconds, peak in runs))
