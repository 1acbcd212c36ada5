"""The files that one run writes, but for its checkpoints."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hotloop.files import save_json
from hotloop.run import folder as files
from hotloop.run.reporting.metrics import MetricsFile, Row
from hotloop.run.reporting.plots import Plots
from hotloop.run.results import read_result
from hotloop.run.stored import Origin, require_no_way_out, save_config


class Outputs:
    def __init__(self, folder: Path, resumed: bool) -> None:
        self.metrics, self.plots = MetricsFile(folder / files.METRICS_FILE), Plots(folder)
        self._folder, self._resumed = folder, resumed

    def claim(self, stack: ExitStack, *, member: bool) -> None:
        """Take the folder until `stack` closes, unless it holds another run."""
        self._folder.mkdir(parents=True, exist_ok=True)
        if self._resumed:
            require_no_way_out(self._folder)
        if member:
            files.require_idle(self._folder)
        else:
            stack.enter_context(files.claimed(self._folder))
        if not self._resumed:
            files.require_unused(self._folder)
            self.plots.spare_what_is_there()

    def go_back(self, rows: Sequence[Row], *, loses_rows: bool) -> None:
        """To a checkpoint that has these rows. Whatever is then overwritten is kept in earlier/."""
        folder, result = self._folder, self._folder / files.RESULT_FILE
        had_ended = result.exists() and read_result(folder).stopped != "interrupted"
        loses_rows = loses_rows and (folder / files.METRICS_FILE).exists()
        unaccounted = not result.exists() and files.has_strays(folder)
        if had_ended or loses_rows or unaccounted:
            files.copy_to_earlier(folder)
        result.unlink(missing_ok=True)
        self.metrics = MetricsFile(folder / files.METRICS_FILE, rows)

    @contextmanager
    def training(self, config: Mapping[str, Any], recipe: Origin | None) -> Iterator[None]:
        if not self._resumed:
            files.require_no_run(self._folder)
        save_config(self._folder, config, recipe)
        self.metrics.rewrite()
        try:
            yield
        finally:
            if not self.metrics.rows:  # leave the folder free for another try
                (self._folder / files.METRICS_FILE).unlink()
                if not self._resumed:
                    (self._folder / files.CONFIG_FILE).unlink()
                    (self._folder / files.TRAINED_ON_FILE).unlink(missing_ok=True)

    def save_result(self, record: Mapping[str, Any]) -> None:
        save_json(record, self._folder / files.RESULT_FILE)
