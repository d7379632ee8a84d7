"""Which stage feeds which, for each kind of system."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llmmt.corpus.languages import Langs
from llmmt.recipe.corpora import Corpora, as_part, fields_of, langs_of
from llmmt.recipe.schema import Item
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import Settings
from llmmt.stages.data.pack import RowSettings

Models = dict[Langs | None, str]
"""What translates each direction. None stands for all."""


@dataclass
class Wiring:
    corpora: Corpora
    seed: int | None

    def __post_init__(self) -> None:
        self.system, self.name, self.langs = (
            self.corpora.system,
            self.corpora.name,
            self.corpora.langs,
        )
        self.reseeded = False

    def models(self) -> Models:
        """Add this system's steps, and return its results."""
        kinds = {"llm": self._llm, "transformer": self._transformer, "given": self._given}
        made = kinds[self.system.kind]()
        return {langs: self._finished(model, langs) for langs, model in made.items()}

    def _finished(self, model: str, langs: Langs | None) -> str:
        for stage, settings in self.system.finish.items():
            if settings is not None:
                name = f"{stage}/{self.name}{f'.{langs}' if langs else ''}{self._run_suffix}"
                fields = settings | {"model": model}
                model = str(self.corpora.steps.add(stage, name, self.name, **fields))
        return model

    @property
    def _run_suffix(self) -> str:
        return f"@{self.seed}" if self.reseeded else ""

    def _add(self, stage: str, name: str, key: str, /, **fields: Any) -> Path:
        """A step with the settings of the section `key`."""
        section: Settings = getattr(self.system, key)
        if self.seed is not None and key in self.system.reseed:
            fields["seed"], self.reseeded = self.seed, True
        return self.corpora.steps.add(stage, name + self._run_suffix, self.name, section, **fields)

    def _given(self) -> Models:
        given = self.system.given
        named = given if isinstance(given, dict) else {"": str(given)}

        def placed(name: str) -> str:
            return str(path) if (path := self.corpora.root / name).exists() else name

        return {Langs.parse(d) if d else None: placed(name) for d, name in named.items()}

    def _llm(self) -> Models:
        model = self.system.model or self._scratch()
        if self.system.pretrain:
            layout = self.system.pack.layout or str(self.langs)
            model = self._pretrain(model, "pretrain", f"pretrain/{self.name}", layout)
        return self._sft(model) if self.system.sft else {None: str(model)}

    def _random_model(self) -> Path:
        return self._add("scratch", "base/random", "scratch", **fields_of(self.corpora.train[0]))

    def _scratch(self) -> Path:
        model = self._random_model()
        if self.system.scratch_pretrain:
            return self._pretrain(model, "scratch_pretrain", "base/monolingual", "mono")
        return model

    def _pretrain(self, model: str | Path, key: str, name: str, layout: str) -> Path:
        train = self.corpora.train
        # The tokenizer is the first model's, so that pretraining it anew does not cost a packing.
        tokenizer = self.system.model or self._random_model()

        def rows(item: Item, label: str) -> Path:
            facing = self._layout(layout, langs_of(item))
            fields = fields_of(item) | {"tokenizer": tokenizer, "layout": facing}
            if facing == "mono":  # which lays out no pairs, so all systems can share it
                fields |= self.system.pack.unpaired()
            return self._add("pack", f"rows/{label}.{facing}", "pack", **fields)

        def text(label: str, files: list[Path], held_out: list[Item]) -> Path | None:
            if not files or key != "pretrain":
                return None
            shape = self.system.pack.model_dump(include=set(RowSettings.model_fields))
            fields = shape | {
                "tokenizer": tokenizer,
                "text": [self.corpora.root / f for f in files],
                "held_out": list(map(as_part, held_out)) if self.system.overlap == "remove" else [],
            }
            return self.corpora.steps.add("pack_text", f"rows/{label}", self.name, **fields)

        dev = self.corpora.joined(self.corpora.items("dev"), self.langs, "dev")
        weights = [item.weight for item in train]
        return self._add(
            "pretrain",
            name,
            key,
            model=model,
            data=[
                rows(item, f"train-{n}" if n > 1 else "train") for n, item in enumerate(train, 1)
            ],
            weights=weights if set(weights) != {1} else None,
            dev=rows(dev, "dev") if dev else None,
            replay=text(
                "replay", self.system.data.replay, self.corpora.tests + self.corpora.items("dev")
            ),
            mono_dev=text("mono-dev", self.system.data.mono_dev, []),
        )

    def _layout(self, layout: str, langs: Langs) -> str:
        """For another pair, en-ja becomes en-de: the language that they share keeps its place."""
        if layout not in (str(self.langs), str(self.langs.reversed)):
            return layout
        wanted = Langs.parse(layout)
        turned = langs.source == wanted.target or langs.target == wanted.source
        return str(langs.reversed if turned else langs)

    def _sft(self, model: str | Path) -> Models:
        files, dev = self.corpora.by_direction("sft"), self.corpora.by_direction("sft_dev")
        if not files:
            raise LlmmtError(f"system {self.name}: data.sft serves none of its directions.")
        for langs, file in files.items():
            item = Item(corpus=[file], langs=langs)
            files[langs] = self.corpora.apart(item, self.corpora.tests, f"sft.{langs}").corpus[0]

        def tuned(name: str, first: Langs, *others: Langs) -> str:
            assert self.system.sft
            fields = {"corpus": files[first], "langs": first, "directions": [first]}
            fields["also"] = {str(d): files[d] for d in others}
            fields["also_dev"] = {str(d): dev[d] for d in (first, *others) if d in dev}
            prompts = self.system.sft.prompts
            fields["prompts"] = {d: prompts[d] for d in map(str, (first, *others)) if d in prompts}
            if "overlap" not in self.system.sft.model_fields_set:
                fields["overlap"] = self.system.overlap
            return str(self._add("sft", f"sft/{name}", "sft", model=model, **fields))

        if self.system.one_model_a_direction:
            return {langs: tuned(f"{self.name}.{langs}", langs) for langs in files}
        return {None: tuned(self.name, *files)}

    def _transformer(self) -> Models:
        corpora, models = self.corpora, Models()
        pretrained = vocabulary = None
        for langs in self.system.directions or (self.langs, self.langs.reversed):
            train = corpora.joined(corpora.train, langs, f"train.{langs}")
            if not train:
                raise LlmmtError(f"system {self.name}: data.train has no {langs} corpus.")
            is_new_pair = not vocabulary or langs not in (self.langs, self.langs.reversed)
            if is_new_pair and not self.system.nmt_train.model:
                name, fields = "nmt-vocabulary/joint", fields_of(train)
                vocabulary = self._add("nmt_vocabulary", name, "nmt_vocabulary", **fields)
                pretrained = self._nmt_pretrain(vocabulary, train)
            dev = [item for item in corpora.items("dev") if item.langs in (langs, langs.reversed)]
            models[langs] = str(
                self._add(
                    "nmt_train",
                    f"nmt-train/{self.name}.{langs}",
                    "nmt_train",
                    dev=corpora.gathered(dev, langs, f"dev.{langs}") if dev else None,
                    vocabulary=vocabulary,
                    pretrained=pretrained,
                    **fields_of(train),
                )
            )
        return models

    def _nmt_pretrain(self, vocabulary: Path, train: Item) -> Path | None:
        settings, corpora = self.system.nmt_pretrain, self.corpora
        if not settings:
            return None
        parent = f"system {self.name}: nmt_pretrain"
        self.system.nmt_train.require_shape(settings.architecture(), parent)
        fields: dict[str, Any] = {"vocabulary": vocabulary}
        if settings.sides:
            text = corpora.joined(corpora.items("text"), langs_of(train), "text.all")
            if not text:
                raise LlmmtError(f"system {self.name}: real text to pretrain on needs data.text.")
            unused = corpora.apart(
                text, [train, *corpora.tests, *corpora.items("dev")], "text", True
            )
            for side in settings.sides:
                name = f"data/text.{getattr(unused.langs, side)}.txt"
                path = corpora.steps.add("side", name, self.name, side=side, **fields_of(unused))
                fields[f"{side}_text"] = path
        name = f"nmt-pretrain/{settings.data}-{settings.objective}"
        return self._add("nmt_pretrain", name, "nmt_pretrain", **fields)
