"""One chain's fit, from its first parameters to a flow with its statistics."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from hotloop.flows import growth
from hotloop.flows.chain import Chain
from hotloop.flows.ensemble import Data, Ensemble
from hotloop.flows.flow import Flow, Model
from hotloop.flows.layout import Layout
from hotloop.flows.maf import MAF
from hotloop.flows.results.estimates import Estimate
from hotloop.flows.results.statistics import Statistics, analyse
from hotloop.flows.settings import Settings
from hotloop.flows.stopping import Best
from hotloop.loop import Chunk, NonFiniteError, Status

LONG = 1000  # steps, after which a misfit is the model's fault, and not that of a short run

# Runs the fit of this name to its end, with so many times the weight decay. The last state has a
# `best`. It gives None if it was interrupted.
Train = Callable[[str, Best, Data, float], Chunk | None]

log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    flow: Flow
    statistics: Statistics


class Fitter:
    """The seed decides the folds, the batches and the first parameters."""

    def __init__(
        self,
        chain: Chain,
        prior: Chain | Flow | None,
        settings: Settings,
        seed: int,
        kind: type[Any] = MAF,
        layout: Layout | None = None,
    ) -> None:
        self.prior, self.settings, self.seed, self.kind = prior, settings, seed, kind
        layout = layout or layout_for(chain, settings)
        shape = settings.clusters, settings.ensemble, settings.batch_size
        self.ensemble = Ensemble(chain, *shape, seed, layout)
        self.model = settings.model_for(len(chain.names), layout, kind)

    def start(self, model: Model | None = None) -> tuple[Best, Data]:
        model = model or self.model
        return Best.starting_at(*self.ensemble.init(model)), self.ensemble.data_for(model)

    def flow(self, last: Chunk) -> Flow:
        return self.ensemble.flow(self.model, last.state.best.params)

    def conclude(self, last: Chunk, train: Train) -> Fitted:
        """After the first training: fit the prior, if it is a chain, and grow the model."""
        prior = self._fit_prior(self.prior, train) if isinstance(self.prior, Chain) else self.prior
        fitted = self._analysed(replace(self.flow(last), prior=prior))
        ran_long = last.status is Status.STEPS and last.step >= LONG
        if self.settings.grow and (ran_long or last.status is Status.CONVERGED):
            fitted = self._grown(fitted, train)
        flow, statistics = self._levelled(fitted)
        if statistics.log_evidence:
            flow = replace(flow, log_evidence=statistics.log_evidence.value)
        return Fitted(replace(flow, statistics=statistics.summary(self.ensemble.chain)), statistics)

    def _analysed(self, flow: Flow) -> Fitted:
        return Fitted(flow, analyse(self.ensemble, flow, self.seed))

    def _grown(self, fitted: Fitted, train: Train) -> Fitted:
        for number, model in enumerate(growth.larger(self.model), start=1):
            if not fitted.statistics.is_stiff:
                break
            log.info("Trying %s, as held-out rows ask for more", growth.described(model))
            try:
                last = train(f"larger_{number}", *self.start(model), growth.RESTRAINT)
            except NonFiniteError:
                continue
            if last is None:
                break
            flow = self.ensemble.flow(model, last.state.best.params)
            flow = replace(flow, prior=fitted.flow.prior)
            grown = self._analysed(flow)
            gain = fitted.statistics.valid_nll.value - grown.statistics.valid_nll.value
            if gain > 0:
                note = f"The flow grew to {growth.described(model)}, which gained {gain:.3f} nats."
                grown.statistics.notes.append(note)
                fitted = grown
        return fitted

    def _levelled(self, fitted: Fitted) -> Fitted:
        """A nested run's likelihoods give the prior's density wherever the posterior is."""
        run, kl = self.ensemble.chain.run, fitted.statistics.kl
        if not (run and run.is_trusted and kl and fitted.statistics.is_whole):
            return fitted
        offset = Estimate(kl.value - run.kl.value, run.kl.error)
        levelled = self._analysed(replace(fitted.flow, prior_offset=offset))
        levelled.statistics.notes[:] = [
            *fitted.statistics.notes,
            f"KL and BMD are from the run's own likelihoods, which move the log-prior by {offset}.",
        ]
        return levelled

    def _fit_prior(self, chain: Chain, train: Train) -> Flow | None:
        log.info("Fitting the prior")
        settings = self.settings.model_copy(update={"clusters": "auto"})
        fitter = Fitter(chain, None, settings, self.seed, self.kind)
        fitter.model = growth.for_sharp_edges(fitter.model)
        if (last := train("prior", *fitter.start(), 1)) is None:
            return None  # and so there is no KL until the run is resumed
        flow = fitter.conclude(last, lambda name, *rest: train(f"prior_{name}", *rest)).flow
        assert flow.statistics
        self.ensemble.chain.warnings.extend(
            f"in the prior, {warning}"
            for warning in flow.statistics.warnings
            if f"in the prior, {warning}" not in self.ensemble.chain.warnings  # a sweep shares it
        )
        return flow


def layout_for(chain: Chain, settings: Settings) -> Layout:
    return Layout.of(chain) if settings.bounds == "truncate" else Layout()
