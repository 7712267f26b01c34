"""Quantised transformers, beside ONNX Runtime on its own `quantize_dynamic` of the same files.

After the speeds come the error against float32, the size and the memory, and then the accuracy on Fashion-MNIST.
"""

import json
import re
import sys
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from harness import RESULTS, Work, in_own_process, measure, report
from networks import Pylayers, head, lenet, normalised, residual_blocks
from onnx_files import FILES, FOLDER, Inputs, path_of
from real_models import named
from runtimes import onnxruntime_session, predictor

sys.path.append(str(Path(__file__).parent.parent / "examples"))

USUAL = named(("minilm", (1, 32)), ("minilm", (16, 128)), ("distilbert", (1, 64)), ("dinov2", (1, 224, 224)))
OTHER = named(("minilm", (1, 4)), ("distilgpt2", (1, 1)), ("distilgpt2", (1, 32)), ("llama", (2, 300)))
AS_PUBLISHED = named(("minilm-int8", (1, 32)), ("minilm-int8", (16, 128)))
CASES = USUAL | OTHER | AS_PUBLISHED
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
SENTENCES, EPOCHS = 64, 2


def write(name: str, path: Path) -> None:
    if path.suffix == ".onnx":
        import onnx
        from onnxruntime.quantization import quantize_dynamic

        model = onnx.load(path_of(name))
        del model.graph.value_info[:]  # the quantiser transposes a Gemm's weight, and then trips over its old shape
        quantize_dynamic(model, path, op_types_to_quantize=["MatMul", "Gather"])
    else:
        import pylayers

        pylayers.save(pylayers.load(path_of(name)).quantize(), path)


def quantized_file(name: str, suffix: str) -> Path:
    """Written by a process of its own. Ours are kept with the results, so that each `make bench` writes them anew."""
    if "int8" in name:
        return path_of(name)
    if not (path := (FOLDER if suffix == ".onnx" else RESULTS) / f"{name}-dynamic{suffix}").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        in_own_process("write", name, str(path))
    return path


# For each, how it runs a file, and that file for a model's name.
VERSIONS = {
    "pylayers": (predictor, partial(quantized_file, suffix=".safetensors")),
    "pylayers float32": (predictor, lambda name: path_of(name.removesuffix("-int8"))),
    "ONNX Runtime": (onnxruntime_session, partial(quantized_file, suffix=".onnx")),
}


def work(version: str, case: str) -> Work:
    (runtime, file_of), (name, sizes) = VERSIONS[version], CASES[case]
    return partial(runtime(file_of(name)), FILES[name].inputs(*sizes))


def real_inputs(name: str) -> list[Inputs]:
    """Samples one at a time: sentences from Python's manual, or the two photographs that scikit-learn ships."""
    if name == "dinov2":
        from sklearn.datasets import load_sample_images

        crops = [image[100:324, left : left + 224] for image in load_sample_images().images for left in (50, 300)]
        return [[((crop / 255 - 0.45) / 0.225).transpose(2, 0, 1)[None].astype(np.float32)] for crop in crops]
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))  # DistilBERT's too
    tokenizer.no_padding()
    sentences = re.findall(r"(?<=\. )[A-Z][a-z ,]{40,160}\.", " ".join(" ".join(topics.values()).split()))
    ids = [np.array([tokenizer.encode(sentence).ids]) for sentence in list(dict.fromkeys(sentences))[:SENTENCES]]
    return [[row, np.ones_like(row), np.zeros_like(row)][: 3 if name == "minilm" else 2] for row in ids]


def errors(version: str, name: str) -> dict[str, float]:
    """Against ONNX Runtime's float32. The cosine is of each sample's mean over its tokens, which is its embedding."""
    (runtime, file_of), samples = VERSIONS[version], real_inputs(name)
    exact, rounded = (
        [np.reshape(y := np.asarray(run(sample)), (-1, y.shape[-1])) for sample in samples]
        for run in (onnxruntime_session(path_of(name)), runtime(file_of(name)))
    )
    a, b = (np.array([y.mean(0) for y in outputs]) for outputs in (exact, rounded))
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    error = np.linalg.norm(np.concatenate(rounded) - np.concatenate(exact)) / np.linalg.norm(np.concatenate(exact))
    return {"error": float(error), "cosine": float(cosines.mean())}


def resident_bytes() -> int:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def footprint(version: str, name: str) -> dict[str, float]:
    """The memory is what a second copy of the model adds, which leaves out the library and its scratch space."""
    (runtime, file_of), inputs = VERSIONS[version], FILES[name].inputs(*FILES[name].sizes)
    path, copies, memory = file_of(name), [], []
    for _ in range(2):
        copies.append(runtime(path))
        copies[-1](inputs)
        memory.append(resident_bytes())
    size = sum(file.stat().st_size for file in path.parent.glob(path.name + "*"))
    return {"size": size, "memory": memory[1] - memory[0]}


def accuracy(network: str) -> dict[str, float]:
    from fashion_mnist import read_part

    import pylayers
    from pylayers import nn, optim

    pylayers.manual_seed(0)
    lib, train, (x, labels) = Pylayers(), read_part(FASHION, "train"), read_part(FASHION, "t10k")
    stem, blocks = normalised(lib, 1, 32, 3, 2), residual_blocks(lib, (32, 64, 128), 1)
    model = lenet(lib) if network == "LeNet" else lib.chain(*stem, *blocks, *head(lib, 128))
    loss, adam = nn.CrossEntropyCriterion(zeroBased=True), optim.Adam(learningRate=1e-3)
    pylayers.fit(model, loss, *train, method=adam, epochs=EPOCHS, batch_size=64)
    return {
        name: float((pylayers.predict(pylayers.Predictor(version), x).argmax(1) == labels).mean())
        for name, version in (("float32", model), ("int8", model.quantize()))
    }


def print_quality(names: list[str]) -> None:
    print(f"\n{'Error and size':30} {'error':>8} {'cosine':>8} {'file MB':>8} {'memory MB':>10}")
    for name in names:
        for version in VERSIONS:
            row = in_own_process("errors", version, name) | in_own_process("footprint", version, name)
            sizes = f"{row['size'] / 1e6:8.1f} {row['memory'] / 1e6:10.1f}"
            print(f"{name + ', ' + version:30} {row['error']:8.2%} {row['cosine']:8.4f} {sizes}")


def print_accuracy() -> None:
    print(f"\n{'Fashion-MNIST':30} {'float32':>8} {'int8':>8}")
    for network in "LeNet", "ResNet":
        print(f"{network:30}", *(f"{share:8.2%}" for share in in_own_process("accuracy", network).values()))


TASKS = {"write": lambda name, path: write(name, Path(path)), "errors": errors}
TASKS |= {"footprint": footprint, "accuracy": accuracy}

if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1] in TASKS:
        print(json.dumps(TASKS[sys.argv[1]](*sys.argv[2:])))
        sys.exit()
    times = measure(CASES, {version: partial(work, version) for version in VERSIONS}, rounds=6, seconds=0.15)
    usual, other, published = ({c: times[c] for c in cases if c in times} for cases in (USUAL, OTHER, AS_PUBLISHED))
    report("Quantised models", usual, ["ONNX Runtime"])
    report("Quantised models, other sizes", other, ["ONNX Runtime"])
    report("A file that is quantised already", published, ["ONNX Runtime"])
    if len(times) == len(CASES):
        print_quality(list(dict.fromkeys(name for name, _ in USUAL.values())))
        if FASHION.exists():
            print_accuracy()
