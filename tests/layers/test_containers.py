"""Graphs (wiring, fan-out, in-place hints, refusals, size and drawings), and the containers that wrap a module."""

import pickle
import re

import numpy as np
import pytest
from probes import backward_of_ones
from support import assert_close

import pylayers
from pylayers import nn
from pylayers.testing import check_gradients


def passes(model, x, dy):
    y = model.zeroGradParameters().forward(x)
    return [y, model.backward(x, dy), model.parameters()[1]]


def test_the_ways_to_write_a_node_agree():
    def wiring(start, apply):
        a, b = start(nn.Tanh()), start(nn.ELU())
        graph = nn.gModule([a, b], [apply(nn.CAddTable(), b, a)])
        return repr(graph), graph.sources, graph.outputs

    want = "Graph\n  [0] ELU()\n  [1] Tanh()\n  [2] CAddTable()", [[1], [0], [2, 3]], [4]
    assert wiring(lambda m: m(), lambda m, *nodes: m(*nodes)) == want
    assert wiring(lambda m: m.inputs(), lambda m, *nodes: m.inputs(*nodes)) == want
    assert wiring(lambda m: m(), lambda m, *nodes: m(list(nodes))) == want
    assert wiring(lambda m: -m, lambda m, *nodes: nodes - m) == want
    x = nn.Input()
    assert nn.Graph(x, x - nn.Tanh() - nn.ELU()).sources == [[0], [1]]


def random_graph(seed, inplace):
    rng, nodes = np.random.default_rng(seed), [nn.Input()]
    pylayers.manual_seed(seed)
    unary = [lambda: nn.Linear(3, 3), lambda: nn.ELU(inplace=inplace), nn.Identity, nn.Sigmoid]
    unary += [lambda: nn.Sequential(nn.Linear(3, 3), nn.ELU(inplace=inplace)), lambda: nn.View(-1, 3)]
    for _ in range(10):
        first, second = (nodes[max(0, len(nodes) - rng.geometric(0.6))] for _ in range(2))
        nodes.append(nn.CAddTable(inplace)(first, second) if rng.random() < 0.3 else rng.choice(unary)()(first))
    graph = nn.Graph(nodes[0], nn.CAddTable(inplace)([node for node in nodes if not node._consumers] + nodes[-1:]))
    return nn.Sequential(nn.Linear(3, 3), graph, nn.ELU(inplace=inplace), nn.Linear(3, 3))


@pytest.mark.parametrize("seed", range(20))
def test_inplace_hints_change_nothing(seed, rng):
    x, dy = rng.standard_normal((2, 4, 3), np.float32)
    kept = [x.copy(), dy.copy()]
    assert_close(passes(random_graph(seed, True), x, dy), passes(random_graph(seed, False), x, dy), 1e-6)
    assert_close(passes(random_graph(seed, True)[1], x, dy), passes(random_graph(seed, False)[1], x, dy), 1e-6)
    assert_close([x, dy], kept, 0)
    if seed < 4:
        check_gradients(random_graph(seed, True), x.astype(np.float64))


def test_a_hint_is_honoured_with_one_consumer():
    x, linear, elu = nn.Input(), nn.Linear(3, 3), nn.ELU(inplace=True)
    nn.Graph(x, elu(linear(x))).forward(np.ones((2, 3)))
    assert np.shares_memory(linear.output, elu.output)


def test_split(rng):
    x = nn.Input()
    a, b = nn.ConcatTable(nn.Tanh(), nn.Identity())(x).split(2)
    graph, values = nn.Graph(x, nn.CMulTable()(a, b)), rng.standard_normal((2, 3))
    assert_close(graph.forward(values), np.tanh(values) * values, 1e-12)
    check_gradients(graph, values)
    x = nn.Input()
    with pytest.raises(ValueError, match=r"split\(2\) to get a table of 2 items, got one of 3"):
        nn.Graph(x, x.split(2)).forward([values] * 3)


def test_frozen_layers_at_the_start_are_skipped(rng):
    class Untouchable(nn.Tanh):
        def _backward(self, x, dy):
            raise AssertionError

    x, head = nn.Input(), nn.Linear(3, 2)
    graph, values = nn.Graph(x, head(Untouchable()(nn.Linear(3, 3).freeze()(x)))), rng.standard_normal((4, 3))
    assert graph.backward(values, graph.forward(values), propagateBack=False) is None
    assert head.gradWeight.any()


def test_cycles_and_loose_ends_are_named():
    x = nn.Input("x")
    total = nn.CAddTable()(x).annotate("total")
    end = nn.Tanh()(total)
    with pytest.raises(ValueError, match=r"inputs\[1\], Input\(\) 'idle', leads to no output"):
        nn.Graph([x, nn.Input("idle")], end)
    with pytest.raises(ValueError, match=r"depend on Input\(\) 'x', which is not among the inputs"):
        nn.Graph(nn.Input(), end)
    with pytest.raises(ValueError, match=r"Tanh\(\), which follows CAddTable\(\) 'total', leads to no output"):
        nn.Graph(x, total)
    with pytest.raises(ValueError, match="given twice"):
        nn.Graph([x, x], end)
    with pytest.raises(ValueError, match="has inputs of its own"):
        nn.Graph([x, total], end)
    with pytest.raises(TypeError, match="got Tanh at position 0; call a module"):
        nn.Graph(x, nn.Tanh())
    with pytest.raises(TypeError, match="got ndarray at position 1"):
        nn.CAddTable()([x, np.ones(2)])
    total.add(nn.ELU()(end))
    with pytest.raises(ValueError, match=r"cycle, Tanh\(\) -> ELU\(\) -> CAddTable\(\) 'total' -> Tanh\(\)"):
        nn.Graph(x, end)


def test_editing():
    x = nn.Input()
    graph = nn.Graph(x, nn.Tanh()(nn.Linear(2, 2)(x).annotate("first")))
    assert graph.node("first") is graph[0]
    graph.replace(lambda module: nn.Identity() if isinstance(module, nn.Linear) else module)
    assert_close(graph.forward(np.ones(2)), np.tanh(np.ones(2)), 1e-12)
    for edit in lambda: graph.add(nn.Tanh()), graph.remove:
        with pytest.raises(TypeError, match="not added or removed"):
            edit()
    graph.sources[0][0] = 2
    with pytest.raises(ValueError, match=r"first 1 values, got \[2\]"):
        graph.forward(np.ones(2))


def test_five_thousand_nodes():
    start = node = nn.Input()
    for _ in range(2500):
        node = nn.CAddTable()(nn.Identity()(node), start)
    graph, x = pickle.loads(pickle.dumps(nn.Graph(start, node).clone())), np.ones(2)
    assert graph.forward(x).tolist() == graph.backward(x, x).tolist() == [2501, 2501]
    assert graph.to_dot().count("->") == 7501


def test_drawing():
    def arrows(model):
        text = model.to_dot()
        labels = dict(re.findall(r'(n\d+) \[label="(.*)", shape', text))
        return {f"{labels[a]} > {labels[b]}" for a, b in re.findall(r"(n\d+) -> (n\d+)", text)}

    assert arrows(nn.Tanh()) == {"input > Tanh()", "Tanh() > output"}
    assert arrows(nn.Sequential(nn.ConcatTable(nn.Tanh(), nn.ELU()), nn.CAddTable())) == {
        *("input > Tanh()", "input > ELU()", "Tanh() > ConcatTable", "ELU() > ConcatTable"),
        *("ConcatTable > CAddTable()", "CAddTable() > output"),
    }
    a, b = nn.Input('say "a"'), nn.Input()
    assert arrows(nn.Graph([a, b], nn.CAddTable()(a, nn.Tanh()(b).annotate("gate")))) == {
        *(r"say \"a\" > CAddTable()", "input 1 > gate: Tanh()", "gate: Tanh() > CAddTable()", "CAddTable() > output")
    }


def test_saving(tmp_path, rng):
    model, x = random_graph(1, True), rng.standard_normal((4, 3))
    pylayers.save(model, tmp_path / "graph")
    assert_close(passes(pylayers.load(tmp_path / "graph"), x, x), passes(model, x, x), 0)


def test_dont_cast():
    inner = nn.Linear(3, 2)
    model = nn.Sequential(nn.Linear(3, 3), nn.DontCast(inner, castin=True)).double()
    assert backward_of_ones(model, np.ones(3)).dtype == model.output.dtype == model[0].weight.dtype == np.float64
    assert inner.output.dtype == inner.weight.dtype == np.float32


def residual_graph():
    x = nn.Input()
    return nn.Graph(x, nn.CMulTable().inputs(x, nn.Tanh().inputs(nn.Linear(3, 3).inputs(x))))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Concat(-1).add(nn.Tanh()).add(nn.Linear(8, 1))),
        lambda: nn.Bottle(nn.BatchNormalization(3)),
        lambda: nn.Recurrent().add(nn.RnnCell(3, 2, nn.Tanh())),
        residual_graph,
    ],
)
def test_map_table_equals_clones_that_share(make, rng):
    inner = make()
    names = {name for module in inner.listModules() for name in module.parameterNames}
    twin, x, results = inner.clone(), [rng.standard_normal((n, 4, 3)) for n in (2, 2, 5)], []
    for model in nn.MapTable(inner), nn.ParallelTable(*[twin.clone(*names) for _ in x]):
        pylayers.manual_seed(1)
        gradients = model.getParameters()[1]
        results.append([model.forward(x), model.backward(x, model.output), gradients])
        assert model.getParameters()[1] is gradients
    assert_close(*results, 1e-6)


def test_nan_says_where():
    x, layer = np.ones(2), nn.NaN(nn.Sequential(nn.Linear(2, 2), nn.Abs()), "probe")
    with pytest.raises(ValueError, match=r"NaN\(probe\): NaN found in input"):
        layer.forward(x * np.nan)
    with pytest.raises(ValueError, match="in gradOutput"):
        layer.backward(x, layer.forward(x) * np.nan)
    layer[0][0].bias[0] = np.nan
    with pytest.raises(ValueError, match="in parameters"):
        layer.forward(x)
    with pytest.raises(ValueError, match="in output of Log"):
        nn.NaN(nn.Log()).forward(-x)


def test_printing(capsys):
    model = nn.Profile(nn.PrintSize("here"), 2, "part")
    for _ in range(2):
        backward_of_ones(model, np.ones(3))
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == ["here: input (3,)", "here: gradOutput (3,)", "here: input (3,)"]
    assert [line.split(" for ")[1] for line in lines[3::2]] == ["2 forward passes", "2 backward passes"]
