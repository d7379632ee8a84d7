import json
from collections import Counter
from itertools import groupby

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

import llmmt
from llmmt.corpus.pairs import Pair, write_pairs
from llmmt.tokens import shuffle
from llmmt.tokens.sequences import Sequences

START, END = 2, 3


def rows_of(folder):
    ids, lengths = np.load(folder / "rows.npy"), np.load(folder / "lengths.npy")
    return [row[:length].tolist() for row, length in zip(ids, lengths, strict=True)]


def texts_of(folder, tokenizer):
    """Undo the packing with numpy and SentencePiece alone."""
    pieces = sentencepiece.SentencePieceProcessor(str(tokenizer / "spiece.model"))
    rows = rows_of(folder)
    assert all(row[0] == START for row in rows)
    stream = [id_ for row in rows for id_ in row[1:]]
    assert stream[-1] == END
    return [pieces.decode(list(ids)) for end, ids in groupby(stream, END.__eq__) if not end]


@pytest.fixture
def pack(corpus_file, rinna_tokenizer, tmp_path):
    def run(name="rows", **settings):
        settings = {"langs": "en-ja", "tokenizer": rinna_tokenizer, "length": 64} | settings
        llmmt.pack(corpus_file, out=tmp_path / name, **settings)
        return tmp_path / name

    return run


@pytest.mark.parametrize(("layout", "form"), [("en-ja", "{0}\n{1}"), ("ja-en", "{1}\n{0}")])
def test_a_direction_holds_every_pair_once_shuffled(pack, pairs, rinna_tokenizer, layout, form):
    texts = texts_of(pack(layout=layout), rinna_tokenizer)
    expected = [form.format(*pair) for pair in pairs]
    assert sorted(texts) == sorted(expected)
    assert texts != expected


def test_mix_has_disjoint_halves(pack, pairs, rinna_tokenizer):
    found = [Pair(*text.split("\n")) for text in texts_of(pack(layout="mix"), rinna_tokenizer)]
    forward = set(found) & set(pairs)
    backward = {pair.reversed for pair in found} & set(pairs)
    assert len(forward) == len(backward) == len(pairs) // 2 == len(found) // 2
    assert not forward & backward


def test_mono_keeps_each_row_in_one_language(pack, pairs, rinna_tokenizer):
    folder = pack(layout="mono")
    texts = texts_of(folder, rinna_tokenizer)
    assert Counter(texts) == Counter(side for pair in pairs for side in pair)
    pieces = sentencepiece.SentencePieceProcessor(str(rinna_tokenizer / "spiece.model"))
    for row in map(pieces.decode, rows_of(folder)):
        assert row.isascii() or not any(letter.isascii() for letter in row)
    # Sides in the same order would let a model line them up.
    assert len(set(zip(texts[:400], texts[400:], strict=True)) & set(pairs)) < 10


def test_the_seed_alone_decides_the_rows(pack):
    assert rows_of(pack("a", seed=1)) == rows_of(pack("b", seed=1)) != rows_of(pack("c", seed=2))


def test_separators_and_the_start_token_are_settings(pack, pairs, rinna_tokenizer):
    rows = rows_of(pack(separator=" = ", ending="\\n", start_token=False))
    stream = [id_ for row in rows for id_ in row]
    assert not {START, END} & set(stream)
    text = sentencepiece.SentencePieceProcessor(str(rinna_tokenizer / "spiece.model")).decode(
        stream
    )
    assert sorted(text.splitlines()) == sorted(map(" = ".join, pairs))


sentences = st.text("ab 語🙂</s>", min_size=1, max_size=30).map(lambda text: f"x{text}x")


@given(
    st.lists(st.tuples(sentences, sentences), min_size=1, max_size=30),
    st.sampled_from(["en-de", "de-en", "mix", "mono"]),
    st.integers(4, 70),
)
def test_every_token_is_accounted_for(tmp_path_factory, rinna_tokenizer, pairs, layout, length):
    folder = tmp_path_factory.mktemp("case")
    write_pairs(folder / "in.tsv", pairs)
    settings = {"langs": "en-de", "tokenizer": rinna_tokenizer, "layout": layout, "length": length}
    counts = llmmt.pack(folder / "in.tsv", out=folder / "rows", **settings).results
    texts = texts_of(folder / "rows", rinna_tokenizer)
    assert Counter(s for text in texts for s in text.split("\n")) == Counter(sum(pairs, ()))
    found = Counter(id_ for row in rows_of(folder / "rows") for id_ in row)
    assert (counts["start_tokens"], counts["ending_tokens"]) == (found[START], found[END])
    assert counts["text_tokens"] == found.total() - found[START] - found[END]
    assert counts["rows"] * length == found.total() + counts["padding"]


def test_the_shuffle_is_global_across_buckets(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "_SEQUENCES_A_BUCKET", 500)
    dtype = np.dtype("<u2")
    mixer = shuffle.Shuffle(tmp_path / "buckets", 5000, dtype, np.random.default_rng(0))
    for first in range(0, 5000, 100):
        mixer.add(Sequences.of([[n] for n in range(first, first + 100)], dtype))
    order = np.concatenate(list(mixer.drain())).astype(int)
    assert sorted(order) == list(range(5000))
    assert abs(np.corrcoef(order, np.arange(5000))[0, 1]) < 0.05
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.05


def test_monolingual_text_is_packed_line_by_line(tmp_path, rinna_tokenizer):
    (tmp_path / "text").write_text("one two\n\nthree\r\n")
    llmmt.pack_text(tmp_path / "text", tokenizer=rinna_tokenizer, length=8, out=tmp_path / "rows")
    assert sorted(texts_of(tmp_path / "rows", rinna_tokenizer)) == ["one two", "three"]


def test_an_unknown_layout_is_refused_with_a_suggestion(pack):
    with pytest.raises(llmmt.LlmmtError, match="Did you mean 'mono'"):
        pack(layout="momo")


def test_templates_tag_each_direction_and_can_be_json(pack, pairs, rinna_tokenizer, tmp_path):
    tagged = pack(layout="mix", template="<2{target_code}> {source_name}: {source}\\n{target}")
    possible = {f"<2ja> English: {en}\n{ja}" for en, ja in pairs}
    possible |= {f"<2en> Japanese: {ja}\n{en}" for en, ja in pairs}
    assert len(set(texts_of(tagged, rinna_tokenizer)) & possible) == len(pairs)

    write_pairs(tmp_path / "odd.tsv", [('Say "{0}" \\ now', "{target}と言う")])
    template = '{"{source_code}": {source_json}, "{target_code}": {target_json}}'
    job = {"langs": "en-ja", "tokenizer": rinna_tokenizer, "out": tmp_path / "json"}
    llmmt.pack(tmp_path / "odd.tsv", template=template, **job)
    (text,) = texts_of(tmp_path / "json", rinna_tokenizer)
    assert json.loads(text) == {"en": 'Say "{0}" \\ now', "ja": "{target}と言う"}
    with pytest.raises(llmmt.LlmmtError, match="Did you mean 'target_code'"):
        pack(template="{target_cod}{source}{target}")


def test_a_templates_special_tokens_are_tokens_and_a_sentences_are_text(rinna_tokenizer, tmp_path):
    pieces = sentencepiece.SentencePieceProcessor(str(rinna_tokenizer / "spiece.model"))
    write_pairs(tmp_path / "pair.tsv", [Pair("a [SEP] b", "本")])
    settings = {"template": "{source}{separator}{target}", "separator": "[SEP]", "ending": "[CLS]"}
    settings |= {"langs": "en-ja", "tokenizer": rinna_tokenizer, "out": tmp_path / "rows"}
    llmmt.pack(tmp_path / "pair.tsv", **settings)
    source, target = pieces.encode(["a [SEP] b", "本"])
    separator, ending = pieces.piece_to_id(["[SEP]", "[CLS]"])
    assert rows_of(tmp_path / "rows") == [[START, *source, separator, *target, ending]]


def test_tokens_a_character_are_reported_for_each_language(pack, pairs, rinna_tokenizer):
    pieces = sentencepiece.SentencePieceProcessor(str(rinna_tokenizer / "spiece.model"))
    results = json.loads((pack(layout="jpn-eng") / "manifest.json").read_text())["results"]
    for language, texts in zip(("en", "ja"), zip(*pairs, strict=True), strict=True):
        expected = sum(len(pieces.encode(text)) for text in texts) / len("".join(texts))
        assert results[f"tokens_a_character {language}"] == pytest.approx(expected)
