"""Adapters from anywhere give PEFT's own logits, or are refused."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import llmmt
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import load_causal_lm, load_for_decoding
from tests.families import auto_class, logit_error, logits, save_family

CPU = torch.device("cpu")
WEIGHTS = "adapter_model.safetensors"


def made_with_peft(base, out, config, kind="llama", scale=0.05, added_tokens=0):
    model = auto_class(kind).from_pretrained(base, dtype=torch.float32)
    if added_tokens:
        model.resize_token_embeddings(model.config.vocab_size + added_tokens, mean_resizing=False)
    model = peft.get_peft_model(model, config)
    for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
        weight.data += scale * torch.randn_like(weight)
    model.save_pretrained(out, save_embedding_layers=bool(added_tokens))
    return model


def merged(folder, dtype=torch.float32, load=load_causal_lm):
    return load(ModelFolder(str(folder)), dtype, CPU)


def rewrite(adapter, weights=lambda w: w, **config):
    save_file(weights(load_file(adapter / WEIGHTS)), adapter / WEIGHTS)
    file = adapter / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | config))


def renaming(old, new):
    return lambda weights: {key.replace(old, new): value for key, value in weights.items()}


@pytest.fixture(scope="module")
def tied(tmp_path_factory, byte_tokenizer):
    folder = tmp_path_factory.mktemp("tied")
    return save_family(folder, byte_tokenizer, "llama", tie_word_embeddings=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("config", "added_tokens"),
    [
        (peft.LoraConfig(target_modules=["q_proj", "lm_head"]), 0),
        (peft.LoraConfig(target_modules=["embed_tokens"]), 0),
        (peft.LoraConfig(target_modules="all-linear", use_dora=True, use_rslora=True), 0),
        (peft.LoraConfig(target_modules=["v_proj"], modules_to_save=["lm_head"]), 0),
        (peft.LoraConfig(target_modules=["v_proj"], trainable_token_indices=[22, 23]), 0),
        (peft.LoraConfig(target_modules=["v_proj"]), 3),
        (peft.IA3Config(), 0),
    ],
)
def test_merging_into_a_tied_model_keeps_pefts_logits(config, added_tokens, tied, tmp_path):
    expected = made_with_peft(tied, tmp_path / "adapter", config, added_tokens=added_tokens)
    merged(tmp_path / "adapter").save_pretrained(tmp_path / "merged")
    assert logit_error(AutoModelForCausalLM.from_pretrained(tmp_path / "merged"), expected) < 1e-5


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("base_model.model.", ""),
        ("base_model.model.", "base_model.model.base_model.model."),
        ("base_model.model.", "module._orig_mod.base_model.model."),
        ("model.model.", "model."),
        (".self_attn", "._checkpoint_wrapped_module.self_attn"),
        (".weight", ".default.weight"),
    ],
)
def test_keys_under_another_prefix_are_found(old, new, tied, tmp_path):
    expected = made_with_peft(tied, tmp_path, peft.LoraConfig())
    rewrite(tmp_path, renaming(old, new))
    assert logit_error(merged(tmp_path), expected) < 1e-5


@pytest.mark.parametrize("targets", [["q_proj", "v_proj"], r".*language_model.*\.(q|up)_proj"])
def test_a_multimodal_adapter_loads_in_either_layout(targets, byte_tokenizer, tmp_path):
    base, adapter = save_family(tmp_path / "base", byte_tokenizer, "gemma3"), tmp_path / "adapter"
    pattern = {r"^model\.language_model\.layers\.1\.self_attn\.q_proj": 40}
    config = peft.LoraConfig(target_modules=targets, alpha_pattern=pattern)
    expected = made_with_peft(base, adapter, config, "gemma3")
    assert logit_error(merged(adapter), expected) < 1e-5
    rewrite(adapter, renaming("model.language_model.", "language_model.model."))  # before 4.52
    assert logit_error(merged(adapter), expected) < 1e-5


def test_an_adapter_on_a_mixtures_experts_is_merged(byte_tokenizer, tmp_path):
    base = save_family(tmp_path / "base", byte_tokenizer, "qwen3_moe")
    experts = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    config = peft.LoraConfig(target_modules=["q_proj"], target_parameters=experts)
    expected = made_with_peft(base, tmp_path / "adapter", config)
    assert logit_error(merged(tmp_path / "adapter"), expected) < 1e-5


@pytest.mark.parametrize(
    ("weights", "config", "message"),
    [
        (lambda w: {}, {}, "empty adapter"),
        (lambda w: {key: torch.zeros(0) for key in w}, {}, "empty adapter"),
        (lambda w: {key: w[key] for key in w if ".1." not in key}, {}, "lacks 4 of its weights"),
        (lambda w: {key: w[key] * torch.nan for key in w}, {}, "NaN"),
        (renaming("layers", "blocks"), {}, "does not fit"),
        (lambda w: w, {"r": 4}, "size mismatch"),
        (lambda w: w, {"target_modules": ["q_proj"]}, "no place for"),
        (lambda w: w, {"target_modules": ["c_attn"]}, "does not fit"),
        (lambda w: w, {"task_type": "SEQ_CLS"}, "for SEQ_CLS"),
        (lambda w: w, {"peft_type": "NEWEST"}, "upgrade peft"),
    ],
)
def test_a_faulty_adapter_is_refused(weights, config, message, tied, tmp_path):
    made_with_peft(tied, tmp_path, peft.LoraConfig())
    rewrite(tmp_path, weights, **config)
    with pytest.raises(llmmt.LlmmtError, match=message):
        merged(tmp_path)


@pytest.mark.parametrize(("scale", "stays_apart"), [(1e-4, True), (0.1, False)])
def test_bf16_decoding_keeps_the_whole_of_an_adapters_change(scale, stays_apart, tied, tmp_path):
    base = shutil.copytree(tied, tmp_path / "base")
    merged(tied, torch.bfloat16).save_pretrained(base)
    made_with_peft(base, tmp_path / "adapter", peft.LoraConfig(), scale=scale)
    before, exact = merged(base), merged(tmp_path / "adapter")

    rounded = merged(tmp_path / "adapter", torch.bfloat16).state_dict()
    assert all(torch.equal(rounded[key], x.bfloat16()) for key, x in exact.state_dict().items())

    decoding = merged(tmp_path / "adapter", torch.bfloat16, load_for_decoding)
    assert hasattr(decoding.model.layers[0].self_attn.q_proj, "lora_A") == stays_apart
    change = logits(exact) - logits(before)
    assert (logits(decoding.float()) - logits(exact)).norm() < 0.05 * change.norm()


def test_an_adapter_is_trained_further_unmerged(tied, tuning, tmp_path):
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "up_proj"], modules_to_save=["norm"])
    made_with_peft(tied, tmp_path / "first", config, added_tokens=2)
    tokenizer = AutoTokenizer.from_pretrained(tied)
    tokenizer.add_tokens(["<2ja>", "<2en>"])
    tokenizer.save_pretrained(tmp_path / "first")
    job = tuning | {"model": tmp_path / "first"}
    llmmt.sft(**job | {"learning_rate": 1e-5}, out=tmp_path / "second")
    first, second = (load_file(tmp_path / name / WEIGHTS) for name in ("first", "second"))
    assert first.keys() == second.keys()
    moved = {key: (second[key] - first[key]).abs().max() for key in first}
    assert all(0 < moved[key] < 1e-4 for key in moved if "lora_" in key)
    assert ModelFolder(str(tmp_path / "second")).base.path == tied
    assert logit_error(merged(tmp_path / "second"), merged(tmp_path / "first")) < 0.01
    for setting in ({"lora_rank": 8}, {"lora_modules": "all-linear"}):
        with pytest.raises(llmmt.LlmmtError, match="trained further as it is"):
            llmmt.sft(**job | setting, out=tmp_path / "third")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["gemma3", "gpt_neox"])
def test_all_linear_and_embeddings_are_targets(kind, byte_tokenizer, tuning, tmp_path):
    base, out = save_family(tmp_path / "base", byte_tokenizer, kind), tmp_path / "out"
    llmmt.sft(**tuning, model=base, lora_modules="all-linear,embeddings", out=out)
    trained = {k: v for k, v in load_file(out / WEIGHTS).items() if k.endswith(("B.weight", "_A"))}
    assert len(trained) == 2 * (7 if kind == "gemma3" else 4) + 2
    assert all(weight.any() for weight in trained.values())  # each starts at zero
    expected = peft.PeftModel.from_pretrained(auto_class(kind).from_pretrained(base), out)
    assert logit_error(merged(out), expected) < 1e-5


@pytest.mark.parametrize("released", [False, True])
def test_a_copied_or_moved_run_uses_its_own_base(released, tied, tuning, tmp_path, monkeypatch):
    shutil.copytree(tied, tmp_path / "run/base")
    monkeypatch.chdir(tmp_path)
    llmmt.sft(**tuning, model="run/base", out="run/systems/tuned")
    if released:
        Path("run/systems/tuned/base_model.json").unlink()
    monkeypatch.chdir(tied)

    def base_of(run):
        adapter = ModelFolder(str(tmp_path / run / "systems/tuned"))
        adapter.check_base_unchanged()
        return adapter.base.path.parent.name

    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    assert (base_of("run"), base_of("copy")) == ("run", "copy")
    (tmp_path / "copy/base/model.safetensors").write_bytes(b"another model")
    assert base_of("copy") == "run"
    (tmp_path / "run").rename(tmp_path / "moved")
    assert base_of("moved") == "moved"
    with pytest.raises(llmmt.LlmmtError, match="has changed since"):
        base_of("copy")


def test_an_adapter_records_the_revision_of_a_hub_base(tied, tuning, tmp_path, monkeypatch):
    from huggingface_hub import constants

    stored, old, new = tmp_path / "hub/models--someone--tiny", "a" * 40, "b" * 40
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(stored.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    shutil.copytree(tied, stored / "snapshots" / old)
    (stored / "refs").mkdir()
    (stored / "refs/stable").write_text(old)
    llmmt.sft(**tuning, model="someone/tiny@stable", out=tmp_path / "out")
    config = peft.PeftConfig.from_pretrained(tmp_path / "out")
    assert (config.base_model_name_or_path, config.revision) == ("someone/tiny", old)
    save_family(stored / "snapshots" / new, tied, "qwen2")
    (stored / "refs/main").write_text(new)
    assert ModelFolder(str(tmp_path / "out")).base.path.name == old
