"""Any step, brought to one shape and traced, for `diagnose` to examine."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import is_not
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
from jax import lax

from hotloop.loop import PyTree, named_leaves, require_arrays, static, strongly_typed, trace
from hotloop.measure.diagnosis import states
from hotloop.measure.diagnosis.work import is_jaxs_own

# Where a step leaves the new state: in its argument, as its output, or in a part of that.
Place = Literal["argument", "output"] | int | slice


@dataclass(frozen=True)
class Subject:
    step: Callable[..., Any]  # the user's own
    state: PyTree  # only its arrays
    static: Any  # the rest of it
    inputs: tuple[PyTree, ...]  # the batch, then the key if the step takes one

    @classmethod
    def of(cls, step: Callable[..., Any], state: PyTree, inputs: tuple[PyTree, ...]) -> Self:
        leaves = named_leaves("state", state)
        if refs := [name for name, leaf in leaves.items() if isinstance(leaf, jax.Ref)]:
            raise TypeError(f"{refs[0]} is a jax.Ref, which timing would change: pass its array")
        subject = cls(step, *_split(step, state), inputs)

        # Under a plain jax.jit, a Python number in an Equinox module is an array like any other.
        old, new = (named_leaves("state", tree) for tree in (subject.state, subject.new_state))
        if traced := [name for name in new.keys() - old if static.is_number(leaves.get(name))]:
            leaves |= {name: jnp.asarray(leaves[name]) for name in traced}
            state = jax.tree.unflatten(jax.tree.structure(state), leaves.values())
            return cls(step, *_split(step, state), inputs)
        return subject

    def again(self) -> Self:
        """With a trace of its own."""
        return replace(self)

    def pure(self, state: PyTree, *inputs: PyTree) -> tuple[PyTree, PyTree]:
        """The step as the engine would run it: from arrays, to the new ones and all else."""
        state, rest, _ = self._call(state, *inputs)
        return strongly_typed(state), rest

    def scanned(self, steps: int) -> Any:
        """`(state, inputs) -> (state, rest)`, which updates the state in place."""

        def scan(state: PyTree, inputs: PyTree) -> PyTree:
            def body(_: Any, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
                # Without the barrier, XLA would do the work on this unchanging batch only once.
                state, batch = lax.optimization_barrier((carry[0], inputs))
                return self.pure(state, *batch)

            rest = jax.tree.map(jnp.zeros_like, self.rest)
            return lax.fori_loop(0, steps, body, (state, rest))

        return jax.jit(scan, donate_argnums=0, keep_unused=True)

    def as_written(self, objects: PyTree) -> tuple[PyTree, PyTree]:
        """One call of the user's step, on a state that `states.join` made."""
        return _parted(objects, self.step(objects, *self.inputs), self._place)

    def new_state_of(self, objects: PyTree, *inputs: PyTree) -> PyTree:
        return _parted(objects, self.step(objects, *inputs), self._place)[0]

    @property
    def _place(self) -> Place:
        return self._traced.out_info[2].value[1]

    @property
    def jaxpr(self) -> Any:
        return self._traced.jaxpr

    @property
    def new_state(self) -> PyTree:
        """Shapes and dtypes."""
        return self._traced.out_info[0]

    @property
    def rest(self) -> PyTree:
        return self._traced.out_info[1]

    @property
    def keeps_static(self) -> bool:
        return self._traced.out_info[2].value[0] == self.static

    @property
    def repeatable(self) -> bool:
        """Whether a scan can carry the state."""
        return self.keeps_static and _types(self.state) == _types(self.new_state)

    @property
    def jitted_call(self) -> Any:
        """The step's only operation, if the user has jitted it already. Or else None."""
        call, *others = self.jaxpr.eqns or [None]
        is_call = call and not others and call.primitive.name == "jit"
        return call if is_call and not is_jaxs_own(call) else None

    @property
    def donated(self) -> set[int]:
        """The ids of the variables that the user's own jit donates."""
        if not (call := self.jitted_call):
            return set()
        flags = call.params["donated_invars"]
        return {id(var) for var, flag in zip(call.invars, flags, strict=True) if flag}

    @property
    def has_objects(self) -> bool:
        return states.has_objects(states.join(self.state, self.static))

    @cached_property
    def _traced(self) -> Any:
        with states.sparing_nnx_objects():
            return trace("The step", jax.jit(lambda *a: self._call(*a)), self.state, *self.inputs)

    def _call(self, arrays: PyTree, *inputs: PyTree) -> tuple[PyTree, PyTree, static.Static]:
        state = states.join(arrays, self.static)
        outputs = self.step(state, *inputs)
        place = _place_of_state(arrays, state, outputs)
        state, rest = _parted(state, outputs, place)
        arrays, new_static = _split(self.step, state)
        return arrays, static.split(rest)[0], static.Static((new_static, place))


def step_inputs(
    step: Callable[..., Any], batch: PyTree, key: jax.Array | None
) -> tuple[PyTree, ...]:
    """What to pass after the state: a key only if one is given, or the step cannot do without."""
    require_arrays("batch", batch)
    signature = inspect.signature(step)
    if key is None and _accepts(signature, 2):
        return (batch,)
    if _accepts(signature, 3):
        return batch, jax.random.key(0) if key is None else key
    raise TypeError(
        f"the step takes {signature}, but diagnose calls step(state, batch) or "
        "step(state, batch, key). Adapt it with a lambda."
    )


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _split(step: Callable[..., Any], state: PyTree) -> tuple[PyTree, Any]:
    if static.is_module(step) and hasattr(step, "lower"):  # to filter_jit, any number is static
        state = jax.tree.map(lambda x: static.Static(x) if static.is_number(x) else x, state)
    return states.split(state)


def _parted(argument: PyTree, outputs: PyTree, place: Place) -> tuple[PyTree, PyTree]:
    """The new state, and the other outputs."""
    if isinstance(place, str):
        return (argument, outputs) if place == "argument" else (outputs, ())
    rest = list(outputs)
    del rest[place]
    if isinstance(place, int):
        return outputs[place], rest
    return getattr(argument, "_make", type(argument))(outputs[place]), rest


def _place_of_state(before: PyTree, argument: PyTree, outputs: PyTree) -> Place:
    """Of all that the step returned or changed, what is most like the arrays that it was given."""
    old_shapes, (old_structure, _) = _shapes(before), _types(before)

    def likeness(place: Place) -> tuple[int, bool, bool]:
        candidate = _parted(argument, outputs, place)[0]
        arrays = states.split(candidate)[0]
        shapes = _shapes(arrays)
        same_structure = _types(arrays)[0] == old_structure and any(shapes.values())
        shared = len(shapes.items() & old_shapes.items())
        return shared, same_structure, type(candidate) is type(argument)

    count = len(outputs) if type(outputs) in (tuple, list) else 0
    places: list[Place] = [*range(count), "output"]
    if isinstance(argument, tuple | list):  # such as `return model, opt_state, loss`
        places += [slice(i, i + len(argument)) for i in range(count - len(argument) + 1)]
    old, now = jax.tree.leaves(before), jax.tree.leaves(states.split(argument)[0])
    if len(old) != len(now) or any(map(is_not, old, now)):
        places.append("argument")

    best = max(places, key=likeness)
    if any(likeness(best)[:2]):
        return best
    if states.has_objects(argument) or not old:  # a step that only evaluates
        return "argument"
    raise TypeError(
        "the step neither returns the new state, alone or in a tuple, nor updates it in place. "
        "Adapt it with a lambda."
    )


def _shapes(tree: PyTree) -> dict[str, tuple[int, ...]]:
    return {name: jax.typeof(x).shape for name, x in named_leaves("", tree).items()}


def _types(tree: PyTree) -> tuple[Any, list[Any]]:
    """Its structure, and each leaf's shape and dtype."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, [(kind.shape, kind.dtype) for kind in map(jax.typeof, leaves)]
