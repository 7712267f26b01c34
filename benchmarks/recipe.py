"""A whole training run beside PyTorch's: a ResNet-8 on Fashion-MNIST, from the same weights and by the same recipe.

The recipe is random crops and flips, label smoothing, Nesterov's momentum with a weight decay that spares biases and
norms, a one-cycle schedule, and a moving average of the weights, which is scored on the test images after each epoch.
The time covers all of that. Each library shuffles and augments with its own random numbers.
"""

import argparse
import json
import math
import runpy
import sys
import time
from pathlib import Path
from typing import Any

import networks
import numpy as np
from harness import in_own_process, report

EXAMPLE = Path(__file__).parent.parent / "examples" / "fashion_mnist.py"
WIDTHS = (16, 32, 64)
BATCH, PADDING, SMOOTHING = 128, 2, 0.1
PEAK_RATE, MOMENTUM, WEIGHT_DECAY, AVERAGE_DECAY = 0.2, 0.9, 5e-4, 0.98

Data = tuple[np.ndarray, np.ndarray]


def resnet8(lib: networks.Library) -> Any:
    stem, blocks = networks.normalised(lib, 1, WIDTHS[0]), networks.residual_blocks(lib, WIDTHS, 1)
    return lib.chain(*stem, *blocks, *networks.head(lib, WIDTHS[-1]))


def initialize(parameters: list[np.ndarray], seed: int) -> None:
    """He's uniform weights. Vectors are biases, which start at 0, or the scale of a norm that follows a convolution."""
    rng, follows_convolution = np.random.default_rng(seed), False
    for array in parameters:
        if array.ndim > 1:
            array[...] = rng.uniform(-1, 1, array.shape) * math.sqrt(6 / array[0].size)
        else:
            array[...] = follows_convolution
        follows_convolution = array.ndim == 4


def with_pylayers(training: Data, test: Data, epochs: int, seed: int) -> dict[str, float]:
    import pylayers
    from pylayers import data, nn, optim

    model = resnet8(networks.Pylayers())
    initialize(model.parameters()[0], seed)
    start = time.perf_counter()
    history = pylayers.fit(
        model,
        nn.CrossEntropyCriterion(zeroBased=True, labelSmoothing=SMOOTHING),
        *training,
        method=optim.SGD(PEAK_RATE, momentum=MOMENTUM, nesterov=True, weightDecay=WEIGHT_DECAY),
        decay_biases_and_norms=False,
        schedule=optim.OneCycle(),
        transform=[data.RandomCrop(padding=PADDING), data.RandomFlip()],
        ema=AVERAGE_DECAY,
        epochs=epochs,
        batch_size=BATCH,
        validation=test,
        seed=seed,
        progress=False,
    )
    return {"seconds": time.perf_counter() - start, "accuracy": history["val_accuracy"][-1]}


def with_torch(training: Data, test: Data, epochs: int, seed: int) -> dict[str, float]:
    """At its fastest: channels last, the fused optimiser, and augmentation of whole batches without a DataLoader."""
    import torch
    from torch.nn import functional
    from torch.optim import swa_utils

    def augmented(images: torch.Tensor) -> torch.Tensor:
        count, _, height, width = images.shape
        windows = functional.pad(images, (PADDING,) * 4).unfold(2, height, 1).unfold(3, width, 1)
        tops, lefts = torch.randint(2 * PADDING + 1, (2, count))
        images = windows[torch.arange(count), :, tops, lefts]
        return torch.where(torch.rand(count, 1, 1, 1) < 0.5, images.flip(3), images)

    def update_average(averages: list[torch.Tensor], latest: list[torch.Tensor], count: torch.Tensor) -> None:
        """As in `fit`. With a constant decay the first step's weights would linger, and spoil a short run."""
        decay = 1 - (1 - AVERAGE_DECAY) / (1 - AVERAGE_DECAY ** (int(count) + 1))
        swa_utils.get_ema_multi_avg_fn(decay)(averages, latest, count)

    torch.manual_seed(seed)
    x, labels, test_x, test_labels = map(torch.from_numpy, (*training, *test))
    model = resnet8(networks.PyTorch())
    initialize([parameter.detach().numpy() for parameter in model.parameters()], seed)
    model.to(memory_format=torch.channels_last)
    groups = [
        {"params": [parameter for parameter in model.parameters() if parameter.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [parameter for parameter in model.parameters() if parameter.ndim == 1]},
    ]
    sgd = torch.optim.SGD(groups, PEAK_RATE, MOMENTUM, nesterov=True, fused=True)
    steps = epochs * math.ceil(len(x) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(sgd, PEAK_RATE, steps, cycle_momentum=False)
    average = swa_utils.AveragedModel(model, multi_avg_fn=update_average, use_buffers=True).eval()
    start = time.perf_counter()
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(BATCH):
            sgd.zero_grad()
            functional.cross_entropy(model(augmented(x[rows])), labels[rows], label_smoothing=SMOOTHING).backward()
            sgd.step()
            schedule.step()
            average.update_parameters(model)
        with torch.inference_mode():
            answers = torch.cat([average(images).argmax(1) for images in test_x.split(BATCH)])
    return {"seconds": time.perf_counter() - start, "accuracy": (answers == test_labels).float().mean().item()}


def read(folder: Path, part: str, fraction: float) -> Data:
    images, labels = runpy.run_path(str(EXAMPLE))["read_part"](folder, part)
    count = math.ceil(fraction * len(images))
    return images[:count], labels[:count].astype(np.int64)


LIBRARIES = {"pylayers": with_pylayers, "PyTorch": with_torch}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), help="of IDX files")
    parser.add_argument("--fraction", type=float, default=1, help="of the images to use, for a quick look")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_known_args()[0]
    if options.worker:
        parts = [read(options.folder, part, options.fraction) for part in ("train", "t10k")]
        print(json.dumps(LIBRARIES[options.worker](*parts, options.epochs, options.seed)))
    elif not options.folder.is_dir():
        print(f"\nThe recipe needs Fashion-MNIST in {options.folder} (Debian: apt install dataset-fashion-mnist)")
    else:
        results = {name: in_own_process(*sys.argv[1:], "--worker", name) for name in LIBRARIES}
        seconds = {name: result["seconds"] for name, result in results.items()}
        case = f"ResNet-8, {options.epochs} epochs on {options.fraction:.0%} of Fashion-MNIST"
        report("Image recipe", {case: seconds}, ["PyTorch"])
        print("test accuracy:", ", ".join(f"{name} {result['accuracy']:.2%}" for name, result in results.items()))
