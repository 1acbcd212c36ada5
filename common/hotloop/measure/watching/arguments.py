"""What a jitted function is being compiled for, read from the stack."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from types import FrameType
from typing import Any, NamedTuple

import jax

from hotloop.measure.differences import NUMBERS, Facts, facts_of
from hotloop.measure.watching.stacks import module_of

_WRAPPERS = re.compile(r"jax\.|equinox\._|flax\.nnx\.(transforms|graph)")


class Call(NamedTuple):
    function: Any  # as `jax.jit` got it
    code: Any  # of the user's function, as Equinox gives JAX one for all of a name
    facts: Facts


def call_in(frames: list[FrameType]) -> Call | None:
    """None, if the compilation was asked for ahead of time, or under `grad` or `vmap`."""
    inside = list(takewhile(lambda f: module_of(f).startswith(("hotloop.", "jax.")), frames))
    jit = next((f.f_locals for f in inside if f.f_code.co_name == "cache_miss"), {})
    if not {"fun", "jit_info", "args", "kwargs"} <= jit.keys():
        return None
    info, args, kwargs = jit["jit_info"], jit["args"], jit["kwargs"]
    traced = [x for n, x in enumerate(args) if n not in info.static_argnums]
    traced += [x for name, x in kwargs.items() if name not in info.static_argnames]
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(traced)):
        return None
    numbers = {id(x) for x in jax.tree.leaves(traced) if isinstance(x, NUMBERS)}
    numbers -= {id(args[n]) for n in info.static_argnums if n < len(args)}
    numbers -= {id(kwargs.get(name)) for name in info.static_argnames}

    function, arguments = _as_the_user_called(frames, jit)
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Call(jit["fun"], code, facts_of(arguments, numbers))


def _as_the_user_called(frames: list[FrameType], jit: Any) -> tuple[Any, dict[str, Any]]:
    """`nnx.jit` and `eqx.filter_jit` take objects apart, so their own frames name them best."""
    depth = next(n for n, frame in enumerate(frames) if frame.f_code.co_name == "cache_miss")
    for frame in reversed(list(takewhile(lambda f: _WRAPPERS.match(module_of(f)), frames[depth:]))):
        names = frame.f_locals
        function: Any = names.get("self", names.get("fun"))
        with suppress(KeyError, TypeError, ValueError):
            arguments = _by_name(function, names["args"], names["kwargs"])
            if "args" not in arguments:
                return function, arguments
    return jit["fun"], {"args": jit["args"], **jit["kwargs"]}


def _by_name(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    return dict(inspect.signature(inspect.unwrap(function)).bind(*args, **kwargs).arguments)
