import bz2
import re
import shutil
import sys
import zipfile
from pathlib import Path

import alchemtest
import numpy as np
import pandas as pd
import pytest
from alchemlyb.parsing import amber, gmx
from alchemlyb.postprocessors.units import to_kcalmol
from numpy.lib import format as npy

from hotloop.inputs import InputError
from hotloop.mbar import readers, solve
from oscillators import REFERENCE_DATA, needs_reference_data, wells, write_windows

ALCHEMTEST = Path(alchemtest.__file__).parent
BENZENE = ALCHEMTEST / "gmx" / "benzene"
U, N, X = wells([0, 1, 2], counts=[3, 0, 4])


def read(path, temperature=None, **umbrella):
    return readers.read(str(path), temperature, readers.Umbrella(**umbrella))


def assert_holds(simulation, u_kn=U, N_k=N):
    np.testing.assert_allclose(simulation.energies.u_kn, u_kn, rtol=1e-14)
    np.testing.assert_array_equal(simulation.energies.N_k, N_k)


def end_to_end(simulation):
    found = solve(simulation.energies.u_kn, simulation.energies.N_k)
    return found.f[-1], found.df[-1]


def test_npz_in_any_letter_case_order_and_dtype(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", U_KN=np.asfortranarray(U), n_k=[N * 1.0], A_n=X, u_ln=U)
    simulation = read((tmp_path / "a.npz").rename(tmp_path / "A.NPZ"))
    assert_holds(simulation)
    assert (simulation.observables.shape, simulation.perturbed.shape) == ((1, 7), (3, 7))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"u": U, "N_k": N}, "needs arrays named u_kn and N_k, but holds u, N_k"),
        ({"u_kn": np.array([{}]), "N_k": N}, "real numbers, not object"),
        ({"u_kn": U, "N_k": N, "A_n": X[1:]}, "A_n needs rows of 7"),
        ({"u_kn": U, "N_k": N, "A_n": X * np.nan}, "A_n holds NaN"),
    ],
)
def test_a_bad_npz_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=f"a.npz: .*{message}"):
        read(tmp_path / "a.npz")


def test_a_huge_npz_is_refused_from_its_header(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("u_kn.npy", "w") as file:
        npy.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (9, 2**40)}
        )
    with pytest.raises(InputError, match="the limit is"):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04" + bytes(range(256))])
@pytest.mark.parametrize("name", ["a.npz", "a.parquet", "a.csv", "a.txt", "a.pkl", "d/a.xvg.gz"])
def test_a_file_of_rubbish_gets_a_message(tmp_path, name, content):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError):
        read(tmp_path / name.split("/")[0])


def u_nk(components):
    states = [0.0, 0.5, 1.0] if components == 1 else [(0.0, 0.0), (1.0, 0.0), (1.0, 0.5)]
    lambdas = np.repeat(np.reshape(states, (3, -1)), N, axis=0).T
    names = ["time", "coul-lambda", "vdw-lambda"][: components + 1]
    index = pd.MultiIndex.from_arrays([[0.0, 1, 2, 0, 1, 2, 3], *lambdas], names=names)
    frame = pd.DataFrame(U.T, index, pd.Index(states, tupleize_cols=False))
    frame.attrs = {"temperature": 300, "energy_unit": "kT"}
    return frame


SPELLINGS = {
    "plain": lambda f: f.to_csv().encode(),
    "Excel": lambda f: f.to_csv(lineterminator="\r\n").encode("utf-8-sig"),
    "German": lambda f: f.to_csv(sep=";", decimal=",").encode(),
    "Unicode text": lambda f: f.to_csv(sep="\t").encode("utf-16"),
    "title": lambda f: f"Lambda scan, 2024\n\n{f.to_csv()}".encode("latin-1"),
    "empty rows": lambda f: f.to_csv().replace("\n", "\n\n,,,,\n").encode(),
    "trailing commas": lambda f: f.to_csv().replace("\n", ",,\n").encode(),
    "capitals": lambda f: f.to_csv().upper().encode(),
    "row numbers": lambda f: f.reset_index().to_csv().encode(),
    "shuffled": lambda f: f.sample(frac=1, random_state=0).to_csv().encode(),
}


@pytest.mark.parametrize("components", [1, 2])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_csv_as_people_save_it(tmp_path, spelling, components):
    (tmp_path / "u.csv").write_bytes(SPELLINGS[spelling](u_nk(components)))
    assert_holds(read(tmp_path / "u.csv"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n1.0,0.0,", "\n1.0,0.3,", r"samples from lambda \[0.3\], but no such column"),
        (str(U[1, 2]), "oops", "column 0.5: .*oops"),
        (str(U[1, 2]), "", r"sample 2 in state 1 \(lambda 0.5\) is NaN"),
        ("\n1.0,0.0,", "\nTotal,,", "row 2 of its data has no lambda"),
        (",1.0\n", "\n", "header has 4 columns, but its rows have 5"),
        (",0.5,", ",O.5,", "column O.5 is neither"),
    ],
)
def test_a_bad_csv_is_named(tmp_path, old, new, message):
    (tmp_path / "u.csv").write_text(u_nk(1).to_csv().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        read(tmp_path / "u.csv")


@pytest.mark.filterwarnings("ignore:The DataFrame has column names")
@pytest.mark.parametrize("components", [1, 2])
def test_parquet_keeps_its_temperature_and_unit(tmp_path, components):
    to_kcalmol(u_nk(components)).to_parquet(tmp_path / "u.parquet")
    assert_holds(simulation := read(tmp_path / "u.parquet"))
    assert simulation.temperature == 300
    with pytest.raises(InputError, match="temperature=310, but the input says 300 K"):
        read(tmp_path / "u.parquet", 310)


@needs_reference_data
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [("benzene_coul", (3.019999, 0.092457)), ("gomc_multilambda", (-0.978027, 0.644229))],
)
@pytest.mark.filterwarnings("ignore::hotloop.mbar.OverlapWarning")
def test_real_tables_agree_with_alchemlyb(name, expected, suffix):
    simulation = read(REFERENCE_DATA / f"u_nk_{name}.{suffix}")
    assert end_to_end(simulation) == pytest.approx(expected, abs=1e-6)


def test_a_gromacs_folder():
    simulation = read(BENZENE / "Coulomb")
    assert simulation.temperature == 300
    assert end_to_end(simulation) == pytest.approx((3.041156, 0.020879), abs=1e-6)


def test_an_amber_folder_with_other_files(tmp_path):
    files = sorted(ALCHEMTEST.glob("amber/bace_CAT*/solvated/decharge/*/*.bz2"))
    for number, file in enumerate(files):
        (tmp_path / f"{9 - number}.out").write_bytes(bz2.decompress(file.read_bytes()))
    (tmp_path / "slurm-1.out").write_text("started\n")
    frames = [amber.extract_u_nk(str(file), T=298) for file in files]
    assert_holds(read(tmp_path), pd.concat(frames).to_numpy().T, list(map(len, frames)))


@pytest.fixture
def short_leg(tmp_path):
    for file in BENZENE.glob("Coulomb/*/*.bz2"):
        folder = tmp_path / "leg" / file.parent.name
        folder.mkdir(parents=True)
        (folder / "dhdl.xvg").write_bytes(
            b"\n".join(bz2.decompress(file.read_bytes()).split(b"\n")[:50])
        )
    return tmp_path / "leg"


def test_two_legs_are_not_pooled(short_leg):
    for file in shutil.copytree(short_leg, short_leg.with_name("other leg")).glob("*/*.xvg"):
        file.write_text(file.read_text().replace(" 0.7", " 0.8").replace("8500", "7500"))
    with pytest.raises(InputError, match="same state at the same times"):
        read(short_leg.parent)
    shutil.copy(BENZENE / "VDW/0000/dhdl.xvg.bz2", short_leg)
    with pytest.raises(InputError, match="have different states"):
        read(short_leg)


def test_a_missing_window_is_an_unsampled_state(short_leg):
    shutil.rmtree(short_leg / "0250")
    frames = [gmx.extract_u_nk(str(file), T=300) for file in sorted(short_leg.glob("*/*.xvg"))]
    assert_holds(read(short_leg), pd.concat(frames).to_numpy(float).T, [20, 0, 20, 20, 20])


@pytest.mark.parametrize("old", ["to 0.5000", "lambda = 0.2500"])
def test_text_in_a_gromacs_header_is_never_run(short_leg, old, capsys):
    file = short_leg / "0250/dhdl.xvg"
    file.write_text(file.read_text().replace(old, re.sub(r"[\d.]+", "print(1234)", old), 1))
    with pytest.raises(InputError, match="a header line that GROMACS does not write"):
        read(short_leg)
    assert capsys.readouterr().out == ""


def test_without_alchemlyb_gromacs_is_read_and_the_cure_for_others_named(short_leg, monkeypatch):
    monkeypatch.setitem(sys.modules, "alchemlyb.parsing", None)
    assert read(short_leg).energies.N_k.tolist() == [20] * 5
    with pytest.raises(InputError, match="pip install alchemlyb"):
        read(ALCHEMTEST / "gomc/benzene")


def profile_of(path, temperature=None, **settings):
    simulation = read(path, temperature, **settings)
    edges = readers.Umbrella(**settings).edges(simulation)
    estimate = solve(simulation.energies.u_kn, simulation.energies.N_k)
    return estimate.profile(simulation.coordinates, edges)


@pytest.mark.parametrize("dimensions", [1, 2])
def test_umbrella_windows_recover_the_well(tmp_path, dimensions):
    centres = np.stack(np.meshgrid(*[np.linspace(-2, 2, 6)] * dimensions), -1).reshape(
        -1, dimensions
    )
    profile = profile_of(
        write_windows(tmp_path, centres, 4), units="kT", bins=15, range=[-1.5, 1.5]
    )
    middles = np.linspace(-1.4, 1.4, 15) ** 2 / 2
    misfit = profile.f - (middles if dimensions == 1 else np.add.outer(middles, middles))
    assert np.ptp(profile.f) > 0.8
    assert np.std(misfit) < profile.df.mean() < 0.3


def test_springs_are_in_molar_units_at_the_files_temperature(tmp_path):
    path = write_windows(tmp_path, [0, 1], 4, tail=" 10 300")
    in_kt = read(path, units="kT").energies.u_kn
    np.testing.assert_allclose(read(path).energies.u_kn, in_kt / 0.5961613, rtol=1e-6)
    np.testing.assert_allclose(
        read(path, units="kJ/mol").energies.u_kn, in_kt / 2.494339, rtol=1e-6
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"range": [50, 60]}, "no sample"),
        ({"range": [1, 0]}, "low to high"),
        ({"bins": [5, 5]}, "2 entries"),
    ],
)
def test_bins_that_do_not_fit_the_windows_are_named(tmp_path, settings, message):
    simulation = read(write_windows(tmp_path, [0, 1], 4, count=5), units="kT")
    with pytest.raises(InputError, match=message):
        readers.Umbrella(**settings).edges(simulation)


def test_an_angle_wraps(tmp_path):
    plain = read(write_windows(tmp_path, [-1, 0, 1], 4), units="kT")
    path = write_windows(tmp_path, [-1, 0, 1], 4, shift=lambda x: x % 360)
    np.testing.assert_allclose(
        read(path, units="kT", period=360).energies.u_kn, plain.energies.u_kn, atol=1e-9
    )
    with pytest.raises(InputError, match=r"set umbrella\.period"):
        read(path, units="kT")


def test_umbrella_files_as_people_save_them(tmp_path):
    path = write_windows(tmp_path, [0, 1], 4, count=5)
    expected = read(path, units="kT").energies
    lines = [f'"{line[:12]}"\t{line[13:]}  # ok' for line in path.read_text().splitlines()]
    path.write_bytes("\r\n".join(["Run 7", "file x0 k", "", *lines, ""]).encode("utf-8-sig"))
    series = tmp_path / "window 0.dat"
    series.write_text(f'# pullx\n@ title "2 Å"\ntime x\n{series.read_text()}\n&\n')
    assert_holds(read(path, units="kT"), expected.u_kn, expected.N_k)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ("a.dat 0 1\nb.dat 1 1", "line 2 does not exist"),
        ("a.dat 0 1\na.dat 1", "line 2 is not"),
        ("a.dat 0 1,5\na.dat 1 1", "line 1 is not"),
        ("a.dat 0 1\na.dat 1 1 5", "line 2 has 3 numbers, not 2"),
        ("a.dat 0 -1", "negative"),
        ("a.dat 0 1", "kcal/mol needs a temperature"),
        ("a.dat 0 1 5 300\na.dat 1 1 5 300", "umbrella.dimensions=1 or 2"),
        ("a.dat 0 0 1 1 5 300\na.dat 0 0 1 1 5 310", "differ in temperature"),
    ],
)
def test_bad_metadata_is_named(tmp_path, metadata, message):
    (tmp_path / "a.dat").write_text("0 0.1 -70\n1 0.2 -80\n")
    (tmp_path / "meta").write_text(metadata)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "meta")
