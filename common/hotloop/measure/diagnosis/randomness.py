"""A key that gives the same random numbers twice."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, islice
from typing import Any

import numpy as np

from hotloop.measure.diagnosis.faults import Finding
from hotloop.measure.diagnosis.graph import Graph, Op, Value, is_draw, is_key, sources_of

MOST_PAIRS = 100  # of one key's draws


def reused_keys(graph: Graph) -> Iterator[Finding]:
    draws = [op for op in graph.ops if is_draw(op.eqn) and not op.is_backward]
    draws = [op for op in draws if any(x.users or x in graph.outputs for x in op.outputs)]
    if draws:
        yield from islice(_twice_in_a_step(graph, draws), 1)
        yield from islice(_at_every_step(graph, draws), 1)


def _twice_in_a_step(graph: Graph, draws: list[Op]) -> Iterator[Finding]:
    numbers, by_key = _numbered(graph), defaultdict(list)
    for op in draws:
        by_key[numbers.get(_key_of(op), _key_of(op))].append(op)
    for same in by_key.values():
        for first, second in islice(combinations(same, 2), MOST_PAIRS):
            if not _are_exclusive(first, second) and not _is_evaluated_again(graph, first, second):
                again = "again there" if first.source == second.source else second.source
                yield Finding(
                    "key_reuse",
                    f"One key is used {first.source}, and {again}, so the draws are alike.",
                    "Give each draw a key of its own, from jax.random.split.",
                )


def _at_every_step(graph: Graph, draws: list[Op]) -> Iterator[Finding]:
    changing = sources_of(slot.old for slot in graph.slots.values() if slot.new is not slot.old)
    for op in draws:
        sources = _key_of(op).sources
        if changing and not sources & (changing | graph.given):
            yield Finding(
                "key_reuse",
                f"The key that is used {op.source} is the same at every step, and so is its draw.",
                "Take the step's key as an argument, or split the state's and return a new one.",
            )
        # A recurrent network may well keep one dropout mask for a whole sequence.
        elif op.scope.turns and not sources & op.scope.turns and not _is_mask(op):
            yield Finding(
                "key_reuse",
                f"The key that is used {op.source} is the same in every turn of its scan.",
                "Scan over jax.random.split(key, length), or carry the key and split it.",
            )


def _key_of(draw: Op) -> Value:
    return next(value for value in draw.inputs if is_key(value.aval))


def _is_mask(draw: Op) -> bool:
    return draw.outputs[0].aval.dtype == bool


def _numbered(graph: Graph) -> dict[Value, int]:
    """Keys and integers get one number if they are computed alike, as by two equal `fold_in`s."""
    numbers: dict[Value, int] = {}
    known: dict[object, int] = {}

    def number(value: Value) -> Any:
        is_literal = value.constant is not None and not value.shape and not is_key(value.aval)
        return repr(np.asarray(value.constant)) if is_literal else numbers.get(value, value)

    for op in graph.ops:
        output, *others = op.outputs or [Value(None)]
        is_whole = (
            is_key(output.aval) or getattr(output.aval, "dtype", np.dtype(float)).kind in "iu"
        )
        if is_whole and not any(hasattr(x, "eqns") for x in op.eqn.params.values()):
            recipe = op.name, str(op.eqn.params), *map(number, op.inputs)
            for place, value in enumerate((output, *others)):
                numbers[value] = known.setdefault((recipe, place), len(known))
    return numbers


def _are_exclusive(first: Op, second: Op) -> bool:
    taken = dict(first.scope.branches)
    return any(taken.get(cond, branch) != branch for cond, branch in second.scope.branches)


def _is_evaluated_again(graph: Graph, first: Op, second: Op) -> bool:
    """As a line search does with a loss, and means to.

    Two layers in a row are no such case, and nor are two views of one batch in one loss.
    """
    if first.source != second.source or first.outputs[0].shape != second.outputs[0].shape:
        return False
    first_targets, targets = _targets_of(graph, first), _targets_of(graph, second)
    after_first, after_second = _after(graph, first), _after(graph, second)
    if not after_first.isdisjoint(targets):
        return False
    forward = (op for op in graph.ops if op.is_forward and all(x.shape for x in op.inputs))
    meet = any(after_first & set(op.inputs) and after_second & set(op.inputs) for op in forward)
    return not (meet and targets == first_targets)


def _targets_of(graph: Graph, draw: Op) -> set[Value]:
    """What it is applied to, once it has been scaled or compared with constants."""
    noise, targets = set(draw.outputs), set[Value]()
    for op in graph.ops:
        if not op.is_backward and not noise.isdisjoint(op.inputs):
            others = {x for x in op.inputs if x.sources and x not in noise}
            targets |= others
            noise.update(() if others else op.outputs)
    return targets


def _after(graph: Graph, draw: Op) -> set[Value]:
    """In the same pass, which a gradient or a search ends."""
    reached = set(draw.outputs)
    for op in graph.ops:
        if not op.is_backward and op.name != "while" and not reached.isdisjoint(op.inputs):
            reached.update(op.outputs)
    return reached
