import gzip
from collections import Counter
from functools import partial

import pytest

import llmmt
from llmmt import LlmmtError
from llmmt.corpus.pairs import write_pairs
from llmmt.metrics.scores import FAULTS
from llmmt.stages.data.synthesize import stage
from tests.decode.local_server import completion, failure, sentence
from tests.evaluate.world import write_lines
from tests.helpers import command
from tests.synthesize.teacher import knowing, rows


@pytest.fixture
def server(pairs):
    with knowing(pairs) as started:
        yield started


@pytest.fixture
def english(pairs, tmp_path):
    return write_lines(tmp_path / "text.en", [pair.source for pair in pairs[:40]])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "pairs.tsv"


@pytest.fixture
def synthesize(server, out):
    return partial(llmmt.synthesize, langs="en-ja", model="big", server=server.url, out=out)


def test_the_text_is_the_source_or_with_back_the_target(synthesize, english, pairs, out):
    assert synthesize(english).results["pairs"] == 40
    assert rows(out) == pairs[:40]
    synthesize(english, langs="ja-en", back=True, tag="<BT>", overwrite=True)
    assert rows(out) == [(f"<BT> {japanese}", text) for text, japanese in pairs[:40]]


def test_the_command_reads_files_as_people_save_them(server, pairs, tmp_path, out):
    first = "\r\n\r\n".join(f" {pair.source}" for pair in pairs[:3])
    (tmp_path / "a.txt").write_bytes(first.encode("utf-8-sig"))
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(f"{pairs[3].source}\n".encode()))
    options = ["--langs", "en-ja", "--model", "big", "--server", server.url, "--out", out]
    done = command("synthesize", tmp_path / "a.txt", tmp_path / "b.txt.gz", *options)
    assert "pairs: 4" in done.stdout, done.stderr
    assert rows(out) == pairs[:4]


def test_faulty_translations_are_dropped_and_counted(synthesize, server, english, pairs, out):
    lines, honest = [pair.source for pair in pairs], server.answer
    answers = {
        lines[0]: [""],
        lines[1]: [lines[1]],
        lines[2]: ["はい、はい、" * 8],
        lines[3]: ["Das ist leider überhaupt kein japanischer Satz."],
        lines[4]: [pairs[4].target, "length"],
        lines[5]: [f"はい、翻訳は次のとおりです。\n\n{pairs[5].target}"],
    }
    server.answer = lambda body: (
        completion(body, *answers[sentence(body)]) if sentence(body) in answers else honest(body)
    )
    results = synthesize(english).results
    assert rows(out) == pairs[6:40]
    assert results.pop("details")["dropped"]["copied"] == [(lines[1], lines[1])]
    reasons = ["empty", "copied", "looping", "wrong_language", "reached_limit", "extra_lines"]
    assert results == {"lines": 40, "pairs": 34, "dropped": 6} | dict.fromkeys(reasons, 1)

    synthesize(english, keep="looping,copied", overwrite=True)
    assert rows(out) == [(lines[1], lines[1]), (lines[2], answers[lines[2]][0]), *pairs[6:40]]


def test_a_job_whose_translations_all_fail_stops_and_leaves_nothing(synthesize, server, english):
    server.answer = lambda body: completion(body, sentence(body))
    with pytest.raises(LlmmtError, match="Most are dropped as copied"):
        synthesize(english)
    assert list(english.parent.iterdir()) == [english]


def test_a_stopped_job_resumes_after_its_last_whole_block(synthesize, server, english, pairs, out):
    honest = server.answer

    def answer(body):
        if sentence(body) == pairs[2].source:
            return completion(body, "")
        return failure(401, "expired") if sentence(body) == pairs[20].source else honest(body)

    server.answer = answer
    with pytest.raises(LlmmtError):
        synthesize(english, batch_size=1)  # which saves every 16 lines
    (step,) = llmmt.status(out).steps
    assert (step.state, step.line, step.lines) == ("stopped", 16, 40)
    with (out.parent / "pairs.tsv.partial/output").open("a") as draft:
        draft.write("half a\tblo")
    server.answer, server.bodies = honest, []
    results = synthesize(english).results
    assert sorted(map(sentence, server.bodies)) == sorted(pair.source for pair in pairs[16:40])
    assert rows(out) == pairs[:2] + pairs[3:40]
    assert (results["lines"], results["pairs"], results["empty"]) == (40, 39, 1)


def test_finished_pairs_are_not_made_again_or_replaced_unasked(synthesize, server, english):
    synthesize(english)
    synthesize(english, seed=5, batch_size=2)  # neither changes greedy search
    with pytest.raises(LlmmtError, match=r"temperature was.*--overwrite"):
        synthesize(english, temperature=1)
    english.write_text(english.read_text() * 2)
    with pytest.raises(LlmmtError, match="contents of text changed"):
        synthesize(english)
    assert len(server.bodies) == 40


def test_most_lines_draws_the_same_lines_for_every_seed(synthesize, english, pairs, out):
    synthesize(english, most_lines=10)
    first = rows(out)
    synthesize(english, most_lines=10, temperature=1, seed=3, overwrite=True)
    assert rows(out) == first != pairs[:10]
    assert len(set(first) & set(pairs)) == 10


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("text.en", {"back": True}, "not in ja, the target of en-ja.*leave --back out"),
        ("text.en", {"langs": "ja-en"}, "not in ja, the source of ja-en.*add --back"),
        ("text.en", {"tag": "<BT>"}, "tag marks a back-translated source"),
        ("text.en", {"keep": "empty"}, "makes no pair"),
        ("real.tsv", {}, "has columns.*data side"),
        ("text.jsonl", {}, "not plain text"),
        ("blank.txt", {}, "holds no text"),
        ("absent.txt", {}, "absent.txt"),
        ("broken.txt", {}, "broken.txt, line 5001"),
    ],
)
def test_mistakes_cost_no_request(synthesize, server, english, pairs, name, options, message):
    folder = english.parent
    write_pairs(folder / "real.tsv", pairs)
    (folder / "text.jsonl").write_text('{"text": "Hello."}\n')
    (folder / "blank.txt").write_text("\n \n")
    (folder / "broken.txt").write_bytes(b"This is a whole line.\n" * 5000 + b"caf\xe9\n")
    with pytest.raises(LlmmtError, match=message):
        synthesize(folder / name, **options)
    assert not server.bodies


@pytest.mark.parametrize(
    "search",
    [{}, {"beam": 3}, {"temperature": 0.8, "seed": 2}, {"mbr": 3, "utility": "chrf"}],
    ids=str,
)
def test_a_local_model_gives_what_translate_does(tiny_neox, pairs, out, search, monkeypatch):
    lines = [pair.target for pair in pairs[:4]]
    translator = llmmt.Translator(tiny_neox, "ja-en", length_ratio=0.1, **search)
    expected = [each.text for each in translator.translations(lines)]
    monkeypatch.setattr(stage, "_fault", lambda *unused: None)  # a random model never ends
    options = {"langs": "en-ja", "back": True, "length_ratio": 0.1, "out": out, **search}
    results = llmmt.synthesize(
        [lines[0], "長い文。" * 400, *lines[1:]], model=str(tiny_neox), **options
    ).results
    assert rows(out) == list(zip(expected, lines, strict=True))
    assert (results["lines"], results["too_long"]) == (5, 1)


def test_n_best_makes_a_pair_of_each_different_translation(synthesize, server, pairs, out):
    answers = iter([pairs[0].target, pairs[1].target, pairs[0].target])
    server.answer = lambda body: completion(body, next(answers))
    kept = [fault for fault in FAULTS if fault != "empty"]
    synthesize([pairs[0].source], n_best=3, temperature=1, batch_size=1, keep=kept)
    assert sorted(rows(out)) == sorted((pairs[0].source, pair.target) for pair in pairs[:2])


def test_gather_repeats_a_part_by_its_weight(pairs, tmp_path, out):
    write_pairs(real := tmp_path / "real.tsv", pairs[:20])
    write_pairs(other := tmp_path / "other.tsv", pairs[20:30])
    parts = [{"corpus": real, "sample": 10}, other]
    results = llmmt.gather(parts, langs="en-ja", weights=[2.5, 1], out=out).results
    assert results["by_part"] == [25, 10]
    assert Counter(Counter(rows(out)[:25]).values()) == {3: 5, 2: 5}
    assert rows(out)[25:] == pairs[20:30]
