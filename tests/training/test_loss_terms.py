"""A loss is the same however its samples are divided among batches or ranks, and a weight is as good as a repeat."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from catalogue import CRITERIA
from support import assert_close, leaves, sample, tree_map

import pylayers
from pylayers import nn, optim, torch7
from pylayers._training.batches import Batch
from pylayers._training.distributed import MPIGroup, ProcessGroup
from pylayers._training.methods import Methods
from pylayers._training.metrics import Meter
from pylayers._training.step import TrainingStep


class OverPositives(nn.Criterion):
    """A user's criterion with a divisor of its own, whose backward relies on its forward."""

    def updateOutput(self, input, target):
        self.slope = (target > 0) / max(np.sum(target > 0), 1)
        return np.sum(input * self.slope)

    def updateGradInput(self, input, target):
        return self.slope

    def getDivisor(self, input, target, samples):
        return np.sum(target > 0)


def from_the_table(case):
    def draw(rng):
        x, target = sample(case.input, rng), sample(case.target, rng)
        if any(leaf is None for leaf in (target if isinstance(target, list) else [target])):
            unused = np.zeros(len(leaves(x)[0]))  # since a table of None would be taken for an array
            target = unused if target is None else [unused if item is None else item for item in target]
        if len({array.shape[:1] for array in leaves([x, target])}) > 1 or "SpatialAutoCrop" in case.name:
            return tree_map(lambda array: array[None], [x, target])  # the case is a single sample
        return x, target

    return case.make, draw


def ignoring(rng):
    return rng.standard_normal((5, 3)), rng.choice([1, 2, 3, -100], 5)


def tables_of_steps(rng):
    return list(rng.standard_normal((3, 5, 3)) * rng.integers(2, size=(3, 5, 1))), list(
        rng.choice([1, 2, -100], (3, 5))
    )


PLAIN = [from_the_table(case) for case in CRITERIA] + [
    (lambda: nn.CrossEntropyCriterion([1, 9, 0]), ignoring),
    (nn.ClassNLLCriterion, ignoring),
    (OverPositives, lambda rng: rng.standard_normal((2, 5, 3))),
    (lambda: torch7.SequencerCriterion(torch7.MaskZeroCriterion(nn.ClassNLLCriterion([1, 9, 2]), 1)), tables_of_steps),
    (lambda: torch7.SequencerCriterion(nn.CrossEntropyCriterion(), sizeAverage=True), tables_of_steps),
]


def wrapped(make, draw, rng):
    """A random wrapper that suits the data, and a function that draws data for it."""
    x, target = draw(rng)
    kind = rng.integers(6 if type(x) is type(target) is np.ndarray else 3)

    def steps(rng):
        return [np.stack(arrays, 1) for arrays in zip(draw(rng), draw(rng), strict=True)]

    def padded(rng):
        x, target = steps(rng)
        target[rng.random(target.shape[:2]) < 0.4] = -100
        return x, target

    def blanked(rng):
        x, target = draw(rng)
        x[rng.random(len(x)) < 0.4] = 0
        return x, target

    def pair(rng):
        return [list(items) for items in zip(draw(rng), draw(rng), strict=True)]

    averages = bool(rng.integers(2))
    return [
        (lambda: nn.MultiCriterion().add(make(), 0.5).add(make()), draw),
        (lambda: nn.ModuleCriterion(make(), nn.Identity()), draw),
        (lambda: nn.ParallelCriterion().add(make(), 2).add(make()), pair),
        (lambda: nn.TimeDistributedCriterion(make(), averages), steps),
        (lambda: nn.TimeDistributedMaskCriterion(make(), -100), padded),
        (lambda: torch7.MaskZeroCriterion(make(), x.ndim - 1), blanked),
    ][kind]


def problems(index):
    """A criterion, alone and in random wrappers up to three deep, with an input and a target."""
    rng = np.random.default_rng(index)
    for _ in range(4):
        make, draw = PLAIN[index]
        for _ in range(4):
            yield make, *draw(rng)
            make, draw = wrapped(make, draw, rng)


@pytest.mark.parametrize("index", range(len(PLAIN)))
def test_score_gives_one_loss_at_every_batch_size(index):
    for make, x, target in problems(index):
        whole, samples = make().forward(x, target), len(leaves(x)[0])
        found = [pylayers.score(nn.Identity(), make(), x, target, batch_size=n)["loss"] for n in (1, 2, 3, samples)]
        assert found == pytest.approx(4 * found[-1:])
        assert found[0] in (pytest.approx(whole), pytest.approx(whole / samples))


class ThreadGroup(MPIGroup):
    """Ranks that are threads of this process."""

    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self.slots, self.barrier, self._message = rank, len(slots), slots, barrier, None

    def allgather(self, value):
        self.slots[self.rank] = value
        self.barrier.wait()
        values = list(self.slots)
        self.barrier.wait()
        return values

    def sum_in_place(self, array):
        array[...] = sum(self.allgather(array.copy()))


class Probe(nn.Module):
    """Passes its input on. Its gradient is that of a factor on the input, and of a shift."""

    def __init__(self):
        self.weight = np.zeros(2)

    def updateOutput(self, input):
        return input

    def accGradParameters(self, input, gradOutput, scale=1):
        for x, dy in zip(leaves(input), leaves(gradOutput), strict=True):
            self.gradWeight += np.sum(x * dy), np.sum(dy)


def step_on(group, shares, make, x, target, weights=None):
    """The loss and the gradient of a step that has a batch for each of `shares`."""
    criterion, model, whole = make(), Probe(), Batch(x, target, len(leaves(x)[0]), weights)
    step = TrainingStep(model, criterion, Methods(optim.SGD(), model), Meter(criterion, ()), group)
    return np.array([step.take([whole.part(rows) for rows in shares], 0, 0), *step.gradients])


@pytest.mark.parametrize("index", range(len(PLAIN)))
def test_ranks_and_accumulated_batches_give_the_gradient_of_one_batch(index):
    shares, slots, barrier = [slice(0, 1), slice(0, 0), slice(1, None)], 3 * [None], threading.Barrier(3, timeout=20)
    with ThreadPoolExecutor(3) as pool:
        for problem in problems(index):
            want = step_on(ProcessGroup(), [slice(None)], *problem)
            ranks = [pool.submit(step_on, ThreadGroup(r, slots, barrier), [shares[r]], *problem) for r in range(3)]
            assert_close([rank.result() for rank in ranks], 3 * [want], 1e-9)
            assert_close(step_on(ProcessGroup(), shares, *problem), want, 1e-9)


@pytest.mark.parametrize("index", range(len(PLAIN)))
def test_a_weight_counts_as_repeating_the_sample(index, rng):
    for make, x, target in problems(index):
        samples = len(leaves(x)[0])
        counts = np.append(1 + rng.integers(3), rng.integers(4, size=samples - 1))
        rows = np.repeat(np.arange(samples), counts)
        want = step_on(ProcessGroup(), list(rows[:, None]), make, x, target)
        for shares in [slice(None)], [slice(0, 2), slice(2, None)]:
            assert_close(step_on(ProcessGroup(), shares, make, x, target, counts.astype(float)), want, 1e-9)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_known_losses(batch_size):
    def score(criterion, x, y):
        return pylayers.score(nn.Identity(), criterion, x, y, batch_size=batch_size)

    scores, labels = np.tile([4.0, 0], (2, 4, 1)), np.array([[1, 1, 1, 1], [2, 0, 0, 0]])
    padded, weighted = nn.TimeDistributedMaskCriterion(nn.CrossEntropyCriterion()), nn.CrossEntropyCriterion([1, 9])
    assert score(padded, scores, labels) == pytest.approx({"loss": 0.818, "accuracy": 0.8}, abs=1e-3)
    assert score(padded, np.eye(2)[labels - 1], labels)["accuracy"] == 1
    for criterion, x, y in [
        (nn.MultiCriterion().add(weighted), scores[:, 0], labels[:, 0]),
        (nn.ParallelCriterion().add(weighted), [scores[:, 0]], [labels[:, 0]]),
        (nn.TimeDistributedCriterion(weighted), scores[:, :1], labels[:, :1]),
    ]:
        assert score(criterion, x, y)["loss"] == pytest.approx(3.618, abs=1e-3)


def test_sequences_of_different_lengths_count_by_their_samples():
    batches = [(np.full((n, steps, 1), value), np.zeros((n, steps, 1))) for n, steps, value in [(1, 3, 2.0), (3, 5, 1)]]
    criterion = nn.TimeDistributedCriterion(nn.MSECriterion(), sizeAverage=True)
    assert pylayers.score(nn.Identity(), criterion, batches=batches)["loss"] == pytest.approx(7 / 4)


def test_each_step_gets_its_own_gradient_from_a_criterion_that_remembers(rng):
    x, target = rng.standard_normal((2, 4, 3, 2))
    criterion = nn.TimeDistributedCriterion(nn.ModuleCriterion(nn.MSECriterion(False), nn.Tanh()))
    criterion.forward(x, target)
    assert_close(criterion.backward(x, target), 2 * (np.tanh(x) - target) / np.cosh(x) ** 2, 1e-10)
