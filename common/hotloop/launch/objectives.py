"""Refuse a misspelt objective before training.

The loop's own names are known from its trace. Those that `run.finish` and `run.note` will get are
not known until they run, so an objective passes if the recipe's code spells it anywhere.
"""

import ast
import difflib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import jax

from hotloop.inputs import InputError
from hotloop.launch.job import Job
from hotloop.loop import Feed, Schedule
from hotloop.run import Start, Task
from hotloop.run.folder import flattened
from hotloop.run.objective import metric_of

_FIELDS = "hotloop.vision", "hotloop.flows", "hotloop.mbar"  # they write their recipes' results
_NAMING_CALLS = "dict", "Dict", "note", "update", "Namespace"  # whose keywords become keys
_OF_EVERY_RUN = "step", "utilization"


def require_objective(job: Job, scalars: Callable[[], Sequence[str]]) -> None:
    """`scalars` gives the loop's names. It is called only if the code does not have this one."""
    objective, default = job.cfg.objective, type(job.cfg).model_fields["objective"].default
    if objective in (None, default) or (name := metric_of(objective)) in _OF_EVERY_RUN:
        return
    settings = {key: value for key, value in flattened(job.values).items() if key != "objective"}
    if name in re.findall(r"\w+", str(list(settings.values()))):  # such as a column's name
        return
    if any(re.fullmatch(each, name) for tree in _sources(job) for each in _spellings(tree)):
        return
    if name not in (names := [*scalars(), *_results_named_in(job.file)]):
        guesses = difflib.get_close_matches(name, names, n=1)
        hint = f" (did you mean {guesses[0]}?)" if guesses else ""
        raise InputError(
            f"objective={objective} is none of this recipe's metrics or results{hint}. "
            f"It has: {', '.join(dict.fromkeys(names)) or 'none'}. "
            "If a library names that result, list it in the Config, as objective: Literal[...]."
        )


def scalars_of(task: Task, start: Start, schedule: Schedule) -> list[str]:
    """The names in a row of metrics.csv."""
    with task.scope(), closing(Feed(start.data, start.key, schedule)) as feed:
        state, (data, key, _) = task.loop.prepare(
            start.state, feed.first(), start.key, schedule, whole=False
        )
        program = task.loop.program
        _, metrics = jax.eval_shape(program.take_step, state, data, jax.random.split(key), 0)
        values = {**metrics, **jax.eval_shape(program.report, state, data)}
    return [name for name, value in values.items() if getattr(value, "shape", None) == ()]


def _sources(job: Job) -> Iterator[ast.AST]:
    """The recipe, and all that it imports or targets of its author's code and of our fields."""
    targets = (str(x) for key, x in flattened(job.values).items() if key.endswith("_target_"))
    files = [job.file, *_files_of(target.rpartition(".")[0] for target in targets)]
    for file in files:  # which grows
        yield (tree := ast.parse(file.read_bytes()))
        names = []
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                module = node.module or file.parent.name
                names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
        files += {each for each in _files_of(names) if each not in files}


def _files_of(names: Iterable[str]) -> Iterator[Path]:
    """Of loaded modules. A relative import names only the end of one."""
    ends = tuple(f".{name}" for name in names)
    for name, module in list(sys.modules.items()):
        if f".{name}".endswith(ends) and (file := str(getattr(module, "__file__", ""))):
            package = name.partition(".")[0]
            is_library = package in (*sys.stdlib_module_names, "hotloop") or "-packages" in file
            if file.endswith(".py") and (name.startswith(_FIELDS) or not is_library):
                yield Path(file)


def _spellings(tree: ast.AST) -> Iterator[str]:
    """A pattern for each thing that might become a result's name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield re.escape(metric_of(node.value))
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_NAMING_CALLS):
            yield from (keyword.arg for keyword in node.keywords if keyword.arg)
        elif isinstance(node, ast.ClassDef) and node.name != "Config":  # for _asdict()
            yield from (ast.unparse(n.target) for n in node.body if isinstance(n, ast.AnnAssign))
        elif isinstance(node, ast.JoinedStr | ast.BinOp):
            parts = node.values if isinstance(node, ast.JoinedStr) else [node.left, node.right]
            texts = [getattr(part, "value", None) for part in parts]
            if any(isinstance(text, str) for text in texts):
                yield "".join(re.escape(x) if isinstance(x, str) else ".+" for x in texts)


def _results_named_in(recipe: Path) -> Iterator[str]:
    for call in ast.walk(ast.parse(recipe.read_bytes())):
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
            if call.func.attr == "note":
                yield from (keyword.arg for keyword in call.keywords if keyword.arg)
            elif call.func.attr == "finish" and call.args and isinstance(call.args[0], ast.Dict):
                keys = call.args[0].keys
                yield from (str(key.value) for key in keys if isinstance(key, ast.Constant))
