"""Set text aside for validation, and take every copy of it out of the training text."""

from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotloop.inputs import InputError
from hotloop.text import passages
from hotloop.text.cache import Tokenized, cached
from hotloop.text.passages import Hashes
from hotloop.text.tokenizing import Ids, Tokenizer
from hotloop.text.tokens import Spans, Tokens

MAX_VALID_TOKENS = 2**24
LANDMARKS = 999


class Split(NamedTuple):
    train: Tokens
    valid: Ids  # empty, if most of the text is a copy of it
    digest: str  # of `train`
    landmarks: Hashes  # of some of its passages
    copies: int  # tokens that were taken out of it, for being in `valid` too


def split(text: Tokenized, own: Tokenized | None, tokenizer: Tokenizer, most_bytes: int) -> Split:
    """`own` is the user's validation text. Without one, up to a tenth of `text` is."""
    tokens, length = text.tokens, passages.passage_length(tokenizer.size)

    def write(_: Path, file: IO[bytes]) -> None:
        if own:
            hashes = np.concatenate([rows["hash"] for rows in own.documents()])
            train, valid = tokens.without(_spans_of(text, hashes)), _all_of(own)
            before = len(tokens)
        else:
            train, valid = _held_out(text, tokenizer, most_bytes)
            before = len(train)
        shortest = min(length, len(valid))
        copies = passages.shared_spans(train, passages.hashes_of(valid, shortest), shortest)
        if len(train := train.without(copies)) < before / 2:
            train, valid, before = tokens, valid[:0], len(tokens)
        facts = train.digest(), passages.some_hashes(train, length, LANDMARKS), before - len(train)
        np.savez(file, train.spans, valid, *facts)

    def read(path: Path) -> Split:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            spans, valid, digest, landmarks, copies = arrays.values()
        train = Tokens(tokens.path, tokens.dtype, spans)
        return Split(train, valid, str(digest), landmarks, int(copies))

    key = text.index_file.name, own.index_file.name if own else most_bytes
    return read(cached(key, ".npz", write, read))


def split_unchecked(tokens: Tokens, context: int, most_tokens: int) -> Split:
    """The last tenth, cut to whole windows. Copies of it stay in the training text."""
    count = (min(len(tokens) // 10, most_tokens) - 1) // context * context + 1
    train, valid = _without_end(tokens, count)
    landmarks = passages.some_hashes(train, passages.passage_length(256), LANDMARKS)
    return Split(train, valid, train.digest(), landmarks, copies=0)


def _all_of(text: Tokenized) -> Ids:
    if not 2 <= len(text.tokens) <= MAX_VALID_TOKENS:
        raise InputError(
            f"valid_input has {len(text.tokens):,} tokens, and may have 2 to {MAX_VALID_TOKENS:,}"
        )
    return text.tokens.whole()


def _held_out(text: Tokenized, tokenizer: Tokenizer, most_bytes: int) -> tuple[Tokens, Ids]:
    """Whole documents, or the text's end if they are too few."""
    tokens = text.tokens
    total = sum(int(rows["bytes"].sum()) for rows in text.documents())
    if not total:  # a token file does not say
        head = tokens.read(0, 2**16)
        total = len(tokens) * (tokenizer.bytes_in(head) or len(head)) // len(head)
    wanted = max(min(total // 10, most_bytes), 2)

    chosen, held = [], 0
    for row in _lowest_hashes(text, wanted):
        if held < wanted and 0 < row["bytes"] <= total / 5 - held:
            chosen.append(row)
            held += row["bytes"]
    if held < wanted / 2:
        return _without_end(tokens, max(len(tokens) * wanted // total, 2))

    rows = np.array(chosen)
    counts = rows["stop"] - rows["start"]
    if (excess := held - 2 * wanted) > 0:  # a long document is held out whole, and scored in part
        counts[-1] -= counts[-1] * excess // rows["bytes"][-1]
    valid = np.concatenate(list(map(tokens.read, rows["start"].tolist(), counts.tolist())))
    return tokens.without(_spans_of(text, rows["hash"])), valid


def _lowest_hashes(text: Tokenized, count: int) -> NDArray[Any]:
    """Distinct documents, in an order that neither their files nor the tokenizer has a part in."""
    lowest = next(text.documents())[:0]
    for rows in text.documents():
        lowest = np.concatenate([lowest, rows])
        _, firsts = np.unique(lowest["hash"], return_index=True)
        lowest = lowest[firsts[:count]]
    return lowest


def _spans_of(text: Tokenized, hashes: Hashes) -> Spans:
    """Of all the documents that have these."""
    rows = np.concatenate([rows[np.isin(rows["hash"], hashes)] for rows in text.documents()])
    return np.column_stack([rows["start"], rows["stop"]])


def _without_end(tokens: Tokens, count: int) -> tuple[Tokens, Ids]:
    first = len(tokens) - count
    return tokens.without(np.array([[first, len(tokens)]])), tokens.read(first, count)
