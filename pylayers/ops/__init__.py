"""Operators without modules. Each takes ``out=``, and has a :func:`schema` that says how that may share memory."""

from ._activations import *
from ._product import cmul as cmul
from ._product import cmul_gradient as cmul_gradient
from ._schema import Schema, schema, schemas
from ._sum import sum as sum
from ._sum import sum_gradient as sum_gradient

__all__ = ["Schema", "schema", "schemas"]
__all__ += [entry.name for entry in schemas()]
