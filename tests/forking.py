"""Python programs as children of a warm process, which spares each its seconds of imports."""

import atexit
import multiprocessing
import os
import runpy
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from subprocess import PIPE
from unittest import mock

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["hotloop.launch", "hotloop.vision.classification", "optax", "orbax.checkpoint", "wandb"]
)
_DRAWING = (
    "hotloop.plots.painter.start",
    "hotloop.run.reporting.plots.Plots.begin",
    "hotloop.sweep.ranking.plot_ranking",
    "hotloop.sweep.ranking.save_figure",
    "hotloop.vision.results.plot_confusion",
)


def patches_against_drawing(*more):
    return [mock.patch(name, lambda *_: {}) for name in (*_DRAWING, *more)]


class Forked:
    """As much of `subprocess.Popen` as the tests need."""

    def __init__(self, arguments, env, stdout=None, stderr=None, start_new_session=False):
        self.stdout = self.stderr = None
        ends = []
        for name, number, wanted in (("stdout", 1, stdout), ("stderr", 2, stderr)):
            if wanted == PIPE:
                ours, theirs = os.pipe()
                setattr(self, name, os.fdopen(ours))
            else:
                theirs = os.dup(wanted or number)
            ends.append(Connection(theirs))  # which multiprocessing can hand to a child
        place = list(map(str, arguments)), dict(env), os.getcwd()  # noqa: PTH109
        self._process = _CONTEXT.Process(target=_run, args=(*place, ends, start_new_session))
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill
        self.terminate = self._process.terminate
        for end in ends:
            end.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.join()
        for stream in filter(None, (self.stdout, self.stderr)):
            stream.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def communicate(self, timeout):
        with ThreadPoolExecutor() as pool:
            texts = [stream and pool.submit(stream.read) for stream in (self.stdout, self.stderr)]
            self._process.join(timeout)
            if self.returncode is None:
                self.kill()
                raise TimeoutError
        return tuple(text and text.result() for text in texts)


def _run(arguments, env, folder, ends, new_session):
    import jax

    if new_session:
        os.setsid()
    for number, end in enumerate(ends, start=1):
        os.dup2(end.fileno(), number)
        end.close()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # JAX has read the environment already.
    jax.config.update("jax_num_cpu_devices", int(env.get("JAX_NUM_CPU_DEVICES", 1)))
    jax.config.update("jax_disable_most_optimizations", "JAX_DISABLE_MOST_OPTIMIZATIONS" in env)
    if "TESTS_DRAW_NOTHING" in env:
        for patch in patches_against_drawing():
            patch.start()
    sys.argv = arguments
    try:
        runpy.run_path(arguments[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # by which jax.distributed takes leave of its peers
