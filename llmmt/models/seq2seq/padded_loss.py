"""The translation loss of any encoder-decoder, on padded rows of one pair each."""

from typing import Any

from torch import Tensor, nn

from llmmt.models.seq2seq.loading import output_layer
from llmmt.models.seq2seq.transformer import head_loss_of


class PaddedTranslationLoss(nn.Module):
    """For the families whose blocks `TranslationLoss` cannot run on packed rows."""

    def __init__(self, model: Any, smoothing: float) -> None:
        super().__init__()
        self.model, self._kind, self._smoothing = model, model.config.model_type, smoothing
        if self._kind != "fsmt":  # whose decoder applies its output layer itself
            weight, bias = (
                (model.lm_head.weight, None) if self._kind == "t5" else output_layer(model)
            )
            self.head_loss = head_loss_of(weight, bias, smoothing)

    def forward(self, source: Tensor, target: Tensor, picks: Tensor, targets: Tensor) -> Tensor:
        """The summed loss. The arguments are those of `TranslationLoss`."""
        model, pad = self.model, self.model.config.pad_token_id
        ids, inputs = (side[0].masked_fill(side[2] == 0, pad) for side in (source, target))
        mask = (source[2] > 0).long()
        if self._kind == "t5":
            memory = model.encoder(input_ids=ids, attention_mask=mask)[0]
            across = {"encoder_hidden_states": memory, "encoder_attention_mask": mask}
            outputs = model.decoder(input_ids=inputs, use_cache=False, **across)[0]
            if model.config.scale_decoder_outputs:
                outputs = outputs * model.config.d_model**-0.5
        else:
            given = {"input_ids": ids, "attention_mask": mask, "decoder_input_ids": inputs}
            outputs = model.model(**given, use_cache=False)[0]
        picked = outputs.flatten(0, 1).index_select(0, picks)
        if self._kind != "fsmt":
            return self.head_loss(picked, targets)
        smoothing = self._smoothing * self.training
        return nn.functional.cross_entropy(
            picked.float(), targets, reduction="sum", label_smoothing=smoothing
        )
