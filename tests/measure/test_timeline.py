import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

from hotloop.measure.watching import timeline
from hotloop.measure.watching.timeline import BEGIN, END, Timeline, Unavailable, read_timeline
from hotloop.measure.watching.tracer import Tracer

span_lists = st.lists(st.tuples(st.integers(-5, 45), st.integers(0, 12))).map(
    lambda pairs: [(start, start + length) for start, length in pairs]
)


def ticks(spans):
    return np.array([any(start <= t < end for start, end in spans) for t in range(40)])


@given(span_lists, span_lists)
def test_a_timeline_agrees_with_counting_ticks(spans, others):
    line = Timeline.of(spans, 40)
    assert line.busy == pytest.approx(ticks(spans).mean())
    np.testing.assert_allclose(
        line.shares(np.arange(0, 41, 4)), ticks(spans).reshape(10, 4).mean(1)
    )
    rest = line.without(Timeline.of(others, 40))
    np.testing.assert_allclose(rest.shares(np.arange(41)), ticks(spans) & ~ticks(others))


def traced(function):
    tracer = Tracer()
    tracer.start()
    try:
        function()
    finally:
        tracer.stop()
    return tracer.timeline()


def products(x):
    return lax.fori_loop(0, 6, lambda _, y: jnp.tanh(y @ x), x)


def convolution(x):
    """The operation's own event ends as soon as it has handed this to the thread pool."""
    images, kernel = jnp.resize(x, (32, 40, 40, 32)), jnp.resize(x, (5, 5, 32, 32))
    return lax.conv(images.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1), (1, 1), "SAME")


def tiny_loop(x):
    """XLA makes one kernel of it, with no operations inside."""
    return lax.fori_loop(0, 1_000_000, lambda _, y: jnp.sin(y) + 1, x[0, :4])


@pytest.mark.optimized
@pytest.mark.parametrize("work", [products, convolution, tiny_loop])
@pytest.mark.parametrize("sleep_per_work", [0, 1, 4])
def test_a_loop_with_known_sleeps_reads_as_it_should(work, sleep_per_work):
    """The expected share comes from the same pass, so the machine's speed does not matter."""
    jitted, x, worked = jax.jit(work), jnp.full((600, 600), 0.01), []
    jitted(x).block_until_ready()

    def loop():
        for _ in range(3):
            began = time.perf_counter()
            jitted(x).block_until_ready()
            worked.append(time.perf_counter() - began)
            time.sleep(sleep_per_work * worked[-1])

    def one_pass():
        worked.clear()
        line = traced(loop)
        return line.busy, line.busy_s / sum(worked)

    # The median, as a thread that is preempted marks an operation's end some milliseconds late.
    busy, against_the_clock = np.median([one_pass() for _ in range(3)], axis=0)
    assert against_the_clock == pytest.approx(1, rel=0.25)
    assert busy <= 1 / (1 + sleep_per_work)


def test_waiting_for_a_callback_is_idle_even_inside_a_scan():
    def body(_, x):
        jax.debug.callback(lambda _: time.sleep(0.05), x)
        return x + 1

    run = jax.jit(lambda x: lax.fori_loop(0, 4, body, x))
    run(0.0).block_until_ready()
    line = traced(lambda: run(0.0).block_until_ready())
    assert line.seconds - line.busy_s >= 0.2


def test_a_second_profiler_gives_a_reason_and_leaves_the_first_alone(tmp_path):
    with jax.profiler.trace(tmp_path), pytest.raises(Unavailable, match="the profiler"):
        traced(lambda: jnp.ones(3))
    assert list(tmp_path.rglob("*.xplane.pb"))


def profile(planes):
    """A real ProfileData, from {plane: {line: [(event, start, end), ...]}} in microseconds."""
    planes = {"/host:CPU": {"python": [(BEGIN, 100, 100), (END, 200, 200)]}} | planes
    text = ""
    for plane, lines in planes.items():
        names = sorted({name for events in lines.values() for name, *_ in events})
        text += f'planes {{ name: "{plane}" '
        for line, events in lines.items():
            text += f'lines {{ name: "{line}" '
            for name, start, end, *launches in events:
                text += f"events {{ metadata_id: {names.index(name) + 1} "
                text += "".join(f"stats {{ metadata_id: 1 uint64_value: {n} }} " for n in launches)
                text += f"offset_ps: {start * 10**6} duration_ps: {(end - start) * 10**6} }} "
            text += "} "
        for i, name in enumerate(names, start=1):
            text += f'event_metadata {{ key: {i} value {{ id: {i} name: "{name}" }} }} '
        text += 'stat_metadata { key: 1 value { id: 1 name: "correlation_id" } } } '
    return jax.profiler.ProfileData.from_text_proto(text)


GPU = {
    "Stream #13(Compute,MemcpyD2D)": [("loop_add_fusion", 90, 110), ("gemm_fusion_dot", 130, 150)],
    "Stream #14(MemcpyH2D)": [("MemcpyH2D", 140, 160)],
    "XLA Modules": [("jit_chunk(1)", 90, 160)],
    "CUPTI overhead": [("Buffer Flush", 160, 200)],
}


def test_a_gpu_is_busy_while_any_stream_is():
    planes = {"/device:GPU:0": {"Stream #13(Compute)": []}, "/device:GPU:1": GPU}
    line = read_timeline(profile(planes), "gpu")
    np.testing.assert_allclose(line.spans * 1e6, [[0, 10], [30, 60]], atol=1e-6)
    assert line.busy == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("platform", "planes", "reason"),
    [
        ("gpu", {"/device:GPU:0": {"Stream #1": [("set_while_condition", 1, 2)]}}, "captured"),
        ("gpu", {"/device:GPU:0": {"Stream #1": [("set_while_condition", 1, 2, 7)]}}, "captured"),
        ("gpu", {}, "CUPTI"),
        ("gpu", {"/device:GPU:0": GPU}, "too long"),
        ("tpu", {}, "TPU"),
        ("cpu", {}, "no operation"),
        ("cpu", {"/host:CPU": {}}, "recorded nothing"),
    ],
)
def test_a_trace_that_cannot_be_trusted_gives_no_number(monkeypatch, platform, planes, reason):
    monkeypatch.setattr(timeline, "MOST_GPU_EVENTS", 3)
    with pytest.raises(Unavailable, match=reason):
        read_timeline(profile(planes), platform)
