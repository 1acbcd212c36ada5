"""A config group's `_target_`, with the group's keys filled in, and called by name."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, get_type_hints

from hydra.utils import get_object

from hotloop.inputs import InputError

# What other libraries call the arguments that recipes pass.
_SYNONYMS = {
    "lr": ("learning_rate", "step_size"),
    "weight_decay": ("wd", "l2"),  # not Adafactor's weight_decay_rate, which ignores the rate
    "classes": ("num_classes", "n_classes"),
    "steps": ("total_steps", "num_steps"),
}


class Bound(partial[Any]):
    """A keyword finds its argument by name, so that a decay is never taken for a momentum.

    Failing that, the first keyword is the first argument, and another is the next one that has no
    default. One that the target lacks is refused, unless the config has it at 0.
    """

    zeros: Collection[str] = ()
    target = ""  # the import path, as the config has it
    then: Callable[[Any], Any] | None = None  # is applied to what the target returns

    def __call__(self, /, *args: Any, **given: Any) -> Any:
        made = self._call(*args, **given)
        return self.then(made) if self.then else made

    def _call(self, /, *args: Any, **given: Any) -> Any:
        parameters = inspect.signature(self.func).parameters
        if args or not given:
            return super().__call__(*args, **given)
        free = {name: p for name, p in parameters.items() if name not in self.keywords}
        found = {key: _name_for(key, free) for key in given}
        left = [p for p in free.values() if p.name not in found.values()]
        spare, named = [p for p in left if p.kind is p.POSITIONAL_OR_KEYWORD], {}
        for place, (key, value) in enumerate(given.items()):
            if name := found[key]:
                named[name] = value
            elif key in self.keywords:
                raise InputError(f"{self._name} gets {key} from the recipe: leave that key out")
            elif spare and (place == 0 or spare[0].default is spare[0].empty):
                named[spare.pop(0).name] = value
            elif any(p.kind is p.VAR_KEYWORD for p in left):
                named[key] = value
            elif key not in self.zeros:
                raise InputError(f"{self._name} has no argument named {key}: set {key}=0")
        if missing := [p.name for p in spare if p.default is p.empty]:
            raise InputError(f"{self._name} needs {missing[0]}: add that key to its group")
        return super().__call__(**named)

    @property
    def _name(self) -> str:
        return getattr(self.func, "__name__", str(self.func))


def _name_for(key: str, parameters: Mapping[str, inspect.Parameter]) -> str | None:
    return next((name for name in (key, *_SYNONYMS.get(key, ())) if name in parameters), None)


def imported(target: str) -> Any:
    """A user's own module may also be in the working folder."""
    if not str(target).startswith("hotloop.") and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return get_object(target)


def annotations_of(target: Callable[..., Any]) -> Iterator[tuple[str, Any]]:
    """Of each argument. `Any`, if it names what only a type checker imports."""
    if inspect.isclass(target) and inspect.isfunction(target.__init__):
        target = target.__init__  # an NNX or Equinox class has other annotations, and a metaclass
    try:
        hints = get_type_hints(target, include_extras=True)
    except (NameError, AttributeError, TypeError):
        hints = {}
    module = vars(sys.modules.get(getattr(target, "__module__", ""), sys))
    for name, parameter in inspect.signature(target).parameters.items():
        if not hints and parameter.annotation is not parameter.empty:
            alone = SimpleNamespace(__annotations__={name: parameter.annotation})
            with suppress(NameError, AttributeError, TypeError):
                yield name, get_type_hints(alone, module, include_extras=True)[name]
                continue
        yield name, hints.get(name, Any)
