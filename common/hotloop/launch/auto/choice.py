"""From a config with `loop=auto` to one with the winner's settings."""

import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
from pydantic import Field
from tabulate import tabulate

from hotloop.inputs import InputError
from hotloop.launch.auto.candidates import Candidate
from hotloop.launch.auto.memory import Memory
from hotloop.launch.auto.race import Race, Standings
from hotloop.launch.auto.trial import Trial
from hotloop.launch.config import RunConfig, Section, parse_config
from hotloop.launch.resumable import ResumableConfig, is_sweep
from hotloop.launch.worker import Loader, Worker
from hotloop.run.stored import open_run

Values = dict[str, Any]
LoaderFor = Callable[[Values], Loader]

log = logging.getLogger(__name__)


class _Auto(Section):
    mode: Literal["auto"]
    whole: bool = False
    donate: bool = False
    budget: Annotated[float, Field(gt=0, le=86_400)] = 180
    unroll: Literal[1] = 1
    xla: Literal["default"] = "default"


class _Config(Section):
    loop: _Auto


def without_auto(values: Values, stored: Path | None) -> tuple[Values, float | None]:
    """A config that can be checked and run, and the budget if a race is still to improve it.

    A run that is `stored` keeps its loop, so that a resume is exact.
    """
    loop = values.get("loop")
    if not isinstance(loop, dict) or loop.get("mode") != "auto":
        return values, None
    if loop.get("unroll", 1) != 1 or loop.get("xla", "default") != "default":
        raise InputError(
            "loop=auto chooses loop.unroll and loop.xla: leave them out, or name a loop"
        )
    if values.get("cluster"):
        raise InputError(
            "loop=auto races on one machine: run it there, and pass the cluster its winner"
        )
    auto = parse_config(_Config, {"loop": loop}).loop
    if stored:
        log.info("A resumed run keeps its loop. To change it, name another.")
        return values | {"loop": open_run(stored).config["loop"]}, None
    plain = {"whole": auto.whole, "donate": auto.donate}
    return _running_as(Candidate(), values | {"loop": plain}), auto.budget


def with_winner(
    recipe: Path, loader_for: LoaderFor, values: Values, config: RunConfig, budget_s: float
) -> Values:
    own = (*config.swept, *config.stopping_rules) if isinstance(config, ResumableConfig) else ()
    memory = Memory(recipe, values, irrelevant=own)
    if winner := memory.recall(budget_s):
        log.info("loop=auto remembers its race on this device.")
    else:
        log.info("loop=auto races the loops on this device, once, for at most %g s.", budget_s)
        outcome = _race(loader_for, values, config, budget_s)
        winner = outcome.winner or Candidate()
        if outcome.winner or outcome.out_of_time:  # if all failed, the run itself will say why
            memory.remember(winner, outcome.sources, budget_s if outcome.out_of_time else None)
    print(f"auto chose: {winner}", flush=True)
    return _running_as(winner, values)


def _race(loader_for: LoaderFor, values: Values, config: RunConfig, budget_s: float) -> Standings:
    with tempfile.TemporaryDirectory(prefix="hotloop-") as temporary:

        def start(candidate: Candidate) -> Worker:
            folder = Path(tempfile.mkdtemp(dir=temporary), "run")
            return Worker(Trial, loader_for(_running_as(candidate, values)), folder, quiet=True)

        began, race = time.monotonic(), Race(start, jax.default_backend(), budget_s)
        outcome = race.run(needs_scan=config.loop.whole or is_sweep(config))

    rows = [[str(c), f"{speed:,.1f} steps/s"] for c, speed in outcome.speeds.items()]
    rows += [[str(c), f"lost: {reason}"] for c, reason in outcome.losses.items()]
    log.info(
        "%s\nThe race took %.0f s.", tabulate(rows, tablefmt="plain"), time.monotonic() - began
    )
    if outcome.out_of_time:
        log.info("A higher loop.budget races again.")
    if not outcome.winner:
        log.warning("No candidate finished, so the run takes the default loop.")
    return outcome


def _running_as(candidate: Candidate, values: Values) -> Values:
    return values | {"loop": {"mode": candidate.mode, **values["loop"], **candidate._asdict()}}
