"""Which columns of a table hold the class and the split.

One rule: a column that the user names is taken. Otherwise its values must fit the job. Among
those that do, one with a usual name goes first, and two that disagree are a question for the user.
"""

import re
import unicodedata
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from hotloop.inputs import InputError
from hotloop.reading import match_name
from hotloop.vision.data.layout import only_a_split, split_named
from hotloop.vision.data.tables.table import LABEL_NAME, Table, plain
from hotloop.vision.data.walk import as_text

_MOST = 0.8  # of the rows: they decide what a column is, and the others are named
_NO_LABEL = "", "nan", "n/a", "#n/a"
_SPLIT_NAME = re.compile(r"\w*split\w*|subset|partition|k?fold(id|no|number)?|cvfold|traintest")
_PERHAPS_SPLIT_NAME = re.compile("set|dataset|usage|phase|stage|mode")
# What runs that are stored with split_column=by_name obeyed.
_BY_NAME = re.compile("split|set|subset|dataset|partition|usage|phase|isvalid")
# As programs write them, and spreadsheets in their languages.
_TRUTH = {
    **dict.fromkeys(["1", "true", "yes", "y", "t", "wahr", "vrai", "verdadero", "vero"], True),
    **dict.fromkeys(["0", "false", "no", "n", "f", "falsch", "faux", "falso", ""], False),
}


class Wishes(NamedTuple):
    """The user's keys."""

    label_column: str | list[str] | None = None
    split_column: str = "auto"
    group: str | None = None
    splits: Mapping[Any, str] = {}  # the value that stands for each split


class Columns:
    def __init__(self, table: Table, wishes: Wishes) -> None:
        self.table, self._wishes = table, wishes
        self._group = self._number(wishes.group)

    def __str__(self) -> str:
        return str(self.table.path)

    def in_words(self, *, with_classes: bool) -> str:
        jobs = {
            "images": [self.table.file_column],
            "classes": self._label_columns if with_classes else [],
            "splits": self._split_columns,
            "groups": [] if self._group is None else [self._group],
        }
        taken = (f"{job} from {self._names(numbers)}" for job, numbers in jobs.items() if numbers)
        return f"{self.table.path}: {'; '.join(taken)}"

    @property
    def names_its_labels(self) -> bool:
        return any(map(self._has_label_name, self._others))

    @property
    def has_splits(self) -> bool:
        return bool(self._split_columns)

    @cached_property
    def has_named_values(self) -> bool:
        """Whether `data.splits` names values of its splits. It may name folders instead."""
        cells = {cell for number in self._split_columns for cell in self.table.column(number)}
        return not set(map(_value, cells)).isdisjoint(map(_value, self._wishes.splits.values()))

    def groups(self) -> list[str] | None:
        return None if self._group is None else self.table.column(self._group)

    def labels(self) -> list[str] | None:
        """Empty for a row without one. None, if no column can hold them."""
        numbers = self._label_columns
        if len(numbers) > 1:
            return self._one_hot_labels(numbers)
        return self._classes(numbers[0]) if numbers else None

    @cached_property
    def splits(self) -> list[str | None]:
        """Each row's, or None where the table leaves it open."""
        if not (said := [self._splits_in(number) for number in self._split_columns]):
            return [None] * len(self.table.rows)
        splits: list[str | None] = []
        for row in range(len(self.table.rows)):
            possible = set.intersection({"train", "valid", "test"}, *(each[row] for each in said))
            if not possible:
                raise InputError(
                    f"{self.table.place_of(row)}: {self._names(self._split_columns)} disagree on "
                    "the split. Add data.split_column=NAME"
                )
            first = next(split for split in ("train", "test", "valid") if split in possible)
            splits.append(first if len(possible) < 3 else None)
        return splits

    @cached_property
    def _label_columns(self) -> list[int]:
        """One, or one for each class."""
        if wanted := self._wishes.label_column:
            numbers = list(map(self._number, [wanted] if isinstance(wanted, str) else wanted))
            return [] if None in numbers else [n for n in numbers if n is not None]
        one_hot = self._one_hot
        # Where some rows are amiss, a column with a usual name may as well stand alone.
        is_sure = self._share_marked_once(one_hot) == 1
        alone = (
            n for n in self._others if n not in one_hot or (self._has_label_name(n) and not is_sure)
        )
        choices = [[number] for number in alone]
        named = [each for each in choices if self._has_label_name(each[0])]
        choices = (named or choices) + ([one_hot] if one_hot else [])
        if len(choices) > 1 and named and self._agree(choices):  # a name, and a number for it
            return min(choices, key=lambda each: len(each) == 1 and self._is_numbers(each[0]))
        if len(choices) > 1 and self._marks_several(choices):
            return [each[0] for each in choices]  # and the row that has several is named
        if len(choices) > 1:
            spelled = (self._names(each, "[{}]", ",") for each in choices[:20])
            raise InputError(
                f"{self}: which of {', '.join(spelled)} is the class? Add data.label_column=NAME"
            )
        return choices[0] if choices else []

    @cached_property
    def _one_hot(self) -> list[int]:
        """Columns of which most rows mark just one. A class may be called `target`, or `train`."""
        flags = [n for n in self._candidates if self._is_flag(n)]
        unlike_splits = [n for n in flags if not self._flagged_split(n)]
        # Columns that are all named for splits are no classes.
        for numbers in (flags, unlike_splits) if unlike_splits else ():
            least = _MOST if numbers == unlike_splits else 1
            if len(numbers) > 1 and self._share_marked_once(numbers) >= least:
                return numbers
        return []

    def _share_marked_once(self, numbers: list[int]) -> float:
        marks = zip(*map(self._truths, numbers), strict=True)
        once = sum(row.count(True) == 1 and None not in row for row in marks)
        return once / len(self.table.rows)

    @cached_property
    def _split_columns(self) -> list[int]:
        wanted = self._wishes.split_column
        if wanted == "none":
            return []
        if wanted == "by_name":
            return [number for number in self._candidates if self._was_obeyed(number)][:1]
        if wanted != "auto":
            return [number for number in [self._number(wanted)] if number is not None]
        taken = self._label_columns if self._wishes.label_column else self._one_hot
        return [n for n in self._candidates if n not in taken and self._looks_like_a_split(n)]

    @cached_property
    def _candidates(self) -> list[int]:
        """One without a name is a row number."""
        header, taken = self.table.header, (self.table.file_column, self._group)
        named = (n for n, name in enumerate(header) if not re.match("$|Unnamed: ", name))
        filled = (n for n in named if self._has_label_name(n) or any(self.table.column(n)))
        return [number for number in filled if number not in taken]

    @property
    def _others(self) -> list[int]:
        return [number for number in self._candidates if number not in self._split_columns]

    def _looks_like_a_split(self, number: int) -> bool:
        name, values = plain(self.table.header[number]), set(self.table.column(number)) - {""}
        if not values or self._has_label_name(number):
            return False
        if _SPLIT_NAME.fullmatch(name) or self._flagged_split(number):
            return True
        if _PERHAPS_SPLIT_NAME.fullmatch(name):
            return any(map(split_named, values)) or values <= {"0", "1", "2"}
        return all(map(only_a_split, values))

    def _was_obeyed(self, number: int) -> bool:
        name, values = plain(self.table.header[number]), set(self.table.column(number))
        return bool(_BY_NAME.fullmatch(name)) and (
            name == "isvalid" or any(map(split_named, values))
        )

    def _flagged_split(self, number: int) -> str | None:
        """That of a column such as `is_valid` or `test`."""
        name = re.sub("^(is|in|for|usefor)[_ ]?", "", self.table.header[number], flags=re.I)
        return only_a_split(name)

    def _splits_in(self, number: int) -> list[set[str]]:
        """For each row, those that the column allows."""
        cells, flagged = self.table.column(number), self._flagged_split(number)
        meanings: dict[str, set[str]] = {}
        for row, cell in enumerate(cells):
            if cell not in meanings:
                meanings[cell] = self._meaning(cell, flagged)
            if not meanings[cell]:
                raise InputError(
                    f"{self.table.place_of(row)}: is {self.table.header[number]}={cell!r} train, "
                    "valid or test? Say which is which, as in 'data.splits={valid:1,test:2}', "
                    "or ignore the column with data.split_column=none"
                )
        return [meanings[cell] for cell in cells]

    def _meaning(self, cell: str, flagged: str | None) -> set[str]:
        every, named = {"train", "valid", "test"}, self._wishes.splits
        if self._wishes.split_column == "by_name":
            if flagged:
                return {"valid" if cell.lower() in ("true", "1") else "train"}
            return every & {split_named(cell)} if cell else every
        if self.has_named_values:
            found = {split for split, value in named.items() if _value(value) == _value(cell)}
            return found or (set() if "train" in named else {"train"})
        if flagged and (truth := _TRUTH.get(_value(cell))) is not None:
            return {flagged} if truth else every - {flagged}
        return every & {split_named(unicodedata.normalize("NFKC", cell))}

    def _classes(self, number: int) -> list[str]:
        cells = ["" if x.lower() in _NO_LABEL else as_text(x) for x in self.table.column(number)]
        for row, cell in enumerate(cells):
            if "\N{REPLACEMENT CHARACTER}" in cell:
                raise InputError(f"{self} has labels in an unknown encoding: save it as UTF-8")
            if "\n" in cell:
                raise InputError(f"{self.table.place_of(row)}: a quote is opened, and not closed")
        return cells

    def _one_hot_labels(self, numbers: list[int]) -> list[str]:
        labels, header = [], self.table.header
        for row, marks in enumerate(zip(*map(self._truths, numbers), strict=True)):
            names = [as_text(header[n]) for n, mark in zip(numbers, marks, strict=True) if mark]
            if None in marks:
                raise InputError(
                    f"{self.table.place_of(row)}: a class is marked by neither 0 nor 1"
                )
            if len(names) > 1:
                fault = f"{self.table.files[row]} has several classes: {', '.join(names)}"
                raise InputError(f"{self.table.place_of(row)}: {fault}")
            labels.append("".join(names))
        return labels

    def _marks_several(self, choices: list[list[int]]) -> bool:
        numbers = [number for each in choices for number in each]
        flags_only = len(numbers) == len(choices) and all(map(self._is_flag, numbers))
        return flags_only and not any(map(self._has_label_name, numbers))

    def _agree(self, choices: list[list[int]]) -> bool:
        columns = [list(zip(*map(self.table.column, each), strict=True)) for each in choices]
        return {len(set(column)) for column in columns} == {len(set(zip(*columns, strict=True)))}

    def _truths(self, number: int) -> list[bool | None]:
        cells = self.table.column(number)
        truths = {cell: _TRUTH.get(_value(cell)) for cell in set(cells)}
        return [truths[cell] for cell in cells]

    def _is_flag(self, number: int) -> bool:
        return self._truths(number).count(None) <= (1 - _MOST) * len(self.table.rows)

    def _is_numbers(self, number: int) -> bool:
        return "".join(self.table.column(number)).isdecimal()

    def _has_label_name(self, number: int) -> bool:
        return bool(LABEL_NAME.fullmatch(plain(self.table.header[number])))

    def _number(self, name: str | None) -> int | None:
        found = name and match_name(name, self.table.header)
        return self.table.header.index(found) if found else None

    def _names(self, numbers: list[int], several: str = "{}", comma: str = ", ") -> str:
        names = comma.join(self.table.header[number] for number in numbers[:20])
        return several.format(names) if len(numbers) > 1 else names


def _value(cell: str) -> str:
    """In any letter case, and a number in any spelling."""
    text = unicodedata.normalize("NFKC", cell).casefold()
    try:
        return f"{float(text.replace(',', '.')):.17g}"
    except ValueError:
        return text
