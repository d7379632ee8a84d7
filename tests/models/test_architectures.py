"""Which checkpoints are taken as causal language models, and which part of them."""

import json
import shutil

import pytest
import tokenizers
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

import llmmt
from llmmt.models.fast import blocks_of
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import load_causal_lm
from llmmt.models.size import ModelSize
from tests.families import TOWERS, auto_class, logit_error, save_family

CPU = torch.device("cpu")


@pytest.mark.parametrize("kind", TOWERS)
def test_only_the_text_model_is_loaded_and_trained(kind, byte_tokenizer, tuning, tmp_path):
    base = save_family(tmp_path / "base", byte_tokenizer, kind)
    model = load_causal_lm(ModelFolder(str(base)), torch.float32, CPU)
    assert logit_error(model, auto_class(kind).from_pretrained(base)) < 1e-6
    assert blocks_of(model) == list(model.model.layers)

    llmmt.sft(**tuning, model=base, recompute=1, out=tmp_path / "lora")
    adapter = load_file(tmp_path / "lora/adapter_model.safetensors")
    assert len(adapter) == 2 * 3 * 2
    assert all("language_model" in key and weight.any() for key, weight in adapter.items())

    llmmt.sft(**tuning, model=base, method="full", dropout=0.25, out=tmp_path / "full")
    tuned = AutoModelForCausalLM.from_pretrained(tmp_path / "full")
    assert tuned.model.layers[0].self_attn.attention_dropout == 0.25
    assert tuned.num_parameters() == model.num_parameters()


@pytest.mark.parametrize("is_special", [True, False])
def test_only_a_special_token_may_lie_beyond_the_embeddings(is_special, byte_tokenizer, tmp_path):
    file = save_family(tmp_path, byte_tokenizer, "gemma3_text") / "tokenizer.json"
    tokenizer = tokenizers.Tokenizer.from_file(str(file))
    (tokenizer.add_special_tokens if is_special else tokenizer.add_tokens)(["<image>"])
    tokenizer.save(str(file))
    if is_special:
        ModelFolder(str(tmp_path)).check_tokenizer_fits()
    else:
        with pytest.raises(llmmt.LlmmtError, match="but the model only"):
            ModelFolder(str(tmp_path)).check_tokenizer_fits()


@pytest.mark.parametrize(
    ("kind", "made_for"),
    [
        ("mbart", "MBartForConditionalGeneration"),
        ("bart", None),
        ("pegasus", "PegasusForConditionalGeneration"),
        ("bert", "BertForMaskedLM"),
    ],
)
def test_a_model_that_is_no_decoder_is_refused_with_what_works(kind, made_for, tmp_path):
    AutoConfig.for_model(kind, architectures=made_for and [made_for]).save_pretrained(tmp_path)
    with pytest.raises(llmmt.LlmmtError, match=r"not a causal language model.*Llama.*mBART"):
        load_causal_lm(ModelFolder(str(tmp_path)), torch.float32, CPU)


def test_weights_in_another_quantization_are_not_trained(tiny_llama, tuning, tmp_path):
    config = shutil.copytree(tiny_llama, tmp_path / "base") / "config.json"
    quantized = {"quantization_config": {"quant_method": "awq"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | quantized))
    with pytest.raises(llmmt.LlmmtError, match=r"stored quantized \(awq\)"):
        llmmt.pretrain(model=config.parent, data=tmp_path, out=tmp_path / "out")


@pytest.mark.parametrize("kind", ["llama", "gemma4_text"])
def test_the_planned_kv_cache_is_what_transformers_stores(kind):
    """Gemma 4's layers differ in their head size, so its config refuses to name one."""
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 64}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    if kind == "gemma4_text":
        shape |= {"layer_types": ["sliding_attention", "full_attention"], "global_head_dim": 16}
        shape |= {"vocab_size_per_layer_input": 64, "hidden_size_per_layer_input": 4}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape))
    layers = model(torch.tensor([[5]]), use_cache=True).past_key_values.layers
    stored = sum(layer.keys.numel() + layer.values.numel() for layer in layers)
    assert ModelSize.of(model).cached_values == stored
