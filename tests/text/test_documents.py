import bz2
import gzip
import json
import lzma

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotloop.inputs import InputError
from hotloop.text import documents, token_files

TEXTS = ["Zoë's café", 'two\nlines, "quoted"; yes', "third"]
FRAME = pd.DataFrame({"id": [1, 2, 3], "text": TEXTS})
JSONL = FRAME.to_json(orient="records", lines=True, force_ascii=False)


def read(*paths, field="text"):
    texts = []
    for piece in documents.pieces_of(documents.files_in(list(map(str, paths))), field):
        texts.append(piece.text if piece.is_first else texts.pop() + piece.text)
    return texts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSONL.encode()),
        ("a.txt", JSONL.encode()),
        ("a.JSONL", f"\n{JSONL}\n\n".replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.jsonl", JSONL.replace('"text"', '"Text"').encode("utf-16")),
        ("a.jsonl", JSONL.encode("cp1252")),
        ("a.json.gz", gzip.compress(JSONL.encode())),
        ("a", bz2.compress(JSONL.encode())),
        ("a.xz", lzma.compress(JSONL.encode())),
        ("a.zst", pa.compress(JSONL.encode(), "zstd", asbytes=True)),
        ("a.json", FRAME.to_json(orient="records", indent=1).encode()),
        ("a.csv", FRAME.to_csv(index=False).encode()),
        ("a.csv", f"Stories\n\n{FRAME.to_csv(sep=';')};;\n".encode("cp1252")),
        ("a.tsv", FRAME.to_csv(sep="\t").encode("utf-16")),
        ("a.csv", FRAME[["text"]].to_csv(index=False).encode()),
        ("a.data", FRAME.to_parquet()),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_table_gives_its_field_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == TEXTS


def test_with_no_field_a_table_is_plain_text(tmp_path):
    (tmp_path / "a.jsonl").write_text(JSONL, "utf-8")
    assert read(tmp_path / "a.jsonl", field=None) == [JSONL]


def test_a_folder_gives_its_files_in_order_and_once(tmp_path, caplog):
    (tmp_path / "b/.git").mkdir(parents=True)
    for name in ("b/c.md", "a.txt", "b/.git/d", ".e"):
        (tmp_path / name).write_text(name)
    (tmp_path / "b/picture").write_bytes(b"\x89PNG\0\0")
    (tmp_path / "b/package.json").write_text('{"name": "x"}')
    expected = ["a.txt", "b/c.md", '{"name": "x"}']
    assert read(tmp_path) == read(tmp_path / "*.txt", tmp_path) == expected
    assert "not text were left out: 1" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"body": "x"}', "no field text, but body"),
        ("a", b'{"body": "x"}\n{"body": "y"}', "no field text, but body"),
        ("a.csv", b"id;body\n1;x", "no field text, but id, body"),
        ("a.csv", b"id,text\n1,x,y", "more cells than its header"),
        ("a.parquet", FRAME[["id"]].to_parquet(), "no field text, but id"),
        ("a.parquet", FRAME.to_parquet()[:-9], "cannot be read"),
        ("a.jsonl", b'{"text": "x"}\n{"text": "y', "line 2 of"),
        ("a.jsonl", b'{"text": ["x"]}', "has a list, and no text"),
        ("a.gz", gzip.compress(JSONL.encode())[:-9], "cannot be read"),
        ("a", bytes(99), "is a binary file"),
        ("a", "日本語、".encode("shift_jis"), "is not all in UTF-8"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_rows_without_text_are_counted(tmp_path, caplog):
    rows = [{"text": x} for x in ("a", None, "", "b\ud800")]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert read(tmp_path) == ["a", "b?"]
    assert "no text were left out: 2" in caplog.text


@given(st.lists(st.text("ab \n", max_size=9)))
def test_pieces_add_up_to_their_document(parts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "PIECE", 4)
        pieces = list(documents.pieces_of_document(parts))
    assert "".join(piece.text for piece in pieces) == "".join(parts)
    assert [piece.is_first for piece in pieces] == [n == 0 for n in range(len(pieces))]


def test_token_files_of_each_kind(tmp_path):
    ids, header = np.arange(50_000, 50_900), np.zeros(256, "<i4")
    header[:3] = 20240520, 1, len(ids)
    (tmp_path / "llm.bin").write_bytes(header.tobytes() + ids.astype("<u2").tobytes())
    ids.astype("<u2").tofile(tmp_path / "nano.bin")
    np.save(tmp_path / "rows.npy", ids.reshape(9, -1))
    for path in tmp_path.iterdir():
        assert token_files.is_token_file(path)
        np.testing.assert_array_equal(*token_files.tokens_in(path, 50_900), ids)
        with pytest.raises(InputError, match="there are only 50,257"):
            next(token_files.tokens_in(path, 50_257))

    ids.astype("<u4").tofile(wide := tmp_path / "wide.bin")
    np.testing.assert_array_equal(*token_files.tokens_in(wide, 100_000), ids)
    with pytest.raises(InputError, match="over 16 bits"):
        next(token_files.tokens_in(wide, 50_900))
    (tmp_path / "llm.bin").write_bytes(header.tobytes())
    with pytest.raises(InputError, match="cut short"):
        next(token_files.tokens_in(tmp_path / "llm.bin", 50_900))


def test_a_table_is_known_even_if_its_first_row_is_a_whole_book(tmp_path):
    (tmp_path / "books").write_text(json.dumps({"text": (book := "word " * 300_000)}))
    assert read(tmp_path) == [book]


def test_spaces_after_separators_and_a_list_that_is_named_jsonl(tmp_path):
    (tmp_path / "a.csv").write_text('id, text\n1, "Well, a fox"\n2, A hen\n')
    (tmp_path / "a.jsonl").write_text('[{"text": "Well, a fox"},\n {"text": "A hen"}]')
    assert read(tmp_path / "a.csv") == read(tmp_path / "a.jsonl") == ["Well, a fox", "A hen"]
