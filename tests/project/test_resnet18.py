"""The pretrained example. It needs the Hugging Face hub, and is skipped without it."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_sample_images
from support import assert_close

import pylayers

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "resnet18.py"))


@pytest.fixture(scope="module")
def weights():
    try:
        return EXAMPLE["load_file"](EXAMPLE["hf_hub_download"](EXAMPLE["WEIGHTS"], "model.safetensors"))
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def flower():
    return next(name for name in load_sample_images().filenames if "flower" in name)


def pytorch_logits(weights, x):
    torch = pytest.importorskip("torch")
    f, w = torch.nn.functional, {name: torch.tensor(array) for name, array in weights.items()}

    def normalised(x, convolution, norm, stride):
        kernel = w[f"{convolution}.weight"]
        statistics = [w[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")]
        return f.batch_norm(f.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

    x = f.max_pool2d(normalised(torch.tensor(x), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, block in np.ndindex(4, 2):
        name, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
        y = normalised(normalised(x, f"{name}.conv1", f"{name}.bn1", stride).relu(), f"{name}.conv2", f"{name}.bn2", 1)
        x = (y + (normalised(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else x)).relu()
    return f.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy()


def test_logits_agree_with_pytorch(weights, flower):
    x = EXAMPLE["read_picture"](flower)
    assert_close(pylayers.Predictor(EXAMPLE["resnet18"](weights))(x), pytorch_logits(weights, x), 1e-4)


def test_it_names_a_flower(weights, flower, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["resnet18.py", flower])
    EXAMPLE["main"]()
    assert "daisy" in capsys.readouterr().out
