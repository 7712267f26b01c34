import numpy as np

HIDDEN = (256, 2048)
SCORES = (256, 1000)
IMAGES = (32, 64, 16, 16)


def positive(rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(0.1, 3, HIDDEN)


CASES = {
    "Abs": (HIDDEN, lambda nn: nn.Abs(), lambda torch: torch.abs),
    "AddConstant": (HIDDEN, lambda nn: nn.AddConstant(3), lambda torch: lambda x: x + 3),
    "ELU": (HIDDEN, lambda nn: nn.ELU(), lambda torch: torch.nn.ELU()),
    "Exp": (HIDDEN, lambda nn: nn.Exp(), lambda torch: torch.exp),
    "GELU": (HIDDEN, lambda nn: nn.GELU(), lambda torch: torch.nn.GELU()),
    "GELU tanh": (HIDDEN, lambda nn: nn.GELU("tanh"), lambda torch: torch.nn.GELU("tanh")),
    "GatedLinearUnit": (HIDDEN, lambda nn: nn.GatedLinearUnit(), lambda torch: torch.nn.GLU()),
    "HardShrink": (HIDDEN, lambda nn: nn.HardShrink(), lambda torch: torch.nn.Hardshrink()),
    "HardSigmoid": (HIDDEN, lambda nn: nn.HardSigmoid(), lambda torch: torch.nn.Hardsigmoid()),
    "HardTanh": (HIDDEN, lambda nn: nn.HardTanh(), lambda torch: torch.nn.Hardtanh()),
    "LeakyReLU": (HIDDEN, lambda nn: nn.LeakyReLU(), lambda torch: torch.nn.LeakyReLU()),
    "Log": (positive, lambda nn: nn.Log(), lambda torch: torch.log),
    "LogSigmoid": (HIDDEN, lambda nn: nn.LogSigmoid(), lambda torch: torch.nn.LogSigmoid()),
    "LogSoftMax": (SCORES, lambda nn: nn.LogSoftMax(), lambda torch: torch.nn.LogSoftmax(1)),
    "MulConstant": (HIDDEN, lambda nn: nn.MulConstant(3), lambda torch: lambda x: x * 3),
    "Negative": (HIDDEN, lambda nn: nn.Negative(), lambda torch: torch.neg),
    "Power 3": (HIDDEN, lambda nn: nn.Power(3), lambda torch: lambda x: x**3),
    "Power 1.5": (positive, lambda nn: nn.Power(1.5), lambda torch: lambda x: x**1.5),
    "PReLU": (HIDDEN, lambda nn: nn.PReLU(), lambda torch: torch.nn.PReLU()),
    "PReLU per channel": (IMAGES, lambda nn: nn.PReLU(64), lambda torch: torch.nn.PReLU(64)),
    "ReLU": (HIDDEN, lambda nn: nn.ReLU(), lambda torch: torch.nn.ReLU()),
    "ReLU6": (HIDDEN, lambda nn: nn.ReLU6(), lambda torch: torch.nn.ReLU6()),
    "HardSwish": (HIDDEN, lambda nn: nn.HardSwish(), lambda torch: torch.nn.Hardswish()),
    "Mish": (HIDDEN, lambda nn: nn.Mish(), lambda torch: torch.nn.Mish()),
    "SiLU": (HIDDEN, lambda nn: nn.SiLU(), lambda torch: torch.nn.SiLU()),
    "Sigmoid": (HIDDEN, lambda nn: nn.Sigmoid(), lambda torch: torch.nn.Sigmoid()),
    "SoftMax": (SCORES, lambda nn: nn.SoftMax(), lambda torch: torch.nn.Softmax(1)),
    "SoftMin": (SCORES, lambda nn: nn.SoftMin(), lambda torch: torch.nn.Softmin(1)),
    "SoftPlus": (HIDDEN, lambda nn: nn.SoftPlus(), lambda torch: torch.nn.Softplus()),
    "SoftShrink": (HIDDEN, lambda nn: nn.SoftShrink(), lambda torch: torch.nn.Softshrink()),
    "SoftSign": (HIDDEN, lambda nn: nn.SoftSign(), lambda torch: torch.nn.Softsign()),
    "SpatialSoftMax": ((8, 21, 64, 64), lambda nn: nn.SpatialSoftMax(), lambda torch: torch.nn.Softmax2d()),
    "Sqrt": (positive, lambda nn: nn.Sqrt(), lambda torch: torch.sqrt),
    "Square": (HIDDEN, lambda nn: nn.Square(), lambda torch: torch.square),
    "Tanh": (HIDDEN, lambda nn: nn.Tanh(), lambda torch: torch.nn.Tanh()),
    "TanhShrink": (HIDDEN, lambda nn: nn.TanhShrink(), lambda torch: torch.nn.Tanhshrink()),
    "Threshold": (HIDDEN, lambda nn: nn.Threshold(0.1, 0), lambda torch: torch.nn.Threshold(0.1, 0)),
    "RReLU": (HIDDEN, lambda nn: nn.RReLU(), lambda torch: torch.nn.RReLU()),
}
