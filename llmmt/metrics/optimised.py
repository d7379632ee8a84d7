"""The metrics that a model or its outputs were optimised on, as manifests record them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import MANIFEST, Manifest

Means = Literal["reward", "selection", "mbr", "rerank"]
_KEY = "optimised_on"
NEURAL = ("comet", "qe")
"""The metrics that a model computes."""
_SECOND_METRICS = ("chrf", "bleu", "ter")


class Optimised(BaseModel):
    model_config = ConfigDict(frozen=True)

    metric: str
    """As --metrics names it, or the name of a user's reward function."""
    by: Means
    """As a reward in training, to select a checkpoint, as MBR's utility, or to rerank."""
    model: str | None = None
    """The metric's own model, if it has one."""

    def flatters(self, metric: str) -> bool:
        """Any COMET model counts as COMET, and chrF and chrF++ count as each other."""
        return metric.rstrip("+") == self.metric.rstrip("+")


_Records = TypeAdapter(list[Optimised])


def recorded(manifest: Manifest) -> list[Optimised]:
    """What the output of `manifest` was optimised on."""
    try:
        stored = _Records.validate_python(manifest.results.get("details", {}).get(_KEY, []))
    except ValidationError:
        raise LlmmtError(
            f"The manifest of {manifest.settings.get('out')} is damaged at {_KEY}. Restore it."
        ) from None
    return distinct([*stored, *_from_settings(manifest.stage, manifest.settings)])


def of_model(folder: Path) -> list[Optimised]:
    """What the model in `folder` was optimised on, if llmmt made it."""
    manifest = None
    with suppress(LlmmtError, FileNotFoundError):  # another tool's file may have that name
        manifest = Manifest.read(folder / MANIFEST)
    return recorded(manifest) if manifest else []


def of_translations(file: Path) -> list[Optimised]:
    """What the translations in `file` were optimised on, if llmmt wrote them."""
    manifest = Manifest.describing(file)
    return recorded(manifest) if manifest else []


def inherit(manifest: Manifest, model: Path) -> None:
    """Add to `manifest` the record of the model that its output was made from."""
    if found := distinct([*of_model(model), *recorded(manifest)]):
        manifest.results.setdefault("details", {})[_KEY] = _Records.dump_python(found)


def distinct(records: Iterable[Optimised]) -> list[Optimised]:
    return list(dict.fromkeys(records))


def flattering(records: Sequence[Optimised], metric: str) -> list[Optimised]:
    return [record for record in records if record.flatters(metric)]


def second_metric(metric: str, scored: Iterable[str], records: Sequence[Optimised]) -> str | None:
    """What to show beside `metric`: one that no record flatters, and of the other kind if any is.

    The kinds are neural and lexical. A gain on one metric carries over to its own kind.
    """
    fair = [other for other in scored if not flattering(records, other)]
    return min(fair, key=lambda other: (other in NEURAL) == (metric in NEURAL), default=None)


def with_second_metric(metrics: Sequence[str], records: Sequence[Optimised]) -> tuple[str, ...]:
    """`metrics`, and a lexical one more if a flattered metric would have no fair one beside it."""
    for metric in (metric for metric in metrics if flattering(records, metric)):
        second = second_metric(metric, metrics, records)
        is_alone = second is None or (second in NEURAL and metric in NEURAL)
        if is_alone and (added := second_metric(metric, _SECOND_METRICS, records)):
            return *metrics, added
    return tuple(metrics)


def _from_settings(stage: str, settings: dict[str, Any]) -> list[Optimised]:
    """These settings say it themselves, so outputs that are older than the record count too."""
    by: Means
    if stage == "sft" and settings.get("select", "loss") not in ("loss", "last"):
        metric, by = settings["select"], "selection"
    elif stage == "translate" and settings.get("mbr"):
        metric, by = settings["utility"], "mbr"
    else:
        return []
    return [Optimised(metric=metric, by=by, model=settings.get(f"{metric}_model"))]
