"""Race the language model against `nnx.jit`, PyTorch and `transformers`, and print Markdown tables.

Run it on a quiet machine. The peers take part if they are installed.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from harness import built, run_parts, run_recipe, seconds_and_peak_bytes, show, show_race
from hotloop.files import expanded
from hotloop.loop import Loop
from hotloop.text import generate, throughput
from peers.language_peers import pytorch, transformers_writing, usual_nnx
from peers.torch_loops import ways

RIVALS = ["jit", "graph", "nnx.jit", "PyTorch", "torch.compile"]  # their names' first words
CASES = {  # overrides, and the steps in a timed call
    "default": ("", 200),
    "0.8M": ("width=128 hidden=352 layers=4 heads=4 context=128 batch_size=16", 8),
    "10M": ("width=384 hidden=1024 layers=6 heads=6 context=256 batch_size=8", 4),
    "124M": (
        "experiment=text_124m tokenizer=bytes vocabulary=50304 accumulate=1 batch_size=32",
        20,
    ),
}
PRETRAINED = "HuggingFaceTB/SmolLM2-135M"
SEEDS = 5


def race_steps(name: str, args: argparse.Namespace) -> None:
    overrides, steps = CASES[name]
    if name == "124M" and jax.default_backend() == "cpu":
        print("\nThe model of 124 million parameters is raced only on a GPU.")
        return
    cfg, task = built("language_model", *overrides.split(), *args.set)
    (step, sample, *_), (state, data, key) = task.loop.functions, task.start(cfg)
    text, on_device = np.asarray(data.train), jax.device_put(data)

    def engine(mode: Any) -> Callable[[], Any]:
        loop = Loop(step, sample, mode=mode)
        return lambda: list(loop.run(state, on_device, key, steps=steps, every=steps))[-1].state

    makers: dict[str, Callable[[], Callable[[], Any]]] = {
        "scan": partial(engine, "scan"),
        "jit": partial(engine, "jit"),
        "nnx.jit": partial(usual_nnx, step, state, text, cfg, steps, cached=False),
        "nnx.jit, cached_partial": partial(usual_nnx, step, state, text, cfg, steps, cached=True),
    }
    if on_gpu := jax.default_backend() == "gpu":
        makers["graph"] = partial(engine, "graph")  # elsewhere it is the scan
    for label, way in ways(args.against).items():
        peer = partial(pytorch, state.model, text, cfg, steps, way)
        if on_gpu:
            makers[label] = peer
        else:
            counts = {os.cpu_count() or 1} | ({1} if name == "default" else set())
            makers |= {f"{label}, threads={n}": partial(peer, n) for n in sorted(counts)}
    rivals = {k: make() for k, make in makers.items() if k.startswith(("scan", *args.against))}
    size = sum(x.size for x in jax.tree.leaves(state.model))
    title = f"{size:,} parameters in {cfg.precision}: {args.rounds} rounds of {steps} steps"
    step_s = show_race(title, rivals, args.rounds, steps)
    if peak := throughput.peak_flops(cfg.precision):
        flops = cfg.batch_size * cfg.context * throughput.flops_per_token(state.model, cfg)
        shares = (f"{label} {flops / seconds / peak:.1%}" for label, seconds in step_s.items())
        print(f"\nShare of the card's peak rate: {'; '.join(shares)}")


def race_to_a_loss(args: argparse.Namespace) -> None:
    """Whole commands, with no cache. The peer runs amid our seeds."""
    if not args.text:
        print("\nThe race to a loss needs --text FILE, such as tiny Shakespeare.")
        return
    text, rows = args.text.absolute(), list[list[Any]]()
    for seed in range(SEEDS):
        cost = run_recipe("language_model", "experiment=text_fast", f"input={text}", f"seed={seed}")
        rows.append([f"text_fast, seed {seed}", cost.result["valid_loss"], cost.wall_s])
        if seed == SEEDS // 2:
            with tempfile.TemporaryDirectory() as folder:
                script = Path(__file__).parent / "peers/small_gpt.py"
                peer_s, _ = seconds_and_peak_bytes([str(script), str(text)], folder)
                peer_loss = float(Path(folder, "output.txt").read_text().split()[-1])
    ratio = peer_s / statistics.median(row[2] for row in rows)
    rows.append(["PyTorch, nanoGPT's settings", peer_loss, peer_s])
    rows = [[who, f"{loss:.3f}", seconds] for who, loss, seconds in rows]
    show(f"To a held-out loss: {ratio:.2f} times as fast", rows, ["who", "loss", "wall s"])


def race_sampling(args: argparse.Namespace) -> None:
    settings = f"pretrained={PRETRAINED}", "context=512", "prompt=Once upon a time"
    cfg, task = built("language_model", *settings, "sample_length=256", *args.set)
    model, tokenizer = task.start(cfg).state.model, task.source.tokenizer
    prompt, _ = tokenizer.prompted(cfg.prompt)
    rivals: dict[str, Callable[[], Any]] = {"ours": partial(generate, model, cfg, tokenizer)}
    for dtype in ("float32", "bfloat16"):
        rivals[f"transformers, {dtype}"] = transformers_writing(PRETRAINED, prompt, 256, dtype)
    show_race(f"256 tokens from {PRETRAINED}; a step is a token", rivals, args.rounds, 256)


def main() -> None:
    def options(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--against", nargs="+", choices=RIVALS, default=RIVALS)
        parser.add_argument("--text", type=expanded, help="for the race to a loss")
        parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")

    parts: dict[str, Callable[[argparse.Namespace], None]] = {"loss": race_to_a_loss}
    parts |= {name: partial(race_steps, name) for name in CASES}
    run_parts(__doc__, parts | {"sampling": race_sampling}, 5, options)


if __name__ == "__main__":
    main()
