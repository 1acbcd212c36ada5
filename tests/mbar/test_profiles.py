"""Where a profile may be trusted, its zero, its period and its barrier."""

import numpy as np
import pytest

from hotloop.inputs import InputError
from hotloop.mbar import MBARError, OverlapWarning, solve
from oscillators import write_windows

IN_KT = {"units": "kT"}
PLUMED = "#! FIELDS time phi\n#! SET min_phi {}\n#! SET max_phi {}"


def write_sampled(folder, surface, grid, centres, spring, period=0, heading=""):
    """Windows on any surface, drawn from a fine grid of points."""
    generator, lines = np.random.default_rng(0), []
    grid, centres = np.reshape(grid, (len(grid), -1)), np.reshape(centres, (len(centres), -1))
    for k, centre in enumerate(centres):
        away = (grid - centre + period / 2) % period - period / 2 if period else grid - centre
        p = np.exp(-surface(*grid.T) - spring * (away**2).sum(axis=1) / 2)
        rows = np.c_[np.arange(500), generator.choice(grid, 500, p=p / p.sum())]
        np.savetxt(folder / f"{k}.dat", rows, header=heading, comments="")
        lines.append(" ".join(map(str, [f"{k}.dat", *centre, *[spring] * len(centre)])))
    (folder / "meta.txt").write_text("\n".join(lines))
    return folder / "meta.txt"


def torsion(x):
    return 3 * np.cos(2 * x) + np.sin(x)  # wells of -4 and -2 kT, and passes of about 3


def write_torsion(folder, heading):
    grid, centres = (np.linspace(-np.pi, np.pi, n, endpoint=False) for n in (5000, 20))
    return write_sampled(folder, torsion, grid, centres, 25, 2 * np.pi, heading)


@pytest.mark.parametrize("ends", [("-pi", "pi"), ("0", "2*pi"), ("-3.141593", "3.141593")])
def test_a_declared_period_is_read(calculate, tmp_path, ends):
    found = calculate(write_torsion(tmp_path, PLUMED.format(*ends)), umbrella=IN_KT).only
    (edges,), barrier = found.reweighted.profile.edges, found.reweighted.barrier
    assert np.std(found.reweighted.profile.f - torsion((edges[1:] + edges[:-1]) / 2)) < 0.2
    np.testing.assert_allclose(barrier.wells[:, 0], [-np.pi / 2, np.pi / 2], atol=0.2)
    assert (abs(barrier.height - [7.04, 5.04]) < 3 * barrier.error).all()


def test_a_period_that_is_missing_or_contradicted_is_named(calculate, tmp_path):
    with pytest.raises(InputError, match=r"Add umbrella\.period=6\.28318"):
        calculate(write_torsion(tmp_path, ""), umbrella=IN_KT)
    path = write_torsion(tmp_path, PLUMED.format("-pi", "pi"))
    with pytest.raises(
        InputError, match=r"declare a period of 6\.28319, but umbrella\.period is 360"
    ):
        calculate(path, umbrella=IN_KT | {"period": 360})


def test_in_two_dimensions_the_barrier_is_the_saddle(calculate, tmp_path):
    def square(count):
        axes = np.meshgrid(np.linspace(-1.6, 1.6, count), np.linspace(-1, 1, count))
        return np.stack(axes, -1).reshape(-1, 2)

    path = write_sampled(
        tmp_path, lambda x, y: 4 * (x**2 - 1) ** 2 + 4 * y**2, square(200), square(7), 15
    )
    barrier = calculate(path, umbrella=IN_KT | {"bins": 25}).only.reweighted.barrier
    assert abs(barrier.top).max() < 0.25
    np.testing.assert_allclose(barrier.height, 4, atol=0.5)


def test_one_well_has_no_barrier_and_a_stray_sample_is_not_its_zero(calculate, tmp_path):
    centres = np.stack(np.meshgrid(*[np.linspace(0, 2, 5)] * 2), -1).reshape(-1, 2)
    found = calculate(write_windows(tmp_path, centres, 16), umbrella=IN_KT).only
    profile, (x, y) = (
        found.reweighted.profile,
        [(e[1:] + e[:-1]) / 2 for e in found.reweighted.profile.edges],
    )
    assert profile.counts.flat[np.nanargmin(profile.f)] <= 2 and found.reweighted.barrier is None
    assert profile.counts[profile.df == 0] >= 10
    offset = np.nanmedian(profile.f - np.add.outer(x**2, y**2) / 2)
    assert abs(offset) < 2 * np.nanmedian(profile.df) < -np.nanmin(profile.f)


def test_a_mistaken_unit_is_named(calculate, tmp_path):
    path = write_windows(tmp_path, [0, 0.3, 0.6], 20)
    assert calculate(path, umbrella=IN_KT).warnings == []
    with pytest.raises(MBARError, match="contradict their springs"):
        calculate(path, temperature=100)
    with pytest.raises(InputError, match="over three periods"):
        calculate(path, umbrella=IN_KT | {"period": 0.1})


def test_three_coordinates_are_not_taken_for_two_and_a_temperature(calculate, tmp_path):
    path = write_windows(tmp_path, [(0, 0, 0), (0.3, 0, 1)], 15)
    with pytest.raises(InputError, match="x0 y0 z0 kx ky kz"):
        calculate(path)


@pytest.mark.parametrize("seed", range(3))
def test_a_state_out_of_reach_is_refused_or_warned_of(seed):
    centres = np.array([[0], [0.5], [1]])
    x, y = np.random.default_rng(seed).normal([np.zeros(3000), np.repeat(centres, 1000)])
    estimate = solve(x**2 / 2 + (y - centres) ** 2 / 2, [1000] * 3)

    def profile(far):
        return estimate.profile(x, np.linspace(-2, 2, 9), x**2 / 2 + (y - far) ** 2 / 2)

    with pytest.raises(MBARError, match="no overlap"):
        profile(20)
    with pytest.warns(OverlapWarning, match="few of the samples"):
        profile(3)
    assert np.ptp(profile(1).f) == pytest.approx(1.5, abs=0.3)


def test_a_steep_profile_is_within_reach_bin_by_bin(calculate, tmp_path):
    path = write_sampled(
        tmp_path, lambda x: 60 * x, np.linspace(-1, 2, 9000), np.linspace(0, 1, 16), 400
    )
    found = calculate(path, umbrella=IN_KT)
    assert found.warnings == [] and np.nanmax(found.only.reweighted.profile.f) > 55
