"""The outputs of MCMC and nested samplers, which anesthetic reads."""

import re
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from hotloop.flows.readers.declared import add_declarations
from hotloop.flows.readers.table import LOGZERO, Table, columns_of, named
from hotloop.inputs import InputError
from hotloop.reading import first_lines, match_name, open_text, read_rows, split_cells

_NESTED = (  # PolyChord's, then MultiNest's
    *("_dead-birth.txt", "_phys_live-birth.txt"),
    *("dead-birth.txt", "phys_live-birth.txt", "ev.dat", "phys_live.points"),
)
_BESIDE = ".paramnames", ".ranges", ".updated.yaml", ".input.yaml", ".stats", "stats.dat"
_ANESTHETICS = (
    r"chain|logL|logP|logL_birth|nlive|cluster|insertion|(minuslog|chi2).*"  # own columns
)
_CHAIN = re.compile(r"(?:[._](\d+))?\.txt")
_WEIGHTS_LINE = re.compile(r'[" ]*([,;\t|])[" ]*weights[\s",;|]*', re.IGNORECASE)


def find_root(path: Path) -> tuple[Path, Path | None] | None:
    """The root that `path` is, holds or belongs to; and the one chain file that it names, if so."""
    if path.is_dir():
        roots = {
            found[0] for file in path.iterdir() if file.is_file() and (found := find_root(file))
        }
        if len(roots) != 1:
            held = ", ".join(sorted(root.name for root in roots)) or "no sampler's chains"
            raise InputError(f"name a file or a root in this folder, which holds {held}")
        return roots.pop(), None
    if not path.exists():
        return (path, None) if _has(path, *_NESTED) or _chain_files(path) else None
    for suffix in (*_NESTED, *_BESIDE):
        if path.name.endswith(suffix):
            root = path.parent / path.name.removesuffix(suffix)
            return (root, None) if _has(root, *_NESTED) or _chain_files(root) else None
    if path.suffix == ".txt":
        for root in (path.parent / path.stem, path.parent / re.sub(r"[._]\d+$", "", path.stem)):
            if _has(root, *_NESTED):
                return root, None
            if _has(root, ".paramnames") or (root.name != path.stem and _is_cobaya(path)):
                return root, path
    return None


def read_root(root: Path, only: Path | None) -> Table:
    import anesthetic  # slow to load

    nested, chains = _has(root, *_NESTED), _chain_files(root)
    others = len(chains) - 1 if only else 0
    chains = {number: file for number, file in chains.items() if only in (None, file)}
    # anesthetic reads from a folder of our own. There it sees only the chains that were asked for,
    # and no YAML file, which it would open with a loader that runs code.
    with tempfile.TemporaryDirectory() as folder:
        staged = {suffix: Path(f"{root}{suffix}") for suffix in (*_NESTED, ".paramnames")}
        if not nested:
            staged |= {f".{i}.txt": file for i, file in enumerate(chains.values(), start=1)}
        for suffix, file in staged.items():
            if file.is_file():
                _stage(file, Path(folder, f"run{suffix}"))
        table = _table(anesthetic.read_chains, f"{folder}/run")
        if nested and _has_logzero(Path(folder)):
            table.cuts.append("a region of logzero is no part of the run's prior")

    if not nested:
        table.getdist = "logP" not in table.columns
        table.columns["chain"] = np.array([0, *chains])[table.columns["chain"].astype(int)]
    if others:
        table.others = f"This is one chain of {others + 1}; input={root} reads them all."
    add_declarations(table, root)
    return table


def read_anesthetic_csv(path: Path) -> Table | None:
    """None for any other table. This one has names, perhaps labels, and a line `,weights`."""
    with open_text(path) as file:
        above: list[str] = []
        labels = ""
        for line in first_lines(file):
            if above and (mark := _WEIGHTS_LINE.fullmatch(line)):
                break
            if line.lstrip('" ').lower().startswith("labels"):
                labels = line
            elif re.search(r"\w", line):
                above.append(line)
        else:
            return None
        header = [cell.strip() for cell in split_cells(above[-1], mark[1])]
        frame = read_rows(file, header, mark[1])
    import anesthetic

    spellings = {match_name(name, header): name for name in ("logL", "nlive")}
    columns = frame.iloc[:, 2:].rename(columns=spellings)
    kind = anesthetic.NestedSamples if None not in spellings else anesthetic.Samples
    table = _table(lambda _: kind(columns, weights=frame.iloc[:, 1].to_numpy(float)), str(path))
    table.latex = _latex(dict(zip(header, split_cells(labels, mark[1]), strict=False)))
    return table


def from_anesthetic(samples: Any) -> Table:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        is_posterior = hasattr(samples, "logZ") and samples.beta == 1
        log_evidence = float(samples.logZ()) if is_posterior else np.nan
        weights = np.asarray(samples.get_weights(), float)
    names = [n if isinstance(n, str) else f"x{n}" for n in samples.columns.get_level_values(0)]
    columns = named(names, columns_of(samples))
    if hasattr(samples, "logZ") and not is_posterior:  # such as its `prior()`: plain samples
        columns = {name: x for name, x in columns.items() if name not in ("logL", "nlive")}
    labels = dict(zip(names, samples.get_labels(), strict=True)) if samples.islabelled() else {}
    return Table(
        columns,
        weights,
        parameters={name for name in names if not re.fullmatch(_ANESTHETICS, name)},
        markov=samples.isweighted()
        and "nlive" not in names
        and bool((weights == weights.round()).all()),
        log_evidence=log_evidence if np.isfinite(log_evidence) else None,
        latex=_latex(labels),
    )


def _latex(labels: dict[str, Any]) -> dict[str, str]:
    found = {name: re.fullmatch(r"\$([^$]+)\$", str(x).strip()) for name, x in labels.items()}
    return {name: label[1] for name, label in found.items() if label}


def _table(read: Any, path: str) -> Table:
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return from_anesthetic(read(path))
    except (ValueError, IndexError, KeyError, TypeError, OSError) as error:
        reason = str(error).splitlines()[-1].replace(path, "ROOT").partition("; use `usecols`")[0]
        raise InputError(
            f"anesthetic cannot read it: {reason}. Is a line cut short, or a name missing?"
        ) from error


def _has_logzero(staged: Path) -> bool:
    """anesthetic drops such rows. They are the first to die."""
    for suffix, column in (("_dead-birth.txt", -2), ("dead-birth.txt", -4), ("ev.dat", -3)):
        if (file := staged / f"run{suffix}").is_file():
            return bool(np.loadtxt(file, max_rows=1, ndmin=1)[column] <= LOGZERO)
    return False


def _stage(source: Path, target: Path) -> None:
    """Link to the file; or copy it, if anesthetic would trip over its BOM or its line ends."""
    with open_text(source) as file, source.open("rb") as raw:
        if target.suffix == ".paramnames":
            target.write_text("".join(line for line in file if line.strip()), encoding="utf-8")
        elif (start := raw.read(2**20))[:1].isascii() and b"\n" in start:
            target.symlink_to(source.resolve())
        else:
            with target.open("w", encoding="utf-8") as copy:
                shutil.copyfileobj(file, copy)


def _has(root: Path, *suffixes: str) -> bool:
    return any(Path(f"{root}{suffix}").is_file() for suffix in suffixes)


def _chain_files(root: Path) -> dict[int, Path]:
    files = root.parent.iterdir() if root.parent.is_dir() else ()
    matches = [(_CHAIN.fullmatch(f.name[len(root.name) :]), f) for f in files]
    found = [(int(m[1] or 0), f) for m, f in matches if m and f.name.startswith(root.name)]
    return {number: file for number, file in sorted(found) if file.stat().st_size}


def _is_cobaya(path: Path) -> bool:
    with open_text(path) as file:
        return file.readline(2**20).lstrip("# ").split()[:2] == ["weight", "minuslogpost"]
