"""What llmmt saves gives llmmt's own text elsewhere, by the code sample on its model card."""

import json
import os
import subprocess
from functools import partial
from pathlib import Path

import pytest
import sentencepiece
from huggingface_hub import ModelCard
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoTokenizer

import llmmt
from llmmt.corpus.lines import one_line
from llmmt.corpus.pairs import write_pairs
from llmmt.models.legacy_config import with_legacy_keys
from llmmt.tokens.tokenizer import load_tokenizer
from tests.decode import run_cards
from tests.decode.chat_models import TEMPLATES, save_chat_model
from tests.families import save_family
from tests.helpers import ROOT, save_tiny_model

TRANSFORMERS_4 = os.environ.get("LLMMT_TEST_TRANSFORMERS4", ROOT / ".venv-comet/bin/python")
VLLM = os.environ.get("LLMMT_TEST_VLLM")
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 50.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
GEMMA_3 = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 300.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
}
WHOLE = ["pretrained", "tuned-rinna", "tuned-chat", "tuned-gemma", "export"]
OTHER_FAMILIES = ["qwen2", "qwen3_moe", "hunyuan_v1_dense", "mistral3"]
MULTIMODAL = ["gemma3", "mistral3"]
ADAPTERS = [f"adapter-{name}" for name in ("rinna", "chat", *MULTIMODAL)]
UNQUANTIZED = [*WHOLE, *(f"tuned-{kind}" for kind in OTHER_FAMILIES), *ADAPTERS]


def silence_byte_pieces(model):
    """At random they make broken UTF-8, which each tokenizer library replaces in its own way."""
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(model / "spiece.model"))
    weights = load_file(model / "model.safetensors")
    weights["embed_out.weight"][list(filter(pieces.is_byte, range(len(pieces))))] = 0
    save_file(weights, model / "model.safetensors", {"format": "pt"})


@pytest.fixture(scope="module")
def saved(tmp_path_factory, rinna_tokenizer, chat_tokenizer, pairs):
    """A folder with a model of each kind. Their rotary settings are far from the defaults."""
    folder = tmp_path_factory.mktemp("saved")
    write_pairs(corpus := folder / "pairs.tsv", pairs[:40])
    wide = {"hidden_size": 128, "head_dim": 32}  # vLLM has no narrower attention
    rinna = save_tiny_model(
        folder / "rinna", rinna_tokenizer, initializer_range=0.3, rotary_emb_base=20, **wide
    )
    silence_byte_pieces(rinna)
    chat = save_chat_model(folder / "chat", chat_tokenizer, "date", rope_parameters=LLAMA_3, **wide)
    layers = {"layer_types": list(GEMMA_3), "sliding_window": 8, "rope_parameters": GEMMA_3}
    layers |= {"tie_word_embeddings": False}
    gemma = save_chat_model(
        folder / "gemma", chat_tokenizer, "start token", "gemma3_text", **layers, **wide
    )
    llmmt.pack(corpus, langs="en-ja", tokenizer=rinna, length=64, out=folder / "rows")
    short = {"max_steps": 2, "batch_size": 4}
    llmmt.pretrain(model=rinna, data=folder / "rows", out=folder / "pretrained", **short)
    sft = partial(llmmt.sft, corpus, langs="en-ja", select="last", **short)
    bases = {"rinna": folder / "pretrained", "chat": chat, "gemma": gemma}
    for kind in {*OTHER_FAMILIES, *MULTIMODAL}:
        rotary = {"rope_parameters": {"rope_type": "default", "rope_theta": 20.0}}
        options = {"initializer_range": 0.3, "tie_word_embeddings": False}  # or it only repeats
        options |= {} if kind == "gemma3" else rotary
        bases[kind] = save_family(folder / kind, chat, kind, **options)
    for name in [*UNQUANTIZED, "qlora-chat"]:
        method, _, base = name.partition("-")
        if method == "tuned":
            sft(model=bases[base], method="full", out=folder / name)
        elif base:
            method = "lora" if method == "adapter" else method
            sft(model=bases[base], method=method, learning_rate=0.02, out=folder / name)
    llmmt.export(model=str(folder / "adapter-chat"), out=folder / "export")
    return folder


@pytest.fixture(scope="module")
def expected(saved, pairs):
    """For each model, some sources with llmmt's length limits, and llmmt's translations."""
    sources, found = [pair.source for pair in pairs[50:54]], {}
    for name in [*UNQUANTIZED, "qlora-chat"]:
        translator = llmmt.Translator(saved / name, "en-ja")
        backend = translator.settings.open_backend()
        task = translator.settings.task(backend, translator.settings.langs)
        limits = [request.limit for request in backend.requests(sources, task)]
        found[name] = list(zip(sources, limits, strict=True)), translator(sources)
        assert len(set(found[name][1])) > 1, name
    return found


def as_lines(texts):
    """llmmt also drops NUL and turns tabs into spaces, which only a random model writes."""
    return [one_line(text.replace("\0", "")) for text in texts]


def run_elsewhere(python, library, names, saved, expected, tmp_path):
    jobs = tmp_path / "jobs.json"
    jobs.write_text(json.dumps([(str(saved / name), library, expected[name][0]) for name in names]))
    done = subprocess.run([python, run_cards.__file__, jobs], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    found = dict(zip(names, map(as_lines, json.loads(jobs.read_text())), strict=True))
    assert found == {name: as_lines(expected[name][1]) for name in names}


@pytest.mark.parametrize("name", [*UNQUANTIZED, "qlora-chat"])
def test_the_card_runs_in_transformers_5(name, saved, expected, monkeypatch):
    monkeypatch.chdir(saved)
    # On a CPU with bf16 instructions, bitsandbytes computes in bf16 whatever it is asked.
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: False)
    requests, texts = expected[name]
    assert as_lines(run_cards.run_card(saved / name, "transformers", requests)) == as_lines(texts)


@pytest.mark.skipif(not Path(TRANSFORMERS_4).exists(), reason="run `make comet` for transformers 4")
def test_the_cards_run_in_transformers_4(saved, expected, tmp_path):
    check = "import importlib.util as u; exit(not u.find_spec('peft'))"
    has_peft = subprocess.run([TRANSFORMERS_4, "-c", check]).returncode == 0
    names = [name for name in UNQUANTIZED if has_peft or name not in ADAPTERS]
    run_elsewhere(TRANSFORMERS_4, "transformers", names, saved, expected, tmp_path)


@pytest.mark.skipif(not VLLM, reason="set LLMMT_TEST_VLLM to a Python that has vLLM")
@pytest.mark.parametrize("name", WHOLE)
def test_the_card_runs_in_vllm(name, saved, expected, tmp_path, monkeypatch):
    settings = {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    settings |= {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    for key, value in settings.items():
        monkeypatch.setenv(key, value)
    run_elsewhere(VLLM, "vllm", [name], saved, expected, tmp_path)


@pytest.mark.parametrize("name", ["pretrained", "adapter-rinna"])
def test_autotokenizer_reads_a_trained_rinna_folder(name, saved):
    text = "a\nb  c 鬱𠮷 😀"
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(saved / "rinna/spiece.model"))
    tokenizer = AutoTokenizer.from_pretrained(saved / name)
    assert tokenizer.encode(text) == [2, *pieces.encode(text)]
    assert tokenizer.decode(pieces.encode(text)) == text


@pytest.mark.parametrize("name", ["tuned-chat", "adapter-chat", "export"])
def test_the_chat_template_and_the_end_tokens_are_saved(name, saved):
    tokenizer = AutoTokenizer.from_pretrained(saved / name)
    assert tokenizer.chat_template == TEMPLATES["date"]
    generation = json.loads((saved / name / "generation_config.json").read_text())
    assert tokenizer.convert_ids_to_tokens(generation["eos_token_id"]) == ["<|end|>", "</s>"]
    assert tokenizer.encode("<|end|>") == generation["eos_token_id"][:1]


def test_rows_packed_for_a_base_fit_what_was_made_from_it(saved, chat_model, tmp_path):
    llmmt.pack(
        saved / "pairs.tsv",
        langs="en-ja",
        tokenizer=saved / "chat",
        length=64,
        out=tmp_path / "rows",
    )
    old = chat_model(None)  # fine-tuned with a start token, which its export's tokenizer adds
    (old / "prompts.json").write_text('{"templates": {"en-ja": "{source}"}}')
    llmmt.export(model=str(old), out=tmp_path / "old")
    assert load_tokenizer(tmp_path / "old").fingerprint != load_tokenizer(old).fingerprint
    for model, rows in ((saved / "tuned-rinna", saved), (tmp_path / "old", tmp_path)):
        out = tmp_path / f"after-{model.name}"
        llmmt.pretrain(model=model, data=rows / "rows", max_steps=1, batch_size=2, out=out)
        assert (out / "prompts.json").exists()


@pytest.mark.parametrize(("name", "base"), [("adapter-rinna", "rinna"), ("export", "chat")])
def test_the_card_names_the_base_model_and_the_real_length(name, base, saved):
    text = ModelCard.load(saved / name / "README.md").text
    results = json.loads((saved / "adapter-chat/manifest.json").read_text())["results"]
    updates_an_epoch = -(-2 * results["examples en-ja"] // 4)
    assert f"Its base model is `{base}`." in text
    assert f"| epochs | {2 / updates_an_epoch:.4g} |\n| updates | 2 |" in text
    assert str(saved) not in text


@pytest.mark.parametrize(
    ("kind", "rotary"),
    [
        ("llama", LLAMA_3),
        ("gemma3_text", GEMMA_3),
        ("gpt_neox", {"rope_type": "default", "rope_theta": 20.0, "partial_rotary_factor": 0.5}),
        (
            "phi",
            {
                "rope_type": "linear",
                "factor": 2.0,
                "rope_theta": 9.0,
                "partial_rotary_factor": 0.25,
            },
        ),
        (
            "qwen2",
            {
                "rope_type": "yarn",
                "factor": 4.0,
                "rope_theta": 1e6,
                "original_max_position_embeddings": 8192,
            },
        ),
    ],
)
def test_either_form_of_the_rotary_settings_is_enough(kind, rotary):
    original = AutoConfig.for_model(kind, rope_parameters=json.loads(json.dumps(rotary)))
    both = json.dumps(with_legacy_keys(json.loads(original.to_json_string())))
    legacy = {key: value for key, value in json.loads(both).items() if key != "rope_parameters"}
    for config in (json.loads(both), legacy):
        assert AutoConfig.for_model(**config).rope_parameters == original.rope_parameters
