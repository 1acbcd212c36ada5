"""From files of frames to runs: restarts are joined, copies count once, and repeats stay apart."""

import difflib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hotloop.mbar.energies import Floats, Integers
from hotloop.mbar.frames import file_names
from hotloop.mbar.frames.origins import Origins

DUPLICATE, OVERWRITTEN = "duplicates", "overwritten by a restart"


@dataclass(eq=False)
class _Run:
    frames: Integers  # in time order
    latest: Integers  # the piece that was joined last


def splice(
    origins: Origins, values: Floats, states: Integers | None = None
) -> tuple[Integers, Origins]:
    """Which frames to keep, in order of state, run and time, and their origins.

    `values` has a column for each frame, by which a copy is known. `states` stands in for the
    frames' own, where several of those are the same state.
    """
    state, time = origins.state if states is None else states, origins.time
    runs: list[_Run] = []
    runs_in = defaultdict[int, list[_Run]](list)
    copied, overwritten = np.zeros((2, len(time)), bool)

    # The earliest first, so that a restart finds the run that it continues.
    for piece in sorted(_pieces(origins), key=lambda piece: (time[piece[0]], -len(piece))):
        visited = np.unique(state[piece]).tolist()
        rivals = list(dict.fromkeys(run for k in visited for run in runs_in[k]))
        shared = {run: _shared(piece, run.frames, state, time, values) for run in rivals}
        copies = max(shared.values(), default=0)
        copied[piece[:copies]] = True
        if copies == len(piece):
            continue
        if any(_is_false_start(piece, run.frames, origins) for run in rivals):
            overwritten[piece[copies:]] = True
            continue
        earlier = [run for run in rivals if _continues(piece, run.latest, shared[run], origins)]
        if earlier:
            run = max(earlier, key=lambda run: (shared[run], _likeness(piece, run.latest, origins)))
            again = np.isin(time[run.frames], time[piece[copies:]])
            again &= np.isin(state[run.frames], visited)
            overwritten[run.frames[again]] = True
            frames = np.r_[run.frames[~again], piece[copies:]]
            run.frames, run.latest = frames[np.argsort(time[frames], kind="stable")], piece
        else:
            runs.append(run := _Run(piece[copies:], piece))
        for k in visited:
            runs_in[k].append(run)

    # Numbered by file, so that the repeats of every state come in the same order.
    number = np.full(len(time), -1)
    for place, run in enumerate(sorted(runs, key=lambda run: run.frames.min())):
        number[run.frames] = place
    order = np.lexsort((time, number, origins.state))
    order = order[number[order] >= 0]
    counted = origins.counting(copied, DUPLICATE).counting(overwritten, OVERWRITTEN)
    return order, replace(counted, run=number).taking(order)


def _pieces(origins: Origins) -> Iterator[Integers]:
    """Stretches of one file, within which time only rises."""
    everything = np.arange(len(origins.file))
    for rows in np.split(everything, np.flatnonzero(np.diff(origins.file)) + 1):
        breaks = np.flatnonzero(np.diff(origins.time[rows]) <= 0) + 1
        if len(breaks) <= len(rows) / 10:
            yield from np.split(rows, breaks)
            continue
        # The rows were sorted or shuffled. A time's second turn in a state is then a second run's.
        for state in np.unique(origins.state[rows]):
            own = rows[origins.state[rows] == state]
            own = own[np.argsort(origins.time[own], kind="stable")]
            turn = np.arange(len(own)) - np.searchsorted(origins.time[own], origins.time[own])
            yield from (own[turn == each] for each in range(turn.max() + 1))


def _shared(
    piece: Integers, frames: Integers, state: Integers, time: Floats, values: Floats
) -> int:
    """How many frames a piece begins with that a run has already. Later ones match by chance."""
    twins = frames[np.searchsorted(time[frames], time[piece]).clip(max=len(frames) - 1)]
    same = (time[twins] == time[piece]) & (state[twins] == state[piece])
    for row in values:
        if not same[0]:
            break
        ours, theirs = row[piece], row[twins]
        same &= (ours == theirs) | np.isnan(ours) | np.isnan(theirs)
    return int(np.argmin(np.r_[same, False]))


def _is_false_start(piece: Integers, frames: Integers, origins: Origins) -> bool:
    """A few frames, and just below them in their file the run that began again."""
    firsts = [piece[0], frames[0]]
    begin_alike = not (np.ptp(origins.time[firsts]) or np.ptp(origins.file[firsts]))
    return begin_alike and piece[-1] + 1 == frames[0] and len(piece) < len(frames) / 10


def _continues(piece: Integers, earlier: Integers, shared: int, origins: Origins) -> bool:
    begins, (began, ended) = origins.time[piece[0]], origins.time[earlier[[0, -1]]]
    name, other = (origins.files[origins.file[frames[0]]] for frames in (piece, earlier))
    if begins <= began or file_names.repeat_marks(name) != file_names.repeat_marks(other):
        return False
    is_next_part = name != other and file_names.stem(name) == file_names.stem(other)
    return bool(shared or is_next_part or begins > (began + ended) / 2)


def _likeness(piece: Integers, earlier: Integers, origins: Origins) -> tuple[bool, float]:
    """Of their files' names. Within one file, a piece continues the one just above it."""
    name, other = (origins.files[origins.file[frames[0]]] for frames in (piece, earlier))
    follows = name == other and piece[0] == earlier[-1] + 1
    return follows, difflib.SequenceMatcher(None, name, other).ratio()
