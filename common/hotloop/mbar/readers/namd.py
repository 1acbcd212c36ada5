"""NAMD's .fepout files. alchemlyb's parser refuses a window that was cut off, or begun again."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from hotloop.inputs import InputError
from hotloop.mbar.frames import file_names
from hotloop.mbar.frames.splicing import OVERWRITTEN
from hotloop.mbar.readers.outputs import DAMAGED, Output
from hotloop.mbar.units import kt_in

_NUMBER = r"(-?\d[-+.\de]*)"
_BEGINS = re.compile(rf"#NEW FEP WINDOW: LAMBDA SET TO {_NUMBER} LAMBDA2 {_NUMBER}")
_BEHIND = re.compile(rf"LAMBDA_IDWS {_NUMBER}")
_ENDS = re.compile(rf"#Free energy change for lambda window \[ {_NUMBER} {_NUMBER} \]")
_COLUMNS = 10


@dataclass
class Window:
    file: str
    own: float | None = None
    ahead: float | None = None
    behind: float | None = None  # with double-wide sampling
    forward: dict[float, float] = field(default_factory=dict)  # energy differences, by step
    backward: dict[float, float] = field(default_factory=dict)
    is_collecting: bool = False  # after its equilibration
    is_finished: bool = False
    overwritten: int = 0
    damaged: int = 0


def parse(files: Mapping[str, Iterable[str]], temperature: float) -> list[Output]:
    """One output for each run along the path, in which a forward and a backward pass pair up."""
    chains = defaultdict[Any, list[str]](list)
    for name in files:  # a restart may have no header, and then goes on from the file before
        chains[file_names.words(name), *file_names.repeat_marks(name)].append(name)
    alike = defaultdict[Any, list[Window]](list)
    for names in chains.values():
        by_base = file_names.in_natural_order({PurePosixPath(name).name for name in names})
        names.sort(key=lambda name: by_base.index(PurePosixPath(name).name))
        for window in _windows({name: files[name] for name in names}):
            marks = (*file_names.repeat_marks(window.file), *sorted(file_names.roles(window.file)))
            alike[marks, window.own, window.ahead].append(window)

    runs = defaultdict[Any, list[Window]](list)
    for (marks, *_), windows in alike.items():
        # A window that was cut off gives way to one that was begun again.
        kept = [each for each in windows if each.is_finished]
        kept = kept or [max(windows, key=lambda each: len(each.forward))]
        kept[0].overwritten += sum(len(x.forward) for x in windows) - sum(
            len(x.forward) for x in kept
        )
        for number, window in enumerate(kept):
            runs[marks, number].append(window)
    if not runs:
        raise InputError("its files hold no frame from after a window's equilibration")
    return [_output(windows, kt_in("kcal/mol", temperature)) for windows in runs.values()]


def _windows(files: Mapping[str, Iterable[str]]) -> Iterator[Window]:
    window = None
    for name, lines in files.items():
        for line in lines:
            if begins := _BEGINS.match(line):
                yield from _if_usable(window)
                behind = _BEHIND.search(line)
                own, ahead = map(float, begins.groups())
                window = Window(name, own, ahead, float(behind[1]) if behind else None)
                continue
            window = window or Window(name)
            if ends := _ENDS.match(line):
                own, ahead = map(float, ends.groups())
                if window.own is not None and (window.own, window.ahead) != (own, ahead):
                    raise InputError(
                        f"{name} ends the window from lambda {own:g}, but {window.file} began that "
                        f"from {window.own:g}. Is a restart's file missing?"
                    )
                window.own, window.ahead, window.is_finished = own, ahead, True
                yield from _if_usable(window)
                window = None
            elif line.startswith("#STARTING"):
                window.is_collecting = True
            elif window.is_collecting and line.startswith(("FepEnergy:", "FepE_back:")):
                _add_frame(window, line)
    yield from _if_usable(window)


def _if_usable(window: Window | None) -> list[Window]:
    if window and window.forward and window.own is None:
        raise InputError(f"{window.file} does not say which lambda it sampled")
    return [window] if window and window.forward else []


def _add_frame(window: Window, line: str) -> None:
    words = line.replace(":", ": ", 1).split()
    frames = window.forward if words[0] == "FepEnergy:" else window.backward
    try:
        step, difference, _ = float(words[1]), float(words[6]), words[_COLUMNS - 1]
    except (IndexError, ValueError):
        window.damaged += 1
        return
    window.overwritten += step in frames and frames is window.forward
    frames[step] = difference


def _output(windows: list[Window], kt: float) -> Output:
    series = defaultdict[Any, dict[Any, list[float]]](dict)  # by own λ, and then by the other
    steps = {}
    before = {window.ahead: window.own for window in windows}
    for window in windows:
        forward, backward = (sorted(x.items()) for x in (window.forward, window.backward))
        behind = before.get(window.own) if window.behind is None else window.behind
        if backward and behind is not None:
            series[window.own][behind] = [value for _, value in backward]
        series[window.own][window.ahead] = [value for _, value in forward]
        steps[window.own] = np.median(np.diff([step for step, _ in forward]) if forward[1:] else 1)

    states = sorted({*series, *(other for each in series.values() for other in each)})
    time, lambdas, columns = [], [], []
    for own, differences in series.items():
        count = max(map(len, differences.values()))
        u = np.full((len(states), count), np.nan)
        for other, values in differences.items():
            u[states.index(other), : len(values)] = values
        u[states.index(own)] = 0
        time.append(steps[own] * np.arange(count))
        lambdas.append(np.full(count, own))
        columns.append(u / kt)

    first, *more = dict.fromkeys(window.file for window in windows)
    lost = {
        DAMAGED: sum(window.damaged for window in windows),
        OVERWRITTEN: sum(window.overwritten for window in windows),
    }
    return Output(
        f"{first} (+{len(more)})" if more else first,
        ("fep",),
        np.concatenate(time),
        np.concatenate(lambdas)[:, None],
        np.c_[states],
        np.concatenate(columns, axis=1),
        lost=lost,
    )
