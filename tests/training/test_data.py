"""pylayers.data: padding, augmentation and folders of images."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_close

import pylayers
from pylayers import data, nn

IMAGES = np.arange(1, 1 + 300 * 2 * 4 * 5, dtype=np.float32).reshape(300, 2, 4, 5)
IMAGES.flags.writeable = False


def test_padding():
    sequences = [[1, 2, 3], [], np.array([4], np.uint8)]
    for options, want in [
        ({}, [[1, 2, 3], [0, 0, 0], [4, 0, 0]]),
        ({"length": 2}, [[1, 2], [0, 0], [4, 0]]),
        ({"length": 2, "side": "left"}, [[2, 3], [0, 0], [0, 4]]),
    ]:
        padded, mask = data.pad_sequences(iter(sequences), **options)
        assert padded.tolist() == want and padded.dtype.kind == "i" and np.array_equal(mask, padded > 0)
    assert data.pad_sequences(sequences[1:], value=-100)[0].tolist() == [[-100], [4]]
    padded, mask = data.pad_sequences([IMAGES[0, 0], IMAGES[0, 0, :1], []], value=np.nan)
    assert padded.shape == (3, 4, 5) and padded.dtype == np.float32 and np.array_equal(mask, padded[..., 0] > 0)
    assert data.pad_sequences([])[0].shape == (0, 0)


def test_a_crop_is_any_window_and_takes_a_map_along(rng):
    cropped, maps = data.RandomCrop(padding=1, size=(4, 6))((IMAGES, IMAGES[:, 0].astype(int)), rng)
    padded, corners = np.pad(IMAGES, [(0, 0), (0, 0), (1, 1), (1, 1)]), set()
    for whole, part in zip(padded, cropped, strict=True):
        [corner] = [(i, j) for i, j in np.ndindex(3, 2) if np.array_equal(whole[:, i : i + 4, j : j + 6], part)]
        corners.add(corner)
    assert len(corners) == 6
    assert maps.all() and np.array_equal(np.where(cropped[:, 0], maps, 0), cropped[:, 0])
    grey, labels = data.RandomCrop(padding=2, value=-1)((IMAGES[:, 0], np.arange(300)), rng)
    assert grey.shape == (300, 4, 5) and grey.min() == -1 and labels.tolist() == list(range(300))


@pytest.mark.parametrize("value", [-1, 0.5, 300])
def test_a_crop_pads_bytes_with_any_value(value, rng):
    cropped, _ = data.RandomCrop(4, 2, value=value)((np.ones((50, 4, 4), np.uint8), None), rng)
    assert set(cropped.ravel().tolist()) == {1, value}


@pytest.mark.parametrize("transform", [data.RandomCrop(padding=1), data.RandomFlip()])
def test_images_with_their_channels_last_are_refused(transform, rng):
    with pytest.raises(ValueError, match=r"transpose\(0, 3, 1, 2\)"):
        transform((np.ones((2, 8, 8, 3)), None), rng)


@pytest.mark.parametrize("axis", [2, 3])
def test_flips(axis, rng):
    flipped, maps = data.RandomFlip(0.25, vertical=axis == 2)((IMAGES, -IMAGES), rng)
    chosen = (flipped != IMAGES).any((1, 2, 3))
    assert 50 < chosen.sum() < 100 and np.array_equal(maps, -flipped)
    assert np.array_equal(flipped[chosen], np.flip(IMAGES[chosen], axis))


def test_mixup_blends_inputs_and_targets_alike(rng):
    labels = rng.integers(1, 4, (20, 5))
    one_hot = np.moveaxis(np.eye(3)[labels - 1], -1, 1)
    for mixup, batch in [
        (data.Mixup(3, 5), (one_hot[..., 0], labels[:, 0])),
        (data.Mixup(3, 5, zeroBased=True), (one_hot, labels - 1)),
        (data.Mixup(alpha=5), (one_hot, one_hot)),
    ]:
        x, target = mixup(batch, rng)
        assert_close([x, x.sum(1)], [target, np.ones_like(x.sum(1))], 1e-12)
        assert np.array_equal(x.argmax(1), batch[0].argmax(1)) and 0.5 < x.max(1).min() < 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rng: data.pad_sequences(["a text"]), "sequences of numbers"),
        (lambda rng: data.pad_sequences([[1], [[1, 2]]]), "steps of one shape"),
        (lambda rng: data.pad_sequences([[1]], side="pre"), "side"),
        (lambda rng: data.RandomCrop(), "a padding or a size"),
        (lambda rng: data.RandomCrop(size=5)((IMAGES, None), rng), "does not fit"),
        (lambda rng: data.RandomFlip()((IMAGES[0, 0], None), rng), "expected images"),
        (lambda rng: data.Mixup()((IMAGES, np.arange(300)), rng), "number of classes"),
        (lambda rng: data.Mixup(300)((IMAGES, np.arange(300)), rng), "zeroBased"),
    ],
)
def test_refusals(call, message, rng):
    with pytest.raises((TypeError, ValueError), match=message):
        call(rng)


@pytest.fixture
def pictures(tmp_path):
    """Five dark images and five light ones, each of one grey, in several formats and sizes."""
    image = pytest.importorskip("PIL.Image")
    for name, grey in ("dark", 51), ("light", 204):
        (folder := tmp_path / name / "nested").mkdir(parents=True)
        image.new("RGB", (90, 60), (grey,) * 3).save(folder / "a.JPG")
        image.new("L", (3, 9), grey).save(folder / "b.bmp")
        image.new("RGBA", (8, 8), (grey,) * 4).save(folder / "c.png")
        image.new("L", (8, 8), grey).convert("P").save(folder / "d.png", transparency=bytes([9] * 256))
        image.fromarray(np.full((8, 8), 257 * grey, np.uint16)).save(folder / "e.png")
        for stray in "notes.txt", "._a.jpg":
            (folder / stray).write_text("not an image")
    (tmp_path / ".cache").mkdir()
    return tmp_path


def test_a_folder_gives_each_image_once(pictures):
    folder = data.ImageFolder(pictures, (4, 6), 3, mean=[0, 0.2, 0.2], std=[1, 1, 0.5], workers=2)
    images, labels = map(np.concatenate, zip(*folder(0), strict=True))
    assert (folder.classes, len(folder), sorted(labels)) == (["dark", "light"], 4, 5 * [1] + 5 * [2])
    want = np.float32([[0.2, 0, 0], [0.8, 0.6, 1.2]])[labels - 1, :, None, None]
    assert_close(images, np.broadcast_to(want, (10, 3, 4, 6)), 0.01)
    orders = [np.concatenate([labels for _, labels in folder(epoch)]).tolist() for epoch in (0, 1)]
    assert orders[0] == labels.tolist() != orders[1]
    named = data.ImageFolder(pictures, 2, shuffle=False, channels=1, classes=["light", "x", "dark"], zeroBased=True)
    [(images, labels)] = named()
    assert images.shape == (10, 1, 2, 2) and labels.tolist() == 5 * [2] + 5 * [0]


def test_a_folder_decodes_ahead(pictures, monkeypatch):
    folder, third = data.ImageFolder(pictures, 2, 1, shuffle=False), threading.Event()
    monkeypatch.setattr(folder, "_batch", lambda rows: rows[0] == 2 and third.set())
    next(batches := folder(0))
    assert third.wait(20)
    batches.close()


def test_training_on_a_folder_resumes(pictures):
    def trained(**options):
        pylayers.manual_seed(0)
        model, folder = nn.Sequential(nn.Flatten(), nn.Linear(48, 2)), data.ImageFolder(pictures, 4, 3)
        options |= {"batches": folder, "validation": folder, "schedule": pylayers.optim.OneCycle(), "epochs": 2}
        pylayers.fit(model, nn.CrossEntropyCriterion(), transform=data.RandomCrop(padding=1), **options)
        return model.parameters()[0]

    trained(checkpoint=pictures / "run", callbacks=SimpleNamespace(on_step=lambda now: now.step == 5))
    assert_close(trained(checkpoint=pictures / "run"), trained(), 0)


def test_a_bad_folder_or_file_is_named(pictures):
    with pytest.raises(ValueError, match="a subfolder of images for each class"):
        data.ImageFolder(pictures / "dark" / "nested", 4)
    with pytest.raises(ValueError, match=r"not among the classes: \['light'\]"):
        data.ImageFolder(pictures, 4, classes=["dark"])
    (pictures / "dark" / "broken.png").write_bytes(b"\x89PNG")
    with pytest.raises(ValueError, match=r"cannot read the image .*broken\.png"):
        list(data.ImageFolder(pictures, 4)())
