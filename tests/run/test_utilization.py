import time

import jax.numpy as jnp
import pytest

from hotloop.loop import Loop
from hotloop.run import utilization
from hotloop.run.utilization import Meter
from support import KEY, every_mode


def read_run(meter, steps, between=lambda: None, **mode):
    loop, rows = Loop(lambda x, batch, key: (jnp.tanh(x @ x), {}), **mode), []
    with meter.running():
        for chunk in loop.run(jnp.ones((64, 64)), None, KEY, steps=steps, every=2):
            between()
            rows.append(meter.read(chunk))
    return rows


@every_mode
def test_every_mode_gets_a_figure_even_from_one_chunk(mode):
    meter = Meter(True, None)
    (row,) = read_run(meter, 2, **mode)
    assert 0 < row["device_busy"] <= 1
    mean = pytest.approx(row["device_busy"], abs=1e-3)
    assert meter.summary() == {"utilization": {"source": "trace", "mean": mean}}


@pytest.mark.parametrize(("rest", "measured"), [(0, [1, 4, 7]), (1e9, [1])])
def test_windows_recur_after_a_rest_and_see_a_slow_logger(monkeypatch, rest, measured):
    monkeypatch.setattr(utilization, "REST", rest)
    monkeypatch.setattr(utilization, "WINDOW_S", 60)
    rows = read_run(Meter(True, None), 18, lambda: time.sleep(0.1))
    assert [index for index, row in enumerate(rows) if row] == measured
    assert all(rows[index]["device_busy"] < 0.5 for index in measured)


def test_an_nvidia_gpu_is_read_at_every_chunk(nvidia, monkeypatch):
    monkeypatch.setattr(utilization, "LAG_S", 0)
    meter = Meter(True, None)
    assert (
        read_run(meter, 6, lambda: nvidia.wait_for_readings(3)) == [{"nvml_utilization": 0.87}] * 3
    )
    assert meter.summary() == {"utilization": {"source": "nvml", "mean": pytest.approx(0.87)}}
    assert nvidia.users == 0


def test_a_run_too_short_for_nvml_is_traced(nvidia, monkeypatch):
    monkeypatch.setattr(utilization, "LAG_S", 600)
    meter = Meter(True, None)
    first, last = read_run(meter, 4)
    assert first == {} and 0 < last["device_busy"] <= 1
    mean = pytest.approx(last["device_busy"], abs=1e-3)
    assert meter.summary() == {"utilization": {"source": "trace", "mean": mean}}


def test_an_error_in_the_run_frees_the_profiler(tmp_path):
    with pytest.raises(ZeroDivisionError):
        read_run(Meter(False, tmp_path), 4, lambda: 1 / 0)
    assert list(tmp_path.rglob("*.xplane.pb"))
    assert read_run(Meter(True, None), 2) != [{}]
