"""The checkpoints/ folder, kept by Orbax's `CheckpointManager`: a folder for each saved step.

In it, state/ is an Orbax checkpoint of arrays by name, and about.json has all else for a resume.
"""

import json
import logging
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax
from numpy.typing import NDArray

from hotloop.files import atomic_write
from hotloop.inputs import InputError
from hotloop.run import migrations
from hotloop.run.checkpointing import paths
from hotloop.run.checkpointing.arrays import Source
from hotloop.run.checkpointing.records import (
    FORMAT,
    ArrayRecord,
    Damaged,
    Metadata,
    checksum_of,
    reading,
)
from hotloop.sharding import is_split

ABOUT_FILE = "about.json"
_TRASH = "trash"  # a checkpoint moves there first, so that a kill leaves no half of one
_LEFTOVERS = _TRASH, "[0-9]*.orbax-checkpoint-tmp*", "[0-9]*.draft*"
_HANDLES = 16  # short of them, Orbax prints tracebacks


class Checkpoint(NamedTuple):
    arrays: Mapping[str, Source]
    about: Metadata


class Checkpoints:
    """Orbax takes half a second to import, so only writing or opening one does that."""

    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder.absolute() / "checkpoints"

    def steps(self) -> list[int]:
        """Newest first. A folder gets its plain name only once it is complete."""
        names = (path.name for path in self.folder.glob("*"))
        return sorted((int(name) for name in names if re.fullmatch("[0-9]+", name)), reverse=True)

    def write(self, arrays: Mapping[str, Any], about: Metadata, keep: int) -> None:
        """Add a step, and then drop all but the `keep` latest and the best.

        If an array is split among processes, all of them must call this. Otherwise the first does.
        """
        _prepare_orbax()
        import orbax.checkpoint as ocp

        from hotloop.run.checkpointing.array_store import Handler

        def seal(folder: Path, records: dict[str, ArrayRecord]) -> None:
            record = about.model_copy(update={"arrays": records}).model_dump()
            with atomic_write(folder / ABOUT_FILE) as file:
                file.write(json.dumps(record | {"checksum": checksum_of(record)}).encode())

        writers = range(jax.process_count() if any(map(is_split, arrays.values())) else 1)
        # With the processes named, Orbax's barriers use no device, and so are safe in a thread.
        together = ocp.options.MultiprocessingOptions(0, set(writers), f"step-{about.step}")
        handlers = ocp.handlers.DefaultCheckpointHandlerRegistry()
        handlers.add("state", ocp.args.PyTreeSave, Handler(seal, together))
        policies = ocp.checkpoint_managers
        kept = [policies.LatestN(keep), policies.CustomSteps([about.best_step])]
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(kept),
            todelete_subdir=_TRASH,
            multiprocessing_options=together,
            enable_async_checkpointing=False,  # `Saver` has the thread
            lightweight_initialize=True,
            save_root_metadata=False,
            create=False,
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        self._sweep_up()
        try:
            with paths.plain_name(self.folder) as folder:
                manager = ocp.CheckpointManager(folder, options=options, handler_registry=handlers)
                with closing(manager):
                    state = Handler.arguments(arrays)
                    manager.save(about.step, args=ocp.args.Composite(state=state), force=True)
        finally:
            self._sweep_up()

    @contextmanager
    def opened(self, step: int) -> Iterator[Checkpoint]:
        """Its arrays can be read in this block. Opening it or reading one may raise `Damaged`."""
        _prepare_orbax()
        from hotloop.run.checkpointing.array_store import open_arrays

        state = self.folder / str(step) / "state"
        with ExitStack() as stack:
            with reading():
                record, checksum = self._record(step)
                arrays: Mapping[str, Source]
                if record["format"] < 3:
                    arrays = _load_unlisted(state, record, checksum)
                    about = _parsed(record, list(arrays))
                else:
                    about, plain = _parsed(record), stack.enter_context(paths.plain_name(state))
                    arrays = open_arrays(plain, about.arrays)
            yield Checkpoint(arrays, about)

    def read(self, step: int) -> tuple[dict[str, NDArray[Any]], Metadata]:
        """All of it, on the host."""
        with self.opened(step) as (arrays, about):
            return {name: array[...] for name, array in arrays.items()}, about

    def latest_about(self) -> Metadata | None:
        """What the newest readable one says of its run, without the arrays."""
        for step in self.steps():
            with suppress(Damaged, InputError, OSError), reading():
                return _parsed(self._record(step)[0])
        return None

    def set_aside(self, step: int) -> Path:
        return (self.folder / str(step)).rename(self.folder / f"damaged-{step}-{time.time_ns()}")

    def _record(self, step: int) -> tuple[dict[str, Any], int | None]:
        path = self.folder / str(step)
        record = json.loads((path / ABOUT_FILE).read_bytes())
        if record["format"] > FORMAT:
            raise InputError(
                f"{path} has format {record['format']}, and this hotloop reads {FORMAT}: upgrade it"
            )
        checksum = record.pop("checksum", None)
        if record["step"] != step or (record["format"] >= 3 and checksum != checksum_of(record)):
            raise Damaged("its checksum is wrong")
        return record, checksum

    def _sweep_up(self) -> None:
        """Remove what pruning, or a failed or killed save, has left."""
        if jax.process_index() == 0:
            for pattern in _LEFTOVERS:
                for path in self.folder.glob(pattern):
                    shutil.rmtree(path, ignore_errors=True)


def _parsed(record: dict[str, Any], names: list[str] | None = None) -> Metadata:
    return Metadata.model_validate(migrations.current_about(record, names or []))


def _load_unlisted(
    state: Path, record: Mapping[str, Any], checksum: int | None
) -> dict[str, NDArray[Any]]:
    """Formats 1 and 2 have one checksum for everything, so they are read whole."""
    from hotloop.run.checkpointing.array_store import load_whole

    is_merged = (state / "manifest.ocdbt").exists()
    with paths.plain_name(state) if is_merged else paths.joined(state) as plain:
        arrays = load_whole(plain)
    found = checksum_of(record)
    for name in sorted(arrays):
        found = zlib.crc32(arrays[name].tobytes(), found)
    if found != checksum:
        raise Damaged("its checksum is wrong")
    return arrays


def _prepare_orbax() -> None:
    with ExitStack() as stack:
        for _ in range(_HANDLES):
            stack.enter_context(Path(os.devnull).open("rb"))
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # it logs each error that it raises
