"""The convolutional networks of the benchmarks, each described once for both libraries."""

from itertools import pairwise
from typing import Any


class Pylayers:
    def __init__(self) -> None:
        from pylayers import nn

        self.nn, self.chain, self.linear, self.norm = nn, nn.Sequential, nn.Linear, nn.SpatialBatchNormalization

    def relu(self) -> Any:
        return self.nn.ReLU(inplace=True)

    def relu6(self) -> Any:
        return self.nn.ReLU6(inplace=True)

    def convolution(self, inputs: int, outputs: int, side: int, stride: int, pad: int, groups: int, bias: bool) -> Any:
        return self.nn.SpatialConvolution(inputs, outputs, side, side, stride, stride, pad, pad, groups, withBias=bias)

    def pool(self, side: int = 2, pad: int = 0) -> Any:
        return self.nn.SpatialMaxPooling(side, side, 2, 2, pad, pad)

    def average(self) -> Any:
        return self.nn.SpatialAdaptiveAveragePooling(1, 1)

    def flatten(self) -> Any:
        return self.nn.View(-1).setNumInputDims(3)

    def residual(self, branch: Any, shortcut: Any, rectified: bool = True) -> Any:
        block = self.chain(self.nn.ConcatTable(branch, shortcut), self.nn.CAddTable())
        return block.add(self.relu()) if rectified else block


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

    def relu6(self) -> Any:
        return self.nn.ReLU6(inplace=True)

    def convolution(self, inputs: int, outputs: int, side: int, stride: int, pad: int, groups: int, bias: bool) -> Any:
        return self.nn.Conv2d(inputs, outputs, side, stride, pad, groups=groups, bias=bias)

    def pool(self, side: int = 2, pad: int = 0) -> Any:
        return self.nn.MaxPool2d(side, 2, pad)

    def average(self) -> Any:
        return self.nn.AdaptiveAvgPool2d(1)

    def residual(self, branch: Any, shortcut: Any, rectified: bool = True) -> Any:
        class Residual(self.nn.ModuleList):
            def forward(self, x: Any) -> Any:
                total = self[0](x).add_(self[1](x))
                return total.relu_() if rectified else total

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


def resnet50(lib: Library, widths: tuple[int, ...] = (64, 128, 256, 512)) -> Any:
    layers, inputs = [*normalised(lib, 3, widths[0], 7, 2), lib.pool(3, 1)], widths[0]
    for width, repeats, first_stride in zip(widths, (3, 4, 6, 3), (1, 2, 2, 2), strict=True):
        for stride in [first_stride] + [1] * (repeats - 1):
            outputs = 4 * width
            branch = [*normalised(lib, inputs, width, 1), *normalised(lib, width, width, 3, stride)]
            branch += normalised(lib, width, outputs, 1)[:2]
            projection = inputs != outputs and lib.chain(*normalised(lib, inputs, outputs, 1, stride)[:2])
            layers.append(lib.residual(lib.chain(*branch), projection or lib.nn.Identity()))
            inputs = outputs
    return lib.chain(*layers, *head(lib, inputs, 1000))


# For each stage: how much its blocks widen inside, their planes, their number, and the stride of the first.
MOBILENET_V2 = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def mobilenet_v2(lib: Library) -> Any:
    def clipped(*sizes: int) -> list[Any]:
        return [*normalised(lib, *sizes)[:2], lib.relu6()]

    layers, inputs = clipped(3, 32, 3, 2), 32
    for expansion, outputs, repeats, first_stride in MOBILENET_V2:
        for stride in [first_stride] + [1] * (repeats - 1):
            hidden = inputs * expansion
            steps = clipped(inputs, hidden, 1) if expansion > 1 else []
            steps += [*clipped(hidden, hidden, 3, stride, hidden), *normalised(lib, hidden, outputs, 1)[:2]]
            block = lib.chain(*steps)
            layers.append(lib.residual(block, lib.nn.Identity(), rectified=False) if inputs == outputs else block)
            inputs = outputs
    return lib.chain(*layers, *clipped(inputs, 1280, 1), *head(lib, 1280, 1000))


def separable(lib: Library, widths: tuple[int, ...] = (32, 64, 64, 128, 128)) -> Any:
    layers = normalised(lib, 3, widths[0])
    for inputs, outputs in pairwise(widths):
        layers += normalised(lib, inputs, inputs, 3, 1 if inputs == outputs else 2, inputs)
        layers += normalised(lib, inputs, outputs, 1)
    return lib.chain(*layers, *head(lib, widths[-1]))
