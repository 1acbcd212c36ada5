"""A column of N values that meets a row of N, where each example should have met its own."""

from collections.abc import Iterator

from hotloop.measure.diagnosis.faults import Finding
from hotloop.measure.diagnosis.graph import Graph, Op, Value


def stray_broadcasts(graph: Graph) -> Iterator[Finding]:
    """Pairs that are meant show it: by `[:, None]`, `[None]` or `.T`, or as one array's own."""
    for op in graph.ops:
        if (
            (len(op.inputs), len(op.outputs)) != (2, 1)
            or op.is_backward
            or op.name == "dot_general"
        ):
            continue
        for column, row in (op.inputs, op.inputs[::-1]):
            size = row.shape[-1] if row.shape else 0
            shapes = column.shape, row.shape, op.outputs[0].shape
            if size < 2 or shapes != ((size, 1), (1, size), (size, size)):
                continue
            are_examples = column.sources & graph.given and row.sources & graph.given
            are_two = column.sources != row.sources
            is_loss = op.name in ("sub", "mul") and _is_data(column, graph) != _is_data(row, graph)
            if (
                are_examples
                and are_two
                and _is_promoted(row, op)
                and not _is_expanded(column, is_loss)
            ):
                yield Finding(
                    "broadcast",
                    f"Shapes ({size}, 1) and ({size},) broadcast to ({size}, {size}) {op.source}. "
                    "So each example meets every other's value, and not only its own.",
                    "Drop the last axis with .squeeze(-1). If you mean all pairs, say so with "
                    "[None, :]. JAX_NUMPY_RANK_PROMOTION=raise makes this an error.",
                )
                return


def _is_data(value: Value, graph: Graph) -> bool:
    return not value.sources & ~graph.given


def _is_promoted(row: Value, op: Op) -> bool:
    """It got its first axis in the operation's own call."""
    if not row.op or row.op.name != "broadcast_in_dim" or len(row.op.inputs[0].shape) != 1:
        return False
    in_one_call = op.scope.caller is not None and op.scope.caller is row.op.scope.caller
    return in_one_call or row.op.eqn.source_info.traceback == op.eqn.source_info.traceback


def _is_expanded(column: Value, is_loss: bool) -> bool:
    """Whether all that it is made of were given their last axis on purpose.

    Where a prediction meets its label, a `reshape` or `keepdims` does not show such a purpose.
    """
    pending, seen = [column], set[Value]()
    while pending:
        if not (op := (value := pending.pop()).op):
            return False
        if op.name in ("broadcast_in_dim", "reshape") and len(op.inputs[0].shape) < 2:
            before = op.inputs[0].op
            if is_loss and (op.name == "reshape" or (before and before.name.startswith("reduce"))):
                return False
            continue
        alike = {x for x in op.inputs if x.shape == value.shape}
        if not alike or op.name == "dot_general":
            return False
        pending += alike - seen
        seen |= alike
    return True
