"""Act on a module once it is imported, without being the one to import it."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(name: str, act: Callable[[ModuleType], None]) -> None:
    if module := sys.modules.get(name):
        act(module)
    else:
        sys.meta_path.insert(0, _Finder(name, act))


class _Finder:
    def __init__(self, name: str, act: Callable[[ModuleType], None]) -> None:
        self._name, self._act, self._is_looking = name, act, False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self._name or self._is_looking:
            return None
        self._is_looking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_looking = False
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            if self in sys.meta_path:  # until now, as a spec may be found and never imported
                sys.meta_path.remove(self)
                self._act(module)

        spec.loader.exec_module = execute_and_act
        return spec
