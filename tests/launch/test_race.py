"""The rules of loop=auto's race, on candidates whose speeds are given."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotloop.launch.auto.candidates import Candidate
from hotloop.launch.auto.race import WORTHWHILE, Race
from hotloop.launch.auto.trial import Lap, Probe, disagreement


def probe(before=0.0, after=1.0, loss=2.0, count=8):
    states = ([np.array([x, 100.0]), np.array([n])] for x, n in ((before, 0), (after, count)))
    return Probe(*states, [np.array([loss])], 1e-4, Lap(8, 8, False), [])


class Timed:
    """A worker that always has its reply ready."""

    def __init__(self, speed):
        self._replies, self._reply = {"probe": probe(), "steps_per_s": speed}, None
        self._readable = os.open(os.devnull, os.O_RDONLY)

    def ask(self, method, *arguments):
        self._reply = self._replies.get(method)

    def reply(self):
        return self._reply

    def fileno(self):
        return self._readable

    def close(self):
        if self._readable is not None:
            self._readable = os.close(self._readable)


def race(platform, speed_of, needs_scan=False):
    return Race(lambda c: Timed(speed_of(c)), platform, 100).run(needs_scan=needs_scan)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@given(data=st.data())
def test_the_winner_is_as_fast_as_any(platform, data):
    outcome = race(platform, lambda candidate: data.draw(st.floats(100, 10_000)))
    assert WORTHWHILE * outcome.speeds[outcome.winner] >= max(outcome.speeds.values())
    assert not outcome.losses


def test_a_gpu_races_capture_and_its_options_and_a_tie_goes_to_the_default():
    outcome = race("gpu", lambda candidate: 1000 if candidate == Candidate() else 1010)
    assert outcome.winner == Candidate()
    assert {c.mode for c in outcome.speeds} == {"jit", "scan", "graph"}
    assert {c.xla for c in outcome.speeds} == {"default", "unrolled_graph", "concurrent"}
    assert {c.unroll for c in outcome.speeds} == {1, 4}


def test_work_that_needs_a_scan_never_gets_jit():
    assert all(c.mode == "scan" for c in race("cpu", lambda c: 1000, needs_scan=True).speeds)


def test_results_are_judged_by_how_far_the_steps_moved_them():
    assert disagreement(probe(), probe()) == 0
    assert disagreement(probe(), probe(after=1.01)) == pytest.approx(0.01)
    assert disagreement(probe(), probe(loss=2.2)) == pytest.approx(0.1)
    for wrong in (probe(after=0.0), probe(after=np.nan), probe(count=7)):
        assert disagreement(probe(), wrong) == 1


@pytest.mark.parametrize(("platform", "most"), [("cpu", 2), ("gpu", 1)])
def test_on_a_card_only_one_candidate_compiles_at_a_time(platform, most):
    busy, counts = set(), []

    class Counted(Timed):
        def ask(self, method, *arguments):
            busy.add(self)
            counts.append(len(busy))
            super().ask(method, *arguments)

        def reply(self):
            busy.discard(self)
            return super().reply()

    Race(lambda candidate: Counted(1000), platform, 100).run(needs_scan=False)
    assert max(counts) == most
