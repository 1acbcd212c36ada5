import gzip
from pathlib import Path

import numpy as np
import pytest

from hotloop.inputs import InputError
from hotloop.vision.data import load_idx
from support import idx_bytes, labelled_images, write_idx

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
IMAGES, LABELS = labelled_images(30)


def rename(folder, change):
    for file in list(folder.iterdir()):
        file.rename(folder / change(file.name))


SPELLINGS = {
    "gzipped": write_idx,
    "plain": lambda folder: write_idx(folder, suffix=""),
    "both": lambda folder: write_idx(write_idx(folder), suffix=""),
    "a prefix": lambda folder: write_idx(folder, prefix="my-digits-", test="test"),
    "torchvision": lambda folder: write_idx(folder / "MNIST" / "raw"),
    "upper case": lambda folder: rename(write_idx(folder), str.upper),
    "dotted": lambda folder: rename(write_idx(folder), lambda name: name.replace("-idx", ".idx")),
    "plain, named .gz": lambda folder: rename(write_idx(folder, suffix=""), "{}.gz".format),
    "macOS litter": lambda folder: (write_idx(folder) / "._train-images-idx3-ubyte").touch(),
}


@pytest.mark.parametrize("write", SPELLINGS.values(), ids=list(SPELLINGS))
def test_files_as_people_have_them(tmp_path, write):
    write(tmp_path)
    dataset = load_idx(str(tmp_path), valid=0)
    assert dataset.classes == ["0", "1", "2"]
    np.testing.assert_array_equal(dataset.train.images, IMAGES[..., None])
    np.testing.assert_array_equal(dataset.train.labels, LABELS)
    assert len(dataset.test.labels) == 9


def test_a_test_set_is_held_out_if_there_is_none(tmp_path):
    for file in list(write_idx(tmp_path).glob("t10k*")):
        file.unlink()
    dataset = load_idx(str(tmp_path), split="count")
    assert [len(part.labels) for part in (dataset.train, dataset.valid, dataset.test)] == [21, 3, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "train-images-idx3-ubyte.gz is truncated"),
        (idx_bytes(IMAGES)[:-1], "is truncated"),
        (gzip.compress(idx_bytes(IMAGES))[:-4], "is truncated"),
        (gzip.compress(idx_bytes(IMAGES))[:-8] + bytes(8), "is damaged"),
        (idx_bytes(IMAGES) + b"\n", "longer than its header says"),
        (b"<html>404</html>", "not a 3-dimensional IDX file"),
        (idx_bytes(LABELS), "not a 3-dimensional IDX file"),
        (idx_bytes(IMAGES[:0]), "holds no examples"),
        (idx_bytes(IMAGES[:29]), "29 images, but .* 30 labels"),
        (idx_bytes(IMAGES[:, :20]), r"training images are \(20, 28, 1\)"),
        (b"\0\0\x08\x03" + b"\x7f" * 12, "the limit is 8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (write_idx(tmp_path) / "train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_idx(str(tmp_path))


def test_a_missing_or_ambiguous_file_is_named(tmp_path):
    (write_idx(tmp_path) / "t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(InputError, match="no file like t10k-labels"):
        load_idx(str(tmp_path))
    with pytest.raises(InputError, match="several sets of train images"):
        load_idx(str(write_idx(tmp_path, prefix="other-")))


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_fashion_mnist():
    dataset = load_idx(str(FASHION_MNIST))
    # Neither the hash nor what counts as a copy may ever change.
    assert dataset.train.images.shape == (53_910, 28, 28, 1)
    assert len(load_idx(str(FASHION_MNIST), split="content").valid.labels) == 6088
    assert np.bincount(dataset.test.labels).tolist() == [1000] * 10
