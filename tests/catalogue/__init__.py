"""The table of layers and criteria: each module here lists the CASES of one family."""

import importlib
import pkgutil

from pylayers import nn

BY_FAMILY = {
    found.name: importlib.import_module(f"{__name__}.{found.name}").CASES
    for found in pkgutil.iter_modules(__path__)
    if not found.name.startswith("_")
}
CASES = [case for cases in BY_FAMILY.values() for case in cases]
LAYERS = [case for case in CASES if isinstance(case.make(), nn.Module)]
CRITERIA = [case for case in CASES if isinstance(case.make(), nn.Criterion)]
