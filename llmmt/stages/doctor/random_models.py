"""Models with random weights, saved as real ones are, so that checks need no download."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
import yaml
from transformers.utils import logging as transformers_logging

from llmmt.tokens.tokenizer import write_byte_bpe

_VOCABULARY = 1024
_SMALL = {"num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 512}
# rinna's layout and head size, and a Llama with grouped-query attention.
NEOX = _SMALL | {"model_type": "gpt_neox", "num_attention_heads": 2, "tie_word_embeddings": False}
NEOX |= {"rotary_pct": 1.0, "use_parallel_residual": False}
LLAMA = _SMALL | {"model_type": "llama", "num_attention_heads": 4, "num_key_value_heads": 2}
LLAMA |= {"tie_word_embeddings": True}
BERT = _SMALL | {"model_type": "bert", "num_attention_heads": 4, "pad_token_id": 1}
XLM_ROBERTA = BERT | {"model_type": "xlm-roberta"}
XLM_ROBERTA |= {"max_position_embeddings": 514, "type_vocab_size": 1, "layer_norm_eps": 1e-5}


def save_causal_lm(
    folder: Path, texts: Iterable[str], shape: Mapping[str, Any], dtype: torch.dtype = torch.float32
) -> Path:
    """A causal language model, with a byte-level BPE learnt from `texts`."""
    config = _new_folder(folder, texts, shape)
    transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    return folder


def save_encoder(folder: Path, texts: Iterable[str], shape: Mapping[str, Any] = BERT) -> Path:
    """A BERT or an XLM-RoBERTa with a pooler, laid out as LEALLA is."""
    model = transformers.AutoModel.from_config(_new_folder(folder, texts, shape))
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # left at zero, a lost bias would go unseen
            torch.nn.init.normal_(parameter, std=0.02)
    model.save_pretrained(folder)
    return folder


def save_comet(folder: Path, encoder: Path) -> Path:
    """A COMET regression model in Unbabel's format: the XLM-RoBERTa `encoder` under a new head."""
    model = transformers.AutoModel.from_pretrained(encoder)
    model.pooler = None
    torch.manual_seed(0)
    state, layers = model.state_dict(prefix="encoder.model."), model.config.num_hidden_layers + 1
    for layer in range(layers):
        state[f"layerwise_attention.scalar_parameters.{layer}"] = torch.rand(1) / layers
    state["layerwise_attention.gamma"] = torch.ones(1)
    sizes = [6 * model.config.hidden_size, 3072, 1024, 1]
    for n in range(3):
        state |= torch.nn.Linear(sizes[n], sizes[n + 1]).state_dict(prefix=f"estimator.ff.{3 * n}.")
    hparams = {"class_identifier": "regression_metric", "pretrained_model": str(encoder)}
    settings = hparams | {"layer_transformation": "sparsemax", "layer_norm": False}
    (folder / "checkpoints").mkdir(parents=True)
    (folder / "hparams.yaml").write_text(yaml.safe_dump(settings))
    saved = {"state_dict": state, "hyper_parameters": settings}
    torch.save(saved | {"pytorch-lightning_version": "2.0.0"}, folder / "checkpoints/model.ckpt")
    return folder


def _new_folder(folder: Path, texts: Iterable[str], shape: Mapping[str, Any]) -> Any:
    """Write the tokenizer, seed the weights to come, and return the model's config."""
    transformers_logging.disable_progress_bar()
    folder.mkdir(parents=True, exist_ok=True)
    shape = {"vocab_size": _VOCABULARY, **shape}
    tokenizer = write_byte_bpe(folder, texts, shape["vocab_size"])
    ids = {"bos_token_id": tokenizer.start_id, "eos_token_id": tokenizer.end_id}
    torch.manual_seed(0)
    return transformers.AutoConfig.for_model(**ids, **shape)
