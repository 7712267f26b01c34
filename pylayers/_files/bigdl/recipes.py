"""How each of BigDL's classes becomes one of ours. Most are a row in a table of their constructor's arguments."""

from __future__ import annotations

import sys
from functools import partial
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, Any

from ... import bigdl as layers
from ... import nn
from ..saved import Recipe, Recipes

if TYPE_CHECKING:
    from .conversion import Attributes

_WINDOW = "kW kH dW dH padW padH"
_KERNEL = "kernelW kernelH strideW strideH padW padH"
_VOLUME = "kT kW kH dT dW dH padT padW padH"
_PLANES = "nInputPlane nOutputPlane"
_NO_INT, _NO_FLOAT = 2**31 - 1, sys.float_info.max  # for arguments that were not given

# The names of classes -> the attributes that hold our constructor's arguments.
_ARGUMENTS = {
    "Abs CAddTable CAveTable CDivTable CMaxTable CMinTable CMulTable CSubTable Contiguous CosineDistance": "",
    "DotProduct Exp FlattenTable GaussianSampler HardSigmoid Identity Log LogSigmoid LogSoftMax MaskedSelect Mul": "",
    "Negative ReLU ReLU6 Sigmoid SoftMin SoftSign Sqrt Square Tanh TanhShrink": "",
    "ActivityRegularization": "l1 l2",
    "AddConstant": "constant_scalar",
    "Attention": "hiddenSize numHeads attentionDropout",
    "BatchNormalization": "nOutput eps momentum affine",
    "BifurcateSplitTable Index Pack": "dimension",
    "Bilinear": "inputSize1 inputSize2 outputSize biasRes",
    "BinaryThreshold": "th",
    "Clamp": "minV maxV",
    "Cosine Euclidean": "inputSize outputSize",
    "Cropping2D": "heightCrop widthCrop dataFormat",
    "Cropping3D": "dim1Crop dim2Crop dim3Crop dataFormat",
    "CrossProduct": "numTensor embeddingSize",
    "ELU": "alpha",
    "ExpandSize": "targetSizes",
    "FeedForwardNetwork": "hiddenSize filterSize reluDropout",
    "GaussianDropout": "rate",
    "GaussianNoise": "stddev",
    "GradientReversal HardShrink SoftShrink": "lambda",
    "HardTanh": "minValue maxValue",
    "InferReshape": "size batchMode",
    "JoinTable": "dimension nInputDims",
    "L1Penalty": "l1weight sizeAverage provideOutput",
    "LeakyReLU": "negval",
    "Linear": "inputSize outputSize withBias",
    "LocallyConnected1D": "nInputFrame inputFrameSize outputFrameSize kernelW strideW propagateBack",
    "Masking": "maskValue",
    "Max Min": "dim numInputDims",
    "MM": "transA transB",
    "MulConstant": "constant",
    "MV": "trans",
    "Narrow": "dimension offset length",
    "NarrowTable": "offset length",
    "Padding": "dim pad nInputDim value nIndex",
    "PairwiseDistance": "norm",
    "Replicate": "nFeatures dim nDim",
    "ResizeBilinear": "outputHeight outputWidth alignCorners dataFormat",
    "Reverse": "dim",
    "RReLU": "lower upper",
    "Scale UpSampling3D": "size",
    "Select": "dimension index",
    "SoftPlus": "beta",
    "SpatialContrastiveNormalization SpatialDivisiveNormalization": "nInputPlane kernel threshold thresval",
    "SpatialDilatedConvolution": f"{_PLANES} {_WINDOW} dilationW dilationH",
    "SpatialDropout1D": "initP",
    "SpatialDropout2D SpatialDropout3D": "initP format",
    "SpatialSubtractiveNormalization": "nInputPlane kernel",
    "SpatialWithinChannelLRN": "size alpha beta",
    "SpatialZeroPadding": "padLeft padRight padTop padBottom",
    "SReLU": "shape sharedAxes",
    "Sum": "dimension nInputDims sizeAverage squeeze",
    "TemporalConvolution": "inputFrameSize outputFrameSize kernelW strideW",
    "Threshold": "th v",
    "Tile": "dim copies",
    "UpSampling1D": "length",
    "UpSampling2D": "size format",
}
_CELLS = {
    "ConvLSTMPeephole": "inputSize outputSize kernelI kernelC stride padding activation innerActivation withPeephole",
    "GRU": "inputSize outputSize p activation innerActivation",
    "LSTM": "inputSize hiddenSize p activation innerActivation",
    "LSTMPeephole": "inputSize hiddenSize p",
    "RnnCell": "inputSize hiddenSize activation isInputWithBias isHiddenWithBias",
}

RECIPES = Recipes()
_recipe = RECIPES.add


class Unsupported(Exception):
    """An option of a known class that we have no counterpart of. The module becomes a placeholder."""


def _lacking(feature: str, is_used: Any) -> None:
    if is_used:
        raise Unsupported(feature)


def _plain(arguments: str, saved: Attributes) -> Any:
    return saved.build(getattr(nn, saved.name), arguments)


for _names, _arguments in _ARGUMENTS.items():
    _recipe(_names)(partial(_plain, _arguments))

_recipe("Add")(lambda s: s.build(layers.Add, "inputSize"))
_recipe("Bottle")(
    lambda s: nn.Bottle(s["module"], s["nInputDim"], None if s["nOutputDim1"] == _NO_INT else s["nOutputDim1"])
)
_recipe("CAdd CMul")(lambda s: s.make(getattr(layers, s.name), *s["size"]))
_recipe("Concat")(lambda s: s.holding(nn.Concat(s["dimension"])))
_recipe("ConcatTable ParallelTable Sequential")(lambda s: s.holding(getattr(nn, s.name)()))
_recipe("Dropout")(lambda s: nn.Dropout(s["initP"], not s["scale"]))
_recipe("Echo Input")(lambda s: nn.Identity())
_recipe("LayerNormalization")(lambda s: s.make(nn.LayerNormalization, s["hiddenSize"], 0, s["hiddenSize"] * 1e-6))
_recipe("MapTable")(lambda s: nn.MapTable(s["modules"][0]))
_recipe("Maxout")(
    lambda s: s["layer"][:1].add(nn.View(s["maxoutNumber"], s["outputSize"]).setNumInputDims(1)).add(nn.Max(1, 2))
)
_recipe("Mean")(lambda s: nn.Sum(s["dimension"], s["nInputDims"], True, s.get("squeeze", True)))
_recipe("MixtureTable")(lambda s: nn.MixtureTable(None if s["dim"] == _NO_INT else s["dim"]))
_recipe("Normalize")(lambda s: nn.Normalize(float("inf") if s["p"] == _NO_FLOAT else s["p"], s["eps"], axis=1))
_recipe("NormalizeScale")(partial(_plain, "p eps scale size"))
_recipe("PReLU")(lambda s: s.build(layers.PReLU, "nOutputPlane"))
_recipe("Reshape")(lambda s: nn.Reshape(*s["size"], batchMode=(None, False, True)[s["batchMode"]]))
_recipe("SelectTable")(lambda s: nn.SelectTable(s["index"] - (s["index"] < 0)))  # its -1 is the last but one
_recipe("SoftMax")(lambda s: nn.SoftMax() if s.get("pos", 1) == 1 else layers.SoftMax(s["pos"]))
_recipe("TemporalMaxPooling")(lambda s: nn.TemporalMaxPooling(s["kW"], None if s["dW"] == -1 else s["dW"]))
_recipe("TimeDistributed")(lambda s: nn.TimeDistributed(s["layer"], s.get("maskZero", False)))
_recipe("Transpose")(lambda s: nn.Transpose(*(s[f"permutation_{i}"] for i in range(s["size"]))))


@_recipe("View")
def _view(saved: Attributes) -> Any:
    view, dimensions = nn.View(*saved["sizes"]), saved.get("numInputDims")
    return view.setNumInputDims(dimensions) if dimensions else view


@_recipe("Power")
def _power(saved: Attributes) -> Any:
    power, scale, shift = nn.Power(saved["power"]), saved["scale"], saved["shift"]
    return power if (scale, shift) == (1, 0) else nn.Sequential(nn.MulConstant(scale), nn.AddConstant(shift), power)


@_recipe("SplitTable")
def _split_table(saved: Attributes) -> Any:
    _lacking("keepDim", saved.get("keepDim"))
    return _plain("dimension nInputDims", saved)


def _chain(modules: list[Any]) -> Any:
    return modules[0] if len(modules) == 1 else nn.Sequential(*modules)


@_recipe("Squeeze")
def _squeeze(saved: Attributes) -> Any:
    dimensions, shift = saved.get("dims"), int(saved.get("batchMode", False))
    _lacking("batchMode but no dims", shift and not dimensions)
    return _chain([nn.Squeeze(dimension + shift) for dimension in dimensions]) if dimensions else nn.Squeeze()


@_recipe("Unsqueeze")
def _unsqueeze(saved: Attributes) -> Any:
    positions = saved["pos"] if isinstance(saved["pos"], list) else [saved["pos"]]
    _lacking("several positions", len(positions) != 1)
    position = positions[0] - (positions[0] <= 0)  # its 0 is the end
    return nn.Unsqueeze(position, saved["numInputDims"] if saved["numInputDims"] > 0 else None)


@_recipe("LookupTable")
def _lookup_table(saved: Attributes) -> Any:
    padding, limit = saved["paddingValue"] or None, None if saved["maxNorm"] == _NO_FLOAT else saved["maxNorm"]
    table = saved.make(nn.LookupTable, saved["nIndex"], saved["nOutput"], padding, limit, saved["normType"])
    if padding and saved.get("maskZero"):
        table.weight[int(padding) - 1] = 0
    return table.scaleGradByFreq() if saved.get("shouldScaleGradByFreq") else table


def _is_channels_last(saved: Attributes) -> bool:
    return bool(saved.get("format", saved.get("dataFormat")) == "NHWC")


def _in_either_format(names: str) -> Any:
    """Registers the recipe of an image layer. In NHWC it runs between two transpositions."""

    def convert(recipe: Recipe, saved: Attributes) -> Any:
        if not _is_channels_last(saved):
            return recipe(saved)
        return nn.Sequential(nn.Transpose((2, 4), (3, 4)), recipe(saved), nn.Transpose((3, 4), (2, 4)))

    return lambda recipe: _recipe(names)(partial(convert, recipe))


_in_either_format("SpatialBatchNormalization")(partial(_plain, "nOutput eps momentum affine"))
_in_either_format("SpatialCrossMapLRN")(partial(_plain, "size alpha beta k"))


@_in_either_format("SpatialConvolution SpatialShareConvolution")
def _convolution(saved: Attributes) -> Any:
    if _is_channels_last(saved):
        saved["parameters"][0] = saved["parameters"][0][0].transpose(3, 2, 0, 1)
    return saved.build(nn.SpatialConvolution, f"{_PLANES} {_KERNEL} nGroup propagateBack withBias")


@_in_either_format("SpatialMaxPooling")
@_recipe("VolumetricMaxPooling")
def _max_pooling(saved: Attributes) -> Any:
    pooling = _plain(_WINDOW if saved.name.startswith("Spatial") else _VOLUME, saved)
    pooling.ceil_mode = saved.get("ceil_mode", saved.get("ceilMode", False))
    return pooling


@_in_either_format("SpatialAveragePooling")
@_recipe("VolumetricAveragePooling")
def _average_pooling(saved: Attributes) -> Any:
    if saved.get("globalPooling"):
        _lacking("globalPooling of sums", not saved["divide"])
        return nn.SpatialAdaptiveAveragePooling(1, 1)
    pooling = _max_pooling(saved)
    pooling.count_include_pad, pooling.divide = saved.get("countIncludePad", True), saved.get("divide", True)
    return pooling


@_recipe("SpatialConvolutionMap")
def _convolution_map(saved: Attributes) -> Any:
    across, down = saved.get("padW", 0), saved.get("padH", 0)
    convolution = _plain("connTable kW kH dW dH", saved)
    return _chain([nn.SpatialZeroPadding(across, across, down, down), convolution][not (across or down) :])


@_in_either_format("LocallyConnected2D")
def _locally_connected(saved: Attributes) -> Any:
    if _is_channels_last(saved):
        weight, *bias = saved["parameters"]
        by_plane = weight.reshape(*weight.shape[:2], -1, saved["nInputPlane"]).swapaxes(2, 3)
        saved["parameters"][:] = by_plane, *(array.T for array in bias)
    return _plain(f"nInputPlane inputWidth inputHeight nOutputPlane {_KERNEL} propagateBack withBias", saved)


@_in_either_format("SpatialSeparableConvolution")
def _separable_convolution(saved: Attributes) -> Any:
    if _is_channels_last(saved):
        saved["parameters"][:2] = (weight.transpose(3, 2, 0, 1) for weight in saved["parameters"][:2])
    return _plain("nInputChannel nOutputChannel depthMultiplier kW kH sW sH pW pH hasBias", saved)


@_recipe("SpatialFullConvolution VolumetricFullConvolution VolumetricConvolution")
def _optional_bias(saved: Attributes) -> Any:
    if saved.name == "SpatialFullConvolution":
        *args, groups = saved["intParams"]
    else:
        names = f"{_PLANES} {_VOLUME}" + " adjT adjW adjH" * ("Full" in saved.name)
        args, groups = [saved[name] for name in names.split()], saved.get("nGroup", 1)
    _lacking("groups", groups != 1)
    convolution = saved.builder.construct(getattr(nn, saved.name), *args)
    saved.fill(convolution.noBias() if len(saved["parameters"]) == 1 else convolution)
    return convolution


def _cell(saved: Attributes) -> Any:
    """A cell without its values, since the container lists all of them and the cell only some."""
    if saved.name == "MultiRNNCell":
        return nn.MultiRNNCell([_cell(cell) for cell in saved.inner_list("cells")])
    _lacking(f"a {saved.name}", saved.name not in _CELLS)
    _lacking("dropout in its cell", saved.get("p"))  # its gates are then separate layers, in an order of their own
    cls = getattr(nn, saved.name)
    cell = saved.builder.construct(cls, *saved.arguments(cls, _CELLS[saved.name]))
    _lacking("parameters in an activation", any(x.parameters()[0] for x in cell.modules))  # each gate has a copy
    return cell


@_recipe("Recurrent RecurrentDecoder")
def _recurrent(saved: Attributes) -> Any:
    if saved.get("bnorm"):
        return _normalized_recurrent(saved)
    if saved.name == "Recurrent":
        runner: Any = nn.Recurrent(maskZero=saved.get("maskZero", False))
    else:
        runner = nn.RecurrentDecoder(saved["seqLength"])
    saved.fill(runner.add(_cell(saved.inner("topology"))))
    return runner


def _normalized_recurrent(saved: Attributes) -> Any:
    """Its `preTopology` is two TimeDistributed: the product with the input, and the normalisation.

    The normalisation's parameters are listed between those of that product and the rest of the cell's.
    """
    normalization = saved.inner("preTopology", 1)["layer"]
    settings = nn.BatchNormParams(normalization.eps, normalization.momentum, affine=normalization.affine)
    cell = _cell(saved.inner("topology"))
    start = 1 + (cell.bias is not None)
    del saved["parameters"][start : start + 2 * normalization.affine]
    saved.fill(cell)
    return saved.holding(nn.Recurrent(settings, saved.get("maskZero", False)), [cell, normalization])


@_recipe("BiRecurrent")
def _bi_recurrent(saved: Attributes) -> Any:
    """It holds a Sequential: two copies of the input, the two directions, and the merge."""
    forwards, backwards = _recurrent(saved.inner("birnn", 1, 0)), _recurrent(saved.inner("birnn", 1, 1, 1))
    merge = saved.file.module(saved.inner("birnn", 2).message)
    return saved.holding(nn.BiRecurrent(merge, None, saved["isSplitInput"]), [forwards, backwards, merge])


@_recipe("Graph StaticGraph DynamicGraph")
def _graph(saved: Attributes) -> Any:
    children = saved.message.subModules
    names = [child.name or child.moduleType.rpartition(".")[2] + child.namePostfix for child in children]
    nodes = dict(zip(names, saved["modules"], strict=True))
    sources = {name: [x for x in child.preModules if x in nodes] for name, child in zip(names, children, strict=True)}
    inputs = {name: nn.Input() for name in saved["inputNames"]}
    applied: dict[str, Any] = {}

    def edge(source: str, name: str) -> Any:
        index = saved.get(f"{name}_edges", {}).get(source, -1)
        return applied[source] if index == -1 else nn.SelectTable(index)(applied[source])

    for name in TopologicalSorter(sources).static_order():
        _lacking("a node that has no input", not sources[name] and name not in inputs)
        given = [edge(source, name) for source in sources[name]] or [inputs[name]]
        applied[name] = nodes[name](*given).annotate(name=name)
    return nn.Graph(list(inputs.values()), [applied[name] for name in saved["outputNames"]])
