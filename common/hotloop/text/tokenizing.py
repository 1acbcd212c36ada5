"""Between text and tokens: bytes, a tokenizer of Hugging Face's, or numbers that have no text."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop import hub
from hotloop.files import atomic_write, expanded, json_bytes
from hotloop.inputs import InputError, first_line

FILE, CONFIG_FILE = "tokenizer.json", "tokenizer_config.json"
BETWEEN = "\n\n"  # documents, unless a token ends them. That token reads as this
END = "<|endoftext|>"  # of the tokenizers that we train

Ids = NDArray[np.integer[Any]]


class Tokenizer:
    """A token is a byte of UTF-8."""

    size = 256
    digest = "bytes"
    end_token: int | None = None  # of a document
    opening: Sequence[int] = ()  # what each document begins with
    separator: Sequence[int] = tuple(BETWEEN.encode())

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        return [np.frombuffer(text.encode(errors="surrogateescape"), np.uint8) for text in texts]

    def decode(self, ids: Ids) -> str:
        return ids.astype(np.uint8).tobytes().decode(errors="replace")

    def bytes_in(self, ids: Ids) -> int | None:
        return len(ids)

    def prompted(self, prompt: str) -> tuple[Ids, int]:
        """What the model sees of a prompt, and how many tokens at its start are not shown."""
        return self.encode([f"\n{prompt}"])[0], 1

    def files(self) -> dict[str, bytes]:
        """As `transformers` reads them."""
        return _byte_level().files()

    def save(self, folder: Path) -> None:
        """All that a later run needs to tokenize alike."""


class Numbers(Tokenizer):
    """For token files whose tokenizer is not at hand. A text is numbers, with spaces between."""

    def __init__(self, size: int) -> None:
        self.size, self.digest = size, f"{size} numbers"

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        raise InputError("tokenizer=none is for token files, and cannot read text")

    def decode(self, ids: Ids) -> str:
        return " ".join(map(str, ids))

    def bytes_in(self, ids: Ids) -> None:
        return None

    def prompted(self, prompt: str) -> tuple[Ids, int]:
        words = prompt.split() or ["0"]
        if not all(word.isdecimal() and int(word) < self.size for word in words):
            raise InputError(f"with tokenizer=none, a prompt is numbers below {self.size}")
        return np.array(list(map(int, words))), 0

    def files(self) -> dict[str, bytes]:
        return {}


class Subwords(Tokenizer):
    def __init__(self, description: str, end: str | None) -> None:
        import tokenizers

        self._inner = tokenizers.Tokenizer.from_str(description)
        self._inner.no_truncation()
        self._inner.no_padding()
        special = [x.content for x in self._inner.get_added_tokens_decoder().values() if x.special]
        self.end = end or (special[0] if len(special) == 1 else None)
        self.size = max(self._inner.get_vocab().values()) + 1
        self.digest = hashlib.sha256(f"{self.end} {description}".encode()).hexdigest()
        self._description = description

        self.end_token = end_id = self._inner.token_to_id(self.end) if self.end else None
        self.opening = [token for token in self._inner.encode("").ids if token != end_id]
        self.separator = self.encode([BETWEEN])[0].tolist() if end_id is None else [end_id]

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """On all cores."""
        encodings = self._inner.encode_batch_fast(texts, add_special_tokens=False)
        return [np.array(each.ids, np.uint32) for each in encodings]

    def decode(self, ids: Ids) -> str:
        shown = ids[~np.isin(ids, self.opening)].tolist()
        text = self._inner.decode(shown, skip_special_tokens=False)
        return text.replace(self.end, BETWEEN) if self.end else text

    def bytes_in(self, ids: Ids) -> int:
        return len(self.decode(ids).encode())

    def prompted(self, prompt: str) -> tuple[Ids, int]:
        (ids,) = self.encode([prompt.encode(errors="replace").decode() or "\n"])
        ids = np.array([*self.opening, *ids] or [0])
        return ids, 0 if prompt else len(ids)

    def files(self) -> dict[str, bytes]:
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": self.end}
        return {FILE: self._description.encode(), CONFIG_FILE: json_bytes(config)}

    def save(self, folder: Path) -> None:
        for name, content in self.files().items():
            with atomic_write(folder / name) as file:
                file.write(content)


def load_subwords(source: str) -> Subwords:
    """From a tokenizer.json, a folder that has one, or a name on Hugging Face."""
    path = expanded(source)
    file = path if path.is_file() else hub.fetch(source, FILE)
    if file is None:
        raise InputError(
            f"tokenizer={source} has no {FILE}. It may be bytes, bpe, none, such a file, its "
            "folder, or a name like openai-community/gpt2."
        )
    config = hub.fetch(str(path.parent.absolute()) if path.is_file() else source, CONFIG_FILE)
    try:
        end = json.loads(config.read_bytes()).get("eos_token") if config else None
        end = end["content"] if isinstance(end, dict) else end
        return Subwords(file.read_text("utf-8-sig"), end)
    except Exception as error:  # `tokenizers` raises no narrower kind
        raise InputError(f"{file} is no tokenizer: {first_line(error)}") from error


def train_bpe(texts: Iterable[str], size: int) -> Subwords:
    """On bytes, as GPT-2's is, so it can spell any text."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return Subwords(tokenizer.to_str(), END)


def _byte_level() -> Subwords:
    """With no merges, and each byte's own number as its token."""
    from tokenizers import Tokenizer, decoders, models

    spellings = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(spellings, [], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return Subwords(tokenizer.to_str(), None)


def is_cached(repository: str) -> bool:
    return hub.is_known(repository, FILE) and hub.is_known(repository, CONFIG_FILE)
