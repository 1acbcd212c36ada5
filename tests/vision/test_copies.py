"""Copies of a picture, and the images of a group, stay on one side of a split."""

import gzip
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_images

from hotloop.inputs import InputError
from hotloop.vision.data import Examples, load_digits, load_folder
from hotloop.vision.data.holdout import copies, fingerprints
from hotloop.vision.data.holdout.splits import held_out
from pictures import fill, make_dataset, save_noise

FASHION = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")


def noise(count, side=32):
    pixels = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    return list(map(Image.fromarray, pixels))


def photographs(count):
    """Parts of two, with sides that no JPEG's draft divides."""
    generator, both = np.random.default_rng(0), load_sample_images().images
    corners = generator.integers(0, [160, 300], (count, 2))
    parts = (both[n % 2][y : y + 261, x : x + 333] for n, (y, x) in enumerate(corners))
    return list(map(Image.fromarray, parts))


def turned(image, orientation, undone):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return image.transpose(undone), "jpg", {"exif": exif}


def halved(image):
    return image.resize((image.width // 2, image.height // 2))


EDITS = {
    "as BMP": lambda image: (image, "bmp", {}),
    "as JPEG": lambda image: (image, "jpg", {}),
    "as a poor JPEG": lambda image: (image, "jpg", {"quality": 50}),
    "as WebP": lambda image: (image, "webp", {}),
    "halved": lambda image: (halved(image), "png", {}),
    "halved, as JPEG": lambda image: (halved(image), "jpg", {}),
    "squeezed": lambda image: (image.resize((48, 48), Image.Resampling.BILINEAR), "png", {}),
    "turned by EXIF": lambda image: turned(image, 6, Image.Transpose.ROTATE_90),
    "turned back by EXIF": lambda image: turned(image, 8, Image.Transpose.ROTATE_270),
}


def splits_by_stem(data):
    found = {}
    for split, rows in data.holdout.rows.items():
        for row in rows:
            found.setdefault(data.holdout.catalog.names[row].stem.partition("_")[0], set()).add(
                split
            )
    return found


def with_copies(root, images, edit):
    for number, image in enumerate(images):
        (folder := root / "ab"[number % 2]).mkdir(exist_ok=True)
        image.save(folder / f"{number}.png", compress_level=1)
        copy, suffix, options = EDITS[edit](image)
        copy.save(folder / f"{number}_copy.{suffix}", **options)
    return str(root)


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("make", [noise, photographs])
def test_a_copy_stays_with_its_picture_and_no_other(tmp_path, make, edit):
    data = load_folder(with_copies(tmp_path, make(16), edit), size=16)
    assert len(set(data.holdout.catalog.pictures)) == 16
    assert {len(splits) for splits in splits_by_stem(data).values()} == {1}
    assert not data.holdout.left_out.any()


def test_a_tiny_image_is_known_in_any_format_that_keeps_its_pixels(tmp_path):
    path = fill(tmp_path, "a", "b")
    Image.open(tmp_path / "a/0.png").save(tmp_path / "a/again.gif")
    assert len(set(load_folder(path).holdout.catalog.pictures)) == 10


def test_a_streamed_folder_has_the_same_split(tmp_path):
    path = with_copies(tmp_path, photographs(12), "halved, as JPEG")
    assert load_folder(path, stream=True).parts() == load_folder(path).parts()


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 2)), min_size=1, max_size=30))
def test_a_unit_is_never_cut_and_every_class_is_trained(rows):
    units, labels = np.array(rows).T
    keys = np.random.default_rng(len(rows)).integers(0, 2**64, len(rows), np.uint64)
    for method in ("picture", "count"):
        held = held_out(keys, labels, units, method, 0.3, "test", "abc")
        assert not set(units[held]) & set(units[~held])
        assert set(labels[~held]) == set(labels)


def test_groups_with_every_class_need_no_counting(caplog):
    keys = np.random.default_rng(0).integers(0, 2**64, 20, np.uint64).repeat(10)
    labels = np.random.default_rng(0).permuted(np.tile(np.arange(10), (20, 1)), axis=1).ravel()
    assert held_out(keys, labels, keys, "picture", 0.4, "test", "abcdefghij").any()
    assert not caplog.text


def test_pictures_with_many_copies_are_not_likelier_to_be_held_out():
    keys = np.random.default_rng(0).integers(0, 2**64, 10_000, np.uint64)
    units = np.arange(10_000) // 5
    held = held_out(keys, units % 2, units, "picture", 0.2, "test", "ab")
    assert held.mean() == pytest.approx(0.2, abs=0.03)


def test_in_a_tiny_set_no_test_image_is_a_training_copy():
    images = np.array(noise(4)).repeat(3, axis=0)
    data = make_dataset("ab", {"train": Examples(images, np.arange(12) // 6)}, 0)
    assert len(data.test.labels) % 3 == 0
    assert not set(map(bytes, data.test.images)) & set(map(bytes, data.train.images))
    with pytest.raises(InputError, match="those of each class are copies of one picture"):
        make_dataset("ab", {"train": Examples(images[:6], np.arange(6) // 3)}, 0)


def test_an_image_without_a_copy_is_where_its_hash_alone_puts_it(tmp_path):
    path = fill(tmp_path, "a", "b", count=30)
    assert load_folder(path).parts() == load_folder(path, split="content").parts()


def distinct(images):
    return len(set(copies.pictures(fingerprints.of_images(np.asarray(images)))))


def test_the_digits_have_no_copies():
    prints = load_digits().holdout.catalog.prints
    assert len(set(copies.pictures(prints))) == len(prints)


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnists_lookalikes_are_distinct():
    pixels = np.frombuffer(gzip.decompress(FASHION.read_bytes()), np.uint8, offset=16)
    images = pixels.reshape(-1, 28, 28, 1)
    assert distinct(images) > 60_000 - 30

    halves = np.array([halved(Image.fromarray(image[..., 0])) for image in images[:500]])
    prints = np.concatenate([fingerprints.of_images(x) for x in (halves[..., None], images)])
    numbers = copies.pictures(prints)
    assert np.mean(numbers[:500] == numbers[500:1000]) > 0.99
    assert len(set(numbers)) > 60_000 - 30


def test_faint_or_plain_pictures_are_distinct():
    assert distinct(np.arange(50, dtype=np.uint8).reshape(-1, 1, 1, 1) * np.ones((16, 16, 1))) == 50
    assert distinct(np.random.default_rng(0).integers(100, 104, (50, 32, 32, 3))) == 50


def test_a_fixed_cameras_frames_are_not_one_picture():
    frames = np.array(photographs(1)[0].resize((64, 64)))[None].repeat(200, axis=0)
    for frame, (y, x) in zip(frames, np.ndindex(10, 20), strict=True):
        frame[6 * y, 3 * x] = 255 - frame[6 * y, 3 * x] // 4
    assert np.bincount(copies.pictures(fingerprints.of_images(frames))).max() <= 32


def test_a_jpeg_saved_as_png_is_still_a_copy():
    def through_jpeg(image):
        image.save(file := io.BytesIO(), "JPEG")
        return Image.open(file)

    images = noise(20)
    assert distinct([*map(np.asarray, images), *map(np.asarray, map(through_jpeg, images))]) == 20


@pytest.fixture
def patients(tmp_path):
    """Twenty with four images each, and a table that says whose."""
    names = [f"{'ab'[p % 2]}/p{p}_{n}.png" for p in range(20) for n in range(4)]
    rows = (f"{name},{Path(name).stem.partition('_')[0]}\n" for name in names)
    (tmp_path / "patients.csv").write_text("file,Patient\n" + "".join(rows))
    return save_noise(tmp_path, *names)


@pytest.mark.parametrize("split", ["picture", "content", "count"])
@pytest.mark.parametrize("group", ["patient", r"p\d+", r"/(\w+)_\d"])
def test_a_group_stays_on_one_side(patients, group, split, caplog):
    data = load_folder(patients, group=group, split=split)
    assert {len(splits) for splits in splits_by_stem(data).values()} == {1}
    assert len(data.test.labels) >= 4
    assert ("is not used" in caplog.text) == (group != "patient")


def test_a_new_image_of_a_patient_moves_no_patient(patients, tmp_path):
    before = splits_by_stem(load_folder(patients, group=r"p\d+"))
    save_noise(tmp_path, *(f"{'ab'[p % 2]}/p{p}_new.png" for p in range(20)))
    assert splits_by_stem(load_folder(patients, group=r"p\d+")) == before


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ("video", "does not match it as a pattern, and no CSV file has such a column"),
        (r"p1\d", r"p0_0.png does not match.*\(40 images"),
        ("p(", "no column, and no pattern"),
        ("png", "data.group makes 1 groups"),
    ],
)
def test_a_group_that_does_not_fit_is_refused(patients, group, message):
    with pytest.raises(InputError, match=message):
        load_folder(patients, group=group)


def test_a_patient_across_the_users_split_is_left_out(tmp_path, caplog):
    names = "train/a/p1_0", "train/b/p2_0", "test/a/P1_1", "test/a/p3_0", "test/b/p4_0"
    path = save_noise(tmp_path, *(f"{name}.png" for name in names))
    holdout = load_folder(path, valid=0, group=r"(?i)p\d").holdout
    assert holdout.left_out[holdout.rows["test"]].tolist() == [True, False, False]
    assert "1 of the 3 test images share a group" in caplog.text
