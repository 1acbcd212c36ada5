"""The files of a standalone copy, which runs with no hotloop installed."""

import ast
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from string import Template

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hotloop.files import shipped
from hotloop.tools.copying.modules import closure, home_of, imported_by, sources

TEMPLATES = Path(__file__).parent / "templates"

_OF_TEXT = "optax_adamw|muon"
_OF_IMAGES = f"(?!{_OF_TEXT}).*"
# Where recipes share a config group, the choices that suit each.
_CHOICES = {
    "image_classif": {
        "model": "mlp|cnn",
        "experiment": "fashion_(mlp|cnn)",
        "optimizer": _OF_IMAGES,
    },
    "resnet": {
        "model": "resnet.*",
        "experiment": "(?!fashion_(mlp|cnn)|text_).*",
        "optimizer": _OF_IMAGES,
    },
    "language_model": {"experiment": "text_.*", "optimizer": _OF_TEXT},
}
QUICK_RUN = {
    "image_classif": ["steps=200", "every=100"],
    "resnet": ["model=resnet8", "steps=20", "every=10"],
    "flow": ["steps=100"],
    "language_model": ["steps=40", "every=20"],
    "mbar": ["convergence=0"],
}
IGNORED = "__pycache__/\n.venv/\noutputs/\nmultirun/\n"
_NOT_IMPORTED = {"tensorflow-datasets": "importlib-resources", "pandas": "pyarrow"}


def project_files(name: str) -> dict[Path, str]:
    recipe = shipped("recipes") / f"{name}.py"
    configs = {path: path.read_text(encoding="utf-8") for path in _configs(name, name)}
    targets = re.findall(r"_target_: (\S+)", "\n".join(configs.values()))
    modules = closure([*imported_by(recipe), *map(home_of, targets)])

    text = recipe.read_text(encoding="utf-8").replace('"../conf"', '"conf"').replace("recipes/", "")
    summary, _, examples = (ast.get_docstring(ast.parse(text)) or "").partition("\n\n")
    files = {Path(recipe.name): text}
    trains = shipped("conf") / "training.yaml" in configs
    tools = {"rank.py": "hotloop.tools.rank"} if trains else {}
    if "hotloop.vision.saved" in modules:
        tools |= {f"{tool}.py": f"hotloop.tools.images.{tool}" for tool in ("predict", "export")}
    if name == "language_model":
        tools["sample.py"] = "hotloop.tools.text.sample"
    for script, module in tools.items():
        files[Path(script)] = filled("tool.py", module=module)
        examples += f"\npython {script} --help"
    modules = closure([*modules, *tools.values()])
    if not trains:
        modules.remove("orbax.checkpoint")  # which is imported only to save or restore one

    files |= {"conf" / path.relative_to(shipped("conf")): text for path, text in configs.items()}
    files |= sources(modules)
    facts = {"name": name, "version": metadata.version("hotloop")}
    return files | {
        Path("README.md"): filled("README.md", summary=summary, examples=examples, **facts),
        Path("test_smoke.py"): filled("test_smoke.py", name=name, quick=repr(QUICK_RUN[name])),
        Path("requirements.txt"): _requirements(modules),
        Path("hotloop/LICENSE"): shipped("LICENSE").read_text(encoding="utf-8"),
        Path(".gitignore"): IGNORED,
    }


def _configs(file_name: str, recipe: str) -> Iterator[Path]:
    """A config, those in its defaults, and the choices of their groups."""
    folder = shipped("conf")
    yield (path := folder / f"{file_name}.yaml")
    choices = {"search": recipe, **_CHOICES.get(recipe, {})}
    for entry in yaml.safe_load(path.read_bytes())["defaults"]:
        if isinstance(entry, dict):
            (group,) = entry
            files = sorted(folder.glob(f"{group}/*.yaml"))
            yield from (file for file in files if re.fullmatch(choices.get(group, ".*"), file.stem))
        elif entry != "_self_":
            yield from _configs(entry, recipe)


def _requirements(modules: set[str]) -> str:
    """hotloop's own lines, for the libraries that these modules import."""
    providers = metadata.packages_distributions()
    tops = {module.partition(".")[0] for module in modules}
    wanted: set[str] = {canonicalize_name(d) for top in tops for d in providers.get(top, [])}
    wanted |= {_NOT_IMPORTED[name] for name in wanted & set(_NOT_IMPORTED)}
    extras = {"cuda13": "an NVIDIA GPU", "optuna": "search=", "submitit": "launcher="}
    if "alchemlyb" in tops:
        extras["alchemy"] = "GROMACS and AMBER output"

    needed, optional = [], []
    for requirement in map(Requirement, metadata.requires("hotloop") or []):
        marker, requirement.marker = requirement.marker, None
        if marker is None and canonicalize_name(requirement.name) in wanted:
            needed.append(f"{requirement}\n")
        uses = [
            use for extra, use in extras.items() if marker and marker.evaluate({"extra": extra})
        ]
        optional += [f"# {requirement}  # for {use}\n" for use in uses]
    return "".join([*needed, "\n", *optional])


def filled(template: str, **values: str) -> str:
    return Template((TEMPLATES / f"{template}.txt").read_text(encoding="utf-8")).substitute(values)
