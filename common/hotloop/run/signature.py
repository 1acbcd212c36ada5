"""Tell what this user stored from what came from someone else.

A file's owner does not tell: a folder that was copied or unpacked belongs to whoever did that.
"""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
import yaml


def signature_of(value: Any) -> str | None:
    """Of plain values, in any order of keys. None, if this user has nowhere to keep a key."""
    try:
        return hmac.new(_key(), yaml.safe_dump(value).encode(), "sha256").hexdigest()
    except OSError:
        return None


def is_signed(value: Any, signature: object) -> bool:
    return signature is not None and signature == signature_of(value)


def _key() -> bytes:
    path = Path(platformdirs.user_state_dir("hotloop"), "key")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent) as draft:  # only its owner can read it
            draft.write(secrets.token_bytes(32))
            draft.flush()
            with suppress(FileExistsError):  # of jobs that start together, the first one's stays
                os.link(draft.name, path)
    return path.read_bytes()
