"""Translating through a server: prompts, order, retries, resuming and keys."""

import json
import shutil
import subprocess
import sys
from functools import partial
from threading import Barrier, Lock

import pytest
from transformers import PreTrainedTokenizerFast

import llmmt
from llmmt import LlmmtError
from llmmt.decode.search import Request
from llmmt.decode.server import connection
from llmmt.decode.server.address import api_key
from llmmt.stages.translate.stage import TranslateJob
from llmmt.tokens.tokenizer import load_tokenizer
from tests.decode.chat_models import applied
from tests.decode.local_server import completion, failure, sentence, serving, shout
from tests.decode.reference import generate_alone
from tests.evaluate.world import World, write_lines

KEY = "sk-Test=123"
LINES = [f"Line {number}." for number in range(40)]


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(connection, "WAITS", (0, 0, 0))
    monkeypatch.delenv("LLMMT_API_KEYS", raising=False)


@pytest.fixture
def server():
    with serving() as started:
        yield started


@pytest.fixture
def translator(server):
    return partial(llmmt.Translator, "big", "en-de", server=server.url)


@pytest.fixture
def translate(server, tmp_path):
    options = {"model": "big", "langs": "en-de", "server": server.url, "out": tmp_path / "out"}
    return partial(llmmt.translate, write_lines(tmp_path / "in", LINES), **options)


def running(model, folder):
    """Answers with transformers' greedy search, as vLLM would with its own."""
    tokenizer, one_at_a_time = load_tokenizer(folder), Lock()

    def answer(body):
        request, ends = Request(body["prompt"], body["max_tokens"]), body["stop_token_ids"]
        with one_at_a_time:
            penalty = body.get("repetition_penalty", 1.5)  # the model's own, unless it is set
            ids = generate_alone(model, request, set(ends), repetition_penalty=penalty)
        text, has_ended = tokenizer.decode([x for x in ids if x not in ends]), ids[-1] in ends
        for stop in body.get("stop", ()):
            text, has_ended = text.partition(stop)[0], has_ended or stop in text
        return completion(body, text, "stop" if has_ended else "length")

    return answer


@pytest.mark.parametrize("kind", ["base", "tuned", "chat_model"])
def test_a_server_gives_the_engines_translations(kind, request, load, pairs, server):
    folder = request.getfixturevalue(kind)
    folder = folder("start token") if kind == "chat_model" else folder
    sources = [*(pair.source for pair in pairs[:3]), "", "A </s> <|end|>"]
    server.answer, server.models = running(load(folder), folder), [str(folder)]
    translator = partial(llmmt.Translator, folder, "en-ja", length_ratio=0.2)
    expected = translator().translations(sources)
    assert translator(server=server.url).translations(sources) == expected
    assert len({each.text for each in expected}) > 3
    assert {("stop" in body, body["temperature"]) for body in server.bodies} == {
        (kind == "base", 0)
    }


@pytest.mark.parametrize("template", ["start token", None])
@pytest.mark.parametrize("adds_start", [False, True])
def test_a_server_that_takes_no_ids_gets_text_that_reads_the_same(
    template, adds_start, chat_model, server, translator
):
    folder = chat_model(template)
    stock = PreTrainedTokenizerFast.from_pretrained(folder, add_bos_token=adds_start)
    stock.save_pretrained(folder)
    surplus = 0

    def answer(body):
        if not isinstance(body["prompt"], str):
            return 400, {"detail": "prompt must be a string."}
        read = len(stock.encode(body["prompt"])) + surplus
        return completion(body, "Hallo.", usage={"prompt_tokens": read})

    server.answer = answer
    assert translator(model_folder=folder)(["Hello."]) == ["Hallo."]
    as_ids, as_text = server.bodies
    assert stock.encode(as_text["prompt"]) == as_ids["prompt"]
    assert json.loads(as_text["generation_config"])["eos_token_id"] == as_ids["stop_token_ids"]
    surplus = 1
    with pytest.raises(LlmmtError, match=r"reads the one for 'Hello\.' as \d+ tokens"):
        translator(model_folder=folder)(["Hello."])


def test_chat_messages_make_the_prompt_that_the_folder_would(
    chat_model, corpus_file, server, translator
):
    folder = chat_model("plain", max_position_embeddings=1024)
    server.answer = lambda body: completion(body, "x")
    options = {"examples": corpus_file, "shots": 2, "system_prompt": "Write {target_name}."}
    for model_folder in (None, folder):
        llmmt.Translator("big", "en-ja", server=server.url, model_folder=model_folder, **options)(
            ["A {source} b."]
        )
    system, *turns = [message["content"] for message in server.bodies[0]["messages"]]
    assert applied(folder, turns, system) == server.bodies[1]["prompt"]


def test_a_base_model_without_a_folder_gets_plain_text(server, translator):
    server.answer = lambda body: completion(body, " Hallo.")
    assert translator(chat_template=False)(["Hello."]) == ["Hallo."]
    (body,) = server.bodies
    assert body["prompt"] == "Translate this from English to German:\nEnglish: Hello.\nGerman:"
    assert body["stop"] == ["\n"]


def test_requests_run_side_by_side_and_keep_their_order(server, translator):
    together = Barrier(4, timeout=20)

    def answer(body):
        if sentence(body) != LINES[0]:  # the first goes alone
            together.wait()
        return shout(body)

    server.answer = answer
    assert translator(batch_size=4)(LINES[:13]) == [line.upper() for line in LINES[:13]]


def test_what_a_chat_model_adds_is_cut_and_flagged(server, translator):
    answers = {
        "a": ("A\n\nNote: x", "stop"),
        "b": ("<think>\nHm.\n</think>\n\nB", "stop"),
        "c": ("<think>\nHm", "length"),
        "d": (None, "content_filter"),
        "e</think>e": ("E</think>E", "stop"),
    }
    server.answer = lambda body: completion(body, *answers[sentence(body)])
    found = translator().translations(list(answers))
    assert [x.text for x in found] == ["A", "B", "", "", "E</think>E"]
    assert [x.extra_lines for x in found] == [True, False, False, False, False]
    assert [x.reached_limit for x in found] == [False, False, True, True, False]
    with pytest.raises(LlmmtError, match="reasoning model"):
        translator()(["c", "a"])


def test_a_strict_server_gets_only_the_fields_that_it_knows(server, translator):
    def answer(body):
        if unknown := body.keys() & {"top_k", "generation_config"}:
            return failure(400, f"Unrecognized request argument supplied: {unknown}")
        if "max_tokens" in body:
            return failure(400, "Use 'max_completion_tokens' instead.")
        return failure(400, "Bad temperature.") if "temperature" in body else shout(body)

    server.answer = answer
    with pytest.raises(LlmmtError, match=r"400: Bad temperature\. .*--server-fields"):
        translator()(["a"])
    server.bodies.clear()
    assert translator(server_fields=["temperature=null", "effort=low"])(["a", "b"]) == ["A", "B"]
    assert len(server.bodies) == 5
    assert server.bodies[-1].keys() == {"model", "messages", "max_completion_tokens", "effort"}


@pytest.mark.parametrize("form", ["token_logprobs", "content"])
def test_samples_have_seeds_of_their_own_and_are_ranked(form, server, translator):
    def answer(body):
        scores = [-(body["seed"] % 100), -0.5]
        scores = [{"logprob": x} for x in scores] if form == "content" else scores
        assert (body["temperature"], body["logprobs"]) == (0.5, True)
        return completion(body, str(body["seed"]), logprobs={form: scores})

    server.answer = answer
    first, second = translator(temperature=0.5).n_best(["a", "b"], 3)
    assert len({each.text for each in first + second}) == 6
    assert [x.log_prob for x in first] == sorted(-(int(x.text) % 100) - 0.5 for x in first)[::-1]
    assert translator(temperature=0.5).n_best(["b"], 3) == [second]
    assert translator(temperature=0.5, seed=1).n_best(["b"], 3) != [second]


def test_a_server_is_told_to_sample_and_reported_if_it_does_not(server, translator, capsys):
    def answer(body):
        if "top_k" in body:
            return 422, {"detail": "Unexpected fields in the request"}
        samples = json.loads(body["generation_config"])["do_sample"]
        return completion(body, str(samples and body["seed"]))

    server.answer = answer
    assert len(set(translator(temperature=1).n_best(["a", "b"], 3)[0])) == 3
    assert "not be sampling" not in capsys.readouterr().err
    server.answer = shout
    translator(temperature=1).n_best(["a", "b"], 3)
    assert "not be sampling" in capsys.readouterr().err


def test_what_a_server_cannot_do_is_refused_before_it_is_asked(server, translator, tuned):
    for options, message in [
        ({"beam": 2}, "no beam search"),
        ({"mbr": 4, "utility": "chrf"}, "--epsilon 0"),
        ({"model_folder": tuned}, "not for en-de"),
        ({"server": None, "model_folder": tuned}, "model_folder is for a server"),
    ]:
        with pytest.raises(LlmmtError, match=message):
            translator(**options)
    assert not server.keys


def test_passing_faults_are_retried(server):
    faults, waits = [failure(429, "Slow down", **{"Retry-After": 7}), None, failure(503, "")], []

    class Patient:
        is_set = bool
        wait = waits.append

    server.answer = lambda body: faults.pop(0) if faults else shout(body)
    link = connection.Connection(server.url, 1)
    assert link.request("chat/completions", {"messages": [{"content": "a"}]}, Patient).ok
    assert waits == [7, 0, 0]


def test_a_job_goes_on_after_its_server_went_down(server, translate, tmp_path):
    server.answer = lambda body: None if sentence(body) == LINES[35] else shout(body)
    with pytest.raises(LlmmtError, match=r"does not answer: .* 3 retries"):
        translate(batch_size=1)  # blocks of 16
    server.answer, server.bodies = shout, []
    translate(batch_size=3)
    assert sorted(map(sentence, server.bodies)) == LINES[32:]
    assert (tmp_path / "out").read_text().splitlines() == [line.upper() for line in LINES]


def test_an_address_counts_only_where_nothing_else_identifies_the_model(tuned, tmp_path):
    folder = shutil.copytree(tuned, tmp_path / "model")
    usual = {"source": write_lines(tmp_path / "in", LINES), "out": tmp_path / "out", "model": "big"}
    usual |= {"langs": "en-ja", "server": "http://a:1"}

    def changes(shared, **changed):
        earlier = TranslateJob.parse(usual | shared).output().wanted
        return TranslateJob.parse(usual | shared | changed).output().changes(earlier)

    assert not changes({}, server="http://a:1/v1/chat/completions", precision="bf16")
    assert changes({}, server="http://b:1")
    assert not changes({"model_folder": folder}, server="http://b:1")
    assert changes({"model_folder": folder}, model="other")
    assert changes({"model": str(folder)}, server=None)
    job = TranslateJob.parse(usual | {"model_folder": folder})
    earlier = job.output().wanted
    (folder / "model.safetensors").write_text("retrained")
    assert job.output().changes(earlier) == ["the contents of model_folder changed"]


def test_a_wrong_name_address_or_line_is_explained(server, translator):
    with pytest.raises(LlmmtError, match="serves 'big', not 'bug'"):
        llmmt.Translator("bug", "en-de", server=server.url)(["a"])
    assert not server.bodies  # it would have answered, with another model
    server.models, server.answer = ["big", "small"], lambda body: failure(404, "No such model")
    with pytest.raises(LlmmtError, match="Did you mean 'big'"):
        llmmt.Translator("bigg", "en-de", server=server.url)(["a"])
    with pytest.raises(LlmmtError, match=r"404: Not Found\. .*Check the URL"):
        translator(server=f"{server.origin}/v2")(["a"])
    server.answer = lambda body: completion(body, "Hal", "abort")
    with pytest.raises(LlmmtError, match="no completion"):
        translator()(["a"])
    with serving() as stopped:
        pass
    with pytest.raises(LlmmtError, match=r"Connection refused\. Check the URL"):
        translator(server=stopped.url)(["a"])


def test_a_refused_line_costs_no_other(server, translator, capsys):
    def answer(body):
        is_refused = body["max_tokens"] > 100 or sentence(body) == "b"
        return failure(400, "Too long") if is_refused else shout(body)

    server.answer = answer
    assert translator()(["c" * 100, "a", "b"]) == ["C" * 100, "A", ""]
    assert "'b' is left empty" in capsys.readouterr().err
    answers = [shout]
    server.answer = lambda body: answers.pop()(body) if answers else failure(400, "No credit")
    with pytest.raises(LlmmtError, match="No credit"):
        translator()(["a", "b"])


def test_an_answer_that_holds_an_error_is_retried(server, translator):
    faults = [(200, {"error": "Busy"})]
    server.answer = lambda body: faults.pop() if faults else shout(body)
    assert translator()(["a"]) == ["A"]


def test_a_key_goes_only_to_its_own_server(server, translator, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("LLMMT_API_KEYS", f"https://example.com=other {server.url}={KEY}")
    with serving() as other:
        translator(server=other.url)(["a"])
        assert set(other.keys) == {None}
        other.keys.clear()
        monkeypatch.setenv("http_proxy", other.origin)
        monkeypatch.setenv("no_proxy", "")
        translator()(["a"])
        assert set(server.keys) == {f"Bearer {KEY}"}
        server.answer = lambda body: (307, {}, {"Location": f"{other.url}/chat/completions"})
        with pytest.raises(LlmmtError, match="redirects"):
            translator()(["a"])
        assert not other.keys
    assert api_key("https://API.openai.com:443/v1") == "for-openai"
    assert api_key("http://api.openai.com/v1") is api_key("http://example.com/v1") is None


def test_a_key_is_never_stored_or_shown(server, translate, monkeypatch, tmp_path, capsys):
    def refusal(**options):
        with pytest.raises(LlmmtError) as caught:
            translate(redo=True, **options)
        assert "Test" not in str(caught.value)
        return str(caught.value)

    monkeypatch.setenv("LLMMT_API_KEYS", f"{server.origin}={KEY}")
    translate()
    assert not any(b"Test" in file.read_bytes() for file in tmp_path.iterdir())
    for status, message in [
        (401, "does not accept its key"),
        (403, r"Bad [key]"),
        (500, "retries"),
    ]:
        server.answer = lambda body, status=status: failure(status, f"Bad {KEY}")
        assert message in refusal()
    for url in (f"http://me:{KEY}@localhost/v1", f"{server.url}?key={KEY}"):
        assert "LLMMT_API_KEYS" in refusal(server=url)
    assert "LLMMT_API_KEYS" in refusal(server_fields=[f"api_key={KEY}"])
    for entry, message in [(KEY, "Entry 1"), (f"{server.origin}={KEY}é", "a character")]:
        monkeypatch.setenv("LLMMT_API_KEYS", entry)
        assert message in refusal()
    assert "Test" not in "".join(capsys.readouterr())


def test_the_command_imports_no_torch(server, tuned):
    server.answer = lambda body: completion(body, "訳")
    words = ["translate", "--server", server.origin, "--model", "big", "--model-folder", str(tuned)]
    script = (
        "import sys; from llmmt.cli.main import main; main(sys.argv[1:]); "
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, *words, "--langs", "en-ja"]
    done = subprocess.run(command, input="Hi.\n\n", capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stdout) == (0, "訳\n\n"), done.stderr


def test_a_served_model_is_evaluated_beside_files(server, tmp_path):
    world = World(tmp_path, {"news": "en-ja"}, lines=5)
    references = dict(x.split("\t") for x in (tmp_path / "news.tsv").read_text().splitlines())
    server.answer = lambda body: completion(body, references[sentence(body)])
    base = {"base": world.system("base", 0.9)}
    for systems, options in [
        ({"big": {"path": "big", "server": server.url}}, {}),
        ({"big": "big"}, {"servers": [f"big={server.url}"]}),
        ({"big": "big"}, {"server": server.url}),
    ]:
        found = world.evaluate(base | systems, **options)
        assert [x.score for x in found.results if x.system == "big"] == [100]
    assert len(server.bodies) == len(references)
    manifest = world.out / "translations/big/news.en-ja.txt.manifest.json"
    assert json.loads(manifest.read_text())["settings"]["server"] == server.url
