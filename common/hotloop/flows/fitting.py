"""What the flow's recipe needs around its step: a start for each seed, and its results."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import jax

from hotloop.flows import readers, storage
from hotloop.flows.ensemble import Data
from hotloop.flows.fitter import Fitter, layout_for
from hotloop.flows.readers.sampled_prior import with_prior
from hotloop.flows.results import plots, report
from hotloop.flows.settings import Settings
from hotloop.flows.stopping import Best
from hotloop.loop import Chunk, Loop, Status
from hotloop.run import Recorder, Start


class Fits:
    """A `Fitter` for each seed of a sweep. `kind` is the class of the MAF."""

    def __init__(self, path: readers.Place | None, settings: Settings, kind: type[Any]) -> None:
        chain_for = readers.reader(path, settings)
        prepared = cache(lambda chain: with_prior(chain, settings.prior, settings))
        layout = layout_for(prepared(chain_for(0))[0], settings)  # one, as seeds share a program

        @cache
        def fitter_for(seed: int) -> Fitter:
            return Fitter(*prepared(chain_for(seed)), settings, seed, kind, layout)

        self.fitter_for = fitter_for

    def start(self, seed: int) -> tuple[Best, Data]:
        return self.fitter_for(seed).start()

    def finish(self, loop: Loop, initial: Callable[[Best, Any], Any], run: Recorder) -> None:
        """Save the flow and its statistics. The prior's flow, or a larger one, runs `loop` too."""
        fitter = self.fitter_for(seed := int(run.config["seed"]))
        rates = jax.device_get(run.last.state.rates)

        def train(name: str, best: Best, data: Data, restraint: float) -> Chunk | None:
            state = initial(best, rates._replace(weight_decay=rates.weight_decay * restraint))
            start = Start(state, data, jax.random.key(seed))
            return _train_part(run, name, loop, start, fitter.settings.every)

        storage.save(fitter.flow(run.last), run.folder)  # in case what follows is cut short
        flow, statistics, ensemble = fitter.conclude(run.last, train)
        storage.save(flow, run.folder)
        run.show(report.summary(ensemble, statistics))
        corner = plots.corner_drawing(ensemble.chain, statistics.samples, ensemble.layout)
        run.finish(report.result(ensemble, statistics), corner=corner)


def _train_part(run: Recorder, name: str, loop: Loop, start: Start, every: int) -> Chunk | None:
    """Its last chunk. None if a signal has cut the run short, which a resume then completes."""
    if not run.signals:
        with run.part(name) as part:
            state, step = part.restore(start.state, start.data)
            with part.watching(loop):
                for chunk in loop.run(state, *start[1:], steps=part.steps, every=every, start=step):
                    part.log(chunk)
                    part.save_if_due()
        run.signals.extend(part.signals)
        if part.last.status is not Status.INTERRUPTED:
            return part.last
    if not run.failure:
        run.last = replace(run.last, status=Status.INTERRUPTED)
    return None
