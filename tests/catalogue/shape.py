import numpy as np
from support import Case, integers

from pylayers import nn

from ._shared import channels_last, moving, picking

CASES = [
    Case(nn.Identity, [(3,), [(2, 2), (4,)]], lambda m, x: x, returns_view=True),
    Case(
        lambda: nn.View(-1).setNumInputDims(3),
        (2, 3, 4, 5),
        lambda m, x: x.reshape(2, 60),
        empty=(0, 3, 4, 5),
        returns_view=True,
    ),
    Case(lambda: nn.Reshape(5, 4), (3, 4, 5), lambda m, x: x.reshape(3, 5, 4), refuses=((3, 7),), returns_view=True),
    moving(nn.Contiguous, (2, 3, 4), lambda x: x, large=channels_last(5, 20, 31, 33), empty=(0, 3)),
    moving(lambda: nn.Transpose((1, 3), (2, -1)), (2, 3, 4), lambda x: x.transpose(2, 0, 1), refuses=((2, 3),)),
    moving(lambda: nn.Transpose([1, 2]).setNumInputDims(2), (2, 3, 4), lambda x: x.swapaxes(1, 2), empty=(0, 3, 4)),
    picking(lambda: nn.Narrow(2, 2, -2), (3, 7, 2), lambda x: x[:, 1:-1], large=(9, 201, 57), refuses=((3,), (3, 1))),
    picking(
        lambda: nn.Narrow(axis=-1, offset=0, length=2, zeroBased=True),
        (3, 7),
        lambda x: x[:, :2],
        large=(9001, 7),
        empty=(0, 7),
    ),
    picking(lambda: nn.Select(2, -1), (3, 4, 5), lambda x: x[:, -1], large=(301, 2, 257), refuses=((3, 0),)),
    picking(lambda: nn.Select(1, 2), (3,), lambda x: x[1], large=(301, 257)),
    moving(lambda: nn.InferReshape([0, -1, 2]), (2, 3, 4), lambda x: x.reshape(2, 6, 2), refuses=((2, 3), ())),
    moving(nn.Flatten, (2, 3, 4), lambda x: x.reshape(2, 12), empty=(0, 3, 4), refuses=((3,),)),
    moving(lambda: nn.Flatten(axis=-2), (2, 3, 4, 5), lambda x: x.reshape(2, 3, 20)),
    moving(lambda: nn.Collapse(2), (2, 3, 4), lambda x: x.reshape(2, 12), empty=(0, 3, 4)),
    moving(lambda: nn.Squeeze(None, 3), (1, 3, 1, 4), lambda x: x.reshape(1, 3, 4)),
    moving(lambda: nn.Unsqueeze(2, 2), (2, 3, 4), lambda x: x[:, :, None], empty=(0, 3, 4), refuses=((3,),)),
    moving(lambda: nn.Reverse(2), (2, 3, 4), lambda x: x[:, ::-1], empty=(0, 3), refuses=((3,),)),
    moving(lambda: nn.Replicate(3, 2, 2), (2, 4, 5), lambda x: np.stack([x] * 3, 2), large=(3, 201, 157)),
    moving(lambda: nn.ExpandSize([-1, 3, 4]), (2, 1, 4), lambda x: x.repeat(3, 1), refuses=((2, 2, 4), (1, 4))),
    moving(lambda: nn.Tile(2, 3), (2, 3, 4), lambda x: np.tile(x, (3, 1)), large=(301, 257), returns_view=False),
    picking(lambda: nn.Constant([1, 2], 1), (3, 4), lambda x: np.tile([1.0, 2], (3, 1)), returns_view=False),
    moving(lambda: nn.Copy(forceCopy=True), (3, 4), lambda x: x, large=(301, 257), returns_view=False),
    moving(lambda: nn.Convert("chw", "hwc"), (2, 3, 4, 5), lambda x: np.moveaxis(x, 1, -1), refuses=((3, 4),)),
    moving(lambda: nn.Convert("hwb", "bf"), (2, 3, 4), lambda x: x.T.reshape(4, 6)),
    picking(
        lambda: nn.Index(2),
        [(2, 5, 3), integers(1, 5, 8)],
        lambda x: x[0][:, x[1] - 1],
        large=[(1, 90, 257), integers(1, 90, 301)],
        empty=[(0, 5, 3), integers(1, 5, 8)],
        refuses=([(2, 5), integers(0, 0, 2)], [(2, 5), integers(6, 6, 2)], [(2, 5), integers(1, 5, (2, 2))]),
        returns_view=False,
    ),
    picking(
        nn.MaskedSelect,
        [(3, 4, 5), lambda rng: rng.random((3, 4, 5)) < 0.5],
        lambda x: x[0][x[1]],
        large=[(401, 357), integers(0, 1, (401, 357))],
        empty=[(0, 3), integers(0, 1, (0, 3))],
        refuses=([(3, 4), integers(0, 1, 4)],),
        returns_view=False,
    ),
    picking(
        lambda: nn.OneHot(4),
        lambda rng: rng.integers(1, 5, (2, 3)).astype(float),
        lambda x: np.eye(4)[x.astype(int) - 1],
        large=lambda rng: rng.integers(1, 5, (301, 57)).astype(float),
        refuses=(integers(0, 0, 2), (3,)),
        differentiable=False,
    ),
    moving(lambda: nn.Masking(-1), (2, 3, 4), lambda x: x, large=(3, 201, 157), refuses=((3,),), returns_view=False),
]
