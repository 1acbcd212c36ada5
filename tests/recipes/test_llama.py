"""Pretrained weights in, and exported ones out. The tests marked `peers` ask `transformers`."""

import json

import huggingface_hub
import jax
import numpy as np
import pytest
import yaml
from flax import nnx
from safetensors.numpy import load_file, save_file

from hotloop.inputs import InputError
from hotloop.launch.recipes import names_in
from hotloop.text import load_pretrained
from hotloop.tools.text.trained import load
from support import FIXTURES, assert_close, babble, read_result, recipe_file

RECIPE = recipe_file("language_model")
NAMES = names_in(RECIPE)
SMALL = "steps=20", "every=20", "width=16", "heads=4", "kv_heads=2", "lr=0.03", "sample_length=0"
SMOL = "HuggingFaceTB/SmolLM2-135M"
BPE = "tokenizer=bpe", "vocabulary=280"
TOKENS = np.arange(100, 124).reshape(2, 12)


@pytest.fixture
def exported(stored, tool):
    def folder(*more):
        tool("export", run := stored(*SMALL, *more, recipe=RECIPE))
        return run / "export"

    return folder


def logits_of(model, tokens=TOKENS):
    return np.asarray(jax.jit(lambda model: model(tokens))(model))


def pretrained(source):
    cfg = NAMES["main"].configure(f"pretrained={source}")
    shapes = jax.eval_shape(lambda: NAMES["Transformer"](cfg, nnx.Rngs(0)))
    return load_pretrained(shapes, str(source)), cfg


def test_an_export_comes_back_as_pretrained_also_in_shards(exported):
    folder = exported(*BPE)
    model, cfg = pretrained(folder)
    assert (cfg.kv_heads, cfg.lr, cfg.context, cfg.vocabulary) == (2, 1e-4, 32, 280)
    original = jax.tree.leaves(load(folder.parent, RECIPE, {}).model)
    np.testing.assert_equal(jax.tree.leaves(model), original)

    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = {name: f"part{len(name) % 2}.safetensors" for name in tensors}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    for file in set(files.values()):
        save_file({k: x for k, x in tensors.items() if files[k] == file}, folder / file)
    np.testing.assert_equal(jax.tree.leaves(pretrained(folder)[0]), original)


@pytest.mark.slow
def test_fine_tuning_begins_where_the_weights_were_and_then_needs_them_no_more(
    exported, command, tool
):
    folder = exported(*BPE)
    tuned = command(f"pretrained={folder}", "steps=1", "lr=1e-9", recipe=RECIPE)
    loss = read_result(folder.parent)["result"]["valid_loss"]
    assert read_result(tuned)["result"]["valid_loss"] == pytest.approx(loss, rel=1e-5)
    folder.rename(folder.with_name("gone"))
    assert tool("sample", tuned, "--prompt", "A fox", "--top-k", 3).startswith("A fox")
    again = command(f"init={tuned}", "steps=1", "lr=1e-9", recipe=RECIPE)
    assert read_result(again)["result"]["valid_loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "the architecture gpt2"),
        ({"attention_bias": True}, "attention_bias=True"),
        ({"head_dim": 8}, "head_dim=8"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "scaled as in llama3"),
        ({"hidden_size": None}, "not a Llama's config"),
    ],
)
def test_another_architecture_is_refused_before_its_weights_are_fetched(
    monkeypatch, tmp_path, change, message
):
    config = {"model_type": "llama", "hidden_size": 8, "num_attention_heads": 2} | change
    (tmp_path / "config.json").write_text(json.dumps(config))
    asked = []

    def download(repository, file):
        asked.append(file)
        return tmp_path / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(InputError, match=message):
        pretrained("someone/model")
    assert asked == ["config.json"]


def test_what_does_not_fit_is_refused(exported, tool):
    with pytest.raises(InputError, match="has layers=2: leave that key out"):
        NAMES["main"].configure(f"pretrained={exported(*BPE)}", "layers=3")
    with pytest.raises(SystemExit, match="needs positions=rotary"):
        tool("export", FIXTURES / "language_model_2", "--out", "out")
    with pytest.raises(SystemExit, match="a language model's only one"):
        tool("export", FIXTURES / "language_model_2", "--format", "timm")


@pytest.mark.parametrize("key", ["tokenizer", "pretrained"])
def test_someone_elses_run_downloads_nothing(stored, command, monkeypatch, key):
    folder = stored(*SMALL, *BPE, recipe=RECIPE)
    config = yaml.safe_load((folder / "config.yaml").read_text()) | {key: "someone/model"}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", pytest.fail)
    with pytest.raises(SystemExit, match="would download someone/model"):
        command(f"resume={folder}", "steps=21", folder=folder, recipe=RECIPE)


def by_transformers(source):
    import torch
    import transformers

    model, about = transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype="float32", output_loading_info=True
    )
    assert not any(about.values())  # no weight is missing or left over
    return model, transformers.AutoTokenizer.from_pretrained(source), torch.tensor


@pytest.mark.peers
@pytest.mark.parametrize(
    "more",
    [BPE, ("tied=false", "rope_base=50"), ("perceptron=squared_relu",), ("perceptron=relu",)],
)
def test_transformers_loads_an_export_and_gives_its_logits(exported, more):
    theirs, tokenizer, tensor = by_transformers(folder := exported(*more))
    model, cfg, _ = load(folder.parent, RECIPE, {})
    text = f"Zoë: {babble(20)}\n"
    (ids,) = cfg.given_tokenizer().encode([text])
    assert (tokenizer(text).input_ids, tokenizer.decode(ids)) == (ids.tolist(), text)
    assert_close(theirs(tensor(TOKENS)).logits.detach().numpy(), logits_of(model), 1e-4)


@pytest.mark.peers
@pytest.mark.optimized
def test_smollm2_has_transformers_logits_and_writes_its_words():
    (model, cfg), (theirs, tokenizer, tensor) = pretrained(SMOL), by_transformers(SMOL)
    prompt = "The capital of France is"
    ids = tensor([tokenizer(prompt).input_ids])
    written = theirs.generate(ids, max_new_tokens=12, do_sample=False)
    logits = theirs(written).logits.detach().numpy()
    np.testing.assert_allclose(logits_of(model, written.numpy()), logits, atol=1e-3)
    cfg = cfg.model_copy(update={"prompt": prompt, "temperature": 0, "sample_length": 12})
    assert NAMES["generate"](model, cfg) == tokenizer.decode(written[0])
