import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotloop.sweep.halving import Cut, Standing, cuts_for, survivors
from hotloop.sweep.search import Range, drawn


@pytest.mark.parametrize(
    ("text", "median"),
    [("uniform(-1, 3)", 1), ("log_uniform(1e-4,1)", 0.01), ("int_log_uniform(1,9999)", 100)],
)
def test_half_of_a_range_is_below_its_middle(text, median):
    assert Range.parse(text).at(0.5) == pytest.approx(median)


@given(st.floats(1e-9, 1e9), st.floats(1.0001, 1e3), st.floats(0, 1), st.booleans())
def test_a_draw_stays_in_its_range(low, ratio, share, log):
    assert low <= Range(low, low * ratio, log, whole=False).at(share) <= low * ratio


def test_draws_are_even_and_follow_the_seed():
    axes = {"a": Range.parse("uniform(0,1)"), "b": Range.parse("int_uniform(1,4)")}
    settings = drawn(axes, 200, seed=0)
    assert settings[:5] == drawn(axes, 5, seed=0) != drawn(axes, 5, seed=1)
    a, b = np.array([list(setting.values()) for setting in settings]).T
    assert np.bincount(b.astype(int))[1:] == pytest.approx([50] * 4, abs=15)
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.2


def test_no_choice_is_drawn_twice():
    assert sorted(setting["a"] for setting in drawn({"a": [1, 2, 3]}, 9, seed=0)) == [1, 2, 3]


def test_cuts_fall_on_the_ends_of_chunks():
    assert cuts_for(27, 3, steps=5000, every=1000, first=None) == [Cut(1000, 9), Cut(3000, 3)]
    assert cuts_for(5, 2, steps=5000, every=100, first=250) == [Cut(300, 3), Cut(600, 2)]


def test_a_setting_is_judged_by_the_mean_of_its_seeds():
    scores = {"lucky": (1, 9), "steady": (4, 4), "brittle": (0, math.inf)}
    standings = [Standing(name, 10, score) for name in scores for score in scores[name]]
    assert survivors(standings, Cut(10, keep=1)) == {"steady"}
    assert survivors([*standings, Standing("ahead", 20, 99)], Cut(10, keep=1)) == {"ahead"}
