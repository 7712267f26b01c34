"""Keeps the pickles of the first release loading. They name the private modules that their classes were in then.

Former modules that are now a family of the same name, such as `_pooling`, need no entry: the family exports their
classes. Nor may the classes of `pylayers.optim`, `Predictor` or `History` leave their modules without an entry here.
"""

import sys
import weakref
from types import ModuleType

from ._core.parameters import strided_view

_FORMER_MODULES = """
    batch_normalization blocks cell cells class_criteria combined_criteria concatenation connection_maps constants
    conv_lstm conversion criterion decorators distances expansion feature_norms full_convolution gradient_layers graph
    indexing joining linear local_convolution local_normalization lookup map_table max_pooling_variants module node
    normalized_sums pair_criteria parameters pointwise_criteria products rectifiers sample_criteria scaling
    separable_convolution shapes slices softmax sparse stochastic_gradient sum_pooling table_arithmetic
    time_distributed weight_norm
"""
_FORMER_PRIVATE_NAMES = {"Partners": weakref.WeakSet, "_view": strided_view}


def register(nn: ModuleType) -> None:
    """Unpickling imports `pylayers.nn` first, and then finds one stand-in under each former name."""
    stand_in = ModuleType(f"{__name__}.stand_in")
    vars(stand_in).update({name: getattr(nn, name) for name in nn.__all__}, **_FORMER_PRIVATE_NAMES)
    sys.modules.update({f"{nn.__name__}._{name}": stand_in for name in _FORMER_MODULES.split()})
