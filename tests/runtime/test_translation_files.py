"""`translate --out`: no way of calling it loses lines that it has written."""

import gzip
import io
import os
import stat
import sys

import pytest

import llmmt
from llmmt import LlmmtError
from llmmt.decode.backend import Translation
from llmmt.stages.translate import stage
from tests.evaluate.world import write_lines

LINES = ["One.", "Two.", "", "Four.", "Five."]
TEXT = "".join(f"{line.upper()}\n" for line in LINES).encode()


class Upper:
    """Stands in for decoding, and can be interrupted."""

    def __init__(self):
        self.seen, self.stop_at = [], None

    def __call__(self, backend, task, job, block, tick):
        if self.stop_at in block:
            self.stop_at = None
            raise KeyboardInterrupt
        self.seen += block
        return [[Translation(line.upper())] for line in block]


@pytest.fixture
def decoder(monkeypatch):
    monkeypatch.setattr(stage.TranslateJob, "block_lines", lambda job, task: 2)
    monkeypatch.setattr(stage, "translate_n_best", Upper())
    return stage.translate_n_best


@pytest.fixture
def translate(decoder, tiny_neox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    usual = {"source": write_lines(tmp_path / "in", LINES), "model": str(tiny_neox), "out": "out"}
    return lambda **changes: llmmt.translate(**usual | {"langs": "en-de"} | changes)


@pytest.fixture
def interrupted(translate, decoder):
    def run(**changes):
        decoder.stop_at = "Five."
        with pytest.raises(KeyboardInterrupt):
            translate(**changes)

    return run


def test_a_compressed_translation_resumes(translate, interrupted, decoder, tmp_path):
    interrupted(out="out.gz")
    translate(out="out.gz")
    translate(out="out.gz")
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()) == TEXT
    assert decoder.seen == LINES


@pytest.mark.parametrize(
    ("search", "ignored"),
    [
        ({}, {"seed": 7, "epsilon": 0.5, "length_penalty": 2, "utility": "chrf", "shots": 2}),
        ({}, {"beam": 1, "comet_model": "other"}),
        ({"beam": 3}, {"seed": 7}),
        ({"mbr": 2, "utility": "chrf"}, {"length_penalty": 2, "comet_model": "other"}),
    ],
)
def test_a_setting_that_the_search_ignores_costs_nothing(
    translate, interrupted, decoder, search, ignored
):
    interrupted(**search)
    translate(**search, **ignored)
    translate(**search)
    assert decoder.seen == LINES


@pytest.mark.parametrize(
    ("search", "change"),
    [
        ({}, {"beam": 2}),
        ({"beam": 2}, {"length_penalty": 2}),
        ({"mbr": 2, "utility": "chrf"}, {"seed": 1}),
    ],
)
def test_saved_lines_are_dropped_only_when_asked(translate, interrupted, decoder, search, change):
    interrupted(**search)
    with pytest.raises(LlmmtError, match=f"{next(iter(change))} was .*--overwrite"):
        translate(**search, **change)
    interrupted(**search)
    assert decoder.seen == LINES[:4]
    translate(**search, **change, overwrite=True)
    assert decoder.seen == LINES[:4] + LINES


@pytest.mark.parametrize("state", ["empty", "blank", "closed", "write-only"])
def test_no_input_replaces_no_translation(translate, tmp_path, monkeypatch, state):
    translate()
    with os.fdopen(os.open("sink", os.O_WRONLY | os.O_CREAT)) as write_only:
        streams = {"empty": b"", "blank": b" \n"}
        streams = {name: io.TextIOWrapper(io.BytesIO(x)) for name, x in streams.items()}
        monkeypatch.setattr(sys, "stdin", (streams | {"write-only": write_only}).get(state))
        with pytest.raises(LlmmtError, match=r"input is empty|has no text"):
            translate(source=None)
    assert (tmp_path / "out").read_bytes() == TEXT


def test_an_emptied_source_file_replaces_a_translation_only_when_asked(translate, tmp_path):
    translate()
    (tmp_path / "in").write_text("")
    with pytest.raises(LlmmtError, match="has no text"):
        translate()
    assert translate(overwrite=True).results["lines"] == 0


def test_a_pipe_is_written_to(translate, tmp_path):
    os.mkfifo("out")
    with os.fdopen(os.open("out", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        translate()
        assert reader.read() == TEXT
    assert stat.S_ISFIFO((tmp_path / "out").stat().st_mode)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in", "out"]


def score(*hyp, **options):
    return llmmt.score(
        list(hyp), **{"langs": "en-de", "reference": "out"} | options, metrics="chrf"
    )


@pytest.mark.parametrize("is_released", [False, True])
def test_translations_are_scored_only_against_their_own_source(translate, tmp_path, is_released):
    manifest = translate()
    if is_released:
        del manifest.results["details"]
        manifest.write(tmp_path / "out.manifest.json")
    resaved = gzip.compress("\r\n".join([*LINES, "", ""]).encode("utf-16"))
    (tmp_path / "same.gz").write_bytes(resaved)
    assert score("out", source="same.gz", encoding="utf-16")[0].score == 100
    other = write_lines(tmp_path / "other", ["One.", "", "Two.", "Four.", "Five."])
    with pytest.raises(LlmmtError, match=r"out is a translation of .*in, whose text differed"):
        score("out", source=other)
    with pytest.raises(LlmmtError, match="translated as en-de, not en-fr"):
        score("out", langs="en-fr")
    translate(source=other, out="second")
    with pytest.raises(LlmmtError, match="differed from the source of out"):
        score("out", "second")
    with pytest.raises(LlmmtError, match="differed from the source of other en-de"):
        llmmt.evaluate(
            suite=[other, "second"], langs="en-de", system={"a": "out"}, metrics="chrf", out="r"
        )
    (tmp_path / "out").write_bytes(TEXT.lower())  # now the manifest is not about this file
    assert score("out", source=other)


def test_another_command_does_not_drop_saved_lines(translate, interrupted, decoder, corpus_file):
    interrupted()
    with pytest.raises(LlmmtError, match="that of `llmmt translate`"):
        llmmt.side(corpus_file, langs="en-ja", side="source", out="out")
    translate()
    assert decoder.seen == LINES
