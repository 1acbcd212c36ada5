"""Four virtual CPU devices, and two processes on loopback, against one device."""

import random
import signal
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from collectives import traffic
from harness import in_new_process
from hotloop.run.checkpointing.checkpoints import Checkpoints
from processes import PATIENCE_S, PIPES, completed, free_port, started, wait_for
from support import (
    assert_close,
    final_state,
    read_metrics,
    read_result,
    recipe_file,
    slow,
    write_photos,
)

RESNET = recipe_file("resnet")
SMALL = "model=resnet8", "model.width=4", "batch_size=16", "augment.flip=true", "lr=0.02"
MLP = "model.dropout=0.2", "optimizer=sgd", "schedule=constant", "every=10"


def devices(count):
    return {"JAX_NUM_CPU_DEVICES": str(count)}


def assert_agree(folder, reference):
    assert_close(final_state(folder), final_state(reference), 1e-4)
    assert_close(read_metrics(folder), read_metrics(reference), 1e-4)
    ours, theirs = (read_result(each)["result"] for each in (folder, reference))
    assert ours.pop("classes") == theirs.pop("classes")
    if theirs.pop("convolution", None):
        assert ours.pop("convolution") == "portable"
    assert_close(ours, theirs, 1e-4)


@pytest.mark.parametrize(
    "loop", ["loop=scan", "loop=jit", slow("loop=manual"), slow("loop.whole=true")]
)
def test_four_devices_train_as_one_in_every_loop(stored, tmp_path, loop):
    completed(tmp_path, *MLP, "steps=15", loop, "devices=all", env=devices(4))
    assert read_result(tmp_path)["devices"] == 4
    assert_agree(tmp_path, stored(*MLP, "steps=15"))
    if loop == "loop=scan":
        assert read_result(tmp_path)["timing"]["compilations"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("more", ["loop=scan", "accumulate=2 loop=jit"])
def test_the_resnet_takes_all_devices_and_batchnorm_sees_the_whole_batch(command, tmp_path, more):
    work = *SMALL, "steps=6", "every=3", *more.split()
    completed(tmp_path, *work, recipe=RESNET, env=devices(4))
    assert read_result(tmp_path)["devices"] == 4
    assert any("batch_stats" in name for name in final_state(tmp_path))
    assert_agree(tmp_path, command(*work, recipe=RESNET))


@pytest.mark.slow
def test_a_step_sends_only_gradients_statistics_and_metrics():
    sent = in_new_process(traffic, 4, *SMALL, "augment.cutout=2")
    assert {each.kind for each in sent.collectives} == {"all-reduce"}
    numbers = sum(sum(each.sizes) for each in sent.collectives)
    # BatchNorm sums twice a channel going forward, and as often going back.
    assert sent.parameters + sent.statistics <= numbers <= sent.parameters + 2 * sent.statistics + 8


@pytest.mark.slow
def test_a_checkpoint_resumes_on_another_number_of_devices(command, tmp_path):
    folder = command(*MLP, "steps=10")
    completed(folder, f"resume={folder}", "steps=20", "devices=2", env=devices(4))
    assert read_result(folder)["devices"] == 2
    command(f"resume={folder}", "steps=30", folder=folder)
    assert_agree(folder, command(*MLP, "steps=30"))


@pytest.mark.parametrize("method", ["map", "vmap"])
@pytest.mark.slow
def test_a_sweep_spreads_its_members(stored, tmp_path, method):
    lists = "sweep.seeds=5", "sweep.optimizer.momentum=[0,0.6,0.7,0.8,0.9]", "sweep.grid=false"
    completed(tmp_path, *MLP, "steps=15", *lists, f"sweep.method={method}", env=devices(4))
    assert read_result(tmp_path / "4")["devices"] == 4
    assert_agree(tmp_path / "4", stored(*MLP, "steps=15", "seed=4"))


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("resnet", "batch_size=30", "batch_size=30 does not divide among 4 devices"),
        ("resnet", "batch_size=12 accumulate=2", "parts of 6, which do not divide among 4"),
        ("resnet", "devices=5", "devices=5, but JAX finds 4"),
        ("flow", "devices=2", "trains on one device"),
        ("resnet", "cluster=slurm", "must be started by srun"),
    ],
)
def test_what_cannot_be_shared_is_refused(tmp_path, name, overrides, message):
    options = {"recipe": recipe_file(name), "env": devices(4), "status": 1}
    assert message in completed(tmp_path, *overrides.split(), **options)


@contextmanager
def two_processes(folder, *overrides, slurm=False, each=1, **options):
    common = *overrides, f"cluster.coordinator=127.0.0.1:{free_port()}", "cluster.timeout=60"
    with ExitStack() as stack:
        processes = []
        for number in "01":
            env, how = devices(each), ["cluster=manual", "cluster.processes=2"]
            how.append(f"cluster.process={number}")
            if slurm:
                how = ["cluster=slurm"]
                env |= {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost"}
                env |= {"SLURM_NTASKS": "2", "SLURM_PROCID": number, "SLURM_LOCALID": "0"}
            process = started(folder, *how, *common, env=env, **options, **PIPES)
            processes.append(stack.enter_context(process))
        yield processes


def ended(processes):
    """Their exit statuses, standard outputs, and standard errors."""
    outputs, errors = zip(
        *(each.communicate(timeout=PATIENCE_S) for each in processes), strict=True
    )
    assert "Traceback" not in "".join(errors), "".join(errors)
    return [each.returncode for each in processes], outputs, errors


@pytest.fixture
def photos(tmp_path):
    return "data=folder", f"data.path={write_photos(tmp_path / 'photos', 90)}"


@pytest.mark.slow
def test_two_processes_train_a_resnet_as_one_and_only_the_first_logs(command, tmp_path, photos):
    work, folder = (*SMALL, *photos, "steps=6", "every=3"), tmp_path / "two"
    with two_processes(folder, *work, recipe=RESNET, each=2) as processes:
        statuses, (first, second), errors = ended(processes)
    assert statuses == [0, 0], errors
    assert "valid_loss" in first and "valid_loss" not in second
    assert read_result(folder)["devices"] == 4
    assert_agree(folder, command(*work, recipe=RESNET))


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["loop=jit", "loop=manual", "loop.whole=true"])
def test_two_processes_under_slurm_continue_a_checkpoint(stored, loop):
    folder = stored(*MLP, "steps=10")
    with two_processes(folder, f"resume={folder}", "steps=25", loop, slurm=True) as processes:
        statuses, _, errors = ended(processes)
    assert statuses == [0, 0], errors
    assert read_result(folder)["devices"] == 2
    assert_agree(folder, stored(*MLP, "steps=25"))


@pytest.mark.slow
def test_two_processes_leave_out_what_init_was_trained_on(command, tmp_path, photos):
    work = *MLP, *photos, "steps=4", "batch_size=8"
    work = *work, f"init={command(*work, 'data.split=count')}", "data.valid=0.4"
    with two_processes(folder := tmp_path / "two", *work) as processes:
        statuses, _, errors = ended(processes)
    assert statuses == [0, 0], errors
    two, one = read_result(folder)["result"], read_result(command(*work))["result"]
    assert two["test_left_out"] == one["test_left_out"] > 0
    assert two["valid_loss"] == pytest.approx(one["valid_loss"], rel=1e-3)


@pytest.mark.parametrize("loop", ["loop=scan", "loop=jit"])
@pytest.mark.slow
def test_a_signal_to_one_process_stops_both_at_one_step(tmp_path, loop):
    with two_processes(tmp_path, *MLP, "steps=100000000", loop) as processes:
        assert any("valid_loss" in line for line in processes[0].stdout)
        processes[1].send_signal(signal.SIGTERM)
        statuses, _, errors = ended(processes)
    assert statuses == [143, 143], errors
    assert Checkpoints(tmp_path).steps()[0] == read_result(tmp_path)["steps"]


@pytest.mark.parametrize("dead", [0, 1])
@pytest.mark.slow
def test_a_dead_peer_ends_the_other_and_the_checkpoint_survives(command, tmp_path, dead):
    endless = *MLP, "steps=100000000", "checkpoint.seconds=0", "logger=none"
    with two_processes(tmp_path, *endless) as processes:
        wait_for(Checkpoints(tmp_path).steps, *processes)
        processes[dead].kill()
        statuses, _, errors = ended(processes)
    assert statuses[1 - dead] != 0
    # When the coordinator goes, JAX's own message may come first.
    assert "a peer has died" in errors[1 - dead] or (dead == 0 and "task died" in errors[1])
    steps = Checkpoints(tmp_path).steps()[0] + 10
    command(f"resume={tmp_path}", f"steps={steps}", folder=tmp_path)
    assert [row["step"] for row in read_metrics(tmp_path)] == list(range(10, steps + 1, 10))


@pytest.mark.slow
def test_a_loader_that_fails_in_one_process_ends_both(tmp_path, photos):
    folder = tmp_path / "run"
    with two_processes(folder, *MLP, *photos, "steps=100000000", "batch_size=8") as processes:
        assert any("valid_loss" in line for line in processes[0].stdout)
        for file in random.Random(0).sample(sorted(tmp_path.glob("photos/*/*.png")), 5):
            file.write_bytes(b"spoiled")
        statuses, _, errors = ended(processes)
    assert 0 not in statuses
    assert ".png is corrupt" in "".join(errors)
    assert all(np.isfinite(x).all() for x in final_state(folder).values())


@pytest.mark.slow
def test_both_processes_report_a_divergence(tmp_path):
    with two_processes(tmp_path, *MLP, "lr=1e30") as processes:
        statuses, _, errors = ended(processes)
    assert statuses == [1, 1]
    assert all("not finite at step 1" in each for each in errors)
