"""The language model's keys for its text, its tokenizer and its samples."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, Field, model_validator

from hotloop import hub
from hotloop.files import expanded
from hotloop.inputs import Count, InputError, NonNegative
from hotloop.run.stored import run_folder_of
from hotloop.text import llama, tokenizing
from hotloop.text.tokenizing import Numbers, Tokenizer

# A trained model needs longer windows than the default one, and far fewer and smaller steps.
_FINE_TUNING = {"context": 256, "lr": 1e-4, "steps": 100, "every": 20}

log = logging.getLogger(__name__)


class TextSettings(BaseModel):
    """A base for the recipe's config, before `TrainingConfig`."""

    sample_keys: ClassVar = "prompt", "sample_length", "temperature", "top_k", "top_p", "slide"

    input: str | list[str] | None
    valid_input: str | list[str] | None
    field: str | None
    valid_bytes: Annotated[int, Field(ge=2, le=2**23)]
    split: Literal["checked", "unchecked"]
    stream: bool | None
    tokenizer: str
    vocabulary: Annotated[int, Field(ge=2, le=2**22)] | None
    pretrained: str | None
    context: Annotated[int, Field(ge=1, le=2**17)]

    prompt: str
    sample_length: Annotated[int, Field(ge=0, le=10**5)]
    temperature: NonNegative
    top_k: Count | None
    top_p: Annotated[float, Field(gt=0, le=1)]
    slide: Count | None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.tokenizer in ("bpe", "none") and self.vocabulary is None:
            raise ValueError(f"tokenizer={self.tokenizer} needs its size, as in vocabulary=4096")
        if self.tokenizer == "bpe" and self.vocabulary_size < 257:
            raise ValueError("tokenizer=bpe needs a vocabulary of over 256")
        if self.split == "unchecked" and self.valid_input:
            raise ValueError("valid_input needs split=checked")
        return self

    @property
    def vocabulary_size(self) -> int:
        """A GPU multiplies fastest by multiples of 64, so a few rows may stand for no token."""
        return self.vocabulary or -(-self.given_tokenizer().size // 64) * 64

    def given_tokenizer(self) -> Tokenizer:
        """Any but `bpe`, which a `Corpus` trains."""
        if self.tokenizer == "none":
            return Numbers(self.vocabulary_size)
        return (
            Tokenizer() if self.tokenizer == "bytes" else tokenizing.load_subwords(self.tokenizer)
        )

    @staticmethod
    def implied(config: dict[str, Any], typed: Collection[str]) -> dict[str, Any]:
        if config.get("sharding") == "fsdp" and config.get("devices") == "auto":
            config = config | {"devices": "all"}
        if not (source := config.get("pretrained")) or config.get("init"):
            return config
        keys, longest = llama.keys_of(str(source))
        if "tokenizer" not in typed:
            keys["tokenizer"] = source
        for key in keys.keys() & set(typed):
            if config[key] != keys[key]:
                raise InputError(f"{source} has {key}={keys[key]}: leave that key out")
        if "pretrained" in typed and "experiment" not in typed:
            usual = _FINE_TUNING | {"context": min(_FINE_TUNING["context"], longest)}
            usual = {key: value for key, value in usual.items() if key not in typed}
            keys |= usual
            if usual:
                log.info("For fine-tuning: %s", " ".join(f"{k}={x}" for k, x in usual.items()))
        return config | keys

    @staticmethod
    def inherited(config: dict[str, Any]) -> dict[str, Any]:
        folder = run_folder_of(expanded(config["init"]))
        return TextSettings.with_tokenizer_of(folder, config)

    @staticmethod
    def with_tokenizer_of(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
        """A run's weights take the place of pretrained ones, and need the tokenizer that it had."""
        file = folder.absolute() / tokenizing.FILE
        if config["tokenizer"] not in ("bytes", "none") and file.is_file():
            config = config | {"tokenizer": str(file)}
        if config["tokenizer"] == "bpe":
            raise InputError(f"the run in {folder} has no {tokenizing.FILE} yet: resume it first")
        return config | {"pretrained": None}

    @staticmethod
    def offline(key: str, value: Any) -> Any:
        if key in ("tokenizer", "pretrained") and value and hub.is_name(name := str(value)):
            is_cached = llama.is_cached(name) if key == "pretrained" else tokenizing.is_cached(name)
            if not is_cached:
                raise InputError(f"the stored run would download {name}: repeat its {key}=")
        return value
