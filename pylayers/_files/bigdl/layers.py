"""Where pickles of the first release look for the classes of `pylayers.bigdl`."""

from ...bigdl import Add, CAdd, CMul, PReLU, SoftMax

__all__ = ["Add", "CAdd", "CMul", "PReLU", "SoftMax"]
