"""A run's folder: its files' names, and its lock."""

import itertools
import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from hotloop.files import require_absent
from hotloop.inputs import InputError

CONFIG_FILE, METRICS_FILE, RESULT_FILE = "config.yaml", "metrics.csv", "result.json"
TRAINED_ON_FILE = "trained_on.npz"
BEST, PARTS, LOCK_FILE = "best", "parts", ".lock"
# What the shipped recipes write when they end. A new run refuses a folder that has any of them.
OUTPUTS = (
    *("curves.png", "ranking.csv", "ranking.png"),
    *("model.safetensors", f"{BEST}/model.safetensors", "confusion.png"),
    *("tokenizer.json", "tokenizer_config.json"),
    *("flow.npz", "corner.png", PARTS),
    *("free_energies.csv", "differences.csv", "profile.csv", "dropped.csv", "legs.csv"),
    *("free_energy.png", "overlap.png", "convergence.png", "profile.png"),
)
_ELSEWHERE = "choose another folder (hydra.run.dir)"

log = logging.getLogger(__name__)


@contextmanager
def claimed(folder: Path, wait_s: float = 0) -> Iterator[None]:
    """Keep other processes out. The system releases the lock even if this one is killed."""
    if (path := folder / LOCK_FILE).is_file() and path.stat().st_size:
        require_absent(folder, [LOCK_FILE], _ELSEWHERE)  # ours is empty
    lock = filelock.FileLock(path, is_singleton=True)
    try:
        lock.acquire(timeout=wait_s)
    except filelock.Timeout:
        raise InputError(f"{folder} is in use by a run that is still going") from None
    except NotImplementedError:
        log.warning("%s cannot be locked on this file system: start no second run in it", folder)
    try:
        yield
    finally:
        lock.release()


def require_idle(folder: Path) -> None:
    """A sweep holds one lock for all its members, as a lock each would use up the file handles.

    So a sweep looks at each member's lock, and a member that is resumed alone at its sweep's.
    """
    if (folder / LOCK_FILE).exists():
        with claimed(folder, wait_s=0.5):  # another may be looking too
            pass


def holds_a_run(folder: Path) -> bool:
    signs = [METRICS_FILE, RESULT_FILE, "checkpoints/[0-9]*"]
    if (folder / CONFIG_FILE).exists():
        signs.append(f"[0-9]*/{METRICS_FILE}")  # of a sweep's members
    return any(any(folder.glob(sign)) for sign in signs)


def has_strays(folder: Path) -> bool:
    """Of a folder without a result: files that a run would replace, and may not have written."""
    return not holds_a_run(folder) or any((folder / name).is_file() for name in OUTPUTS)


def require_no_run(folder: Path) -> None:
    if holds_a_run(folder):
        raise InputError(
            f"{folder} already holds a run; choose another folder (hydra.run.dir), "
            "or continue a training with resume="
        )


def require_unused(folder: Path) -> None:
    require_no_run(folder)
    require_absent(folder, [CONFIG_FILE, TRAINED_ON_FILE, *OUTPUTS], _ELSEWHERE)


def copy_to_earlier(folder: Path) -> None:
    """Keep the files that a run is about to overwrite, in earlier/N."""
    places = (folder / "earlier" / str(n) for n in itertools.count(1))
    place = next(place for place in places if not place.exists())
    place.mkdir(parents=True)
    for file in folder.glob("[!.]*"):
        if file.is_file():
            shutil.copy2(file, place)
        elif file.name == BEST:
            shutil.copytree(file, place / BEST)
    log.info("A copy of the files so far is in %s", place)


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """With keys as the command line has them: `model.width`."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat
