import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from hypothesis import given
from hypothesis import strategies as st

from hotloop.inputs import InputError
from hotloop.vision import optimizers
from hotloop.vision.accumulate import accumulated
from hotloop.vision.augment import augment
from hotloop.vision.resnet import ResNet
from support import KEY, assert_close

IMAGES = np.random.default_rng(0).integers(1, 256, (4, 9, 9, 3), np.uint8)
IMAGENET = {"family": "imagenet", "stem": "imagenet", "width": 64}


def shapes(model):
    return jax.eval_shape(model.init, KEY, IMAGES)


def random_variables(model):
    generator = np.random.default_rng(0)
    return jax.tree.map(lambda x: generator.uniform(0.01, 0.1, x.shape).astype("f4"), shapes(model))


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (ResNet(10, 20), 269_722),
        (ResNet(10, 56), 853_018),
        (ResNet(10, 110), 1_727_962),
        (ResNet(1000, 18, **IMAGENET), 11_689_512),
        (ResNet(1000, 34, **IMAGENET), 21_797_672),
        (ResNet(1000, 50, **IMAGENET), 25_557_032),
        (ResNet(10, 18, "imagenet", "cifar", 64), 11_173_962),
    ],
    ids=lambda x: getattr(x, "depth", ""),
)
def test_the_published_numbers_of_parameters(model, count):
    assert sum(x.size for x in jax.tree.leaves(shapes(model)["params"])) == count


def test_a_depth_that_the_family_lacks_is_refused():
    with pytest.raises(InputError, match=r"6n \+ 2"):
        shapes(ResNet(10, 21))


def test_the_program_grows_with_depth_only_if_unrolled():
    def lines(**options):
        model = ResNet(3, width=2, **options)
        return jax.jit(model.apply).lower(shapes(model), IMAGES).as_text().count("\n")

    assert lines(depth=110) == lines(depth=20)
    assert lines(depth=110, unroll=True) > 2 * lines(depth=20)
    assert lines(depth=110, unroll="auto") == lines(depth=110)
    assert lines(depth=20, unroll="auto") == lines(depth=20, unroll=True) != lines(depth=20)


def test_unrolled_and_bfloat16_models_compute_the_same():
    model = ResNet(3, width=4)
    variables = random_variables(model)

    def train(**options):
        apply = model.clone(**options).apply
        return jax.jit(lambda v: apply(v, IMAGES, True, mutable="batch_stats"))(variables)

    logits, changed = exact = train()
    assert not np.allclose(
        changed["batch_stats"]["bn1"]["var"], variables["batch_stats"]["bn1"]["var"]
    )
    assert_close(train(unroll=True), exact)
    rounded = train(precision="bfloat16")
    assert {x.dtype for x in jax.tree.leaves(rounded)} == {np.dtype("float32")}
    assert 1e-6 < abs(rounded[0] - logits).max() < 1e-2


def test_weight_decay_spares_norms_and_biases_even_when_stacked():
    params = random_variables(ResNet(3, width=2))["params"]
    sgd = optimizers.sgd(1.0, 0.1)
    updates, _ = jax.jit(lambda p: sgd.update(jax.tree.map(jnp.zeros_like, p), sgd.init(p), p))(
        params
    )
    decayed = {(place[-1], bool(x.any())) for place, x in flatten_dict(updates).items()}
    assert decayed == {("kernel", True), ("scale", False), ("bias", False)}


def test_the_piecewise_schedule_drops_at_its_shares():
    schedule = optimizers.piecewise(8)
    state, factors = schedule.init(1.0), []
    for _ in range(8):
        factor, state = schedule.update(jnp.ones(()), state)
        factors.append(float(factor))
    assert_close(factors, [1] * 4 + [0.1] * 2 + [0.01] * 2)


@pytest.mark.parametrize("parts", [2, 4])
def test_accumulation_gives_the_whole_batchs_gradient(parts):
    def gradient(calls, batch):
        return {"w": (batch**2).mean(0)}, (calls + 1, {"loss": batch.mean()})

    batch = np.arange(24.0).reshape(8, 3)
    grads, (calls, metrics) = accumulated(gradient, parts)(0, batch)
    assert_close((grads, metrics), (gradient(0, batch)[0], {"loss": 11.5}))
    assert calls == parts


@given(st.integers(0, 2), st.booleans(), st.integers(0, 100))
def test_augmentation_draws_every_crop_and_flip_and_nothing_else(pad, flip, seed):
    image = IMAGES[0, :5]
    padded = np.pad(image, [(pad, pad), (pad, pad), (0, 0)])
    crops = [padded[i : i + 5, j : j + 9] for i, j in np.ndindex(2 * pad + 1, 2 * pad + 1)]
    crops += [crop[:, ::-1] for crop in crops] * flip
    drawn = augment(jnp.stack([image] * 800), jax.random.key(seed), pad, flip)
    assert {x.tobytes() for x in np.asarray(drawn)} == {x.tobytes() for x in crops}


def test_cutout_blacks_out_one_square():
    holes = np.asarray(augment(jnp.full((500, 9, 9, 1), 7, "uint8"), KEY, 0, cutout=3))[..., 0] == 0
    assert set(holes.sum((1, 2))) == {4, 6, 9}  # at a corner, at an edge, inside
    assert holes.any(0).all()
