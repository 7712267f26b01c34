"""What a host process may do to us: fork at any moment, set thread counts, and pass denormal numbers."""

import copy
import platform
import threading

import numpy as np
import pytest
from support import run_python

import pylayers
from pylayers import nn
from pylayers._kernels import memory
from pylayers._runtime.locks import ForkSafeLock
from pylayers._runtime.threads import has_openmp

openmp = pytest.mark.skipif(not has_openmp, reason="needs OpenMP")


@openmp
def test_our_count_overrules_an_earlier_one_of_another_library():
    code = """
        import pylayers, threadpoolctl
        threadpoolctl.threadpool_limits(1, "openmp")  # sets OpenMP's count for good, as torch.set_num_threads does
        pylayers.set_num_threads(2)
        theirs = [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "openmp"]
        print(pylayers.get_num_threads(), *theirs)
    """
    assert run_python(code, OMP_NUM_THREADS="3") == "2 1"


@openmp
def test_a_limit_equal_to_omp_num_threads_is_seen():
    code = """
        import pylayers, threadpoolctl
        pylayers.set_num_threads(2)
        with threadpoolctl.threadpool_limits(1):
            print(pylayers.get_num_threads())
        print(pylayers.get_num_threads())
        pylayers.set_num_threads(None)
        print(pylayers.get_num_threads())
    """
    assert run_python(code, OMP_NUM_THREADS="1").split() == ["1", "2", "1"]


@pytest.mark.parametrize("lock", ["lock", "generator().bit_generator.lock"])
def test_a_fork_while_another_thread_holds_a_lock(lock):
    code = f"""
        import os, signal, threading
        from pylayers import nn
        from pylayers._runtime.locks import ForkSafeLock
        from pylayers._runtime.random import generator
        lock, held, done = ForkSafeLock(), threading.Event(), threading.Event()

        def hold():
            with {lock}:
                held.set()
                done.wait()

        threading.Thread(target=hold).start()
        held.wait()
        if not os.fork():
            signal.alarm(20)
            with lock, lock:
                nn.Linear(3, 3)
            os._exit(0)
        done.set()
        print(os.wait()[1])
    """
    assert run_python(code) == "0"


@pytest.mark.parametrize("module", ["pylayers._predictor.stages", "safetensors.numpy", "pylayers._files.torch7.parser"])
def test_a_fork_while_another_thread_imports_on_demand(module, tmp_path):
    code = f"""
        import os, signal, sys, threading, time
        import pylayers
        importing = threading.Event()

        def pause(frame, event, argument):
            if frame.f_globals.get("__name__") == {module!r} and not importing.is_set():
                importing.set()
                time.sleep(0.3)

        def work():
            pylayers.Predictor(pylayers.nn.ReLU())
            pylayers.save(1, {str(tmp_path)!r} + f"/{{os.getpid()}}")
            try:
                pylayers.load(os.devnull)
            except ValueError:
                pass

        threading.settrace(pause)
        threading.Thread(target=work).start()
        assert importing.wait(60)
        if not os.fork():
            signal.alarm(30)
            work()
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(code) == "0"


def test_a_copy_of_a_held_lock_is_free():
    with (lock := ForkSafeLock()):
        other = threading.Thread(target=copy.deepcopy(lock).__enter__, daemon=True)
        other.start()
        other.join(20)
    assert not other.is_alive()


def test_the_norms_restore_the_denormal_mode(dtype):
    x, tiny = np.ones((300, 300), dtype), np.full(10**5, np.finfo(dtype).tiny)
    for layer in nn.BatchNormalization(300), nn.LayerNormalization(300), nn.SoftMax(), nn.Euclidean(300, 5):
        layer = layer.double() if dtype == np.float64 else layer
        layer.backward(x, layer.forward(x))
        assert nn.MulConstant(0.25).forward(tiny).all()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 is slow on denormal numbers")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.SpatialConvolution(32, 32, 3, 3, nGroup=32).noBias(),
        lambda: nn.SpatialConvolution(32, 32, 3, 3).noBias(),
        lambda: nn.SpatialConvolution(32, 32, 3, 3, 2, 2).noBias(),
        lambda: nn.SpatialFullConvolution(32, 32, 2, 2, 2, 2).noBias(),
        lambda: nn.Linear(16, 16).noBias(),
    ],
)
def test_denormal_weights_count_as_zero(make):
    """Which shows that they take no slow path, on any processor."""
    layer, x = make(), np.ones((4, 32, 16, 16), np.float32)
    layer.weight.fill(1e-39)
    y = layer.forward(x)
    assert not y.any() and not layer.backward(x, np.ones_like(y)).any() and not pylayers.Predictor(layer)(x).any()


def test_discarding_leaves_the_neighbours_alone():
    whole = np.ones(100_000)
    memory.discard(whole[3:-3])
    assert (whole[:3] == 1).all() and (whole[-3:] == 1).all()
    for bad in whole[::2], np.broadcast_to(whole, whole.shape):
        with pytest.raises(ValueError, match="expected"):
            memory.discard(bad)
