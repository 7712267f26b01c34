"""A family of layers has one name in the source, the kernels, the tests, the benchmarks and the reference.

The packages of pylayers/nn/ say which class belongs to which family.
"""

import re
import runpy
from pathlib import Path

import pytest
from catalogue import BY_FAMILY

from pylayers import _names, nn

ROOT = Path(__file__).parents[2]
FAMILIES = {path.parent.name.removeprefix("_") for path in ROOT.glob("pylayers/nn/_*/__init__.py")}
FAMILY_OF = {
    name: _names.defined_in[value].split(".")[2].removeprefix("_")
    for name, value in vars(nn).items()
    if name in nn.__all__ and callable(value)
}
KERNELS_OF_NO_FAMILY = {"inference", "matrix", "optimizers", "pointwise", "runtime", "simd"}


def stems(pattern):
    return {path.stem.removeprefix("test_") for path in ROOT.glob(pattern)}


def strays(names, family):
    return {name: FAMILY_OF[name] for name in names if FAMILY_OF.get(name, family) != family}


def test_every_place_uses_the_names_of_the_families():
    assert stems("tests/layers/test_*.py") == FAMILIES
    assert stems("docs/reference/*.rst") >= FAMILIES
    assert set(BY_FAMILY) == FAMILIES - {"core"}  # which has base classes only
    assert stems("benchmarks/sweep/*.py") <= FAMILIES  # some have no peer in PyTorch, or a suite of their own
    assert {path.parent.name for path in ROOT.glob("pyx/*/*.p*")} - KERNELS_OF_NO_FAMILY <= FAMILIES


@pytest.mark.parametrize("family", BY_FAMILY)
def test_each_case_is_in_its_familys_table(family):
    assert strays([case.name for case in BY_FAMILY[family]], family) == {}


@pytest.mark.parametrize("family", sorted(stems("benchmarks/sweep/*.py")))
def test_each_benchmark_is_in_its_familys_sweep(family):
    cases = runpy.run_path(str(ROOT / "benchmarks" / "sweep" / f"{family}.py"))["CASES"]
    assert strays([re.match(r"\w+", name)[0] for name in cases], family) == {}


@pytest.mark.parametrize("family", sorted(FAMILIES))
def test_each_class_is_on_its_familys_page(family):
    page = (ROOT / "docs" / "reference" / f"{family}.rst").read_text()
    documented = set(re.findall(r"^\.\. (?:auto)?(?:class|function):: (\w+)\b(?!\.)", page, re.MULTILINE))
    assert documented == {name for name in FAMILY_OF if FAMILY_OF[name] == family}
