import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hotloop.vision.data import Examples, load_digits
from hotloop.vision.data.holdout.splits import by_count
from pictures import make_dataset

POOL = np.random.default_rng(0).integers(0, 256, (400, 2, 2, 1), np.uint8)


def split(rows, valid=0.1):
    """The data set of these rows of the pool, and the split that each image is in."""
    rows = np.array(rows)
    data = make_dataset("abc", {"train": Examples(POOL[rows], rows % 3)}, valid)
    parts = {name: getattr(data, name) for name in ("train", "valid", "test")}
    return data, {x.tobytes(): name for name, part in parts.items() if part for x in part.images}


@given(seed=st.integers(0, 2**32), count=st.integers(100, 400), valid=st.floats(0.1, 0.5))
def test_no_image_moves_when_others_come_go_or_change_places(seed, count, valid):
    _, places = split(np.random.default_rng(seed).choice(400, count, replace=False), valid)
    assert len(places) == count
    assert places.items() <= split(range(400), valid)[1].items()


def test_the_shares_are_near_those_asked_for_and_copies_stay_together():
    data, places = split([*range(400), *range(400)], valid=0.25)
    assert places == split(range(400), valid=0.25)[1]
    assert abs(len(data.test.labels) / 800 - 0.2) < 0.05
    assert abs(len(data.valid.labels) / 800 - 0.2) < 0.05
    assert sum(len(set(keys)) for keys in data.keys.values()) == 400


@given(rows=st.lists(st.integers(0, 399), min_size=4, max_size=12, unique=True))
def test_a_tiny_set_still_trains_every_class_and_has_a_test_set(rows):
    data, places = split(rows)
    assert set(data.train.labels) == {row % 3 for row in rows}
    assert len(data.test.labels)
    assert len(places) == len(rows)


def test_a_split_that_had_to_count_says_so(caplog):
    split([0, 3, 1, 4])
    assert "chosen by counting" in caplog.text


@given(labels=st.lists(st.integers(0, 5), min_size=1, max_size=80), fraction=st.floats(0, 0.99))
def test_counting_takes_a_share_of_each_class_and_leaves_it_in_training(labels, fraction):
    held = by_count(labels := np.array(labels), fraction)
    assert set(labels[~held]) == set(labels)
    for label in set(labels):
        assert abs((labels[held] == label).sum() - fraction * (labels == label).sum()) <= 1


def test_digits_have_a_fixed_test_set_whatever_is_held_out_for_validation():
    digits, unvalidated = load_digits(), load_digits(valid=0)
    sizes = [len(part.labels) for part in (digits.train, digits.valid, digits.test)]
    assert sizes == [1295, 143, 359]
    assert (digits.train.images.dtype, digits.train.images.max()) == (np.uint8, 255)
    assert unvalidated.valid is None
    np.testing.assert_array_equal(unvalidated.test.images, digits.test.images)
