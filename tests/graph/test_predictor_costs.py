"""A Predictor survives interrupts and forks, and its time and memory stay in proportion."""

import cProfile
import pickle
import pstats
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_close, run_python

import pylayers
from pylayers import Predictor, nn


def perceptron():
    """Wide enough for its weights to span pages, which a Predictor gives back once it has packed them."""
    return nn.Sequential(nn.Linear(64, 64), nn.BatchNormalization(64), nn.ReLU(), nn.Linear(64, 40)).evaluate()


def interrupted(action, moment):
    """Raise KeyboardInterrupt, as Ctrl-C would, as the predictor's own code starts its function number `moment`."""
    left = moment

    def on_call(frame, event, argument):
        nonlocal left
        if "_predictor" in frame.f_code.co_filename and frame.f_code.co_name != "__del__" and (left := left - 1) == 0:
            raise KeyboardInterrupt

    sys.settrace(on_call)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # an interrupt as a generator closes
@pytest.mark.parametrize("during", ["compiling", "planning", "pickling"])
def test_ctrl_c_at_any_moment_leaves_it_usable(during, rng):
    model, x = perceptron(), rng.standard_normal((4, 64), np.float32)
    wanted, survived = model.forward(x), 0
    for moment in range(1, 1000):
        predictor = Predictor(model, max_plans=1)
        if during != "compiling":
            predictor(x[:2])
        action = predictor.__getstate__ if during == "pickling" else lambda predictor=predictor: predictor(x[:3])
        if not interrupted(action, moment):
            break
        for rows in 3, 4:
            assert_close(predictor(x[:rows]), wanted[:rows], 1e-5)
        assert_close(pickle.loads(pickle.dumps(predictor))(x), wanted, 1e-5)
        survived += 1
    assert survived > 10


def test_a_fork_while_another_thread_makes_a_plan():
    code = """
        import os, signal, threading
        import numpy as np
        from pylayers import Predictor, nn
        model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))
        predictor, x = Predictor(model), np.ones((5, 64), np.float32)
        packing, forked, pack = threading.Event(), threading.Event(), predictor._weights.packed

        def slow_pack(*arguments):
            del predictor._weights.packed
            packed = pack(*arguments)
            packing.set()
            forked.wait()
            return packed

        predictor._weights.packed = slow_pack
        threading.Thread(target=predictor, args=[x]).start()
        packing.wait()
        if not os.fork():
            signal.alarm(20)
            os._exit(not np.allclose(predictor(x[:2]), model.forward(x[:2]), atol=1e-5))
        forked.set()
        print(os.wait()[1])
    """
    assert run_python(code) == "0"


def deep(size):
    blocks = (nn.ConcatTable(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), nn.Identity()) for _ in range(size))
    return nn.Sequential(*(nn.Sequential(block, nn.CAddTable()) for block in blocks))


def wide(size):
    return nn.ConcatTable(*(nn.Linear(4, 4) for _ in range(size)))


def wide_and_joined(size):
    return nn.Sequential(nn.ConcatTable(*(nn.MulConstant(i) for i in range(size))), nn.JoinTable(2))


def wide_and_summed(size):
    return nn.Sequential(
        nn.ConcatTable(*(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(size))), nn.CAddTable()
    )


class Doubled(nn.Module):
    def updateOutput(self, input):
        return 2 * input


def half_in_python(size):
    return nn.Sequential(*(nn.Sequential(Doubled(), nn.Tanh()) for _ in range(size)))


@pytest.mark.parametrize("make", [deep, wide, wide_and_joined, wide_and_summed, half_in_python])
def test_ten_times_the_layers_take_ten_times_the_calls(make):
    calls, x = [], np.ones((2, 4), np.float32)
    for size in 15, 150:
        model = make(size)
        with cProfile.Profile() as profile:
            y = Predictor(model)(x)
        assert_close(y, model.forward(x), 1e-4)
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[1] < 12 * calls[0]


def test_the_model_is_not_run_and_is_described_once(rng):
    model = nn.Sequential(nn.SpatialConvolution(3, 4, 3, 3), nn.ReLU(), nn.Mean(4), nn.Mean(3), nn.Linear(4, 2))
    inputs = [rng.standard_normal((2 + i, 3, 5 + i, 9 - i), np.float32) for i in range(4)]
    wanted, predictor = [model.forward(x) for x in inputs], Predictor(model)
    with cProfile.Profile() as profile:
        assert_close([predictor(x) for x in inputs], wanted, 1e-5)
    called = {name: counts[0] for (_, _, name), counts in pstats.Stats(profile).stats.items()}
    assert called["compile_model"] == 1 and not {"forward", "updateOutput", "_forward"} & set(called)


class Wrapped(nn.Linear):
    def updateOutput(self, input):
        return super().updateOutput(input)


@pytest.mark.parametrize("layer", [nn.Linear, Wrapped])
def test_threads_and_shapes_share_one_copy_of_the_weights(layer):
    model = nn.Sequential(layer(512, 512), layer(512, 512))
    predictor = Predictor(model)
    predictor(np.ones((1, 512), np.float32))
    before = pylayers.memory_usage()["used"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: predictor(np.ones((rows, 512), np.float32)).shape, range(1, 20)))
        assert pylayers.memory_usage()["used"] - before < model[0].weight.nbytes


@pytest.mark.parametrize("before", [[], [nn.Abs]])
def test_a_batch_norm_of_large_features_keeps_its_digits(before, rng):
    norm = nn.BatchNormalization(8).evaluate()
    norm.running_mean[...] = 1e6
    model, x = (
        nn.Sequential(*(make() for make in before), norm),
        (1e6 + rng.standard_normal((50, 8))).astype(np.float32),
    )
    assert_close(Predictor(model)(x), model.clone().double().forward(x), 1e-6)
