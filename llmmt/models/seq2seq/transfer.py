"""Starting an encoder-decoder from parts of a pretrained one, and freezing parts."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from llmmt.models.seq2seq.architecture import Component, component_of
from llmmt.tokens.seq2seq.vocabulary import SPECIALS
from llmmt.tokens.sequences import Ints


@torch.no_grad()
def transfer(
    parent: Any, child: Any, components: Collection[Component], counts: tuple[Ints, Ints]
) -> None:
    """Copy these components from `parent` into `child`.

    `counts` are the frequencies of the ids in the parent's training data and in the child's.

    The child's k-th commonest token gets the embedding of the parent's k-th commonest. If the
    child has more tokens, its rarest keep their fresh embeddings.
    """
    for name, parameter in child.named_parameters():
        if component_of(name) in set(components) - {"embeddings"}:
            parameter.copy_(parent.get_parameter(name))
    if "embeddings" in components:
        givers, takers = (_by_rank(side)[: min(map(len, counts))] for side in counts)
        child.lm_head.weight[takers] = parent.lm_head.weight[givers]


def _by_rank(counts: Ints) -> torch.Tensor:
    """Token ids from the most to the least frequent, after the special tokens."""
    ordinary = SPECIALS + np.argsort(-counts[SPECIALS:], kind="stable")
    return torch.from_numpy(np.concatenate([np.arange(SPECIALS), ordinary]))


def freeze(model: Any, components: Collection[Component]) -> None:
    for name, parameter in model.named_parameters():
        if component_of(name) in components:
            parameter.requires_grad_(False)
