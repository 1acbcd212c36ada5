"""What only a real process shows: signals, terminals and an installed wheel."""

import os
import pty
import signal
import subprocess
import sys
import termios
import zipfile
from contextlib import suppress

import psutil
import pytest

from processes import PIPES, started, wait_for
from support import RECIPE, ROOT, read_metrics, read_result


@pytest.mark.plots
def test_ctrl_c_still_writes_the_results(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started(tmp_path, "steps=100000000", **pipes) as process:
        assert "valid_accuracy" in process.stdout.readline()
        assert (tmp_path / "metrics.csv").read_text().splitlines()[1].startswith("1000,")
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=120)

    record = read_result(tmp_path)
    assert (process.returncode, record["stopped"]) == (130, "interrupted")
    assert record["steps"] == read_metrics(tmp_path)[-1]["step"]
    assert record["result"]["test_examples"] == 359
    assert (tmp_path / "confusion.png").exists()
    assert "Traceback" not in errors


def cpu_seconds(process):
    return psutil.Process(process.pid).cpu_times().user


def test_ctrl_c_abandons_a_whole_run(tmp_path):
    endless = ["loop.whole=true", "steps=2000000000", "every=100000"]
    recipe = tmp_path / "announcing.py"
    recipe.write_text(f"""
import runpy, jax
from hotloop.loop.clock import RUN_BEGINS

def announce(event, **_):
    if event == RUN_BEGINS:
        print("compiled", flush=True)

jax.monitoring.register_event_listener(announce)
runpy.run_path({str(RECIPE)!r}, run_name="__main__")
""")
    with started(tmp_path, *endless, recipe=recipe, **PIPES) as process:
        assert process.stdout.readline() == "compiled\n"
        busy_s = cpu_seconds(process) + 0.5  # nothing but the program is left to spend it
        wait_for(lambda: cpu_seconds(process) > busy_s, process)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=120)

    assert (process.returncode, errors.splitlines()[1:]) == (-signal.SIGINT, ["", "interrupted"])
    assert not (tmp_path / "result.json").exists()


def test_ctrl_c_during_garbage_collection_is_not_lost():
    program = """
import gc, signal
from hotloop.terminal import ending_on_ctrl_c
with ending_on_ctrl_c():
    gc.callbacks.append(lambda *_: signal.raise_signal(signal.SIGINT))
    gc.collect()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (-signal.SIGINT, "interrupted")


def test_a_terminal_gets_a_progress_bar(tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 160))
    shown = b""
    with started(tmp_path, stdout=terminal, stderr=terminal):
        os.close(terminal)
        with suppress(OSError):  # how Linux reports the end
            while text := os.read(screen, 4096):
                shown += text
    os.close(screen)

    (bar,) = {line.strip() for line in shown.decode().split("\r") if line.startswith(" 40% |")}
    assert "steps/s" in bar
    assert "left" in bar
    assert "valid_accuracy" in bar


@pytest.mark.slow
def test_the_wheel_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"hotloop"}
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site]
    subprocess.run([*install, wheel], check=True, capture_output=True)

    subprocess.run(
        [site / "bin/hotloop", "image_classif", "loop=scan", "steps=5", "hydra.run.dir=out"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        check=True,
    )
    assert read_result(tmp_path / "out")["steps"] == 5
    assert str(site / "hotloop/conf") in (tmp_path / "out/.hydra/hydra.yaml").read_text()


@pytest.mark.parametrize(("argument", "status"), [("--help", 0), ("resnot", 1)])
def test_the_command_lists_the_recipes(argument, status):
    program = "from hotloop.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, argument], capture_output=True, text=True)
    assert done.returncode == status
    assert "image_classif" in done.stdout + done.stderr
