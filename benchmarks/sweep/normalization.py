TOKENS = (16, 128, 256)
IMAGES = (32, 64, 32, 32)
SMALL = (32, 64, 16, 16)
VOLUMES = (8, 32, 16, 24, 24)

CASES = {
    "GroupNorm": (IMAGES, lambda nn: nn.GroupNorm(8, 64), lambda torch: torch.nn.GroupNorm(8, 64)),
    "LayerNormalization": (TOKENS, lambda nn: nn.LayerNormalization(256), lambda torch: torch.nn.LayerNorm(256)),
    "RMSNorm": (TOKENS, lambda nn: nn.RMSNorm(256), lambda torch: torch.nn.RMSNorm(256, 1e-6)),
    "BatchNormalization": (
        (256, 1024),
        lambda nn: nn.BatchNormalization(1024),
        lambda torch: torch.nn.BatchNorm1d(1024),
    ),
    "SpatialBatchNormalization": (
        IMAGES,
        lambda nn: nn.SpatialBatchNormalization(64),
        lambda torch: torch.nn.BatchNorm2d(64),
    ),
    "SpatialBatchNormalization 20": (
        (50, 20, 28, 28),
        lambda nn: nn.SpatialBatchNormalization(20),
        lambda torch: torch.nn.BatchNorm2d(20),
    ),
    "VolumetricBatchNormalization": (
        VOLUMES,
        lambda nn: nn.VolumetricBatchNormalization(32),
        lambda torch: torch.nn.BatchNorm3d(32),
    ),
    "SpatialCrossMapLRN": (SMALL, lambda nn: nn.SpatialCrossMapLRN(5), lambda torch: torch.nn.LocalResponseNorm(5)),
}
