"""Embeddings for tokens that were added to a trained model."""

from collections.abc import Mapping, Sequence

import torch
from transformers import PreTrainedModel

_ROW_MULTIPLE = 64  # a GPU multiplies such matrices faster


@torch.no_grad()
def add_embeddings(model: PreTrainedModel, pieces: Mapping[int, Sequence[int]]) -> None:
    """Give each new id the mean of its pieces' rows, in the input embeddings and in the head.

    A token with no pieces, and any row of padding, gets the mean of all the old rows.
    """
    old_rows, needed = model.get_input_embeddings().num_embeddings, max(pieces) + 1
    if needed > old_rows:
        model.resize_token_embeddings(needed, _ROW_MULTIPLE, mean_resizing=False)
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    for rows in {weight for end in ends for weight in end.parameters()}:
        mean = rows[: min(old_rows, *pieces)].mean(0, dtype=torch.float32)
        rows[old_rows:] = mean
        for id_, old_ids in pieces.items():
            rows[id_] = rows[list(old_ids)].mean(0, dtype=torch.float32) if old_ids else mean
