import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotloop import reading
from hotloop.inputs import InputError

WESTERN = "Zoë’s café — 5 €\nnaïve\n"  # noqa: RUF001


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_table_and_a_whole_text_keep_their_accents(tmp_path, encoding):
    (path := tmp_path / "text").write_text(WESTERN, encoding)
    with reading.open_text(path) as file:
        assert file.read() == WESTERN
    assert reading.read_utf8(str(path)) == WESTERN.encode()


@given(
    st.text("aé€𝄞", min_size=1, max_size=4).map("{}\n".format),
    st.sampled_from(["utf-8", "utf-16", "utf-32"]),
)
def test_a_character_across_the_end_of_what_is_sniffed(tmp_path_factory, text, encoding):
    (path := tmp_path_factory.mktemp("texts") / "text").write_text(9 * text, encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_SNIFFED_BYTES", 30)
        assert reading.read_utf8(str(path)) == (9 * text).encode()


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(InputError, match="over the limit of 1 GiB"):
        reading.read_utf8(str(tmp_path / "huge"))


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_text_is_the_same_however_it_was_saved(tmp_path_factory, text, encoding, newline):
    file = tmp_path_factory.mktemp("texts") / "text"
    file.write_text(text, encoding, newline=newline)
    assert reading.read_utf8(str(file)) == text.encode()


@pytest.mark.parametrize(
    "content", [WESTERN.encode() + "é".encode()[:1], "Привет, мир".encode("cp1251")]
)
def test_what_windows_1252_would_garble_is_refused(tmp_path, content):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(InputError, match="save it as UTF-8"):
        reading.read_utf8(str(tmp_path / "text"))
