"""Grows random networks. A layer is drawn for the current shape, and kept if it takes the inputs of every size."""

import numpy as np

from pylayers import nn

MAX_ELEMENTS = 20_000  # of an activation, to keep the tests quick


class Draw:
    """Random choices, and the layers that they make. Each method lists makers of layers for a kind of input."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def whole(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return self.pick(False, True)

    def width(self):
        return self.pick(1, 2, 4, 6, 16, 20)

    def divisor(self, number):
        return self.pick(*(n for n in range(1, number + 1) if number % n == 0))

    def activation(self):
        plain = nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU, nn.HardSwish, nn.Mish, nn.ELU, nn.ReLU6, nn.SoftPlus
        others = nn.SoftSign, nn.HardSigmoid, nn.LeakyReLU, nn.HardTanh, nn.LogSigmoid, nn.TanhShrink, nn.SoftShrink
        return self.pick(*plain, *plain, *others, nn.PReLU, nn.RReLU, nn.Square, nn.Negative)()

    def pointwise(self, shape):
        some = [size if size and self.flag() else 1 for size in shape[1:]]
        return [
            *[self.activation] * 4,
            lambda: nn.MulConstant(self.pick(-1.5, 0.5, 1), self.flag()),
            lambda: nn.AddConstant(self.pick(-1, 0.25), self.flag()),
            lambda: nn.Dropout(0.3, self.flag()),
            lambda: self.pick(nn.CMul, nn.CAdd, nn.Scale)((1, *some)),
            self.pick(nn.Mul, nn.Identity, nn.Contiguous),
        ]

    def along_an_axis(self, shape):
        axis, other = self.whole(1, len(shape) - 1), self.whole(0, len(shape) - 1)
        rejoin = nn.Sequential(nn.ParallelTable(nn.Tanh(), nn.Identity()), nn.JoinTable(axis=axis))
        return [
            lambda: self.pick(nn.SoftMax, nn.LogSoftMax, nn.SoftMin)(axis=axis),
            lambda: self.pick(nn.Sum, nn.Mean, nn.Max, nn.Min)(axis=axis),
            lambda: nn.Normalize(self.pick(1, 2, 3, np.inf), 0.1, axis=axis),
            lambda: nn.Transpose((axis + 1, other + 1)),
            lambda: nn.Narrow(axis + 1, self.whole(1, 2), self.pick(1, 2, -1, -2)),
            lambda: nn.Select(axis + 1, self.pick(1, 2, -1)),
            lambda: nn.Padding(axis + 1, self.pick(-2, 1), value=self.pick(0, 0.5)),
            lambda: self.pick(nn.Reverse, nn.GatedLinearUnit, nn.Flatten, nn.Tile, nn.Unsqueeze)(axis=axis),
            lambda: nn.Replicate(2, axis=axis),
            lambda: nn.Sequential(nn.BifurcateSplitTable(axis=axis), self.merge(len(shape)) if shape[axis] else rejoin),
            lambda: nn.InferReshape([0, 0, -1, 2][4 - self.whole(3, 4) :]),
        ]

    def of_features(self, shape):
        size = shape[-1]
        return [
            *[lambda: nn.Linear(size, self.width(), self.pick(False, True, True))] * 3,
            lambda: nn.LayerNormalization(size, eps=0.01),
            lambda: nn.RMSNorm(size, eps=0.01),
            lambda: nn.FeedForwardNetwork(size, self.width(), activation=self.activation()),
            lambda: nn.Highway(size, activation=self.activation()),
            lambda: nn.WeightNorm(nn.Linear(size, self.width())),
            lambda: nn.Bottle(nn.Sequential(nn.Linear(size, 6), nn.BatchNormalization(6), self.activation())),
        ]

    def of_channels(self, shape):
        size = shape[1]
        norms = {2: nn.BatchNormalization, 4: nn.SpatialBatchNormalization, 5: nn.VolumetricBatchNormalization}
        return [
            *[lambda: norms.get(len(shape), nn.BatchNormalization)(size)] * 2,
            lambda: nn.GroupNorm(self.divisor(size), size, eps=0.01),
            lambda: nn.PReLU(size),
        ]

    def cell(self, size):
        hidden = self.width()
        simple = self.pick(nn.LSTM, nn.LSTM, nn.GRU, nn.LSTMPeephole, nn.RnnCell)(size, hidden)
        gru = nn.GRU(size, hidden, resetAfter=True)
        return self.pick(simple, simple, simple, gru, nn.MultiRNNCell([simple, nn.GRU(hidden, 4)]))

    def of_sequences(self, shape):
        size = shape[2]
        heads, window = self.divisor(size), (self.whole(1, 3), self.whole(1, 2))

        def self_attention():
            attention = nn.Attention(size, heads, causal=self.flag(), withBias=self.flag())
            return nn.Sequential(nn.ConcatTable(nn.Identity(), self.pick(nn.Identity(), nn.Tanh())), attention)

        def products():
            return nn.Sequential(nn.ConcatTable(nn.Linear(size, size), nn.Tanh()), nn.MM(*self.pick((1, 0), (0, 1))))

        def over_real_steps():
            mask = nn.Sequential(nn.Select(3, 1), nn.BinaryThreshold(0), nn.Copy(None, "int64"))
            reduction = self.pick(nn.MaskedMean, nn.MaskedMax, nn.MaskedLast)()
            return nn.Sequential(nn.ConcatTable(nn.Identity(), mask), reduction)

        def convolution():
            kind = self.pick(nn.TemporalConvolution, nn.TemporalConvolution, nn.TemporalFullConvolution)
            options = {"padW": self.pick(-1, 0, 1, (2, 0)), "dilationW": self.whole(1, 2), "nGroup": heads}
            return kind(size, heads * self.whole(1, 3), *window, **options)

        return [
            self_attention,
            over_real_steps,
            *[convolution] * 2,
            lambda: nn.TemporalBatchNormalization(size),
            products,
            nn.PositionalEncoding,
            lambda: nn.TransformerEncoderLayer(size, heads, self.width(), normFirst=self.flag(), causal=self.flag()),
            *[lambda: nn.Recurrent(maskZero=self.flag()).add(self.cell(size))] * 2,
            lambda: nn.BiRecurrent(self.pick(None, nn.JoinTable(3))).add(self.cell(size)),
            lambda: nn.TimeDistributed(nn.Sequential(nn.Linear(size, self.width()), self.activation())),
            lambda: nn.TemporalConvolution(shape[1], self.width(), *window, featFirst=True),
            lambda: nn.TemporalMaxPooling(*window),
            lambda: nn.UpSampling1D(2),
        ]

    def of_images(self, shape):
        size, side, stride = shape[1], self.pick(1, 2, 3, 3), self.pick(1, 1, 1, 2, 2, 3)
        pad, groups = self.pick(0, side // 2, -1), self.pick(1, 1, size, self.divisor(size))
        window = side, self.pick(side, side, 3), stride, stride, pad, pad
        pool = self.pick(nn.SpatialMaxPooling, nn.SpatialAveragePooling)
        border = self.pick(nn.SpatialZeroPadding, nn.SpatialReflectionPadding, nn.SpatialReplicationPadding)
        return [
            *[lambda: nn.SpatialConvolution(size, self.width(), *window, withBias=self.flag())] * 4,
            *[lambda: nn.SpatialConvolution(size, groups * self.whole(1, 2), *window, groups)] * 2,
            lambda: nn.SpatialDilatedConvolution(size, self.width(), 3, 3, 1, 1, 2, 2, 2, 2),
            lambda: nn.SpatialFullConvolution(size, self.width(), *window),
            lambda: nn.SpatialSeparableConvolution(size, self.width(), self.whole(1, 2), *window),
            lambda: pool(*window),
            lambda: pool(*window).ceil(),
            lambda: self.pick(nn.SpatialAdaptiveAveragePooling, nn.SpatialAdaptiveMaxPooling)(1, self.whole(1, 2)),
            lambda: border(*(self.whole(-1, 2) for _ in range(4))),
            lambda: self.pick(nn.SpatialUpSamplingNearest, nn.SpatialUpSamplingBilinear, nn.PixelShuffle)(2),
            lambda: nn.ResizeBilinear(5, 4, self.flag()),
            lambda: self.pick(nn.SpatialCrossMapLRN(self.whole(2, 5), 0.5), nn.SpatialWithinChannelLRN(3)),
            lambda: nn.SpatialSubtractiveNormalization(size, np.ones(3)),
        ]

    def of_volumes(self, shape):
        return [
            lambda: nn.VolumetricConvolution(shape[1], self.width(), 2, 3, 1, 1, 1, 1, 1, 1, 0),
            lambda: nn.VolumetricFullConvolution(shape[1], self.width(), 2, 3, 1, 2, 1, 1),
            lambda: self.pick(nn.VolumetricMaxPooling, nn.VolumetricAveragePooling)(1, 2, 2),
        ]

    def merge(self, rank):
        tables = nn.CAddTable, nn.CAddTable, nn.CMulTable, nn.CSubTable, nn.CMaxTable, nn.CMinTable, nn.CAveTable
        return self.pick(self.pick(*tables)(), self.pick(*tables)(), nn.JoinTable(axis=self.whole(1, rank - 1)))

    def branching(self, inputs, depth):
        def branch():
            return self.network(inputs, self.whole(0, 2), depth + 1)

        def graph():
            x = nn.Input()
            hidden = branch()(x)
            return nn.Graph(x, self.merge(rank)(self.merge(rank)(self.activation()(hidden), hidden), x))

        def shared():
            module = branch()
            twins = nn.ConcatTable(nn.Identity(), nn.Tanh())
            return nn.Sequential(twins, nn.MapTable(module), self.merge(rank))

        rank = inputs[0].ndim
        return [
            *[lambda: nn.Sequential(nn.ConcatTable(branch(), branch()), self.merge(rank))] * 2,
            lambda: nn.Concat(self.whole(2, rank)).add(branch()).add(branch()).add(branch()),
            graph,
            shared,
        ]

    def layer(self, inputs, depth):
        # A size that varies is given as 0, which the layers that need a fixed one refuse.
        shape = [sizes[0] if len(set(sizes)) == 1 else 0 for sizes in zip(*(x.shape for x in inputs), strict=True)]
        own = {3: self.of_sequences, 4: self.of_images, 5: self.of_volumes}.get(len(shape), self.of_features)
        kinds = [self.pointwise, self.along_an_axis, self.of_features, self.of_channels, own, own]
        if depth < 2:
            kinds.append(lambda _: self.branching(inputs, depth))
        return self.pick(*self.pick(*kinds)(shape))()

    def network(self, inputs, length, depth=0):
        """`length` layers in evaluate mode, which take each of the `inputs`."""
        model = nn.Sequential()
        while len(model) < length:
            try:
                layer = self.with_random_state(self.layer(inputs, depth)).evaluate()
                outputs = [layer.forward(x.copy()) for x in inputs]
            except ValueError:
                continue
            if all(map(is_tame, outputs)) and len({y.ndim for y in outputs}) == 1:
                model.add(layer)
                inputs = outputs
        return model.add(nn.Identity())

    def with_random_state(self, layer):
        for norm in layer.findModules(nn.BatchNormalization):
            norm.running_mean[...], norm.running_var[...] = self.rng.uniform(0.5, 1.5, (2, len(norm.running_mean)))
        for weight in layer.parameters()[0]:
            weight += self.rng.uniform(-0.05, 0.05, weight.shape)
        return layer

    def problem(self):
        """A network, inputs of several sizes for it, and the axes along which they differ."""
        size = self.width()
        form = self.pick((0, size), (0, 0, size), (0, 0, size), (0, size, 0, 0), (0, size, 0, 0), (0, 0))
        free = [axis for axis, fixed in enumerate(form) if not fixed]
        sizes = [[fixed] * 4 if fixed else self.rng.choice(range(2, 12), 4, replace=False) for fixed in form[1:]]
        shapes = list(zip((2, 3, 1, 5), *sizes, strict=True))
        if all(form[1:]) or len(form) > 2:
            first, inputs = nn.Identity(), [self.rng.standard_normal(shape) for shape in shapes]
        else:
            first = nn.LookupTable(11, size, maskZero=self.flag())
            inputs = [self.rng.integers(not first.maskZero, 12, shape) for shape in shapes]
        rest = self.network([first.forward(x) for x in inputs], self.whole(2, 8))
        return nn.Sequential(first, rest).evaluate(), inputs, free


def is_tame(y):
    """Whether later layers can go on from it, with results that still tell a right computation from a wrong one."""
    return 2 <= y.ndim <= 5 and 0 < y.size <= MAX_ELEMENTS and 0.02 < abs(y).max() < 50 and np.ptp(y) > 0.01
