"""The pure half of the engine: a step, a chunk and a whole run as functions of arrays.

Every mode is made of `begin`, `advance` and `summarize`. They differ only in what repeats
`advance`: Python, or the compiled program.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from .data.batches import streamed_batches
from .finite import are_finite, host_can_check, is_among, metric_name, was_skipped, watched_arrays
from .lean import draw_ahead, scan_packed
from .results import PyTree, Solution, Status
from .schedule import Schedule
from .static import strongly_typed

Step = Callable[[Any, Any, jax.Array], tuple[Any, Any]]
Sample = Callable[[Any, jax.Array, jax.Array], Any]
Report = Callable[[Any, Any], Any]
Review = Callable[[Any, Any], Any]
Until = Callable[[Any, Any], ArrayLike]

STEPS_SCOPE = "hotloop_steps"  # names a GPU's loop over the steps, in profiles and in a plan


class MetricRows(NamedTuple):
    """The metrics of a chunk under way."""

    start: jax.Array
    taken: jax.Array
    per_step: PyTree  # the metrics, and `was_skipped`; zero past row `taken`
    began_finite: jax.Array  # for each array of the state. One that did not uses inf as a marker


class Carry(NamedTuple):
    state: PyTree
    recorded: MetricRows


class Summary(NamedTuple):
    step: jax.Array
    status: jax.Array
    bad_step: jax.Array
    metrics: PyTree
    per_step: PyTree
    report: PyTree
    skipped: jax.Array | None = None  # for each step
    is_finite: jax.Array | None = None  # for each array of the state


@dataclass(frozen=True)
class Program:
    step: Step
    sample: Sample | None
    report: Report
    until: Until
    unroll: int
    review: Review | None = None
    may_be_nan: tuple[str, ...] = ()
    room_ahead: int = 2**26  # bytes, for the batches that a GPU draws before a chunk's loop
    returns_to_host: bool = False  # after each chunk, and that checks the state if it can

    def begin(
        self, state: PyTree, data: PyTree, key: jax.Array, start: ArrayLike, rows: int
    ) -> tuple[Carry, jax.Array]:
        """A private copy of the state, safe to donate; room for `rows` steps; the run's keys."""
        keys, start = jax.random.split(key), jnp.asarray(start, jnp.int32)
        _, metrics = jax.eval_shape(self.take_step, state, data, keys, start)
        row = metrics, was_skipped(state)
        per_step = jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), x.dtype), row)
        recorded = MetricRows(start, jnp.int32(0), per_step, self.are_finite(state))
        return Carry(jax.tree.map(jnp.copy, state), recorded), keys

    def are_finite(self, state: PyTree) -> jax.Array:
        if self.returns_to_host and host_can_check():
            return jnp.zeros(0, bool)
        return are_finite(list(watched_arrays(state, self.may_be_nan).values()))

    def take_step(
        self, state: PyTree, data: PyTree, keys: jax.Array, number: ArrayLike
    ) -> tuple[PyTree, PyTree]:
        state, metrics = self.step(state, *self.draw(data, keys, number))
        return strongly_typed(state), metrics

    def draw(self, data: PyTree, keys: jax.Array, number: ArrayLike) -> tuple[PyTree, jax.Array]:
        """Batch and key depend on the run's key and the step's number, and on nothing else."""
        sample_key, step_key = _keys_for(keys, number)
        if self.sample:
            return self.sample(data, sample_key, jnp.asarray(number)), step_key
        return streamed_batches(data, number), step_key

    def advance(self, carry: Carry, data: PyTree, keys: jax.Array) -> Carry:
        state, recorded = carry
        state, metrics = self.take_step(state, data, keys, recorded.start + recorded.taken)
        return Carry(state, _record(recorded, (metrics, was_skipped(state))))

    def summarize(
        self, carry: Carry, data: PyTree, steps: ArrayLike, complete: ArrayLike = True
    ) -> tuple[PyTree, Summary]:
        """A chunk that was cut short is neither reviewed nor judged, so a resume is exact."""
        state, (start, taken, (per_step, skipped), began_finite) = carry
        step = start + taken
        report = self.report(state, data)
        if self.review:
            new = strongly_typed(self.review(state, report))
            if complete is not True:
                new = jax.tree.map(partial(jnp.where, complete), new, state)
            state = new

        # No step has seen the last update yet, but the report has. It may hold an honest inf.
        reported = jax.tree.leaves(self.without_declared_nan(report))
        spoiled = jnp.any(jnp.array([jnp.isnan(x).any() for x in reported]))
        is_finite = self.are_finite(state)
        spoiled |= jnp.any(began_finite & ~is_finite)
        bad_row = jnp.where(spoiled, taken - 1, taken)
        for values in jax.tree.leaves(self.without_declared_nan(per_step)):
            finite = jnp.isfinite(values).all(axis=range(1, values.ndim))
            finite = finite if skipped is None else finite | skipped
            bad_row = jnp.where(finite.all(), bad_row, jnp.minimum(bad_row, finite.argmin()))
        failed = bad_row < taken

        status = jnp.where(step == steps, Status.STEPS, Status.RUNNING)
        status = jnp.where(
            jnp.logical_and(self.until(state, report), complete), Status.CONVERGED, status
        )
        status = jnp.where(failed, Status.NON_FINITE, status)
        bad_step = jnp.where(failed, start + bad_row, -1)
        means = jax.tree.map_with_path(partial(self._chunk_mean, taken, skipped), per_step)
        status, bad_step = jnp.int32(status), jnp.int32(bad_step)
        return state, Summary(step, status, bad_step, means, per_step, report, skipped, is_finite)

    def without_declared_nan(self, values: PyTree) -> PyTree:
        """Metrics or a report, with zero for each NaN that `may_be_nan` allows."""

        def cleared(path: Any, x: Any) -> Any:
            return (
                jnp.where(jnp.isnan(x), 0, x) if is_among(metric_name(path), self.may_be_nan) else x
            )

        return jax.tree.map_with_path(cleared, values)

    def _chunk_mean(
        self, taken: jax.Array, skipped: jax.Array | None, path: Any, rows: jax.Array
    ) -> jax.Array:
        missing = jnp.isnan(rows) if is_among(metric_name(path), self.may_be_nan) else False
        if skipped is not None:
            missing |= jnp.expand_dims(skipped, range(1, rows.ndim)) & ~jnp.isfinite(rows)
        if missing is False:
            return _mean(taken, rows)
        return _mean(taken - jnp.sum(missing, 0, taken.dtype), jnp.where(missing, 0, rows))

    def chunk(
        self,
        state: PyTree,
        data: PyTree,
        key: jax.Array,
        start: ArrayLike,
        steps: ArrayLike,
        length: ArrayLike,
        rows: int,
    ) -> tuple[PyTree, Summary]:
        """`length` steps, with room for the metrics of `rows`."""
        carry, keys = self.begin(state, data, key, start, rows)

        def body(carry: Carry, _: None) -> tuple[Carry, None]:
            return self.advance(carry, data, keys), None

        if not isinstance(length, int):  # given at run time, so that chunks share a program
            carry = lax.fori_loop(0, length, lambda _, carry: body(carry, None)[0], carry)
        elif jax.default_backend() == "gpu" and length == rows:
            carry = self._lean_steps(carry, data, keys, length)
        else:
            carry, _ = lax.scan(body, carry, length=length, unroll=self.unroll)
        return self.summarize(carry, data, steps)

    def _lean_steps(self, carry: Carry, data: PyTree, keys: jax.Array, length: int) -> Carry:
        """The same as `length` times `advance`, with fewer kernels in each step."""
        start = carry.recorded.start
        numbers = start + jnp.arange(length, dtype=jnp.int32)
        ahead = None
        if self.sample:
            ahead = draw_ahead(lambda n: self.draw(data, keys, n)[0], numbers, self.room_ahead)

        def take_step(state: PyTree, inputs: tuple[jax.Array, PyTree]) -> tuple[PyTree, PyTree]:
            number, drawn = inputs
            batch, key = self.draw(data, keys, number)  # XLA drops the batch if it is not used
            state, metrics = self.step(state, batch if drawn is None else drawn, key)
            return strongly_typed(state), (metrics, was_skipped(state))

        with jax.named_scope(STEPS_SCOPE):
            state, per_step = scan_packed(take_step, carry.state, (numbers, ahead), self.unroll)
        return Carry(state, carry.recorded._replace(taken=jnp.int32(length), per_step=per_step))

    def whole(self, state: PyTree, data: PyTree, key: jax.Array, schedule: Schedule) -> Solution:
        """Scans inside a while loop: a GPU consults the host once a chunk, not once a step."""

        def add_chunk(length: int, so_far: Solution) -> Solution:
            state, summary = self.chunk(
                so_far.state, data, key, so_far.step, schedule.steps, length, length
            )
            metrics, report = jax.tree.map(
                lambda history, row: history.at[so_far.chunks].set(row),
                (so_far.metrics, so_far.report),
                (summary.metrics, summary.report),
            )
            step, status, bad_step = summary[:3]
            return Solution(state, step, status, bad_step, so_far.chunks + 1, metrics, report)

        def running(chunks: int, so_far: Solution) -> jax.Array:
            return (so_far.status == Status.RUNNING) & (so_far.chunks < chunks)

        solution, chunks = self._unsolved(state, data, key, schedule), 0
        for length, count in schedule.stretches:
            chunks += count
            solution = lax.while_loop(
                partial(running, chunks), partial(add_chunk, length), solution
            )
        return solution

    def _unsolved(
        self, state: PyTree, data: PyTree, key: jax.Array, schedule: Schedule
    ) -> Solution:
        def blank(row: jax.ShapeDtypeStruct) -> jax.Array:
            filler = jnp.nan if jnp.issubdtype(row.dtype, jnp.inexact) else 0
            return jnp.full((schedule.chunks, *row.shape), filler, row.dtype)

        _, row = jax.eval_shape(
            lambda: self.summarize(self.begin(state, data, key, 0, 1)[0], data, 0)
        )
        return Solution(
            state,
            step=jnp.int32(schedule.start),
            status=jnp.int32(Status.RUNNING if schedule.chunks else Status.STEPS),
            bad_step=jnp.int32(-1),
            chunks=jnp.int32(0),
            metrics=jax.tree.map(blank, row.metrics),
            report=jax.tree.map(blank, row.report),
        )


def _mean(taken: jax.Array, rows: jax.Array) -> jax.Array:
    scale = 2.0 ** len(rows).bit_length()  # keeps the sum from overflowing, and rounds nothing
    values = rows.astype(jnp.promote_types(rows.dtype, jnp.float32))
    return (values / scale).sum(0) / (taken / scale)


# These two are jitted so that manual mode pays for the user's operations, not for ours.
@jax.jit
def _keys_for(keys: jax.Array, number: ArrayLike) -> tuple[jax.Array, jax.Array]:
    return keys[0], jax.random.fold_in(keys[1], number)


@jax.jit
def _record(recorded: MetricRows, metrics: PyTree) -> MetricRows:
    def write(rows: jax.Array, row: jax.Array) -> jax.Array:
        row = jnp.asarray(row, rows.dtype)
        return lax.dynamic_update_index_in_dim(
            rows, row, recorded.taken, axis=0, allow_negative_indices=False
        )

    per_step = jax.tree.map(write, recorded.per_step, metrics)
    return recorded._replace(taken=recorded.taken + 1, per_step=per_step)
