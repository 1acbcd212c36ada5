"""Faults that show in a step's trace. Each check yields what it finds, with the cure."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hotloop.loop import (
    CAPTURED_WARNING_BYTES,
    PyTree,
    captured_arrays,
    equations,
    named_leaves,
    source_of,
    total_bytes,
)
from hotloop.measure.diagnosis.subject import Subject
from hotloop.measure.diagnosis.work import bytes_of, live
from hotloop.measure.differences import changes_between, facts_of, type_name

UNROLLED_REPEATS = 50
MANY_LEAVES = 200
SMALL_LEAF_BYTES = 8 * 2**10
LARGE_BATCH_BYTES = 2**20
LARGE_STATE_BYTES = 64 * 2**20
STACKED_BYTES, MOST_TURNS = 2**30, 10**7


class Finding(NamedTuple):
    kind: str
    problem: str
    cure: str


def find_faults(subject: Subject, later_batches: Iterable[PyTree]) -> list[Finding]:
    checks = [
        _state_that_changes_type,
        _jit_made_anew,
        _captured_constants,
        _callbacks,
        _unrolled_loop,
        _many_leaves,
        _outsized_loops,
        _float64,
        _unusable_donation,
        _slow_convolution,
    ]
    found = [finding for check in checks for finding in check(subject)]
    return [*_batches_that_differ(subject.inputs[0], later_batches), *found]


def _batches_that_differ(first: PyTree, later: Iterable[PyTree]) -> Iterator[Finding]:
    for number, batch in enumerate(later, start=2):
        if change := _type_change("batch", first, batch):
            yield Finding(
                "recompilation",
                f"Batch {number} compiles the step again: {change}.",
                "Give all batches one shape and dtype: pad and mask a short one, or drop it.",
            )
            return


def _state_that_changes_type(subject: Subject) -> Iterator[Finding]:
    change = _type_change("state", subject.state, subject.new_state)
    if change or not subject.keeps_static:
        change = change or "a static field of the state changes, such as a Python number in it"
        yield Finding(
            "recompilation",
            f"The second call compiles the step again: {change}.",
            "Start the state as the step returns it: arrays of the final shape with an explicit "
            "dtype, not Python numbers or None, and nothing that changes in a static field.",
        )


def _jit_made_anew(subject: Subject) -> Iterator[Finding]:
    """Only in a step that is nothing but jitted calls, which its author will not jit again."""
    calls = subject.jaxpr.eqns
    if all(eqn.primitive.name == "jit" for eqn in calls):
        again = subject.again().jaxpr.eqns
        for first, second in zip(calls, again, strict=False):
            if first.params["jaxpr"] is not second.params.get("jaxpr"):
                yield Finding(
                    "recompilation",
                    f"Every call jits a new function, and so compiles again, {source_of(first)}.",
                    "Call jax.jit once, outside the step, and pass what changes as an argument.",
                )


def _captured_constants(subject: Subject) -> Iterator[Finding]:
    arrays = captured_arrays(subject.jaxpr)
    if (size := total_bytes(arrays)) > CAPTURED_WARNING_BYTES:
        yield Finding(
            "constants",
            f"The step closes over {mib(size)} of arrays, the largest "
            f"{type_name(max(arrays, key=total_bytes))}. They are compiled into the program, "
            "which slows compilation and copies them.",
            "Pass them as an argument, in the batch or the state.",
        )


def _callbacks(subject: Subject) -> Iterator[Finding]:
    kinds = ("debug_print", "debug_callback", "io_callback", "pure_callback")
    calls = [eqn for eqn in equations(subject.jaxpr) if eqn.primitive.name in kinds]
    calls = [eqn for eqn in calls if not _only_raises(eqn)]
    for name, source in dict.fromkeys((eqn.primitive.name, source_of(eqn)) for eqn in calls):
        yield Finding(
            "callback",
            f"The device waits for Python to run a {name} {source}.",
            "Return the values as metrics and handle them between chunks, or rewrite the "
            "function in jax.numpy.",
        )


def _only_raises(callback: Any) -> bool:
    """Those of `equinox.error_if` run only when its check fails."""
    frames = callback.source_info.traceback.frames if callback.source_info.traceback else []
    return any(frame.file_name.endswith("equinox/_errors.py") for frame in frames)


def _unrolled_loop(subject: Subject) -> Iterator[Finding]:
    """A Python loop leaves the same operation, with the same call stack, many times over."""
    repeats: Counter[Any] = Counter()
    examples = {}
    for eqn in {id(eqn): eqn for eqn in equations(subject.jaxpr)}.values():
        site = eqn.source_info.traceback, eqn.primitive, *(var.aval for var in eqn.outvars)
        repeats[site] += 1
        examples[site] = eqn
    for site, count in repeats.most_common():
        if count < UNROLLED_REPEATS:
            return
        if site[0] and not any(frame.function_name == "tree_map" for frame in site[0].frames):
            yield Finding(
                "unrolled_loop",
                f"A Python loop has written one operation into the program {count:,} times, "
                f"{source_of(examples[site])}. The program has {repeats.total():,} operations, "
                "and compilation grows with them.",
                "Use lax.scan or lax.fori_loop if each turn needs the last, and jax.vmap if not.",
            )
            return


def _many_leaves(subject: Subject) -> Iterator[Finding]:
    trees = {"The state": subject.state, "The batch": subject.inputs[0]}
    for eqn in equations(subject.jaxpr):
        if eqn.primitive.name in ("scan", "while") and len(eqn.outvars) >= MANY_LEAVES:
            carried = eqn.outvars[: eqn.params.get("num_carry")]
            trees[f"The carry of the loop {source_of(eqn)}"] = [var.aval for var in carried]
    for name, tree in trees.items():
        count = len(jax.tree.leaves(tree))
        if count >= MANY_LEAVES and (mean := total_bytes(tree) / count) <= SMALL_LEAF_BYTES:
            yield Finding(
                "many_leaves",
                f"{name} has {count:,} arrays of {mean:,.0f} bytes on average. Each is handled "
                "apart in every call or turn, and tree_map compiles its function once for each.",
                "Stack the arrays that are alike, and use jax.vmap or lax.scan over the stack.",
            )
            return


def _outsized_loops(subject: Subject) -> Iterator[Finding]:
    """A scan under `grad` must keep what its gradient needs."""
    for eqn in equations(live(subject.jaxpr)):
        if eqn.primitive.name != "scan":
            continue
        size = sum(map(bytes_of, eqn.outvars[eqn.params["num_carry"] :]))
        if size >= STACKED_BYTES and not _is_differentiated(eqn):
            yield Finding(
                "stacked_outputs",
                f"The scan {source_of(eqn)} stacks {size / 2**30:,.1f} GiB of outputs.",
                "Sum or thin them in the carry, or take the turns in chunks, as Loop does.",
            )
        elif eqn.params["length"] >= MOST_TURNS:
            yield Finding(
                "long_loop",
                f"The loop {source_of(eqn)} takes {eqn.params['length']:,} turns in one call. "
                "Until it ends, Ctrl-C cannot stop it, and nothing can be printed or saved.",
                "Make its body the step, and take it in chunks, as Loop does.",
            )


def _is_differentiated(eqn: Any) -> bool:
    frames = eqn.source_info.traceback.frames if eqn.source_info.traceback else []
    return any("linearize" in f.function_name or "vjp" in f.function_name.lower() for f in frames)


def _float64(subject: Subject) -> Iterator[Finding]:
    """A step that is float64 throughout means it. One that widens on the way does not."""
    leaves = named_leaves("state", subject.state) | named_leaves("batch", subject.inputs[0])
    wide = [name for name, x in leaves.items() if getattr(x, "dtype", None) == np.float64]
    if jnp.result_type(float) != np.float64:
        large = [x for x in wide if x.startswith("batch") and leaves[x].nbytes >= LARGE_BATCH_BYTES]
        if large:
            yield Finding(
                "float64",
                f"{large[0]} is float64, so the host converts it to float32 in every call.",
                "Convert the data once, with .astype(np.float32).",
            )
        return

    if not any(_is_narrow(jax.typeof(x)) for x in leaves.values()):
        return
    for eqn in equations(subject.jaxpr):
        widened = any(v.aval.dtype == np.float64 and v.aval.size > 1 for v in eqn.outvars)
        if widened and any(_is_narrow(var.aval) for var in eqn.invars):
            cause = f"{wide[0]} is float64" if wide else "a NumPy value or a default dtype"
            yield Finding(
                "float64",
                f"The step widens to float64 {source_of(eqn)}; look at {cause}. That doubles the "
                "memory traffic, and most GPUs compute it many times more slowly.",
                "With x64 on, NumPy arrays and jnp.zeros are float64: give them dtype=float32.",
            )
            return


def _unusable_donation(subject: Subject) -> Iterator[Finding]:
    state = named_leaves("state", subject.state)
    donated = _donated(subject)
    if call := subject.jitted_call:
        returned = min(total_bytes(subject.state), sum(map(bytes_of, call.outvars)))
        if (size := returned - total_bytes(donated)) >= LARGE_STATE_BYTES:
            yield Finding(
                "donation",
                f"The state is not donated, so each step allocates another {mib(size)}.",
                "Use jax.jit(step, donate_argnums=0), and do not read the old state afterwards. "
                "nnx.jit takes the same, and eqx.filter_jit and Loop take donate=.",
            )

    owners: dict[int, str] = {}
    for name, leaf in state.items():
        if isinstance(leaf, jax.Array) and owners.setdefault(id(leaf), name) != name and donated:
            yield Finding(
                "donation",
                f"{owners[id(leaf)]} and {name} are one array, which cannot be donated twice.",
                "Start from jax.tree.map(jnp.copy, state).",
            )
            break

    room = Counter(map(total_bytes, jax.tree.leaves((subject.new_state, subject.rest))))
    unusable = []
    for name, leaf in donated.items():
        room[size := total_bytes(jax.typeof(leaf))] -= 1
        # Equinox's donate="all" takes the batch too, and without harm.
        if room[size] < 0 and (name in state or not subject.has_objects):
            unusable.append(f"{name} ({type_name(leaf)})")
    if unusable:
        yield Finding(
            "donation",
            f"{', '.join(unusable[:3])} cannot be donated: no output is of that size.",
            "Donate only the state, and return each of its arrays with its shape and dtype.",
        )


def _slow_convolution(subject: Subject) -> Iterator[Finding]:
    if jax.default_backend() != "cpu":
        return
    for eqn in equations(subject.jaxpr):
        if eqn.primitive.name == "conv_general_dilated" and not _has_fast_layout(eqn):
            yield Finding(
                "slow_convolution",
                f"The convolution {source_of(eqn)}, or its gradient, has a layout that XLA runs "
                "on a CPU's slow path inside a scan, often ten times slower than outside one.",
                "Use hotloop.vision.conv.Conv in place of nn.Conv: it has its own kernel for a "
                "CPU. Or keep a Python loop over the jitted step.",
            )
            return


def _has_fast_layout(convolution: Any) -> bool:
    """NHWC and HWIO. XLA brings other layouts, which gradients have, to it only outside loops."""
    last = convolution.invars[0].aval.ndim - 1
    images, kernel = (0, last, *range(1, last)), (last, last - 1, *range(last - 1))
    return tuple(convolution.params["dimension_numbers"]) == (images, kernel, images)


def _donated(subject: Subject) -> dict[str, Any]:
    """The arrays that a jitted step donates. Whoever jits another will want to donate the state."""
    if not subject.jitted_call:
        return named_leaves("state", subject.state)
    leaves: dict[str, Any] = {}
    for name, tree in zip(
        ("state", "batch", "key"), (subject.state, *subject.inputs), strict=False
    ):
        leaves |= named_leaves(name, tree)
    given = subject.donated
    arguments = zip(leaves.items(), subject.jaxpr.jaxpr.invars, strict=True)
    return {name: leaf for (name, leaf), var in arguments if id(var) in given}


def _type_change(name: str, before: PyTree, after: PyTree) -> str | None:
    """The first difference that `jax.jit` would compile again for."""
    old, new = named_leaves(name, before), named_leaves(name, after)
    for place in old | new:
        if place not in old or place not in new:
            return f"{place} {'appears' if place in new else 'disappears'}"
        if type_name(old[place]) != type_name(new[place]):
            return f"{place} goes from {type_name(old[place])} to {type_name(new[place])}"
    old_tree: object = jax.tree.structure(before)
    if old_tree != jax.tree.structure(after):
        changes = changes_between(facts_of({name: before}), facts_of({name: after}))
        static = [change for change in changes if change.kind not in ("array", "sharding")]
        return f"a container or static field changes: {static[0] if static else name}"
    return None


def _is_narrow(kind: Any) -> bool:
    return jnp.issubdtype(kind.dtype, jnp.floating) and kind.dtype != np.float64 and kind.size > 1


def mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
