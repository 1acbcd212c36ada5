"""A script imports this first: its slow imports get quicker, and Ctrl-C in them is clean."""

import gc
import os
import signal
import sys
import traceback

# Imports leave little garbage, and Python's searches for it take a fifth of their time.
_USUAL, _RARELY = gc.get_threshold()[0], 1_000_000


def end_at_once(*_: object) -> None:
    """By the signal: a normal exit would wait for a compiled program that is still running."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        os.write(2, b"\ninterrupted\n")
    finally:
        signal.raise_signal(signal.SIGINT)


def begin() -> None:
    gc.set_threshold(_RARELY)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, end_at_once)


def end() -> None:
    """The work begins, and JAX frees some arrays only when garbage is collected."""
    if gc.get_threshold()[0] == _RARELY:
        gc.set_threshold(_USUAL)


def _imported_by_a_script() -> bool:
    """And not by a notebook or a library, whose Ctrl-C is its own."""
    importers = (
        frame.f_globals
        for frame, _ in traceback.walk_stack(sys._getframe())
        if frame.f_code.co_name == "<module>" and frame.f_globals is not globals()
    )
    return next(importers, {}).get("__name__") == "__main__" and "IPython" not in sys.modules


if _imported_by_a_script():
    begin()
