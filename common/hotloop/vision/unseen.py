"""Which of a data set's images a stored model has been trained on."""

import logging
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from hotloop import sharding
from hotloop.run import model_file
from hotloop.run.checkpointing.checkpoints import Checkpoints
from hotloop.run.stored import run_folder_of
from hotloop.vision import saved
from hotloop.vision.data import Dataset
from hotloop.vision.data.dataset import Holdout
from hotloop.vision.data.holdout import trained_on
from hotloop.vision.data.holdout.catalog import Catalog
from hotloop.vision.data.holdout.reconstruction import Images, trained_among
from hotloop.vision.data.holdout.splits import WORDS
from hotloop.vision.data.holdout.trained_on import TrainedOn

log = logging.getLogger(__name__)


def for_weights(dataset: Dataset, init: Path, resumed: Path | None = None) -> Dataset:
    """The data set of a run that begins with these weights, and scores only what is new to them."""
    holdout = dataset.holdout_or_default()
    if jax.process_index() == 0:  # the others may not see those folders
        holdout = _after(_earlier(dataset, init, resumed), holdout, init)
    flags = sharding.broadcast(np.append(holdout.left_out, holdout.official))
    return replace(dataset, holdout=holdout._replace(left_out=flags[:-1], official=bool(flags[-1])))


def _earlier(dataset: Dataset, init: Path, resumed: Path | None) -> TrainedOn:
    # The run at `init` may be gone by now. A sweep's first member has its record, too.
    copies = [resumed, *([] if init.exists() else [resumed / "0"])] if resumed else []
    if record := next(filter(None, map(trained_on.load, copies)), None):
        return record.earlier
    if not init.exists():  # of which a new run will be told, when it restores
        return TrainedOn(is_whole=not resumed)
    return history_of(init, dataset.holdout_or_default().catalog, dataset.images_at)


def _after(earlier: TrainedOn, holdout: Holdout, init: Path) -> Holdout:
    seen = earlier.among(holdout.catalog)
    for split, rows in holdout.rows.items():
        if split != "train" and (count := seen[rows].sum()):
            message = "The weights of %s were trained on %s of the %s %s images, or on their "
            message += "copies. Those are left out of the score."
            log.warning(message, init, f"{count:,}", f"{len(rows):,}", WORDS[split])
    if not earlier.is_whole:
        log.warning("%s", doubt_of(init))
    # A benchmark's own copies count in its official score, but nothing else that was trained on.
    official = holdout.official and not (seen & ~holdout.left_out)[holdout.rows["test"]].any()
    return holdout._replace(left_out=holdout.left_out | seen, earlier=earlier, official=official)


def history_of(source: Path, catalog: Catalog, images: Images) -> TrainedOn:
    """Of a run, a checkpoint or a saved model. `images` gives the pixels of the catalog's rows."""
    folder = run_folder_of(source)
    file = source if source.is_file() else folder / model_file.FILE
    described = model_file.read_description(file) if file.is_file() else {}
    keys = saved.keys_in(described)
    if record := trained_on.load(folder):
        known = record.earlier.and_then(record.own)
        if keys is None or np.array_equal(keys, known.keys):  # or the file was put here by hand
            return known
    if keys is not None:
        # Without fingerprints, an image is known only as the very file that it was.
        history = TrainedOn(keys, is_whole=bool(np.isin(keys, catalog.keys).all()))
        found = TrainedOn.of(catalog, np.isin(catalog.keys, keys))
        history, classes = history.and_then(found), described.get("classes")
    elif about := Checkpoints(folder).latest_about():
        history = trained_among(catalog, images, about)
        classes = about.parts.get("classes") or described.get("classes")
    else:
        history, classes = TrainedOn(is_whole=False), described.get("classes")
    is_another_task = bool(classes) and set(catalog.classes).isdisjoint(classes or ())
    return history._replace(is_whole=history.is_whole or is_another_task)


def doubt_of(source: Path) -> str:
    return (
        f"{source} has no full record of the images that it was trained on. If some of those are "
        "scored now, in another format or size, the scores are too good."
    )
