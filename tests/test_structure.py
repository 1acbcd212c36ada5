"""Imports point one way, every module is used, and the reference lists the public names."""

import ast
import importlib
import re
import runpy
import sys

import pytest

from hotloop.tools.copying.modules import PACKAGE, closure, file_of, home_of, imported_by
from support import ROOT

SHARED = {"loop", "files", "inputs", "reading", "sharding", "compilation", "startup", "terminal"}
SHARED |= {"painter", "curves"}
LAUNCH = {"measure", "run", "sweep", "launch", *SHARED}
MAY_IMPORT = {
    **dict.fromkeys(SHARED, SHARED),
    "loop": set(),
    "measure": SHARED,
    "run": {"measure", *SHARED},
    **{part: {"run", *SHARED} for part in ("vision", "mbar", "flows", "sweep")},
    **dict.fromkeys(["launch", "copying", "sampling", "tools"], LAUNCH),
    **{part: {"tools", *LAUNCH} for part in ("compare", "plan")},
    "evaluate": {"tools", "vision", *LAUNCH},
    "cli": {"files", "startup"},
}
MODULES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for file in PACKAGE.rglob("*.py")
} - {"hotloop"}
PUBLIC = "loop", "run", "launch", "measure", "mbar", "flows"


def test_imports_point_one_way():
    for module in MODULES:
        part = module.split(".")[1]
        used = {name.split(".")[1] for name in imported_by(file_of(module)) & MODULES}
        assert used <= MAY_IMPORT[part] | {part}, module


def test_a_relative_import_counts_too():
    assert "hotloop.loop.drivers" in imported_by(file_of("hotloop.loop.engine"))


def test_only_launch_and_its_users_know_hydra():
    for module in MODULES:
        if "launch" not in MAY_IMPORT[module.split(".")[1]]:
            libraries = {name.split(".")[0] for name in imported_by(file_of(module))}
            assert not libraries & {"hydra", "omegaconf"}, module


def test_no_module_has_a_current_job_or_patches_ours():
    for module in MODULES:
        assert "contextvars" not in imported_by(file_of(module)), module
        for node in ast.walk(ast.parse(file_of(module).read_bytes())):
            assert not isinstance(node, ast.Global), module
            if isinstance(node, ast.Call) and "patch" in ast.unparse(node.func):
                assert not re.search(r"Loop|hotloop\.", ast.unparse(node)), module


def private_names(files):
    """Those that these files define, and those that they read from anything but `self`."""
    defined, read = set(), set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            defined.add(getattr(node, "attr", None) or getattr(node, "id", ""))
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
            read.add(node.attr)
        elif isinstance(node, ast.ImportFrom):
            read |= {alias.name for alias in node.names}
    return [{name for name in names if re.match("_[^_]", name)} for names in (defined, read)]


def test_no_package_reads_anothers_private_names():
    parts = [*PACKAGE.iterdir(), ROOT / "recipes", ROOT / "scripts", ROOT / "benchmarks"]
    files = {part: [part] if part.suffix == ".py" else list(part.rglob("*.py")) for part in parts}
    names = {part: private_names(each) for part, each in files.items()}
    ours = {name for defined, _ in names.values() for name in defined}
    for part, (defined, read) in names.items():
        assert not read & ours - defined, part


@pytest.mark.parametrize("file", sorted(ROOT.glob("recipes/*.py")), ids=lambda file: file.stem)
def test_a_recipe_is_short_and_shows_its_loop(file):
    text = file.read_text()
    functions = {n.name: n for n in ast.parse(text).body if isinstance(n, ast.FunctionDef)}
    has_its_model = file.stem == "language_model"  # and its text: there is no field behind it
    assert list(functions)[-2 if has_its_model else 0 :] == ["build", "main"]
    assert "for chunk in task.loop.run(" in ast.unparse(functions["main"])
    assert len(text.splitlines()) <= (175 if has_its_model else 100)


def test_the_engine_needs_only_jax_and_numpy():
    used = {name for file in PACKAGE.glob("loop/*.py") for name in imported_by(file)}
    others = {name.split(".")[0] for name in used if not name.startswith("hotloop.loop.")}
    assert others - sys.stdlib_module_names == {"jax", "numpy"}


def test_every_module_serves_a_recipe_a_script_or_a_public_name():
    programs = [*ROOT.glob("recipes/*.py"), *ROOT.glob("scripts/*.py")]
    configs = "".join(file.read_text() for file in ROOT.glob("conf/**/*.yaml"))
    names = re.findall(r"_target_: (\S+)", configs)
    names += [f"hotloop.{part}.{name}" for part in PUBLIC for name in exported(part)]
    roots = [*map(home_of, names), *(name for file in programs for name in imported_by(file))]
    assert MODULES - closure(["hotloop.cli", *roots]) == set()


def exported(part):
    needing_an_extra = ["Estimator"] if part == "mbar" else []  # so not in `import *`
    return importlib.import_module(f"hotloop.{part}").__all__ + needing_an_extra


@pytest.mark.parametrize("part", PUBLIC)
def test_the_reference_lists_the_public_names(part):
    page = (ROOT / "docs/reference.md").read_text()
    section = page.partition(f"## `hotloop.{part}`")[2].partition("\n## ")[0]
    first_cells = "".join(re.findall(r"^\| (`.*?) \|", section, re.M))
    assert sorted(re.findall(r"`(\w+)", first_cells)) == sorted(exported(part))


@pytest.mark.parametrize(
    ("system", "machine", "reason"),
    [("Windows", "AMD64", "WSL"), ("Darwin", "x86_64", "Intel Mac")],
)
def test_an_install_that_could_not_run_says_why(monkeypatch, system, machine, reason):
    hook = runpy.run_path(str(ROOT / "hatch_build.py"))["RequirePlatform"]
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    with pytest.raises(SystemExit, match=reason):
        hook.initialize(None, "standard", {})
