"""Small models and real data for tests."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("LLMMT_TEST_DATA", ROOT.parent / "shared" / "data"))
needs_data = pytest.mark.skipif(
    not DATA.is_dir(), reason="the real corpora are absent; set LLMMT_TEST_DATA to their folder"
)


def command(*words, stdin=None, timeout=600):
    """Run `llmmt` as a user would, in a process of its own."""
    return subprocess.run(
        [sys.executable, "-m", "llmmt", *map(str, words)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )


def save_rinna_tokenizer(folder, texts, size=420):
    """A SentencePiece model made and laid out as rinna's model card describes its own."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        vocab_size=size + 256,
        hard_vocab_limit=False,
        byte_fallback=True,
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        user_defined_symbols=["▁"],
        unk_id=0,
        pad_id=1,
        bos_id=2,
        eos_id=3,
        unk_piece="[UNK]",
        pad_piece="[PAD]",
        control_symbols=["[CLS]", "[SEP]", "[MASK]"],
        minloglevel=2,
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "spiece.model").write_bytes(model.getvalue())
    config = {"tokenizer_class": "T5Tokenizer", "extra_ids": 0, "do_lower_case": False}
    config |= {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "[UNK]", "pad_token": "[PAD]"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def save_tiny_model(folder, tokenizer_folder, kind="gpt_neox", **overrides):
    """A two-layer model with random weights. `gpt_neox` has rinna's layout, fp16 storage too."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from llmmt.tokens.tokenizer import load_tokenizer

    tokenizer = load_tokenizer(tokenizer_folder)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    shape |= {"intermediate_size": 64, "max_position_embeddings": 256, "vocab_size": len(tokenizer)}
    shape |= {"bos_token_id": tokenizer.start_id, "eos_token_id": tokenizer.end_id}
    if kind == "gpt_neox":
        shape |= {"rotary_pct": 1.0, "use_parallel_residual": False, "tie_word_embeddings": False}
    else:
        shape |= {"num_key_value_heads": 2, "head_dim": 8, "tie_word_embeddings": True}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape | overrides))
    model.to(torch.float16 if kind == "gpt_neox" else torch.float32).save_pretrained(folder)
    tokenizer.copy_to(folder)
    return folder
