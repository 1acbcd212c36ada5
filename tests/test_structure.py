"""Imports point one way, every module is used, and the reference lists the public names."""

import ast
import graphlib
import importlib
import re
import runpy
import sys

import pytest

from hotloop.tools.copying.modules import PACKAGE, closure, file_of, home_of, imported_by
from support import ROOT

SHARED = {"loop", "plots", "compilation", "files", "inputs", "keys", "reading", "sharding"}
SHARED |= {"hub", "importing", "optimizing", "startup", "terminal"}
FIELDS = {"vision", "text", "mbar", "flows"}
MAY_IMPORT = {
    **dict.fromkeys(SHARED, SHARED),
    "loop": set(),
    "plots": set(),
    "measure": SHARED,
    "run": {"measure", *SHARED},
    **{part: {"run", *SHARED} for part in (*FIELDS, "sweep")},
    "launch": {"measure", "run", "sweep", *SHARED},
    "tools": {"launch", "measure", "run", "sweep", *FIELDS, *SHARED},
    "cli": {"files", "startup"},
}
MODULES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for file in PACKAGE.rglob("*.py")
} - {"hotloop"}
PUBLIC = "loop", "run", "launch", "measure", "vision", "text", "mbar", "flows"
every_recipe = pytest.mark.parametrize(
    "file", sorted(ROOT.glob("recipes/*.py")), ids=lambda file: file.stem
)


def test_imports_point_one_way():
    for module in MODULES:
        part = module.split(".")[1]
        used = {name.split(".")[1] for name in imported_by(file_of(module)) & MODULES}
        assert used <= MAY_IMPORT[part] | {part}, module


def test_no_imports_form_a_cycle():
    imports = {module: imported_by(file_of(module)) & MODULES - {module} for module in MODULES}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == MODULES


def test_no_folder_has_more_than_twenty_modules():
    for init in PACKAGE.rglob("__init__.py"):
        assert len(list(init.parent.glob("*.py"))) <= 20, init.parent


def test_the_drawings_need_no_jax():
    for file in PACKAGE.glob("plots/*.py"):
        assert "jax" not in {name.split(".")[0] for name in imported_by(file)}, file


def test_a_relative_import_counts_too():
    assert "hotloop.loop.drivers" in imported_by(file_of("hotloop.loop.engine"))


def test_only_launch_and_its_users_know_hydra():
    for module in MODULES:
        if module.split(".")[1] not in ("launch", "tools"):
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


@every_recipe
def test_a_recipe_shows_its_step_and_then_its_loop(file):
    body = ast.parse(file.read_text()).body
    functions = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
    assert {"train_step", "solver_step"} & set(functions)
    assert list(functions)[-2:] == ["build", "main"]
    assert "for chunk in task.loop.run(" in ast.unparse(functions["main"])


@every_recipe
def test_a_recipe_imports_from_package_roots_but_for_its_model(file):
    imports = [
        node for node in ast.parse(file.read_text()).body if isinstance(node, ast.ImportFrom)
    ]
    inner = {node.module for node in imports if re.match(r"hotloop\.\w+\.", node.module)}
    assert inner <= {"hotloop.flows.maf", "hotloop.mbar.solvers"}


def test_the_engine_is_used_through_its_front_door():
    for folder in ("common", "recipes", "scripts", "benchmarks"):
        for file in (ROOT / folder).rglob("*.py"):
            assert not re.search(r"(from|import) hotloop\.loop\.", file.read_text()), file


def test_the_engine_needs_only_jax_and_numpy():
    used = {name for file in PACKAGE.glob("loop/**/*.py") for name in imported_by(file)}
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
    listed = "".join(re.findall(r"^- (`.*?`): ", section, re.M))
    assert sorted(re.findall(r"`(\w+)", listed)) == sorted(exported(part))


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
