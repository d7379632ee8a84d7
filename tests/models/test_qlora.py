"""QLoRA against plain transformers, bitsandbytes and PEFT."""

import pytest
import torch
from bitsandbytes.nn import Linear4bit
from peft import PeftModel
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import llmmt
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import empty_four_bit, load_causal_lm, load_for_decoding
from llmmt.models.lora import Lora
from llmmt.stages.llm.model import size_of
from tests.families import auto_class, logit_error, logits, save_family
from tests.train import reference

CPU = torch.device("cpu")


def plain_four_bit(base, kind="llama"):
    config = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    model = auto_class(kind).from_pretrained(base, quantization_config=config, device_map="cpu")
    for layer in model.modules():
        layer.support_avx512bf16_for_cpu = False  # that kernel computes in bf16
    return model


def four_bit_weights(model):
    layers = (layer for layer in model.modules() if isinstance(layer, Linear4bit))
    return sum(layer.in_features * layer.out_features for layer in layers)


@pytest.mark.parametrize("kind", ["llama", "gemma3", "gpt2"])
def test_a_qlora_adapter_decodes_and_merges_as_in_peft(kind, byte_tokenizer, tuning, tmp_path):
    base, out = save_family(tmp_path / "base", byte_tokenizer, kind), tmp_path / "out"
    llmmt.sft(**tuning, model=base, method="qlora", out=out)
    expected = PeftModel.from_pretrained(plain_four_bit(base, kind), out)
    assert logit_error(plain_four_bit(base, kind), expected) > 0.05

    decoding = load_for_decoding(ModelFolder(str(out)), torch.float32, CPU)
    assert logit_error(decoding, expected) < 1e-5
    planned = size_of(ModelFolder(str(base)), Lora(16, 32, 0, four_bit=True)).quantized
    assert four_bit_weights(decoding) == planned > 0

    llmmt.export(model=str(out), out=tmp_path / "merged")
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    assert not four_bit_weights(exported)
    assert logit_error(exported, expected) < 1e-5


@pytest.mark.parametrize("method", ["lora", "qlora"])
def test_pretraining_an_adapter_reports_pefts_loss(method, byte_tokenizer, tuning, tmp_path):
    base, rows = save_family(tmp_path / "base", byte_tokenizer, "llama"), tmp_path / "rows"
    llmmt.pack(tuning["corpus"], langs="en-ja", tokenizer=base, length=64, out=rows)
    settings = {"data": rows, "dev": rows, "max_steps": 4, "learning_rate": 0.01, "recompute": 1}
    results = llmmt.pretrain(model=base, method=method, out=tmp_path / "out", **settings).results
    assert results["trained_parameters"] == 2 * 16 * (2 * 128 + 2 * 96 + 3 * 192)
    model = plain_four_bit(base) if method == "qlora" else reference.load(base)
    examples = reference.row_examples(rows)
    before = reference.padded_loss(model, examples).item()
    after = reference.padded_loss(PeftModel.from_pretrained(model, tmp_path / "out"), examples)
    assert after.item() == pytest.approx(results["dev_loss"], rel=1e-5)
    assert results["dev_loss"] < before - 0.1

    llmmt.sft(**tuning, model=tmp_path / "out", method="lora", out=tmp_path / "tuned")
    tuned = ModelFolder(str(tmp_path / "tuned"))
    assert (tuned.base.path, tuned.is_four_bit) == (base, method == "qlora")


@pytest.mark.parametrize(("rank", "most_left"), [(16, 0.9), (128, 0.01)])
def test_a_new_adapter_corrects_quantization(rank, most_left, byte_tokenizer, pairs, tmp_path):
    base, rows = save_family(tmp_path / "base", byte_tokenizer, "llama"), tmp_path / "rows"
    llmmt.pack(pairs, langs="en-ja", tokenizer=base, length=64, out=rows)
    settings = {"method": "qlora", "lora_rank": rank, "max_steps": 1, "learning_rate": 1e-12}
    llmmt.pretrain(model=base, data=rows, batch_size=1, out=tmp_path / "out", **settings)
    exact, quantized = reference.load(base), plain_four_bit(base)
    before = logit_error(quantized, exact)
    after = logit_error(PeftModel.from_pretrained(quantized, tmp_path / "out"), exact)
    assert after < most_left * before


def test_a_base_that_is_stored_in_four_bits_trains_and_merges(byte_tokenizer, tuning, tmp_path):
    base, stored = save_family(tmp_path / "base", byte_tokenizer, "llama"), tmp_path / "stored"
    plain_four_bit(base).save_pretrained(stored)
    ModelFolder(str(base)).tokenizer.copy_to(stored)
    llmmt.sft(**tuning, model=stored, out=tmp_path / "out")
    merged = load_causal_lm(ModelFolder(str(tmp_path / "out")), torch.float32, CPU)
    expected = PeftModel.from_pretrained(plain_four_bit(base), tmp_path / "out")
    assert logit_error(merged, expected) < 1e-5


def test_random_four_bit_weights_serve_a_measurement(byte_tokenizer, tmp_path):
    folder = ModelFolder(str(save_family(tmp_path, byte_tokenizer, "gemma3")))
    model = empty_four_bit(folder, torch.bfloat16, CPU)
    assert four_bit_weights(model) == size_of(folder, Lora(16, 32, 0, four_bit=True)).quantized
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert 0 < logits(model).std() < 10
    assert llmmt.plan(
        model=tmp_path, method="qlora", measure=True, batch_size=2, length=16
    ).measured
