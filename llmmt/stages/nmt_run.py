"""From a course of lessons to a trained encoder-decoder: what both training stages do."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from llmmt.models.architecture import Architecture
from llmmt.models.fast import use_fp8
from llmmt.models.saving import save_model
from llmmt.models.shape import Shape
from llmmt.models.transformer import TranslationLoss, new_transformer
from llmmt.runtime.devices import compute_dtype, default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.outputs import Draft
from llmmt.runtime.team import Team
from llmmt.tokens.lessons import Course
from llmmt.train.batches import TOKEN_SLACK, Batches
from llmmt.train.hardware import Hardware
from llmmt.train.lesson_batches import LessonBatches
from llmmt.train.loop import train
from llmmt.train.plan import Planner, Workload
from llmmt.train.settings import TrainSettings
from llmmt.train.task import Selection, Task


def fresh_model(shape: Architecture, vocabulary: int, settings: TrainSettings) -> Any:
    """Made on the CPU, so that a seed gives the same weights on every device."""
    torch.manual_seed(settings.seed)
    return new_transformer(shape, vocabulary, settings.dropout or 0.0)


@dataclass(frozen=True)
class Teaching:
    course: Course
    dev: Course | None
    mean_length: float
    """Of the longer side."""
    longest: int
    smoothing: float
    save_tokens: Callable[[Path], None]
    """Writes what a saved model needs besides its weights."""
    selection: Selection | None = None

    def run(self, model: Any, settings: TrainSettings, team: Team, draft: Draft) -> None:
        shape, hardware = Shape.of(model), Hardware.at_hand(team)
        allowance = math.ceil(TOKEN_SLACK * self.mean_length)
        work = Workload(min(settings.batch_size, len(self.course)), allowance, self.longest)
        plan = Planner(shape, work, hardware, settings).choose()
        if plan.zero_stage == 3:
            raise LlmmtError("ZeRO-3 is for models that one device cannot hold. Use zero2.")
        device = default_device()
        model.to(device, compute_dtype(settings.precision, device))
        if settings.fp8:
            use_fp8(model, device)

        def batches(course: Course) -> Batches:
            # In rows this long, attention across pairs wastes a few hundredths of the work.
            multiple = 16 if settings.fp8 else 8 if hardware.is_gpu else 1
            return LessonBatches(course, allowance, max(64, shape.width // 4), multiple)

        def save(weights: Mapping[torch.nn.Parameter, torch.Tensor], folder: Path) -> None:
            save_model(model, weights, folder)
            self.save_tokens(folder)

        task = Task(
            TranslationLoss(model, self.smoothing),
            batches(self.course),
            save,
            dev={"dev_loss": batches(self.dev)} if self.dev else {},
            selection=self.selection if self.dev else None,
            varying_shapes=True,
        )
        draft.manifest.results["trained_parameters"] = shape.trainable
        train(task, settings, plan, team, draft)
        draft.manifest.results["details"]["settings"] = settings.model_dump(mode="json")
