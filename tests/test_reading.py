import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotloop import reading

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
