"""What a server pays for MiniLM and ResNet-50, built from our layers, beside ONNX Runtime on the published networks.

Each figure is from a fresh process: the time to its first result, 200 requests whose shapes never repeat, and its peak
memory, also with 8 calling threads and with 8 image sizes.
"""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import compile_bytecode, in_own_process, peak_bytes
from onnx_files import FILES, FOLDER, Inputs, path_of
from runtimes import RUNTIMES

LIBRARIES = "pylayers", "ONNX Runtime"
NEW_SHAPES = [(batch, length) for length in range(8, 58) for batch in (1, 2, 3, 4)]
IMAGE_SIZES = [(1, side, side) for side in (224, 96, 128, 160, 192, 256, 288, 320)]
# The model, the sizes of the requests, the calling threads, and what is reported.
SCENES = {
    "MiniLM, first result": ("minilm", [(1, 32)], 1, "process"),
    "ResNet-50, first result": ("resnet50", IMAGE_SIZES[:1], 1, "process"),
    "MiniLM, 200 new shapes": ("minilm", NEW_SHAPES, 1, "requests"),
    "MiniLM, peak memory": ("minilm", [(1, 32)] * 16, 1, "peak"),
    "MiniLM, peak memory, 8 threads": ("minilm", [(1, 32)] * 64, 8, "peak"),
    "ResNet-50, peak memory": ("resnet50", IMAGE_SIZES[:1] * 3, 1, "peak"),
    "ResNet-50, peak memory, 8 threads": ("resnet50", IMAGE_SIZES[:1] * 16, 8, "peak"),
    "ResNet-50, peak memory, 8 sizes": ("resnet50", IMAGE_SIZES, 1, "peak"),
}


def inputs_for(library: str, name: str, sizes: tuple[int, ...]) -> Inputs:
    inputs = FILES[name].inputs(*sizes)
    if name == "minilm" and library == "pylayers":  # ours takes positions in the place of token types
        inputs[2] = inputs[2] + np.arange(sizes[1])
    return inputs


def model_file(library: str, name: str) -> Path:
    if library != "pylayers":
        return path_of(name)
    if not (path := FOLDER / f"{name}.safetensors").exists():
        subprocess.run([sys.executable, __file__, "--write", name, path], check=True)
    return path


def write_model(name: str, path: Path) -> None:
    """Once it is known to compute what the published file does, with no step in Python."""
    import pretrained

    import pylayers

    model, sizes = getattr(pretrained, name)().evaluate(), (3, 9) if name == "minilm" else (2, 96, 130)
    predictor, inputs = pylayers.Predictor(model), inputs_for("pylayers", name, sizes)
    (expected,) = RUNTIMES["ONNX Runtime"](path_of(name))(inputs_for("ONNX Runtime", name, sizes))
    np.testing.assert_allclose(predictor(inputs[0] if len(inputs) == 1 else inputs), expected, atol=1e-3)
    if "[Python]" in predictor.explain():
        sys.exit(predictor.explain())
    pylayers.save(model, path)


def serve(library: str, scene: str) -> dict[str, float]:
    name, requests, threads, _ = SCENES[scene]
    run = RUNTIMES[library](model_file(library, name))
    first, *others = [inputs_for(library, name, sizes) for sizes in requests]
    start = time.perf_counter()
    run(first)
    if threads == 1:
        for inputs in others:
            run(inputs)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, others))
    return {"requests": time.perf_counter() - start, "peak": peak_bytes() / 2**20}


def figure(library: str, scene: str) -> float:
    start = time.perf_counter()
    figures = in_own_process("--serve", library, scene)
    return (figures | {"process": time.perf_counter() - start})[SCENES[scene][3]]


def main(pattern: str) -> None:
    compile_bytecode()
    print(f"\n{'Serving':36}", *(f"{library:>14}" for library in LIBRARIES), "  ours / theirs")
    for scene, (name, _, _, kind) in SCENES.items():
        if re.search(pattern, scene):
            for library in LIBRARIES:
                model_file(library, name)
            rounds = {"process": 5, "requests": 2, "peak": 1}[kind]
            ours, theirs = np.min([[figure(library, scene) for library in LIBRARIES] for _ in range(rounds)], axis=0)
            cells = [f"{value:10.0f} MiB" if kind == "peak" else f"{value:12.2f} s" for value in (ours, theirs)]
            print(f"{scene:36}", *cells, f"{ours / theirs:10.2f}", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--write", name, path]:
            write_model(name, Path(path))
        case ["--serve", library, scene]:
            print(json.dumps(serve(library, scene)))
        case arguments:
            main(arguments[0] if arguments else "")
