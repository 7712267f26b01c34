from typing import Any


def along_steps(layer: Any) -> Any:
    """PyTorch has steps last. Hooks keep it a module, whose parameters get their gradients."""
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0].transpose(1, 2))
    layer.register_forward_hook(lambda _, inputs, y: y.transpose(1, 2))
    return layer


CASES = {
    "SpatialConvolution 3x3": (
        (16, 64, 28, 28),
        lambda nn: nn.SpatialConvolution(64, 64, 3, 3, 1, 1, 1, 1),
        lambda torch: torch.nn.Conv2d(64, 64, 3, 1, 1),
    ),
    "SpatialConvolution 3x3, stride 2": (
        (16, 64, 28, 28),
        lambda nn: nn.SpatialConvolution(64, 128, 3, 3, 2, 2, 1, 1),
        lambda torch: torch.nn.Conv2d(64, 128, 3, 2, 1),
    ),
    "SpatialConvolution 1x1": (
        (16, 128, 28, 28),
        lambda nn: nn.SpatialConvolution(128, 64, 1, 1),
        lambda torch: torch.nn.Conv2d(128, 64, 1),
    ),
    "SpatialDilatedConvolution": (
        (8, 64, 28, 28),
        lambda nn: nn.SpatialDilatedConvolution(64, 64, 3, 3, 1, 1, 2, 2, 2, 2),
        lambda torch: torch.nn.Conv2d(64, 64, 3, 1, 2, 2),
    ),
    "SpatialDepthWiseConvolution": (
        (16, 96, 28, 28),
        lambda nn: nn.SpatialDepthWiseConvolution(96, 1, 3, 3, 1, 1, 1, 1),
        lambda torch: torch.nn.Conv2d(96, 96, 3, 1, 1, groups=96),
    ),
    "SpatialFullConvolution": (
        (16, 128, 8, 8),
        lambda nn: nn.SpatialFullConvolution(128, 64, 4, 4, 2, 2, 1, 1),
        lambda torch: torch.nn.ConvTranspose2d(128, 64, 4, 2, 1),
    ),
    "TemporalConvolution": (
        (32, 100, 128),
        lambda nn: nn.TemporalConvolution(128, 128, 5),
        lambda torch: along_steps(torch.nn.Conv1d(128, 128, 5)),
    ),
    "VolumetricConvolution": (
        (4, 16, 12, 24, 24),
        lambda nn: nn.VolumetricConvolution(16, 32, 3, 3, 3, 1, 1, 1, 1),
        lambda torch: torch.nn.Conv3d(16, 32, 3, 1, 1),
    ),
    "VolumetricFullConvolution": (
        (4, 32, 6, 12, 12),
        lambda nn: nn.VolumetricFullConvolution(32, 16, 4, 4, 4, 2, 2, 2, 1, 1, 1),
        lambda torch: torch.nn.ConvTranspose3d(32, 16, 4, 2, 1),
    ),
}
