"""The steps that get one system's data ready."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from llmmt.corpus.languages import Langs
from llmmt.corpus.spec import CorpusSpec
from llmmt.recipe.late_tests import held_out_as_trained
from llmmt.recipe.schema import KEPT, Item, System
from llmmt.recipe.steps import RecipeSteps
from llmmt.runtime.errors import LlmmtError
from llmmt.stages.data.gather import Part


def fields_of(item: Item) -> dict[str, Any]:
    """The corpus, its languages and its reading options, as a stage's settings."""
    return item.model_dump(include={*CorpusSpec.model_fields, "langs"}, exclude_defaults=True)


def as_part(item: Part) -> dict[str, Any]:
    """With every reading option stated, so that it takes none from the step's main corpus."""
    return item.model_dump(include=set(Part.model_fields))


def langs_of(item: Item) -> Langs:
    assert item.langs
    return item.langs


@dataclass
class Corpora:
    steps: RecipeSteps
    name: str
    system: System
    langs: Langs
    root: Path
    tests: list[Item]
    all_devs: list[Item]
    """Every system's `data.dev`."""
    seen: dict[str, list[Path]]
    """The whole run's `Graph.seen`, which this fills in."""
    used: list[Item] = field(default_factory=list)
    """The corpora from outside that this system has asked for."""
    devs: list[Item] = field(default_factory=list)
    """Those of them that are dev sets."""

    def items(self, role: str) -> list[Item]:
        """The corpora of `data.<role>`, with their languages and their paths from the root."""
        found = []
        for item in getattr(self.system.data, role):
            if item.is_kept and role != "sft":
                raise LlmmtError(f"data.{role}: only data.sft can be `{KEPT}`.")
            placed = item if item.is_kept else item.beside(self.root)
            found.append(placed.model_copy(update={"langs": item.langs or self.langs}))
        self.used += [item for item in found if not item.is_kept]
        self.devs += found if role in ("dev", "sft_dev") else []
        return found

    @cached_property
    def train(self) -> list[Item]:
        """Each training corpus, filtered and apart from the held-out sets."""
        cleaned = []
        for number, item in enumerate(self.items("train"), 1):
            label = "train" if number == 1 else f"train-{number}"
            if item.sample:
                item = self._made(item, self.gathered([item], langs_of(item), f"{label}.sample"))
            for stage, settings in self.system.prepare.items():
                if settings is not None:
                    name, fields = f"data/{label}.{stage}.tsv", fields_of(item)
                    section = f"prepare.{stage}", settings
                    out = self.steps.add(stage, name, self.name, section, **fields)
                    item = self._made(item, out)
            if self.system.filter:
                name, fields = f"data/{label}.filtered.tsv", fields_of(item)
                filtering = "filter", self.system.filter
                out = self.steps.add("filter", name, self.name, filtering, **fields)
                item = self._made(item, out)
            cleaned.append(self.apart(item, self.tests + self.items("dev"), label))
        return cleaned

    def apart(self, item: Item, held_out: Sequence[Item], label: str, always: bool = False) -> Item:
        if not held_out:
            return item
        if not always and self.system.overlap == "count":
            self._overlap(item, held_out, f"data/{label}.overlap.tsv")
            return item
        fields, late = self.as_trained("exclude", fields_of(item), held_out)
        kept = self._made(item, self.steps.add("exclude", f"data/{label}.tsv", self.name, **fields))
        if late:
            self.mark_seen(late, [self._overlap(kept, late, f"data/{label}.late-tests.tsv")])
        return kept

    def as_trained(
        self, stage: str, fields: dict[str, Any], held_out: Sequence[Item]
    ) -> tuple[dict[str, Any], list[Part]]:
        """A step's fields with its held-out sets, and the test sets that came too late for it.

        Those stay in the training data, so that a new test set costs no finished training. Their
        overlapping sentences are left out of the evaluation instead.
        """
        wanted = fields | {"held_out": list(map(as_part, held_out))}
        parts, late = held_out_as_trained(self.steps, stage, wanted, self.tests, self.all_devs)
        return fields | {"held_out": list(map(as_part, parts))}, late

    def mark_seen(self, tests: Sequence[Part], training_text: Sequence[Path]) -> None:
        for test in tests:
            self.seen[str(test)] = sorted({*self.seen.get(str(test), []), *training_text})

    def _overlap(self, item: Item, held_out: Sequence[Part], name: str) -> Path:
        """A file of the pairs of `item` that share a side with these sets."""
        fields = fields_of(item) | {"held_out": list(map(as_part, held_out)), "overlap": "count"}
        return self.steps.add("exclude", name, self.name, **fields)

    def gathered(self, items: Sequence[Item], langs: Langs, label: str) -> Path:
        """One plain file of these corpora, in the direction `langs`."""
        parts = [as_part(self._resolved(item)) for item in items]
        return self.steps.add("gather", f"data/{label}.tsv", self.name, parts=parts, langs=langs)

    def joined(self, items: Sequence[Item], langs: Langs, label: str) -> Item | None:
        """The corpora of this language pair as one, as `langs`. A single one is not copied."""
        mine = [item for item in items if item.langs in (langs, langs.reversed)]
        if len(mine) == 1 and mine[0].langs == langs and not (mine[0].sample or mine[0].is_kept):
            return mine[0]
        return Item(corpus=[self.gathered(mine, langs, label)], langs=langs) if mine else None

    def by_direction(self, role: str) -> dict[Langs, Path]:
        """One file for each direction that `sft` or `sft_dev` serves."""
        served: dict[Langs, list[Item]] = {}
        for item in self.items(role):
            for langs in item.directions or (langs_of(item), langs_of(item).reversed):
                if langs in (self.system.directions or [langs]):
                    served.setdefault(langs, []).append(item)
        label = role.replace("_", "-")
        return {d: self.gathered(items, d, f"{label}.{d}.all") for d, items in served.items()}

    def _resolved(self, item: Item) -> Item:
        if not item.is_kept:
            return item
        kept = self.joined(self.train, langs_of(item), f"{KEPT}.{item.langs}")
        if not kept:
            raise LlmmtError(f"data.sft is `{KEPT}`, but data.train has no {item.langs} corpus.")
        return kept.model_copy(update={"sample": item.sample})

    @staticmethod
    def _made(item: Item, out: Path) -> Item:
        return Item(corpus=[out], langs=item.langs, weight=item.weight)
