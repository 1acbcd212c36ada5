"""Run a Python script, and say what keeps its device waiting or compiling."""

import argparse
import runpy
import signal
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

from hotloop import startup
from hotloop.importing import after_import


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
    thread = threading.get_ident()
    with ExitStack() as stack:

        def begin(jax: ModuleType) -> None:
            from hotloop.measure.watching.stacks import UsersCode
            from hotloop.measure.watching.watcher import Watcher

            watcher = Watcher(UsersCode(whole_script=True), thread, args.trace_s)
            stack.enter_context(watcher.watching(quiet=False, at_once=False))

        after_import("jax", begin)  # the script may set JAX's environment first
        runpy.run_path(str(args.script.absolute()), run_name="__main__")
    if "jax" not in sys.modules:
        sys.exit(f"error: {args.script} never imported JAX, so there was nothing to watch")
