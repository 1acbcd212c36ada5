"""Run a Python script, and say what keeps its device waiting or compiling."""

import argparse
import importlib.util
import runpy
import signal
import sys
import threading
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from hotloop import startup


class AfterJaxIsImported:
    """A script may set JAX's environment first, so the import of JAX must be its own."""

    def __init__(self, stack: ExitStack, trace_s: float) -> None:
        self.has_begun = False
        self._stack, self._trace_s, self._thread = stack, trace_s, threading.get_ident()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "jax":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_begin(module: Any) -> None:
            execute(module)
            self.begin()

        spec.loader.exec_module = execute_and_begin
        sys.meta_path.insert(0, self)  # this may only have been a question, and no import
        return spec

    def begin(self) -> None:
        from hotloop.measure.watching.stacks import UsersCode
        from hotloop.measure.watching.watcher import Watcher

        watcher = Watcher(UsersCode(whole_script=True), self._thread, self._trace_s)
        self._stack.enter_context(watcher.watching(quiet=False, at_once=False))
        self.has_begun = True


def main(argv: list[str] | None = None, prog: str | None = None) -> None:
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    parser.add_argument("--trace-s", type=float, default=3.0, help="for each loop; default 3")
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    args = parser.parse_args(argv)
    if not args.script.is_file():
        parser.error(f"there is no file {args.script}")
    if not 0 < args.trace_s <= 600:
        parser.error(f"--trace-s must be above 0 and at most 600, not {args.trace_s}")

    # The script gets the process as Python would have given it.
    startup.end()
    if signal.getsignal(signal.SIGINT) is startup.end_at_once:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = [str(args.script), *args.arguments]
    sys.path.insert(0, str(args.script.resolve().parent))
    with ExitStack() as stack:
        sys.meta_path.insert(0, hook := AfterJaxIsImported(stack, args.trace_s))
        runpy.run_path(str(args.script.absolute()), run_name="__main__")
    if not hook.has_begun:
        sys.exit(f"error: {args.script} never imported JAX, so there was nothing to watch")
