"""Label new images with a model that an image recipe saved. Prints CSV."""

import argparse
import csv
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hotloop.compilation import set_compilation_cache
from hotloop.files import as_text
from hotloop.inputs import InputError
from hotloop.vision import saved
from hotloop.vision.data.decode import decode_as
from hotloop.vision.data.folder import images_below
from hotloop.vision.scores import PIXELS_PER_BATCH

log = logging.getLogger(__name__)


def main(prog: str | None = None) -> None:
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    parser.add_argument("model", help=f"a run's folder, or its {saved.FILE_NAME}")
    parser.add_argument("images", nargs="+", type=Path, help="files, or folders to search")
    parser.add_argument("--top", type=int, default=1, metavar="K", help="labels for each image")
    parser.add_argument("--trust", metavar="CLASS", help="import path of a model of your own")
    args = parser.parse_intermixed_args()
    if args.top < 1:
        parser.error("--top should be at least 1")
    if args.trust:
        sys.path.append(str(Path.cwd()))  # where a thin copy has its model.py
    set_compilation_cache(True)
    try:
        files = _find(args.images)
        unread = _print_labels(saved.load(args.model, args.trust), files, args.top)
    except BrokenPipeError:  # as from `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    if unread:
        sys.exit(f"error: {unread:,} of {len(files):,} images could not be read, and have no row")


def _find(paths: list[Path]) -> list[Path]:
    files: list[Path] = []
    skipped: list[Path] = []
    for path in map(Path.expanduser, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist")
        files += images_below(path, skipped) if path.is_dir() else [path]
    if not files:
        raise InputError(f"there are no images in {', '.join(map(str, paths))}")
    if skipped:
        log.warning("Skipped %d files that are not images, such as %s", len(skipped), skipped[0])
    return files


def _print_labels(classifier: saved.Classifier, files: list[Path], top: int) -> int:
    """Returns the number of files that could not be read."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["file", "label", "probability"])
    unread = len(files)
    for file, probabilities in _probabilities(classifier, files):
        unread -= 1
        for label in np.argsort(-probabilities, kind="stable")[:top]:
            name = classifier.classes[label]
            writer.writerow([as_text(str(file)), as_text(name), f"{probabilities[label]:.4f}"])
    return unread


def _probabilities(
    classifier: saved.Classifier, files: list[Path]
) -> Iterator[tuple[Path, np.ndarray]]:
    model, variables, _, shape = classifier

    @jax.jit
    def predict(variables: Any, images: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):  # a GPU's default, TF32, has three digits
            return jax.nn.softmax(model.apply(variables, images))

    variables = jax.device_put(variables)
    size = int(np.clip(PIXELS_PER_BATCH // (shape[0] * shape[1]), 1, 64))
    for start in range(0, len(files), size):
        batch, read = np.zeros((size, *shape), np.uint8), list[Path]()  # one shape compiles once
        for file in files[start : start + size]:
            try:
                batch[len(read)] = decode_as(file, shape)
                read.append(file)
            except InputError as error:
                log.warning("%s", error)
        yield from zip(read, np.asarray(predict(variables, batch)), strict=False)
