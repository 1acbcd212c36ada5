import os
import subprocess
import sys

import pytest

from processes import has_ended
from support import RECIPE, recipe_file

PROGRAM = f"""
import psutil, runpy, sys
from hotloop.plots import painter

painter.start()
(child,) = psutil.Process().children()
if sys.argv.pop() == "killed":
    child.kill()
runpy.run_path({str(RECIPE)!r}, run_name="__main__")
print(child.pid, "matplotlib" in sys.modules)
"""


@pytest.mark.slow
def test_another_process_draws_the_same_plots_or_else_this_one_does(tmp_path):
    for fate, loads_matplotlib in (("alive", "False"), ("killed", "True")):
        arguments = [sys.executable, "-c", PROGRAM, "steps=2", f"hydra.run.dir={fate}", fate]
        done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
        pid, loaded = done.stdout.split()[-2:]
        assert loaded == loads_matplotlib and has_ended(int(pid))
        assert "Traceback" not in done.stderr and "Exception" not in done.stderr
    for name in ("curves.png", "confusion.png"):
        assert (tmp_path / "alive" / name).read_bytes() == (tmp_path / "killed" / name).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "overrides", "plots"),
    [
        ("mbar", [], 4),
        ("flow", ["steps=2", "ensemble=1"], 2),
        ("image_classif", ["steps=2", "sweep.seeds=12"], 25),
    ],
)
def test_every_plot_of_a_run_is_drawn_elsewhere(tmp_path, name, overrides, plots):
    program = f"""
import runpy
from hotloop.plots import painter
drawn, png_of = [], painter.png_of
painter.png_of = lambda figure: drawn.append(figure) or png_of(figure)
runpy.run_path({str(recipe_file(name))!r}, run_name="__main__")
assert not drawn
"""
    arguments = [sys.executable, "-c", program, "hydra.run.dir=run", *overrides]
    subprocess.run(arguments, cwd=tmp_path, check=True)
    found = list(tmp_path.rglob("*.png"))
    assert len(found) == plots
    assert len({path.read_bytes() for path in found}) > plots / 2


def test_the_collector_is_spared_only_during_a_scripts_imports():
    program = """
import gc
usual = gc.get_threshold()
import hotloop.startup
assert gc.get_threshold() > usual
from hotloop.terminal import one_message
with one_message():
    assert gc.get_threshold() == usual
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("backend", ["module://no_such_module", "no_such_backend"])
def test_the_users_settings_stop_no_plot(tmp_path, backend):
    (tmp_path / "matplotlibrc").write_text("text.usetex: True")
    program = """
from functools import partial
from pathlib import Path
from hotloop import files
from hotloop.plots import curves
drawing = partial(curves.plot_curves, [{"step": 1, "valid_loss": 1}])
files.save_figure(drawing, Path("drawing.png"))
files.save_figure(drawing(), Path("figure.png"))
"""
    env = os.environ | {"MPLBACKEND": backend, "PATH": ""}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, check=True)
    assert sorted(path.stem for path in tmp_path.glob("*.png")) == ["drawing", "figure"]
