"""The settings that choose what is trained: every weight, or a LoRA adapter."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, PositiveFloat, PositiveInt

from llmmt.models.folders import ModelFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import Settings, split_commas
from llmmt.train.settings import Fraction

if TYPE_CHECKING:
    from llmmt.models.lora import Lora

Method = Literal["lora", "qlora", "full"]


class LoraSettings(Settings, title="Method and LoRA"):
    method: Method = "lora"
    """lora trains an adapter, qlora an adapter on 4-bit weights, and full every weight."""
    lora_rank: PositiveInt = 16
    """The adapter's rank."""
    lora_alpha: PositiveFloat = 32
    """The adapter is scaled by this over its rank."""
    lora_dropout: Fraction = 0.05
    """Dropout on the adapter's input."""
    lora_modules: Annotated[tuple[str, ...], BeforeValidator(split_commas)] = ()
    """The layers to adapt, with commas between: their names, all-linear or embeddings. By default
    query, key and value when fine-tuning with lora, and otherwise all-linear."""

    @property
    def tuning(self) -> str:
        """What is trained. Alignment, whose method is its loss, has another setting for it."""
        return self.method

    def lora(self, pretraining: bool = False) -> "Lora | None":
        """The adapter to train, or None if every weight is trained."""
        if self.tuning not in ("lora", "qlora"):
            return None
        from llmmt.models.lora import Lora

        four_bit = self.tuning == "qlora"
        shape = (self.lora_rank, self.lora_alpha, self.lora_dropout, self.lora_modules)
        return Lora(*shape, four_bit=four_bit, all_by_default=four_bit or pretraining)

    def check_model(self, folder: ModelFolder) -> None:
        """Refuse a model that this method cannot train, before any weights are fetched."""
        if folder.is_seq2seq:
            raise LlmmtError(
                f"{folder.name} is an encoder-decoder. Fine-tune it with `llmmt nmt train`, or "
                "choose a decoder-only model."
            )
        folder.check_has_plain_weights()
        for name, key in (("lora_rank", "r"), ("lora_alpha", "lora_alpha")):
            value, default = getattr(self, name), LoraSettings.model_fields[name].default
            is_continued = folder.base and self.tuning != "full"
            if is_continued and value not in (default, own := folder.adapter_config.get(key)):
                raise LlmmtError(
                    f"{folder.name} is an adapter with {name} {own}, and is trained further as it "
                    f"is. Leave {name} unset, or merge the adapter first with `llmmt export`."
                )
