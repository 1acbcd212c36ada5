"""The density at bounds and around circles: invariants of random flows, and then fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from chains import chain_of, fits, random_flow, random_truncated_flow
from flow_cases import along_the_limit, upper_limit
from hotloop.flows import fit, load, save
from hotloop.flows.layout import Layout
from support import assert_close

BOX, HALF, OPEN, ANGLE = [0, 1], [0, None], None, {"min": 0, "max": 2, "periodic": True}
SHAPES = {
    "box": ([BOX, BOX], [1, 0]),
    "half": ([OPEN, HALF], [1]),
    "angle": ([BOX, ANGLE], [1, 0]),
    "torus": ([ANGLE, ANGLE], [0, 1]),
    "angle and free": ([ANGLE, OPEN], [0]),
}
MIXED = [OPEN, HALF, ANGLE, BOX, OPEN], [2, 3, 1]
each_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=list(SHAPES))


@each_shape
def test_the_density_integrates_to_one_and_the_samples_follow_it(shape):
    flow = random_truncated_flow(*shape, clusters=2)
    edges = [np.linspace(*ends, 161) for ends in np.clip(flow.bounds, -3, 4)]
    grid = np.stack(np.meshgrid(*((x[1:] + x[:-1]) / 2 for x in edges)), -1).reshape(-1, 2)
    masses = np.exp(flow.log_prob(grid)) * np.prod([x[1] - x[0] for x in edges])
    assert masses.sum() == pytest.approx(1, abs=1e-3)
    samples = flow.transform(stats.qmc.Sobol(2, seed=0).random(4096))
    assert_close((samples.mean(0), (samples**2).mean(0)), (masses @ grid, masses @ grid**2), 5e-3)


@given(st.sampled_from([*SHAPES.values(), MIXED]), st.integers(0, 1000))
def test_the_inverse_undoes_the_transform(shape, seed):
    flow = random_truncated_flow(*shape, seed=seed)
    cube = np.random.default_rng(seed).uniform(size=(8, len(flow.names)))
    assert_close(flow.inverse_transform(flow.transform(cube)), cube, 1e-8)


@pytest.mark.parametrize("truncated", [False, True])
def test_the_inverse_of_a_mixture_takes_its_samples_to_a_uniform_cube(truncated):
    shape = {"clusters": 2, "ensemble": 3}
    flow = random_truncated_flow(*MIXED, **shape) if truncated else random_flow([BOX] * 2, **shape)
    cube = flow.inverse_transform(x := flow.sample(2000, 1))
    assert_close(flow.transform(cube), x, 1e-7)
    assert min(stats.kstest(column, "uniform").pvalue for column in cube.T) > 0.001
    with pytest.raises(ValueError, match="within the flow's bounds"):
        flow.inverse_transform(np.full(len(flow.names), -1.0))


def test_the_density_is_the_jacobian_of_the_transform():
    flow, cube = random_truncated_flow(*MIXED), np.random.default_rng(0).uniform(size=(6, 1, 5))
    steps = (
        flow.transform(cube + 1e-6 * np.eye(5)) - flow.transform(cube - 1e-6 * np.eye(5))
    ) / 2e-6
    assert_close(flow.log_prob(flow.transform(cube[:, 0])), -np.linalg.slogdet(steps)[1])


@given(st.integers(0, 1000))
def test_the_density_is_continuous_at_bounds_and_seams(seed):
    flow = random_truncated_flow(*MIXED, seed=seed, clusters=2)
    for column, near, at in [
        (1, 1e-7, 0),
        (3, 1 - 1e-7, 1),
        (2, 2 - 1e-7, 0),
        (2, 0.3 - 1e-7, 4.3),
    ]:
        pair = np.full((2, 5), 0.5)
        pair[:, column] = near, at
        first, second = flow.log_prob(pair)
        assert np.isfinite(first)
        assert first == pytest.approx(second, abs=1e-4)


@pytest.mark.slow
def test_jax_agrees_with_numpy_and_has_finite_gradients_on_the_bounds():
    flow = random_truncated_flow(*MIXED, clusters=2, ensemble=2)
    cube = np.random.default_rng(0).uniform(size=(20, 5))
    x = np.vstack([flow.transform(cube), [[0, 0, 0, 0, 0], [1, 5, -7, 1, 3]]])
    values, grads = jax.jit(jax.vmap(jax.value_and_grad(flow.log_prob)))(jnp.asarray(x))
    assert_close(values, flow.log_prob(x), 1e-3)
    assert np.isfinite(grads).all()
    assert_close(jax.jit(flow.transform)(cube), x[:20], 1e-3)
    assert_close(jax.jit(flow.inverse_transform)(x[:20]), flow.inverse_transform(x[:20]), 1e-3)


@given(st.permutations("abcde"))
def test_the_order_of_the_columns_changes_nothing(tmp_path_factory, names):
    flow, folder = random_truncated_flow(*MIXED), tmp_path_factory.mktemp("flow")
    save(flow.reordered(names), folder)
    moved, x = load(folder), flow.sample(5, 0)
    columns = [flow.names.index(name) for name in names]
    assert_close(moved.log_prob(x[:, columns]), flow.log_prob(x), 1e-10)
    assert_close(moved.sample(5, 0), x[:, columns], 1e-10)


def test_only_bounds_that_rows_are_near_are_truncated():
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.normal(size=(3000, 4)), generator.uniform(0, 2, 3000)])
    x[:, 1], x[:, 3] = abs(x[:, 1]), x[:, 3] / 20 % 2
    priors = {"a": [-6, 6], "b": [0, 9], "d": ANGLE, "e": ANGLE}
    layout = Layout.of(chain_of(x, priors=priors))
    assert (layout.truncated, layout.circular) == ((4, 1), 1)
    assert layout.seams[3] == pytest.approx(-1, abs=0.1)  # so that the peak at 0 is whole


@fits
@pytest.mark.parametrize("correlation", [0.6, 0.95])
def test_an_upper_limit_has_the_right_density_at_its_bound(correlation):  # pycbc 5167
    target, (points, truth) = upper_limit(correlation), along_the_limit(correlation)
    for seed in range(3):
        x, _ = target.draw(np.random.default_rng(seed), 10_000)
        flow = fit(x, priors=target.box, seed=seed)
        np.testing.assert_allclose(flow.log_prob(points), truth, atol=0.3)


@fits
def test_a_flat_posterior_is_flat_into_its_corners():
    flow = fit(np.random.default_rng(0).uniform(size=(5000, 2)), priors=[BOX, BOX])
    np.testing.assert_allclose(flow.log_prob([[0, 0], [0, 1], [1, 0.5], [1, 1]]), 0, atol=0.15)
    assert flow.statistics.kl.value == pytest.approx(0, abs=0.005)


@fits
@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("truth", [stats.loguniform(1e-6, 1), stats.lomax(3)], ids=["log", "lomax"])
def test_rows_that_pile_up_against_a_bound(truth, side):
    x = truth.rvs((5000, 2), random_state=0)
    flow = fit(side * x, priors=[sorted(side * np.array(truth.support()))] * 2)
    points = truth.ppf([[0, 0.5], [0.1, 0.1], [0.9, 0]])
    np.testing.assert_allclose(flow.log_prob(side * points), truth.logpdf(points).sum(1), atol=0.3)


@fits
@pytest.mark.parametrize("concentration", [0.5, 4])
def test_a_peak_on_the_seam_is_one_peak(concentration):  # cobaya 438
    generator = np.random.default_rng(0)
    angle = generator.vonmises(0, concentration, 5000) % (2 * np.pi)
    priors = [{"min": 0, "max": 2 * np.pi, "periodic": True}, [-5, 5]]
    flow = fit(np.column_stack([angle, generator.normal(np.sin(angle), 0.3)]), priors=priors)
    angles = np.array([0, 1e-9, -1e-9, 2 * np.pi, 1, 7])
    truth = stats.vonmises.logpdf(angles, concentration) + stats.norm.logpdf(0, 0, 0.3)
    np.testing.assert_allclose(flow.log_prob(np.c_[angles, np.sin(angles)]), truth, atol=0.2)
    assert len(flow.masses) == 1
    assert 0 <= flow.sample(2000, 0)[:, 0].min() < 0.01
