"""A user's model or optimizer, from training to export."""

import json

import jax
import numpy as np
import optax
import pytest
from safetensors.numpy import load_file

from hotloop.launch import load_recipe
from hotloop.vision import saved
from hotloop.vision.data import load_digits
from support import (
    RECIPE,
    ROOT,
    assert_close,
    assert_same_run,
    final_state,
    read_metrics,
    read_result,
    recipe_file,
    slow,
)

SHORT = "every=20", "schedule=constant", "optimizer=adam"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "name", "more"),
    [
        ("image_classif", "LinenNet", "seed=0"),
        ("image_classif", "NNXNet", "seed=0"),
        ("resnet", "EquinoxNet", "accumulate=2"),
    ],
)
def test_a_model_trains_resumes_sweeps_and_leaves(command, tool, tmp_path, recipe, name, more):
    target, where = f"own_models.{name}", {"recipe": recipe_file(recipe)}
    work = f"model._target_={target}", *SHORT, more
    whole, cut = (command(*work, f"steps={steps}", **where) for steps in (60, 20))
    with pytest.raises(SystemExit, match=f"calls {target}. If that is yours"):
        command(f"resume={cut}", "steps=60", folder=cut, **where)
    command(f"resume={cut}", "steps=60", work[0], folder=cut, **where)
    assert_same_run(cut, whole)
    swept = command(*work, "steps=20", "sweep.lr=[0.1,0.005]", **where)
    assert_close(read_metrics(swept / "1")[0]["loss"], read_metrics(whole)[0]["loss"], 1e-3)

    result = read_result(whole)["result"]
    assert result["test_accuracy"] > 0.6
    for untrusting in (
        ("evaluate", whole, "digits"),
        ("export", whole),
        ("predict", whole, RECIPE),
    ):
        with pytest.raises(SystemExit, match=f"add --trust {target}"):
            tool(*untrusting)
    assert f"{result['test_loss']:.4f}" in tool("evaluate", whole, "digits", "--trust", target)
    tool("export", whole, "--trust", target)
    exported = jax.export.deserialize(bytearray((whole / "export/model.jax").read_bytes()))
    images, labels = load_digits().test
    losses = optax.softmax_cross_entropy_with_integer_labels(exported.call(images), labels)
    assert_close(losses.mean(), result["test_loss"], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "model"), [("image_classif", "resnet8"), ("resnet", "mlp")])
def test_either_recipe_trains_the_others_model(command, recipe, model):
    folder = command(f"model={model}", "steps=40", *SHORT, recipe=recipe_file(recipe))
    first, second = read_metrics(folder)
    assert second["loss"] < 0.9 * first["loss"]
    assert any("batch_stats" in name for name in final_state(folder)) == (model == "resnet8")


def test_a_new_target_gets_only_the_keys_that_were_meant_for_it():
    configure = load_recipe(RECIPE).configure
    assert configure("model._target_=own_models.NNXNet").model.keywords == {}
    cfg = configure("model._target_=own_models.EquinoxNet", "model.dropout=0.3")
    assert cfg.model.keywords == {"dropout": 0.3}
    assert configure("optimizer._target_=optax.lbfgs").optimizer.keywords == {}


def test_a_model_of_format_3_still_gives_the_same_logits():
    model, variables, _, shape = saved.load(
        ROOT / "tests/fixtures/nnx_3.safetensors", "own_models.Scaling"
    )
    expected = json.loads((ROOT / "tests/fixtures/models_3.json").read_text())["nnx"]
    image = (np.arange(np.prod(shape)) * 37 % 256).astype("u1").reshape(1, *shape)
    assert_close(jax.jit(model.apply)(variables, image)[0].tolist(), expected, 1e-4)
    own = saved.load_model(ROOT / "tests/fixtures/nnx_3.safetensors", trust="own_models.Scaling")
    assert_close(own(image, rngs=None)[0].tolist(), expected, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "name", "more"),
    [
        ("image_classif", "lbfgs", "lr=1"),
        ("image_classif", "contrib.sophia", "lr=0.003"),
        ("image_classif", "contrib.momo", "lr=1"),
        ("resnet", "lbfgs", "lr=1 accumulate=2 model.depth=8 model.width=8"),
    ],
)
def test_an_optimizer_gets_what_it_needs(command, recipe, name, more):
    work = f"optimizer._target_=optax.{name}", "weight_decay=0", "steps=40", "every=20"
    first, second = read_metrics(command(*work, *more.split(), recipe=recipe_file(recipe)))
    assert second["loss"] < first["loss"] < 2.5


@pytest.mark.slow
def test_a_schedule_free_run_saves_its_average_and_ignores_the_schedule(command):
    work = "optimizer._target_=optax.contrib.schedule_free_adamw", "steps=20"
    folder, constant = command(*work), command(*work, "schedule=constant")
    assert read_metrics(folder) == read_metrics(constant)
    assert "ignores the schedule" in read_result(folder)["warnings"][0]
    state = final_state(folder)
    y, z = (state[f"state.{x}.params.Dense_0.bias"] for x in ("params", "opt_state.0.z"))
    assert_close(load_file(folder / saved.FILE_NAME)["params/Dense_0/bias"], (y - 0.1 * z) / 0.9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("optax.constant_schedule", "not one of Optax's"),
        slow(
            "optax.contrib.dpsgd optimizer.l2_norm_clip=1 optimizer.noise_multiplier=1"
            " optimizer.key=0",
            "this optimizer cannot train the model",
        ),
    ],
)
def test_an_optimizer_that_cannot_work_gets_one_line(command, settings, message):
    with pytest.raises(SystemExit, match=message):
        command("weight_decay=0", *f"optimizer._target_={settings}".split())
