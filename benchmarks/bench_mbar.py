"""Race hotloop's MBAR against pymbar and FastMBAR on real data, and print Markdown tables.

Run it on a quiet machine. It needs the `bench` extra.
"""

import argparse
import importlib.util
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hotloop.mbar
from harness import (
    in_new_process,
    median_times,
    race_commands,
    run_parts,
    seconds_and_peak_bytes,
    show,
)
from hotloop.files import shipped_recipes
from hotloop.loop import COMPILED, Loop
from hotloop.mbar import solve
from hotloop.mbar.energies import Energies
from hotloop.mbar.problem import KEY, TOLERANCE, Problem
from hotloop.mbar.solvers import SOLVERS, Solver, unevaluated
from hotloop.measure import race
from mbar_trials import KINDS, tally, trial
from peers.mbar_peers import (
    PROTOCOLS,
    SETS,
    Peer,
    as_u_nk,
    fastmbar,
    pymbar_with,
    real_set,
    stored_set,
)

REPLICATES, PYMBAR_REPLICATES = 200, 10
RIGHT_WITHIN = 1e-4  # kT; a peer that misses by more has not solved the problem
DECORRELATING = """
import numpy, pymbar
from pymbar import timeseries
u_kn, N_k = (numpy.load({path!r})[key] for key in ("u_kn", "N_k"))
kept = []
for k, own in enumerate(numpy.split(numpy.arange(N_k.sum()), N_k.cumsum()[:-1])):
    work = u_kn[k + 1 if k + 1 < len(N_k) else k - 1, own] - u_kn[k, own]
    start, g, _ = timeseries.detect_equilibration(work, nskip=10)
    kept.append(own[start:][timeseries.subsample_correlated_data(work[start:], g)])
mbar = pymbar.MBAR(u_kn[:, numpy.concatenate(kept)], [*map(len, kept)], initialize="BAR")
mbar.compute_free_energy_differences()
"""


def ours(u_kn: Any, N_k: Any) -> Any:
    estimate = solve(u_kn, N_k)
    return estimate.f, estimate.df


def as_pymbar(u_kn: Any, N_k: Any) -> Any:
    return hotloop.mbar.MBAR(u_kn, N_k).compute_free_energy_differences()


def our_bootstrap(u_kn: Any, N_k: Any) -> Any:
    return solve(u_kn, N_k).bootstrap(REPLICATES)


def fastest(peers: Mapping[str, Peer], name: str) -> tuple[str, Peer] | None:
    """Of those that get the right answer."""
    data, seconds = real_set(name), {}
    for label, peer in peers.items():
        try:
            right = abs(peer(*data)[0] - ours(*data)[0]).max() < RIGHT_WITHIN
        except Exception:  # a refusal, of whatever kind
            right = False
        if right:
            seconds[label] = min(race({label: partial(peer, *data)}, 2)[label].rounds_s)
    best = min(seconds, key=seconds.__getitem__, default=None)
    return (best, peers[best]) if best else None


def best_pymbar(name: str) -> tuple[str, Peer]:
    backends = {"JAX": True, "NumPy": False}
    peers = {f"{p}, {b}": pymbar_with(p, jax=jax) for p in PROTOCOLS for b, jax in backends.items()}
    best = fastest(peers, name)
    assert best, "no protocol of pymbar solves this set"
    return best


def warm_and_bootstrap(rounds: int) -> None:
    warm, boot = [], []
    for name in SETS:
        data, (protocol, pymbar) = real_set(name), best_pymbar(name)
        peers = {"ours": ours, "pymbar": pymbar} | dict(
            filter(None, [fastest({"fast": fastmbar}, name)])
        )
        s = median_times({label: partial(peer, *data) for label, peer in peers.items()}, rounds)
        shape = "{} x {:,}".format(*data[0].shape)
        fast = s["fast"] / s["ours"] if "fast" in s else None
        warm.append([name, shape, 1e3 * s["ours"], protocol, s["pymbar"] / s["ours"], fast])

        rivals = {
            "ours": partial(our_bootstrap, *data),
            "pymbar": partial(pymbar, *data, PYMBAR_REPLICATES),
        }
        b = {who: statistics.median(t.rounds_s) for who, t in race(rivals, 2).items()}
        theirs = s["pymbar"] + (b["pymbar"] - s["pymbar"]) * REPLICATES / PYMBAR_REPLICATES
        boot.append([name, b["ours"], theirs, theirs / b["ours"]])
    headers = ["set", "K x N", "ours ms", "pymbar's fastest", "x pymbar", "x FastMBAR"]
    show("Warm solve with errors", warm, headers)
    title = f"{REPLICATES} bootstraps (pymbar's time is scaled up from {PYMBAR_REPLICATES})"
    show(title, boot, ["set", "ours s", "pymbar s", "x pymbar"])


def cold(rounds: int) -> None:
    """Each call in a new process, after its imports. pymbar runs on JAX, from BAR, by hybr."""
    for title, slices, repeats in (
        ("First call", 1, min(rounds, 3)),
        ("Ten growing slices", 10, 1),
    ):
        rows = []
        for name in SETS:
            runs = [
                [in_new_process(first_calls, who, name, slices) for who in ("ours", "BAR, hybr")]
                for _ in range(repeats)
            ]
            (mine, compilations), (theirs, _) = np.median(runs, axis=0)
            rows.append([name, mine, int(compilations), theirs, theirs / mine])
        show(f"{title}, cold", rows, ["set", "ours s", "our compilations", "pymbar s", "x pymbar"])


def first_calls(who: str, name: str, slices: int) -> tuple[float, int]:
    warnings.simplefilter("ignore")
    peer = ours if who == "ours" else pymbar_with(who, jax=True)
    whole, compiled = Energies.checked(*real_set(name)), []
    place = np.concatenate([np.arange(count) / max(count, 1) for count in whole.N_k])
    parts = [whole.keeping(np.flatnonzero(place < (i + 1) / slices)) for i in range(slices)]
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event)
    )
    began = time.perf_counter()
    answers = [peer(part.u_kn, part.N_k)[0] for part in parts]
    seconds = time.perf_counter() - began
    compilations = compiled.count(COMPILED)
    assert abs(answers[-1] - ours(whole.u_kn, whole.N_k)[0]).max() < RIGHT_WITHIN
    return seconds, compilations


def command(rounds: int) -> None:
    """The recipe, with its checks, tables and plots, against scripts that do less."""
    path = str(stored_set("abfe_complex"))
    scripts = {
        label: f"import numpy, pymbar; data = numpy.load({path!r}); "
        f"pymbar.MBAR(data['u_kn'], data['N_k']{options}).compute_free_energy_differences()"
        for label, options in (("pymbar", ""), ("pymbar, from BAR", ", initialize='BAR'"))
    }
    scripts = {"pymbar, decorrelating": DECORRELATING.format(path=path)} | scripts
    race_commands("mbar", [f"input='{path}'"], scripts, rounds)


def method_and_loop(rounds: int) -> None:
    """The iterations alone, from data that is already on the device."""
    rows = []
    for name in SETS:
        energies = Energies.checked(*real_set(name))
        with jax.enable_x64(True):
            guessed, zeros = Problem(energies), Problem(energies, np.zeros(len(energies.sampled)))
            rivals = {
                "whole": iterations(SOLVERS["newton"], guessed, whole=True),
                **{
                    m: iterations(SOLVERS["newton"], guessed, mode=m)
                    for m in ("scan", "jit", "manual")
                },
                "adaptive": iterations(SOLVERS["adaptive"], guessed, whole=True),
                "adaptive from zeros": iterations(SOLVERS["adaptive"], zeros, whole=True),
            }
            s = {k: statistics.median(run() for _ in range(rounds)) for k, run in rivals.items()}
        rows.append([name, *(1e3 * seconds for seconds in s.values())])
    show("Method and loop: ms to converge (nan: not in 500 iterations)", rows, ["set", *s])


def iterations(solver: Solver, problem: Problem, **mode: Any) -> Callable[[], float]:
    def step(point: Any, samples: Any, key: Any) -> Any:
        return solver(point, samples), {}

    loop = Loop(step, until=lambda point, report: point.residual < TOLERANCE, **mode)

    samples = jax.device_put(problem.samples)

    def run() -> float:
        *_, last = loop.run(unevaluated(samples), samples, KEY, steps=500, every=1)
        return last.timing.run_s if last.step < 500 else np.nan

    return run


def memory() -> None:
    """K = 100 and N = 1,000,000. Each peak is that of a whole process, the matrix included."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.npz")
        in_new_process(write_large, path)
        call = f"import numpy, hotloop.mbar; hotloop.mbar.solve(**numpy.load({str(path)!r}))"
        recipe = [str(shipped_recipes()["mbar"]), f"input={path}", "bootstrap=10"]
        rows = []
        for name, arguments in (("solve", ["-c", call]), ("recipe, bootstrap=10", recipe)):
            seconds, peak = seconds_and_peak_bytes(arguments, folder)
            rows.append([name, seconds, peak / 1e9, peak / 8e8])
    show("Memory at K = 100, N = 1,000,000", rows, ["run", "s", "peak GB", "matrices"])


def write_large(path: Path) -> None:
    u_kn, N_k = oscillators(100, 10_000)
    np.savez(path, u_kn=u_kn, N_k=N_k)


def oscillators(states: int, each: int) -> tuple[Any, Any]:
    centres = np.arange(states)[:, None] / 2
    x = np.random.default_rng(0).normal(centres, 1, (states, each)).ravel()
    return (x - centres) ** 2 / 2, np.full(states, each)


def against_fastmbar(rounds: int) -> None:
    """From NumPy's arrays to f and its errors, on the same device. It needs no data set."""
    if not importlib.util.find_spec("FastMBAR"):
        print("\nThe race against FastMBAR is skipped: pip install FastMBAR")
        return
    rows, gpu = [], jax.default_backend() == "gpu"
    for states, each in [(12, 1000), (50, 2000), *[(100, 10_000)] * gpu]:
        data = oscillators(states, each)
        right = abs(fastmbar(*data)[0] - ours(*data)[0]).max() < RIGHT_WITHIN
        s = median_times({"ours": partial(ours, *data), "fast": partial(fastmbar, *data)}, rounds)
        ratio = s["fast"] / s["ours"] if right else None
        rows.append([f"{states} x {states * each:,}", 1e3 * s["ours"], 1e3 * s["fast"], ratio])
    show("Warm solve of oscillators", rows, ["K x N", "ours ms", "FastMBAR ms", "x FastMBAR"])


def stand_ins(rounds: int) -> None:
    """Each class against its original, from the constructor to the errors, at pymbar's best."""
    rows = []
    for name in SETS:
        data, table = real_set(name), as_u_nk(*real_set(name))
        _, pymbar = best_pymbar(name)
        theirs = importlib.import_module("alchemlyb.estimators").MBAR
        fits = {"robust": theirs(), "hybr": theirs(method=({"method": "hybr"},))}
        rivals: dict[str, Callable[[], Any]] = {
            "MBAR": partial(as_pymbar, *data),
            "pymbar": partial(pymbar, *data),
            "Estimator": partial(hotloop.mbar.Estimator().fit, table),
        }
        if data[1].all():  # alchemlyb's start from BAR needs every state sampled
            rivals |= {label: partial(each.fit, table) for label, each in fits.items()}
        else:
            fits = {"zeros": theirs(initial_f_k=None)}
            rivals["zeros"] = partial(fits["zeros"].fit, table)
        s = median_times(rivals, rounds)
        ratios = s["pymbar"] / s["MBAR"], min(s[label] for label in fits) / s["Estimator"]
        rows.append([name, 1e3 * s["MBAR"], ratios[0], 1e3 * s["Estimator"], ratios[1]])
    headers = ["set", "MBAR ms", "x pymbar", "Estimator ms", "x alchemlyb"]
    show("Warm solve with errors, through the stand-ins", rows, headers)


def gradients(rounds: int) -> None:
    """Of the last state's free energy, by every energy."""
    rows = []
    with jax.enable_x64(True):
        for name in SETS:
            u_kn, N_k = jax.device_put(real_set(name))

            def last(u_kn: jax.Array, N_k: jax.Array) -> jax.Array:
                return hotloop.mbar.free_energies(u_kn, N_k)[-1]

            calls = {"value": jax.jit(last), "both": jax.jit(jax.value_and_grad(last))}
            s = median_times({k: partial(call, u_kn, N_k) for k, call in calls.items()}, rounds)
            size = calls["both"].lower(u_kn, N_k).compile().memory_analysis()
            matrices = size and size.temp_size_in_bytes / u_kn.nbytes
            rows.append([name, 1e3 * s["value"], s["both"] / s["value"], matrices])
    headers = ["set", "free_energies ms", "x that, with the gradient", "temporaries, in matrices"]
    show("Inside JAX", rows, headers)


def trials(count: int = 1000, first_seed: int = 100_000) -> None:
    """The seeds are none that a threshold was chosen on."""
    rows = []
    for place, (kind, faults) in enumerate(KINDS.items()):
        seeds = range(first_seed + place * count, first_seed + (place + 1) * count)
        found = tally(trial(seed, **faults) for seed in seeds)
        given = tally((trial(seed, **faults) for seed in seeds[: count // 5]), decorrelate=False)
        rows.append([kind, *(100 * part for part in (*found, given.far))])
    headers = ["runs", "withheld", "cut", "covered", "4 errors off", "that, taken as given"]
    show(f"Percent of {count:,} problems of each kind", rows, headers)


def main() -> None:
    warnings.simplefilter("ignore")
    parts: dict[str, Callable[[argparse.Namespace], None]] = {
        "memory": lambda args: memory(),
        "cold": lambda args: cold(args.rounds),
        "command": lambda args: command(args.rounds),
        "loop": lambda args: method_and_loop(args.rounds),
        "warm": lambda args: warm_and_bootstrap(args.rounds),
        "stand-ins": lambda args: stand_ins(args.rounds),
        "gradients": lambda args: gradients(args.rounds),
        "trials": lambda args: trials(),
        "fastmbar": lambda args: against_fastmbar(args.rounds),
    }
    run_parts(__doc__, parts, 7)


if __name__ == "__main__":
    main()
