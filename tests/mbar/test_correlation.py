"""Equilibration is cut, and every error allows for correlation."""

import numpy as np
import pytest
from scipy.signal import lfilter

from alchemy import LAMBDAS, TRUTH, energy, samples, write_leg
from hotloop.mbar import TooShort
from hotloop.mbar.analysing import Options, analyse
from hotloop.mbar.correlation.influences import Influences
from hotloop.mbar.correlation.timeline import Timeline
from hotloop.mbar.energies import Energies
from hotloop.mbar.estimate import Estimate
from hotloop.mbar.estimators.profile import histogram
from hotloop.mbar.frames.origins import Origins
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.problem import Problem
from mbar_trials import KINDS, tally, trial
from oscillators import wells


def noise(shape, inefficiency, seed=0):
    memory = (inefficiency - 1) / (inefficiency + 1)
    kicks = np.random.default_rng(seed).normal(size=shape)
    kicks[:, 1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], kicks)


def leg(z, **more):
    """From each state's x in standard deviations."""
    x = (LAMBDAS[:, None] + z / np.sqrt(1 + 3 * LAMBDAS[:, None])).ravel()
    energies = Energies.checked(energy(x, LAMBDAS[:, None]), [z.shape[1]] * 5)
    return Simulation(energies, observables=x[None], labelled=True, **more)


def analysed(simulation, edges=None, **options):
    return analyse(simulation, lambda x: Problem(x).solve(), Options(**options), edges)


def test_independent_samples_lose_nothing(calculate, tmp_path):
    write_leg(tmp_path)
    default, given = (calculate(tmp_path, decorrelate=x, parts=2).result() for x in (True, False))
    assert default.pop("inefficiency") == 1
    assert default.pop("bar")["error"] == pytest.approx(given.pop("bar")["error"], rel=1e-12)
    np.testing.assert_equal(default, given)


def test_every_error_widens_and_every_frame_is_kept():
    z = noise((5, 4000), 9)
    more = {"coordinates": z.reshape(-1, 1), "periods": (0,), "perturbed": leg(z).energies.u_kn[2:]}
    options = {"entropy": True, "replicates": 50, "parts": 2, "edges": [np.linspace(-1, 1, 3)]}
    wide, narrow = (analysed(leg(z, **more), decorrelate=x, **options) for x in (True, False))
    assert wide.total.value == narrow.total.value and not wide.simulation.origins.dropped

    def errors(found):
        result, reweighted = found.result(), found.reweighted
        return np.r_[
            result["df"][1:],
            result["bootstrap_df"][1:],
            result["bar"]["error"],
            result["estimators"]["BAR"]["error"],
            result["convergence"]["forward"]["error"],
            reweighted.expectations[0].error,
            reweighted.expectation_differences[0].error[0, 1:],
            reweighted.perturbed.error,
            reweighted.enthalpy.error[0, -1],
            reweighted.entropy.error[0, -1],
            reweighted.profile.df.max(),
        ]

    # A square of x is correlated for half as long as x is.
    ratios = errors(wide) / errors(narrow)
    assert ratios.min() > 1.7 and ratios.max() < 3.6
    assert wide.inefficiency == pytest.approx(8, rel=0.3)


def test_a_blocks_influence_is_what_more_weight_on_it_changes():
    u_kn, N_k, x = wells([0, 0.6, 1.5, 2], [1, 2, 1.5, 3], [300, 0, 300, 300])
    energies, edges = Energies.checked(u_kn, N_k), np.array([-1.0, 0.5, 2])
    mixture, _ = Problem(energies).solve()
    timeline = Timeline.of(Origins.in_order(N_k), x)
    influences, bins = Influences(mixture, timeline), histogram(mixture, x, edges, u_kn[0])
    sums = [influences.states(), influences.means(u_kn, x), influences.bins(bins, np.arange(2))]
    predicted = np.concatenate(sums).reshape(10, -1)

    def estimates(columns):
        found = Estimate.of(*Problem(Energies.checked(u_kn[:, columns], N_k)).solve())
        profile = found.profile(x[columns], edges, u_kn[0, columns])
        return np.r_[found.f, found.expectation(x[columns]).value, profile.f - profile.f[0]]

    one, other = np.flatnonzero(np.bincount(timeline.place)[timeline.place] == 1)[[3, 40]]
    columns = np.arange(900)
    change = estimates(np.where(columns == one, other, columns)) - estimates(columns)
    expected = predicted[:, timeline.place[other]] - predicted[:, timeline.place[one]]
    expected -= expected[[0] * 4 + [0] * 4 + [8] * 2] * np.repeat([1, 0, 1], [4, 4, 2])
    np.testing.assert_allclose(change, expected, rtol=0.05, atol=2e-5)
    assert abs(change).max() > 1e-3


def test_replicas_that_exchange_are_one_series():
    """Each state's own series looks nearly independent, and their sum is not."""
    z = np.random.default_rng(0).permuted(noise((5, 6000), 40), axis=0)
    found, apart = analysed(leg(z)), analysed(leg(noise((5, 6000), 40)))
    assert "exchange" in found.notes[0] and "exchange" not in apart.notes[0]
    assert found.total.error == pytest.approx(apart.total.error, rel=0.3)


def test_one_run_through_all_the_states_is_one_series():
    z = noise((1, 10_000), 30)[0]
    order = np.argsort(np.random.default_rng(0).permutation(10_000) % 5, kind="stable")
    zeros = np.zeros(10_000, int)
    origins = Origins(np.repeat(np.arange(5), 2000), 1.0 * order, zeros, zeros)
    found = analysed(leg(z[order].reshape(5, -1), recorded=origins))
    assert found.inefficiency == pytest.approx(25, rel=0.4)


TIME = np.arange(2000)


@pytest.mark.parametrize(
    ("drift", "least", "most"),
    [
        (2 * np.exp(-TIME / 60), 200, 700),
        (1.0 * (TIME < 600), 600, 900),
        (30.0 * (TIME < 5), 5, 100),
    ],
)
def test_a_start_is_cut_where_it_ends(drift, least, most):
    found = analysed(leg(noise((5, 2000), 3) + drift))
    assert least <= found.by_state["dropped"].min() <= found.by_state["dropped"].max() <= most
    assert found.total.value == pytest.approx(TRUTH, abs=3 * found.total.error)


def test_slopes_are_cut_with_the_energies(calculate, tmp_path):
    write_leg(tmp_path, drift=2 * np.exp(-np.arange(600) / 20))
    simulation = calculate(tmp_path, decorrelate=True).only.simulation
    assert simulation.origins.time.min() > 50
    np.testing.assert_array_equal(simulation.gradients.origins.time, simulation.origins.time)


@pytest.mark.parametrize(
    ("z", "cause"),
    [
        (noise((5, 2000), 1) + np.exp(-TIME / 1000), "still relaxing"),
        (noise((5, 300), 600), "correlated for about as long"),
        (noise((5, 4), 1), "so few frames"),
    ],
)
def test_a_run_too_short_to_tell_gives_no_total(z, cause):
    with pytest.raises(TooShort, match=rf"{cause}.* at least \d+ times as long"):
        analysed(leg(z))


def test_a_run_as_long_as_it_was_told_gives_the_truth():
    def relaxing(length):
        x = np.array([samples(k, length) - LAMBDAS[k] for k in range(5)])
        return leg(x * np.sqrt(1 + 3 * LAMBDAS[:, None]) + np.exp(-np.arange(length) / 500))

    with pytest.raises(TooShort) as refusal:
        analysed(relaxing(1000))
    total = analysed(relaxing(int(1000 * refusal.value.longer))).total
    assert refusal.value.longer <= 10 and total.value == pytest.approx(TRUTH, abs=3 * total.error)


@pytest.mark.slow
def test_one_error_bar_covers_the_truth_as_often_as_it_should():
    """benchmarks/bench_mbar.py has each kind apart, on many more seeds."""
    relaxing = [kind for kind in KINDS.values() if kind.get("relaxes", "slowest" not in kind)]
    sound = [kind for kind in KINDS.values() if kind not in relaxing]
    for kinds in sound, relaxing:
        found = tally(trial(seed, **kinds[seed % len(kinds)]) for seed in range(5000, 5400))
        assert 0.6 < found.covered < 0.76 and found.far < 0.02
        assert found.withheld < (0.01 if kinds is sound else 0.2)
