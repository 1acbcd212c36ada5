"""The causes of idle time: their shares on a scripted trace, and their lines in real loops."""

import linecache
import sys
import time
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from hotloop.measure import Activity, watch
from hotloop.measure.watching.idle import find_causes
from hotloop.measure.watching.sampler import LOOK, Look
from hotloop.measure.watching.timeline import BEGIN, HostEvents, Timeline

LOAD = Look("train.py", 1, 0, (("PIL.Image", "open"),))
CALL = Look("train.py", 2, 0, ())
READ = Look("train.py", 3, 0, (("jax._src.array", "__float__"),))


def scripted(turn, busy_ms, skipped=(), compiling=()):
    """20 turns, each with a look every millisecond. The device is busy at the end of a turn."""

    def thread(events):
        spans = [SimpleNamespace(name=n, start_ns=a * 1e6, end_ns=b * 1e6) for n, a, b in events]
        return SimpleNamespace(events=spans)

    taken = [(ms + 0.5, look) for ms, look in enumerate(turn * 20) if ms % len(turn) not in skipped]
    calls = [("PjitFunction(step)", t - 0.4, t + 0.4) for t, look in taken if look is CALL]
    lines = thread([(BEGIN, 0, 0), *calls]), thread([(LOOK, t + t / 1e6, t) for t, _ in taken])
    events = HostEvents(SimpleNamespace(planes=[SimpleNamespace(name="/host:CPU", lines=lines)]))
    ends = len(turn) * np.arange(1, 21) / 1000
    device = Timeline.of(np.c_[ends - busy_ms / 1000, ends], ends[-1])
    return find_causes(
        [look for _, look in taken], events, device, Timeline.of(compiling, ends[-1])
    )


def shares(causes):
    return {(cause.kind, cause.line): round(cause.share, 2) for cause in causes}


def test_shares_are_of_the_idle_time_alone():
    causes, read = scripted([LOAD] * 6 + [CALL] * 3 + [READ] * 11, busy_ms=10)
    assert shares(causes) == {("host", 1): 0.6, ("dispatch", 2): 0.3, ("read", 3): 0.1}
    assert (read.line, read.share) == (3, 1)
    text = str(Activity(busy=0.5, causes=causes, blocking_read=read))
    assert "60% train.py:1" in text and "cannot work ahead" in text


def test_a_late_look_stands_for_those_that_it_held_up():
    causes, _ = scripted([CALL] * 2 + [LOAD] * 8, busy_ms=0, skipped=range(2, 9))
    assert shares(causes) == {("host", 1): 0.8, ("dispatch", 2): 0.2}


def test_a_host_that_works_ahead_has_no_blocking_read():
    causes, read = scripted([CALL] + [LOAD] * 9, busy_ms=5)
    assert shares(causes) == {("host", 1): 0.8, ("dispatch", 2): 0.2} and read is None


def test_too_few_samples_give_no_verdict():
    assert scripted([LOAD] * 10, busy_ms=0, compiling=[(0, 0.19)]) == ([], None)


def kinds_at(activity, code):
    """Those of the lines that hold this code, largest first."""
    return [c.kind for c in activity.causes if code in linecache.getline(c.file, c.line)]


def test_each_line_of_a_slow_loop_gets_its_kind():
    average = jax.jit(lambda tree: tree)  # the user's, with a name that JAX has too
    tree, optimizer = [jnp.ones(()) for _ in range(50)], optax.sgd(0.1)
    usual = sys.getswitchinterval()

    def load():
        time.sleep(0.005)
        return sum(number * number for number in range(50_000))

    with watch(quiet=True, trace_s=600) as activity:
        for _ in range(8):
            load()
            for _ in range(20):
                tree = average(tree)
                [float(x) for x in tree]
            optimizer.update(tree, optimizer.init(tree))
            for x in tree * 6:
                jnp.tanh(x)
            for _ in range(100):
                jax.device_put(np.float32(1))

    assert kinds_at(activity, "time.sleep") == kinds_at(activity, "number * number") == ["host"]
    assert kinds_at(activity, "= average(tree)")[0] == "dispatch"
    assert "read" in kinds_at(activity, "float(x)")
    assert kinds_at(activity, "optimizer.update")[0] == kinds_at(activity, "jnp.tanh")[0] == "eager"
    assert kinds_at(activity, "device_put")[0] == "transfer"
    assert {cause.file for cause in activity.causes} == {__file__}
    assert sum(cause.share for cause in activity.causes) <= 1 + 1e-9
    assert sys.getswitchinterval() == usual


def test_nnx_jit_counts_as_a_call_and_operations_on_each_shape_as_no_recompilation():
    model = nnx.Linear(2, 3, rngs=nnx.Rngs(0))
    forward, x = nnx.jit(lambda model, x: model(x)), jnp.ones(2)
    with watch(quiet=True, trace_s=600) as activity:
        for _ in range(300):
            forward(model, x)
        jax.tree.map(lambda a: a * 0.25, [jnp.ones((7, 11)), jnp.ones(13)])
    assert kinds_at(activity, "forward(model, x)")[0] == "dispatch"
    assert activity.compilations["jit(multiply)"] == 2
    assert "Compiled again" not in str(activity)


def test_the_switch_interval_comes_back_after_nested_blocks():
    usual = sys.getswitchinterval()
    with watch(quiet=True, trace_s=0.01), watch(quiet=True):
        time.sleep(0.2)
    assert sys.getswitchinterval() == usual
