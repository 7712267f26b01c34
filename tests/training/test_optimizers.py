"""Optimisers against their formulas, and schedules and clipping. test_recorded.py holds Torch7's own iterates."""

import inspect
import pickle

import numpy as np
import pytest
from support import LAYOUTS, assert_close, tolerance_of

import pylayers
from pylayers import optim


def running(state, name, value, kept, taken=None, initial=0):
    state[name] = kept * state.get(name, initial) + (1 - kept if taken is None else taken) * value
    return state[name]


def sgd(x, g, t, s):
    return 0.1 / (1 + 0.5 * t) * running(s, "v", g + 0.2 * x, 0.9, 0.7 if t else 1)


def nesterov(x, g, t, s):
    return 0.1 * (g + 0.8 * running(s, "v", g, 0.8, 1))


def adam(x, g, t, s):
    m, v = running(s, "m", g + 0.2 * x, 0.9), running(s, "v", (g + 0.2 * x) ** 2, 0.999)
    return 0.1 * np.sqrt(1 - 0.999 ** (t + 1)) / (1 - 0.9 ** (t + 1)) * m / (np.sqrt(v) + 0.01)


def adamw(x, g, t, s):
    m, v = running(s, "m", g, 0.9) / (1 - 0.9 ** (t + 1)), running(s, "v", g * g, 0.999) / (1 - 0.999 ** (t + 1))
    return 0.1 * (0.2 * x + m / (np.sqrt(v) + 0.01))


def adamax(x, g, t, s):
    s["u"] = np.maximum(0.999 * s.get("u", 0), abs(g) + 1e-38)
    return 0.1 / (1 - 0.9 ** (t + 1)) * running(s, "m", g, 0.9) / s["u"]


def adadelta(x, g, t, s):
    delta = np.sqrt((s.get("u", 0) + 0.01) / (running(s, "v", g * g, 0.7) + 0.01)) * g
    running(s, "u", delta**2, 0.7)
    return delta


def rprop(x, g, t, s):
    agreement = np.sign(g * s.get("g", 0)).astype(int)
    s["size"] = np.clip(s.get("size", 0.1) * np.array([1, 1.2, 0.5])[agreement], 0.04, 0.13)
    s["g"] = np.where(agreement < 0, 0, g)
    return np.sign(s["g"]) * s["size"]


RULES = {
    "plain": (lambda: optim.SGD(0.1), lambda x, g, t, s: 0.1 * g),
    "sgd": (lambda: optim.SGD(0.1, 0.5, 0.2, 0.9, 0.3), sgd),
    "nesterov": (lambda: optim.SGD(0.1, momentum=0.8, nesterov=True), nesterov),
    "nag": (lambda: optim.NAG(0.1, momentum=0.8), nesterov),
    "asgd": (lambda: optim.ASGD(0.1, 0.2), lambda x, g, t, s: 0.1 / (1 + 0.02 * t) ** 0.75 * (g + 0.2 * x)),
    "adam": (lambda: optim.Adam(0.1, epsilon=0.01, weightDecay=0.2), adam),
    "adamw": (lambda: optim.AdamW(0.1, epsilon=0.01, weightDecay=0.2), adamw),
    "adamax": (lambda: optim.Adamax(0.1), adamax),
    "adagrad": (lambda: optim.Adagrad(0.1), lambda x, g, t, s: 0.1 * g / (running(s, "v", g * g, 1, 1) ** 0.5 + 1e-10)),
    "rmsprop": (
        lambda: optim.RMSprop(0.1, 0.8, initialMean=1),
        lambda x, g, t, s: 0.1 * g / (np.sqrt(running(s, "v", g * g, 0.8, initial=1)) + 1e-8),
    ),
    "adadelta": (lambda: optim.Adadelta(0.7, 0.01), adadelta),
    "rprop": (lambda: optim.Rprop(stepsizemax=0.13, stepsizemin=0.04), rprop),
}
MAKERS = {name: make for name, (make, _) in RULES.items()} | {"lbfgs": lambda: optim.LBFGS(learningRate=0.1)}
every_optimizer = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def run(method, x, gradients):
    for gradient in gradients:
        assert method.step(x, gradient) is x
    return x


@pytest.mark.parametrize("name", RULES)
def test_formula(name, dtype, rng):
    make, change = RULES[name]
    gradients = rng.standard_normal((6, 2500)).astype(dtype)
    gradients[:, :3], gradients.flags.writeable = 0, False
    want, state = np.linspace(-1, 1, 2500), {}
    got = run(make(), want.astype(dtype), gradients)
    for t, gradient in enumerate(gradients.astype(float)):
        want = want - change(want, gradient, t, state)
    assert_close(got, want, tolerance_of(dtype))


@every_optimizer
def test_same_bits_in_any_layout_and_at_any_thread_count(make, rng):
    x, *gradients = rng.standard_normal((4, 300, 400), np.float32)
    pylayers.set_num_threads(1)
    want = run(make(), x.copy(), gradients)
    pylayers.set_num_threads(3)
    for name, arrange in LAYOUTS.items():
        start = x.copy() if name == "read-only" else arrange(x)
        assert_close(run(make(), start, map(arrange, gradients)), want, 0)


@every_optimizer
def test_goes_on_after_saving(make, rng, tmp_path):
    x, *gradients = rng.standard_normal((7, 9), np.float32)
    method = make()
    run(method, x, gradients[:3])
    pylayers.save(method, tmp_path / "method")
    twins = pylayers.load(tmp_path / "method"), pickle.loads(pickle.dumps(method))
    want = run(method, x.copy(), gradients[3:])
    for twin in twins:
        assert_close(run(twin, x.copy(), gradients[3:]), want, 0)


@every_optimizer
def test_rate_factor_and_nan(make):
    slowed = make()
    slowed.rateFactor = 0.25
    assert_close(4 * slowed.step(np.zeros(3), [1, -2, 3]), make().step(np.zeros(3), [1, -2, 3]), 1e-12)
    assert np.isnan(make().step(np.zeros(2), [np.nan, 1])[0])


@every_optimizer
def test_refusals(make):
    method, x = make(), np.ones(3)
    with pytest.raises(ValueError, match=r"gradient of shape \(3,\), got \(4,\)"):
        method.step(x, np.ones(4))
    with pytest.raises(TypeError, match="got list"):
        method.step([1.0], [1.0])
    with pytest.raises(ValueError, match="getParameters"):
        method.step(LAYOUTS["read-only"](x), x)
    assert x.tolist() == [1, 1, 1] and method.evalCounter == 0
    method.step(x, x.copy())
    if method.state:
        with pytest.raises(ValueError, match="new optimiser"):
            method.step(np.ones(4), np.ones(4))


def test_denormals_neither_linger_nor_stay_flushed():
    method = optim.Adam()
    run(method, np.zeros(1, np.float32), [[1e-30]] + [[0]] * 300)
    assert method.state["mean"][0] == 0
    assert np.float32(2.0**-126) * np.float32(0.25) > 0


def test_nag_visits_the_same_points_either_way():
    visited, x, stepped, by_step, by_optimize = [], np.ones(3), np.ones(3), optim.NAG(0.1), optim.NAG(0.1)
    for _ in range(4):
        by_optimize.optimize(lambda x: (visited.append(x.copy()), x**3), x)
        assert_close(stepped, visited[-1], 1e-12)
        by_step.step(stepped, stepped**3)


def test_asgd_averages_from_t0(rng):
    method, x = optim.ASGD(0.1, t0=2), np.zeros(3)
    points = [method.step(x, gradient).copy() for gradient in rng.standard_normal((8, 3))]
    assert_close(method.ax, np.mean(points[3:], axis=0), 1e-12)


def test_rprop_repeats():
    assert optim.Rprop(niter=3).optimize(lambda x: (x[0], [1]), np.zeros(1))[1] == pytest.approx([0, -0.1, -0.22])


def test_lbfgs_solves_rosenbrock(dtype):
    gradient = np.zeros(2, dtype)  # one array for every call, as a model's is

    def rosenbrock(x):
        a, b = x.astype(float)
        gradient[:] = 2 * (a - 1) - 400 * a * (b - a * a), 200 * (b - a * a)
        return (1 - a) ** 2 + 100 * (b - a * a) ** 2, gradient

    method = optim.LBFGS(maxIter=100, nCorrection=5, lineSearch="lswolfe")
    x, losses = method.optimize(rosenbrock, np.array([-1.2, 1], dtype))
    assert_close(x, np.ones(2), 1e-3)
    assert losses == sorted(losses, reverse=True) and len(losses) < 50
    with pytest.raises(TypeError, match="optimize"):
        method.step(x, x)


def test_line_search_backs_away_from_nan():
    def barrier(x):
        return (x[0] - np.log(x[0]), 1 - 1 / x) if x[0] > 0 else (np.nan, x * np.nan)

    x, _ = optim.LBFGS(learningRate=50, maxIter=50, maxEval=500, lineSearch="lswolfe").optimize(
        barrier, np.full(1, 4.0)
    )
    assert x[0] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("schedule", "want"),
    [
        (optim.StepDecay(2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
        (optim.ExponentialDecay(2, 0.25), [1, 0.5, 0.25, 0.125, 0.0625]),
        (optim.PolynomialDecay(2, power=2, final=0.2), [1, 0.4, 0.2, 0.2, 0.2]),
        (optim.CosineDecay(3), [1, 0.75, 0.25, 0, 0]),
        (optim.LinearWarmup(2, optim.StepDecay(1)), [0.5, 1, 1, 0.1, 0.01]),
    ],
    ids=repr,
)
def test_schedules(schedule, want):
    assert list(map(schedule, range(5))) == pytest.approx(want)


def test_plateau():
    schedule, factors = optim.ReduceOnPlateau(0.5, patience=1, cooldown=1, minimum=0.2), []
    for loss in 3, 2, 2, 1.9999, 2, 2, 2, 1, 1, 1:
        schedule.observe(loss)
        factors.append(schedule(0))
    assert factors == [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2]


def test_clipping(dtype):
    parts = [np.array([3, 0], dtype), np.array([[0, 9], [4, 9]], dtype)[:, 0]]
    assert optim.clip_by_norm(parts, 10) == optim.clip_by_norm(parts, 1) == 5
    assert_close(parts, [np.array([0.6, 0]), np.array([0, 0.8])], 1e-6)
    exploded = np.array([3, -4], dtype) * np.finfo(dtype).max ** dtype(0.6)
    optim.clip_by_norm(exploded, 5)
    assert_close(exploded, [np.array([3, -4])], 1e-6)
    values = np.array([-5, 0.5, np.inf, np.nan], dtype)
    optim.clip_by_value(values, 2)
    optim.clip_by_value(values, -3, 1)
    np.testing.assert_array_equal(values, [-2, 0.5, 1, np.nan])


def test_bad_options():
    for make in (
        lambda: optim.SGD(-1),
        lambda: optim.Adam(beta1=1),
        lambda: optim.NAG(momentum=0),
        lambda: optim.LBFGS(lineSearch="wolfe"),
        lambda: optim.CosineDecay(0),
        lambda: optim.clip_by_norm(np.ones(2), 0),
        lambda: optim.clip_by_value(np.ones(2), 1, 0),
    ):
        with pytest.raises(ValueError, match="expected"):
            make()


@pytest.mark.parametrize("name", sorted(set(optim.__all__) - {"Optimizer"}))
def test_an_option_that_is_no_number_is_named(name):
    """PyTorch's optimisers take the parameters first, and Torch7's a table of options."""
    make, gradients = getattr(optim, name), [np.ones(2)] * name.startswith("clip")
    first = list(inspect.signature(make if gradients else make.__init__).parameters)[1]
    for bad in [np.ones(2)], np.ones(2), {"learningRate": 0.1}, "0.1":
        with pytest.raises(TypeError, match=f"expected {first} to be a number"):
            make(*gradients, bad)
