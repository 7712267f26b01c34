"""The convolutional networks of the benchmarks, each described once for both libraries."""

from itertools import pairwise
from typing import Any


class Pylayers:
    def __init__(self) -> None:
        from pylayers import nn

        self.nn, self.chain, self.linear, self.norm = nn, nn.Sequential, nn.Linear, nn.SpatialBatchNormalization

    def relu(self) -> Any:
        return self.nn.ReLU(inplace=True)

    def convolution(self, inputs: int, outputs: int, side: int, stride: int, pad: int, groups: int, bias: bool) -> Any:
        return self.nn.SpatialConvolution(inputs, outputs, side, side, stride, stride, pad, pad, groups, withBias=bias)

    def pool(self, side: int = 2, pad: int = 0) -> Any:
        return self.nn.SpatialMaxPooling(side, side, 2, 2, pad, pad)

    def average(self) -> Any:
        return self.nn.SpatialAdaptiveAveragePooling(1, 1)

    def flatten(self) -> Any:
        return self.nn.View(-1).setNumInputDims(3)

    def residual(self, branch: Any, shortcut: Any) -> Any:
        return self.chain(self.nn.ConcatTable(branch, shortcut), self.nn.CAddTable(), self.relu())


class PyTorch:
    def __init__(self) -> None:
        from torch import nn

        self.nn, self.chain, self.linear, self.norm, self.flatten = (
            nn,
            nn.Sequential,
            nn.Linear,
            nn.BatchNorm2d,
            nn.Flatten,
        )

    def relu(self) -> Any:
        return self.nn.ReLU(inplace=True)

    def convolution(self, inputs: int, outputs: int, side: int, stride: int, pad: int, groups: int, bias: bool) -> Any:
        return self.nn.Conv2d(inputs, outputs, side, stride, pad, groups=groups, bias=bias)

    def pool(self, side: int = 2, pad: int = 0) -> Any:
        return self.nn.MaxPool2d(side, 2, pad)

    def average(self) -> Any:
        return self.nn.AdaptiveAvgPool2d(1)

    def residual(self, branch: Any, shortcut: Any) -> Any:
        class Residual(self.nn.ModuleList):
            def forward(self, x: Any) -> Any:
                return self[0](x).add_(self[1](x)).relu_()

        return Residual([branch, shortcut])


Library = Pylayers | PyTorch


def normalised(lib: Library, inputs: int, outputs: int, side: int = 3, stride: int = 1, groups: int = 1) -> list[Any]:
    return [lib.convolution(inputs, outputs, side, stride, side // 2, groups, False), lib.norm(outputs), lib.relu()]


def head(lib: Library, width: int, classes: int = 10) -> list[Any]:
    return [lib.average(), lib.flatten(), lib.linear(width, classes)]


def lenet(lib: Library, widths: tuple[int, ...] = (32, 64), side: int = 28) -> Any:
    layers = []
    for inputs, outputs in pairwise((1, *widths)):
        layers += [lib.convolution(inputs, outputs, 5, 1, 0, 1, True), lib.relu(), lib.pool()]
        side = (side - 4) // 2
    return lib.chain(*layers, lib.flatten(), lib.linear(widths[-1] * side**2, 200), lib.relu(), lib.linear(200, 10))


def vgg(lib: Library, widths: tuple[int, ...] = (32, 64, 128)) -> Any:
    layers = []
    for inputs, outputs in pairwise((3, *widths)):
        layers += [*normalised(lib, inputs, outputs), *normalised(lib, outputs, outputs), lib.pool()]
    return lib.chain(*layers, *head(lib, widths[-1]))


def residual_blocks(lib: Library, widths: tuple[int, ...], repeats: int) -> list[Any]:
    blocks = []
    for inputs, outputs in pairwise([widths[0], *(width for width in widths for _ in range(repeats))]):
        stride = 1 if inputs == outputs else 2
        branch = [*normalised(lib, inputs, outputs, 3, stride), *normalised(lib, outputs, outputs)[:2]]
        shortcut = lib.nn.Identity() if stride == 1 else lib.chain(*normalised(lib, inputs, outputs, 1, stride)[:2])
        blocks.append(lib.residual(lib.chain(*branch), shortcut))
    return blocks


def resnet20(lib: Library, widths: tuple[int, ...] = (16, 32, 64)) -> Any:
    return lib.chain(*normalised(lib, 3, widths[0]), *residual_blocks(lib, widths, 3), *head(lib, widths[-1]))


def resnet18(lib: Library, widths: tuple[int, ...] = (64, 128, 256, 512)) -> Any:
    stem = [*normalised(lib, 3, widths[0], 7, 2), lib.pool(3, 1)]
    return lib.chain(*stem, *residual_blocks(lib, widths, 2), *head(lib, widths[-1], 1000))


def separable(lib: Library, widths: tuple[int, ...] = (32, 64, 64, 128, 128)) -> Any:
    layers = normalised(lib, 3, widths[0])
    for inputs, outputs in pairwise(widths):
        layers += normalised(lib, inputs, inputs, 3, 1 if inputs == outputs else 2, inputs)
        layers += normalised(lib, inputs, outputs, 1)
    return lib.chain(*layers, *head(lib, widths[-1]))
