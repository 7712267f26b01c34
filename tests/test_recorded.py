"""Replays what Torch7 and BigDL computed; see recorded/README.md."""

import inspect
import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import assert_close

from pylayers import nn, optim

ROOT = Path(__file__).parent / "recorded"
# Patterns of source/file/case where pylayers differs on purpose.
DIFFERENT = {
    "torch7/Sum/negative-dimension-with-batch": "Sum follows BigDL",
    "bigdl/Sum/dim_zero_in_batch": "dimension 0 is refused",
    "torch7/(Spatial|Volumetric)BatchNormalization/training-batch-of-one": "one image has statistics of its own",
    "bigdl/CMulTable/shapes_(row_matrix|one_element_matrix|same_count.*)": "tables broadcast as in NumPy",
    "bigdl/(Spatial(Separable)?Convolution|LocallyConnected2D)/.*NHWC.*": "images are (N, C, H, W)",
    "torch7/LayerNormalization/(batch|bias-and-eps|(large-mean-)?not-affine)": "Torch7 mixes up the rows of a batch",
    "torch7/SpatialAveragePooling/ceil-sum-instead-of-mean": "Torch7 inflates an overhanging window",
    "torch7/optim/.*-is-ignored": "unknown options are refused",
    "torch7/(Add|CAdd|CMul)/flat-(bias|parameter)-on-maps": "shapes are not matched by element count",
    "torch7/CrossEntropyCriterion/size-one-dimensions": "criteria refuse unequal shapes",
}
# The original adds a small constant here, or works in float32.
ROUGH = (
    "Euclidean|Kmeans|PairwiseDistance|UpSampling|ResizeBilinear|Poisson|L1Hinge|max-norm|Normalize|SoftPlus|BCE"
    "|adagrad"
)
BEYOND_FLOAT32 = r'DoubleTensor|"(huge|near_zero|just_inside|just_outside|lbfgs|rprop)"'
OPTIMIZERS = {name.lower(): getattr(optim, name) for name in optim.__all__}


def revive(value, dtype, built):
    """Turn a record into arrays and modules."""
    if isinstance(value, list):
        return [revive(item, dtype, built) for item in value]
    if not isinstance(value, dict):
        return float(value) if value in ("nan", "inf", "-inf") else value
    if "data" in value:
        return np.array(revive(value["data"], dtype, built), value.get("dtype", dtype)).reshape(value["shape"])
    if "ref" in value:
        return built[value["ref"]]
    if "class" not in value:
        return {key: revive(item, dtype, built) for key, item in value.items()}
    cls, args = getattr(nn, value["class"]), revive(value.get("args", []), dtype, built)
    defaults = [parameter.default for parameter in inspect.signature(cls).parameters.values()]
    for i, default in enumerate(defaults[: len(args)]):
        if args[i] is None and default is not inspect.Parameter.empty:  # Lua's nil
            args[i] = default
    module = built[value.get("id")] = cls(*args, **revive(value.get("kwargs", {}), dtype, built))
    for method, arguments in value.get("calls", []):
        getattr(module, method)(*revive(arguments, dtype, built))
    for name, setting in value.get("set", {}).items():
        setattr(module, name, setting)
    return module


def assert_recorded(got, want, tolerance):
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_recorded(*pair, tolerance)
    elif want is not None:
        assert_close(got, want, tolerance)


def replay_module(given, want, tolerance):
    module, x = given("module"), given("input")
    for weight, value in zip(module.parameters()[0], given("parameters") or [], strict=True):
        weight[...] = value.reshape(weight.shape)
    for name, value in (given("state") or {}).items():
        setattr(module, name, value)
    module.evaluate() if given("mode") == "evaluate" else module.training()
    y = module.forward(x)
    is_scalar_sum = type(module) is nn.Sum and y.shape == ()  # in Torch7, a vector of one
    assert_recorded(y, want("output").reshape(()) if is_scalar_sum else want("output"), tolerance)
    if given("gradOutput") is not None:
        assert_recorded(module.backward(x, given("gradOutput")), want("gradInput"), tolerance)
        for got, gradient in zip(module.parameters()[1], want("gradParameters") or [], strict=False):
            assert_close(got.ravel(), gradient.ravel(), tolerance)
        for name, value in (want("stateAfter") or {}).items():
            assert_recorded(getattr(module, name), value, tolerance)


def replay_criterion(given, want, tolerance):
    criterion = given("criterion")
    assert_recorded(criterion.forward(given("input"), given("target")), want("loss"), tolerance)
    if want("gradInput") is not None:
        assert_recorded(criterion.backward(given("input"), given("target")), want("gradInput"), tolerance)


def replay_optimizer(given, want, tolerance):
    options = {re.sub("^lambda$", "lambda_", name): value for name, value in dict(given("config")).items()}
    optimizer, a, b, x = OPTIMIZERS[given("method")](**options), given("A"), given("b"), given("start")
    for iterate in want("iterates"):
        x, _ = optimizer.optimize(lambda x: (x @ a @ x / 2 - b @ x, a @ x - b), x)
        assert_close(x, iterate, tolerance)


def recorded_cases():
    for path in sorted(path for source in ("torch7", "bigdl") for path in (ROOT / source).rglob("*.json")):
        for case in json.loads(path.read_text())["cases"]:
            name = f"{path.relative_to(ROOT).parts[0]}/{path.stem}/{case['name']}"
            if not any(re.fullmatch(pattern, name) for pattern in DIFFERENT):
                yield pytest.param(case, id=name)


@pytest.mark.parametrize("case", list(recorded_cases()))
def test_recorded_case(case, dtype):
    text = json.dumps([case.get(key) for key in ("name", "module", "criterion", "method")])
    if dtype == np.float32 and re.search(BEYOND_FLOAT32, text):
        pytest.skip("this case needs float64")
    tolerance = 1e-4 if dtype == np.float32 else max(case.get("tolerance", 0), 1e-5 if re.search(ROUGH, text) else 1e-9)

    def given(key):
        return revive(case.get(key), dtype, {})

    if case.get("raises"):
        with pytest.raises(ValueError):
            given("module").forward(given("input"))
        return
    replay = replay_module if "module" in case else replay_criterion if "criterion" in case else replay_optimizer
    replay(given, lambda key: revive(case.get(key), np.float64, {}), tolerance)
