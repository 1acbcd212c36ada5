import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from hotloop.loop import Timing
from hotloop.text import Throughput, causal_attention, rate_schedule, sampling, throughput
from hotloop.text.optimizers import muon
from support import KEY, assert_close


@pytest.mark.parametrize(("length", "kv_heads"), [(5, 4), (70, 2)])
def test_attention_and_its_gradient_are_jaxs_own(length, kv_heads):
    generator = np.random.default_rng(0)
    qkv = [generator.normal(size=(2, length, n, 6)).astype("f4") for n in (4, kv_heads, kv_heads)]

    def of(attention):
        return jax.jit(jax.value_and_grad(lambda qkv: jnp.sin(attention(*qkv)).mean()))(qkv)

    reference = of(lambda *qkv: jax.nn.dot_product_attention(*qkv, is_causal=True))
    assert_close(of(causal_attention), reference, 1e-6)


def test_muon_turns_matrices_as_optaxs_does_and_gives_the_rest_to_adam():
    shapes = {"a": (4, 9), "b": (9, 4), "c": (4, 4), "scale": (4,), "embed": (9, 4)}
    grads = {
        name: np.random.default_rng(0).normal(size=x).astype("f4") for name, x in shapes.items()
    }

    def first_update(optimizer):
        return jax.jit(optimizer.update)(grads, optimizer.init(grads), grads)[0]

    theirs = first_update(optax.contrib.muon(0.1, consistent_rms=0.2))
    theirs["embed"] = first_update(optax.adam(0.1))["embed"]
    theirs["scale"] = first_update(optax.adam(0.1))["scale"]
    assert_close(first_update(muon(0.1, 0)), theirs, 1e-4)


def test_the_rate_rises_holds_and_falls():
    assert_close(rate_schedule(6, 10, 0.2, 0.3)(np.arange(10)), np.array([2, 4, *[6] * 6, 4, 2]))


@pytest.mark.parametrize(
    ("top_k", "top_p", "kept"),
    [(None, 1, 4), (2, 1, 2), (99, 1, 4), (None, 0.5, 2), (None, 0.3, 1), (3, 0.75, 2)],
)
def test_draws_follow_the_softmax_over_the_likeliest(top_k, top_p, kept):
    chances = np.array([0.4, 0.3, 0.2, 0.1])
    # At a temperature of 2 these are the chances. The last row stands for no token.
    model = jax.tree_util.Partial(lambda x, cache: 2 * jnp.log(jnp.array([[[*chances, 9]]])))
    rules = sampling.Rules(9999, 1, 4, top_k, top_p)
    tokens = sampling.continued(model, np.zeros(1), 8000, KEY, 2.0, rules)[1:]
    assert_close(np.bincount(tokens) / 8000, chances[:kept] / chances[:kept].sum(), 0.015)


def test_the_share_of_the_peak_counts_a_chunks_own_steps(monkeypatch):
    class Sizes:
        batch_size, context, layers, width, precision, mesh = 2, 5, 1, 3, "bfloat16", None
        blocks, embed = [np.zeros((3, 7)), np.zeros(3)], type("", (), {"embedding": np.zeros(9)})

    monkeypatch.setattr(throughput, "_PEAKS", {"cpu": 1e-6})
    meter = Throughput(Sizes, Sizes)
    meter.since_last(Timing(0, 0, 9.0, 10))
    share = 50 * (6 * (21 + 9) + 12 * 3 * 5) / 1e6
    assert meter.since_last(Timing(0, 0, 11.0, 20)) == {"tokens_per_s": 50, "share_of_peak": share}
