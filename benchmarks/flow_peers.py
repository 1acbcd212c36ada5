"""One interface to three ways of fitting a flow: `fit(chain, seed)` returns its log-density."""

import contextlib
import io
from collections.abc import Callable
from functools import cache
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from hotloop.files import shipped_recipes
from hotloop.flows import Flow
from hotloop.flows.backend import Floats
from hotloop.flows.chain import Chain, resampled
from hotloop.flows.ensemble import Ensemble
from hotloop.launch import Recipe, load_recipe
from hotloop.loop import Loop

LogProb = Callable[[Floats], Any]
Fit = Callable[[Chain, int], LogProb]
RECIPE = shipped_recipes()["flow"]


_loops: dict[int, Loop] = {}  # by the number of dimensions, so that a second fit is warm


@cache
def recipe() -> tuple[Recipe, Any]:
    loaded = load_recipe(RECIPE)
    return loaded, loaded.configure()


def fit(chain: Chain, seed: int) -> tuple[Ensemble, Flow]:
    """The recipe's task, on a chain that is in memory, and without writing its results."""
    loaded, cfg = recipe()
    with mock.patch("hotloop.flows.readers.reader", return_value=lambda seed: chain):
        task: Any = loaded.build(cfg)
    loop, fitting = _loops.setdefault(len(chain.names), task.loop), task.finish.__self__
    start = task.start(cfg.model_copy(update={"seed": seed}))
    *_, last = loop.run(*start, steps=cfg.steps, every=cfg.every)
    ensemble = fitting.ensemble_for(seed)
    return ensemble, ensemble.flow(fitting.maf, last.state.best.params)


def ours() -> Fit:
    recipe()
    return lambda chain, seed: fit(chain, seed)[1].log_prob


def flowjax(layers: int, batch_size: int, learning_rate: float) -> Fit:
    """It takes no weights, so gets resampled rows. They are whitened, which it needs."""
    import optax
    from flowjax.distributions import Normal
    from flowjax.flows import masked_autoregressive_flow
    from flowjax.train import fit_to_data

    optimizer = optax.adam(learning_rate)  # made once, or each fit would compile again

    def fit(chain: Chain, seed: int) -> LogProb:
        x = chain.x[resampled(chain.weights, len(chain.x), np.random.default_rng(seed))]
        mean, whitening = x.mean(0), np.linalg.inv(np.linalg.cholesky(np.cov(x.T)))
        first, second = jax.random.split(jax.random.key(seed))
        base = Normal(jnp.zeros(len(mean)))
        flow = masked_autoregressive_flow(first, base_dist=base, flow_layers=layers)
        z = jnp.asarray((x - mean) @ whitening.T)
        flow, _ = fit_to_data(
            second, flow, z, optimizer=optimizer, batch_size=batch_size, show_progress=False
        )
        log_det = np.log(np.diag(whitening)).sum()
        return lambda x: np.asarray(flow.log_prob((x - mean) @ whitening.T)) + log_det

    return fit


def margarine(learning_rate: float, patience: int) -> Fit:
    """Its RealNVP, until its own early stopping ends it. It is given the prior's box."""
    from flax import nnx
    from margarine.estimators.realnvp import RealNVP

    def fit(chain: Chain, seed: int) -> LogProb:
        ranges = jnp.asarray(chain.bounds.T)
        x, weights = jnp.asarray(chain.x), jnp.asarray(chain.weights)
        flow = RealNVP(x, weights, ranges, in_size=len(chain.names), nnx_rngs=nnx.Rngs(seed))
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            flow.train(jax.random.PRNGKey(seed), learning_rate, epochs=10_000, patience=patience)
        return lambda x: np.asarray(flow.log_prob(jnp.asarray(x)))

    return fit
