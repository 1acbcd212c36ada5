"""An alchemical engine's files, parsed, and how they become one leg's simulation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.energies import Energies, Floats, Integers, require_size
from hotloop.mbar.frames.file_names import CHOOSE
from hotloop.mbar.frames.origins import Mask, Origins
from hotloop.mbar.frames.path import nearest, path_order
from hotloop.mbar.frames.simulation import Gradients, Simulation
from hotloop.mbar.frames.splicing import splice
from hotloop.mbar.readers import pooling

DAMAGED, NO_ENERGY, NO_GRADIENT = "damaged lines", "with an energy missing", "with dH/dλ missing"
MANY_DAMAGED = 0.05
MOVING = (
    "λ moved during the run. Its frames are from no equilibrium, and no estimator here holds for "
    "them. Run windows at fixed λ."
)


@dataclass(frozen=True)
class Output:
    """One file's frames, in kT. NaN stands for what it lacks."""

    name: str
    components: tuple[str, ...]
    time: Floats
    lambdas: Floats  # [frame, component]: of the state that drew it
    states: Floats  # [state, component]: those that it has energies for
    u: Floats  # [state, frame]
    dhdl: Floats | None = None  # [component, frame]
    number: int = 0  # its state's place along the path, where the engine says
    lost: Mapping[str, int] = field(default_factory=dict)  # frames, by reason


def assemble(outputs: Sequence[Output], temperature: float | None) -> Simulation:
    with_energies = [_in_order(output) for output in outputs if len(output.states)]
    with_gradients = [output for output in outputs if output.dhdl is not None]
    states = _states(with_energies or with_gradients)
    require_size(len(states), sum(len(output.time) for output in with_energies))
    u: Floats = np.empty((len(states), 0))
    origins = Origins.in_order(np.zeros(len(states), np.intp))
    gradients, complete = None, False
    if with_energies:
        u, origins = _spliced(with_energies, [_in(states, each) for each in with_energies], states)
        kept, complete = usable(u, origins.state)
        if not kept.all():
            u, origins = u.compress(kept, axis=1), origins.without(~kept, NO_ENERGY)
    if with_gradients:
        slopes = [each.dhdl for each in with_gradients if each.dhdl is not None]
        gradients = Gradients(*_spliced(with_gradients, slopes, states))
        gradients = gradients.without(~np.isfinite(gradients.values.sum(axis=0)), NO_GRADIENT)

    simulation = Simulation(
        Energies(u, origins.counts(len(states)), names_of(states)),
        temperature,
        recorded=origins,
        labelled=True,
        gradients=gradients if gradients and gradients.values.size else None,
        positions=states,
        components=outputs[0].components,
        complete=complete and bool(u.size),
    )
    if not len((frames := simulation.frames).state):
        raise InputError("no frame has all its energies, or its dH/dλ")
    warnings = pooling.check(frames) + many_damaged(frames)
    return replace(simulation, warnings=warnings, notes=pooling.restarts(frames))


def names_of(states: Floats) -> list[str]:
    return ["lambda " + " ".join(f"{value:g}" for value in row) for row in states]


def _in_order(output: Output) -> Output:
    order = path_order(output.states)
    if order is None or (np.diff(order) > 0).all():
        return output
    return replace(output, states=output.states[order], u=output.u[order])


def _in(states: Floats, output: Output) -> Floats:
    """Its energies, with a row for each of these states."""
    if np.array_equal(output.states, states):
        return output.u
    u, rows = np.full((len(states), len(output.time)), np.nan), nearest(output.states, states)
    u[rows[rows >= 0]] = output.u[rows >= 0]
    return u


def _spliced(
    outputs: Sequence[Output], columns: Sequence[Floats], states: Floats
) -> tuple[Floats, Origins]:
    state = np.concatenate([drawn_by(output, states) for output in outputs])
    time = np.concatenate([output.time for output in outputs]).round(6)
    file = np.repeat(np.arange(len(outputs)), [len(output.time) for output in outputs])
    damaged = +Counter({(x.name, reason): n for x in outputs for reason, n in x.lost.items()})
    read = Origins(state, time, file, file, [output.name for output in outputs], damaged)
    values = np.concatenate(columns, axis=1) if len(columns) > 1 else columns[0]
    order, origins = splice(read, values)
    return values.take(order, axis=1), origins


def _states(outputs: Sequence[Output]) -> Floats:
    """Those that every file has energies for, or else that any has or sampled, along the path."""
    first = outputs[0]
    alike = (
        o.components == first.components and np.array_equal(o.states, first.states) for o in outputs
    )
    if len(first.states) and all(alike):
        return first.states
    found: dict[tuple[float, ...], Output] = {}
    for output in outputs:
        for lambdas in map(tuple, np.unique(output.lambdas.round(4), axis=0).tolist()):
            other = found.setdefault(lambdas, output)
            if output.components != first.components or not _same_path(output, other):
                raise InputError(
                    f"{other.name if other is not output else first.name} and {output.name} have "
                    f"different states or components, so are not of one path. {CHOOSE}"
                )
    sampled = np.array(sorted(found, key=lambda lambdas: (found[lambdas].number, lambdas)))
    listed = np.unique(np.concatenate([output.states for output in outputs]), axis=0)
    every = np.r_[sampled, listed[nearest(listed, sampled) < 0]]
    order = path_order(every)
    return sampled if order is None else every[order]


def _same_path(one: Output, other: Output) -> bool:
    """Of two files of one state. A λ that the path repeats has other neighbours each time."""
    repeated = one.number != other.number and max(len(one.states), len(other.states)) <= 3
    return repeated or np.array_equal(one.states, other.states)


def drawn_by(output: Output, states: Floats) -> Integers:
    changes = np.flatnonzero(np.diff(output.lambdas, axis=0, prepend=np.nan).any(axis=1))
    distinct, which = np.unique(output.lambdas[changes], axis=0, return_inverse=True)
    if (matches := nearest(distinct, states)).min() < 0:
        raise InputError(
            f"{output.name or 'it'} has samples from lambda {distinct[matches.argmin()].tolist()}, "
            "but no such column"
        )
    return np.repeat(matches[which.ravel()], np.diff(changes, append=len(output.lambdas)))


def usable(u: Floats, state: Integers) -> tuple[Mask, bool]:
    """Which frames count, and whether each sampled state has some with energies in every state.

    Then MBAR is possible, and needs those. BAR takes a frame for whichever neighbour it has.
    """
    sampled = np.unique(state)
    complete = all(np.bincount(state, ~np.isnan(row))[sampled].all() for row in u)
    enough = (u > -np.inf).sum(axis=0) >= (len(u) if complete else 2)
    return enough & np.isfinite(u[state, np.arange(len(state))]), complete


def many_damaged(origins: Origins) -> list[str]:
    dropped = origins.dropped_by_reason()
    lost = sum(dropped.get(reason, 0) for reason in (DAMAGED, NO_ENERGY, NO_GRADIENT))
    if lost <= MANY_DAMAGED * (lost + len(origins.state)):
        return []
    return [
        f"{lost:,} of {lost + len(origins.state):,} frames are damaged or lack a value. If those "
        "are the ones with clashes, the rest are a biased sample."
    ]
