"""pylayers as a guest in a process: threads, forks, signals, memory and the state that others rely on."""

import importlib.util
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from support import SANITIZED, run_python

import pylayers
from pylayers import nn, ops, optim
from pylayers._kernels.arrays import empty
from pylayers._runtime import dispatch
from pylayers._runtime.threads import MAX_THREADS, cgroup_cores, has_openmp

MIB = 2**20
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
parallel = pytest.mark.skipif(
    sys.platform != "linux" or not has_openmp or min(len(os.sched_getaffinity(0)), cgroup_cores()) < 2,
    reason="needs Linux, OpenMP and two cores",
)
pooled = pytest.mark.skipif(SANITIZED, reason="this build caches nothing")
PRINT_THREADS = "import pylayers; print(pylayers.get_num_threads())"


@parallel
def test_set_num_threads_holds_in_every_thread():
    pylayers.set_num_threads(5)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(pylayers.get_num_threads).result() == 5


@pytest.mark.parametrize("count", [0, -1, MAX_THREADS + 1, 1.5, "2"])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises((ValueError, TypeError)):
        pylayers.set_num_threads(count)


@parallel
@pytest.mark.parametrize(("value", "count"), [("1", "1"), ("3", "3"), ("3,1", "3")])
def test_omp_num_threads(value, count):
    assert run_python(PRINT_THREADS, OMP_NUM_THREADS=value) == count


@parallel
def test_threadpoolctl():
    code = """
        import pylayers, threadpoolctl
        for count in None, 4:
            pylayers.set_num_threads(count)
            with threadpoolctl.threadpool_limits(1):
                print(pylayers.get_num_threads())
            print(pylayers.get_num_threads() > 1)
    """
    assert run_python(code).split() == ["1", "True"] * 2
    pylayers.set_num_threads(1)
    with threadpoolctl.threadpool_limits(64, "openmp"):
        assert pylayers.get_num_threads() == 1


@parallel
@pytest.mark.parametrize("first", ["", "import pylayers; "], ids=["before the import", "after it"])
def test_affinity(first):
    assert (
        run_python(f"{first}import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); {PRINT_THREADS}") == "1"
    )


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, MAX_THREADS),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/on/the/host", {"cpu.max": "5000 100000"}, 1),
        ("4:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "200000", "cpu/a/cpu.cfs_period_us": "100000"}, 2),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, MAX_THREADS),
        ("nonsense", {"cpu.max": "0 0"}, MAX_THREADS),
    ],
)
def test_cgroup_quota(membership, files, cores, tmp_path):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_cores(str(tmp_path), str(tmp_path / "membership")) == cores


@parallel
def test_the_quota_limits_the_threads():
    assert run_python(f"import pylayers; pylayers._kernels.threads.set_quota(1); {PRINT_THREADS}") == "1"


@parallel
def test_a_team_that_is_crowded_onto_one_core_shrinks():
    code = """
        import os, threading, time, pylayers
        from pylayers._kernels.threads import next_count
        pylayers.set_num_threads(2)
        next_count()
        core = min(os.sched_getaffinity(0))
        for task in os.listdir("/proc/self/task"):
            if int(task) != threading.get_native_id():
                os.sched_setaffinity(int(task), [core])
        cores = os.sched_getaffinity(0)
        for _ in range(2000):
            os.sched_setaffinity(0, [core])  # go there, but stay entitled to all
            time.sleep(0.003)
            os.sched_setaffinity(0, cores)
            if next_count() == 1:
                print("shrank", pylayers.get_num_threads())
                break
    """
    assert run_python(code, OPENBLAS_NUM_THREADS="1") == "shrank 2"


@parallel
@pytest.mark.parametrize("setting", ["TRUE", "FALSE"], ids=["alone", "after scikit-learn"])
def test_a_forked_child_works_and_stays_parallel(setting):
    code = """
        import os, signal, numpy as np, pylayers
        print(os.environ["KMP_INIT_AT_FORK"])
        pylayers.set_num_threads(3)
        x = np.linspace(-1, 1, 10**6)
        want = pylayers.ops.elu(x)
        for _ in range(3):
            if not os.fork():
                signal.alarm(60)
                same = np.array_equal(pylayers.ops.elu(x), want)
                os._exit(len(os.listdir("/proc/self/task")) if same else 99)
            print(os.waitstatus_to_exitcode(os.wait()[1]) in (3, 4), np.array_equal(pylayers.ops.elu(x), want))
    """
    assert run_python(code, KMP_INIT_AT_FORK=setting).split() == [setting] + ["True"] * 6


def train(model, x, steps):
    (weights, gradients), loss, sgd = model.getParameters(), nn.MSECriterion(), optim.SGD(learningRate=0.1)
    for _ in range(steps):
        y = model.zeroGradParameters().forward(x)
        model.backward(x, loss.backward(y, x), propagateBack=False)
        sgd.step(weights, gradients)
    return weights


def autoencoder(size):
    return nn.Sequential(nn.Linear(size, size), nn.ELU(inplace=True), nn.Linear(size, size))


def test_separate_models_train_in_separate_threads(rng):
    model, inputs = autoencoder(128), rng.standard_normal((4, 500, 128), np.float32)
    twins = [model.clone() for _ in inputs]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(train, twins, inputs, [5] * 4))
    assert np.array_equal(results, [train(model.clone(), x, 5) for x in inputs])


@pytest.mark.parametrize("make", [nn.ELU, nn.Sum, nn.SoftMax, nn.CMulTable, lambda: nn.Linear(1000, 8)])
def test_kernels_release_the_gil(make):
    layer, x = make(), np.ones((1000, 1000), np.float32)
    x = [x, x] if make is nn.CMulTable else x
    layer.forward(x)
    go, seen, interval = threading.Event(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: seen.append(go.wait()))
    sys.setswitchinterval(1000)  # from here on, another thread runs only when this one lets it
    try:
        other.start()
        go.set()
        assert any(layer.forward(x) is not None and seen for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_ctrl_c_stops_a_loop_and_leaves_the_model_usable():
    code = """
        import os, signal, threading, numpy as np
        from pylayers import nn
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model, x = nn.Sequential(nn.Linear(300, 300), nn.ELU(inplace=True)), np.ones((300, 300))
        want = model.backward(x, model.forward(x))
        try:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                model.backward(x, model.forward(x))
        except KeyboardInterrupt:
            print(np.array_equal(model.backward(x, model.forward(x)), want))
    """
    assert run_python(code) == "True"


@linux
def test_the_process_is_left_as_it_was():
    code = """
        import ctypes, os, numpy as np
        from numpy.core.multiarray import get_handler_name

        def state():
            spin = ctypes.CDLL(None).getenv(b"GOMP_SPINCOUNT")
            denormal = (0.25 * float("2.2250738585072014e-308")).hex()
            return dict(os.environ), spin, denormal, get_handler_name(), np.geterr(), np.random.get_state()[1].tolist()

        before = state()
        import pylayers
        pylayers.manual_seed(0)
        pylayers.set_num_threads(3)
        model, x = pylayers.nn.Sequential(pylayers.nn.Linear(300, 300), pylayers.nn.Dropout()), np.ones((300, 300))
        model.backward(x, model.forward(x))
        # The workers, too, still have their denormals.
        print(state() == before, pylayers.ops.cmul([np.full(10**6, 2.0**-1022), 0.25]).all())
    """
    assert run_python(code) == "True True"


def test_the_import_is_light():
    code = "import sys, numpy; before = set(sys.modules); import pylayers.nn; print(*set(sys.modules) - before)"
    loaded = {name.split(".")[0] for name in run_python(code).split()} - sys.stdlib_module_names
    assert {name for name in loaded if "cython" not in name} <= {"pylayers", "numpy"}


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
@pooled
@pytest.mark.parametrize("imports", ["torch, sklearn.cluster, pylayers", "pylayers, sklearn.cluster, torch"])
def test_beside_other_users_of_openmp(imports):
    """Installed from a wheel, each of the three brings its own copy of OpenMP."""
    code = f"""
        import os, signal, threadpoolctl, {imports}
        x = torch.linspace(-5, 5, 10**6)
        wanted, points = torch.nn.functional.elu(x).numpy(), x.numpy().reshape(-1, 100)
        sklearn.cluster.KMeans(2, n_init=1, max_iter=2).fit(points)
        pylayers.set_num_threads(2)

        def is_right():
            return abs(pylayers.ops.elu(x.numpy()) - wanted).max() < 1e-6

        with threadpoolctl.threadpool_limits(1):
            print(pylayers.get_num_threads(), is_right())
        print(pylayers.get_num_threads(), is_right(), flush=True)
        if not os.fork():
            signal.alarm(20)
            os._exit(not is_right())
        print(os.wait()[1])
    """
    assert run_python(code).split() == ["1", "True", "2", "True", "0"]


@pytest.mark.parametrize("isa", dispatch.available)
def test_an_instruction_set_can_be_forced(isa):
    code = "import sys, pylayers; pylayers.ops.abs(1.0); pylayers.show_config(); print(sys.modules)"
    printed = run_python(code, PYLAYERS_ISA=isa)
    assert printed.startswith(f"instruction set: {isa} ") and f"{isa.replace('-', '_')}/float64/elementwise" in printed


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(AssertionError, match="ImportError: PYLAYERS_ISA is 'mmx'"):
        run_python("import pylayers", PYLAYERS_ISA="mmx")


def pool_size():
    return sum(pylayers.memory_usage().values())


@pooled
def test_a_block_returns_when_its_last_view_dies():
    x = np.ones(MIB, np.float32)
    view = ops.abs(x)[1:]
    pylayers.release_memory()
    address = view.ctypes.data - 4
    assert address % 64 == 0 and pylayers.memory_usage()["cached"] == 0
    del view
    assert pylayers.memory_usage()["cached"] >= 4 * MIB
    assert ops.abs(x).ctypes.data == address
    pylayers.release_memory()
    assert pylayers.memory_usage()["cached"] == 0


def test_a_result_can_be_locked_and_unlocked():
    y = ops.abs(np.ones(3))
    y.flags.writeable = False
    y.flags.writeable = True
    y[0] = 2
    assert y.tolist() == [2, 1, 1]


@pooled
def test_changing_shapes_do_not_grow_the_pool():
    code = """
        import numpy as np, pylayers
        x, largest = np.ones(2**21, np.float32), 0
        for size in 2 ** np.random.default_rng(0).uniform(10, 21, 400):
            pylayers.ops.abs(x[: int(size)])
            largest = max(largest, sum(pylayers.memory_usage().values()))
        print(largest)
    """
    assert 7 * MIB < int(run_python(code)) <= 1.25 * 9 * MIB + 8 * MIB


@pooled
def test_the_cache_is_bounded():
    untouched = [empty((100 * MIB,), np.dtype(np.float32)) for _ in range(4)]
    del untouched
    assert 800 * MIB <= pylayers.memory_usage()["cached"] <= 1024 * MIB
    pylayers.release_memory()


def test_training_does_not_grow_memory(rng):
    model, x = autoencoder(16), rng.standard_normal((8, 16), np.float32)
    train(model, x, 200)
    pool, objects = pool_size(), sys.getallocatedblocks()
    train(model, x, 2000)
    assert pool_size() <= pool and sys.getallocatedblocks() < objects + 500


@pytest.mark.parametrize("rows", [2**46, 2**56])
def test_a_failed_allocation_leaves_the_model_usable(rows):
    model, x = nn.Sequential(nn.ELU(), nn.Linear(4, 4)), np.ones((2, 4), np.float32)
    want = model.forward(x)
    with pytest.raises(MemoryError):
        model.forward(np.broadcast_to(x[0], (rows, 4)))
    assert np.array_equal(model.forward(x), want) and model.backward(x, want).shape == x.shape


@pooled
@linux
def test_flattening_gives_the_old_parameters_memory_back():
    code = """
        import re
        from pylayers import nn

        def resident():
            return int(re.findall(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[0]) * 1024

        nn.Linear(500, 500).getParameters()
        before = resident()
        model = nn.Sequential(*(nn.Linear(size, 1000) for size in [2000, 500, 1000, 300] * 3))
        weights, gradients = model.getParameters()
        print((resident() - before) / weights.nbytes)
    """
    assert float(run_python(code)) < 2.3
