"""A state that is sharded over devices and processes keeps its sharding."""

import json
import os
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest

from forking import Forked
from hotloop.run import restore
from hotloop.run.checkpointing.checkpoints import Checkpoints
from processes import PATIENCE_S, free_port

PROGRAM = """
import json, sys
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from hotloop.loop import Loop
from hotloop.run import Recorder, restore
from hotloop.run.checkpointing import array_store

folder, steps, options, cluster = json.loads(sys.argv[1])
if cluster:
    jax.distributed.initialize(**cluster, cluster_detection_method="deactivate")
mesh = Mesh(np.array(jax.devices()), ("model",))
array_store._LEAST_PIECE, written, blocks = 64, [], array_store._blocks

def counted(shards, shape):
    written.extend(shard.size for _, shard in shards if shard.ndim == 2)
    return blocks(shards, shape)

array_store._blocks = counted

def placed(array, *axes):
    sharding = NamedSharding(mesh, P(*axes))
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

def new():
    w = np.arange(96, dtype="f4").reshape(8, 12)
    keys = jax.random.wrap_key_data(placed(np.ones((4, 2), "u4"), "model"))
    return {"rows": placed(w, "model"), "columns": placed(w, None, "model"), "keys": keys, "n": 0}

def step(state, data, key):
    state = state | {name: state[name] + 1 for name in ("rows", "columns", "n")}
    return state, {"miss": abs(state["n"] - 2) + 0 * state["rows"].sum()}

def require_as_made(state):
    for name in ("rows", "columns", "keys"):
        assert state[name].sharding.is_equivalent_to(new()[name].sharding, state[name].ndim), name

loop = Loop(step, donate=options.pop("donate", False))
with Recorder(folder, steps, objective="miss", save_seconds=0, **options) as run:
    state, start = run.restore(new())
    require_as_made(state)
    with run.watching(loop):
        for chunk in loop.run(state, None, jax.random.key(0), steps=steps, every=2, start=start):
            run.log(chunk)
            run.save_if_due()
    require_as_made(run.best.state)
    run.finish({})
require_as_made(restore(folder, new()))
print(json.dumps({"start": start, "largest": max(written), "written": sum(written)}))
"""
FIRST = np.arange(96).reshape(8, 12)


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTS_DRAW_NOTHING", "1")
    (program := tmp_path / "program.py").write_text(PROGRAM)

    def run(name, steps, processes=1, devices=4, **options):
        """What each process says last."""
        address, env = (
            f"127.0.0.1:{free_port()}",
            os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with ExitStack() as stack:
            started = []
            for number in range(processes):
                cluster = {"num_processes": processes, "process_id": number}
                cluster |= {"coordinator_address": address, "coordinator_bind_address": address}
                settings = [str(tmp_path / name), steps, options, processes > 1 and cluster]
                started.append(
                    stack.enter_context(Forked([program, json.dumps(settings)], env, **pipes))
                )
                stack.callback(started[-1].kill)
            printed = [process.communicate(timeout=PATIENCE_S) for process in started]
        assert [process.returncode for process in started] == [0] * processes, printed
        return [json.loads(output.splitlines()[-1]) for output, _ in printed]

    return run


def assert_holds(folder, steps, **options):
    for name in ("rows", "columns"):
        np.testing.assert_array_equal(restore(folder, part=name, **options), FIRST + steps)


def test_a_resume_and_init_keep_it_on_any_number_of_devices(train, tmp_path):
    train("a", 4, donate=True)
    assert train("a", 6, devices=2, resume=True)[0]["start"] == 4
    train("b", 2, init=str(tmp_path / "a"))
    assert_holds(tmp_path / "a", 2, step="best")
    assert_holds(tmp_path / "b", 8)


@pytest.mark.slow
def test_each_process_saves_and_loads_only_its_own_shards(train, tmp_path):
    first, second = train("a", 4, processes=2, devices=2)
    assert first["largest"] == second["largest"] == FIRST.size / 4
    assert first["written"] == second["written"]
    assert_holds(tmp_path / "a", 4)

    train("a", 6, devices=1, resume=True)
    (tmp_path / "a/checkpoints/6/about.json").write_text("{}")
    resumed = train("a", 8, processes=2, devices=1, resume=True, donate=True)
    assert [each["start"] for each in resumed] == [4, 4]
    assert Checkpoints(tmp_path / "a").steps()[0] == 8
    train("b", 2, processes=2, devices=2, init=str(tmp_path / "a"))
    assert_holds(tmp_path / "b", 10)
