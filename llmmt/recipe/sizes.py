"""The size of each model in a run, from configs and settings alone."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from llmmt.models.folders import CONFIG, ModelFolder
from llmmt.models.seq2seq.architecture import Architecture
from llmmt.recipe.steps import RecipeSteps
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import shipped_folder, write_json
from llmmt.stages.llm.scratch import ScratchJob
from llmmt.stages.nmt.settings import TransformerSettings

if TYPE_CHECKING:
    from llmmt.models.lora import Lora
    from llmmt.models.size import ModelSize


class UnknownSize(Exception):
    """A corpus or a model's config is not at hand."""


class ModelSizes:
    def __init__(self, steps: RecipeSteps) -> None:
        self._steps = steps
        self._known: dict[tuple[str, Any], ModelSize | None] = {}

    def of(self, model: str | Path, lora: "Lora | None" = None) -> "ModelSize":
        origin = self._steps.origin(model)
        while (step := self._steps.making(origin)) and step.stage_name == "extend":
            origin = self._steps.origin(getattr(step.job, "model"))  # noqa: B009
        if step and isinstance(step.job, TransformerSettings):
            return self._transformer(step.job)
        if (origin, lora) not in self._known:
            job = step.job if step else None
            is_scratch = isinstance(job, ScratchJob)
            self._known[origin, lora] = _scratch(job, lora) if is_scratch else _stored(origin, lora)
        if size := self._known[origin, lora]:
            return size
        raise UnknownSize

    def architecture(self, job: TransformerSettings) -> Architecture:
        parent = self._steps.making(getattr(job, "pretrained", None) or "")
        if parent and isinstance(parent.job, TransformerSettings):
            return job.architecture(parent.job.architecture())
        return job.architecture()

    def _transformer(self, job: TransformerSettings) -> "ModelSize":
        import torch

        from llmmt.models.seq2seq.transformer import new_transformer
        from llmmt.models.size import ModelSize

        maker = self._steps.making(getattr(job, "vocabulary", None) or "")
        tokens = getattr(maker.job if maker else job, "vocabulary_size")  # noqa: B009
        key = str(self.architecture(job)), tokens
        if not (size := self._known.get(key)):
            with torch.device("meta"):
                size = ModelSize.of(new_transformer(self.architecture(job), tokens, dropout=0))
            self._known[key] = size
        return size


def _scratch(job: Any, lora: "Lora | None") -> "ModelSize | None":
    config = {"model_type": "gpt_neox", "vocab_size": job.vocabulary, "tie_word_embeddings": True}
    config |= {"hidden_size": job.width, "intermediate_size": 4 * job.width}
    config |= {"num_hidden_layers": job.layers, "num_attention_heads": job.heads}
    with TemporaryDirectory() as folder:
        write_json(Path(folder) / CONFIG, config)
        return _stored(folder, lora)


def _stored(model: str, lora: "Lora | None") -> "ModelSize | None":
    """The paper's model has its config in configs/models, so that its dry run needs no network."""
    import torch
    from transformers import AutoConfig, AutoModelForSeq2SeqLM

    from llmmt.models.size import ModelSize
    from llmmt.stages.llm.model import size_of

    shipped = shipped_folder("configs/models") / model.replace("/", "--")
    folder = ModelFolder(str(shipped) if shipped.is_dir() else model)
    try:
        is_seq2seq = folder.is_seq2seq
    except LlmmtError:
        return None
    if not is_seq2seq:
        return size_of(folder, lora)
    with torch.device("meta"):
        config = AutoConfig.from_pretrained(folder.path, trust_remote_code=False)
        return ModelSize.of(AutoModelForSeq2SeqLM.from_config(config))
