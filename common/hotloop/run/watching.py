"""What goes on around a run's loop: its files, logger, meter, signals and saving thread."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hotloop.inputs import InputError
from hotloop.loop import Loop
from hotloop.run import folder as files
from hotloop.run.keeper import Saver
from hotloop.run.loggers import RunInfo
from hotloop.run.signals import deferring_signals, ending_on_signals
from hotloop.run.utilization import Meter

if TYPE_CHECKING:
    from hotloop.run.recorder import Recorder


@contextmanager
def watching_all(runs: Sequence["Recorder"], loop: Loop, folder: Path) -> Iterator[None]:
    """`Recorder.watching`, for runs that share a program, and so all but their files."""
    first, writers = runs[0], [run for run in runs if run.writes]
    trace_folder = folder / "trace" if first._trace and first.writes else None
    meter = Meter(first._utilization and first.writes, trace_folder, first.labels.member)
    savings = [partial(_saving, run) for run in writers if run._keep]
    saver = Saver(savings, first._seconds)
    first._deferral.close()
    with ExitStack() as stack:
        for run in writers:
            stack.enter_context(_recording(run, loop))
        signals = stack.enter_context(ending_on_signals(loop))
        for run in runs:
            run.signals, run._meter, run._saver = signals, meter, saver
        with saver, meter.running():
            yield
            for run in runs:
                for chunk in run.unlogged.after(run.last.step if hasattr(run, "last") else 0):
                    run.log(chunk)
                run._plots.begin_curves(run._metrics.rows)  # while the last checkpoint is saved
    first._deferral.enter_context(deferring_signals(signals))


@contextmanager
def writing_last(runs: Sequence["Recorder"]) -> Iterator[None]:
    """Finish the runs in this block. None then waits for another's plots to be drawn."""
    writes: list[Callable[[], None]] = []
    for run in runs:
        run._write = writes.append
    try:
        yield
    finally:
        for write in writes:
            write()


def _saving(run: "Recorder") -> Callable[[], None]:
    return run._keeper.saving(run._metrics.rows)


@contextmanager
def _recording(run: "Recorder", loop: Loop) -> Iterator[None]:
    if run.resumed and not run._restored and run._keep:
        raise InputError("a resumed run must call run.restore(state) before its loop")
    if run._init and not run._restored:
        raise InputError("init needs a recipe that calls run.restore(state)")
    if not run.resumed:
        files.require_no_run(run.folder)
    if not isinstance(run.config.get("loop"), dict):
        run.config["loop"] = asdict(loop.settings)
    run._keeper.donated = loop.settings.donate
    files.save_config(run.folder, run.config)
    run._metrics.rewrite()
    info = RunInfo(run.folder, run.config, run.resumed, run.labels)
    run.logger.open(info, run._metrics.rows.copy())
    run.logger.start(run.steps)
    try:
        yield
    finally:
        run.logger.stop()
        if not run._metrics.rows:  # leave the folder free for another try
            (run.folder / files.METRICS_FILE).unlink()
            if not run.resumed:
                (run.folder / files.CONFIG_FILE).unlink()
