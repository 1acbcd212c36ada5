"""Every option changes the training, and every shipped config is valid."""

import functools

import jax
import numpy as np
import pytest

from hotloop.compilation import set_compilation_cache
from hotloop.inputs import InputError
from hotloop.launch import load_recipe
from hotloop.loop import Loop
from support import KEY, RECIPE

recipe = load_recipe(RECIPE)
config = recipe.configure
OPTIMIZERS = [f"optimizer={name}" for name in ("adam", "adamw", "sgd", "polyak", "armijo")]
SMALL_CNN = "model=cnn model.channels=[2] model.width=8"


@pytest.fixture(autouse=True)
def cached_programs():
    """Many options change only numbers in the state."""
    set_compilation_cache(True)
    yield
    set_compilation_cache(False)


@functools.cache
def losses(overrides):
    """The mean loss over steps 0 to 9, and over steps 30 to 39."""
    cfg = config("steps=40", *overrides.split())
    task = recipe.build(cfg)
    loop = Loop(task.loop.functions.step, task.loop.functions.sample)
    found = [
        float(chunk.metrics["loss"]) for chunk in loop.run(*task.start(cfg), steps=40, every=10)
    ][::3]
    assert np.isfinite(found).all()
    return found


@pytest.mark.parametrize(
    ("base", "change"),
    [
        *((base, change) for base in OPTIMIZERS for change in ("lr=0.001", "weight_decay=0.5")),
        *((base, "schedule=constant") for base in OPTIMIZERS),
        *((base, f"optimizer.{b}=0.5") for base in OPTIMIZERS[:2] for b in ("b1", "b2")),
        ("optimizer=adam weight_decay=0.5", "optimizer=adamw"),
        ("optimizer=sgd", "optimizer.momentum=0.5"),
        ("optimizer=sgd", "optimizer.nesterov=true"),
        ("optimizer=polyak", "optimizer.f_min=0.5"),
        ("optimizer=armijo", "optimizer.slope=0.6"),
        ("optimizer=armijo", "optimizer.shrink=0.3"),
        ("optimizer=armijo", "optimizer.tries=1"),
        ("optimizer=adam", "schedule.warmup=0.5"),
        ("optimizer=adam", "schedule.final=0.5"),
        ("optimizer=adam", "batch_size=16"),
        ("optimizer=adam", "model.widths=[16,16]"),
        ("optimizer=adam", "model.dropout=0.3"),
        (SMALL_CNN, "model.channels=[3]"),
        (SMALL_CNN, "model.kernel_size=2"),
        (SMALL_CNN, "model.width=9"),
        (SMALL_CNN, "model.dropout=0.3"),
    ],
)
def test_an_option_changes_the_training(base, change):
    assert losses(f"{base} {change}") != pytest.approx(losses(base), rel=1e-4)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_learns_with_its_defaults(optimizer):
    early, late = losses(optimizer)
    assert late < early / 2


@pytest.mark.parametrize(
    "name", ["mnist", "fashion_mnist", "kmnist", "emnist", "cifar10", "cifar100"]
)
def test_each_tfds_config_asks_for_its_own_set(name):
    with pytest.raises(InputError, match=f"^{name}(/balanced)? is not prepared"):
        config(f"data={name}", "data.download=false").data()


@pytest.mark.parametrize(
    ("name", "parameters"), [("fashion_mlp", 266_610), ("fashion_cnn", 824_458)]
)
def test_an_experiment_sets_its_model_and_takes_other_data(name, parameters):
    assert config(f"experiment={name}").data.keywords["name"] == "fashion_mnist"
    cfg = config(f"experiment={name}", "data=idx", "data.path=here")
    images = jax.ShapeDtypeStruct((1, 28, 28, 1), "uint8")
    variables = jax.eval_shape(cfg.model(10).init, KEY, images)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables)) == parameters
