"""A command's reading options apply to each of its corpora that they fit."""

import pytest

import llmmt
from llmmt.corpus.spec import CorpusInput, CorpusSpec
from llmmt.runtime.errors import LlmmtError
from tests.corpus.reading import SENTENCES, as_json_lines, as_table

OPTIONS = {"langs": "en-ja", "encoding": "cp932", "delimiter": ":", "columns": "3,2"}


def as_legacy(pairs):
    return as_table(((f"n{n}", target, source) for n, (source, target) in enumerate(pairs)), ":")


@pytest.fixture
def train(save):
    return save("train.txt", as_legacy(SENTENCES), "cp932")


@pytest.fixture
def test(save):
    return save("test.txt", as_legacy(SENTENCES[:2]), "cp932")


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("alike.txt", as_legacy(SENTENCES), "cp932"),
        ("alike-but-utf8.txt", as_legacy(SENTENCES), "utf-8"),
        ("plain.tsv", as_table(SENTENCES), "utf-8"),
        ("plain-but-cp932.tsv", as_table(SENTENCES), "cp932"),
        (
            "titled.txt",
            as_table([("en", "ja", "by"), *((*x, x[0][:5]) for x in SENTENCES)], ":"),
            "utf-8",
        ),
        (
            "keys.jsonl",
            as_json_lines({"ja": t, "en": s, "by": s[:5]} for s, t in SENTENCES),
            "utf-8",
        ),
    ],
    ids=range(6),
)
def test_another_corpus_may_be_like_the_main_one_or_plain(save, train, name, text, encoding):
    job = CorpusInput.parse({"corpus": train, **OPTIONS})
    assert job.open_other([save(name, text, encoding)], job.langs).sample() == SENTENCES


def test_columns_that_override_a_header_do_so_everywhere(save):
    rows = [("source", "target", "revised"), *((s, t[:2], t) for s, t in SENTENCES)]
    files = [save(name, as_table(rows)) for name in ("a.tsv", "b.tsv")]
    job = CorpusInput.parse({"corpus": files[0], "langs": "en-ja", "columns": "1,3"})
    assert job.open_other(files[1:], job.langs).sample() == SENTENCES
    own = CorpusSpec.parse({"corpus": files[1], "columns": "1,2"})
    assert job.open_other(own, job.langs).sample() == [row[:2] for row in rows[1:]]


def test_numbers_that_the_header_makes_needless_are_not_passed_on(save):
    main = save("a.tsv", as_table([("id", "en", "ja"), *((7, *pair) for pair in SENTENCES)]))
    other = save("b.tsv", as_table([("en", "ja", "by"), *((s, t, s[:5]) for s, t in SENTENCES)]))
    job = CorpusInput.parse({"corpus": main, "langs": "en-ja", "columns": "2,3"})
    assert job.open_other([other], job.langs).sample() == SENTENCES


def test_a_fault_is_reported_under_the_options(save, train):
    job = CorpusInput.parse({"corpus": train, **OPTIONS})
    broken = save("broken.txt", as_legacy(SENTENCES) + "n9:だけ\n", "cp932")
    with pytest.raises(LlmmtError, match="line 5: 2 columns"):
        job.open_other([broken], job.langs).check()


def test_exclude_and_gather(tmp_path, train, test):
    llmmt.exclude(train, held_out=[test], out=tmp_path / "a.tsv", **OPTIONS)
    llmmt.gather([test, tmp_path / "a.tsv"], out=tmp_path / "b.tsv", **OPTIONS)
    assert (tmp_path / "a.tsv").read_text() == as_table(SENTENCES[2:])
    assert (tmp_path / "b.tsv").read_text() == as_table(SENTENCES)


def test_pack_text(tmp_path, save, test, rinna_tokenizer):
    text = save("text.txt", as_table([target] for _, target in SENTENCES), "cp932")
    options = {name: value for name, value in OPTIONS.items() if name != "langs"}
    held_out = [{"corpus": test, "langs": "en-ja"}]
    manifest = llmmt.pack_text(
        text, tokenizer=rinna_tokenizer, held_out=held_out, out=tmp_path / "rows", **options
    )
    assert (manifest.results["lines"], manifest.results["held_out"]) == (2, 2)


def test_dev_sets_further_corpora_and_examples(train, test):
    common = {"corpus": train, "dev": test, "out": "unused", **OPTIONS}
    sft = llmmt.sft.job_type.parse(
        common | {"model": "m", "also": {"ja-en": [("犬だ。", "A dog.")]}}
    )
    assert [x.sample() for x, _ in sft.corpora()] == [SENTENCES, [("犬だ。", "A dog.")]]
    sft = llmmt.sft.job_type.parse(common | {"model": "m", "also_dev": {"en-ja": test}})
    assert [x.sample() for x, _ in sft.corpora(dev=True)] == [SENTENCES[:2]] * 2
    assert llmmt.nmt_train.job_type.parse(common).open_dev().sample() == SENTENCES[:2]
    translate = llmmt.translate.job_type.parse({"model": "m", "examples": test, **OPTIONS})
    assert translate.open_examples().sample() == SENTENCES[:2]
