"""The config.json beside timm's weights, which says what their names and shapes cannot."""

import json
import logging
import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from PIL import Image, ImageOps
from pydantic import BaseModel, Field, FiniteFloat, ValidationError, field_validator

from hotloop.inputs import InputError
from hotloop.vision.data.dataset import MAX_CLASSES
from hotloop.vision.data.decode import Side
from hotloop.vision.resnet import IMAGENET_MEAN, IMAGENET_STD, ResNet

FILE_NAME = "config.json"
MAX_BYTES = 2**26  # it may list tens of thousands of labels
_PLAIN = r"(tv_|ssl_|swsl_|gluon_)?resnet\d+(_v1b)?"  # with the names of timm before 0.9
# These concern the head, which is replaced, or only the way that the weights were trained.
_HARMLESS = r"num_classes|global_pool|zero_init_last|drop_\w*rate|in_chans"
# timm saves the arguments that it was given, also where they are its defaults.
_DEFAULTS: dict[str, Any] = {
    **{"output_stride": 32, "cardinality": 1, "base_width": 64, "stem_width": 64, "stem_type": ""},
    **{"replace_stem_pool": False, "block_reduce_first": 1, "down_kernel_size": 1},
    **{"avg_down": False, "channels": [64, 128, 256, 512], "act_layer": "relu", "aa_layer": None},
    "block_args": None,
}

_Positive = Annotated[FiniteFloat, Field(gt=0)]
Schema = TypeVar("Schema", bound=BaseModel)

log = logging.getLogger(__name__)


class _Scaling(BaseModel):
    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = IMAGENET_MEAN
    std: tuple[_Positive, _Positive, _Positive] = IMAGENET_STD

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _for_each_colour(cls, values: Any) -> Any:
        """A model of grey images has one."""
        return values * 3 if isinstance(values, list) and len(values) == 1 else values


class Preprocessing(_Scaling):
    """With timm's defaults."""

    input_size: tuple[Literal[1, 3], Side, Side] = 3, 224, 224
    crop_pct: Annotated[float, Field(ge=0.25, le=1)] = 0.875
    crop_mode: Literal["center", "squash"] = "center"
    interpolation: Literal["bicubic", "bilinear", "nearest", "lanczos", "box", "hamming"] = (
        "bicubic"
    )

    def cropped(self, image: Image.Image) -> Image.Image:
        """As timm does for inference: enlarged by 1 / crop_pct, and then cut to its centre."""
        _, height, width = self.input_size
        larger = math.floor(width / self.crop_pct), math.floor(height / self.crop_pct)
        resampling = Image.Resampling[self.interpolation.upper()]
        if self.crop_mode == "squash":
            image = image.resize(larger, resampling)
        elif height != width or max(image.size) > 100 * min(image.size):  # a strip would grow huge
            image = ImageOps.fit(image, larger, resampling)
        else:
            across, down = (int(larger[0] * side / min(image.size)) for side in image.size)
            image = image.resize((across, down), resampling)
        left, top = round((image.width - width) / 2), round((image.height - height) / 2)
        return image.crop((left, top, left + width, top + height))


class _Config(_Scaling):  # older files have the scaling at the top
    architecture: str
    model_args: dict[str, Any] = {}
    pretrained_cfg: _Scaling | None = None


class _ForInference(Preprocessing):
    """What matters only if the head is kept."""

    pretrained_cfg: Preprocessing | None = None
    label_names: list[str] | dict[int, str] | None = None
    num_classes: Annotated[int, Field(ge=0, le=MAX_CLASSES)] = 0
    global_pool: Literal["avg"] = "avg"
    model_args: dict[str, Any] = {}


def for_inference(weights: Path) -> tuple[Preprocessing, list[str] | None]:
    """How to crop its images, and its own labels if it has any."""
    config = _read(path := weights.with_name(FILE_NAME), _ForInference) or _ForInference()
    if config.model_args.get("global_pool", "avg") != "avg":
        raise InputError(f"{path}: global_pool should be 'avg'")
    names = config.label_names
    if isinstance(names, dict):  # by number, perhaps with gaps
        names = [names.get(n, str(n)) for n in range(config.num_classes or len(names))]
    return config.pretrained_cfg or Preprocessing(**dict(config)), names


def as_trained(model: ResNet, weights: Path) -> ResNet:
    """The model, scaling its pixels as these weights expect. Refuses a variant of ResNet."""
    path = weights.with_name(FILE_NAME)
    if not (config := _read(path, _Config)):
        log.warning(
            "%s has no %s of timm's beside it, so it is taken for a plain ResNet, "
            "with ImageNet's mean and standard deviation.",
            weights,
            FILE_NAME,
        )
        return model.clone(rgb=True)
    changes = [
        name
        for name, value in config.model_args.items()
        if not re.fullmatch(_HARMLESS, name) and (name, value) not in _DEFAULTS.items()
    ]
    if changes or not re.fullmatch(_PLAIN, config.architecture, re.I):
        variant = config.architecture + (f" with its own {changes[0]}" if changes else "")
        raise InputError(f"{path} describes a {variant}, and only a plain ResNet can be loaded")
    scaling = config.pretrained_cfg or config
    return model.clone(rgb=True, mean=scaling.mean, std=scaling.std)


def _read(path: Path, schema: type[Schema]) -> Schema | None:
    """None if there is no such file, or it is another program's."""
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        record = json.loads(path.read_bytes())
        is_timms = isinstance(record, dict) and "architecture" in record
        return schema.model_validate(record) if is_timms else None
    except ValidationError as error:
        place, problem = error.errors()[0]["loc"], error.errors()[0]["msg"]
        raise InputError(f"{path}: {'.'.join(map(str, place))}: {problem}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from error
