"""Which stage feeds which, for each kind of system."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from llmmt.corpus.languages import Langs
from llmmt.recipe.corpora import Corpora, fields_of, langs_of
from llmmt.recipe.schema import Item
from llmmt.recipe.teachers import Models, SystemRun, from_root, model_for
from llmmt.runtime.errors import LlmmtError
from llmmt.stages.data.pack import RowSettings
from llmmt.train.saving.folders import step_folder, steps_in


class CurvePoint(NamedTuple):
    system: str
    tokens: int
    """Of pretraining."""
    models: Models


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
        self._is_seeded = False
        self._pretrained: Path | None = None

    @property
    def reseeded(self) -> bool:
        """Whether the seed has reached a step so far."""
        return self._is_seeded or self.corpora.reseeded

    def models(self) -> SystemRun:
        """Add this system's steps, and return its results."""
        kinds = {"llm": self._llm, "transformer": self._transformer, "given": self._given}
        trained = kinds[self.system.kind]()
        finished = self._finished(trained, self.name)
        return SystemRun(trained, finished, self.seed if self.reseeded else None)

    def snapshot_models(self) -> list[CurvePoint]:
        """After `models`: each snapshot of a finished pretraining, fine-tuned as its result is."""
        earlier = self.corpora.steps.earlier.get(self._pretrained or Path())
        results = earlier.manifest.results if earlier and self.system.quality_curve else {}
        if not earlier or "updates" not in results:
            return []
        points = []
        for update in steps_in(snapshots := earlier.path / "snapshots"):
            if update < results["updates"]:
                name, model = f"{self.name}.step-{update}", step_folder(snapshots, update)
                models = self._finished(self._tuned({None: str(model)}, name), name)
                tokens = results["tokens"] * update // results["updates"]
                points.append(CurvePoint(name, tokens, models))
        return [*points, CurvePoint(self.name, results["tokens"], {})] if points else []

    def _finished(self, models: Models, name: str) -> Models:
        return {
            langs: self._finished_model(model, f"{name}.{langs}" if langs else name)
            for langs, model in models.items()
        }

    def _finished_model(self, model: str, name: str) -> str:
        for stage, settings in self.system.finish.items():
            if settings is not None:
                out, section = f"{stage}/{name}{self._run_suffix}", (f"finish.{stage}", settings)
                model = str(self.corpora.steps.add(stage, out, self.name, section, model=model))
        return model

    @property
    def _run_suffix(self) -> str:
        return f"@{self.seed}" if self.reseeded else ""

    def _add(self, stage: str, name: str, key: str, /, **fields: Any) -> Path:
        """A step with the settings of the section `key`."""
        section = key, getattr(self.system, key)
        if self.seed is not None and key in self.system.reseed:
            fields["seed"], self._is_seeded = self.seed, True
        return self.corpora.steps.add(stage, name + self._run_suffix, self.name, section, **fields)

    def _given(self) -> Models:
        given = self.system.given
        named = given if isinstance(given, dict) else {"": str(given)}

        def placed(name: str) -> str:
            return name if self.system.url else from_root(name, self.corpora.root)

        return {Langs.parse(d) if d else None: placed(name) for d, name in named.items()}

    def _llm(self) -> Models:
        if self.system.start_from:
            return self._tuned(self._parents_models(self.system.start_from), self.name)
        model = self.system.model or self._scratch()
        tokenizer = self.system.model or self._random_model()
        if self.system.extend:
            fields = fields_of(self.corpora.train[0]) | {"model": model}
            model = tokenizer = self._add("extend", "base/extended", "extend", **fields)
        if self.system.pretrain:
            layout, name = self.system.pack.layout or str(self.langs), f"pretrain/{self.name}"
            model = self._pretrained = self._pretrain(model, tokenizer, "pretrain", name, layout)
        return self._tuned({None: str(model)}, self.name)

    def _parents_models(self, name: str) -> Models:
        parent = self.corpora.wired[name]
        if parent.system.kind == "transformer" or parent.system.url:
            raise LlmmtError(f"system {self.name}: start_from needs a language model's weights.")
        run = parent.run_for(self.seed)
        self._is_seeded = self.seed is not None and run.seed == self.seed
        return run.trained

    def _tuned(self, models: Models, name: str) -> Models:
        for stage in ("sft", "align"):
            models = self._tune(stage, models, name) if getattr(self.system, stage) else models
        return models

    def _random_model(self) -> Path:
        return self._add("scratch", "base/random", "scratch", **fields_of(self.corpora.train[0]))

    def _scratch(self) -> Path:
        model = self._random_model()
        if self.system.scratch_pretrain:
            return self._pretrain(model, model, "scratch_pretrain", "base/monolingual", "mono")
        return model

    def _pretrain(
        self, model: str | Path, tokenizer: str | Path, key: str, name: str, layout: str
    ) -> Path:
        """`tokenizer` is the first model that has it, so that retraining costs no packing."""
        train = self.corpora.train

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
            paths = [self.corpora.root / file for file in files]
            fields, late = self.corpora.as_trained(
                "pack_text",
                shape | {"tokenizer": tokenizer, "text": paths},
                held_out if self.system.overlap == "remove" else [],
            )
            self.corpora.mark_seen(late, paths)
            return self.corpora.steps.add("pack_text", f"rows/{label}", self.name, **fields)

        dev = self.corpora.joined(self.corpora.items("dev"), self.langs, "dev")
        self.corpora.require_real_dev("train", "dev", self.langs)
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

    def _tune(self, stage: str, models: Models, name: str) -> Models:
        """Fine-tune or align `models`, on the data of the role that has the stage's name."""
        corpora, settings = self.corpora, getattr(self.system, stage)
        role = self.system.data.role_for(stage)
        items, dev = corpora.by_direction(stage), corpora.by_direction(f"{stage}_dev")
        items = {langs: item for langs, item in items.items() if model_for(models, langs)}
        if not items:
            raise LlmmtError(f"system {self.name}: data.{role} serves none of its directions.")
        files = {}
        for langs, item in items.items():
            corpora.require_real_dev(stage, f"{stage}_dev", langs)
            kept = corpora.apart(item, corpora.tests, f"{role}.{langs}", item.is_unpaired)
            (files[langs],) = kept.corpus or kept.text

        def tuned(name: str, first: Langs, *others: Langs) -> str:
            fields = {"corpus": files[first], "langs": first, "directions": [first]}
            fields["also"] = {str(d): files[d] for d in others}
            fields["also_dev"] = {str(d): dev[d].corpus[0] for d in (first, *others) if d in dev}
            prompts = settings.prompts
            fields["prompts"] = {d: prompts[d] for d in map(str, (first, *others)) if d in prompts}
            if "overlap" not in settings.model_fields_set:
                fields["overlap"] = self.system.overlap
            model = model_for(models, first)
            return str(self._add(stage, f"{stage}/{name}", stage, model=model, **fields))

        if not self.system.one_model_a_direction and list(models) == [None]:
            return {None: tuned(name, *files)}
        # A direction that has no data for this stage keeps its model.
        untouched: Models = {langs: model for langs, model in models.items() if langs}
        return untouched | {langs: tuned(f"{name}.{langs}", langs) for langs in files}

    def _transformer(self) -> Models:
        corpora, models = self.corpora, Models()
        pretrained = vocabulary = None
        for langs in self.system.directions or (self.langs, self.langs.reversed):
            items = [item for item in corpora.train if item.trains(langs)]
            train = corpora.joined(items, langs, f"train.{langs}", weighted=True)
            if not train:
                raise LlmmtError(f"system {self.name}: data.train has no {langs} corpus.")
            corpora.require_real_dev("train", "dev", langs)
            is_new_pair = not vocabulary or langs not in (self.langs, self.langs.reversed)
            if is_new_pair and not self.system.nmt_train.model:
                # Both directions share it, so it is learnt from the pairs of both, each once.
                every = corpora.joined(corpora.train, langs, f"train.{langs}.all") or train
                name, fields = "nmt-vocabulary/joint", fields_of(every)
                vocabulary = self._add("nmt_vocabulary", name, "nmt_vocabulary", **fields)
                pretrained = self._nmt_pretrain(vocabulary, every)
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
