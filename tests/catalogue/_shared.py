"""Inputs and makers of cases that several families use."""

import numpy as np
from support import Case


def channels_last(*shape):
    return lambda rng: np.moveaxis(rng.standard_normal((shape[0], *shape[2:], shape[1])), -1, 1)


IMAGES = {"large": (5, 20, 31, 33), "empty": (0, 3, 7, 8), "refuses": ((7, 8), (2, 3, 0, 8))}
VOLUMES = {"large": (3, 17, 9, 14, 15), "empty": (0, 2, 5, 6, 7), "refuses": ((5, 6, 7),)}
SHAPE, VOLUME = (2, 9, 4, 5), (2, 3, 3, 4, 5)
LAST = IMAGES | {"large": channels_last(5, 20, 31, 33)}
THREE = {"large": (9, 3, 61, 63), "empty": (0, 3, 7, 8), "refuses": ((2, 4, 7, 8), (7, 8))}


def moving(make, input, formula, **options):
    return Case(make, input, lambda m, x: formula(x), **{"returns_view": True, **options})


def picking(make, input, formula, **options):
    return moving(make, input, formula, passes_nan=False, **options)
