"""Count the copies of whole arrays in the text of a program that XLA has compiled."""

import math
import re
from collections import Counter
from typing import Any, NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*\{\n((?: .*\n)*)\}", re.M)
_INSTRUCTION = re.compile(r"^ +(ROOT )?%(\S+) = (.+?) ([a-z][\w-]*)\(([^)]*)\)(.*)", re.M)


class Array(NamedTuple):
    argument: int | None  # the one that it is a version of, among the program's flat arguments
    size: int  # in elements


def count_copies(hlo: str) -> Counter[Array]:
    """In one run. A loop of unknown length has one turn, and a copy in some branches is none."""
    found = _COMPUTATION.findall(hlo)
    computations = {name: _INSTRUCTION.findall(body) for _, name, body in found}

    def run(
        name: str, arguments: list[Any] | None, fused: bool = False
    ) -> tuple[Any, Counter[Array]]:
        """Follow the arrays through a computation. A value is an `Array`, or a list of values."""
        values: dict[str, Any] = {}
        copies: Counter[Array] = Counter()
        for is_root, target, kind, opcode, inside, attributes in computations[name]:
            operands = [values.get(each) for each in re.findall(r"%([^\s,]+)", inside)]
            called = re.findall(r"%([^\s,}]+)", attributes.partition("metadata=")[0])
            value: Any
            if opcode == "parameter":
                number = int(inside)
                value = Array(number, _size(kind)) if arguments is None else arguments[number]
            elif opcode == "tuple":
                value = operands
            elif opcode == "get-tuple-element" and isinstance(operands[0], list):
                value = operands[0][_number(r"index=(\d+)", attributes)]
            elif opcode == "while":
                value, turn = operands[0], run(called[1], operands)[1]
                turns = _number(r'"known_trip_count":\{"n":"(\d+)"', attributes)
                copies.update({array: count * turns for array, count in turn.items()})
            elif opcode == "conditional":
                branches = [run(f, [x]) for f, x in zip(called, operands[1:], strict=False)]
                value, always = branches[0]
                for _, others in branches:
                    always &= others
                copies += always
            elif opcode in ("call", "fusion"):
                value, inner = run(called[0], operands, fused=opcode == "fusion")
                copies += inner
            else:
                value = _version_of(operands, _size(kind))
                # Inside a fusion, only a copy that is the result is ever written to memory.
                if opcode == "copy" and (is_root or not fused):
                    copies[value] += 1
            values[target] = value
            if is_root:
                result = value
        return result, copies

    return run(next(name for is_entry, name, _ in found if is_entry), None)[1]


def _version_of(operands: list[Any], size: int) -> Array:
    """A result is a version of its first operand of about the same size."""
    arrays = (x for x in operands if isinstance(x, Array) and size / 2 <= x.size <= size * 2)
    return Array(next((x.argument for x in arrays if x.argument is not None), None), size)


def _size(kind: str) -> int:
    """From a type such as `f32[8,4]{1,0}`."""
    return math.prod(map(int, re.findall(r"\d+", kind.partition("[")[2].partition("]")[0])))


def _number(pattern: str, text: str) -> int:
    return int(found[1]) if (found := re.search(pattern, text)) else 1
