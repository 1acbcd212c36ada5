"""A traced function in two parts: its form, and the constants in it.

Two traces of one step, with `dropout=0.1` and with `0.2`, have the same form. Evaluating that form
with the constants as arguments gives one function for both, whatever Python did to the numbers on
the way. Forms are taken after differentiation, so custom derivatives have done their work.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
from jax import lax

from hotloop.keys import to_numpy
from hotloop.loop import nested_jaxprs

_CALLS = "jit", "closed_call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call"


class Constant(NamedTuple):
    place: int  # in the list of constants
    type: Any


Operand = int | Constant  # a number counts the form's inputs, and then its operations' results


@dataclass(frozen=True)
class Operation:
    primitive: Any
    operands: list[Operand]
    types: list[Any]  # of the results
    settings: Any  # `params`, as far as they matter, in a shape that compares by value
    bodies: list["Form"]  # of a call, a loop or a branch
    inner: slice  # the constants in those
    params: dict[str, Any] = field(compare=False)


@dataclass(frozen=True)
class Form:
    inputs: list[Any]
    operations: list[Operation]
    outputs: list[Operand]

    def __call__(self, constants: Sequence[Any], *args: Any) -> list[Any]:
        """Any of the constants may be traced."""
        values = list(args)

        def read(operand: Operand) -> Any:
            return constants[operand.place] if isinstance(operand, Constant) else values[operand]

        for op in self.operations:
            operands = list(map(read, op.operands))
            if any(isinstance(x, jax.core.Tracer) for x in constants[op.inner]):
                # Traced anew, its bodies close over those constants, and JAX passes them in.
                bodies = [partial(body, constants) for body in op.bodies]
                values += _AGAIN[op.primitive.name](operands, *bodies, **op.settings)
            else:
                results = op.primitive.bind(*operands, **op.primitive.get_bind_params(op.params))
                values += results if op.primitive.multiple_results else [results]
        return list(map(read, self.outputs))

    def uses_of(self, number: int) -> int:
        """How many operations read this input, and how many outputs it is."""
        return self.outputs.count(number) + sum(number in op.operands for op in self.operations)


def form_of(jaxpr: Any, constants: list[Any]) -> Form:
    """Its constants are appended to the list."""

    def constant(value: Any, aval: Any) -> Constant:
        constants.append(value)
        return Constant(len(constants) - 1, aval)

    def operand(atom: Any) -> Operand:
        return constant(atom.val, atom.aval) if hasattr(atom, "val") else known[atom]

    consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
    known: dict[Any, Operand] = {var: number for number, var in enumerate(jaxpr.invars)}
    known |= {var: constant(x, var.aval) for var, x in zip(jaxpr.constvars, consts, strict=True)}
    operations, count = [], len(jaxpr.invars)
    for eqn in jaxpr.eqns:
        operands, first = list(map(operand, eqn.invars)), len(constants)
        settings, inner = _parts_of(eqn)
        bodies = [form_of(body, constants) for body in inner]
        types, span = [var.aval for var in eqn.outvars], slice(first, len(constants))
        operations.append(
            Operation(eqn.primitive, operands, types, settings, bodies, span, eqn.params)
        )
        known |= {var: number for number, var in enumerate(eqn.outvars, start=count)}
        count += len(eqn.outvars)
    return Form([var.aval for var in jaxpr.invars], operations, list(map(operand, jaxpr.outvars)))


def same_values(a: Any, b: Any) -> bool:
    """Of two arrays or numbers, bit for bit."""
    return a is b or _bits(a) == _bits(b)


def _bits(x: Any) -> Any:
    array = to_numpy(x)
    return array.dtype, array.shape, array.tobytes()


def _parts_of(eqn: Any) -> tuple[dict[str, Any], Sequence[Any]]:
    """Its settings, and the bodies whose constants can be lifted out."""
    name, params = eqn.primitive.name, eqn.params
    if name in _CALLS:
        return {}, nested_jaxprs(eqn)
    if name == "cond" and not params.get("branches_platforms"):
        return {}, params["branches"]
    if name == "while":
        counts = params["cond_nconsts"], params["body_nconsts"]
        return {"counts": counts}, [params["cond_jaxpr"], params["body_jaxpr"]]
    if name == "scan":
        if "ft_in" in params:  # since JAX 0.11
            fixed, carry, _ = params["ft_in"].unpack()
            counts = len(fixed), len(carry)
        else:
            counts = params["num_consts"], params["num_carry"]
        options = {key: params[key] for key in ("length", "reverse", "unroll")}
        return {"counts": counts, **options}, [params["jaxpr"]]
    return {key: _by_value(value) for key, value in params.items()}, []


def _by_value(param: Any) -> Any:
    """Any other operation's body, such as a scatter's, has to be equal in its constants too."""
    if hasattr(param, "eqns"):
        constants: list[Any] = []
        return form_of(param, constants), list(map(_bits, constants))
    return list(map(_by_value, param)) if isinstance(param, tuple) else param


Body = Callable[..., list[Any]]


def _call(operands: list[Any], body: Body) -> list[Any]:
    return body(*operands)


def _cond(operands: list[Any], *branches: Body) -> list[Any]:
    return lax.switch(operands[0], branches, *operands[1:])


def _while(operands: list[Any], test: Body, body: Body, counts: tuple[int, int]) -> list[Any]:
    for_test, for_body, carry = _split(operands, *counts)
    return lax.while_loop(lambda x: test(*for_test, *x)[0], lambda x: body(*for_body, *x), carry)


def _scan(operands: list[Any], body: Body, counts: tuple[int, int], **options: Any) -> list[Any]:
    fixed, carry, xs = _split(operands, *counts)

    def advance(carry: list[Any], x: list[Any]) -> tuple[list[Any], list[Any]]:
        results = body(*fixed, *carry, *x)
        return results[: len(carry)], results[len(carry) :]

    carry, ys = lax.scan(advance, carry, xs, **options)
    return [*carry, *ys]


def _split(items: list[Any], first: int, second: int) -> tuple[list[Any], list[Any], list[Any]]:
    return items[:first], items[first : first + second], items[first + second :]


_AGAIN: dict[str, Body] = {"cond": _cond, "while": _while, "scan": _scan}
_AGAIN |= dict.fromkeys(_CALLS, _call)
