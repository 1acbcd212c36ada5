"""`Runs`: one training, or a sweep's members, from the first or a stored step to the end."""

import logging
import os
import signal
import sys
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import numpy as np

from hotloop import sharding
from hotloop.inputs import InputError
from hotloop.loop import Chunk, Loop, NonFiniteError, Status, Timing
from hotloop.loop.schedule import Schedule
from hotloop.loop.streams import is_streamed
from hotloop.run.cluster import from_first
from hotloop.run.job import CONFIG_FILE, Finished, Job, RunFailed, claimed, current_job, save_config
from hotloop.run.loggers import Console, Logger
from hotloop.run.objective import objective_label, objective_of
from hotloop.run.ranking import rank
from hotloop.run.settings import Sweep, TrainingConfig
from hotloop.run.together import Group, Start, run_together
from hotloop.run.training_run import Follower, TrainingRun
from hotloop.run.utilization import Meter

log = logging.getLogger(__name__)


class Runs:
    """Iterating gives those that are still to be finished: usually one, or a sweep's members."""

    def __init__(self, cfg: TrainingConfig, *, data_parallel: bool = True) -> None:
        self._cfg, self._job = cfg, current_job.get()
        self._sweep = bool(cfg.sweep.members)
        self._devices = _choose_devices(cfg, self._sweep, data_parallel)
        self.mesh = None if self._sweep else sharding.mesh_of(self._devices)
        self._leads = jax.process_index() == 0
        self._meter = Meter.of(self._job, self._sweep) if self._leads else Meter(False, None)

        jobs = _member_jobs(self._job, cfg.sweep) if self._sweep else [self._job]
        kind = TrainingRun if self._leads else Follower
        self._all = [kind(job, self._meter, self._devices) for job in jobs]
        finished = from_first(np.array([run.writes and run.is_finished() for run in self._all]))
        self._open = [run for run, done in zip(self._all, finished, strict=True) if not done]
        if not self._open:
            if self._leads and not self._all[0].failure:
                advice = "To extend it, raise steps, or change the rule that ended it."
                log.info("The run in %s is finished. %s", self._job.folder, advice)
            raise Finished(self.objective())

    def __iter__(self) -> Iterator[TrainingRun]:
        return iter(self._open)

    def chunks(
        self, loop: Loop, start_of: Callable[[TrainingRun], Start], source: Any = None
    ) -> Iterator[tuple[TrainingRun, Chunk]]:
        """`loop.run` for each run, from `start_of(run)` or from its checkpoint.

        Checkpoints are saved of the chunks that you log. A signal or a non-finite loss ends it.
        A resume knows its data again by the arrays of `source`, by default the data itself.
        """
        starts = [start_of(run) for run in self]
        if self._sweep and any(is_streamed(start.data) for start in starts):
            raise InputError("a sweep in one program cannot stream its data: use --multirun")
        _require_rates_used(self._open, starts)
        work = [self._restored(run, start, source) for run, start in zip(self, starts, strict=True)]
        with ExitStack() as stack:
            for run in self._open if self._leads else ():
                stack.enter_context(run.recording())
            if self._sweep:
                save_config(self._job)
            signals = stack.enter_context(_interruptible(loop))
            for run in self:
                run.signals, run.donates = signals, loop.settings.donate
            saver = stack.enter_context(self._saving())
            stack.enter_context(self._meter.running())
            yield from (self._together if self._sweep else self._alone)(loop, work, saver)
        self._open = [run for run in self if run.has_ended]

    def objective(self) -> float | None:
        """Of the run, or of a sweep's best member. Call it last: it also ranks a sweep."""
        if self._sweep:
            print(rank(self._job.folder), flush=True)
            log.info("Results are in %s", self._job.folder)
            if received := next((run.signals for run in self._all if run.signals), None):
                sys.exit(128 + received[0])
        if all(run.failure for run in self._all):
            raise RunFailed(f"error: {'every member failed: ' * self._sweep}{self._all[0].failure}")
        return min((r.objective for r in self._all if r.objective is not None), default=None)

    def _restored(
        self, run: TrainingRun, start: Start, source: Any
    ) -> tuple[TrainingRun, Start, int | None]:
        """With the step to go on from, or None if only the results are missing."""
        state, step, status = start.state, 0, Status.RUNNING
        if run.writes:
            state, step, status = run.restore(
                state, _fingerprint(start.data if source is None else source)
            )
        if jax.process_count() > 1:
            step, number = from_first(np.array([step, status])).tolist()
            state, status = from_first(state) if step else state, Status(number)
            if not run.writes:
                run.last = Chunk(step, state, {}, None, {}, status, Timing(0, 0, 0, 0))
        start = start._replace(state=sharding.replicated(state, self.mesh))
        return run, start, step if status is Status.RUNNING else None

    def _alone(self, loop: Loop, work: Any, saver: "_Saver") -> Iterator[tuple[TrainingRun, Chunk]]:
        cfg = self._cfg
        for run, start, step in work:
            if step is None:
                continue
            try:
                for chunk in loop.run(*start, steps=cfg.steps, every=cfg.every, start=step):
                    yield run, chunk
                    saver.save_if_due()
            except NonFiniteError as failure:
                run.failure = failure

    def _together(
        self, loop: Loop, work: Any, saver: "_Saver"
    ) -> Iterator[tuple[TrainingRun, Chunk]]:
        cfg, groups = self._cfg, defaultdict[Any, list[Any]](list)
        for run, start, step in work:  # one group, unless shapes or stored steps differ
            if step is not None:
                groups[step, *map(np.shape, jax.tree.leaves(start))].append((run, start))
        # A CPU is as fast on one member at a time, whose arrays then stay in its caches.
        on_cpu = jax.default_backend() == "cpu"
        vmap = not on_cpu if cfg.sweep.method == "auto" else cfg.sweep.method == "vmap"

        for (step, *_), group in groups.items():
            runs, starts = zip(*group, strict=True)
            if runs[0].signals:
                break
            schedule = Schedule(cfg.steps, cfg.every, step)
            with _progress(cfg) as console:
                for members in run_together(loop, Group(starts, vmap, self._devices), schedule):
                    for index, (chunk, bad_step) in members.items():
                        if chunk.status is Status.NON_FINITE:
                            message = f"{runs[index].folder} is not finite at step {bad_step}"
                            runs[index].failure = NonFiniteError(message, bad_step, None)
                            log.warning("%s. The other members go on.", message)
                        yield runs[index], chunk
                    console.log(chunk.step, _overview(cfg, members.values()), chunk.timing)
                    saver.save_if_due()

    @contextmanager
    def _saving(self) -> Iterator["_Saver"]:
        """Ends with a last save, even if a loader has failed or a peer has died."""
        settings = self._cfg.checkpoint
        saver = _Saver(self._open if self._leads and settings.keep else [], settings.seconds)
        try:
            yield saver
        except KeyboardInterrupt:
            raise
        except BaseException:
            saver.close()
            raise
        saver.close()


class _Saver:
    """Writes checkpoints in a thread. Training never waits for one."""

    def __init__(self, runs: Sequence[TrainingRun], seconds: float) -> None:
        self._runs, self._seconds = runs, seconds
        self._thread = ThreadPoolExecutor(1)
        self._under_way: Future[None] | None = None
        self._due = time.monotonic() + seconds

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due and (not self._under_way or self._under_way.done()):
            self._save()

    def close(self) -> None:
        self._save()
        self._thread.shutdown()

    def _save(self) -> None:
        self._due = time.monotonic() + self._seconds
        for run in self._runs:
            self._under_way = self._thread.submit(run.saving())


@contextmanager
def _interruptible(loop: Loop) -> Iterator[list[int]]:
    """submitit requeues a job on SIGUSR2, in a handler that exits. That one is put off."""
    requeue = signal.getsignal(signal.SIGUSR2)
    with loop.interruptible(signal.SIGTERM, *[signal.SIGUSR2] * callable(requeue)) as received:
        yield received
    if callable(requeue) and signal.SIGUSR2 in received:
        requeue(signal.SIGUSR2, None)


@contextmanager
def _progress(cfg: TrainingConfig) -> Iterator[Logger]:
    console = Console() if isinstance(cfg.logger(), Console) else Logger()
    console.start(cfg.steps)
    try:
        yield console
    finally:
        console.stop()


def _overview(cfg: TrainingConfig, members: Any) -> dict[str, float]:
    scores = [objective_of(cfg.objective, chunk.report) for chunk, _ in members]
    row: dict[str, float] = {"members": len(scores)}
    if cfg.objective and None not in scores:
        row[f"lowest {objective_label(cfg.objective)}"] = min(s or 0.0 for s in scores)
    return row


def _member_jobs(job: Job, sweep: Sweep) -> Iterator[Job]:
    """Each member is a whole run, in a folder of its own, which can also be resumed alone."""
    for number, keys in enumerate(sweep.members):
        folder = job.folder / str(number)
        folder.mkdir(exist_ok=True)
        job.cleanup.enter_context(claimed(folder))
        overrides = [each for each in job.overrides if not each.startswith("sweep")]
        yield job._replace(
            folder=folder,
            config=job.config | keys | {"sweep": Sweep().model_dump()},
            checked=job.checked.model_copy(update=keys),
            overrides=overrides + [f"{key}={value}" for key, value in keys.items()],
            resumed=job.resumed and (folder / CONFIG_FILE).exists(),
            member=True,
        )


def _require_rates_used(runs: Sequence[TrainingRun], starts: Sequence[Start]) -> None:
    """Members share their step, so all that tells them apart has to be in their `Start`."""

    def same(a: Any, b: Any) -> bool:
        return a is b or np.array_equal(sharding.as_numbers(a), sharding.as_numbers(b))

    for run, start in zip(runs[1:], starts[1:], strict=True):
        pairs = zip(jax.tree.leaves(start), jax.tree.leaves(starts[0]), strict=False)
        if run.cfg.rates != runs[0].cfg.rates and all(same(*pair) for pair in pairs):
            raise InputError(
                "this sweep's lr or weight_decay changes nothing: put run.cfg.rates in the "
                "state, and let the step read it there"
            )


def _choose_devices(cfg: TrainingConfig, sweep: bool, data_parallel: bool) -> list[Any]:
    if sweep and os.environ.get("WANDB_SWEEP_ID"):
        raise InputError("a W&B agent expects one run, so its sweep cannot set sweep.* keys")
    if not (sweep or data_parallel) and (cfg.cluster or cfg.devices not in ("auto", "all", 1)):
        raise InputError("this recipe trains on one device; only a sweep of it can use more")
    count = here = jax.local_device_count()
    if isinstance(cfg.devices, int):
        count = cfg.devices
    elif not (sweep or cfg.cluster or (cfg.devices == "all" and data_parallel)):
        count = 1
    if count > here:
        raise InputError(f"devices={count}, but JAX finds {here} here")
    processes = range(jax.process_count())
    return [device for p in processes for device in jax.local_devices(p)[:count]]


def _fingerprint(data: Any) -> int:
    """Of the shapes, and of some rows spread over each array."""
    checksum = 0
    for array in jax.tree.leaves(data):
        rows = array[:: len(array) // 64 + 1] if np.ndim(array) else array
        checksum = zlib.crc32(str(np.shape(array)).encode() + np.asarray(rows).tobytes(), checksum)
    return checksum
