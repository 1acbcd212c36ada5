"""Jobs that share a TFDS folder take turns at what only one may do."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

log = logging.getLogger(__name__)


@contextmanager
def in_turn(path: Path, work: str) -> Iterator[None]:
    """The system releases the lock at `path` even if its job is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path, mode=0o666)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        log.info("Waiting for another job, which is %s", work)
        lock.acquire()
    except NotImplementedError:
        log.warning(
            "%s cannot be locked: start no second job while this one is %s", path.parent, work
        )
    try:
        yield
    finally:
        lock.release()
