"""Priors that are not a box: SciPy's, those known by their samples, and a nested run's own."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from chains import REAL, fits, needs_real_chains, read, write_getdist, write_nested
from hotloop.flows import FitWarning, fit, load, save
from hotloop.flows.api import Keywords
from hotloop.flows.priors import Prior
from hotloop.flows.readers.sampled_prior import with_prior
from support import assert_close

PEAK = -np.log(0.02 * np.pi)  # of the nested runs' log-likelihood
TRIANGLE = np.log(2) + PEAK - 1  # the KL from half of their square


@pytest.mark.parametrize(
    "frozen",
    [stats.gamma(2, scale=3), stats.beta(2, 5, -1, 2), stats.halfcauchy(), stats.norm(1, 2)],
    ids=lambda frozen: frozen.dist.name,
)
def test_scipys_distributions_under_numpy_and_jax(frozen):
    prior, x = Prior.model_validate(frozen), frozen.ppf([0.001, 0.3, 0.9, 0.9999])
    assert (prior.low, prior.high) == frozen.support()
    assert Prior.model_validate_json(prior.model_dump_json()) == prior
    assert_close(prior.log_prob(x), frozen.logpdf(x), 1e-12)
    assert_close(jax.jit(prior.log_prob)(jnp.asarray(x)), frozen.logpdf(x), 1e-3)


def test_a_range_on_a_derived_parameter_is_a_sign_of_a_cut(tmp_path):
    x = np.random.default_rng(0).uniform(size=(300, 3))
    root = write_getdist(tmp_path / "run", x, np.ones(300), names=["a", "b*", "c*"])
    (tmp_path / "run.ranges").write_text("a 0 1\nb 0 N\nc -1 2\n")
    assert read(root).cuts == ["there is a range on the derived c"]
    with pytest.warns(FitWarning, match="no KL.*not the declared one: .* derived c"):
        assert fit(root, steps=1, ensemble=1, bins=0, layers=1).statistics.kl is None
    assert fit(root, prior="declared", steps=1, ensemble=1, bins=0, layers=1).statistics.kl


@fits
def test_a_chain_is_no_further_from_itself_than_its_error():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(12_000, 2))
    x[:, 0] += x[:, 1] ** 2
    found = fit(x[:6000], prior=x[6000:]).statistics
    assert abs(found.kl.value) < found.kl.error < 0.02
    assert found.bmd.value < 0.03


@fits
def test_a_derived_parameter_under_a_prior_with_a_cut(tmp_path):
    generator = np.random.default_rng(0)
    prior = np.sort(generator.uniform(size=(10_000, 2)), 1)  # a < b, so b has the density 2b
    rows = {"b": generator.normal(0.7, 0.05, 5000)}
    save(fit(rows, prior=dict(zip("ab", prior.T, strict=True))), tmp_path)
    flow, kl = load(tmp_path), -stats.norm(0, 0.05).entropy() - np.log(1.4)
    assert abs(flow.statistics.kl.value - kl) < 2 * flow.statistics.kl.error < 0.1
    np.testing.assert_allclose(flow.log_prior([0.7, 0.999]), np.log([1.4, 2]), atol=0.15)
    assert flow.log_likelihood([1.01], 0) == -np.inf


@fits
def test_a_posterior_that_its_prior_cannot_have_given():
    x = np.random.default_rng(0).normal(size=(2000, 2))
    with pytest.warns(FitWarning, match="the prior has next to no samples"):
        fit(x / 5 + 5, prior=x)
    with pytest.raises(ValueError, match="x0 has rows outside its prior"):
        fit(x, prior=fit(abs(x), priors=[[0, 9]] * 2))


@fits
def test_a_region_of_logzero_is_no_part_of_the_prior(tmp_path):  # anesthetic 120
    root = write_nested(tmp_path / "run", [-0.5, -0.5], 0, forbidden=True)
    flow = fit(root)
    assert abs(flow.statistics.kl.value - TRIANGLE) < 2 * flow.statistics.kl.error < 0.2
    assert flow.log_likelihood([-0.5, -0.5]) == pytest.approx(PEAK, abs=0.1)
    assert not flow.statistics.warnings
    with pytest.warns(FitWarning, match="the nested run's own KL"):
        boxed = fit(root, prior="declared").statistics
    assert boxed.kl is None


@fits
@pytest.mark.parametrize("names", [["a", "b"], ["b"]])
def test_a_nested_run_needs_no_declared_prior(tmp_path, names):
    root = write_nested(tmp_path / "run", [0.2, 0.2], 1)
    (tmp_path / "run.ranges").unlink()
    kl = fit(root, names=names).statistics.kl
    assert abs(kl.value - len(names) * (np.log(2) + (PEAK - 1) / 2)) < 2 * kl.error < 0.3


@fits
@needs_real_chains
def test_des_under_its_real_prior():
    folder, names = REAL / "des_cosmomc", ["omegam", "sigma8"]
    kl = fit(folder / "DES", names=names, prior=folder / "prior").statistics.kl
    assert kl.value == pytest.approx(5.8, abs=0.2)
    assert "derived H0" in read(folder / "DES").cuts[0]


@fits
@needs_real_chains
def test_the_real_prior_of_des_is_no_nats_from_other_rows_of_itself(tmp_path):
    folder = REAL / "des_cosmomc"
    for file in (*folder.glob("prior.*"), *folder.glob("prior_[5-8].txt")):
        shutil.copy(file, tmp_path)
    kl = fit(folder / "prior", skip_chains=[5, 6, 7, 8], prior=tmp_path / "prior").statistics.kl
    assert abs(kl.value) < 2 * kl.error < 0.2


@pytest.mark.parametrize("seed", range(3))
def test_a_sampled_prior_that_ends_at_zero_is_bounded_there(tmp_path, seed):
    generator = np.random.default_rng(seed)
    np.savez(tmp_path / "r.npz", r=abs(generator.normal(0, 0.01, 4000)))
    chain, _ = with_prior(read(tmp_path / "r.npz"), generator.random((4000, 1)), Keywords())
    assert chain.priors[0].low == 0
