"""The plain paths: stock transformers in fp32 on the CPU, one input at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.functional import cross_entropy, linear
from transformers import AutoModel, AutoModelForCausalLM

from llmmt.metrics.comet.cache import Segment
from llmmt.metrics.comet.network import sparsemax


def causal_lm(folder: Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def with_gradients(folder: Path, examples: Sequence[tuple[list[int], int]]) -> Any:
    """The model after a backward pass of the mean loss. An example is its ids and first target."""
    model, targets = causal_lm(folder), sum(len(ids) - first for ids, first in examples)
    for ids, first in examples:
        logits = model(torch.tensor([ids])).logits[0, first - 1 : -1]
        labels = torch.tensor(ids[first:], dtype=torch.long)
        (cross_entropy(logits, labels, reduction="sum") / targets).backward()
    return model


@torch.no_grad()
def comet_scores(comet: Path, encoder: Path, segments: Sequence[Segment]) -> Tensor:
    """For a model from `random_models.save_comet`, on the `encoder` that it was made from."""
    state = torch.load(comet / "checkpoints/model.ckpt", weights_only=True)["state_dict"]
    model = AutoModel.from_pretrained(encoder, dtype=torch.float32)
    tokenizer = Tokenizer.from_file(str(encoder / "tokenizer.json"))
    mix = sparsemax(torch.cat([x for name, x in state.items() if "scalar_parameters" in name]))

    def embed(text: str) -> Tensor:
        ids = torch.tensor([tokenizer.encode(text).ids])
        return mix @ torch.cat(model(ids, output_hidden_states=True).hidden_states).mean(dim=1)

    def score(source: Tensor, output: Tensor, reference: Tensor) -> Tensor:
        parts = [output, reference]
        for other in (reference, source):
            parts += [output * other, (output - other).abs()]
        values = torch.cat(parts)
        for layer in ("estimator.ff.0", "estimator.ff.3", "estimator.ff.6"):
            values = linear(values, state[f"{layer}.weight"], state[f"{layer}.bias"])
            values = values.tanh() if len(values) > 1 else values
        return values

    return torch.cat(
        [score(*map(embed, segment.texts(with_reference=True))) for segment in segments]
    )
