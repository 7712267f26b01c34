"""How each Lua class becomes one of ours. Most are a row in a table of the fields that hold their arguments.

A recipe that returns None leaves the object to become a placeholder.
"""

from functools import partial
from typing import Any

import numpy as np

from ... import nn
from ..saved import Recipe, Recipes
from . import image_recipes, layers, recurrent_recipes
from .fields import ALIASES, Fields
from .graphs import graph
from .image_recipes import PLANES, VOLUME, WINDOW

# The names of classes -> the fields that hold their constructor's arguments.
_ARGUMENTS = {
    "CAddTensorTable CDivTable CMaxTable CMinTable CMulTable CSubTable Contiguous CosineDistance DotProduct Exp": "",
    "FlattenTable Identity Log LogSigmoid LogSoftMax MaskedSelect Mul Sigmoid SoftMax SoftMin SoftSign Square": "",
    "SpatialLogSoftMax SpatialSoftMax Tanh TanhShrink ZeroGrad ZipTable ZipTableOneToMany": "",
    "CAddTable ReLU6": "inplace",
    "AddConstant MulConstant": "constant_scalar inplace",
    "Bilinear": "weight:1 weight:2 weight:0",
    "Clamp": "min_val max_val",
    "Collapse": "nInputDim",
    "Constant": "value nInputDim",
    "Convert": "inputShape outputShape",
    "Cosine Linear": "weight:1 weight:0",
    "CReLU": "nInputDims inplace",
    "ELU": "alpha inplace",
    "Euclidean WeightedEuclidean": "weight:0 weight:1",
    "FeatureLPPooling": "width stride power batch_mode",
    "GatedLinearUnit MixtureTable": "dim",
    "GradientReversal HardShrink SoftShrink": "lambda",
    "HardTanh": "min_val max_val inplace",
    "Index": "dimension",
    "JoinTable Max Min SplitTable": "dimension nInputDims",
    "Kmeans": "k dim scale",
    "L1Penalty": "l1weight sizeAverage provideOutput",
    "LeakyReLU": "negval inplace",
    "MM": "transA transB",
    "MV": "trans",
    "Narrow": "dimension index length",
    "NarrowTable": "offset length",
    "Normalize": "p eps",
    "OneHot": "outputSize",
    "Padding": "dim pad nInputDim value index",
    "PairwiseDistance": "norm",
    "PixelShuffle": "upscaleFactor",
    "Power": "pow",
    "PReLU": "nOutputPlane",
    "PrintSize": "prefix",
    "Replicate": "nfeatures dim ndim",
    "RReLU": "lower upper inplace",
    "Select": "dimension index",
    "SelectTable": "index",
    "SoftPlus": "beta",
    "SparseLinear": "weight:1 weight:0 doGradInput",
    "SpatialAdaptiveAveragePooling SpatialAdaptiveMaxPooling": "W H",
    "SpatialContrastiveNormalization SpatialDivisiveNormalization": "nInputPlane kernel threshold thresval",
    "SpatialConvolutionLocal": f"{PLANES} iW iH {WINDOW}",
    "SpatialConvolutionMap SpatialFullConvolutionMap": "connTable kW kH dW dH",
    "SpatialDepthWiseConvolution": f"{PLANES} {WINDOW}",
    "SpatialDilatedMaxPooling": f"{WINDOW} dilationW dilationH",
    "SpatialDropout VolumetricDropout": "p stochastic_inference",
    "SpatialMaxPooling": WINDOW,
    "SpatialMaxUnpooling VolumetricMaxUnpooling": "pooling",
    "SpatialReflectionPadding SpatialReplicationPadding SpatialZeroPadding": "pad_l pad_r pad_t pad_b",
    "SpatialSubtractiveNormalization": "nInputPlane kernel",
    "SpatialUpSamplingNearest": "scale_factor",
    "Sqrt": "eps",
    "Squeeze": "dim numInputDims",
    "TemporalConvolution": "inputFrameSize outputFrameSize kW dW",
    "TemporalDynamicKMaxPooling": "minK factor",
    "TemporalMaxPooling": "kW dW",
    "TemporalRowConvolution": "inputFrameSize kW dW featFirst",
    "TemporalSubSampling": "inputFrameSize kW dW",
    "Threshold": "threshold val inplace",
    "Unsqueeze": "pos numInputDims",
    "VolumetricMaxPooling": VOLUME,
    "VolumetricConvolution": f"{PLANES} {VOLUME}",
    "VolumetricDilatedConvolution": f"{PLANES} {VOLUME} dilationT dilationW dilationH",
    "VolumetricDilatedMaxPooling": f"{VOLUME} dilationT dilationW dilationH",
    "VolumetricReplicationPadding": "pleft pright ptop pbottom pfront pback",
    "WhiteNoise": "mean std",
    # Criteria, which checkpoints often hold.
    "AbsCriterion DistanceRatioCriterion DistKLDivCriterion L1Cost MSECriterion MultiLabelMarginCriterion": "",
    "SmoothL1Criterion SoftMarginCriterion SpatialAutoCropMSECriterion": "",
    "BCECriterion MultiLabelSoftMarginCriterion SpatialClassNLLCriterion": "weights",
    "ClassNLLCriterion": "weights sizeAverage ignoreIndex",
    "ClassSimplexCriterion": "nClasses",
    "CosineEmbeddingCriterion HingeEmbeddingCriterion L1HingeEmbeddingCriterion": "margin",
    "CriterionTable": "criterion",
    "MarginCriterion MarginRankingCriterion": "margin",
    "ModuleCriterion": "criterion inputModule targetModule castTarget",
    "MultiMarginCriterion": "p weights margin",
    "WeightedMSECriterion": "weight",
}
_CONTAINERS = {
    "ConcatTable ParallelTable Sequential": "",
    "Concat DepthConcat": "dimension",
    "Parallel": "inputDimension outputDimension",
}
_RECIPES = Recipes(
    image_recipes.RECIPES | recurrent_recipes.RECIPES, gModule=graph
)  # the classes of nn are listed without that prefix
_recipe = _RECIPES.add


def recipe_for(lua_class: str) -> Recipe | None:
    """A class of cudnn has the recipe of its namesake in nn, unless it has its own."""
    name = ALIASES.get(lua_class, lua_class)
    package, _, bare = name.partition(".")
    return _RECIPES.get(name) or (_RECIPES.get(bare) if package in ("nn", "cudnn") else None)


def _plain(arguments: str, fields: Fields) -> Any:
    return fields.build(fields.namesake(), arguments)


def _container(arguments: str, fields: Fields) -> Any:
    return fields.holding(_plain(arguments, fields))


for _table, _make in (_ARGUMENTS, _plain), (_CONTAINERS, _container):
    for _names, _fields in _table.items():
        _recipe(_names)(partial(_make, _fields))

_recipe("Abs")(lambda f: f.make(layers.Abs))
_recipe("Add")(
    lambda f: f.make(nn.Add, f["bias"].size if f["bias"].ndim == 1 else f["bias"].shape, f.get("scalar", False))
)
_recipe("Bottle")(lambda f: f.make(nn.Bottle, f["modules"][0], f["nInputDim"], f["nOutputDim"]))
_recipe("CAdd")(lambda f: f.make(nn.CAdd, *f["bias"].shape))
_recipe("CMul")(lambda f: f.make(nn.CMul, *f["weight"].shape))
_recipe("cudnn.ClippedReLU")(lambda f: f.make(nn.HardTanh, 0, f["ceiling"], f.get("inplace", False)))
_recipe("cudnn.SpatialDivisiveNormalization")(lambda f: None)  # unrelated to nn's class of that name
_recipe("Decorator NaN")(lambda f: f.make(f.namesake(), f["modules"][0]))
_recipe("DontCast")(lambda f: f.make(nn.DontCast, f["modules"][0], f.get("castin", False), f.get("castout", False)))
_recipe("nngraph.JustElement")(lambda f: nn.SelectTable(1))
_recipe("nngraph.JustTable")(lambda f: nn.ConcatTable(nn.Identity()))
_recipe("Reshape")(lambda f: f.make(nn.Reshape, *f["size"].tolist(), batchMode=f.get("batchMode")))
_recipe("ShaveImage")(lambda f: f.make(nn.SpatialZeroPadding, *[-f["size"]] * 4))
_recipe("Sum")(lambda f: f.build(layers.Sum, "dimension nInputDims sizeAverage squeeze"))
_recipe("Mean")(lambda f: f.build(nn.Mean, "dimension nInputDims squeeze"))
_recipe("TotalVariation")(lambda f: f.build(layers.TotalVariation, "strength"))
_recipe("Transpose")(lambda f: f.make(nn.Transpose, *f["permutations"]))
_recipe("View")(lambda f: f.make(nn.View, *f["size"].tolist()))


@_recipe("DataParallelTable DataParallel GPU Profile Serial")
def _wrapper(fields: Fields) -> Any:
    """Wrappers that only said where or how their first module ran. Any further modules are copies on other GPUs."""
    return fields.holding(nn.Sequential(), [fields.convert(fields.children()[0])])


@_recipe("MapTable")
def _map_table(fields: Fields) -> Any:
    result = fields.make(nn.MapTable, fields["module"], fields.get("shared", True))
    return result if fields.get("shared", True) else fields.holding(result)


@_recipe("ReLU")
def _relu(fields: Fields) -> Any:
    """Torch7's ReLU is a Threshold, and acts as one if a script has changed its `threshold` or `val`."""
    if fields.name == "nn.ReLU" and (fields.get("threshold") or fields.get("val")):
        return fields.defaults(threshold=0, val=0).build(nn.Threshold, "threshold val inplace")
    return fields.build(nn.ReLU, "inplace")


@_recipe("Dropout")
def _dropout(fields: Fields) -> Any:
    return fields.defaults(v1=not fields.get("v2")).build(nn.Dropout, "p v1 inplace stochastic_inference")


@_recipe("Copy")
def _copy(fields: Fields) -> Any:
    """The file does not name the two types, so they are read off the saved `gradInput` and `output`."""
    is_double = [getattr(fields.raw.get(name), "dtype", None) == np.float64 for name in ("gradInput", "output")]
    return fields.make(nn.Copy, *("torch.DoubleTensor" if double else "torch.FloatTensor" for double in is_double))


@_recipe("BatchNormalization SpatialBatchNormalization VolumetricBatchNormalization")
def _batch_normalization(fields: Fields) -> Any:
    # Torch7 used the arrays that it had, whatever `affine` said.
    fields.defaults(eps=1e-5).raw["affine"] = fields.get("weight") is not None or fields.get("bias") is not None
    if fields.get("running_var") is None:  # `running_std` is the reciprocal of the deviation, with eps inside the root
        inverse = fields["running_std"]
        with np.errstate(all="ignore"):
            fields.raw["running_var"] = (inverse.astype(np.float64) ** -2 - fields["eps"]).astype(inverse.dtype)
    return fields.build(fields.namesake(), "running_mean:0 eps momentum affine")


@_recipe("InstanceNormalization")
def _instance_normalization(fields: Fields) -> Any:
    return fields.build(nn.GroupNorm, "weight:0 weight:0 eps")


@_recipe("LayerNormalization")
def _layer_normalization(fields: Fields) -> Any:
    """Torch7's is a Sequential: centre, subtract, normalise, rescale and, if affine, a gain and a bias."""
    _, _, normalize, rescale, *affine = [fields.of(module) for module in fields.children()]
    if affine:
        fields.raw.update(weight=affine[0]["weight"], bias=affine[1]["bias"])
    return fields.make(nn.LayerNormalization, round(rescale["constant_scalar"] ** 2), 0, normalize["eps"], bool(affine))


@_recipe("LinearWeightNorm")
def _linear_weight_norm(fields: Fields) -> Any:
    return fields.make(nn.LinearWeightNorm, fields["v:1"], fields["v:0"], fields.get("bias") is not None, fields["eps"])


@_recipe("WeightNorm")
def _weight_norm(fields: Fields) -> Any:
    """The inner module was saved without its weight."""
    inner, v = fields.children()[0], fields["v"]
    inner.table.entries["weight"] = np.zeros_like(v).reshape(fields.get("weightSize", fields.get("viewOut")))
    module = fields.convert(inner)
    fields.raw["bias"] = module.bias
    return fields.make(nn.WeightNorm, module, fields["outputDim"])


@_recipe("IndexLinear")
def _index_linear(fields: Fields) -> Any:
    sizes = fields["inputSize"], fields["outputSize"], fields.get("doGradInput", False), fields["offset"] + 1
    return fields.make(nn.IndexLinear, *sizes, normalize=bool(fields.get("normalize")))


@_recipe("LookupTable")
def _lookup_table(fields: Fields) -> Any:
    fields.raw["paddingValue"] = fields.get("paddingValue") or None
    table = fields.build(nn.LookupTable, "weight:0 weight:1 paddingValue maxNorm normType")
    return table.scaleGradByFreq() if fields.get("shouldScaleGradByFreq") else table


@_recipe("PartialLinear")
def _partial_linear(fields: Fields) -> Any:
    fields.raw["weight"] = fields["network"][0][1].weight
    linear = fields.make(nn.PartialLinear, fields["inputsize"], fields["outputsize"], fields.get("bias") is not None)
    is_whole = fields.raw.get("partition") is fields.raw.get("allcolumns")
    return linear if is_whole else linear.setPartition(fields["partition"])


@_recipe("cudnn.SoftMax cudnn.LogSoftMax cudnn.SpatialSoftMax cudnn.SpatialLogSoftMax")
def _cudnn_softmax(fields: Fields) -> Any:
    is_log = "Log" in fields.name or fields.get("algorithm") == "CUDNN_SOFTMAX_LOG"
    per_sample = "Spatial" not in fields.name or fields.get("mode") == "CUDNN_SOFTMAX_MODE_INSTANCE"
    return getattr(layers if per_sample else nn, "LogSoftMax" if is_log else "SoftMax")()


_recipe("cudnn.VolumetricSoftMax")(lambda f: nn.SoftMax(axis=-4))
_recipe("cudnn.VolumetricLogSoftMax")(lambda f: nn.LogSoftMax(axis=-4))


@_recipe("Inception")
def _inception(fields: Fields) -> Any:
    """dpnn's wrapper of a DepthConcat, which also takes an image without a batch."""
    inner = fields.of(fields.children()[0] if "modules" in fields.raw else fields.raw["module"])
    return inner.holding(nn.DepthConcat(axis=-3))


_recipe("inn.SpatialPyramidPooling")(lambda f: f.holding(nn.Concat(axis=-1)))


@_recipe("inn.ConstAffine")
def _constant_affine(fields: Fields) -> Any:
    size = fields["a"].size
    fields.raw.update(weight=fields["a"], bias=fields["b"])
    return nn.Sequential(fields.make(nn.CMul, 1, size, 1, 1), fields.make(nn.CAdd, 1, size, 1, 1)).freeze()


@_recipe("inn.MeanSubtraction")
def _mean_subtraction(fields: Fields) -> Any:
    fields.raw["bias"] = -(fields["mean"][0] if fields["mean"].ndim == 4 else fields["mean"])
    return fields.make(nn.CAdd, *fields["bias"].shape).freeze()


@_recipe("CrossEntropyCriterion")
def _cross_entropy(fields: Fields) -> Any:
    """The settings are in the inner criterion, except a changed `sizeAverage`, which it gets at the next forward."""
    inner = fields.of(fields.raw["nll"])
    if fields.get("sizeAverage") != fields.get("oldSizeAverage"):
        inner.raw["sizeAverage"] = fields.get("sizeAverage")
    return inner.build(nn.CrossEntropyCriterion, "weights sizeAverage ignoreIndex")


@_recipe("MultiCriterion ParallelCriterion")
def _criteria(fields: Fields) -> Any:
    result = fields.build(fields.namesake(), "repeatTarget" if fields.name == "nn.ParallelCriterion" else "")
    for criterion, weight in zip(fields["criterions"], fields.get("weights", []), strict=True):
        result.add(criterion, float(weight))
    return result
