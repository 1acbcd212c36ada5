import importlib.util

import pytest

from hotloop.inputs import InputError
from hotloop.measure import diagnose
from hotloop.measure.gpu.counts import Counts, count
from hotloop.measure.gpu.thunks import Thunk
from hotloop.tools.plan.command import main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("resnot", "neither a file nor one of flow, image_classif"),
        ("mbar --gpu h1000", "choose from h100, a100"),
        ("mbar --modes manual", "one or more of jit,scan,graph"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(arguments, message, capsys, tmp_path):
    with pytest.raises(SystemExit) as ending:
        main([*arguments.split(), "--out", str(tmp_path / "out")])
    assert message in capsys.readouterr().err + str(ending.value.code)
    assert not (tmp_path / "out").exists()


def test_without_the_plugin_its_extra_is_named(monkeypatch, tmp_path):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if "cuda" in n else find(n))
    with pytest.raises(SystemExit, match=r"pip install -e '\.\[plan\]'"):
        main(["mbar", "--out", str(tmp_path)])
    with pytest.raises(InputError, match="the `plan` extra"):
        diagnose(lambda w, x: w + x, 0.0, 1.0, gpu="h100")


def test_the_host_repeats_a_loop_unless_a_graph_holds_it():
    def graph(*thunks):
        return Thunk("CommandBuffer", parts=[list(thunks)])

    def loop(trips, *body):
        return Thunk("While", trips=trips, parts=[[kernel], list(body)])

    kernel, convolution = Thunk("Kernel"), Thunk("Convolution")
    body = graph(kernel, kernel), convolution
    assert count([loop(10, *body)]) == Counts(launches=20, kernels=30, syncs=0)
    assert count([graph(loop(10, kernel, convolution))]) == Counts(1, 20, 0)
    assert count([loop(None, *body)]) == Counts(3, 4, 1, exact=False)
