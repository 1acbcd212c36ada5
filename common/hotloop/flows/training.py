"""The flow recipe's step and loop, for `fit`, which must work without Hydra.

A test holds the two to the same numbers.
"""

from functools import cache
from typing import Any, NamedTuple

import jax
import optax

from hotloop.flows.ensemble import Data, Rows
from hotloop.flows.stopping import Best
from hotloop.loop import Loop


class State(NamedTuple):
    params: Any
    opt_state: Any
    smoothed: Any
    best: Best
    rates: Any  # the learning rate and the weight decay


def initial(best: Best, rates: Any) -> State:
    return State(best.params, _init_optimizer(best.params, rates), best.params, best, rates)


@cache  # a loop keeps what it compiles
def loop_with(patience: int) -> Loop:
    def until(state: State, report: dict[str, Any]) -> jax.Array:
        return (state.best.waited >= patience).all()

    return Loop(_step, Data.batch, report=_validate, review=_review, until=until)


def _optimizer(lr: Any, weight_decay: Any) -> Any:
    return optax.chain(optax.clip(1.0), optax.adamw(lr, b2=0.99, weight_decay=weight_decay))


@jax.jit
def _init_optimizer(params: Any, rates: Any) -> Any:
    return _optimizer(*rates).init(params)


def _nll(params: Any, rows: Rows) -> jax.Array:
    return rows.offset - (jax.vmap(rows.maf.log_prob)(params, rows.z) * rows.weights).sum(1)


def _step(state: State, batch: Rows, key: jax.Array) -> tuple[State, dict[str, Any]]:
    nll, grads = jax.value_and_grad(lambda params: _nll(params, batch).sum())(state.params)
    updates, opt_state = _optimizer(*state.rates).update(grads, state.opt_state, state.params)
    params = optax.apply_updates(state.params, updates)
    smoothed = optax.incremental_update(params, state.smoothed, 0.03)
    return state._replace(params=params, opt_state=opt_state, smoothed=smoothed), {"nll": nll}


def _validate(state: State, data: Data) -> dict[str, Any]:
    return {"each": _nll(state.smoothed, data.valid)}


def _review(state: State, report: dict[str, Any]) -> State:
    return state._replace(best=state.best.updated(state.smoothed, report["each"]))
