import time

import pytest

from hotloop.measure.watching.nvml import Nvml
from hotloop.measure.watching.timeline import Unavailable


def test_a_cpu_gives_a_reason():
    with pytest.raises(Unavailable, match="not running on an NVIDIA GPU"):
        Nvml()


def test_it_reads_the_gpu_that_jax_uses_and_skips_a_failed_reading(nvidia):
    monitor = Nvml()
    nvidia.failures = 2
    began = time.perf_counter()
    nvidia.wait_for_readings(3)
    monitor.close()
    assert monitor.mean(since=began) == pytest.approx(0.87)
    assert nvidia.users == 0
    with pytest.raises(Unavailable, match="too short"):
        monitor.mean(since=time.perf_counter())


def test_a_gpu_that_does_not_report_utilization_gives_a_reason(nvidia):
    nvidia.failures = 1  # as under MIG
    with pytest.raises(Unavailable, match="Not Supported"):
        Nvml()
