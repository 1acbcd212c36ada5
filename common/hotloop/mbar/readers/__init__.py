"""From a path to a `Simulation`, whichever of the supported kinds it is."""

from pathlib import Path

from hotloop.inputs import InputError
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.readers.arrays import oscillators, read_npz
from hotloop.mbar.readers.settings import Lammps
from hotloop.mbar.readers.sources import OUTPUT_NAME, Source
from hotloop.mbar.readers.umbrella import Umbrella, read_umbrella

__all__ = ["Lammps", "Source", "Umbrella", "oscillators", "outputs_in", "read", "read_source"]

_TABLES = ".parquet", ".pq", ".csv", ".tsv"


def read(name: str, temperature: float | None, umbrella: Umbrella) -> Simulation:
    """One simulation, with all that MBAR needs."""
    simulation = read_source(Source.at(name), temperature, umbrella, Lammps())
    if not simulation.complete:
        raise InputError(f"{name} lacks the energy of each sample in every state")
    return simulation


def read_source(
    source: Source, temperature: float | None, umbrella: Umbrella, lammps: Lammps
) -> Simulation:
    try:
        return _read(source, temperature, umbrella, lammps)
    except InputError as error:
        raise InputError(f"{source.label}: {error}") from error


def outputs_in(source: Source) -> list[str]:
    """Those of its files that an engine wrote."""
    from hotloop.mbar.readers.engines import recognize

    return [window.name for window in recognize(source.folder, source.names)]


def _read(
    source: Source, temperature: float | None, umbrella: Umbrella, lammps: Lammps
) -> Simulation:
    names = source.names
    if source.is_whole_folder or any(map(OUTPUT_NAME.search, names)):
        # Imported only when needed: pandas takes half a second.
        from hotloop.mbar.readers.engines import read_windows, recognize

        if (windows := recognize(source.folder, names)) or source.is_whole_folder:
            return read_windows(windows, temperature, lammps)
    if len(names) > 1:
        names = [name for name in names if name.lower().endswith((".npz", *_TABLES))]
    if names and all(name.lower().endswith(_TABLES) for name in names):
        from hotloop.mbar.readers.tables import read_tables

        return read_tables(source.folder, names, temperature)
    if len(names) != 1:
        raise InputError(
            f"these are {len(source.names)} files, such as {source.names[0]}, and none is an "
            "engine's output. An .npz or a WHAM metadata file is read alone: pick one "
            "with files=PATTERN, or one for each of the repeats=PATTERN."
        )
    return _read_file(source.folder / names[0], temperature, umbrella)


def _read_file(path: Path, temperature: float | None, umbrella: Umbrella) -> Simulation:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz(path, temperature)
    if suffix in (".npy", ".pkl", ".pickle", ".xvg", ".out", ".gz", ".bz2", ".xlsx", ".h5", ".nc"):
        raise InputError(
            f"this {suffix} file is no input. Give an .npz with u_kn and N_k, a u_nk table as "
            ".parquet or .csv, an engine's free-energy output, or a WHAM metadata file. Of "
            "openmmtools's two .nc files, the checkpoint has no energies."
        )
    return read_umbrella(path, temperature, umbrella)
