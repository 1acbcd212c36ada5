"""A whole calculation, analysed: each part, and what they add up to."""

import itertools
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from hotloop.mbar.analysing import Options, Solved, analyse
from hotloop.mbar.analysis import Analysis
from hotloop.mbar.calculation import Calculation
from hotloop.mbar.checks.overlap import MBARError
from hotloop.mbar.energies import Energies
from hotloop.mbar.estimators.curves import Total
from hotloop.mbar.estimators.repeats import Spread, added


class Segment(NamedTuple):
    leg: str
    segment: str
    sign: int
    analyses: dict[str, Analysis]  # by repeat

    @property
    def name(self) -> str:
        return f"{self.leg} {self.segment}".strip()

    def repeats(self) -> dict[str, Total]:
        """Those that were named, or else found among each state's runs."""
        found: dict[str, Total] = {}
        for name, analysis in self.analyses.items():
            runs = enumerate(analysis.repeats, start=1)
            found |= {f"{name} run {n}".strip(): x for n, x in runs} or {name: analysis.total}
        return found

    @property
    def spread(self) -> Spread:
        return Spread(list(self.repeats().values()))

    def estimators(self) -> dict[str, Total]:
        return _means([analysis.totals() for analysis in self.analyses.values()])

    def subtotals(self) -> dict[str, Total]:
        """By component of λ."""
        rows = []
        for analysis in self.analyses.values():
            found = [(name, analysis.curve.between(i, j)) for name, i, j, _ in analysis.subtotals()]
            rows.append({name: added((1, x) for n, x in found if n == name) for name, _ in found})
        return _means(rows)


@dataclass(frozen=True)
class Outcome:
    calculation: Calculation
    segments: list[Segment]
    warnings: list[str]

    @classmethod
    def of(
        cls,
        calculation: Calculation,
        first: Solved,
        solve: Callable[[Energies], Solved],
        *,
        replicates: int,
        seed: int,
        parts: int,
        signals: Sized = (),
    ) -> Self:
        """`first` is the solution of `calculation.first_energies`, and `solve` gives the others."""

        options = Options(
            calculation.decorrelate, calculation.entropy, replicates, seed, parts, signals
        )

        def solved(energies: Energies) -> Solved:
            return first if first[0].energies is energies else solve(energies)

        segments, warnings = [], list(calculation.warnings)
        for (leg, name), repeats in itertools.groupby(calculation.parts, key=lambda part: part[:2]):
            segment = Segment(leg, name, 1 if leg == calculation.parts[0].leg else -1, {})
            for part in repeats:
                try:
                    analysis = analyse(part.simulation, solved, options, part.edges)
                except MBARError as error:
                    error.args = (_of(part.name, str(error)),)
                    raise
                earlier = (n for n, a in segment.analyses.items() if _is_copy(analysis, a))
                if original := next(earlier, None):
                    warnings.append(f"{part.name} is a copy of {original}, so counts once.")
                else:
                    segment.analyses[part.repeat] = analysis
                    warnings += [_of(part.name, warning) for warning in analysis.warnings]
            if len(segment.analyses) > 1 and segment.spread.disagrees:
                warnings.append(_of(segment.name, _DISAGREE))
            segments.append(segment)
        return cls(calculation, segments, warnings)

    @property
    def only(self) -> Analysis | None:
        """If the calculation is no more than that."""
        if self.calculation.parts[0].name or self.calculation.correction:
            return None
        return self.segments[0].analyses[""]

    def analyses(self) -> dict[str, Analysis]:
        return {
            f"{segment.name} {repeat}".strip(): analysis
            for segment in self.segments
            for repeat, analysis in segment.analyses.items()
        }

    @property
    def temperature(self) -> float | None:
        return self.calculation.parts[0].simulation.temperature

    @property
    def total(self) -> Total:
        return self._sum([segment.spread.mean for segment in self.segments])

    @property
    def spread(self) -> float:
        """How far one repeat of the whole would scatter. NaN unless every segment has repeats."""
        return float(np.linalg.norm([segment.spread.deviation for segment in self.segments]))

    def estimators(self) -> dict[str, Total]:
        """The total by each that every part has."""
        rows = [segment.estimators() for segment in self.segments]
        return {name: self._sum([row[name] for row in rows]) for name in _common(rows)}

    def enthalpy_and_entropy(self) -> dict[str, Total]:
        """Of the total less its correction, if they were asked for."""
        if not self.calculation.entropy:
            return {}
        means = [
            _means([a.enthalpy_and_entropy() for a in s.analyses.values()]) for s in self.segments
        ]
        signs = [segment.sign for segment in self.segments]
        return {k: added(zip(signs, (x[k] for x in means), strict=True)) for k in means[0]}

    def result(self) -> dict[str, Any]:
        """For result.json, in kT."""
        if only := self.only:
            return only.result() | {"warnings": self.warnings}
        legs = [
            {
                "leg": segment.leg,
                "segment": segment.segment,
                "sign": segment.sign,
                **segment.spread.result(),
                "subtotals": {name: x._asdict() for name, x in segment.subtotals().items()},
                "repeats": {name: each.result() for name, each in segment.analyses.items()},
            }
            for segment in self.segments
        ]
        estimates = (analysis.estimate for analysis in self.analyses().values())
        return {
            "total": {**self.total._asdict(), "spread": self.spread},
            "estimators": {name: total._asdict() for name, total in self.estimators().items()},
            **({"correction": correction} if (correction := self.calculation.correction) else {}),
            **{name: total._asdict() for name, total in self.enthalpy_and_entropy().items()},
            "temperature": self.temperature,
            "converged": True,
            "iterations": max((each.iterations for each in estimates if each), default=0),
            "legs": legs,
            "warnings": self.warnings,
        }

    def _sum(self, totals: list[Total]) -> Total:
        signs = (segment.sign for segment in self.segments)
        return added([*zip(signs, totals, strict=True), (1, Total(self.calculation.correction, 0))])


_DISAGREE = (
    "the repeats differ by more than their own errors allow, so each has missed a slow motion. "
    "The error given is from their spread, which few repeats know only roughly."
)


def _of(name: str, message: str) -> str:
    return f"{name}: {message}" if name else message


def _is_copy(one: Analysis, other: Analysis) -> bool:
    return np.array_equal(one.curve.influence, other.curve.influence)


def _common(rows: list[dict[str, Total]]) -> list[str]:
    return [name for name in rows[0] if all(name in row for row in rows)]


def _means(rows: list[dict[str, Total]]) -> dict[str, Total]:
    return {name: Spread([row[name] for row in rows]).mean for name in _common(rows)}
