import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hotloop.vision.data import Examples, load_digits
from hotloop.vision.data.dataset import hold_out


@given(labels=st.lists(st.integers(0, 5), min_size=1, max_size=80), fraction=st.floats(0, 0.99))
def test_holding_out_loses_no_example_and_leaves_every_class_in_training(labels, fraction):
    labels = np.array(labels)
    kept, held = hold_out(Examples(np.arange(len(labels)), labels), fraction)
    held_rows = [] if held is None else held.images.tolist()

    assert sorted([*kept.images, *held_rows]) == list(range(len(labels)))
    assert set(kept.labels) == set(labels)
    for label in set(labels):
        assert abs((labels[held_rows] == label).sum() - fraction * (labels == label).sum()) <= 1


def test_digits_have_a_fixed_test_set_whatever_is_held_out_for_validation():
    digits, unvalidated = load_digits(), load_digits(valid=0)
    assert [len(part.labels) for part in (digits.train, digits.valid, digits.test)] == [
        1295,
        143,
        359,
    ]
    assert (digits.train.images.dtype, digits.train.images.max()) == (np.uint8, 255)
    assert unvalidated.valid is None
    np.testing.assert_array_equal(unvalidated.test.images, digits.test.images)
