"""A job with `sweep.*` keys: a run for each member, all trained in one program."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from hotloop.inputs import InputError
from hotloop.launch.job import Job
from hotloop.launch.resumable import ResumableConfig
from hotloop.loop import Chunk, Loop
from hotloop.loop.keys import to_numpy
from hotloop.loop.streams import is_streamed
from hotloop.run import Recorder, RunFailed, Start
from hotloop.run.folder import CONFIG_FILE, holds_a_run, save_config
from hotloop.run.watching import watching_all
from hotloop.sweep.ranking import rank
from hotloop.sweep.training import Member, train_together

log = logging.getLogger(__name__)


class Members:
    """Each has a folder of its own, and can also be resumed alone."""

    def __init__(self, job: Job, devices: Sequence[Any]) -> None:
        if os.environ.get("WANDB_SWEEP_ID"):
            raise InputError("a W&B agent expects one run, so its sweep cannot set sweep.* keys")
        self._job = job
        self.configs = {
            each.recorder(each.cfg.logger(), devices, each.cfg.checkpoint): each.cfg
            for each in _member_jobs(job)
        }
        self.unfinished = [run for run in self.configs if not run.finished_earlier()]

    def chunks(
        self, loop: Loop, starts: Sequence[Start], source: Any
    ) -> Iterator[tuple[Recorder, Chunk]]:
        """Of the unfinished members, from `starts` or their checkpoints."""
        job, runs, members = self._job, self.unfinished, []
        require_sweepable([self.configs[run] for run in runs], starts)
        for run, start in zip(runs, starts, strict=True):
            state, step = run.restore(start.state, start.data if source is None else source)
            members.append(Member(run, start._replace(state=state), step))
        try:
            with watching_all(runs, loop, job.folder):
                save_config(job.folder, job.values)
                yield from train_together(loop, members, job.cfg.every, job.cfg.sweep.method)
        finally:
            if not (job.resumed or holds_a_run(job.folder)):  # leave it free for another try
                (job.folder / CONFIG_FILE).unlink(missing_ok=True)

    def conclude(self) -> float | None:
        """Rank them, and give the best one's objective. Exits if the sweep did not end well."""
        runs = list(self.configs)
        print(rank(self._job.folder), flush=True)
        log.info("Results are in %s", self._job.folder)
        if received := [number for run in runs for number in run.signals]:
            sys.exit(128 + received[0])
        if all(run.failure for run in runs):
            raise RunFailed(f"error: every member failed: {runs[0].failure}")
        return min((run.score for run in runs if run.score is not None), default=None)


def require_sweepable(configs: Sequence[ResumableConfig], starts: Sequence[Start]) -> None:
    """Members share their step, so all that tells them apart has to be in their `Start`."""

    def same(a: Any, b: Any) -> bool:
        return a is b or np.array_equal(to_numpy(a), to_numpy(b))

    if any(is_streamed(start.data) for start in starts):
        raise InputError("a sweep in one program cannot stream its data: use --multirun")
    for cfg, start in zip(configs[1:], starts[1:], strict=True):
        varied = [key for key in cfg.swept if getattr(cfg, key) != getattr(configs[0], key)]
        pairs = zip(jax.tree.leaves(start), jax.tree.leaves(starts[0]), strict=False)
        if varied and all(same(*pair) for pair in pairs):
            raise InputError(
                f"this sweep's {varied[0]} changes nothing: put each member's value in the state "
                "that it starts from, and let the step read it there"
            )


def _member_jobs(job: Job) -> Iterator[Job]:
    alone = type(job.cfg.sweep)().model_dump()
    overrides = [each for each in job.overrides if not each.startswith("sweep")]
    for number, keys in enumerate(job.cfg.sweep.members):
        yield job._replace(
            folder=job.folder / str(number),
            values=job.values | keys | {"sweep": alone},
            cfg=job.cfg.model_copy(update=keys),
            overrides=overrides + [f"{key}={value}" for key, value in keys.items()],
            member=True,
        )
