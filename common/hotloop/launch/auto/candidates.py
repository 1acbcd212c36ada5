"""The settings that are worth a race."""

from typing import NamedTuple

from hotloop.loop import Mode, Xla

UNROLL = 4
UNROLL_BELOW_S = 2e-3  # a longer step does not feel its loop, and would compile four times over


class Candidate(NamedTuple):
    mode: Mode = "scan"
    unroll: int = 1
    xla: Xla = "default"

    def __str__(self) -> str:
        """As overrides."""
        overrides = [f"loop={self.mode}"]
        if self.unroll > 1:
            overrides.append(f"loop.unroll={self.unroll}")
        if self.xla != "default":
            overrides.append(f"loop.xla={self.xla}")
        return " ".join(overrides)


def modes(platform: str, *, needs_scan: bool) -> list[Candidate]:
    """The first heat. The default comes first: the others must match its results, and beat it."""
    found = [Candidate("scan")]
    if not needs_scan:
        found.append(Candidate("jit"))
    if platform == "gpu":
        found.append(Candidate("graph"))
    return found


def variations(
    platform: str, ranking: list[Candidate], step_s: float, convolves: bool
) -> list[Candidate]:
    """The second heat, from the first one's finishers, the fastest first."""
    found = []
    if platform == "cpu" and convolves:  # otherwise it could only win by chance
        found.append(ranking[0]._replace(xla="no_ynn_conv"))
    if platform == "gpu":
        found.append(ranking[0]._replace(xla="concurrent"))
    if Candidate("graph") in ranking:
        found.append(Candidate("graph", xla="unrolled_graph"))
    scans = [candidate for candidate in ranking if candidate.mode != "jit"]
    if scans and step_s < UNROLL_BELOW_S:
        found.append(scans[0]._replace(unroll=UNROLL))
    return found
