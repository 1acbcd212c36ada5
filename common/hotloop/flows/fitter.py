"""One chain's fit, from its first parameters to a flow with its statistics."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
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
from hotloop.inputs import InputError
from hotloop.loop import Chunk, NonFiniteError, Status

LONG = 1000  # steps, after which a misfit is the model's fault, and not that of a short run

# Runs the fit of this name to its end, with so many times the weight decay. The last state has a
# `best`. It gives None if it was interrupted.
Train = Callable[[str, Best, Data, float], Chunk | None]

log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    flow: Flow
    statistics: Statistics
    ensemble: Ensemble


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
        may_grow = self.settings.grow and not self.ensemble.chain.unconverged
        if (
            may_grow
            and fitted.statistics.is_stiff
            and (ran_long or last.status is Status.CONVERGED)
        ):
            fitted = self._grown(fitted, train)
        flow, statistics, ensemble = self._levelled(fitted)
        if statistics.log_evidence:
            flow = replace(flow, log_evidence=statistics.log_evidence.value)
        summary = statistics.summary(self.ensemble.chain)
        return Fitted(replace(flow, statistics=summary), statistics, ensemble)

    def _analysed(self, flow: Flow, ensemble: Ensemble | None = None) -> Fitted:
        ensemble = ensemble or self.ensemble
        return Fitted(flow, analyse(ensemble, flow, self.seed), ensemble)

    def _grown(self, fitted: Fitted, train: Train) -> Fitted:
        for number, (model, ensemble, restraint, words) in enumerate(self._larger(), start=1):
            log.info("Trying %s, as held-out rows ask for more", words)
            start = Best.starting_at(*ensemble.init(model)), ensemble.data_for(model)
            try:
                last = train(f"larger_{number}", *start, restraint)
            except NonFiniteError:
                continue
            if last is None:
                break
            flow = replace(ensemble.flow(model, last.state.best.params), prior=fitted.flow.prior)
            grown = self._analysed(flow, ensemble)
            gain = fitted.statistics.valid_nll.value - grown.statistics.valid_nll.value
            if gain > 0:
                grown.statistics.notes.append(
                    f"The flow grew to {words}, which gained {gain:.3f} nats."
                )
                fitted = grown
            if not fitted.statistics.is_stiff:
                break
        return fitted

    def _larger(self) -> Iterator[tuple[Model, Ensemble, float, str]]:
        """Larger networks; and then the first again, on each of many pieces of the posterior."""
        for model in growth.larger(self.model):
            yield model, self.ensemble, growth.RESTRAINT, growth.described(model)
        chain, settings = self.ensemble.chain, self.settings
        for count in (
            growth.pieces(chain, len(self.ensemble.clusters)) if settings.clusters == "auto" else ()
        ):
            quiet = replace(chain, warnings=[])  # the user asked for none of these clusters
            shape = count, settings.ensemble, settings.batch_size
            with suppress(InputError):  # too large, or a piece is flat
                ensemble = Ensemble(quiet, *shape, self.seed, self.ensemble.layout)
                ensemble.chain = chain
                yield (
                    self.model,
                    ensemble,
                    growth.PIECES_RESTRAINT,
                    f"{len(ensemble.clusters)} clusters",
                )

    def _levelled(self, fitted: Fitted) -> Fitted:
        """A nested run's likelihoods give the prior's density wherever the posterior is."""
        run, kl = self.ensemble.chain.run, fitted.statistics.unchecked_kl
        if not (run and run.is_trusted and kl and fitted.statistics.is_whole):
            return fitted
        before = fitted.flow.prior_offset.value if fitted.flow.prior_offset else 0
        offset = Estimate(before + kl.value - run.kl.value, run.kl.error)
        levelled = self._analysed(replace(fitted.flow, prior_offset=offset), fitted.ensemble)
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
            if not flow.statistics.faults
            and f"in the prior, {warning}" not in self.ensemble.chain.warnings  # a sweep shares it
        )
        return flow


def layout_for(chain: Chain, settings: Settings) -> Layout:
    return Layout.of(chain) if settings.bounds == "truncate" else Layout()
