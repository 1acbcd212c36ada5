"""Imports point one way, every module is used, and the reference lists the public names."""

import importlib
import re
import sys

import pytest

from hotloop.copying.modules import PACKAGE, closure, file_of, home_of, imported_by
from support import ROOT

SHARED = {"files", "inputs", "reading", "sharding", "compilation"}
MAY_IMPORT = {
    "loop": set(),
    **dict.fromkeys(SHARED, SHARED),
    **{part: {"loop", *SHARED} for part in ("measure", "vision", "mbar", "flows")},
    "run": {"loop", "measure", *SHARED},
    **{tool: {"loop", "measure", "run", *SHARED} for tool in ("compare", "plan")},
    "copying": {"files"},
    "cli": {"files"},
}
MODULES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for file in PACKAGE.rglob("*.py")
} - {"hotloop"}
PUBLIC = "loop", "run", "measure", "mbar", "flows"


def test_imports_point_one_way():
    for module in MODULES:
        part = module.split(".")[1]
        used = {name.split(".")[1] for name in imported_by(file_of(module)) & MODULES}
        assert used <= MAY_IMPORT[part] | {part}, module


def test_the_engine_needs_only_jax_and_numpy():
    used = {name for file in PACKAGE.glob("loop/*.py") for name in imported_by(file)}
    assert {name.split(".")[0] for name in used} - sys.stdlib_module_names == {"jax", "numpy"}


def test_every_module_serves_a_recipe_a_script_or_a_public_name():
    programs = [*ROOT.glob("recipes/*.py"), *ROOT.glob("scripts/*.py")]
    configs = "".join(file.read_text() for file in ROOT.glob("conf/**/*.yaml"))
    names = re.findall(r"_target_: (\S+)", configs)
    names += [f"hotloop.{part}.{name}" for part in PUBLIC for name in exported(part)]
    roots = [*map(home_of, names), *(name for file in programs for name in imported_by(file))]
    assert MODULES - closure(["hotloop.cli", *roots]) == set()


def exported(part):
    return importlib.import_module(f"hotloop.{part}").__all__


@pytest.mark.parametrize("part", PUBLIC)
def test_the_reference_lists_the_public_names(part):
    page = (ROOT / "docs/reference.md").read_text()
    section = page.partition(f"## `hotloop.{part}`")[2].partition("\n## ")[0]
    first_cells = "".join(re.findall(r"^\| (`.*?) \|", section, re.M))
    assert sorted(re.findall(r"`(\w+)", first_cells)) == sorted(exported(part))
