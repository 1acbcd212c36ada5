"""Paths and names as they were typed. Hydra would read the folder 1.10 as the number 1.1."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.utils import get_object
from omegaconf import DictConfig, OmegaConf
from pydantic import BaseModel

from hotloop.launch.command_line.arguments import key_of, quoted
from hotloop.launch.factories import annotations_of

FOLDERS = "hydra.run.dir", "hydra.sweep.dir"
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[^,\[\]{}:'"\s](?:[^,\[\]{}:]*[^,\[\]{}:\s])?""")
_USUALLY_TEXT = re.compile(r"(path|name|dir|file|folder|labels|group|project)$")
_LITERALS = "null", "true", "false"


def as_typed(
    arguments: list[str], schema: type[BaseModel], compose: Callable[[list[str]], DictConfig]
) -> list[str]:
    """With quotes around each value that its key takes as text, and Hydra would not."""
    multirun, typed = "-m" in arguments or "--multirun" in arguments, []
    for argument in arguments:
        left, equals, value = argument.partition("=")
        key = key_of(argument)
        if equals and not left.startswith(("-", "~")) and value != "null":
            if key in FOLDERS:
                value = _folder(value)
            else:
                kinds = set(_kinds(_annotation(argument, schema, lambda: compose(arguments))))
                value = _protected(value, kinds, multirun)
        typed.append(left + equals + value)
    return typed


def _protected(value: str, kinds: set[Any], multirun: bool) -> str:
    if not kinds & {str, Path} or kinds & {float, bool}:
        return value
    if int in kinds and all(re.fullmatch("0|-?[1-9][0-9]*", x) for x in value.split(",")):
        return value  # a count, or else a name
    is_container = kinds & {list, tuple, dict} and value.startswith(("[", "{"))
    if is_container and re.search(r"\w\[", value) and _parsed(value) is None:
        return quoted(value)  # Hydra has no names such as theta[0], so the key must parse it
    if is_container or (multirun and "," in value and not re.search(r"[\[({\\]", value)):
        return _TOKEN.sub(lambda token: _unless_text(token, value), value)
    is_sweep = multirun and re.search(r",|^\w+\(", value)
    return value if is_sweep or isinstance(_parsed(value), str) else quoted(value)


def _unless_text(token: re.Match[str], value: str) -> str:
    is_key = value[token.end() :].lstrip().startswith(":")
    plain = is_key or token[0] == "null" or isinstance(_parsed(token[0]), str)
    return token[0] if plain else quoted(token[0])


def _folder(value: str) -> str:
    """Hydra makes the folder before a recipe sees it, and knows no `~`."""
    text = parsed if isinstance(parsed := _parsed(value), str) else value
    if text is parsed and not text.startswith("~"):
        return value
    return quoted(os.path.expanduser(text))  # noqa: PTH111


def _parsed(value: str) -> Any:
    try:
        (override,) = OverridesParser.create().parse_overrides([f"key={value}"])
    except HydraException:
        return None
    return override.value()


def _annotation(argument: str, schema: type[BaseModel], compose: Callable[[], DictConfig]) -> Any:
    """From the schema, or from the `_target_` of the key's group."""
    *groups, name = key_of(argument).split(".")
    owner: Any = schema
    for group in groups:
        field = owner and owner.model_fields.get(group)
        owner = field and next(filter(_is_section, _kinds(field.annotation)), None)
    if owner:
        return getattr(owner.model_fields.get(name), "annotation", None)
    if groups[0] in schema.model_fields and _is_at_risk(name, argument.partition("=")[2]):
        with suppress(Exception):  # whatever is wrong, Hydra's own run will say
            target = OmegaConf.select(compose(), ".".join([*groups, "_target_"]))
            return dict(annotations_of(get_object(target))).get(name)
    return None


def _is_at_risk(name: str, value: str) -> bool:
    """Finding the target takes a tenth of a second, which a plain number is spared."""
    if isinstance(_parsed(value), str):
        return False
    return bool(_USUALLY_TEXT.search(name)) or any(
        token not in _LITERALS
        and not isinstance(parsed := _parsed(token), str)
        and str(parsed) != token
        for token in _TOKEN.findall(value)
    )


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def _kinds(annotation: Any) -> Iterator[Any]:
    """The types in an annotation: `list` and `str` for `list[str] | None`. Keys do not count."""
    origin, inner = get_origin(annotation), get_args(annotation)
    yield origin or annotation
    if origin is Annotated:
        inner = inner[:1]
    elif origin is dict:
        inner = inner[1:]
    for each in inner:
        if not isinstance(each, list):  # the arguments of a callable
            yield from _kinds(each)
