"""Every option changes the training, and every shipped config is valid."""

import functools
import runpy

import hydra
import jax
import pytest
from omegaconf import OmegaConf

from hotloop.inputs import InputError
from hotloop.loop import Loop
from hotloop.run.config import parse_config
from hotloop.vision.data import load_digits
from support import KEY, RECIPE, ROOT

recipe = runpy.run_path(str(RECIPE))
OPTIMIZERS = [f"optimizer={name}" for name in ("adam", "adamw", "sgd", "polyak", "armijo")]
SMALL_CNN = "model=cnn model.channels=[2] model.width=8"


def config(*overrides):
    with hydra.initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        values = OmegaConf.to_container(hydra.compose("image_classif", list(overrides)))
    return parse_config(recipe["Config"], values)


@functools.cache
def losses(overrides):
    """The mean loss over steps 0 to 9, and over steps 30 to 39."""
    cfg, train = config("steps=40", *overrides.split()), load_digits().train
    training = recipe["Training"](cfg, 10)

    def solve(data):
        state = training.init(KEY, data.train.images[:1])
        return Loop(training.step, training.sample).solve(state, data, KEY, steps=40, every=10)

    return jax.jit(solve)(recipe["Data"](train, None)).metrics["loss"].tolist()[::3]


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
    state = jax.eval_shape(recipe["Training"](cfg, 10).init, KEY, images)
    assert sum(leaf.size for leaf in jax.tree.leaves(state.params)) == parameters
