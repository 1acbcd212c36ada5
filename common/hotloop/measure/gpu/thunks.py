"""Read a compiled program's thunks, XLA's word for the things that its runtime does in turn."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from traceback import FrameSummary

from hotloop.inputs import InputError
from hotloop.loop import users_line

_THUNK = re.compile(r"(?P<indent> *)(?P<id>\d{3,}): k(?P<kind>\w+)")
_PART = re.compile(r" *(condition|body|\w*branch\w*):")


@dataclass
class Thunk:
    kind: str  # such as CustomKernel, Convolution, While, or CommandBuffer for a CUDA graph
    operation: str = ""  # JAX's name for it, with its scopes
    target: str = ""  # of a custom call
    source: str = "inside JAX"  # "at FILE:LINE (`CODE`)"
    trips: int | None = None  # of a loop, if XLA knows
    # What it holds: a loop's condition and body, a conditional's branches, or one plain sequence.
    parts: list[list["Thunk"]] = field(default_factory=list)


def read_thunks(dump: Path, hlo: str) -> list[Thunk]:
    """From the folder that `xla_dump_to` filled, and the optimized program's text."""
    sequences, metadata = [*dump.glob("*thunk_sequence*")], [*dump.glob("*thunk_metadata.txt")]
    if not (sequences and metadata):
        raise InputError(
            "this version of XLA does not write the launch sequence that hotloop reads"
        )
    after_capture = max(sequences, key=lambda path: len(path.name))
    return parse_thunks(after_capture.read_text(), metadata[0].read_text(), hlo)


def parse_thunks(sequence: str, metadata: str, hlo: str) -> list[Thunk]:
    names = {
        int(number): name
        for name, number in re.findall(r'profile_annotation: "(.*)"\s+thunk_id: (\d+)', metadata)
    }
    instructions = dict(re.findall(r"^ +(?:ROOT )?%(\S+) = (.*)", hlo, re.M))
    stacks = _Stacks(hlo)

    root = Thunk("Sequential")
    enclosing = [(-1, root)]  # with their indents
    new_part = False
    # A sequence's first thunk is printed on its parent's line.
    for line in re.sub(r"(kSequential[^\]\n]*\]) ", r"\1\n", sequence).splitlines():
        if _PART.match(line):
            new_part = True
        elif found := _THUNK.match(line):
            indent = len(found["indent"])
            while enclosing[-1][0] >= indent:
                enclosing.pop()
            parent = enclosing[-1][1]
            if new_part or not parent.parts:
                parent.parts.append([])
            instruction = instructions.get(names.get(int(found["id"]), ""), "")
            thunk = _described(found["kind"], instruction, stacks)
            parent.parts[-1].append(thunk)
            enclosing.append((indent, thunk))
            new_part = False
    return root.parts[0] if root.parts else []


def _described(kind: str, instruction: str, stacks: "_Stacks") -> Thunk:
    def value(pattern: str) -> str:
        return found[1] if (found := re.search(pattern, instruction)) else ""

    trips = value(r'"known_trip_count":\{"n":"(\d+)"')
    return Thunk(
        kind,
        operation=value(r'op_name="([^"]*)"'),
        target=value(r'custom_call_target="([^"]*)"'),
        source=users_line(stacks.of(int(value(r"stack_frame_id=(\d+)") or 0))),
        trips=int(trips) if trips else None,
    )


class _Stacks:
    """The Python stacks that made the operations, from the tables at the head of a program."""

    def __init__(self, hlo: str) -> None:
        files = dict(re.findall(r'^(\d+) "(.*)"$', hlo.partition("\nFunctionNames")[0], re.M))
        places = {
            number: (files[file], int(line))
            for number, file, line in re.findall(
                r"^(\d+) \{file_name_id=(\d+) function_name_id=\d+ line=(\d+)", hlo, re.M
            )
        }
        frames = re.findall(r"^(\d+) \{file_location_id=(\d+) parent_frame_id=(\d+)", hlo, re.M)
        none = int(frames[0][2]) if frames else 0  # parents are printed with this offset
        self._frames = {int(n): (places[place], int(parent) - none) for n, place, parent in frames}

    def of(self, frame: int) -> list[FrameSummary]:
        """Outermost first."""
        stack = []
        while frame in self._frames:
            (file, line), frame = self._frames[frame]
            stack.append(FrameSummary(file, line, "", lookup_line=False))
        return stack[::-1]
