"""A model's files, from a folder or from a repository on Hugging Face."""

import re
from pathlib import Path

from hotloop.files import expanded
from hotloop.inputs import InputError, first_line

_FILE_SUFFIXES = ".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".json"


def is_name(source: str) -> bool:
    """Such as OWNER/MODEL. A mistyped path must not become a request to the Hub."""
    path = expanded(source)
    has_the_form = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) is not None
    return has_the_form and not path.parent.exists() and path.suffix not in _FILE_SUFFIXES


def is_known(repository: str, file: str) -> bool:
    """Whether the cache has this file, or knows that the repository lacks it."""
    from huggingface_hub import try_to_load_from_cache  # slow to load

    return try_to_load_from_cache(repository, file) is not None


def fetch(source: str, file: str) -> Path | None:
    """None if the folder or the repository has no such file. A cached one is not asked for."""
    if not is_name(source):
        return path if (path := expanded(source) / file).is_file() else None

    import huggingface_hub

    if (cached := huggingface_hub.try_to_load_from_cache(source, file)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(huggingface_hub.hf_hub_download(source, file))
    except huggingface_hub.errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # its own errors, or those of whichever HTTP client it uses
        raise InputError(
            f"cannot get {file} of {source} from Hugging Face: {first_line(error)}\n"
            "Without a network, pass a folder with copies of its files."
        ) from error
