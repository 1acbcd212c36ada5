"""Fit a normalizing flow to posterior samples: many small models, stopped early, in one program.

python recipes/flow.py loop=scan
python recipes/flow.py input=CHAIN 'params=[a,b,c]' burn_in=0.3
"""

from functools import partial
from typing import Any, Literal, NamedTuple

import hotloop.startup  # noqa: F401  (first, so that Ctrl-C is clean during the slow imports)
import jax
import optax

from hotloop.flows.ensemble import BatchSize, Data, Rows
from hotloop.flows.fitting import Fits
from hotloop.flows.maf import MAF
from hotloop.flows.settings import Settings
from hotloop.flows.stopping import Best
from hotloop.launch import Rates, TrainingConfig, recipe
from hotloop.loop import Loop
from hotloop.run import Recorder, Start, Task


class Config(TrainingConfig, Settings):
    input: str | None
    batch_size: BatchSize
    objective: Literal["valid_nll"] = "valid_nll"

    stopping_rules, data_keys = ("patience",), ("input", "prior")  # a resume may change these
    data_parallel = False


class State(NamedTuple):
    params: Any  # with an axis of members: each cluster's, for each place in the ensemble
    opt_state: Any
    smoothed: Any  # a running mean: as good as a decayed learning rate, wherever training stops
    best: Best
    rates: Rates


def build(cfg: Config) -> Task:
    fits = Fits(cfg.input, cfg, MAF)  # reads the chain, and deals its rows into batches

    def optimizer(rates: Rates) -> Any:  # acts on each number alone, so members stay apart
        adam = optax.adamw(rates.lr, b2=0.99, weight_decay=rates.weight_decay)
        return optax.chain(optax.clip(1.0), adam)

    def loss_fn(params: Any, rows: Rows) -> tuple[jax.Array, jax.Array]:
        nll = rows.offset - (jax.vmap(rows.maf.log_prob)(params, rows.z) * rows.weights).sum(1)
        return nll.sum(), nll

    def step(state: State, batch: Rows, key: jax.Array) -> tuple[State, dict[str, Any]]:
        params, opt_state, smoothed, best, rates = state
        grads, nll = jax.grad(loss_fn, has_aux=True)(params, batch)
        updates, opt_state = optimizer(rates).update(grads, opt_state, params)
        params = optax.apply_updates(params, updates)
        smoothed = optax.incremental_update(params, smoothed, 0.03)
        return State(params, opt_state, smoothed, best, rates), {"nll": nll @ batch.share}

    def validate(state: State, data: Data) -> dict[str, Any]:
        _, nll = loss_fn(state.smoothed, data.valid)
        return {"valid_nll": nll @ data.valid.share, "each": nll}

    def review(state: State, report: dict[str, Any]) -> State:
        return state._replace(best=state.best.updated(state.smoothed, report["each"]))

    def until(state: State, report: dict[str, Any]) -> jax.Array:
        return (state.best.waited >= cfg.patience).all()

    def initial(best: Best, rates: Rates) -> State:
        return State(best.params, init_optimizer(best.params), best.params, best, rates)

    def start(cfg: Config) -> Start:
        best, data = fits.start(cfg.seed)
        return Start(initial(best, cfg.rates), data, jax.random.key(cfg.seed))

    init_optimizer = jax.jit(optimizer(cfg.rates).init)
    loop = Loop(step, Data.batch, report=validate, review=review, until=until, **dict(cfg.loop))
    return Task(loop, start, partial(fits.finish, loop, initial), weights=["params", "smoothed"])


@recipe(Config, build, config_path="../conf", config_name="flow")
def main(cfg: Config, task: Task, run: Recorder) -> None:
    state, data, key = task.start(cfg)
    state, step = run.restore(state, data)
    with run.watching(task.loop):
        for chunk in task.loop.run(state, data, key, steps=cfg.steps, every=cfg.every, start=step):
            run.log(chunk)
            run.save_if_due()
    task.finish(run)


if __name__ == "__main__":
    main()
