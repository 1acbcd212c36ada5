"""A text, ready for a loop: batches to train on, windows to score, and what a resume checks."""

import hashlib
import logging
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from hotloop import sharding
from hotloop.inputs import InputError
from hotloop.loop import Block, Stream, minibatch, require_memory
from hotloop.run.checkpointing.records import Metadata
from hotloop.text import documents, holdout, passages, tokenizing
from hotloop.text.cache import cached, tokenized
from hotloop.text.settings import TextSettings
from hotloop.text.tokenizing import Ids, Subwords, Tokenizer
from hotloop.text.tokens import Tokens

PADDING = -1  # fills the last window of the validation text
RESIDENT_BYTES = 2**23  # of tokens; more are streamed, unless the loop cannot
BPE_BYTES = 2**25  # that a tokenizer is trained on, at most
_MOST_STARTS = 2**31 - 1  # that jax.random.randint draws from

log = logging.getLogger(__name__)


class Data(NamedTuple):
    train: Any  # the tokens, or a stream of batches
    valid: jax.Array | None  # windows that lie end to end, so that each token is a target once


class Corpus:
    """Streamed or not, it gives the same batches."""

    def __init__(
        self, cfg: TextSettings, batch_size: int, mesh: Mesh | None = None, can_stream: bool = True
    ) -> None:
        self.tokenizer = _trained(cfg) if cfg.tokenizer == "bpe" else cfg.given_tokenizer()
        if cfg.vocabulary and cfg.vocabulary < self.tokenizer.size:
            raise InputError(f"the tokenizer needs vocabulary={self.tokenizer.size}, or more")
        self._split = _split(cfg, self.tokenizer)
        self._context, self._batch_size, self._mesh = cfg.context, batch_size, mesh
        train, valid = self._split[:2]
        _describe(self._split)

        size = len(train) * train.dtype.itemsize
        self._streams = (can_stream and size > RESIDENT_BYTES) if cfg.stream is None else cfg.stream
        if not self._streams:
            if len(train) > _MOST_STARTS:
                raise InputError(f"over {_MOST_STARTS:,} tokens must be streamed")
            require_memory(2 * size, "the text")
        self._resident = sharding.replicated(
            Data(None if self._streams else train.whole(), _end_to_end(valid, cfg.context)), mesh
        )
        scored_bytes = self.tokenizer.bytes_in(valid[1:])
        self.tokens_per_byte = (len(valid) - 1) / scored_bytes if scored_bytes else None

    def data(self, key: jax.Array) -> Data:
        """For the run with this key."""
        if not self._streams:
            return self._resident
        layout = NamedSharding(self._mesh, P(sharding.BATCH)) if self._mesh else None
        batches = partial(self._batches, jax.random.split(key)[0])  # the key that `sample` gets
        return self._resident._replace(train=Stream.of(batches, layout))

    def sample(self, data: Data, key: jax.Array, step_number: jax.Array) -> jax.Array:
        """Windows from random places. Each has a token more than the context, for the targets."""
        if isinstance(data.train, Block):
            batch = minibatch(data.train, key, step_number, self._batch_size)
        else:
            starts = _starts(key, step_number, self._batch_size, len(data.train) - self._context)
            batch = data.train[starts[:, None] + jnp.arange(self._context + 1)]
        return sharding.shard(batch.astype(jnp.int32))

    def _batches(self, key: jax.Array, first: int) -> Iterator[Ids]:
        tokens, places = self._split.train, len(self._split.train) - self._context
        spacing, steps = math.ceil(places / _MOST_STARTS), max(2**16 // self._batch_size, 1)
        while True:
            numbers = np.arange(first, first + steps, dtype=np.uint32)
            rows = _many_starts(key, numbers, self._batch_size, places // spacing)
            for starts in np.asarray(rows).tolist():
                yield np.stack([tokens.read(spacing * at, self._context + 1) for at in starts])
            first += steps

    def scores(self, report: Any) -> dict[str, Any]:
        """For the run's result."""
        loss = report.get("valid_loss")
        is_known = loss is not None and self.tokens_per_byte
        bits = loss * self.tokens_per_byte / math.log(2) if is_known else None
        counts = {"train_tokens": len(self._split.train), "valid_tokens": len(self._split.valid)}
        return {"valid_loss": loss, "bits_per_byte": bits, **counts}

    # The rest is for checkpoints, which know a data set by these.

    train = None

    @property
    def keys(self) -> dict[str, Any]:
        return {"train": self._split.landmarks}

    def parts(self) -> dict[str, Any]:
        valid = self._split.valid
        digest = hashlib.sha256(str(valid.shape).encode() + valid.tobytes()).hexdigest()[:32]
        return {
            "array train": {"count": len(self._split.train), "digest": self._split.digest},
            "array valid": {"count": len(valid), "digest": digest},
        }

    def leak(self, donor: Metadata) -> str | None:
        """Why the validation text may not be new to the weights of `init`."""
        train, valid = self._split[:2]
        doubt = "were trained on text that may now be held out. If so,"
        if not len(valid) or donor.parts.get("array valid") == self.parts()["array valid"]:
            return doubt if donor.leaked and len(valid) else None
        if not donor.trained:
            return doubt
        length = passages.passage_length(self.tokenizer.size)
        landmarks = np.array(donor.trained, np.uint64)
        if np.isin(landmarks, passages.hashes_of(valid, length)).any():
            return "were trained on text that is now held out, so"
        # Its landmarks lie far apart in a long text, and the validation text may lie between.
        is_sparse = donor.parts["array train"]["count"] > len(landmarks) * len(valid)
        is_related = is_sparse and len(passages.shared_spans(train, landmarks, length))
        return doubt if is_related else None


def _starts(key: jax.Array, step_number: Any, size: int, places: int) -> jax.Array:
    return jax.random.randint(jax.random.fold_in(key, step_number), [size], 0, places)


_many_starts = jax.jit(jax.vmap(_starts, (None, 0, None, None)), static_argnums=(2, 3))


def _split(cfg: TextSettings, tokenizer: Tokenizer) -> holdout.Split:
    valid_files = documents.files_in(cfg.valid_input) if cfg.valid_input else []
    files = documents.files_in(cfg.input) if cfg.input is not None else []
    if files:
        held_out = {file.resolve() for file in valid_files}
        if not (files := [file for file in files if file.resolve() not in held_out]):
            raise InputError("valid_input has all the files of input, and leaves none to train on")
    text = tokenized(files, cfg.field, tokenizer)
    own = tokenized(valid_files, cfg.field, tokenizer) if valid_files else None

    least = (2 if own else 10) * (cfg.context + 1)
    if len(text.tokens) < least:
        unit = "bytes" if tokenizer.digest == Tokenizer.digest else "tokens"
        raise InputError(
            f"the text has {len(text.tokens):,} {unit}; context={cfg.context} needs {least:,}"
        )
    if cfg.split == "unchecked":
        return holdout.split_unchecked(text.tokens, cfg.context, cfg.valid_bytes)
    split = holdout.split(text, own, tokenizer, cfg.valid_bytes)
    if len(split.train) <= cfg.context:
        raise InputError("without the copies of what is held out, the text is under a window long")
    return split


def _trained(cfg: TextSettings) -> Subwords:
    """On the training text alone, which a split of its bytes gives."""
    train = _split(cfg, Tokenizer()).train

    def write(_: Path, file: IO[bytes]) -> None:
        log.info("Training a tokenizer")
        tokenizer = tokenizing.train_bpe(_spread_over(train), cfg.vocabulary_size)
        file.write(tokenizer.files()[tokenizing.FILE])

    def read(path: Path) -> Subwords:
        return Subwords(path.read_text("utf-8"), tokenizing.END)

    key = train.path.name, train.spans.tobytes(), cfg.vocabulary_size
    return read(cached(key, ".json", write, read))


def _spread_over(text: Tokens) -> Iterator[str]:
    for start in range(0, len(text), documents.PIECE * math.ceil(len(text) / BPE_BYTES)):
        yield text.read(start, documents.PIECE).tobytes().decode(errors="ignore")


def _describe(split: holdout.Split) -> None:
    if not len(split.valid):
        log.warning(
            "There is no valid_loss, as over half of the text repeats the part that would be held "
            "out. Give another text as valid_input=."
        )
        return
    counts = f"{len(split.train):,} tokens to train on, and {len(split.valid):,} held out"
    copies = f"; {split.copies:,} more repeat those, and are left out" if split.copies else ""
    log.info("%s%s", counts, copies)


def _end_to_end(tokens: Ids, context: int) -> Any:
    if not len(tokens):
        return None
    padded = np.pad(
        tokens.astype(np.int32), (0, -(len(tokens) - 1) % context), constant_values=PADDING
    )
    return np.lib.stride_tricks.sliding_window_view(padded, context + 1)[::context].copy()
