"""Other processes that load Matplotlib and draw, on cores that would be idle.

A drawing is a function with its arguments bound. Its module should import neither JAX nor, at its
top, Matplotlib: each process then loads only one of the two.
"""

import importlib
import io
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Drawing = Callable[[], "Figure"]

MOST_PAINTERS = min(os.cpu_count() or 1, 4)
LONG_QUEUE = 8  # drawings, which take about as long as starting another painter

_painters: list["_Painter"] = []


def png_of(plot: "Figure | Drawing") -> bytes:
    """In the user's style, or if that cannot be drawn, as LaTeX may not be, in Matplotlib's own."""
    matplotlib = _matplotlib()
    try:
        return _rendered(plot() if callable(plot) else plot)
    except Exception:  # of many kinds, and the second try raises any that is not the style's
        with matplotlib.rc_context():
            matplotlib.rcdefaults()
            figure = plot() if callable(plot) else plot
            for text in figure.findobj(matplotlib.text.Text):
                text.set_usetex(False)
            return _rendered(figure)


def _matplotlib() -> Any:
    """Its import fails on a backend that it does not know, and a PNG needs none."""
    ignore_backend()
    importlib.import_module("matplotlib.text")
    return sys.modules["matplotlib"]


def ignore_backend() -> None:
    """A notebook hands its own on to the commands that it starts, whose Python may lack it."""
    if "matplotlib" not in sys.modules and "IPython" not in sys.modules:
        os.environ.pop("MPLBACKEND", None)


def _rendered(figure: "Figure") -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # names in other scripts
        figure.set_dpi(120)
        if layout := figure.get_layout_engine():  # `savefig` would lay it out, and draw it, twice
            layout.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(file, format="png", dpi=120, backend="agg")
    return file.getvalue()


def start() -> None:
    """A program that has loaded Matplotlib has nothing to gain, and may have set a style."""
    ignore_backend()
    if "matplotlib" not in sys.modules and not _painters:
        _hire()


def begin(plot: "Figure | Drawing") -> Callable[[], bytes]:
    """What it returns gives the PNG. If no other process can draw it, this one does."""
    if not callable(plot):
        drawn = Future[bytes]()  # now, as its owner may go on to change it
        try:
            drawn.set_result(png_of(plot))
        except Exception as error:
            drawn.set_exception(error)
        return drawn.result
    if 0 < len(_painters) < MOST_PAINTERS and _freest().queue >= LONG_QUEUE:
        _hire()
    painted = _freest().submit(plot) if _painters else None

    def png() -> bytes:
        return painted.result() if painted and not painted.exception() else png_of(plot)

    return png


def _hire() -> None:
    with suppress(OSError):  # short of memory or of handles
        _painters.append(_Painter())


def _freest() -> "_Painter":
    return min(_painters, key=lambda painter: painter.queue)


class _Painter:
    def __init__(self) -> None:
        self._asked: list[Future[bytes]] = []
        self._thread = ThreadPoolExecutor(1)
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,  # it ends when this closes, so never outlives us
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # out of Ctrl-C's reach: an interrupted run has plots too
        )

    @property
    def queue(self) -> int:
        self._asked = [future for future in self._asked if not future.done()]
        return len(self._asked)

    def submit(self, drawing: Drawing) -> Future[bytes]:
        self._asked.append(future := self._thread.submit(self._ask, drawing))
        return future

    def _ask(self, drawing: Drawing) -> bytes:
        self._process.stdin.write(pickle.dumps(drawing))
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


def _serve() -> None:
    requests, replies, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    png_of(_blank)  # loads the fonts and the PNG writer, while nobody waits
    with suppress(EOFError):
        while drawing := pickle.load(requests):
            pickle.dump(png_of(drawing), replies)
            replies.flush()


def _blank() -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1, 1))
    figure.add_subplot()
    return figure


if __name__ == "__main__":
    _serve()
