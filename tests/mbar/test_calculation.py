"""Choosing files and frames, legs and repeats, and the estimators beside MBAR."""

import bz2
import re
import shutil
from pathlib import Path

import alchemtest
import numpy as np
import pandas as pd
import pytest
from alchemlyb.parsing import amber, gmx, gomc, namd

from alchemy import KT, LAMBDAS, TRUTH, energy, samples, write_leg
from hotloop.inputs import InputError
from hotloop.mbar import MBARError
from hotloop.mbar.energies import Energies
from hotloop.mbar.estimators.curves import by_neighbours, by_ti
from hotloop.mbar.frames import file_names
from hotloop.mbar.frames.simulation import Gradients, Simulation
from support import slow

ALCHEMTEST = Path(alchemtest.__file__).parent


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """Two legs that differ by 3 kT, each with three repeats and a stage of equilibration."""
    folder = tmp_path_factory.mktemp("tree [2026]")
    for seed, (leg, repeat) in enumerate(np.ndindex(2, 3)):
        place, rise = folder / ["complex", "solvent"][leg] / f"rep_{repeat + 9}", [5, 2][leg]
        write_leg(place, "lambda{}/MD/prod.xvg", seed, rise=rise)
        write_leg(place, "lambda{}/NVT/nvt.xvg", seed + 6, drift=1.0, frames=slice(20))
        (place.parent / "repeat.sh").touch()
    return folder


def test_legs_and_repeats_give_a_difference_and_its_spread(calculate, tree):
    settings = {"legs": ["complex", "solvent"], "files": "prod.xvg", "units": "kJ/mol"}
    result = calculate(tree, repeats="rep*", correction=KT, **settings).result()
    total, (first, second) = result["total"], result["legs"]
    assert total["value"] == pytest.approx(3 + 1, abs=3 * total["error"])
    assert list(first["repeats"]) == ["rep_9", "rep_10", "rep_11"]
    alone = [calculate(tree / "solvent" / r, files="MD").total for r in second["repeats"]]
    values, errors = np.transpose(alone)
    assert (second["value"], second["spread"]) == pytest.approx((values.mean(), values.std(ddof=1)))
    assert second["error"] == pytest.approx(
        max(np.linalg.norm(errors) / 3, second["spread"] / 3**0.5)
    )
    assert total["value"] == pytest.approx(first["value"] - second["value"] + 1)
    for key in ("error", "spread"):
        assert total[key] == pytest.approx(np.hypot(first[key], second[key]))
    assert result["warnings"] == [] and list(result["estimators"]) == ["MBAR", "BAR", "TI"]

    unnamed = calculate(tree, correction=KT, **settings).result()
    assert unnamed["total"] == pytest.approx(total)


def test_legs_may_be_patterns_paths_or_added_as_segments(calculate, tree):
    settings = {"files": "rep_9/*/MD"}
    first, second = (
        calculate(tree / leg, **settings).total.value for leg in ("complex", "solvent")
    )
    paths = {"a": str(tree / "complex"), "b": f"{tree}/solvent/rep*/*/MD/*.xvg"}
    assert calculate(None, legs=paths, **settings).total.value == pytest.approx(first - second)
    assert calculate(tree, legs=["s*", "c*"], **settings).total.value == pytest.approx(
        second - first
    )
    both = calculate(tree, segments=["complex", "solvent"], **settings)
    assert both.total.value == pytest.approx(first + second)


NAMES = ["a/prod.xvg", "a/pre_prod.xvg.gz", "b/prod.xvg.gz", "prod2/x.1.xvg", "x.10.xvg"]
NAMES += ["c/md.xvg", "c/md.part0002.xvg.gz"]


@pytest.mark.parametrize(
    ("pattern", "picked"),
    [
        ("prod.xvg", [0, 2]),
        ("prod", [0, 1, 2]),
        ("prod*", [0, 2, 3]),
        ("./a/", [0, 1]),
        ("**/x.?.xvg", [3]),
        ("[!ac]/*.xvg", [2]),
        ("md.xvg", [5, 6]),
        ("md.part0002.xvg", [6]),
        ("[a-b]/prod.xvg", [0, 2]),
        ("1", [3]),
        ("(x|[", []),
    ],
)
def test_a_pattern_picks_whole_parts_or_else_words(pattern, picked):
    assert list(file_names.matching(pattern, NAMES)) == [NAMES[i] for i in picked]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"files": "npt"}, "files=npt picks no file.*such as complex/rep_9/lambda0/MD/prod.xvg"),
        ({"legs": ["complex", "vacuum"]}, "legs=vacuum picks no file"),
        ({"legs": "complex,solvent"}, "A list needs brackets"),
        ({"legs": ["a", "b", "c"]}, "one or two"),
        ({"legs": ["complex", "rep_9"]}, "would count twice"),
        ({"legs": ["complex"], "leave_out": {"other": [1]}}, "other, which is not among"),
        ({"files": "complex/**/MD", "leave_out": 5}, "the states are 0 to 4"),
        ({"files": "complex/**/MD", "leave_out": [0, 1, 2, 3]}, "must leave two"),
        ({"files": "complex/**/MD", "skip": 200}, "leaves nothing.*the last is 199 later"),
        ({"files": "complex/**/MD", "entropy": True}, "whole energy"),
    ],
)
def test_a_choice_that_does_not_fit_is_named(calculate, tree, settings, message):
    with pytest.raises(InputError, match=message):
        calculate(tree, **settings)


def test_a_segment_may_be_in_one_leg_and_one_left_out_is_a_warning(calculate, tmp_path):
    for seed, name in enumerate(["ligand_coul", "protein_ligand_coul", "protein_ligand_bonded"]):
        write_leg(tmp_path, name + ".{}.xvg", seed, whole=True)
    legs = ["protein_ligand", "ligand"]
    found = calculate(tmp_path, legs=legs, segments=["bonded", "coul"], entropy=True)
    assert found.warnings == []
    expected = {"total": TRUTH, "enthalpy": 2, "entropy": 2 - TRUTH}
    for key, truth in expected.items():
        assert found.result()[key]["value"] == pytest.approx(
            truth, abs=3 * found.result()[key]["error"]
        )
    (warning,) = calculate(tmp_path, legs=legs, segments="coul").warnings
    assert "no segment picks 5 files" in warning and "bonded" in warning


def test_legs_over_different_stretches_of_lambda_are_refused(calculate, tree):
    settings = {"legs": ["complex", "solvent"], "files": "rep_9/*/MD"}
    message = "complex runs from lambda 0.25 to lambda 1, but solvent from lambda 0 to"
    with pytest.raises(InputError, match=message):
        calculate(tree, leave_out={"complex": 0}, **settings)
    assert calculate(tree, leave_out={"complex": 2}, **settings).warnings == []


def test_tables_by_window_are_joined(calculate, tmp_path):
    tables = [gmx.extract_u_nk(str(file), T=300) for file in sorted(write_leg(tmp_path).iterdir())]
    for k, table in enumerate(tables):
        table.to_csv(tmp_path / f"window{k}.csv")
    assert calculate(tmp_path / "window*.csv").total == pytest.approx(calculate(tmp_path).total)


def test_a_temperature_that_could_be_celsius_is_a_warning(calculate):
    assert "kelvin" in calculate(None, temperature=27).result()["warnings"][0]


def test_repeats_that_disagree_warn_and_a_copy_counts_once(calculate, tmp_path):
    write_leg(tmp_path / "1")
    write_leg(tmp_path / "2", seed=1, rise=3)
    shutil.copytree(tmp_path / "2", tmp_path / "3")
    found = calculate(tmp_path, repeats="[1-3]")
    copy, disagreement = found.warnings
    assert copy == "3 is a copy of 2, so counts once." and "repeats differ" in disagreement
    assert found.total.error == pytest.approx(0.5, abs=0.1)


def test_skipping_and_leaving_out_equal_never_having_run(calculate, tmp_path):
    found = calculate(write_leg(tmp_path, start=1000), skip=50, leave_out=[0, 2]).result()
    x = np.concatenate([samples(k)[50:] for k in (1, 3, 4)])
    np.savez(tmp_path / "a.npz", u_kn=energy(x, LAMBDAS[[1, 3, 4], None]), N_k=[150] * 3)
    np.testing.assert_allclose(found["f"], calculate(tmp_path / "a.npz").result()["f"], atol=1e-6)
    assert found["states"] == ["lambda 0.25, was 1", "lambda 0.75, was 3", "lambda 1, was 4"]
    assert found["frames"]["dropped"] == {"of a state left out": 400, "skipped": 150}


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"reach": 1}, ["BAR", "TI"]),
        ({"reach": 1, "slope": False}, ["BAR"]),
        ({"reach": 0}, ["TI"]),
    ],
)
def test_bar_and_ti_stand_alone(calculate, tmp_path, options, names):
    full = calculate(write_leg(tmp_path / "full")).only.totals()
    found = calculate(write_leg(tmp_path / "part", **options), parts=4).only
    assert found.totals() == {name: full[name] for name in names}
    assert (found.estimator, found.warnings) == (names[0], [])
    half = calculate(tmp_path / "part", skip=100).total
    assert found.convergence.backward.value[1] == pytest.approx(half.value)
    thinned = calculate(tmp_path / "part", decorrelate=True).total
    assert thinned.value == pytest.approx(TRUTH, abs=3 * thinned.error)


def test_a_missing_neighbour_leaves_only_ti(calculate, tmp_path):
    for name, slope in (("with", True), ("without", False)):
        (write_leg(tmp_path / name, reach=1, slope=slope) / "dhdl.2.xvg").unlink()
    found = calculate(tmp_path / "with").only
    assert found.estimator == "TI" and "BAR cannot step from state 1" in found.warnings[0]
    with pytest.raises(MBARError, match="BAR cannot step from state 1"):
        calculate(tmp_path / "without")


def test_a_table_of_slopes_gives_ti(calculate, tmp_path):
    files = sorted(write_leg(tmp_path).iterdir())
    pd.concat([gmx.extract_dHdl(str(file), T=300) for file in files]).to_csv(tmp_path / "a.csv")
    assert calculate(tmp_path / "a.csv").only.totals()["TI"] == pytest.approx(
        calculate(tmp_path).only.totals()["TI"]
    )


def test_the_errors_of_bar_and_ti_match_their_scatter():
    found, own = [], np.repeat(LAMBDAS, 200)
    for seed in range(300):
        x = np.concatenate([samples(k, seed=seed) for k in range(5)])
        simulation = Simulation(Energies.checked(energy(x, LAMBDAS[:, None]), [200] * 5))
        slopes = (energy(x, own + 1e-6) - energy(x, own - 1e-6)) / 2e-6
        ti = by_ti(Gradients(slopes[None], simulation.origins), LAMBDAS[:, None], (0, 4))
        found.append([by_neighbours(simulation)[1].total, ti.total])
    values, errors = np.transpose(found)
    np.testing.assert_allclose(errors.mean(axis=1), values.std(axis=1), rtol=0.1)


def test_enthalpy_and_entropy_of_a_narrowing_well(calculate, tmp_path):
    result = calculate(write_leg(tmp_path, whole=True), entropy=True).result()
    for name, truth in (("enthalpy", 2 * LAMBDAS), ("entropy", -np.log(1 + 3 * LAMBDAS) / 2)):
        assert (abs(result[name]["value"] - truth) <= 3 * result[name]["error"]).all()
        assert result[name]["error"].max() < 0.1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "parser", "temperature"),
    [
        ("amber/bace_CAT-13d~CAT-17a/solvated/recharge", amber, 298),
        ("amber/simplesolvated/charge", amber, 298),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("gmx/benzene/Coulomb", gmx, 300),
                ("gmx/benzene/VDW", gmx, 300),
                ("gmx/ethanol", gmx, 300),
                ("gmx/ABFE/complex", gmx, 300),
                ("gmx/ABFE/ligand", gmx, 300),
                ("gmx/expanded_ensemble/case_1", gmx, 300),
                ("gmx/expanded_ensemble/case_3", gmx, 300),
                ("gmx/water_particle/with_total_energy", gmx, 300),
                ("gomc/benzene", gomc, 298),
                ("amber/bace_CAT-13d~CAT-17a/complex/vdw", amber, 298),
                ("amber/simplesolvated/vdw", amber, 298),
            ]
        ),
    ],
)
def test_every_estimator_agrees_with_alchemlybs(calculate, estimators, name, parser, temperature):
    files = sorted(
        str(f) for f in (ALCHEMTEST / name).rglob("*.*") if f.suffix != ".rst" and f.is_file()
    )
    options = {"filter": False} if parser is gmx else {}  # or it drops good frames
    tables = [parser.extract(file, temperature, **options) for file in files]
    ours = calculate(ALCHEMTEST / name).only
    dhdl = pd.concat([each["dHdl"] for each in tables]).dropna()
    copies = dhdl.reset_index().duplicated().to_numpy()  # runs from one structure, at time 0
    theirs = {"TI": estimators.TI().fit(dhdl[~copies])}
    if tables[0]["u_nk"] is not None:
        u_nk = pd.concat([each["u_nk"] for each in tables])
        theirs |= {"MBAR": estimators.MBAR().fit(u_nk), "BAR": estimators.BAR().fit(u_nk)}
    assert ours.curves.keys() == theirs.keys()
    for key, fit in theirs.items():
        curve = ours.curves[key]
        np.testing.assert_allclose(curve.f, fit.delta_f_.iloc[0], rtol=0, atol=1e-5)
        # Its BAR has another formula for the error, and its TI takes components as independent.
        exact = key == "MBAR" or (key == "TI" and len(ours.simulation.components) == 1)
        steps = np.diag(curve.errors, 1), np.diag(fit.d_delta_f_, 1)
        np.testing.assert_allclose(*steps, rtol=1e-4 if exact else 0.25, atol=1e-7)
    if subtotals := [found["MBAR"].value for *_, found in ours.subtotals()]:
        assert sum(subtotals) == pytest.approx(ours.curve.total.value)


def without_overwritten_steps(files, folder):
    """alchemlyb counts a step twice if a restart wrote it again."""
    seen = set()
    for file in map(Path, reversed(files)):
        window = re.search(r"\d+", file.name)[0]
        kept = []
        for line in bz2.decompress(file.read_bytes()).decode().splitlines(keepends=True):
            step = (window, *line.split()[:2])
            if line.startswith("#") or step not in seen:
                kept.append(line)
            seen.add(step)
        (folder / file.stem).write_text("".join(kept))
    return [str(folder / Path(file).stem) for file in files]


@pytest.mark.parametrize(
    "name", ["idws", slow("tyr2ala"), slow("restarted"), slow("restarted_reversed")]
)
def test_namd_agrees_with_alchemlybs_bar(calculate, estimators, tmp_path, name):
    files = sorted(map(str, (ALCHEMTEST / "namd" / name).rglob("*.bz2")))
    if name == "tyr2ala":
        one, other = (
            namd.extract_u_nk(file, 300).astype(float).dropna(how="all") for file in files
        )
        u_nk = one.combine_first(other)
    else:
        if "restarted" in name:
            files = without_overwritten_steps(files, tmp_path)
        u_nk = namd.extract_u_nk(files, 300).astype(float).sort_index(axis=1)
    theirs = estimators.BAR().fit(u_nk).delta_f_.iloc[0, -1]
    ours = calculate(ALCHEMTEST / "namd" / name, temperature=300).only.simulation
    # alchemlyb drops a frame that has no partner going the other way.
    u, state = ours.energies.u_kn, ours.origins.state
    paired = np.isfinite(u).sum(axis=0) == np.where(np.isin(state, [0, len(u) - 1]), 2, 3)
    assert paired.mean() > 0.999
    same = ours.keeping(np.flatnonzero(paired), ours.origins.without(~paired, ""))
    assert by_neighbours(same)[1].total.value == pytest.approx(theirs, abs=1e-5)


def test_text_in_a_gomc_header_is_never_run(calculate, tmp_path, capsys):
    (tmp_path / "a.dat").write_text(
        "#T = 298.0(K), Lambda State 0: (lambda Coulomb, lambda VDW) = (0.0,0.0)\n"
        "#Steps DelE(L->print(1234))\n0 0.0\n"
    )
    with pytest.raises(InputError, match="a header line that GOMC does not write"):
        calculate(tmp_path)
    assert capsys.readouterr().out == ""
