"""Small problems and files that several tests share."""

import csv
import gzip
import json
import re
import struct
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from hotloop.loop import minibatch
from hotloop.run.checkpointing.checkpoints import Checkpoints

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
RECIPE = ROOT / "recipes" / "image_classif.py"

MODES = {
    "manual": {"mode": "manual"},
    "jit": {"mode": "jit"},
    "scan": {"mode": "scan"},
    "whole": {"mode": "scan", "whole": True},
}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=list(MODES))
chunked_modes = pytest.mark.parametrize("mode", ["manual", "jit", "scan"])


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


KEY = jax.random.key(7)
POINTS = np.random.default_rng(0).normal(3, 1, (23, 2)).astype(np.float32)


def recipe_file(name):
    return ROOT / "recipes" / f"{name}.py"


def code_blocks(page, language, start="", end=""):
    """Those between two headings, or from the page's top, or to its end."""
    text = page.read_text()
    first = text.index(f"\n## {start}\n") if start else 0
    last = text.index(f"\n## {end}\n") if end else None
    blocks = re.findall(rf"```{language}\n(.*?)```", text[first:last], re.S)
    assert blocks, page
    return blocks


def noisy_descent(x, batch, key):
    """Depends on the batch, on the key and on the order of the steps."""
    x = x + 0.1 * (batch.mean(0) - x) + 0.1 * jax.random.normal(key, x.shape)
    return x, {"loss": jnp.square(x - 3).sum()}


def four_points(points, key, number):
    return minibatch(points, key, number, 4)


def assert_close(actual, expected, tolerance=1e-5):
    def compare(a, b):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    jax.tree.map(compare, actual, expected)


def idx_bytes(array):
    array = np.asarray(array, np.uint8)
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def labelled_images(count, side=28, channels=()):
    """Noise, with the label (0 to 2) and the row number written into the first two pixels."""
    images = np.random.default_rng(count).integers(0, 256, (count, side, side, *channels), np.uint8)
    labels = np.arange(count) % 3
    images[:, 0, 0].T[...], images[:, 0, 1].T[...] = labels, np.arange(count)
    return images, labels


def write_idx(folder, prefix="", suffix=".gz", test="t10k"):
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", 30), (test, 9)):
        for kind, array in zip(("images-idx3", "labels-idx1"), labelled_images(count), strict=True):
            content = gzip.compress(idx_bytes(array)) if suffix else idx_bytes(array)
            (folder / f"{prefix}{split}-{kind}-ubyte{suffix}").write_bytes(content)
    return folder


def write_photos(folder, count=45, sides=(8,), suffix="png"):
    for row, (image, label) in enumerate(zip(*labelled_images(count, 8, (3,)), strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(image).resize((sides[row % len(sides)], sides[0]))
        image.save(folder / str(label) / f"{row}.{suffix}")
    return folder


def babble(length, seed=0):
    """Words at random, so that no long passage recurs."""
    words = ["a", "an", "the", "red", "old", "fox", "hen", "sees", "meets", "near", "and", "under"]
    return " ".join(np.random.default_rng(seed).choice(words, length))[:length]


def read_result(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads((folder / "result.json").read_text(), parse_constant=refuse)


def read_metrics(folder, without=("tokens_per_s",)):
    """By default without the column that depends on the clock."""
    with (folder / "metrics.csv").open() as file:
        rows = csv.DictReader(file)
        return [{k: float(x) for k, x in row.items() if x and k not in without} for row in rows]


def final_state(folder):
    checkpoints = Checkpoints(folder)
    return checkpoints.read(checkpoints.steps()[0])[0]


def assert_same_run(folder, other):
    np.testing.assert_equal(final_state(folder), final_state(other))
    assert read_metrics(folder) == read_metrics(other)
    assert read_result(folder)["result"] == read_result(other)["result"]


def files_in(folder):
    """By name, but for Hydra's log."""
    files = (f for f in folder.rglob("*") if f.is_file() and f.suffix != ".log")
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}
