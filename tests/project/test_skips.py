"""With --forbid-skips, which CI passes, a test cannot go missing for want of a package."""

import shutil
import subprocess
import sys
from pathlib import Path

SKIPPING = """
import pytest

@pytest.mark.skip("needs Java")
def test_marked(): ...
def test_inside(): pytest.importorskip("no_such_package")
def test_expected(): pytest.skip("this case needs float64")
@pytest.mark.xfail
def test_known_to_fail(): assert False
"""


def test_each_way_of_skipping_fails_unless_it_is_expected(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "test_some.py").write_text(SKIPPING)
    (tmp_path / "test_whole.py").write_text("import pytest; pytest.importorskip('no_such_package')")
    command = [sys.executable, "-m", "pytest", "-q", "--forbid-skips", "--continue-on-collection-errors"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1].startswith("1 failed, 1 skipped, 1 xfailed, 2 errors"), done.stdout
