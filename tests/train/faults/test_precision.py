"""`auto` keeps bf16 only for models whose loss it keeps. The CPU stands in for a GPU with bf16."""

import os
import signal

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

import llmmt
from llmmt.models import precision
from llmmt.models.fast import blocks_of
from llmmt.models.folders import ModelFolder
from llmmt.models.precision import SAMPLE_TEXTS, choose_precision, losses_both_ways
from tests.families import save_family
from tests.train.reference import load, padded_loss

CPU, DTYPES = torch.device("cpu"), (torch.bfloat16, torch.float32)
ROWS = [list(range(5, 40)), list(range(90, 70, -1))]


@pytest.fixture
def has_bf16(monkeypatch):
    monkeypatch.setattr(precision, "compute_dtype", lambda wanted, _: DTYPES[wanted == "fp32"])


@pytest.fixture
def fragile(tiny_neox, tmp_path):
    """All its logits lie near 900, where bf16 has steps of 4."""
    model = load(tiny_neox)
    with torch.no_grad():
        norm, head = model.gpt_neox.final_layer_norm, model.get_output_embeddings().weight
        head *= 15
        norm.weight[0], norm.bias[0], head[:, 0] = 0, 30, 30
    model.save_pretrained(tmp_path / "fragile")
    ModelFolder(str(tiny_neox)).tokenizer.copy_to(tmp_path / "fragile")
    return tmp_path / "fragile"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("EleutherAI/pythia-70m", "fp32"), ("HuggingFaceTB/SmolLM2-135M", "bf16")],
)
def test_real_models(name, expected, has_bf16):
    folder = ModelFolder(name)
    rows = folder.tokenizer.encode(SAMPLE_TEXTS[:2])
    assert choose_precision(folder, "auto", CPU, lambda: rows) == expected


@pytest.mark.parametrize("kind", ["gpt_neox", "llama", "gemma3_text", "qwen3_moe"])
def test_the_losses_are_those_of_a_model_loaded_whole(kind, rinna_tokenizer, tmp_path):
    save_family(tmp_path, rinna_tokenizer, kind)
    models = [AutoModelForCausalLM.from_pretrained(tmp_path, dtype=dtype) for dtype in DTYPES]
    expected = [padded_loss(model, [([], row) for row in ROWS]).item() for model in models]
    assert expected[0] != pytest.approx(expected[1], rel=2e-6)
    assert losses_both_ways(ModelFolder(str(tmp_path)), ROWS, CPU) == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize("kind", ["marian", "m2m_100", "fsmt"])
def test_an_encoder_decoder_is_measured_too(kind, tmp_path):
    shape = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "pad_token_id": 1}
    shape |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "init_std": 0.2}
    sizes = ["src_vocab_size", "tgt_vocab_size"] if kind == "fsmt" else ["vocab_size"]
    config = AutoConfig.for_model(
        kind, **shape, **dict.fromkeys(sizes, 100), decoder_start_token_id=1
    )
    model = AutoModelForSeq2SeqLM.from_config(config).eval()
    model.save_pretrained(tmp_path)
    ids = torch.tensor(ROWS[:1])
    logits = model(input_ids=ids, decoder_input_ids=ids, use_cache=False).logits
    expected = torch.nn.functional.cross_entropy(logits[0, :-1], ids[0, 1:]).item()
    losses = losses_both_ways(ModelFolder(str(tmp_path)), ROWS[:1], CPU)
    assert losses.fp32 == pytest.approx(expected, rel=1e-5)
    assert losses.bf16 != losses.fp32
    assert losses.bf16_is_safe


def test_only_one_block_at_a_time_is_held_in_fp32(tiny_neox, monkeypatch):
    load_as_stored, held = precision.load_as_stored, []

    def watched(*arguments):
        model = load_as_stored(*arguments)
        for block in (blocks := blocks_of(model)):
            block.mlp.register_forward_hook(
                lambda *_: held.append([next(b.parameters()).itemsize for b in blocks])
            )
        return model

    monkeypatch.setattr(precision, "load_as_stored", watched)
    losses_both_ways(ModelFolder(str(tiny_neox)), ROWS, CPU)
    assert held[-2:] == [[4, 2], [2, 4]]


def test_the_verdict_is_cached_until_the_weights_change(fragile, tiny_neox, has_bf16, monkeypatch):
    def choose(wanted="auto"):
        return choose_precision(ModelFolder(str(fragile)), wanted, CPU, lambda: ROWS)

    assert choose() == "fp32"
    with monkeypatch.context() as cached:
        cached.delattr(precision, "losses_both_ways")
        assert (choose(), choose("bf16")) == ("fp32", "bf16")
    load(tiny_neox).save_pretrained(fragile)
    assert choose() == "bf16"


@pytest.mark.parametrize("stage", ["pretrain", "sft"])
def test_training_takes_the_precision_that_keeps_the_loss(
    stage, fragile, tiny_neox, packed, corpus_file, has_bf16, tmp_path
):
    data = {"data": packed} if stage == "pretrain" else {"corpus": corpus_file, "langs": "en-ja"}
    details = {}
    for model in (fragile, tiny_neox):
        job = {"model": model, "out": tmp_path / f"from-{model.name}", "max_steps": 1}
        manifest = getattr(llmmt, stage)(**job, **data)
        assert manifest.settings["precision"] == "auto"
        details[manifest.results["details"]["precision"]] = manifest.results["details"]
    assert list(details) == ["fp32", "bf16"]
    planned = [details[name]["plan"]["memory"]["weights"] for name in details]
    assert planned[0] == 2 * planned[1]


def test_a_resumed_run_keeps_its_precision_on_another_device(job, at_update, monkeypatch):
    at_update(3, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    with monkeypatch.context() as gpu:
        gpu.setattr(precision, "compute_dtype", lambda *_: torch.bfloat16)
        with pytest.raises(llmmt.LlmmtError, match="saved at update 3"):
            llmmt.pretrain(**job)
    assert llmmt.pretrain(**job).results["details"]["precision"] == "bf16"
