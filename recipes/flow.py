"""Fit a normalizing flow to posterior samples: many small models, stopped early, in one program.

python recipes/flow.py loop=scan
python recipes/flow.py input=CHAIN 'params=[a,b,c]' burn_in=0.3
"""

import sys
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import optax

from hotloop.flows import plots, readers, report, storage
from hotloop.flows.ensemble import BatchSize, Data, Ensemble, Rows, Size
from hotloop.flows.maf import MAF, Params
from hotloop.flows.statistics import analyse
from hotloop.flows.stopping import Best
from hotloop.inputs import Count, NonNegative, Positive
from hotloop.loop import Loop
from hotloop.run import Run, RunConfig, recipe

Metrics = dict[str, jax.Array]


class Config(RunConfig, readers.Selection):
    """The keys of conf/flow.yaml, checked before anything runs."""

    input: str | None
    ensemble: Size
    layers: storage.Layers
    width: storage.Width | None
    bins: storage.Bins | None
    patience: Count
    batch_size: BatchSize
    lr: Positive
    weight_decay: NonNegative


class State(NamedTuple):
    """Arrays have a leading axis of members: one for each cluster and place in the ensemble."""

    params: Params
    opt_state: Any
    smoothed: Params  # a running mean: as good as a decayed learning rate, wherever training stops
    best: Best


class Training:
    def __init__(self, cfg: Config, dimensions: int) -> None:
        self.maf = MAF.sized_for(dimensions, cfg.layers, cfg.width, cfg.bins)
        # Both act on each number alone, so members cannot affect each other.
        adam = optax.adamw(cfg.lr, b2=0.99, weight_decay=cfg.weight_decay)
        self.optimizer = optax.chain(optax.clip(1.0), adam)
        self.loop = Loop(
            self.step,
            lambda data, key, n: jax.tree.map(itemgetter(n % len(data.batches.z)), data.batches),
            report=self.validate,
            review=self.keep_best,
            until=lambda state, report: (state.best.waited >= cfg.patience).all(),
            **dict(cfg.loop),
        )

    def init(self, ensemble: Ensemble) -> State:
        params, nll = ensemble.init(self.maf)
        opt_state = jax.jit(self.optimizer.init)(params)
        return State(params, opt_state, params, Best.starting_at(params, nll))

    def nll(self, params: Params, rows: Rows) -> jax.Array:
        """Of each member."""
        return rows.offset - (jax.vmap(self.maf.log_prob)(params, rows.z) * rows.weights).sum(1)

    def step(self, state: State, batch: Rows, key: jax.Array) -> tuple[State, Metrics]:
        def loss_fn(params: Params) -> tuple[jax.Array, jax.Array]:
            nll = self.nll(params, batch)
            return nll.sum(), nll @ batch.share

        grads, nll = jax.grad(loss_fn, has_aux=True)(state.params)
        updates, opt_state = self.optimizer.update(grads, state.opt_state, state.params)
        params = optax.apply_updates(state.params, updates)
        smoothed = optax.incremental_update(params, state.smoothed, 0.03)
        return State(params, opt_state, smoothed, state.best), {"nll": nll}

    def validate(self, state: State, data: Data) -> Metrics:
        each = self.nll(state.smoothed, data.valid)
        return {"valid_nll": each @ data.valid.share, "each": each}

    def keep_best(self, state: State, report: Metrics) -> State:
        return state._replace(best=state.best.updated(state.smoothed, report["each"]))


@recipe(Config, config_path="../conf", config_name="flow")
def main(cfg: Config) -> None:
    chain = readers.read(cfg.input, cfg, cfg.seed)
    ensemble = Ensemble(chain, cfg.clusters, cfg.ensemble, cfg.batch_size, cfg.seed)
    training = Training(cfg, len(chain.names))
    state, key, loop = training.init(ensemble), jax.random.key(cfg.seed), training.loop

    run = Run(cfg.logger())
    with run.watching(loop):
        for chunk in loop.run(state, ensemble.data, key, steps=cfg.steps, every=cfg.every):
            run.log(chunk)

    flow = ensemble.flow(training.maf, chunk.state.best.params)
    storage.save(flow, run.folder / storage.FILE_NAME)
    statistics = analyse(ensemble, flow, cfg.seed)
    result = report.result(ensemble, statistics)
    print(report.summary(ensemble, statistics), flush=True)
    run.finish(result, corner=plots.corner(chain, statistics.samples))
    for warning in result["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)


if __name__ == "__main__":
    main()
