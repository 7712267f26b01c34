"""Imports point one way, and never in a circle. Those inside functions and under TYPE_CHECKING count too."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pylayers

PACKAGE = Path(pylayers.__file__).parent
# From the bottom up: a part imports only from its own level and those before it. The longest name that matches counts.
LEVELS = [
    ["_kernels", "_arguments", "_checks", "_hints", "_names", "_trees", "_types"],
    ["_runtime"],
    ["ops"],
    ["_graph"],
    ["nn", "optim"],
    ["_predictor", "_files", "_training", "_inspection", "bigdl", "data", "onnx", "torch7", "testing"],
    ["sklearn", "_command", "__main__"],
]


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


FILES = {name_of(path): path for pattern in ("*.pyi", "*.py") for path in PACKAGE.rglob(pattern)}


def imported_by(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                if alias.name != "__version__":
                    yield f"{source}.{alias.name}" if f"{source}.{alias.name}" in FILES else source


# The package's own __init__ stands above everything: it only gathers the public names.
IMPORTS = {
    (name.removeprefix("pylayers."), imported.removeprefix("pylayers."))
    for name, path in FILES.items()
    for imported in imported_by(path)
    if name != "pylayers" and imported in FILES and imported != name
}


def level_of(module):
    if module == "pylayers":
        return len(LEVELS)
    levels = {
        part: level for level, parts in enumerate(LEVELS) for part in parts if f"{module}.".startswith(f"{part}.")
    }
    assert levels, f"give {module} a place in LEVELS"
    return levels[max(levels, key=len)]


def test_imports_point_down():
    assert sorted(pair for pair in IMPORTS if level_of(pair[0]) < level_of(pair[1])) == []


def test_there_is_no_circle():
    order = graphlib.TopologicalSorter()
    for importer, imported in IMPORTS:
        order.add(importer, imported)
    order.prepare()  # raises a CycleError that lists the modules
