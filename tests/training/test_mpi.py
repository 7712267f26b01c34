"""Data-parallel training, on real ranks that run mpi_program.py."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import assert_close
from test_fit import trained

import pylayers
from pylayers._runtime.threads import cgroup_cores, usable_cores

MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
pytestmark = pytest.mark.skipif(not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs the mpi extra")


def launch(ranks, *arguments, script="mpi_program.py"):
    program = [sys.executable, "-m", "mpi4py", Path(__file__).parent / script, *arguments]
    paths = os.pathsep.join(map(str, [*Path(__file__).parents[:2], Path(pylayers.__file__).parent.parent]))
    environment = os.environ | {"PYTHONPATH": paths, "MPIEXEC_TIMEOUT": "240"}
    return subprocess.run([MPIEXEC, "-n", str(ranks), *program], env=environment, capture_output=True, text=True)


def test_three_ranks_train_as_one_process(tmp_path):
    done = launch(3, "success", tmp_path)
    assert done.stdout.count("finished") == 3, done.stderr


def test_a_failure_ends_the_job_which_then_resumes(tmp_path):
    done = launch(2, "failure", tmp_path)
    assert done.returncode and "finished" not in done.stdout
    assert "rank 1 failed" in done.stderr and "the disk is full" in done.stderr
    done = launch(2, "resumption", tmp_path)
    assert done.stdout.count("finished") == 2, done.stderr
    (got, history), (want, alone) = trained(checkpoint=tmp_path / "shared"), trained()
    assert_close([got, history["loss"]], [want, alone["loss"]], 1e-5)


def test_a_rank_alone_on_its_host_keeps_its_pinned_threads(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_PLACES", "cores")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    done = launch(1, "pinned_threads", tmp_path)
    assert f"threads {min(2, usable_cores(), cgroup_cores())}" in done.stdout, done.stderr


def test_the_example():
    pytest.importorskip("sklearn")
    done = launch(2, script="../../examples/data_parallel.py")
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1].rstrip("%")) > 90
