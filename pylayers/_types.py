"""Type aliases."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape: TypeAlias = tuple[int, ...]
# What passes between layers: anything that np.asarray takes, or a table (a list or tuple) of such values.
Activity: TypeAlias = Any
