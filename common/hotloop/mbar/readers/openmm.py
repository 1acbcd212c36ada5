"""The NetCDF file of openmmtools's multistate samplers, which OpenFE, YANK and Perses run."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from hotloop.inputs import InputError, first_line
from hotloop.mbar.energies import Energies, Floats, require_size
from hotloop.mbar.frames.origins import Origins
from hotloop.mbar.frames.simulation import Simulation
from hotloop.mbar.readers.outputs import NO_ENERGY, many_damaged, usable
from hotloop.mbar.units import agreed_temperature

SIGNATURE = b"\x89HDF\r\n\x1a\n"
MAX_STATE_BYTES = 2**28
MOST_COMPONENTS = 4
UNWRITTEN = 9.9e36  # NetCDF's fill value


def holds_energies(path: Path) -> bool:
    """A checkpoint and a trajectory end in .nc too."""
    with path.open("rb") as file:
        if file.read(len(SIGNATURE)) != SIGNATURE:
            return False
    with _opened(path) as file:
        return all(_find(file, name) is not None for name in ("energies", "states"))


def read_netcdf(path: Path, temperature: float | None) -> Simulation:
    with _opened(path) as file:
        energies = _find(file, "energies")
        iterations, replicas, sampled = energies.shape
        # What follows the last whole iteration may be half written.
        iterations = min(iterations, int(_find(file, "last_iteration")[0]) + 1)
        require_size(sampled + 2, iterations * replicas)

        def read(name: str, shape: tuple[int, ...]) -> Any:
            if (found := _find(file, name)) is not None and found.shape[1:] != shape:
                raise InputError(f"its {name} have the shape {found.shape}")
            return None if found is None else found[:iterations]

        u, state = read("energies", (replicas, sampled)), read("states", (replicas,)).ravel()
        if (computed := read("neighborhoods", (replicas, sampled))) is not None:
            u[computed == 0] = np.nan
        settings = _settings(file, "thermodynamic_states", sampled)
        if (extra := _find(file, "unsampled_energies")) is not None and extra.shape[2:] == (2,):
            # As for openmmtools, two unsampled states are the ends.
            ends, (first, last) = (
                read("unsampled_energies", (replicas, 2)),
                _settings(file, "unsampled_states", 2),
            )
            u = np.concatenate([ends[..., :1], u, ends[..., 1:]], axis=2)
            state, settings = np.where(state < sampled, state + 1, -1), [first, *settings, last]
    if not np.isin(state, np.arange(len(settings))).all():
        raise InputError("a replica is in a state that has no energies")

    order = np.argsort(state, kind="stable")
    u_kn = u.reshape(len(state), -1)[order].T
    u_kn[(u_kn > UNWRITTEN) & (u_kn < 1.01 * UNWRITTEN)] = np.nan
    zeros = np.zeros(len(state), np.intp)
    origins = Origins(
        state[order].astype(np.intp),
        1.0 * (order // replicas),
        zeros,
        zeros,
        [path.name],
        Counter(),
    )
    kept, complete = usable(u_kn, origins.state)
    u_kn, origins = u_kn.compress(kept, axis=1), origins.without(~kept, NO_ENERGY)
    if not u_kn.size:
        raise InputError("no frame has all its energies")

    keys = [key for key in settings[0] if all(key in each for each in settings)]
    values = {key: np.array([each[key] for each in settings]) for key in keys}
    changing = {key: column for key, column in values.items() if np.ptp(column)}
    temperatures = changing.get("temperature")
    lambdas = {
        key.removeprefix("lambda_"): x for key, x in changing.items() if key != "temperature"
    }
    if len(lambdas) > MOST_COMPONENTS:  # OpenFE has nine, which follow one λ
        lambdas = {"mean": np.mean([*lambdas.values()], axis=0)}
    if temperatures is None:
        temperature = agreed_temperature(settings[0].get("temperature"), temperature)
    note = f"Read {iterations:,} iterations of {replicas} replica{'s' * (replicas > 1)}"
    return Simulation(
        Energies(u_kn, origins.counts(len(u_kn)), _names(lambdas, temperatures, len(u_kn))),
        temperature if temperatures is None else None,
        notes=[f"{note}, in which {', '.join(changing)} change." if changing else f"{note}."],
        warnings=many_damaged(origins),
        recorded=origins,
        labelled=True,
        positions=np.transpose([*lambdas.values()]) if lambdas else None,
        components=tuple(lambdas),
        complete=complete,
        chosen_ends=(0, len(u_kn) - 1),
        has_unsampled_start=iterations > 1,
        temperatures=temperatures,
    )


def _names(lambdas: dict[str, Floats], temperatures: Floats | None, states: int) -> list[str]:
    names = []
    for k in range(states):
        words = ["lambda", *(f"{column[k]:g}" for column in lambdas.values())] if lambdas else []
        words += [] if temperatures is None else [f"{temperatures[k]:g} K"]
        names.append(" ".join(words) or str(k))
    return names


def _settings(file: Any, group: str, states: int) -> list[dict[str, float]]:
    """Each state's temperature and parameters. Its YAML is read as plain text, tags and all."""
    settings = []
    for k in range(states):
        found: dict[str, float] = {}
        text = _find(file, group, f"state{k}")
        if text is not None and text.size <= MAX_STATE_BYTES:
            loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
            state = yaml.load(b"".join(text[:].tolist()), loader)
            for part in state.get("composable_states", ()):
                for key, value in part.get("parameters", {}).items():
                    if isinstance(value, str) and value != "null":
                        found[key] = float(value)
            temperature = state.get("thermodynamic_state", state)["temperature"]
            if temperature["unit"] == "kelvin":
                found["temperature"] = float(temperature["value"])
        settings.append(found)
    return settings


def _find(place: Any, *names: str) -> Any:
    """None unless it lies in this very file: HDF5 can link to any other."""
    import h5py

    for name in names:
        if not isinstance(place.get(name, getlink=True), h5py.HardLink):
            return None
        place = place[name]
    return None if place.external or place.is_virtual else place


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import h5py
    except ImportError as error:
        raise InputError(f"reading {path.name} needs h5py: pip install h5py") from error
    try:
        with h5py.File(path, "r", locking=False) as file:  # the simulation may still be running
            yield file
    except InputError:
        raise
    except (OSError, LookupError, AttributeError, TypeError, ValueError, yaml.YAMLError) as error:
        raise InputError(
            f"{path.name} is damaged, or not as openmmtools writes it ({first_line(error)})"
        ) from error
