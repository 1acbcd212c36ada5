"""Measure the flow recipe's accuracy, error bars, speed and memory, and print Markdown tables.

Run it on a quiet machine. It needs the `bench` extra. The real chains need --chains: see
docs/benchmarks.md.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from flow_cases import RUNS, TARGETS, along_the_limit, curved, marginals, real_chains, upper_limit
from flow_trials import SAMPLERS, SHAPES
from harness import add_count, in_new_process, run_parts, seconds_and_peak_bytes, show
from hotloop import flows
from hotloop.flows.chain import Chain
from peers import flow_peers
from peers.flow_peers import RECIPE, Fit, Measure, fit

ROWS, TEST_ROWS = 10_000, 200_000
FLOWJAX = {
    "flowjax, defaults": partial(flow_peers.flowjax, 8, 100, 5e-4),
    "flowjax, tuned": partial(flow_peers.flowjax, 4, 256, 3e-3),
}


def accuracy(args: argparse.Namespace) -> None:
    rows = []
    for name, target in (TARGETS | {"curved, 30 dimensions": curved(30)}).items():
        (kl, bmd), errors = target.kl_and_bmd(), []
        for seed in range(args.seeds):
            generator = np.random.default_rng([seed, 1])
            flow, found, _ = fit(target.chain(target.draw(generator, ROWS)[0]), seed)
            x, log_prob = target.draw(generator, TEST_ROWS)
            assert found.kl and found.bmd
            excess = (log_prob - flow.log_prob(x)).mean()
            errors.append([excess, abs(found.kl.value - kl), abs(found.bmd.value - bmd)])
        rows.append([name, *map(_mean_and_worst, np.transpose(errors))])
    headers = ["case", "excess NLL", "error in KL", "error in BMD"]
    show(f"Known targets: mean (worst) of {args.seeds} seeds", rows, headers)

    rows = []
    for name, chain in _real(args).items():
        flows = [fit(chain, seed).flow for seed in range(args.seeds)]
        nll = [[_test_nll(chain, f.log_prob) for f in (flow, flow.untrained())] for flow in flows]
        rows.append([name, *map(_mean_and_worst, np.transpose(nll))])
    show("Real chains: NLL of the test chains", rows, ["chain", "trained", "untrained"])


def bounds(args: argparse.Namespace) -> None:
    rows = []
    for correlation in (0.6, 0.95):
        target, (points, truth) = upper_limit(correlation), along_the_limit(correlation)
        errors = []
        for seed in range(4 * args.seeds):
            chain = target.chain(target.draw(np.random.default_rng([seed, 3]), ROWS)[0])
            errors.append(abs(fit(chain, seed).flow.log_prob(points) - truth))
        rows.append([correlation, _mean_and_worst(np.array(errors))])
    title = f"The log-density on a bound: mean (worst) of {4 * args.seeds} seeds"
    show(title, rows, ["correlation", "error"])


def coverage(args: argparse.Namespace) -> None:
    rows, truth = [], np.array(curved(2).kl_and_bmd())
    for name, simulate in RUNS.items():
        runs = []
        for seed in range(args.runs):
            found = fit(simulate(np.random.default_rng([seed, 2])), seed).statistics
            runs.append([found.kl, found.bmd])
        values, errors = np.transpose(np.array(runs))
        for label, misses, bars in zip(("KL", "BMD"), values - truth[:, None], errors, strict=True):
            spread = [f"{x:.3f}" for x in (misses.mean(), misses.std(), bars.mean())]
            rows.append([name, label, *spread, f"{(abs(misses) < bars).mean():.0%}"])
    headers = ["sampler", "of", "bias", "scatter", "error bar", "covered"]
    show(f"One-sigma errors over {args.runs} simulated runs", rows, headers)


def flowjax(args: argparse.Namespace) -> None:
    """Each contestant in a new process, after its imports: a cold fit, and then two warm ones."""
    generator, target = np.random.default_rng(0), TARGETS["curved"]
    train, test = (target.chain(target.draw(generator, rows)[0]) for rows in (ROWS, TEST_ROWS))
    rows = []
    for case, chain in ({"curved": replace(train, test=test)} | _real(args)).items():
        if args.cases and case not in args.cases:
            continue
        for name, peer in ({"ours": flow_peers.ours} | FLOWJAX).items():
            runs = [in_new_process(_fits, peer, chain, i) for i in range(args.rounds)]
            seconds, nll = np.transpose(runs)
            cold, warm = np.median(seconds[0]), np.median(seconds[1:])
            if name == "ours":
                ours = cold, warm
            times = cold, cold / ours[0], warm, warm / ours[1]
            rows.append([case, name, f"{nll.mean():.3f}", *times])
    headers = ["case", "who", "test NLL", "cold s", "/ ours", "warm s", "/ ours"]
    show("From samples to a fitted flow", rows, headers)


def margarine(args: argparse.Namespace) -> None:
    """Each contestant once, in a new process, after its imports."""
    peers, rows = {"ours": flow_peers.our_statistics, "margarine": flow_peers.margarine}, []
    for case, (chain, *exact) in marginals(args.chains).items():
        if args.cases and case not in args.cases:
            continue
        rows.append([case, "exact", *(f"{x:.3f}" for x in exact), "", ""])
        for name, peer in peers.items():
            seconds, *found = in_new_process(_measured, peer, replace(chain, run=None))
            if name == "ours":
                ours = seconds
            rows.append([case, name, *(f"{x:.3f}" for x in found), seconds, seconds / ours])
    show("From a nested run to a marginal KL", rows, ["case", "who", "KL", "BMD", "s", "/ ours"])


def memory(args: argparse.Namespace) -> None:
    rows = []
    for dimensions in (6, 30):
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(_write_long_chain, Path(folder), dimensions)
            seconds, peak = seconds_and_peak_bytes([str(RECIPE), "input=long"], folder)
        rows.append([dimensions, seconds, peak / 1e9])
    show("The whole recipe on a GetDist chain of a million rows", rows, ["D", "s", "peak GB"])


def _fits(peer: Callable[[], Fit], chain: Chain, turn: int) -> list[list[float]]:
    fit, rows = peer(), []
    for seed in range(100 * turn, 100 * turn + 3):
        began = time.perf_counter()
        log_prob = fit(chain, seed)
        rows.append([time.perf_counter() - began, _test_nll(chain, log_prob)])
    return rows


def _measured(peer: Callable[[], Measure], chain: Chain) -> list[float]:
    measure, began = peer(), time.perf_counter()
    found = measure(chain, 0)
    return [time.perf_counter() - began, *found]


def _write_long_chain(folder: Path, dimensions: int) -> None:
    generator, target = np.random.default_rng(0), curved(dimensions)
    x, log_prob = target.draw(generator, 1_000_000)
    table = np.column_stack([generator.geometric(0.4, len(x)), -log_prob, x])
    np.savetxt(folder / "long_1.txt", table, "%.7e")
    (folder / "long.paramnames").write_text("".join(f"p{i}\n" for i in range(dimensions)))
    (folder / "long.ranges").write_text("".join(f"p{i} -20 60\n" for i in range(dimensions)))


def _real(args: argparse.Namespace) -> dict[str, Chain]:
    return real_chains(args.chains) if args.chains else {}


def _test_nll(chain: Chain, log_prob: Callable[[Any], Any]) -> float:
    assert chain.test
    return -chain.test.mean(log_prob(chain.test.x))


def _mean_and_worst(values: Any) -> str:
    return f"{values.mean():.3f} ({values.max():.3f})"


def trials(args: argparse.Namespace) -> None:
    """With the defaults, and burn-in left in. No threshold was chosen on these seeds."""
    warnings.simplefilter("ignore")
    rows, truths = [], {name: shape.kl() for name, shape in SHAPES.items()}
    for kind, (sampler, run) in enumerate(SAMPLERS.items()):
        misses = []
        for (place, (name, shape)), seed in product(enumerate(SHAPES.items()), range(args.seeds)):
            samples = run(shape, np.random.default_rng([1000 + seed, place, kind]))
            box = {f"x{i}": ends for i, ends in enumerate(shape.box)}
            found = flows.fit(samples, priors=box, seed=seed).statistics
            kl = found.kl if found else None
            misses.append(abs(kl.value - truths[name]) / kl.error if kl else np.nan)
        given = np.array(misses)[~np.isnan(misses)]
        counts = len(misses), len(misses) - len(given), (given < 1).sum(), (given > 4).sum()
        rows.append([sampler, *map(int, counts)])
    show("KL over many shapes", rows, ["sampler", "chains", "no KL", "covered", "4 errors off"])


def main() -> None:
    parts: dict[str, Callable[[argparse.Namespace], None]] = {
        "memory": memory,
        "flowjax": flowjax,
        "margarine": margarine,
        "accuracy": accuracy,
        "bounds": bounds,
        "coverage": coverage,
        "trials": trials,
    }

    def options(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--chains", type=Path, help="has the folders of the real chains")
        parser.add_argument("--cases", nargs="+", choices=["curved", "Planck", "DES", "PolyChord"])
        add_count(parser, "--seeds", 5)
        add_count(parser, "--runs", 100)
        parser.add_argument("--colds", type=int, dest="rounds", default=3, help="as --rounds")

    run_parts(__doc__, parts, 3, options)


if __name__ == "__main__":
    main()
