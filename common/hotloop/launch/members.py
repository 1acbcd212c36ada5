"""A job with `sweep.*` keys: a run for each member, all trained together."""

import logging
import math
import os
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax

from hotloop.inputs import InputError
from hotloop.launch.builds import Builds, Built, MemberConfigs, require_resident
from hotloop.launch.job import Job
from hotloop.launch.objectives import require_objective, scalars_of
from hotloop.launch.sweep_keys import Sweep
from hotloop.loop import Schedule
from hotloop.run import Recorder, RunFailed, Start, Task
from hotloop.run.folder import CONFIG_FILE, RESULT_FILE, holds_a_run
from hotloop.run.objective import metric_of
from hotloop.run.results import read_result
from hotloop.run.stored import Origin, save_config
from hotloop.run.watching import watching_all
from hotloop.sweep.halving import Cut, Standing, cuts_for
from hotloop.sweep.mains import MemberLoop, MemberRecorder, Unshareable
from hotloop.sweep.ranking import rank
from hotloop.sweep.search import Setting
from hotloop.sweep.training import Member, train_together

Main = Callable[[Any, Task, Recorder], None]

log = logging.getLogger(__name__)


class Members:
    """Each has a folder of its own, and can also be resumed alone."""

    def __init__(self, job: Job, devices: Sequence[Any]) -> None:
        if os.environ.get("WANDB_SWEEP_ID"):
            raise InputError("a W&B agent expects one run, so its sweep cannot set sweep.* keys")
        self._job, self.configs = job, MemberConfigs(job.cfg, job.values)
        self._cuts = self._planned_cuts()
        self.settings: dict[MemberRecorder, Setting] = {}
        for number, setting in enumerate(self.configs.settings):
            own = self._job_of(number, setting)
            run = own.recorder(own.cfg.logger(), devices, own.cfg.checkpoint)
            self.settings[cast(MemberRecorder, run)] = setting
        self._dropped = set(filter(_was_dropped, self.settings))
        self.unfinished = [
            run for run in self.settings if not (run in self._dropped or run.finished_earlier())
        ]

    def train(self, builds: Builds, main: Main) -> None:
        """The unfinished members, each through its own call of `main`."""
        runs = self.unfinished
        self._check_objective(scalars_of(*builds.of(self.settings[runs[0]])))
        if not self._job.resumed:
            builds.require_effects()
        loops: dict[Recorder, MemberLoop] = {}
        with ExitStack() as stack:
            members = []
            for run in runs:
                built, cfg = builds.of(self.settings[run]), self.configs.of(self.settings[run])
                loops[run] = MemberLoop(built.task.loop, partial(_run_main, main, cfg, built, run))
                stack.callback(loops[run].close)
                start, schedule = _asked_of(loops[run], built)
                rival = self._rival(self.settings[run])
                members.append(Member(run, rival, built.task.loop, start, schedule))
            self._train_together(members, builds.of(self.settings[runs[0]]).task, loops)

            for run in reversed(runs):
                stack.callback(run.publish_now)
            for run in runs:
                if run.has_ended:
                    loops[run].failure = run.failure
                    loops[run].give(None)

    def _train_together(
        self, members: list[Member], task: Task, loops: Mapping[Recorder, MemberLoop]
    ) -> None:
        job, runs = self._job, self.unfinished
        finished = [self._standing(run) for run in self.settings if run not in runs]
        try:
            with task.scope(), watching_all(runs, task.loop, job.folder) as watch:
                watch.saver.require_ready([member.start.state for member in members])
                save_config(job.folder, job.values, Origin.of(job.file))
                method = job.cfg.sweep.method
                for run, chunk in train_together(task.loop, members, method, self._cuts, finished):
                    loops[run].give(chunk)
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

    def _standing(self, run: MemberRecorder) -> Standing:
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


def _run_main(main: Main, cfg: Any, built: Built, run: Recorder, loop: Any) -> None:
    def start(asked: Any) -> Start:
        if asked is not cfg:
            return built.task.start(asked)
        # Members share their data's arrays, but `main` may change what holds those.
        return built.start._replace(data=jax.tree.map(lambda x: x, built.start.data))

    main(cfg, replace(built.task, loop=loop, start=start), run)


def _asked_of(loop: MemberLoop, built: Built) -> tuple[Start, Schedule]:
    """What a member's `main` gives its loop, if the shared program can take that."""
    with built.task.scope():
        settings = dict(jax.config.values)
    start, schedule, asked = loop.begin()
    if changed := [name for name in settings if asked[name] != settings[name]]:
        raise Unshareable(
            f"runs its loop with another {changed[0]}", "Set that in the Task's scope"
        )
    if replace(schedule, start=0) != built.schedule:
        raise Unshareable("gives its loop other `steps` or `every` than its config has")
    require_resident(start.data)
    ours, shared = (jax.tree.leaves_with_path(each.data) for each in (start, built.start))
    if [(path, id(x)) for path, x in ours] == [(path, id(x)) for path, x in shared]:
        start = start._replace(data=built.start.data)  # which is one copy for all
    return start, schedule
