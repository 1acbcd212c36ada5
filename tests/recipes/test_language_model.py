import gzip
import re
import shutil
from contextlib import ExitStack
from functools import partial

import jax
import numpy as np
import pytest
from flax import nnx

from hotloop.inputs import InputError
from hotloop.launch.recipes import names_in
from hotloop.run.model_file import load_model
from hotloop.text import sampling as writing
from hotloop.text.tales import tales
from hotloop.tools.text import sample as sampling
from processes import PIPES, completed, free_port, started
from support import (
    FIXTURES,
    ROOT,
    assert_close,
    assert_same_run,
    babble,
    final_state,
    read_metrics,
    read_result,
    recipe_file,
    slow,
)

RECIPE = recipe_file("language_model")
SHORT = "steps=8", "every=4", "layers=1", "width=8", "context=8", "sample_length=20"
NAMES = names_in(RECIPE)
configure = partial(NAMES["main"].configure, *SHORT)


@pytest.fixture
def train(command):
    return partial(command, *SHORT, recipe=RECIPE)


@pytest.fixture
def trained(stored):
    return stored(*SHORT, recipe=RECIPE)


@pytest.fixture
def sample(capsys):
    def printed(*arguments):
        capsys.readouterr()
        sampling.main(list(map(str, arguments)))
        return capsys.readouterr().out.removesuffix("\n")

    return printed


def shapes_of(cfg):
    return jax.eval_shape(lambda: NAMES["Transformer"](cfg, nnx.Rngs(0)))


def model_of(folder, cfg):
    return load_model(shapes_of(cfg), folder)


@pytest.mark.slow
@pytest.mark.plots
@pytest.mark.optimized
def test_the_default_run_learns_to_recall_who_began_a_line(command, sample, capsys):
    folder = command(recipe=RECIPE)
    assert capsys.readouterr().out.count("sample: A ") == 4
    assert (folder / "curves.png").exists()
    names = re.findall(r"A (\w+) \w+ a \w+\. Good (\w+)!", sample(folder, "--length", 3000))
    assert len(names) > 100
    assert np.mean([first == last for first, last in names]) > 0.9  # by chance, an eighth


def test_the_validation_loss_is_the_saved_models_on_each_held_out_byte(trained):
    text = np.frombuffer(tales().encode(), np.uint8)
    valid = text[-(len(text) // 10) :]
    inputs = np.resize(valid, (len(valid) // 8 + 1, 8))
    logits = jax.jit(lambda model, x: model(x))(model_of(trained, configure()), inputs)
    expected = (
        -np.asarray(jax.nn.log_softmax(logits))
        .reshape(-1, 256)[np.arange(len(valid) - 1), valid[1:]]
        .mean()
    )
    result = read_result(trained)["result"]
    assert_close([result["valid_loss"], result["bits_per_byte"]], [expected, expected / np.log(2)])
    assert result["parameters"] == 256 * 8 + 13 * 8 * 8 + 3 * 8
    (*_, last) = read_metrics(trained, without=())
    assert min(last[name] for name in ("grad_norm", "lr", "tokens_per_s")) > 0


def test_a_finished_run_writes_its_last_sample_again(trained, sample):
    noted = (trained / "media/sample/00000008.txt").read_bytes().decode()
    assert sampling.sample(trained, RECIPE, {}) == noted
    assert sample(trained / "best", "--prompt", "né", "--length", 0) == "né"


@pytest.mark.parametrize(
    ("prompt", "more"),
    [
        ("", "slide=3 ngrams=3 kv_heads=1"),
        slow("longer than the context", "positions=learned"),
        slow("A", "context=30"),
    ],
)
def test_the_cache_writes_what_whole_windows_would(prompt, more):
    cfg = configure("temperature=0", f"prompt='{prompt}'", "tied=false", *more.split())
    generator, shapes = np.random.default_rng(0), shapes_of(cfg)
    model = jax.tree.map(lambda x: generator.normal(size=x.shape).astype("f4"), shapes)
    forward, text = jax.jit(lambda model, tokens: model(tokens)), list(f"\n{prompt}".encode())
    first = max(len(text) - cfg.context, 0)
    for _ in range(20):
        first += (cfg.slide or 1) * (len(text) - first > cfg.context)
        window = text[first:]
        tokens = np.array([window + [255] * (cfg.context - len(window))])
        text.append(int(forward(model, tokens)[0, len(window) - 1].argmax()))
    assert NAMES["generate"](model, cfg) == bytes(text[1:]).decode(errors="replace")
    assert len(set(text[-20:])) > 2  # or any cache would pass


@pytest.mark.slow
def test_a_long_sample_takes_several_scans_with_new_draws(trained, sample, monkeypatch):
    at_once = sample(trained, "--length", 8, "--temperature", 9)
    monkeypatch.setattr(writing, "MOST_NOISE", 8 * 256)
    in_parts = sample(trained, "--length", 16, "--temperature", 9)
    assert in_parts.startswith(at_once) and not in_parts.endswith(at_once)


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["loop=jit", "loop=manual", "loop.whole=true", "loop.donate=true"])
def test_every_loop_trains_the_same(train, stored, loop):
    scan = stored(*SHORT, "dropout=0.2", recipe=RECIPE)
    assert_close(read_metrics(train("dropout=0.2", loop)), read_metrics(scan), 1e-4)


@pytest.mark.slow
def test_a_resume_is_exact_and_may_change_the_samples(train, trained, command):
    broken = train("checkpoint.seconds=0")
    (broken / "result.json").unlink()
    (broken / "checkpoints/8").rename(broken / "lost")
    assert (broken / "checkpoints/4").exists()
    command(f"resume={broken}", "prompt=Then", recipe=RECIPE, folder=broken)
    assert_same_run(broken, trained)
    assert (broken / "media/sample/00000008.txt").read_bytes().startswith(b"Then")


@pytest.mark.slow
@pytest.mark.parametrize("part", ["", "best"])
def test_init_starts_from_a_runs_weights_on_another_text(train, trained, part):
    folder = train(f"init={trained / part}", f"input={ROOT / 'README.md'}", "lr=1e-9", "seed=1")
    assert_close(*(jax.tree.leaves(model_of(each, configure())) for each in (folder, trained)))


@pytest.mark.slow
def test_a_sweeps_member_is_its_single_run(train, stored):
    sweep = train("sweep.lr=[0.005,0.1]", "sweep.dropout=[0.1,0.2]", "sweep.grid=false")
    single = stored(*SHORT, "dropout=0.2", "lr=0.1", recipe=RECIPE)
    assert_close(read_metrics(sweep / "1"), read_metrics(single), 1e-4)
    assert sampling.sample(sweep / "1", RECIPE, {}) == sampling.sample(single, RECIPE, {})


@pytest.mark.slow
@pytest.mark.parametrize(
    "option",
    [
        "context=9",
        "layers=2",
        "width=10",
        "heads=1",
        "dropout=0.2",
        "batch_size=3",
        "weight_decay=9",
        "kv_heads=1",
        "hidden=5",
        "perceptron=squared_relu",
        "positions=learned",
        "rope_base=2",
        "norm_epsilon=1",
        "tied=false",
        "ngrams=3",
        "optimizer=muon",
        "optimizer._target_=optax.lbfgs weight_decay=0",
        "warmup=0.5",
        "cooldown=0.1",
        "clip=1e-7",
        "precision=bfloat16",
    ],
)
def test_each_option_changes_the_training(trained, option):
    cfg = configure(*option.split())
    task = NAMES["build"](cfg)
    *_, last = task.loop.run(*task.start(cfg), steps=8, every=4)
    assert np.isfinite(last.report["valid_loss"])
    assert last.report["valid_loss"] != pytest.approx(read_metrics(trained)[-1]["valid_loss"])


@pytest.mark.peers
def test_the_pytorch_rival_is_the_same_model(trained):
    import torch

    from peers.language_peers import torch_twin

    model, tokens = model_of(trained, configure()), np.arange(100, 116).reshape(2, 8)
    logits = torch_twin(model, configure(), "cpu")[1](torch.tensor(tokens))
    assert_close(logits.detach().numpy(), jax.device_put(model)(tokens))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf", "is empty"),
        (b"x" * 89, "has 89 bytes; context=8 needs 90"),
        (gzip.compress(bytes(999)), "is a binary file"),
        (bytes(999), "is a binary file"),
        ("日本語、 ".encode("shift_jis") * 99, "is not all in UTF-8"),
    ],
    ids=range(6),
)
def test_a_bad_text_is_named(tmp_path, content, message):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(InputError, match=message):
        NAMES["build"](configure(f"input={tmp_path / 'text'}"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("input=nowhere", "there is no file nowhere"),
        ("input=/dev/null", "is not a file"),
        ("kv_heads=3", "heads=2 must be a multiple of kv_heads=3"),
        ("accumulate=3", "does not divide batch_size=8"),
        ("tokenizer=bpe", "needs its size"),
        ("tokenizer=gpt2", "has no tokenizer.json"),
        ("vocabulary=99", "needs vocabulary=256"),
        ("pretrained=nowhere", "has no config.json"),
        ("heads=3", "width=8 must be a multiple of heads=3"),
        ("context=20000", "needs 200,010"),
    ],
)
def test_bad_settings(train, override, message):
    with pytest.raises(SystemExit, match=message):
        train(override)


def test_sampling_names_what_is_wrong(trained, sample):
    with pytest.raises(SystemExit, match=r"temperature=-1.*should be greater"):
        sample(trained, "--temperature=-1")
    with pytest.raises(SystemExit, match="is not the folder of a run of language_model"):
        sample(ROOT / "tests/fixtures/run_2")
    (trained / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(SystemExit, match="cannot be read"):
        sample(trained)


@pytest.mark.slow
def test_two_devices_train_as_one(trained, tmp_path):
    completed(
        tmp_path / "two", *SHORT, "devices=all", recipe=RECIPE, env={"JAX_NUM_CPU_DEVICES": "2"}
    )
    assert read_result(tmp_path / "two")["devices"] == 2
    assert_close(read_metrics(tmp_path / "two"), read_metrics(trained), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("option", ["accumulate=4", "remat=true", "stream=true"])
def test_what_saves_memory_changes_no_result(train, trained, option):
    assert_close(read_metrics(train(option)), read_metrics(trained), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("option", ["accumulate=8", "remat=true"])
def test_it_does_save_memory(option):
    def scratch_bytes(*more):
        task = NAMES["build"](cfg := configure("layers=6", "context=32", "width=32", *more))
        state, batch = jax.eval_shape(lambda: task.start(cfg).state), np.zeros((8, 33), int)
        step = jax.jit(task.loop.functions.step).lower(state, batch, jax.random.key(0))
        return step.compile().memory_analysis().temp_size_in_bytes

    assert scratch_bytes(option) < 0.6 * scratch_bytes()


@pytest.mark.slow
def test_a_trained_tokenizer_stays_with_its_run(train, command, sample, tmp_path):
    (tmp_path / "one").write_text(babble(9000))
    (tmp_path / "other").write_text(babble(9000, seed=1).upper())
    first = train("input=one", "tokenizer=bpe", "vocabulary=280")
    command(f"resume={first}", "steps=12", folder=first, recipe=RECIPE)
    (tmp_path / "one").unlink()
    assert sample(first / "best", "--prompt", "the fox").startswith("the fox")
    second = train(f"init={first}", "input=other", "context=9")
    assert (second / "tokenizer.json").read_text() == (first / "tokenizer.json").read_text()
    assert read_result(second)["warnings"] == []


@pytest.mark.slow
def test_a_text_with_nothing_to_score_still_trains(train, tmp_path):
    (tmp_path / "text").write_text(99 * "hello world\n")
    record = read_result(train("input=text"))
    assert record["result"]["valid_loss"] is None
    assert "There is no valid_loss" in record["warnings"][0]


@pytest.mark.slow
def test_a_released_run_goes_on_as_it_would_have(command, tmp_path):
    folder = shutil.copytree(FIXTURES / "runs_194bd1c/language_model", tmp_path / "stored")
    command(f"resume={folder}", "steps=16", folder=folder, recipe=RECIPE)
    rows = [[row["loss"], row["valid_loss"]] for row in read_metrics(folder)[2:]]
    assert_close(rows, [[5.445307, 5.450006], [5.435137, 5.434836]])  # as 194bd1c logs them


SHARDED = """
import runpy, jax
from hotloop.run import Recorder
log = Recorder.log

def checking(run, chunk):
    arrays = jax.tree.leaves(chunk.state)
    own = sum(x.addressable_data(0).nbytes for x in arrays) / sum(x.nbytes for x in arrays)
    assert own < 1.01 / jax.device_count(), own
    log(run, chunk)

Recorder.log = checking
runpy.run_path({recipe!r}, run_name="__main__")
"""


@pytest.fixture
def sharded(tmp_path):
    """The recipe, which fails if a device holds more than its share of the state."""
    (file := tmp_path / "sharded.py").write_text(SHARDED.format(recipe=str(RECIPE)))
    return file


@pytest.mark.slow
def test_four_devices_hold_a_quarter_each_match_one_and_resume_on_two(train, sharded, tmp_path):
    work = "optimizer=muon", "cooldown=0", "accumulate=2", "stream=true"
    folder, one = tmp_path / "shared", train(*work, "steps=12")
    four, two = ({"JAX_NUM_CPU_DEVICES": count} for count in "42")
    completed(folder, *SHORT, *work, "sharding=fsdp", recipe=sharded, env=four)
    completed(folder, f"resume={folder}", "steps=12", "devices=2", recipe=sharded, env=two)
    assert_close(read_metrics(folder), read_metrics(one), 1e-4)
    assert_close(final_state(folder), final_state(one), 1e-3)


@pytest.mark.slow
def test_two_processes_share_the_state_and_save_one_model(trained, sharded, sample, tmp_path):
    cluster = (
        "cluster=manual",
        f"cluster.coordinator=127.0.0.1:{free_port()}",
        "cluster.processes=2",
    )
    work = tmp_path / "shared", *SHORT, "sharding=fsdp", *cluster
    with ExitStack() as stack:
        starts = (started(*work, f"cluster.process={n}", recipe=sharded, **PIPES) for n in range(2))
        for process in list(map(stack.enter_context, starts)):
            _, errors = process.communicate(timeout=300)
            assert process.returncode == 0, errors
    assert_close(read_metrics(tmp_path / "shared"), read_metrics(trained), 1e-4)
    assert sample(tmp_path / "shared/best") == sample(trained)
