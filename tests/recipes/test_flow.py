import shutil
import signal
from functools import partial

import numpy as np
import pytest

from chains import RECIPE, write_getdist
from hotloop.flows import fit, load
from hotloop.flows.api import Keywords
from hotloop.launch import load_recipe
from hotloop.run import Recorder
from support import FIXTURES, assert_close, read_metrics, read_result

SHORT = "steps=10", "every=5", "layers=2", "ensemble=2"


@pytest.fixture
def flow(command):
    return partial(command, recipe=RECIPE)


@pytest.mark.plots
def test_the_default_run_reaches_the_exact_entropy_and_stops_early(flow, capsys):
    folder = flow()
    record = read_result(folder)
    result = record["result"]
    assert (record["recipe"], record["stopped"]) == ("flow", "converged")
    assert result["valid_nll"] == pytest.approx(3.531, abs=0.02)
    assert_close([result["mean"], result["std"]], [[1, 0], [3**0.5, 2]], 0.05)
    assert "kl" not in result
    assert not result["warnings"]
    assert {"corner.png", "curves.png", "flow.npz"} <= {path.name for path in folder.iterdir()}
    assert load(folder).log_prob([0, 0]) == pytest.approx(-np.log(4 * np.pi), abs=0.06)
    output = capsys.readouterr().out
    assert "the exact entropy is 3.531" in output
    assert "KL and BMD are missing, since no prior" in output


@pytest.mark.slow
def test_every_loop_mode_trains_the_same(flow):
    scan, *others = (
        flow(*SHORT, mode) for mode in ("loop=scan", "loop=jit", "loop=manual", "loop.whole=true")
    )
    for other in others:
        assert_close(read_metrics(other), read_metrics(scan), 1e-4)
        assert_close(load(other).members.params, load(scan).members.params, 1e-3)


def test_the_best_parameters_are_kept_even_if_they_are_the_first(flow):
    folder = flow("lr=30", "patience=2", "every=20", "layers=1", "grow=false")
    assert read_result(folder)["steps"] == 40
    assert read_result(folder)["result"]["gain"] == pytest.approx(0, abs=1e-9)


def test_any_clusters_share_one_compilation(flow, tmp_path, compilations):
    labels = np.repeat(np.arange(4), [2000, 700, 300, 120])
    x = np.random.default_rng(0).normal(10 * labels[:, None], 1, (len(labels), 2))
    np.savez(tmp_path / "modes.npz", a=x[:, 0], b=x[:, 1], mode=labels)
    folder = flow(*SHORT, "input=modes.npz", "clusters=mode", "compilation_cache=false")
    assert compilations.count("jit(chunk)") == 1
    masses = read_result(folder)["result"]["clusters"]
    assert_close(masses, {str(i): n / 3120 for i, n in enumerate(np.bincount(labels))})


def test_a_chain_with_ranges_and_declared_priors(flow, tmp_path, capsys):
    x = np.random.default_rng(0).normal([0, 5, 0], [1, 0.1, 1], (6000, 3))
    write_getdist(tmp_path / "my run", x, np.ones(6000), (1, 2), names=["a", "$b_", "c"])
    (tmp_path / "my run.ranges").write_text("a -10 10\n")
    prior = "priors={c:{mean:0,std:3}}"
    result = read_result(flow(*SHORT, "input=my run", "params=[c,a]", prior, "test_chains=[2]"))
    result = result["result"]
    assert (result["params"], result["rows"]) == (["c", "a"], 3000)
    assert_close([result["kl"], result["test_nll"]], [1.577 + 0.654, 2.838], 0.02)
    assert "taken as uniform priors for a" in capsys.readouterr().out
    assert read_result(flow(*SHORT, "input=my run"))["result"]["params"] == ["a", "$b_", "c"]


@pytest.mark.slow
def test_each_option_changes_the_flow(flow):
    options = ["seed=0", "seed=1", "bins=4", "width=8", "batch_size=16", "lr=0.1", "weight_decay=5"]
    densities = {load(flow(*SHORT, option)).log_prob([1, 1]) for option in options}
    assert len(densities) == len(options)


@pytest.mark.slow
def test_fit_trains_as_the_recipe_does(flow, tmp_path):
    x = np.random.default_rng(0).exponential(size=(2000, 2))
    np.save(tmp_path / "x.npy", x)
    ran = load(flow(*SHORT, "input=x.npy", "priors={x0:[0,20]}"))
    called = fit(x, priors={"x0": [0, 20]}, steps=10, every=5, layers=2, ensemble=2)
    assert_close(called.members.params, ran.members.params)
    assert_close(called.statistics.valid_nll, ran.statistics.valid_nll)


def test_fit_has_the_recipes_defaults():
    defaults = Keywords().model_dump()
    assert load_recipe(RECIPE).configure().model_dump(include=set(defaults)) == defaults


def test_names_with_brackets_need_no_inner_quotes():
    cfg = load_recipe(RECIPE).configure("params=[1.10,t[0],m[1,2]]", "priors={t[0]:[1e-3,null]}")
    assert cfg.params == ["1.10", "t[0]", "m[1,2]"]
    assert str(cfg.priors["t[0]"]) == "unknown on [0.001, inf]"


@pytest.mark.slow
def test_a_run_of_format_1_goes_on_with_its_own_treatment_of_bounds(flow, tmp_path):
    x0, x1 = np.random.default_rng(0).uniform(size=(2000, 2)).T
    np.savez(tmp_path / "x.npz", x0=x0, x1=x1)
    work = *SHORT[1:], "input=x.npz", "priors={x0:[0,1]}"
    folder = shutil.copytree(FIXTURES / "run_1_of_a_flow", tmp_path / "stored")
    flow(f"resume={folder}", "steps=20", folder=folder)
    probit, truncated = (
        load(flow(*work, "steps=20", f"bounds={x}")) for x in ("probit", "truncate")
    )
    # Its first ten steps were taken on another machine.
    assert_close(load(folder).members.params, probit.members.params, 1e-4)
    assert (probit.layout.truncated, truncated.layout.truncated) == ((), (0, 1))


@pytest.mark.slow
def test_a_priors_chain_or_its_saved_flow(flow, tmp_path):
    generator = np.random.default_rng(0)
    np.savez(tmp_path / "post.npz", a=generator.normal(size=4000), b=generator.normal(size=4000))
    np.savez(tmp_path / "wide.npz", b=generator.normal(0, 2, 4000), a=generator.normal(0, 3, 4000))
    saved = flow(*SHORT, "input=wide.npz")
    for prior in ("wide.npz", saved):
        result = read_result(flow(*SHORT, "input=post.npz", f"prior={prior}"))["result"]
        assert result["kl"] == pytest.approx(0.654 + 0.318, abs=0.05)
        assert result["priors"] == ["sampled"] * 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("input=nowhere", "no such file, and no chain with this root"),
        ("params=[x11]", r"x11, which is no column \(did you mean x1\?\)"),
        ("params=[x1,X1]", "x1 twice"),
        ("priors={x1:[2,1]}", "min should be below max"),
        ("priors={x1:{mean:0}}", "both mean and std"),
        ("+priors.x2=[0,null]", "x2 lies outside its bounds"),
        ("priors={x1:{dist:beta,a:2}}", "beta takes a, b, loc, scale"),
        ("priors={x1:{periodic:true}}", "x1 is periodic, so its prior needs a min and a max"),
        ("prior=nowhere", "prior=nowhere: there is no such file"),
        ("prior=nested", "needs a whole nested run"),
        ("temperature=2", "needs the tempered log-posterior"),
        ("skip_chains=[4]", "skip_chains names chain 4"),
        ("clusters=0", "should be auto"),
        ("ensemble=1000", "less than or equal to 100"),
        ("burn_in=1.5", "whole number of rows"),
        ("burn_in=100%", "below 100%"),
    ],
)
def test_bad_settings(flow, override, message):
    with pytest.raises(SystemExit, match=message):
        flow(override)


@pytest.mark.slow
def test_a_further_fit_is_logged_and_a_resume_takes_it_up(flow, tmp_path, monkeypatch):
    generator = np.random.default_rng(0)
    np.savez(tmp_path / "post.npz", a=generator.normal(size=2000), b=generator.normal(size=2000))
    np.savez(tmp_path / "wide.npz", a=generator.normal(0, 2, 2000), b=generator.normal(0, 3, 2000))
    work = *SHORT, "steps=20", "input=post.npz", "prior=wide.npz", "loop=jit"
    unbroken, log = flow(*work), Recorder.log
    assert [row["step"] for row in read_metrics(unbroken / "parts/prior")] == [5, 10, 15, 20]

    def stopping_the_priors_fit(run, chunk):
        log(run, chunk)
        if run.folder.name == "prior" and chunk.step == 5:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(Recorder, "log", stopping_the_priors_fit)
        flow(*work, folder=(folder := tmp_path / "broken"))
    record = read_result(folder)
    assert (record["stopped"], "kl" in record["result"]) == ("interrupted", False)
    reached = read_metrics(folder / "parts/prior")[-1]["step"]
    assert 5 < reached < 20

    flow(f"resume={folder}", folder=folder)
    assert read_result(folder)["result"] == read_result(unbroken)["result"]
    assert f"parts/prior from step {reached:.0f}" in (folder / "flow.log").read_text()
