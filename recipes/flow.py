"""Fit a normalizing flow to posterior samples: many small models, stopped early, in one program.

python recipes/flow.py loop=scan
python recipes/flow.py input=CHAIN 'params=[a,b,c]'
"""

from functools import partial
from typing import Literal, NamedTuple

import hotloop.startup  # noqa: F401  (first, so that Ctrl-C is clean during the slow imports)
import jax
import optax

from hotloop.flows import BatchSize, Best, Data, Fits, Rows, Settings
from hotloop.flows.maf import MAF
from hotloop.launch import Rates, TrainingConfig, recipe
from hotloop.loop import Loop
from hotloop.run import Recorder, Start, Task

SMOOTHING = 0.03  # the newest parameters' share of the running mean

Metrics = dict[str, jax.Array]


class Config(TrainingConfig, Settings):
    input: str | list[str] | None
    batch_size: BatchSize
    objective: Literal["valid_nll"] = "valid_nll"

    stopping_rules = ("patience",)  # a resume may change it, and go on
    data_keys = ("input", "prior")  # a resume may move the files
    data_parallel = False


class State(NamedTuple):
    params: jax.Array  # with an axis of members: each cluster's, for each place in the ensemble
    opt_state: optax.OptState
    smoothed: jax.Array  # a running mean: as good as a decayed rate, wherever training stops
    best: Best
    rates: Rates  # arrays, not constants: one program then serves a whole sweep


def optimizer_for(rates: Rates) -> optax.GradientTransformation:
    """It acts on each number alone, so the members stay apart."""
    adamw = optax.adamw(rates.lr, b2=0.99, weight_decay=rates.weight_decay)
    return optax.chain(optax.clip(1.0), adamw)


@jax.jit
def init_optimizer(params: jax.Array, rates: Rates) -> optax.OptState:
    return optimizer_for(rates).init(params)


def init_state(best: Best, rates: Rates) -> State:
    opt_state = init_optimizer(best.params, rates)
    return State(best.params, opt_state, smoothed=best.params, best=best, rates=rates)


def loss_fn(params: jax.Array, rows: Rows) -> tuple[jax.Array, jax.Array]:
    """The sum over the members, and each one's negative log-likelihood."""
    log_probs = jax.vmap(rows.maf.log_prob)(params, rows.z)
    nll = rows.offset - (log_probs * rows.weights).sum(1)
    return nll.sum(), nll


def train_step(state: State, batch: Rows, key: jax.Array) -> tuple[State, Metrics]:
    grads, nll = jax.grad(loss_fn, has_aux=True)(state.params, batch)
    updates, opt_state = optimizer_for(state.rates).update(grads, state.opt_state, state.params)
    params = optax.apply_updates(state.params, updates)
    smoothed = optax.incremental_update(params, state.smoothed, SMOOTHING)
    state = state._replace(params=params, opt_state=opt_state, smoothed=smoothed)
    return state, {"nll": nll @ batch.share}


def evaluate(state: State, data: Data) -> Metrics:
    _, nll = loss_fn(state.smoothed, data.valid)
    return {"valid_nll": nll @ data.valid.share, "each": nll}


def keep_best(state: State, report: Metrics) -> State:
    return state._replace(best=state.best.updated(state.smoothed, report["each"]))


def has_stalled(patience: int, state: State, report: Metrics) -> jax.Array:
    """Early stopping, on the device: no Python `if` has to wait for a loss."""
    return (state.best.waited >= patience).all()


def build(cfg: Config) -> Task:
    fits = Fits(cfg.input, cfg, MAF)  # reads the chain, and deals its rows into batches

    def start(cfg: Config) -> Start:
        """A sweep calls it with each member's config."""
        best, data = fits.start(cfg.seed)
        return Start(init_state(best, cfg.rates), data, jax.random.key(cfg.seed))

    loop = Loop(
        train_step,
        Data.batch,
        report=evaluate,
        review=keep_best,
        until=partial(has_stalled, cfg.patience),
        **dict(cfg.loop),
    )
    finish = partial(fits.finish, loop, init_state)
    return Task(loop, start, finish, weights=["params", "smoothed"])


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
