"""One interface to ours and the peers: `fit(chain, seed)` gives a log-density, or KL and BMD."""

import contextlib
import io
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hotloop.files import shipped_recipes
from hotloop.flows.api import Keywords, fitted, trainer
from hotloop.flows.backend import Floats
from hotloop.flows.chain import Chain, resampled
from hotloop.flows.fitter import Fitted, Fitter

LogProb = Callable[[Floats], Any]
Fit = Callable[[Chain, int], LogProb]
Measure = Callable[[Chain, int], tuple[float, float]]
RECIPE = shipped_recipes()["flow"]


def fit(chain: Chain, seed: int) -> Fitted:
    """With the recipe's defaults."""
    return fitted(Fitter(chain, None, Keywords(), seed), Keywords())


def ours() -> Fit:
    """Without the statistics, as flowjax has none."""

    def fit(chain: Chain, seed: int) -> LogProb:
        fitter = Fitter(chain, None, Keywords(), seed)
        return fitter.flow(trainer(Keywords(), seed)("first", *fitter.start(), 1)).log_prob

    return fit


def our_statistics() -> Measure:
    def measure(chain: Chain, seed: int) -> tuple[float, float]:
        found = fit(chain, seed).statistics
        assert found.kl and found.bmd
        return found.kl.value, found.bmd.value

    return measure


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


def margarine() -> Measure:
    """With the settings of its README. It is given the prior's box, and its exact density."""
    from flax import nnx
    from margarine.estimators.realnvp import RealNVP
    from margarine.statistics import kldivergence, model_dimensionality

    def measure(chain: Chain, seed: int) -> tuple[float, float]:
        x, weights, ranges = map(jnp.asarray, (chain.x, chain.weights, chain.bounds.T))
        sizes = {"hidden_size": 50, "num_layers": 6, "num_coupling_layers": 6}
        flow = RealNVP(x, weights, ranges, len(chain.names), nnx_rngs=nnx.Rngs(seed), **sizes)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            flow.train(jax.random.PRNGKey(seed), 1e-3, epochs=2000, patience=50, batch_size=1000)
        prior = SimpleNamespace(log_prob=lambda x: -np.log(np.diff(chain.bounds)).sum())
        return float(kldivergence(flow, prior)), float(model_dimensionality(flow, prior))

    return measure
