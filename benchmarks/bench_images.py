"""How well copies are told from distinct images, and how long a folder takes to load."""

import argparse
import gzip
import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from harness import ROOT, against, run_parts, show
from hotloop.vision.data.decode import Encoded, fingerprints_of
from hotloop.vision.data.holdout.copies import pictures

COPIED = 1000
# Each gives the side of the copy as a share, and its JPEG quality; None is a PNG.
EDITS = {
    **{f"JPEG {quality}": (1, quality) for quality in (90, 75, 50, 30)},
    **{"twice the size": (2, None), "half": (0.5, None), "half, JPEG 75": (0.5, 75)},
}
LOADING = """
import logging, sys, time
from hotloop.vision.data import load_folder
logging.disable()
for _ in ("cold", "warm"):
    began = time.perf_counter()
    load_folder(sys.argv[1], stream=sys.argv[2] == "True")
    print(time.perf_counter() - began)
"""


def noise(side: int) -> Iterator[Image.Image]:
    generator = np.random.default_rng(side)
    while True:
        yield Image.fromarray(generator.integers(0, 256, (side, side, 3), np.uint8))


def photographs(width: int, height: int) -> Iterator[Image.Image]:
    """Parts of scikit-learn's two, at all scales."""
    generator = np.random.default_rng(width)
    both = list(map(Image.fromarray, load_sample_images().images))
    while True:
        photo = both[generator.integers(2)]
        scale = generator.uniform(0.4, 1) * min(photo.width / width, photo.height / height)
        x, y = generator.uniform(0, [photo.width - scale * width, photo.height - scale * height])
        yield photo.resize((width, height), box=(x, y, x + scale * width, y + scale * height))


def fashion(folder: Path) -> list[Image.Image]:
    if not (file := folder / "train-images-idx3-ubyte.gz").is_file():
        return []
    pixels = np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=16)
    return list(map(Image.fromarray, pixels.reshape(-1, 28, 28)))


def saved(image: Image.Image, share: float = 1, quality: int | None = None) -> Encoded:
    image = image.resize((round(share * image.width), round(share * image.height)))
    options = {"quality": quality} if quality else {"compress_level": 0}
    image.save(file := io.BytesIO(), "JPEG" if quality else "PNG", **options)
    return Encoded("", file.getvalue(), 0)


def copies(args: argparse.Namespace) -> None:
    sets = {
        "Fashion-MNIST": fashion(args.fashion),
        "noise, 32 px": list(islice(noise(32), COPIED)),
        "photographs, 32 px": list(islice(photographs(32, 32), COPIED)),
        "photographs, 333 px": list(islice(photographs(333, 250), COPIED)),
    }
    rows = []
    for name, images in filter(lambda pair: pair[1], sets.items()):
        prints = fingerprints_of(map(saved, images), len(images), None)
        numbers, found = pictures(prints), []
        for edit in EDITS.values():
            edited = fingerprints_of((saved(x, *edit) for x in images[:COPIED]), COPIED, None)
            together = pictures(np.concatenate([edited, prints]))
            found.append(100 * np.mean(together[:COPIED] == together[COPIED : 2 * COPIED]))
        rows.append([name, len(images), int((np.bincount(numbers)[numbers] > 1).sum()), *found])
    headers = ["images", "count", "taken for copies", *EDITS]
    show(f"Percent of {COPIED:,} copies that are found among the whole set", rows, headers)


def loading(args: argparse.Namespace) -> None:
    """In a new process each time, after its imports: with an empty cache, and then a full one."""
    sources: dict[str, tuple[Callable[[], Iterator[Image.Image]], str, int]] = {
        "PNG, 32 px": (lambda: noise(32), "png", 2000),
        "JPEG, 500 px": (lambda: photographs(500, 375), "jpg", 500),
    }
    trees = {"other": args.against, "ours": ROOT} if args.against else {"ours": ROOT}
    rows = []
    for name, (images, suffix, few) in sources.items():
        for count, stream in ((few, False), (10 * few, False), (10 * few, True)):
            with tempfile.TemporaryDirectory() as folder:
                for number, image in enumerate(islice(images(), count)):
                    Path(folder, "ab"[number % 2]).mkdir(exist_ok=True)
                    image.save(Path(folder, "ab"[number % 2], f"{number}.{suffix}"))
                turns = [
                    [_seconds(tree, folder, stream) for tree in trees.values()]
                    for _ in range(args.rounds)
                ]
            row: list[object] = [name + ", streamed" * stream, count]
            for times in np.transpose(turns):
                seconds = dict(zip(trees, times, strict=True))
                row += [np.median(seconds["ours"]), against(seconds, next(iter(trees)))["ours"][0]]
            rows.append(row)
    headers = ["files", "count", "cold s", "against the other", "warm s", "against the other"]
    show("Loading a folder", rows, headers)


def _seconds(tree: Path, folder: str, stream: bool) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"HOTLOOP_CACHE_DIR": cache, "PYTHONPATH": str(tree / "common")}
        command = [sys.executable, "-c", LOADING, folder, str(stream)]
        return list(map(float, subprocess.check_output(command, env=env).split()))


def options(parser: argparse.ArgumentParser) -> None:
    debians = Path("/usr/share/datasets/fashion-mnist")
    parser.add_argument("--fashion", type=Path, default=debians, help="a folder of its IDX files")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="of another version")


if __name__ == "__main__":
    run_parts(__doc__, {"copies": copies, "loading": loading}, 5, options)
