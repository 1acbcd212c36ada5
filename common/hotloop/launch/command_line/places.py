"""Hydra writes its own files before a recipe can refuse the folder. This keeps it off others'."""

from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser

from hotloop.files import require_absent
from hotloop.launch.command_line.arguments import key_of, quoted
from hotloop.launch.resume import stored_folder
from hotloop.run.stored import require_no_way_out


def without_overwriting(arguments: list[str], resumable: bool) -> list[str]:
    given = {key_of(each): each for each in arguments if "=" in each}
    run, sweep, resume = (
        _text(given[key]) if key in given else None
        for key in ("hydra.run.dir", "hydra.sweep.dir", "resume")
    )
    multirun, added = "-m" in arguments or "--multirun" in arguments, []
    if resumable and not multirun and resume not in (None, "auto"):
        require_no_way_out(stored_folder(resume))  # Hydra adds to the log in it
        folder = str(stored_folder(resume)).replace("${", r"\${")
        added = [f"hydra.run.dir={quoted(folder)}", "hydra.output_subdir=null"]
    elif run and not multirun and Path(run, ".hydra").exists():
        added = ["hydra.output_subdir=null"]
    elif sweep and multirun:
        if not _is_hydras(Path(sweep, "multirun.yaml")):
            require_absent(Path(sweep), ["multirun.yaml"], "choose another hydra.sweep.dir")
        if any(Path(sweep).glob("*/.hydra")):
            added = ["hydra.output_subdir=null"]
    for stored in (run, *(Path(sweep).glob("*") if sweep else ())):
        if stored:
            require_no_way_out(Path(stored))
    # Hydra refuses overrides on both sides of a flag.
    place = arguments.index(next(iter(given.values()))) if added else 0
    added = [each for each in added if key_of(each) not in given]
    return [*arguments[:place], *added, *arguments[place:]]


def _text(argument: str) -> str | None:
    (override,) = OverridesParser.create().parse_overrides([argument])
    if override.is_sweep_override():
        return argument.partition("=")[2]
    return None if override.value() is None else str(override.value())


def _is_hydras(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(14) == b"hydra:\n  run:\n"
