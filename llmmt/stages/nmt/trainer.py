"""Trains an encoder-decoder on a dataset. Pretraining and training both use it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from llmmt.models.saving import save_model
from llmmt.models.seq2seq.architecture import Architecture
from llmmt.models.seq2seq.padded_loss import PaddedTranslationLoss
from llmmt.models.seq2seq.transformer import TranslationLoss, new_transformer
from llmmt.models.size import ModelSize
from llmmt.runtime.devices import compute_dtype, default_device
from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.outputs import Draft
from llmmt.tokens.seq2seq.datasets import Seq2SeqDataset
from llmmt.tokens.sequences import Ints
from llmmt.train.batches import TOKEN_SLACK, Batches
from llmmt.train.loop import train
from llmmt.train.planning.hardware import Hardware
from llmmt.train.planning.plan import Workload
from llmmt.train.planning.planner import Planner
from llmmt.train.seq2seq_batches import Seq2SeqBatches
from llmmt.train.settings import TrainSettings
from llmmt.train.task import Selection, TrainingTask


def fresh_model(shape: Architecture, vocabulary: int, settings: TrainSettings) -> Any:
    """A new Transformer, made on the CPU so that a seed gives the same weights everywhere."""
    torch.manual_seed(settings.seed)
    return new_transformer(shape, vocabulary, settings.dropout or 0.0)


class _PaddedBatches(Seq2SeqBatches):
    def _rows(self, sources: Ints, targets: Ints) -> Ints:
        return np.arange(len(sources))


@dataclass(frozen=True)
class Seq2SeqTrainer:
    dataset: Seq2SeqDataset
    dev: Seq2SeqDataset | None
    mean_length: float
    """The mean tokens of an example's longer side."""
    longest: int
    smoothing: float
    save_tokens: Callable[[Path], None]
    """Writes what a saved model needs besides its weights."""
    selection: Selection | None = None

    def run(self, model: Any, settings: TrainSettings, group: ProcessGroup, draft: Draft) -> None:
        shape, hardware = ModelSize.of(model), Hardware.at_hand(group)
        packs = model.config.model_type == "marian"
        allowance = math.ceil(TOKEN_SLACK * self.mean_length) if packs else self.longest
        work = Workload(min(settings.batch_size, len(self.dataset)), allowance, self.longest)
        plan = Planner(shape, work, hardware, settings).choose()
        if plan.zero_stage == 3:
            raise LlmmtError("ZeRO-3 is for models that one device cannot hold. Use zero2.")
        device = default_device()
        model.to(device, compute_dtype(settings.precision, device))

        def batches(dataset: Seq2SeqDataset) -> Batches:
            # In rows this long, attention across pairs wastes a few hundredths of the work.
            multiple = 16 if settings.fp8 else 8 if hardware.is_gpu else 1
            kind = Seq2SeqBatches if packs else _PaddedBatches
            return kind(dataset, allowance, max(64, shape.width // 4), multiple)

        def save(weights: Mapping[torch.nn.Parameter, torch.Tensor], folder: Path) -> None:
            save_model(model, weights, folder)
            self.save_tokens(folder)

        task = TrainingTask(
            (TranslationLoss if packs else PaddedTranslationLoss)(model, self.smoothing),
            batches(self.dataset),
            save,
            dev={"dev_loss": batches(self.dev)} if self.dev else {},
            selection=self.selection if self.dev else None,
            varying_shapes=True,
        )
        draft.manifest.results["trained_parameters"] = shape.trainable
        train(task, settings, plan, group, draft)
        draft.manifest.results["details"]["settings"] = settings.model_dump(mode="json")
