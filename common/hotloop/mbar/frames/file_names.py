"""What the names of files say, where their headers do not: leg, stage, repeat and restart."""

import re
from collections.abc import Iterable

CHOOSE = (
    "Choose some with files=PATTERN, or name legs=[A,B] to subtract, segments=[A,B] to add, or "
    "repeats=PATTERN to average."
)

_COMPRESSED = r"\.(gz|bz2)$"
_STAGE = r"em|min|minim\w*|nvt|npt|eq|equi\w*|heat\w*|warm\w*|relax\w*|anneal\w*|pre"
_LEG = r"complex|solv\w*|water|aq|aqu\w*|vac|vacu\w*|gas|ligand|protein|(un)?bound|free|apo|holo"
_REPEAT = r"(?<![a-z])(?:rep|repeat|replica|replicate|trial|seed)[._\- ]?(?:\d+|[a-z](?![a-z]))"
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".+?", "*": "[^/]*?", "?": "[^/]"}


def words(name: str) -> tuple[str, ...]:
    """Without numbers and single letters, by which windows and restarts differ."""
    return tuple(re.findall(r"[^\W\d_]{2,}", stem(name).lower()))


def roles(name: str) -> set[str]:
    """The words that name a leg, or a stage before production."""
    return {word for word in words(name) if re.fullmatch(f"{_STAGE}|{_LEG}", word)}


def is_equilibration(name: str) -> bool:
    return any(re.fullmatch(_STAGE, word) for word in words(name))


def repeat_marks(name: str) -> list[str]:
    return re.findall(_REPEAT, name.lower())


def stem(name: str) -> str:
    """What all the parts of a restarted GROMACS run share."""
    return re.sub(rf"\.part\d+|{_COMPRESSED}", "", name)


def has_wildcard(pattern: str) -> bool:
    return bool(re.search(r"[*?]|\[.+\]", pattern))


def matching(pattern: str, names: Iterable[str], *, whole_files: bool = True) -> dict[str, str]:
    """The names that a pattern picks, each with the text that it matched.

    It is tried on whole parts of the paths, and failing that on the words within them. A file
    brings its restarts' parts along.
    """
    tokens = re.findall(r"\*\*/?|\[[^\]]+\]|.", pattern.strip("/").removeprefix("./"))
    body, names = "".join(map(_as_regex, tokens)), list(names)
    whole = rf"(?<![^/]){body}(?=/|$)" if whole_files else rf"(?<![^/]){body}(?=/)"
    word = rf"(?<![^/._\- ]){body.replace('[^/]*?', '[^/]+?')}(?![^/._\- ])"
    for regex in whole, word:
        tries = ((name, re.search(regex, each)) for name in names for each in _spellings(name))
        if found := {name: match[0] for name, match in tries if match}:
            return found
    return {}


def in_natural_order(names: Iterable[str]) -> list[str]:
    """With rep2 before rep10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def _spellings(name: str) -> tuple[str, ...]:
    return name, re.sub(_COMPRESSED, "", name), stem(name)


def _as_regex(token: str) -> str:
    if len(token) > 2 and token[0] == "[":  # one of these characters
        inner = re.escape(token[1:-1].removeprefix("!"))
        inner = re.sub(r"(\w)\\-(\w)", lambda ends: "-".join(sorted(ends.groups())), inner)
        return f"[{'^/' if token[1] == '!' else ''}{inner or '!'}]"
    return _WILDCARDS.get(token, re.escape(token))
