"""Arguments that are accepted, but probably not meant as they are taken."""

import inspect

import numpy as np
import pytest
from catalogue import LAYERS

from pylayers import nn
from pylayers._trees import leaves, map_leaves


def constructor_calls():
    """The signature and the arguments of one call for each class in the catalogue."""
    calls = {}
    for case in LAYERS:
        for module in case.make().listModules():
            signature = inspect.signature(type(module).__init__)
            args, kwargs = module._arguments
            calls.setdefault(type(module), (signature, args, kwargs))
    return calls


def construct(cls, signature, args, kwargs, **changes):
    bound = signature.bind_partial(None, *args, **kwargs)
    bound.arguments.update(changes)
    return cls(*bound.args[1:], **bound.kwargs)


def test_a_number_for_a_boolean_option_warns():
    tried = 0
    for cls, (signature, args, kwargs) in constructor_calls().items():
        for name, parameter in signature.parameters.items():
            if parameter.annotation in (bool, "bool", bool | None, "bool | None"):
                with pytest.warns(UserWarning, match=f"expected {name} to be True or False, got 0.0") as caught:
                    construct(cls, signature, args, kwargs, **{name: 0.0})
                assert caught[0].filename == __file__
                tried += 1
    assert tried > 60


@pytest.mark.parametrize("value", [True, False, 0, 1, None, np.True_, np.int64(1)])
def test_the_usual_spellings_of_a_boolean_pass(value):
    assert nn.ReLU(value).inplace is bool(value)


def test_a_dimension_beside_an_axis_is_never_ignored_in_silence():
    tried = 0
    for cls, call in constructor_calls().items():
        parameters = call[0].parameters
        if "axis" not in parameters or "dimension" not in parameters:
            continue
        default = parameters["dimension"].default
        with pytest.raises(ValueError, match="either dimension or axis"):
            construct(cls, *call, dimension=3, axis=1)
        if default is not None:
            with pytest.warns(UserWarning, match=f"dimension={default} is ignored"):
                assert construct(cls, *call, dimension=int(default), axis=1).axis == 1
            tried += 1
    assert tried >= 8


def test_tables_are_walked_together():
    tree, other = [1, (2, {"a": 3, "b": [4]})], [10, [20, {"b": None, "a": 30}]]
    assert leaves(tree) == [1, 2, 3, 4]
    assert leaves(tree, is_leaf=lambda item: isinstance(item, dict)) == [1, 2, {"a": 3, "b": [4]}]
    assert map_leaves(lambda a, b: a + (b or 0), tree, other) == [11, [22, {"a": 33, "b": [4]}]]
    with pytest.raises(ValueError, match="shorter"):
        map_leaves(max, [1, 2], [1])
