"""A state as arrays by name, such as `state.params.w`, and the way back."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from hotloop import sharding
from hotloop.inputs import InputError
from hotloop.keys import bits_of, to_numpy, wrap_keys_like
from hotloop.loop import static, ties


class Source(Protocol):
    """An array, or a stored one that reads only the slices that it is asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...
    def __getitem__(self, index: Any, /) -> Any: ...


def names_in(state: Any, root: str = "state") -> dict[Any, str]:
    """By the path of each leaf. Where two read alike, as "a.b" and a.b do, both are spelled out."""
    if any(map(static.is_hijax, jax.tree.leaves(state))):
        raise InputError("a run cannot store hijax variables: use nnx.with_vars(hijax=False)")
    paths = [path for path, _ in jax.tree.leaves_with_path(state)]
    plain = {path: root + "".join(f".{_text_of(key)}" for key in path) for path in paths}
    uses = Counter(name.rstrip("/") for name in plain.values())  # to Orbax, "a/" is "a"
    return {
        path: name if uses[name.rstrip("/")] == 1 else root + ascii(path)
        for path, name in plain.items()
    }


def named_arrays(state: Any, root: str = "state") -> dict[str, Any]:
    """The leaves that a loop carries, where they are. Empty arrays hold nothing."""
    # A shared NNX variable is stored for each of its places.
    names, carried = names_in(state, root), static.split(ties.folded(state, {}))[0]
    return {names[path]: x for path, x in jax.tree.leaves_with_path(carried) if np.size(x)}


def as_plain(leaf: Any) -> Any:
    """A key as its bits, and a Python number in NumPy. No array moves."""
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return jax.eval_shape(bits_of, leaf)
    return bits_of(leaf) if isinstance(leaf, jax.Array) else np.asarray(leaf)


def replaced(state: Any, new: Callable[[str, Any], Any], root: str = "state") -> Any:
    """With `new(name, leaf)` for each leaf. An NNX object stays shared, unless its values part."""
    names, old = names_in(state, root), dict(jax.tree.leaves_with_path(state))
    leaves = {path: new(names[path], leaf) for path, leaf in old.items()}
    shared = ties.ties_in(state)
    parted = set()
    for path, leaf in leaves.items():
        if (place := ties.tie_over(path, shared)) is None or leaf is old[path]:
            continue
        first = ties.first_place(path, shared)
        if leaves[first] is old[first]:
            leaves[first] = leaf
        elif not jnp.array_equal(as_plain(leaves[first]), as_plain(leaf), equal_nan=True):
            parted.add(place)
    state = jax.tree.unflatten(jax.tree.structure(state), leaves.values())
    return ties.tied(state, {place: shared[place] for place in shared.keys() - parted})


def misfit(template: Any, arrays: Mapping[str, Source]) -> tuple[str, str, str] | None:
    """The name, stored type and wanted type of the first array that does not fit, if any."""
    wanted, names = named_arrays(template), names_in(template)
    for path, leaf in jax.tree.leaves_with_path(template):
        # In an Equinox module, a number is stored only if the step changes it.
        if static.is_number(leaf) and names[path] in arrays:
            wanted[names[path]] = leaf
    for name in sorted({*wanted, *arrays}):
        if name not in wanted or name not in arrays or not fits(wanted[name], arrays[name]):
            return name, type_of(arrays.get(name)), type_of(wanted.get(name))
    return None


def restore_into(template: Any, arrays: Mapping[str, Source]) -> Any:
    """`template` with these values. Orbax would cast another dtype without a word."""
    if fault := misfit(template, arrays):
        name, stored, ours = fault
        raise InputError(
            f"the checkpoint does not fit: its {name} is {stored}, and the recipe's is {ours}"
        )
    return replaced(template, lambda name, x: placed_as(x, arrays[name]) if name in arrays else x)


def fits(leaf: Any, stored: Source) -> bool:
    """A loop narrows what the host gives it to 32 bits, unless JAX is set to 64."""
    plain = as_plain(leaf)
    if stored.shape != plain.shape:
        return False
    if isinstance(plain, np.ndarray):
        with jax.enable_x64(False):
            return stored.dtype in (plain.dtype, jax.dtypes.canonicalize_dtype(plain.dtype))
    return stored.dtype == plain.dtype


def placed_as(leaf: Any, stored: Source) -> Any:
    """With the sharding of `leaf`, or on the host if that is. A process reads only its shards."""
    if not isinstance(leaf, jax.Array | jax.ShapeDtypeStruct):
        return np.asarray(stored[...])
    with jax.enable_x64(True):  # a recipe may restore outside the scope that its state was made in
        if leaf.sharding is None or not getattr(leaf, "committed", True):
            array = jax.device_put(np.asarray(stored[...]))  # free to follow the data's devices
        else:
            array = jax.make_array_from_callback(stored.shape, leaf.sharding, stored.__getitem__)
        return wrap_keys_like(leaf, array)


def from_first_process(template: Any, state: Any) -> Any:
    """The first process's `state`, which was made from `template`, in every process."""
    names, arrays = names_in(template), named_arrays(state)
    leaves = {names[path]: x for path, x in jax.tree.leaves_with_path(template)}
    sent = {
        name: (np.array(name in arrays), to_numpy(arrays.get(name, x)).astype(as_plain(x).dtype))
        for name, x in leaves.items()
        if static.is_number(x) or (static.is_array(x) and np.size(x))
    }
    received = {name: x for name, (is_held, x) in sharding.broadcast(sent).items() if is_held}
    return restore_into(template, received)


def type_of(array: Any) -> str:
    if array is None:
        return "absent"
    is_leaf = static.is_array(array) or static.is_number(array)
    plain = as_plain(array) if is_leaf else array
    return f"{plain.dtype}{list(plain.shape)}"


def size_of(state: Any) -> int:
    """In bytes, over all devices. A copy on another device does not count."""
    return sum(as_plain(x).nbytes for x in named_arrays(state).values())


def _text_of(key: Any) -> str:
    text = jax.tree_util.keystr((key,), simple=True)
    return text.encode(errors="backslashreplace").decode()
