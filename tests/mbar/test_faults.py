"""What users of other MBAR codes have met. Numbers are pymbar's issues and pull requests."""

import warnings
from pathlib import Path

import alchemtest
import jax.numpy as jnp
import numpy as np
import pytest

from hotloop.mbar import MBARError, OverlapWarning, equilibration, solve
from hotloop.mbar.energies import Energies
from oscillators import autoregressive, wells

both_solvers = pytest.mark.parametrize("solver", ["newton", "adaptive"])


@both_solvers
@pytest.mark.parametrize("offset", [50, 1e7])
def test_544_large_offsets_cost_no_iteration(solver, offset):
    u_kn, N_k, _ = wells([0, 1, 2, 3])
    plain = solve(u_kn, N_k, solver=solver)
    shifted = solve(u_kn + offset * np.arange(4)[:, None], N_k, solver=solver)
    np.testing.assert_allclose(shifted.f - offset * np.arange(4), plain.f, rtol=0, atol=1e-8)
    assert shifted.iterations <= plain.iterations + 1 <= 7


@both_solvers
def test_419_free_energies_that_span_thousands(solver):
    folder = Path(alchemtest.__file__).parent / "generic" / "BFGS"
    with pytest.warns(OverlapWarning):
        found = solve(np.load(folder / "u_nk.npy"), np.load(folder / "N_k.npy"), solver=solver)
    assert (found.f[-1], found.df[-1]) == pytest.approx((-4510.924185, 1.160334), abs=1e-6)


@both_solvers
@pytest.mark.parametrize("seed", range(5))
def test_490_a_disconnected_state_is_named(solver, seed):
    u_kn, N_k, _ = wells([0, 0.5, 2], [10, 10, 1000], seed=seed)
    with pytest.raises(MBARError, match="no overlap between state 2 and states 0, 1") as error:
        solve(u_kn, N_k, solver=solver)
    assert error.value.states == (2,)


def test_states_that_exclude_each_other_are_named():
    u_kn = np.where(np.eye(3).repeat(10, axis=1), 0, np.inf)
    with pytest.raises(MBARError, match="groups: state 0; state 1; state 2"):
        solve(u_kn, [10, 10, 10])


def test_overlap_in_one_direction_only_is_none():
    u_kn = np.zeros((2, 20))
    u_kn[1, :10] = np.inf
    with pytest.raises(MBARError, match="no overlap"):
        solve(u_kn, [10, 10])


def test_519_poor_overlap_warns_and_keeps_the_larger_error():
    with pytest.warns(OverlapWarning, match="poor overlap between state 1 and state 0"):
        found = solve(*wells([0, 8])[:2])
    assert found.df[1] > 5 * found.bootstrap(20)[:, 1].std() > 0


def test_many_close_states_are_not_mistaken_for_poor_overlap():
    found = solve(*wells(np.linspace(0, 1, 48), counts=10)[:2])
    assert found.overlap.max() < 0.03
    assert found.warnings == []


@both_solvers
def test_a_hard_wall(solver):
    x = np.random.default_rng(0).uniform(0, [[2], [1]], (2, 2000)).ravel()
    found = solve([np.zeros(4000), np.where(x < 1, 0, np.inf)], [2000, 2000], solver=solver)
    assert found.f[1] == pytest.approx(-np.log((x[:2000] < 1).mean()), abs=1e-10)
    assert found.f[1] == pytest.approx(np.log(2), abs=3 * found.df[1])


def spoiled(place, value):
    u_kn, N_k, _ = wells([0, 1, 2])
    u_kn[place] = value
    return u_kn, N_k


U, N, _ = wells([0, 1, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (spoiled((2, 17), np.nan), "sample 17 in state 2 is NaN"),
        (spoiled((1, 599), -np.inf), "sample 599 in state 1 is -inf"),
        (spoiled((1, 205), np.inf), "sample 205 has infinite energy in state 1, which drew it"),
        ((U.T, N), "looks transposed"),
        ((U, N - 1), "N_k adds up to 597, but u_kn has 600"),
        ((U, [300, 300]), "a row for each of N_k's 2 states"),
        ((U, [200, 199.5, 200.5]), r"N_k\[1\] is 199.5"),
        ((U, [-1, 301, 300]), r"N_k\[0\] is -1"),
        ((U, [np.nan, 300, 300]), r"N_k\[0\] is nan"),
        ((U.reshape(3, 3, 200), N), "a matrix of states by samples"),
        ((U.astype(str), N), "real numbers"),
        (([[1, 2], [1]], [1, 1]), "rectangular"),
        ((U[:, :0], [0, 0, 0]), "no samples"),
        ((np.broadcast_to(0.0, (2, 2**30)), [2**29] * 2), "too large"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        solve(*arguments)


def test_564_growing_slices_and_near_shapes_share_one_compilation(compilations):
    whole = Energies.checked(*wells(np.arange(11), counts=3000)[:2])
    for tenths in range(1, 11):
        part = whole.keeping(np.flatnonzero(np.arange(33_000) % 3000 < 300 * tenths))
        solve(part.u_kn, part.N_k, max_iterations=499)
    solve(*wells(np.arange(12))[:2], max_iterations=499)
    assert compilations == ["jit(run)"]


def test_511_empty_bins_are_marked():
    u_kn, N_k, x = wells([0, 1, 2])
    profile = solve(u_kn, N_k).profile(x, np.linspace(-10, 10, 21), u_kn[0])
    np.testing.assert_array_equal(profile.counts, np.histogram(x, profile.edges[0])[0])
    for values in (profile.f, profile.df):
        np.testing.assert_array_equal(np.isnan(values), profile.counts == 0)
    assert 0 < np.isnan(profile.f).sum() < 20


def test_477_a_grid_of_bins_is_a_weighted_histogram():
    u_kn, N_k, x = wells([0, 1, 2])
    y, edges = np.cos(40 * x), [np.array([-2, -1, 0, 0.5, 1, 2, 4]), np.array([-1, 0.3, 1])]
    found = solve(u_kn, N_k)
    weights = np.exp(-u_kn[1]) / (N_k * np.exp(found.f) @ np.exp(-u_kn))
    expected = -np.log(np.histogram2d(x, y, edges, weights=weights, density=True)[0])
    profile = found.profile(np.c_[x, y], edges, u_kn[1])
    np.testing.assert_allclose(profile.f, expected - expected.min(), atol=1e-10)


def test_551_a_seed_fixes_the_bootstrap():
    found = solve(U, N)
    np.testing.assert_array_equal(found.bootstrap(5, seed=1), found.bootstrap(5, seed=1))
    assert not np.allclose(found.bootstrap(5, seed=1), found.bootstrap(5, seed=2))


@both_solvers
def test_571_the_tolerance_is_honoured(solver):
    def residual(f):
        shares = np.exp(f[:, None] - U)
        return abs((shares / shares.sum(0)).sum(1) / N - 1).max()

    loose, tight = (solve(U, N, solver=solver, tolerance=t) for t in (1e-1, 1e-12))
    assert residual(tight.f) < 1e-12 < 1e-6 < residual(loose.f) < 1e-1
    assert loose.iterations < tight.iterations


def test_too_few_iterations_name_the_states():
    with pytest.raises(MBARError, match=r"no convergence in 1 iterations.*worst in states? \d"):
        solve(U, N, max_iterations=1)


@pytest.mark.parametrize("decays", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_283_an_outlier_is_dropped(decays, seed):
    x = autoregressive(20_000, seed=seed)
    x += 1000 * (0.8 * decays) ** np.arange(len(x))
    found = equilibration(x)
    assert (15 if decays else 1) <= found.start < 2000
    assert found.inefficiency == pytest.approx(9, rel=0.25)


@pytest.mark.parametrize("length", [1, 2, 100])
def test_122_a_constant_series(length):
    found = equilibration(np.full(length, 0.1))
    assert found[:2] == (0, 1)
    assert "constant" in found.note


def test_an_unsampled_state_and_a_zero_observable_just_work():
    u_kn, N_k, x = wells([0, 1, 2, 3], counts=[200, 0, 200, 200])
    with warnings.catch_warnings(action="error"):
        found = solve(u_kn, N_k.astype(float))
        np.testing.assert_array_equal(found.expectation(0 * x), np.zeros((2, 4)))
    assert (abs(found.f) <= 3 * found.df).all()


@pytest.mark.parametrize("far", [lambda x: 50 * (x - 20) ** 2, lambda x: np.full_like(x, np.inf)])
def test_an_unsampled_state_out_of_reach_is_named(far):
    x = wells([0, 1, 2])[2]
    with pytest.raises(MBARError, match=r"no overlap .* unsampled state 3"):
        solve(np.vstack([U, far(x)]), [*N, 0])
    with pytest.raises(MBARError, match="no overlap"):
        solve(U, N).perturbed(far(x))
    with pytest.warns(OverlapWarning, match="fewer than 50 samples"):
        solve(U, N).expectation(x, 10 * (x - 4) ** 2)


def test_one_sampled_state_is_exponential_averaging():
    u_kn, N_k, _ = wells([0.5, 0], counts=[0, 500])
    assert solve(u_kn, N_k).f[1] == pytest.approx(np.log(np.exp(u_kn[1] - u_kn[0]).mean()))


def test_float64_is_used_and_does_not_leak():
    single = solve(jnp.asarray(U), jnp.asarray(N))
    assert single.f.dtype == np.float64
    np.testing.assert_allclose(single.f, solve(U.astype(np.float32).astype(float), N).f, atol=1e-14)
    assert jnp.ones(1).dtype == np.float32
