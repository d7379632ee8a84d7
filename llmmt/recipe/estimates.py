"""Estimating each step's time and disk, before any of its inputs may exist.

Corpora count in full until they are filtered, so the figures lean high.
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from llmmt.corpus.languages import Langs
from llmmt.corpus.sources import named_set
from llmmt.corpus.spec import CorpusInput, CorpusSpec
from llmmt.models.encoders.folder import LEALLA
from llmmt.models.folders import ModelFolder
from llmmt.recipe.graph import Graph
from llmmt.recipe.sizes import ModelSizes, UnknownSize
from llmmt.recipe.steps import TEXT_SUFFIXES, RecipeStep
from llmmt.recipe.volume import Volume, weighted_total
from llmmt.runtime.errors import LlmmtError
from llmmt.stages.data.exclude import ExcludeJob
from llmmt.stages.data.filter import FilterJob
from llmmt.stages.data.gather import GatherJob
from llmmt.stages.data.pack import PackJob, PackTextJob
from llmmt.stages.data.synthesize.settings import SynthesizeJob
from llmmt.stages.llm.align.settings import AlignJob
from llmmt.stages.llm.align.workload import workload
from llmmt.stages.llm.pretrain import PretrainJob
from llmmt.stages.llm.tuning import TuningJob
from llmmt.stages.nmt.pretrain import NmtPretrainJob
from llmmt.stages.nmt.settings import Defaults
from llmmt.stages.nmt.train import NmtTrainJob
from llmmt.train.batches import TOKEN_SLACK
from llmmt.train.planning.plan import Workload
from llmmt.train.saving.writer import USUAL_SAVE_MINUTES
from llmmt.train.settings import TrainSettings

if TYPE_CHECKING:
    from llmmt.models.lora import Lora
    from llmmt.models.size import ModelSize
    from llmmt.train.planning.hardware import Hardware

# Rounded from docs/performance.md.
_COPIED_BYTES_A_SECOND, _TOKENIZED_BYTES_A_SECOND = 20e6, 5e6
_LEALLA_WEIGHTS, _BASE_ENCODER_WEIGHTS = 19e6, 85e6
_PROMPT_TOKENS = 20
_MOST_CHECKPOINTS = 3
_PLANNED = {*TrainSettings.model_fields, "snapshot_every"} - {"seed"}


class Estimate(NamedTuple):
    seconds: float
    disk: float
    """The bytes that stay."""
    working_disk: float = 0
    """The bytes that it takes besides while it runs, such as checkpoints."""


class Estimator:
    def __init__(self, graph: Graph, hardware: "Hardware") -> None:
        self._graph, self._steps, self._hardware = graph, graph.steps, hardware
        self._sizes = ModelSizes(graph.steps)
        self._volumes: dict[str, Volume] = {}
        self._plans: dict[str, Estimate] = {}

    def step(self, step: RecipeStep, work_left: float) -> Estimate | None:
        """None if a size is not known. Raises LlmmtError for training that cannot fit."""
        if not work_left:
            return Estimate(0, 0)
        with suppress(UnknownSize):
            whole = self._training(step) if step.trains else self._preparation(step)
            return whole._replace(seconds=work_left * whole.seconds)
        return None

    def evaluation(self) -> Estimate | None:
        """The time to translate the tests with every model. Scoring takes far less."""
        with suppress(UnknownSize):
            tests = [x for x in self._graph.tests if x.langs]
            volume = reduce(Volume.joined, (self._volume(x, x.langs) for x in tests if x.langs))
            seconds = 0.0
            for entries in self._graph.systems.values():
                if "server" in (first := next(iter(entries.values()))):
                    continue
                with suppress(UnknownSize):  # such as outputs made elsewhere
                    size = self._sizes.of(first["path"])
                    seeds = len({key.partition(":")[0] for key in entries})
                    seconds += seeds * self._inference(size.parameters, volume.tokens())
            return Estimate(seconds, 4 * volume.bytes * len(self._graph.systems))
        return None

    def _preparation(self, step: RecipeStep) -> Estimate:
        job = step.job
        if step.stage_name in ("scratch", "extend", "export"):
            size = 4.0 * self._sizes.of(step.out).parameters
            return Estimate(size / (10 * _COPIED_BYTES_A_SECOND), size)
        volume = self._input_of(step)
        if isinstance(job, PackJob | PackTextJob):
            size = 4 * self._tokens(volume, job.tokenizer)
            return Estimate(volume.bytes / _TOKENIZED_BYTES_A_SECOND, size, size)
        seconds = volume.bytes / _COPIED_BYTES_A_SECOND
        if isinstance(job, SynthesizeJob):
            seconds += self._synthesis(job, volume)
        if isinstance(job, FilterJob) and job.encoder != "none":
            weights = _LEALLA_WEIGHTS if job.encoder == LEALLA else _BASE_ENCODER_WEIGHTS
            seconds += self._inference(weights, volume.tokens())
        writes_text = step.out.suffix in TEXT_SUFFIXES and getattr(job, "overlap", "") != "count"
        return Estimate(seconds, volume.bytes * writes_text)

    def _synthesis(self, job: SynthesizeJob, pairs: Volume) -> float:
        """Each candidate counts as a pass over its pair. Ranking them is left out."""
        if job.server:
            raise UnknownSize
        width = max(job.mbr, job.rerank, job.beam or 1, job.n_best)
        tokens = self._tokens(pairs, job.model) / job.n_best * width
        return self._inference(self._sizes.of(job.model).parameters, tokens)

    def _training(self, step: RecipeStep) -> Estimate:
        job = step.job
        if isinstance(job, PretrainJob):
            packs = [self._steps.making(path) for path in job.data]
            length = max(getattr(pack.job, "length") for pack in packs if pack)  # noqa: B009
            tokens = [self._tokens(self._made(path), job.model) for path in job.data]
            rows = weighted_total(tokens, job.weights) / length
            size = self._sizes.of(job.model, self._lora_of(job))
            return self._planned(size, job, rows, length, has_fixed_rows=True)
        if isinstance(job, TuningJob):
            volume = reduce(Volume.joined, map(self._made, [*job.corpus, *job.also.values()]))
            mean = self._tokens(volume, job.model) / max(1, volume.pairs) + _PROMPT_TOKENS
            size = self._sizes.of(job.model, self._lora_of(job))
            return self._planned(size, job, volume.pairs, mean)
        if isinstance(job, NmtTrainJob):
            volume = self._input_of(step)
            count, mean = volume.pairs, volume.tokens() / max(1, 2 * volume.pairs)
        elif isinstance(job, NmtPretrainJob):
            count, mean = job.tokens / job.row_length, job.row_length
        else:
            raise UnknownSize
        usual = Defaults.from_scratch(self._sizes.architecture(job), mass=False, dropout=0)
        usual = Defaults.for_finetuning(0) if getattr(job, "model", None) else usual
        settings = job.for_loop(usual, math.ceil(count), mean)
        return self._planned(self._sizes.of(step.out), settings, count, mean)

    def _lora_of(self, job: PretrainJob | TuningJob) -> "Lora | None":
        """A QLoRA adapter stays on its 4-bit weights, and keeps its layers."""
        lora = job.lora(pretraining=isinstance(job, PretrainJob))
        if not lora or lora.four_bit:
            return lora
        if parent := self._steps.making(job.model):
            earlier = isinstance(parent.job, PretrainJob | TuningJob) and self._lora_of(parent.job)
            is_four_bit = earlier and earlier.four_bit
        else:
            try:
                is_four_bit = ModelFolder(job.model).is_four_bit
            except LlmmtError:
                raise UnknownSize from None
        return replace(lora, four_bit=True, all_by_default=True) if is_four_bit else lora

    def _planned(
        self,
        size: "ModelSize",
        settings: TrainSettings,
        examples: float,
        length: float,
        has_fixed_rows: bool = False,
    ) -> Estimate:
        from llmmt.train.planning.planner import Planner
        from llmmt.train.schedule import Schedule

        count, slack = max(1, math.ceil(examples)), 1 if has_fixed_rows else TOKEN_SLACK
        batch_size, allowance = min(settings.batch_size, count), math.ceil(slack * length)
        work = Workload(batch_size, allowance, has_fixed_rows=has_fixed_rows)
        if isinstance(settings, AlignJob):
            target = (length - _PROMPT_TOKENS) / 2
            shape = batch_size, length - target, target, self._hardware.is_gpu
            try:
                work = workload(settings, settings.method, *shape)
            except LlmmtError:  # the reward's model is not at hand
                raise UnknownSize from None
        # Grids repeat one plan hundreds of times.
        key = f"{size} {work} {count} {settings.model_dump_json(include=_PLANNED)}"
        if key not in self._plans:
            planner = Planner(size, work, self._hardware, settings)
            updates = Schedule(settings, count).total
            seconds = planner.choose().seconds / slack * updates
            model = size.trainable * planner.costs.value_bytes
            snapshots = updates // (getattr(settings, "snapshot_every", None) or math.inf)
            # A short run ends before it has written all the checkpoints that the plan allows for.
            saves = seconds // (60 * (settings.save_minutes or USUAL_SAVE_MINUTES))
            saves += updates // (settings.save_every or math.inf)
            checkpoints = (planner.costs.disk - model) * min(1, saves / _MOST_CHECKPOINTS)
            self._plans[key] = Estimate(seconds, (1 + snapshots) * model, checkpoints)
        return self._plans[key]

    def _inference(self, weights: float, tokens: float) -> float:
        from llmmt.train.planning.costs import INFERENCE_SHARE_OF_PEAK

        card = self._hardware.card
        rate = 1e12 * (card.bf16_teraflops or card.fp32_teraflops) * INFERENCE_SHARE_OF_PEAK
        return 2 * weights * tokens / (rate * self._hardware.count)

    def _tokens(self, volume: Volume, model: str) -> float:
        with suppress(LlmmtError):  # the tokenizer is not made yet, or cannot be fetched
            if volume.sample:
                return volume.tokens(ModelFolder(self._steps.origin(model)).tokenizer)
        return volume.tokens()

    def _input_of(self, step: RecipeStep) -> Volume:
        job: Any = step.job
        if isinstance(job, GatherJob):
            parts = (self._volume(x, x.direction(job.langs)).at_most(x.sample) for x in job.parts)
            return reduce(Volume.joined, map(Volume.times, parts, job.weights or repeat(1)))
        if isinstance(job, SynthesizeJob):
            return self._text(job.text, job.encoding).at_most(job.most_lines).times(job.n_best)
        if isinstance(job, ExcludeJob) and job.holds != "pairs":
            if self._steps.making(job.corpus[0]):
                return self._made(job.corpus[0])
            if not job.corpus[0].exists():
                raise UnknownSize
            return Volume.of(job.open_corpus())
        if isinstance(job, PackTextJob):
            size = sum(file.stat().st_size for file in job.text if file.exists())
            return Volume(0, size)
        if not isinstance(job, CorpusInput):
            raise UnknownSize
        return self._volume(
            CorpusSpec(**job.model_dump(include=set(CorpusSpec.model_fields))), job.langs
        )

    def _text(self, files: list[Path], encoding: str) -> Volume:
        """The pairs that these files would make: one side of a corpus, or the user's own text."""
        if self._steps.making(files[0]):
            return self._made(files[0])
        if not all(file.is_file() for file in files):
            raise UnknownSize
        if (key := f"{files} {encoding}") not in self._volumes:
            self._volumes[key] = Volume.of_text(files, encoding)
        return self._volumes[key]

    def _made(self, path: Path) -> Volume:
        """The text behind a step's output."""
        if not (step := self._steps.making(path)):
            raise UnknownSize
        volume = self._input_of(step)
        if isinstance(step.job, FilterJob) and (earlier := self._steps.earlier.get(step.out)):
            return volume.at_most(earlier.manifest.results.get("kept"))
        return volume

    def _volume(self, spec: CorpusSpec, langs: Langs) -> Volume:
        if self._steps.making(spec.corpus[0]):
            return self._made(spec.corpus[0])
        if (key := f"{spec} {langs}") not in self._volumes:
            if spec.availability(langs).state == "at hand":
                self._volumes[key] = Volume.of(spec.open(langs))
            elif (public := named_set(spec.corpus)) and (lines := public.text(langs).lines):
                self._volumes[key] = Volume.of_lines(lines)
            else:
                raise UnknownSize
        return self._volumes[key]
