"""Every class of Torch7's nn comes out of a file as the layer or criterion that was recorded."""

import json

import numpy as np
import pytest
from model_files import RECORDED, Storage, lua, serialize
from support import assert_close
from test_recorded import revive

import pylayers
from pylayers import nn

# Torch7's names for the fields that are spelt otherwise here.
SPELLINGS = {
    "dimension": ["dim"],
    "lambda_": ["lambda"],
    "nInputDims": ["nInputDim", "ndim", "numInputDims"],
}
# How the classes that are made of others were laid out.
LAYOUTS = {
    "Copy": lambda m: {"output": np.ones(0, m.outputType), "gradInput": np.ones(0, m.inputType)},
    "CrossEntropyCriterion": lambda m: {"nll": lua("ClassNLLCriterion", **fields_of(m))},
    "IndexLinear": lambda m: {"offset": m.keysOffset - 1},
    "LayerNormalization": lambda m: {
        "modules": [
            *(lua("ConcatTable"), lua("CSubTable"), lua("Normalize", eps=m.eps)),
            lua("MulConstant", constant_scalar=m.nOutput**0.5),
            *([] if m.weight is None else [lua("CMul", weight=m.weight), lua("Add", bias=m.bias)]),
        ]
    },
    "MapTable": lambda m: {"module": m[0]},
    "PartialLinear": lambda m: {
        "network": nn.Sequential(
            nn.ParallelTable(nn.Identity(), with_weight(nn.LookupTable(*m.weight.shape), m.weight))
        ),
        "inputsize": m.weight.shape[1],
        "outputsize": len(m.weight),
    },
    "Reshape": lambda m: {"size": Storage(np.array(m.size))},
    "SpatialContrastiveNormalization": lambda m: fields_of(m[1]),
    "SpatialLPPooling": lambda m: {
        "modules": [
            *(nn.Power(m.pnorm), nn.SpatialAveragePooling(m.kW, m.kH, m.dW, m.dH)),
            *(nn.MulConstant(m.kW * m.kH), nn.Power(1 / m.pnorm)),
        ]
    },
    "View": lambda m: {"size": Storage(np.array(m.size))},
    "WeightNorm": lambda m: {
        "modules": [lua(type(m.module).__name__, **fields_of(m.module) | {"weight": None})],
        "weightSize": Storage(np.array(m.module.weight.shape)),
    },
}


def with_weight(module, weight):
    module.weight = weight
    return module


def fields_of(item):
    names = {*vars(item), "ceil_mode", "count_include_pad", "divide", "mode", "train"}
    fields = {name: getattr(item, name, None) for name in sorted(names) if not name.startswith(("_", "grad"))}
    fields |= {spelling: fields[name] for name in fields.keys() & SPELLINGS.keys() for spelling in SPELLINGS[name]}
    return {name: value for name, value in fields.items() if value is not None}


def as_lua(value, made):
    if isinstance(value, (list, tuple)):
        return [as_lua(item, made) for item in value]
    if isinstance(value, (nn.Module, nn.Criterion)) and id(value) not in made:
        name = type(value).__name__
        fields = fields_of(value) | LAYOUTS.get(name, lambda _: {})(value)
        made[id(value)] = value, lua(name, **{key: as_lua(item, made) for key, item in fields.items()})
    return made[id(value)][1] if id(value) in made else value


def cases():
    for path in sorted((RECORDED / "torch7").glob("*.json")):
        found = [case for case in json.loads(path.read_text())["cases"] if "method" not in case]
        yield pytest.param(found, id=path.stem)


@pytest.mark.parametrize("recorded", list(cases()))
def test_class(recorded, tmp_path):
    pylayers.set_default_dtype(np.float64)
    for case in recorded:
        given = [revive(case[key], np.float64, {}) for key in ("input", "target") if key in case]
        original = revive(case.get("module") or case["criterion"], np.float64, {})
        if "module" in case:
            original.evaluate()
        try:
            pylayers.manual_seed(0)
            # Our own Sum follows BigDL.
            want = revive(case["output"], np.float64, {}) if type(original) is nn.Sum else original.forward(*given)
        except ValueError:  # test_recorded.py lists these
            continue
        (tmp_path / "file").write_bytes(serialize(as_lua(original, {})))
        loaded = pylayers.load(tmp_path / "file")
        pylayers.manual_seed(0)
        given = [revive(case[key], np.float64, {}) for key in ("input", "target") if key in case]
        assert_close(loaded.forward(*given), want, 1e-9)
