"""Where chunks begin and end."""

from collections.abc import Iterator
from dataclasses import dataclass

from .errors import require_count


@dataclass(frozen=True)
class Schedule:
    """Steps `start` to `steps`, cut at multiples of `every` so that a resumed run lines up."""

    steps: int
    every: int
    start: int

    def __post_init__(self) -> None:
        require_count("steps", self.steps, least=0)
        require_count("every", self.every, least=1)
        require_count("start", self.start, least=0, most=self.steps)

    def length_at(self, step: int) -> int:
        """The length of the chunk that begins at `step`."""
        return min(self.every - step % self.every, self.steps - step)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """Each chunk's first step and length."""
        step = self.start
        while length := self.length_at(step):
            yield step, length
            step += length

    @property
    def stretches(self) -> list[tuple[int, int]]:
        """(length, count) of the short first chunk, the full ones and the short last, if any."""
        first = self.length_at(self.start) % self.every
        full, last = divmod(self.steps - self.start - first, self.every)
        stretches = [(first, 1), (self.every, full), (last, 1)]
        return [(length, count) for length, count in stretches if length and count]

    @property
    def lengths(self) -> set[int]:
        return {length for length, _ in self.stretches}

    @property
    def longest(self) -> int:
        return max(self.lengths, default=1)

    @property
    def chunks(self) -> int:
        return sum(count for _, count in self.stretches)
