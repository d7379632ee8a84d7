import io
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import numpy as np
import pytest
import sacrebleu
import torch
from peft import LoraConfig, get_peft_model

import llmmt
from llmmt.corpus.languages import Langs
from llmmt.corpus.sets.catalogue import public_set
from llmmt.corpus.sets.store import stored_files
from llmmt.decode import loading, replicas
from llmmt.decode.backend import Translation, TranslationOptions
from llmmt.decode.causal.backend import CausalBackend, translate_live
from llmmt.decode.search import Hypothesis, Search
from llmmt.decode.streams import as_they_come
from llmmt.stages.translate import stage
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.tokenizer import load_tokenizer
from tests.decode.reference import decode, generate_alone, uneven_requests

EN_JA = Langs("en", "ja")


@pytest.fixture
def sources(pairs):
    return [pair.source for pair in pairs[:7]]


@pytest.fixture
def source_file(tmp_path, sources):
    path = tmp_path / "source.en"
    path.write_text("\n".join([*sources[:3], "", *sources[3:]]) + "\n")
    return path


@pytest.fixture
def loads(monkeypatch):
    """The models that get loaded."""
    names, load_on = [], loading.load_on
    monkeypatch.setattr(loading, "load_on", lambda *args: names.append(args[0]) or load_on(*args))
    return names


class Scripted:
    """A decoder that writes the same ids for every prompt."""

    def __init__(self, ids):
        self.ids = ids

    def decode(self, requests, search, stops, tick):
        return [[Hypothesis(self.ids, -1.0)] for _ in requests]


def test_a_fine_tuned_model_gets_its_training_prompt(tuned, load, pairs):
    tokenizer, model = load_tokenizer(tuned), load(tuned)
    backend = CausalBackend(lambda: None, tokenizer, Prompts.load(tuned), 256)
    (request,) = backend.requests([pairs[0].target], TranslationOptions(EN_JA.reversed))
    text = f"これを日本語から英語に翻訳してください:\n日本語: {pairs[0].target}\n英語:"
    assert request.prompt == [2, *tokenizer.encode([text])[0]]
    expected = tokenizer.decode(generate_alone(model, request, {3}))
    (actual,) = llmmt.Translator(tuned, langs="en-ja")([pairs[0].target], langs="ja-en")
    assert actual.split() == expected.replace("\0", "").split()


def test_what_a_model_cannot_do_is_refused_before_it_loads(tuned, corpus_file, loads):
    with pytest.raises(llmmt.LlmmtError, match="not for en-de"):
        llmmt.Translator(tuned, "en-de")
    with pytest.raises(llmmt.LlmmtError, match="only its own prompts"):
        llmmt.Translator(tuned, "en-ja", examples=corpus_file)
    with pytest.raises(llmmt.LlmmtError, match="takes no beam"):
        llmmt.Translator(tuned, "en-ja", beam=4, mbr=4)
    assert not loads


def test_a_base_model_is_shown_its_examples(base, corpus_file, pairs):
    translator = llmmt.Translator(base, "en-ja", examples=corpus_file, shots=1)
    backend = translator.settings.open_backend()
    (request,) = backend.requests(["Hi."], translator.settings.task(backend, EN_JA))
    opening = "Translate this from English to Japanese:\nEnglish:"
    assert load_tokenizer(base).decode(request.prompt) == (
        f"{opening} {pairs[0].source}\nJapanese: {pairs[0].target}\n\n{opening} Hi.\nJapanese:"
    )


def test_line_breaks_from_the_model_shift_nothing(tuned):
    tokenizer = load_tokenizer(tuned)

    def translated(text, ending, prompts, **options):
        decoder = Scripted(tokenizer.encode([text])[0] + ending)
        backend = CausalBackend(lambda: decoder, tokenizer, prompts, 256)
        return backend.translate(["x"], TranslationOptions(EN_JA, **options), int)[0][0]

    released = Prompts.load(tuned)
    assert translated("a\nb\rc\u2028d", [3], released) == Translation("a b c d", False, True)
    assert translated("a\n", [], released) == Translation("a", True)
    assert translated("a\nb", [3], released, line_break="cut") == Translation("a", False, True)
    assert translated(" a\n", [], None) == Translation("a", False)
    new = released.model_copy(update={"line_break": "cut"})
    assert translated("\na\n\nb", [], new) == Translation("a", False, True)
    assert translated("a\n", [3], new) == Translation("a", False, False)
    assert translated("a\nb", [3], new, line_break="join") == Translation("a b", False, True)


def test_threads_share_a_translator(tuned, pairs):
    translator = llmmt.Translator(tuned, "en-ja")
    calls = [[pair.source for pair in pairs[n : n + 2]] for n in range(6)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(translator, calls))
    assert together == list(map(translator, calls))


def test_the_limit_follows_the_source_and_the_model(tuned, sources):
    backend = CausalBackend(lambda: None, load_tokenizer(tuned), Prompts.load(tuned), 256)
    short, longer, longest = backend.requests(
        ["Hi", sources[0], "x" * 80], TranslationOptions(EN_JA)
    )
    assert short.limit < longer.limit
    assert len(longest.prompt) + longest.limit == 256


def test_empty_lines_stay_empty_and_order_is_kept(tuned, sources):
    translator = llmmt.Translator(tuned, "en-ja")
    a, b = (translator([source])[0] for source in sources[:2])
    assert "" != a != b
    assert translator(["", sources[1], " \t", sources[0], sources[1]]) == ["", b, "", a, b]
    assert translator([]) == []


def test_a_long_line_is_named_before_any_work(tuned, tmp_path, loads):
    (tmp_path / "in").write_text("Hi.\n\n" + "x" * 200 + "\n")
    with pytest.raises(llmmt.LlmmtError, match=r"in, line 3: .* no room"):
        llmmt.translate(tmp_path / "in", model=str(tuned), langs="en-ja", out=tmp_path / "out")
    assert not loads
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_jobs_share_a_model_that_loads_only_if_needed(tuned, source_file, tmp_path, loads):
    job = partial(stage.TranslateJob, source=source_file, model=str(tuned), langs="en-ja")
    jobs = [job(out=tmp_path / "greedy"), job(out=tmp_path / "beam", beam=2)]
    first = stage.translate_all(jobs)
    assert stage.translate_all(jobs) == first
    assert len(loads) == 1
    assert (tmp_path / "greedy").read_bytes() != (tmp_path / "beam").read_bytes()


def test_an_interrupted_file_resumes(tuned, source_file, tmp_path, monkeypatch):
    run = partial(llmmt.translate, source_file, model=str(tuned), langs="en-ja")
    whole = run(out=tmp_path / "whole")
    flags = llmmt.Translator(tuned, "en-ja").translations(source_file.read_text().splitlines())
    assert whole.results["lines"] == 8
    assert whole.results["reached_limit"] == sum(t.reached_limit for t in flags) > 0

    blocks, translate_n_best = [], stage.translate_n_best

    def interrupted_once(backend, task, job, block, tick):
        blocks.append(block)
        if len(blocks) == 2:
            with (tmp_path / "out.partial" / "output").open("ab") as file:
                file.write(b"half a block\n\xe5")
            raise KeyboardInterrupt
        return translate_n_best(backend, task, job, block, tick)

    monkeypatch.setattr(stage.TranslateJob, "block_lines", lambda job, task: 3)
    monkeypatch.setattr(stage, "translate_n_best", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert run(out=tmp_path / "out").results == whole.results
    assert (tmp_path / "out").read_bytes() == (tmp_path / "whole").read_bytes()
    assert blocks.count(blocks[0]) == 1


def test_every_way_in_and_out_agrees(tuned, source_file, tmp_path, monkeypatch, capsysbinary):
    llmmt.translate(source_file, model=str(tuned), langs="en-ja")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(source_file.read_bytes())))
    llmmt.translate(model=str(tuned), langs="en-ja", out=tmp_path / "out")
    assert capsysbinary.readouterr().out == (tmp_path / "out").read_bytes()
    assert (tmp_path / "out").read_bytes().count(b"\n") == 8


def test_a_pipe_is_answered_line_by_line(tuned, sources):
    words = [sys.executable, "-m", "llmmt", "translate", "--model", tuned, "--langs", "en-ja"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(words, encoding="utf-8", bufsize=1, **pipes) as process:
        for source in sources[:2]:
            process.stdin.write(f"{source}\n")
            assert process.stdout.readline() == llmmt.Translator(tuned, "en-ja")([source])[0] + "\n"
        process.stdin.write("x" * 200 + "\n")
        assert process.wait(60) == 1  # although its input is still open
        assert "Standard input, line 3" in process.stderr.read()


def test_libraries_print_no_warnings_on_a_cpu_with_avx512(tuned, sources):
    script = f"""
import llmmt, llmmt.models.onednn
llmmt.models.onednn._pays = lambda: True
llmmt.Translator({str(tuned)!r}, "en-ja")({sources!r})
import bitsandbytes  # as PEFT does for any adapter
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stderr.splitlines() if not line.startswith("translate:")] == []


def test_an_endless_stream_is_read_only_a_block_ahead():
    numbers = count()
    blocks = as_they_come(map(str, numbers), 4)
    assert [*next(blocks), *next(blocks)][:2] == ["0", "1"]
    assert next(numbers) <= 13


def test_mbr_keeps_the_candidate_that_agrees_best(tuned, sources):
    translator = llmmt.Translator(tuned, "en-ja", mbr=5, utility="chrf")
    backend = translator.settings.open_backend()
    groups = backend.translate(sources[:4], TranslationOptions(EN_JA, Search(samples=5)), int)
    expected = []
    for texts in ([candidate.text for candidate in group] for group in groups):
        agreement = [sum(sacrebleu.sentence_chrf(a, [b]).score for b in texts) for a in texts]
        expected.append(texts[np.argmax(agreement)])
    assert translator(sources[:4]) == expected != [group[0].text for group in groups]


def test_a_model_in_training_translates_and_is_left_as_found(tuned, load, sources):
    torch.manual_seed(0)
    lora = LoraConfig(target_modules=["query_key_value"], init_lora_weights=False, lora_dropout=0.5)
    model = get_peft_model(load(tuned), lora).train()
    model.gradient_checkpointing_enable()
    translated = partial(
        translate_live, tokenizer=load_tokenizer(tuned), prompts=Prompts.load(tuned), langs=EN_JA
    )
    live = translated(model, sources=sources[:3])
    assert model.training
    assert model.config._attn_implementation == "sdpa"
    ids = torch.tensor([[2, 50, 60]])
    model(input_ids=ids, labels=ids).loss.backward()
    with torch.autocast("cpu", torch.bfloat16):
        assert len(translated(model, sources=sources[:2])) == 2
    assert live == translated(model.merge_and_unload(), sources=sources[:3])
    assert live != translated(load(tuned), sources=sources[:3])


def test_replicas_share_the_work_and_keep_the_order(base, monkeypatch):
    monkeypatch.setattr(replicas, "_ROWS_WORTH_A_DEVICE", 4)
    shared = replicas.Replicas(partial(loading.load_on, str(base), "fp32", None), ["cpu", "cpu"])
    requests = uneven_requests(11)
    expected = decode(shared.own, requests, Search())
    assert decode(shared, requests[:3], Search()) == expected[:3]
    assert not shared.workers
    assert decode(shared, requests, Search()) == expected
    assert len(shared.workers) == 1


def test_a_public_set_serves_as_examples(base, source_file, tmp_path, pairs):
    sides = zip(*pairs[:3], strict=True)
    for file, lines in zip(stored_files(public_set("jesc"), EN_JA), sides, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(lines), encoding="utf-8")
    options = {"model": str(base), "langs": "en-ja", "examples": "jesc", "shots": 2}
    job = stage.TranslateJob(source=source_file, out=tmp_path / "out", **options)
    assert job.task(job.open_backend(), EN_JA).examples == tuple(pairs[:2])
    assert job.output().finished() is None


def test_swapped_examples_of_one_script_are_refused(base, tmp_path):
    (tmp_path / "a.tsv").write_text("Wir sind heute nicht zu Hause.\tWe are not at home.\n" * 5)
    with pytest.raises(llmmt.LlmmtError, match="looks like de-en"):
        llmmt.Translator(base, "en-de", examples=tmp_path / "a.tsv")


def test_other_comet_weights_make_mbr_outputs_stale(tuned, source_file, tmp_path):
    comet = tmp_path / "comet"
    for name in ("checkpoints/model.ckpt", "encoder/config.json", "encoder/tokenizer.json"):
        (comet / name).parent.mkdir(parents=True, exist_ok=True)
        (comet / name).write_text("{}")
    (comet / "hparams.yaml").write_text("class_identifier: regression_metric")
    options = {"model": str(tuned), "langs": "en-ja", "mbr": 2, "comet_model": str(comet)}
    job = stage.TranslateJob(source=source_file, out=tmp_path / "out", **options)
    earlier = job.output().wanted
    (comet / "checkpoints/model.ckpt").write_text("other weights")
    assert job.output().changes(earlier) == ["the contents of comet_model changed"]


def test_the_gpu_is_given_back_once_the_model_is_gone(tuned, source_file, tmp_path, monkeypatch):
    models, held, load_on = [], [], loading.load_on

    def watched(*args):
        decoder = load_on(*args)
        models.append(weakref.ref(decoder.model))
        return decoder

    monkeypatch.setattr(loading, "load_on", watched)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: held.append(models[0]() is not None))
    llmmt.translate(source_file, model=str(tuned), langs="en-ja", out=tmp_path / "out")
    assert held[-1:] == [False]
