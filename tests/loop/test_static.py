import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from hotloop.loop.static import join, split


def test_split_leaves_only_arrays_and_join_puts_the_rest_back():
    mlp = eqx.nn.MLP(2, 1, 4, 1, key=jax.random.key(0))
    tree = {"layers": (mlp, eqx.nn.Dropout(0.25)), "name": "net", "count": 3, "slot": None}
    arrays, static = split(tree)
    assert arrays["name"] is arrays["layers"][0].activation is arrays["layers"][1].p is None
    assert arrays["count"] == 3  # outside a module, a number is data
    doubled = jax.jit(lambda arrays: jax.tree.map(lambda x: 2 * x, arrays))(arrays)
    joined = join(doubled, static)
    assert joined["layers"][1] == eqx.nn.Dropout(0.25)
    assert (joined["name"], joined["count"], joined["slot"]) == ("net", 6, None)
    assert joined["layers"][0].activation is mlp.activation
    np.testing.assert_array_equal(joined["layers"][0].layers[0].bias, 2 * mlp.layers[0].bias)


def test_static_parts_are_equal_only_if_they_would_compile_alike():
    unhashable = {"a set"}
    trees = [(eqx.nn.Dropout(p), jnp.ones(2), unhashable) for p in (0.5, 0.5, 0.1, 1, True)]
    assert len({split(tree)[1] for tree in trees}) == 4
