"""What each rank runs for test_mpi.py: ``mpi_program.py SCENARIO FOLDER``."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI
from support import assert_close
from test_fit import X, Y, entropy, everything, network, trained
from test_recipe import WEIGHTS, recipe

import pylayers
from pylayers import nn, optim
from pylayers._training import distributed

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size


def assert_same_everywhere(state):
    for other in WORLD.allgather(state):
        assert_close(other, state, 0)


def like_one_process(folder):
    """Batches of 16, 16, 16 and 2: with three ranks, shares are uneven and one is empty."""
    ignoring = np.where(np.arange(50) % 3 == 0, -100, Y)
    for criterion, y, method in [
        (entropy(), Y, lambda: optim.SGD(0.1, momentum=0.9)),
        (entropy(), ignoring, lambda: optim.Adam(0.01)),
        (entropy(weights=[1, 5, 0.2]), ignoring, lambda: optim.SGD(0.1)),
        (nn.MultiCriterion().add(entropy(weights=[1, 9, 3])).add(entropy()), ignoring, lambda: optim.SGD(0.05)),
        (nn.MSECriterion(sizeAverage=False), X[:, :3], lambda: optim.SGD(0.005)),
    ]:
        alone, together = network(), network()
        if RANK:
            together.reset()  # the first rank's weights are the ones that count
        options = {"epochs": 25, "batch_size": 16, "validation": (X[:17], y[:17]), "clip_norm": 5}
        want = pylayers.fit(alone, criterion, X, y, method=method(), seed=0, **options)
        got = pylayers.fit(together, criterion, X, y, method=method(), seed=RANK, comm=WORLD, **options)
        assert got.steps == 100 and got.keys() == want.keys()
        assert_close([together.parameters()[0], list(got.values())], [alone.parameters()[0], list(want.values())], 1e-5)
        assert_same_everywhere(together.parameters()[0])
        assert pylayers.score(alone, criterion, X, y, comm=WORLD) == pytest.approx(
            pylayers.score(alone, criterion, X, y)
        )


def recipe_like_one_process(folder):
    (want, alone), (got, together) = recipe(noisy=False), recipe(noisy=False, comm=WORLD)
    assert together.keys() == alone.keys()
    assert_close([got, list(together.values())], [want, list(alone.values())], 1e-4)
    assert_same_everywhere(recipe(comm=WORLD)[0])  # with averaged running statistics


def shards(folder):
    """The first rank has most of the data, the second the rest, and a third nothing."""
    own = [slice(0, 40), slice(40, 50), slice(0, 0)][RANK]
    options = {"epochs": 10, "shuffle": False}
    rows = [np.r_[20 * step : 20 * step + 20, 40 + 5 * step : 45 + 5 * step] for step in range(2)]
    want, _ = trained(x=None, y=None, batches=[(X[part], Y[part]) for part in rows], **options)
    assert_close(trained(x=X[own], y=Y[own], batch_size=25, comm=WORLD, sharded=True, **options)[0], want, 1e-5)

    parts = [[np.r_[0:20], np.r_[20:40]], [np.r_[40:50]], []][RANK]
    want, _ = trained(x=None, y=None, batches=[(X[i], Y[i]) for i in (np.r_[0:20, 40:50], np.r_[20:40])], **options)
    got, history = trained(x=None, y=None, batches=[(X[i], Y[i]) for i in parts], comm=WORLD, sharded=True, **options)
    assert_close(got, want, 1e-5)
    assert history.steps == 20
    want, _ = trained(sample_weight=WEIGHTS, batch_size=50, **options)
    options |= {"accumulate": 2, "comm": WORLD, "sharded": True}
    assert_close(trained(x=None, y=None, batches=[(X[i], Y[i], WEIGHTS[i]) for i in parts], **options)[0], want, 1e-5)
    assert_close(trained(x=X[own], y=Y[own], sample_weight=WEIGHTS[own], batch_size=25, **options)[0], want, 1e-5)
    with pytest.raises(ValueError, match="on every rank"):
        trained(x=X[RANK:], y=Y[RANK:], comm=WORLD)


def one_reduction_a_step(folder):
    class Counting(MPI.Intracomm):
        def Allreduce(self, *args):
            reductions.append(args[1].size)
            super().Allreduce(*args)

    reductions, threads, before = [], [], pylayers.get_num_threads()
    state, _ = everything(comm=Counting(WORLD), callbacks=lambda now: threads.append(pylayers.get_num_threads()))
    assert reductions == [network(noisy=True).getParameters()[0].size + 3] * 12
    assert WORLD.allreduce(threads[0]) <= max(SIZE, os.cpu_count()) and pylayers.get_num_threads() == before
    assert_same_everywhere(state)  # running statistics included


def all_stop_together(folder):
    callbacks = [SimpleNamespace(on_step=lambda now: now.step == 5)] if RANK == 1 else []
    assert trained(comm=WORLD, callbacks=callbacks)[1].steps == 5
    with pytest.raises(FloatingPointError, match=rf"step 1, .*on rank {SIZE - 1}, .*Linear\(4, 8\)"):
        trained(x=np.where(np.arange(50)[:, None] == 15, np.nan, X), shuffle=False, comm=WORLD)
    with pytest.raises(ValueError if RANK == 1 else RuntimeError, match="same number of samples"):
        trained(y=Y[1:] if RANK == 1 else Y, comm=WORLD)


def pooled_variance(folder):
    """Two shards with means -3 and 3 and variance 1, in long epochs and in short ones."""
    x = np.random.default_rng(RANK).standard_normal((1024 if RANK < 2 else 0, 1)) + 6 * RANK - 3
    for epochs, batch_size in (2, 32), (40, 1024):
        model = nn.BatchNormalization(1)
        pylayers.fit(model, nn.MSECriterion(), x, x, epochs=epochs, batch_size=batch_size, comm=WORLD, sharded=True)
        assert model.running_var[0] == pytest.approx(10, rel=0.1)


def broadcast_in_pieces(folder):
    class Small(MPI.Intracomm):
        def bcast(self, value, root):
            assert not isinstance(value, bytes) or len(value) <= 100
            return super().bcast(value, root)

    with mock.patch.object(distributed, "_BYTES_IN_A_MESSAGE", 100):
        assert_close(distributed.MPIGroup(Small(WORLD)).broadcast([X + RANK, Y]), [X, Y], 0)


def pinned_threads(folder):
    with distributed.MPIGroup(MPI.COMM_SELF).collective_section():
        print("threads", pylayers.get_num_threads())


def success(folder):
    for scenario in (
        like_one_process,
        recipe_like_one_process,
        shards,
        one_reduction_a_step,
        all_stop_together,
        pooled_variance,
        broadcast_in_pieces,
    ):
        scenario(folder)


def failure(folder):
    def fail(now):
        if RANK == 1 and now.step == 8:
            raise OSError("the disk is full")

    # Not even a program that catches the error may leave the other ranks waiting.
    with pytest.raises(OSError):
        everything(folder / "run", checkpoint_every=1, comm=WORLD, callbacks=SimpleNamespace(on_step=fail))


def resumption(folder):
    steps = []
    got, history = everything(folder / "run", comm=WORLD, callbacks=SimpleNamespace(on_step=steps.append))
    want, uninterrupted = everything(comm=WORLD)
    assert_close(got, want, 0)
    assert history == uninterrupted and steps[0].step == 8
    recipe(checkpoint=folder / "recipe", comm=WORLD, callbacks=SimpleNamespace(on_step=lambda now: now.step == 5))
    got, history = recipe(checkpoint=folder / "recipe", comm=WORLD)
    want, uninterrupted = recipe(comm=WORLD)
    assert_close(got, want, 0)
    assert history == uninterrupted
    # For a single process to finish.
    trained(checkpoint=folder / "shared", comm=WORLD, callbacks=SimpleNamespace(on_step=lambda now: now.step == 6))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
    print("finished")
