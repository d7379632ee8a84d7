"""--encoding is for the files that need it, and leaves those in UTF-8 alone."""

import pytest

import llmmt
from tests.corpus.reading import as_table, read

PAIRS = [("A nice door.", "Eine schöne Tür."), ("The café key.", "Der Caféschlüssel.")]


def test_a_held_out_set_s_encoding_does_not_garble_the_corpus(save, tmp_path):
    corpus, test = save("a.tsv", as_table(PAIRS)), save("b.tsv", as_table(PAIRS[1:]), "cp1252")
    out = tmp_path / "out.tsv"
    llmmt.exclude(corpus, held_out=[test], langs="en-de", encoding="cp1252", out=out)
    assert out.read_text() == as_table(PAIRS[:1])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_aligned_files_may_differ_in_encoding(save, encoding):
    english, german = ("\n".join(side) for side in zip(*PAIRS, strict=True))
    files = save("a.en", english), save("a.de", german, encoding)
    assert read(*files, langs="en-de", encoding=encoding) == PAIRS
