"""config.yaml, which every command reads through `open_run`. Nothing in it is run or resolved."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import BaseModel, ValidationError

from hotloop.files import atomic_write, shipped
from hotloop.inputs import InputError
from hotloop.run import migrations
from hotloop.run.folder import BEST, CONFIG_FILE, flattened
from hotloop.run.signature import is_signed, signature_of

FORMAT = 2
HEADER = "hotloop"  # the key that describes the file, and is no setting
MAX_BYTES, MAX_VALUES = 2**22, 2**20


class Origin(BaseModel):
    """The recipe that made a run."""

    name: str
    digest: str  # of its file's text
    shipped: bool  # whether it is hotloop's own file, and not a copy or another's recipe

    @classmethod
    def of(cls, file: Path) -> "Origin":
        digest = hashlib.sha256(b"\n".join(file.read_bytes().splitlines())).hexdigest()[:16]
        is_ours = file.resolve().parent == shipped("recipes").resolve()
        return cls(name=file.stem, digest=digest, shipped=is_ours)


class StoredRun(NamedTuple):
    folder: Path
    config: dict[str, Any]  # in today's format
    recipe: Origin | None  # None in format 1, and for a `Recorder` without a recipe
    is_own: bool  # whether this user wrote this very config

    def for_keys(self, keys: Collection[str]) -> "StoredRun":
        """With what the run had, for those of a recipe's keys that are newer than it."""
        earlier = migrations.earlier_values(self.config)
        return self._replace(config={k: x for k, x in earlier.items() if k in keys} | self.config)


class _Header(BaseModel):
    format: int
    recipe: Origin | None = None
    signature: str | None = None  # of the config
    links: list[str] = []  # a signature for each that led out of the folder as the run began


def open_run(folder: Path) -> StoredRun:
    config, header = _load(folder)
    if header.format == 1:
        config = migrations.current_config(config)
        config = migrations.with_linked_values(config, lambda: dict(_members(folder)))
    return StoredRun(folder, config, header.recipe, is_signed(config, header.signature))


def save_config(folder: Path, config: Mapping[str, Any], recipe: Origin | None) -> None:
    """Hydra's own copy is overwritten even by a run that is then refused the folder."""
    config = as_stored(config)
    links = [signature_of(list(link)) for link in _links_out_of(folder).items()]
    header = _Header(format=FORMAT, recipe=recipe, signature=signature_of(config))
    header.links = [signature for signature in links if signature]
    text = yaml.safe_dump(
        {HEADER: header.model_dump(), **config}, sort_keys=False, allow_unicode=True
    )
    with atomic_write(folder / CONFIG_FILE) as file:
        file.write(text.encode())


def as_stored(config: Mapping[str, Any]) -> dict[str, Any]:
    """As config.yaml will give it back, with lists for tuples, so that a resume can compare."""
    try:
        config = yaml.safe_load(yaml.safe_dump(dict(config), sort_keys=False))
    except yaml.representer.RepresenterError as error:
        value = error.args[-1]
        raise InputError(f"config may hold only plain Python values, not {value!r}") from error
    return {key: value for key, value in config.items() if key != HEADER}


def run_folder_of(source: Path) -> Path:
    """Of a run's folder, or its best/, one of its checkpoints, or a saved model in it."""
    if source.parent.name == "checkpoints" and source.name.isdecimal():
        return source.parents[1]
    folder = source.parent if source.is_file() else source
    if folder.resolve().name == BEST and not (folder / CONFIG_FILE).exists():
        return folder.resolve().parent
    return folder


def require_no_way_out(folder: Path) -> None:
    """A resume writes in the run's folder, and a link there could lead that to any other."""
    if not (folder / CONFIG_FILE).is_file() or not (links := _links_out_of(folder)):
        return
    known = _load(folder)[1].links
    for name, target in links.items():
        if signature_of([name, target]) not in known:
            raise InputError(
                f"{folder / name} is a link to {target}, and a stored run may not choose where "
                "results go. Remove it, or put a copy in its place."
            )


def _links_out_of(folder: Path) -> dict[str, str]:
    """The target of each, by its path in the folder."""
    inside, links = folder.resolve(), {}
    for place, folders, files in os.walk(folder):
        for link in filter(Path.is_symlink, (Path(place, name) for name in (*folders, *files))):
            if not (target := Path(os.path.realpath(link))).is_relative_to(inside):
                links[str(link.relative_to(folder))] = str(target)
        # W&B's client writes in a new folder each time, and makes links of its own there.
        folders[:] = [] if Path(place).name == "wandb" else [x for x in folders if x[0] != "."]
    return links


def _load(folder: Path) -> tuple[dict[str, Any], _Header]:
    path = folder / CONFIG_FILE
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        config = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {' '.join(str(error).split())}") from error
    if not (isinstance(config, dict) and {"loop", "steps"} <= set(config) and _is_small(config)):
        raise InputError(f"{path} is damaged, or not the config of a run")
    try:
        header = _Header.model_validate(config.pop(HEADER, {"format": 1}))
    except ValidationError as error:
        raise InputError(f"{path} is damaged: its key `{HEADER}` is not ours") from error
    if header.format > FORMAT:
        raise InputError(
            f"{path} has format {header.format}, and this hotloop reads {FORMAT}: upgrade it"
        )
    return config, header


def _is_small(config: Any) -> bool:
    """With YAML's aliases, a short file can hold itself, or billions of values."""
    waiting = [config]
    for value in waiting:  # which grows
        if isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
        if len(waiting) > MAX_VALUES:
            return False
    return True


def _members(sweep: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for file in sweep.glob(f"[0-9]*/{CONFIG_FILE}"):
        yield file.parent.name, flattened(_load(file.parent)[0])
