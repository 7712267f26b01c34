"""How each of BigDL's classes becomes one of ours. Most are a row in a table of their constructor's arguments."""

from __future__ import annotations

import sys
import warnings
from functools import partial
from graphlib import TopologicalSorter
from typing import Any

from ... import bigdl, nn
from ..saved import Recipe, Recipes
from .attributes import Attributes, node_name, unsupported_if
from .recurrent import bi_recurrent, recurrent

_WINDOW = "kW kH dW dH padW padH"
_KERNEL = "kernelW kernelH strideW strideH padW padH"
_VOLUME = "kT kW kH dT dW dH padT padW padH"
_PLANES = "nInputPlane nOutputPlane"
_NO_INT, _NO_FLOAT = 2**31 - 1, sys.float_info.max  # BigDL's marks for an argument that was not given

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
    "Sum": "dimension nInputDims sizeAverage squeeze",
    "Threshold": "th v",
    "Tile": "dim copies",
    "UpSampling1D": "length",
    "UpSampling2D": "size format",
}

RECIPES = Recipes()
_recipe = RECIPES.add


def _warn_of_gradient(saved: Attributes, option: str) -> None:
    message = f"pylayers' {saved.name} lacks BigDL's {option}: the outputs are the same, but gradients pass through"
    warnings.warn(message, stacklevel=1)


def _plain(arguments: str, saved: Attributes) -> Any:
    """Our class of the same name, made from the named attributes."""
    return saved.build(getattr(nn, saved.name), arguments)


for _names, _arguments in _ARGUMENTS.items():
    _recipe(_names)(partial(_plain, _arguments))

_recipe("Add")(lambda s: s.build(bigdl.Add, "inputSize"))
_recipe("BiRecurrent")(bi_recurrent)
_recipe("Bottle")(
    lambda s: nn.Bottle(s["module"], s["nInputDim"], None if s["nOutputDim1"] == _NO_INT else s["nOutputDim1"])
)
_recipe("CAdd CMul")(lambda s: s.make(getattr(bigdl, s.name), *s["size"]))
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
_recipe("PReLU")(lambda s: s.build(bigdl.PReLU, "nOutputPlane"))
_recipe("Recurrent RecurrentDecoder")(recurrent)
_recipe("Reshape")(lambda s: nn.Reshape(*s["size"], batchMode=(None, False, True)[s["batchMode"]]))
_recipe("SelectTable")(lambda s: nn.SelectTable(s["index"] - (s["index"] < 0)))  # BigDL's -1 is the last but one
_recipe("TemporalMaxPooling")(lambda s: nn.TemporalMaxPooling(s["kW"], None if s["dW"] == -1 else s["dW"]))
_recipe("TimeDistributed")(lambda s: nn.TimeDistributed(s["layer"], s.get("maskZero", False)))
_recipe("Transpose")(lambda s: nn.Transpose(*(s[f"permutation_{i}"] for i in range(s["size"]))))


@_recipe("SoftMax")
def _softmax(saved: Attributes) -> Any:
    """Release 0.9 and earlier follow Torch7, 0.10 to 0.13 have `pos`, and BigDL 2 takes the last dimension."""
    position = saved.get("pos")
    if position is None and saved.is_from_bigdl_2:
        return nn.SoftMax(axis=-1)
    return nn.SoftMax() if position in (None, 1) else bigdl.SoftMax(position)


@_recipe("SReLU")
def _s_shaped_rectifier(saved: Attributes) -> Any:
    """SReLU. Early releases did not store its shape, so that is read off a parameter."""
    shape = saved.get("shape") or list(saved["tLeft"].shape)
    return saved.make(nn.SReLU, shape, saved.get("sharedAxes"))


@_recipe("TemporalConvolution")
def _temporal_convolution(saved: Attributes) -> Any:
    if not saved.get("propagateBack", True):
        _warn_of_gradient(saved, "propagateBack=false")
    return _plain("inputFrameSize outputFrameSize kernelW strideW", saved)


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
    unsupported_if(saved.get("keepDim"), "keepDim")
    return _plain("dimension nInputDims", saved)


def _chain(modules: list[Any]) -> Any:
    return modules[0] if len(modules) == 1 else nn.Sequential(*modules)


@_recipe("Squeeze")
def _squeeze(saved: Attributes) -> Any:
    dimensions, shift = saved.get("dims"), int(saved.get("batchMode", False))
    unsupported_if(shift and not dimensions, "batchMode but no dims")
    return _chain([nn.Squeeze(dimension + shift) for dimension in dimensions]) if dimensions else nn.Squeeze()


@_recipe("Unsqueeze")
def _unsqueeze(saved: Attributes) -> Any:
    positions = saved["pos"] if isinstance(saved["pos"], list) else [saved["pos"]]
    unsupported_if(len(positions) != 1, "several positions")
    position = positions[0] - (positions[0] <= 0)  # BigDL's 0 is the end, which is our -1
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
        unsupported_if(not saved["divide"], "globalPooling of sums")
        return nn.SpatialAdaptiveAveragePooling(1, 1)
    pooling = _max_pooling(saved)
    pooling.count_include_pad, pooling.divide = saved.get("countIncludePad", True), saved.get("divide", True)
    return pooling


@_recipe("SpatialConvolutionMap")
def _convolution_map(saved: Attributes) -> Any:
    across, down = saved.get("padW", 0), saved.get("padH", 0)
    convolution = _plain("connTable kW kH dW dH", saved)
    if not across and not down:
        return convolution
    return nn.Sequential(nn.SpatialZeroPadding(across, across, down, down), convolution)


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
def _convolution_with_optional_bias(saved: Attributes) -> Any:
    """Our constructors always make a bias, which `noBias` removes."""
    if saved.name == "SpatialFullConvolution":
        *args, groups = saved["intParams"]
    else:
        names = f"{_PLANES} {_VOLUME} adjT adjW adjH" if "Full" in saved.name else f"{_PLANES} {_VOLUME}"
        args, groups = [saved[name] for name in names.split()], saved.get("nGroup", 1)
    unsupported_if(groups != 1, "groups")
    convolution = saved.builder.construct(getattr(nn, saved.name), *args)
    saved.fill(convolution.noBias() if len(saved["parameters"]) == 1 else convolution)
    return convolution


@_recipe("Graph StaticGraph DynamicGraph")
def _graph(saved: Attributes) -> Any:
    children = saved.message.subModules
    names = list(map(node_name, children))
    if saved.get("stopGradientLayers"):
        _warn_of_gradient(saved, "stopGradient")
    nodes = dict(zip(names, saved["modules"], strict=True))
    sources = {name: [x for x in child.preModules if x in nodes] for name, child in zip(names, children, strict=True)}
    inputs = {name: nn.Input() for name in saved["inputNames"]}
    applied: dict[str, Any] = {}

    def edge(source: str, name: str) -> Any:
        index = saved.get(f"{name}_edges", {}).get(source, -1)
        return applied[source] if index == -1 else nn.SelectTable(index)(applied[source])

    for name in TopologicalSorter(sources).static_order():
        unsupported_if(not sources[name] and name not in inputs, "a node that has no input")
        given = [edge(source, name) for source in sources[name]] or [inputs[name]]
        applied[name] = nodes[name](*given).annotate(name=name)
    return nn.Graph(list(inputs.values()), [applied[name] for name in saved["outputNames"]])
