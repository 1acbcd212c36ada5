"""Fits with the recipe's defaults: known answers, and the faults that users of other tools met."""

import jax
import numpy as np
import pytest
from scipy import stats

from chains import REAL, chain_of, needs_real_chains, read
from flow_cases import RUNS, TARGETS, curved, real_chains
from hotloop.flows.chain import neighbour_lag
from hotloop.flows.clusters import find_clusters
from hotloop.flows.ensemble import Ensemble
from hotloop.flows.maf import MAF
from hotloop.flows.results.statistics import analyse
from hotloop.inputs import InputError
from peers.flow_peers import fit

pytestmark = [pytest.mark.optimized, pytest.mark.slow]


@pytest.fixture
def generator():
    return np.random.default_rng(11)


def fitted(chain):
    return fit(chain, 0)[:2]


def count_clusters(chain, choice="auto"):
    return len(find_clusters(chain, choice, np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("name", "excess", "gain"),
    [("curved", 0.01, 0.4), ("Gaussian in a box", 0.01, 0.005), ("three modes", 0.02, -0.005)],
)
def test_known_targets(name, excess, gain, generator):
    target = TARGETS[name]
    flow, found = fitted(target.chain(target.draw(generator, 10_000)[0]))
    (x, log_prob), (kl, bmd) = target.draw(generator, 50_000), target.kl_and_bmd()
    assert 0 < (log_prob - flow.log_prob(x)).mean() <= excess
    assert found.gain.value > gain
    assert found.kl.value == pytest.approx(kl, abs=0.1)
    assert found.bmd.value == pytest.approx(bmd, abs=0.3)
    assert not found.warnings


def test_weights_count(generator):
    x = generator.uniform(-8, 8, (20_000, 2))
    weights = stats.norm.pdf(x, [1, -2], [1, 0.7]).prod(1)
    samples = fitted(chain_of(x, weights))[1].samples
    np.testing.assert_allclose([samples.mean(0), samples.std(0)], [[1, -2], [1, 0.7]], atol=0.1)


def test_thirty_dimensions(generator):
    target = curved(30)
    flow, found = fitted(target.chain(target.draw(generator, 10_000)[0]))
    assert found.gain.value > 7  # of the 8.2 nats that there are to gain
    assert found.kl.value == pytest.approx(target.kl_and_bmd()[0], abs=0.2)
    assert found.bmd.value == pytest.approx(30, rel=0.1)
    assert "grew to 8 layers" in found.notes[0]
    assert abs(found.samples).max() < 200
    assert np.isfinite(flow.log_prob(found.samples)).all()


def test_the_dimensionality_of_a_thin_ring(generator):
    ring = TARGETS["thin ring"]
    x, log_prob = ring.draw(generator, 5000)
    assert fitted(ring.chain(x))[1].bmd.value == pytest.approx(2 * log_prob.var(), rel=0.05)


def test_a_poor_fit_is_reported(generator):
    angle, noise = generator.uniform(0, 2 * np.pi, 6000), generator.normal(0, 0.002, (6000, 2))
    ring = np.column_stack([np.cos(angle), np.sin(angle)]) + noise
    ensemble, maf = Ensemble(chain_of(ring), 1, 1, 128, 0), MAF(2, 1, 8, 0)
    untrained = ensemble.flow(maf, ensemble.init(maf)[0])
    assert "the fit is poor" in analyse(ensemble, untrained, 0).warnings[0]


def test_an_undeclared_edge_is_reported(generator):
    x = generator.exponential(size=(4000, 2))
    assert any("If there is a bound" in warning for warning in fitted(chain_of(x))[1].warnings)
    assert not fitted(chain_of(x, priors={"a": [0, None], "b": [0, None]}))[1].warnings


@pytest.mark.parametrize("sampler", RUNS)
def test_standard_errors_match_the_scatter(sampler):
    chains = [RUNS[sampler](np.random.default_rng(seed)) for seed in range(40)]
    means, errors = np.transpose([(c.mean(c.x[:, 0]), c.error(c.x[:, 0])) for c in chains])
    assert 0.75 < errors.mean() / means.std() < 1.3


def test_correlation_is_told_from_order(generator):
    walkers = generator.normal(size=(200, 32, 2)).cumsum(0)
    modes = generator.normal(size=(6000, 2)) + np.repeat([-9, 0, 9], 2000)[:, None]
    assert neighbour_lag(walkers[:, 0].repeat(3, 0)) == 1
    assert neighbour_lag(walkers.reshape(-1, 2)) == 32
    assert not neighbour_lag(modes)
    assert not neighbour_lag(modes[modes[:, 0].argsort()])
    assert not neighbour_lag(RUNS["nested"](generator).x)


@pytest.mark.parametrize(("modes", "dimensions"), [(1, 1), (1, 8), (2, 8), (3, 2), (5, 3), (9, 2)])
def test_modes_are_counted(modes, dimensions, generator):
    centres = np.zeros((modes, dimensions))
    angles = 2 * np.pi * np.arange(modes) / modes
    centres[:, :2] = (1.5 * modes * np.array([np.cos(angles), np.sin(angles)])).T[:, :dimensions]
    x = generator.normal(size=(9000, dimensions)) + centres[generator.integers(modes, size=9000)]
    turned = x @ np.linalg.qr(generator.normal(size=(dimensions, dimensions)))[0]
    assert count_clusters(chain_of(turned)) == modes


def test_chance_dips_in_many_dimensions_make_no_clusters():
    for seed in range(6):
        x = curved(30).draw(np.random.default_rng([seed, 1]), 10_000)[0]
        assert len(find_clusters(curved(30).chain(x), "auto", np.random.default_rng(seed))) == 1


def test_flat_rounded_and_weightless_rows_make_no_clusters(generator):
    x = generator.normal(size=(6000, 2))
    assert count_clusters(chain_of(generator.uniform(size=(3000, 6)))) == 1
    assert count_clusters(chain_of(x.round(1))) == 1
    x[3000:] += 20
    assert count_clusters(chain_of(x)) == 2
    assert count_clusters(chain_of(x, np.repeat([1, 1e-9], 3000))) == 1
    assert count_clusters(chain_of(x), 1) == 1
    assert count_clusters(chain_of(x), 4) == 4


def test_cluster_masses_count(generator):  # margarine 38
    x = np.column_stack([generator.triangular(0, 0.5, 1, 10_000), generator.uniform(size=10_000)])
    box, labels = {"a": [0, 1], "b": [0, 1]}, {"side": x[:, 0] > 0.5}
    _, found = fitted(chain_of(x, extra=labels, clusters="side", priors=box))
    assert found.kl.value == pytest.approx(0.193, abs=0.1)
    assert found.bmd.value == pytest.approx(0.5, abs=0.3)


def test_a_small_cluster_of_the_users_is_kept_with_a_warning(generator):  # margarine 43
    labels = np.repeat(["main", "side"], [1950, 50])
    x = generator.normal(size=(2000, 2)) + 8 * (labels == "side")[:, None]
    chain = chain_of(x, extra={"mode": labels}, clusters="mode")
    np.testing.assert_allclose(fitted(chain)[0].masses, [0.975, 0.025])
    assert "cluster side has only 50 effective rows" in chain.warnings[0]


def test_three_outliers_are_merged_or_explained(generator):  # margarine 24
    labels = np.repeat([0, 1], [1000, 3])
    x = generator.normal(size=(1003, 2)) + 30 * labels[:, None]
    flow, _ = fitted(chain_of(x))
    assert len(flow.masses) == 1
    assert np.isfinite(flow.log_prob(x)).all()
    assert count_clusters(asked := chain_of(x), 2) == 1
    assert "merged" in asked.warnings[0]
    with pytest.raises(InputError, match="cluster 1 has 3 effective rows"):
        fit(chain_of(x, extra={"mode": labels}, clusters="mode"), 0)


def test_the_given_prior_is_used(generator):  # margarine 9
    x = generator.normal(size=5000)
    assert fitted(chain_of(x, priors={"a": [-10, 10]}))[1].kl.value == pytest.approx(
        1.577, abs=0.03
    )
    gaussian = {"a": {"mean": 0, "std": 3}}
    assert fitted(chain_of(x, priors=gaussian))[1].kl.value == pytest.approx(0.654, abs=0.03)


@pytest.mark.parametrize("columns", [3, 5])
def test_odd_numbers_of_columns(columns, generator):  # margarine 74
    _, found = fitted(chain_of(generator.normal(size=(4000, columns))))
    assert found.valid_nll.value == pytest.approx(columns * stats.norm.entropy(), abs=0.1)


def test_a_row_far_outside_a_spline_has_finite_gradients(generator):  # flowjax 239
    maf = MAF(2, 2, 8, 8)
    gradient = jax.jit(jax.grad(lambda params, x: maf.log_prob(params, x).sum()))
    x = np.array([[50, 4, -4, 0.3], [0, -50, 4, 1]])
    assert np.isfinite(gradient(generator.normal(0, 0.3, maf.shape), x)).all()


@pytest.mark.parametrize("one_cluster", [False, True])
def test_two_modes_in_one_dimension(one_cluster, generator):  # nflows 73
    x = generator.normal(generator.choice([-3, 3], 6000), 1)
    labels = {"extra": {"all": np.zeros(6000)}, "clusters": "all"} if one_cluster else {}
    flow, _ = fitted(chain_of(x, **labels))
    peaks = np.exp(flow.log_prob([-3, 0, 3]))
    np.testing.assert_allclose(peaks, [0.2, 0.004, 0.2], atol=0.025)


@needs_real_chains
@pytest.mark.parametrize(("name", "most"), [("Planck", -30.051), ("DES", -3.25)])
def test_real_chains(name, most):
    assert fitted(real_chains(REAL)[name])[1].test_nll <= most


@needs_real_chains
def test_a_real_nested_run_and_a_short_chain_are_one_cluster_each():
    box = dict(
        zip(["x0", "x1", "x2", "x3", "x4"], [[-1, 1]] * 2 + [[0, 1]] * 2 + [[2, 4]], strict=True)
    )
    flow, found = fitted(read(REAL / "toy_polychord", priors=box))
    assert found.kl.value == pytest.approx(5.480, abs=0.1)
    assert found.bmd.value == pytest.approx(4.49, abs=0.3)
    assert (len(flow.masses), flow.log_evidence) == (1, pytest.approx(-2.119, abs=0.01))
    assert count_clusters(read(REAL / "planck_montepython", burn_in=0.3)) == 1
