"""A job with `sweep.*` keys: a run for each member, all trained together."""

import logging
import math
import os
import sys
from collections.abc import Generator, Hashable, Sequence
from dataclasses import replace
from typing import Any

from hotloop.inputs import InputError
from hotloop.launch.builds import Builds, MemberConfigs
from hotloop.launch.job import Job
from hotloop.launch.objectives import require_objective, scalars_of
from hotloop.launch.sweep_keys import Sweep
from hotloop.loop import Chunk
from hotloop.run import Recorder, RunFailed
from hotloop.run.folder import CONFIG_FILE, RESULT_FILE, holds_a_run, save_config
from hotloop.run.objective import metric_of
from hotloop.run.results import read_result
from hotloop.run.watching import watching_all
from hotloop.sweep.halving import Cut, Standing, cuts_for
from hotloop.sweep.ranking import rank
from hotloop.sweep.search import Setting
from hotloop.sweep.training import Member, train_together

log = logging.getLogger(__name__)


class Members:
    """Each has a folder of its own, and can also be resumed alone."""

    def __init__(self, job: Job, devices: Sequence[Any]) -> None:
        if os.environ.get("WANDB_SWEEP_ID"):
            raise InputError("a W&B agent expects one run, so its sweep cannot set sweep.* keys")
        self._job, self.configs = job, MemberConfigs(job.cfg, job.values)
        self._cuts = self._planned_cuts()
        self.settings: dict[Recorder, Setting] = {}
        for number, setting in enumerate(self.configs.settings):
            own = self._job_of(number, setting)
            self.settings[own.recorder(own.cfg.logger(), devices, own.cfg.checkpoint)] = setting
        self._dropped = set(filter(_was_dropped, self.settings))
        self.unfinished = [
            run for run in self.settings if not (run in self._dropped or run.finished_earlier())
        ]

    def chunks(self, builds: Builds) -> Generator[tuple[Recorder, Chunk], None, None]:
        """Of the unfinished members, from their starts or their checkpoints."""
        job, runs, members = self._job, self.unfinished, []
        built = [builds.of(self.settings[run]) for run in runs]
        self._check_objective(scalars_of(*built[0]))
        if not job.resumed:
            builds.require_effects()
        for run, (task, start, schedule) in zip(runs, built, strict=True):
            with task.scope():
                source = start.data if task.source is None else task.source
                state, step = run.restore(start.state, source)
            start, schedule = start._replace(state=state), replace(schedule, start=step)
            members.append(Member(run, self._rival(self.settings[run]), task.loop, start, schedule))
        finished = [self._standing(run) for run in self.settings if run not in runs]
        first, method = built[0].task, job.cfg.sweep.method
        try:
            with first.scope(), watching_all(runs, first.loop, job.folder):
                save_config(job.folder, job.values)
                yield from train_together(first.loop, members, method, self._cuts, finished)
        finally:
            if not (job.resumed or holds_a_run(job.folder)):  # leave it free for another try
                (job.folder / CONFIG_FILE).unlink(missing_ok=True)

    def conclude(self) -> float | None:
        """Rank them, and give the best one's objective. Exits if the sweep did not end well."""
        runs = list(self.settings)
        print(rank(self._job.folder), flush=True)
        log.info("Results are in %s", self._job.folder)
        if received := [number for run in runs for number in run.signals]:
            sys.exit(128 + received[0])
        if all(run.failure for run in runs):
            raise RunFailed(f"error: every member failed: {runs[0].failure}")
        scores = (run.score for run in runs if not (self._cuts and _was_dropped(run)))
        return min((score for score in scores if score is not None), default=None)

    def _job_of(self, number: int, setting: Setting) -> Job:
        job = self._job
        alone = Sweep().model_dump(exclude={"links"}) | dict.fromkeys(job.cfg.swept)
        overrides = [each for each in job.overrides if not each.startswith("sweep")]
        return job._replace(
            folder=job.folder / str(number),
            values=self.configs.values_of(setting) | {"sweep": alone},
            cfg=self.configs.of(setting),
            overrides=overrides + [f"{key}={value}" for key, value in setting.items()],
            member=True,
        )

    def _rival(self, setting: Setting) -> Hashable:
        """Halving judges a setting's seeds together, unless there are only seeds."""
        return repr({key: value for key, value in setting.items() if key != "seed"} or setting)

    def _standing(self, run: Recorder) -> Standing:
        score = math.inf if run.score is None else run.score
        return Standing(self._rival(self.settings[run]), read_result(run.folder).steps, score)

    def _planned_cuts(self) -> list[Cut]:
        sweep, settings = self.configs.sweep, self.configs.settings
        if not sweep.halving:
            return []
        (steps, every), *others = {(c.steps, c.every) for c in map(self.configs.of, settings)}
        if others:
            raise InputError("sweep.halving needs the same steps and every for all members")
        if (count := len(set(map(self._rival, settings)))) < 2:
            raise InputError("sweep.halving needs at least two settings to choose from")
        if not (cuts := cuts_for(count, sweep.halving, steps, every, sweep.first_cut)):
            raise InputError(
                "sweep.halving drops members between chunks, in the first two thirds of the "
                f"{steps:,} steps: lower {'sweep.first_cut or ' if sweep.first_cut else ''}every"
            )
        return cuts

    def _check_objective(self, scalars: Sequence[str]) -> None:
        objective = self._job.cfg.objective
        require_objective(self._job, lambda: scalars)
        if self._cuts and metric_of(objective or "") not in scalars:
            raise InputError(
                f"sweep.halving needs an objective that each chunk has, and not {objective}: "
                f"there are {', '.join(scalars) or 'none'}"
            )


def _was_dropped(run: Recorder) -> bool:
    return (run.folder / RESULT_FILE).exists() and read_result(run.folder).stopped == "dropped"
