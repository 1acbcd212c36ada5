"""The density's invariants, on flows with random parameters."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from chains import random_flow
from hotloop.flows import load, storage
from hotloop.flows.maf import MAF
from hotloop.flows.priors import Prior
from hotloop.flows.unbounding import Unbounding
from hotloop.measure.gpu.compiler import gpu_branches
from support import ROOT, assert_close

BOX, HALF, OPEN = [0, 1], [0, None], None
both_kinds = pytest.mark.parametrize("bins", [0, 5], ids=["affine", "splines"])


@given(st.integers(1, 30), st.sampled_from([0, 1, 6]), st.integers(0, 1000))
def test_a_maf_is_invertible(dimensions, bins, seed):
    maf, generator = MAF(dimensions, 3, 32, bins), np.random.default_rng(seed)
    params, x = generator.normal(0, 0.1, maf.shape), generator.normal(0, 3, (dimensions, 7))
    z, _ = maf.to_base(params, x)
    assert abs(z - x).max() > 1e-3
    assert_close(maf.from_base(params, z), x, 1e-8)


@both_kinds
def test_an_untrained_maf_is_the_identity(bins):
    maf, generator = MAF(3, 4, 8, bins), np.random.default_rng(0)
    x = generator.normal(0, 3, (3, 20))
    assert_close(maf.log_prob(maf.init(generator, 1)[0], x), stats.norm.logpdf(x).sum(0))


@both_kinds
def test_the_density_is_the_jacobian_of_the_transform(bins):
    flow = random_flow([BOX, HALF, OPEN], bins=bins)
    cube = np.random.default_rng(0).uniform(size=(6, 3))
    with jax.enable_x64(True):
        jacobians = jax.jit(jax.vmap(jax.jacfwd(flow.transform)))(jnp.asarray(cube))
    assert_close(flow.log_prob(flow.transform(cube)), -np.linalg.slogdet(jacobians)[1], 1e-7)


@both_kinds
@pytest.mark.parametrize("priors", [[BOX], [BOX, BOX], [HALF, OPEN]], ids=str)
def test_the_density_integrates_to_one_and_the_samples_follow_it(priors, bins):
    flow = random_flow(priors, bins=bins, clusters=2, ensemble=2)
    edges = [np.linspace(*ends, 501) for ends in np.clip(flow.bounds, -4, 5)]
    grid = np.stack(np.meshgrid(*((x[1:] + x[:-1]) / 2 for x in edges)), -1).reshape(-1, len(edges))
    masses = np.exp(flow.log_prob(grid)) * np.prod([x[1] - x[0] for x in edges])
    assert masses.sum() == pytest.approx(1, abs=2e-3)
    samples = flow.sample(50_000, seed=0)
    assert_close((samples.mean(0), (samples**2).mean(0)), (masses @ grid, masses @ grid**2), 6e-3)


def test_nothing_lies_outside_the_bounds():
    flow = random_flow([BOX, HALF], clusters=2)
    for samples in (flow.sample(20_000, 0), flow.transform([[0, 0], [1, 1], [0, 1], [1, 0]])):
        assert np.isfinite(flow.log_prob(samples)).all()
    outside = [[-1e-9, 1], [1.001, 1], [0.5, -2], [0.5, np.inf]]
    assert (flow.log_prob(outside) == -np.inf).all()
    assert np.isnan(flow.log_prob([0.5, np.nan]))


@both_kinds
def test_jax_agrees_with_numpy_and_has_finite_gradients(bins):
    flow = random_flow([BOX, HALF, OPEN], bins=bins, clusters=2, ensemble=2)
    x = np.vstack([flow.sample(9, 0), [[0.5, 9, -12], [2, 1, 0], [0, 0, 0]]])
    values, grads = jax.jit(jax.vmap(jax.value_and_grad(flow.log_prob)))(jnp.asarray(x))
    assert_close(values[:-1], flow.log_prob(x)[:-1], 1e-3)
    assert np.isfinite(grads).all()
    slopes = (
        flow.log_prob(x[0] + 1e-6 * np.eye(3)) - flow.log_prob(x[0] - 1e-6 * np.eye(3))
    ) / 2e-6
    assert_close(grads[0], slopes, 1e-3)

    cube = np.random.default_rng(0).uniform(size=(20, 3))
    assert_close(jax.jit(flow.transform)(cube), flow.transform(cube), 1e-3)


def test_numpy_keeps_float64_in_the_users_units(compilations):
    flow = random_flow([OPEN, OPEN])
    far = replace(flow, loc=flow.loc + 1e9)
    x = flow.sample(50, 0)
    assert_close(far.log_prob(x + 1e9), flow.log_prob(x), 1e-5)
    assert_close(far.sample(50, 0) - 1e9, x, 1e-6)
    assert not compilations


def test_shapes_follow_the_input():
    flow, line = random_flow([BOX, BOX]), random_flow([BOX])
    assert isinstance(flow.log_prob([0.5, 0.5]), float)
    assert flow.log_prob(np.full((4, 3, 2), 0.5)).shape == (4, 3)
    assert flow.log_prob(np.empty((0, 2))).shape == (0,)
    assert line.log_prob([0.1, 0.2, 0.3]).shape == (3,)
    assert isinstance(jax.jit(lambda key: flow.sample(3, key))(jax.random.key(0)), jax.Array)
    assert flow.log_prob(pd.DataFrame({"b": [0.1], "a": [0.7]})) == flow.log_prob([0.7, 0.1])
    with pytest.raises(ValueError, match="last axis"):
        flow.log_prob([1, 2, 3])
    with pytest.raises(ValueError, match="unit cube"):
        flow.transform([0.5, 1.5])


def test_the_likelihood_times_the_prior_integrates_to_the_evidence():
    flow = random_flow([{"mean": 0.3, "std": 0.2, "min": 0, "max": 1}])
    x, prior = np.linspace(0, 1, 4001), stats.truncnorm(-1.5, 3.5, 0.3, 0.2)
    evidence = np.trapezoid(np.exp(flow.log_likelihood(x, -2.0)) * prior.pdf(x), x)
    assert np.log(evidence) == pytest.approx(-2, abs=1e-3)
    assert flow.log_likelihood([2.0], 0) == -np.inf
    with pytest.raises(ValueError, match="pass log_evidence"):
        flow.log_likelihood(x)
    with pytest.raises(ValueError, match="prior of a is unknown"):
        random_flow([HALF]).log_likelihood(x, 0)


@pytest.mark.parametrize(
    "prior",
    [
        [-1, 4],
        {"mean": 1, "std": 2},
        {"mean": 0, "std": 1, "min": 3},
        {"dist": "loguniform", "min": 0.1, "max": 50},
        {"dist": "beta", "a": 2, "b": 3, "min": -1, "max": 4},
        {"dist": "cauchy", "scale": 2, "min": 0},
    ],
    ids=str,
)
def test_priors_integrate_to_one(prior):
    prior = Prior.model_validate(prior)
    total, _ = integrate.quad(lambda x: np.exp(prior.log_prob(np.array(x))), prior.low, prior.high)
    assert total == pytest.approx(1)


@pytest.mark.parametrize(
    "marginal",
    [stats.uniform(), stats.expon(), stats.halfnorm(), stats.truncnorm(-1, 2), stats.norm(5, 1e-3)],
    ids=lambda marginal: marginal.dist.name,
)
def test_common_marginals_become_standard_normals(marginal):
    quantiles = (np.arange(5000) + 0.5) / 5000
    x, ends = marginal.ppf(quantiles)[:, None], np.c_[list(marginal.support())]
    unbounding = Unbounding.fit(x, np.ones(5000), *ends)
    y, log_slope = unbounding.forward(x)
    assert (marginal.logpdf(x) - stats.norm.logpdf(y) - log_slope).mean() < 5e-3
    assert_close(unbounding.inverse(y), x, 1e-9)


def test_a_saved_flow_loads_as_it_was(tmp_path):
    flow = random_flow([BOX, {"mean": 0, "std": 1}], bins=4, clusters=2, ensemble=3)
    flow = replace(flow, log_evidence=-3.5)
    storage.save(flow, tmp_path / "flow.npz")
    loaded, x = load(tmp_path), flow.sample(20, 0)
    assert (loaded.names, loaded.priors) == (flow.names, flow.priors)
    np.testing.assert_array_equal(loaded.log_likelihood(x), flow.log_likelihood(x))
    each = [np.exp(loaded.member(i).log_prob(x)) for i in range(3)]
    assert_close(np.log(np.mean(each, 0)), flow.log_prob(x), 1e-10)


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_flow_of_each_format_still_gives_the_same_numbers(number):
    flow = load(ROOT / f"tests/fixtures/flow_{number}.npz")
    expected = json.loads((ROOT / f"tests/fixtures/flow_{number}.json").read_text())
    assert_close(flow.transform(expected["cube"]).tolist(), expected["x"], 1e-9)
    assert_close(flow.log_likelihood(expected["x"]).tolist(), expected["log_likelihood"], 1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"description": '{"format": 4}'}, "format 4.*upgrade"),
        ({"description": '{"format": 1}'}, "damaged"),
        ({"description": np.array([{}], object)}, "not object"),
        ({"loc": np.zeros(7)}, "loc is missing, or has the wrong shape"),
    ],
)
def test_a_damaged_or_newer_flow_is_refused(tmp_path, change, message):
    np.savez(tmp_path / "flow.npz", **{**np.load(ROOT / "tests/fixtures/flow_1.npz"), **change})
    with pytest.raises(ValueError, match=message):
        load(tmp_path)


@both_kinds
def test_a_gpus_unrolled_layers_give_the_same_gradient(bins):
    maf, generator = MAF(3, 3, 8, bins), np.random.default_rng(0)
    params, x = generator.normal(0, 0.1, maf.shape), generator.normal(size=(3, 7))
    gradient = jax.jit(jax.grad(lambda params, x: maf.log_prob(params, x).mean()))
    with gpu_branches():
        unrolled = gradient(params, x)
        assert "scan" not in str(gradient.trace(params, x).jaxpr)
    assert_close(unrolled, gradient(params, x), 1e-4)
