"""The files of a thin copy: a recipe, its model and one config, over the installed hotloop."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from hotloop.files import shipped
from hotloop.inputs import InputError
from hotloop.launch import Recipe, load_recipe
from hotloop.launch.command_line.arguments import key_of
from hotloop.launch.command_line.help import comments_for
from hotloop.tools.copying.modules import file_of
from hotloop.tools.copying.project import IGNORED, QUICK_RUN, filled

MODELS = {  # of the recipes whose model is not in their own file
    "image_classif": "hotloop.vision.models",
    "resnet": "hotloop.vision.resnet",
    "flow": "hotloop.flows.maf",
    "mbar": "hotloop.mbar.solvers",
}
_CHOSEN_AT_RUN_TIME = "loop", "logger", "cluster", "search", "launcher", "resume", "hydra"
_WRITTEN_OUT = "model", "optimizer", "schedule", "experiment"  # groups that become plain keys


def thin_files(name: str, overrides: Sequence[str]) -> dict[Path, str]:
    for override in overrides:
        if key_of(override).partition(".")[0] in _CHOSEN_AT_RUN_TIME:
            raise InputError(f"{override} belongs to a run: give it when you start the copy")
    file, module = shipped("recipes") / f"{name}.py", MODELS.get(name)
    recipe, model = load_recipe(file), module and file_of(module)
    recipe.configure(*overrides)  # refuses what the copy could not run
    config = _flat_config(recipe, overrides).replace(f"_target_: {module}.", "_target_: model.")
    source = _own_source(file.read_text(encoding="utf-8"), module)
    summary, _, examples = (ast.get_docstring(ast.parse(source)) or "").partition("\n\n")
    if own_class := re.search(r"_target_: (model\.\w+)", config):
        examples += f"\nhotloop predict RUN_FOLDER IMAGES --trust {own_class[1]}"
    if name == "language_model":
        examples += f"\nhotloop sample RUN_FOLDER --recipe {file.name}"
    quick = [each for each in QUICK_RUN[name] if key_of(each) not in _WRITTEN_OUT]
    facts = {"name": name, "version": metadata.version("hotloop")}
    readme = filled("README_thin.md", summary=summary, examples=examples, **facts)
    return {
        Path(file.name): source,
        **({Path("model.py"): model.read_text(encoding="utf-8")} if model else {}),
        Path(f"{name}.yaml"): config,
        Path("README.md"): readme if model else re.sub(r"\| `model.py` .*\n", "", readme),
        Path("test_smoke.py"): filled("test_smoke.py", name=name, quick=repr(quick)),
        Path("requirements.txt"): f"{_installed_hotloop()}\n",
        Path(".gitignore"): IGNORED,
    }


def _own_source(text: str, module: str | None) -> str:
    """Beside its config and model, without the examples that choose from a written-out group."""
    text = re.sub(rf"python recipes/.* ({'|'.join(_WRITTEN_OUT)})=.*\n", "", text)
    text = text.replace("recipes/", "").replace('"../conf"', '"."')
    if own := re.search(rf"from {module} (import .*\n)", text):
        text = text.replace(own[0], "").replace("\n\n\nclass", f"\nfrom model {own[1]}\n\nclass", 1)
    return text


def _flat_config(recipe: Recipe, overrides: Sequence[str]) -> str:
    composed = recipe.compose(*overrides)
    values: Any = OmegaConf.to_container(composed)
    original = yaml.safe_load((recipe.configs.folder / f"{recipe.configs.name}.yaml").read_bytes())
    defaults = [entry for entry in original["defaults"] if entry in ("run", "training")]
    if data := composed.hydra.runtime.choices.get("data"):  # stays a group, with what differs
        usual: Any = OmegaConf.to_container(recipe.compose(f"data={data}").data)
        values["data"] = {k: v for k, v in values["data"].items() if v != usual.get(k)}
        defaults.append(f"data: {data}")
    values = {k: v for k, v in values.items() if k not in _CHOSEN_AT_RUN_TIME and v != {}}
    lines = ["defaults:  # from hotloop", *(f"  - {each}" for each in [*defaults, "_self_"]), ""]
    lines += _commented(values, comments_for(composed, recipe.configs.name))
    return re.sub(r"\n\n+", "\n\n", "\n".join(lines).strip()) + "\n"


def _commented(values: Mapping[str, Any], comments: Mapping[str, str], *path: str) -> Iterator[str]:
    for key, value in values.items():
        comment = comments.get(".".join([*path, key]))
        note, indent = f"  # {comment}" if comment else "", "  " * len(path)
        if isinstance(value, dict) and value:
            yield f"{indent}{key}:{note}" if path else f"\n{key}:{note}"
            yield from _commented(value, comments, *path, key)
            if not path:
                yield ""
        else:
            # One line of YAML, without the braces around it.
            pair = yaml.safe_dump({key: value}, default_flow_style=True, width=2**16)
            yield f"{indent}{pair.strip()[1:-1]}{note}"


def _installed_hotloop() -> str:
    """A requirement for the very hotloop that is running, from wherever pip got it."""
    origin = json.loads(metadata.distribution("hotloop").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"hotloop @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"hotloop @ {origin['url']}" if origin else f"hotloop=={metadata.version('hotloop')}"
