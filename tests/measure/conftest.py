import pytest

from hotloop.measure.diagnosis import diagnose as diagnosis


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr(diagnosis, "measure_speed", lambda *_, **__: diagnosis.Speed(1, 1))
