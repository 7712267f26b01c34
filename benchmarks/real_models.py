"""A Predictor on real ONNX files, beside ONNX Runtime and OpenVINO on the same files."""

from functools import partial

from harness import Work, measure, report
from onnx_files import FILES, path_of
from runtimes import RUNTIMES


def named(*cases: tuple[str, tuple[int, ...]]) -> dict[str, tuple[str, tuple[int, ...]]]:
    return {f"{name} {'x'.join(map(str, sizes))}": (name, sizes) for name, sizes in cases}


USUAL = named(*((name, file.sizes) for name, file in FILES.items() if "int8" not in name), ("minilm", (16, 128)))
OTHER = named(
    ("minilm", (3, 7)),
    ("llama", (2, 300)),
    ("resnet50", (2, 96, 130)),
    ("mobilenetv2", (4, 224, 224)),
    ("ocr-detector", (2, 96, 160)),
    ("ocr-reader", (3, 48, 100)),
)
CASES = USUAL | OTHER


def work(library: str, case: str) -> Work | None:
    name, sizes = CASES[case]
    inputs = FILES[name].inputs(*sizes)
    try:  # OpenVINO is much faster with fixed sizes. ONNX Runtime is given the file as it is, like the Predictor.
        run = RUNTIMES[library](path_of(name), inputs if library == "OpenVINO" else None)
        run(inputs)
    except Exception:
        if library == "OpenVINO":  # it does not take every file
            return None
        raise
    return partial(run, inputs)


if __name__ == "__main__":
    times = measure(CASES, {library: partial(work, library) for library in RUNTIMES}, rounds=6, seconds=0.15)
    usual, other = ({case: times[case] for case in cases if case in times} for cases in (USUAL, OTHER))
    report("Real models", usual, ["ONNX Runtime"])
    report("Real models, beside the faster peer", usual, ["ONNX Runtime", "OpenVINO"])
    report("Real models, other sizes", other, ["ONNX Runtime"])
