"""Trains loaded ONNX files: a step beside the same network built by hand, and the gradients beside PyTorch's."""

from typing import Any

import numpy as np
from harness import Work, measure, report
from onnx_files import FILES, SENTIMENT, Inputs, path_of
from training import pylayers_step_on

CASES = {"distilbert 8x64": ("distilbert", (8, 64)), "resnet50 4x224x224": ("resnet50", (4, 224, 224))}
TOLERANCE = 1e-5  # a file holds constants such as attention's scale in float32


def batch(case: str) -> tuple[str, Inputs, np.ndarray]:
    name, sizes = CASES[case]
    return name, FILES[name].inputs(*sizes), np.arange(sizes[0]) % 2


def loaded(case: str) -> Work:
    import pylayers

    name, inputs, labels = batch(case)
    return pylayers_step_on(pylayers.load(path_of(name)).training(), inputs, labels)


def by_hand(case: str) -> Work:
    import pretrained

    name, inputs, labels = batch(case)
    if name == "resnet50":
        return pylayers_step_on(pretrained.resnet50(fold=True), inputs[0], labels)
    positions = np.arange(inputs[0].shape[1])[None]
    return pylayers_step_on(pretrained.distilbert(), [*inputs, positions], labels)


def torch_model(name: str) -> Any:
    """The network that the file was exported from."""
    import torch
    import transformers

    if name == "distilbert":
        return transformers.DistilBertForSequenceClassification.from_pretrained(SENTIMENT).eval()
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    for block in [module for module in model.modules() if hasattr(module, "normalization")]:  # as the exporter does
        block.convolution = torch.nn.utils.fuse_conv_bn_eval(block.convolution, block.normalization)
        block.normalization = torch.nn.Identity()
    return model.requires_grad_()


def gradient_errors(case: str, dtype: str) -> list[float]:
    """For each parameter, the distance between the two libraries' gradients, as a share of its norm."""
    import torch

    import pylayers
    from pylayers import nn

    name, inputs, labels = batch(case)
    inputs, labels = [x[:2].astype(dtype) if x.dtype.kind == "f" else x[:2] for x in inputs], labels[:2]
    model, loss = pylayers.load(path_of(name)).type(dtype), nn.CrossEntropyCriterion(zeroBased=True)
    scores = model.forward(inputs)
    loss.forward(scores, labels)
    model.backward(inputs, loss.backward(scores, labels), propagateBack=False)
    peer, ours, pairs = torch_model(name).to(getattr(torch, dtype)), list(zip(*model.parameters(), strict=True)), []
    for parameter in peer.parameters():  # the exporter drops the names, so each is known by its values
        theirs = parameter.detach().numpy()
        (twin,) = (x for x in ours if x[0].shape == theirs.shape and np.allclose(x[0][-2:], theirs[-2:], 1e-4, 1e-6))
        theirs[...] = twin[0]  # folding may have rounded differently
        pairs.append((twin[1], parameter))
    assert len(pairs) == len(ours)
    torch.nn.functional.cross_entropy(peer(*map(torch.from_numpy, inputs))[0], torch.from_numpy(labels)).backward()
    floor = 1e-4 * max(float(parameter.grad.norm()) for _, parameter in pairs)  # a key's bias gets only rounding
    return [np.linalg.norm(found - p.grad.numpy()) / max(float(p.grad.norm()), floor) for found, p in pairs]


def compare_gradients(case: str) -> None:
    """In float32 a ReLU near 0 may switch in one library and not in the other, so float64 is the test."""
    for dtype in "float32", "float64":
        errors = gradient_errors(case, dtype)
        figures = f"median {np.median(errors):.0e}, worst {max(errors):.0e}"
        print(f"{CASES[case][0]} in {dtype}: the errors of {len(errors)} gradients beside PyTorch's: {figures}")
    assert max(errors) < TOLERANCE


if __name__ == "__main__":
    times = measure(CASES, {"pylayers": loaded, "by hand": by_hand}, rounds=4, seconds=0.2)
    report("Training a loaded ONNX file", times, ["by hand"])
    for case in times:
        compare_gradients(case)
