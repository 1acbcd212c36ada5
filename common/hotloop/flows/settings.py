"""What a fit can be told: the recipe's keys, which are also the keywords of `fit`."""

from typing import Any, ClassVar, Literal

from hotloop.flows import storage
from hotloop.flows.ensemble import BatchSize, Size
from hotloop.flows.flow import Model
from hotloop.flows.layout import Layout
from hotloop.flows.maf import MAF
from hotloop.flows.readers import Selection
from hotloop.flows.truncated import TruncatedMAF
from hotloop.inputs import Count

COMPONENTS = 3


class Settings(Selection):
    model_keys: ClassVar[tuple[str, ...] | None] = "ensemble", "layers", "width", "bins", "bounds"
    size_keys: ClassVar[tuple[str, ...]] = "ensemble", "layers", "width"

    prior: str | None = None
    ensemble: Size = 5
    layers: storage.Layers = 4
    width: storage.Width | None = None
    bins: storage.Bins | None = None
    grow: bool = True
    bounds: Literal["truncate", "probit"] = "truncate"
    steps: Count = 5000
    every: Count = 50
    patience: Count = 4
    batch_size: BatchSize = 128

    def model_for(self, dimensions: int, layout: Layout, kind: type[Any] = MAF) -> Model:
        """`kind` is the class of the MAF, which a copy of the recipe may have changed."""
        maf = kind.sized_for(dimensions, self.layers, self.width, self.bins)
        if not (bounded := len(layout.truncated)):
            return maf
        context = bounded + layout.circular
        rest = kind(dimensions - bounded, maf.layers, maf.width, maf.bins, context)
        components = max(maf.bins, COMPONENTS)
        free = rest if rest.dimensions else None
        return TruncatedMAF(bounded, layout.circular, components, maf.width, free)
