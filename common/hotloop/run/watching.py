"""What goes on around a loop, for all the runs that share it: a meter, signals and a saver."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

import jax

from hotloop.loop import Loop
from hotloop.run.checkpointing.saver import Saved, Saver
from hotloop.run.signals import ending_on_signals
from hotloop.run.utilization import Meter


class Wishes(NamedTuple):
    save_seconds: float | None
    utilization: bool
    trace: bool
    member: bool


class Watch(NamedTuple):
    signals: list[int]  # those received
    meter: Meter
    saver: Saver


class Watched(Protocol):
    wishes: Wishes
    watch: Watch

    @property
    def saved(self) -> Saved | None: ...
    def recording(self, loop: Loop) -> ExitStack: ...
    def end_of_training(self) -> None: ...
    def defer_signals(self) -> None: ...


@contextmanager
def watching_all(runs: Sequence[Watched], loop: Loop, folder: Path) -> Iterator[Watch]:
    wishes, writes = runs[0].wishes, jax.process_index() == 0
    trace_folder = folder / "trace" if wishes.trace and writes else None
    meter = Meter(wishes.utilization and writes, trace_folder, wishes.member)
    saver = Saver([run.saved for run in runs if run.saved], wishes.save_seconds)
    with ExitStack() as stack:
        for run in runs:
            stack.enter_context(run.recording(loop))
        watch = Watch(stack.enter_context(ending_on_signals(loop)), meter, saver)
        for run in runs:
            run.watch = watch
        with saver, meter.running():
            yield watch
            for run in runs:
                run.end_of_training()
    runs[0].defer_signals()
