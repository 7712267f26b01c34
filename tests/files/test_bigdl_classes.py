"""Every class in the BigDL loader's table comes out of a file as the layer that it was.

A file names a layer's attributes after the arguments of its constructor in BigDL 2.4.0.
"""

import json

import numpy as np
import pytest
from bigdl_messages import NHWC, layer
from model_files import RECORDED
from support import assert_close, copied, integers, sample, uniform
from test_recorded import revive

import pylayers
from pylayers import nn
from pylayers._files.bigdl.recipes import RECIPES

pytest.importorskip("google.protobuf")

KERNEL = "kernelW kernelH strideW strideH padW padH"
# The classes whose results were recorded from BigDL, with their arguments.
RECORDED_CLASSES = {
    "Abs": "",
    "BifurcateSplitTable": "dimension",
    "BinaryThreshold": "th ip",
    "CAveTable": "inplace",
    "Cropping2D": "heightCrop widthCrop dataFormat",
    "Cropping3D": "dim1Crop dim2Crop dim3Crop dataFormat",
    "CrossProduct": "numTensor embeddingSize",
    "FeedForwardNetwork": "hiddenSize filterSize reluDropout",
    "HardSigmoid": "",
    "InferReshape": "size batchMode",
    "LocallyConnected1D": "nInputFrame inputFrameSize outputFrameSize kernelW strideW propagateBack",
    "LocallyConnected2D": f"nInputPlane inputWidth inputHeight nOutputPlane {KERNEL} propagateBack",
    "Masking": "maskValue",
    "Negative": "inplace",
    "Pack": "dimension",
    "ResizeBilinear": "outputHeight outputWidth alignCorners dataFormat",
    "Reverse": "dim isInplace",
    "Scale": "size",
    "SpatialConvolution": f"nInputPlane nOutputPlane {KERNEL} nGroup propagateBack",
    "SpatialSeparableConvolution": "nInputChannel nOutputChannel depthMultiplier kW kH sW sH pW pH hasBias dataFormat",
    "SpatialWithinChannelLRN": "size alpha beta",
    "SReLU": "shape sharedAxes",
    "Sum": "dimension nInputDims sizeAverage squeeze",
    "Tile": "dim copies",
    "UpSampling1D": "length",
    "UpSampling2D": "size format",
    "UpSampling3D": "size",
    "Recurrent": "batchNormParams maskZero",
    "RecurrentDecoder": "seqLength",
    "ConvLSTMPeephole": "inputSize outputSize kernelI kernelC stride padding activation innerActivation",
    "GRU": "inputSize outputSize p activation innerActivation",
    "LSTM": "inputSize hiddenSize p activation innerActivation",
    "LSTMPeephole": "inputSize hiddenSize p",
    "RnnCell": "inputSize hiddenSize activation isInputWithBias isHiddenWithBias",
}
LEFT_OUT = ("dim_zero_in_batch", "changeSumDims", "stacked")  # refused; set by a method; in a Sequential


def load(message, folder):
    pylayers.set_default_dtype(np.float64)
    (folder / "file").write_bytes(message.SerializeToString())
    return pylayers.load(folder / "file")


def message_of(spec, parameters=()):
    if isinstance(spec, list):
        return [message_of(item) for item in spec]
    if not isinstance(spec, dict):
        return NHWC if spec == "NHWC" else spec
    names = "cells" if spec["class"] == "MultiRNNCell" else RECORDED_CLASSES.get(spec["class"], "")
    given = dict(zip(names.split(), spec.get("args", []), strict=False)) | spec.get("kwargs", {})
    if spec["class"].startswith("Recurrent"):
        given["topology"] = dict(spec["calls"])["add"][0]
    attributes = {name: message_of(value) for name, value in given.items() if value is not None}
    return layer(spec["class"], parameters=parameters, **attributes)


@pytest.mark.parametrize("name", RECORDED_CLASSES)
def test_recorded_classes(name, tmp_path):
    files = (RECORDED / "bigdl").glob(f"**/{name}.json")
    cases = [case for path in files for case in json.loads(path.read_text())["cases"] if "output" in case]
    assert cases
    for case in cases:
        spec = case["module"]
        if case["name"].startswith(LEFT_OUT):
            continue
        parameters, x, want = (revive(case.get(key, []), np.float64, {}) for key in ("parameters", "input", "output"))
        assert_close(load(message_of(spec, parameters), tmp_path)(x), want, 1e-6)


MATRIX, IMAGES, VOLUMES, PAIR = (4, 5), (2, 3, 7, 8), (2, 3, 6, 7, 8), [(4, 5), (4, 5)]
WINDOW = {"kW": 3, "kH": 4, "dW": 2, "dH": 1, "padW": 1, "padH": 2}
VOLUME = WINDOW | {"kT": 2, "dT": 3, "padT": 0}
PLANES, SIZES = {"nInputPlane": 3, "nOutputPlane": 2}, {"inputSize": 5, "outputSize": 2}
MASK = {"nInputPlane": 3, "kernel": np.arange(1.0, 16).reshape(3, 5)}
CONNECTIONS = np.array([[1.0, 1], [3, 1], [2, 2]])


def alike(name, x, **arguments):
    """A class whose arguments have the same names here."""
    return name, arguments, lambda: getattr(nn, name)(**arguments), x


def renamed(name, x, **arguments):
    """A class whose arguments have the same order here."""
    return name, arguments, lambda: getattr(nn, name)(*arguments.values()), x


def pooled(name, x, settings, **arguments):
    return name, arguments | settings, lambda: getattr(nn, name)(**arguments).ceil(), x


# The class, its attributes, a layer that computes the same and has its parameters in the same order, and an input.
ROWS = [
    *(alike(name, PAIR) for name in ["CAddTable", "CDivTable", "CMaxTable", "CMinTable", "CMulTable", "CSubTable"]),
    *(alike(name, PAIR) for name in ["CosineDistance", "DotProduct", "FlattenTable", "GaussianSampler"]),
    *(alike(name, MATRIX) for name in ["Contiguous", "Exp", "Identity", "LogSigmoid", "LogSoftMax", "Mul"]),
    *(alike(name, MATRIX) for name in ["ReLU", "ReLU6", "Sigmoid", "SoftMin", "SoftSign", "Square"]),
    *(alike(name, MATRIX) for name in ["Tanh", "TanhShrink"]),
    *(alike(name, uniform(1, 2, MATRIX)) for name in ("Log", "Sqrt")),
    alike("ActivityRegularization", MATRIX, l1=0.1, l2=0.3),
    alike("Attention", (2, 3, 4), hiddenSize=4, numHeads=2, attentionDropout=0.8),
    alike("BatchNormalization", MATRIX, nOutput=5, eps=0.1, momentum=0.3, affine=True),
    alike("Cosine", MATRIX, **SIZES),
    alike("ELU", MATRIX, alpha=0.3),
    alike("Euclidean", MATRIX, **SIZES),
    alike("ExpandSize", (4, 1), targetSizes=[-1, 3]),
    alike("GaussianDropout", MATRIX, rate=0.3),
    alike("GaussianNoise", MATRIX, stddev=0.3),
    alike("Index", [MATRIX, integers(1, 5, 3)], dimension=2),
    alike("JoinTable", PAIR, dimension=1, nInputDims=1),
    alike("LeakyReLU", MATRIX, negval=0.3),
    alike("MaskedSelect", [MATRIX, integers(0, 1, MATRIX)]),
    alike("MM", PAIR, transA=True, transB=False),
    alike("MV", [MATRIX, (4,)], trans=True),
    alike("Narrow", MATRIX, dimension=2, offset=3, length=-1),
    alike("NarrowTable", PAIR * 2, offset=2, length=3),
    alike("NormalizeScale", IMAGES, p=3.0, eps=0.1, scale=20.0, size=[1, 3, 1, 1]),
    alike("Select", MATRIX, dimension=2, index=-1),
    alike("SelectTable", PAIR, index=2),
    alike("SoftPlus", MATRIX, beta=3.0),
    alike("SpatialBatchNormalization", IMAGES, nOutput=3, eps=0.1, momentum=0.3, affine=False),
    alike("SpatialContrastiveNormalization", IMAGES, **MASK, threshold=1.0, thresval=2.0),
    alike("SpatialCrossMapLRN", IMAGES, size=3, alpha=0.5, beta=0.7, k=2.0),
    alike("SpatialDilatedConvolution", IMAGES, **PLANES, **WINDOW, dilationW=3, dilationH=2),
    alike("SpatialDivisiveNormalization", IMAGES, **MASK, threshold=1.0, thresval=2.0),
    alike("SpatialDropout1D", (2, 3, 9), initP=0.3),
    alike("SpatialDropout2D", IMAGES, initP=0.3),
    alike("SpatialDropout3D", VOLUMES, initP=0.3),
    alike("SpatialSubtractiveNormalization", IMAGES, **MASK),
    alike("SpatialZeroPadding", IMAGES, padLeft=1, padRight=2, padTop=3, padBottom=-1),
    alike("SplitTable", MATRIX, dimension=1, nInputDims=1),
    alike("Threshold", MATRIX, th=0.3, v=-2.0),
    alike("VolumetricConvolution", VOLUMES, **PLANES, **VOLUME),
    alike("VolumetricFullConvolution", VOLUMES, **PLANES, **VOLUME, adjT=2, adjW=1, adjH=0),
    renamed("Add", MATRIX, inputSize=5),
    renamed("AddConstant", MATRIX, constant_scalar=0.3),
    renamed("Bilinear", [MATRIX, (4, 3)], inputSize1=5, inputSize2=3, outputSize=2, biasRes=False),
    renamed("CAdd", MATRIX, size=[4, 1]),
    renamed("Clamp", MATRIX, minV=0, maxV=1),
    renamed("CMul", IMAGES, size=[1, 3, 1, 1]),
    *(renamed(name, MATRIX, **{"lambda": 0.3}) for name in ("GradientReversal", "HardShrink", "SoftShrink")),
    renamed("HardTanh", MATRIX, minValue=-0.3, maxValue=0.6),
    renamed("L1Penalty", MATRIX, l1weight=2, sizeAverage=True, provideOutput=False),
    renamed("Linear", MATRIX, **SIZES, withBias=False),
    renamed("LookupTable", integers(1, 5, MATRIX), nIndex=5, nOutput=3, paddingValue=2.0, maxNorm=0.5, normType=1.0),
    *(renamed(name, MATRIX, dim=1, numInputDims=1) for name in ("Max", "Min")),
    renamed("MixtureTable", [MATRIX, (4, 2, 5)], dim=3),
    renamed("MulConstant", MATRIX, constant=0.3),
    renamed("Normalize", MATRIX, p=3.0, eps=0.1),
    renamed("Padding", MATRIX, dim=1, pad=-2, nInputDim=1, value=7.0, nIndex=3),
    renamed("PairwiseDistance", PAIR, norm=3),
    renamed("PReLU", IMAGES, nOutputPlane=3),
    renamed("Replicate", MATRIX, nFeatures=3, dim=2, nDim=1),
    renamed("RReLU", MATRIX, lower=0.2, upper=0.7),
    renamed("SpatialConvolutionMap", IMAGES, connTable=CONNECTIONS, kW=3, kH=4, dW=2, dH=1),
    renamed("TemporalConvolution", (2, 7, 3), inputFrameSize=3, outputFrameSize=4, kernelW=1, strideW=2),
    renamed("TemporalMaxPooling", (2, 7, 3), kW=3, dW=2),
    renamed("View", IMAGES, sizes=[21, 8]),
    pooled("SpatialAveragePooling", IMAGES, {"ceilMode": True}, **WINDOW),
    pooled("SpatialMaxPooling", IMAGES, {"ceil_mode": True}, **WINDOW),
    pooled("VolumetricAveragePooling", VOLUMES, {"ceilMode": True}, **VOLUME),
    pooled("VolumetricMaxPooling", VOLUMES, {"ceilMode": True}, **VOLUME),
    ("Dropout", {"initP": 0.3, "scale": True}, lambda: nn.Dropout(0.3), MATRIX),
    *((name, {}, nn.Identity, MATRIX) for name in ("Echo", "Input")),
    ("LayerNormalization", {"hiddenSize": 5}, lambda: nn.LayerNormalization(5, eps=5e-6), MATRIX),
    ("Mean", {"dimension": 1, "nInputDims": 1, "squeeze": False}, lambda: nn.Mean(2, squeeze=False), MATRIX),
    ("Power", {"power": 3.0, "scale": 1.0, "shift": 0.0}, lambda: nn.Power(3), MATRIX),
    ("Reshape", {"size": [2, 10], "batchMode": 1}, lambda: nn.Reshape(2, 10, False), (1, 20)),
    ("SoftMax", {}, lambda: nn.SoftMax(axis=-1), IMAGES),
    (
        "SpatialConvolutionMap",
        {"connTable": CONNECTIONS, **WINDOW},
        lambda: nn.Sequential(nn.SpatialZeroPadding(1, 1, 2, 2), nn.SpatialConvolutionMap(CONNECTIONS, 3, 4, 2, 1)),
        IMAGES,
    ),
    (
        "SpatialFullConvolution",
        {"intParams": [3, 2, *WINDOW.values(), 1, 0, 1]},
        lambda: nn.SpatialFullConvolution(**PLANES, **WINDOW, adjW=1).noBias(),
        IMAGES,
    ),
    (
        "SpatialShareConvolution",
        PLANES | dict(zip(KERNEL.split(), WINDOW.values(), strict=True)),
        lambda: nn.SpatialConvolution(**PLANES, **WINDOW),
        IMAGES,
    ),
    ("Squeeze", {"dims": [3, 1]}, nn.Squeeze, (1, 4, 1)),
    ("Transpose", {"size": 1, "permutation_0": [2, 4]}, lambda: nn.Transpose((2, 4)), IMAGES),
    ("Unsqueeze", {"pos": [1], "numInputDims": 1}, lambda: nn.Unsqueeze(2), MATRIX),
]


def passes(model, x):
    pylayers.manual_seed(0)
    y = copied(model.training().forward(copied(x)))
    return [y, model.backward(copied(x), y), model.parameters()[1], model.evaluate().forward(copied(x))]


@pytest.mark.parametrize(("name", "attributes", "make", "description"), ROWS, ids=[row[0] for row in ROWS])
def test_other_classes(name, attributes, make, description, rng, tmp_path):
    pylayers.set_default_dtype(np.float64)
    original, x = make(), sample(description, rng)
    for weight in original.parameters()[0]:
        weight += rng.uniform(0, 1, weight.shape)
    if original.bufferNames:
        original.forward(x)
        attributes = attributes | {"runningMean": original.running_mean, "runningVar": original.running_var}
    loaded = load(layer(name, parameters=original.parameters()[0], **attributes), tmp_path)
    assert_close(passes(loaded, x), passes(original, x), 1e-12)
    pylayers.save(loaded, tmp_path / "ours")
    assert_close(passes(pylayers.load(tmp_path / "ours"), x), passes(loaded.zeroGradParameters(), x), 0)


def linear(weight):
    return layer("Linear", parameters=[weight], inputSize=weight.shape[1], outputSize=len(weight), withBias=False)


# Each class's attributes for a weight; and its input and result, given an array and its product with that weight.
CONTAINERS = {
    "Bottle": (lambda w: {"module": linear(w), "nInputDim": 2, "nOutputDim1": 2**31 - 1}, lambda x, y: (x, y)),
    "Concat": (lambda w: {"dimension": 2}, lambda x, y: (x[0], np.hstack([y[0], y[0]]))),
    "ConcatTable": (lambda w: {}, lambda x, y: (x[0], [y[0], y[0]])),
    "MapTable": (lambda w: {}, lambda x, y: (list(x), list(y))),
    "Maxout": (
        lambda w: {"layer": layer("Sequential", linear(w)), "outputSize": 2, "maxoutNumber": 3},
        lambda x, y: (x[0], y[0].reshape(4, 3, 2).max(1)),
    ),
    "ParallelTable": (lambda w: {}, lambda x, y: (list(x[:2]), list(y[:2]))),
    "TimeDistributed": (lambda w: {"layer": linear(w), "maskZero": False}, lambda x, y: (x, y)),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_containers(name, rng, tmp_path):
    (attributes, pair), weight, x = CONTAINERS[name], rng.standard_normal((6, 5)), rng.standard_normal((3, 4, 5))
    given, want = pair(x, x @ weight.T)
    assert_close(load(layer(name, linear(weight), linear(weight), **attributes(weight)), tmp_path)(given), want, 1e-12)


def test_no_class_is_left_out():
    elsewhere = {"BiRecurrent", "DynamicGraph", "Graph", "Sequential", "StaticGraph"}  # see test_bigdl_files.py
    assert RECIPES.keys() - RECORDED_CLASSES.keys() - CONTAINERS.keys() - {row[0] for row in ROWS} == elsewhere
