from typing import Any

IMAGES = (32, 64, 32, 32)
VOLUMES = (8, 32, 16, 24, 24)
SEQUENCES = (32, 256, 256)


def pool_and_unpool(nn: Any, pooling: Any, unpooling: Any) -> Any:
    return nn.Sequential(pooling, unpooling(pooling))


def torch_unpooling(pooling: Any, unpooling: Any) -> Any:
    return lambda x: unpooling(*pooling(x, 2, return_indices=True), 2)


def over_frames(function: Any) -> Any:
    """PyTorch has the features of a sequence before its frames."""
    return lambda x: function(x.transpose(1, 2))


CASES = {
    "TemporalMaxPooling": (
        SEQUENCES,
        lambda nn: nn.TemporalMaxPooling(2),
        lambda torch: over_frames(torch.nn.MaxPool1d(2)),
    ),
    "SpatialMaxPooling 2x2": (IMAGES, lambda nn: nn.SpatialMaxPooling(2, 2), lambda torch: torch.nn.MaxPool2d(2)),
    "SpatialMaxPooling 3x3": (
        IMAGES,
        lambda nn: nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1),
        lambda torch: torch.nn.MaxPool2d(3, 2, 1),
    ),
    "SpatialDilatedMaxPooling": (
        IMAGES,
        lambda nn: nn.SpatialDilatedMaxPooling(3, 3, 2, 2, 1, 1, 2, 2),
        lambda torch: torch.nn.MaxPool2d(3, 2, 1, 2),
    ),
    "VolumetricMaxPooling": (VOLUMES, lambda nn: nn.VolumetricMaxPooling(2, 2, 2), lambda torch: torch.nn.MaxPool3d(2)),
    "VolumetricDilatedMaxPooling": (
        VOLUMES,
        lambda nn: nn.VolumetricDilatedMaxPooling(2, 2, 2, 2, 2, 2, 0, 0, 0, 2, 2, 2),
        lambda torch: torch.nn.MaxPool3d(2, 2, 0, 2),
    ),
    "SpatialAveragePooling 2x2": (
        IMAGES,
        lambda nn: nn.SpatialAveragePooling(2, 2, 2, 2),
        lambda torch: torch.nn.AvgPool2d(2),
    ),
    "SpatialAveragePooling 3x3": (
        IMAGES,
        lambda nn: nn.SpatialAveragePooling(3, 3, 1, 1, 1, 1),
        lambda torch: torch.nn.AvgPool2d(3, 1, 1),
    ),
    "VolumetricAveragePooling": (
        VOLUMES,
        lambda nn: nn.VolumetricAveragePooling(2, 2, 2),
        lambda torch: torch.nn.AvgPool3d(2),
    ),
    "SpatialAdaptiveMaxPooling": (
        IMAGES,
        lambda nn: nn.SpatialAdaptiveMaxPooling(7, 7),
        lambda torch: torch.nn.AdaptiveMaxPool2d(7),
    ),
    "SpatialAdaptiveAveragePooling": (
        IMAGES,
        lambda nn: nn.SpatialAdaptiveAveragePooling(7, 7),
        lambda torch: torch.nn.AdaptiveAvgPool2d(7),
    ),
    "SpatialAdaptiveAveragePooling 1x1": (
        (32, 512, 7, 7),
        lambda nn: nn.SpatialAdaptiveAveragePooling(1, 1),
        lambda torch: torch.nn.AdaptiveAvgPool2d(1),
    ),
    "SpatialMaxUnpooling": (
        IMAGES,
        lambda nn: pool_and_unpool(nn, nn.SpatialMaxPooling(2, 2), nn.SpatialMaxUnpooling),
        lambda torch: torch_unpooling(torch.nn.functional.max_pool2d, torch.nn.functional.max_unpool2d),
    ),
    "VolumetricMaxUnpooling": (
        VOLUMES,
        lambda nn: pool_and_unpool(nn, nn.VolumetricMaxPooling(2, 2, 2), nn.VolumetricMaxUnpooling),
        lambda torch: torch_unpooling(torch.nn.functional.max_pool3d, torch.nn.functional.max_unpool3d),
    ),
    "SpatialFractionalMaxPooling": (
        IMAGES,
        lambda nn: nn.SpatialFractionalMaxPooling(2, 2, 22, 22),
        lambda torch: torch.nn.FractionalMaxPool2d(2, 22),
    ),
    "VolumetricFractionalMaxPooling": (
        VOLUMES,
        lambda nn: nn.VolumetricFractionalMaxPooling(2, 2, 2, 16, 16, 11),
        lambda torch: torch.nn.FractionalMaxPool3d(2, (11, 16, 16)),
    ),
    "SpatialLPPooling": (IMAGES, lambda nn: nn.SpatialLPPooling(64, 2, 2, 2), lambda torch: torch.nn.LPPool2d(2, 2)),
    "FeatureLPPooling": (
        (256, 2048),
        lambda nn: nn.FeatureLPPooling(4, 2, 2, True),
        lambda torch: torch.nn.LPPool1d(2, 4, 2),
    ),
}
