"""`Stream.of`: step n gets a loader's nth batch, wherever the run starts."""

import itertools

import grain
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotloop.loop import Loop, LoopError, Stream, minibatch
from hotloop.run import InputError, Recorder
from support import KEY, slow

ECHO = Loop(lambda state, batch, key: (state, batch))


def seen(stream, steps=14, every=4, start=0, loop=ECHO):
    chunks = loop.run(0, stream, KEY, steps=steps, every=every, start=start)
    return np.concatenate([chunk.per_step for chunk in chunks]).tolist()


def pairs(start=0):
    return (np.array([n, -n]) for n in itertools.count(start))


def shuffled(seed=0):
    examples = grain.MapDataset.range(9).seed(seed).shuffle().repeat()
    return examples.random_map(lambda x, generator: 100 * x + generator.integers(100))


def refilling():
    buffer = np.zeros(2, int)
    for buffer[:] in pairs():
        yield buffer


SOURCES = {
    "generator": pairs,
    "one buffer": refilling,
    "list": lambda: list(itertools.islice(pairs(), 14)),
    "MapDataset": lambda: shuffled().batch(2),
    "IterDataset": lambda: shuffled().filter(lambda x: x % 3).to_iter_dataset().batch(2),
    "its iterator": lambda: iter(shuffled().batch(2)),
    "DataLoader": lambda: grain.load(range(9), shuffle=True, seed=0, batch_size=2),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=list(SOURCES))
@pytest.mark.parametrize("start", [0, 7])
def test_a_run_sees_the_batches_that_a_for_loop_would(source, start):
    expected = [batch.tolist() for batch in itertools.islice(source(), 14)]
    assert seen(Stream.of(source()), start=start) == expected[start:]


@pytest.mark.parametrize("mode", ["jit", slow("manual")])
def test_a_stream_may_lie_beside_other_data_and_go_through_minibatch(mode):
    def sample(data, key, number):
        return minibatch(data["train"], key, number, 2) + data["shift"]

    data = {"train": Stream.of(pairs()), "shift": 10}
    loop = Loop(ECHO.functions.step, sample, mode=mode)
    assert seen(data, 6, start=3, loop=loop) == [[13, 7], [14, 6], [15, 5]]


@pytest.mark.parametrize(
    "source", [pairs, grain.MapDataset.range(2**30).map(lambda n: np.array([n, -n]))]
)
def test_a_function_or_a_map_dataset_goes_straight_to_the_step(source):
    assert seen(Stream.of(source), 10**9 + 1, start=10**9) == [[10**9, -(10**9)]]


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 5)), min_size=1, max_size=5))
def test_an_iterable_gives_any_stretches_in_any_order(stretches):
    stream = Stream.of(range(25))
    for start, steps in stretches:
        assert stream.block(start, steps, 5)[:steps].tolist() == list(range(start, start + steps))


def test_an_iterator_goes_on_from_a_run_that_was_left_but_not_from_the_beginning():
    stream = Stream.of(pairs())
    assert next(ECHO.run(0, stream, KEY, steps=99, every=4)).step == 4
    assert seen(stream, 40, start=4) == [[n, -n] for n in range(4, 40)]
    with pytest.raises(LoopError, match="is at step 40, and cannot go back to 1"):
        seen(stream)


def test_running_out_is_told_after_the_chunks_that_had_their_batches():
    steps = []
    with pytest.raises(LoopError, match="has run out: it has no batch for step 9"):
        for chunk in ECHO.run(0, Stream.of(itertools.islice(pairs(), 9)), KEY, steps=14, every=4):
            steps.append(chunk.step)
    assert steps == [4, 8]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no batch for step 0"),
        (grain.MapDataset.range(5).batch(2), r"step 2 is int64\[1\], but its first was int64\[2\]"),
        ([np.ones(2, "int32"), np.ones(2)], r"is float64\[2\], but its first was int32\[2\]"),
        ([{"x": 1}, {"y": 1}], r"is \{y: int64\[\]\}, but its first was \{x"),
        ([{"name": "cat"}], r"batch\['name'\] has dtype <U3"),
        (grain.MapDataset.range(20).filter(lambda n: n != 2), "step 2 is None.*to_iter_dataset"),
        (3, "needs an iterable of batches"),
    ],
)
def test_a_bad_loader_gets_one_line(source, message):
    with pytest.raises(LoopError, match=message):
        seen(Stream.of(source))


@pytest.mark.slow
def test_a_stored_run_resumes_exactly_and_refuses_another_order(tmp_path):
    loop = Loop(lambda x, batch, key: (0.9 * x + batch, {}))

    def train(folder, steps, seed=0):
        stream = Stream.of(shuffled(seed).batch(2).to_iter_dataset())
        with Recorder(tmp_path / folder, steps, resume=True) as run:
            state, step = run.restore(np.zeros(2, np.float32), stream)
            with run.watching(loop):
                for chunk in loop.run(state, stream, KEY, steps=steps, every=4, start=step):
                    run.log(chunk)
        return step, chunk.state.tolist()

    train("broken", 4)
    with pytest.raises(InputError, match="its examples differ"):
        train("broken", 12, seed=1)
    assert train("broken", 12) == (4, train("unbroken", 12)[1])
