import signal

import pytest

from hotloop.run import Recorder


@pytest.fixture
def interrupted(command, monkeypatch, tmp_path):
    """Run a command that gets SIGTERM as it logs its second chunk."""

    def run(*overrides, **options):
        log, steps = Recorder.log, []

        def log_and_signal(run, chunk):
            log(run, chunk)
            steps.append(chunk.step)
            if len(set(steps)) == 2:
                signal.raise_signal(signal.SIGTERM)

        with monkeypatch.context() as patch, pytest.raises(SystemExit) as caught:
            patch.setattr(Recorder, "log", log_and_signal)
            command(*overrides, folder=tmp_path / "stopped", **options)
        assert caught.value.code == 143
        return tmp_path / "stopped"

    return run


@pytest.fixture
def resume(command):
    return lambda folder, *more, **options: command(
        f"resume={folder}", *more, folder=folder, **options
    )
