"""The habits of other libraries fail as they always did, but with advice that is true."""

import inspect
import pickle
import re

import numpy as np
import pytest
from support import run_python

import pylayers
from pylayers import _hints, data, nn, optim
from pylayers._hints import advice

X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("habit", "error", "hint"),
    [
        (lambda: nn.Conv2d, AttributeError, "use nn.SpatialConvolution("),
        (lambda: nn.Softmax, AttributeError, "use nn.SoftMax"),
        (lambda: nn.MSELoss, AttributeError, "use nn.MSECriterion"),
        (lambda: nn.Sequentail, AttributeError, "use nn.Sequential"),
        (lambda: optim.RMSProp, AttributeError, "use optim.RMSprop"),
        (lambda: pylayers.no_grad, AttributeError, "use forward alone"),
        (lambda: nn.Sequential().eval(), AttributeError, "'Sequential' object has no attribute 'eval'; use evaluate()"),
        (lambda: optim.SGD().zero_grad(), AttributeError, "zeroGradParameters()"),
        (lambda: optim.Adam(lr=0.1), TypeError, "Adam() got an unexpected keyword argument 'lr'; use learningRate="),
        (lambda: optim.AdamW(weight_decay=0.1), TypeError, "use weightDecay="),
        (lambda: optim.Adam(nn.Linear(2, 2).parameters()), TypeError, "step(*model.getParameters())"),
        (lambda: nn.SpatialConvolution(3, 8, kernel_size=3), TypeError, "use kW= and kH="),
        (lambda: nn.SoftMax(dim=1), TypeError, "use axis="),
        (lambda: nn.Linear(2, 2, activation="relu"), TypeError, "as the next layer"),
        (lambda: nn.ELU(colour=1), TypeError, "it takes alpha, inplace"),
        (lambda: pylayers.fit(None, None, lr=0.1), TypeError, "method=optim.Adam(learningRate="),
        (lambda: pylayers.fit(None, None, optimizer=None), TypeError, "use method="),
        (lambda: pylayers.fit(None, None, validation_split=0.2), TypeError, "use validation="),
        (lambda: pylayers.fit(nn.Linear(3, 3), nn.MSECriterion(), iter([(X, X)])), TypeError, "as batches="),
        (lambda: pylayers.History().history, AttributeError, "the history itself"),
        (lambda: optim.OneCycle(max_lr=0.1), TypeError, "OneCycle() got an unexpected keyword argument 'max_lr'; use"),
        (lambda: data.RandomHorizontalFlip, AttributeError, "use data.RandomFlip()"),
        (lambda: data.Mixup(num_classes=3), TypeError, "use classes="),
        (lambda: data.pad_sequences([[1]], maxlen=3), TypeError, "use length="),
    ],
)
def test_a_habit_gets_its_hint(habit, error, hint):
    with pytest.raises(error, match=re.escape(hint)):
        habit()


def test_the_advice_names_only_what_exists():
    modules = {"pylayers": pylayers, "nn": nn, "optim": optim, "data": data}
    for table in *advice.NAMES.values(), *advice.METHODS.values(), advice._INSTEAD_OF_KEYWORDS:
        for module, name in re.findall(r"\b(pylayers|nn|optim|data)\.(\w+)", " ".join(table.values())):
            assert hasattr(modules[module], name), name
    for module, table in advice.NAMES.items():
        assert not [name for name in table if hasattr(modules[module.rpartition(".")[2]], name)]
    classes = [value for module in (nn, optim, data) for value in vars(module).values() if isinstance(value, type)]
    functions = pylayers.fit, data.pad_sequences, *(cls.__init__ for cls in classes)
    ours = {name for function in functions for name in inspect.signature(function).parameters}
    assert set(re.findall(r"\w+", " ".join(advice._KEYWORDS.values()))) <= ours


@pytest.mark.parametrize("item", [nn.Linear(2, 2), optim.SGD()])
def test_a_foreign_method_is_still_missing(item):
    base = nn.Module if isinstance(item, nn.Module) else optim.Optimizer
    names = {name for name, value in vars(base).items() if isinstance(value, _hints._Foreign)}
    assert names == set(advice.METHODS[base.__name__])
    assert not any(hasattr(item, name) or hasattr(type(item), name) or name in dir(item) for name in names)


class Mixin:
    def eval(self):
        return "from the mixin"


class Mixed(nn.Sequential, Mixin):
    def __init__(self, **options):
        super().__init__()
        self.layers = options

    def __getattr__(self, name):
        if name == "device":
            return "found late"
        raise AttributeError(name)


def test_a_user_may_define_the_same_names():
    model = pickle.loads(pickle.dumps(Mixed(lr=1)))
    assert (model.eval(), model.layers, model.device) == ("from the mixin", {"lr": 1}, "found late")
    assert {"eval", "layers"} <= set(dir(model))


@pytest.mark.parametrize("base", [nn.Module, nn.Sequential])
def test_backward_on_a_subclass_with_only_forward(base):
    class Net(base):
        def forward(self, x):
            return x * 2

    for model in Net(), nn.Sequential(nn.Linear(3, 3), Net()):
        with pytest.raises(ValueError, match="no autograd: rename forward to updateOutput and define updateGradInput"):
            model.backward(X, model(X))


def test_a_criterion_with_only_forward():
    class Loss(nn.Criterion):
        def forward(self, x, target):
            return 0.0

    with pytest.raises(NotImplementedError, match="no autograd"):
        Loss().backward(X, X)


class Forgetful(nn.Module):
    def __init__(self, gradient):
        self.gain, self.gradient = np.ones(3, np.float32), gradient

    def updateOutput(self, x):
        return x * self.gain

    def accGradParameters(self, x, dy, scale=1):
        getattr(self, self.gradient)[...] += scale * (x * dy).sum(0)


@pytest.mark.parametrize(("gradient", "error"), [("gradGain", AttributeError), ("gradWeight", TypeError)])
def test_a_gradient_that_parameterNames_would_have_made(gradient, error):
    model = nn.Sequential(Forgetful(gradient))
    with pytest.raises(error, match=re.escape("parameterNames = ('gain',) in Forgetful, and add to gradGain")):
        model.backward(X, model.forward(X), propagateBack=False)


def test_a_parameter_that_would_not_train():
    layer = Forgetful("gradGain")
    layer.gradGain = np.zeros(3, np.float32)
    with pytest.warns(UserWarning, match="gain has a gradient but will not train"):
        layer.getParameters()


def test_the_advice_is_loaded_at_the_first_mistake():
    code = """
        import sys
        from pylayers import nn, optim
        nn.Linear(2, 2, bias=False).clone().getParameters(), optim.SGD(learningRate=1)
        print("pylayers._hints.advice" in sys.modules)
    """
    assert run_python(code) == "False"


def test_saving_under_the_name_of_an_onnx_file_warns(tmp_path):
    with pytest.warns(UserWarning, match="export_onnx writes ONNX"):
        pylayers.save(nn.Tanh(), tmp_path / "model.onnx")


def test_fit_says_that_a_model_is_quantised():
    with pytest.raises(ValueError, match="is quantised; train the model in floats"):
        pylayers.fit(nn.Linear(4, 2).quantize(), nn.MSECriterion(), np.ones((3, 4)), np.ones((3, 2)))
