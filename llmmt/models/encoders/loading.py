"""Loading sentence encoders: llmmt's own BERT where it applies, else sentence-transformers."""

from collections.abc import Sequence
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, Protocol
from zipfile import is_zipfile

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from llmmt.models.encoders.bert import Affine, Bert, PackedSentences, Weights
from llmmt.models.encoders.folder import EncoderFolder, Head
from llmmt.models.encoders.sentences import Advance, Encoded, SentenceEncoder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched

_WORDS = "embeddings.word_embeddings.weight"


class Encoder(Protocol):
    def encode(self, texts: Sequence[str], advance: Advance = ..., /) -> Encoded[str]: ...


def load_encoder(folder: EncoderFolder, dtype: torch.dtype, device: torch.device) -> Encoder:
    if folder.head is None:
        return _SentenceTransformer(folder, dtype, device)
    try:
        return _load_bert(folder, folder.head, dtype, device)
    except KeyError as error:
        raise LlmmtError(f"{folder.name} lacks {error}. Copy it again.") from None


def read_tensors(file: Path) -> dict[str, Any]:
    """A weights file, mapped rather than read. A pickle may hold only tensors and plain data."""
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        return torch.load(file, map_location="cpu", weights_only=True, mmap=is_zipfile(file))
    except UnpicklingError:
        raise LlmmtError(
            f"{file} holds more than tensors, and loading it could run code. "
            "If you trust it, save it again with only its tensors."
        ) from None
    except (RuntimeError, SafetensorError, OSError, EOFError):
        raise LlmmtError(f"{file} is damaged, or is not a weights file. Copy it again.") from None


def _load_bert(
    folder: EncoderFolder, head: Head, dtype: torch.dtype, device: torch.device
) -> SentenceEncoder:
    files = [file for file in folder.weights if file.parent == folder.path]
    tensors = {
        # The first BERTs' names for a norm's parameters.
        name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): tensor
        for file in files
        for name, tensor in read_tensors(file).items()
    }
    prefix = next((name.removesuffix(_WORDS) for name in tensors if name.endswith(_WORDS)), "")
    bert = Bert(folder.config, Weights(tensors, device, dtype), prefix)
    dense: Affine | None = None
    if head.pooling == "pooler":
        dense = Weights(tensors, device, torch.float32).affine(f"{prefix}pooler.dense")
    elif head.dense:
        stored = read_tensors(folder.path / head.dense / "model.safetensors")
        dense = Weights(stored, device, torch.float32).affine("linear")

    def pool(batch: PackedSentences) -> Tensor:
        states = bert.last_states(batch, first_token_only=head.pooling != "mean")
        vectors = batch.means(states) if head.pooling == "mean" else states.float()
        return dense(vectors).tanh() if dense else vectors

    return SentenceEncoder(folder.path / "tokenizer.json", folder.max_tokens, bert, pool)


class _SentenceTransformer:
    def __init__(self, folder: EncoderFolder, dtype: torch.dtype, device: torch.device) -> None:
        from sentence_transformers import SentenceTransformer

        folder.weights  # noqa: B018
        try:
            self._model = SentenceTransformer(
                str(folder.path),
                device=str(device),
                trust_remote_code=False,
                model_kwargs={"dtype": dtype},
            ).to(dtype)
        except (OSError, ValueError, ImportError, SafetensorError, UnpicklingError) as error:
            reason = str(error).strip().splitlines()[0]
            raise LlmmtError(f"{folder.name} cannot be loaded: {reason}") from None
        self._batch_size = 256 if device.type == "cuda" else 32

    def encode(self, texts: Sequence[str], advance: Advance = lambda share: None) -> Encoded[str]:
        distinct, vectors = sorted(dict.fromkeys(texts), key=len), []
        options = {"batch_size": self._batch_size, "show_progress_bar": False}
        for part in batched(distinct, 8 * self._batch_size):
            vectors.append(self._model.encode(part, convert_to_tensor=True, **options).float())
            advance(len(part) / len(distinct))
        return Encoded(torch.cat(vectors), {text: row for row, text in enumerate(distinct)}, set())
