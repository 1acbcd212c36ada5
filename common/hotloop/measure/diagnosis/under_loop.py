"""Whether a `Loop` would take this step, and train as the user's own loop does."""

import warnings
from collections.abc import Iterator

import jax

from hotloop.loop import Impure, Loop, LoopError, PyTree, Schedule
from hotloop.measure.diagnosis import states
from hotloop.measure.diagnosis.faults import Finding
from hotloop.measure.diagnosis.subject import Subject


def refusal_by_loop(subject: Subject) -> Iterator[Finding]:
    def step(state: PyTree, batch: PyTree, key: jax.Array) -> tuple[PyTree, PyTree]:
        return subject.new_state_of(state, *(batch, key)[: len(subject.inputs)]), {}

    batch, key = (*subject.inputs, jax.random.key(0))[:2]
    state, loop = states.join(subject.state, subject.static), Loop(step)
    try:
        with warnings.catch_warnings(action="ignore"):  # each is a finding of its own
            loop.prepare(state, batch, key, Schedule(1, 1, 0), whole=False, is_in_doubt=True)
    except Impure as error:
        yield Finding("impure", f"The {error.problem}", error.cure)
    except LoopError as error:
        if subject.repeatable:  # or else its state changes, which is found already
            yield Finding("not_loopable", "A Loop would refuse this step.", str(error))
