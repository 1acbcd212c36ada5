"""Against references, against pymbar, and against what must not change."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotloop.mbar import bootstrap, solve
from hotloop.mbar.checks.cross_checks import convergence
from hotloop.mbar.energies import Energies
from hotloop.mbar.estimators.bennett import bar
from hotloop.mbar.frames.timeseries import inefficiency
from hotloop.mbar.problem import Problem
from hotloop.mbar.samples import _gpu_shape
from hotloop.measure.gpu.compiler import gpu_branches
from oscillators import REFERENCE_DATA, autoregressive, needs_reference_data, wells

pytestmark = pytest.mark.filterwarnings("ignore::hotloop.mbar.OverlapWarning")

U, N, X = wells([0, 0.6, 1.5, 2, 3], [1, 2, 1.5, 3, 2], [0, 300, 150, 220, 250])
SETS = ["gmx_benzene_coul", "gmx_benzene_vdw_unsampled", "gmx_abfe_complex", "amber_tyk2_inf"]
seeds = st.integers(0, 2**32 - 1)


def assert_same(actual, expected, tolerance=1e-8):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.fixture(scope="module")
def ours():
    return solve(U, N)


@pytest.fixture(scope="module")
def theirs(pymbar):
    protocol = {"method": "adaptive", "tol": 1e-14}
    return pymbar.MBAR(U, N, solver_protocol=(protocol,))


@needs_reference_data
@pytest.mark.optimized
@pytest.mark.parametrize("solver", ["newton", "adaptive"])
@pytest.mark.parametrize("name", [*SETS, "generic_bfgs"])
def test_real_data_agrees_with_its_reference(name, solver):
    data = np.load(REFERENCE_DATA / f"{name}.npz")
    found = solve(data["u_kn"], data["N_k"], solver=solver)
    assert_same(found.f, data["ref_f"])
    np.testing.assert_allclose(found.df, data["ref_df"], rtol=1e-6)
    assert_same(found.overlap, data["ref_overlap"])


def test_differences_overlap_and_effective_samples_agree_with_pymbar(ours, theirs):
    differences = theirs.compute_free_energy_differences()
    assert_same(ours.delta_f, differences["Delta_f"])
    assert_same(ours.d_delta_f, differences["dDelta_f"])
    assert_same(ours.overlap, theirs.compute_overlap()["matrix"])
    assert_same(ours.effective_samples, theirs.compute_effective_sample_number(), 1e-6)


def test_expectations_and_perturbed_states_agree_with_pymbar(ours, theirs):
    u_ln = np.array([(X - 1) ** 2, 0.7 * (X - 2.5) ** 2])
    for found, options in [
        (ours.expectation(X**3), {"A_n": X**3}),
        (ours.expectation(X, u_ln), {"A_n": X, "u_kn": u_ln}),
        (ours.expectation(U), {"A_n": U.copy(), "state_dependent": True}),
    ]:
        expected = theirs.compute_expectations(**options)
        assert_same(found, (expected["mu"], expected["sigma"]), 1e-7)
    expected = theirs.compute_perturbed_free_energies(np.r_[U[:1], u_ln])
    assert_same(ours.perturbed(u_ln), (expected["Delta_f"][0, 1:], expected["dDelta_f"][0, 1:]))


def test_a_profile_agrees_with_pymbars_bins_as_states(ours, theirs):
    profile = ours.profile(X, np.linspace(-0.5, 3.5, 9), U[2])
    in_bin = np.digitize(X, profile.edges[0]) == np.arange(1, 9)[:, None]
    expected = theirs.compute_perturbed_free_energies(np.where(in_bin, U[2], 1e3))
    lowest = profile.f.argmin()
    assert_same(profile.f, expected["Delta_f"][lowest])
    assert_same(profile.df, expected["dDelta_f"][lowest])


def test_a_profile_keeps_bins_that_would_underflow(ours):
    edges, step = [-1, 1.5, 4], 2000 * (X >= 1.5)
    rise = np.diff(ours.profile(X, edges, step).f) - np.diff(ours.profile(X, edges).f)
    assert_same(rise, 2000)


def test_neighbour_bar_agrees_with_pymbar(ours, pymbar):
    energies, expected = Energies.checked(U, N), []
    for i in (1, 2, 3):
        work = U[i + 1] - U[i]
        pair = work[energies.columns_of(i)], -work[energies.columns_of(i + 1)]
        found = pymbar.bar(*pair, uncertainty_method="MBAR")
        expected.append((found["Delta_f"], found["dDelta_f"]))
    assert_same([bar(energies, i, i + 1)[:2] for i in (1, 2, 3)], expected)


def test_neighbours_that_do_not_overlap_get_no_bar():
    energies = Energies.checked(*wells([0, 12, 3, 6, 9])[:2])
    found = [bar(energies, i, i + 1)[0] for i in range(4)]
    assert np.isnan(found).tolist() == [True, False, False, False]


def test_inefficiency_agrees_with_pymbar(pymbar):
    x = autoregressive(3000)
    assert inefficiency(x) == pytest.approx(pymbar.timeseries.statistical_inefficiency(x))


def test_convergence_solves_the_first_and_last_parts(ours):
    trend, energies = convergence(ours._mixture, 2), Energies.checked(U, N)
    columns = [np.arange(920)[energies.columns_of(k)] for k in range(1, 5)]
    for half, found in enumerate((trend.forward, trend.backward)):
        part = energies.keeping(np.concatenate([np.split(c, 2)[half] for c in columns]))
        expected = [solve(part.u_kn, part.N_k), ours]
        assert_same(found, np.transpose([(e.delta_f[1, 4], e.d_delta_f[1, 4]) for e in expected]))


@pytest.mark.parametrize("quick_iterations", [25, 1])
def test_each_replicate_is_mbar_on_the_resampled_columns(ours, monkeypatch, quick_iterations):
    monkeypatch.setattr(bootstrap, "QUICK_ITERATIONS", quick_iterations)
    monkeypatch.setattr(bootstrap, "BATCH_NUMBERS", 2000)
    draws = np.concatenate(list(bootstrap.resamplings(N, 3, seed=5))).astype(int)
    for f, counts in zip(ours.bootstrap(3, seed=5), draws, strict=True):
        assert_same(f, solve(np.repeat(U, counts, axis=1), N).f, 1e-6)


def test_both_errors_match_the_spread_over_repeated_experiments():
    repeats = [solve(*wells([0, 1, 2], [1, 2, 4], seed=seed)[:2]) for seed in range(200)]
    f, df = np.array([(each.f[-1], each.df[-1]) for each in repeats]).T
    assert f.mean() == pytest.approx(np.log(2), abs=3 * f.std() / 200**0.5)
    assert df.mean() == pytest.approx(f.std(), rel=0.15)
    assert repeats[0].bootstrap(400)[:, -1].std() == pytest.approx(f.std(), rel=0.2)


@pytest.mark.parametrize(("solver", "far"), [("newton", 300), ("newton", 3000), ("adaptive", 300)])
def test_a_start_far_from_the_answer_still_converges(ours, solver, far):
    mixture, _ = Problem(Energies.checked(U, N), np.array([0, far, -40, 25.0])).solve(solver)
    assert_same(mixture.f - mixture.f[0], ours.delta_f[1, 1:])


@given(seeds, st.sampled_from([1, 1e3, 1e6]))
def test_offsets_by_sample_change_nothing_and_by_state_only_shift(ours, seed, scale):
    generator = np.random.default_rng(seed)
    by_state, by_sample = (generator.normal(0, scale, size) for size in U.shape)
    found = solve(U + by_state[:, None] + by_sample, N)
    assert_same(found.f - (by_state - by_state[0]), ours.f)
    assert_same(found.df, ours.df)


@given(st.permutations(range(5)), seeds)
def test_reordering_states_and_samples_only_reorders(ours, order, seed):
    found = solve(U[order][:, np.random.default_rng(seed).permutation(920)], N[order])
    assert_same(found.delta_f, ours.delta_f[np.ix_(order, order)])
    assert_same(found.d_delta_f, ours.d_delta_f[np.ix_(order, order)])


@given(st.integers(0, 4), st.floats(0, 1))
def test_a_duplicated_state_may_take_any_part_of_the_samples(state, part):
    ours = solve(U, N, tolerance=1e-13)
    counts = np.insert(N, state, moved := int(part * N[state]))
    counts[state + 1] -= moved
    found = solve(np.insert(U, state, U[state], axis=0), counts, tolerance=1e-13)
    assert_same(found.f, np.insert(ours.f, state, ours.f[state]))
    assert_same(found.df**2, np.insert(ours.df, state, ours.df[state]) ** 2, 1e-12)


def test_a_gpus_blocks_give_the_same_answer(ours, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert_same(solve(U, N).f, ours.f)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda found: found.expectation(X[1:]), "A_n must be"),
        (lambda found: found.expectation(X * np.nan), "A_n must be"),
        (lambda found: found.perturbed(U.T), "u_ln needs rows of 920"),
        (lambda found: found.profile(X, 10), "edges needs an increasing array"),
        (lambda found: found.profile(X, [2, 1]), "edges needs an increasing array"),
        (lambda found: found.profile(X, [50, 60]), "no sample lies"),
        (lambda found: found.profile(X, [0, 1], U), "one state's"),
        (lambda found: found.bootstrap(1), "2 to 100,000"),
    ],
)
def test_bad_arguments_are_named(ours, call, message):
    with pytest.raises(ValueError, match=message):
        call(ours)


@given(states=st.integers(1, 2000), samples=st.integers(1, 10**8))
def test_on_a_gpu_the_padding_at_most_doubles_the_work(states, samples):
    padded_states, width, blocks, room = _gpu_shape(states, samples)
    assert states * samples <= padded_states * width * blocks
    assert padded_states * width * room <= 2 * states * samples


@pytest.mark.parametrize("block", [2**25, 2**10], ids=["one block", "several"])
def test_a_gpus_layout_gives_the_same_answers(ours, monkeypatch, block):
    monkeypatch.setattr("hotloop.mbar.samples.GPU_BLOCK", block)
    with gpu_branches():
        estimate = solve(U, N)
        replicates = estimate.bootstrap(3)
    assert_same(estimate.f, ours.f)
    assert_same(estimate.df, ours.df)
    assert_same(replicates, ours.bootstrap(3))


@pytest.mark.parametrize("error", [90, 400, 900])
def test_a_first_guess_far_from_the_answer_loses_no_sample(ours, error):
    """Seen from there, some states' factors are too faint to be stored as exponentials."""
    mixture, _ = Problem(Energies.checked(U, N), guess=error * np.array([0.0, 1, 1, 0])).solve()
    assert_same(mixture.f - mixture.f[0], ours.f[1:] - ours.f[1])
