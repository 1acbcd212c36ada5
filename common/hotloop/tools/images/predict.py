"""Label new images with a model that an image recipe saved, or a pretrained one. Prints CSV."""

import logging
import sys
from pathlib import Path

import numpy as np

from hotloop.compilation import set_compilation_cache
from hotloop.files import csv_bytes, expanded
from hotloop.inputs import InputError
from hotloop.terminal import discard_output, one_message
from hotloop.tools.images.inference import classifier_for, log_probabilities, parser_for, reader
from hotloop.vision import saved
from hotloop.vision.data.walk import images_below

log = logging.getLogger(__name__)


def main(prog: str | None = None) -> None:
    parser = parser_for(prog, __doc__)
    parser.add_argument("images", nargs="+", type=Path, help="files, or folders to search")
    parser.add_argument("--top", type=int, default=1, metavar="K", help="labels for each image")
    args = parser.parse_intermixed_args()
    if args.top < 1:
        parser.error("--top should be at least 1")
    set_compilation_cache(True)
    with one_message():
        files, classifier = _find(args.images), classifier_for(args.model, args.trust)
        try:
            unread = _print_labels(classifier, files, args.top)
        except BrokenPipeError:  # as from `| head`
            return discard_output(sys.stdout)
    if unread:
        sys.exit(f"error: {unread:,} of {len(files):,} images could not be read, and have no row")


def _find(paths: list[Path]) -> list[Path]:
    files: list[Path] = []
    skipped: list[Path] = []
    for path in map(expanded, paths):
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
    unread, rows = len(files), [["file", "label", "probability"]]
    for file, logs in log_probabilities(classifier, files, reader(classifier, files)):
        probabilities = np.exp(logs)
        unread -= 1
        for label in np.argsort(-probabilities, kind="stable")[:top]:
            rows.append([str(file), classifier.classes[label], f"{probabilities[label]:.4f}"])
        print(csv_bytes(rows).decode(), end="")
        rows.clear()
    print(csv_bytes(rows).decode(), end="", flush=True)
    return unread
