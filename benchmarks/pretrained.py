"""MiniLM, DistilBERT and ResNet-50, built by hand from pylayers' layers and filled with their published weights."""

from collections.abc import Iterator

import numpy as np
from huggingface_hub import hf_hub_download
from onnx_files import SENTIMENT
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


def bert(weights: Weights, blocks: str, names: list[str]) -> nn.Module:
    """From token ids, their mask and their positions to a vector for each token. `names` are those in a block."""
    width, eps = len(weights["embeddings.LayerNorm.weight"]), 1e-12

    def table(name: str) -> nn.Module:
        shape = weights[f"embeddings.{name}_embeddings.weight"].shape
        return filled(nn.LookupTable(*shape, zeroBased=True), weights, f"embeddings.{name}_embeddings")

    def encoder_layer(prefix: str) -> nn.Module:
        layer = nn.TransformerEncoderLayer(width, 12, 4 * width, dropout=0, activation=nn.GELU(), eps=eps)
        parts = [module for module in layer.listModules() if isinstance(module, (nn.Linear, nn.LayerNormalization))]
        for part, name in zip(parts, names, strict=True):
            filled(part, weights, f"{prefix}.{name}")
        return layer

    ids, mask, positions = nn.Input(), nn.Input(), nn.Input()
    norm = filled(nn.LayerNormalization(width, eps=eps * width), weights, "embeddings.LayerNorm")
    hidden = norm(nn.CAddTable()(table("word")(ids), table("position")(positions)))
    encoder = nn.Sequential(*(encoder_layer(f"{blocks}.{index}") for index in range(6)), nn.SelectTable(1))
    return nn.Graph([ids, mask, positions], encoder(hidden, mask))


def minilm() -> nn.Module:
    weights = published("sentence-transformers/all-MiniLM-L6-v2")
    first_type = weights["embeddings.token_type_embeddings.weight"][0]  # which every token is of
    weights["embeddings.position_embeddings.weight"] = weights["embeddings.position_embeddings.weight"] + first_type
    names = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"]
    names += ["attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"]
    return bert(weights, "encoder.layer", names)


def distilbert() -> nn.Module:
    """It takes what `bert` does, and scores two sentiments."""
    weights = {name.removeprefix("distilbert."): array for name, array in published(SENTIMENT).items()}
    names = [f"attention.{part}_lin" for part in ("q", "k", "v", "out")]
    names += ["sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"]
    hidden, scores = filled(nn.Linear(768, 768), weights, "pre_classifier"), nn.Linear(768, 2)
    body = bert(weights, "transformer.layer", names)
    return nn.Sequential(body, nn.Select(2, 1), hidden, nn.ReLU(inplace=True), filled(scores, weights, "classifier"))


def folded(convolution: nn.Module, norm: nn.Module) -> nn.Module:
    """`convolution`, with the weight and bias that also do the work of `norm` in evaluate mode."""
    scale = norm.weight / np.sqrt(norm.running_var + norm.eps)
    convolution.weight *= scale[:, None, None, None]
    convolution.bias[...] = norm.bias - norm.running_mean * scale
    return convolution


def resnet50(fold: bool = False) -> nn.Module:
    """With `fold`, its batch norms are part of the convolutions, as in the ONNX file that PyTorch writes."""
    weights = published("microsoft/resnet-50")

    def normalised(prefix: str, stride: int = 1) -> nn.Module:
        outputs, inputs, side, _ = weights[f"{prefix}.convolution.weight"].shape
        convolution = nn.SpatialConvolution(inputs, outputs, side, side, stride, stride, side // 2, withBias=fold)
        convolution.weight[...] = weights[f"{prefix}.convolution.weight"]
        norm = filled(nn.SpatialBatchNormalization(outputs), weights, f"{prefix}.normalization")
        return folded(convolution, norm) if fold else nn.Sequential(convolution, norm)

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
