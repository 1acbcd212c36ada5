"""An alchemical engine's files, parsed, and how they become one leg's simulation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.energies import Energies, Floats, Integers, require_size
from hotloop.mbar.frames.file_names import CHOOSE
from hotloop.mbar.frames.origins import Mask, Origins
from hotloop.mbar.frames.simulation import Gradients, Simulation
from hotloop.mbar.frames.splicing import splice
from hotloop.mbar.readers import pooling

SAME_LAMBDA = 5.1e-5  # engines print four decimals, but not always in both places
DAMAGED, NO_ENERGY, NO_GRADIENT = "damaged lines", "with an energy missing", "with dH/dλ missing"
MANY_DAMAGED = 0.05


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
    damaged: int = 0  # lines


def assemble(outputs: Sequence[Output], temperature: float | None) -> Simulation:
    with_energies = [output for output in outputs if len(output.states)]
    with_gradients = [output for output in outputs if output.dhdl is not None]
    states = _states(with_energies or with_gradients)
    require_size(len(states), sum(len(output.time) for output in with_energies))
    u: Floats = np.empty((len(states), 0))
    origins = Origins.in_order(np.zeros(len(states), np.intp))
    gradients, complete = None, False
    if with_energies:
        u, origins = _spliced(with_energies, [_in(states, each) for each in with_energies], states)
        complete = _is_complete(u, origins.state)
        if not (usable := _usable(u, origins.state, complete)).all():
            u, origins = u.compress(usable, axis=1), origins.without(~usable, NO_ENERGY)
    if with_gradients:
        slopes = [each.dhdl for each in with_gradients if each.dhdl is not None]
        gradients = Gradients(*_spliced(with_gradients, slopes, states))
        gradients = gradients.without(~np.isfinite(gradients.values.sum(axis=0)), NO_GRADIENT)

    names = ["lambda " + " ".join(f"{value:g}" for value in row) for row in states]
    simulation = Simulation(
        Energies(u, origins.counts(len(states)), names),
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
    warnings = pooling.check(frames) + _many_damaged(frames)
    return replace(simulation, warnings=warnings, notes=pooling.restarts(frames))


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
    damaged = +Counter({(output.name, DAMAGED): output.damaged for output in outputs})
    read = Origins(state, time, file, file, [output.name for output in outputs], damaged)
    values = np.concatenate(columns, axis=1) if len(columns) > 1 else columns[0]
    order, origins = splice(read, values)
    return values.take(order, axis=1), origins


def _states(outputs: Sequence[Output]) -> Floats:
    """Those that every file has energies for, or else those that were sampled, along the path."""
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
    return np.array(sorted(found, key=lambda lambdas: (found[lambdas].number, lambdas)))


def _same_path(one: Output, other: Output) -> bool:
    """Of two files of one state. A λ that the path repeats has other neighbours each time."""
    repeated = one.number != other.number and max(len(one.states), len(other.states)) <= 3
    return repeated or np.array_equal(one.states, other.states)


def nearest(lambdas: Floats, states: Floats) -> Integers:
    """Each row's state, or -1. Of two columns for one state, the first gets the samples."""
    distances = [abs(states - row).max(axis=1) for row in lambdas]
    return np.array([d.argmin() if d.min() <= SAME_LAMBDA else -1 for d in distances], np.intp)


def drawn_by(output: Output, states: Floats) -> Integers:
    changes = np.flatnonzero(np.diff(output.lambdas, axis=0, prepend=np.nan).any(axis=1))
    distinct, which = np.unique(output.lambdas[changes], axis=0, return_inverse=True)
    if (matches := nearest(distinct, states)).min() < 0:
        raise InputError(
            f"{output.name or 'it'} has samples from lambda {distinct[matches.argmin()].tolist()}, "
            "but no such column"
        )
    return np.repeat(matches[which.ravel()], np.diff(changes, append=len(output.lambdas)))


def _is_complete(u: Floats, state: Integers) -> bool:
    """Whether each sampled state has energies in every state, in some of its frames at least."""
    sampled = np.unique(state)
    return all(np.bincount(state, ~np.isnan(row))[sampled].all() for row in u)


def _usable(u: Floats, state: Integers, complete: bool) -> Mask:
    """For MBAR a frame needs every energy. BAR takes it for whichever neighbour it has."""
    enough = (u > -np.inf).sum(axis=0) >= (len(u) if complete else 2)
    return enough & np.isfinite(u[state, np.arange(len(state))])


def _many_damaged(origins: Origins) -> list[str]:
    dropped = origins.dropped_by_reason()
    lost = sum(dropped.get(reason, 0) for reason in (DAMAGED, NO_ENERGY, NO_GRADIENT))
    if lost <= MANY_DAMAGED * (lost + len(origins.state)):
        return []
    return [
        f"{lost:,} of {lost + len(origins.state):,} frames are damaged or lack a value. If those "
        "are the ones with clashes, the rest are a biased sample."
    ]
