"""How each model library initializes a model, and calls it.

Variables have Linen's form: {"params": ..., "batch_stats": ...}, of nested dictionaries. The second
holds all that gets no gradient. NNX and Equinox are imported only by a user's model.
"""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from hotloop.loop import is_module
from hotloop.vision.network.arguments import keys, modes, parameters_of

Variables = dict[str, Any]
Build = Callable[[jax.Array], Any]  # from a key to a model


class Library(Protocol):
    layouts: tuple[str, ...]  # of the input, the most usual first. N: a batch, F: flat

    def init(self, key: jax.Array, x: jax.Array) -> Variables: ...

    def call(
        self, x: jax.Array, variables: Variables, key: jax.Array | None, train: bool, layout: str
    ) -> tuple[Any, Any]:
        """The output, and the new `batch_stats`."""

    def restored(self, variables: Variables, train: bool = False) -> Any:
        """The library's own objects, with these values."""


def library_for(build: Build) -> Library:
    """It builds the model only in a trace, so none of its arrays takes memory."""
    found: list[Library] = []

    def look() -> None:
        model = build(jax.random.key(0))
        if isinstance(model, nn.Module):
            found.append(Linen(model))
        elif isinstance(model, getattr(sys.modules.get("flax.nnx"), "Module", ())):
            found.append(NNX(model, build))
        elif is_module(model[0] if isinstance(model, tuple) else model):
            found.append(Equinox(model, build))
        else:
            raise TypeError(f"it gives a {type(model).__name__}, not a Linen, NNX or Equinox model")

    jax.eval_shape(look)
    return found[0]


class Linen:
    layouts: tuple[str, ...] = "NHWC", "NF"
    _OTHERS = "other_collections"  # which travel inside batch_stats

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.arguments = list(parameters_of(module.__call__))[1:]

    def init(self, key: jax.Array, x: jax.Array) -> Variables:
        given = modes(self.arguments, False) | keys(self.arguments, key)
        variables = dict(self._in_mode(False).init(key, x, **given))
        return {"params": variables.pop("params", {}), "batch_stats": self._packed(variables)}

    def call(
        self, x: jax.Array, variables: Variables, key: jax.Array | None, train: bool, layout: str
    ) -> tuple[Any, Any]:
        module, own = self.restored(variables, train)
        collections = {name: own[name] for name in own if name != "params"}
        output, changed = module.apply(
            own,
            x,
            **modes(self.arguments, train) | keys(self.arguments, key),
            # A stream of any other name draws from the first.
            rngs={} if key is None else {"params": key, "dropout": key},
            mutable=list(collections) if train else [],
        )
        return output, self._packed(collections | dict(changed))

    def restored(self, variables: Variables, train: bool = False) -> Any:
        stats = dict(variables["batch_stats"])
        collections = stats.pop(self._OTHERS, {}) | ({"batch_stats": stats} if stats else {})
        return self._in_mode(train), {"params": variables["params"], **collections}

    def _in_mode(self, train: bool) -> nn.Module:
        fields = modes((field.name for field in dataclasses.fields(self.module)), train)
        return self.module.clone(**fields) if fields else self.module

    def _packed(self, collections: dict[str, Any]) -> Any:
        stats = dict(collections.pop("batch_stats", {}))
        return stats | {self._OTHERS: collections} if collections else stats


class NNX:
    """The model's own random streams are seeded at each call, so a step's key decides them."""

    layouts: tuple[str, ...] = "NHWC", "NF"

    def __init__(self, model: Any, build: Build) -> None:
        self._build, self._arguments = build, list(parameters_of(model.__call__))[1:]
        self._graph, params, streams, stats = self._split(model)
        self._params, self._stats = Named(params), Named(stats)
        self._streams = jax.eval_shape(lambda: streams)

    def init(self, key: jax.Array, x: jax.Array) -> Variables:
        _, params, _, stats = self._split(self._build(key))
        return {"params": self._params.of(params), "batch_stats": self._stats.of(stats)}

    def call(
        self, x: jax.Array, variables: Variables, key: jax.Array | None, train: bool, layout: str
    ) -> tuple[Any, Any]:
        model = self.restored(variables, train, key)
        output = model(x, **modes(self._arguments, train) | keys(self._arguments, key))
        return output, self._stats.of(self._split(model)[3])

    def restored(self, variables: Variables, train: bool = False, key: Any = None) -> Any:
        from flax import nnx

        params, stats = self._params.tree(variables["params"]), variables["batch_stats"]
        model = nnx.merge(self._graph, params, self._seeded(key), self._stats.tree(stats))
        model.train() if train else model.eval()
        return model

    def _seeded(self, key: jax.Array | None) -> Any:
        shapes, structure = jax.tree.flatten(self._streams)
        fresh = jax.random.split(jax.random.key(0) if key is None else key, len(shapes))
        leaves = (
            jax.random.split(fresh[number], x.shape)
            if jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
            else jnp.zeros(x.shape, x.dtype)  # how many keys the stream has given
            for number, x in enumerate(shapes)
        )
        return jax.tree.unflatten(structure, leaves)

    @staticmethod
    def _split(model: Any) -> Any:
        from flax import nnx

        return nnx.split(model, nnx.Param, nnx.RngState, ...)


class Equinox:
    """Most take one image, channels first. One with a `State` takes that next, and returns it."""

    layouts: tuple[str, ...] = "CHW", "HWC", "F", "NHWC", "NCHW", "NF"

    def __init__(self, built: Any, build: Build) -> None:
        import equinox as eqx

        model, params, stats, self._static, self._stateful = self._split(built)
        self._build, self._params, self._stats = build, Named(params), Named(stats)
        self._arguments = list(parameters_of(model.__call__))[1:]
        layers = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, eqx.nn.BatchNorm))
        self._axis = next((x.axis_name for x in layers if hasattr(x, "axis_name")), "batch")

    def init(self, key: jax.Array, x: jax.Array) -> Variables:
        _, params, stats, _, _ = self._split(self._build(key))
        return {"params": self._params.of(params), "batch_stats": self._stats.of(stats)}

    def call(
        self, x: jax.Array, variables: Variables, key: jax.Array | None, train: bool, layout: str
    ) -> tuple[Any, Any]:
        restored, stats = self.restored(variables, train), variables["batch_stats"]
        model, state = restored if self._stateful else (restored, None)

        def forward(x: jax.Array, key: jax.Array | None) -> tuple[Any, Any]:
            given = modes(self._arguments, train) | keys(self._arguments, key)
            return model(x, state, **given) if self._stateful else (model(x, **given), None)

        if not layout.startswith("N"):
            forward = jax.vmap(forward, out_axes=(0, None), axis_name=self._axis)
            key = None if key is None else jax.random.split(key, x.shape[0])
        output, new = forward(x, key)
        return output, self._stats.of(self._stats.tree(stats) | {"state": new})

    def restored(self, variables: Variables, train: bool = False) -> Any:
        import equinox as eqx

        stats = self._stats.tree(variables["batch_stats"])
        model = eqx.combine(self._params.tree(variables["params"]), stats["model"], self._static)
        model = eqx.nn.inference_mode(model, not train)
        return (model, stats["state"]) if self._stateful else model

    @staticmethod
    def _split(built: Any) -> Any:
        import equinox as eqx

        model, state = (
            built if isinstance(built, tuple) else eqx.nn.make_with_state(lambda: built)()
        )
        params, others = eqx.partition(model, eqx.is_inexact_array)
        whole_numbers, static = eqx.partition(others, eqx.is_array)
        takes_it = "state" in parameters_of(model.__call__) and not hasattr(model, "is_stateful")
        stateful = takes_it or bool(jax.tree.leaves(state))
        return model, params, {"model": whole_numbers, "state": state}, static, stateful


class Named:
    """Between trees of one structure, and nested dictionaries of their leaves."""

    def __init__(self, tree: Any) -> None:
        self._paths, self._structure = list(_by_path(tree)), jax.tree.structure(tree)

    def of(self, tree: Any) -> Any:
        leaves = _by_path(tree)  # which may have more, such as what a call has sown
        return unflatten_dict({path: leaves[path] for path in self._paths})

    def tree(self, nested: Any) -> Any:
        leaves = flatten_dict(nested)
        return jax.tree.unflatten(self._structure, (leaves[path] for path in self._paths))


def _by_path(tree: Any) -> dict[tuple[str, ...], Any]:
    def names(path: Any) -> tuple[str, ...]:
        if path[-1] == jax.tree_util.GetAttrKey("value") and len(path) > 1:  # of an NNX variable
            path = path[:-1]
        return tuple(jax.tree_util.keystr((key,), simple=True).replace("/", "_") for key in path)

    return {names(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
