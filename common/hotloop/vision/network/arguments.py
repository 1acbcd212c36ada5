"""What to pass to a model that someone else wrote, judged by the names of its arguments."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from hotloop.inputs import InputError

KEYS = "key", "rng", "rng_key", "dropout_key", "dropout_rng", "rngs"
_TRAINING = "train", "training", "is_train", "is_training", "enable_dropout"
_INFERENCE = "deterministic", "inference", "use_running_average", "is_eval"
_CLASSES = (
    *("classes", "num_classes", "n_classes", "nb_classes", "num_outputs", "n_outputs"),
    *("out_features", "out_size", "out_dim", "output_size", "output_dim", "dout"),
)
_CHANNELS = "in_channels", "in_chans", "input_channels"
_FEATURES = "in_features", "in_size", "in_dim", "input_size", "input_dim", "din"


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Of a class, those of its `__init__`, which the metaclass of a module would hide."""
    if inspect.isclass(function):
        function = partial(function.__init__, None)
    found = inspect.signature(function).parameters
    return {n: p for n, p in found.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def for_building(make: partial[Any], classes: int, shape: tuple[int, ...]) -> dict[str, Any]:
    """The model's settings, and those of its other arguments that the data decides."""
    free = {n: p for n, p in parameters_of(make.func).items() if n not in (*make.keywords, *KEYS)}
    required = [name for name, p in free.items() if p.default is p.empty]
    known = {"image_shape": shape, "image_size": shape[0]}
    known |= dict.fromkeys(_CHANNELS, shape[2]) | dict.fromkeys(_FEATURES, math.prod(shape))
    given: dict[str, Any] = {name: known[name] for name in free if name in known}
    given |= modes(required, train=False)

    if named := [name for name in _CLASSES if name in (*free, *make.keywords)]:
        given[named[0]] = classes
    elif required and required[0] == next(iter(free)) and required[0] not in given:
        given[required[0]] = classes  # the first argument, whatever its name
    if missing := [name for name in required if name not in given]:
        raise InputError(f"{name_of(make)} needs {missing[0]}: add model.{missing[0]}=VALUE")
    return given | make.keywords


def modes(names: Any, train: bool) -> dict[str, Any]:
    """Those of these names that switch between training and inference, with their values."""
    values = dict.fromkeys(_TRAINING, train) | dict.fromkeys(_INFERENCE, not train)
    return {name: values[name] for name in names if name in values}


def keys(names: Any, key: jax.Array | None) -> dict[str, Any]:
    """Those of these names that take a random key, with this one."""
    given: dict[str, Any] = {name: key for name in names if name in KEYS}
    if "rngs" in given and key is not None:
        from flax import nnx

        given["rngs"] = nnx.Rngs(key)
    return given


def name_of(make: partial[Any]) -> str:
    """Its import path, as the config spells it if it comes from there."""
    function: Any = make.func
    return getattr(make, "target", "") or f"{function.__module__}.{function.__qualname__}"
