"""MiniLM and ResNet-50, built by hand from pylayers' layers and filled with their published weights."""

from collections.abc import Iterator

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from pylayers import nn

Weights = dict[str, np.ndarray]


def published(repository: str) -> Weights:
    return load_file(hf_hub_download(repository, "model.safetensors"))


def filled(layer: nn.Module, weights: Weights, prefix: str) -> nn.Module:
    for name in (*layer.parameterNames, *layer.bufferNames):
        if getattr(layer, name) is not None:
            getattr(layer, name)[...] = weights[f"{prefix}.{name}"]
    return layer


def minilm() -> nn.Module:
    """From token ids, their mask and their positions to a vector for each token."""
    weights, width, eps = published("sentence-transformers/all-MiniLM-L6-v2"), 384, 1e-12

    def table(name: str) -> nn.Module:
        shape = weights[f"embeddings.{name}_embeddings.weight"].shape
        return filled(nn.LookupTable(*shape, zeroBased=True), weights, f"embeddings.{name}_embeddings")

    def encoder_layer(prefix: str) -> nn.Module:
        layer = nn.TransformerEncoderLayer(width, 12, 4 * width, activation=nn.GELU(), eps=eps)
        names = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"]
        names += ["attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"]
        parts = [module for module in layer.listModules() if isinstance(module, (nn.Linear, nn.LayerNormalization))]
        for part, name in zip(parts, names, strict=True):
            filled(part, weights, f"{prefix}.{name}")
        return layer

    ids, mask, positions = nn.Input(), nn.Input(), nn.Input()
    places = table("position")
    places.weight += weights["embeddings.token_type_embeddings.weight"][0]  # every token is of the first type
    norm = filled(nn.LayerNormalization(width, eps=eps * width), weights, "embeddings.LayerNorm")
    hidden = norm(nn.CAddTable()(table("word")(ids), places(positions)))
    encoder = nn.Sequential(*(encoder_layer(f"encoder.layer.{index}") for index in range(6)), nn.SelectTable(1))
    return nn.Graph([ids, mask, positions], encoder(hidden, mask))


def resnet50() -> nn.Module:
    weights = published("microsoft/resnet-50")

    def normalised(prefix: str, stride: int = 1) -> nn.Module:
        outputs, inputs, side, _ = weights[f"{prefix}.convolution.weight"].shape
        convolution = nn.SpatialConvolution(inputs, outputs, side, side, stride, stride, side // 2, withBias=False)
        norm = filled(nn.SpatialBatchNormalization(outputs), weights, f"{prefix}.normalization")
        return nn.Sequential(filled(convolution, weights, f"{prefix}.convolution"), norm)

    def blocks() -> Iterator[nn.Module]:
        for stage, count in enumerate([3, 4, 6, 3]):
            for index in range(count):
                prefix, stride = f"resnet.encoder.stages.{stage}.layers.{index}", 2 if stage and not index else 1
                branch = nn.Sequential(normalised(f"{prefix}.layer.0"), nn.ReLU(inplace=True))
                branch.add(normalised(f"{prefix}.layer.1", stride)).add(nn.ReLU(inplace=True))
                branch.add(normalised(f"{prefix}.layer.2"))
                shortcut = nn.Identity() if index else normalised(f"{prefix}.shortcut", stride)
                yield nn.Sequential(nn.ConcatTable(branch, shortcut), nn.CAddTable(), nn.ReLU(inplace=True))

    stem = normalised("resnet.embedder.embedder", 2), nn.ReLU(inplace=True), nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1)
    head = nn.SpatialAdaptiveAveragePooling(1, 1), nn.Flatten(), filled(nn.Linear(2048, 1000), weights, "classifier.1")
    return nn.Sequential(*stem, *blocks(), *head)
