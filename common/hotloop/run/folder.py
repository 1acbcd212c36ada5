"""A run's folder: its files' names, its lock, and its config.yaml."""

import itertools
import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import yaml

from hotloop.files import atomic_write, require_absent
from hotloop.inputs import InputError

CONFIG_FILE, METRICS_FILE, RESULT_FILE = "config.yaml", "metrics.csv", "result.json"
BEST, LOCK_FILE = "best", ".lock"
# What the shipped recipes write when they end. A new run refuses a folder that has any of them.
OUTPUTS = (
    *("curves.png", "ranking.csv", "ranking.png"),
    *("model.safetensors", f"{BEST}/model.safetensors", "confusion.png"),
    *("flow.npz", "corner.png"),
    *("free_energies.csv", "differences.csv", "profile.csv", "dropped.csv", "legs.csv"),
    *("free_energy.png", "overlap.png", "convergence.png", "profile.png"),
)
_ELSEWHERE = "choose another folder (hydra.run.dir)"
MAX_CONFIG_BYTES = 2**22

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
    return not holds_a_run(folder) or any((folder / name).exists() for name in OUTPUTS)


def require_no_run(folder: Path) -> None:
    if holds_a_run(folder):
        raise InputError(
            f"{folder} already holds a run; choose another folder (hydra.run.dir), "
            "or continue a training with resume="
        )


def require_unused(folder: Path) -> None:
    require_no_run(folder)
    require_absent(folder, [CONFIG_FILE, *OUTPUTS], _ELSEWHERE)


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


def as_stored(config: Mapping[str, Any]) -> dict[str, Any]:
    """As config.yaml will give it back, with lists for tuples, so that a resume can compare."""
    try:
        return yaml.safe_load(yaml.safe_dump(dict(config), sort_keys=False))
    except yaml.representer.RepresenterError as error:
        value = error.args[-1]
        raise InputError(f"config may hold only plain Python values, not {value!r}") from error


def save_config(folder: Path, config: Mapping[str, Any]) -> None:
    """Hydra's own copy is overwritten even by a run that is then refused the folder."""
    with atomic_write(folder / CONFIG_FILE) as file:
        file.write(yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode())


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG_FILE
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_CONFIG_BYTES >> 20} MiB")
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is damaged: {' '.join(str(error).split())}") from error
    if not isinstance(config, dict) or not {"loop", "steps"} <= set(config):
        raise InputError(f"{path} is damaged, or not the config of a run")
    return config


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """With keys as the command line has them: `model.width`."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat
