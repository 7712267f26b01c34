"""Helpers that make batches for :func:`pylayers.fit`: padding, augmentation, and a folder of images."""

from .. import _names
from ._augmentation import *
from ._image_folder import *
from ._sequences import *

__all__ = _names.publish(__name__)
