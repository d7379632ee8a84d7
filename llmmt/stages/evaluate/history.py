"""Reading how the systems were trained, and their data filtered, from manifests."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from llmmt.report.history import Filtering, History, Overlap, Training
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import require_file
from llmmt.runtime.manifest import MANIFEST, Manifest, manifest_of
from llmmt.stages.evaluate.systems import Systems


def read_history(given: Sequence[Path], systems: Systems, server: str | None = None) -> History:
    """`server` serves the models that name none of their own."""
    manifests = {file: Manifest.read(require_file(file)) for file in map(_named_manifest, given)}
    names = _short_names(list(manifests))
    for run, parts in systems.items():
        for langs, system in parts.items():
            folder = system.folder(server)
            file = folder.path / MANIFEST if folder else None
            if file and file.is_file() and file.resolve() not in manifests:
                with suppress(LlmmtError):  # a model from elsewhere may have a file of that name
                    manifests[file.resolve()] = Manifest.read(file)
                    names[file.resolve()] = f"{run}:{langs}" if langs else str(run)
    history = History()
    for file, manifest in manifests.items():
        try:
            _add(history, names[file], manifest)
        except (KeyError, ValidationError):
            raise LlmmtError(f"{file} is damaged. Restore it, or leave it out.") from None
    return history


def _named_manifest(path: Path) -> Path:
    """An output may be named in place of its manifest."""
    return (path if path.name.endswith(MANIFEST) else manifest_of(path)).resolve()


def _short_names(files: Sequence[Path]) -> dict[Path, str]:
    """Each output's path, without the folders that all share."""
    outputs = {
        x: x.parent if x.name == MANIFEST else x.with_name(x.name.removesuffix(f".{MANIFEST}"))
        for x in files
    }
    shared = os.path.commonpath([x.parent for x in outputs.values()]) if files else ""
    return {file: str(output.relative_to(shared)) for file, output in outputs.items()}


def _add(history: History, name: str, manifest: Manifest) -> None:
    results, details = manifest.results, manifest.results.get("details", {})
    if curve := details.get("curve"):
        kept = results.get("kept_update", [])
        kept = kept if isinstance(kept, list) else [kept]
        before = {x: results[f"{x}_before"] for x in curve[0] if f"{x}_before" in results}
        curve = [{"step": 0, "tokens": 0, **before}, *curve] if before else curve
        history.training.append(Training(name=name, stage=manifest.stage, curve=curve, kept=kept))
    if manifest.stage == "filter":
        history.filters.append(_filtering(name, manifest))
    if manifest.stage == "exclude":
        counts = {key: results[key] for key in ("pairs", "overlapping", "removed")}
        history.overlaps.append(Overlap(name=name, held_out="held-out sets", **counts))
    if "dev_overlap" in results:
        count = results["dev_overlap"]
        removed = 0 if manifest.settings.get("overlap") == "count" else count
        history.overlaps.append(
            Overlap(name=name, held_out="its dev set", overlapping=count, removed=removed)
        )


def _filtering(name: str, manifest: Manifest) -> Filtering:
    """A filter of rules alone has no thresholds and no histogram."""
    results = manifest.results
    thresholds = {key: value for key, value in results.items() if key in ("min", "max")}
    details = results.get("details", {})
    return Filtering(
        name=name,
        languages=manifest.settings["langs"].split("-"),
        counts={key: n for key, n in results.items() if type(n) is int and key not in thresholds},
        thresholds=thresholds,
        histogram=details.get("histogram"),
        near={key: details[f"near_{key}"] for key in thresholds},
    )
