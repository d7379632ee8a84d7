"""Writing an encoder-decoder for other runtimes."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch

from llmmt.convert.causal import TYPES, require_same_scores
from llmmt.decode.seq2seq.backend import GenerationDefaults, seq2seq_tokenizer
from llmmt.decode.seq2seq.ct2 import Seq2SeqCTranslate2
from llmmt.models.folders import CONFIG, GENERATION_CONFIG, ModelFolder
from llmmt.models.saving import save_model
from llmmt.models.seq2seq.loading import (
    embedding_scale,
    load_seq2seq,
    normalises_first,
    output_layer,
    position_table,
)
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import write_json
from llmmt.tokens.seq2seq.tokenizers import MarianPieces, NllbPieces


def write_seq2seq(source: ModelFolder, folder: Path, format: str, weights: str) -> None:
    tokenizer = seq2seq_tokenizer(source)
    if format == "hf":
        model = load_seq2seq(source, torch.float32, torch.device("cpu"))
        save_model(model.to(getattr(torch, TYPES[weights])), {}, folder)
    elif not isinstance(tokenizer, MarianPieces | NllbPieces):
        raise LlmmtError(
            f"{source.name}: of the encoder-decoders, llmmt converts Marian, FSMT and NLLB for "
            "CTranslate2. Use --format hf."
        )
    else:
        model = load_seq2seq(source, torch.float32, torch.device("cpu"))
        tables = (
            _padded(tokenizer.source_tokens, model.model.encoder.embed_tokens.num_embeddings),
            _padded(tokenizer.target_tokens, len(output_layer(model)[0])),
        )
        # Only fp32 can show a fault of the conversion.
        _convert(model, source, tables, folder, "float32")
        _check(model, source, folder)
        if weights != "fp32":
            _convert(model, source, tables, folder, TYPES[weights])
    source.tokenizer.copy_to(folder)


def _padded(tokens: list[str], size: int) -> list[str]:
    return [*tokens[:size], *(f"<unused {id_}>" for id_ in range(len(tokens), size))]


@torch.no_grad()
def _convert(
    model: Any, source: ModelFolder, tables: tuple[list[str], list[str]], folder: Path, type_: str
) -> None:
    """CTranslate2's converter takes only OPUS-MT's special tokens and no fairseq model at all."""
    spec = _spec(model)
    spec.register_source_vocabulary(tables[0])
    spec.register_target_vocabulary(tables[1])
    spec.config.decoder_start_token = tables[1][GenerationDefaults.of(source).start_id or 0]
    spec.config.bos_token = spec.config.eos_token
    spec.validate()
    spec.optimize(quantization=type_)
    spec.save(str(folder))
    kept = ("model_type", "max_position_embeddings", "decoder_start_token_id", "bad_words_ids")
    config = json.loads((folder / CONFIG).read_bytes())
    config |= {key: source.config[key] for key in (*kept, "num_beams") if key in source.config}
    write_json(folder / CONFIG, config)
    if (source.path / GENERATION_CONFIG).exists():
        shutil.copyfile(source.path / GENERATION_CONFIG, folder / GENERATION_CONFIG)


def _spec(model: Any) -> Any:
    from ctranslate2.converters.transformers import BartLoader
    from ctranslate2.specs import TransformerSpec
    from ctranslate2.specs.common_spec import Activation

    class Loader(BartLoader):
        def set_position_encodings(self, spec: Any, module: Any) -> None:
            spec.encodings = position_table(model)

    config = model.config
    activation = {"silu": "SWISH"}.get(config.activation_function, config.activation_function)
    if activation.upper() not in Activation.__members__:
        raise LlmmtError(f"CTranslate2 has no {activation} activation. Use --format hf.")
    spec = TransformerSpec.from_config(
        (config.encoder_layers, config.decoder_layers),
        config.encoder_attention_heads,
        pre_norm=normalises_first(model),
        activation=Activation[activation.upper()],
    )
    Loader().set_encoder(spec.encoder, model.model.encoder)
    Loader().set_decoder(spec.decoder, model.model.decoder)
    spec.encoder.scale_embeddings = spec.decoder.scale_embeddings = embedding_scale(model)
    spec.decoder.projection.weight, bias = output_layer(model)
    if bias is not None:
        spec.decoder.projection.bias = bias
    return spec


@torch.no_grad()
def _check(model: Any, source: ModelFolder, folder: Path) -> None:
    conventions = GenerationDefaults.of(source)
    converted = Seq2SeqCTranslate2(folder, conventions, "fp32", None, on_cpu=True)
    ids = torch.arange(8, 24)  # clear of the special tokens in every layout
    inputs = torch.cat([torch.tensor([conventions.start_id or 0]), ids[:-1]])
    logits = model(input_ids=ids[None], decoder_input_ids=inputs[None], use_cache=False).logits
    expected = logits[0].log_softmax(-1).gather(-1, ids[:, None])[:, 0]
    sides = ([table[8:24]] for table in (converted.source_tokens, converted.target_tokens))
    scores = converted.translator.score_batch(*sides)[0].log_probs[: len(ids)]
    require_same_scores(scores, expected, source)
