"""The MBAR recipe through its command line."""

import csv
from functools import partial
from pathlib import Path

import alchemtest
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from alchemy import KT, TRUTH, write_leg
from oscillators import autoregressive, wells, write_windows
from support import ROOT, read_metrics, read_result


@pytest.fixture
def mbar(command):
    return partial(command, recipe=ROOT / "recipes" / "mbar.py")


@pytest.fixture
def npz(tmp_path):
    def write(u_kn, N_k, *_, **more):
        np.savez(tmp_path / "input.npz", u_kn=u_kn, N_k=N_k, **more)
        return f"input={tmp_path / 'input.npz'}"

    return write


def read_table(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    return {name: [row[name] for row in rows] for name in rows[0]}


def numbers(cells):
    return np.array([float(cell or "nan") for cell in cells])


@pytest.mark.plots
def test_the_default_finds_the_exact_answer_and_keeps_the_contract(mbar, capsys):
    folder = mbar("bootstrap=100", "units=kJ/mol", "temperature=300")
    record, printed = read_result(folder), capsys.readouterr()
    result, kt = record["result"], 2.4943388
    assert (record["recipe"], record["stopped"], result["converged"]) == ("mbar", "converged", True)
    assert result["exact_f"] == pytest.approx(np.arange(6) * np.log(1.5) / 2)
    assert (abs(np.subtract(result["f"], result["exact_f"])) <= 3 * np.array(result["df"])).all()
    assert result["bootstrap_df"] == pytest.approx(result["df"], rel=0.25)
    assert result["expectations"][0]["value"] == pytest.approx(np.arange(6) / 2, abs=0.05)
    assert result["convergence"]["backward"]["value"][-1] == pytest.approx(result["f"][-1])
    assert result["warnings"] == [] and "warning" not in printed.err
    assert f"{kt * result['f'][-1]:.4f}" in printed.out and "exact_f" in printed.out

    states, pairs = (
        read_table(folder / f"{name}.csv") for name in ("free_energies", "differences")
    )
    for column in ("f", "df", "bootstrap_df", "exact_f"):
        assert numbers(states[column]) == pytest.approx(kt * np.array(result[column]))
    assert numbers(states["bar_step"])[1:] == pytest.approx(kt * np.array(result["bar"]["value"]))
    assert (len(pairs["f"]), pairs["f"][:5], set(pairs["unit"])) == (
        30,
        states["f"][1:],
        {"kJ/mol"},
    )
    for name in ("overlap", "free_energy", "convergence", "curves"):
        with Image.open(folder / f"{name}.png") as image:
            assert image.format == "PNG"
    assert jnp.ones(1).dtype == np.float32


def test_every_loop_takes_the_same_iterations_with_either_solver(mbar, npz):
    common, second = [npz(*wells([0, 1, 2], counts=50)), "convergence=0"], {}
    for solver in ("solver=newton", "solver=adaptive"):
        loops = ("loop=scan", "loop=manual", "loop=jit", "loop.whole=true")
        reference, *others = (mbar(*common, solver, loop) for loop in loops)
        second[solver] = read_metrics(reference)[1]["residual"]
        for folder in others:
            assert read_metrics(folder)[1]["residual"] == pytest.approx(second[solver])
            f = read_result(folder)["result"]["f"]
            assert f == pytest.approx(read_result(reference)["result"]["f"], abs=1e-11)
    assert second["solver=newton"] != pytest.approx(second["solver=adaptive"])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (wells([0, 0.5, 2], [10, 10, 1000]), [], "no overlap between state 2 and states 0, 1"),
        (wells([0, 1, 2]), ["steps=1"], "no convergence in 1 iterations"),
    ],
)
def test_a_failure_exits_with_no_number(mbar, npz, tmp_path, data, options, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        mbar(npz(*data), *options, folder=tmp_path / "out")
    result = read_result(tmp_path / "out")["result"]
    assert (result["f"], result["converged"]) == (None, False)
    assert not (tmp_path / "out/free_energies.csv").exists()


def test_poor_overlap_warns_against_the_bootstrap(mbar, npz, capsys):
    mbar(npz(*wells([0, 8])), "bootstrap=20", "convergence=0")
    errors = capsys.readouterr().err
    assert "warning: there is poor overlap" in errors and "Trust the larger" in errors


def test_samples_from_the_wrong_ensemble_are_refused(mbar, npz):
    u_kn, N_k, x = wells([0, 0.3, 0.6], counts=2000)
    u_kn[2] = (x + 0.6) ** 2 / 2
    with pytest.raises(SystemExit, match="do not follow the energies"):
        mbar(npz(u_kn, N_k, state_n=np.repeat([0, 1, 2], 2000)), "convergence=0")


def test_correlation_and_equilibration_are_allowed_for_unless_told_not_to(mbar, npz):
    x = np.concatenate([k + autoregressive(4000, seed=k) for k in range(3)])
    x[:100] += 30
    u_kn = (x - np.arange(3)[:, None]) ** 2 / 2
    data = npz(u_kn, [4000] * 3, A_n=x, u_ln=(x - 0.5) ** 2), "convergence=0"
    raw = read_result(mbar(*data, "decorrelate=false"))["result"]
    assert any("decorrelate=true" in warning for warning in raw["warnings"])

    folder = mbar(*data)
    kept, table = read_result(folder)["result"], read_table(folder / "free_energies.csv")
    assert kept["warnings"] == []
    assert 100 <= int(table["dropped"][0]) < 1000
    assert numbers(table["inefficiency"]) == pytest.approx([9] * 3, rel=0.4)
    assert kept["df"][-1] == pytest.approx(3 * raw["df"][-1], rel=0.3)
    assert kept["expectations"][0]["value"] == pytest.approx([0, 1, 2], abs=0.15)
    assert kept["perturbed"]["value"] == pytest.approx([np.log(2) / 2], abs=0.1)


@pytest.mark.plots
@pytest.mark.parametrize("centres", [[-1, 0, 1], [(0, 0), (0, 1), (1, 0), (1, 1)]])
def test_a_profile_across_a_period_is_written_and_drawn(mbar, tmp_path, centres):
    path = write_windows(tmp_path, centres, 4, shift=lambda x: x % 20)
    settings = [
        "units=kT",
        "period=20",
        "bins=10",
        "range=[-5,5]",
        f"dimensions={np.ndim(centres)}",
    ]
    folder = mbar(f"input={path}", "convergence=0", *(f"umbrella.{each}" for each in settings))
    table = read_table(folder / "profile.csv")
    assert numbers(table["samples"]).sum() == 400 * len(centres)
    assert [cell == "" for cell in table["f"]] == [cell == "0" for cell in table["samples"]]
    x, samples = numbers(table["x"]), numbers(table["samples"])
    assert np.average(x, weights=samples) == pytest.approx(0.8 * np.mean(centres), abs=0.05)
    assert numbers(table["f"])[samples >= 25].min() == 0
    assert (folder / "profile.png").exists() and (folder / "windows.png").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("precision=float32", "float32 is good to 0.01 kT"),
        ("units=kcal/mol", "needs a temperature"),
        ("solver=bfgs", "should be 'newton' or 'adaptive'"),
        ("bootstrap=1", "bootstrap=1: needs 0, or 2"),
        ("input=nowhere.npz", "input=nowhere.npz does not exist"),
        ("leave_out=0.5", "by their number from 0, not by λ"),
        ("umbrella.bins=0", "umbrella.bins"),
    ],
)
def test_bad_settings_get_one_message_before_any_work(mbar, tmp_path, override, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        mbar(override, folder=tmp_path / "out")
    assert not (tmp_path / "out/metrics.csv").exists()


@pytest.mark.plots
def test_two_legs_in_one_folder_give_their_difference(mbar, tmp_path, capsys):
    write_leg(tmp_path / "fep", "complex.{}.xvg", rise=5)
    write_leg(tmp_path / "fep", "solvent.{}.xvg", seed=1, reach=1)
    settings = "legs={a/b:complex,solvent:solvent}", "skip=20", "convergence=0", "units=kJ/mol"
    folder = mbar(f"input={tmp_path / 'fep'}", *settings)
    total, table = read_result(folder)["result"]["total"], read_table(folder / "legs.csv")
    assert total["value"] == pytest.approx(3, abs=3 * total["error"])
    assert numbers(table["f"])[-1] == pytest.approx(KT * total["value"])
    assert (table["leg"], table["mbar_f"][1:]) == (["a/b", "solvent", "total"], ["", ""])
    assert f"a/b - solvent: {total['value']:.4f}" in capsys.readouterr().out
    assert read_table(folder / "legs/solvent/dropped.csv")["frames"] == ["20"] * 10
    plots = {str(path.relative_to(folder)) for path in folder.rglob("*.png")}
    assert {"legs.png", "legs/a_b/overlap.png", "legs/solvent/dhdl.png"} <= plots


@pytest.mark.plots
def test_slopes_alone_give_ti(mbar, tmp_path):
    folder = mbar(f"input={write_leg(tmp_path / 'ti', reach=0)}", "convergence=2")
    result, table = read_result(folder)["result"], read_table(folder / "free_energies.csv")
    assert (result["estimator"], result["N_k"]) == ("TI", [200] * 5)
    assert result["f"][-1] == pytest.approx(TRUTH, abs=3 * result["df"][-1])
    assert numbers(table["ti_step"])[1:].sum() == pytest.approx(result["f"][-1])
    assert (folder / "convergence.png").exists()


@pytest.mark.slow
def test_tyk2_from_its_raw_files(mbar):
    path = Path(alchemtest.__file__).parent / "amber/tyk2_ejm_47~ejm_31"
    settings = f"input={path}", "legs=[complex,solvated]", "convergence=0"
    given = read_result(mbar(*settings, "decorrelate=false", "ends=[0.0092,0.9908]"))["result"]
    expected = {"MBAR": 0.4805, "BAR": 0.4598, "TI": 0.4815}  # by alchemlyb
    assert {k: x["value"] for k, x in given["estimators"].items()} == pytest.approx(
        expected, abs=1e-4
    )
    whole = read_result(mbar(*settings, "decorrelate=false"))["result"]
    assert whole["estimators"]["TI, Gaussian"]["value"] == pytest.approx(0.4848, abs=1e-4)
    assert whole["total"]["value"] == pytest.approx(0.4848, abs=whole["total"]["error"] / 2)
