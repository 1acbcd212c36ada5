"""Combine two experiments' saved flows: the joint posterior, and the tension between them."""

import argparse
import sys
import warnings
from datetime import datetime
from pathlib import Path

from tabulate import tabulate

from hotloop.compilation import set_compilation_cache
from hotloop.files import expanded, require_absent, save_figure, save_json
from hotloop.flows import storage
from hotloop.flows.api import FitWarning
from hotloop.flows.joint.combination import Joint, combine
from hotloop.flows.results.report import moments
from hotloop.terminal import ending_on_ctrl_c, one_message, outliving_the_reader

FILES = "joint.json", "corner.png", storage.FILE_NAME
_WORDS = {
    "log_r": "log R",
    "log_evidence": "joint log Z",
    "log_suspiciousness": "log S",
    "dimensionality": "shared dimensionality",
    "tension": "tension by S, in sigma",
    "shift": "parameter shift, in sigma",
}


def main(argv: list[str] | None = None, prog: str | None = None) -> None:
    parser = argparse.ArgumentParser(prog, description=__doc__)
    add = parser.add_argument
    add("flows", nargs=2, type=expanded, metavar="FLOW", help="a run's folder, or a flow.npz")
    add("--out", type=expanded, metavar="DIR", help=f"for {', '.join(FILES)}")
    add("--labels", nargs=2, metavar="TEXT", help="in the plot; by default the folders' names")
    add("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if args.seed < 0:
        parser.error("--seed should not be negative")
    with ending_on_ctrl_c(), outliving_the_reader(), one_message(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # they are printed last
        out = args.out or Path("outputs", "combine", f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}")
        require_absent(out, FILES, "choose another --out")
        first, second = map(storage.load, args.flows)
        set_compilation_cache(True)
        joint = combine(first, second, args.seed)
        _print(joint)
        _save(joint, out, tuple(args.labels or map(_label, args.flows)))
        print(f"Results are in {out}", file=sys.stderr)
        for warning in joint.warnings:
            print(f"warning: {warning}", file=sys.stderr)


def _label(path: Path) -> str:
    path = path.resolve()
    return path.parent.name if path.name == storage.FILE_NAME else path.name.removesuffix(".npz")


def _print(joint: Joint) -> None:
    rows = []
    first = joint.parts[0]
    parts = [first.layout.unwrapped(flow.sample(20_000, 0), first.bounds) for flow in joint.parts]
    for i, name in enumerate(joint.names):
        pairs = [*((x[:, i].mean(), x[:, i].std()) for x in parts), (joint.mean[i], joint.std[i])]
        rows.append([name, *(moments(mean, std, std) for mean, std in pairs)])
    print(tabulate(rows, ["parameter", "first", "second", "joint"], disable_numparse=True), "\n")
    figures = [(_WORDS[name], str(value)) for name, value in joint.figures().items()]
    print(tabulate(figures, tablefmt="plain"), "", *joint.notes, sep="\n", flush=True)


def _save(joint: Joint, out: Path, labels: tuple[str, ...]) -> None:
    record: dict[str, object] = {"format": 1, "params": joint.names, "mean": joint.mean.tolist()}
    record |= {"mean_error": joint.mean_error.tolist(), "std": joint.std.tolist()}
    for name, estimate in joint.figures().items():
        record |= estimate.entries(name)
    out.mkdir(parents=True, exist_ok=True)
    save_json(record | {"notes": joint.notes, "warnings": joint.warnings}, out / FILES[0])
    save_figure(joint.drawing((labels[0], labels[1])), out / FILES[1])
    storage.save(joint.flow, out / FILES[2])
