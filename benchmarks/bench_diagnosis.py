"""How often `diagnose` and `watch` name the true cause first, and how often they cry wolf."""

import argparse
from collections.abc import Mapping
from typing import NamedTuple

from harness import run_parts, show
from hotloop.measure import diagnose, watch
from loop_cases import Case, Step
from loop_cases.faulty import FAULTY
from loop_cases.sound import SOUND


class Verdict(NamedTuple):
    cause: str | None  # the first that is named
    text: str

    def fits(self, case: Case) -> bool:
        return self.cause == case.cause and case.names in " ".join(self.text.split())


def verdict_on(case: Case) -> Verdict:
    """On a CPU, an inner loop counts only where it is the fault that is looked for."""
    if isinstance(made := case.make(), Step):
        diagnosis = diagnose(*made[:4], later_batches=made.later_batches)
        findings = diagnosis.findings + (diagnosis.on_gpu if case.cause else [])
        return (
            Verdict(findings[0].kind, " ".join(findings[0][1:])) if findings else Verdict(None, "")
        )
    with watch(quiet=True) as activity:
        made()
    return Verdict(next(iter(activity.lost_s), None), str(activity))


def count(title: str, cases: Mapping[str, Case]) -> None:
    verdicts = {name: verdict_on(case) for name, case in cases.items()}
    rows = [
        [name, case.cause or "sound", verdicts[name].cause or "nothing", case.report]
        for name, case in cases.items()
        if not verdicts[name].fits(case)
    ]
    title = f"{title}: {len(cases) - len(rows)} of {len(cases)}"
    show(title, rows, ["missed", "true cause", "named first", "report"])


def main() -> None:
    def faulty(_: argparse.Namespace) -> None:
        count("The true cause comes first", FAULTY)

    def sound(_: argparse.Namespace) -> None:
        count("No warning", SOUND)

    run_parts(__doc__, {"faulty": faulty, "sound": sound}, 1)


if __name__ == "__main__":
    main()
