"""Real processes that are killed, run out of disk, or meet in one folder."""

import glob
import random
import resource
import signal
import time
from functools import partial

import pytest

from hotloop.run.checkpointing.checkpoints import Checkpoints
from processes import PATIENCE_S, PIPES, completed, started, wait_for
from support import assert_same_run, read_metrics, read_result

WORK = "schedule=constant", "model.dropout=0.1", "checkpoint.seconds=0"
ENDLESS = *WORK, "steps=100000000"


def newest(folder):
    return next(iter(Checkpoints(folder).steps()), 0)


def finish_and_compare(folder, tmp_path):
    steps = f"steps={newest(folder) + 2000}"
    completed(folder, f"resume={folder}", steps)
    completed(tmp_path / "unbroken", *WORK, steps)
    assert_same_run(folder, tmp_path / "unbroken")
    assert not list(folder.glob("checkpoints/*[!0-9]"))


@pytest.mark.slow
def test_kills_at_random_moments_and_during_saves_lose_nothing(tmp_path):
    folder, moments, caught_saving = tmp_path / "run", random.Random(0), 0
    for kill in range(6):
        before = newest(folder)
        with started(folder, *ENDLESS, "resume=auto", **PIPES) as process:
            if kill == 0:  # before there is any checkpoint
                wait_for((folder / "metrics.csv").exists, process)
            else:
                wait_for(lambda: newest(folder) > before, process)  # noqa: B023
            if kill % 2:  # Path.glob would raise if the draft were renamed under it
                drafts = f"{folder}/checkpoints/*-tmp/*"
                wait_for(partial(glob.glob, drafts), process)
            time.sleep(moments.uniform(0, 0.01 if kill % 2 else 0.3))
        caught_saving += any(folder.glob("checkpoints/*-tmp"))
        for step in Checkpoints(folder).steps():
            Checkpoints(folder).read(step)
    assert caught_saving
    finish_and_compare(folder, tmp_path)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_exits(tmp_path, number):
    with started(tmp_path, "steps=100000000", **PIPES) as process:
        process.stdout.readline()
        process.send_signal(number)
        process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 128 + number
    assert newest(tmp_path) == read_metrics(tmp_path)[-1]["step"] == read_result(tmp_path)["steps"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
@pytest.mark.slow
def test_a_full_disk_stops_no_training_and_spoils_no_checkpoint(tmp_path):
    """A limit on the size of files makes every write fail, as a full disk does."""
    folder = tmp_path / "run"

    def limit(size):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def await_warning(text):
        assert any(text in line for line in process.stderr)

    with started(folder, *ENDLESS, "logger=none", **PIPES) as process:
        wait_for(lambda: newest(folder), process)
        limit(100)
        await_warning("was not saved")
        stuck_at = newest(folder)
        limit(resource.RLIM_INFINITY)
        wait_for(lambda: newest(folder) > stuck_at, process)
        limit(100)
        process.terminate()
        _, errors = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 1
    assert "error: [Errno 27] File too large" in errors
    assert "Traceback" not in errors
    finish_and_compare(folder, tmp_path)


def test_a_second_run_in_a_folder_is_refused(tmp_path):
    with started(tmp_path, *ENDLESS, "logger=none", **PIPES) as process:
        wait_for(lambda: newest(tmp_path), process)
        for second in ([], [f"resume={tmp_path}"]):
            assert "in use by a run" in completed(tmp_path, *second, status=1)
        assert process.poll() is None
