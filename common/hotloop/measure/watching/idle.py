"""Where the host was while the device was idle: the stack's samples, laid over the trace."""

import linecache
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from hotloop.measure.watching.sampler import LOOK, PERIOD_S, Look
from hotloop.measure.watching.stacks import Line
from hotloop.measure.watching.timeline import HostEvents, Timeline

FEWEST_SAMPLES = 30
SMALLEST_KIND, SMALLEST_LINE, MOST_LINES = 0.02, 0.01, 3  # of those that are printed
MANY_WAITS = 5

Kind = Literal["host", "read", "eager", "dispatch", "transfer"]

_KINDS: dict[Kind, tuple[str, str]] = {
    "host": (
        "the host's own work, such as loading or logging",
        "Do it ahead in another thread or process, less often, or keep the data on the device.",
    ),
    "read": ("reading results back", "Keep them as arrays, and read many at once, now and then."),
    "eager": ("JAX code outside jit", "Move it into the jitted step."),
    "dispatch": ("calling jitted functions", "Scan many steps in one call, as hotloop.loop does."),
    "transfer": ("copying to the device", "Copy the data once, or ahead, in a compact dtype."),
}
_READS = {"_value", "_item", "item", "tolist", "device_get", "block_until_ready", "__array__"}
_READS |= {"__float__", "__int__", "__bool__", "__format__", "__str__", "__repr__"}
_TRANSFERS = re.compile(r"device_put|(as)?array$|make_array_from")
_JIT = re.compile(
    r"jax\._src\.(pjit|stages|pmap|interpreters\.pxla)|equinox\._jit|flax\.nnx\.transforms\.compil"
)
_JAX = re.compile(r"jax\.(?!_src\.(tree|traceback_util|profiler|util|config|monitoring))")
_MODELS = re.compile(r"(optax|equinox|haiku|flax\.(linen|nnx|core|training\.train_state))\b")


class Cause(NamedTuple):
    kind: Kind
    file: str
    line: int
    share: float  # of the device's idle time

    def __str__(self) -> str:
        return str(Line(self.file, self.line))


def find_causes(
    looks: Sequence[Look | None], events: HostEvents, device: Timeline, left_out: Timeline
) -> tuple[list[Cause], Cause | None]:
    """Largest first; and the read, if any, at which the host sits out the device's busy time."""
    times = events.marks(LOOK)[: len(looks)]
    if len(times) < 2:
        return [], None
    kinds = _kinds(looks[: len(times)], times, events)
    # A look comes late if a call holds Python's lock. It then stands for all that were due.
    due = np.arange(times[0], times[-1], PERIOD_S)
    due = due[~left_out.holds(due)]
    answers = np.searchsorted(times, due)
    busy = device.holds(due)

    def causes(answers: NDArray[np.intp]) -> list[Cause]:
        places = Counter(
            (kinds[i], look.file, look.line) for i in answers if (look := looks[i]) and kinds[i]
        )
        return [Cause(*place, count / len(answers)) for place, count in places.most_common()]

    if (~busy).sum() < FEWEST_SAMPLES:
        return [], None
    wait = next((cause for cause in causes(answers[busy]) if cause.kind == "read"), None)
    turns = np.count_nonzero(np.diff([kinds[i] == "read" for i in answers])) / 2
    blocks = wait and wait.share > 0.5 and turns >= MANY_WAITS and busy.mean() > 0.1
    return causes(answers[~busy]), wait if blocks else None


def shares_by_kind(causes: list[Cause]) -> dict[Kind, float]:
    """Largest first. A loader or an unjitted update may be spread over many lines."""
    shares: dict[Kind, float] = defaultdict(float)
    for cause in causes:
        shares[cause.kind] += cause.share
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def title_of(kind: Kind) -> str:
    return _KINDS[kind][0]


def describe(causes: list[Cause]) -> Iterator[str]:
    for kind, share in shares_by_kind(causes).items():
        if share >= SMALLEST_KIND:
            title, cure = _KINDS[kind]
            yield from textwrap.wrap(
                f"{share:4.0%} {title}. {cure}", 100, subsequent_indent=" " * 5
            )
            first, *others = [cause for cause in causes if cause.kind == kind][:MOST_LINES]
            shown = [first, *(cause for cause in others if cause.share >= SMALLEST_LINE)]
            yield from (f"     {cause.share:4.0%} {cause}" for cause in shown)


def is_jax_function(name: str) -> bool:
    """Such as `multiply` or `_normal`, which JAX jits itself, and compiles for each shape."""
    modules = jax.numpy, jax.nn, jax.lax, jax.random
    return any(name.lstrip("_") in vars(module) for module in modules)


def _kinds(
    looks: Sequence[Look | None], times: NDArray[np.float64], events: HostEvents
) -> list[Kind | None]:
    """A jitted function is called from C++, so only the trace shows that a line is such a call."""
    called = events.during(r"PjitFunction\((.*)\)", times)
    copying = events.during(r"(DevicePut)", times)
    callees: dict[object, Counter[str | None]] = defaultdict(Counter)
    for look, name in zip(looks, called, strict=True):
        callees[look and look[:3]][name] += 1

    def callee(look: Look) -> str | None:
        """A look often lands just after the call, so the others at that place speak for it."""
        names = callees[look[:3]]
        name = next((name for name, _ in names.most_common(2) if name), None)
        return name if names[None] <= 0.9 * names.total() else None

    known = {look: _kind(look, callee(look)) for look in set(looks) if look}
    kinds = [known[look] if look else None for look in looks]
    return ["transfer" if k == "dispatch" and c else k for k, c in zip(kinds, copying, strict=True)]


def _kind(look: Look, callee: str | None) -> Kind | None:
    if any(function == "_xla_gc_callback" for _, function in look.calls):
        return "host"  # Python collects its garbage, and JAX is only told
    modules = [module for module, _ in look.calls]
    if "hotloop.measure.watching.watcher" in modules:
        return None
    in_jax = [function for module, function in look.calls if _JAX.match(module)]
    in_model = any(map(_MODELS.match, modules))
    if _READS.intersection(in_jax):
        return "read"
    outermost = next((m for m in modules if _JAX.match(m) or _JIT.match(m)), "")
    if _JIT.match(outermost):
        return "eager" if callee and _is_jaxs(callee, look) else "dispatch"
    if in_jax:
        return "transfer" if _TRANSFERS.match(in_jax[0]) and not in_model else "eager"
    if callee:
        return "eager" if _is_jaxs(callee, look) else "dispatch"
    if in_model:
        return "eager"
    waits = not modules and "block_until_ready" in linecache.getline(look.file, look.line)
    return "read" if waits else "host"


def _is_jaxs(callee: str, look: Look) -> bool:
    """`jnp.average(x)` is JAX's, and `average(x)` the user's."""
    bare = re.search(rf"(?<![.\w]){re.escape(callee)}\(", linecache.getline(look.file, look.line))
    return is_jax_function(callee) and not bare
