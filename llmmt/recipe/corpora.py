"""The steps that get one system's data ready."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from llmmt.corpus.languages import Langs
from llmmt.corpus.spec import CorpusSpec
from llmmt.recipe.late_tests import held_out_as_trained
from llmmt.recipe.schema import KEPT, Item, System
from llmmt.recipe.steps import RecipeSteps
from llmmt.recipe.teachers import WiredSystem
from llmmt.runtime.errors import LlmmtError
from llmmt.stages.data.gather import Part


def fields_of(item: Item) -> dict[str, Any]:
    """The corpus, its languages and its reading options, as a stage's settings."""
    fields = item.model_dump(include={*CorpusSpec.model_fields, "langs"}, exclude_defaults=True)
    if item.triples:
        fields |= {"holds": "triples", "triples": None if item.triples is True else item.triples}
    return fields | {"corpus": item.text, "holds": "text"} if item.text else fields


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
    wired: Mapping[str, WiredSystem]
    """The systems before this one, among which are all that it needs."""
    seed: int | None = None
    """The seed of synthesis, if `reseed` names that stage."""
    used: list[Item] = field(default_factory=list)
    """The corpora from outside that this system has asked for."""
    devs: list[Item] = field(default_factory=list)
    """Those of them that are dev sets."""
    aligned_on: list[Item] = field(default_factory=list)
    """Those that `data.align` names."""
    texts: list[Path] = field(default_factory=list)
    """The monolingual files of its items."""
    reseeded: bool = field(default=False, init=False)
    """Whether `seed` has reached any data."""

    def items(self, role: str) -> list[Item]:
        """The corpora of `data.<role>`, with their languages and their paths from the root."""
        role, found = self.system.data.role_for(role), []
        for number, item in enumerate(getattr(self.system.data, role), 1):
            if item.is_kept and role not in ("sft", "align"):
                raise LlmmtError(f"data.{role}: only data.sft and data.align can be `{KEPT}`.")
            placed = self._placed(item)
            if not (item.is_kept or item.text):
                self.used.append(placed)
                self.aligned_on += [placed] * (role == "align")
            self.texts += placed.text
            if item.teacher:
                placed = self._synthesized(placed, role if number == 1 else f"{role}-{number}")
                self._require_use(placed, role)
            found.append(placed)
        self.devs += found if role.endswith("dev") else []
        return found

    def _placed(self, item: Item) -> Item:
        langs, own = item.langs or self.langs, item.directions or self.system.directions
        if not item.langs and item.text and len(own) == 1:
            langs = own[0]  # text has no columns whose order the recipe's `langs` would give
        text = [self.root / file.expanduser() for file in item.text]
        placed = item if item.is_kept or item.text else item.beside(self.root)
        return placed.model_copy(update={"langs": langs, "text": text})

    def _synthesized(self, item: Item, label: str) -> Item:
        """The pairs that `item`'s teacher makes."""
        langs, text = langs_of(item), item.text
        if not text and len(served := item.directions or self.system.directions) == 1:
            langs = served[0] if served[0] == langs.reversed else langs
        translated = langs.reversed if item.back else langs
        if not text:
            real = self._resolved(item.model_copy(update={"teacher": None}), langs)
            side = "source" if translated == real.langs else "target"
            name = f"data/{label}.{translated.source}.txt"
            text = [self.steps.add("side", name, self.name, side=side, **fields_of(real))]
        teacher = self.wired[str(item.teacher)]
        fields = teacher.as_teacher(translated, self.seed, self.name)
        fields |= {"text": text, "langs": langs, "back": item.back, "most_lines": item.sample}
        fields |= {"encoding": item.encoding if item.text else None, "seed": self.seed}
        self.reseeded = self.seed is not None
        name = f"synthetic/{self.name}.{label}{f'@{self.seed}' * self.reseeded}.tsv"
        section = "synthesize", teacher.synthesis(self.system.synthesize, item)
        out = self.steps.add("synthesize", name, self.name, section, **fields)
        return self._made(item, out).model_copy(
            update={"langs": langs, "directions": item.directions or (langs,)}
        )

    def _require_use(self, synthetic: Item, role: str) -> None:
        """Refuse pairs that would be synthesized and never trained on."""
        trained, is_llm = self.system.directions, self.system.kind == "llm"
        if is_llm and (role == "train" or not trained):
            return
        if not set(synthetic.directions) & set(trained or (self.langs, self.langs.reversed)):
            raise LlmmtError(
                f"system {self.name} is not trained for {synthetic.langs}, which the pairs from "
                f"{synthetic.teacher} would serve. Set the item's `langs` to the direction to "
                "learn, with `back: true` if the text is its target."
            )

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

    def require_real_dev(self, role: str, dev_role: str, langs: Langs) -> None:
        """A dev set that is drawn from the training pairs would be mostly synthetic."""
        data = self.system.data
        items = getattr(data, data.role_for(role))
        kept = data.train if any(item.is_kept and not item.teacher for item in items) else []
        kinds = {not x.teacher for x in [*items, *kept] if x.teacher or not x.is_kept}
        has_dev = any(item.langs in (langs, langs.reversed) for item in self.items(dev_role))
        if len(kinds) == 2 and not has_dev:
            raise LlmmtError(
                f"system {self.name} mixes real and synthetic pairs, so its {langs} model must be "
                f"chosen on real ones. Name them as data.{dev_role}."
            )

    def apart(self, item: Item, held_out: Sequence[Item], label: str, always: bool = False) -> Item:
        if not held_out:
            return item
        if not always and self.system.overlap == "count":
            self._overlap(item, held_out, f"data/{label}.overlap.tsv")
            return item
        fields, late = self.as_trained("exclude", self._to_compare(item), held_out)
        name = f"data/{label}.{'txt' if item.text else 'jsonl' if item.triples else 'tsv'}"
        kept = self._made(item, self.steps.add("exclude", name, self.name, **fields))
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
        fields = {"held_out": list(map(as_part, held_out)), "overlap": "count"}
        return self.steps.add("exclude", name, self.name, **self._to_compare(item), **fields)

    def _to_compare(self, item: Item) -> dict[str, Any]:
        """`item` as the corpus of `exclude`."""
        return fields_of(item) | {"tag": self.system.synthesize.tag if item.teacher else None}

    def gathered(
        self, items: Sequence[Item], langs: Langs, label: str, weighted: bool = False
    ) -> Path:
        """One plain file of these corpora, in the direction `langs`."""
        parts = [as_part(self._resolved(item, langs)) for item in items]
        fields: dict[str, Any] = {"parts": parts, "langs": langs}
        weights = [item.weight for item in items]
        if weighted and set(weights) != {1} and not self._was_trained_unweighted(fields):
            fields["weights"] = weights
        return self.steps.add("gather", f"data/{label}.tsv", self.name, **fields)

    def _was_trained_unweighted(self, fields: dict[str, Any]) -> bool:
        """Whether this system has a Transformer of a release whose `gather` had no weights."""
        earlier = self.steps.trained_on("gather", fields, self.name)
        if kept := any("weights" not in job.manifest.settings for job in earlier):
            self.steps.notices.append(
                f"{self.name} was trained before `weight` applied to Transformers, and is kept as "
                "it is. --overwrite trains it again, with the weights."
            )
        return kept

    def joined(
        self, items: Sequence[Item], langs: Langs, label: str, weighted: bool = False
    ) -> Item | None:
        """The corpora of this language pair as one, as `langs`. A single one is not copied."""
        mine = [item for item in items if item.langs in (langs, langs.reversed)]
        if len(mine) == 1 and mine[0].langs == langs and not (mine[0].sample or mine[0].is_kept):
            return mine[0]
        if not mine:
            return None
        out = self.gathered(mine, langs, label, weighted and len(mine) > 1)
        return Item(corpus=[out], langs=langs)

    def by_direction(self, role: str) -> dict[Langs, Item]:
        """One file for each direction that a role of fine-tuning or alignment serves."""
        served: dict[Langs, list[Item]] = {}
        for item in self.items(role):
            both = (langs_of(item), langs_of(item).reversed)
            for langs in item.directions or both[: 1 if item.is_unpaired else 2]:
                if langs in (self.system.directions or [langs]):
                    served.setdefault(langs, []).append(item)
        label = self.system.data.role_for(role).replace("_", "-")
        return {d: self._one_file(items, d, f"{label}.{d}.all") for d, items in served.items()}

    def _one_file(self, items: Sequence[Item], langs: Langs, label: str) -> Item:
        if not any(item.is_unpaired for item in items):
            teacher = next((item.teacher for item in items if item.teacher), None)
            return Item(corpus=[self.gathered(items, langs, label)], langs=langs, teacher=teacher)
        if len(items) > 1:
            raise LlmmtError(
                f"system {self.name}: data.align has triples or text for {langs}, which cannot be "
                "joined with another corpus. Give that direction one item."
            )
        return items[0]

    def _resolved(self, item: Item, served: Langs) -> Item:
        """`kept` is the training pairs of the item's languages that serve this direction."""
        if not item.is_kept:
            return item
        pairs = [x for x in self.train if not x.teacher or x.trains(served)]
        kept = self.joined(pairs, langs_of(item), f"{KEPT}.{item.langs}")
        if not kept:
            raise LlmmtError(f"`{KEPT}` is the pairs of data.train, which has none for {served}.")
        return kept.model_copy(update={"sample": item.sample})

    @staticmethod
    def _made(item: Item, out: Path) -> Item:
        """What a step made of `item`: a plain file that serves in the same way."""
        if item.is_unpaired:
            files = {"text": [out]} if item.text else {"corpus": [out], "triples": True}
            return Item(**files, langs=item.langs)
        kept = item.model_dump(include={"langs", "weight", "teacher", "directions"})
        return Item(corpus=[out], **kept)
