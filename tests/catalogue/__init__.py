"""The table of layers and criteria: each module here lists the CASES of one family."""

import importlib
import pkgutil

from pylayers import nn

CASES = [
    case
    for found in pkgutil.iter_modules(__path__)
    for case in importlib.import_module(f"{__name__}.{found.name}").CASES
]
LAYERS = [case for case in CASES if isinstance(case.make(), nn.Module)]
CRITERIA = [case for case in CASES if isinstance(case.make(), nn.Criterion)]
