"""A function that depends on more than its arguments is refused, and no other is."""

# ruff: noqa: NPY002
import dataclasses
import datetime
import functools
import itertools
import logging
import os
import random
import time
from time import perf_counter as now

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from hotloop.loop import Loop, LoopError
from hotloop.loop.checking.reach import Reach
from support import KEY, every_mode

calls, global_key = 0, KEY


def run(step, state=0.0, **settings):
    return list(Loop(step, **settings).run(state, None, KEY, steps=4, every=2))[-1]


def adding(value):
    return lambda state, batch, key: (state + value(), {})


@every_mode
def test_a_hosts_random_number_is_refused_by_its_line_in_every_mode(mode):
    def step(state, batch, key):
        noise = np.random.normal()
        return state + noise, {}

    with pytest.raises(LoopError, match=r"step draws random numbers .*`noise = np.random.normal"):
        run(step, **mode)


def count_globally():
    global calls
    calls += 1
    return 1.0 if calls < 1000 else 0.0


def split_globally():
    global global_key
    global_key, key = jax.random.split(global_key)
    return jax.random.normal(key)


class Warmup:
    def __init__(self):
        self.steps = 0

    def __call__(self):
        self.steps += 1
        return min(self.steps, 1)


def count_in_a_closure():
    count = 0

    def tick():
        nonlocal count
        count += 1
        return count // 100

    return tick


RNG, TALLY, NUMBERS = np.random.default_rng(0), {"steps": 0}, itertools.count()
IMPURE = {
    "a generator": (lambda: RNG.normal(), "draws random numbers .*RNG.normal"),
    "a rare branch": (lambda: 1.0 if random.random() < 1e-9 else 0.0, "random.random"),
    "a new generator": (lambda: np.random.default_rng().normal(), "differs in each call"),
    "the system's entropy": (lambda: float(sum(os.urandom(4096)) * os.urandom(1)[0]), "differs"),
    "under jit": (jax.jit(lambda: np.random.normal()), "draws random numbers"),
    "in a scan": (
        lambda: jax.lax.fori_loop(0, 2, lambda _, x: x + np.random.rand(), 0.0),
        "draws random numbers",
    ),
    "a seed from the clock": (
        lambda: jax.random.normal(jax.random.key(int(time.time()))),
        r"reads the clock .*time\.time",
    ),
    "a clock by another name": (lambda: now(), "reads the clock"),
    "the date": (lambda: datetime.datetime.now().year, "reads the clock"),
    "a global counter": (count_globally, r"changes `calls` .*calls \+= 1"),
    "a closure's counter": (count_in_a_closure(), r"changes `count` .*count \+= 1"),
    "an attribute": (Warmup(), r"steps` .*self.steps \+= 1"),
    "a dict": (lambda: TALLY.update(steps=TALLY["steps"] + 1) or 1.0, "changes `TALLY`"),
    "an iterator": (lambda: next(NUMBERS), "differs in each call"),
    "a global key": (split_globally, "`global_key` .*split"),
}


@pytest.mark.parametrize("name", IMPURE)
def test_each_kind_is_refused_with_its_line(name):
    value, message = IMPURE[name]
    with pytest.raises(LoopError, match=message) as refusal:
        run(adding(value))
    assert "test_purity.py:" in str(refusal.value)


def test_a_list_of_losses_is_refused_and_stays_so():
    losses = []

    def step(state, batch, key):
        losses.append(state**2)
        return state + 1, {}

    loop = Loop(step)
    for _ in range(2):
        with pytest.raises(LoopError, match=r"changes `losses` .*losses.append"):
            list(loop.run(0.0, None, KEY, steps=2, every=2))


def test_a_model_in_the_state_is_looked_into():
    class Noisy(nnx.Module):
        def __call__(self):
            return np.random.normal()

    with pytest.raises(LoopError, match="draws random numbers"):
        run(lambda model, batch, key: (model, {"noise": model()}), Noisy())


def test_the_other_functions_are_checked_too():
    step = adding(lambda: 1.0)
    with pytest.raises(LoopError, match=r"^sample draws random numbers"):
        run(step, sample=lambda data, key, number: np.random.choice(9, 3))
    with pytest.raises(LoopError, match=r"^until reads the clock"):
        run(step, until=lambda state, report: jnp.bool(time.monotonic() < 0))


def test_a_ref_may_be_read_but_not_written():
    ref = jax.new_ref(jnp.float32(2))
    assert run(adding(lambda: ref[...])).state == 8

    def step(state, batch, key):
        ref[...] += 1
        return state, {}

    with pytest.raises(LoopError, match=r"changes a jax\.Ref"):
        run(step)


@functools.cache
def cached():
    return np.random.default_rng().uniform() * 0 + 2


def remembered(memo={}):  # noqa: B006
    return memo.setdefault("two", 2.0)


def logged():
    logging.getLogger(__name__).warning("tracing")
    print("tracing")
    return 2.0


def collected():
    parts = []
    for _ in range(2):
        parts.append(jnp.float32(1))
    return sum(parts)


@dataclasses.dataclass
class Lazy:
    shape: tuple = ()

    def __call__(self):
        self.shape = tuple(range(2))
        return float(len(self.shape))


SOUND = {
    "a cache": cached,
    "a dict that fills once": remembered,
    "a log": logged,
    "a list of its own": collected,
    "a setting that is set again": Lazy(),
    "a seeded table": lambda: np.random.default_rng(0).normal() * 0 + 2,
    "the global generator, seeded": lambda: np.random.seed(0) or np.random.normal() * 0 + 2,
    "a pause": lambda: time.sleep(0) or 2.0,
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_step_is_not_refused(name):
    assert run(adding(SOUND[name])).state == 8


def test_only_a_step_that_can_leave_jax_is_traced_twice():
    def plain(state, batch, key):
        return jnp.tanh(state) * np.sqrt(2), {}

    assert not Reach([plain], nnx.Linear(1, 1, rngs=nnx.Rngs(0))).is_in_doubt()
    assert Reach([adding(logged)], None).is_in_doubt()
