import gzip
import re
from functools import partial

import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

from hotloop import reading
from hotloop.inputs import InputError
from hotloop.launch.recipes import names_in
from hotloop.run.model_file import load_model
from hotloop.tools import sample as sampling
from processes import completed
from support import (
    ROOT,
    assert_close,
    assert_same_run,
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


def model_of(folder, cfg):
    return load_model(jax.eval_shape(lambda: NAMES["Transformer"](cfg, nnx.Rngs(0))), folder)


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
    text = np.frombuffer(NAMES["tales"](), np.uint8)
    valid = text[-((len(text) // 10 - 1) // 8 * 8 + 1) :]
    logits = jax.jit(lambda model, x: model(x))(
        model_of(trained, configure()), valid[:-1].reshape(-1, 8)
    )
    expected = (
        -np.asarray(jax.nn.log_softmax(logits))
        .reshape(-1, 256)[np.arange(len(valid) - 1), valid[1:]]
        .mean()
    )
    result = read_result(trained)["result"]
    assert_close([result["valid_loss"], result["bits_per_byte"]], [expected, expected / np.log(2)])
    assert result["parameters"] == (256 + 8) * 8 + 12 * 8 * 8 + 3 * 8


def test_a_finished_run_writes_its_last_sample_again(trained, sample):
    noted = (trained / "media/sample/00000008.txt").read_bytes().decode()
    assert sampling.sample(trained, RECIPE, {}) == noted
    assert sample(trained / "best", "--prompt", "né", "--length", 0) == "né"


@pytest.mark.parametrize("prompt", ["", slow("longer than the context")])
def test_greedy_writing_sees_the_latest_bytes_and_no_later_ones(trained, prompt):
    cfg = configure("temperature=0", f"prompt='{prompt}'")
    model, text = model_of(trained, cfg), list(f"\n{prompt}".encode())
    forward = jax.jit(lambda tokens: model(tokens))
    for _ in range(20):
        window = text[-8:]
        tokens = np.array([window + [255] * (8 - len(window))])
        text.append(int(forward(tokens)[0, len(window) - 1].argmax()))
    assert NAMES["generate"](model, cfg) == bytes(text[1:]).decode(errors="replace")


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
    ],
)
def test_each_option_changes_the_training(trained, option):
    cfg = configure(option)
    task = NAMES["build"](cfg)
    *_, last = task.loop.run(*task.start(cfg), steps=8, every=4)
    assert np.isfinite(last.report["valid_loss"])
    assert last.report["valid_loss"] != pytest.approx(read_metrics(trained)[-1]["valid_loss"])


@pytest.mark.slow
def test_the_pytorch_rival_is_the_same_model(trained):
    torch = pytest.importorskip("torch")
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
        (gzip.compress(b"text" * 99), "is a binary file"),
        (bytes(999), "is a binary file"),
        ("日本語、 ".encode("shift_jis") * 99, "is not all in UTF-8"),
    ],
    ids=range(6),
)
def test_a_bad_text_is_named(tmp_path, content, message):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(InputError, match=message):
        NAMES["build"](configure(f"input={tmp_path / 'text'}"))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(InputError, match="over the limit of 1 GiB"):
        reading.read_utf8(str(tmp_path / "huge"))


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_text_is_the_same_however_it_was_saved(tmp_path_factory, text, encoding, newline):
    file = tmp_path_factory.mktemp("texts") / "text"
    file.write_text(text, encoding, newline=newline)
    assert reading.read_utf8(str(file)) == text.encode()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("input=nowhere", "there is no file nowhere"),
        ("input=.", "is not a file"),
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
