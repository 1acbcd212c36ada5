"""A plan: the launches, kernels, waits and memory of each loop on a card. None of it is a time."""

import textwrap
from dataclasses import dataclass
from typing import NamedTuple

import jax
from tabulate import tabulate

from hotloop.loop import (
    Block,
    Inputs,
    JitDriver,
    Loop,
    Mode,
    PyTree,
    ScanDriver,
    Schedule,
    Settings,
    total_bytes,
)
from hotloop.measure.gpu import counts
from hotloop.measure.gpu.cards import Card
from hotloop.measure.gpu.compiler import Compiled, Compiler

MODES: tuple[Mode, ...] = ("jit", "scan", "graph")
JAX_SHARE = 0.75  # of a card's memory, which JAX takes by default
KEPT_STATES = 3  # besides the one in use: the run's first, its best, and that of a queued chunk
MOST_NOTES = 8  # of a kind


class Row(NamedTuple):
    loop: str
    launches_per_step: float
    launches_per_chunk: int
    kernels_per_step: float
    syncs_per_step: float
    exact: bool
    peak_bytes: int
    fits: bool
    blocks_capture: list[str]  # only `graph` tries
    waits_for: list[str]


@dataclass(frozen=True)
class Plan:
    card: Card
    every: int
    rows: list[Row]

    def __str__(self) -> str:
        headers = "loop", "launches a step", "a chunk", "kernels a step", "waits a step", "peak MiB"
        cells = [
            [row.loop, *(_count(n, row.exact) for n in row[1:5]), f"{row.peak_bytes / 2**20:,.1f}"]
            for row in self.rows
        ]
        alignment = ["left"] + ["right"] * (len(headers) - 1)
        table = tabulate(cells, headers, "pipe", disable_numparse=True, colalign=alignment)
        notes = (
            textwrap.fill(
                f"- {note}",
                100,
                subsequent_indent="  ",
                break_long_words=False,
                break_on_hyphens=False,
            )
            for note in self._notes()
        )
        return f"{table}\n\n" + "\n".join(notes)

    def _notes(self) -> list[str]:
        notes = [
            f"These are counts from XLA's compiler for an {self.card.title}, not times. "
            f"A chunk has {self.every:,} {'steps' if self.every > 1 else 'step'}."
        ]
        waiting: dict[str, list[str]] = {}
        for row in self.rows:
            if row.loop == "graph" and row.launches_per_chunk == 1:
                notes.append("Under loop=graph, a chunk is one CUDA graph.")
            notes += [f"Capture is blocked by {why}." for why in row.blocks_capture[:MOST_NOTES]]
            for why in row.waits_for[:MOST_NOTES]:
                waiting.setdefault(why, []).append(row.loop)
        notes += [f"The host waits ({', '.join(loops)}) for {w}." for w, loops in waiting.items()]
        if not all(row.exact for row in self.rows):
            notes.append("A + marks a count in which a loop of unknown length has only one turn.")

        room = f"the {JAX_SHARE * self.card.memory / 2**30:.0f} GiB that JAX takes of this card"
        if too_large := [row.loop for row in self.rows if not row.fits]:
            return [
                *notes,
                f"The run does not fit {room} ({', '.join(too_large)}). Try a smaller batch, "
                "streamed data or donation, or raise XLA_PYTHON_CLIENT_MEM_FRACTION.",
            ]
        return [*notes, f"The run fits {room}."]


def plan_loop(
    compiler: Compiler, loop: Loop, state: PyTree, data: PyTree, key: jax.Array, every: int
) -> Row:
    state, inputs = loop.prepare(state, data, key, Schedule(every, every, 0), whole=False)
    assert isinstance(loop.driver, JitDriver | ScanDriver)
    return plan_driver(compiler, loop.driver, loop.settings, state, inputs)


def plan_driver(
    compiler: Compiler,
    driver: JitDriver | ScanDriver,
    settings: Settings,
    state: PyTree,
    inputs: Inputs,
) -> Row:
    """The programs that the engine would run for one chunk, compiled for the card."""
    every = inputs.schedule.longest
    state, data, key = compiler.place((state, inputs.data, inputs.key))
    inputs = Inputs(data, key, inputs.schedule)
    if isinstance(driver, JitDriver):
        programs = list(map(compiler.compile, driver.trace(state, inputs, compiler.place)))
        begin, step, end = (counts.count(program.thunks) for program in programs)
        chunk, kernels = counts.total([begin, step.times(every), end]), step.kernels
    else:
        programs = [compiler.compile(driver.trace(state, inputs, every))]
        chunk, turn = counts.count(programs[0].thunks), counts.kernels_in_a_turn(programs[0].thunks)
        kernels = turn / settings.unroll if turn else chunk.kernels / every

    thunks = [thunk for program in programs for thunk in program.thunks]
    blockers = counts.outside_graphs(thunks) if settings.mode == "graph" else ()
    peak = _peak_bytes(programs, state, data, settings)
    return Row(
        loop=settings.mode,
        launches_per_step=chunk.launches / every,
        launches_per_chunk=int(chunk.launches),
        kernels_per_step=kernels,
        syncs_per_step=chunk.syncs / every,
        exact=chunk.exact,
        peak_bytes=peak,
        fits=peak <= JAX_SHARE * compiler.card.memory,
        blocks_capture=list(dict.fromkeys(blockers)),
        waits_for=list(dict.fromkeys(counts.waits(thunks))),
    )


def _peak_bytes(programs: list[Compiled], state: PyTree, data: PyTree, settings: Settings) -> int:
    parts = jax.tree.leaves(data, is_leaf=lambda part: isinstance(part, Block))
    next_blocks = 2 * total_bytes([part for part in parts if isinstance(part, Block)])
    states = 1 if settings.donate else 1 + KEPT_STATES
    if not (settings.donate or settings.scans):
        states += 1  # the copy that the steps update, which a scan has among its outputs
    held = states * total_bytes(state) + total_bytes(data) + next_blocks
    return held + max(program.extra_bytes for program in programs[-2:])


def _count(number: float, exact: bool) -> str:
    text = f"{number:,.0f}" if number >= 100 or number == int(number) else f"{number:.3g}"
    return text if exact else f"{text}+"
