"""Helpers that make batches for :func:`pylayers.fit`: padding, augmentation, and a folder of images."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from .. import _hints, _names
from ._augmentation import *
from ._image_folder import *
from ._sequences import *

__all__ = _names.publish(__name__)

if not _TYPE_CHECKING:  # as in `nn` and `optim`

    def __getattr__(name: str) -> object:
        _hints.refuse_name(__name__, name, __all__)
