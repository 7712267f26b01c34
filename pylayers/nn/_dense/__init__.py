"""Linear maps, embeddings, learned scales, products and distances."""

from .blocks import *
from .distances import *
from .linear import *
from .lookup import *
from .products import *
from .scaling import *
from .sparse import *
from .weight_norm import *
