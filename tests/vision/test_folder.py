import itertools
import logging
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from hotloop.inputs import InputError
from hotloop.vision.data import dataset, folder, load_folder
from pictures import classes_by_pixels, fill, pixels_of, sizes

UPRIGHT = np.zeros((16, 16), np.uint8)
UPRIGHT[:8, :8] = 255
UPRIGHT[:8, 8:] = 102


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.fromarray(UPRIGHT)).save(path, **options)
    return path


def fill_alike(root, *folders):
    for name, number in itertools.product(folders, range(5)):
        save(root / name / f"{number}.png")
    return str(root)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(UPRIGHT)), {"exif": exif, "quality": 100}


def transparent_where_white():
    pixels = np.dstack([np.where(UPRIGHT == 255, 0, UPRIGHT)] * 3 + [255 * (UPRIGHT != 255)])
    return Image.fromarray(pixels.astype(np.uint8)), {}


def converted(mode, **options):
    return lambda: (Image.fromarray(UPRIGHT).convert(mode), options)


SAVED_AS = {
    "grey.JPG": converted("L", quality=100),
    "rgb.jpeg": converted("RGB", quality=100),
    "cmyk.jpg": converted("CMYK", quality=100),
    "jpeg named.png": converted("L", format="JPEG", quality=100),
    "palette.png": converted("P"),
    "palette.gif": converted("P"),
    "grey with alpha.PNG": converted("LA"),
    "été.bmp": converted("RGB"),
    "lossless.webp": converted("RGB", lossless=True),
    "rgb.tiff": converted("RGB"),
    "16 bits.png": lambda: (Image.fromarray(UPRIGHT.astype(np.uint16) * 257), {}),
    "rotated.jpg": turned,
    "transparent.png": transparent_where_white,
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_the_same_picture_however_it_was_saved(tmp_path, name):
    image, options = SAVED_AS[name]()
    save(tmp_path / "test" / "b" / name, image, **options)
    test = load_folder(fill_alike(tmp_path, "train/a", "train/b")).test
    assert test.labels.tolist() == [1]
    np.testing.assert_allclose(test.images.astype(int), UPRIGHT[None, ..., None], atol=2)


@pytest.mark.parametrize(("size", "side"), [(None, 64), (12, 12)])
def test_mixed_sizes_and_colours_become_one_shape_by_centre_cropping(tmp_path, size, side):
    wide = Image.new("RGB", (900, 200), "blue")
    wide.paste("red", (300, 0, 600, 200))
    save(tmp_path / "test/a/wide.png", wide)
    data = load_folder(fill(tmp_path, "train/a", "train/b"), size)
    assert data.train.images.shape[1:] == (side, side, 3)
    assert (data.test.images == [255, 0, 0]).all()


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["a", "b"], [6, 2, 2]),
        (["unzipped/a", "unzipped/b"], [6, 2, 2]),
        (["a/monday", "b"], [6, 2, 2]),
        (["train/a", "train/b"], [6, 2, 2]),
        (["train/a", "train/b", "test/a"], [8, 2, 5]),
        (["Train/a", "Train/b", "VAL/A"], [8, 2, 5]),
        (["train/a", "train/b", "validation/a", "test/a", "test/b"], [10, 5, 10]),
        (["train/a", "train/b", "val/a", "test"], [8, 2, 5]),
        (["seg_train/seg_train/a", "seg_train/seg_train/b", "seg_test/seg_test/a"], [8, 2, 5]),
        (["training_set/a", "training_set/b", "test_set/a"], [8, 2, 5]),
        (["trn/a", "trn/b", "dev/a", "holdout/b"], [10, 5, 5]),
        (["train/a", "train/b", "eval/a", "test/a", "test/b"], [10, 5, 10]),
        (["TrainImages/a", "TrainImages/b", "TestImages/a"], [8, 2, 5]),
        (["seg_train/a", "seg_train/b", "seg_test/a", "seg_pred"], [8, 2, 5]),
        (["a/train", "a/test", "b/train", "b/test"], [8, 2, 10]),
    ],
)
def test_layouts(tmp_path, folders, expected):
    data = load_folder(fill(tmp_path, *folders), split="count")
    assert (data.classes, sizes(data)) == (["a", "b"], expected)


@pytest.mark.parametrize("classes", [["bus", "train"], ["bullet_train", "steam_train"]])
def test_train_can_be_a_class(tmp_path, classes):
    assert load_folder(fill(tmp_path, *classes)).classes == classes


@pytest.mark.parametrize("name", ["train_station", "train", "test_tube", "validation desk"])
def test_a_class_that_sounds_like_a_split_may_have_subfolders(tmp_path, name):
    data = load_folder(fill(tmp_path, "beach", "forest", f"{name}/hall", f"{name}/platform"))
    assert (data.classes, sum(sizes(data))) == (["beach", "forest", name], 20)


def test_the_user_can_name_the_splits_or_deny_them(tmp_path):
    path = fill(tmp_path, "old/a", "old/b", "test/a", "test/b")
    named = load_folder(path, valid=0, splits={"train": "test", "test": "old"})
    assert pixels_of(tmp_path / "old/a/0.png") in map(bytes, named.test.images)
    assert load_folder(path, splits="none").classes == ["old", "test"]


def test_a_linked_image_counts_once(tmp_path):
    path = fill(tmp_path / "data", "a/v2", "b")
    fill(tmp_path / "elsewhere", "c")
    links = {"a/latest": "v2", "b/best.png": "0.png", "newest": "b", "c": "../elsewhere/c"}
    for link, target in links.items():
        (tmp_path / "data" / link).symlink_to(target)
    data = load_folder(path)
    assert (data.classes, sum(sizes(data))) == (["a", "b", "c"], 15)


def test_counts_and_duplicates_are_reported(tmp_path, caplog):
    caplog.set_level(logging.INFO, "hotloop")
    path = fill(tmp_path, "train/a", "train/b", "test/a")
    Image.open(tmp_path / "train/a/1.png").save(tmp_path / "test/a/again.bmp")
    shutil.copy(tmp_path / "train/a/2.png", tmp_path / "train/b/stray.png")
    load_folder(path, valid=0)
    assert "2 classes in 11 training, 6 test images: a (5/6), b (6/0)" in caplog.text
    assert "1 of the 6 test images are copies of training or validation images" in caplog.text
    assert "again.bmp is the same as" in caplog.text
    assert "1 images are in two classes" in caplog.text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [
        *(("png", np.uint16, white) for white in (255, 1023, 4095, 65535)),
        *(("tif", np.int32, white) for white in (255, 65535, 2**31 - 1)),
        *(("tif", np.float32, white) for white in (1, 255, 3000)),
    ],
)
def test_every_depth_gives_the_same_picture(tmp_path, suffix, dtype, white, stream):
    for name, brightness in (("train/a", 1), ("train/b", 1), ("test/a", 0.5)):
        values = (UPRIGHT / 255 * white * brightness).astype(dtype)
        save(tmp_path / name / f"0.{suffix}", Image.fromarray(values))
    data = load_folder(str(tmp_path), valid=0, stream=stream)
    np.testing.assert_allclose(np.asarray(data.train.images)[0, ..., 0], UPRIGHT, atol=1)
    np.testing.assert_allclose(np.asarray(data.test.images)[0, ..., 0], UPRIGHT / 2, atol=1)


def test_a_range_that_blanks_images_is_named(tmp_path, caplog):
    for name in ("train/a", "train/b", "test/a"):
        save(tmp_path / name / "0.png", Image.fromarray(UPRIGHT.astype(np.uint16)))
    assert not load_folder(str(tmp_path), range=(0, 65535)).train.images.any()
    assert "3 16-bit images come out blank" in caplog.text


def test_the_cache_notices_folders_that_swap_names(tmp_path):
    load_folder(path := fill(tmp_path, "a", "b", suffix="bmp"))
    for old, new in ("ac", "ba", "cb"):
        (tmp_path / old).rename(tmp_path / new)
    assert classes_by_pixels(load_folder(path))[pixels_of(tmp_path / "a/0.bmp")] == "a"


def test_accents_match_however_they_are_encoded(tmp_path):
    decomposed = unicodedata.normalize("NFD", "thé")
    data = load_folder(fill(tmp_path, "train/café", f"train/{decomposed}", "test/thé"))
    assert (data.classes, set(data.test.labels)) == (["café", "thé"], {1})


def test_clutter_is_ignored_and_other_files_are_reported(tmp_path, caplog):
    path = fill(tmp_path, "a", "b", ".ipynb_checkpoints", "__MACOSX/a")
    for name in (".DS_Store", "a/.DS_Store", "a/._0.png", "b/Thumbs.db", "b/photo.heic"):
        (tmp_path / name).write_text("not an image")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert sum(sizes(load_folder(path))) == 10
    assert "Skipped 1 " in caplog.text
    assert "photo.heic" in caplog.text


@pytest.mark.parametrize("keep", [0, 10, 400])
@pytest.mark.parametrize("name", ["bad.jpg", "bad.png"])
def test_a_corrupt_image_is_named(tmp_path, name, keep):
    noise = np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8)
    file = save(tmp_path / "a" / name, Image.fromarray(noise))
    file.write_bytes(file.read_bytes()[:keep])
    with pytest.raises(InputError, match=f"{name} is corrupt"):
        load_folder(fill(tmp_path, "a", "b"))


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ([], "two classes; found none"),
        (["a"], "at least two classes; found a"),
        (["train", "test"], "needs a folder for each class"),
        (["train_images", "test_images"], "needs a folder for each class inside, or a CSV"),
        (["train/a", "train/b", "test/c"], "has the class 'c'"),
        (["train/a", "train/b", "val/a", "valid/a"], "both val and valid"),
        (["old/a", "old/b", "test/a", "test/b"], "old, test.*classes or splits"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, folders, message):
    with pytest.raises(InputError, match=message):
        load_folder(fill(tmp_path, *folders))


def test_too_much_data_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "MAX_BYTES", 2000)
    with pytest.raises(InputError, match=r"10 images would take.*data\.size"):
        load_folder(fill_alike(tmp_path, "a", "b"))


def test_the_cache_serves_until_a_file_changes_or_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTLOOP_CACHE_DIR", str(tmp_path / "cache"))
    decodings, decode = [], folder.decode_splits
    monkeypatch.setattr(folder, "decode_splits", lambda *a: decodings.append(a) or decode(*a))
    path = fill_alike(tmp_path / "images", "train/a", "train/b", "test/a")

    first, second = load_folder(path), load_folder(path)
    assert len(decodings) == 1
    np.testing.assert_equal(vars(second), vars(first))

    for stored in (tmp_path / "cache/data").iterdir():
        stored.write_bytes(stored.read_bytes()[:500])
    np.testing.assert_equal(vars(load_folder(path)), vars(first))

    save(tmp_path / "images/test/a/0.png", Image.new("L", (16, 16), 9))
    assert (load_folder(path).test.images[0] == 9).all()


def test_an_unwritable_cache_does_not_stop_loading(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("HOTLOOP_CACHE_DIR", str(save(tmp_path / "a-file.png")))
    assert sum(sizes(load_folder(fill(tmp_path / "images", "a", "b")))) == 10
    assert "could not be cached" in caplog.text
