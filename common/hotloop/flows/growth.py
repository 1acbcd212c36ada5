"""Larger models, for a posterior whose held-out rows are unlike the flow's samples."""

from collections.abc import Sequence
from dataclasses import replace

from hotloop.flows.chain import Chain
from hotloop.flows.flow import Model
from hotloop.flows.maf import MAF
from hotloop.flows.truncated import TruncatedMAF

BINS = 8
RESTRAINT = 4  # times the weight decay; without it, a larger model only overfits sooner
PIECES_RESTRAINT = 20  # as each has few rows
MOST_PIECES, ROWS_A_PIECE = 12, 50  # effective rows, for each parameter
MOST_LAYERS = 64
MOST_SPLINED = 6  # dimensions, past which splines cost far more than they gain


def larger(model: Model) -> Sequence[Model]:
    """To be tried in turn: twice as deep, and then with splines."""
    if not isinstance(model, TruncatedMAF):
        return _larger_mafs(model)
    richer = replace(model, components=max(model.components, BINS), width=2 * model.width)
    return [replace(richer, maf=maf) for maf in _larger_mafs(model.maf)] if model.maf else [richer]


def _larger_mafs(maf: MAF) -> list[MAF]:
    deeper = [replace(maf, layers=2 * maf.layers)] if 2 * maf.layers <= MOST_LAYERS else []
    if maf.bins or maf.dimensions > MOST_SPLINED:
        return deeper
    return [*deeper, replace(maf, bins=BINS)]


def pieces(chain: Chain, clusters: int) -> list[int]:
    """How many clusters to try. Rings and stripes are simple piece by piece."""
    most = min(MOST_PIECES, int(chain.effective_size / (ROWS_A_PIECE * len(chain.names))))
    return [most] if most > clusters else []


def for_sharp_edges(model: Model) -> Model:
    """A prior is often flat up to a cut, and the posterior may lie right beside that."""
    if not isinstance(model, TruncatedMAF):
        return model
    return replace(model, components=max(model.components, BINS))


def described(model: Model) -> str:
    if isinstance(model, TruncatedMAF):
        mixtures = f"mixtures of {model.components} truncated normals"
        return f"{mixtures}, then {described(model.maf)}" if model.maf else mixtures
    return f"{model.layers} layers" + (f" with splines of {model.bins} bins" if model.bins else "")
