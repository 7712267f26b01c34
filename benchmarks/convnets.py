"""One training step of convolutional networks, beside PyTorch in both its memory formats."""

from functools import partial

import networks
from harness import Work, measure, report
from training import pylayers_step, torch_step

USUAL = {
    "LeNet 64x1x28x28": (networks.lenet, (64, 1, 28, 28)),
    "VGG 32x3x32x32": (networks.vgg, (32, 3, 32, 32)),
    "ResNet-20 32x3x32x32": (networks.resnet20, (32, 3, 32, 32)),
    "Separable 32x3x32x32": (networks.separable, (32, 3, 32, 32)),
}
AWKWARD = {
    "LeNet 20-50, 50x1x44x44": (partial(networks.lenet, widths=(20, 50), side=44), (50, 1, 44, 44)),
    "VGG 20-50-100, 12x3x44x44": (partial(networks.vgg, widths=(20, 50, 100)), (12, 3, 44, 44)),
    "ResNet-20 20-36-100, 50x3x28x28": (partial(networks.resnet20, widths=(20, 36, 100)), (50, 3, 28, 28)),
    "Separable 20-50-100, 12x3x44x44": (partial(networks.separable, widths=(20, 50, 50, 100, 100)), (12, 3, 44, 44)),
}
FULL_SIZE = {
    "ResNet-18 16x3x128x128": (networks.resnet18, (16, 3, 128, 128)),
    "ResNet-50 8x3x128x128": (networks.resnet50, (8, 3, 128, 128)),
    "MobileNetV2 16x3x128x128": (networks.mobilenet_v2, (16, 3, 128, 128)),
}
CASES = USUAL | AWKWARD | FULL_SIZE


def with_pylayers(case: str) -> Work:
    network, shape = CASES[case]
    return pylayers_step(network(networks.Pylayers()), shape)


def with_torch(case: str, channels_last: bool = False) -> Work:
    network, shape = CASES[case]
    return torch_step(network(networks.PyTorch()), shape, channels_last)


PEERS = {"PyTorch": with_torch, "channels-last": partial(with_torch, channels_last=True)}

if __name__ == "__main__":
    times = measure(CASES, {"pylayers": with_pylayers, **PEERS})
    report("Convolutional training", {case: times[case] for case in USUAL if case in times}, PEERS)
    report("Convolutional training, awkward sizes", {case: times[case] for case in AWKWARD if case in times}, PEERS)
    report("Training full-size networks", {case: times[case] for case in FULL_SIZE if case in times}, PEERS)
