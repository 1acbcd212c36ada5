"""A stream gives the batches that resident data would."""

import threading

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotloop.loop import Loop, LoopError, NonFiniteError, Stream, minibatch
from hotloop.loop.data.batches import batch_rows
from support import KEY, POINTS, chunked_modes, four_points, noisy_descent

START = np.zeros(2, np.float32)


def stream(read=POINTS.__getitem__, size=4):
    return Stream(len(POINTS), size, read)


@given(st.integers(1, 10**5), st.integers(1, 8), st.integers(0, 2**31 - 1), st.integers(0, 99))
def test_the_host_shuffles_as_the_device_does(count, size, step, seed):
    size, key = min(size, count), jax.random.key(seed)
    (rows,) = batch_rows(count, size, np.asarray(jax.random.key_data(key)), np.array([step]))
    np.testing.assert_array_equal(rows, minibatch(np.arange(count), key, step, size))


@chunked_modes
@pytest.mark.parametrize("start", [0, 7])
def test_a_streamed_run_is_the_resident_one(mode, start):
    def run(data):
        loop = Loop(noisy_descent, four_points, mode=mode)
        chunks = list(loop.run(START, data, KEY, steps=23, every=5, start=start))
        return [chunk.per_step for chunk in chunks], np.asarray(chunks[-1].state)

    np.testing.assert_equal(run(stream()), run(POINTS))


def test_one_block_is_read_ahead_and_no_more():
    blocks = threading.Semaphore(0)

    def read(rows):
        blocks.release()
        return POINTS[rows]

    chunks = Loop(noisy_descent, four_points).run(START, stream(read), KEY, steps=1000, every=5)
    next(chunks)
    assert blocks.acquire(timeout=60) and blocks.acquire(timeout=60)
    chunks.close()
    assert sum(blocks.acquire(blocking=False) for _ in range(9)) <= 1


def test_a_loaders_error_comes_after_the_chunks_that_were_done():
    calls, steps = iter(range(3)), []

    def read(rows):
        if next(calls, None) is None:
            raise OSError("the disk is gone")
        return POINTS[rows]

    with pytest.raises(OSError, match="the disk is gone"):
        for chunk in Loop(noisy_descent, four_points).run(
            START, stream(read), KEY, steps=99, every=5
        ):
            steps.append(chunk.step)
    assert steps == [5, 10, 15]
    assert 0 <= chunk.timing.loader_wait_s < chunk.timing.run_s


def test_a_bad_step_is_replayed_on_its_own_block():
    def step(x, batch, key):
        return x + 1, {"loss": jax.numpy.log(11.5 - x[0] + 0 * batch.sum())}

    with pytest.raises(NonFiniteError, match=r"loss is not finite at step 12\..* in log"):
        list(Loop(step, four_points).run(START, stream(), KEY, steps=99, every=5))


@pytest.mark.parametrize(
    ("settings", "size", "message"),
    [({"whole": True}, 4, "cannot read streamed data"), ({}, 5, "batches of 5, not of 4")],
)
def test_what_cannot_stream_is_refused(settings, size, message):
    loop = Loop(noisy_descent, four_points, **settings)
    with pytest.raises(LoopError, match=message):
        list(loop.run(START, stream(size=size), KEY, steps=9, every=5))
