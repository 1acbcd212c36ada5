import json
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from hotloop.inputs import InputError
from hotloop.loop import Loop
from hotloop.text import PADDING, Corpus, TextSettings, cache, documents, passages, tokens
from support import KEY, ROOT, babble

DEFAULTS = yaml.safe_load((ROOT / "conf/language_model.yaml").read_text())


@pytest.fixture
def corpus(tmp_path):
    def made(text=None, **keys):
        if isinstance(text, list):
            text = "\n".join(json.dumps({"text": each}) for each in text)
        if text is not None:
            (tmp_path / "text").write_text(text, "utf-8")
        keys = DEFAULTS | {"input": str(tmp_path / "text"), "context": 8} | keys
        return Corpus(TextSettings.model_validate(keys), batch_size=3)

    return made


def texts_of(corpus):
    """What is trained on, and what is held out."""
    train, windows = corpus.data(KEY)
    valid = np.append(windows[0, 0], windows[:, 1:])
    return corpus.tokenizer.decode(train), corpus.tokenizer.decode(valid[valid != PADDING])


def test_one_text_holds_out_its_end_up_to_a_limit(corpus):
    text = babble(5000)
    assert texts_of(corpus(text)) == (text[:4500], text[4500:])
    assert texts_of(corpus(valid_bytes=99)) == (text[:-99], text[-99:])


@pytest.mark.parametrize("tokenizer", [{}, {"tokenizer": "bpe", "vocabulary": 300}])
def test_documents_are_held_out_whole_with_their_copies(corpus, tokenizer):
    stories = [babble(50, seed) for seed in range(100)]
    bytewise = texts_of(corpus(stories * 2))[1].split("\n\n")
    train, valid = (
        set(x.split("\n\n")) - {""} for x in texts_of(corpus(stories[::-1] * 2, **tokenizer))
    )
    assert (len(valid), valid & train, valid | train) == (20, set(), set(stories))
    assert valid == set(bytewise) - {""}  # whatever the order, and the tokenizer


def test_a_long_document_is_held_out_whole_and_scored_in_part(corpus):
    books = [babble(1000, seed) for seed in range(6)]
    train, valid = texts_of(corpus(books, valid_bytes=100))
    (book,) = (each for each in books if each not in train)
    assert book.startswith(valid.lstrip("\n")) and len(valid) < 205 and book[-50:] not in train


def test_a_piece_that_is_there_twice_is_not_both_trained_on_and_scored(corpus):
    piece = babble(3000)
    assert texts_of(corpus(2 * piece)) == (2 * piece[:2400], piece[2400:])


def test_a_text_that_is_all_repeats_is_trained_on_and_gets_no_score(corpus, caplog):
    repeats = corpus(50 * "the same line again\n")
    assert (len(repeats.data(KEY).train), repeats.data(KEY).valid) == (1000, None)
    assert repeats.scores({})["valid_loss"] is repeats.scores({})["bits_per_byte"] is None
    assert "There is no valid_loss" in caplog.text


def test_the_users_validation_text_is_scored_whole_and_never_trained_on(corpus, tmp_path):
    first, shared, last, own = (babble(300, seed) for seed in range(4))
    (tmp_path / "valid.jsonl").write_text(f'{{"text": "short"}}\n{{"text": "{own}.{shared}"}}')
    keys = {"input": str(tmp_path), "valid_input": str(tmp_path / "valid.jsonl")}
    train, valid = texts_of(corpus([f"{first}<{shared}>{last}", "short"], **keys))
    assert (train, valid) == (f"{first}<>{last}", f"short\n\n{own}.{shared}")
    with pytest.raises(InputError, match="leaves none to train on"):
        corpus(valid_input=str(tmp_path / "text"))


def test_bits_count_bytes_and_not_tokens(corpus):
    subwords = corpus(babble(9000).replace("e", "é"), tokenizer="bpe", vocabulary=400)
    scores, valid = subwords.scores({"valid_loss": np.log(2)}), texts_of(subwords)[1]
    assert scores["bits_per_byte"] == pytest.approx(
        scores["valid_tokens"] / len(valid.encode()), 0.01
    )
    assert scores["bits_per_byte"] < 0.7


def test_a_tokenizer_is_not_trained_on_the_held_out_text(corpus):
    tokenizer = corpus(babble(9000) + 200 * " XYZ", tokenizer="bpe", vocabulary=300).tokenizer
    assert len(tokenizer.encode(["XYZ"])[0]) == 3


def test_pieces_are_tokenized_as_the_whole_text_would_be(corpus, monkeypatch, tmp_path):
    text = babble(9000).replace(" a", "\n\n  a")
    (trained := corpus(text, tokenizer="bpe", vocabulary=400).tokenizer).save(tmp_path)
    monkeypatch.setattr(documents, "PIECE", 50)
    train = corpus(text, tokenizer=str(tmp_path / "tokenizer.json")).data(KEY).train
    np.testing.assert_array_equal(train, trained.encode([text])[0][: len(train)])


def test_token_files_need_their_tokenizer_named(corpus, tmp_path):
    ids = np.random.default_rng(0).integers(65, size=2000)
    ids.astype("<u2").tofile(file := tmp_path / "train.bin")
    with pytest.raises(InputError, match="Name the tokenizer"):
        corpus(input=str(file))
    numbers = corpus(input=str(file), tokenizer="none", vocabulary=65)
    np.testing.assert_array_equal(numbers.data(KEY).train, ids[:1800])
    assert numbers.scores({"valid_loss": 1})["bits_per_byte"] is None
    with pytest.raises(InputError, match="give only one kind"):
        corpus("text", input=str(tmp_path))


def test_streamed_batches_are_the_resident_ones_from_any_step(corpus):
    def batches(corpus, start):
        loop = Loop(lambda state, batch, key: (state, {"batch": batch}), corpus.sample)
        (chunk,) = loop.run(0, corpus.data(KEY), KEY, steps=30_000, every=30_000, start=start)
        return chunk.per_step["batch"][-40:]

    resident = corpus([babble(50, seed) for seed in range(50)])
    np.testing.assert_array_equal(batches(corpus(stream=True), 29_950), batches(resident, 29_900))


def test_a_text_is_tokenized_again_only_if_it_or_the_cache_has_changed(corpus, monkeypatch):
    calls, write = [], cache._write
    monkeypatch.setattr(cache, "_write", lambda *arguments: calls.append(write(*arguments)))
    expected = texts_of(first := corpus(babble(900)))
    assert (texts_of(corpus(context=9)), len(calls)) == (expected, 1)
    first._split.train.path.write_bytes(b"cut")
    assert (texts_of(corpus()), len(calls)) == (expected, 2)
    assert texts_of(corpus(babble(900, seed=1))) != expected


def test_it_works_without_a_cache(corpus, monkeypatch, tmp_path):
    monkeypatch.setenv("HOTLOOP_CACHE_DIR", str(tmp_path / "text/not a folder"))
    assert "".join(texts_of(corpus(babble(900)))) == babble(900)


@pytest.mark.slow
def test_ten_times_the_text_takes_no_more_memory(corpus, tmp_path):
    def peak_bytes(megabytes):
        letters = np.random.default_rng(0).integers(97, 123, megabytes * 2**20, np.uint8)
        letters.tofile(tmp_path / "text")
        del letters
        tracemalloc.start()
        try:
            corpus()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(10) > peak_bytes(100) / 1.1


@pytest.mark.parametrize(
    ("text", "leaks"),
    [
        (babble(9000), False),
        (babble(9000, seed=1), False),
        (babble(9000) + babble(9000, seed=1), False),
        (babble(9000)[:5000], True),
    ],
    ids=["the same", "unrelated", "longer", "its start"],
)
def test_a_donors_training_text_is_known_where_it_is_now_held_out(corpus, text, leaks):
    first = corpus(babble(9000))
    donor = SimpleNamespace(parts=first.parts(), trained=first.keys["train"].tolist(), leaked=False)
    assert bool(corpus(text).leak(donor)) == leaks


spans = st.lists(st.lists(st.integers(0, 30), min_size=2, max_size=2).map(sorted), max_size=4)


@given(spans, spans)
def test_tokens_without_gaps_are_what_is_left(tmp_path_factory, first, second):
    (left := np.arange(60, dtype=np.uint16)).tofile(path := tmp_path_factory.mktemp("t") / "t")
    sequence = tokens.Tokens(path, np.uint16)
    for gaps in (first, second):
        sequence = sequence.without(np.array(gaps, int).reshape(-1, 2))
        left = np.delete(left, [place for gap in gaps for place in range(*gap)])
    np.testing.assert_array_equal(sequence.whole(), left)
    np.testing.assert_array_equal(sequence.read(7, 99), left[7:])


@given(st.text("ab", min_size=4, max_size=40), st.text("ab", min_size=4, max_size=9))
def test_shared_passages_are_found_across_blocks(tmp_path_factory, text, other):
    (path := tmp_path_factory.mktemp("t") / "t").write_text(text)
    hashes = passages.hashes_of(np.frombuffer(other.encode(), np.uint8), 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokens, "BLOCK", 5)
        found = passages.shared_spans(tokens.Tokens(path, np.uint8), hashes, 4)
    starts = [at for at in range(len(text) - 3) if text[at : at + 4] in other]
    expected = {start + n for start in starts for n in range(4)}
    assert {place for span in found for place in range(*span)} == expected
