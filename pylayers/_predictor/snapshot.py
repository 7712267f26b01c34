"""Copies of a model that hold no gradients, and may share its parameters."""

import copy
from typing import Any

import numpy as np

from .._types import Array
from ..nn import Module
from ..nn._core.description import mentioned_modules
from ..nn._core.layer import untouched_zeros
from ..nn._core.parameters import Pickled


def reachable_modules(root: Module) -> list[Module]:
    """`root`, the modules inside it, and those that any of them refers to."""
    found, waiting = {id(root): root}, [root]
    while waiting:
        module = waiting.pop()
        for other in (*module.modules, *mentioned_modules(module)):
            if id(other) not in found:
                found[id(other)] = other
                waiting.append(other)
    return list(found.values())


def parameters_of(root: Module) -> list[Array]:
    modules = reachable_modules(root)
    codes = [weight.codes for module in modules for weight in module._quantized_parameters().values()]
    return codes + [weight for module in modules for weight, _ in module._named_parameters()]


def copy_for_inference(model: Module, *, share_parameters: bool, memo: dict[Any, Any] | None = None) -> Module:
    """A deep copy whose gradients are all views of one block of zeros, which takes no memory since nothing writes it.

    Copies that are made with one `memo` refer to each other as their originals do.
    """
    memo = {} if memo is None else memo
    pairs = [pair for module in reachable_modules(model) for pair in module._named_parameters()]
    blank = untouched_zeros(max((gradient.nbytes for _, gradient in pairs), default=0), np.dtype(np.uint8))

    def substitute(array: Array, replacement: Array | None) -> None:
        # A deep copy meets a parameter as this one object, for as long as it lives.
        memory = Pickled(array).memory
        memo.setdefault("substituted", []).append(memory)
        memo[id(memory)] = memory if replacement is None else replacement

    for weight, gradient in pairs:
        substitute(gradient, blank[: gradient.nbytes].view(gradient.dtype))
        if share_parameters:
            substitute(weight, None)
    for module in reachable_modules(model) if share_parameters else ():
        memo.update({id(weight): weight for weight in module._quantized_parameters().values()})
    return copy.deepcopy(model, memo)
