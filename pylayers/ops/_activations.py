"""The table of pointwise operators. Each row names two functions in pyx/pointwise/scalar/."""

from ._pointwise import pointwise as _pointwise
from ._pointwise import require as _require

hard_sigmoid, hard_sigmoid_gradient = _pointwise("hard_sigmoid", "clip(0.2 x + 0.5, 0, 1)", "input")
abs, abs_gradient = _pointwise("abs", "|x|", "input")
elu, elu_gradient = _pointwise(
    "elu",
    "x if x > 0 else alpha (exp(x) - 1)",
    "output",
    alpha=1.0,
    check=_require(lambda alpha: alpha >= 0, "alpha of at least 0"),
)
relu, relu_gradient = _pointwise("relu", "max(x, 0)", "output")
leaky_relu, leaky_relu_gradient = _pointwise(
    "leaky_relu", "x if x > 0 else negval x", "input", negval=0.01, output_suffices=lambda negval: negval >= 0
)
threshold, threshold_gradient = _pointwise(
    "threshold", "x if x > th else v", "input", th=1e-6, v=0.0, output_suffices=lambda th, v: v <= th
)
hard_tanh, hard_tanh_gradient = _pointwise(
    "hard_tanh",
    "clip(x, min_value, max_value)",
    "output",
    min_value=-1.0,
    max_value=1.0,
    check=_require(lambda low, high: low < high, "min_value below max_value"),
)
tanh, tanh_gradient = _pointwise("tanh", "tanh(x)", "output")
sigmoid, sigmoid_gradient = _pointwise("sigmoid", "1 / (1 + exp(-x))", "output")
softplus, softplus_gradient = _pointwise(
    "softplus", "log(1 + exp(beta x)) / beta", "input", beta=1.0, check=_require(lambda beta: beta > 0, "beta above 0")
)
exp, exp_gradient = _pointwise("exp", "exp(x)", "output")
log, log_gradient = _pointwise("log", "log(x)", "input")
gelu, gelu_gradient = _pointwise("gelu", "x (1 + erf(x / sqrt(2))) / 2", "input")
gelu_tanh, gelu_tanh_gradient = _pointwise("gelu_tanh", "x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2", "input")
silu, silu_gradient = _pointwise("silu", "x / (1 + exp(-x))", "input")
hard_swish, hard_swish_gradient = _pointwise("hard_swish", "x clip(x + 3, 0, 6) / 6", "input")
mish, mish_gradient = _pointwise("mish", "x tanh(log(1 + exp(x)))", "input")
_not_negative = _require(lambda lambda_: lambda_ >= 0, "lambda_ of at least 0")
hard_shrink, hard_shrink_gradient = _pointwise(
    "hard_shrink", "x if |x| > lambda_ else 0", "input", lambda_=0.5, check=_not_negative
)
soft_shrink, soft_shrink_gradient = _pointwise(
    "soft_shrink", "sign(x) max(|x| - lambda_, 0)", "input", lambda_=0.5, check=_not_negative
)
soft_sign, soft_sign_gradient = _pointwise("soft_sign", "x / (1 + |x|)", "input")
tanh_shrink, tanh_shrink_gradient = _pointwise("tanh_shrink", "x - tanh(x)", "input")
log_sigmoid, log_sigmoid_gradient = _pointwise("log_sigmoid", "-log(1 + exp(-x))", "input")
square, square_gradient = _pointwise("square", "x^2", "input")
sqrt, sqrt_gradient = _pointwise("sqrt", "sqrt(x)", "output")
binary_threshold, binary_threshold_gradient = _pointwise("binary_threshold", "1 if x > th else 0", "output", th=1e-6)
