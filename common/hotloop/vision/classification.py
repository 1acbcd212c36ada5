"""What an image classifier needs around its step: batches, validation, and its results."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from hotloop.run import Recorder
from hotloop.run.checkpointing.warm_start import Donor, Match
from hotloop.vision import models, saved, transfer
from hotloop.vision.data import Data, Dataset, Examples, sample_batch
from hotloop.vision.data.holdout import trained_on
from hotloop.vision.network import Network, Trained
from hotloop.vision.results import in_words, scores_and_drawing
from hotloop.vision.scores import score

log = logging.getLogger(__name__)


def network_for(make: Callable[..., Any], dataset: Dataset, train: Trained = "all") -> Network:
    """The model that `make` builds for these images and classes, unless it is too large."""
    model = Network(make, len(dataset.classes), dataset.train.images.shape[1:], train)
    models.require_size(model.shapes)
    return model


@dataclass(frozen=True, kw_only=True)
class Source(Dataset):
    """A data set that also tells `init` where the model keeps each class's outputs."""

    model: Network

    @property
    def leaves_out_trained(self) -> bool:
        return self.holdout_or_default().earlier is not None

    def remember(self, folder: Path) -> None:
        trained_on.save(self.holdout_or_default().record, folder)

    def match(self, weights: Mapping[str, Any], donor: Donor) -> dict[str, Match]:
        class_axes = {".".join(path[1:]): axis for path, axis in self.model.head.items()}
        return transfer.matches(weights, donor, class_axes, self.classes)


class Classification:
    """For a state whose `variables` are what `model.apply` takes."""

    def __init__(
        self,
        model: Any,
        dataset: Dataset,
        batch_size: int,
        target_accuracy: float | None = None,
        mesh: Mesh | None = None,
    ) -> None:
        dataset = replace(dataset, holdout=dataset.holdout_or_default())
        self.data = dataset.for_training(batch_size, target_accuracy, mesh)
        self._model, self._dataset = model, dataset
        self._batch_size, self._target, self._mesh = batch_size, target_accuracy, mesh

    @property
    def source(self) -> Dataset:
        return Source(**vars(self._dataset), model=self._model)

    def sample(self, data: Data, key: jax.Array, step_number: jax.Array) -> Examples:
        return sample_batch(data.train, key, step_number, self._batch_size)

    def validate(self, state: Any, data: Data) -> dict[str, jax.Array]:
        if data.valid is None:
            return {}
        scores = score(self._model.apply, state.variables, data.valid)
        return {"valid_loss": scores.loss, "valid_accuracy": scores.accuracy}

    def reached(self, state: Any, report: dict[str, jax.Array]) -> jax.Array | bool:
        return self._target is not None and report["valid_accuracy"] >= self._target

    def finish(self, run: Recorder) -> None:
        """Save the last and the best model, and score the last on the test set."""
        model, dataset = self._model, self._dataset
        run.store(lambda state, folder: saved.save(model, state.variables, dataset, folder))
        result, confusion = scores_and_drawing(model, run.last.state.variables, dataset, self._mesh)
        if run.writes and not run.labels.member and (words := in_words(result)):
            log.info("%s", words)
        run.finish(result | run.last.report, **({"confusion": confusion} if confusion else {}))
