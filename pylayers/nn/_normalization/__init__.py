"""Batch, feature and local normalisation."""

from .batch import *
from .features import *
from .local import *
