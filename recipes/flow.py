"""Fit a normalizing flow to posterior samples: many small models, stopped early, in one program.

python recipes/flow.py loop=scan
python recipes/flow.py input=CHAIN 'params=[a,b,c]' burn_in=0.3
"""

from operator import itemgetter
from typing import Any, Literal, NamedTuple

import jax
import optax

from hotloop.flows import plots, readers, report, storage
from hotloop.flows.ensemble import BatchSize, Data, Ensemble, Rows, Size
from hotloop.flows.maf import MAF, Params
from hotloop.flows.statistics import analyse
from hotloop.flows.stopping import Best
from hotloop.inputs import Count
from hotloop.loop import Loop
from hotloop.run import Rates, Runs, Start, TrainingConfig, TrainingRun, recipe

Metrics = dict[str, jax.Array]


class Config(TrainingConfig, readers.Selection):
    """The keys of conf/flow.yaml, checked before anything runs."""

    input: str | None
    ensemble: Size
    layers: storage.Layers
    width: storage.Width | None
    bins: storage.Bins | None
    patience: Count
    batch_size: BatchSize
    objective: Literal["valid_nll"] = "valid_nll"


class State(NamedTuple):
    """All but the rates have an axis of members: each cluster's, for each place in the ensemble."""

    params: Params
    opt_state: Any
    smoothed: Params  # a running mean: as good as a decayed learning rate, wherever training stops
    best: Best
    rates: Rates


class Training:
    def __init__(self, cfg: Config, dimensions: int) -> None:
        self.cfg, self.maf = cfg, MAF.sized_for(dimensions, cfg.layers, cfg.width, cfg.bins)
        self.init_optimizer = jax.jit(self.optimizer(cfg.rates).init)
        self.loop = Loop(
            self.step,
            lambda data, key, n: jax.tree.map(itemgetter(n % len(data.batches.z)), data.batches),
            report=self.validate,
            review=self.keep_best,
            until=lambda state, report: (state.best.waited >= cfg.patience).all(),
            **dict(cfg.loop),
        )

    def optimizer(self, rates: Rates) -> Any:
        """Both parts act on each number alone, so members cannot affect each other."""
        adam = optax.adamw(rates.lr, b2=0.99, weight_decay=rates.weight_decay)
        return optax.chain(optax.clip(1.0), adam)

    def init(self, ensemble: Ensemble, rates: Rates | None = None) -> State:
        (params, nll), rates = ensemble.init(self.maf), rates or self.cfg.rates
        opt_state = self.init_optimizer(params)
        return State(params, opt_state, params, Best.starting_at(params, nll), rates)

    def nll(self, params: Params, rows: Rows) -> jax.Array:
        """Of each member."""
        return rows.offset - (jax.vmap(self.maf.log_prob)(params, rows.z) * rows.weights).sum(1)

    def step(self, state: State, batch: Rows, key: jax.Array) -> tuple[State, Metrics]:
        def loss_fn(params: Params) -> tuple[jax.Array, jax.Array]:
            nll = self.nll(params, batch)
            return nll.sum(), nll @ batch.share

        params, opt_state, smoothed, best, rates = state
        grads, nll = jax.grad(loss_fn, has_aux=True)(params)
        updates, opt_state = self.optimizer(rates).update(grads, opt_state, params)
        params = optax.apply_updates(params, updates)
        smoothed = optax.incremental_update(params, smoothed, 0.03)
        return State(params, opt_state, smoothed, best, rates), {"nll": nll}

    def validate(self, state: State, data: Data) -> Metrics:
        each = self.nll(state.smoothed, data.valid)
        return {"valid_nll": each @ data.valid.share, "each": each}

    def keep_best(self, state: State, report: Metrics) -> State:
        return state._replace(best=state.best.updated(state.smoothed, report["each"]))


@recipe(Config, config_path="../conf", config_name="flow")
def main(cfg: Config) -> float | None:
    runs = Runs(cfg, data_parallel=False)  # one, or the members of a sweep
    chain_for = readers.reader(cfg.input, cfg)
    training = Training(cfg, len(chain_for(cfg.seed).names))
    shape = cfg.clusters, cfg.ensemble, cfg.batch_size
    ensembles = {run: Ensemble(chain_for(run.cfg.seed), *shape, run.cfg.seed) for run in runs}

    def start(run: TrainingRun) -> Start:
        state = training.init(ensembles[run], run.cfg.rates)
        return Start(state, ensembles[run].data, jax.random.key(run.cfg.seed))

    for run, chunk in runs.chunks(training.loop, start):
        run.log(chunk)

    for run in runs:
        ensemble = ensembles[run]
        flow = ensemble.flow(training.maf, run.last.state.best.params)
        storage.save(flow, run.folder / storage.FILE_NAME)
        statistics = analyse(ensemble, flow, run.cfg.seed)
        run.show(report.summary(ensemble, statistics))
        corner = plots.corner(ensemble.chain, statistics.samples)
        run.finish(report.result(ensemble, statistics), corner=corner)
    return runs.objective()


if __name__ == "__main__":
    main()
