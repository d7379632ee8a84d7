"""The triples that CPO and DPO learn from: the user's, or ranked from the starting model's samples.

They are made once, a block at a time, so that an interrupted job goes on where it was.
"""

import io
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from llmmt.decode.search import OnProgress, Search
from llmmt.metrics.rewards import Reward
from llmmt.models.alignment.log_probs import CompletionLogProbs
from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import replace_file
from llmmt.runtime.progress import progress
from llmmt.stages.llm.align.examples import Example, StoredExamples
from llmmt.stages.llm.align.sampling import Sampler
from llmmt.stages.llm.align.settings import AlignJob
from llmmt.tokens.sequences import Ints, Sequences, id_dtype
from llmmt.tokens.trees import Completions
from llmmt.train.alignment.passes import Passes

_BLOCK = 512


@dataclass(frozen=True)
class StoredTriples:
    sequences: Sequences
    """A prompt, its chosen output and its rejected output, in turn."""
    references: np.ndarray

    @cached_property
    def _starts(self) -> Ints:
        return self.sequences.starts()

    def __len__(self) -> int:
        return len(self.references)

    def __getitem__(self, index: int) -> Completions:
        ids, lengths = self.sequences.take(3 * index + np.arange(3), self._starts)
        prompt, *outputs = (part.tolist() for part in np.split(ids, np.cumsum(lengths[:2])))
        return Completions(prompt, outputs, self.references[index].tolist())


@dataclass(frozen=True)
class TripleMaker:
    job: AlignJob
    sampler: Sampler
    reward: Reward
    passes: Passes

    def make(
        self,
        model: CompletionLogProbs,
        examples: StoredExamples,
        group: ProcessGroup,
        checkpoints: Path,
        stem: Path,
    ) -> tuple[StoredTriples, dict[str, int]]:
        """The triples and their counts. Blocks wait among the `checkpoints`, to join at `stem`."""
        indices = self._needed(len(examples))
        blocks = np.split(indices, range(_BLOCK, len(indices), _BLOCK))
        files = [checkpoints / "triples" / f"{number}.npz" for number in range(len(blocks))]
        missing = group.on_main(lambda: [n for n, file in enumerate(files) if not file.exists()])
        mine = missing[group.rank :: group.size]

        def write_blocks() -> None:
            total = sum(len(blocks[number]) for number in mine)
            with progress("making triples", total, "sources") as bar:
                for number in mine:
                    block = [examples[index] for index in blocks[number]]
                    self._write(self._triples(model, block, bar.update), files[number])

        group.on_each(write_blocks)
        references = group.on_main(lambda: _join(files, stem))
        if not len(references):
            # Or a job with other settings would be refused, for the sake of this one's work.
            group.on_main(lambda: shutil.rmtree(checkpoints))
            raise LlmmtError(
                "No source has a better and a worse translation, so there is nothing to prefer. "
                "Check the reward, or that the chosen and the rejected columns differ."
            )
        counts = {"triples": len(references), "tied": len(indices) - len(references)}
        return StoredTriples(Sequences.open(stem, self._dtype), references), counts

    @property
    def _dtype(self) -> np.dtype:
        return id_dtype(self.passes.objective.model.config.get_text_config().vocab_size)

    def _needed(self, count: int) -> Ints:
        """A run that will not see all the examples takes a random part of them."""
        most = self.job.max_steps * self.job.batch_size if self.job.max_steps else count
        return np.sort(np.random.default_rng(self.job.seed).permutation(count)[:most])

    def _triples(
        self, model: CompletionLogProbs, examples: Sequence[Example], tick: OnProgress
    ) -> list[Completions]:
        encoder = self.sampler.encoder
        triples = [
            Completions(encoder.prompt(x), encoder.outputs([x.reference, x.rejected]))
            for x in examples
            if x.reference and x.rejected
        ]
        tick(len(triples))
        triples += self._ranked(model, [x for x in examples if not x.rejected], tick)
        triples = [triple for triple in triples if triple.outputs[0] != triple.outputs[1]]
        if self.job.method == "cpo":
            return [triple._replace(values=(0, 0)) for triple in triples]
        log_probs = self.passes.token_log_probs(model, triples)
        return [
            triple._replace(values=[float(output.sum()) for output in outputs])
            for triple, outputs in zip(triples, log_probs, strict=True)
        ]

    def _ranked(
        self, model: CompletionLogProbs, examples: Sequence[Example], tick: OnProgress
    ) -> list[Completions]:
        """For each example its best and its worst candidate, unless they tie or both are faulty."""
        job, triples = self.job, []
        search = Search(samples=job.samples, seed=job.seed, temperature=job.temperature)
        found = self.sampler.decode(model, examples, search, tick)
        extras = [[x.reference] if x.reference and job.rank_reference else [] for x in examples]
        groups = [outputs.to_reward(*extra) for outputs, extra in zip(found, extras, strict=True)]
        if not groups:
            return []
        scored = self.reward(groups)
        for outputs, extra, rewards, faults in zip(
            found, extras, scored.rewards, scored.faults, strict=True
        ):
            candidates = outputs.ids + self.sampler.encoder.outputs(extra)
            best, worst = rewards.argmax(), rewards.argmin()
            if rewards[best] > rewards[worst] and not faults[best]:
                triples.append(Completions(outputs.prompt, [candidates[best], candidates[worst]]))
        return triples

    def _write(self, triples: Sequence[Completions], file: Path) -> None:
        parts = [part for triple in triples for part in (triple.prompt, *triple.outputs)]
        ids, lengths = Sequences.of(parts, self._dtype)
        references = np.array([triple.values for triple in triples], np.float32).reshape(-1, 2)
        np.savez(content := io.BytesIO(), ids=ids, lengths=lengths, references=references)
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(file, content.getvalue())


def _join(files: Sequence[Path], stem: Path) -> np.ndarray:
    """Append the blocks' sequences to `stem`, and return their reference log-probabilities."""
    references = []
    for file in files:
        with np.load(file) as block:
            Sequences(block["ids"], block["lengths"]).append_to(stem)
            references.append(block["references"])
    return np.concatenate(references)
