"""The warnings that hotloop logs during a run, gathered for its result.json."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

MOST = 100


class WarningLog(logging.Handler):
    """A warning with `extra={"folder": ...}` concerns only the run in that folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__(logging.WARNING)
        self.folder, self.messages = folder, list[str]()

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "folder", self.folder) == self.folder:
            self.add([record.getMessage()])

    def add(self, messages: Iterable[str]) -> None:
        self.messages = list(dict.fromkeys([*self.messages, *messages]))[:MOST]

    @contextmanager
    def gathering(self) -> Iterator[None]:
        logging.getLogger("hotloop").addHandler(self)
        try:
            yield
        finally:
            logging.getLogger("hotloop").removeHandler(self)
