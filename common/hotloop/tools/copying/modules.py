"""Which of hotloop's modules some code needs, read from its imports, the lazy ones too."""

import ast
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[2]


def file_of(module: str) -> Path | None:
    first, *rest = module.split(".")
    path = PACKAGE.joinpath(*rest)
    candidates = (path / "__init__.py", path.with_suffix(".py")) if first == "hotloop" else ()
    return next(filter(Path.is_file, candidates), None)


def imported_by(file: Path) -> set[str]:
    """Modules, ours or not. A name that a package only passes on counts as its own module."""
    modules = set()
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = node.module
            if node.level:
                package = ".".join(file.parent.relative_to(PACKAGE.parent).parts)
                source = resolve_name("." * node.level + (source or ""), package)
            modules |= {home_of(f"{source}.{alias.name}") for alias in node.names}
    return modules


def home_of(name: str) -> str:
    """The module that defines a dotted name."""
    if file_of(name):
        return name
    module, _, attribute = name.rpartition(".")
    for node in _passed_on(module):
        if attribute in (alias.name for alias in node.names):
            return home_of(f"{node.module}.{attribute}")
    return module


def closure(modules: Iterable[str]) -> set[str]:
    """With all that they import in turn."""
    found, waiting = set[str](), list(modules)
    while waiting:
        if (module := waiting.pop()) in found:
            continue
        found.add(module)
        if file := file_of(module):
            if "." in module:
                waiting.append(module.rpartition(".")[0])
            if not _passed_on(module):
                waiting += imported_by(file)
    return found


def sources(modules: set[str]) -> Iterator[tuple[Path, str]]:
    """Path and text of each of ours. A package passes on only the names that it still has."""
    for module in sorted(modules):
        if not (file := file_of(module)):
            continue
        text = file.read_text(encoding="utf-8")
        if imports := _passed_on(module):
            kept = [node for node in imports if node.module in modules]
            names = sorted(alias.name for node in kept for alias in node.names)
            exports = "__all__ = [\n" + "".join(f'    "{name}",\n' for name in names) + "]"
            parts = [f'"""{ast.get_docstring(ast.parse(text))}"""']
            if kept:
                parts += ["\n".join(map(ast.unparse, kept)), exports]
            text = "\n\n".join(parts) + "\n"
        yield file.relative_to(PACKAGE.parent), text
        if file.name == "__init__.py":
            for cpp in (*file.parent.glob("*.cc"), *file.parent.glob("*.h")):
                yield cpp.relative_to(PACKAGE.parent), cpp.read_text(encoding="utf-8")


def _passed_on(module: str) -> list[ast.ImportFrom]:
    """The imports of a package that has nothing else but its docstring and `__all__`."""
    file = file_of(module)
    if not file or file.name != "__init__.py":
        return []
    body = ast.parse(file.read_bytes()).body
    defined = {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    if defined - {"__getattr__"}:  # which only passes on names, on first use
        return []
    lazy = [node for part in body if isinstance(part, ast.If) for node in part.body]
    body += [node for node in lazy if getattr(node, "module", "").startswith(f"{module}.")]
    imports = (node for node in body if isinstance(node, ast.ImportFrom))
    return [node for node in imports if str(node.module).startswith("hotloop.")]
