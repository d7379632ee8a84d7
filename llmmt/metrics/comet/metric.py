"""COMET and quality estimation as metrics: the choice of scorer, the cache and the signature."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from llmmt.metrics.base import Lines, Measured
from llmmt.metrics.comet.cache import Segment, SegmentCache, SegmentScore
from llmmt.metrics.comet.folder import DEFAULT_QE, CometFolder
from llmmt.metrics.comet.unbabel import UnbabelComet
from llmmt.metrics.ngrams import Floats
from llmmt.models.encoders.folder import EncoderPrecision
from llmmt.runtime.devices import default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.iteration import batched
from llmmt.runtime.progress import progress
from llmmt.runtime.version import VERSION

if TYPE_CHECKING:
    from llmmt.metrics.comet.trial import NativeModel

CometScorer = Literal["auto", "llmmt", "unbabel"]
CometKind = Literal["comet", "qe"]
"""comet is given the reference, and qe, quality estimation, only the source."""
_SAVED_AT_ONCE = 16_384


class Comet:
    """Statistics: the segment's score, and 1. Weights are loaded only if a segment is new."""

    is_mean = True

    def __init__(
        self,
        model: str,
        scorer: CometScorer = "auto",
        precision: EncoderPrecision = "auto",
        kind: CometKind = "comet",
    ) -> None:
        self._folder, self._precision, self.kind = CometFolder(model), precision, kind
        if kind == "qe" and self._folder.needs_reference:
            raise LlmmtError(
                f"{model} needs a reference, so it cannot estimate quality. Name a --qe-model "
                f"such as {DEFAULT_QE}."
            )
        native = scorer != "unbabel" and self._folder.runs_natively
        if scorer == "llmmt" and not native:
            raise LlmmtError(
                f"{model} is not a regression or unified model on XLM-RoBERTa, the kinds that "
                "llmmt runs itself. Choose such a model, or score with --comet-scorer unbabel."
            )
        self._unbabel = None if native else UnbabelComet(self._folder, half=precision == "fp16")

    @cached_property
    def model(self) -> "NativeModel":
        from llmmt.metrics.comet.trial import load_checked_comet

        model, dtype = load_checked_comet(self._folder, self._precision, default_device())
        if dtype.itemsize == 4:  # if fp16 failed its check, the signature and the cache follow
            self._precision = "fp32"
        return model

    @property
    def signature(self) -> str:
        return f"{self.kind.upper()}|model:{self._folder.name}|{self._identity}"

    @property
    def files(self) -> list[Path]:
        """Everything that decides the scores."""
        return self._folder.own_files if self._unbabel else self._folder.files

    def load(self) -> None:
        """Take the model's memory now, rather than at the first segment."""
        self.compute([Segment("Yes.", "Yes.", "Yes." if self.kind == "comet" else None)])

    def measure(
        self, sources: Lines | None, references: Sequence[Lines], systems: Sequence[Lines]
    ) -> list[Measured]:
        """With several references, a segment's score is the mean over those that have text."""
        assert sources is not None
        wanted: Iterable[tuple[int, str | None]] = ((line, None) for line in range(len(sources)))
        if self.kind == "comet":
            wanted = _references_with_text(references)
        lines, used = zip(*wanted, strict=True)
        tables = [
            [
                Segment(sources[line].strip(), outputs[line].strip(), reference)
                for line, reference in zip(lines, used, strict=True)
            ]
            for outputs in systems
        ]
        known = self._scores({segment for table in tables for segment in table})
        measured = []
        for table in tables:
            columns = np.array([known[segment] for segment in table]).T
            scores, truncated = (np.bincount(lines, x) / np.bincount(lines) for x in columns)
            rows = np.column_stack([scores, np.ones(len(scores))])
            measured.append(Measured(rows, 100 * scores, np.flatnonzero(truncated).tolist()))
        return measured

    def score(self, sums: Floats) -> Floats:
        return 100 * sums[:, 0] / sums[:, 1]

    @property
    def _identity(self) -> str:
        if self._unbabel:
            scorer, half = f"unbabel-comet-{self._unbabel.version}", self._unbabel.half
        else:
            from llmmt.models.encoders.sentences import encoder_dtype

            scorer = f"llmmt-{VERSION}"
            half = encoder_dtype(self._precision, default_device()).itemsize == 2
        precision = "fp16" if half else "fp32"
        return f"files:{self._fingerprint}|scorer:{scorer}|precision:{precision}"

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.files)[:16]

    def _scores(self, segments: set[Segment]) -> dict[Segment, SegmentScore]:
        cache = SegmentCache(identity := self._identity)
        known = cache.read(segments)
        if len(known) < len(segments) and not self._unbabel:
            self.model  # noqa: B018 (loading settles the precision)
            if self._identity != identity:
                return self._scores(segments)
        # Sorting puts the segments of one source together, so that it is embedded once.
        missing = sorted(segments - known.keys())
        with progress(self.kind.upper(), len(missing), "segments", unit_scale=True) as bar:
            for part in batched(missing, _SAVED_AT_ONCE):
                new = self.compute(part, bar.update)
                cache.write(new)
                known |= new
        return known

    def compute(
        self, segments: Sequence[Segment], advance: Callable[[float], object] = lambda count: None
    ) -> dict[Segment, SegmentScore]:
        """Score without the cache, as for samples that will never recur."""
        if not segments:
            return {}
        scorer = self._unbabel or self.model
        scores = scorer.score(segments, lambda share: advance(share * len(segments)))
        if not all(math.isfinite(score) for score, _ in scores):
            raise LlmmtError(
                f"{self._folder.name} gave a score that is not a number. "
                "Run it in fp32, or copy the model again."
            )
        return dict(zip(segments, scores, strict=True))


def _references_with_text(references: Sequence[Lines]) -> Iterator[tuple[int, str]]:
    """Each reference that is not blank, with its line's index; or a blank one, if all are."""
    for line, texts in enumerate(zip(*references, strict=True)):
        for text in list(filter(None, map(str.strip, texts))) or [""]:
            yield line, text
