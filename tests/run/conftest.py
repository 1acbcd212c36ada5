import pytest


@pytest.fixture
def undrawn(monkeypatch, caplog):
    caplog.set_level("WARNING", "hotloop")  # xdist cannot pass on a log of names that are no text
    monkeypatch.setattr("hotloop.run.reporting.plots.Plots.begin", lambda *_: None)
