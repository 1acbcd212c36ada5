"""The answer runs from λ = 0 to 1 whatever the schedule, and contradictions are refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alchemy import LAMBDAS, TRUTH, energy, write_leg
from hotloop.inputs import InputError
from hotloop.mbar import MBARError
from hotloop.mbar.frames.path import path_order

GAUSS = (np.polynomial.legendre.leggauss(7)[0] + 1) / 2
MIDPOINTS = np.arange(0.05, 1, 0.1)


def write_table(path, lambdas, *, rise=2.0, scale=1.0, slopes=False):
    generator, tables = np.random.default_rng(0), {}
    for lam in sorted(lambdas):
        x = generator.normal(lam, (1 + 3 * lam) ** -0.5, 500)
        rate = (energy(x, lam + 1e-6, rise) - energy(x, lam - 1e-6, rise)) / 2e-6
        columns = {other: scale * energy(x, other, rise) for other in lambdas}
        tables[lam] = pd.DataFrame({"fep": rate} if slopes else columns).rename_axis("time")
    pd.concat({lam: tables[lam] for lam in lambdas}, names=["fep-lambda"]).to_csv(path / "a.csv")
    return path / "a.csv"


@pytest.mark.parametrize("order", [[4, 3, 2, 1, 0], [0, 2, 4, 1, 3], [2, 0, 1, 4, 3]])
def test_the_order_of_the_windows_changes_nothing(calculate, tmp_path, order):
    expected = calculate(write_table(tmp_path, LAMBDAS)).result()
    assert expected["ends"] == ["lambda 0", "lambda 1"]
    np.testing.assert_equal(calculate(write_table(tmp_path, LAMBDAS[order])).result(), expected)


@given(st.permutations(range(5)))
def test_a_path_of_several_components_is_put_in_order(order):
    rising = np.array([[0, 0], [0.5, 0], [1, 0], [1, 0.5], [1, 1]])
    np.testing.assert_array_equal(rising[order][path_order(rising[order])], rising)
    mixed, later = rising * [1, -1] + [0, 1], [0, *(k for k in order if k)]
    np.testing.assert_array_equal(mixed[later][path_order(mixed[later])], mixed)
    assert path_order(np.array([[0, 0], [1, 0.5], [0, 1], [0.5, 1]])) is None


@pytest.mark.parametrize("slopes", [False, True])
@pytest.mark.parametrize("nodes", [GAUSS, MIDPOINTS])
def test_windows_that_stop_short_of_the_ends_give_the_whole(calculate, tmp_path, nodes, slopes):
    result = calculate(write_table(tmp_path, nodes.round(4), rise=50, slopes=slopes)).result()
    assert result["ends"] == ["lambda 0", "lambda 1"]
    assert (result["estimator"] == "TI, Gaussian") == (slopes and nodes is GAUSS)
    for total in result["total"], *result["estimators"].values():
        assert abs(total["value"] - (TRUTH + 48)) < 3 * total["error"] < 0.2


@pytest.mark.parametrize("options", [{}, {"reach": 1}, {"reach": 0}])
def test_ends_can_be_chosen(calculate, tmp_path, options):
    write_leg(tmp_path, **options)
    f = calculate(tmp_path).result()["f"]
    result = calculate(tmp_path, ends=[0.75, 0.25], parts=2).result()
    assert result["ends"] == ["lambda 0.75", "lambda 0.25"]
    assert result["total"]["value"] == pytest.approx(f[1] - f[3])
    assert result["convergence"]["forward"]["value"][0] == pytest.approx(f[1] - f[3], abs=0.15)
    with pytest.raises(InputError, match=r"ends has λ = 0.3, but the states are at 0, 0.25"):
        calculate(tmp_path, ends=[0, 0.3])


def test_an_arrays_ends_go_by_number(calculate):
    result = calculate(None, ends=[1, 3]).result()
    assert result["ends"] == ["state 1", "state 3"]
    assert result["total"]["value"] == pytest.approx(result["f"][3] - result["f"][1])
    with pytest.raises(InputError, match="from 0 to 5"):
        calculate(None, ends=[0, 6])


def test_a_last_window_that_is_missing_is_reached_or_asked_about(calculate, tmp_path):
    for reach in 0, 1:
        (write_leg(tmp_path / str(reach), reach=reach) / "dhdl.4.xvg").unlink()
    found = calculate(tmp_path / "1").only
    assert found.estimator == "BAR and EXP"
    assert found.total.value == pytest.approx(TRUTH, abs=3 * found.total.error)
    with pytest.raises(InputError, match=r"Is one missing.*ends=\[0.0,0.75\]"):
        calculate(tmp_path / "0")
    assert calculate(tmp_path / "0", ends=[0, 0.75]).only.estimator == "TI"


def test_an_end_that_few_samples_reach_gives_no_total(calculate, tmp_path):
    x = np.random.default_rng(0).normal(size=2000)
    np.savez(tmp_path / "a.npz", u_kn=(x - [[0], [0], [3.2]]) ** 2 / 2, N_k=[1000, 1000, 0])
    with pytest.raises(MBARError, match="ends at the unsampled state 2"):
        calculate(tmp_path / "a.npz")


def test_what_few_windows_hide_counts_in_tis_error(calculate, tmp_path):
    def slope(lam):
        return 40 * np.exp(-4 * lam) + np.random.default_rng(0).normal(0, 0.1, 100)

    rows = [(t, lam, x) for lam in LAMBDAS for t, x in enumerate(slope(lam))]
    pd.DataFrame(rows, columns=["time", "fep-lambda", "fep"]).to_csv(tmp_path / "a.csv")
    total = calculate(tmp_path / "a.csv").total
    assert 0.5 < abs(total.value - 10 * (1 - np.exp(-4))) < 1.5 * total.error


@pytest.mark.parametrize("decorrelate", [False, True])
@pytest.mark.parametrize("scale", [2.494, 0.596])
def test_energies_that_are_not_in_kt_are_refused(calculate, tmp_path, scale, decorrelate):
    with pytest.raises(MBARError, match=r"contradict their energies.*in kT") as refusal:
        calculate(write_table(tmp_path, LAMBDAS, scale=scale), decorrelate=decorrelate)
    factor = float(str(refusal.value).split("have to be ")[1].split()[0])
    assert factor == pytest.approx(1 / scale, rel=0.15)
