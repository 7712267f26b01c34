"""The protocol that every layer and container follows."""

from __future__ import annotations

import builtins
import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ..._arguments import Recorded
from ..._hints import about_parameters, about_subclass, foreign_methods
from ..._kernels.arrays import shape_of
from ..._names import is_built_in
from ..._types import Activity, Array
from . import updates as _updates
from .drawing import Wiring, listing, to_dot
from .errors import REFUSALS, name_layer
from .fusion import replaces_fused_pass
from .hierarchy import all_modules, call_on_children, mark_placed, replace_children, visiting
from .node import Node, holds_nodes
from .ownership import CALLED_DIRECTLY, NOTHING
from .parameters import ParameterHolder, as_dtype, dtype_of, parameter_sources, retire
from .quantization import quantized_copy
from .relocation import cast, flatten, share
from .state import assign_state, named_arrays
from .summary import summarize

__all__ = ["Module"]

_NO_INPUT = object()


@foreign_methods("""
    add_module add_weight append buffers children compile count_params cpu cuda device eval fit get_layer get_weights
    layers load_weights named_buffers named_children named_modules named_parameters predict register_buffer
    register_forward_hook register_full_backward_hook register_parameter requires_grad_ reset_parameters save
    save_weights set_weights to trainable zero_grad
""")
class Module(Recorded, ParameterHolder):
    """The base of all layers and containers.

    To write a layer, subclass it and define :meth:`updateOutput` and :meth:`updateGradInput`, which return their
    results, and for a layer with parameters :meth:`accGradParameters`. Layers that it holds in attributes,
    directly or in lists, tuples and dicts, are its children. A module serves one thread at a time.
    """

    #: The attributes that hold parameters. The gradient of ``weight`` is ``gradWeight``, and so on.
    parameterNames: ClassVar[Sequence[str]] = ("weight", "bias")
    #: The attributes that hold other arrays to cast, share and save, such as running statistics.
    bufferNames: ClassVar[Sequence[str]] = ()
    #: The result of the latest :meth:`forward`.
    output: Activity = None
    #: The result of the latest :meth:`backward`. A container drops it once used, unless :attr:`keepGradInput` is set.
    gradInput: Activity = None
    #: Whether :attr:`gradInput` stays when a container has used it.
    keepGradInput = False
    #: False after :meth:`evaluate`.
    train = True
    #: The children that have positions, as those of a container do.
    modules: Sequence[Module] = ()

    weight: Any
    bias: Any
    gradWeight: Any
    gradBias: Any

    _input_shape: Any = None  # of the latest forward
    # Which arrays may be overwritten: see ownership.py.
    _donates = NOTHING
    _runs_children = False  # it is an `Owner`
    _argument_access = CALLED_DIRECTLY
    _owned_buffer: Array | None = None
    # Its part in fused passes: see fusion.py.
    _fusion = 0
    _may_defer = False

    def __init__(self) -> None:
        pass

    def __init_subclass__(cls) -> None:
        cls._is_built_in = is_built_in(cls)
        if not cls._is_built_in:  # nothing is known of which arrays a user's subclass keeps
            cls._donates = NOTHING
        cls._overrides_parameters = cls.parameters is not Module.parameters
        if replaces_fused_pass(cls):
            cls._fusion = 0
        cls._track_parameters()

    def updateOutput(self, input: Activity) -> Activity:
        """Compute and return the output."""
        raise NotImplementedError(f"{type(self).__name__} does not define updateOutput{about_subclass(self)}")

    def updateGradInput(self, input: Activity, gradOutput: Activity) -> Activity:
        """Compute and return the gradient with respect to the input."""
        raise NotImplementedError(f"{type(self).__name__} does not define updateGradInput{about_subclass(self)}")

    def accGradParameters(self, input: Activity, gradOutput: Activity, scale: builtins.float = 1) -> None:
        """Add `scale` times the gradient with respect to the parameters to what is there already."""

    def forward(self, input: Activity) -> Activity:
        """Compute the output, store it in :attr:`output` and return it. Calling the module does the same."""
        try:
            if self._unchecked:
                self._check_parameters()
            output = self.updateOutput(input)
            if output is None:
                raise TypeError("expected updateOutput to return the output, got None")
            self.output, self._input_shape = output, shape_of(input)
        except REFUSALS as error:
            name_layer(error, self)
            raise
        return output

    def __call__(self, input: Activity = _NO_INPUT, *more: Node) -> Activity:
        if type(input) is np.ndarray and not more:
            return self.forward(input)
        if input is _NO_INPUT:
            return self.inputs()
        return self.inputs(input, *more) if more or holds_nodes(input) else self.forward(input)

    def inputs(self, *nodes: Node | Sequence[Node]) -> Node:
        """The node of a :class:`Graph` that applies this module to `nodes`, or with none to an input of the graph.

        Calling the module on nodes does the same, and so do nngraph's ``-module`` and ``nodes - module``.
        """
        return Node(self, nodes)

    def __neg__(self) -> Node:
        return self.inputs()

    def __rsub__(self, nodes: Sequence[Node]) -> Node:
        return self.inputs(nodes)

    def backward(
        self, input: Activity, gradOutput: Activity, scale: builtins.float = 1, *, propagateBack: bool = True
    ) -> Activity:
        """Add to the parameters' gradients, and return the input's, for the latest :meth:`forward`.

        With ``propagateBack=False`` the input's gradient is not computed, and the result is None.
        """
        return self._backward_in_two_passes(input, gradOutput, scale, propagateBack, self._input_shape)

    def _backward_in_two_passes(
        self, input: Activity, gradOutput: Activity, scale: builtins.float, propagateBack: bool, input_shape: Any
    ) -> Activity:
        try:
            if self._is_quantized:
                self._refuse_backward()
            self._check_latest(shape_of(input), input_shape)
            expected, found = shape_of(self.output), shape_of(gradOutput)
            if type(expected) is tuple and found != expected:
                raise ValueError(f"expected gradOutput of shape {expected}, got {found}")
            self.gradInput = gradInput = self.updateGradInput(input, gradOutput) if propagateBack else None
            if not propagateBack and self._trains_children_in_one_pass():
                self.updateGradInput(input, gradOutput)
                self.gradInput = None
            if not self._frozen or self._has_active_children():
                self._accumulate_with_hint(input, gradOutput, scale)
        except REFUSALS as error:
            name_layer(error, self)
            raise
        return gradInput

    def _accumulate_with_hint(self, input: Activity, gradOutput: Activity, scale: builtins.float) -> None:
        try:
            self.accGradParameters(input, gradOutput, scale)
        except (AttributeError, TypeError) as error:
            lacks_gradient = "'NoneType'" in str(error) or "attribute 'grad" in str(error)
            if lacks_gradient and not hasattr(error, "_trail") and "parameterNames" not in str(error):
                error.args = (f"{error}{about_parameters(self)}",)
            raise

    def _trains_children_in_one_pass(self) -> bool:
        """Whether `updateGradInput` must run even if its result is not wanted.

        A user's class without `accGradParameters` may train its children by calling their `backward` there.
        """
        cls = type(self)
        if cls.accGradParameters is not Module.accGradParameters or cls.updateGradInput is Module.updateGradInput:
            return False
        return any(not module._frozen and module._own_parameters() for module in self.listModules()[1:])

    def _check_latest(self, shape: Any, expected: Any) -> None:
        if self._input_shape is None:
            has_own_forward = not type(self).forward.__module__.startswith("pylayers.")
            raise ValueError("backward needs a forward before it" + (about_subclass(self) if has_own_forward else ""))
        if shape != expected:
            raise ValueError(f"expected the input of the latest forward, of shape {expected}, got {shape}")

    def _needs_backward(self) -> bool:
        """Whether backward has any effect besides the input's gradient."""
        return not self._frozen or self.keepGradInput or self._has_active_children()

    def _has_active_children(self) -> bool:
        """Whether a frozen module must still pass `accGradParameters` on."""
        return bool(self.modules) or not all(module._frozen for module in self.listModules())

    def parameters(self) -> tuple[list[Array], list[Array]]:
        """The parameters and their gradients, as two lists. A shared parameter is listed at each use."""
        pairs = self._named_parameters()
        pairs += [
            pair
            for module in parameter_sources(self, self._overrides_parameters)[1:]
            for pair in module._own_parameters()
        ]
        return [weight for weight, _ in pairs], [gradient for _, gradient in pairs]

    def getParameters(self) -> tuple[Array, Array]:
        """All trainable parameters and their gradients as two flat arrays, of which the layers' own become views.

        Shared parameters count once. The same two arrays come back until something moves the parameters (casting,
        sharing, freezing, assigning one, or this method on another part of the model). That makes the old ones
        read-only, so that a loop which still holds them fails instead of training nothing.
        """
        return flatten(self)

    def state_dict(self) -> dict[str, Array]:
        """Copies of the parameters and buffers, under names such as ``"2.0.weight"`` or ``"encoder.fc.weight"``.

        Each step is a child's position, the name that :meth:`setName` gave it, or the attribute that holds it.
        """
        return {name: array.copy() for name, array in named_arrays(self)}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> Self:
        """Copy named arrays into the parameters and buffers, in place.

        Shapes must agree. So must the names, unless `strict` is False. Nothing changes if something is refused.
        """
        assign_state(self, state, strict)
        return self

    def zeroGradParameters(self) -> Self:
        """Set the parameters' gradients to zero."""
        _updates.clear_gradients(self)
        return self

    def updateParameters(self, learningRate: builtins.float) -> Self:
        """Take one step of plain gradient descent."""
        _updates.descend(self, learningRate)
        return self

    def accUpdateGradParameters(self, input: Activity, gradOutput: Activity, learningRate: builtins.float) -> None:
        """Take a step of plain descent along this one gradient. The accumulated gradients stay as they are."""
        with _updates.descending(self, learningRate):
            self.accGradParameters(input, gradOutput, 1)

    def backwardUpdate(self, input: Activity, gradOutput: Activity, learningRate: builtins.float) -> Activity:
        """:meth:`updateGradInput` and :meth:`accUpdateGradParameters` in one pass."""
        with _updates.descending(self, learningRate):
            return self.backward(input, gradOutput)

    def gradParamClip(self, cutoffNorm: builtins.float) -> builtins.float:
        """Scale the gradients down, if need be, to this joint Euclidean norm. Return the norm that they had."""
        return _updates.clip_gradients(self, cutoffNorm)

    def maxParamNorm(self, maxOutNorm: builtins.float | None, maxInNorm: builtins.float | None = None) -> Self:
        """Limit the Euclidean norm of each row, and of each column, of the parameters with two or more dimensions."""
        _updates.limit_norms(self, maxOutNorm, maxInNorm)
        return self

    def reset(self, stdv: builtins.float | None = None) -> Self:
        """Draw new initial parameters, in place; with `stdv`, uniformly with that standard deviation."""
        call_on_children(self, "reset", *([] if stdv is None else [stdv]))
        return self

    def training(self) -> Self:
        """Switch to training mode."""
        self.train = True
        call_on_children(self, "training")
        return self

    def evaluate(self) -> Self:
        """Switch to inference mode: dropout stops, and batch normalisation uses its running statistics."""
        self.train = False
        call_on_children(self, "evaluate")
        return self

    def type(self, type: Any = None) -> Any:
        """Convert to a NumPy type, or a Torch7 one such as ``"torch.FloatTensor"``. Without one, return the type."""
        if type is None:
            return dtype_of(self)
        cast(self.listModules(), as_dtype(type))
        return self

    def float(self) -> Self:
        """Convert the parameters and buffers to float32."""
        return self.type(np.float32)

    def double(self) -> Self:
        """Convert the parameters and buffers to float64."""
        return self.type(np.float64)

    def freeze(self) -> Self:
        """Stop training: the parameters leave :meth:`getParameters` and get no gradient."""
        return self._set_frozen(True)

    def unFreeze(self) -> Self:
        """Undo :meth:`freeze`."""
        return self._set_frozen(False)

    def _set_frozen(self, frozen: bool) -> Self:
        for module in self.listModules():
            if module._frozen != frozen:
                module._frozen = frozen
                retire([module])
        return self

    def clone(self, *shared: str) -> Self:
        """A deep copy, in which the named attributes, such as ``"weight", "bias"``, are shared with this module."""
        twin = copy.deepcopy(self)
        return twin.share(self, *shared) if shared else twin

    def quantize(self, *, exclude: str | Iterable[str] = ()) -> Self:
        """A copy for inference, whose large weights take 8 bits each. See :ref:`quantization`.

        `exclude` names the layers to leave in floating point, with all that is inside them: by the name that
        :meth:`setName` or a file gave, by class, or by path as in :meth:`state_dict`.
        """
        return quantized_copy(self, exclude)

    def share(self, other: Module, *names: str) -> Self:
        """Use the named arrays of `other`, which is built the same way. Sharing a parameter shares its gradient."""
        share(self, other, names)
        return self

    def clearState(self) -> Self:
        """Drop the outputs and gradients of the latest passes."""
        self._forget()
        call_on_children(self, "clearState")
        return self

    def listModules(self) -> list[Module]:
        """This module and all those inside it, each container before its children."""
        return all_modules(self)

    def setName(self, name: str) -> Self:
        """Name the module, for ``container[name]``, :meth:`state_dict`, listings and error messages."""
        if not isinstance(name, str):
            raise TypeError(f"{self._label()}: expected a name that is a string, got {name!r:.60}")
        if not name:
            raise ValueError(f"{self._label()}: expected a name that is not empty")
        self._given_name = str(name)
        return self

    def getName(self) -> str:
        """The name that :meth:`setName` gave, or a model file, or else that of the class."""
        return self._given_name or self._alias or type(self).__name__

    def findModules(self, cls: builtins.type | str) -> list[Module]:
        """The modules of a class, given as the class or by name (``"Linear"`` or ``"nn.Linear"``)."""
        if isinstance(cls, str):
            return [module for module in self.listModules() if type(module).__name__ == cls.removeprefix("nn.")]
        return [module for module in self.listModules() if isinstance(module, cls)]

    def apply(self, callback: Callable[[Module], object]) -> Self:
        """Call `callback` with this module and each one inside it."""
        for module in self.listModules():
            callback(module)
        return self

    def replace(self, callback: Callable[[Module], Module]) -> Module:
        """Put ``callback(module)`` in the place of each module, and return what takes the place of this one.

        A replacement is not searched further, so it may wrap the module that it replaces.
        """
        replacement = callback(self)
        if not isinstance(replacement, Module):
            raise TypeError(f"expected the callback to return a module, got {type(replacement).__name__}")
        if replacement is self and (self.modules or not self._is_built_in):
            with visiting(self) as hierarchy:
                replace_children(self, callback, hierarchy)
        return replacement

    def _set_modules(self, modules: list[Module]) -> None:
        """Flat arrays that now lack parameters, or hold some that are gone, become read-only."""
        changed = {id(module) for module in modules} ^ {id(module) for module in self.modules}
        for module in (*self.modules, *modules):
            if id(module) in changed:
                self._note_change(module)
        for module in modules:
            mark_placed(module)
        self.modules = modules

    def _note_change(self, child: Module) -> None:
        self._input_shape = None
        if self._flat is not None and child.parameters()[0]:
            retire([self])

    def summary(self, input_shape: Any) -> str:
        """A table of the layers, their output shapes, parameters and FLOPs. See :ref:`inspection`.

        `input_shape` includes the batch. It may be a table of shapes, or a real input. The model is left as it is.
        """
        return summarize(self, input_shape)

    def to_dot(self) -> str:
        """A drawing of the model, as text for Graphviz's ``dot``."""
        return to_dot(self)

    def _wiring(self) -> Wiring | None:
        """How a drawing connects the children. None draws them side by side."""
        return None

    def __repr__(self) -> str:
        return listing(self, Module.__repr__)

    def _repr_arguments(self) -> str:
        """What `repr` shows between the brackets."""
        args, kwargs = self._arguments
        shown = [*map(_brief, args), *(f"{name}={_brief(value)}" for name, value in kwargs.items())]
        return "" if self.modules else ", ".join(shown)

    def _label(self) -> str:
        description = self._repr_arguments()
        return type(self).__name__ + (f"({description})" if description or not self.modules else "")


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"<array {value.shape}>"
    return value._label() if isinstance(value, Module) else repr(value)
