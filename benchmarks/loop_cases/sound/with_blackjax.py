"""Sound steps in BlackJAX, on the posterior of a linear regression."""

from collections.abc import Callable
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import optax

from loop_cases import Step
from loop_cases.sound.shared import FEATURES, ROWS, Pair, normal, regression


def log_prior(w: jax.Array) -> jax.Array:
    return -0.5 * jnp.sum(w**2)


def log_likelihood(w: jax.Array, data: Pair) -> jax.Array:
    return -0.5 * jnp.sum((data[0] @ w - data[1]) ** 2)


def posterior(data: Pair) -> Callable[[jax.Array], jax.Array]:
    return lambda w: log_prior(w) + log_likelihood(w, data)


def start() -> jax.Array:
    return 0.1 * normal(7, FEATURES)


def sampling(sampler: Callable[[Pair], Any]) -> Step:
    """One transition of the sampler that is built for the data, which are the same each step."""
    data = regression()

    @jax.jit
    def step(state: Any, data: Pair, key: jax.Array) -> Any:
        return sampler(data).step(key, state)

    return Step(step, sampler(data).init(start()), data, jax.random.key(0))


def hmc() -> Step:
    """Hamiltonian Monte Carlo with five leapfrog steps."""
    return sampling(lambda data: blackjax.hmc(posterior(data), 0.1, jnp.ones(FEATURES), 5))


def nuts() -> Step:
    """The no-U-turn sampler, which draws inside nested while loops."""
    return sampling(
        lambda data: blackjax.nuts(posterior(data), 0.1, jnp.ones(FEATURES), max_num_doublings=4)
    )


def mala() -> Step:
    """Langevin proposals with a Metropolis test."""
    return sampling(lambda data: blackjax.mala(posterior(data), 0.01))


def random_walk() -> Step:
    """Wide Gaussian proposals, most of which are rejected."""
    walk = blackjax.additive_step_random_walk.normal_random_walk
    return sampling(lambda data: walk(posterior(data), jnp.full(FEATURES, 0.3, jnp.float32)))


def elliptical_slice() -> Step:
    """Elliptical slice sampling, which shrinks its bracket in a while loop."""
    return sampling(
        lambda data: blackjax.elliptical_slice(
            lambda w: log_likelihood(w, data), mean=jnp.zeros(FEATURES), cov=jnp.eye(FEATURES)
        )
    )


def parallel_chains() -> Step:
    """Four chains of Barker's proposal under `vmap`, with the key in the state and no batch."""
    sampler = blackjax.barker(posterior(regression()), 0.1)

    @jax.jit
    def step(state: Any, _: None) -> Any:
        chains, key = state
        keys = jax.random.split(key, 5)
        chains, info = jax.vmap(sampler.step)(keys[1:], chains)
        return (chains, keys[0]), info.acceptance_rate

    chains = jax.vmap(sampler.init)(normal(7, 4, FEATURES))
    return Step(step, (chains, jax.random.key(0)), None)


def sgld() -> Step:
    """Stochastic-gradient Langevin dynamics on minibatches, with a falling step size."""
    gradient = blackjax.sgmcmc.gradients.grad_estimator(log_prior, log_likelihood, 10 * ROWS)
    sampler = blackjax.sgld(gradient)

    @jax.jit
    def step(state: Any, batch: Pair, key: jax.Array) -> Any:
        w, count = state
        return sampler.step(key, w, batch, 1e-3 * (1 + count) ** -0.55), count + 1

    return Step(step, (sampler.init(start()), jnp.int32(0)), regression(), jax.random.key(0))


def mean_field() -> Step:
    """Variational inference with a diagonal Gaussian, trained by Adam."""
    return sampling(lambda data: blackjax.meanfield_vi(posterior(data), optax.adam(1e-2), 4))


MAKERS = (hmc, nuts, mala, random_walk, elliptical_slice, parallel_chains, sgld, mean_field)
