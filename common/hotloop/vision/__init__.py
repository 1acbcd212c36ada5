"""Image classification: data sets, models, optimizers, scores and plots."""

from hotloop.vision.accumulate import accumulator
from hotloop.vision.classification import Classification, network_for
from hotloop.vision.data import Data, Dataset, Examples
from hotloop.vision.network import Network, Trained, Variables, merged
from hotloop.vision.optimizers import for_inference, scheduled
from hotloop.vision.pretrained import starting_point
from hotloop.vision.scores import score
from hotloop.vision.settings import ImageSettings

__all__ = [
    "Classification",
    "Data",
    "Dataset",
    "Examples",
    "ImageSettings",
    "Network",
    "Trained",
    "Variables",
    "accumulator",
    "for_inference",
    "merged",
    "network_for",
    "scheduled",
    "score",
    "starting_point",
]
