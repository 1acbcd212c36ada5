"""Burn-in is cut, stuck chains go, and what is known to be wrong is withheld."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, stats

from chains import chain_of, fits
from hotloop.flows import FitWarning, combine, fit, interval, savage_dickey, upper_limit
from hotloop.flows.results import limits
from hotloop.inputs import InputError

UNTRAINED = {"steps": 1, "every": 1, "layers": 1, "ensemble": 2}
BOX = {"a": [-30, 30], "b": [-30, 30]}


def markov_chains(count=4, steps=1000, seed=0):
    noise = np.random.default_rng(seed).normal(size=(count, 50 + steps, 2))
    return signal.lfilter([0.6], [1, -0.8], noise, axis=1)[:, 50:]


def numbered(x, log_p=None, **selection):
    extra = {"chain": np.arange(1, len(x) + 1).repeat(x.shape[1])}
    extra |= {} if log_p is None else {"logP": log_p.ravel()}
    return chain_of(x.reshape(-1, 2), extra=extra, **selection)


@pytest.mark.parametrize("count", [1, 4, 20])
@pytest.mark.parametrize("shape", [lambda x: x, np.exp, lambda x: x + 5 * np.sign(x)])
def test_chains_in_equilibrium_lose_nothing(count, shape):
    for seed in range(10):
        chain = numbered(shape(markov_chains(count, seed=seed)))
        assert (len(chain.x), chain.unconverged) == (1000 * count, None)


@pytest.mark.parametrize("starts", [[60, -60, 0, 30], [30] * 4, [0, 0, 0, 12]])
def test_burn_in_is_cut_unless_the_user_sets_it(starts):
    x = markov_chains()
    std = x[:, 200:, 0].std()
    x[:, :, 0] += np.outer(starts, np.exp(-np.arange(1000) / 30))
    chain = numbered(x)
    assert 2400 < len(chain.x) < 3950 and "Cut as burn-in" in chain.notes[-1]
    assert chain.x[:, 0].std() == pytest.approx(std, abs=0.03) and not chain.unconverged
    assert len(numbered(x, burn_in=0).x) == 4000


def test_a_chain_that_is_stuck_is_left_out_and_one_in_another_mode_is_not():
    x = markov_chains()
    level = -(x**2).sum(2) / 2
    x[3] += 8
    for chain in numbered(x, -(x**2).sum(2) / 2), numbered(np.r_[x[:3], 1e-3 * x[3:]]):
        assert "stuck: chain 4, of 4" in chain.notes[-1] and len(chain.x) == 3000
    for log_p in level, None:
        assert "'skip_chains=[4]'" in numbered(x, log_p).unconverged
    assert not numbered(x, skip_chains=[4]).unconverged
    walkers = markov_chains(16)
    walkers[5] += 8
    assert "stuck: chain 6, of 16" in numbered(walkers).notes[-1]


@pytest.mark.parametrize("count", [1, 4])
def test_chains_that_never_settle_give_a_flow_and_no_statistics(count):
    x = markov_chains(count) + np.linspace(9, 0, 1000)[:, None]
    with pytest.warns(FitWarning, match="there is no KL"):
        flow = fit(x, names=["a", "b"], priors=BOX, **UNTRAINED)
    assert (flow.statistics.kl, flow.statistics.bmd) == (None, None)
    assert np.isfinite(flow.log_prob([2, 2]))
    with pytest.raises(InputError, match="gives no statistics"):
        interval(flow, "a")


@pytest.fixture(scope="module")
def normal():
    x = np.random.default_rng(0).normal(size=(4000, 2))
    return fit(x, names=["a", "b"], priors=BOX, **UNTRAINED)


@pytest.mark.filterwarnings("ignore")
def test_a_cut_box_or_a_faulty_flow_gives_no_log_r(normal):
    assert len(combine(normal, normal).figures()) == 5
    cut = replace(normal, statistics=replace(normal.statistics, cuts=["there is a range"]))
    assert "log_r" not in (figures := combine(normal, cut).figures()) and len(figures) == 4
    faulty = replace(normal, statistics=replace(normal.statistics, faults=["the fit is poor"]))
    assert combine(normal, faulty).figures() == {}


def test_intervals_limits_and_a_ratio_have_their_known_values_and_errors(normal):
    (low, high), limit = interval(normal, "a", 0.6827), upper_limit(normal, "b")
    for found, truth in (low, -1), (high, 1), (limit, 1.645):
        share = stats.norm.cdf(truth)
        expected = np.sqrt(share * (1 - share) / 4000) / stats.norm.pdf(truth)
        assert abs(found.value - truth) < 3 * found.error == pytest.approx(3 * expected, rel=0.2)
    ratio = savage_dickey(normal, {"b": 0.5, "a": 0})
    assert abs(ratio.value - np.log(3600 / (2 * np.pi)) + 0.125) < ratio.error < 0.15
    with pytest.raises(InputError, match="an extrapolation"):
        savage_dickey(normal, {"a": 4, "b": 0})


def test_a_correlated_chains_limit_scatters_as_its_error_says():
    chains = (numbered(markov_chains(seed=seed), burn_in=0) for seed in range(100))
    found = [limits.of_chain(chain, chain.x[:, 0]) for chain in chains]
    for name in "median", "upper_limit_95":
        values, errors = np.transpose([(each[name], each[f"{name}_error"]) for each in found])
        assert errors.mean() == pytest.approx(values.std(), rel=0.2)


def test_a_time_keeps_its_digits_under_jax_or_is_refused():
    x = np.random.default_rng(0).normal([1126259462.4, 0], [0.01, 1], (1000, 2))
    flow = fit(x, names=["t", "b"], **UNTRAINED)
    for call in lambda: flow.sample(9, jax.random.key(0)), lambda: flow.log_prob(jnp.asarray(x)):
        with pytest.raises(ValueError, match="too few digits for t\\."):
            call()
    with jax.enable_x64(True):
        assert flow.sample(1000, jax.random.key(0))[:, 0].std() == pytest.approx(0.01, rel=0.1)


@fits
def test_a_probits_density_on_a_bound_is_right():
    """Every flow of format 1 has one."""
    x = np.random.default_rng(1).normal(size=(5000, 2))
    x[:, 0] = abs(x[:, 0])
    flow = fit(x, priors=[[0, 50], [-50, 50]], bounds="probit", grow=False)
    assert flow.log_prob([0, 0]) == pytest.approx(-np.log(np.pi), abs=0.12)


@fits
def test_two_rings_get_no_kl_until_the_flow_has_grown():
    generator = np.random.default_rng(0)
    radius = generator.normal(generator.choice([1, 2, 2], 10_000), 0.125)
    x = radius[:, None] * stats.uniform_direction(2).rvs(10_000, random_state=generator)
    with pytest.warns(FitWarning, match="no KL.* the fit is poor"):
        assert fit(x, priors=[[-4, 4]] * 2, grow=False).statistics.kl is None
    assert fit(x, priors=[[-4, 4]] * 2).statistics.kl.value == pytest.approx(1.871, abs=0.05)
