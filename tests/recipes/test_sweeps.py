"""Multirun, Optuna, submitit, and sweeps in one program."""

import csv
import os
import signal

import jax
import pytest
import yaml

from hotloop.run.checkpointing.checkpoints import Checkpoints
from hotloop.run.stored import open_run
from hotloop.vision import saved
from processes import PATIENCE_S, PIPES, completed, started, wait_for
from support import ROOT, assert_close, final_state, read_metrics, read_result, recipe_file, slow

SHORT = "steps=25", "every=10"


@pytest.fixture
def multirun(command, tmp_path):
    def run(*overrides, **options):
        command("--multirun", f"hydra.sweep.dir={tmp_path / 'sweep'}", *overrides, **options)
        return tmp_path / "sweep"

    return run


def ranked(folder):
    with (folder / "ranking.csv").open() as file:
        return list(csv.DictReader(file))


def config_of(folder):
    return open_run(folder).config


@pytest.mark.parametrize("method", [slow("vmap"), "map"])
def test_members_agree_with_their_solo_runs_and_one_may_diverge(command, compilations, method):
    work = *SHORT, "optimizer=sgd"
    lists = "sweep.lr=[0.1,1e30,0.01]", "sweep.weight_decay=[0,0,0.1]", "sweep.seeds=[3,4,5]"
    more = "sweep.model.dropout=[0,0.1,0.2]", "sweep.optimizer.momentum=[0.9,0.8,0.7]"
    folder = command(*work, *lists, *more, "sweep.grid=false", f"sweep.method={method}")
    assert compilations.count("jit(chunk)") == 1

    last = "lr=0.01 seed=5 weight_decay=0.1 model.dropout=0.2 optimizer.momentum=0.7"
    for member, solo in {"0": "lr=0.1 seed=3", "2": last}.items():
        alone = command(*work, *solo.split())
        assert config_of(folder / member) == config_of(alone)
        assert_close(read_metrics(folder / member), read_metrics(alone), 1e-4)
        assert_close(final_state(folder / member), final_state(alone), 1e-4)
    diverged = read_result(folder / "1")
    assert (diverged["stopped"], diverged["steps"], diverged["bad_step"]) == ("non_finite", 10, 1)
    assert [(row["run"], row["rank"]) for row in ranked(folder)] == [
        ("0", "1"),
        ("2", "2"),
        ("1", ""),
    ]


def test_each_member_stops_at_its_own_target(command):
    work = "every=10", "target_accuracy=0.8", "schedule=constant"
    folder = command(*work, "sweep.lr=[0.01,0.001]")
    fast, slow = (read_result(folder / member)["steps"] for member in "01")
    assert fast == read_result(command(*work, "lr=0.01"))["steps"] < slow


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "work"),
    [
        ("resnet", "steps=4 every=2 model=resnet8 model.width=2 batch_size=8 sweep.method=vmap"),
        ("flow", "steps=20 every=10 ensemble=2 layers=1"),
    ],
)
def test_the_other_recipes_sweep_too(command, name, work):
    options = {"recipe": recipe_file(name)}
    folder = command(*work.split(), "sweep.seeds=2", "sweep.lr=[0.02]", **options)
    alone = command(*work.split(), "seed=1", "lr=0.02", **options)
    assert_close(final_state(folder / "1"), final_state(alone), 1e-4)
    objectives = (read_result(each)["objective"]["value"] for each in (folder / "1", alone))
    assert_close(*objectives, 1e-4)


@pytest.mark.slow
def test_the_resnets_own_numbers_share_a_program_too(command, compilations):
    work = "steps=4", "every=2", "model=resnet8", "model.width=2", "batch_size=8"
    lists = "sweep.label_smoothing=[0,0.2]", "sweep.augment.cutout=[2,3]", "sweep.grid=false"
    folder = command(*work, *lists, recipe=recipe_file("resnet"))
    assert compilations.count("jit(chunk)") == 1
    alone = command(*work, "label_smoothing=0.2", "augment.cutout=3", recipe=recipe_file("resnet"))
    assert_close(final_state(folder / "1"), final_state(alone), 1e-4)


@pytest.mark.slow
def test_each_shape_gets_a_program_and_its_own_saved_model(command, compilations):
    folder = command(*SHORT, "sweep.model.widths=[[4],[4,4]]", "sweep.batch_size=[8,16]")
    assert (compilations.count("jit(chunk)"), len(ranked(folder))) == (4, 4)
    alone = command(*SHORT, "model.widths=[4,4]", "batch_size=16")
    assert_close(final_state(folder / "3"), final_state(alone), 1e-4)
    assert saved.load(folder / "3").model == saved.load(alone).model


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("sweep.seeds=2 loop=jit", "needs loop=scan"),
        ("sweep.seeds=1000000000", "at most 256"),
        ("sweep.seeds=200 sweep.lr=[1,2]", "400 members; the limit is 256"),
        ("sweep.seeds=3 sweep.lr=[1,2] sweep.grid=false", "need the same length"),
        ("sweep.lr=[0.1,-1]", "sweep.lr=-1: should be greater than 0"),
        ("sweep.model.dropot=[0.1]", "sweep.model.dropot is not a setting .did you mean dropout"),
        ("sweep.model.dropout=0.1", "should be a list"),
        ("sweep.lr.rate=[1]", "lr has no keys"),
        ("sweep.model=[mlp,cnn]", "members share model: vary it with --multirun"),
        ("sweep.lr=uniform(1,2)", "needs sweep.random=N"),
        ("sweep.lr=log_uniform(0,2) sweep.random=2", "needs 0 < low < high"),
        ("sweep.lr=[1,2] sweep.halfing=2", "did you mean halving"),
        ("sweep.lr=[1,2] sweep.halving=2 every=5000", "lower every"),
        slow("sweep.lr=[1,2] sweep.halving=2 data.valid=0", "an objective that each chunk has"),
        ("sweep.lr=[]", "at least 1"),
        ("sweep.lr=[1e30] optimizer=sgd steps=5", "every member failed"),
    ],
)
def test_a_bad_sweep_gets_a_message(command, overrides, message):
    with pytest.raises(SystemExit, match=message):
        command(*overrides.split())


@pytest.mark.slow
def test_jobs_of_one_shape_compile_nothing_new(multirun, command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOTLOOP_CACHE_DIR", str(tmp_path / "cache"))
    command(*SHORT)
    programs = set(tmp_path.glob("cache/jax/*-cache"))
    multirun(*SHORT, "lr=0.1,0.01", "seed=1", "weight_decay=0.3")
    assert set(tmp_path.glob("cache/jax/*-cache")) == programs != set()


@pytest.mark.slow
def test_a_multirun_outlives_a_diverged_job(multirun, command):
    folder = multirun(*SHORT, "optimizer=sgd", "lr=1e30,0.1")
    assert read_result(folder / "0")["objective"]["value"] is None
    assert read_metrics(folder / "1") == read_metrics(command(*SHORT, "optimizer=sgd", "lr=0.1"))


def test_a_jobs_jax_settings_do_not_reach_the_next(multirun, tmp_path):
    recipe = tmp_path / "leaky.py"
    recipe.write_text(f"""
import jax
from hotloop.launch import RunConfig, recipe
from hotloop.run import Task

build = lambda cfg: Task(None, None, None)

@recipe(RunConfig, build, config_path={str(ROOT / "conf")!r}, config_name="run")
def main(cfg, task, run):
    assert not jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)

main()
""")
    multirun("steps=1", "every=1", "seed=0,1", recipe=recipe)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("name", "work", "objective"),
    [
        ("image_classif", "steps=20", lambda result: result["valid_loss"]),
        ("image_classif", "steps=20 objective=valid_accuracy", lambda r: 1 - r["valid_accuracy"]),
        slow("image_classif", "steps=20 objective=-valid_accuracy", lambda r: -r["valid_accuracy"]),
        slow("resnet", "steps=2 model=resnet8 model.width=2", lambda result: result["valid_loss"]),
        ("flow", "steps=10 ensemble=1 layers=1", lambda result: result["valid_nll"]),
        ("mbar", "convergence=0", lambda result: result["iterations"]),
    ],
)
@pytest.mark.slow
def test_optuna_minimizes_the_validation_objective(multirun, name, work, objective):
    search = f"search={name}", "hydra.sweeper.n_trials=2"
    folder = multirun(*search, *work.split(), recipe=recipe_file(name))
    best = yaml.safe_load((folder / "optimization_results.yaml").read_text())["best_value"]
    assert best == pytest.approx(min(objective(read_result(folder / n)["result"]) for n in "01"))


@pytest.mark.slow
def test_optuna_told_to_maximize_gets_the_true_value(multirun):
    search = "search=image_classif", "hydra.sweeper.n_trials=2", "hydra.sweeper.direction=maximize"
    folder = multirun(*search, "steps=20", "objective=-valid_accuracy")
    best = yaml.safe_load((folder / "optimization_results.yaml").read_text())["best_value"]
    assert best == max(read_result(folder / n)["result"]["valid_accuracy"] for n in "01")


@pytest.mark.parametrize(
    ("change", "message"),
    [("data.valid=0", "no validation score"), ("objective=test_loss", "objective=test_loss")],
)
def test_a_search_never_falls_back_on_the_test_set(multirun, change, message):
    with pytest.raises(SystemExit, match=message):
        multirun("search=image_classif", "steps=2", change)


@pytest.mark.slow
def test_submitit_runs_each_job_in_its_own_process(tmp_path):
    completed(tmp_path, "launcher=local", f"hydra.sweep.dir={tmp_path}", *SHORT, "seed=0,1")
    assert read_metrics(tmp_path / "0") != read_metrics(tmp_path / "1")
    assert len(list(tmp_path.glob(".submitit/*/*_result.pkl"))) == 2


@pytest.mark.slow
def test_a_requeued_job_resumes_by_itself(tmp_path):
    import psutil

    def signal_the_job(number):
        """As SLURM would. The job is the launcher's grandchild."""
        (controller,) = psutil.Process(process.pid).children()
        below = controller.children(recursive=True)
        os.kill([p for p in below if "hotloop.plots.painter" not in p.cmdline()][-1].pid, number)

    def steps():
        return [row["step"] for row in read_metrics(folder)]

    def rows():
        path = folder / "metrics.csv"
        return path.read_text().count("\n") - 1 if path.exists() else 0

    def printed(stream):
        """Not a search of every folder: those of checkpoints come and go while the job runs."""
        return "".join(file.read_text() for file in tmp_path.glob(f".submitit/*/*.{stream}"))

    folder, endless = tmp_path / "0", ["steps=100000000", "logger=none"]
    arguments = "launcher=local", f"hydra.sweep.dir={tmp_path}", *endless
    with started(tmp_path, *arguments, start_new_session=True, **PIPES) as process:
        try:
            wait_for(lambda: rows() > 1, process)
            signal_the_job(signal.SIGUSR2)
            wait_for(lambda: "Requeued" in printed("out"))
            stored = Checkpoints(folder).steps()[0]
            wait_for(lambda: rows() > stored / 1000 + 1, process)
            signal_the_job(signal.SIGTERM)
            wait_for((folder / "result.json").exists)
            process.communicate(timeout=PATIENCE_S)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    assert f"from step {stored}" in printed("err")
    assert steps() == list(range(1000, read_result(folder)["steps"] + 1, 1000))


def test_the_slurm_launcher_composes(command, capsys):
    command("launcher=slurm", "--cfg=hydra", "--package=hydra.launcher")
    assert "SlurmLauncher" in capsys.readouterr().out


def test_a_plain_recipe_can_use_a_training_recipes_config(command, tmp_path):
    recipe = tmp_path / "plain.py"
    recipe.write_text(f"""
from pydantic import create_model
from hotloop.launch import RunConfig, recipe
from hotloop.run import Task

keys = "data model optimizer schedule batch_size lr weight_decay train target_accuracy".split()
Config = create_model("Config", __base__=RunConfig, **dict.fromkeys(keys, (object, ...)))

def main(cfg, task, run):
    assert cfg.lr

conf = {str(ROOT / "conf")!r}
build = lambda cfg: Task(None, None, None)
recipe(Config, build, config_path=conf, config_name="image_classif")(main)()
""")
    command("objective=null", recipe=recipe)
    with pytest.raises(SystemExit, match="sweep is not a setting"):
        command("sweep.seeds=2", recipe=recipe)


@pytest.mark.slow
@pytest.mark.parametrize(("visible", "seen"), [(None, "0"), ("3,2", "3"), ("", "")])
def test_a_local_job_sees_the_users_first_gpu_and_leaves_room_on_it(
    tmp_path, monkeypatch, visible, seen
):
    recipe = tmp_path / "look.py"
    recipe.write_text(f"""
import os, pathlib
from hotloop.launch import RunConfig, recipe
from hotloop.run import Task

def main(cfg, task, run):
    names = "CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_PREALLOCATE"
    pathlib.Path({str(tmp_path / "seen")!r}).write_text(" ".join(map(os.getenv, names)))

build = lambda cfg: Task(None, None, None)
recipe(RunConfig, build, config_path={str(ROOT / "conf")!r}, config_name="run")(main)()
""")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    env = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    work = "launcher=local", f"hydra.sweep.dir={tmp_path}", "steps=1", "every=1"
    completed(tmp_path, *work, recipe=recipe, env=env)
    assert (tmp_path / "seen").read_text() == f"{seen} false"


@pytest.mark.parametrize(
    ("name", "result"), [("resnet", "valid_loss"), ("flow", "valid_nll"), ("mbar", "iterations")]
)
def test_the_worst_run_cannot_be_ranked_first(command, name, result):
    with pytest.raises(SystemExit, match=f"a lower {result} is better"):
        command(f"objective=-{result}", recipe=recipe_file(name))
