"""The settings of fine-tuning. The defaults are Kondo et al.'s."""

from pathlib import Path
from typing import Literal, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from llmmt.metrics.comet.folder import DEFAULT_COMET, DEFAULT_QE
from llmmt.metrics.scorer import MetricName
from llmmt.models.folders import ModelFolder, ModelName
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import MANIFEST, Manifest
from llmmt.runtime.outputs import Output
from llmmt.stages.llm.tuning import TuningJob, TuningSettings
from llmmt.train.engines.zero_config import read_zero_config
from llmmt.train.settings import ScheduleName

RATES = {"lora": 2e-4, "qlora": 2e-4, "full": 3e-5}
_CHAT_TEMPLATE = "the chat template"


class SftSettings(TuningSettings, title="Fine-tuning"):
    batch_size: PositiveInt = 64
    epochs: PositiveFloat = 5
    learning_rate: PositiveFloat | None = None  # type: ignore[assignment]
    """The peak learning rate. By default 2e-4 for an adapter, and 3e-5 for full."""
    schedule: ScheduleName = "inverse-sqrt"
    comet_model: ModelName = DEFAULT_COMET
    """The COMET model for the dev sample."""
    qe_model: ModelName = DEFAULT_QE
    """The quality estimation model for the dev sample."""
    select: Literal["loss", "last"] | MetricName = "loss"
    """Which evaluated update is the result: the last, or the best by the dev loss or a metric."""

    def check(self) -> None:
        super().check()
        if not self.scoring:
            return
        self.scoring.check()
        if self.deepspeed and read_zero_config(self.deepspeed)["zero_optimization"]["stage"] == 3:
            raise LlmmtError("Under ZeRO-3 no rank holds the model to translate with. Use zero2.")

    @model_validator(mode="after")
    def _rate_follows_the_method(self) -> Self:
        # Set past pydantic, so that it still counts as unset if the method is changed later.
        vars(self)["learning_rate"] = self.learning_rate or RATES[self.method]
        return self


class SftJob(SftSettings, TuningJob):
    def check(self) -> None:
        super().check()
        # A run that llmmt 0.1 began may have kept such a field as text.
        if not self.out.exists() and not Output("sft", self, {}).work.exists():
            self.check_prompt_fields(self.prompts.values())

    def output(self) -> Output:
        model = ModelFolder(self.model)
        inputs = self.input_files(model)
        output = Output("sft", self, inputs, precious=True, resumable=True)
        # llmmt 0.1 ignored chat templates, so its runs do not depend on them.
        records = filter(Path.exists, (output.manifest_path, output.work / MANIFEST))
        counted = all(_CHAT_TEMPLATE in Manifest.read(record).inputs for record in records)
        if self.chat_template and model.tokenizer.chat_template_files and counted:
            inputs[_CHAT_TEMPLATE] = model.tokenizer.chat_template_files
        return output
