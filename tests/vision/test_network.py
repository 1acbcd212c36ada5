"""Models of each library, behind `Network`, against the library's own way to call them."""

from functools import partial

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

import own_models as own
from hotloop.inputs import InputError
from hotloop.vision.conv import paths_in
from hotloop.vision.models import MLP
from hotloop.vision.network import Network, convolutions, merged
from hotloop.vision.resnet import ResNet
from support import KEY, assert_close, labelled_images, slow

IMAGES, SHAPE = labelled_images(4, 8, (1,))[0], (8, 8, 1)


def by_linen(x):
    model = own.LinenNet(num_classes=10, dropout=0.0)
    variables = model.init(KEY, x, False)
    logits, new = model.apply(variables, x, True, mutable="batch_stats")
    return logits, model.apply(variables | new, x, False)


def by_nnx(x):
    logits = (model := own.NNXNet(10, 1, 0.0, rngs=nnx.Rngs(KEY)))(x)
    model.eval()
    return logits, model(x)


def by_equinox(x):
    def batched(model, state):
        call = jax.vmap(partial(model, key=KEY), (0, None), (0, None), "examples")
        return call(x.transpose(0, 3, 1, 2), state)

    model, state = eqx.nn.make_with_state(own.EquinoxNet)(10, 1, KEY, 0.0)
    logits, state = batched(model, state)
    return logits, batched(eqx.nn.inference_mode(model), state)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "directly"),
    [(own.LinenNet, by_linen), (own.NNXNet, by_nnx), (own.EquinoxNet, by_equinox)],
)
def test_training_and_then_inference_give_the_librarys_own_logits(make, directly):
    model = Network(partial(make, dropout=0.0), 10, SHAPE)

    def ours(images):
        logits, stats = model.train(variables := model.init(KEY, images), images, KEY)
        return logits, model.apply(variables | {"batch_stats": stats}, images)

    assert_close(jax.jit(ours)(IMAGES), jax.jit(directly)(IMAGES / np.float32(255)), 1e-4)


@pytest.mark.parametrize(
    "make",
    [
        *map(slow, (own.LinenNet, own.NNXNet, own.EquinoxNet, own.sequential, own.Fixed)),
        partial(own.Scaling, widths=[16]),
    ],
)
def test_the_steps_key_alone_decides_dropout(make):
    model = Network(make, 10, SHAPE)
    logits = jax.jit(lambda key: model.train(model.init(KEY, IMAGES), IMAGES, key)[0])
    first, again, other = (logits(jax.random.key(seed)) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert np.abs(first - other).max() > 0.01


@pytest.mark.parametrize(
    ("make", "head"),
    [
        (partial(MLP, widths=(10,)), {"Dense_1/kernel": 1, "Dense_1/bias": 0}),
        (own.Fixed, {"Dense_1/kernel": 1, "Dense_1/bias": 0}),
        (partial(own.Scaling, widths=[10]), {"layers/1/kernel": 1, "layers/1/bias": 0}),
        (own.sequential, {"layers/3/weight": 0, "layers/3/bias": 0}),
        slow(partial(ResNet, depth=14, width=10), {"head/kernel": 1, "head/bias": 0}),
    ],
)
def test_the_head_is_found_among_layers_of_the_same_width(make, head):
    model = Network(make, 10, SHAPE, "head")
    assert {"/".join(path[1:]): axis for path, axis in model.head.items()} == head
    trained, others = model.split(model.shapes)
    assert len(jax.tree.leaves(trained)) == 2
    assert merged(others, trained) == model.shapes


def linen(body):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return body(x.reshape(len(x), -1))

    return Model


@pytest.mark.parametrize(
    ("scale", "pixels"),
    [
        (lambda x: x, "0 to 1"),
        (lambda x: (x - 0.45) / 0.22, "0 to 1"),
        (lambda x: x / 255, "0 to 255"),
        (jax.jit(lambda x: x / 127.5 - 1), "0 to 255"),
        (lambda x: x - 120, "0 to 255"),
    ],
)
def test_a_model_gets_the_pixels_that_it_is_written_for(scale, pixels):
    assert Network(linen(lambda x: nn.Dense(3)(scale(x))), 3, SHAPE).pixels == pixels


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (own.Fixed, "it has 10 outputs, and the data 3 classes"),
        (own.Scaling, "needs widths: add model.widths="),
        (lambda classes: "a model", "gives a str, not a Linen, NNX or Equinox model"),
        (linen(lambda x: (nn.Dense(3)(x), x)), "not a tuple"),
        (linen(lambda x: nn.BatchNorm(False)(nn.Dense(3)(x))), r"immutable, at .*test_network"),
    ],
)
def test_a_model_that_cannot_work_gets_one_line(make, message):
    with pytest.raises(InputError, match=message) as caught:
        Network(make, 3, SHAPE)
    assert "\n" not in str(caught.value)


def test_dropout_that_cannot_be_switched_off_is_named(caplog):
    Network(linen(lambda x: nn.Dense(3)(nn.Dropout(0.5, deterministic=False)(x))), 3, SHAPE)
    assert "random numbers in inference" in caplog.text


@pytest.mark.parametrize("layout", [("NCHW", "OIHW", "NCHW"), slow(("NWHC", "WHOI", "CNHW"))])
def test_our_convolution_takes_the_place_of_xlas_even_in_a_remat(layout):
    sizes = {"N": 2, "C": 3, "H": 7, "W": 6}, {"O": 4, "I": 3, "H": 3, "W": 2}
    x, kernel = (
        np.random.default_rng(0).normal(size=[size[axis] for axis in axes]).astype(np.float32)
        for size, axes in zip(sizes, layout, strict=False)
    )

    @jax.checkpoint
    def native(x, kernel):
        y = lax.conv_general_dilated(x, kernel, (2, 1), [(1, 0), (1, 2)], None, None, layout)
        return jnp.sin(y + np.arange(y.size).reshape(y.shape)).sum()

    ours = partial(convolutions.with_ours, native)
    assert "native" not in paths_in(jax.make_jaxpr(ours)(x, kernel))
    results = (jax.jit(jax.value_and_grad(f, (0, 1)))(x, kernel) for f in (ours, native))
    assert_close(*results, 1e-4)
