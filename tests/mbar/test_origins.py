"""Restarts, copies, repeats, legs and stages: each frame counts once, or is counted as dropped."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alchemy import LAMBDAS, TRUTH, energy, samples, write_leg, write_window
from hotloop.inputs import InputError
from hotloop.mbar import MBARError, solve
from hotloop.mbar.frames.origins import Origins
from hotloop.mbar.frames.splicing import splice
from oscillators import wells, write_windows


@pytest.fixture(scope="module")
def clean(calculate, tmp_path_factory):
    return calculate(write_leg(tmp_path_factory.mktemp("clean"))).result()


def assert_near(total, truth=TRUTH):
    assert abs(total.value - truth) < 3 * total.error < 0.3


def test_a_clean_leg_drops_nothing_and_warns_of_nothing(clean):
    assert (clean["frames"], clean["warnings"]) == ({"used": 1000, "dropped": {}}, [])
    for total in clean["estimators"].values():
        assert total["value"] == pytest.approx(TRUTH, abs=3 * total["error"])
    assert list(clean["estimators"]) == ["MBAR", "BAR", "TI"]


@pytest.mark.parametrize(
    ("files", "duplicates"),
    [
        ({"md{}.xvg": slice(None), "md{}.xvg.gz": slice(None)}, 1000),
        ({"md{}.xvg": slice(None), "backup/md{}.xvg": slice(80)}, 400),
        ({"md{}.part0001.xvg": slice(150), "md{}.part0002.xvg": slice(50, None)}, 500),
        ({"z{}.xvg": slice(101), "continued/a{}.xvg": slice(100, None)}, 5),
        ({"{}/c.xvg": slice(60), "{}/b.xvg": slice(60, 130), "{}/a.xvg": slice(130, None)}, 0),
    ],
)
def test_copies_and_restarts_give_the_clean_result(calculate, clean, tmp_path, files, duplicates):
    for name, frames in files.items():
        write_leg(tmp_path, name, frames=frames)
    found = calculate(tmp_path)
    assert found.result()["estimators"] == clean["estimators"]
    assert found.only.simulation.origins.repeat().max() == 0
    assert found.result()["frames"]["dropped"] == ({"duplicates": duplicates} if duplicates else {})


@pytest.mark.parametrize("joined", [False, True])
def test_a_restart_replaces_what_came_after_its_checkpoint(calculate, clean, tmp_path, joined):
    for k in range(5):
        x = np.r_[samples(k)[:120], samples(k, 30, seed=1)]
        first = write_window(tmp_path / f"md{k}.xvg", k, x)
        second = write_window(tmp_path / f"md{k}.part0002.xvg", k, samples(k)[120:], start=120)
        if joined:
            first.write_text(first.read_text() + second.read_text())
            second.unlink()
    result = calculate(tmp_path).result()
    assert result["estimators"] == clean["estimators"]
    assert result["frames"]["dropped"] == {"overwritten by a restart": 150}


@given(st.integers(1, 3), st.lists(st.integers(1, 99), max_size=4, unique=True), st.randoms())
def test_however_runs_are_cut_copied_and_listed_they_come_out_whole(repeats, cuts, random):
    runs, pieces = np.random.default_rng(0).normal(size=(repeats, 100)), []
    for number in range(repeats):
        for part, (start, stop) in enumerate(
            zip([0, *sorted(cuts)], [*sorted(cuts), 100], strict=True)
        ):
            times = np.arange(start, min(stop + random.randrange(20), 100))
            pieces += [(f"rep{number}.part{part}", number, times)] * random.randint(1, 2)
    random.shuffle(pieces)
    time = np.concatenate([times for *_, times in pieces])
    file = np.repeat(np.arange(len(pieces)), [len(times) for *_, times in pieces])
    values = np.concatenate([runs[number, times] for _, number, times in pieces])
    names = [name for name, *_ in pieces]
    order, origins = splice(Origins(0 * file, 1.0 * time, file, file, names), values[None])
    assert sorted(values[order][own].tolist() for _, own in origins.series()) == sorted(
        runs.tolist()
    )
    assert origins.dropped.total() == len(time) - runs.size


@pytest.mark.parametrize(
    ("names", "start", "message"),
    [
        (("complex.{}.xvg", "solvent.{}.xvg"), 0, "different legs or stages"),
        (("{}/nvt.xvg", "{}/prod.xvg"), 0, "different legs or stages"),
        (("{}/Equil.xvg", "{}/md.xvg"), 200, "different legs or stages"),
        (("lig1/{}.xvg", "lig2/{}.xvg"), 0, "same state at the same times"),
        (("a.{}.xvg", "b.{}.xvg"), 0, "cannot be pooled"),
        (("rep1/{}.xvg", "rep2/{}.xvg"), 0, "cannot be pooled"),
        (("folded_rep1_{}.xvg", "unfolded_rep2_{}.xvg"), 0, "cannot be pooled"),
        (("ligA/{}.xvg", "ligB/{}.xvg"), 1000, "time jumps between them"),
        (("{}/step1.xvg", "{}/step2.xvg"), 0, "cannot be pooled"),
    ],
)
@pytest.mark.parametrize("decorrelate", [False, True])
def test_legs_and_stages_are_never_pooled(calculate, tmp_path, names, start, message, decorrelate):
    write_leg(tmp_path, names[0])
    write_leg(tmp_path, names[1], seed=1, rise=4, start=start)
    with pytest.raises((InputError, MBARError), match=f"{message}.*files=PATTERN"):
        calculate(tmp_path, decorrelate=decorrelate)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (("mine.{}.xvg", "yours.{}.xvg"), {}, "were pooled as repeats"),
        (("md.{}.xvg", "more.{}.xvg"), {"reach": 0}, "only dH/dλ, such as more.0.xvg"),
        (("rep1/{}.xvg", "rep2/{}.xvg"), {"rise": 2.4}, "their spread is the error"),
        (("a.{}.xvg", "b.{}.xvg"), {"rise": 4, "start": 200}, "forward and backward"),
    ],
)
def test_doubtful_pooling_is_a_warning(calculate, tmp_path, names, options, message):
    write_leg(tmp_path, names[0])
    write_leg(tmp_path, names[1], seed=1, **options)
    assert any(message in warning for warning in calculate(tmp_path).warnings)


def test_equilibration_never_stands_in_for_production(calculate, tmp_path):
    write_leg(write_leg(tmp_path / "a", "{}/nvt.xvg"), "{}/prod.xvg", seed=1, reach=0)
    with pytest.raises(InputError, match="different legs or stages"):
        calculate(tmp_path / "a")
    (write_leg(tmp_path / "b", "{}/prod.xvg") / "2/prod.xvg").rename(tmp_path / "b/2/nvt.xvg")
    (warning,) = calculate(tmp_path / "b").warnings
    assert "0/prod.xvg and 2/nvt.xvg" in warning


def test_repeats_are_equilibrated_apart_and_compared(calculate, tmp_path):
    for seed in range(3):
        write_leg(tmp_path, f"{{}}/run{seed}.xvg", seed, drift=-3 * np.exp(-np.arange(400) / 15))
    assert any("forward and backward" in warning for warning in calculate(tmp_path).warnings)
    found = calculate(tmp_path, decorrelate=True, parts=2)
    assert_near(found.only.curve.total)
    origins, result = found.only.simulation.origins, found.result()
    assert origins.time.min() > 40 and found.warnings == []
    assert len(origins.time) + origins.dropped.total() == 6000
    assert len(result["repeats"]["values"]) == 3
    assert result["total"]["value"] == pytest.approx(np.mean(result["repeats"]["values"]))


def test_a_slow_relaxation_is_warned_of_and_then_dropped(calculate, tmp_path):
    x = np.concatenate([samples(k, 2000) + np.exp(-np.arange(2000) / 200) / 2 for k in range(5)])
    np.savez(tmp_path / "a.npz", u_kn=energy(x, LAMBDAS[:, None]), N_k=[2000] * 5)
    assert any("forward and backward" in each for each in calculate(tmp_path / "a.npz").warnings)
    assert_near(calculate(tmp_path / "a.npz", decorrelate=True).total)


@pytest.mark.parametrize(
    ("column", "word", "used", "dropped"),
    [
        (1, "nan", 1000, {}),
        (3, "-nan", 999, {"with an energy missing": 1}),
        (3, "1.5 2.5", 999, {"damaged lines": 1}),
        (0, "\0\0\0", 999, {"damaged lines": 1}),
    ],
)
def test_a_bad_value_costs_only_what_needs_it(calculate, tmp_path, column, word, used, dropped):
    file = write_leg(tmp_path) / "dhdl.2.xvg"
    lines = [line.split(" ") for line in file.read_text().splitlines()]
    lines[50][column] = word
    file.write_text("\n".join(map(" ".join, lines)))
    found = calculate(tmp_path)
    assert found.result()["frames"] == {"used": used, "dropped": dropped}
    gradients = found.only.simulation.gradients.origins
    assert len(gradients.state) + gradients.dropped.total() == 1000
    assert {name for name, _ in gradients.dropped} == ({"dhdl.2.xvg"} if word != "-nan" else set())


@pytest.mark.parametrize("cut", [4, 25])
def test_a_last_line_that_was_cut_is_counted(calculate, tmp_path, cut):
    file = write_leg(tmp_path) / "dhdl.0.xvg"
    file.write_text(file.read_text()[:-cut])
    assert calculate(tmp_path).result()["frames"]["dropped"] == {"damaged lines": 1}


def test_an_end_that_was_not_sampled_is_a_warning(calculate, tmp_path):
    (write_leg(tmp_path) / "dhdl.4.xvg").unlink()
    (warning,) = calculate(tmp_path).warnings
    assert "no samples were read for state 4 (lambda 1)" in warning


@pytest.mark.parametrize("arrange", [pd.DataFrame.copy, pd.DataFrame.sort_index])
def test_a_tables_repeats_and_duplicates_are_told_apart(calculate, tmp_path, arrange):
    def window(k, seed):
        index = pd.MultiIndex.from_product([range(200), [LAMBDAS[k]]], names=["time", "lambda"])
        return pd.DataFrame(energy(samples(k, seed=seed)[:, None], LAMBDAS), index, LAMBDAS)

    table = pd.concat([window(k, seed) for seed in (0, 1, 1) for k in range(5)])
    arrange(table).to_csv(tmp_path / "u.csv")
    result = calculate(tmp_path / "u.csv").result()
    assert result["frames"] == {"used": 2000, "dropped": {"duplicates": 1000}}
    assert len(result["repeats"]["values"]) == 2


def test_an_umbrella_window_that_is_listed_twice_or_restarted_counts_once(calculate, tmp_path):
    path, umbrella = write_windows(tmp_path, [0, 1], 4), {"units": "kT", "bins": 5}
    expected = calculate(path, umbrella=umbrella).only.reweighted.profile
    path.write_text(path.read_text() + path.read_text().splitlines()[0])
    lines = (series := tmp_path / "window 1.dat").read_text().splitlines(keepends=True)
    series.write_text("".join(lines[:300] + lines[250:]))
    found = calculate(path, umbrella=umbrella)
    assert found.result()["frames"]["dropped"] == {"duplicates": 450}
    np.testing.assert_allclose(found.only.reweighted.profile[1:], expected[1:], atol=1e-9)


class TestColumnsByReplica:
    u_kn, N_k, x = wells([0, 0.8, 1.6, 2.4], counts=300)
    order = np.argsort(np.tile(np.arange(300), 4), kind="stable")  # by time
    state_n = np.repeat(np.arange(4), 300)[order]

    def save(self, path, **more):
        np.savez(path / "a.npz", u_kn=self.u_kn[:, self.order], A_n=self.x[self.order], **more)
        return path / "a.npz"

    def test_the_cause_is_named_and_wrong_numbers_withheld(self, calculate, tmp_path):
        path = self.save(tmp_path, N_k=self.N_k)
        result = calculate(path, replicates=20, parts=2).result()
        (warning,) = result["warnings"]
        assert "state_n" in warning and np.isnan(result["bar"]["value"]).all()
        assert not {"bootstrap_df", "convergence"} & result.keys()
        np.testing.assert_allclose(result["f"], solve(self.u_kn, self.N_k).f, atol=1e-10)
        for settings in {"skip": 10}, {"decorrelate": True}:
            with pytest.raises(MBARError, match="state_n"):
                calculate(path, **settings)
        with pytest.warns(match="bootstrap may be wrong"):
            solve(self.u_kn[:, self.order], self.N_k).bootstrap(2)

    def test_with_their_states_they_equal_the_sorted_ones(self, calculate, tmp_path):
        np.savez(tmp_path / "sorted.npz", u_kn=self.u_kn, N_k=self.N_k, A_n=self.x)
        paths = self.save(tmp_path, state_n=self.state_n), tmp_path / "sorted.npz"
        np.testing.assert_equal(*(calculate(p, replicates=5, parts=2).result() for p in paths))

    def test_solve_takes_them_too(self):
        def results(estimate, x):
            profile = estimate.profile(x, [-1, 1, 3], x**2 / 2)
            return [
                estimate.bootstrap(3),
                estimate.expectation(x),
                estimate.perturbed(x**2),
                profile,
            ]

        found = solve(self.u_kn[:, self.order], state_n=self.state_n)
        expected = results(solve(self.u_kn, self.N_k), self.x)
        np.testing.assert_equal(results(found, self.x[self.order]), expected)
        with pytest.raises(InputError, match="N_k disagrees with state_n"):
            solve(self.u_kn, [600, 0, 300, 300], state_n=self.state_n)
        with pytest.raises(InputError, match="from 0 to 3"):
            solve(self.u_kn, state_n=self.state_n + 1)
