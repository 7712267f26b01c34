"""The recipes for those convolutions, poolings and resamplings that have old layouts, or variants in cudnn and inn."""

from typing import Any

import numpy as np

from ... import nn
from ..._types import Array
from ...nn._core.arguments import whole
from ..saved import Recipes
from .fields import Fields

# Runs of fields that many constructors take.
WINDOW = "kW kH dW dH padW padH"
VOLUME = "kT kW kH dT dW dH padT padW padH"
PLANES = "nInputPlane nOutputPlane"

RECIPES = Recipes()
_recipe = RECIPES.add


@_recipe("SpatialConvolution SpatialConvolutionMM")
def _convolution(fields: Fields) -> Any:
    if (padding := fields.get("padding")) is not None:
        fields.raw.update(padW=padding, padH=padding)
    groups = fields.defaults(padW=0, padH=0).get("groups", 1)
    if groups == 1:
        return fields.build(fields.namesake(), f"{PLANES} {WINDOW}")
    return fields.build(nn.SpatialConvolution, f"{PLANES} {WINDOW} groups")


@_recipe("SpatialDilatedConvolution")
def _dilated_convolution(fields: Fields) -> Any:
    arguments = fields.arguments(nn.SpatialDilatedConvolution, f"{PLANES} {WINDOW} dilationW dilationH")
    options = {} if fields.get("groups", 1) == 1 else {"nGroup": fields["groups"]}
    return fields.make(nn.SpatialDilatedConvolution, *arguments, **options)


@_recipe("SpatialFullConvolution")
def _full_convolution(fields: Fields) -> Any:
    """Ours has no groups, so each of cudnn's becomes a branch that takes its own share of the planes."""
    arguments, groups = f"{PLANES} {WINDOW} adjW adjH", whole("groups", fields.get("groups", 1), 1)
    if groups == 1:
        return fields.build(nn.SpatialFullConvolution, arguments)
    planes, weight, bias = (fields["nInputPlane"], fields["nOutputPlane"]), fields["weight"], fields.get("bias")
    if planes[0] % groups or planes[1] % groups or len(weight) != planes[0]:
        raise ValueError(f"expected {groups} groups to divide the planes {planes} of a weight of shape {weight.shape}")
    inputs, outputs = planes[0] // groups, planes[1] // groups
    fields.raw.update(nInputPlane=inputs, nOutputPlane=outputs)
    branches = []
    for group in range(groups):
        fields.raw["weight"] = weight[group * inputs : (group + 1) * inputs]
        fields.raw["bias"] = None if bias is None else bias[group * outputs : (group + 1) * outputs]
        share = nn.Narrow(offset=group * inputs + 1, length=inputs, axis=-3)
        branches.append(nn.Sequential(share, fields.build(nn.SpatialFullConvolution, arguments)))
    return fields.holding(nn.Concat(axis=-3), branches)


@_recipe("VolumetricFullConvolution")
def _volumetric_full_convolution(fields: Fields) -> Any:
    """Before nn's class had `adjW`, its weight had the output planes first, and the padding had other names."""
    if fields.name.startswith("nn.") and fields.get("adjW") is None:
        fields.raw["weight"] = fields.derive(_swap_planes, fields["weight"])
    fields.defaults(**{f"pad{side}": fields.get(f"p{side}", 0) for side in "TWH"})
    return fields.build(nn.VolumetricFullConvolution, f"{PLANES} {VOLUME} adjT adjW adjH")


def _swap_planes(weight: Array) -> Array:
    return np.ascontiguousarray(weight.swapaxes(0, 1))


@_recipe("cudnn.TemporalConvolution")
def _cudnn_temporal_convolution(fields: Fields) -> Any:
    """cudnn stores it as a spatial convolution, with time as the height."""
    convolution, pad = fields.build(nn.TemporalConvolution, "inputFrameSize outputFrameSize kH dH"), fields.get("padH")
    return nn.Sequential(nn.Padding(1, -pad, 2), nn.Padding(1, pad, 2), convolution) if pad else convolution


@_recipe("SpatialAveragePooling inn.SpatialAveragePooling inn.SpatialMaxPooling")
def _pooling(fields: Fields) -> Any:
    if fields.name.startswith("inn."):
        fields.raw["ceil_mode"] = True
    if fields.name.startswith("cudnn."):  # it counted the padding whatever this field said
        fields.raw["count_include_pad"] = True
    # Before nn's class had the field `divide`, it gave sums.
    return fields.defaults(divide=fields.name != "nn.SpatialAveragePooling").build(fields.namesake(), WINDOW)


@_recipe("VolumetricAveragePooling")
def _volumetric_average_pooling(fields: Fields) -> Any:
    """Only cudnn's has padding and a ceil mode. nn's ignores those fields, which ``cudnn.convert`` leaves in it."""
    fields.raw["count_include_pad"] = True
    if fields.name.startswith("nn."):
        fields.raw.update(padT=0, padW=0, padH=0, ceil_mode=False)
    return fields.build(nn.VolumetricAveragePooling, VOLUME)


@_recipe("SpatialCrossMapLRN")
def _cross_map_normalization(fields: Fields) -> Any:
    if fields.name.startswith("cudnn.") and "K" in fields.raw:  # its earlier name for `k`
        fields.raw["k"] = fields.raw["K"]
    return fields.build(nn.SpatialCrossMapLRN, "size alpha beta k")


@_recipe("SpatialSubSampling")
def _sub_sampling(fields: Fields) -> Any:
    """Early files have a weight for each cell of the window too, of which Torch7 reads only the start."""
    fields.raw["weight"] = fields["weight"].reshape(-1)[: fields["nInputPlane"]]
    return fields.build(nn.SpatialSubSampling, "nInputPlane kW kH dW dH")


@_recipe("SpatialLPPooling")
def _lp_pooling(fields: Fields) -> Any:
    """The power is stored only in the children, so they become a Sequential.

    It is frozen, since in early files one of them has weights, which Torch7 never trained.
    """
    return fields.holding(nn.Sequential()).freeze()


@_recipe("SpatialFractionalMaxPooling VolumetricFractionalMaxPooling")
def _fractional_pooling(fields: Fields) -> Any:
    """Despite its name, `newRandomPool` is true where the windows are fixed."""
    axes = "WH" if "Spatial" in fields.name else "TWH"
    amount = "out" if fields.get("outW") else "ratio"
    result = fields.make(fields.namesake(), *(fields[what + axis] for what in ("poolSize", amount) for axis in axes))
    if fields.get("newRandomPool"):
        result.fixPoolingRegions().randomSamples = fields.get("randomSamples")
    return result


@_recipe("SpatialUpSamplingBilinear UpSampling")
def _up_sampling(fields: Fields) -> Any:
    sizes = {name: fields[name] for name in ("odepth", "oheight", "owidth") if fields.get(name)}
    mode = [fields["mode"]] if fields.name == "nn.UpSampling" else []
    return fields.make(fields.namesake(), fields.get("scale_factor"), *mode, **sizes)
