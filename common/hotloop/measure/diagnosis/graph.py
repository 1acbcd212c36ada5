"""A traced step with its calls opened, so that a value can be followed back and forth."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hotloop.loop import PyTree, equations, named_leaves, nested_jaxprs, source_of
from hotloop.measure.diagnosis.subject import Subject
from hotloop.measure.diagnosis.work import is_jaxs_own

_CALLS = "jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"
_DRAWS = "random_bits", "random_gamma"


class Scope(NamedTuple):
    """Where an operation lies."""

    transforms: str = ""  # such as "transpose(jvp())"
    caller: Any = None  # the call into JAX's own code, whose trace may be from another line's
    branches: tuple[tuple[int, int], ...] = ()  # each cond around it, and which branch
    turns: int = 0  # the bit of the innermost scan around it
    is_nested: bool = False  # in a loop or a branch


@dataclass(eq=False)
class Value:
    aval: Any
    sources: int = 0  # a bit for each input, and each scan's turn, that it depends on
    op: "Op | None" = None
    constant: Any = None
    users: list["Op"] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.aval, "shape", ())


@dataclass(eq=False)
class Op:
    eqn: Any
    scope: Scope
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.eqn.primitive.name

    @property
    def source(self) -> str:
        return source_of(self.scope.caller or self.eqn)

    @property
    def is_backward(self) -> bool:
        """Of a gradient's computation, and not of the loss's."""
        return "transpose(" in self.scope.transforms

    @property
    def is_forward(self) -> bool:
        return "jvp(" in self.scope.transforms and not self.is_backward

    def is_under(self, word: str) -> bool:
        """Whether a function with this in its name was running when it was traced."""
        traceback = self.eqn.source_info.traceback
        return any(word in frame.function_name for frame in traceback.frames if traceback)


class Slot(NamedTuple):
    """An array of the state, before and after the step."""

    old: Value
    new: Value


class Graph:
    """A loop or a branch is one operation. Those inside follow it, and end there."""

    def __init__(self, subject: Subject) -> None:
        self.ops: list[Op] = []
        self._bits = 0
        self.inputs = [Value(aval, self._new_bit()) for aval in subject.jaxpr.in_avals]
        self.outputs = self._add(subject.jaxpr, self.inputs, Scope())
        old = dict(zip(named_leaves("state", subject.state), self.inputs, strict=False))
        new = dict(zip(named_leaves("state", subject.new_state), self.outputs, strict=False))
        self.slots = {name: Slot(old[name], new[name]) for name in old if name in new}
        self.given = sources_of(self.inputs[len(old) :])  # the batch and the key

    def evaluate(self, wanted: Sequence[Value], *arguments: PyTree) -> list[Any]:
        """Of values outside any loop or branch, for the step's arguments."""
        known = dict(zip(self.inputs, jax.tree.leaves(arguments), strict=True))
        for op in self.ops:
            if not op.scope.is_nested:
                primitive, operands = (
                    op.eqn.primitive,
                    (known.get(x, x.constant) for x in op.inputs),
                )
                results = primitive.bind(*operands, **primitive.get_bind_params(op.eqn.params))
                results = results if primitive.multiple_results else [results]
                known.update(zip(op.outputs, results, strict=True))
        return [known.get(value, value.constant) for value in wanted]

    def _new_bit(self) -> int:
        self._bits += 1
        return 1 << self._bits

    def _add(self, jaxpr: Any, inputs: list[Value], outer: Scope) -> list[Value]:
        consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, const in zip(jaxpr.constvars, consts, strict=True):
            values[var] = Value(var.aval, constant=const)

        def read(var: Any) -> Value:
            return Value(var.aval, constant=var.val) if hasattr(var, "val") else values[var]

        for eqn in jaxpr.eqns:
            operands = list(map(read, eqn.invars))
            scope = outer._replace(transforms=f"{outer.transforms}/{eqn.source_info.name_stack}")
            if eqn.primitive.name in _CALLS and not is_draw(eqn):
                caller = scope.caller or (eqn if is_jaxs_own(eqn) else None)
                results = self._add(nested_jaxprs(eqn)[0], operands, scope._replace(caller=caller))
            else:
                results = self._add_op(Op(eqn, scope, operands))
            values.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _add_op(self, op: Op) -> list[Value]:
        self.ops.append(op)
        for value in op.inputs:
            value.users.append(op)
        op.outputs = [Value(var.aval, sources_of(op.inputs), op) for var in op.eqn.outvars]

        params, scope = op.eqn.params, op.scope._replace(is_nested=True)
        if op.name == "cond":
            for number, branch in enumerate(params["branches"]):
                branches = (*scope.branches, (id(op), number))
                self._add(branch, op.inputs[1:], scope._replace(branches=branches))
        elif op.name == "scan":
            turns = self._new_bit()
            self._add_body(params["jaxpr"], op.inputs, params["num_consts"], scope, turns)
        elif op.name == "while":
            operands = op.inputs[params["cond_nconsts"] :]
            self._add_body(params["body_jaxpr"], operands, params["body_nconsts"], scope, 0)
        return op.outputs

    def _add_body(
        self, body: Any, operands: list[Value], fixed: int, scope: Scope, turns: int
    ) -> None:
        pairs = zip(body.in_avals[fixed:], operands[fixed:], strict=True)
        varying = [Value(aval, operand.sources | turns) for aval, operand in pairs]
        self._add(body, operands[:fixed] + varying, scope._replace(turns=turns))


def sources_of(values: Iterable[Value]) -> int:
    return reduce(or_, (value.sources for value in values), 0)


def is_draw(eqn: Any) -> bool:
    """Such as a call of `jax.random.normal`, which is one draw whatever it does inside."""
    if eqn.primitive.name != "jit" or not is_jaxs_own(eqn):
        return eqn.primitive.name in _DRAWS
    takes_key = any(is_key(var.aval) for var in eqn.invars)
    return takes_key and any(x.primitive.name in _DRAWS for x in equations(eqn.params["jaxpr"]))


def is_key(aval: Any) -> bool:
    return hasattr(aval, "dtype") and jnp.issubdtype(aval.dtype, jax.dtypes.prng_key)


def without_casts(value: Value) -> Value:
    while value.op and value.op.name in ("convert_element_type", "copy", "sharding_constraint"):
        value = value.op.inputs[0]
    return value


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more
