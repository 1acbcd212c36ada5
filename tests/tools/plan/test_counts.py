"""Every recipe, compiled for a GPU by XLA itself."""

import importlib.util
import json
import re

import jax
import jax.numpy as jnp
import pytest

from hotloop.launch import load_recipe
from hotloop.measure import diagnose
from hotloop.measure.gpu.cards import CARDS
from hotloop.measure.gpu.compiler import Compiler, gpu_branches
from hotloop.measure.gpu.plan import plan_loop
from hotloop.tools.plan.command import main
from processes import living_workers
from support import ROOT, write_idx

pytestmark = [
    pytest.mark.slow,
    pytest.mark.optimized,
    pytest.mark.skipif(
        not importlib.util.find_spec("jax_plugins"), reason="needs the plan extra: make test-slow"
    ),
]


@pytest.fixture
def plan(tmp_path):
    def rows(*arguments):
        main([*arguments, "--out", str(tmp_path / "out")])
        assert not living_workers()
        record = json.loads((tmp_path / "out/plan.json").read_text())
        return {row["loop"]: row for row in record["rows"]}

    return rows


def assert_one_graph(row):
    assert (row["launches_per_chunk"], row["syncs_per_step"]) == (1, 0), row
    assert row["exact"] and row["fits"] and not row["blocks_capture"]


def test_the_default_mlp(plan, capsys):
    rows = plan("image_classif")
    assert list(rows) == ["jit", "scan", "graph"]
    assert_one_graph(rows["graph"])
    assert rows["graph"]["launches_per_step"] == 1 / 1000
    assert 1 <= rows["scan"]["launches_per_step"] < 1.01
    assert 10 < rows["scan"]["kernels_per_step"] <= 19
    assert rows["graph"]["kernels_per_step"] <= 19 < rows["jit"]["kernels_per_step"]
    assert all(row["syncs_per_step"] == 0 for row in rows.values())
    assert "not times" in capsys.readouterr().out

    stored = json.loads((ROOT / "tests/fixtures/plan_1.json").read_text())
    assert stored["rows"][0].keys() <= rows["jit"].keys()


def test_the_fashion_cnn(plan, tmp_path):
    data = "data=idx", f"data.path={write_idx(tmp_path / 'images')}", "batch_size=16"
    rows = plan("image_classif", "experiment=fashion_cnn", *data, "loop=auto", "--modes=scan,graph")
    assert rows["scan"]["launches_per_step"] > 5
    assert_one_graph(rows["graph"])


@pytest.mark.parametrize(
    "arguments",
    [
        "resnet",
        "resnet model=resnet8 model.precision=bfloat16 --gpu rtx4090",
        "flow --gpu a100",
        "image_classif model=cnn sweep.seeds=3",
    ],
)
def test_a_chunk_is_one_graph(plan, arguments):
    assert_one_graph(plan(*arguments.split(), "--modes=graph")["graph"])


def test_mbar_never_waits_and_only_its_solves_stay_outside(plan):
    rows = plan("mbar")
    assert all(row["syncs_per_step"] == 0 and row["exact"] for row in rows.values())
    assert rows["graph"]["launches_per_step"] <= 8
    for blocker in rows["graph"]["blocks_capture"]:
        assert "cholesky" in blocker or "triangular solve" in blocker


def test_a_users_recipe_that_is_too_large_is_told_so(plan, tmp_path, capsys):
    (tmp_path / "own.yaml").write_text("defaults: [run, _self_]\nsteps: 4\nevery: 2")
    (tmp_path / "own.py").write_text("""
import jax, jax.numpy as jnp
from hotloop.loop import Loop
from hotloop.launch import RunConfig, recipe
from hotloop.run import Start, Task

def step(x, batch, key):
    table = jnp.sin(x[:, None] * x)  # 25 GB
    return (table @ table @ table)[0], {}

def build(cfg):
    return Task(Loop(step), lambda cfg: Start(jnp.ones(80_000), None, jax.random.key(0)), print)

main = recipe(RunConfig, build, config_path=".", config_name="own")(lambda cfg, task, run: None)
""")
    (row,) = plan(str(tmp_path / "own.py"), "--gpu=rtx4090", "--modes=scan").values()
    assert row["peak_bytes"] > 4 * 80_000**2 and not row["fits"]
    assert "does not fit" in capsys.readouterr().out


def test_diagnose_names_the_line_that_blocks_capture():
    def healthy(w, x):
        return w - 0.1 * jnp.tanh(x @ w).mean(0)

    def printing(w, x):
        jax.debug.print("{}", w.sum())
        return healthy(w, x)

    def searching(w, x):
        return jax.lax.while_loop(lambda w: w.sum() > 1, lambda w: healthy(w, x) / 2, w)

    def rows(step):
        diagnosis = diagnose(step, jnp.ones((8, 8)), jnp.ones((4, 8)), gpu="h100")
        assert diagnosis.speed is None and "not times" in str(diagnosis)
        return diagnosis.plan.rows

    assert_one_graph(rows(healthy)[-1]._asdict())
    *_, graph = rows(printing)
    assert graph.syncs_per_step == 1 and graph.launches_per_step > 1
    (blocker,) = graph.blocks_capture
    assert "test_counts.py" in blocker and "jax.debug.print" in blocker
    _, scan, _ = rows(searching)
    assert scan.syncs_per_step >= 1 and not scan.exact
    assert "while_loop" in scan.waits_for[0]


def test_the_compiler_confirms_what_diagnose_says_of_inner_loops_and_copies():
    def recurrent(w, x):
        return jax.lax.scan(lambda h, _: (jnp.tanh(h @ w), None), w, length=50)[0]

    diagnosis = diagnose(recurrent, jnp.ones((8, 8)), 1.0, gpu="h100")
    jit, scan, graph = diagnosis.plan.rows
    assert min(jit.launches_per_step, scan.launches_per_step) >= diagnosis.loops[0].turns == 50
    assert [finding.kind for finding in diagnosis.findings] == ["inner_loop"]
    assert_one_graph(graph._asdict())

    def shifting(rows, row):
        return jnp.roll(rows, 1, axis=0).at[0].set(row)

    (finding,) = diagnose(shifting, jnp.ones((2**14, 16)), jnp.ones(16), gpu="h100").findings
    assert finding.kind == "copied_array"


def test_a_language_model_of_124_million_parameters_fits_and_stores_no_scores():
    recipe = load_recipe(ROOT / "recipes/language_model.py")
    offline = "tokenizer=bytes", "vocabulary=50304"
    cfg = recipe.configure("experiment=text_124m", "loop=graph", *offline)
    compiler, programs = Compiler(CARDS["h100"]), []
    compile_for_the_card = compiler.compile
    compiler.compile = lambda traced: programs.append(compile_for_the_card(traced)) or programs[-1]
    with gpu_branches():
        task = recipe.build(cfg)
        state, data, key = task.start(cfg)
        assert round(sum(x.size for x in jax.tree.leaves(state.model)), -6) == 124e6
        assert_one_graph(plan_loop(compiler, task.loop, state, data, key, cfg.every)._asdict())
    (program,) = programs
    assert "__cudnn$fmhaSoftmaxBackward" in program.hlo
    assert not re.search(r"(bf16|f32|pred)\[(\d+,)*1024,1024\]", program.hlo)
