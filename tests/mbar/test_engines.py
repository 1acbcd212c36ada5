"""What the engines really write. tests/fixtures/engines has the scripts that ran them."""

import bz2
import re
import shutil
from pathlib import Path

import alchemtest
import h5py
import numpy as np
import pytest
from scipy.integrate import quad

from alchemy import KT, LAMBDAS, TRUTH, energy, samples, write_leg
from hotloop.inputs import InputError
from hotloop.mbar import MBARError
from oscillators import REFERENCE_DATA, needs_reference_data
from support import ROOT

ENGINES = ROOT / "tests/fixtures/engines"
ALCHEMTEST = Path(alchemtest.__file__).parent
KCAL = KT / 4.184


def assert_near(total, truth, within):
    assert abs(total.value - truth) < 3 * total.error < within


@pytest.fixture
def copied(tmp_path):
    return lambda name: Path(shutil.copytree(ENGINES / name, tmp_path / name))


def edit(path, old, new):
    assert re.search(old, path.read_text())
    path.write_text(re.sub(old, new, path.read_text()))


class TestOpenMM:
    def test_it_agrees_with_openmmtools_on_the_same_frames(self, calculate):
        total = calculate(ENGINES / "openmm/exchange").total
        assert total == pytest.approx((2.06916113, 0.06706648), abs=1e-6)

    @pytest.mark.parametrize("name", ["exchange", "sams"])
    def test_a_start_far_from_the_well_is_cut(self, calculate, name):
        found = calculate(ENGINES / "openmm" / name / "run.nc", decorrelate=True)
        assert_near(found.total, 1.5 * np.log(4), 0.9)
        assert (found.temperature, found.only.ends) == (300, ("lambda 0", "lambda 1"))

    def test_two_files_are_told_apart_and_a_checkpoint_is_named(self, calculate):
        with pytest.raises(InputError, match="could be different legs or repeats"):
            calculate(ENGINES / "openmm")
        assert (
            len(calculate(ENGINES / "openmm", legs=["exchange", "sams"], decorrelate=True).segments)
            == 2
        )
        with pytest.raises(InputError, match="the checkpoint has no energies"):
            calculate(ENGINES / "openmm/exchange/run_checkpoint.nc")

    def test_a_run_that_was_killed_ends_at_its_last_whole_iteration(self, calculate, copied):
        with h5py.File(path := copied("openmm/exchange") / "run.nc", "r+") as file:
            file["last_iteration"][0], file["energies"][100:] = 99, 0
        assert calculate(path).result()["N_k"].tolist() == [100] * 3

    def test_energies_in_the_neighbours_alone_give_bar(self, calculate, copied):
        with h5py.File(path := copied("openmm/exchange") / "run.nc", "r+") as file:
            file["neighborhoods"][:] = abs(file["states"][:][..., None] - np.arange(3)) <= 1
        expected = calculate(ENGINES / "openmm/exchange").only.totals()["BAR"]
        assert calculate(path).only.totals() == {"BAR": expected}

    def test_it_follows_no_link_and_names_a_damaged_file(self, calculate, copied):
        with h5py.File(path := copied("openmm/exchange") / "run.nc", "r+") as file:
            del file["energies"]
            file["energies"] = h5py.ExternalLink(ENGINES / "openmm/exchange/run.nc", "energies")
        with pytest.raises(InputError, match="no input"):
            calculate(path)
        path.write_bytes(path.read_bytes()[:5000])
        with pytest.raises(InputError, match="is damaged"):
            calculate(path)


class TestUmbrellas:
    @pytest.fixture
    def profile(self, calculate):
        def profile(path, **umbrella):
            found = calculate(path, temperature=300, decorrelate=True, umbrella=umbrella)
            return found.only.reweighted.profile

        return profile

    @pytest.mark.parametrize(
        "name", ["distance/pullx.dat", "distance/pullf.dat", "plumed/meta.dat"]
    )
    def test_two_free_atoms_give_the_entropy_of_a_sphere(self, profile, name):
        found = profile(ENGINES / name, bins=5, range=[0.25, 0.75])
        misfit = found.f + 2 * np.log(np.linspace(0.3, 0.7, 5))
        assert abs(misfit - misfit[found.df == 0]).max() < 3 * found.df.max() < 0.9

    def test_a_dihedral_is_in_degrees_with_a_spring_per_radian(self, profile):
        found = profile(ENGINES / "dihedral/meta.dat", bins=36)
        assert (found.edges[0][0], found.edges[0][-1]) == (-180, 180)
        wave = np.cos(3 * np.radians(np.arange(-175, 180, 10)))
        assert np.polyfit(wave, found.f, 1)[0] == pytest.approx(3 / KT, abs=0.15)

    @pytest.mark.parametrize(
        ("umbrella", "cause"),
        [
            ({"factor": 0.5}, "add umbrella.factor=2"),
            ({"units": "kcal/mol"}, "add umbrella.units=kJ/mol"),
            ({"factor": 0.01}, "Is k for Å"),
            ({"degrees": True}, "contradict their springs|do not follow"),
            ({"column": "phi"}, "umbrella.column"),
            ({"column": "psi"}, "neither among phi, d, wall.bias"),
        ],
    )
    def test_a_mistake_is_refused_with_its_cause(self, profile, umbrella, cause):
        with pytest.raises((InputError, MBARError), match=cause):
            profile(ENGINES / "plumed/meta.dat", **umbrella)

    def test_of_two_columns_that_follow_the_centres_one_must_be_chosen(self, profile, copied):
        expected = profile(path := copied("plumed") / "meta.dat", column=3).f
        for file in path.parent.glob("COLVAR*"):
            rows = np.loadtxt(file)
            rows[:, 1] = rows[:, 2] - 0.05
            np.savetxt(file, rows[:, :3], header="FIELDS time nearest d", comments="#! ")
        with pytest.raises(InputError, match=r"the nearest is umbrella.column=d"):
            profile(path)
        np.testing.assert_allclose(profile(path, column="d").f, expected)

    def test_a_centre_must_be_the_one_that_gromacs_printed(self, profile, copied):
        edit(path := copied("distance") / "pullx.dat", " 0.4 ", " 0.45 ")
        with pytest.raises(InputError, match=r"has its centre at 0.4, not at 0.45"):
            profile(path)
        edit(path.with_name("pullx_0.3.xvg"), r"\t0.3\n$", "\t0.31\n")
        with pytest.raises(InputError, match="the centre moves"):
            profile(path)


class TestGromacs:
    def test_tempering_gives_the_same_from_either_energy(self, calculate):
        potential, total = (
            calculate(ENGINES / f"tempering/{name}.xvg") for name in ("potential", "total")
        )
        assert potential.only.ends == ("300 K", "500 K")
        assert total.total == pytest.approx(potential.total, abs=1e-4)
        rows = np.loadtxt(ENGINES / "tempering/potential.xvg", comments="@")
        u = np.sort(potential.only.simulation.energies.u_kn[0])
        np.testing.assert_allclose(u, np.sort(rows[:, 2]) / KT)
        with pytest.raises(InputError, match="only units=kT"):
            calculate(ENGINES / "tempering/total.xvg", units="kJ/mol", temperature=300)

    def test_a_rerun_announces_a_column_that_it_lacks(self, calculate, tmp_path):
        expected = calculate(write_leg(tmp_path)).total
        for file in tmp_path.iterdir():
            edit(file, r"(@ s5 legend.*\n)", r'\1@ s6 legend "pV (kJ/mol)"\n')
        assert calculate(tmp_path).total == expected

    def test_plain_ti_has_no_legend(self, calculate, tmp_path):
        expected = calculate(write_leg(tmp_path, reach=0)).total
        for file in tmp_path.iterdir():
            edit(file, r"@ s0 legend.*", lambda _: r'@    title "dH/d\xl\f{}"')
            edit(file, r"state \d: fep-lambda ", "")
        assert calculate(tmp_path).total == expected

    def test_a_lambda_that_moves_is_refused(self, calculate, tmp_path):
        expected = calculate(write_leg(tmp_path)).total
        edit(tmp_path / "dhdl.0.xvg", r'\(K\) .*"', '(K) "')
        assert calculate(tmp_path).total == expected
        edit(tmp_path / "dhdl.0.xvg", " 0.000000 ", " 0.300000 ")
        with pytest.raises(InputError, match="λ moved during the run"):
            calculate(tmp_path)

    @needs_reference_data
    def test_those_three_as_gromacs_2026_wrote_them(self, calculate):
        folder = REFERENCE_DATA / "gromacs_2026"
        assert calculate(folder / "rerun").total == pytest.approx(
            calculate(folder / "md").total, abs=1e-5
        )
        means = [
            np.loadtxt(x, comments="@")[:, 1].mean() for x in sorted(folder.glob("plain_ti/*"))
        ]
        assert calculate(folder / "plain_ti").total.value == pytest.approx(
            np.trapezoid(means) / 2 / KT
        )
        with pytest.raises(InputError, match="λ moved during the run"):
            calculate(folder / "growth")


class TestAmber:
    @pytest.fixture
    def leg(self, tmp_path):
        for k, file in enumerate(sorted(ALCHEMTEST.glob("amber/bace_CAT*/solvated/decharge/*/*"))):
            (tmp_path / f"{k}.out").write_bytes(bz2.decompress(file.read_bytes())[:150_000])
        return tmp_path

    def test_amber_14_does_not_count_its_states_and_sander_writes_two_files(self, calculate, leg):
        expected = calculate(leg).only.totals()
        for file in sorted(leg.iterdir()):
            edit(file, r"mbar_states = +5\n", "bar_l_min =0.0000,  bar_l_max =1.0000\n")
            edit(file, r"\| TI region +\d", "")
            shutil.copy(file, file.with_suffix(".v1.out"))
        assert calculate(leg).only.totals() == expected and len(expected) == 3

    def test_a_lambda_that_moves_is_refused(self, calculate, leg):
        edit(leg / "1.out", "dynlmb =  0.0000", "dynlmb =  0.0100")
        with pytest.raises(InputError, match="λ moved during the run"):
            calculate(leg)


class TestNamd:
    @staticmethod
    def window(i, j, frames=200, rise=2.0):
        own, other, x = LAMBDAS[i], LAMBDAS[j], samples(i, seed=j)[:frames]
        lines = [
            f"#NEW FEP WINDOW: LAMBDA SET TO {own:g} LAMBDA2 {other:g}",
            "#STARTING COLLECTION",
        ]
        for step, work in enumerate(KCAL * (energy(x, other, rise) - energy(x, own, rise))):
            lines.append(f"FepEnergy: {10 * step} 0 0 0 0 {work:.6f} 0 300 0")
        if frames == 200:
            lines.append(f"#Free energy change for lambda window [ {own:g} {other:g} ] is 0")
        return "\n".join([*lines, ""])

    def test_one_way_both_ways_and_resumed(self, calculate, tmp_path):
        forward = [self.window(k, k + 1) for k in range(4)]
        (tmp_path / "back.fepout").write_text("".join(self.window(k, k - 1) for k in (4, 3, 2, 1)))
        one_way = calculate(tmp_path, temperature=300).only
        assert (one_way.estimator, one_way.ends) == ("EXP", ("lambda 0", "lambda 1"))
        assert_near(one_way.total, TRUTH, 0.4)

        (tmp_path / "forth.fepout").write_text("".join(forward))
        both = calculate(tmp_path, temperature=300).only
        assert both.estimator == "BAR" and both.total.error < one_way.total.error
        assert_near(both.total, TRUTH, 0.3)

        (tmp_path / "forth.fepout").write_text("".join(forward[:2]) + self.window(2, 3, 70)[:-9])
        (tmp_path / "forth_again.fepout").write_text("".join(forward[2:]))
        resumed = calculate(tmp_path, temperature=300).result()
        assert resumed["total"] == both.total._asdict()
        assert resumed["frames"]["dropped"] == {"overwritten by a restart": 69}

    def test_a_one_way_step_that_few_frames_carry_gives_no_number(self, calculate, tmp_path):
        (tmp_path / "a.fepout").write_text(self.window(0, 1) + self.window(1, 4))
        with pytest.raises(MBARError, match="backward run missing"):
            calculate(tmp_path, temperature=3)


class TestLammps:
    SETTINGS = {"units": "lj", "state": "v_lambda", "steps": {"up": 0.25, "down": -0.25}}  # noqa: RUF012

    def test_a_soft_repulsion_gives_its_integral(self, calculate):
        def excluded(r):
            return 4 * np.pi * r**2 * -np.expm1(-4 * (1 + np.cos(np.pi * r / 1.4)))

        found = calculate(ENGINES / "lammps", temperature=2, lammps=self.SETTINGS, decorrelate=True)
        assert_near(found.total, -np.log(1 - quad(excluded, 0, 1.4)[0] / 27), 0.1)
        assert (found.only.estimator, found.temperature, found.warnings) == ("BAR", None, [])

    @pytest.mark.parametrize(
        ("change", "cause"),
        [
            ({"units": None}, "add lammps.units"),
            ({"units": "real"}, "Check temperature and lammps.units"),
            ({"state": "v_param"}, "no column v_param.*TimeStep, v_lambda"),
            ({"steps": None}, "lammps.steps"),
        ],
    )
    def test_what_the_files_do_not_say_is_asked(self, calculate, change, cause):
        with pytest.raises(InputError, match=cause):
            calculate(ENGINES / "lammps", temperature=2, lammps=self.SETTINGS | change)

    def test_alchemtests_benzene_needs_only_its_unit(self, calculate):
        folder = ALCHEMTEST / "lammps/benzene/1_NPT_coul"
        totals = calculate(folder, temperature=300, lammps={"units": "real"}).only.totals()
        assert list(totals) == ["MBAR", "BAR", "TI"]
        assert totals["TI"].value == pytest.approx(totals["MBAR"].value, abs=0.1)
        rows = np.loadtxt(folder / "mbar_charge_0.2_0.4.txt.bz2")
        step = calculate(folder, temperature=300, lammps={"units": "real"}, ends=[0.2, 0.4]).total
        assert step.value == pytest.approx(-np.log(rows[:, 5].sum() / rows[:, 6].sum()), abs=0.02)
