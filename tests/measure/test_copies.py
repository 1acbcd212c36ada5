"""Steps that make XLA copy a table, and their twins that follow the cure."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hotloop.measure import diagnose
from support import slow

pytestmark = pytest.mark.usefixtures("untimed")

TABLE, ROW = np.zeros((2**14, 16), np.float32), np.ones(16, np.float32)


def problem(change, table=TABLE):
    """`change` gets the second of two tables that are alike. The first is written in place."""

    def step(state, row):
        i = state["i"]
        table, read = change(state["b"], i, row)
        return {"a": state["a"].at[i].set(row), "b": table, "i": i + 1}, read

    return step, {"a": table, "b": table, "i": np.int32(0)}, ROW


def findings(change, table=TABLE):
    return diagnose(*problem(change, table)).findings


def copy_in(step, state, row):
    """The finding. A newer XLA copies less, and where a user's own scan has none, none is due."""
    scan = jax.jit(lambda state, rows: lax.scan(step, state, rows), donate_argnums=0)
    found = diagnose(step, state, row).findings
    if "[16384,16]{1,0} copy(" not in scan.lower(state, np.stack([row] * 50)).compile().as_text():
        assert found == []
        pytest.skip("this XLA updates it in place")
    (finding,) = found
    return finding


def reads_old(table, i, row):
    return table.at[i].set(row), table[i + 5]


def reads_new(table, i, row):
    table = table.at[i].set(row)
    return table, table[i + 5]


def samples_old(table, i, row):
    rows = i + 3 * jnp.arange(8)
    return table.at[rows].add(row), table[rows].sum()


def swaps_in_two_writes(table, i, row):
    return table.at[i].set(table[i + 5]).at[i + 5].set(table[i]), i


def swaps_in_one_write(table, i, row):
    pair = jnp.array([i, i + 5])
    return table.at[pair].set(table[pair[::-1]]), i


def rolls(table, i, row):
    return jnp.roll(table, 1, axis=0).at[0].set(row), i


def appends(table, i, row):
    return jnp.concatenate([table[1:], row[None]]), i


def wraps_around(table, i, row):
    return table.at[i % len(table)].set(row), i


def writes_in_branches(table, i, row):
    first, second = (lambda t: t.at[i].set(row)), (lambda t: t.at[i + 1].set(-row))
    return lax.cond(i % 2 == 0, first, second, table), i


def chooses_in_branches(table, i, row):
    index, row = lax.cond(i % 2 == 0, lambda: (i, row), lambda: (i + 1, -row))
    return table.at[index].set(row), i


def in_a_loop(change):
    def turn(carry, j):
        table, read = change(carry, j, ROW)
        return table, read.sum()

    return lambda table, i, row: lax.scan(turn, table, i + jnp.arange(10))


def copies_now_and_then(table, i, row):
    def scratch():
        return in_a_loop(reads_old)(jnp.full(table.shape, row), i, row)[1].sum()

    return table, lax.cond(i % 1000 == 0, scratch, lambda: row[0])


def decays_all(table, i, row):
    return (0.9 * table).at[i].set(row), table[i + 5]


def computes_much(table, i, row):
    square = jnp.sin(row[:, None] * jnp.arange(256.0)).T @ jnp.ones((16, 256))
    return table.at[i].set(row), (table[i + 5], jnp.linalg.matrix_power(square, 8).sum())


@pytest.mark.parametrize(
    ("change", "line", "cure"),
    [
        (reads_old, "table.at[i].set(row)", "Read from the updated array"),
        slow(samples_old, "table.at[rows].add(row)", "Read from the updated array"),
        (swaps_in_two_writes, "table.at[i].set(table[i + 5])", "Make several writes one"),
        (rolls, "jnp.roll", "wraps around"),
        slow(appends, "jnp.concatenate", "wraps around"),
        (writes_in_branches, "t.at[i].set(row)", "out of lax.cond"),
        slow(in_a_loop(reads_old), "table.at[i].set(row)", "Read from the updated array"),
    ],
)
def test_the_copied_array_is_named_with_its_line_and_cure(change, line, cure):
    finding = copy_in(*problem(change))
    assert finding.kind == "copied_array"
    assert "state['b'] (float32[16384, 16])" in finding.problem
    assert line in finding.problem and cure in finding.cure
    assert 'state["a"]' not in finding.problem and "state['a']" not in finding.problem


@pytest.mark.parametrize(
    "change",
    [reads_new, swaps_in_one_write, wraps_around, chooses_in_branches, slow(in_a_loop(reads_new))],
)
def test_the_cures_work(change):
    assert findings(change) == []


@pytest.mark.parametrize("change", [copies_now_and_then, decays_all, computes_much])
def test_a_copy_that_costs_little_beside_the_rest_is_no_fault(change):
    assert findings(change) == []


def test_a_small_table_is_no_fault():
    assert findings(reads_old, TABLE[:64]) == []


@pytest.mark.slow
def test_an_array_that_lives_only_in_an_inner_loop():
    def step(total, row):
        _, reads = in_a_loop(reads_old)(jnp.full(TABLE.shape, total), jnp.int32(total), row)
        return total + reads.sum(), ()

    finding = copy_in(step, np.float32(0), ROW)
    assert "an inner loop's array (float32[16384, 16])" in finding.problem
