"""Which of an image recipe's settings a resume may change, and which come along with `init`."""

import logging
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from pydantic import model_validator

from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.run.folder import CONFIG_FILE
from hotloop.run.stored import open_run, run_folder_of
from hotloop.vision import saved, unseen
from hotloop.vision.timm import hub

_SCALING = "rgb", "mean", "std"  # of a ResNet

log = logging.getLogger(__name__)


class ImageSettings:
    """A base for the recipe's config, before `TrainingConfig`."""

    stopping_rules: ClassVar[tuple[str, ...]] = ("target_accuracy",)
    data_keys: ClassVar[tuple[str, ...]] = "data.path", "data.label_column", "data.split_column"
    may_change: ClassVar[tuple[str, ...]] = "data.stream", "data.download", "data.official"
    model_keys: ClassVar[tuple[str, ...] | None] = ("model",)
    tunable_keys: ClassVar[tuple[str, ...]] = "model.dropout", "model.precision"
    size_keys: ClassVar[tuple[str, ...]] = (
        *("data.size", "model.width", "model.widths", "model.channels", "model.depth"),
    )

    @model_validator(mode="after")
    def _scoring_only_what_is_new(self: Any) -> Any:
        """`cfg.data()` then leaves out of its scores what the weights of `init` were trained on."""
        if isinstance(self.init, str) and hasattr(getattr(self, "data", None), "then"):
            resumed = expanded(self.resume) if self.resume not in (None, "auto") else None
            self.data.then = partial(unseen.for_weights, init=expanded(self.init), resumed=resumed)
        return self

    @staticmethod
    def offline(key: str, value: Any) -> Any:
        if key == "pretrained" and value and not hub.at_hand(str(value)):
            raise InputError(f"the stored run would download {value}: repeat its pretrained=")
        return False if key == "data.download" else value

    @staticmethod
    def config_of_saved(path: Path) -> dict[str, Any] | None:
        if not (file := path if path.is_file() else path / saved.FILE_NAME).is_file():
            return None
        about = saved.description_of(file)
        arguments = {key: x for key, x in about.arguments.items() if key != "classes"}
        return {"model": {"_target_": saved.target_of(about), **arguments}}

    @staticmethod
    def inherited(config: dict[str, Any]) -> dict[str, Any]:
        """Weights need their pixels sized and scaled as before, where the config is silent."""
        folder = run_folder_of(source := expanded(config["init"]))
        for file in (source, source / saved.FILE_NAME, folder / saved.FILE_NAME):
            if file.is_file():
                return _from_saved(config, saved.description_of(file))
        return _from_unfinished(config, folder)


def _from_saved(config: dict[str, Any], about: saved.ClassifierMetadata) -> dict[str, Any]:
    model, data = config["model"], config["data"]
    if _is_resnet(about.model) and _is_resnet(model["_target_"]) and about.arguments.get("rgb"):
        model = _scaling_in(about.arguments) | model
    if "size" in data and data["size"] is None and about.image_shape[0] == about.image_shape[1]:
        data = data | {"size": about.image_shape[0]}
        log.info("data.size=%d, as in the run that this one starts from", data["size"])
    if "range" in data and data["range"] is None and len(set(about.levels.values())) == 1:
        data = data | {"range": list(*set(about.levels.values()))}
    return _without_pretrained(config | {"model": model, "data": data})


def _without_pretrained(config: dict[str, Any]) -> dict[str, Any]:
    """The run's weights take the place of those that an experiment names."""
    return config | {"pretrained": None} if "pretrained" in config else config


def _from_unfinished(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A run that was killed has checkpoints, but no description of its model."""
    if not (folder / CONFIG_FILE).is_file():
        return config  # restoring will say that it is no run
    stored = open_run(folder).config
    if stored.get("init") and isinstance(stored.get("data"), dict):  # its config has it all
        taken = {key: stored["data"].get(key) for key in ("size", "range")}
        silent = {key: x for key, x in taken.items() if config["data"].get(key, "") is None}
        config = _without_pretrained(config | {"data": config["data"] | silent})
    if stored.get("pretrained") != config.get("pretrained"):
        raise InputError(
            f"init={folder} has no {saved.FILE_NAME} to say how it scaled its pixels: resume it "
            f"first, or set pretrained={stored.get('pretrained') or 'null'} as it did"
        )
    if _is_resnet(config["model"]["_target_"]):
        return config | {"model": _scaling_in(stored.get("model", {})) | config["model"]}
    return config


def _scaling_in(arguments: dict[str, Any]) -> dict[str, Any]:
    return {key: arguments[key] for key in _SCALING if key in arguments}


def _is_resnet(name: str) -> bool:
    """Ours, or a thin copy's."""
    return name in ("resnet", "hotloop.vision.resnet.ResNet", "model.ResNet")
