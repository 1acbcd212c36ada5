"""A whole calculation, as it is read: legs, their segments, and repeats of each."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat

from hotloop.files import expanded
from hotloop.inputs import InputError, NonNegative, Positive
from hotloop.mbar import readers
from hotloop.mbar.correlation.settling import outlying_start
from hotloop.mbar.energies import Energies, Floats
from hotloop.mbar.estimators.answer import Ends
from hotloop.mbar.estimators.moments import ONLY_DIFFERENCES, has_whole_energies
from hotloop.mbar.frames.path import End
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.readers import Source
from hotloop.mbar.units import Unit, kt_in

MAX_PARTS = 1000
COLDEST_USUAL = 100  # K


def _listed(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | dict) else [value]


def _numbered(value: Any) -> Any:
    listed = _listed(value)
    groups = [_listed(x) for x in listed.values()] if isinstance(listed, dict) else [listed]
    if not all(type(state) is int and state >= 0 for group in groups for state in group):
        raise ValueError("takes states by their number from 0, not by λ, as in [3,7]")
    return dict(zip(listed, groups, strict=True)) if isinstance(listed, dict) else listed


Patterns = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_listed)]


class Inputs(BaseModel):
    """What to read, and which samples to keep. conf/mbar.yaml says what each means."""

    input: str | None
    temperature: Positive | None
    units: Unit
    decorrelate: bool
    umbrella: readers.Umbrella
    files: Patterns = []
    skip: NonNegative = 0
    leave_out: Annotated[list[int] | dict[str, list[int]], BeforeValidator(_numbered)] = []
    legs: Annotated[list[str] | dict[str, str], BeforeValidator(_listed)] = []
    segments: Patterns = []
    repeats: Patterns = []
    correction: FiniteFloat = 0
    entropy: bool = False
    ends: tuple[End, End] | None = None
    lammps: readers.Lammps = readers.Lammps()


class Part(NamedTuple):
    """One solve's worth. A name is empty where the calculation is not divided that way."""

    leg: str
    segment: str
    repeat: str
    simulation: Simulation
    edges: list[Floats] | None  # of its profile

    @property
    def name(self) -> str:
        return " ".join(filter(None, self[:3]))


@dataclass(frozen=True)
class Calculation:
    """The first leg, less the second, plus the correction. A leg is the sum of its segments."""

    parts: list[Part]
    correction: float  # kT
    unit: Unit
    entropy: bool
    decorrelate: bool
    warnings: list[str]

    @classmethod
    def read(cls, inputs: Inputs, seed: int = 0) -> Self:
        """With no input, harmonic oscillators that are drawn from `seed`."""
        if inputs.input is None and not inputs.legs:
            if inputs.files or inputs.segments or inputs.repeats:
                raise InputError("files, segments and repeats choose within input=PATH: add that")
            simulation, warnings = readers.oscillators(seed, inputs.temperature), list[str]()
            parts = [_part(("", "", ""), simulation, inputs)]
        else:
            sources, warnings = _sources(inputs)
            settings = inputs.temperature, inputs.umbrella, inputs.lammps
            parts = [
                _part(k, readers.read_source(x, *settings), inputs) for k, x in sources.items()
            ]
        _require_alike(parts)
        _require_a_cycle(parts)
        if inputs.temperature and (parts[0].simulation.temperature or np.inf) < COLDEST_USUAL:
            warnings.append(f"temperature={inputs.temperature:g} is taken in kelvin, not Celsius.")
        correction = inputs.correction / kt_in(inputs.units, parts[0].simulation.temperature)
        return cls(parts, correction, inputs.units, inputs.entropy, inputs.decorrelate, warnings)

    @property
    def first_energies(self) -> Energies:
        """Of the first part that MBAR can solve. With none, a state alone, which needs no work."""
        solvable = (part.simulation.energies for part in self.parts if part.simulation.complete)
        return next(solvable, Energies.checked([[0.0]], [1]))


def _part(names: tuple[str, str, str], simulation: Simulation, inputs: Inputs) -> Part:
    left_out = inputs.leave_out
    states = left_out.get(names[0], []) if isinstance(left_out, dict) else left_out
    try:
        if simulation.temperatures is not None and inputs.units != "kT":
            raise InputError("its states differ in temperature, so only units=kT has a meaning")
        kt_in(inputs.units, simulation.temperature)  # fails now if the unit needs a temperature
        if states:
            simulation = simulation.leaving_out(states)
        if inputs.ends:
            simulation = simulation.ending_at(inputs.ends)
        elif not inputs.segments:
            _require_whole_path(simulation)
        if inputs.skip:
            simulation = simulation.skipping(inputs.skip)
        if inputs.entropy and not simulation.complete:
            raise InputError("entropy=true needs each sample's energy in every state")
        if inputs.entropy and simulation.coordinates is not None:
            raise InputError("entropy=true needs whole energies, and umbrella windows have biases")
        if inputs.entropy and not has_whole_energies(simulation.energies):
            raise InputError(ONLY_DIFFERENCES)
        if inputs.entropy and simulation.is_open:
            raise InputError("entropy=true needs states at both ends: add ends=[FIRST,LAST]")
        if inputs.decorrelate:
            origins, early = simulation.origins, outlying_start(simulation)
            early |= simulation.has_unsampled_start & (origins.time == 0)
            simulation = simulation.beginning_after(origins, early)
        return Part(*names, simulation, inputs.umbrella.edges(simulation))
    except InputError as error:
        raise InputError(": ".join(filter(None, [*names, str(error)]))) from error


def _require_whole_path(simulation: Simulation) -> None:
    """Where no file lists the whole schedule, a window that is missing leaves no other trace."""
    if simulation.complete or simulation.chosen_ends or simulation.is_open:
        return
    assert simulation.positions is not None
    first, last = simulation.positions[[0, -1]].round(4)
    if not np.isin([first[first != last], last[first != last]], [0, 1]).all():
        ends = [x.item() if len(x) == 1 else x.tolist() for x in (first, last)]
        raise InputError(
            f"its windows run {_span(simulation)}, and not from 0 to 1. Is one missing? If "
            f"that is the path, add 'ends={str(ends).replace(' ', '')}'."
        )


def _sources(inputs: Inputs) -> tuple[dict[tuple[str, str, str], Source], list[str]]:
    """By leg, segment and repeat; and warnings of files that no segment picks."""
    legs = {
        leg: whole.narrowed(inputs.files, "files") if inputs.files else whole
        for leg, whole in _legs(inputs).items()
    }
    found: dict[tuple[str, str, str], Source] = {}
    warnings = []
    for leg, whole in legs.items():
        # One leg may lack a segment that the other has, such as restraints.
        lacking = [
            p for p in inputs.segments if not whole.has(p) and any(x.has(p) for x in legs.values())
        ]
        patterns = [pattern for pattern in inputs.segments if pattern not in lacking]
        segments = dict(_split(whole, patterns or inputs.segments, "segments"))
        for segment, stretch in segments.items():
            for repeat, source in _split(stretch, inputs.repeats, "repeats"):
                found[leg, segment, repeat] = source
        rest = whole.without(name for each in segments.values() for name in each.names)
        if rest.names and (missed := readers.outputs_in(rest)):
            warnings.append(
                f"no segment picks {len(missed)} files of {whole.label}, such as {missed[0]}, so "
                "the total leaves them out."
            )
    if len(found) > MAX_PARTS:
        raise InputError(f"these are {len(found):,} legs and repeats; the limit is {MAX_PARTS:,}")
    owners: dict[Any, Source] = {}
    for source in found.values() if len(found) > 1 else ():
        for name in filter(source.could_be_input, source.names):
            if (other := owners.setdefault((source.folder / name).resolve(), source)) is not source:
                raise InputError(f"{name} would count twice: in {other.label}; and {source.label}")
    return found, warnings


def _legs(inputs: Inputs) -> dict[str, Source]:
    """Each is a path from `input`, or else a pattern for its files."""
    legs = inputs.legs if isinstance(inputs.legs, Mapping) else {leg: leg for leg in inputs.legs}
    if len(legs) > 2 or len(legs) < len(inputs.legs):
        raise InputError("legs takes one or two, the second to subtract. To add, use segments.")
    if isinstance(inputs.leave_out, dict) and (unknown := inputs.leave_out.keys() - legs.keys()):
        raise InputError(f"leave_out names {', '.join(unknown)}, which is not among the legs")
    if inputs.input is None:
        return {leg: Source.at(place, "legs") for leg, place in legs.items()}
    whole = Source.at(inputs.input)

    def source(place: str) -> Source:
        path = whole.folder / expanded(place)
        is_path = place and whole.is_whole_folder and path.exists()
        if is_path:
            return Source.at(str(path))
        # Beside the leg protein_ligand, the leg ligand is what is left.
        longer = [other for other in legs.values() if place in other != place and whole.has(other)]
        others = whole.narrowed(longer, "legs").names
        return whole.without(others).narrowed([place], "legs")

    return {leg: source(place) for leg, place in legs.items()} or {"": whole}


def _split(source: Source, patterns: Sequence[str], key: str) -> Iterator[tuple[str, Source]]:
    if not patterns:
        yield "", source
    for pattern in patterns:
        yield from source.split(pattern, key).items()


def _require_alike(parts: list[Part]) -> None:
    temperatures = [t for part in parts if (t := part.simulation.temperature)]
    if temperatures and np.ptp(temperatures) > 0.01:
        raise InputError(f"its parts are at different temperatures: {sorted({*temperatures})} K")
    for _, repeats in itertools.groupby(parts, key=lambda part: part[:2]):
        spans = {_span(part.simulation): part.name for part in repeats}
        if len(spans) > 1:
            (span, name), (other_span, other), *_ = spans.items()
            raise InputError(f"{name} runs {span}, but {other} {other_span}, so is no repeat of it")


def _require_a_cycle(parts: list[Part]) -> None:
    """Legs may have different components of λ, but those that change must change alike."""

    def changes(simulation: Simulation) -> set[tuple[float, float]]:
        if not simulation.components or simulation.positions is None:
            return set()
        ends = simulation.positions[list(simulation.ends)].round(3).T.tolist()
        return {(0, 1)} if simulation.is_open else {(a, b) for a, b in ends if a != b}

    firsts = {part[:2]: part for part in reversed(parts)}.values()
    for other, one in itertools.combinations(firsts, 2):
        ours, theirs = changes(one.simulation), changes(other.simulation)
        # A restraint may come on in one leg alone, while the rest go off.
        if one.segment == other.segment and not (ours <= theirs or theirs <= ours):
            raise InputError(
                f"{one.name} runs {_span(one.simulation)}, but {other.name} "
                f"{_span(other.simulation)}, so their difference closes no cycle"
            )


def _span(simulation: Simulation) -> str:
    first, last = (name.partition(",")[0] for name in Ends.of(simulation))
    return f"from {first} to {last}"
