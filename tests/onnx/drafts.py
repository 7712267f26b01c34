"""Writes small ONNX files from expressions, and runs them in ONNX Runtime.

x = draft.input("x", ["batch", 4])
model = draft.load(x.MatMul(draft.weight(4, 3)).Relu(name="hidden") * 2)
"""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import assert_close, leaves

import pylayers

USUAL_SIZE = 3  # along a free axis


def _infix(kind):
    return lambda a, b: a.draft.node(kind, a, b), lambda a, b: a.draft.node(kind, b, a)


class Tensor:
    """Each operator is a method."""

    __array_ufunc__ = None
    __add__, __radd__ = _infix("Add")
    __sub__, __rsub__ = _infix("Sub")
    __mul__, __rmul__ = _infix("Mul")
    __truediv__, __rtruediv__ = _infix("Div")
    __matmul__, __rmatmul__ = _infix("MatMul")
    __pow__ = _infix("Pow")[0]

    def __init__(self, draft, name):
        self.draft, self.name = draft, name

    def __getattr__(self, kind):
        if not kind[0].isupper():
            raise AttributeError(kind)
        return lambda *others, **attributes: self.draft.node(kind, self, *others, **attributes)

    def size(self, axis):
        """As a vector of one element, computed as PyTorch's files do."""
        return self.Shape().Gather(axis).Unsqueeze([0])

    def reshaped(self, *sizes):
        parts = [size if isinstance(size, Tensor) else [size] for size in sizes]
        return self.Reshape(self.draft.node("Concat", *parts, axis=0))


class Draft:
    """Floats have the type `dtype`. With `in_nodes`, constants are Constant nodes, as in Paddle's files."""

    def __init__(self, folder, opset=17, dtype=np.float32, in_nodes=False):
        self.path, self.opset, self.dtype, self.in_nodes = folder / "model.onnx", opset, dtype, in_nodes
        self.nodes, self.inputs, self.initializers, self.functions = [], [], [], []
        self.rng, self._examples, self._count = np.random.default_rng(0), {}, 0

    def _name(self, stem):
        self._count += 1
        return f"{stem}_{self._count}"

    def input(self, name, shape, dtype=None, high=2):
        """Its examples are normal, or integers below `high`."""
        dtype = np.dtype(dtype or self.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape))
        self._examples[name] = shape, dtype, high
        return Tensor(self, name)

    def example(self, **sizes):
        """A dict of inputs, with these sizes along the free axes."""
        feeds = {}
        for name, (declared, dtype, high) in self._examples.items():
            shape = [size if isinstance(size, int) else sizes.get(size, USUAL_SIZE) for size in declared]
            drawn = self.rng.standard_normal(shape) if dtype.kind == "f" else self.rng.integers(0, high, shape)
            feeds[name] = np.asarray(drawn, dtype)
        return feeds

    def constant(self, value, name=None):
        array, name = np.asarray(value), name or self._name("constant")
        tensor = numpy_helper.from_array(array.astype(self.dtype) if array.dtype == np.float64 else array, name)
        if self.in_nodes:
            self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        else:
            self.initializers.append(tensor)
        return Tensor(self, name)

    def weight(self, *shape, name=None):
        return self.constant(self.rng.standard_normal(shape) / 2, name)

    def node(self, kind, *inputs, name=None, outputs=1, **attributes):
        """The node and its first result both get `name`. An input may be a number, a list or an array."""
        sources = ["" if x is None else (x if isinstance(x, Tensor) else self.constant(x)).name for x in inputs]
        name = name or self._name(kind)
        names = [name, *(f"{name}:{index}" for index in range(1, outputs))]
        self.nodes.append(helper.make_node(kind, sources, names, name, **attributes))
        return Tensor(self, name) if outputs == 1 else [Tensor(self, name) for name in names]

    def branch(self, build):
        """A graph for an If, of the nodes that `build` adds."""
        outer, self.nodes = self.nodes, []
        result = helper.make_empty_tensor_value_info(build().Identity().name)
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self._name("branch"), [], [result])

    def message(self, *outputs):
        declared = [helper.make_empty_tensor_value_info(tensor.name) for tensor in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=self.functions)
        try:
            return onnx.shape_inference.infer_shapes(model)  # which declares the outputs
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return model

    def save(self, *outputs, **options):
        onnx.save(self.message(*outputs), self.path, **options)
        return self.path

    def load(self, *outputs):
        return pylayers.load(self.save(*outputs))

    def check(self, *outputs, tolerance=2e-5, **sizes):
        """The loaded model, once it and its Predictor are seen to agree with ONNX Runtime."""
        model, feeds = self.load(*outputs), self.example(**sizes)
        expected = session_of(self.path).run(None, feeds)
        for run in model.forward, pylayers.Predictor(model):
            results = leaves(run(feeds))
            assert [y.dtype for y in results] == [y.dtype for y in expected]
            assert_close(results, expected, tolerance)
        return model


def session_of(path):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def kinds(model):
    """The classes of its modules, and for a general one the operator."""
    return [f"onnx.{module.opType}" if hasattr(module, "opType") else type(module).__name__ for module in model.modules]


def dense(x, inputs, outputs, name):
    draft = x.draft
    return x.MatMul(draft.weight(inputs, outputs), name=name) + draft.weight(outputs)


def layer_norm(x, width, epsilon=1e-5):
    """As PyTorch wrote it before opset 17."""
    centred = x - x.ReduceMean(axes=[-1])
    normal = centred / ((centred**2.0).ReduceMean(axes=[-1]) + epsilon).Sqrt()
    return normal * x.draft.weight(width) + x.draft.weight(width)


def encoder(draft):
    """A small BERT, spelt out. It gives the scores of 3 classes, by way of the tensors "hidden" and "pooled"."""
    ids = draft.input("ids", ["batch", "length"], np.int64, high=11)
    mask = draft.input("mask", ["batch", "length"], np.int64)
    floats = helper.np_dtype_to_tensor_dtype(np.dtype(draft.dtype))
    places = draft.weight(1, 16, 8, name="places").Slice([0], ids.size(1), [1])
    x = layer_norm(draft.weight(11, 8).Gather(ids, name="words") + places, 8)
    q, k, v = (dense(x, 8, 8, name).reshaped(x.size(0), x.size(1), 2, 4) for name in ("query", "key", "value"))
    scores = q.Transpose(perm=[0, 2, 1, 3]) @ k.Transpose(perm=[0, 2, 3, 1]) / 2.0
    hiding = (1.0 - mask.Unsqueeze([1, 2]).Cast(to=floats)) * -20.0
    mixed = ((scores + hiding).Softmax(axis=-1) @ v.Transpose(perm=[0, 2, 1, 3])).Transpose(perm=[0, 2, 1, 3])
    x = dense(x + mixed.reshaped(x.size(0), x.size(1), 8), 8, 8, "widen")
    hidden = (x * 0.5).Mul((x / 2**0.5).Erf() + 1.0, name="hidden")
    pooled = hidden.Gather(0, axis=1).Tanh(name="pooled")
    return pooled.Gemm(draft.weight(3, 8), draft.weight(3), transB=1, name="scores")


def convnet(draft):
    """It gives the scores of 2 classes, by way of the tensor "pooled"."""
    x = draft.input("image", ["batch", 2, "height", "width"])
    statistics = draft.weight(4), draft.constant([1.0, 2.0, 0.5, 1.5])
    y = x.Conv(draft.weight(4, 2, 3, 3), pads=[1] * 4, name="stem")
    y = y.BatchNormalization(draft.weight(4), draft.weight(4), *statistics, name="norm").Relu()
    y = y + y.Conv(draft.weight(4, 4, 1, 1), draft.weight(4), name="mix")
    pooled = y.GlobalAveragePool().Flatten(name="pooled")
    return pooled.Gemm(draft.weight(2, 4), draft.weight(2), transB=1, name="scores")
