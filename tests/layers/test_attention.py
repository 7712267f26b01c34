"""Masks, dropout and long sequences in attention."""

import sys
from pathlib import Path

import numpy as np
import pytest
from catalogue.attention import attention
from compiling import assert_compiles, assert_exports
from support import assert_close, run_python

import pylayers
from pylayers import nn
from pylayers.testing import check_gradients


def test_random_sizes_and_biases(rng):
    for trial in range(25):
        batch, heads, depth, queries, more_keys = rng.integers(1, [7, 4, 20, 90, 20])
        shape = (batch, heads, queries, queries + more_keys - 1)
        model = nn.Attention(heads * depth, heads, causal=trial % 2).double()
        x, y = (rng.standard_normal((batch, steps, heads * depth)) for steps in shape[2:])
        bias = rng.standard_normal([rng.choice([1, size]) for size in shape][trial % 4 :])
        dy, direction = rng.standard_normal(x.shape), rng.standard_normal(bias.shape)
        assert_close(model.forward([x, y, bias]), attention(model, [x, y, bias]), 1e-10)
        above, below = (np.vdot(attention(model, [x, y, bias + step * direction]), dy) for step in (1e-5, -1e-5))
        slope = np.vdot(model.backward([x, y, bias], dy)[2], direction)
        assert slope == pytest.approx((above - below) / 2e-5, abs=1e-6)


def test_more_queries_than_one_task_takes(rng):
    model, x = nn.Attention(4, 1, causal=True), rng.standard_normal((1, 700, 4))
    assert_close(model.forward(x), attention(model, x), 5e-5)


def test_padding_changes_nothing_at_the_real_steps(rng):
    model = nn.Sequential(*(nn.TransformerEncoderLayer(6, 2, 8, 0) for _ in range(2))).double()
    x, real = rng.standard_normal((1, 5, 6)), np.array([[True, False, True, True, False]])
    alone, dy = model.clone(), rng.standard_normal(x.shape) * real[..., None]
    y, mask = model.forward([x, real])
    dx, dmask = model.backward([x, real], [dy, None])
    assert (mask == real).all() and dmask is None and not dx[~real].any()
    assert_close(y[real], alone.forward(x[real][None])[0], 1e-12)
    assert_close(dx[real], alone.backward(x[real][None], dy[real][None])[0], 1e-12)


@pytest.mark.parametrize("hiding", [-np.inf, np.finfo(np.float32).min, -1e4])
@pytest.mark.parametrize("causal", [False, True])
def test_keys_that_are_hidden_from_all_queries(hiding, causal, dtype, rng):
    """A bias for each key takes a shorter way than the same bias for each query."""
    q, k, v, dy = rng.standard_normal((4, 4, 2, 90, 40)).astype(dtype)
    is_real = np.arange(90) < np.array([90, 37, 1, 0])[:, None, None, None]
    bias, results = np.where(is_real, rng.standard_normal(90), hiding).astype(dtype), []
    for given in bias, np.repeat(bias, 90, 2):
        pylayers.manual_seed(0)
        model = nn.ScaledDotProductAttention(dropout=0.3, causal=causal)
        y, gradients = model.forward([q, k, v, given]), model.backward([q, k, v, given], dy)
        results.append([y, *gradients[:3], gradients[3].sum(2), model.evaluate().forward([q, k, v, given])])
    samples = 3 if hiding == -1e4 else 4  # in float32, such a bias on every key leaves little of the scores
    assert_close(*([x[:samples] for x in result] for result in results), 1e-5 if dtype == np.float32 else 1e-12)


def test_dropout_has_the_right_gradient_where_the_weights_are_not_stored(rng):
    q, (k, v) = rng.standard_normal((1, 1, 3, 2)), rng.standard_normal((2, 1, 1, 270, 2))
    check_gradients(nn.ScaledDotProductAttention(dropout=0.4), [q, k, v])


def test_a_query_without_keys_gives_zeros(dtype, rng):
    x = rng.standard_normal((2, 80, 4))
    for model, table, blind in [
        (nn.Attention(4, 2), [x, x, np.array([True, False])[:, None, None, None]], np.s_[1]),
        (nn.Attention(4, 2, causal=True), [x, x[:, :2]], np.s_[:, :78]),
        (nn.Attention(4, 2), [x, x[:, :0]], np.s_[:]),
    ]:
        y = model.forward(table)
        dx, dsource = model.backward(table, np.ones_like(y))[:2]
        assert not y[blind].any() and not dx[blind].any()
        assert all(np.isfinite(array).all() for array in (y, dx, dsource))


def test_dropout_keeps_the_share_that_it_is_told_to(rng):
    model, size = nn.Attention(64, 1, 0.75), 64
    for layer, gain in zip(model.modules, (0, 0, 1, 1), strict=True):
        layer.weight[...] = gain * np.eye(size)
    weights = model.forward(np.tile(np.eye(size), (4, 1, 1))) * size
    assert set(np.unique(weights.round(3))) == {0, np.float32(1.333)}
    assert (weights > 0).mean() == pytest.approx(0.75, abs=0.02)
    assert len(np.unique(weights.reshape(-1, size), axis=0)) == 4 * size
    check_gradients(nn.TransformerEncoderLayer(4, 2, 6, 0.3, causal=True), rng.standard_normal((2, 5, 4)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_linear_in_the_length():
    kilobytes = run_python("""
        import re, numpy as np
        from pylayers import nn, set_num_threads
        def peak():
            return int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
        set_num_threads(2)
        model, x = nn.Attention(4, 1), np.ones((1, 6000, 4), np.float32)
        before = peak()
        model.backward(x, model.forward(x))
        print(peak() - before)
    """)
    assert int(kilobytes) * 1024 < 6000**2 * 4 / 3


@pytest.mark.parametrize("normFirst", [False, True])
def test_the_encoder_layer_agrees_with_pytorch(normFirst, rng):
    torch = pytest.importorskip("torch")
    theirs = torch.nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", batch_first=True, norm_first=normFirst).double()
    ours = nn.TransformerEncoderLayer(8, 2, 12, 0, activation=nn.GELU(), normFirst=normFirst, causal=True).double()
    w = [parameter.detach().numpy() for parameter in theirs.parameters()]
    projections = [array for pair in zip(np.split(w[0], 3), np.split(w[1], 3), strict=True) for array in pair]
    for weight, value in zip(ours.parameters()[0], [*projections, *w[2:4], *w[8:10], *w[4:8], *w[10:]], strict=True):
        weight[...] = value
    x, dy = rng.standard_normal((2, 3, 7, 8))
    tensor = torch.tensor(x, requires_grad=True)
    y = theirs(tensor, src_mask=torch.ones(7, 7, dtype=torch.bool).triu(1))
    y.backward(torch.tensor(dy))
    assert_close([ours.forward(x), ours.backward(x, dy)], [y.detach().numpy(), tensor.grad.numpy()], 1e-10)


@pytest.mark.parametrize("kind", ["lstm", "transformer"])
def test_the_character_model_learns(kind, tmp_path):
    (tmp_path / "text").write_text("the quick brown fox. " * 20)
    arguments = ["", str(tmp_path / "text"), f"--model={kind}", "--steps=30", "--length=30", "--temperature=0"]
    script = Path(__file__).parents[2] / "examples" / "characters.py"
    printed = run_python(
        f"import runpy, sys; sys.argv = {arguments}; runpy.run_path({str(script)!r}, None, '__main__')"
    )
    assert "the quick brown fox. the quick" in printed


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_a_mask_of_integers_counts_as_booleans(dtype, rng):
    x, mask = rng.standard_normal((2, 3, 4), np.float32), np.array([[1, 1, 0], [1, 0, 0]], dtype)
    encoder, attention = nn.TransformerEncoderLayer(4, 2, 8, 0), nn.Attention(4, 2)
    results = []
    for given in mask, mask.astype(bool):
        table = [x, x, given[:, None, None]]
        results.append([encoder([x, given])[0], encoder.backward([x, given], [x, None])[0]])
        results[-1] += [attention(table), attention.backward(table, x)[0]]
    assert_close(*results, 0)
    with pytest.raises(TypeError, match="a mask of 0 and 1, got 2"):
        encoder([x, mask * 2])
    with pytest.raises(ValueError, match="got an array of float64"):
        encoder([x, mask.astype(float)])
    with pytest.raises(ValueError, match=r"a mask of shape \(2, 3\), got shape \(3, 2\)"):
        encoder([x, mask.T])


def padded_tokens(rng, batch, steps):
    return [rng.integers(1, 10, (batch, steps)), (np.arange(steps) < rng.integers(0, steps + 1, (batch, 1))) * 1]


@pytest.mark.parametrize("gpt", [False, True])
def test_a_transformer_compiles_and_exports_for_any_length(gpt, rng, tmp_path):
    embedding = nn.ParallelTable(nn.Sequential(nn.LookupTable(9, 8), nn.PositionalEncoding()), nn.Identity())
    layers = [nn.TransformerEncoderLayer(8, 2, 12, activation=nn.GELU(), normFirst=gpt, causal=gpt) for _ in range(2)]
    model = nn.Sequential(embedding, *layers, nn.SelectTable(1))
    inputs = [padded_tokens(rng, *shape) for shape in [(2, 5), (1, 1), (3, 70)]]
    steps = assert_compiles(model, inputs)
    assert sum("[packed]" in step for step in steps) == 2 * 4  # queries, keys and values come from one product
    assert not any("copy" in step.lower() for step in steps)
    assert_exports(model, inputs, tmp_path)


@pytest.mark.parametrize("seed", range(12))
def test_the_core_compiles_and_exports_with_any_mask(seed, tmp_path):
    rng = np.random.default_rng(seed)
    groups, full = int(rng.choice([1, 2, 4])), rng.random(4) < 0.6
    model = nn.ScaledDotProductAttention(0.4 if seed % 3 else None, causal=seed % 4 > 1, alignStart=seed % 8 > 3)
    inputs = []
    for batch, queries, keys in (2, 3, 5), (3, 40, 19), (1, 1, 70):
        q, k, v = (rng.standard_normal((batch, *s)) for s in [(4, queries, 6), (groups, keys, 6), (groups, keys, 3)])
        bias = rng.standard_normal(np.where(full, (batch, 4, queries, keys), 1))
        inputs.append([q, k, v, bias > -0.5 if seed % 2 else bias])
    assert_compiles(model, [*inputs, [np.flip(x) for x in inputs[1]], [np.asfortranarray(x) for x in inputs[1]]], 1e-12)
    assert_exports(model, inputs, tmp_path, [[0, 2]] * 3 + [[axis for axis in (0, 2, 3) if full[axis]]])


def test_summary_counts_both_products():
    projections, products = 4 * 2 * 30 * 8 * 8, 2 * 2 * 3 * 10 * 10 * 8
    assert nn.Attention(8, 2).summary((3, 10, 8)).totals["flops"] == projections + products


def test_repr_shows_the_settings():
    lines = repr(nn.TransformerEncoderLayer(16, 4, 64, 0.25, normFirst=True, causal=True)).splitlines()
    assert lines[0] == "TransformerEncoderLayer(16, 4, 64, dropout=0.25, normFirst=True, causal=True)"
    assert lines[1].endswith("Attention(16, 4, attentionDropout=0.75, causal=True)")
