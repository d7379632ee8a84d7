"""`llmmt nmt train --model`: a trained encoder-decoder's own tokenizer, and its weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llmmt.corpus.languages import Langs
from llmmt.decode.ct2 import is_ctranslate2
from llmmt.decode.seq2seq.backend import GenerationDefaults, seq2seq_tokenizer
from llmmt.models.folders import ModelFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.tokens.seq2seq.datasets import Framing
from llmmt.tokens.sequences import Sequences, id_dtype

_DROPOUT_KEYS = ("dropout_rate", "dropout")  # T5's, and the other families'


class ModelVocabulary:
    """Tokenizes pairs for one direction exactly as the model is asked to translate them."""

    def __init__(self, folder: ModelFolder, langs: Langs) -> None:
        if not folder.is_seq2seq or is_ctranslate2(folder.path):
            raise LlmmtError(
                f"{folder.name} is not an encoder-decoder in Hugging Face's format. --model takes "
                "Marian, FSMT, NLLB, M2M100, mBART and T5; `llmmt sft` fine-tunes language models."
            )
        self._folder, self._tokenizer = folder, seq2seq_tokenizer(folder)
        self._tags = tags = self._tokenizer.tags(langs)
        start = GenerationDefaults.of(folder).decoder_start(tags)
        self.framing = Framing(tuple(tags.ending), start, self._tokenizer.end_id)
        self.dtype = id_dtype(len(self))

    def __len__(self) -> int:
        return max(size or 0 for key, size in self._folder.config.items() if "vocab_size" in key)

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[Sequences]:
        sources, targets = zip(*pairs, strict=True)
        sides = [
            [self._tags.source + ids for ids in self._tokenizer.encode(sources)],
            [self._tags.target + ids for ids in self._tokenizer.encode_targets(targets)],
        ]
        return [Sequences.of(side, self.dtype) for side in sides]

    def save(self, folder: Path, langs: Langs) -> None:
        self._folder.tokenizer.copy_to(folder)


def own_dropout(folder: ModelFolder) -> float:
    return next((folder.config[key] for key in _DROPOUT_KEYS if key in folder.config), 0.1)


def load_for_training(folder: ModelFolder, dropout: float) -> Any:
    import torch

    from llmmt.models.seq2seq.loading import load_seq2seq

    overrides = {key: dropout for key in _DROPOUT_KEYS if key in folder.config}
    # Ranks that skipped different blocks would wait for each other's gradients.
    overrides |= {key: 0.0 for key in folder.config if key.endswith("_layerdrop")}
    model = load_seq2seq(folder, torch.float32, torch.device("cpu"), **overrides)
    for name, parameter in model.named_parameters():
        is_sinusoid = "embed_positions" in name and folder.config["model_type"] != "mbart"
        parameter.requires_grad_(not is_sinusoid)
    return model
