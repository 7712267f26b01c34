HIDDEN = (256, 2048)
IMAGES = (32, 64, 16, 16)

CASES = {
    "Dropout": (HIDDEN, lambda nn: nn.Dropout(), lambda torch: torch.nn.Dropout()),
    "SpatialDropout": (IMAGES, lambda nn: nn.SpatialDropout(), lambda torch: torch.nn.Dropout2d()),
    "VolumetricDropout": ((8, 32, 8, 16, 16), lambda nn: nn.VolumetricDropout(), lambda torch: torch.nn.Dropout3d()),
    "WhiteNoise": (HIDDEN, lambda nn: nn.WhiteNoise(), lambda torch: lambda x: x.add(torch.randn_like(x), alpha=0.1)),
}
