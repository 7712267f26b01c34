"""The examples of fine-tuning and of Spark, run as a user would. test_mpi.py runs the one for MPI."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

import pytest
from support import SANITIZED, run_python

import pylayers

EXAMPLES = Path(__file__).parents[2] / "examples"

pytest.importorskip("sklearn")


def accuracies(example):
    paths = os.pathsep.join([str(Path(pylayers.__file__).parent.parent), *filter(None, [os.getenv("PYTHONPATH")])])
    code = f"import runpy; runpy.run_path({str(EXAMPLES / example)!r}, run_name='__main__')"
    return [float(found) for found in re.findall(r"([\d.]+)%", run_python(code, timeout=600, PYTHONPATH=paths))]


def test_fine_tuning():
    head, whole = accuracies("fine_tuning.py")
    assert head > 90 and whole > 95


@pytest.mark.skipif(not (importlib.util.find_spec("pyspark") and shutil.which("java")), reason="needs PySpark and Java")
@pytest.mark.skipif(SANITIZED, reason="Spark hangs at its start with AddressSanitizer preloaded")
def test_spark():
    assert accuracies("spark_scoring.py")[0] > 90
