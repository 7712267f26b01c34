"""The documentation keeps up with the code. `make docs` runs the examples of its pages."""

import ast
import re
from pathlib import Path

import pytest
from support import run_python

import pylayers
from pylayers import data, nn, optim

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("package", [pylayers, data, nn, optim], ids=lambda package: package.__name__)
def test_every_public_name_is_on_a_page(package):
    pages = "".join(path.read_text() for path in ROOT.glob("docs/**/*.rst"))
    documented = re.findall(r"^\s*\.\. (?:auto)?(?:class|function|module|data):: (?:\w+\.)*(\w+)", pages, re.MULTILINE)
    assert set(package.__all__) - set(documented) == set()


def test_type_checkers_see_the_names_that_load_lazily():
    imports = [
        node for node in ast.walk(ast.parse(Path(pylayers.__file__).read_text())) if type(node) is ast.ImportFrom
    ]
    declared = {(alias.name, f".{node.module}") for node in imports for alias in node.names}
    assert pylayers._LAZY_NAMES.items() <= declared and pylayers._LAZY_NAMES.keys() <= set(pylayers.__all__)


def test_the_reference_shows_constructors_and_inherited_options(tmp_path):
    pytest.importorskip("sphinx")
    names = "nn.Tanh", "nn.SpatialMaxPooling", "nn.MSECriterion", "optim.Adagrad"
    (tmp_path / "index.rst").write_text("".join(f".. autoclass:: pylayers.{name}\n" for name in names))
    arguments = ["-q", "-b", "text", "-c", str(ROOT / "docs"), str(tmp_path), str(tmp_path / "out")]
    run_python(f"from sphinx.cmd.build import main; raise SystemExit(main({arguments}))")
    page = (tmp_path / "out" / "index.txt").read_text()
    for shown in "Tanh\n", "(kW, kH, dW=None", "(sizeAverage=True)", "(learningRate=0.001", "Round the output":
        assert shown in page
    assert "updateOutput" not in page


def readme_examples():
    return re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def test_the_readme_example_learns():
    assert float(run_python(readme_examples()[0])) > 0.9


def test_the_readme_runs_a_downloaded_model(capsys):
    try:
        exec(readme_examples()[1], {})
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    assert capsys.readouterr().out == "(1, 4, 384)\n"


def test_the_readme_links_to_files_that_exist():
    links = re.findall(r"\]\(([^)]+)\)", (ROOT / "README.md").read_text())
    assert links and [link for link in links if not (ROOT / link).exists()] == []
