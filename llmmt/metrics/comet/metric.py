"""COMET as a metric: the choice of scorer, the cache and the signature."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Literal

import numpy as np

from llmmt.metrics.base import Measured
from llmmt.metrics.comet.cache import Segment, SegmentCache, SegmentScore
from llmmt.metrics.comet.folder import CometFolder
from llmmt.metrics.comet.unbabel import UnbabelComet
from llmmt.metrics.ngrams import Floats
from llmmt.models.encoders.folder import EncoderPrecision
from llmmt.runtime.devices import default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.iteration import batched
from llmmt.runtime.progress import progress

if TYPE_CHECKING:
    from llmmt.metrics.comet.model import CometModel

CometScorer = Literal["auto", "llmmt", "unbabel"]
_SAVED_AT_ONCE = 16_384


class Comet:
    """Statistics: the segment's score, and 1. Weights are loaded only if a segment is new."""

    is_mean = True

    def __init__(
        self, model: str, scorer: CometScorer = "auto", precision: EncoderPrecision = "auto"
    ) -> None:
        self._folder, self._precision = CometFolder(model), precision
        native = scorer != "unbabel" and self._folder.runs_natively
        if scorer == "llmmt" and not native:
            raise LlmmtError(
                f"{model} is not a regression model on XLM-RoBERTa, the kind that llmmt runs "
                "itself. Choose such a model, or score with --comet-scorer unbabel."
            )
        self._unbabel = None if native else UnbabelComet(self._folder, half=precision == "fp16")

    @cached_property
    def model(self) -> "CometModel":
        from llmmt.metrics.comet.model import CometModel
        from llmmt.models.encoders.sentences import encoder_dtype

        device = default_device()
        return CometModel(self._folder, encoder_dtype(self._precision, device), device)

    @property
    def signature(self) -> str:
        return f"COMET|model:{self._folder.name}|{self._identity}"

    def measure(
        self, sources: Sequence[str], references: Sequence[str], systems: Sequence[Sequence[str]]
    ) -> list[Measured]:
        tables = [
            [Segment(*map(str.strip, row)) for row in zip(sources, texts, references, strict=True)]
            for texts in systems
        ]
        known = self._scores({segment for table in tables for segment in table})
        measured = []
        for table in tables:
            scores, truncated = np.array([known[segment] for segment in table]).T
            rows = np.column_stack([scores, np.ones(len(table))])
            measured.append(Measured(rows, 100 * scores, int(truncated.sum())))
        return measured

    def score(self, sums: Floats) -> Floats:
        return 100 * sums[:, 0] / sums[:, 1]

    @cached_property
    def _identity(self) -> str:
        if self._unbabel:
            files = [self._folder.checkpoint, self._folder.path / "hparams.yaml"]
            scorer, half = f"unbabel-comet-{self._unbabel.version}", self._unbabel.half
        else:
            from llmmt.models.encoders.sentences import encoder_dtype

            files, scorer = self._folder.files, f"llmmt-{version('llmmt')}"
            half = encoder_dtype(self._precision, default_device()).itemsize == 2
        precision = "fp16" if half else "fp32"
        return f"files:{fingerprint(files)[:16]}|scorer:{scorer}|precision:{precision}"

    def _scores(self, segments: set[Segment]) -> dict[Segment, SegmentScore]:
        cache = SegmentCache(self._identity)
        known = cache.read(segments)
        # Sorted, all systems' versions of a source lie together and share its vector.
        missing = sorted(segments - known.keys())
        with progress("COMET", len(missing), "segments", unit_scale=True) as bar:
            for part in batched(missing, _SAVED_AT_ONCE):
                new = self._compute(part, bar.update)
                cache.write(new)
                known |= new
        return known

    def _compute(
        self, segments: list[Segment], advance: Callable[[float], object]
    ) -> dict[Segment, SegmentScore]:
        scorer = self._unbabel or self.model
        scores = scorer.score(segments, lambda share: advance(share * len(segments)))
        if not all(math.isfinite(score) for score, _ in scores):
            raise LlmmtError(
                f"{self._folder.name} gave a score that is not a number. "
                "Use --comet-precision fp32, or copy the model again."
            )
        return dict(zip(segments, scores, strict=True))
