"""Folders of small images, each unlike every other."""

import os
import zlib

import numpy as np
from PIL import Image

from hotloop.vision.data.dataset import catalog_of, from_catalog


def save_noise(root, *names):
    """A name decides the pixels, wherever `root` is."""
    for name in names:
        (file := root / name).parent.mkdir(parents=True, exist_ok=True)
        generator = np.random.RandomState(zlib.crc32(os.fsencode(name)))
        Image.fromarray(generator.randint(0, 256, (4, 4), np.uint8)).save(file)
    return str(root)


def fill(root, *folders, count=5, suffix="png"):
    return save_noise(root, *(f"{name}/{n}.{suffix}" for name in folders for n in range(count)))


def twins(root, count=30):
    """Each image as PNG and as BMP, and a table of labels with a column of folds."""
    names = [f"{number}.png" for number in range(count)]
    save_noise(root, *names)
    rows = ["file,label,fold"]
    for number, name in enumerate(names):
        Image.open(root / name).save(root / f"{number}.bmp")
        rows += [f"{number}.{suffix},{'ab'[number % 2]},{number % 3}" for suffix in ("png", "bmp")]
    (root / "labels.csv").write_text("\n".join(rows))
    return root


def make_dataset(classes, splits, valid):
    return from_catalog(catalog_of(classes, splits), splits, valid, "picture")


def parts_of(data):
    return [part for part in (data.train, data.valid, data.test) if part]


def sizes(data):
    return [len(part.labels) for part in parts_of(data)]


def classes_by_pixels(data):
    rows = (row for part in parts_of(data) for row in zip(*part, strict=True))
    return {image.tobytes(): data.classes[label] for image, label in rows}


def pixels_of(file):
    return Image.open(file).tobytes()
