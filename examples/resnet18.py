"""Classify a picture with a pretrained ResNet-18, built from pylayers' layers."""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import pylayers
from pylayers import nn

WEIGHTS = "timm/resnet18.a1_in1k"
CLASS_NAMES = "microsoft/resnet-50"  # its configuration lists ImageNet's classes
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
SIDE, CROP = 224, 0.95

Weights = dict[str, np.ndarray]


def filled(layer: nn.Module, weights: Weights, prefix: str) -> nn.Module:
    for name in (*layer.parameterNames, *layer.bufferNames):
        if getattr(layer, name) is not None:
            setattr(layer, name, weights[f"{prefix}.{name}"])
    return layer


def normalised(weights: Weights, convolution: str, norm: str, stride: int) -> nn.Sequential:
    outputs, inputs, side, _ = weights[f"{convolution}.weight"].shape
    layer = nn.SpatialConvolution(inputs, outputs, side, side, stride, stride, side // 2, withBias=False)
    return nn.Sequential(
        filled(layer, weights, convolution), filled(nn.SpatialBatchNormalization(outputs), weights, norm)
    )


def residual_block(weights: Weights, name: str) -> nn.Sequential:
    shortcut: nn.Module = nn.Identity()
    stride = 2 if f"{name}.downsample.0.weight" in weights else 1
    if stride == 2:
        shortcut = normalised(weights, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    first = normalised(weights, f"{name}.conv1", f"{name}.bn1", stride)
    branch = nn.Sequential(first, nn.ReLU(), normalised(weights, f"{name}.conv2", f"{name}.bn2", 1))
    return nn.Sequential(nn.ConcatTable(branch, shortcut), nn.CAddTable(), nn.ReLU())


def resnet18(weights: Weights) -> nn.Sequential:
    """The network for weights under the names that timm and torchvision give them."""
    return nn.Sequential(
        normalised(weights, "conv1", "bn1", 2),
        nn.ReLU(),
        nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1),
        *(residual_block(weights, f"layer{stage}.{block}") for stage in (1, 2, 3, 4) for block in (0, 1)),
        nn.SpatialAdaptiveAveragePooling(1, 1),
        nn.View(-1).setNumInputDims(3),
        filled(nn.Linear(*weights["fc.weight"].shape[::-1]), weights, "fc"),
    )


def read_picture(path: Path) -> np.ndarray:
    """The middle of the picture as a batch of one, scaled as the network was trained."""
    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture).convert("RGB")
    middle = ImageOps.fit(upright, (SIDE, SIDE), Image.Resampling.BICUBIC, bleed=(1 - CROP) / 2)
    return ((np.asarray(middle, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--weights", type=Path, help=f"a safetensors file; by default {WEIGHTS} from Hugging Face")
    options = parser.parse_args()
    try:
        x = read_picture(options.picture)
        model = resnet18(load_file(options.weights or hf_hub_download(WEIGHTS, "model.safetensors")))
        names = (
            {}
            if options.weights
            else json.loads(Path(hf_hub_download(CLASS_NAMES, "config.json")).read_bytes())["id2label"]
        )
    except KeyError as error:
        parser.error(f"the weights are not a ResNet-18's: they lack {error}")
    except OSError as error:
        parser.error(str(error))
    (chances,) = pylayers.Predictor(model.add(nn.SoftMax()))(x)
    for label in np.argsort(-chances)[:5]:
        print(f"{chances[label]:6.1%}  {names.get(str(label), f'class {label}')}")


if __name__ == "__main__":
    main()
