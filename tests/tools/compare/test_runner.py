from dataclasses import replace

import jax
import numpy as np
import pytest

from hotloop.launch.workload import Workload
from hotloop.measure.watching import nvml
from hotloop.tools.compare.comparison import difference
from hotloop.tools.compare.host_fed import HostFedLoop
from hotloop.tools.compare.runner import MODES, Runner
from support import KEY, POINTS, four_points, noisy_descent

WORK = Workload(noisy_descent, four_points, None, None, None, np.zeros(2), POINTS, KEY, 100, 20)


@pytest.mark.slow
def test_every_mode_does_the_same_work_and_other_work_shows():
    states = [Runner(mode, WORK).state_after(10) for mode in MODES]
    assert max(difference(state, states[0]) for state in states) < 1e-6
    other = Runner("jit_host", replace(WORK, key=jax.random.key(1))).state_after(10)
    assert difference(other, states[0]) > 1e-2


def test_the_host_fed_loop_is_fed_from_the_host_and_waits_at_each_step():
    loop, last = HostFedLoop(WORK), []
    jitted = loop._step

    def step(state, batch, keys, number):
        assert isinstance(batch, np.ndarray)
        last.append(Metric())
        assert all(metric.read for metric in last[:-1])
        return jitted(state, batch, keys, number)[0], last[-1]

    class Metric:
        read = False

        def __array__(self, *args, **kwargs):
            self.read = True
            return np.zeros(())

    step.lower, loop._step = jitted.lower, step
    *_, chunk = loop.run(WORK.state, POINTS, KEY, steps=70, every=20)
    assert chunk.step == len(last) == 70


def test_nvml_is_read_while_the_mode_runs(nvidia, monkeypatch):
    monkeypatch.setattr(nvml, "LAG_S", 0.3)
    runner = Runner("scan", WORK)
    runner.lap(20, 20)
    assert runner.nvml_utilization(20, 20) == pytest.approx(0.87)
    assert nvidia.users == 0
