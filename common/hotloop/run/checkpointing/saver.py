"""When checkpoints are written, and whether they can be."""

import logging
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from hotloop import sharding
from hotloop.inputs import InputError, first_line
from hotloop.loop import OutOfMemory, Status, Timing, free_on_device, free_on_host, spelled
from hotloop.run.checkpointing.arrays import size_of
from hotloop.run.checkpointing.checkpointer import LARGE, Checkpointer
from hotloop.run.checkpointing.checkpoints import Checkpoints
from hotloop.run.checkpointing.records import Metadata

LEAST_SECONDS, SHARE = 60, 0.01  # between saves by default, and of the time that they may take
_WITHOUT = "To train without checkpoints, set checkpoint.keep=0"

log = logging.getLogger(__name__)


class Saved(NamedTuple):
    """A run, as a `Saver` sees it."""

    checkpointer: Checkpointer
    saving: Callable[[int], Callable[[], None]]  # for a step


class Saver:
    """Writes the checkpoints of runs that share a program, in a thread."""

    def __init__(self, runs: Sequence[Saved], seconds: float | None) -> None:
        self._runs, self._seconds = runs, seconds
        self._thread = ThreadPoolExecutor(1)
        self._under_way: Future[None] | None = None
        self._began, self._took_s = time.monotonic(), 0.0  # of the latest save
        self._checked, self._size = False, 0
        self._reserve: Any = None

    def require_ready(self, states: Sequence[Any]) -> None:
        """Before training: refuse a run whose states, one for each, could not be saved."""
        if not self._runs or self._checked:
            return
        self._checked = True
        for (checkpointer, _), state in zip(self._runs, states, strict=True):
            checkpointer.require_resumable(state)
        sizes, folder = list(map(size_of, states)), self._runs[0].checkpointer.folder
        self._size = sum(sizes)
        if jax.process_index() == 0:
            _require_disk(folder, sum(sizes))
            _try_saving(folder)
        if split := sharding.has_split(states):
            _require_shared(folder)
        if split or jax.process_index() == 0:
            self._reserve = _reserved(max(sizes))

    def save_if_due(self) -> None:
        is_idle = not self._under_way or self._under_way.done()
        usual_s = max(LEAST_SECONDS, self._took_s / SHARE)
        seconds = usual_s if self._seconds is None else self._seconds
        is_due = is_idle and time.monotonic() >= self._began + seconds
        if self._is_split:
            is_due = bool(sharding.broadcast(np.array(is_due)))
        if is_due and self._runs:
            self._save()
            if self._runs[0].checkpointer.donated:  # the next chunk would use the state up
                self._wait()

    def catch_up(self) -> None:
        """At the next chunk. So far the loop itself has kept the state that is being saved."""
        if self._size > LARGE or self._is_split:
            self._wait()

    def make_room(self) -> None:
        """Where memory is short, a best state that is not the latest is kept only on disk."""
        if self._size <= LARGE or jax.process_count() > 1:
            return
        for checkpointer, saving in self._runs:
            if (step := checkpointer.older_best()) and free_on_device() < 3 * self._size:
                self._wait()
                self._reserve = None
                if step in checkpointer.unsaved():
                    _save_all({step: saving(step)}, checkpointer.folder, split=False)
                checkpointer.release_best()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, *_: object) -> None:
        """Save once more, even if a loader has failed or a peer has died, unless that needs it."""
        if kind is not KeyboardInterrupt and not (kind and self._is_split):
            self._wait()
            self._save()
            self._wait()
        self._thread.shutdown(wait=False)

    @property
    def _is_split(self) -> bool:
        latest = self._runs[0].checkpointer.latest if self._runs else None
        return latest is not None and sharding.has_split(latest.state)

    def _save(self) -> None:
        self._began, self._reserve, split = time.monotonic(), None, self._is_split
        if jax.process_index() > 0 and not split:
            return
        for checkpointer, saving in self._runs:
            steps = checkpointer.unsaved()
            if split:  # the first process decides
                agreed = sharding.broadcast(np.array([*steps, 0, 0][:2]))
                steps = [step for step in agreed.tolist() if step]
            saves = {step: saving(step) for step in steps}
            self._under_way = self._thread.submit(self._timed, saves, checkpointer.folder, split)

    def _timed(self, saves: dict[int, Callable[[], None]], folder: Path, split: bool) -> None:
        _save_all(saves, folder, split)
        self._took_s = time.monotonic() - self._began

    def _wait(self) -> None:
        if self._under_way:
            self._under_way.result()


def _save_all(saves: dict[int, Callable[[], None]], folder: Path, split: bool) -> None:
    for step, save in saves.items():
        try:
            save()
        except Exception as error:  # of many kinds, and none is worth ending a training
            message = (
                f"Checkpoint {step} of {folder} was not saved; the earlier ones are kept: "
                f"{first_line(error)}"
            )
            if split:  # the other processes would wait for this one for ever
                raise OSError(message) from error
            log.warning("%s", message, extra={"folder": folder})
            return


def _require_disk(folder: Path, size: int) -> None:
    needed = size if Checkpoints(folder).steps() else 2 * size  # one goes only when the next is in
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"its checkpoints need {spelled(needed)} in {folder}, and {spelled(free)} is free. "
            f"{_WITHOUT}."
        )


def _try_saving(folder: Path) -> None:
    """This also starts Orbax's threads, so that their memory counts as taken."""
    facts: Any = {"status": Status.RUNNING, "timing": Timing(0, 0, 0, 0), "best_step": None}
    about = Metadata(step=0, report={}, rows=[], config={}, data=None, **facts)
    try:
        (place := folder / "checkpoints").mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="0.draft", dir=place) as trial:
            Checkpoints(Path(trial)).write({"state": np.zeros(2)}, about, keep=1)
    except Exception as error:
        message = f"{folder} cannot take a checkpoint: {first_line(error)}. {_WITHOUT}."
        raise InputError(message) from error


def _require_shared(folder: Path) -> None:
    number = sharding.broadcast(np.array(secrets.randbits(31)))
    sign = folder / "checkpoints" / f"0.draft-{number}"
    if jax.process_index() == 0:
        sign.mkdir()
    sharding.everywhere(True)  # waits for that
    if not sharding.everywhere(sign.exists()):
        raise InputError(
            f"each process saves its own shards of this state, but not all can see {folder}. "
            f"Name one folder on a shared file system. {_WITHOUT}."
        )


def _reserved(size: int) -> Any:
    """Held until the first save, so that a loop that would leave it no room is refused."""
    from hotloop.run.checkpointing.array_store import memory_to_save

    if (needed := memory_to_save(size)) > (free := free_on_host()):
        raise OutOfMemory(
            f"saving a checkpoint needs {spelled(needed)} of memory, and "
            f"{spelled(max(free, 0))} is free"
        )
    return np.ones(needed, np.uint8) if size > LARGE else None
