"""Write a model that other runtimes can load."""

from typing import Literal, Self

from pydantic import model_validator

from llmmt.convert.card import CARD, base_model, model_card, training_record
from llmmt.decode.ct2 import is_ctranslate2, require_ctranslate2
from llmmt.metrics.optimised import inherit
from llmmt.models.folders import ModelFolder, ModelName
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.progress import say
from llmmt.runtime.settings import Settings, stage


class ExportSettings(Settings):
    format: Literal["hf", "ctranslate2"] = "hf"
    """hf is a Hugging Face folder, for transformers and vLLM."""
    weights: Literal["fp32", "bf16", "fp16", "int8"] = "fp32"
    """How weights are stored. Only fp32 rounds nothing; int8 is CTranslate2's fast way on a CPU."""

    @model_validator(mode="after")
    def _int8_is_ctranslate2s(self) -> Self:
        if self.weights == "int8" and self.format != "ctranslate2":
            raise ValueError("int8 weights need the format ctranslate2")
        return self

    def check(self) -> None:
        if self.format == "ctranslate2":
            require_ctranslate2()


class ExportJob(ExportSettings, OutputJob):
    model: ModelName
    """A model or an adapter: its folder or hub name."""

    def output(self) -> Output:
        # The model that it came from may be gone, and then an export is the only copy.
        return Output("export", self, {"model": ModelFolder(self.model).files}, precious=True)


@stage(ExportJob)
def export(job: ExportJob) -> Manifest:
    """Write a model, with any adapter merged in, as a Hugging Face or a CTranslate2 folder."""
    job.check()
    source = ModelFolder(job.model)
    if is_ctranslate2(source.path):
        raise LlmmtError(f"{job.model} is a CTranslate2 export. Name the model that it came from.")
    output = job.output()
    if manifest := output.finished():
        return manifest

    say(f"export: writing {job.out}")
    from llmmt.convert.causal import write_ctranslate2, write_hugging_face
    from llmmt.convert.seq2seq import write_seq2seq

    with output.writing() as draft:
        if source.is_seq2seq:
            write_seq2seq(source, draft.path, job.format, job.weights)
        elif job.format == "hf":
            write_hugging_face(source, draft.path, job.weights)
        else:
            write_ctranslate2(source, draft.path, job.weights, draft.work)
        library = "transformers" if job.format == "hf" else job.format
        card = model_card(source, output.path.name, training_record(source), library, job.weights)
        (draft.path / CARD).write_text(card, encoding="utf-8")
        draft.manifest.results = {
            "bytes": sum(file.stat().st_size for file in draft.path.iterdir()),
            "details": {"base_model": base_model(source.name)},
        }
        inherit(draft.manifest, source.path)
    return draft.manifest
