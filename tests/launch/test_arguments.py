import jax
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from hotloop.files import atomic_write
from hotloop.launch.command_line.arguments import from_agent, from_wandb_agent, quoted_if_needed
from hotloop.launch.device import can_use_cache, warn_if_gpu_is_unused


@pytest.mark.parametrize(
    "value",
    [
        "~/data",
        "train[:10%]",
        "train[:5]+test",
        "données",
        "a (1)",
        "a=b",
        "it's",
        "C:\\é\\",
        "a#b",
    ],
)
def test_awkward_values_reach_the_config_as_typed(value):
    (override,) = OverridesParser.create().parse_overrides([quoted_if_needed(f"data.path={value}")])
    assert override.value() == value


@pytest.mark.parametrize(
    "argument", ["lr=1,2", "lr=range(3)", "a=[1,2]", "~a", "--cfg=job", "a='é'"]
)
def test_hydras_own_grammar_is_left_alone(argument):
    assert quoted_if_needed(argument) == argument


@pytest.mark.parametrize(
    ("nvidia_smi", "backend", "warns"),
    [
        ("echo 'GPU 0: NVIDIA A100 (UUID: GPU-1)'", "cpu", True),
        ("echo 'GPU 0: NVIDIA A100 (UUID: GPU-1)'", "gpu", False),
        ("echo 'No devices were found'; exit 6", "cpu", False),
        (None, "cpu", False),
    ],
)
def test_an_unused_gpu_is_warned_of(tmp_path, monkeypatch, caplog, nvidia_smi, backend, warns):
    if nvidia_smi:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    warn_if_gpu_is_unused()
    assert ("NVIDIA GPU, but JAX is running on the CPU" in caplog.text) == warns


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "result.json"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half of the n")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("result.json", "old")
    ]


plain = st.none() | st.booleans() | st.integers() | st.text("ab ,='é", min_size=1)


@given(st.lists(st.recursive(plain, st.lists, max_leaves=4), max_size=3))
def test_a_list_from_a_wandb_agent_reaches_the_config_as_it_was(value):
    (override,) = OverridesParser.create().parse_overrides(list(from_wandb_agent(f"a={value}")))
    assert override.value() == value


@pytest.mark.parametrize(
    ("backend", "processes", "cached"), [("gpu", 1, True), ("cpu", 2, True), ("gpu", 2, False)]
)
def test_only_a_cluster_of_gpus_goes_without_the_cache(monkeypatch, backend, processes, cached):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "process_count", lambda: processes)
    assert can_use_cache() == cached


def test_a_logged_config_leaves_it_to_the_command_line_how_the_run_is_launched():
    logged = ["recipe=flow", "search=flow", "resume=None", "logger._target_=a.B", "input=None"]
    assert from_agent(["resume=auto", *logged]) == ["resume=auto", logged[3], "input=null"]
