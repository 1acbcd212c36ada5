"""UltraNest's folder of results. Its text files have all that is needed."""

import json
from pathlib import Path

from hotloop.flows.readers import plain
from hotloop.flows.readers.table import Table
from hotloop.inputs import InputError

SAMPLES = Path("chains", "weighted_post.txt")


def find_folder(path: Path) -> Path | None:
    """The one that `path` is, or is a part of; or its only numbered run."""
    inside = path.name in (SAMPLES.name, "results.json", "points.hdf5")
    folders = [path.parent.parent] if inside else [path, *sorted(path.glob("run[0-9]*"))]
    found = [folder for folder in folders if (folder / SAMPLES).is_file()]
    if len(found) > 1:
        raise InputError(f"name one of its runs: {', '.join(folder.name for folder in found)}")
    return found[0] if found else None


def read(folder: Path) -> Table:
    table = plain.read_text(folder / SAMPLES)
    if (path := folder / "chains" / "run.txt").is_file():
        run = plain.read_text(path)
        if len(run) == len(table):
            table.columns |= {n: run.columns[n] for n in ("logvol", "nlive") if n in run.columns}
    if (path := folder / "info" / "results.json").is_file():
        try:
            results = json.loads(path.read_bytes())
            table.log_evidence = float(results["logz"])
            table.log_evidence_error = float(results["logzerr"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path.name} cannot be read: {error}") from error
    return table
