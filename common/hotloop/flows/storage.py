"""flow.npz: plain arrays, and a JSON text that describes them. Nothing is pickled."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from hotloop.files import atomic_write, expanded
from hotloop.flows.flow import Flow, Members, Model
from hotloop.flows.layout import Layout
from hotloop.flows.maf import MAF
from hotloop.flows.priors import Prior
from hotloop.flows.results.estimates import Estimate, Summary
from hotloop.flows.truncated import TruncatedMAF
from hotloop.inputs import InputError
from hotloop.reading import Archive, open_npz, parse_description

FORMAT = 3
FILE_NAME = "flow.npz"
MAX_NUMBERS = 2**28  # in one array

Layers = Annotated[int, Field(ge=1, le=64)]
Width = Annotated[int, Field(ge=1, le=4096)]
Bins = Annotated[int, Field(ge=0, le=64)]


class FlowMetadata(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: int
    priors: Annotated[dict[str, Prior], Field(min_length=1, max_length=1000)]  # in column order
    log_evidence: float | None
    layers: Layers
    width: Width
    bins: Bins
    own_maf: str | None = None  # the user's class, if ours would give other densities
    # Since format 2:
    layout: Layout = Layout()
    components: Bins = 0  # of the truncated mixtures
    mixture_width: Annotated[int, Field(ge=0, le=8192)] = 0
    latex: dict[str, str] = {}
    statistics: Summary | None = None
    prior_offset: Estimate | None = None
    prior: "FlowMetadata | None" = None  # its arrays are named prior.mean and so on

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        layout, columns = self.layout, range(len(self.priors))
        if (
            sorted(layout.order(len(columns))) != list(columns)
            or (layout.seams | layout.poles).keys() - columns
        ):
            raise ValueError("its layout names columns that it lacks")
        return self


def save(flow: Flow, path: str | os.PathLike[str]) -> None:
    """As this file, or as flow.npz in this folder."""
    description = _describe(flow).model_dump_json()
    with atomic_write(_file(path)) as file:
        np.savez(file, description=description, **_arrays(flow))


def load(path: str | os.PathLike[str], maf: type[Any] | None = None) -> Flow:
    """From a run's folder, or from its flow.npz. A file that is no flow raises `ValueError`.

    `maf` is your own `MAF` class, if you changed it in a thin copy of the recipe.
    """
    path = _file(path)
    try:
        with open_npz(path, MAX_NUMBERS) as archive:
            if "description" not in archive.names:
                raise InputError("it is not a saved flow")
            text = str(archive.read("description", text=True))
            return _read(archive, parse_description(text, FlowMetadata, FORMAT), maf)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def holds_a_flow(path: Path) -> bool:
    if (path := _file(path)).suffix.lower() != ".npz" or not path.is_file():
        return False
    with open_npz(path, MAX_NUMBERS) as archive:
        return {"description", "cholesky"} <= set(archive.names)


def _file(path: str | os.PathLike[str]) -> Path:
    path = expanded(path)
    return path / FILE_NAME if path.is_dir() else path


def _describe(flow: Flow) -> FlowMetadata:
    mixtures = flow.maf if isinstance(flow.maf, TruncatedMAF) else None
    maf = mixtures.maf if mixtures else flow.maf
    kind = type(maf)
    own = maf and kind is not MAF and not _acts_as_ours(maf)
    return FlowMetadata(
        format=FORMAT,
        priors=dict(zip(flow.names, flow.priors, strict=True)),
        log_evidence=flow.log_evidence,
        **{key: getattr(maf, key, 1) for key in ("layers", "width", "bins")},
        own_maf=f"{kind.__module__}.{kind.__qualname__}" if own else None,
        layout=flow.layout,
        components=mixtures.components if mixtures else 0,
        mixture_width=mixtures.width if mixtures else 0,
        latex=flow.latex,
        statistics=flow.statistics,
        prior_offset=flow.prior_offset,
        prior=_describe(flow.prior) if flow.prior else None,
    )


def _arrays(flow: Flow) -> dict[str, Any]:
    arrays = {"masses": flow.masses, "loc": flow.loc, "scale": flow.scale, **flow.members._asdict()}
    of_prior = _arrays(flow.prior) if flow.prior else {}
    return arrays | {f"prior.{name}": array for name, array in of_prior.items()}


def _acts_as_ours(maf: Any) -> bool:
    context = maf.context
    ours = MAF(maf.dimensions, maf.layers, maf.width, maf.bins, context)
    if maf.shape != ours.shape:
        return False
    generator = np.random.default_rng(0)
    inputs = [generator.normal(0, 0.3, maf.shape), generator.normal(0, 4, (maf.dimensions, 256))]
    inputs += [generator.normal(size=(context, 256))] if context else []
    return np.array_equal(maf.log_prob(*inputs), ours.log_prob(*inputs))


def _read(archive: Archive, about: FlowMetadata, kind: type[Any] | None, prefix: str = "") -> Flow:
    def array(name: str, *shape: int) -> Any:
        name = prefix + name
        if name not in archive.names or (shape and archive.header(name)[0] != shape):
            raise InputError(f"its array {name} is missing, or has the wrong shape")
        return archive.read(name)

    if about.own_maf and not kind:
        raise InputError(f"it was fitted with {about.own_maf}: pass that class as load(path, maf=)")
    size, model = len(about.priors), _model(about, kind or MAF)
    clusters, ensemble, *_ = array("mean").shape
    members = Members(
        array("mean", clusters, ensemble, size, 1),
        array("cholesky", clusters, ensemble, size, size),
        array("params", clusters, ensemble, *model.shape),
    )
    return Flow(
        tuple(about.priors),
        tuple(about.priors.values()),
        about.log_evidence,
        model,
        array("masses", clusters),
        array("loc", clusters, size),
        array("scale", clusters, size),
        members,
        about.layout,
        about.latex,
        _read(archive, about.prior, kind, f"{prefix}prior.") if about.prior else None,
        about.statistics,
        about.prior_offset,
    )


def _model(about: FlowMetadata, kind: type[Any]) -> Model:
    bounded, circular = len(about.layout.truncated), about.layout.circular
    free = len(about.priors) - bounded, about.layers, about.width, about.bins
    if not bounded:
        return kind(*free)
    maf = kind(*free, bounded + circular) if free[0] else None
    return TruncatedMAF(bounded, circular, about.components, about.mixture_width, maf)
