"""What the flow's recipe needs around its step: a start for each seed, and its results."""

from collections.abc import Callable
from functools import cache

from hotloop.flows import plots, report, storage
from hotloop.flows.chain import Chain
from hotloop.flows.ensemble import Data, Ensemble
from hotloop.flows.maf import MAF, Params
from hotloop.flows.statistics import analyse
from hotloop.flows.stopping import Best
from hotloop.run import Recorder


class Fitting:
    """The seed decides the folds and batches, and the example's chain."""

    def __init__(
        self,
        maf: MAF,
        chain_for: Callable[[int], Chain],
        clusters: int | str,
        ensemble: int,
        batch_size: int,
    ) -> None:
        @cache
        def ensemble_for(seed: int) -> Ensemble:
            return Ensemble(chain_for(seed), clusters, ensemble, batch_size, seed)

        self.maf, self.ensemble_for = maf, ensemble_for

    def start(self, seed: int) -> tuple[Params, Best, Data]:
        ensemble = self.ensemble_for(seed)
        params, nll = ensemble.init(self.maf)
        return params, Best.starting_at(params, nll), ensemble.data

    def finish(self, run: Recorder) -> None:
        """Save the flow with the parameters of the state's `best`, and its statistics."""
        seed = int(run.config["seed"])
        ensemble = self.ensemble_for(seed)
        flow = ensemble.flow(self.maf, run.last.state.best.params)
        storage.save(flow, run.folder / storage.FILE_NAME)
        statistics = analyse(ensemble, flow, seed)
        run.show(report.summary(ensemble, statistics))
        corner = plots.corner_drawing(ensemble.chain, statistics.samples)
        run.finish(report.result(ensemble, statistics), corner=corner)
