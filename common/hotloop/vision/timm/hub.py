"""Where pretrained weights are: in a file, a folder, or a repository on Hugging Face."""

import re
from contextlib import suppress
from pathlib import Path

from hotloop.files import expanded
from hotloop.inputs import InputError, first_line

WEIGHTS, CONFIG = "model.safetensors", "config.json"


def locate(source: str) -> Path:
    """A repository is downloaded, unless it has been."""
    if path := at_hand(source):
        return path

    import huggingface_hub  # slow to load

    try:
        path = Path(huggingface_hub.hf_hub_download(source, WEIGHTS))
        with suppress(huggingface_hub.errors.EntryNotFoundError):  # nor in the cache, if offline
            huggingface_hub.hf_hub_download(source, CONFIG)
        return path
    except Exception as error:  # its own errors, or those of whichever HTTP client it uses
        raise InputError(
            f"cannot get {WEIGHTS} of {source} from Hugging Face: {first_line(error)}\n"
            f"Without a network, pass a folder with copies of that file and of {CONFIG}."
        ) from error


def at_hand(source: str) -> Path | None:
    """The weights' file, or None if only the network has it."""
    path = expanded(source)
    if path.is_dir():
        path /= WEIGHTS
    if path.is_file():
        return path
    # A mistyped path must not become a request to the Hub.
    is_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and not path.parent.exists()
    if not is_name or path.suffix in (".safetensors", ".pt", ".pth", ".bin", ".ckpt"):
        raise InputError(
            f"pretrained={source} is neither a file nor a name like timm/resnet18.a1_in1k"
        )

    from huggingface_hub import try_to_load_from_cache

    weights, config = (try_to_load_from_cache(source, name) for name in (WEIGHTS, CONFIG))
    # The cache also knows of a file that the repository lacks.
    return Path(weights) if isinstance(weights, str) and config is not None else None
