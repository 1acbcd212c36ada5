"""Where pretrained weights are: in a file, a folder, or a repository on Hugging Face."""

from contextlib import suppress
from pathlib import Path

from hotloop import hub
from hotloop.files import expanded
from hotloop.inputs import InputError

WEIGHTS, CONFIG = "model.safetensors", "config.json"


def locate(source: str) -> Path:
    """A repository is downloaded, unless it has been."""
    if path := at_hand(source):
        return path
    if not (path := hub.fetch(source, WEIGHTS)):
        raise InputError(f"cannot get {WEIGHTS} of {source} from Hugging Face, which has none")
    with suppress(InputError):  # without it, a plain ResNet is assumed, with a warning
        hub.fetch(source, CONFIG)
    return path


def at_hand(source: str) -> Path | None:
    """The weights' file, or None if only the network has it."""
    path = expanded(source)
    if path.is_dir():
        path /= WEIGHTS
    if path.is_file():
        return path
    if not hub.is_name(source):
        raise InputError(
            f"pretrained={source} is neither a file nor a name like timm/resnet18.a1_in1k"
        )
    is_cached = hub.is_known(source, WEIGHTS) and hub.is_known(source, CONFIG)
    return hub.fetch(source, WEIGHTS) if is_cached else None
