"""Too little memory, too few handles, a closed pipe, a full cache, and Ctrl-C at odd moments."""

import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from hotloop.loop import memory
from hotloop.run.checkpointing.checkpoints import Checkpoints
from hotloop.tools.images import predict
from pictures import fill
from processes import PIPES, completed, started
from support import RECIPE, read_metrics, read_result, recipe_file


def preceded(folder, code, recipe=RECIPE):
    """A recipe that runs `code` first."""
    run = f"import runpy\nrunpy.run_path({str(recipe)!r}, run_name='__main__')"
    (file := folder / "preceded.py").write_text(f"{code}\n{run}\n")
    return file


def ctrl_c_in(module, name):
    return f"""
import signal, {module}
real = {module}.{name}
{module}.{name} = lambda *a, **k: signal.raise_signal(signal.SIGINT) or real(*a, **k)
"""


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.widths=[10000000]", r"750,000,010 parameters needs 8.4 GiB.*widths=\[10000000\]"),
        ("model.widths=[400000] batch_size=1024", r"steps needs \d\.\d GiB.*batch_size=1024"),
        ("data=folder data.path=images data.size=4096", r"100 images needs 3.1 GiB.*data\.size"),
    ],
)
@pytest.mark.slow
def test_too_little_memory_gets_one_message(command, monkeypatch, tmp_path, overrides, message):
    monkeypatch.setattr(memory, "free_on_host", lambda: 2**30)
    fill(tmp_path / "images", "a", "b", count=50)
    with pytest.raises(SystemExit, match=message):
        command(*overrides.split(), folder="run")
    assert read_result(command("steps=2", folder=tmp_path / "run"))["steps"] == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
def test_ulimit_counts_as_the_memory_there_is(tmp_path):
    code = """
import resource, psutil
resource.setrlimit(resource.RLIMIT_AS, 2 * [psutil.Process().memory_info().vms + 4 * 2**30])
"""
    recipe = preceded(tmp_path, code)
    errors = completed(tmp_path / "run", "model.widths=[10000000]", recipe=recipe, status=1)
    assert "needs 8.4 GiB of memory" in errors


@pytest.mark.slow
def test_a_sweep_needs_no_file_handle_for_each_member(tmp_path):
    code = """
import resource, psutil
resource.setrlimit(resource.RLIMIT_NOFILE, 2 * [psutil.Process().num_fds() + 32])
"""
    work = "steps=2", "sweep.seeds=34", "model.widths=[2]"
    completed(tmp_path / "run", *work, recipe=preceded(tmp_path, code))
    assert all(Checkpoints(tmp_path / f"run/{member}").steps() == [2] for member in range(34))


def test_a_closed_pipe_loses_nothing(tmp_path):
    with started(tmp_path, "steps=20", "every=1", **PIPES) as process:
        for stream in (process.stdout, process.stderr):
            stream.close()
        process.stdout = process.stderr = None
        process.communicate(timeout=120)
    assert (process.returncode, read_result(tmp_path)["steps"]) == (0, 20)


def test_ctrl_c_during_the_imports(tmp_path):
    (tmp_path / "optax.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)")
    (tmp_path / "recipe.py").write_text(RECIPE.read_text())
    done = subprocess.run([sys.executable, tmp_path / "recipe.py"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (-signal.SIGINT, "interrupted")


def test_ctrl_c_during_the_plots_waits_for_the_results(tmp_path):
    recipe = preceded(tmp_path, ctrl_c_in("hotloop.run.reporting.plots", "Plots.save"))
    completed(tmp_path / "run", "steps=2", recipe=recipe, status=130)
    assert read_result(tmp_path / "run")["stopped"] == "steps"


def test_ctrl_c_in_the_bootstrap_keeps_the_solve(tmp_path):
    recipe = preceded(
        tmp_path, ctrl_c_in("hotloop.mbar.analysing", "replicate"), recipe_file("mbar")
    )
    completed(tmp_path / "run", "bootstrap=10000", recipe=recipe, status=130)
    record = read_result(tmp_path / "run")
    assert record["stopped"] == "converged"
    assert any("bootstrap" in warning for warning in record["warnings"])
    assert (tmp_path / "run/free_energies.csv").exists()


@pytest.mark.slow
def test_a_truncated_compilation_cache_heals(tmp_path):
    env = {"HOTLOOP_CACHE_DIR": str(tmp_path / "cache")}
    completed(tmp_path / "first", "steps=2", env=env)
    entries = list(tmp_path.glob("cache/jax/*-cache"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:50])
    assert "Warning" not in completed(tmp_path / "second", "steps=2", env=env)
    assert entries and all(entry.stat().st_size > 50 for entry in entries)


@pytest.mark.parametrize("lines", [["run.log(chunk)", "task.finish(run)"], ["run.log(chunk)"]])
def test_a_recipe_that_never_logs_still_has_results(command, stored, tmp_path, lines):
    text = RECIPE.read_text().replace("../conf", str(RECIPE.parents[1] / "conf"))
    for line in lines:
        assert line in text
        text = text.replace(line, "pass")
    (tmp_path / "silent.py").write_text(text)
    work = "steps=20", "every=10"
    folder, usual = command(*work, recipe=tmp_path / "silent.py"), stored(*work)
    assert read_result(folder)["result"] == read_result(usual)["result"]
    assert read_metrics(folder) == read_metrics(usual)
    assert (folder / "model.safetensors").exists()


def test_a_diverged_model_does_not_predict(command, tmp_path, monkeypatch):
    with suppress(SystemExit):
        command("optimizer=sgd", "lr=1e30", "every=10", folder="run")
    monkeypatch.setattr(sys, "argv", ["predict", "run", fill(tmp_path / "images", "a")])
    with pytest.raises(SystemExit, match="has diverged"):
        predict.main()


def test_the_advice_names_the_key_that_takes_the_memory(command, monkeypatch):
    monkeypatch.setattr(memory, "free_on_host", lambda: 2**27)
    with pytest.raises(SystemExit, match=r"Lower .*context=2048"):
        command("context=2048", "layers=1", recipe=recipe_file("language_model"))
