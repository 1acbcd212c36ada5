import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotloop.loop import LoopError, minibatch, per_example
from support import KEY


def batches(count, size, steps, key=KEY):
    draw = jax.jit(jax.vmap(lambda step: minibatch(jnp.arange(count), key, step, size)))
    return np.asarray(draw(np.asarray(steps)))


@given(count=st.integers(1, 300), size=st.integers(1, 300), epoch=st.integers(0, 10**6))
def test_an_epoch_visits_each_example_at_most_once(count, size, epoch):
    size = min(size, count)
    per_epoch = count // size
    rows = batches(count, size, range(epoch * per_epoch, (epoch + 1) * per_epoch)).ravel()
    assert len(set(rows)) == len(rows) == per_epoch * size
    assert set(rows) <= set(range(count))


def test_every_example_is_as_likely_in_every_place():
    orders = batches(10, 10, range(20_000))
    counts = np.stack([(orders == example).sum(0) for example in range(10)])
    chi_squared = ((counts - 2000) ** 2 / 2000).sum()
    assert chi_squared < 140  # its mean is 90, and it passes 140 once in a thousand tries


def test_neighbours_do_not_stay_together():
    order = batches(60_000, 60_000, [0, 1]).astype(float)
    for a, b in [(order[0], np.arange(60_000)), (order[0, 1:], order[0, :-1]), order]:
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.02
    assert (abs(np.diff(order[0])) == 1).sum() < 12  # two are expected


def test_the_order_depends_on_the_key():
    assert (batches(100, 20, [0]) != batches(100, 20, [0], jax.random.key(8))).mean() > 0.8


def test_the_unrolled_shuffle_of_accelerators_is_the_same(monkeypatch):
    on_cpu = batches(100, 20, range(7))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_array_equal(batches(100, 20, range(7)), on_cpu)


def test_arrays_keep_their_rows_together_and_their_dtypes():
    batch = minibatch({"x": np.arange(9, dtype=np.uint8), "y": -np.arange(9.0)}, KEY, 3, 4)
    assert batch["x"].dtype == np.uint8
    assert batch["x"].tolist() == (-batch["y"]).tolist()


@given(count=st.integers(1, 200), size=st.integers(1, 250))
def test_evaluation_counts_each_example_exactly_once(count, size):
    def double(rows):
        assert len(rows) <= size
        return 2 * rows

    doubled = jax.jit(lambda rows: per_example(double, rows, size))(np.arange(count))
    assert doubled.tolist() == list(range(0, 2 * count, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: minibatch(np.ones(3), KEY, 0, 4), "a batch of 4 is larger than the 3 examples"),
        (lambda: minibatch(np.ones(3), KEY, 0, 0), "the batch size must be from 1"),
        (lambda: minibatch((np.ones(3), np.ones(4)), KEY, 0, 2), "same number of rows"),
        (lambda: per_example(jnp.mean, np.ones(5), 2), "a row for each example"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(LoopError, match=message):
        call()
