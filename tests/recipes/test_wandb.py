"""The real W&B client and agent, against a loopback server or offline."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import wandb
import yaml

from hotloop.loop import Loop
from hotloop.run import Recorder
from hotloop.run.wandb_logger import Wandb
from processes import PATIENCE_S, PIPES, completed, free_port, started, wait_for
from support import (
    KEY,
    POINTS,
    ROOT,
    assert_same_run,
    four_points,
    noisy_descent,
    read_metrics,
    read_result,
    recipe_file,
)
from wandb_server import read_offline

SHORT = "steps=30", "every=10", "logger=wandb", "utilization=false"
TINY = {
    "image_classif": ["steps=4", "every=2"],
    "resnet": ["steps=4", "every=2", "model=resnet8", "model.width=2", "batch_size=8"],
    "flow": ["steps=4", "every=2", "ensemble=1", "layers=1"],
    "mbar": ["convergence=0"],
}


@pytest.fixture(autouse=True)
def fresh_client():
    yield
    wandb.teardown()  # it reads the environment once


def offline_run(folder):
    return read_offline(max((folder / "wandb").glob("offline-run-*")))


def assert_has_the_rows(run, folder, column="loss"):
    rows = [(row["_step"], row[column]) for row in run.history if column in row]
    assert rows == [(row["step"], row[column]) for row in read_metrics(folder)]


@pytest.mark.plots
@pytest.mark.slow
def test_every_loop_logs_all_of_a_run_and_they_share_a_group(command, server):
    loops = {"manual": "loop=manual", "jit": "loop=jit", "scan": "loop=scan"}
    loops["whole"] = "loop.whole=true"
    folders = [command(*SHORT[:-1], "lr=0.01", loop) for loop in loops.values()]

    for name, folder, run in zip(loops, folders, server.runs.values(), strict=True):
        record = read_result(folder)
        assert_has_the_rows(run, folder, "valid_loss")
        assert list(run.column("steps_per_s")) == [10, 20, 30]
        assert run.about["displayName"] == f"{name} lr=0.01"
        assert (run.about["groupName"], run.about["jobType"]) == ("image_classif lr=0.01", name)
        expected = {"loop": record["loop"], "lr": 0.01, "model": "mlp", "model.widths": [64]}
        assert run.config.items() >= expected.items()
        assert run.summary.items() >= (record["result"] | record["timing"]).items()
        assert run.summary["objective"] == record["result"]["valid_loss"]
        assert 0 < run.summary["utilization"] == record["utilization"]["mean"]
        assert list(run.column("curves")) == list(run.column("confusion")) == [30]
        assert sum(file.endswith(".png") for file in set(run.files)) == 2
        assert run.exit_code == 0


@pytest.mark.plots
@pytest.mark.parametrize(
    ("name", "column", "plot"),
    [("resnet", "loss", "confusion"), ("flow", "nll", "corner"), ("mbar", "residual", "overlap")],
)
def test_with_no_key_a_recipe_logs_offline(command, capsys, name, column, plot):
    folder = command(*TINY[name], "logger=wandb", "utilization=false", recipe=recipe_file(name))
    run, printed = offline_run(folder), capsys.readouterr().err
    assert_has_the_rows(run, folder, column)
    assert run.summary["objective"] == read_result(folder)["objective"]["value"]
    assert any(key.startswith(plot) for key in run.history[-1])
    assert "no API key" in printed
    assert Path(shlex.split(printed.rpartition("wandb sync")[2])[0]).is_dir()


def test_nothing_is_sent_unless_asked_for(command, server):
    assert not (command("steps=2") / "wandb").exists()
    assert offline_run(command(*SHORT, "logger.mode=offline")).exit_code == 0
    assert server.requests == 0


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["closed port", "graphql", "file_stream"])
def test_a_failing_server_costs_nothing_local(command, server, monkeypatch, capsys, fault):
    server.failing = fault
    if fault == "closed port":
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{free_port()}")
    folder = command(*SHORT, "logger.timeout=3")
    assert read_result(folder)["steps"] == 30
    kept = Path(shlex.split(capsys.readouterr().err.rpartition("wandb sync")[2])[0])
    assert_has_the_rows(read_offline(kept), folder)


@pytest.mark.parametrize("sweep", [["--multirun", "lr=0.01,1e30"], ["sweep.lr=[0.01,1e30]"]])
@pytest.mark.slow
def test_each_job_or_member_has_its_own_run(command, server, tmp_path, sweep):
    command(*SHORT, f"hydra.sweep.dir={tmp_path}", "optimizer=sgd", *sweep, folder=tmp_path)
    sound, diverged = sorted(server.runs.values(), key=lambda run: run.config["lr"])
    assert_has_the_rows(sound, tmp_path / "0")
    assert (sound.exit_code, diverged.exit_code) == (0, 1)
    assert (diverged.config["lr"], diverged.summary["stopped"]) == (1e30, "non_finite")


def test_an_offline_run_is_whole_in_its_newest_folder_after_a_resume(command):
    folder = command(*SHORT)
    first = offline_run(folder)
    command(f"resume={folder}", "steps=50", folder=folder)
    assert_has_the_rows(offline_run(folder), folder)
    assert offline_run(folder).about == first.about


@pytest.mark.slow
@pytest.mark.parametrize("server_is", ["ahead", "behind"])
def test_a_killed_run_continues_with_no_gap_and_no_repeat(command, server, tmp_path, server_is):
    endless = "logger=wandb", "utilization=false", "schedule=constant", "steps=10000000"
    seconds = f"checkpoint.seconds={0 if server_is == 'behind' else 1e9}"
    server.failing = "file_stream" * (server_is == "behind")
    soon = {"WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL": "0.1"}
    with started(tmp_path, *endless, seconds, env=soon, start_new_session=True, **PIPES) as process:
        if server_is == "behind":
            wait_for(lambda: len(list(tmp_path.glob("checkpoints/*0"))) > 1, process)
        else:
            wait_for(lambda: any(len(r.history) > 1 for r in list(server.runs.values())), process)
        os.killpg(process.pid, signal.SIGKILL)
    server.failing = ""

    steps = int(read_metrics(tmp_path)[-1]["step"]) + 2000
    command(f"resume={tmp_path}", f"steps={steps}", folder=tmp_path)
    (run,) = server.runs.values()
    assert [row["_step"] for row in run.history] == list(range(1000, steps + 1, 1000))
    assert_has_the_rows(run, tmp_path)


def run_agent(sweep_file, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "timeout": PATIENCE_S}
    for arguments in (["sweep", sweep_file], ["agent", "tester/hotloop/sweep"]):
        subprocess.run([sys.executable, "-m", "wandb", *arguments], check=True, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TINY, "loop"])
def test_the_agent_runs_a_shipped_sweep(server, tmp_path, name):
    sweep = yaml.safe_load((ROOT / "sweeps" / f"{name}.yaml").read_text())
    sweep["command"][-1:-1] = TINY[sweep["program"]]
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    server.trials = 2 if name == "loop" else 1
    run_agent("sweep.yaml", tmp_path)

    assert len(server.runs) == server.trials
    for trial, run in server.runs.items():
        assert (run.exit_code, run.about["sweep"]) == (0, "sweep")
        assert run.summary[sweep["metric"]["name"]] > 0
        record = read_result(tmp_path / "outputs/sweep" / trial)
        assert run.config["loop"] == run.config["loop.mode"] == record["loop"]


@pytest.mark.slow
def test_the_agents_python_values_reach_the_config(server, tmp_path):
    values = {"target_accuracy": None, "model.widths": [8, 4], "optimizer": {"b1": 0.5}}
    values |= {"lr": "1e-3", "compilation_cache": False}
    sweep = yaml.safe_load((ROOT / "sweeps/loop.yaml").read_text())
    sweep["parameters"] = {key: {"values": [value]} for key, value in values.items()}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    run_agent("sweep.yaml", tmp_path)

    config = yaml.safe_load((tmp_path / "outputs/sweep/trial0/config.yaml").read_text())
    assert (config["target_accuracy"], config["model"]["widths"]) == (None, [8, 4])
    assert (config["optimizer"]["b1"], config["lr"]) == (0.5, 0.001)


def test_an_agent_refuses_a_sweep_in_one_program(tmp_path):
    errors = completed(tmp_path, "sweep.seeds=2", status=1, env={"WANDB_SWEEP_ID": "sweep"})
    assert "a W&B agent expects one run" in errors


@pytest.mark.parametrize("in_a_sweep", [True, False])
def test_a_pre_empted_run_of_a_sweep_asks_to_come_back(command, server, monkeypatch, in_a_sweep):
    log = Recorder.log
    monkeypatch.setattr(Recorder, "log", lambda *a: (log(*a), signal.raise_signal(signal.SIGTERM)))
    if in_a_sweep:
        monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    with pytest.raises(SystemExit, match="143"):
        command(*SHORT)
    (run,) = server.runs.values()
    assert run.exit_code and run.preempting == in_a_sweep


def test_notes_join_their_chunks_row(server, tmp_path):
    loop = Loop(noisy_descent, four_points)
    with Recorder(tmp_path, 2, logger=Wandb(project="notes")) as run, run.watching(loop):
        for chunk in loop.run(POINTS[0], POINTS, KEY, steps=2, every=1):
            run.log(chunk)
            run.note(double=2 * chunk.step, sample="<b>", picture=POINTS)
    (logged,) = server.runs.values()
    assert logged.column("double") == {1: 2, 2: 4}
    assert list(logged.column("loss")) == list(logged.column("picture")) == [1, 2]
    assert logged.column("sample")[2]["_type"] == "html-file"
    assert "&lt;b&gt;" in next(tmp_path.glob("wandb/*/files/media/html/*")).read_text()


@pytest.mark.slow
def test_a_logged_config_can_be_passed_back_as_arguments(command, monkeypatch):
    work = "logger=wandb", "logger.mode=offline", "utilization=false", "steps=2", "optimizer=sgd"
    folder = command(*work, "lr=1e-5")
    logged = [f"{key}={x}" for key, x in offline_run(folder).config.items() if key != "_wandb"]
    assert_same_run(command(*logged), folder)
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    command("resume=auto", *logged, "steps=3", folder=folder)
    assert [row["step"] for row in read_metrics(folder)] == [2, 3]
