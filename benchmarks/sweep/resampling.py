from typing import Any

HIDDEN = (256, 2048)
IMAGES = (32, 64, 32, 32)
SMALL = (32, 64, 16, 16)
VOLUMES = (8, 32, 16, 24, 24)
SMALL_VOLUMES = (8, 32, 8, 12, 12)


def over_frames(function: Any) -> Any:
    """PyTorch has the features of a sequence before its frames."""
    return lambda x: function(x.transpose(1, 2))


CASES = {
    "Padding": (HIDDEN, lambda nn: nn.Padding(2, 16), lambda torch: torch.nn.ZeroPad1d((0, 16))),
    "SpatialZeroPadding": (IMAGES, lambda nn: nn.SpatialZeroPadding(2), lambda torch: torch.nn.ZeroPad2d(2)),
    "SpatialReflectionPadding": (
        IMAGES,
        lambda nn: nn.SpatialReflectionPadding(2),
        lambda torch: torch.nn.ReflectionPad2d(2),
    ),
    "SpatialReplicationPadding": (
        IMAGES,
        lambda nn: nn.SpatialReplicationPadding(2),
        lambda torch: torch.nn.ReplicationPad2d(2),
    ),
    "VolumetricReplicationPadding": (
        VOLUMES,
        lambda nn: nn.VolumetricReplicationPadding(1),
        lambda torch: torch.nn.ReplicationPad3d(1),
    ),
    "Cropping2D": (IMAGES, lambda nn: nn.Cropping2D([2, 2], [2, 2]), lambda torch: torch.nn.ZeroPad2d(-2)),
    "SpatialUpSamplingNearest": (
        SMALL,
        lambda nn: nn.SpatialUpSamplingNearest(2),
        lambda torch: torch.nn.UpsamplingNearest2d(scale_factor=2),
    ),
    "SpatialUpSamplingBilinear": (
        SMALL,
        lambda nn: nn.SpatialUpSamplingBilinear(2),
        lambda torch: torch.nn.UpsamplingBilinear2d(scale_factor=2),
    ),
    "UpSampling trilinear": (
        SMALL_VOLUMES,
        lambda nn: nn.UpSampling(2, "linear"),
        lambda torch: torch.nn.Upsample(None, 2, "trilinear", True),
    ),
    "UpSampling1D": (
        (32, 128, 256),
        lambda nn: nn.UpSampling1D(2),
        lambda torch: over_frames(torch.nn.Upsample(None, 2)),
    ),
    "UpSampling3D": (SMALL_VOLUMES, lambda nn: nn.UpSampling3D([2, 2, 2]), lambda torch: torch.nn.Upsample(None, 2)),
    "ResizeBilinear": (
        (16, 3, 256, 256),
        lambda nn: nn.ResizeBilinear(224, 224, True),
        lambda torch: torch.nn.UpsamplingBilinear2d(224),
    ),
    "PixelShuffle": (IMAGES, lambda nn: nn.PixelShuffle(2), lambda torch: torch.nn.PixelShuffle(2)),
}
